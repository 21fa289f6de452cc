//! What a user's producer owes, and what it does not.

use crate::check::story::{Story, run, sink};

fn told(script: &str) -> Story {
    let info = sink(9).with(|it| (it.producer, it.batches[0].on_demand) = (Some(0), true));
    run(info, &format!("start; {script}"))
}

/// Expected, settled, lost and unpublished.
fn ends(story: &Story) -> [u64; 4] {
    let metrics = story.metrics();
    [metrics.expected, metrics.settled, metrics.lost, metrics.unpublished].map(Option::unwrap)
}

#[test]
fn only_a_promise_or_an_arrival_makes_a_message_expected() {
    let cases = [
        ("submit w1; send w1; promise w1; work w1", [1, 1, 0, 0]),
        ("submit w1; send w1; work w1; promise w1", [1, 1, 0, 0]),
        ("submit w1; promise w1; send w1; work w1", [1, 1, 0, 0]),
        ("submit w1; promise w1", [1, 0, 1, 0]),
        ("submit w1; send w1; promise w1", [1, 0, 1, 0]),
        ("submit w1; send w1; decline w1; submit w9; send w9; promise w9; work w9", [1, 1, 0, 0]),
        ("submit w1; decline w1; send w1; work w1", [1, 1, 0, 0]),
        // Its first copy was for someone else's queue.
        ("submit w1; send w1; promise w1; send w1'; work w1'", [1, 1, 0, 0]),
    ];
    for (script, expected) in cases {
        assert_eq!(ends(&told(&format!("{script}; drain; audit"))), expected, "{script}");
    }
}

#[test]
fn a_second_copy_is_excused_only_by_a_fault_since_the_submission() {
    let unexcused = |before: &str, between: &str| {
        let script = format!(
            "{before}; +1s; submit w1; promise w1; send w1; work w1; {between}; send w1'; work w1'; drain; audit"
        );
        told(&script).metrics().unexcused_deliveries
    };
    let kill = "fault severs producer; break producer; undo; connect producer";
    assert_eq!([unexcused("", kill), unexcused(kill, ""), unexcused("", "")], [0, 1, 1].map(Some));
}
