//! Where one message, route, connection or fault must not be taken for another.

use crate::{
    check::story::{Story, begin, fanout, run, sink},
    model::{
        event::{Event, Record},
        metric::Metric,
    },
};

/// Lost and interrupted settlements, for one message and two workers.
fn failed_acks(script: &str) -> [u64; 2] {
    let story = run(sink(1).replicas(2), &format!("start idle; join sink; send w1; {script}"));
    [story.metrics().settlements_lost, story.metrics().settlements_interrupted].map(Option::unwrap)
}

#[test]
fn a_fault_that_is_over_or_never_came_excuses_no_ack() {
    for script in [
        "ack_lag 1s; work w1; drain; found w1",
        "ack_lag 1s; arm severs broker; work w1; drain; found w1",
        "fault may_sever broker timed; undo; +20s; work w1; fault benign producer; undo; break sink; drain; found w1",
        "fault may_sever broker timed; join sink#2; undo; +6s; work w1; break sink#2; drain; found w1",
        "fault may_sever broker timed; undo; +6s; work w1; join sink#2; work w1; break sink",
        "fault failover broker timed; undo; +6s; work w1; join sink#2; work w1",
    ] {
        assert_eq!(failed_acks(script), [1, 0], "{script}");
    }
}

#[test]
fn an_ack_is_excused_by_its_own_time_and_its_own_connection() {
    for script in [
        "deliver w1; +20s; execute w1; ack w1; fault severs sink; break sink; drain; found w1",
        "ack_lag 1s; fault benign broker; work w1; close sink; fault severs broker; undo; drain; found w1",
        "work w1; fault may_sever sink#1; join sink#2; work w1; close sink#2; break sink",
    ] {
        assert_eq!(failed_acks(script), [0, 1], "{script}");
    }
}

#[test]
fn the_ack_of_a_later_copy_settles_its_own_message() {
    let story = run(sink(2), "start; send w1 w2'; deliver w1; execute w1; work w2'; stall");
    assert_eq!(story.phase().samples[&Metric::Lost], ["w1"]);
}

#[test]
fn a_fault_on_workers_does_not_hit_the_producers_unconfirmed_writes() {
    let story = run(sink(1), "start; publish w1; assume w1; fault severs sink; undo");
    assert!(!story.phase().faults[0].hit);
}

#[test]
fn one_route_whose_work_cannot_be_seen_makes_the_totals_of_work_unknown() {
    let script =
        "start; send w1; deliver w1; send w1/c1; execute w1; ack w1; deliver w1/c1; ack w1/c1";
    let story = run(fanout(1, 1).unwitnessed(), script);
    let m = story.metrics();
    assert_eq!(
        (m.executions, m.repeated_executions, m.execution_amplification),
        (None, None, None)
    );
}

#[test]
fn order_and_stalls_are_measured_if_any_batch_or_route_allows_it() {
    let story = begin(sink(2).keys(1).twice(), "start; send w1..2; work w2 w1; drain; audit");
    assert_eq!(story.metrics().reordered, Some(1));
    let story = run(fanout(1, 1), r#"{"workers_started":{"route":0}}; send w1; +2s; stall"#);
    assert_eq!(story.metrics().longest_stall, Some(2.0));
}

#[test]
fn the_end_of_an_untimed_fault_does_not_restart_the_stall_clock() {
    let script =
        "start; send w1; fault may_sever broker timed; fault benign sink; undo; +9s; undo; work w1";
    assert_eq!(run(sink(1), script).metrics().longest_stall, Some(0.0));
}

#[test]
fn the_audit_is_told_the_longest_redelivery_delay() {
    let script =
        r#"policy 3 1s; {"policy_read":{"route":1,"policy":{"redelivery_delay_ms":5000}}}"#;
    assert_eq!(begin(fanout(1, 1), script).ledger().redelivery_delay_ms(), 5000);
}

#[test]
fn the_drain_is_told_of_each_new_subscription_and_delivery() {
    let mut story = begin(sink(1), "+1s; start; send w1");
    assert_eq!(story.ledger().phase.last_arrival_us, 1_000_000);
    assert_eq!(story.tell("+1s; deliver w1").ledger().phase.last_arrival_us, 2_000_000);
}

#[test]
fn deliveries_that_a_worker_gives_up_under_a_fault_are_at_risk_once() {
    let at_risk = |script: &str| {
        let script = format!("start; send w1..2; deliver w1..2; fault severs sink; {script}; undo");
        run(sink(2), &script).phase().in_flight_at_faults
    };
    assert_eq!(at_risk("unsubscribe sink; unsubscribe sink"), 2);
    assert_eq!(at_risk("close producer; unsubscribe sink"), 2);
}

#[test]
fn an_event_about_what_the_run_does_not_have_is_damage() {
    let is_damage = |mut story: Story, event: &str| {
        let event: Event = serde_json::from_str(event).unwrap();
        story.judge.apply(&Record(0, event));
        story.judge.damage.is_some()
    };
    for event in [
        r#"{"subscribed":{"link":0,"route":1,"window":1}}"#,
        r#"{"breaker":{"client":{"worker":{"route":1,"replica":1}},"open":true}}"#,
        r#"{"ack_receipted":[1,1,0]}"#,
    ] {
        assert!(is_damage(begin(sink(1), "start"), event), "{event}");
    }
}

#[test]
fn a_second_answer_to_one_publish_does_not_answer_another() {
    let story = begin(sink(2), "start; send w1; accept w1; work w1; publish w2");
    assert!(!story.ledger().is_complete());
}

#[test]
fn each_metric_names_its_own_messages_once() {
    let script = "start; send w1..4; work w2 w1 w1 w1; deliver w3; execute w3; discard w3; work w4; \
        fault severs sink; break sink; undo; drain; found w3..4";
    let story = run(sink(4).keys(1), script);
    for (metric, name) in [
        (Metric::Duplicates, "w1"),
        (Metric::RepeatedDeliveries, "w1"),
        (Metric::RepeatedExecutions, "w1"),
        (Metric::Reordered, "w1"),
        (Metric::SettlementsLost, "w3"),
        (Metric::SettlementsInterrupted, "w4"),
    ] {
        assert_eq!(story.phase().samples[&metric], [name], "{metric:?}");
    }
}

#[test]
fn workers_that_start_later_can_see_that_their_route_is_paused() {
    let mut story = begin(sink(1), "pause sink");
    assert!(story.ledger().phase.routes[0].paused);
    assert!(!story.tell("resume sink").ledger().phase.routes[0].paused);
}

#[test]
fn a_returned_message_does_not_explain_one_that_was_acked_without_work() {
    let after = |script: &str| {
        let story =
            begin(sink(2), &format!("start; send w1..2; deliver w1..2; return w1; {script}"));
        story.ledger().has_acked_without_work()
    };
    assert!(after("ack w2") && !after("execute w2; ack w2") && !after("retry w2'; ack w2"));
}
