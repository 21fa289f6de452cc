//! What a subscription keeps, counts and shares out.

use std::{collections::BTreeSet, time::Duration};

use ackcheck::broker::{Command, Endpoint, LinkEvent, Outgoing, QueueSpec, driver_for};

use super::*;

#[tokio::test]
#[ignore = "needs --all"]
async fn a_topic_with_no_subscription_confirms_what_it_does_not_keep() {
    let broker = support::broker("pulsar");
    let name = format!("unheard.{:x}", fastrand::u64(..)).into();
    let driver = driver_for(&broker.endpoint).unwrap();
    let queue = TestQueue { witness: driver.clone(), driver, name };
    queue.fill(0..3).await;
    queue.driver.declare(&[QueueSpec::named(queue.name.clone())]).await.unwrap();
    queue.fill(3..4).await;
    assert_eq!(queue.remains().await, [3]);
}

#[tokio::test]
#[ignore = "needs --all"]
async fn a_crash_uses_up_no_attempt() {
    let broker = support::broker("pulsar");
    let queue = TestQueue::declare(&broker.endpoint, None).await;
    queue.fill(0..1).await;
    for _ in 0..12 {
        subscriber(&queue, 1).await.deliveries(1).await;
    }
    // Had the crashes counted, this nack would dead-letter it.
    let mut peer = subscriber(&queue, 1).await;
    let delivery = peer.deliveries(1).await.remove(0);
    peer.settle(&delivery, Settlement::Nack);
    peer.close().await;
    assert_eq!(queue.remains().await, [0]);
}

#[tokio::test]
#[ignore = "needs --all"]
async fn key_shared_gives_each_key_to_one_consumer() {
    const KEYS: u64 = 200;
    let broker = support::broker("pulsar");
    let queue = TestQueue::declare(&broker.endpoint, Some("key_shared")).await;
    let mut peers = [subscriber(&queue, 1000).await, subscriber(&queue, 1000).await];
    let mut producer = queue.peer(None).await;
    for number in 0..3 * KEYS {
        let message = Outgoing {
            queue: queue.name.clone(),
            headers: Vec::new(),
            body: number.to_string().into(),
            persistent: true,
            is_text: false,
            key: Some(format!("key {}", number % KEYS)),
        };
        producer.link.send(Command::Publish(message, Some(number)));
    }
    producer.confirmed(3 * KEYS as usize).await;
    let mut keys = [BTreeSet::new(), BTreeSet::new()];
    for _ in 0..3 * KEYS {
        let [first, second] = &mut peers;
        let (by, got) = tokio::select! {
            got = numbers(first, 1) => (0, got),
            got = numbers(second, 1) => (1, got),
        };
        keys[by].insert(got[0] % KEYS);
    }
    assert!(keys[0].is_disjoint(&keys[1]) && keys.iter().all(|it| !it.is_empty()), "{keys:?}");
    queue.driver.delete(&[queue.name]).await.unwrap();
}

#[tokio::test]
#[ignore = "needs --all"]
async fn failover_hands_what_is_unacknowledged_to_the_standby() {
    let broker = support::broker("pulsar");
    let queue = TestQueue::declare(&broker.endpoint, Some("failover")).await;
    let (mut first, mut second) = (subscriber(&queue, 10).await, subscriber(&queue, 10).await);
    queue.fill(0..4).await;
    // The broker chooses by a hash of their names, not by who came first.
    let (active, mut standby, deliveries) = tokio::select! {
        got = first.deliveries(4) => (first, second, got),
        got = second.deliveries(4) => (second, first, got),
    };
    assert!(standby.is_silent_for(Duration::from_millis(300)).await);
    active.settle(&deliveries[1], Settlement::Ack);
    active.close().await;
    assert_eq!(numbers(&mut standby, 3).await, [0, 2, 3]);
    standby.close().await;
    assert_eq!(queue.remains().await, [0, 2, 3]);
}

#[tokio::test]
#[ignore = "needs --all"]
async fn the_messaging_port_alone_makes_a_queue_that_keeps_messages() {
    let broker = support::broker("pulsar");
    let bare = Endpoint { admin_url: None, ..broker.endpoint.clone() };
    let queue = TestQueue::declare(&bare, None).await;
    queue.fill(0..2).await;
    let mut peer = subscriber(&queue, 10).await;
    assert_eq!(numbers(&mut peer, 2).await, [0, 1]);
    peer.close().await;
    let (witness, name) = (driver_for(&broker.endpoint).unwrap(), queue.name.clone());
    assert_eq!(witness.exists(&name).await, Ok(Some(true)));
    queue.driver.delete(&[queue.name]).await.unwrap();
    assert_eq!(witness.exists(&name).await, Ok(Some(false)));
}

#[tokio::test]
#[ignore = "needs --all"]
async fn a_message_over_the_limit_is_refused_and_the_link_lives() {
    let broker = support::broker("pulsar");
    let queue = TestQueue::declare(&broker.endpoint, None).await;
    let mut peer = queue.peer(None).await;
    let (name, body) = (queue.name.clone(), vec![0; 6 << 20].into());
    let huge = Outgoing {
        queue: name,
        headers: Vec::new(),
        body,
        persistent: true,
        is_text: false,
        key: None,
    };
    peer.link.send(Command::Publish(huge, Some(0)));
    let event = peer.event().await;
    assert!(matches!(&event, LinkEvent::Refused(0, why) if why.contains("bytes")), "{event:?}");
    peer.publish(1..2);
    peer.confirmed(1).await;
    assert_eq!(queue.remains().await, [1]);
}
