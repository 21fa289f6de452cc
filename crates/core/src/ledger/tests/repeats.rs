//! Which repeats are excused, and by what.

use crate::{
    check::story::{Story, begin, fanout, run, sink},
    model::{
        check::{Check, Comparison::AtMost, Limit::InFlight, Verdict},
        metric::Metric::{self, *},
    },
};

/// Excused and unexcused deliveries, then the same for executions.
pub fn repeats(story: &Story) -> [u64; 4] {
    [ExcusedDeliveries, UnexcusedDeliveries, ExcusedExecutions, UnexcusedExecutions]
        .map(|metric| story.metrics().get(metric).unwrap() as u64)
}

fn all_give(expected: [u64; 4], scripts: &[&str]) {
    for script in scripts {
        let start = "start idle; spawn sink; join sink; send w1..2";
        let story = run(sink(2).replicas(2), &format!("{start}; {script}"));
        assert_eq!(repeats(&story), expected, "{script}");
    }
}

/// The verdict of a gate that allows only what faults account for.
fn gate(story: &Story) -> Verdict {
    let allowed =
        [RepeatedExecutions, RepeatedDeliveries].map(|it| story.bound(it, AtMost, InFlight));
    let none_lost = story.bound(SettlementsLost, AtMost, crate::model::check::Limit::Value(0.0));
    let findings = allowed.into_iter().chain([none_lost, story.check(Check::Accounting)]);
    findings.map(|finding| finding.verdict).max().unwrap()
}

const RESET: &str = "fault severs sink#1; break sink; undo; join sink";
const KILL: &str = "fault severs sink#1 kills; break sink; undo; spawn sink; join sink";

#[test]
fn each_release_by_a_fault_licenses_one_redelivery_of_its_own_copy() {
    all_give(
        [1, 0, 1, 0],
        &[
            &format!("deliver w1; execute w1; {RESET}; work w1"),
            &format!("work w1; {RESET}; work w1"),
            &format!("deliver w1; {RESET}; work w1; execute w1@0"),
            "deliver w1; execute w1; crash sink; join sink; work w1",
            "deliver w1; execute w1; fault severs sink; return w1; close sink; undo; join sink; work w1",
            "deliver w1; execute w1; fault may_sever sink timed; join sink#2; work w1; break sink",
            "work w1; fault may_sever sink timed; join sink#2; work w1; break sink",
            "fault failover broker; work w1; +2s; work w1",
            "work w1; fault may_sever broker timed; +60s; undo; fault failover broker; work w1",
            "fault drops_acks sink; work w1; undo 1; close sink; join sink; work w1",
        ],
    );
    all_give([1, 1, 1, 1], &[&format!("deliver w1; execute w1; {RESET}; work w1; +2s; work w1")]);
    all_give(
        [0, 1, 0, 1],
        &[
            &format!("work w1; +2s; deliver w2; {RESET}; work w1"),
            &format!("deliver w1; execute w1; return w1; {RESET}; work w1"),
            &format!("deliver w1; execute w1; discard w1; {RESET}; work w1"),
            &format!("{RESET}; deliver w1; execute w1; close sink; join sink; work w1"),
            "fault may_sever broker timed; undo; +1s; deliver w1; execute w1; return w1; work w1",
            "work w1; fault may_sever sink timed; join sink#2; work w1; undo",
            "deliver w1; execute w1; fault may_sever sink timed; work w1",
        ],
    );
}

#[test]
fn a_process_that_outlives_its_connection_may_roll_back_three_times_before_its_first_ack() {
    let back = "+2s; deliver w1; +1s; return w1; +1s";
    let leave = "+2s; deliver w1; +1s; unsubscribe sink; subscribe sink";
    all_give([3, 0, 0, 0], &[&format!("{RESET}; {back}; {back}; {leave}; work w1")]);
    all_give([3, 1, 0, 0], &[&format!("{RESET}; {back}; {back}; {leave}; {back}; work w1")]);
    all_give(
        [0, 1, 0, 0],
        &[&format!("{RESET}; work w2; {back}; work w1"), &format!("{KILL}; {back}; work w1")],
    );
}

#[test]
fn what_a_stray_ack_sends_back_is_excused_only_on_a_consumer_that_follows_a_fault() {
    let again = "deliver w1; +2s; deliver w1; execute w1; ack w1; execute w1; ack w1";
    for repeat in [again, "work w1; +2s; work w1", "work w1; +2s; join sink#2; work w1"] {
        all_give([1, 0, 1, 0], &[&format!("{RESET}; +9s; stray sink; {repeat}")]);
        all_give(
            [0, 1, 0, 1],
            &[&format!("{RESET}; +9s; {repeat}"), &format!("stray sink; {repeat}")],
        );
    }
    // Neither what the worker gives back itself, nor work that has no delivery.
    let strayed = format!("{RESET}; +9s; work w2; stray sink; deliver w1; execute w1");
    all_give([0, 1, 0, 1], &[&format!("{strayed}; return w1; work w1")]);
    all_give([0, 0, 0, 1], &[&format!("{strayed}; execute w1; ack w1")]);
}

#[test]
fn a_client_that_suppresses_a_repeat_hands_its_excuse_on() {
    let twice = "deliver w1; suppress w1; +2s; deliver w1; suppress w1; +2s; deliver w1";
    all_give([3, 0, 0, 0], &[&format!("deliver w1; execute w1; {RESET}; +2s; {twice}")]);
    all_give([0, 3, 0, 0], &[&format!("deliver w1; execute w1; return w1; {twice}")]);
}

#[test]
fn an_execution_with_no_delivery_is_unexcused_whatever_faults_there_were() {
    all_give(
        [1, 0, 0, 1],
        &[
            &format!("deliver w2; {RESET}; work w2 w1; execute w1"),
            &format!("deliver w1; {KILL}; deliver w1; call w1 w1; ack w1"),
            "deliver w1; fault severs sink#1; break sink; undo; spawn sink#2; join sink#2; deliver w1; call w1 w1",
        ],
    );
    all_give(
        [1, 0, 1, 0],
        &[
            &format!("deliver w1; {RESET}; deliver w1; call w1 w1; ack w1"),
            &format!("deliver w1; {KILL}; deliver w1; call w1; call w1@0; ack w1"),
        ],
    );
    let story =
        run(sink(9), &format!("start; send w1..9; deliver w1..6; {RESET}; work w1..9; execute w7"));
    let finding = story.bound(RepeatedExecutions, AtMost, InFlight);
    assert_eq!((finding.verdict, finding.messages), (Verdict::Fail, vec!["w7".to_owned()]));
    assert!(
        finding.details[0].ends_with("1 with no delivery of its own."),
        "{:?}",
        finding.details
    );
}

#[test]
fn a_delivery_that_a_dying_connection_brings_late_undoes_nothing() {
    let start = "durable_acks; start; send w1; fault may_sever sink#1 timed";
    for late in [
        "work w1@1; receipt w1@1; deliver w1@0",
        "deliver w1@1; deliver w1@0; execute w1@1; ack w1@1",
    ] {
        let mut story = begin(sink(1).replicas(2), &format!("{start}; {late}; break sink; undo"));
        assert!(story.ledger().is_complete(), "{late}");
        assert_eq!(gate(story.tell("drain; audit")), Verdict::Pass, "{late}");
    }
}

#[test]
fn a_delivery_licenses_each_effect_once() {
    all_give([0; 4], &["deliver w1; call w1; mail w1; ack w1", "call w1 w1; work w1"]);
    all_give(
        [0, 0, 0, 1],
        &["deliver w1; call w1; mail w1 w1", "deliver w1; call w1; mail w1; call w1; mail w1"],
    );
    all_give(
        [1, 0, 1, 0],
        &[&format!("deliver w1; call w1; {KILL}; deliver w1; call w1; mail w1")],
    );
}

#[test]
fn an_answer_that_failed_or_never_came_licenses_one_more_try() {
    all_give(
        [0, 0, 1, 0],
        &["deliver w1; call w1; fail w1; call w1; mail w1", "deliver w1; doubt w1; call w1 w1"],
    );
    all_give(
        [0, 0, 1, 1],
        &["deliver w1; call w1; fail w1; call w1 w1", "deliver w1; doubt w1; call w1 w1 w1"],
    );
    all_give([0, 0, 0, 1], &["deliver w1; fail w1; call w1 w1"]);
    all_give(
        [1, 0, 0, 0],
        &[
            "deliver w1; fail w1; return w1; work w1",
            "deliver w1; fail w1; retry w1'; ack w1; work w1'",
            "deliver w1; ack w1; fail w1; retry w1'; work w1'",
        ],
    );
    all_give([0, 1, 0, 0], &["deliver w1; retry w1'; ack w1; work w1'"]);
    all_give([1, 1, 0, 1], &["deliver w1; fail w1; retry w1'; return w1; work w1' w1"]);
}

#[test]
fn a_failure_excuses_the_bystanders_that_it_releases() {
    all_give(
        [2, 0, 0, 0],
        &[
            "deliver w1..2; fail w1; return w1; close sink; join sink; work w1..2",
            "deliver w1..2; fail w1; return w1..2; work w1..2",
            "deliver w1..2; fail w1; break sink; join sink; work w1..2",
        ],
    );
    all_give(
        [1, 1, 0, 0],
        &["deliver w1..2; fail w1; return w1; +1s; work w1; return w2; work w2"],
    );
}

#[test]
fn a_publish_with_no_answer_licenses_one_more_copy_whichever_arrives_first() {
    for (script, expected) in [
        ("publish w1; unknown w1; send w1'; work w1 w1'", [1, 0, 1, 0]),
        ("publish w1; refuse w1; send w1'; work w1' w1", [1, 0, 1, 0]),
        ("publish w1; fault may_sever producer; send w1'; accept w1; work w1 w1'", [1, 0, 1, 0]),
        ("publish w1; unknown w1; send w1' w1''; work w1' w1''", [0, 1, 0, 1]),
        ("send w1 w1'; work w1 w1'", [0, 1, 0, 1]),
    ] {
        assert_eq!(repeats(&run(sink(1), &format!("start; {script}"))), expected, "{script}");
    }
}

#[test]
fn children_inherit_the_excuse_of_the_delivery_that_made_them() {
    let first = "start; send w1; deliver w1; send w1/c1..2; execute w1; work w1/c1..2";
    let again = "join fanout; deliver w1; send w1/c1..2'; execute w1; ack w1; work w1/c1..2'";
    let after = |what: &str| repeats(&run(fanout(1, 2), &format!("{first}; {what}")));
    assert_eq!(after(&format!("crash fanout; {again}")), [3, 0, 3, 0]);
    assert_eq!(after(&format!("break fanout; {again}")), [0, 3, 0, 3]);
    assert_eq!(after(&format!("crash fanout; {again}; send w1/c1''; work w1/c1''")), [3, 1, 3, 1]);
    let undone = "crash fanout; join fanout; deliver w1; publish w1/c1'; rollback w1/c1'";
    assert_eq!(after(&format!("{undone}; send w1/c1''; work w1/c1''")), [2, 0, 1, 0]);
}

#[test]
fn each_excuse_names_its_fault_and_its_messages() {
    let script =
        "start; send w1..3; deliver w1; execute w1; fault severs sink; break sink; undo; join sink;
                  work w1; +9s; work w2; fault severs broker; break sink; undo; join sink; work w2;
                  deliver w3; fail w3; return w3; work w3";
    let story = run(sink(3), script);
    let named = story.phase().excuses.iter().map(|it| {
        (
            &*it.cause,
            it.fault,
            [it.deliveries, it.executions, it.failed_acks],
            it.messages.join(" "),
        )
    });
    let expected = [
        ("severs sink", Some(0), [1, 1, 0], "w1".to_owned()),
        ("severs broker", Some(1), [1, 1, 1], "w2".to_owned()),
        ("an injected failure", None, [1, 0, 0], "w3".to_owned()),
    ];
    assert_eq!(Vec::from_iter(named), expected);
}

#[test]
fn what_was_in_flight_is_no_budget_for_other_messages() {
    for broker in ["start", "ack_lag 1s; start 10"] {
        let mut script = format!("{broker}; send w1..200; work w1..50");
        for first in [51, 101, 151] {
            let messages = format!("w{first}..{}", first + 49);
            script += &format!("; deliver w{first}; {RESET}; work {messages}; execute {messages}");
        }
        let story = run(sink(200), &script);
        // A process that outlives its connection may still work the delivery that it had.
        assert_eq!((repeats(&story), gate(&story)), ([3, 0, 3, 147], Verdict::Fail));
    }
}

#[test]
fn small_histories_get_their_verdicts() {
    use Verdict::*;
    let moved = "start idle; join sink; send w1..2; work w1; fault may_sever broker timed; undo;
                 join sink#2; work w1..2";
    let cases: [(&str, Verdict, Metric, u64); 7] = [
        (&format!("{moved}; close sink"), Fail, SettlementsLost, 1),
        (&format!("{moved}; unsubscribe sink; close sink"), Fail, SettlementsLost, 1),
        ("start; send w1..2; work w2; deliver w1; execute w1; retry w1'; ack w1; +15s; stall", Fail, Lost, 1),
        (
            "ack_lag 1s; start idle; join sink; send w1..2; work w1; close sink; +500ms;
             fault severs broker kills; undo; join sink; work w1..2",
            Pass, SettlementsInterrupted, 1,
        ),
        (
            "ack_lag 1s; start; send w1..2; deliver w1; fault failover broker timed; execute w1; ack w1;
             work w2; +2s; work w1..2; undo",
            Pass, Duplicates, 2,
        ),
        (
            "ack_lag 1s; start idle; join sink; send w1..2; work w1; deliver w2; fault severs sink;
             break sink; undo; join sink; work w1..2",
            Pass, ExcusedDeliveries, 2,
        ),
        (
            "ack_lag 1s; start; send w1..2; work w1@0; +9s; fault failover broker timed; undo; work w1..2",
            Fail, SettlementsLost, 1,
        ),
    ];
    for (script, verdict, metric, count) in cases {
        let story = run(sink(2).replicas(2), script);
        assert_eq!(
            (gate(&story), story.metrics().get(metric)),
            (verdict, Some(count as f64)),
            "{script}"
        );
    }
}

#[test]
fn every_accepted_copy_is_owed_unless_nobody_confirmed_it_and_another_made_up_for_it() {
    let lost = |info, script: &str| {
        run(info, &format!("start; send w1; deliver w1; {script}")).metrics().lost
    };
    let assumed = "execute w1; republish w1'; reassume w1'";
    assert_eq!(lost(sink(1), &format!("{assumed}; ack w1; stall")), Some(1));
    assert_eq!(lost(sink(1), &format!("{assumed}; {RESET}; work w1")), Some(0));
    assert_eq!(
        lost(sink(1), "execute w1; retry w1'; ack w1; deliver w1'; return w1'; stall"),
        Some(1)
    );
    let again =
        "crash fanout; join fanout; deliver w1; send w1/c1'; execute w1; ack w1; work w1/c1'";
    assert_eq!(lost(fanout(1, 1), &format!("publish w1/c1; assume w1/c1; {again}")), Some(0));
    assert_eq!(lost(fanout(1, 1), &format!("send w1/c1; {again}; stall")), Some(1));
}
