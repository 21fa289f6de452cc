//! The JMS example, over Core, OpenWire and AMQP 1.0.

use std::{fs, net::TcpListener, path::Path};

use ackcheck::explain::Kind;

use super::{WORKER, log_of, refused, sandbox};
use crate::support::{Ran, Sandbox};

const GATE: &str = "
params: { GATE_MESSAGES: 10, GATE_RECOVERY: 60s }
routes: { work: {} }
steps: [gate]";

fn command(settings: &str) -> String {
    java("Worker", settings)
}

fn java(class: &str, settings: &str) -> String {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("examples/jms");
    assert!(folder.exists(), "scripts/test.sh --all builds the example");
    let path = format!("{0}:{0}/*", folder.display());
    let path = shlex::try_quote(&path).unwrap();
    format!("{settings} exec java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -cp {path} {class}")
}

/// Runs `clean` and these phases.
#[track_caller]
fn gate(broker: &str, settings: &str, only: &str, code: i32) -> Ran {
    // A lost message is waited for this long.
    let recovery = if code == 0 { "--set=GATE_RECOVERY=60s" } else { "--set=GATE_RECOVERY=8s" };
    let arguments = ["--broker", broker, "--only", only, recovery, "--worker", &command(settings)];
    Sandbox::shared().gate_of(GATE, &arguments, code)
}

fn passes(broker: &str, client: &str) {
    let run = gate(broker, &format!("CLIENT={client}"), "reset,handler-error", 0);
    let gate = run.gate.as_ref().unwrap();
    assert!(gate.points >= 6 && gate.points_tried == gate.points, "{}", run.stdout);
    assert!(
        run.stdout.contains("delivered → http POST /charge → publish → commit"),
        "{}",
        run.stdout
    );
}

/// Its result is as large, and has to be given a header.
fn counts_large_messages(broker: &str, client: &str) {
    let scenario = "
routes: { work: {} }
steps:
  - start_workers
  - publish: { to: work, count: 3, payload: 1500KB }
  - drain: { stall: 60s }
  - check: { accounting: complete, deliveries: 3, executions: 3, settlements_lost: 0 }";
    let command = command(&format!("CLIENT={client}"));
    Sandbox::shared().gate_of(scenario, &["--broker", broker, "--worker", &command], 0);
}

#[track_caller]
fn fails(broker: &str, settings: &str, only: &str, cause: Kind) {
    let run = gate(broker, settings, only, 1);
    assert_eq!(run.causes.first().map(|it| it.kind), Some(cause), "{}", run.stdout);
}

macro_rules! cases {
    ($($name:ident: $case:expr;)+) => {$(
        #[test]
        #[ignore = "needs --all"]
        fn $name() {
            $case;
        }
    )+};
}

cases! {
    core_passes: passes("artemis", "core");
    amqp_passes: passes("artemis", "amqp");
    openwire_passes: passes("activemq", "openwire");
    core_counts_large_messages: counts_large_messages("artemis", "core");
    amqp_counts_large_messages: counts_large_messages("artemis", "amqp");
    openwire_counts_large_messages: counts_large_messages("activemq", "openwire");
    a_commit_before_the_work_fails:
        fails("artemis", "CLIENT=core DEFECT=commit-early", "sigkill", Kind::AckedBeforeWork);
    receive_under_auto_acknowledge_fails:
        fails("activemq", "CLIENT=openwire DEFECT=auto-acknowledge", "sigkill", Kind::AckedBeforeWork);
    a_swallowed_exception_fails:
        fails("artemis", "CLIENT=amqp DEFECT=swallow-errors", "handler-error", Kind::AckedWithoutWork);
}

#[test]
#[ignore = "needs --all"]
fn a_scenario_can_ask_for_bytes() {
    let scenario = "
routes: { work: { message: { type: bytes } } }
steps: [start_workers, publish: { to: work, count: 1 }, drain: { stall: 5s }]";
    let sandbox = Sandbox::shared();
    let run = sandbox.gate_of(scenario, &["--worker", &command("")], 1);
    assert!(log_of(&run.folder).contains("MessageFormatException"), "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn a_core_listener_is_not_blamed_for_the_ack_that_its_client_carries_over_a_failover() {
    let arguments = ["--only=reset", "--worker", &java("Listener", "")];
    let run = Sandbox::shared().gate_of(GATE, &arguments, 0);
    assert!(run.stdout.contains("publish → ack"), "{}", run.stdout);
}

#[test]
fn a_protocol_that_the_tap_does_not_read_is_named() {
    let mqtt =
        r"exec 3<>/dev/tcp/$BROKER_HOST/$BROKER_PORT; printf '\x10\x0c\0\4MQTT' >&3; sleep 60";
    let command = format!("bash -c {}", shlex::try_quote(mqtt).unwrap());
    refused(&Sandbox::shared(), "", &["--worker", &command], &["it speaks MQTT", "OpenWire"]);
}

#[test]
#[ignore = "needs --all"]
fn a_core_client_that_is_told_of_a_cluster_reconnects_through_the_tap() {
    let cluster = r#"</acceptors>
        <connectors><connector name="me">tcp://127.0.0.1:${ackcheck.port}</connector></connectors>
        <cluster-connections><cluster-connection name="all">
          <connector-ref>me</connector-ref>
          <static-connectors><connector-ref>me</connector-ref></static-connectors>
        </cluster-connection></cluster-connections>"#;
    let (sandbox, ours) =
        (Sandbox::private(), include_str!("../../../broker-config/artemis/broker.xml"));
    fs::write(sandbox.path().join("ours.xml"), ours.replace("</acceptors>", cluster)).unwrap();
    let scenario = format!("broker: {{ name: artemis, config: ours.xml }}{GATE}");
    sandbox.gate_of(&scenario, &["--runtime=local", "--only=reset", "--worker", &command("")], 0);
}

#[test]
fn a_workers_own_port_is_where_its_tap_leads_and_silence_there_is_reported() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    let route = format!("worker: {{ broker_port: {port}, ready_within: 5s }}");
    refused(&sandbox(), &route, &["--worker", WORKER], &["the broker never answered it"]);
}
