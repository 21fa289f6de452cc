//! Deliveries that a consumer holds until a timer, a claim or a rebalance, and not until it disconnects.

use super::repeats::repeats;
use crate::check::story::{Story, begin, run, sink};

fn under(lease: &str, script: &str) -> Story {
    let start =
        format!("ack_lag 100ms receipts; start idle; join sink 9 {lease}; join sink#2 9 {lease}");
    run(sink(1).replicas(2), &format!("{start}; send w1; {script}"))
}

/// Lost and interrupted settlements, and duplicates.
fn acks(story: &Story) -> [u64; 3] {
    let m = story.metrics();
    [m.settlements_lost, m.settlements_interrupted, m.duplicates].map(Option::unwrap)
}

#[test]
fn an_acked_copy_that_a_timer_brings_back_is_a_lost_settlement() {
    let story = under("timer 30s", "work w1; +30s; work w1");
    assert_eq!((acks(&story), repeats(&story)), ([1, 0, 0], [0, 1, 0, 1]));
    let story = under("timer 30s", "work w1; fault may_sever sink timed; +30s; undo; work w1");
    assert_eq!((acks(&story), repeats(&story)), ([0, 1, 0], [1, 0, 1, 0]));
}

#[test]
fn a_release_is_excused_only_by_a_fault_while_the_copy_was_held() {
    let kill = "fault severs sink#1 kills; break sink; undo";
    for (lease, script, excused) in [
        ("timer 30s", &*format!("{kill}; +30s; expire w1@0"), true),
        ("timer 30s", &format!("{kill}; +30s"), true),
        ("timer 30s", "fault may_sever broker timed; +40s; undo", true),
        ("timer 30s", "fail w1@0; +30s", true),
        ("timer 30s", "+30s; expire w1@0", false),
        ("timer 30s", "fault may_sever broker timed; undo; +9s; extend w1@0; +30s", false),
        ("claim", &format!("{kill}; +60s; claim w1@0"), true),
        ("claim", &format!("{kill}; connect sink; rejoin sink; +60s; claim w1@0"), true),
        ("claim", &format!("{kill}; connect sink; rejoin sink; +1s; extend w1@0; +9s"), true),
        ("claim", "+1s; claim w1@0", false),
        ("group 45s", "fault severs sink#2 kills; undo; +45s; revoke w1@0; assign sink#2", true),
    ] {
        let story = under(lease, &format!("deliver w1@0; {script}; work w1@1"));
        let expected = [excused.into(), (!excused).into(), 0, 0];
        assert_eq!((repeats(&story), acks(&story)), (expected, [0; 3]), "{lease}: {script}");
    }
}

#[test]
fn in_a_group_a_repeated_fetch_needs_no_fault_and_repeated_work_does() {
    let moved = "deliver w1@0; execute w1@0; revoke w1@0; assign sink#2; work w1@1";
    assert_eq!(repeats(&under("group 45s", &format!("+300s; {moved}"))), [1, 0, 0, 1]);
    // It has committed nothing since, and so may not know that its session has run out.
    let unaware = format!("fault severs sink#1 silent; undo; +300s; {moved}");
    assert_eq!(repeats(&under("group 45s", &unaware)), [1, 0, 1, 0]);
}

#[test]
fn an_ack_stands_from_any_connection_and_after_the_copy_has_moved() {
    for script in [
        "deliver w1@0; break sink; connect sink; rejoin sink; execute w1@0; ack w1@0",
        "deliver w1@0; +31s; deliver w1@1; execute w1@0; ack w1@0",
    ] {
        let story = under("timer 30s", script);
        assert_eq!((story.metrics().settled, acks(&story)), (Some(1), [0; 3]), "{script}");
    }
}

#[test]
fn a_parked_copy_is_no_stall_but_one_that_nobody_claims_is() {
    let stall = |lease, then: &str| {
        let script = format!("deliver w1@0; break sink; {then}; +31s; work w1@1");
        under(lease, &script).metrics().longest_stall
    };
    assert_eq!(stall("timer 30s", ""), Some(1.0));
    assert_eq!(stall("group 30s", ""), Some(1.0));
    assert_eq!(stall("group 30s", "assign sink#2"), Some(31.0));
    assert_eq!(stall("claim", "reap sink#2 30s"), Some(1.0));
    assert_eq!(stall("claim", ""), Some(31.0));
}

#[test]
fn a_cancelled_consumer_is_absent_and_still_holds_its_deliveries() {
    let mut story = begin(sink(1), "start; send w1; deliver w1; cancel sink");
    assert_eq!((story.ledger().absent_workers().len(), story.ledger().is_complete()), (1, false));
    let ledger = story.tell("execute w1; ack w1; subscribe sink").ledger();
    assert!(ledger.absent_workers().is_empty() && ledger.is_complete());
    assert_eq!(ledger.registry.live_consumers().count(), 1);
}

#[test]
fn time_limits_follow_the_timer_that_the_queue_has() {
    use crate::model::{event::Event, policy::Policy};
    let mut story = begin(sink(1), "start idle; join sink 9 timer 30s");
    assert_eq!(story.ledger().longest_lease().as_secs(), 30);
    let policy = Box::new(Policy { ack_wait_ms: Some(5000), ..Policy::default() });
    story.record(Event::PolicyRead { route: 0, policy });
    assert_eq!(story.ledger().longest_lease().as_secs(), 5);
    assert!(under("claim", "deliver w1@0").ledger().longest_lease().is_zero());
}

#[test]
fn time_limits_follow_the_idle_time_that_a_worker_claims_after() {
    assert_eq!(
        under("claim", "reap sink 30s; reap sink 0s").ledger().longest_lease().as_secs(),
        30
    );
}

#[test]
fn reading_again_what_is_still_being_worked_on_is_no_delivery_and_licenses_nothing() {
    let under = |lease, script| {
        run(sink(1), &format!("start idle; spawn sink; join sink 9 {lease}; send w1; {script}"))
    };
    let story = under("claim", "deliver w1@0; work w1@0");
    assert_eq!((story.metrics().deliveries, repeats(&story)), (Some(1), [0; 4]));
    let story = under("claim", "deliver w1@0; work w1@0; execute w1@0");
    assert_eq!(repeats(&story), [0, 0, 0, 1]);
    let story = under("claim", "deliver w1@0; execute w1@0; +9s; deliver w1@0; ack w1@0");
    assert_eq!(repeats(&story), [0, 1, 0, 0]);
}

#[test]
fn a_failure_excuses_the_claim_of_what_its_consumer_held_then_and_of_nothing_later() {
    let start = "start idle; join sink 9 claim; join sink#2 9 claim; send w1..3; deliver w1..2@0";
    let rest = "fail w1@0; +1s; deliver w3@0; +9s; work w1..3@1";
    assert_eq!(repeats(&run(sink(3).replicas(2), &format!("{start}; {rest}"))), [2, 1, 0, 0]);
}

#[test]
fn a_delivery_that_expired_may_be_settled_or_not() {
    let is_complete = |then: &str| {
        let start = "start idle; join sink 9 timer 5s; send w1..2; deliver w1..2; fail w1; +5s";
        let story = begin(sink(2), &format!("{start}; deliver w1; execute w1..2; ack w1; {then}"));
        story.ledger().in_flight(crate::model::event::Scope::Broker) == 0
    };
    assert!(is_complete("ack w2") && is_complete("ack w1; ack w2"));
    assert!(!is_complete("ack w1"));
}

#[test]
fn a_copy_that_comes_again_before_any_timer_could_run_out_is_a_duplicate() {
    assert_eq!(acks(&under("timer 30s", "work w1; +1s; work w1")), [0, 0, 1]);
}

#[test]
fn the_delay_that_a_nack_asks_for_is_no_stall() {
    use crate::model::{
        envelope::Stamp,
        event::{Delivery, Event},
    };
    let mut story = begin(sink(1), "start idle; join sink 9 timer 5s; send w1; deliver w1");
    let delivery = Delivery { stamp: Stamp { message: 0, copy: 0 }, consumer: 0 };
    story.record(Event::Deferred(delivery, 40_000));
    story.tell("return w1; +41s; work w1");
    assert_eq!(story.ledger().phase.stall.longest_us / 1_000_000, 1);
}

#[test]
fn a_synthetic_worker_that_gets_an_entry_twice_was_sent_a_duplicate() {
    for script in ["deliver w1@0; work w1@0", "work w1@0; work w1@0"] {
        assert_eq!(acks(&under("claim", script)), [0, 0, 1], "{script}");
    }
}
