//! Each of the tap's rules, between a real client and a real broker.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use ackcheck::{
    broker::{
        AckMode, Endpoint, LinkEvent, Settlement,
        decoder::{Fact, Headers, Side},
    },
    model::link::{Direction, FrameKind},
    tap::{ConnectionObserver, FrameAction, ObserverFactory, Passage, Rule, Tap},
};
use tokio::{io::AsyncReadExt, net::TcpStream};

use crate::support::{
    Subject, on_each,
    peer::{Peer, TestQueue, number},
};

on_each!(
    [artemis, rabbitmq, pulsar],
    [
        dropped_acks_come_back_while_heartbeats_keep_the_link_alive,
        dropped_publishes_are_the_only_ones_neither_confirmed_nor_stored,
        dropped_confirms_stay_unanswered_though_the_messages_are_stored,
        a_dropped_delivery_stays_on_the_broker_and_a_delayed_one_is_overtaken,
        a_reset_breaks_the_connections_open_now_and_no_later_one,
        a_black_hole_holds_bytes_and_new_connections_until_it_heals,
        half_open_releases_the_messages_and_never_tells_the_client,
        delay_and_bandwidth_slow_a_link_and_lose_nothing,
        a_refused_publish_is_answered_as_by_the_broker_and_never_stored,
        a_held_delivery_waits_while_the_clients_frames_pass
    ]
);
on_each!(
    [activemq, rabbitmq_stomp, redis],
    [a_refused_publish_is_answered_as_by_the_broker_and_never_stored]
);

// Its ack timer brings back what is dropped, so those cases are in `nats`.
on_each!(
    [nats],
    [
        dropped_publishes_are_the_only_ones_neither_confirmed_nor_stored,
        dropped_confirms_stay_unanswered_though_the_messages_are_stored,
        a_black_hole_holds_bytes_and_new_connections_until_it_heals,
        half_open_releases_the_messages_and_never_tells_the_client,
        a_refused_publish_is_answered_as_by_the_broker_and_never_stored,
        a_held_delivery_waits_while_the_clients_frames_pass
    ]
);

mod cancel {
    use super::*;
    on_each!([rabbitmq, pulsar], [a_cancel_ends_the_subscription_at_both_ends]);
}

/// How long nothing must happen. On a slow machine a test proves less, but never fails.
const QUIET: Duration = Duration::from_millis(300);

async fn tapped(broker: &Endpoint) -> (TestQueue, Tap, Peer) {
    let (queue, tap) = (TestQueue::declare(broker, None).await, Tap::start(broker).unwrap());
    let mut peer = queue.peer(Some(tap.address())).await;
    // Whatever a driver does before its first publish is then over.
    peer.publish(0..1);
    peer.confirmed(1).await;
    (queue, tap, peer)
}

fn frames(kind: FrameKind, action: FrameAction, every: u32, limit: Option<u64>) -> Rule {
    Rule::Frames { kind, action, every, limit }
}

async fn dropped_acks_come_back_while_heartbeats_keep_the_link_alive(shared: &Subject) {
    let broker = shared.endpoint.clone();
    let (queue, tap) = (TestQueue::declare(&broker, None).await, Tap::start(&broker).unwrap());
    queue.fill(0..10).await;
    let guard = tap.apply(frames(FrameKind::Acks, FrameAction::Drop, 3, Some(2)));
    let mut peer = queue.peer_beating(Some(tap.address()), Duration::from_secs(4)).await;
    peer.subscribe(100, AckMode::Individual).await;
    for delivery in peer.deliveries(10).await {
        peer.settle(&delivery, Settlement::Ack);
    }
    assert!(peer.is_silent_for(Duration::from_secs(11)).await);
    peer.unsubscribe().await;
    drop(peer);
    assert_eq!((guard.hits(), queue.remains().await), (2, vec![2, 5]));
}

async fn dropped_publishes_are_the_only_ones_neither_confirmed_nor_stored(shared: &Subject) {
    let broker = shared.endpoint.clone();
    let (queue, tap, mut peer) = tapped(&broker).await;
    let guard = tap.apply(frames(FrameKind::Publishes, FrameAction::Drop, 7, None));
    peer.publish(1..501);
    let kept: Vec<u64> = (1..501).filter(|number| number % 7 != 0).collect();
    assert_eq!(peer.confirmed(kept.len()).await, kept);
    assert_eq!(guard.hits(), 71);
    drop(guard);
    peer.publish(501..502);
    assert_eq!(peer.confirmed(1).await, [501]);
    assert_eq!(queue.remains().await, [vec![0], kept, vec![501]].concat());
}

async fn dropped_confirms_stay_unanswered_though_the_messages_are_stored(shared: &Subject) {
    let broker = shared.endpoint.clone();
    let (queue, tap, mut peer) = tapped(&broker).await;
    let guard = tap.apply(frames(FrameKind::Confirms, FrameAction::Drop, 1, Some(5)));
    peer.publish(1..101);
    peer.confirmed(95).await;
    assert!(peer.is_silent_for(QUIET).await);
    assert_eq!((guard.hits(), queue.remains().await.len()), (5, 101));
}

async fn a_dropped_delivery_stays_on_the_broker_and_a_delayed_one_is_overtaken(shared: &Subject) {
    let broker = shared.endpoint.clone();
    let (queue, tap, mut peer) = tapped(&broker).await;
    peer.subscribe(100, AckMode::Individual).await;
    // Acked last, since a receipt would wait behind the delayed delivery, and the rest behind it.
    let mut deliveries = peer.deliveries(1).await;
    let _drop = tap.apply(frames(FrameKind::Deliveries, FrameAction::Drop, 1, Some(1)));
    let long = FrameAction::Delay(Duration::from_secs(3600));
    let delay = tap.apply(frames(FrameKind::Deliveries, long, 1, Some(1)));
    queue.fill(1..5).await;
    deliveries.extend(peer.deliveries(2).await);
    drop(delay);
    deliveries.extend(peer.deliveries(1).await);
    assert_eq!(deliveries.iter().map(number).collect::<Vec<_>>(), [0, 3, 4, 2]);
    deliveries.iter().for_each(|delivery| peer.settle(delivery, Settlement::Ack));
    peer.close().await;
    assert_eq!(queue.remains().await, [1]);
}

async fn a_reset_breaks_the_connections_open_now_and_no_later_one(shared: &Subject) {
    let broker = shared.endpoint.clone();
    let (queue, tap) = (TestQueue::declare(&broker, None).await, Tap::start(&broker).unwrap());
    let mut bare = TcpStream::connect(tap.address()).await.unwrap();
    let mut peer = queue.peer(Some(tap.address())).await;
    let guard = tap.apply(Rule::Reset);
    peer.broken().await;
    assert_eq!(bare.read_u8().await.unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
    queue.peer(Some(tap.address())).await.close().await;
    assert_eq!(guard.hits(), 2);
    queue.remains().await;
}

async fn a_black_hole_holds_bytes_and_new_connections_until_it_heals(shared: &Subject) {
    let broker = shared.endpoint.clone();
    let (queue, tap, mut peer) = tapped(&broker).await;
    let guard = tap.apply(Rule::BlackHole { direction: Direction::Both });
    peer.publish(1..50);
    let mut newcomer = Box::pin(queue.peer(Some(tap.address())));
    assert!(tokio::time::timeout(QUIET, &mut newcomer).await.is_err());
    assert!(peer.is_silent_for(QUIET).await);
    drop(guard);
    newcomer.await.close().await;
    peer.confirmed(49).await;

    let _guard = tap.apply(Rule::BlackHole { direction: Direction::FromBroker });
    peer.publish(50..51);
    let mut witness = queue.peer(None).await;
    witness.subscribe(1000, AckMode::Individual).await;
    assert_eq!(number(&witness.deliveries(51).await[50]), 50);
    assert!(peer.is_silent_for(QUIET).await);
    witness.close().await;
    queue.remains().await;
}

async fn half_open_releases_the_messages_and_never_tells_the_client(shared: &Subject) {
    let broker = shared.endpoint.clone();
    let (queue, tap, mut peer) = tapped(&broker).await;
    peer.subscribe(100, AckMode::Individual).await;
    let held = peer.deliveries(1).await;
    assert_eq!(tap.apply(Rule::HalfOpen).hits(), 1);
    peer.settle(&held[0], Settlement::Ack);
    assert_eq!(queue.remains().await, [0]);
    assert!(peer.is_silent_for(QUIET).await);
}

async fn delay_and_bandwidth_slow_a_link_and_lose_nothing(shared: &Subject) {
    let direction = Direction::ToBroker;
    let rules = [
        Rule::Delay { direction: Direction::Both, by: QUIET },
        // Forty bodies are 10,240 bytes.
        Rule::Bandwidth { direction, bytes_per_second: 16_000 },
    ];
    let broker = shared.endpoint.clone();
    for rule in rules {
        let (queue, tap, mut peer) = tapped(&broker).await;
        let (guard, started) = (tap.apply(rule), Instant::now());
        peer.publish(1..41);
        peer.confirmed(40).await;
        assert!(started.elapsed() >= 2 * QUIET, "{rule:?}");
        assert_eq!((guard.hits(), queue.remains().await.len()), (1, 41));
    }
}

/// An observer that refuses message 13, holds deliveries when told to, and keeps every fact.
#[derive(Clone, Default)]
struct Witness {
    facts: Arc<Mutex<Vec<Fact>>>,
    holds_deliveries: Arc<AtomicBool>,
}

impl Witness {
    async fn tapped(shared: &Subject) -> (Self, TestQueue, Tap, Peer) {
        let (witness, queue, broker) = (Self::default(), shared.queue().await, &shared.endpoint);
        let observers = Arc::new(witness.clone());
        let tap = Tap::observed(broker, observers).unwrap();
        let peer = queue.peer(Some(tap.address())).await;
        (witness, queue, tap, peer)
    }

    fn count(&self, picks: impl Fn(&Fact) -> bool) -> usize {
        self.facts.lock().unwrap().iter().filter(|fact| picks(fact)).count()
    }
}

impl ObserverFactory for Witness {
    fn connected(&self) -> Option<Box<dyn ConnectionObserver>> {
        Some(Box::new(self.clone()))
    }

    fn failed(&self, why: &str) {
        panic!("{why}");
    }
}

impl ConnectionObserver for Witness {
    fn judge(&mut self, from: Side, facts: &[Fact]) -> Passage {
        match (from, facts) {
            (Side::Client, [Fact::Published { message, .. }])
                if message.body.trim_ascii() == b"13" =>
            {
                Passage::Refuse
            }
            (Side::Broker, [Fact::Delivered { .. }, ..])
                if self.holds_deliveries.load(Ordering::Relaxed) =>
            {
                Passage::Hold
            }
            _ => Passage::Pass,
        }
    }

    fn sent(&mut self, facts: Vec<Fact>) -> Vec<Headers> {
        self.facts.lock().unwrap().extend(facts);
        Vec::new()
    }

    fn received(&mut self, facts: &[Fact]) -> Result<(), String> {
        self.facts.lock().unwrap().extend_from_slice(facts);
        Ok(())
    }

    fn hung_up(&mut self) {}
}

async fn a_refused_publish_is_answered_as_by_the_broker_and_never_stored(shared: &Subject) {
    let (witness, queue, tap, mut peer) = Witness::tapped(shared).await;
    peer.publish(11..13);
    peer.confirmed(2).await;
    peer.publish(13..14);
    let mut answer = peer.event().await;
    if shared.capabilities().await.lone_refusal {
        assert!(matches!(answer, LinkEvent::Refused(13, _)), "{answer:?}");
    } else {
        if matches!(answer, LinkEvent::Refused(13, _)) {
            answer = peer.event().await;
        }
        assert!(matches!(answer, LinkEvent::Closed(Err(_))), "{answer:?}");
        peer = queue.peer(Some(tap.address())).await;
    }
    peer.publish(14..50);
    assert_eq!(peer.confirmed(36).await, Vec::from_iter(14..50));
    peer.close().await;
    assert_eq!(witness.count(|fact| matches!(fact, Fact::Published { .. })), 39);
    assert_eq!(witness.count(|fact| matches!(fact, Fact::Confirmed { stored: false, .. })), 1);
    assert_eq!(queue.remains().await, Vec::from_iter((11..50).filter(|number| *number != 13)));
}

async fn a_held_delivery_waits_while_the_clients_frames_pass(shared: &Subject) {
    let (witness, queue, tap, mut peer) = Witness::tapped(shared).await;
    let other = shared.queue().await;
    let mut reader = other.peer(None).await;
    reader.subscribe(100, AckMode::Individual).await;
    peer.queue = other.name.clone();
    peer.publish(0..1);
    peer.confirmed(1).await;
    peer.queue = queue.name.clone();
    peer.subscribe(100, AckMode::Individual).await;

    witness.holds_deliveries.store(true, Ordering::Relaxed);
    queue.fill(1..3).await;
    assert!(peer.is_silent_for(QUIET).await);
    peer.queue = other.name.clone();
    peer.publish(3..4);
    assert_eq!(number(&reader.deliveries(2).await[1]), 3);
    assert_eq!(witness.count(|fact| matches!(fact, Fact::Delivered { .. })), 0);

    witness.holds_deliveries.store(false, Ordering::Relaxed);
    tap.wake();
    assert_eq!(peer.confirmed(1).await, [3]);
    assert_eq!(Vec::from_iter(peer.deliveries(2).await.iter().map(number)), [1, 2]);
    peer.close().await;
    reader.close().await;
    assert_eq!((queue.remains().await, other.remains().await), (vec![1, 2], vec![0, 3]));
}

async fn a_cancel_ends_the_subscription_at_both_ends(shared: &Subject) {
    let (witness, queue, tap, mut peer) = Witness::tapped(shared).await;
    let bystander = queue.peer(Some(tap.address())).await;
    peer.subscribe(100, AckMode::Individual).await;
    queue.counts(|it| it.consumers == Some(1)).await;
    // Our client hangs up when it is told, which would end the subscription anyway.
    let deaf = peer.stall();
    assert!(peer.is_silent_for(QUIET).await);
    assert_eq!(tap.apply(Rule::Cancel).hits(), 1);
    queue.counts(|it| it.consumers == Some(0)).await;
    deaf.cancel();
    let why = peer.broken().await;
    assert!(why.contains("cancelled") || why.contains("unloaded"), "{why}");
    let is_end = |fact: &Fact| matches!(fact, Fact::Cancelled { .. } | Fact::Released { .. });
    assert_eq!(witness.count(is_end), 1);
    bystander.close().await;
    queue.remains().await;
}

#[tokio::test]
#[ignore = "needs --all"]
async fn only_new_connections_get_the_lowered_heartbeat() {
    let shared = Subject::named("rabbitmq");
    let (witness, queue, tap, _earlier) = Witness::tapped(&shared).await;
    let lowered = Duration::from_secs(3);
    let guard = tap.apply(Rule::Heartbeat(lowered));
    queue.peer(Some(tap.address())).await.close().await;
    assert_eq!(guard.hits(), 0);
    drop(guard);
    queue.peer(Some(tap.address())).await.close().await;
    assert_eq!(witness.count(|fact| matches!(fact, Fact::Heartbeat(Some(_)))), 3);
    assert_eq!(witness.count(|fact| *fact == Fact::Heartbeat(Some(lowered))), 1);
    queue.remains().await;
}
