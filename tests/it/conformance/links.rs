//! Logging in, carrying messages, windows and heart-beats.

use ackcheck::broker::{AckMode, BrokerError, ConnectOptions, Endpoint, Settlement, driver_for};

use super::*;
use crate::support::Subject;

/// Long enough for a busy machine to keep.
const SHORT_HEARTBEAT: Duration = Duration::from_secs(4);

pub async fn the_greeting_names_the_server(subject: &Subject) {
    let queue = subject.queue().await;
    let peer = queue.peer(None).await;
    let server = &peer.link.server;
    assert!(server.product.contains(|c: char| c.is_ascii_digit()), "{server:?}");
    assert!(!server.protocol.is_empty() && server.heartbeat.is_some(), "{server:?}");
    peer.close().await;
    queue.remains().await;
}

pub async fn a_wrong_password_is_refused_and_not_repeated(subject: &Subject) {
    let endpoint = Endpoint { password: Some("hunter2".into()), ..subject.endpoint.clone() };
    let options = ConnectOptions::direct("test", Duration::from_secs(30));
    let error = driver_for(&endpoint).unwrap().connect(&options).await.err().unwrap();
    assert!(matches!(&error, BrokerError::Refused(why) if !why.contains("hunter2")), "{error:?}");
}

pub async fn bodies_headers_and_order_survive(subject: &Subject) {
    let queue = subject.queue().await;
    let every_byte = |length: usize| (0..=u8::MAX).cycle().take(length).collect::<Vec<u8>>();
    let bodies = [every_byte(256), Vec::new(), every_byte(1 << 20), b"\n\n\0".to_vec()];
    let headers = [("awkward", "a:b\\c\\n\nd é 🦀"), ("ackcheck_run", "17")];
    let mut peer = queue.peer(None).await;
    for body in &bodies {
        peer.link.send(Command::Publish(message(&queue, &headers, body.clone()), Some(0)));
    }
    peer.confirmed(bodies.len()).await;
    peer.subscribe(1, AckMode::Individual).await;
    for body in bodies {
        let delivery = peer.deliveries(1).await.remove(0);
        assert!(delivery.body == body, "{} bytes became {}", body.len(), delivery.body.len());
        for (name, value) in headers {
            assert_eq!(delivery.header(name), Some(value));
        }
        peer.settle(&delivery, Settlement::Ack);
    }
    peer.close().await;
    assert_eq!(queue.remains().await, [0; 0]);
}

/// How many of 100 messages a consumer that never acks is given. A second one takes the rest.
async fn held_under(subject: &Subject, window: u32) -> usize {
    const TOTAL: usize = 100;
    let queue = subject.queue().await;
    queue.fill(0..TOTAL as u64).await;
    let (mut holder, mut taker) = (queue.peer(None).await, queue.peer(None).await);
    holder.subscribe(window, AckMode::Individual).await;
    let mut held = holder.deliveries(window.div_ceil(2) as usize).await.len();
    if queue.is_partitioned() {
        // No one else can take the rest.
        held += holder.deliveries(window as usize - held).await.len();
        assert!(holder.is_silent_for(Duration::from_secs(1)).await);
        holder.close().await;
        assert_eq!(queue.remains().await.len(), TOTAL);
        return held;
    }
    taker.subscribe(1, AckMode::Individual).await;
    let mut taken = 0;
    while held + taken < TOTAL {
        tokio::select! {
            _ = holder.deliveries(1) => held += 1,
            deliveries = taker.deliveries(1) => {
                taker.settle(&deliveries[0], Settlement::Ack);
                taken += 1;
            }
        }
    }
    taker.close().await;
    holder.close().await;
    assert_eq!(queue.remains().await.len(), held);
    held
}

pub async fn a_window_of_one_is_one(subject: &Subject) {
    assert_eq!(held_under(subject, 1).await, 1);
}

pub async fn a_wider_window_is_used_and_not_exceeded(subject: &Subject) {
    let held = held_under(subject, 20).await;
    assert!((10..=20).contains(&held), "{held}");
}

pub async fn closing_waits_for_every_confirm_and_ack(subject: &Subject) {
    const COUNT: usize = 500;
    let queue = subject.queue().await;
    let mut producer = queue.peer(None).await;
    producer.publish(0..COUNT as u64);
    producer.link.send(Command::Close);
    assert_eq!(producer.confirmed(COUNT).await, Vec::from_iter(0..COUNT as u64));
    assert!(matches!(producer.event().await, LinkEvent::Closed(Ok(()))));

    let mut consumer = queue.peer(None).await;
    consumer.subscribe(2 * COUNT as u32, AckMode::Individual).await;
    for delivery in consumer.deliveries(COUNT).await {
        consumer.settle(&delivery, Settlement::Ack);
    }
    consumer.close().await;
    assert_eq!(queue.remains().await, [0; 0]);
}

pub async fn a_stall_outlasting_the_heartbeat_breaks_the_link(subject: &Subject) {
    let queue = subject.queue().await;
    queue.fill(0..1).await;
    let mut stalled = queue.peer_beating(None, SHORT_HEARTBEAT).await;
    stalled.subscribe(1, AckMode::Individual).await;
    stalled.deliveries(1).await;
    stalled.stall();
    let mut next = queue.peer(None).await;
    next.subscribe(1, AckMode::Individual).await;
    assert_eq!(numbers(&mut next, 1).await, [0]);
    drop((next, stalled));
    queue.remains().await;
}

pub async fn heartbeats_keep_an_idle_link_open(subject: &Subject) {
    let queue = subject.queue().await;
    let mut peer = queue.peer_beating(None, SHORT_HEARTBEAT * 2).await;
    assert!(peer.is_silent_for(SHORT_HEARTBEAT * 6).await);
    peer.close().await;
    queue.remains().await;
}
