//! Workers on Kafka's own clients, under the gate.

use ackcheck::explain::Kind;

use crate::{
    support::{Ran, Sandbox},
    worker::examples::example,
};

const CONFLUENT: &str = "confluent-kafka/worker.py";
const POOL: &str = "../tests/it/kafka/pool.py";
const RETRY_TOPIC: &str = "../tests/it/kafka/retry_topic.py";

/// `worker` holds further keys of the route's `worker`, in YAML's flow style.
#[track_caller]
fn gate(worker: &str, command: &str, only: &str, code: i32) -> Ran {
    // A busy machine must not look like a slow recovery, nor a defect take long to show.
    let recovery = if code == 0 { "60s" } else { "5s" };
    let scenario = format!(
        "params: {{ GATE_MESSAGES: 20, GATE_RECOVERY: {recovery} }}\n\
         routes: {{ work: {{ worker: {{ {worker} }} }} }}\nsteps: [gate]"
    );
    let arguments = ["--broker", "kafka", "--worker", command, "--only", only];
    Sandbox::shared().gate_of(&scenario, &arguments, code)
}

fn configured(settings: &str) -> String {
    example(&format!("KAFKA_CONFIG='{{{settings}}}'"), CONFLUENT)
}

#[test]
#[ignore = "needs --all"]
fn confluent_kafka_passes_under_the_newer_protocol() {
    let command = configured(r#""group.protocol": "consumer", "compression.type": "zstd""#);
    let run = gate("", &command, "sigkill,handler-error,rebalance", 0);
    assert_eq!(run.phases[3].metrics.reordered, Some(0));
}

#[test]
#[ignore = "needs --all"]
fn kafkajs_passes() {
    gate("", &example("", "kafkajs/worker.js"), "sigkill", 0);
}

#[test]
#[ignore = "needs --all"]
fn a_transactional_worker_repeats_nothing() {
    let command = example("", "confluent-kafka/transactional.py");
    let run = gate("repeats: forbidden", &command, "sigkill", 0);
    assert!(run.phases[1].metrics.repeated_deliveries > Some(0), "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn the_default_offset_store_loses_work() {
    // The default is 5 s, which only makes each round longer.
    let settings = r#"DEFECT=default-store KAFKA_CONFIG='{"auto.commit.interval.ms": 2000}'"#;
    let run = gate("", &example(settings, CONFLUENT), "sigkill", 1);
    assert_eq!(run.causes[0].kind, Kind::AckedBeforeWork, "{}", run.stdout);
    assert!(run.causes[0].advice.contains("enable.auto.offset.store=false"));
}

#[test]
#[ignore = "needs --all"]
fn a_commit_from_a_thread_pool_loses_unfinished_work() {
    let run = gate("evidence: http", &example("COMMIT=own", POOL), "sigkill", 1);
    assert_eq!(run.causes[0].kind, Kind::AckedOutOfTurn, "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn a_pool_that_commits_safely_still_fails_on_the_order_within_a_key() {
    let run = gate("evidence: http", &example("COMMIT=all", POOL), "rebalance", 1);
    assert_eq!(Vec::from_iter(run.failed()), ["reordered"], "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn a_retry_topic_is_followed_to_the_work_or_to_a_dead_letter_topic_that_is_read() {
    let command = example("DEAD=dlt", RETRY_TOPIC);
    let run = gate("evidence: http", &command, "handler-error,poison", 0);
    let gate = run.gate.as_ref().unwrap();
    assert!(gate.points >= 6 && gate.points_tried == gate.points, "{}", run.stdout);
    assert_eq!([1, 2].map(|it| run.phases[it].metrics.dead_lettered), [Some(0), Some(1)]);
}

#[test]
#[ignore = "needs --all"]
fn a_retry_that_is_swallowed_is_lost_though_its_topic_still_holds_it() {
    let run = gate("evidence: http", &example("DEFECT=swallow", RETRY_TOPIC), "poison", 1);
    assert_eq!(run.phases[1].metrics.lost, Some(1), "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn a_retry_that_is_committed_before_its_work_is_lost_to_a_kill() {
    let run = gate("evidence: http", &example("DEFECT=early", RETRY_TOPIC), "handler-error", 1);
    assert!(run.causes[0].summary.contains("-retry, and that was acked"), "{}", run.stdout);
    assert_eq!(run.phases[1].metrics.lost, Some(1), "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn a_listener_on_another_topic_in_the_same_group_does_not_bypass_the_tap() {
    let run = gate("evidence: http", &example("ONE_GROUP=1", RETRY_TOPIC), "poison", 0);
    assert_eq!(run.phases[1].metrics.dead_lettered, Some(1), "{}", run.stdout);
}
