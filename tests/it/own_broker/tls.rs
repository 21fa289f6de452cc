//! TLS and an awkward password, against real brokers. Each is booted once, for all of it.

use std::{fs, path::Path};

use super::{
    secured::{self, PASSWORD, Secured, USER},
    *,
};

const TRUSTED: [&str; 3] = ["--ca-file=ca.pem", "--cert-file=client.pem", "--key-file=client.key"];

#[tokio::test]
#[ignore = "needs --all"]
async fn on_artemis() {
    prove(secured::secured("artemis", secured::artemis).await, "stomp+ssl").await;
}

#[tokio::test]
#[ignore = "needs --all"]
async fn on_rabbitmq() {
    prove(secured::secured("rabbitmq", secured::rabbitmq).await, "amqps").await;
}

#[tokio::test]
#[ignore = "needs --all"]
async fn on_redis() {
    prove(secured::secured("redis", secured::redis).await, "rediss").await;
}

#[tokio::test]
#[ignore = "needs --all"]
async fn on_nats() {
    prove(secured::secured("nats", secured::nats).await, "tls").await;
}

#[tokio::test]
#[ignore = "needs --all"]
async fn on_kafka() {
    prove(secured::secured("kafka", secured::kafka).await, "kafka+ssl").await;
}

/// Every part of the password starts alike, so this finds it however it is escaped. A shorter start
/// would turn up by chance in the base64 of a latency log.
fn assert_discreet(text: &[u8], place: impl std::fmt::Debug) {
    let start = &secured::PASSWORD.as_bytes()[..6];
    assert!(!text.windows(start.len()).any(|it| it == start), "the password is in {place:?}");
}

fn assert_discreet_files(folder: &Path) -> usize {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let checked = paths.map(|path| {
        if path.is_dir() {
            return assert_discreet_files(&path);
        }
        let bytes = fs::read(&path).unwrap();
        assert_discreet(&zstd::decode_all(&bytes[..]).unwrap_or(bytes), path);
        1
    });
    checked.sum()
}

async fn prove(secured: Secured, scheme: &str) {
    let sandbox = Sandbox::shared();
    let ackcheck = |arguments: &[&[&str]]| {
        let mut command = sandbox.command(&arguments.concat());
        command.current_dir(secured.files.path()).env("ACKCHECK_HOME", sandbox.path().join("home"));
        let finished =
            Finished::of(command.env("ACKCHECK_USER", USER).env("ACKCHECK_PASSWORD", PASSWORD));
        assert_discreet(format!("{finished:?}").as_bytes(), &finished);
        finished
    };
    let out = |name: &str| format!("--out={}", sandbox.path().join(name).display());
    let at = |host: &str, port: u16| format!("{scheme}://{host}:{port}");
    let url = at("localhost", secured.tls_port);
    let with_login = at(&format!("{USER}:{PASSWORD}@localhost"), secured.tls_port);

    for (url, name) in [(&url, "from-environment"), (&with_login, "from-url")] {
        let run = ackcheck(&[&["run", "--url", url, "--json", &out(name)], &SMALL_STORM, &TRUSTED]);
        assert_eq!(run.exits(0).json()["phases"][0]["metrics"]["settled"], 105);
    }
    if scheme == "stomp+ssl" {
        // It speaks plain text, and the tap speaks TLS for it.
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/worker/worker.sh");
        let worker = format!("--worker=bash {}", shlex::try_quote(script).unwrap());
        let run = ["run", "--url", &url, "--json", &out("worker"), &worker];
        let run = ackcheck(&[&run, &SMALL_STORM, &TRUSTED]);
        assert_eq!(run.exits(0).json()["phases"][0]["metrics"]["settled"], 105);
    }
    if scheme == "tls" {
        // The server's greeting asks for TLS, which the worker must not hear.
        let worker = crate::worker::examples::example("", "nats/worker.py");
        let run = ["run", "worker-gate", "--only=clean", "--set=GATE_MESSAGES=5", "--url", &url];
        ackcheck(&[&run, &[&out("worker"), "--worker", &worker], &TRUSTED]).exits(0);
    }
    let diagnose = ["diagnose", "--json", "--timeout=30s"];
    let diagnosis = ackcheck(&[&diagnose, &[&with_login], &TRUSTED]).exits(0).json();
    assert_eq!(diagnosis["steps"][2]["phase"], "tls");
    assert_eq!(diagnosis["tls"]["version"], "TLS 1.3");
    let certificate = &diagnosis["tls"]["certificate"];
    assert_eq!([&certificate["issuer"], &certificate["names"][0]], ["CN=ca", "localhost"]);
    assert!(certificate["days_left"].as_i64() > Some(0));

    let stranger = [TRUSTED[0], "--cert-file=stranger.pem", "--key-file=stranger.key"];
    let refusals: [(_, &[&str], _); 5] = [
        (at("127.0.0.1", secured.tls_port), &TRUSTED, "wrong host name"),
        (url.clone(), &["--ca-file=other-ca.pem"], "unknown CA"),
        (url.clone(), &[], "unknown CA"),
        (url.clone(), &TRUSTED[..1], "client certificate"),
        (url.clone(), &stranger, "client certificate"),
    ];
    for (number, (url, files, words)) in refusals.iter().enumerate() {
        let run = ackcheck(&[&["run", "storm", "--url", url, &out(&number.to_string())], files]);
        assert!(run.code == Some(4) && run.stderr.contains(words), "{words}: {run:?}");
        let diagnosis = ackcheck(&[&diagnose, &[url], files]).exits(4).json();
        assert_eq!(diagnosis["failed_phase"], "tls", "{diagnosis}");
        assert!(diagnosis["error"].as_str().unwrap().contains(words), "{diagnosis}");
    }
    assert!(assert_discreet_files(sandbox.path()) >= 8);

    let briefly = ["diagnose", "--json", "--timeout=2s"];
    let plain = &secured.broker.endpoint;
    let diagnosis =
        ackcheck(&[&briefly, &[&at("localhost", plain.port)], &TRUSTED]).exits(4).json();
    assert_eq!(diagnosis["failed_phase"], "tls", "{diagnosis}");
    secured.broker.container.pause().await.unwrap();
    let diagnosis = ackcheck(&[&briefly, &[&plain.url_with_password()]]).exits(4).json();
    secured.broker.container.unpause().await.unwrap();
    assert_eq!(diagnosis["failed_phase"], plain.protocol.name());
    assert_eq!(diagnosis["error"], "no answer within 2s");
}
