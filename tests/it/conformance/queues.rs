//! Making, counting and removing queues, and the policy on them.

use std::sync::Mutex;

use ackcheck::{
    broker::{AckMode, Incoming, NackEffect, QueueSpec, Scan, Settlement, Subscription},
    model::{
        dead_letters::Death,
        policy::{Attempts, DeadLetter},
    },
};

use super::*;
use crate::support::Subject;

pub async fn declaring_again_keeps_messages_and_deleting_removes_them(subject: &Subject) {
    let queue = subject.queue().await;
    let (driver, names) = (queue.driver.clone(), [queue.name.clone()]);
    let specs = [QueueSpec::named(queue.name.clone())];
    queue.fill(0..2).await;
    driver.declare(&specs).await.unwrap();
    assert_eq!(driver.exists(&names[0]).await, Ok(Some(true)));
    let mut peer = queue.peer(None).await;
    peer.subscribe(10, AckMode::Individual).await;
    assert_eq!(numbers(&mut peer, 2).await, [0, 1]);
    peer.close().await;

    for _ in 0..2 {
        driver.delete(&names).await.unwrap();
        assert_eq!(driver.exists(&names[0]).await, Ok(Some(false)));
    }
    driver.declare(&specs).await.unwrap();
    assert_eq!(queue.remains().await, [0; 0]);
}

pub async fn counters_are_right_or_unknown(subject: &Subject) {
    let queue = subject.queue().await;
    queue.fill(0..5).await;
    let mut peer = queue.peer(None).await;
    peer.subscribe(1, AckMode::Individual).await;
    peer.deliveries(1).await;
    // Artemis counts a message a moment after it has confirmed it.
    // A broker whose leases outlive connections need not know who is connected.
    let is_counted = queue.driver.capabilities().lease.is_connection();
    let held = u64::from(!queue.is_partitioned());
    queue.counts(|it| it.ready == Some(5 - held) && (it.consumers == Some(1) || !is_counted)).await;
    let counters = queue.driver.counters(&queue.name).await.unwrap();
    for (counter, truth) in [
        (counters.ready, 5 - held),
        (counters.consumers, 1),
        (counters.held, held),
        (counters.scheduled, 0),
        (counters.added, 5),
        (counters.acknowledged, 0),
    ] {
        assert!(counter.is_none_or(|counter| counter == truth), "{counters:?}");
    }
    peer.close().await;
    let (driver, name) = (queue.driver.clone(), queue.name.clone());
    assert_eq!(queue.remains().await.len(), 5);
    assert_eq!(driver.counters(&name).await.unwrap().ready, None, "a missing queue is not empty");
}

pub async fn the_policy_read_is_the_committed_one(subject: &Subject) {
    let queue = subject.queue().await;
    let (read, committed) = (queue.driver.policy(&queue.name).await.unwrap(), &subject.committed);
    assert_eq!(read.persistent, Some(true));
    assert_eq!(read.attempts, committed.attempts);
    assert_eq!(read.redelivery_delay_ms, committed.redelivery_delay_ms);
    assert!(matches!(read.dead_letter, Some(DeadLetter::Kept(_))), "{read:?}");
    queue.remains().await;
}

pub async fn a_message_is_attempted_as_often_as_the_policy_says(subject: &Subject) {
    let Some(Attempts::AtMost(attempts)) = subject.committed.attempts else { panic!("no limit") };
    let queue = subject.queue().await;
    fill_marked(&queue, 17..18).await;
    let by_nack = queue.driver.capabilities().nack == NackEffect::Requeues;
    let (connections, deliveries) = if by_nack { (1, attempts) } else { (attempts, 1) };
    for _ in 0..connections {
        let mut peer = queue.peer(None).await;
        peer.subscribe(1, AckMode::Individual).await;
        for _ in 0..deliveries {
            let delivery = peer.deliveries(1).await.remove(0);
            if by_nack {
                peer.settle(&delivery, Settlement::Nack);
            }
        }
        peer.close().await;
    }
    assert_eq!(dead_letter(&queue).await, 17);
    assert_eq!(queue.remains().await, [0; 0]);
}

pub async fn producers_are_blocked_as_declared(subject: &Subject) {
    let queue = subject.queue().await;
    let names = [queue.name.clone()];
    let throttle = queue.driver.throttle().await.unwrap();
    let mut kept = Vec::new();
    if let Some(throttle) = throttle {
        assert!(shipped::find(subject.name).unwrap().blocks_producers);
        throttle.block_producers(&names, true).await.unwrap();
        queue.fill(0..1).await;
        let mut peer = queue.peer(None).await;
        peer.publish(1..2);
        assert!(matches!(peer.event().await, LinkEvent::Refused(1, _)));
        throttle.block_producers(&names, false).await.unwrap();
        queue.fill(2..3).await;
        kept = vec![0, 2];

        // What a killed run leaves in place goes with its queue.
        let other = subject.queue().await;
        let names = [other.name.clone()];
        throttle.block_producers(&names, true).await.unwrap();
        other.driver.delete(&names).await.unwrap();
        other.driver.declare(&[QueueSpec::named(other.name.clone())]).await.unwrap();
        other.fill(0..2).await;
        other.remains().await;
    }
    assert_eq!(queue.remains().await, kept);
}

pub async fn an_audit_takes_what_it_claims_and_leaves_the_rest(subject: &Subject) {
    let queue = subject.queue().await;
    queue.fill(0..40).await;
    let scan = Scan { queue: queue.name.clone(), run: "run".into(), shared: false, body_bytes: 0 };
    let shown = Mutex::new(Vec::new());
    let claims = |incoming: &Incoming| {
        shown.lock().unwrap().push(number(incoming));
        number(incoming) != 7
    };
    queue.driver.read(&scan, &claims).await.unwrap();
    assert_eq!(shown.into_inner().unwrap(), Vec::from_iter(0..40));
    assert_eq!(queue.remains().await, [7]);
}

/// Takes the queue's next dead letter.
pub async fn dead_letter(queue: &TestQueue) -> u64 {
    let source = queue.driver.dead_letters(&queue.name).await.unwrap().unwrap();
    let mut peer = queue.peer(None).await;
    let subscription = Subscription {
        queue: source.queue,
        window: 1,
        body_bytes: 0,
        ack: AckMode::Individual,
        extends: true,
        selector: source.shared.then(|| (OWNER.into(), queue.name.to_string())),
    };
    peer.link.send(Command::Subscribe(subscription, 0));
    peer.confirmed(1).await;
    let delivery = peer.deliveries(1).await.remove(0);
    peer.settle(&delivery, Settlement::Ack);
    peer.close().await;
    let death = Death::of(&delivery.headers);
    assert!(death.reason.is_some(), "{:?}", delivery.headers);
    assert!(death.queue.is_some_and(|name| name.ends_with(&*queue.name)), "{:?}", delivery.headers);
    number(&delivery)
}
