//! The example on nats.py, under the gate.

use ackcheck::explain::Kind;

use crate::{
    support::{Ran, Sandbox},
    worker::examples::example,
};

/// Each fault that leaves a message to the timer takes that long, so the broker is the test's own.
#[track_caller]
fn gate(settings: &str, options: &[&str], code: i32) -> Ran {
    let command = example(settings, "nats/worker.py");
    // A busy machine must not look like a slow recovery, nor a defect take long to show.
    let recovery = if code == 0 { "--set=GATE_RECOVERY=60s" } else { "--set=GATE_RECOVERY=8s" };
    let usual = ["worker-gate", "--broker=nats", "--worker", &command, recovery];
    let sizes = ["--set=GATE_MESSAGES=20", "--set=GATE_PAUSE=500ms", "--set=GATE_SLOW=6s"];
    Sandbox::private().gate(&[&usual[..], &sizes, options].concat(), code)
}

#[test]
#[ignore = "needs --all"]
fn a_pull_consumer_passes() {
    let phases =
        "--only=sigkill,poison,slow-handler,duplicate,half-open,consumer-cancel,broker-restart";
    let run = gate("", &[phases], 0);
    let gate = run.gate.as_ref().unwrap();
    assert!(gate.points == 5 && gate.points_tried == 5, "{}", run.stdout);
    assert!(run.stdout.contains("cannot cancel a consumer"), "{}", run.stdout);
    assert_eq!(run.phases[2].metrics.dead_lettered, Some(1), "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn a_push_consumer_on_its_own_streams_is_followed_across_a_reconnect() {
    let run = gate("MODE=push", &["--set=GATE_DECLARE=worker", "--only=half-open"], 0);
    assert_eq!(run.phases[1].metrics.settled, Some(4), "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn an_early_ack_loses_its_message_to_a_kill() {
    let run = gate("DEFECT=ack-early", &["--only=sigkill"], 1);
    assert_eq!(run.causes[0].kind, Kind::AckedBeforeWork, "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn a_handler_that_outlasts_its_timer_fails() {
    let run = gate("DEFECT=no-progress", &["--only=slow-handler", "--set=GATE_REPLICAS=2"], 1);
    assert_eq!(run.causes[0].kind, Kind::AckTimerRanOut, "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn it_fails_with_no_other_replica_to_take_the_message() {
    let run = gate("DEFECT=no-progress", &["--only=slow-handler"], 1);
    assert!(run.stdout.contains("ran out while the worker held it"), "{}", run.stdout);
    assert_eq!(run.phases[1].metrics.settlements_lost, Some(0), "{}", run.stdout);
}
