//! Listing subscriptions and browsing their backlogs.

use ackcheck::{
    broker::{Command, Endpoint, QueueSpec, driver_for, inspector::EntryState},
    model::dead_letters::Death,
};

use super::*;

fn entry_numbers(entries: &[Entry]) -> Vec<u64> {
    entries.iter().map(|entry| entry.id.split_once(':').unwrap().1.parse().unwrap()).collect()
}

#[tokio::test]
#[ignore = "needs --all"]
async fn browsing_skips_what_is_acknowledged_and_disturbs_nothing() {
    let broker = support::broker("pulsar");
    let queue = TestQueue::declare(&broker.endpoint, None).await;
    assert_eq!(browse(&queue, &queue.name, 10).await, []);
    queue.fill(0..500).await;
    let mut peer = subscriber(&queue, 5).await;
    let deliveries = peer.deliveries(5).await;
    for index in [0, 2, 3] {
        peer.link.send(Command::Settle(deliveries[index].tag.clone(), Settlement::Ack, Some(0)));
    }
    peer.confirmed(3).await;
    let first = browse(&queue, &queue.name, 3).await;
    assert_eq!(entry_numbers(&first), [1, 4, 5]);
    assert_eq!((first[0].state, first[0].bytes), (EntryState::InFlight, Some(256)));

    peer.close().await;
    let left: Vec<u64> = [1].into_iter().chain(4..500).collect();
    let all = browse(&queue, &queue.name, 1000).await;
    assert_eq!(entry_numbers(&all), left);
    assert!(all.iter().all(|entry| entry.state == EntryState::Ready));
    assert_eq!(queue.remains().await, left);
}

#[tokio::test]
#[ignore = "needs --all"]
async fn each_subscription_is_a_queue_and_a_dead_letter_says_why() {
    let broker = support::broker("pulsar");
    let queue = TestQueue::declare(&broker.endpoint, None).await;
    let second = QueueSpec::named(format!("{}@mail", queue.name).into());
    queue.driver.declare(std::slice::from_ref(&second)).await.unwrap();
    queue.fill(0..3).await;
    let mut peer = subscriber(&queue, 1).await;
    let delivery = peer.deliveries(1).await.remove(0);
    peer.settle(&delivery, Settlement::Reject);
    peer.close().await;

    let inspector = queue.driver.inspector().await.unwrap();
    let all = inspector.queues().await.unwrap();
    let state = |name: &str| all.iter().find(|state| state.name == name).unwrap();
    let dead = &state(&queue.name).dead_letters_to.as_ref().unwrap()[0];
    let depths = [&*queue.name, &second.name, dead].map(|name| state(name).depth);
    assert_eq!(depths, [2, 3, 1].map(Some));
    assert_eq!(inspector.queue(&format!("{}@nobody", queue.name)).await, Ok(None));
    assert_eq!(
        Death::of(&browse(&queue, dead, 10).await[0].headers).describe(),
        format!("rejected in persistent://public/default/{}", queue.name)
    );
    queue.driver.delete(&[second.name]).await.unwrap();
    assert_eq!(queue.remains().await, [1, 2]);
}

#[tokio::test]
async fn without_the_admin_api_the_option_is_named() {
    let driver = driver_for(&Endpoint::parse("pulsar://127.0.0.1:1").unwrap()).unwrap();
    assert!(driver.inspector().await.err().unwrap().to_string().contains("--admin-url"));
}
