//! A driver against a broker that freezes and dies, and a broker against consumers that die.

use ackcheck::{
    broker::{AckMode, AckProof, Settlement, shipped},
    host,
};

use super::*;
use crate::support::{self, Throwaway};

#[tokio::test]
#[ignore = "needs --all"]
async fn on_artemis() {
    a_freeze_breaks_the_link_and_a_kill_undoes_no_answer(support::throwaway("artemis").await).await;
}

#[tokio::test]
#[ignore = "needs --all"]
async fn on_activemq() {
    let (config, admin_port) = (support::committed_config("activemq"), support::free_port());
    let mut broker = support::throwaway_with("activemq", &config, &[(8161, admin_port)]).await;
    broker.endpoint =
        shipped::find("activemq").unwrap().endpoint(&[broker.endpoint.port], Some(admin_port));
    a_freeze_breaks_the_link_and_a_kill_undoes_no_answer(broker).await;
}

#[tokio::test]
#[ignore = "needs --all"]
async fn on_redis() {
    a_freeze_breaks_the_link_and_a_kill_undoes_no_answer(support::throwaway("redis").await).await;
}

/// For the brokers that declare the reply to an ack durable.
async fn a_freeze_breaks_the_link_and_a_kill_undoes_no_answer(broker: Throwaway) {
    let queue = TestQueue::declare(&broker.endpoint, None).await;
    assert_eq!(queue.driver.capabilities().ack_proof, AckProof::Durable);
    queue.fill(0..200).await;
    let mut peer = queue.peer(None).await;
    peer.subscribe(500, AckMode::Individual).await;
    // Written together, so on Artemis one receipt answers them all.
    for delivery in &peer.deliveries(200).await[..150] {
        peer.link.send(Command::Settle(delivery.tag.clone(), Settlement::Ack, Some(0)));
    }
    peer.confirmed(150).await;

    let mut watcher = queue.peer_beating(None, Duration::from_secs(4)).await;
    broker.container.pause().await.unwrap();
    watcher.publish(200..201);
    assert!(watcher.broken().await.contains("heart-beat"));

    broker.container.stop_with_timeout(Some(0)).await.unwrap();
    peer.broken().await;
    broker.container.start().await.unwrap();
    host::wait_until_ready(&broker.endpoint, Duration::from_secs(180)).await.unwrap();
    // The engine thaws it to stop it, so the publish that was never answered may be stored.
    let mut remains = queue.remains().await;
    remains.retain(|&number| number != 200);
    assert_eq!(remains, Vec::from_iter(150..200));
}

/// On a busy machine, a version before 2.51 loses track of about one in 300.
#[tokio::test]
async fn artemis_gives_back_the_message_of_every_consumer_that_dies() {
    let broker = support::broker("artemis");
    let crash_loop = async |_| {
        let queue = TestQueue::declare(&broker.endpoint, None).await;
        for _ in 0..25 {
            queue.fill(0..20).await;
            for crashes_left in (0..=8).rev() {
                let mut peer = queue.peer(None).await;
                peer.subscribe(100, AckMode::Individual).await;
                let deliveries = peer.deliveries(20).await;
                if crashes_left == 0 {
                    deliveries.iter().for_each(|it| peer.settle(it, Settlement::Ack));
                    peer.close().await;
                }
            }
        }
        assert_eq!(queue.remains().await, [0; 0]);
    };
    futures_util::future::join_all((0..8).map(crash_loop)).await;
}
