//! What the AMQP driver relies on RabbitMQ for, beyond the conformance suite.

use std::time::Duration;

use ackcheck::{
    broker::{
        AckMode, BrokerError, Command, Endpoint, LinkEvent, QueueSpec, Settlement, driver_for,
    },
    model::policy::{Attempts, Counters, DeadLetter, Policy},
};
use tokio::net::{TcpListener, TcpStream};

use crate::support::{
    self,
    peer::{TestQueue, number},
};

const KINDS: [Option<&str>; 2] = [Some("quorum"), Some("classic")];

#[tokio::test]
#[ignore = "needs --all"]
async fn a_burst_of_acks_just_before_a_close_is_never_undone() {
    let shared = support::broker("rabbitmq");
    let broker = shared.endpoint.clone();
    for kind in KINDS {
        let queue = TestQueue::declare(&broker, kind).await;
        queue.fill(0..2000).await;
        let mut peer = queue.peer(None).await;
        peer.subscribe(2000, AckMode::Individual).await;
        for delivery in &peer.deliveries(2000).await[1..] {
            peer.settle(delivery, Settlement::Ack);
        }
        peer.close().await;
        assert_eq!(queue.remains().await, [0]);
    }
}

#[tokio::test]
#[ignore = "needs --all"]
async fn a_late_ack_cannot_settle_a_message_of_the_next_subscription() {
    let shared = support::broker("rabbitmq");
    let broker = shared.endpoint.clone();
    let queue = TestQueue::declare(&broker, None).await;
    queue.fill(0..1).await;
    let mut peer = queue.peer(None).await;
    peer.subscribe(1, AckMode::Individual).await;
    let old = peer.deliveries(1).await.remove(0);
    peer.unsubscribe().await;
    peer.subscribe(1, AckMode::Individual).await;
    assert_eq!(number(&peer.deliveries(1).await[0]), 0);
    peer.link.send(Command::Settle(old.tag, Settlement::Ack, Some(7)));
    assert!(matches!(peer.event().await, LinkEvent::Refused(7, _)));
    peer.close().await;
    assert_eq!(queue.remains().await, [0]);
}

#[tokio::test]
#[ignore = "needs --all"]
async fn a_repeated_ack_closes_the_channel() {
    let shared = support::broker("rabbitmq");
    let broker = shared.endpoint.clone();
    let queue = TestQueue::declare(&broker, None).await;
    queue.fill(0..1).await;
    let mut peer = queue.peer(None).await;
    peer.subscribe(1, AckMode::Individual).await;
    let delivery = peer.deliveries(1).await.remove(0);
    peer.settle(&delivery, Settlement::Ack);
    peer.settle(&delivery, Settlement::Ack);
    assert!(peer.broken().await.contains("unknown delivery tag"));
    queue.remains().await;
}

#[tokio::test]
#[ignore = "needs --all"]
async fn only_the_unroutable_publishes_among_others_are_refused() {
    let shared = support::broker("rabbitmq");
    let broker = shared.endpoint.clone();
    let queue = TestQueue::declare(&broker, Some("classic")).await;
    let mut peer = queue.peer(None).await;
    for number in 0..200 {
        peer.queue = if number % 2 == 0 { queue.name.clone() } else { "nowhere".into() };
        peer.publish(number..number + 1);
    }
    for _ in 0..200 {
        match peer.event().await {
            LinkEvent::Done(number) => assert_eq!(number % 2, 0),
            LinkEvent::Refused(number, why) => assert!(number % 2 == 1 && why.contains("NO_ROUTE")),
            other => panic!("{other:?}"),
        }
    }
    assert_eq!(queue.remains().await.len(), 100);
}

#[tokio::test]
#[ignore = "needs --all"]
async fn deleting_a_queue_breaks_its_consumers_link() {
    let shared = support::broker("rabbitmq");
    let broker = shared.endpoint.clone();
    let queue = TestQueue::declare(&broker, None).await;
    let mut peer = queue.peer(None).await;
    peer.subscribe(1, AckMode::Individual).await;
    queue.driver.delete(std::slice::from_ref(&queue.name)).await.unwrap();
    assert!(peer.broken().await.contains("cancelled"));
    assert_eq!(queue.driver.dead_letters(&queue.name).await, Ok(None));
}

#[tokio::test]
#[ignore = "needs --all"]
async fn a_stall_outlasting_the_heartbeat_loses_the_connection_but_not_earlier_acks() {
    let shared = support::broker("rabbitmq");
    let broker = shared.endpoint.clone();
    let queue = TestQueue::declare(&broker, None).await;
    queue.fill(0..2).await;
    let mut peer = queue.peer_beating(None, Duration::from_secs(4)).await;
    peer.subscribe(2, AckMode::Individual).await;
    let held = peer.deliveries(2).await;
    peer.settle(&held[0], Settlement::Ack);
    let stall = peer.stall();
    peer.settle(&held[1], Settlement::Ack);
    queue.counts(|it| it.consumers == Some(0)).await;
    stall.cancel();
    peer.broken().await;
    assert_eq!(queue.remains().await, [1]);
}

#[tokio::test]
#[ignore = "needs --all"]
async fn the_policy_and_leader_of_a_new_queue_are_known_at_once() {
    let shared = support::broker("rabbitmq");
    let broker = shared.endpoint.clone();
    for (kind, attempts) in KINDS.into_iter().zip([Attempts::AtMost(10), Attempts::Unlimited]) {
        let queue = TestQueue::declare(&broker, kind).await;
        let expected = Policy {
            persistent: Some(true),
            attempts: Some(attempts),
            redelivery_delay_ms: Some(0),
            dead_letter: Some(DeadLetter::Kept(Some(format!("{}.dead", queue.name)))),
            longest_delay_ms: None,
            buffered_acks: (kind == Some("classic")).then_some(2048),
            ..Policy::default()
        };
        assert_eq!(queue.driver.policy(&queue.name).await, Ok(expected));
        assert!(
            queue
                .driver
                .cluster()
                .unwrap()
                .leader(&queue.name)
                .await
                .unwrap()
                .starts_with("rabbit@")
        );
        queue.remains().await;
    }
}

/// The driver infers "nothing held" from "no consumer", which is only sound if this holds.
#[tokio::test]
#[ignore = "needs --all"]
async fn a_message_held_without_a_subscription_is_never_counted_as_released() {
    let shared = support::broker("rabbitmq");
    let broker = shared.endpoint.clone();
    for kind in KINDS {
        let queue = TestQueue::declare(&broker, kind).await;
        queue.fill(0..1).await;
        let url = broker.url_with_password();
        let connection = lapin::Connection::connect(&url, Default::default()).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        channel.basic_get((*queue.name).into(), Default::default()).await.unwrap().unwrap();
        assert_ne!(queue.driver.counters(&queue.name).await.unwrap().held, Some(0));
        connection.close(200, "".into()).await.unwrap();
        assert_eq!(queue.remains().await, [0]);
    }
}

#[tokio::test]
#[ignore = "needs --all"]
async fn a_slow_management_api_still_proves_a_queue_empty() {
    let shared = support::broker("rabbitmq");
    let mut admin_url = shared.endpoint.admin_url.clone().unwrap();
    let (real, slow) = (admin_url.port().unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    admin_url.set_port(Some(slow.local_addr().unwrap().port())).unwrap();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = slow.accept().await {
            tokio::spawn(async move {
                tokio::time::sleep(Duration::from_millis(1500)).await;
                let mut api = TcpStream::connect(("127.0.0.1", real)).await?;
                tokio::io::copy_bidirectional(&mut client, &mut api).await
            });
        }
    });
    let endpoint = Endpoint { admin_url: Some(admin_url), ..shared.endpoint.clone() };
    let queue = TestQueue::declare(&endpoint, None).await;
    assert_eq!(queue.driver.counters(&queue.name).await.unwrap().ready, Some(0));
    queue.driver.delete(&[queue.name]).await.unwrap();
}

#[tokio::test]
#[ignore = "needs --all"]
async fn with_only_the_messaging_port_a_zero_is_unknown() {
    let shared = support::broker("rabbitmq");
    let broker = shared.endpoint.clone();
    let endpoint = Endpoint { admin_url: None, ..broker.clone() };
    // A quorum queue answers zero whenever it takes a quarter of a second.
    let queue = TestQueue::declare(&endpoint, Some("classic")).await;
    // The version alone says that nothing is delayed.
    let known = Policy { redelivery_delay_ms: Some(0), ..Policy::default() };
    assert_eq!(queue.driver.policy(&queue.name).await, Ok(known));
    assert_eq!(queue.driver.counters(&queue.name).await, Ok(Counters::default()));
    queue.fill(0..3).await;
    assert_eq!(queue.driver.counters(&queue.name).await.unwrap().ready, Some(3));
    queue.driver.delete(&[queue.name]).await.unwrap();
}

#[tokio::test]
#[ignore = "needs --all"]
async fn a_bad_login_virtual_host_or_kind_of_queue_is_refused_by_name() {
    let shared = support::broker("rabbitmq");
    let broker = shared.endpoint.clone();
    let cases = [
        (Endpoint { password: Some("wrong".into()), ..broker.clone() }, "quorum", "ACCESS_REFUSED"),
        (Endpoint { vhost: Some("elsewhere".into()), ..broker.clone() }, "quorum", "elsewhere"),
        (broker.clone(), "lazy", "quorum or classic"),
    ];
    for (endpoint, kind, words) in cases {
        let spec = QueueSpec { kind: Some(kind.into()), ..QueueSpec::named("never".into()) };
        let outcome = driver_for(&endpoint).unwrap().declare(&[spec]).await;
        assert!(
            matches!(&outcome, Err(BrokerError::Refused(why)) if why.contains(words)),
            "{outcome:?}"
        );
    }
}
