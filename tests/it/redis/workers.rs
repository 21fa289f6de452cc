//! Users' workers on redis-py and ioredis, under the gate.

use ackcheck::explain::Kind;

use crate::{
    support::{Ran, Sandbox},
    worker::examples::example,
};

const REDIS_PY: &str = "redis-py/worker.py";

/// The gate's phases, all or `only` these.
#[track_caller]
fn gate(evidence: &str, command: &str, only: &str, code: i32) -> Ran {
    // A busy machine must not look like a slow recovery, nor a defect take long to show.
    let recovery = if code == 0 { "60s" } else { "3s" };
    let scenario = format!(
        "params: {{ GATE_MESSAGES: 20, GATE_PAUSE: 500ms, GATE_SLOW: 3s, GATE_RECOVERY: {recovery} }}\n\
         routes: {{ work: {{ worker: {{ evidence: {evidence} }} }} }}\nsteps: [gate]"
    );
    let only: &[&str] = if only.is_empty() { &[] } else { &["--only", only] };
    let arguments = [&["--broker", "redis", "--worker", command], only].concat();
    let run = Sandbox::shared().gate_of(&scenario, &arguments, code);
    let gate = run.gate.as_ref().unwrap();
    assert!(code != 0 || gate.points_tried == gate.points, "{}", run.stdout);
    run
}

fn styled(style: &str) -> String {
    format!("{} {style}", example("", "../tests/it/redis/styles.py"))
}

#[track_caller]
fn fails_by(run: &Ran, kind: Kind) {
    assert_eq!(run.causes.first().map(|cause| cause.kind), Some(kind), "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn redis_py_passes() {
    let run = gate("output", &example("CLAIM_AFTER_MS=500", REDIS_PY), "", 0);
    assert_eq!(run.phases[0].traces[0].steps, ["publish", "ack"]);
}

#[test]
#[ignore = "needs --all"]
fn ioredis_passes_with_its_result_and_its_ack_in_one_transaction() {
    let command = example("CLAIM_AFTER_MS=500", "ioredis/worker.js");
    let run = gate("output", &command, "sigkill,reset", 0);
    assert_eq!(run.phases[0].traces[0].steps, ["publish", "commit"]);
}

#[test]
#[ignore = "needs --all"]
fn an_early_ack_is_a_loss() {
    let command = example("DEFECT=ack-first CLAIM_AFTER_MS=500", REDIS_PY);
    fails_by(&gate("output", &command, "sigkill", 1), Kind::AckedBeforeWork);
}

#[test]
#[ignore = "needs --all"]
fn what_nobody_claims_is_abandoned() {
    let run = gate("output", &example("DEFECT=never-claim", REDIS_PY), "sigkill", 1);
    fails_by(&run, Kind::NeverClaimed);
    let metrics = &run.phases[1].metrics;
    assert!(metrics.abandoned > Some(0) && metrics.lost == Some(0), "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn a_claim_of_work_that_is_only_slow_repeats_it() {
    fails_by(&gate("http", &styled("hasty"), "slow-handler", 1), Kind::ClaimedTooSoon);
}

#[test]
#[ignore = "needs --all"]
fn a_worker_may_keep_its_name_and_its_own_group_and_never_claim() {
    gate("output", &styled("same-name"), "sigkill", 0);
}

#[test]
#[ignore = "needs --all"]
fn a_worker_may_claim_ids_and_read_each_entry_by_itself() {
    gate("output", &styled("by-id"), "sigkill", 0);
}

#[test]
#[ignore = "needs --all"]
fn a_read_that_times_out_on_an_idle_stream_is_no_error() {
    gate("output", &styled("times-out"), "sigkill", 0);
}

#[test]
#[ignore = "needs --all"]
fn a_result_and_an_ack_inside_a_script_are_found() {
    let run = gate("output", &styled("script"), "sigkill,reset", 0);
    assert_eq!(run.metrics().settled, Some(23));
}

#[test]
#[ignore = "needs --all"]
fn an_ack_that_a_script_hides_is_inconclusive_and_no_loss() {
    let run = gate("output", &styled("hidden-ack"), "clean", 3);
    assert!(run.stdout.contains("inside a script"), "{}", run.stdout);
    assert_eq!(run.metrics().lost, None);
}

#[test]
#[ignore = "needs --all"]
fn with_no_socket_timeout_a_dead_link_goes_unnoticed() {
    fails_by(&gate("output", &styled("deaf"), "half-open", 1), Kind::DeadLinkUnnoticed);
}
