//! Queues whose names the scenario fixes, and which may be someone else's.

use ackcheck::broker::AckMode;

use super::{NO_FAULT, WORKER, examples::example, refused, sandbox, scenario, working};
use crate::support::{self, Subject, on_each, peer::TestQueue};

on_each!(
    [artemis, rabbitmq, pulsar, redis],
    [a_queue_with_messages_or_consumers_is_refused_and_left_alone],
    flavor = "multi_thread"
);

fn named(queue: &TestQueue) -> String {
    format!("queue: {{ name: {} }}", queue.name)
}

async fn a_queue_with_messages_or_consumers_is_refused_and_left_alone(broker: &Subject) {
    let (queue, url) =
        (TestQueue::declare(&broker.endpoint, None).await, broker.endpoint.url_with_password());
    let admin = broker.endpoint.admin_url.iter().map(|it| format!("--admin-url={it}"));
    let options = [format!("--url={url}"), format!("--worker={WORKER}")].into_iter().chain(admin);
    let options: Vec<_> = options.collect();
    let options: Vec<_> = options.iter().map(String::as_str).collect();
    let mut consumer = queue.peer(None).await;
    consumer.subscribe(1, AckMode::Individual).await;
    refused(&sandbox(), &named(&queue), &options, &["already has 1 consumer"]);
    consumer.close().await;

    queue.fill(0..3).await;
    let as_output = format!("worker: {{ evidence: {{ output: {} }} }}", queue.name);
    for route in [named(&queue), as_output] {
        refused(&sandbox(), &route, &options, &["already holds 3 messages"]);
    }
    assert_eq!(queue.remains().await, [0, 1, 2]);
}

#[test]
#[ignore = "needs --all"]
fn a_worker_is_told_a_logs_name_apart_from_its_readers() {
    for (broker, file) in [("kafka", "confluent-kafka/worker.py"), ("pulsar", "pulsar/worker.py")] {
        let topic = format!("orders.{:x}", fastrand::u64(..));
        let route = format!(
            "queue: {{ name: {topic}@billing }}, \
             worker: {{ evidence: {{ output: {topic}.done@mail }} }}"
        );
        let arguments = ["--broker", broker, "--worker", &example("", file)];
        let run = sandbox().gate_of(&scenario(&route, NO_FAULT), &arguments, 0);
        assert_eq!(run.metrics().settled, Some(40), "{broker}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_queue_that_the_run_made_is_removed() {
    let broker = support::broker("artemis");
    let queue = TestQueue::declare(&broker.endpoint, None).await;
    let results = format!("{}.results", queue.name);
    let route = format!("{}, worker: {{ evidence: {{ output: {results} }} }}", named(&queue));
    let url = broker.endpoint.url_with_password();
    sandbox().gate_of(&scenario(&route, NO_FAULT), &["--url", &url, "--worker", WORKER], 0);
    assert_eq!(queue.driver.exists(&results).await, Ok(Some(false)));
    assert_eq!(queue.driver.exists(&queue.name).await, Ok(Some(true)));
    assert_eq!(queue.remains().await, [0; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_strangers_message_is_kept_from_the_worker_and_is_all_that_stays() {
    let broker = support::broker("artemis");
    let queue = TestQueue::declare(&broker.endpoint, None).await;
    let intrude = r#"case $id in */w1) send 7 SEND "destination:$INPUT_QUEUE" ;; esac"#;
    let options = ["--url", &broker.endpoint.url_with_password(), "--worker", &working(intrude)];
    refused(&sandbox(), &named(&queue), &options, &["not this run's"]);
    let counters = queue.driver.counters(&queue.name).await.unwrap();
    assert_eq!(
        [counters.ready, counters.held, counters.scheduled].into_iter().sum::<Option<u64>>(),
        Some(1)
    );
    queue.driver.delete(&[queue.name]).await.unwrap();
}
