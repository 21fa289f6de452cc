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
    assert_eq!(
        bench.observer.take_departed(),
        [Membership { queue: "in".into(), member: "m".into() }]
    );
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

/// Another member of the process, in a group of its own.
fn join_retries(bench: &mut Bench) {
    let (queues, session) = (vec!["retry@other".into()], Duration::from_secs(45));
    see(bench, Joining { member: "r".into(), queues, session });
}

#[test]
fn a_retry_is_one_try_however_often_it_is_fetched_until_its_commit() {
    let mut bench = member();
    join_retries(&mut bench);
    bench.observer.fail_unsettled();
    bench.tell("forward w1 retry");
    bench.events();
    let headers = Label::Forward(0, 0).headers(RUN, b"").into_iter();
    let headers = headers.map(|(name, value)| (name.into(), value)).collect();
    let records = vec![(5, Message { headers, body: "".into() })];
    let fetch = |bench: &mut Bench| {
        see(bench, Fetched { log: "retry".into(), partition: 0, records: records.clone() });
        bench.events()
    };
    assert_eq!([fetch(&mut bench), fetch(&mut bench)], ["followed w1", ""]);
    // Its work may have been cut off with the connection.
    bench.connect();
    assert_eq!(fetch(&mut bench), "connected, followed w1");
    for (next, strays) in [(5, 1), (6, 0)] {
        let offsets = vec![Offset { queue: "retry@other".into(), partition: 0, next }];
        see(&mut bench, Committing { commit: next, offsets });
        see(&mut bench, Committed { commit: next, refused: Vec::new() });
        assert_eq!(bench.story.lock().unwrap().ledger().strays().len(), strays);
    }
}

#[test]
fn a_member_that_reads_another_log_is_a_side_subscription_and_departs_from_its_own_group() {
    let mut bench = member();
    for _ in 0..2 {
        join_retries(&mut bench);
    }
    assert_eq!((&*bench.events(), bench.observer.other_members()), ("side_subscription", 1));
    see(&mut bench, Left { member: "r".into() });
    assert_eq!((&*bench.events(), bench.observer.other_members()), ("side_subscription", 0));
    bench.observer.ended();
    assert_eq!(bench.observer.take_departed()[1].queue, "retry@other");
}

#[test]
fn a_log_that_is_read_by_no_member_leads_on_and_need_not_be_read_again() {
    let mut bench = member();
    see(&mut bench, Reading { log: "retry".into() });
    bench.tell("+2s; fault severs sink; undo");
    assert!(bench.story.lock().unwrap().ledger().is_side_queue("retry"));
    assert!(!bench.is_absent());
}
