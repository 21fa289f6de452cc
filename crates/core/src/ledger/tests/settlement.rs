//! Which acks were lost, and which were only interrupted.

use crate::check::story::{run, sink};

/// Lost and interrupted settlements, and duplicates, for one message and two workers.
fn outcome(script: &str) -> [u64; 3] {
    let story = run(sink(1).replicas(2), &format!("start idle; join sink; send w1; {script}"));
    let m = story.metrics();
    [m.settlements_lost, m.settlements_interrupted, m.duplicates].map(Option::unwrap)
}

fn all_give(expected: [u64; 3], scripts: &[&str]) {
    for script in scripts {
        assert_eq!(outcome(script), expected, "{script}");
    }
}

#[test]
fn an_ack_stands_until_something_shows_otherwise() {
    all_give(
        [0, 0, 0],
        &[
            "work w1",
            "work w1; fault severs broker; break sink; undo",
            "deliver w1; return w1; work w1",
            "deliver w1; break sink; join sink; work w1",
            "deliver w1; drain; found w1",
            "deliver w1; deny w1; execute w1; ack w1",
            "work w1; send w1'; drain; found w1'",
        ],
    );
}

#[test]
fn an_ack_that_was_discarded_refused_or_undone_is_lost_once() {
    all_give(
        [1, 0, 0],
        &[
            "deliver w1; execute w1; discard w1; drain; found w1",
            "deliver w1; break sink; join sink; stale w1@0; deny w1@0; work w1",
            "work w1; deny w1; drain; found w1",
            "work w1; drain; found w1",
            "work w1; drain; dead w1",
            "work w1; receipt w1; drain; found w1",
            "durable_acks; work w1; receipt w1; drain; found w1",
            "work w1; unsubscribe sink; subscribe sink; work w1; deny w1@0",
            "deliver w1; join sink#2; deliver w1; ack w1@0; execute w1; ack w1",
        ],
    );
    let twice = "work w1; break sink; join sink; work w1; drain; found w1";
    assert_eq!(outcome(twice), [2, 0, 0]);
}

#[test]
fn a_second_delivery_on_one_live_subscription_is_a_duplicate() {
    all_give([0, 0, 1], &["work w1; work w1", "deliver w1; work w1; ack w1"]);
    assert_eq!(outcome("deliver w1; return w1; work w1; work w1"), [0, 0, 1]);
}

#[test]
fn an_ack_overtaken_by_an_injected_break_is_interrupted() {
    let back = "join sink; work w1";
    let causes = [
        "crash sink",
        "fault severs broker; break sink; undo",
        "fault severs sink; undo; +60s; break sink",
        "+1s; fault severs sink#1; break sink; +60s",
        "fault may_sever workers timed; +30s; break sink; undo",
        "fault may_sever broker timed; undo; +5s; break sink",
        "fault may_sever broker timed; +9s; fault may_sever sink timed; undo; +9s; break sink",
        "fault may_sever broker timed; +20s; undo; fault may_sever broker timed; break sink",
        "fault severs sink; undo; fault may_sever broker timed; undo; +60s; break sink",
        "fault severs broker; break sink; unsubscribe sink",
        "receipt w1; fault severs broker; break sink",
        "ack_lag 1s; +2s; fault severs broker; break sink",
        "durable_acks; +10s; fault severs sink; break sink",
        "ack_lag 9s receipts; receipt w1; +9s; fault severs broker; break sink",
        "unsubscribe sink; fault severs sink; break sink",
    ];
    for cause in causes {
        assert_eq!(outcome(&format!("+1s; work w1; {cause}; {back}")), [0, 1, 0], "{cause}");
    }
    all_give(
        [0, 1, 0],
        &[
            "work w1; fault severs broker; break sink; drain; found w1",
            "work w1; fault may_sever sink; join sink#2; work w1; break sink",
            "work w1; fault failover broker; join sink#2; work w1",
            "fault may_sever broker; join sink#2; work w1; break sink#2; work w1@0",
            "deliver w1; fault severs sink#1; join sink#2; deliver w1; ack w1@0; break sink; execute w1; ack w1",
        ],
    );
}

#[test]
fn a_fault_excuses_only_the_acks_that_it_could_overtake() {
    let causes = [
        "break sink",
        "fault severs producer; break sink",
        "fault severs sink#2; break sink",
        "fault benign broker; break sink",
        "fault drops_acks sink; break sink",
        "arm severs broker; break sink",
        "+1.1s; fault severs broker; break sink",
        "+1.1s; crash sink",
        "durable_acks; +10.1s; crash sink",
        "ack_lag 60s; +1.1s; fault severs sink; break sink",
        "ack_lag 60s; +1.1s; fault severs broker reset; break sink",
        "ack_lag 60s receipts; receipt w1; fault severs sink; break sink",
        "fault may_sever broker timed; undo; +5.1s; break sink",
        "fault may_sever broker timed; undo; +5.1s",
        "fault may_sever broker timed; undo; +20s; fault may_sever broker timed; break sink",
        "fault may_sever producer timed; fault may_sever sink timed; undo; +6s; break sink",
        "fault may_sever broker timed; undo; close sink",
        "fault severs sink; close sink",
        "durable_acks; receipt w1; fault severs broker; break sink",
        "break sink; fault severs broker",
    ];
    for cause in causes {
        assert_eq!(
            outcome(&format!("+1s; work w1; {cause}; join sink#2; work w1")),
            [1, 0, 0],
            "{cause}"
        );
    }
    all_give(
        [1, 0, 0],
        &[
            "deliver w1; fault severs sink; discard w1; break sink; join sink; work w1",
            "deliver w1; fault severs sink; break sink; join sink; stale w1@0; work w1",
            "fault severs broker; break sink; undo; join sink; work w1; break sink; drain; found w1",
            "fault benign broker; join sink#2; work w1; break sink#2; work w1@0",
            "fault may_sever producer; join sink#2; work w1; break sink#2; work w1@0",
        ],
    );
}

#[test]
fn a_pause_that_broke_nothing_excuses_nothing() {
    all_give(
        [1, 0, 0],
        &[
            "work w1; fault may_sever broker timed; undo; deny w1",
            "work w1; fault may_sever broker timed; undo; join sink#2; work w1",
        ],
    );
}

#[test]
fn a_broker_that_persists_acks_late_can_undo_them_in_a_crash() {
    let after = |what: &str| {
        outcome(&format!("ack_lag 1s; work w1; close sink; {what}; join sink; work w1"))
    };
    assert_eq!(after("+900ms; fault severs broker; undo"), [0, 1, 0]);
    assert_eq!(after("+1s; fault severs broker; undo"), [1, 0, 0]);
    assert_eq!(after("fault may_sever broker; undo"), [1, 0, 0]);
    assert_eq!(after("fault severs workers; undo"), [1, 0, 0]);
}

#[test]
fn a_receipt_proves_only_the_ack_that_it_answers() {
    let script = "durable_acks; deliver w1; join sink#2; deliver w1; execute w1; ack w1;
                  receipt w1@0; crash sink#2; work w1@0";
    assert_eq!(outcome(script), [0, 1, 0]);
}

#[test]
fn each_way_of_losing_an_ack_has_its_own_count() {
    let story = run(
        sink(10),
        "start; send w1..10; deliver w1..10; execute w1..10;
         discard w1; stale w2..3; ack w4..10; deny w4..6; drain; found w1..10",
    );
    let events = &story.phase().routes[0].events;
    let causes =
        [events.acks_discarded, events.acks_stale, events.acks_refused, events.acks_undone];
    assert_eq!((causes, events.acks_sent, events.found), ([1, 2, 3, 4], 7, 10));
    assert_eq!(story.metrics().settlements_lost, Some(10));
}

#[test]
fn a_kill_can_undo_as_many_old_acks_as_the_queue_buffers() {
    let after = |buffer: u64, fault: &str| {
        let script = format!("ack_buffer {buffer}; start; send w1..3; work w1..3; +60s; {fault}");
        let story = run(sink(3), &format!("{script}; break sink; undo; join sink; work w1..3"));
        let metrics = story.metrics();
        [metrics.settlements_lost, metrics.settlements_interrupted].map(Option::unwrap)
    };
    assert_eq!(after(3, "fault severs broker kills"), [0, 3]);
    assert_eq!(after(2, "fault severs broker kills"), [1, 2]);
    assert_eq!(after(3, "fault severs broker"), [3, 0]);
    assert_eq!(after(3, "fault severs workers kills"), [3, 0]);
    let dropped = "ack_buffer 3; start; send w1..2; work w1; +9s; fault drops_acks sink; work w2;
                   undo 1; +60s; fault severs broker kills; break sink; undo; drain; found w1..2";
    let metrics = run(sink(2), dropped).metrics().clone();
    assert_eq!((metrics.settlements_lost, metrics.settlements_interrupted), (Some(1), Some(1)));
    assert_eq!(after(2, "fault severs broker kills; undo; fault severs broker kills"), [1, 2]);
    let unbuffered = "start; send w1; work w1; +60s; fault severs broker kills; break sink; undo;
                      drain; found w1";
    assert_eq!(run(sink(1), unbuffered).metrics().settlements_lost, Some(1));
    let pushed_out = "ack_buffer 1; start; send w1..2; work w1; +1s; work w2; +60s;
                      fault severs broker kills; break sink; undo; drain; found w1";
    assert_eq!(run(sink(2), pushed_out).metrics().settlements_lost, Some(1));
    let later = "ack_buffer 9; start; send w1..2; work w1; +60s; fault severs broker kills;
                 break sink; undo; +60s; join sink; work w2; drain; found w2";
    assert_eq!(run(sink(2), later).metrics().settlements_lost, Some(1));
}
