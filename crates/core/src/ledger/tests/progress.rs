//! When a drain may end, and what it says if it stalls.

use crate::{
    check::story::{begin, fanout, run, sink},
    model::metric::Metric,
};

fn complete(script: &str) -> bool {
    begin(sink(1).replicas(2), &format!("start; {script}")).ledger().is_complete()
}

#[test]
fn the_ledger_is_complete_once_every_copy_is_dealt_with() {
    for script in [
        "send w1; work w1",
        "publish w1; work w1; accept w1",
        "publish w1; unknown w1",
        "publish w1; break producer",
        "send w1; deliver w1; ack w1; execute w1",
        "send w1; deliver w1; ack w1; fail w1",
        "send w1; deliver w1; fail w1; ack w1",
        "send w1; deliver w1; execute w1; discard w1",
        "send w1; work w1; deliver w1; ack w1",
        "send w1; deliver w1; reject w1",
        "policy 2 0s; send w1; deliver w1; return w1; deliver w1; return w1",
        // A broker can overshoot its limit, where a delivery was not charged as an attempt.
        "policy 2 0s; send w1; deliver w1; return w1; deliver w1; return w1; deliver w1; return w1",
    ] {
        assert!(complete(script), "{script}");
    }
    let unseen = begin(sink(1).unwitnessed(), "start; send w1; deliver w1; ack w1");
    assert!(unseen.ledger().is_complete());
}

#[test]
fn the_ledger_waits_for_whatever_is_still_to_come() {
    for script in [
        "publish w1",
        "send w1",
        "send w1; deliver w1; execute w1",
        "send w1; deliver w1; ack w1",
        "send w1; deliver w1; ack w1; crash sink#2",
        "send w1; deliver w1; crash sink#2",
        "send w1 w1'; work w1",
        "send w1; deliver w1; return w1",
        "policy 2 0s; send w1; deliver w1; return w1",
        "send w1; deliver w1; deliver w1@0; execute w1; ack w1; close sink#1",
        "send w1; deliver w1; deliver w1@0; reject w1; close sink#1",
    ] {
        assert!(!complete(script), "{script}");
    }
}

#[test]
fn the_ledger_waits_for_children_that_are_owed() {
    let mut story = begin(fanout(1, 2), "start; send w1; send w1/c1; work w1 w1/c1; work w1");
    assert_eq!((story.ledger().phase.outstanding(), story.ledger().phase.expected), (1, 3));
    assert!(story.tell("send w1/c2; work w1/c2").ledger().is_complete());
    assert_eq!(story.ledger().phase.expected, 3);
}

#[test]
fn a_new_phase_does_not_wait_for_the_last_one() {
    let script = "start; send w1..2; deliver w1..2; ack w1; stall; audit; open; start; send w3;
                  deliver w3; ack w3; deliver w2; execute w1";
    assert_eq!(begin(sink(2).twice(), script).ledger().phase.outstanding(), 2);
}

#[test]
fn whatever_can_put_a_copy_on_the_broker_unseen_raises_doubt() {
    let doubt = |script: &str| {
        begin(sink(2), &format!("start; send w1; deliver w1; {script}")).ledger().phase.in_doubt
    };
    for script in [
        "publish w2; unknown w2",
        "publish w2; refuse w2",
        "return w1",
        "ack w1; deny w1",
        "unsubscribe sink",
        "break sink; close producer",
        "fault may_sever broker; fault benign broker",
    ] {
        assert!(doubt(script), "{script}");
    }
    assert!(!doubt("ack w1; close sink; fault benign broker"));
}

#[test]
fn a_healthy_replica_does_not_hide_a_dead_one() {
    let story = run(
        sink(1).replicas(3),
        "start; break sink#1; connect sink#1; unsubscribe sink#2; send w1; work w1",
    );
    assert_eq!(story.metrics().absent_workers, Some(2));
    assert_eq!(story.phase().samples[&Metric::AbsentWorkers], ["sink#1", "sink#2"]);
    assert_eq!(run(sink(1), "send w1").metrics().absent_workers, Some(0));
}

#[test]
fn a_stall_says_where_it_is() {
    let story = run(
        fanout(5, 2),
        "start; send w1..4; publish w5; deliver w1..3; ack w1; send w1/c1; break sink; unreachable sink; stall",
    );
    let expected = [
        "route fanout: 3 messages outstanding; 1 worker subscribed, holding 2",
        "route sink: 1 message outstanding; no worker is subscribed",
        "sink#1 cannot connect: refused",
        "1 acked message with no sign of work",
        "1 message published, with no answer from the broker",
        "1 message owed by acked parents and not published",
    ];
    assert_eq!(story.phase().stuck, expected);
    assert_eq!(run(fanout(1, 1), "start; send w1; stall").phase().stuck.len(), 1);
    assert!(run(sink(1), "start; send w1; until").phase().stuck.is_empty());
}
