//! Every metric against a bound, and the accounting check.

use crate::{
    check::story::{Story, begin, fanout, run, sink},
    model::{
        check::{
            Check,
            Comparison::*,
            Limit::*,
            Verdict::{self, *},
        },
        metric::Metric::{self, *},
    },
};

fn healthy() -> Story {
    run(
        sink(8).keys(1).replicas(2),
        "start; send w1; deliver w1; return w1; +1ms; send w2..8; +1s;
         fault may_sever broker timed; undo; work w1..8",
    )
}

/// Worse than [`healthy`] in every number.
fn sick() -> Story {
    run(
        sink(8).keys(1).replicas(2),
        "start; lag 1s; send w1; +2s; send w2..7; fault may_sever broker timed; undo; +6s;
         work w3 w2 w1; work w1; work w1; corrupt w2; deliver w4; return w4; deliver w4; discard w4;
         crash sink#2; work w3@0; drain; found w4; dead w5",
    )
}

#[test]
fn every_metric_passes_a_bound_that_it_meets_and_fails_one_that_it_misses() {
    let (healthy, sick) = (healthy(), sick());
    for &metric in Metric::ALL {
        let should_be_high = matches!(
            metric,
            Expected
                | Settled
                | Deliveries
                | Executions
                | SettleRate
                | RetryDelay
                | PublishRate
                | Throughput
        );
        let comparison = if should_be_high { AtLeast } else { AtMost };
        let limit = Value(healthy.metrics().get(metric).unwrap());
        assert_eq!(healthy.bound(metric, comparison, limit).verdict, Pass, "{metric:?}");
        assert_eq!(sick.bound(metric, comparison, limit).verdict, Fail, "{metric:?}");
    }
}

#[test]
fn each_comparison_is_exact_at_its_edge() {
    let story = run(sink(2), "start; send w1..2");
    let cases = [
        (Below, [Fail, Fail, Pass], "allowed under 2"),
        (AtMost, [Fail, Pass, Pass], "allowed 2"),
        (Exactly, [Fail, Pass, Fail], "required exactly 2"),
        (AtLeast, [Pass, Pass, Fail], "required 2"),
        (Above, [Pass, Fail, Fail], "required over 2"),
    ];
    for (comparison, expected, words) in cases {
        let findings = [1.0, 2.0, 3.0].map(|limit| story.bound(Lost, comparison, Value(limit)));
        assert_eq!(findings.each_ref().map(|finding| finding.verdict), expected, "{comparison:?}");
        assert_eq!(findings[1].bound.as_deref(), Some(words));
    }
    assert_eq!(story.bound(Lost, Exactly, Value(0.0)).bound.unwrap(), "allowed 0");
}

#[test]
fn rounding_neither_fails_an_equal_share_nor_passes_a_smaller_one() {
    let story = run(sink(1000), "start; send w1..1000; work w1..999");
    assert_eq!(story.bound(SettleRate, AtLeast, Value(99.9 / 100.0)).verdict, Pass);
    assert_eq!(story.bound(SettleRate, AtLeast, Value(0.999_000_000_1)).verdict, Fail);
    assert_eq!(story.bound(Settled, AtLeast, Value(999.000_000_1)).verdict, Fail);
}

#[test]
fn no_check_passes_without_messages_a_finished_audit_or_a_drained_phase() {
    let stories = [
        run(sink(1), "start"),
        run(sink(1), "start; send w1; work w1; drain; audit unfinished"),
        begin(sink(1), "start; send w1; work w1"),
    ];
    for story in stories {
        for &metric in Metric::ALL {
            assert_eq!(
                story.bound(metric, AtLeast, Value(0.0)).verdict,
                Inconclusive,
                "{metric:?}"
            );
        }
        assert_ne!(story.check(Check::Accounting).verdict, Pass);
    }
}

#[test]
fn a_missing_measurement_is_inconclusive_and_says_why() {
    let story = run(sink(1).unwitnessed(), "start; send w1; deliver w1; ack w1");
    let cases = [
        (Lost, "evidence of work"),
        (SettleRate, "evidence of work"),
        (ExecutionAmplification, "evidence of work"),
        (LatencyP99, "evidence of work"),
        (Reordered, "`keys`"),
        (RecoveryTime, "No fault ended"),
        (RetryDelay, "No returned message"),
        (PublishRate, "Too few"),
    ];
    for (metric, why) in cases {
        let finding = story.bound(metric, Below, Value(0.0));
        assert_eq!((finding.verdict, &*finding.measured), (Inconclusive, "unknown"), "{metric:?}");
        assert!(finding.details[0].contains(why), "{finding:?}");
    }
    assert_eq!(story.bound(DeliveryAmplification, AtMost, Value(1.0)).verdict, Pass);
    assert_eq!(story.check(Check::Accounting).verdict, Inconclusive);
}

#[test]
fn a_loss_that_is_certain_fails_even_where_the_total_is_unknown() {
    let story = run(sink(2).unwitnessed(), "start; send w1..2");
    let verdict = |comparison, limit| story.bound(Lost, comparison, Value(limit)).verdict;
    assert_eq!([verdict(Exactly, 0.0), verdict(AtMost, 1.0), verdict(Below, 2.0)], [Fail; 3]);
    assert_eq!(
        [verdict(AtMost, 2.0), verdict(Below, 3.0), verdict(AtLeast, 1.0)],
        [Inconclusive; 3]
    );
    assert_eq!(story.bound(Lost, Exactly, Value(0.0)).measured, "at least 2");
    assert_eq!(story.check(Check::Accounting).verdict, Fail);
    let unaudited = run(sink(1), "start; send w1; deliver w1; discard w1; drain; audit unfinished");
    assert_eq!(unaudited.bound(SettlementsLost, Exactly, Value(0.0)).verdict, Fail);
}

#[test]
fn unread_dead_letters_are_ruled_out_only_if_nothing_is_missing() {
    let finding = |script: &str| {
        run(sink(2), &format!("start; send w1..2; {script}")).bound(
            DeadLettered,
            Exactly,
            Value(0.0),
        )
    };
    assert_eq!(finding("work w1..2; drain; audit blind").verdict, Pass);
    assert_eq!(finding("work w1; drain; audit").verdict, Pass);
    assert_eq!(finding("drain; dead w1; audit blind").verdict, Fail);
    let unread = finding("work w1; drain; audit blind");
    assert_eq!(
        (unread.verdict, &*unread.details[0]),
        (Inconclusive, "Dead letters could not be read.")
    );
}

#[test]
fn repeats_after_a_crash_are_excused_only_for_what_was_in_flight() {
    let crash =
        "start; send w1..4; deliver w1..2; execute w1..2; crash sink; join sink; work w1..4";
    for (script, expected) in [(crash.to_owned(), Pass), (format!("{crash}; work w4"), Fail)] {
        let story = run(sink(4), &script);
        for metric in [RepeatedExecutions, ExecutionAmplification, DeliveryAmplification] {
            assert_eq!(story.bound(metric, AtMost, InFlight).verdict, expected, "{metric:?}");
        }
        let bound = story.bound(ExecutionAmplification, AtMost, InFlight).bound;
        assert_eq!(bound.unwrap(), "allowed 1.50x (excused)");
    }
}

#[test]
fn the_worker_is_not_blamed_for_acks_that_the_scenario_dropped() {
    let finding = |dropped: u32, limit| {
        let script = format!(
            "start; send w1..2; fault drops_acks sink; work w1..2; undo {dropped}; drain; found w1..2"
        );
        run(sink(2), &script).bound(SettlementsLost, AtMost, limit)
    };
    assert_eq!([finding(2, Dropped).verdict, finding(1, Dropped).verdict], [Pass, Fail]);
    assert!(finding(2, Value(0.0)).details[1].starts_with("The scenario itself dropped 2 acks"));
    assert_eq!(finding(0, Value(0.0)).details.len(), 1);
}

#[test]
fn a_limit_from_the_policy_needs_one_policy_that_was_read() {
    let verdicts = |policy: &str| -> [Verdict; 2] {
        let story = run(
            fanout(1, 1),
            &format!("{policy}; start; send w1; deliver w1; return w1; +200ms; work w1"),
        );
        [(WorstDeliveries, AtMost), (RetryDelay, AtLeast)]
            .map(|(metric, is)| story.bound(metric, is, Policy).verdict)
    };
    assert_eq!(verdicts("policy 2 200ms"), [Pass, Pass]);
    assert_eq!(verdicts("policy 1 201ms"), [Fail, Fail]);
    assert_eq!(verdicts("policy unlimited 0s"), [Inconclusive, Pass]);
    assert_eq!(verdicts(""), [Inconclusive; 2]);
    let other = r#"policy 2 200ms; {"policy_read":{"route":1,"policy":{}}}"#;
    assert_eq!(verdicts(other), [Inconclusive; 2]);
}

#[test]
fn accounting_passes_only_if_every_planned_message_ended_intact() {
    let cases = [
        ("send w2; work w2", Pass, "2 of 2 settled"),
        ("send w2; drain; dead w2", Pass, "1 of 2 settled, 1 dead-lettered"),
        ("send w2", Fail, "1 of 2 settled, 1 lost"),
        ("send w2; drain; found w2", Fail, "1 of 2 settled, 1 abandoned"),
        ("send w2; work w2; corrupt w2", Fail, "2 of 2 settled, 1 corrupt"),
        ("", Fail, "1 of 1 settled, 1 unpublished"),
    ];
    for (script, verdict, measured) in cases {
        let finding =
            run(sink(2), &format!("start; send w1; work w1; {script}")).check(Check::Accounting);
        assert_eq!((finding.verdict, &*finding.measured), (verdict, measured));
        assert_eq!(finding.messages, Vec::from_iter((verdict == Fail).then_some("w2")));
    }
}

#[test]
fn a_failure_says_what_its_number_is_made_of() {
    let story = sick();
    let details = |metric| story.bound(metric, Below, Value(0.0)).details;
    let cases: [(Metric, &[&str]); 8] = [
        (
            SettleRate,
            &[
                "Route sink: 2 messages lost: 2 accepted and then nowhere.",
                "Route sink: 1 message still on the broker.",
                "Route sink: 1 message dead-lettered.",
            ],
        ),
        (Corrupt, &["Route sink: 1 message arrived with an altered body."]),
        (Unpublished, &["Route sink: 1 planned message never accepted."]),
        (Reordered, &["Route sink: 2 messages overtaken by a later one of the same key."]),
        (SettlementsLost, &["Route sink: 1 ack never applied: 1 discarded before the broker."]),
        (
            ExecutionAmplification,
            &["Repeats: 3 from redelivery. The worst message is w1, 3 times."],
        ),
        (DeliveryAmplification, &["Repeats: 4 from redelivery. The worst message is w1, 3 times."]),
        (AbsentWorkers, &["Not subscribed at the end: sink#2."]),
    ];
    for (metric, expected) in cases {
        assert_eq!(details(metric), expected);
    }
    let story = run(
        fanout(1, 6),
        "start; send w1; work w1; send w1/c1..4; deliver w1/c1; ack w1/c1; drain; audit blind",
    );
    let expected = [
        "Route sink: 6 messages lost: 1 acked without the work being done, \
         2 owed by an acked parent and never published, 3 accepted and then nowhere.",
        "Dead letters could not be read, so a missing message may be one.",
    ];
    assert_eq!(story.bound(Lost, Exactly, Value(0.0)).details, expected);
}
