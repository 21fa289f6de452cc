//! Workers that insist on TLS, and verify the tap as their runtime does by default.

use std::fs;

use super::{NO_FAULT, examples::example, refused, scenario};
use crate::support::Sandbox;

const RESET: &str = "fault: { reset: work, when: { delivered: 25% } }";

/// An example with each of these replacements made, as a command.
fn edited(sandbox: &Sandbox, file: &str, edits: &[(&str, &str)]) -> String {
    let mut text = fs::read_to_string(format!("{}/examples/{file}", env!("CARGO_MANIFEST_DIR")));
    for (old, new) in edits {
        text = text.inspect(|it| assert!(it.contains(old), "{old}")).map(|it| it.replace(old, new));
    }
    let path = sandbox.path().join(file.replace('/', "-"));
    fs::write(&path, text.unwrap()).unwrap();
    example("", path.to_str().unwrap())
}

#[track_caller]
fn passes(sandbox: &Sandbox, tls: &str, broker: &str, command: &str) {
    let text = scenario(&format!("worker: {{ tls: {tls} }}"), RESET);
    let run = sandbox.gate_of(&text, &["--broker", broker, "--worker", command], 0);
    assert_eq!(run.metrics().settled, Some(40));
}

#[test]
#[ignore = "needs --all"]
fn python_and_node_trust_the_tap_unchanged_and_outlive_a_reset() {
    for file in ["pika/worker.py", "amqplib/worker.js"] {
        let command = format!("echo $BROKER_URL | grep ^amqps: && {}", example("", file));
        passes(&Sandbox::shared(), "true", "rabbitmq", &command);
    }
}

#[test]
#[ignore = "needs --all"]
fn a_pulsar_client_is_told_an_address_for_tls() {
    let sandbox = Sandbox::shared();
    let trusting = "login, tls_trust_certs_file_path=os.environ['BROKER_CA_FILE'], ";
    let edits =
        [("pulsar://", "pulsar+ssl://"), ("(address, login, ", &format!("(address, {trusting}"))];
    passes(&sandbox, "true", "pulsar", &edited(&sandbox, "pulsar/worker.py", &edits));
}

#[test]
#[ignore = "needs --all"]
fn a_nats_client_is_greeted_before_its_handshake() {
    let command = format!("echo $BROKER_URL | grep ^tls: && {}", example("", "nats/worker.py"));
    passes(&Sandbox::shared(), "true", "nats", &command);
}

#[test]
#[ignore = "needs --all"]
fn the_tap_shows_a_certificate_that_the_worker_already_trusts() {
    let sandbox = Sandbox::shared();
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::write(sandbox.path().join("own.pem"), own.cert.pem()).unwrap();
    fs::write(sandbox.path().join("own.key"), own.signing_key.serialize_pem()).unwrap();
    let command = example("NODE_EXTRA_CA_CERTS=own.pem", "amqplib/worker.js");
    passes(&sandbox, "{ certificate: own.pem, key: own.key }", "rabbitmq", &command);
    let route = "worker: { tls: { certificate: own.pem, key: own.pem } }";
    refused(&sandbox, route, &["--worker", &command], &["key file", "own.pem"]);
}

#[test]
fn a_worker_that_is_not_offered_tls_or_does_not_trust_it_is_told_so() {
    let (sandbox, hello) = (Sandbox::shared(), |context: &str| {
        format!(
            "python3 -c \"import os, socket, ssl, time
try: {context}.wrap_socket(socket.create_connection(('localhost', os.environ['BROKER_PORT'])), server_hostname='localhost')
finally: time.sleep(0.5)\""
        )
    });
    let trusting = hello("ssl.create_default_context()");
    refused(&sandbox, "", &["--worker", &trusting], &["it speaks TLS", "`tls: true`"]);
    let wary = hello("ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)");
    refused(&sandbox, "worker: { tls: true }", &["--worker", &wary], &["BROKER_CA_FILE"]);
    let text = format!("name: test{}", scenario("worker: { tls: { key: test.yaml } }", NO_FAULT));
    fs::write(sandbox.path().join("test.yaml"), text).unwrap();
    assert!(sandbox.run(&["validate", "test.yaml"]).exits(2).stderr.contains("`certificate`"));
}
