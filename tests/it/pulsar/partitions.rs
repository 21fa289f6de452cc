//! A partitioned topic is one queue.

use std::{collections::BTreeMap, sync::Mutex};

use ackcheck::broker::{
    Command, Endpoint, Incoming, Outgoing, QueueSpec, Scan, admin::Admin, driver_for,
};
use reqwest::Method;

use super::*;
use crate::support::Sandbox;

async fn partitioned(endpoint: &Endpoint, partitions: u32) -> TestQueue {
    let name = format!("parted.{:x}", fastrand::u64(..));
    let path = ["admin", "v2", "persistent", "public", "default", &name, "partitions"];
    let request = Admin::new(endpoint).unwrap().unwrap().request(Method::PUT, &path, &[]);
    Admin::fetch(request.json(&partitions)).await.unwrap().unwrap();
    let driver = driver_for(endpoint).unwrap();
    driver.declare(&[QueueSpec::named(name.as_str().into())]).await.unwrap();
    TestQueue { witness: driver.clone(), driver, name: name.into() }
}

/// The numbers that an audit finds and takes, sorted.
async fn audit(queue: &TestQueue) -> Vec<u64> {
    let scan = Scan { queue: queue.name.clone(), run: "run".into(), shared: false, body_bytes: 0 };
    let found = Mutex::new(Vec::new());
    let claims = |incoming: &Incoming| {
        found.lock().unwrap().push(number(incoming));
        true
    };
    queue.driver.read(&scan, &claims).await.unwrap();
    let mut found = found.into_inner().unwrap();
    found.sort_unstable();
    found
}

/// Each entry's ledger, which tells its partition.
fn ledgers(entries: &[Entry]) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    for entry in entries {
        *counts.entry(entry.id.split(':').next().unwrap()).or_default() += 1;
    }
    counts
}

#[tokio::test]
#[ignore = "needs --all"]
async fn it_is_filled_counted_settled_and_removed_as_one() {
    let broker = support::broker("pulsar");
    let queue = partitioned(&broker.endpoint, 3).await;
    queue.fill(0..30).await;
    let entries = browse(&queue, &queue.name, 100).await;
    assert_eq!(Vec::from_iter(ledgers(&entries).into_values()), [10; 3]);
    let inspector = queue.driver.inspector().await.unwrap();
    let mut listed = inspector.queues().await.unwrap();
    listed.retain(|state| state.name.starts_with(&*queue.name) && !state.name.ends_with("-DLQ"));
    assert_eq!(Vec::from_iter(listed.iter().map(|it| it.depth)), [Some(30)]);

    let mut peer = subscriber(&queue, 30).await;
    let mut deliveries = peer.deliveries(30).await;
    deliveries.sort_by_key(number);
    queue.counts(|it| (it.held, it.consumers, it.added) == (Some(30), Some(1), Some(30))).await;
    deliveries[6..].iter().for_each(|delivery| peer.settle(delivery, Settlement::Ack));
    deliveries[..3].iter().for_each(|delivery| peer.settle(delivery, Settlement::Nack));
    let mut again = numbers(&mut peer, 3).await;
    again.sort_unstable();
    assert_eq!(again, [0, 1, 2]);
    peer.unsubscribe().await;
    queue.counts(|it| (it.ready, it.consumers) == (Some(6), Some(0))).await;
    assert_eq!(audit(&queue).await, Vec::from_iter(0..6));

    queue.driver.delete(std::slice::from_ref(&queue.name)).await.unwrap();
    let status = queue.driver.look_up(&queue.name).await.unwrap();
    assert_eq!((status.exists, status.shares_log), (Some(false), false));
}

/// The empty partitions answer long before the full one has been read.
#[tokio::test]
#[ignore = "needs --all"]
async fn a_key_keeps_to_one_partition_and_the_audit_reads_that_to_its_end() {
    const COUNT: u64 = 3000;
    let broker = support::broker("pulsar");
    let queue = partitioned(&broker.endpoint, 4).await;
    let mut producer = queue.peer(None).await;
    for number in 0..COUNT {
        let (queue, body, key) = (queue.name.clone(), number.to_string().into(), Some("k".into()));
        let message =
            Outgoing { queue, headers: Vec::new(), body, persistent: true, is_text: false, key };
        producer.link.send(Command::Publish(message, Some(number)));
    }
    producer.confirmed(COUNT as usize).await;
    assert_eq!(ledgers(&browse(&queue, &queue.name, COUNT as usize).await).len(), 1);
    assert_eq!(audit(&queue).await, Vec::from_iter(0..COUNT));
    queue.counts(|counters| counters.ready == Some(0)).await;
    queue.driver.delete(&[queue.name]).await.unwrap();
}

#[tokio::test]
#[ignore = "needs --all"]
async fn a_run_borrows_one_and_keeps_each_key_in_order() {
    let broker = support::broker("pulsar");
    let queue = partitioned(&broker.endpoint, 3).await;
    let scenario = format!(
        "broker: pulsar
routes: {{ sink: {{ queue: {{ name: {} }} }} }}
steps:
  - start_workers
  - publish: {{ to: sink, count: 300, keys: 7 }}
  - drain
  - check: {{ accounting: complete, repeated_deliveries: 0, counters: agree, reordered: 0 }}",
        queue.name
    );
    assert_eq!(Sandbox::shared().gate_of(&scenario, &[], 0).metrics().settled, Some(300));
    assert_eq!(queue.driver.exists(&queue.name).await, Ok(Some(true)));
    queue.driver.delete(&[queue.name]).await.unwrap();
}
