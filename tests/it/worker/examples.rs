//! The workers in `examples/`: each passes `worker-gate`, and each defect fails the right check.

use std::{fs, path::Path};

use super::{blamed, refused};
use crate::support::{Ran, Sandbox};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const GATE: &str = "scenarios/worker-gate.yaml";
const CELERY_GATE: &str = "examples/celery/scenario.yaml";
const PIKA: &str = "pika/worker.py";
const STOMP: &str = "stomp/worker.py";
const AMQPLIB: &str = "amqplib/worker.js";
const PULSAR: &str = "pulsar/worker.py";
const CELERY: &str = "celery/worker.py";

/// The command for an example, after some `NAME=value` settings.
pub fn example(settings: &str, file: &str) -> String {
    let libraries = Path::new(env!("CARGO_TARGET_TMPDIR")).join("examples");
    assert!(libraries.exists(), "scripts/test.sh installs the examples' libraries");
    let quoted = |path: &Path| shlex::try_quote(path.to_str().unwrap()).unwrap().into_owned();
    let interpreter = match file.ends_with(".js") {
        true => format!("NODE_PATH={} node", quoted(&libraries.join("node_modules"))),
        false => quoted(&libraries.join("python/bin/python")),
    };
    format!("{settings} {interpreter} {}", quoted(&Path::new(ROOT).join("examples").join(file)))
}

/// Runs a gate's phases, all or `only` these, at 80 messages.
#[track_caller]
fn gate(gate: &str, only: &str, broker: &str, command: &str, code: i32) -> Ran {
    let sandbox = Sandbox::shared();
    fs::copy(Path::new(ROOT).join(gate), sandbox.path().join("gate.yaml")).unwrap();
    // A busy machine must not look like a slow recovery, nor a defect take long to show.
    let recovery = if code == 0 { "GATE_RECOVERY=60s" } else { "GATE_RECOVERY=8s" };
    let settings = ["GATE_MESSAGES=80", "GATE_PAUSE=500ms", "GATE_SLOW=3s", recovery];
    let settings = settings.map(|it| ["--set", it]);
    let only: &[&str] = if only.is_empty() { &[] } else { &["--only", only] };
    let arguments = ["gate.yaml", "--broker", broker, "--worker", command];
    sandbox.gate(&[&arguments, settings.as_flattened(), only].concat(), code)
}

#[track_caller]
fn passes(scenario: &str, broker: &str, file: &str) {
    let run = gate(scenario, "", broker, &example("", file), 0);
    let gate = run.gate.as_ref().unwrap();
    assert!(gate.points >= 9 && gate.points_tried == gate.points, "{}", run.stdout);
    // Celery publishes its retries, so one more message waits for its retry through a restart.
    let settled = if file == CELERY { 82 } else { 81 };
    assert_eq!((run.phases.len(), run.phases[12].metrics.settled), (14, Some(settled)));
}

#[test]
#[ignore = "needs --all"]
fn pika_passes() {
    passes(GATE, "rabbitmq", PIKA);
}

#[test]
fn stomp_py_passes() {
    passes(GATE, "artemis", STOMP);
}

#[test]
#[ignore = "needs --all"]
fn amqplib_passes() {
    passes(GATE, "rabbitmq", AMQPLIB);
}

#[test]
#[ignore = "needs --all"]
fn pulsar_client_passes() {
    passes(GATE, "pulsar", PULSAR);
}

#[test]
#[ignore = "needs --all"]
fn pulsar_takes_an_ack_on_a_later_connection() {
    let scenario = "
routes: { work: {} }
steps:
  - start_workers
  - publish: { to: work, count: 1 }
  - drain: { stall: 60s }
  - check: { accounting: complete, deliveries: 1, settlements_lost: 0 }";
    let command = example("", "../tests/it/worker/late_ack.py");
    Sandbox::shared().gate_of(scenario, &["--broker", "pulsar", "--worker", &command], 0);
}

#[test]
#[ignore = "needs --all"]
fn pulsar_client_abandons_a_message_whose_ack_it_forgets() {
    let run = gate(GATE, "clean", "pulsar", &example("DEFECT=forget-acks", PULSAR), 1);
    assert_eq!((run.metrics().lost, run.metrics().abandoned), (Some(0), Some(1)));
    assert_eq!(blamed(&run, "accounting"), ["w50"]);
}

#[test]
#[ignore = "needs --all"]
fn celery_passes_in_its_own_envelope_and_on_its_own_classic_queue() {
    passes(CELERY_GATE, "rabbitmq", CELERY);
}

#[test]
#[ignore = "needs --all"]
fn a_clash_over_a_queues_arguments_suggests_declare_worker() {
    let arguments = ["--broker", "rabbitmq", "--worker", &example("", CELERY)];
    refused(&Sandbox::shared(), "", &arguments, &["PRECONDITION_FAILED", "`declare: worker`"]);
}

#[test]
#[ignore = "needs --all"]
fn an_ack_before_the_work_loses_messages_to_sigkill() {
    let command = example("DEFECT=ack-early WORK_MS=50", CELERY);
    let run = gate(CELERY_GATE, "sigkill", "rabbitmq", &command, 1);
    assert_eq!(run.metrics().lost, Some(0));
    assert!(run.phases[1].routes[0].acked_without_work > 0, "{}", run.stdout);
    assert!(!blamed(&run, "accounting").is_empty());
}

#[test]
#[ignore = "needs --all"]
fn work_that_is_skipped_and_acked_is_lost() {
    let run = gate(GATE, "clean", "rabbitmq", &example("DEFECT=skip-work", AMQPLIB), 1);
    assert_eq!((run.metrics().lost, run.metrics().abandoned), (Some(1), Some(0)));
    assert_eq!(blamed(&run, "accounting"), ["w50"]);
}

#[test]
#[ignore = "needs --all"]
fn work_done_twice_is_a_repeat() {
    let run = gate(GATE, "clean", "rabbitmq", &example("DEFECT=work-twice", PIKA), 1);
    assert_eq!(run.failed(), ["repeated_executions"].into());
    assert_eq!(blamed(&run, "repeated_executions"), ["w50"]);
}

#[test]
#[ignore = "needs --all"]
fn a_forgotten_ack_abandons_its_message() {
    let run = gate(GATE, "clean", "rabbitmq", &example("DEFECT=forget-acks", PIKA), 1);
    assert_eq!((run.metrics().lost, run.metrics().abandoned), (Some(0), Some(1)));
    assert_eq!(blamed(&run, "accounting"), ["w50"]);
}

#[test]
fn a_worker_that_does_not_resubscribe_is_absent_after_a_reset() {
    let run = gate(GATE, "reset", "artemis", &example("DEFECT=no-resubscribe", STOMP), 1);
    let absent: Vec<_> = run.phases.iter().map(|phase| phase.metrics.absent_workers).collect();
    assert_eq!(absent, [0, 1].map(Some), "{}", run.stdout);
    assert!(run.failed().contains("absent_workers") && !blamed(&run, "accounting").is_empty());
}

#[test]
#[ignore = "needs --all"]
fn s14_gates_an_engine_that_fans_out_and_sinks() {
    let engine = example("WORK_MS=0 PREFETCH=200", AMQPLIB);
    let workers = [format!("--worker=fanout={engine}"), format!("--worker=sink={engine}")];
    let options = ["s14", "--broker=rabbitmq", "--set=STORM_WAVES=36", "--set=STORM_FREEZE=1s"];
    let run = Sandbox::shared().gate(&[&options[..], &[&workers[0], &workers[1]]].concat(), 0);
    assert_eq!((run.metrics().executions, run.messages), (Some(3636), Some(7272)));
}
