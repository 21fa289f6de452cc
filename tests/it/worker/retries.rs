//! A failed message is followed wherever the worker sends it.

use ackcheck::explain::Kind;

use super::{blamed, examples::example};
use crate::support::{Ran, Sandbox};

fn worker(settings: &str) -> String {
    example(settings, "../tests/it/worker/retries.py")
}

/// Ten messages, of which w5 and w10 fail twice. `route` has more keys, and `own` more for the worker.
#[track_caller]
fn run(broker: &str, settings: &str, [route, own]: [&str; 2], stall: &str, code: i32) -> Ran {
    let scenario = format!(
        "
routes:
  work: {{ {route} worker: {{ {own} evidence: http, stub: {{ fail: {{ messages: every 5, attempts: 2 }} }} }} }}
steps:
  - start_workers
  - publish: {{ to: work, count: 10 }}
  - drain: {{ stall: {stall} }}
  - check: {{ accounting: complete, dead_lettered: <= in_flight, repeated_deliveries: <= in_flight }}"
    );
    Sandbox::shared().gate_of(&scenario, &["--broker", broker, "--worker", &worker(settings)], code)
}

const PLAIN: [&str; 2] = ["", ""];

#[track_caller]
fn is_followed(broker: &str, way: &str, keys: [&str; 2]) {
    let run = run(broker, &format!("WAY={way}"), keys, "60s", 0);
    assert_eq!((run.metrics().settled, run.metrics().executions), (Some(10), Some(10)), "{way}");
}

#[track_caller]
fn outlasts(broker: &str, way: &str, keys: [&str; 2], words: &str) {
    let run = run(broker, &format!("WAY={way} DELAY_MS=600000"), keys, "5s", 3);
    assert!(run.stdout.contains(words), "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn a_retry_is_waited_for_whichever_way_it_goes_on_rabbitmq() {
    ["ttl", "exchange", "own"].into_iter().for_each(|way| is_followed("rabbitmq", way, PLAIN));
    is_followed("rabbitmq", "reject", ["", "declare: worker,"]);
}

#[test]
fn a_scheduled_retry_is_waited_for() {
    is_followed("artemis", "scheduled", PLAIN);
}

#[test]
#[ignore = "needs --all"]
fn a_retry_topic_is_followed_on_pulsar() {
    is_followed("pulsar", "topic", PLAIN);
    outlasts("pulsar", "topic", PLAIN, "was still on the broker's schedule");
}

#[test]
#[ignore = "needs --all"]
fn a_retry_that_vanishes_is_lost() {
    let run = run("rabbitmq", "WAY=nowhere", PLAIN, "5s", 1);
    assert_eq!(blamed(&run, "accounting"), ["w5", "w10"]);
    assert_eq!(run.causes[0].kind, Kind::CopyVanished);
    assert!(run.causes[0].summary.contains(".work.aside"), "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn a_retry_that_outlasts_the_wait_is_inconclusive() {
    outlasts("rabbitmq", "exchange", PLAIN, "w5 was still waiting in");
    outlasts("rabbitmq", "reject", ["", "declare: worker,"], "w5 was still waiting in");
}

#[test]
#[ignore = "needs --all"]
fn a_workers_own_publish_to_a_dead_letter_queue_is_a_dead_letter() {
    assert_eq!(run("rabbitmq", "WAY=shelve", PLAIN, "5s", 0).metrics().dead_lettered, Some(2));
    // Only the scenario can say that a report of the failure stands for the message.
    outlasts("rabbitmq", "report", PLAIN, "name the queue in `queue.dead_letters`");
    let named = ["queue: { name: reported, dead_letters: reported.aside },", ""];
    assert_eq!(run("rabbitmq", "WAY=report", named, "60s", 0).metrics().dead_lettered, Some(2));
}

#[test]
#[ignore = "needs --all"]
fn the_gate_restarts_the_broker_under_a_parked_retry() {
    let worker = worker("WAY=transient DELAY_MS=1500");
    let scenario = "
params: { GATE_MESSAGES: 10 }
routes: { work: { queue: { kind: classic }, worker: { evidence: http } } }
steps: [gate]";
    let only = "--only=handler-error,broker-restart";
    let run =
        Sandbox::shared().gate_of(scenario, &["--broker=rabbitmq", only, "--worker", &worker], 1);
    assert_eq!(
        (run.causes[0].kind, &*run.causes[0].phase),
        (Kind::NotPersistent, "broker-restart")
    );
    assert_eq!(run.phases[1].metrics.lost, Some(0));
}
