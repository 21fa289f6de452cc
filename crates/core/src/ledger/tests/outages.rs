//! What an outage from outside excuses, and what it does not.

use crate::{
    check::story::{Story, run, sink},
    model::check::Verdict,
};

const EXPECT: &str = r#"{"outages_expected":{"at_least":1}}"#;

fn soak(script: &str) -> Story {
    run(sink(2), &format!("{EXPECT}; start; send w1..2; {script}"))
}

fn outages(story: &Story) -> Verdict {
    story.judge.steps[0].findings.iter().find(|it| it.check == "outages").unwrap().verdict
}

#[test]
fn a_break_excuses_the_copies_that_it_caught_and_only_where_outages_are_expected() {
    let script = "deliver w1; execute w1; break sink; +2s; UNDO join sink; +1s; work w1..2";
    let story = soak(&script.replace("UNDO", "undo;"));
    let (phase, outage) = (story.phase(), &story.phase().faults[0]);
    assert_eq!((phase.metrics.excused_executions, outages(&story)), (Some(1), Verdict::Pass));
    assert_eq!((outage.in_flight, outage.backlog, outage.recovery_seconds), (1, 1, Some(1.0)));
    let unexpected = run(sink(2), &format!("start; send w1..2; {}", script.replace("UNDO", "")));
    assert_eq!(unexpected.phase().metrics.unexcused_executions, Some(1));
}

#[test]
fn it_does_not_excuse_the_return_of_what_was_settled_well_before_or_after() {
    for script in [
        "work w1; +20s; deliver w2; break sink; undo; join sink; work w1..2",
        "break sink; undo; join sink; +20s; work w1..2; work w1",
    ] {
        assert_eq!(soak(script).phase().metrics.unexcused_executions, Some(1), "{script}");
    }
}

#[test]
fn an_ack_sent_to_a_broker_that_had_fallen_silent_is_in_doubt() {
    let story = soak("work w1; +20s; break sink; undo; join sink; work w1..2");
    let metrics = &story.phase().metrics;
    assert_eq!((metrics.unexcused_executions, metrics.settlements_lost), (Some(0), Some(0)));
}

#[test]
fn the_breaks_of_one_outage_are_one_and_a_second_restart_is_another() {
    let count = |script: &str| soak(&format!("{script}; work w1..2")).phase().faults.len();
    assert_eq!(count("break sink; break producer; undo; join sink"), 1);
    assert_eq!(count("break sink; undo; +1s; break producer; join sink"), 1);
    assert_eq!(count("break sink; undo; connect sink; break sink; join sink"), 1);
    assert_eq!(count("break sink; join sink; undo; +1s; break sink; undo; join sink"), 2);
}

#[test]
fn with_no_outage_nothing_is_proved() {
    assert_eq!(outages(&soak("work w1..2")), Verdict::Inconclusive);
    assert_eq!(outages(&soak("crash sink; join sink; work w1..2")), Verdict::Inconclusive);
}
