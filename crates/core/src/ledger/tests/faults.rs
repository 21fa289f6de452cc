//! What a fault hit, and how many copies it put in doubt.

use crate::{
    check::story::{begin, fanout, run, sink},
    model::event::Scope,
};

fn hit(script: &str) -> bool {
    run(sink(3).replicas(2), &format!("start; {script}")).phase().faults[0].hit
}

#[test]
fn a_fault_hits_work_in_its_scope() {
    for script in [
        "send w1; fault may_sever broker timed; undo",
        "publish w1; fault severs producer; undo",
        "publish w1; assume w1; fault severs producer; undo",
        "send w1; deliver w1; fault severs sink#2; undo 1",
        "send w1; deliver w1; execute w1; fault severs sink; undo",
        "send w1; deliver w1; ack w1; fault severs workers; undo",
        "fault drops_acks sink; send w1; work w1; undo 1",
        "fault benign producer; send w1; undo",
        "send w1; deliver w1; arm severs sink; fire; execute w1; ack w1; land; undo",
        "durable_acks; send w1; deliver w1; arm may_sever broker; fire; execute w1; ack w1; land; undo",
        "send w1; deliver w1; arm may_sever sink timed; fire; break sink#2; work w1@0; land; undo",
    ] {
        assert!(hit(script), "{script}");
    }
}

#[test]
fn a_fault_on_an_idle_target_hits_nothing() {
    for script in [
        "fault may_sever broker timed; undo; send w1",
        "fault may_sever broker timed; send w1; undo",
        "fault severs sink; send w1; work w1; undo",
        "send w1; work w1; fault may_sever broker timed; undo",
        "send w1; work w1; fault benign broker; undo",
        "send w1; fault severs sink; undo",
        "send w1; fault severs producer; undo",
        "publish w1; fault severs workers; undo",
        "publish w1; assume w1; work w1; fault severs producer; undo",
        "send w1; deliver w1; fault severs sink#1; undo",
        "send w1; deliver w1; return w1; fault severs sink; undo",
        "send w1; deliver w1; close sink#2; fault severs sink; undo",
        "send w1; fault drops_acks sink; work w1; undo 0",
        "fault drops_acks sink#1; send w1; work w1; undo",
        "send w1; arm may_sever broker timed",
        "send w1; arm may_sever broker timed; undo",
        "send w1; arm may_sever broker timed; fire; undo",
        "send w1; fault may_sever broker timed",
        "send w1; arm may_sever broker timed; fire; work w1; land; undo",
        "durable_acks; send w1; arm may_sever broker timed; fire; work w1; receipt w1; land; undo",
    ] {
        assert!(!hit(script), "{script}");
    }
}

#[test]
fn a_fault_reports_what_it_met() {
    let story = run(
        sink(9),
        "start; send w1..7; publish w8; work w1; deliver w2..3; +2s; fault may_sever broker timed; +1s; undo",
    );
    let fault = &story.phase().faults[0];
    assert_eq!((fault.in_flight, fault.backlog), (3, 4));
    assert_eq!((fault.started_at, fault.ended_at), (Some(2.0), Some(3.0)));
}

#[test]
fn work_is_unfinished_until_it_ends_or_moves_to_another_worker() {
    let mut story = begin(sink(4).replicas(2), "start; send w1..4; deliver w1..4@0");
    let mut after = |script| {
        let ledger = story.tell(script).ledger();
        [1, 2].map(|replica| ledger.unfinished(Scope::Replica(0, replica)))
    };
    assert_eq!(after(""), [4, 0]);
    assert_eq!(after("execute w1@0; fail w2@0; return w2@0"), [2, 0]);
    assert_eq!(after("deliver w3@1; execute w3@0"), [1, 1]);
    assert_eq!(after("ack w3@1; skip w4@0"), [0, 0]);
}

fn at_risk(script: &str) -> u64 {
    run(fanout(9, 2), &format!("start 3; {script}")).phase().in_flight_at_faults
}

#[test]
fn a_broken_connection_puts_what_it_held_at_risk_with_descendants() {
    let cases = [
        ("send w1..2; deliver w1..2; fault severs fanout; break fanout", 6),
        ("send w1..2; deliver w1..2; crash fanout", 6),
        ("send w1; deliver w1; publish w1/c1..2; crash fanout; crash fanout; unknown w1/c1..2", 5),
        ("publish w1..2; fault severs producer; break producer; unknown w1..2", 6),
        ("publish w1..2; fault severs producer; unknown w1..2; break producer", 6),
        ("send w1..2; work w1; deliver w2; fault may_sever broker; break fanout", 3),
        ("send w1..9; work w1..9; crash fanout; join fanout; deliver w8..9", 6),
        ("send w1..2; work w1..2; receipt w1; crash fanout; join fanout; deliver w1..2", 3),
        ("send w1..2; work w1..2; deny w1; crash fanout; join fanout; deliver w1..2", 3),
        ("send w1; deliver w1; fault may_sever broker timed; unsubscribe fanout", 3),
        ("send w1..2; deliver w1..2; fault severs fanout; close fanout", 6),
        ("send w1..2; deliver w1..2; fault severs fanout; unsubscribe fanout; close fanout", 6),
        ("send w1..2; deliver w1..2; fault severs fanout; break fanout; unsubscribe fanout", 6),
        ("send w1..2; deliver w1..2; fault failover broker; deliver w1..2", 6),
    ];
    for (script, expected) in cases {
        assert_eq!(at_risk(script), expected, "{script}");
    }
}

#[test]
fn nothing_is_at_risk_unless_an_injected_fault_broke_its_connection() {
    for script in [
        "break fanout",
        "fault may_sever broker timed; undo",
        "fault may_sever broker timed; undo; +6s; break fanout",
        "fault severs sink; break sink",
        "fault failover sink",
        "fault drops_acks fanout; break fanout",
        "return w1; crash fanout",
        "discard w1; crash fanout",
    ] {
        assert_eq!(at_risk(&format!("send w1; deliver w1; {script}")), 0, "{script}");
    }
}

#[test]
fn only_faults_that_drop_acks_account_for_dropped_acks() {
    let story = run(
        sink(1),
        "start; send w1; fault drops_acks sink; undo 2; fault drops_acks sink; undo 3; fault benign sink; undo 7",
    );
    assert_eq!(story.phase().acks_dropped_by_faults, 5);
}

#[test]
fn a_phase_answers_only_for_its_own_faults() {
    let first = "start; send w1; deliver w1; fault severs sink timed; break sink; undo; +1s; join sink; work w1";
    let story =
        run(sink(1).twice(), &format!("{first}; drain; audit; open; start; send w2; work w2"));
    assert_eq!(story.ledger().closed[0].in_flight_at_faults, 1);
    assert_eq!((story.phase().in_flight_at_faults, story.phase().faults.len()), (0, 0));
    assert_eq!(story.metrics().recovery_time, None);
}

#[test]
fn a_buffered_ack_allows_a_repeat_only_if_it_came_back() {
    let script = "ack_buffer 4; send w1..5; work w1..5; receipt w1..5; +60s; fault severs broker";
    let again = "break fanout; undo; join fanout; deliver w4..5";
    assert_eq!(at_risk(&format!("{script} kills; {again}")), 2 * 3);
    assert_eq!(at_risk(&format!("{script} kills")), 0);
    assert_eq!(at_risk(&format!("{script}; {again}")), 0);
}

#[test]
fn an_ack_that_crosses_the_close_of_its_consumer_is_interrupted_and_no_other() {
    let lost = |script: &str| {
        let start = "ack_lag 0s receipts; start; send w1; deliver w1; execute w1";
        let end = "subscribe sink; work w1; receipt w1; close sink";
        run(sink(1), &format!("{start}; {script}; {end}")).metrics().settlements_lost
    };
    let fault = "fault may_sever sink timed; undo";
    assert_eq!(lost(&format!("{fault}; ack w1; unsubscribe sink")), Some(0));
    assert_eq!(lost(&format!("{fault}; ack w1; receipt w1; unsubscribe sink")), Some(1));
    assert_eq!(lost(&format!("ack w1; +20s; {fault}; unsubscribe sink")), Some(1));
    assert_eq!(lost(&format!("{fault}; ack w1; close sink; connect sink")), Some(1));
    assert_eq!(lost("ack w1; unsubscribe sink"), Some(1));
}

#[test]
fn a_duplicating_fault_excuses_only_the_copies_published_while_it_lasts() {
    let told = |script: &str| {
        let story = run(sink(1), &format!("start; send w1; work w1; {script}; work w1'"));
        (story.phase().faults[0].hit, story.metrics().unexcused_executions)
    };
    assert_eq!(told("fault duplicates sink timed; send w1'; undo"), (true, Some(0)));
    assert_eq!(told("fault duplicates sink timed; undo; send w1'"), (false, Some(1)));
    assert_eq!(told("fault duplicates sink timed; retry w1'; undo"), (false, Some(1)));
}

#[test]
fn a_subscription_is_restored_by_its_name_or_by_a_new_one() {
    let side = |link, number, queue| {
        format!(r#"{{"side_subscription":{{"link":{link},"number":{number},"queue":"{queue}"}}}}"#)
    };
    for (again, absent) in [(["a", "b"], 0), (["a", "temporary"], 0), (["a", "a"], 1)] {
        let [before, after] = [(1, ["a", "b"]), (2, again)].map(|(link, [one, other])| {
            format!("{}; {}", side(link, 1, one), side(link, 2, other))
        });
        let script =
            format!("start; {before}; fault severs sink; break sink; undo; join sink; {after}");
        assert_eq!(run(sink(1), &script).metrics().absent_workers, Some(absent), "{again:?}");
    }
}
