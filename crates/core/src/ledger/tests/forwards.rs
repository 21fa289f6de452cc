//! Retries and children that go by way of somewhere else.

use std::time::Duration;

use super::repeats::repeats;
use crate::{
    check::story::{Story, begin, fanout, run, sink},
    ledger::Arrival,
    model::run::RunInfo,
};

const FAILS: &str = "start; send w1; deliver w1; fail w1";
const KILL: &str = "fault severs sink kills; break sink; undo; join sink";

/// Settled, dead-lettered, abandoned and lost.
fn ends(story: &Story) -> [u64; 4] {
    let m = story.metrics();
    [m.settled, m.dead_lettered, m.abandoned, m.lost].map(Option::unwrap)
}

fn after_failure(script: &str) -> Story {
    run(sink(1), &format!("{FAILS}; {script}"))
}

/// Whether a retry is awaited, with 10 s for a new destination and 60 s for a known one.
fn awaits(story: &Story) -> bool {
    let [first, later] = [10, 60].map(Duration::from_secs);
    story.ledger().awaits_retry(story.now_us, first, later)
}

fn chain(count: u32) -> RunInfo {
    fanout(count, 1).with(|info| info.routes[0].concurrency = None)
}

#[test]
fn a_retry_that_comes_back_is_excused_and_one_that_vanishes_is_lost() {
    let story = after_failure("forward w1 wait; ack w1; +1s; arrive w1 sink; work w1'");
    assert_eq!((ends(&story), repeats(&story)), ([1, 0, 0, 0], [1, 0, 0, 0]));
    assert_eq!(story.metrics().retry_delay, Some(1.0));
    assert_eq!(ends(&after_failure("forward w1 wait; ack w1; +20s")), [0, 0, 0, 1]);
}

#[test]
fn one_failure_excuses_one_retry() {
    let twice =
        "forward w1 wait; arrive w1 sink; forward w1 wait; arrive w1 sink; ack w1; work w1' w1''";
    assert_eq!(repeats(&after_failure(twice)), [1, 1, 0, 1]);
    let with_nack = "forward w1 wait; return w1; arrive w1 sink; work w1' w1";
    assert_eq!(repeats(&after_failure(with_nack)), [1, 1, 0, 1]);
    let unfailed = "start; send w1; deliver w1; forward w1 wait; ack w1; arrive w1 sink; work w1'";
    assert_eq!(repeats(&run(sink(1), unfailed)), [0, 1, 0, 0]);
}

#[test]
fn a_retry_that_was_not_confirmed_may_be_sent_again() {
    let script = "forward w1 wait; unconfirm w1; arrive w1 sink; forward w1 wait; ack w1; \
                  arrive w1 sink; work w1' w1''";
    assert_eq!(repeats(&after_failure(script)), [2, 0, 1, 0]);
}

#[test]
fn a_kill_between_a_retry_and_its_ack_excuses_both_attempts() {
    let story =
        after_failure(&format!("forward w1 wait; {KILL}; work w1; arrive w1 sink; work w1'"));
    assert_eq!((ends(&story), repeats(&story)), ([1, 0, 0, 0], [2, 0, 1, 0]));
}

#[test]
fn a_frameworks_own_retry_queue_is_followed() {
    let parked = "forward w1 later news; ack w1; pass w1 later";
    let mut story = begin(sink(1), &format!("{FAILS}; {parked}; +30s"));
    assert!(awaits(&story));
    assert!(!awaits(story.tell("retry w1'; take w1")));

    let again =
        format!("{parked}; retry w1'; {KILL}; pass w1 later; retry w1''; take w1; work w1' w1''");
    assert_eq!(repeats(&after_failure(&again)), [2, 0, 1, 0]);
    assert_eq!(ends(&after_failure(&format!("{parked}; call w1; take w1"))), [1, 0, 0, 0]);
    assert_eq!(ends(&after_failure(&format!("{parked}; take w1"))), [0, 0, 0, 1]);
}

#[test]
fn a_destination_that_gives_nothing_back_is_waited_for_once() {
    let mut story = begin(sink(2), &format!("{FAILS}; forward w1 failed; ack w1; +9s"));
    assert!(awaits(&story));
    assert!(!awaits(story.tell("+2s; send w2; deliver w2; fail w2; forward w2 failed; ack w2")));
    story.tell("drain; astray w1 failed; astray w2 failed; audit");
    assert_eq!((ends(&story), story.phase().excuses[0].dead_letters), ([0, 2, 0, 0], 2));
}

#[test]
fn news_that_every_message_sends_is_no_retry() {
    let usual = "start; send w1..2; deliver w1; execute w1; forward w1 done; ack w1";
    let mut story =
        begin(sink(2), &format!("{usual}; deliver w2; fail w2; forward w2 done; ack w2"));
    assert!(!awaits(&story));
    story.tell("drain; astray w2 done delay; audit");
    assert_eq!(ends(&story), [1, 0, 0, 1]);
}

#[test]
fn a_retry_that_outlasts_the_wait_proves_nothing() {
    for (script, words) in [
        ("forward w1 wait; ack w1; drain; astray w1 wait delay", "still waiting in wait"),
        ("forward w1 wait; ack w1; drain; arrive w1 sink; found w1'", "not yet due"),
        ("forward w1 wait delayed; ack w1; +20s; drain", "schedule"),
        ("retry w1'; ack w1; deliver w1'; +20s; stall; found w1'", "not yet due"),
        ("forward w1 errors news; ack w1; drain; astray w1 errors", "queue.dead_letters"),
    ] {
        let mut story = begin(sink(1), &format!("{FAILS}; {script}"));
        let why = story.ledger().outlasted().expect(script);
        assert!(why.starts_with("w1 ") && why.contains(words), "{why}");
        assert_eq!(story.judge.ledger.missing(), 0, "{script}");
    }
    let overdue = after_failure("forward w1 wait delayed; ack w1; +70s");
    assert_eq!(ends(&overdue), [0, 0, 0, 1]);
    let also_stuck = "start; send w1..2; deliver w1; fail w1; forward w1 wait; ack w1; stall; \
                      astray w1 wait delay; found w2";
    assert_eq!(begin(sink(2), also_stuck).ledger().outlasted(), None);
}

#[test]
fn a_child_is_known_by_where_it_arrives_and_is_its_parents_work() {
    let sent = "start; send w1; deliver w1; forward w1 paid news work; ack w1";
    let story = begin(chain(1), sent);
    assert_eq!(story.ledger().arrival(0, 0), Arrival::Untracked);
    assert!(!story.ledger().is_complete());
    assert_eq!(ends(&run(chain(1), &format!("{sent}; arrive w1 sink; work w1/c1"))), [2, 0, 0, 0]);
    assert_eq!(ends(&run(chain(1), sent)), [0, 0, 0, 2]);

    let apart = chain(1).with(|info| info.routes[0].fanout = None);
    assert_eq!(begin(apart, sent).ledger().arrival(0, 1), Arrival::Misplaced(0));
}

#[test]
fn a_second_child_needs_a_second_try_at_its_parent() {
    let hop = "forward w1 paid news work; arrive w1 sink";
    let killed = "fault severs fanout kills; break fanout; undo; join fanout; deliver w1";
    let script = |between| {
        format!("start; send w1; deliver w1; {hop}; {between}; {hop}; ack w1; work w1/c1 w1/c1'")
    };
    assert_eq!(repeats(&run(chain(1), &script(killed))), [2, 0, 2, 0]);
    assert_eq!(repeats(&run(chain(1), &script("+1s"))), [0, 1, 0, 2]);
}

#[test]
fn a_dead_letter_owes_the_next_service_nothing() {
    let story =
        run(chain(1), &format!("{FAILS}; forward w1 failed; ack w1; drain; astray w1 failed"));
    assert_eq!((ends(&story), story.metrics().unpublished), ([0, 1, 0, 0], Some(0)));
}

#[test]
fn two_copies_that_fail_at_once_each_have_their_retry() {
    let users = || sink(1).with(|info| info.routes[0].concurrency = None);
    let fail = "start; publish w1; unknown w1; send w1'; deliver w1 w1'; fail w1' w1'";
    let hop = "forward w1 wait; arrive w1 sink";
    for retries in ["retry w1'' w1'''", &format!("{hop}; {hop}")] {
        let story = run(users(), &format!("{fail}; {retries}; ack w1 w1'; work w1'' w1'''"));
        assert_eq!(repeats(&story), [3, 0, 1, 0], "{retries}");
    }
}
