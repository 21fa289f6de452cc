//! A group's member, whose fetches and commits take different connections.

use std::time::Duration;

use super::*;
use crate::broker::{
    decoder::{GroupFact, GroupFact::*, Offset},
    kafka,
};

const TRANSACTION: Transaction = Transaction::OfClient(1, 1);

/// It has partition 0, and has fetched the three messages over a second connection.
fn member() -> Bench {
    let mut bench = Bench::sink(&kafka::PROTOCOL);
    let session = Duration::from_secs(45);
    see(&mut bench, Joining { member: "m".into(), queues: vec!["in".into()], session });
    assign(&mut bench, &[0]);
    let coordinator = bench.link;
    bench.connect();
    fetch(&mut bench, 1..4);
    bench.link = coordinator;
    assert!(bench.events().ends_with("delivered w1, delivered w2, delivered w3"));
    bench
}

fn see(bench: &mut Bench, fact: GroupFact) {
    bench.observer.see(bench.link, &Fact::Group(fact));
}

fn assign(bench: &mut Bench, partitions: &[u32]) {
    see(bench, Assigned { member: "m".into(), partitions: vec![("in".into(), partitions.into())] });
}

/// `wN` has the offset N.
fn fetch(bench: &mut Bench, numbers: std::ops::Range<u32>) {
    let records = numbers.map(|number| {
        let headers = stamped(number).into_iter().map(|(name, value)| (name.into(), value));
        (number.into(), Message { headers: headers.collect(), body: "".into() })
    });
    see(bench, Fetched { log: "in".into(), partition: 0, records: records.collect() });
}

fn up_to(next: u64) -> Vec<Offset> {
    vec![Offset { queue: "in".into(), partition: 0, next }]
}

#[test]
fn a_commit_acks_what_it_covers_once_the_broker_takes_it() {
    let mut bench = member();
    see(&mut bench, Committing { commit: 1, offsets: up_to(2) });
    see(&mut bench, Committed { commit: 1, refused: vec![("in".into(), 0)] });
    assert_eq!(bench.events(), "");
    see(&mut bench, Committing { commit: 2, offsets: up_to(3) });
    see(&mut bench, Committed { commit: 2, refused: Vec::new() });
    assert_eq!(bench.events(), "acked w1, ack_receipted w1, acked w2, ack_receipted w2");
}

#[test]
fn a_commit_for_another_group_acks_nothing() {
    let mut bench = member();
    let offsets = vec![Offset { queue: "in@other".into(), partition: 0, next: 9 }];
    see(&mut bench, Committing { commit: 1, offsets });
    see(&mut bench, Committed { commit: 1, refused: Vec::new() });
    assert_eq!(bench.events(), "");
}

#[test]
fn an_unanswered_commit_counts_even_after_its_process_has_gone() {
    let mut bench = member();
    see(&mut bench, Committing { commit: 1, offsets: up_to(2) });
    bench.observer.ended();
    assert!(bench.is_absent());
    assert_eq!(bench.observer.take_departed(), ["m"]);
    bench.end(Ending::Cut);
    assert_eq!(bench.events(), "broken, acked w1, broken");
}

#[test]
fn a_refetch_is_excused_as_a_delivery_and_not_as_work() {
    let mut bench = member();
    let work = |bench: &Bench| bench.story.lock().unwrap().record(Event::Evidence(2, 0, None));
    work(&bench);
    fetch(&mut bench, 2..4);
    work(&bench);
    assert!(bench.events().contains("released w2, delivered w2, released w3, delivered w3"));
    let story = bench.story.lock().unwrap();
    let route = &story.ledger().phase.routes[0];
    assert_eq!((route.unexcused_deliveries, route.unexcused_executions), (0, 1));
}

#[test]
fn a_rebalance_releases_a_lost_partition_and_what_comes_for_it_later_is_not_delivered() {
    let mut bench = member();
    assign(&mut bench, &[1]);
    fetch(&mut bench, 1..2);
    assert_eq!(bench.events(), "released w1, released w2, released w3, assigned");
}

#[test]
fn offsets_in_a_transaction_count_from_its_commit() {
    let (mut bench, transaction) = (member(), TRANSACTION);
    see(&mut bench, Enlisted { transaction, offsets: up_to(4) });
    bench.observer.see(bench.link, &Fact::Rollback { transaction, returns: false });
    see(&mut bench, Enlisted { transaction, offsets: up_to(2) });
    bench.observer.see(bench.link, &Fact::Commit { transaction, answered: true });
    assert_eq!(bench.events(), "");
    bench.observer.see(bench.link, &Fact::Committed { transaction, refusal: None });
    assert_eq!(bench.events(), "acked w1, ack_receipted w1");
}
