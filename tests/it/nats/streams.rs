//! Streams of every retention, their policy, and the ack timer.

use std::time::Duration;

use ackcheck::{
    broker::{
        AckMode, BrokerError, Command, Endpoint, LinkEvent, QueueSpec, Settlement, driver_for,
    },
    model::policy::Attempts,
};

use crate::support::{
    Sandbox, Subject, on_each,
    peer::{TestQueue, number},
};

on_each!(
    [nats],
    [
        the_audit_finds_the_unacked_among_the_acked_without_waiting_for_a_timer,
        a_link_keeps_what_it_holds_and_a_dead_one_loses_it_to_the_timer,
        an_exhausted_message_is_in_no_counter_of_the_consumer_and_the_audit_finds_it,
        the_policy_follows_the_stream_and_the_server,
        what_the_server_would_hang_up_on_is_refused,
    ]
);

async fn declare(subject: &Subject, kind: &str, settings: &[(&str, &str)]) -> TestQueue {
    let driver = driver_for(&subject.endpoint).unwrap();
    let name = driver.spelling(&format!("peer.{:x}", fastrand::u64(..)));
    let settings = settings.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let spec = QueueSpec { name: name.clone(), kind: Some(kind.into()), settings };
    driver.declare(&[spec]).await.unwrap();
    TestQueue { witness: driver.clone(), driver, name }
}

async fn the_audit_finds_the_unacked_among_the_acked_without_waiting_for_a_timer(
    subject: &Subject,
) {
    for kind in ["workqueue", "limits", "interest"] {
        let queue = declare(subject, kind, &[("ack_wait", "1h")]).await;
        queue.fill(0..6).await;
        let mut peer = queue.peer(None).await;
        peer.subscribe(6, AckMode::Individual).await;
        for delivery in peer.deliveries(6).await.iter().filter(|it| number(it).is_multiple_of(2)) {
            peer.link.send(Command::Settle(delivery.tag.clone(), Settlement::Ack, Some(0)));
        }
        peer.confirmed(3).await;
        drop(peer);
        queue.counts(|it| it.consumers.is_none()).await;
        queue.fill(6..8).await;
        assert_eq!(queue.remains().await, [1, 3, 5, 6, 7], "{kind}");
    }
}

async fn a_link_keeps_what_it_holds_and_a_dead_one_loses_it_to_the_timer(subject: &Subject) {
    let queue = subject.queue().await;
    queue.fill(0..1).await;
    let (mut holder, mut taker) = (queue.peer(None).await, queue.peer(None).await);
    holder.subscribe(1, AckMode::Individual).await;
    let held = holder.deliveries(1).await.remove(0);
    taker.subscribe(1, AckMode::Individual).await;
    let ack_wait = Duration::from_millis(subject.committed.ack_wait_ms.unwrap());
    assert!(taker.is_silent_for(ack_wait + Duration::from_secs(1)).await);
    drop(holder);
    taker.deliveries(1).await;
    // An ack stands for its message, whichever connection and delivery it comes from.
    taker.link.send(Command::Settle(held.tag, Settlement::Ack, Some(0)));
    taker.confirmed(1).await;
    taker.close().await;
    assert_eq!(queue.remains().await, [0; 0]);
}

async fn an_exhausted_message_is_in_no_counter_of_the_consumer_and_the_audit_finds_it(
    subject: &Subject,
) {
    let queue = declare(subject, "workqueue", &[("ack_wait", "200ms"), ("max_deliver", "1")]).await;
    queue.fill(0..1).await;
    let mut peer = queue.peer(None).await;
    peer.subscribe(1, AckMode::Individual).await;
    peer.deliveries(1).await;
    drop(peer);
    queue.counts(|it| (it.ready, it.held) == (Some(1), Some(0))).await;
    let own = queue.driver.look_up(&queue.name).await.unwrap().counters;
    assert_eq!((own.ready, own.held), (Some(0), Some(0)));
    assert_eq!(queue.remains().await, [0]);
}

async fn the_policy_follows_the_stream_and_the_server(subject: &Subject) {
    let queue = declare(subject, "limits", &[("ack_wait", "42s"), ("max_deliver", "-1")]).await;
    let policy = queue.driver.policy(&queue.name).await.unwrap();
    assert_eq!(
        (policy.retention.as_deref(), policy.attempts),
        (Some("limits"), Some(Attempts::Unlimited))
    );
    assert_eq!(
        (policy.ack_wait_ms, policy.sync_interval_ms, policy.evicts),
        (Some(42_000), Some(1000), None)
    );
    let unmonitored =
        driver_for(&Endpoint { admin_url: None, ..subject.endpoint.clone() }).unwrap();
    assert_eq!(unmonitored.policy(&queue.name).await.unwrap().sync_interval_ms, None);
    queue.remains().await;
}

async fn what_the_server_would_hang_up_on_is_refused(subject: &Subject) {
    let queue = subject.queue().await;
    let mut peer = queue.peer(None).await;
    peer.queue = "a b\r\nPUB".into();
    peer.publish(0..1);
    assert!(
        matches!(peer.event().await, LinkEvent::Refused(0, why) if why.contains("cannot name"))
    );
    peer.close().await;
    queue.remains().await;
    let token = driver_for(&Endpoint::parse("nats://s3cret@127.0.0.1").unwrap()).err().unwrap();
    assert!(matches!(token, BrokerError::Refused(why) if !why.contains("s3cret")));
}

#[test]
#[ignore = "needs --all"]
fn a_limit_that_removes_unacked_messages_fails_the_policy_and_loses_them() {
    let scenario = "
routes: { sink: { queue: { settings: { max_msgs: 10 } } } }
steps:
  - policy
  - publish: { to: sink, count: 30 }
  - start_workers
  - drain: { stall: 1s }
  - check: { lost: 0 }";
    let run = Sandbox::shared().gate_of(scenario, &["--broker=nats"], 1);
    assert!(run.failed().contains("policy") && run.stdout.contains("max_msgs"), "{}", run.stdout);
    assert_eq!(run.metrics().lost, Some(20));
}

#[test]
fn a_setting_that_the_broker_lacks_is_refused_before_it_starts() {
    let sandbox = Sandbox::shared();
    let text = "name: t\nroutes: { sink: { queue: { settings: { ack_wiat: 1s } } } }\nsteps: [publish: { to: sink, count: 1 }, drain]";
    std::fs::write(sandbox.path().join("t.yaml"), text).unwrap();
    for (broker, words) in [("nats", "it has ack_wait"), ("artemis", "takes no `settings`")] {
        let refused = sandbox.run(&["run", "t.yaml", "--broker", broker]).exits(2);
        assert!(refused.stderr.contains(words), "{}", refused.stderr);
    }
}

#[test]
#[ignore = "needs --all"]
fn dropped_acks_are_counted_exactly_though_the_timer_brings_their_messages_back() {
    let scenario = "
routes: { sink: {} }
steps:
  - start_workers
  - fault: { drop: sink, frames: acks, every: 10, limit: 3 }
  - publish: { to: sink, count: 40 }
  - wait: 6s
  - drain
  - check: { accounting: complete, settlements_lost: '<= dropped', unexcused_deliveries: 0 }";
    let run = Sandbox::shared().gate_of(scenario, &["--broker=nats"], 0);
    assert_eq!((run.metrics().settlements_lost, run.metrics().deliveries), (Some(3), Some(43)));
}
