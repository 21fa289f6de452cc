//! Each message ends in one state, and repeats are counted by identity.

use crate::{
    check::story::{Story, begin, fanout, run, sink},
    ledger::{Life, Repeats},
    model::{metric::Metric, run::Batch},
};

/// Expected, settled, dead-lettered, abandoned, lost, unpublished.
fn states(story: &Story) -> [u64; 6] {
    let m = story.metrics();
    [m.expected, m.settled, m.dead_lettered, m.abandoned, m.lost, m.unpublished].map(Option::unwrap)
}

#[test]
fn one_message_ends_in_the_first_state_that_applies() {
    let (settled, dead, abandoned, lost) =
        ([1, 1, 0, 0, 0, 0], [1, 0, 1, 0, 0, 0], [1, 0, 0, 1, 0, 0], [1, 0, 0, 0, 1, 0]);
    let cases = [
        ("work w1", settled),
        ("deliver w1; ack w1; execute w1", settled),
        ("deliver w1; fail w1; return w1; work w1", settled),
        ("send w1'; work w1' w1", settled),
        ("send w1'; work w1'", lost),
        ("send w1'; work w1; deliver w1'; skip w1'; ack w1'", settled),
        ("drain; dead w1", dead),
        ("work w1; send w1'; drain; dead w1'", dead),
        ("drain; found w1", abandoned),
        ("work w1; drain; found w1", abandoned),
        ("send w1'; work w1; drain; dead w1; found w1'", abandoned),
        ("", lost),
        ("deliver w1; ack w1", lost),
        ("deliver w1; fail w1; ack w1", lost),
        ("deliver w1; skip w1; ack w1", lost),
        ("deliver w1; execute w1", lost),
        ("deliver w1; execute w1; discard w1", lost),
        ("work w1; deny w1", lost),
        ("work w1; unsubscribe sink; subscribe sink; deliver w1", lost),
        ("send w1'; work w1'; deny w1'", lost),
    ];
    for (script, expected) in cases {
        let story = run(sink(1), &format!("start; send w1; {script}"));
        assert_eq!(states(&story), expected, "{script}");
    }
}

#[test]
fn a_duplicate_does_not_cancel_a_loss() {
    let story = run(sink(2), "start; send w1..2; work w1; work w1");
    let m = story.metrics();
    assert_eq!((m.deliveries, m.executions), (Some(2), Some(2)));
    assert_eq!(states(&story), [2, 1, 0, 0, 1, 0]);
    assert_eq!((m.settle_rate, m.execution_amplification), (Some(0.5), Some(1.5)));
    assert_eq!(story.phase().samples[&Metric::Lost], ["w2"]);
    assert!(!story.phase().samples.contains_key(&Metric::Settled));
}

#[test]
fn an_unanswered_publish_may_arrive_and_need_not() {
    for answer in ["unknown", "refuse"] {
        let absent = run(sink(1), &format!("start; publish w1; {answer} w1"));
        assert_eq!(states(&absent), [0, 0, 0, 0, 0, 1]);
        assert_eq!(absent.metrics().settle_rate, None);
        let present = run(sink(1), &format!("start; publish w1; {answer} w1; work w1"));
        assert_eq!(states(&present), [1, 1, 0, 0, 0, 0]);
        let stored = run(sink(1), &format!("start; publish w1; {answer} w1; drain; found w1"));
        assert_eq!(states(&stored), [1, 0, 0, 1, 0, 0]);
    }
}

#[test]
fn a_write_taken_for_acceptance_must_arrive() {
    assert_eq!(states(&run(sink(1), "start; publish w1; assume w1")), [1, 0, 0, 0, 1, 0]);
}

#[test]
fn children_owed_by_an_acked_parent_are_expected() {
    let story =
        run(fanout(2, 2), "start; send w1..2; send w1/c1; work w1; work w1/c1; drain; found w2");
    assert_eq!(states(&story), [4, 2, 0, 1, 1, 3]);
    let sink = &story.phase().routes[1];
    assert_eq!((sink.never_published, sink.acked_without_work), (1, 0));
    assert_eq!((story.phase().planned, story.ledger().phase.expected), (6, 4));
}

#[test]
fn fan_out_is_not_duplication() {
    let story = run(
        fanout(1, 3),
        "start; send w1; deliver w1; send w1/c1..3; execute w1; ack w1; work w1/c1..3",
    );
    assert_eq!(states(&story), [4, 4, 0, 0, 0, 0]);
    let m = story.metrics();
    assert_eq!((m.delivery_amplification, m.execution_amplification), (Some(1.0), Some(1.0)));
    assert_eq!((m.worst_deliveries, m.worst_executions), (Some(1), Some(1)));
}

#[test]
fn repeats_are_split_by_cause_and_the_worst_message_is_named() {
    let story = run(
        fanout(1, 2),
        "start; send w1 w1' w1''; work w1 w1' w1''; send w1/c1..2; work w1/c1..2;
         send w1/c2' w1/c2'' w1/c2'''; work w1/c2' w1/c2'' w1/c2''';
         work w1/c2; deliver w1/c1; skip w1/c1; ack w1/c1",
    );
    let (phase, m) = (story.phase(), story.metrics());
    assert_eq!(
        phase.repeated_executions,
        Repeats { redelivery: 1, republish: 2, repeated_fanout: 3 }
    );
    assert_eq!(
        phase.repeated_deliveries,
        Repeats { redelivery: 2, republish: 2, repeated_fanout: 3 }
    );
    assert_eq!((m.repeated_executions, m.repeated_deliveries), (Some(6), Some(7)));
    assert_eq!(
        (m.execution_amplification, m.delivery_amplification),
        (Some(3.0), Some(10.0 / 3.0))
    );
    assert_eq!((m.worst_executions, m.worst_deliveries), (Some(5), Some(5)));
    assert_eq!(phase.samples[&Metric::WorstExecutions], ["w1/c2"]);
    let sink = &phase.routes[1].events;
    assert_eq!(
        (sink.first_publishes, sink.first_deliveries(), sink.first_executions(), sink.first_acks),
        (2, 2, 2, 2)
    );
    assert_eq!(story.ledger().life(0).map(|life| life.copies), Some(3));
}

#[test]
fn an_altered_body_is_corrupt_even_if_it_settles() {
    let story = run(sink(2), "start; send w1..2; work w1..2; corrupt w2");
    assert_eq!(story.metrics().corrupt, Some(1));
    assert_eq!(story.phase().samples[&Metric::Corrupt], ["w2"]);
}

#[test]
fn an_unfinished_audit_leaves_the_states_unknown() {
    let story = run(sink(2), "start; send w1..2; work w1; drain; audit unfinished");
    let m = story.metrics();
    assert_eq!([m.settled, m.lost, m.abandoned, m.dead_lettered, m.settlements_lost], [None; 5]);
    assert_eq!((m.expected, story.phase().at_least(Metric::Lost)), (Some(2), 0.0));
}

#[test]
fn without_evidence_of_work_only_a_message_that_vanished_is_known_to_be_lost() {
    let mut story =
        begin(sink(3).unwitnessed(), "start; send w1..3; deliver w1..2; ack w1..2; drain");
    assert_eq!(story.judge.ledger.missing(), 1);
    let m = story.tell("audit").metrics();
    assert_eq!(
        [m.executions, m.settled, m.lost, m.repeated_executions, m.worst_executions],
        [None; 5]
    );
    assert_eq!(story.phase().at_least(Metric::Lost), 1.0);
    assert_eq!(story.phase().samples[&Metric::Lost], ["w3"]);
}

#[test]
fn an_unused_route_without_evidence_hides_nothing() {
    let info = fanout(1, 1).unwitnessed().with(|info| info.routes[0].fanout = None);
    let story = run(info, "start; send w1; work w1");
    assert_eq!((story.metrics().settled, story.metrics().executions), (Some(1), Some(1)));
}

#[test]
fn an_ack_of_a_later_copy_stops_counting_once_it_is_undone() {
    let mut story = begin(sink(1), "start; send w1'; work w1'");
    assert_eq!(story.judge.ledger.missing(), 0);
    assert_eq!(story.tell("deny w1'").judge.ledger.missing(), 1);
    assert_eq!(story.tell("send w1''; work w1''").judge.ledger.missing(), 0);
}

#[test]
fn each_phase_counts_its_own_messages() {
    let story = run(
        sink(2).twice(),
        "start; send w1..2; deliver w1; ack w1; stall; audit; open; start; send w3..4; work w3..4",
    );
    assert_eq!(story.ledger().closed[0].metrics.lost, Some(2));
    assert_eq!(states(&story), [2, 2, 0, 0, 0, 0]);
}

#[test]
fn lives_on_either_side_of_a_page_are_kept_apart() {
    let story = run(
        sink(5000),
        "start; send w1..3000; work w1..1024; work w1026..3000; send w2000'; work w2000'",
    );
    assert_eq!(states(&story), [3000, 2999, 0, 0, 1, 2000]);
    assert_eq!(story.phase().samples[&Metric::Lost], ["w1025"]);
    assert_eq!(story.phase().samples[&Metric::Unpublished].len(), 10);
    assert!(story.ledger().life(5000).is_none());
}

#[test]
fn a_life_is_small() {
    assert!(size_of::<Life>() <= 36);
}

#[test]
fn order_is_judged_per_key_by_first_execution() {
    let reordered = |keys, script: &str| {
        run(sink(4).keys(keys), &format!("start; send w1..4; work {script}")).metrics().reordered
    };
    assert_eq!(reordered(2, "w2 w1 w4 w3"), Some(0));
    assert_eq!(reordered(2, "w1 w2 w3 w4 w1"), Some(0));
    assert_eq!(reordered(2, "w3 w1 w2 w4"), Some(1));
    assert_eq!(reordered(1, "w1 w4 w2 w3"), Some(2));
    assert_eq!(reordered(0, "w4 w3 w2 w1"), None);
    let second = sink(1).twice().with(|info| info.batches[1].keys = 1);
    assert_eq!(begin(second, "start; send w1; work w1; drain; audit").metrics().reordered, None);
    assert_eq!(run(sink(1).keys(1).unwitnessed(), "start; send w1").metrics().reordered, None);
}

#[test]
fn messages_that_reach_a_route_by_different_paths_have_no_order() {
    let direct = Batch { phase: 0, route: 1, count: 1, keys: 1, on_demand: false };
    let info = fanout(1, 1).keys(1).with(|info| info.batches.push(direct));
    let story = run(info, "start; send w1 w2; work w2 w1; send w1/c1; work w1/c1");
    assert_eq!(story.metrics().reordered, Some(0));
}
