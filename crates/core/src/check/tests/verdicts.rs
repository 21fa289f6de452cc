//! What a drain finds by itself, and how findings add up to a run's verdict.

use std::sync::Arc;

use crate::{
    check::{
        Judge,
        story::{begin, run, sink},
    },
    model::{
        check::{
            Check,
            Verdict::{self, *},
        },
        event::{Event, RunEnd},
        run::{RunInfo, StepInfo},
    },
};

const CLEAN: &str = "start; send w1..2; work w1..2";

fn verdict(info: RunInfo, script: &str) -> Verdict {
    run(info, &format!("start; send w1; work w1; {script}")).judge.verdict()
}

#[test]
fn a_drain_judges_what_no_check_does() {
    let cases = [
        ("send w2; work w2", Pass),
        ("send w2; work w2; drain; audit blind", Pass),
        ("send w2; stall; dead w2", Pass),
        ("send w2", Fail),
        ("send w2; until; found w2", Fail),
        ("send w2; work w2; corrupt w2", Fail),
        ("publish w2; stall", Fail),
        ("send w2; stall; work w2", Fail),
        ("send w2; until; work w2", Pass),
        ("", Inconclusive),
        ("send w2; work w2; foreign sink", Inconclusive),
        ("send w2; work w2; drain; audit unfinished", Inconclusive),
        ("send w2; work w2; audit", Inconclusive),
    ];
    for (script, expected) in cases {
        assert_eq!(verdict(sink(2), script), expected, "{script}");
    }
    assert_eq!(verdict(sink(2).unwitnessed(), "send w2; deliver w2; ack w2"), Pass);
    assert_eq!(verdict(sink(2).unwitnessed(), "send w2"), Fail);
}

#[test]
fn a_drain_leaves_to_the_checks_what_they_bound_but_not_a_stall() {
    let bounding = |lost, abandoned| {
        sink(2).with(|info| {
            (info.phases[0].bounds_lost, info.phases[0].bounds_abandoned) = (lost, abandoned)
        })
    };
    assert_eq!(verdict(bounding(true, false), "send w2; stall"), Pass);
    assert_eq!(verdict(bounding(false, true), "send w2; stall"), Fail);
    assert_eq!(verdict(bounding(false, true), "send w2; until; found w2"), Pass);
    assert_eq!(verdict(bounding(true, false), "send w2; until; found w2"), Fail);
    assert_eq!(verdict(bounding(true, true), "send w2; stall; found w2"), Fail);
}

#[test]
fn a_drain_says_how_it_ended_and_what_it_could_not_read() {
    let finding = |script: &str| {
        run(sink(2), &format!("start; send w1..2; +2s; work w1..2; {script}"))
            .finding("drain")
            .clone()
    };
    assert_eq!(finding("drain").measured, "2 messages in 2.0s");
    assert_eq!(finding("stall").measured, "stalled; 2 messages audited");
    assert_eq!(finding("until").measured, "stopped at its `until`; 2 messages audited");
    assert!(finding("drain").details.is_empty());
    assert!(finding("drain; audit blind").details[0].contains("may be a dead letter"));
    assert_eq!(
        finding("drain; audit unfinished").details,
        ["The audit did not finish: no marker came back."]
    );
}

#[test]
fn a_fault_that_never_fired_or_hit_nothing_is_inconclusive() {
    let cases = [
        (
            "send w1..2; deliver w1; fault may_sever broker timed; undo; work w1..2",
            Pass,
            "landed on 1 in flight and 1 stored",
        ),
        (
            "send w1; deliver w1; fault may_sever broker timed; undo; send w2; work w1..2",
            Pass,
            "landed on 1 in flight",
        ),
        ("send w1..2; work w1..2; fault may_sever broker timed; undo", Inconclusive, "hit nothing"),
        ("arm may_sever broker timed; send w1..2; work w1..2", Inconclusive, "never fired"),
    ];
    for (script, expected, outcome) in cases {
        let story = run(sink(2), &format!("start; {script}"));
        assert_eq!(story.judge.verdict(), expected, "{script}");
        let finding = story.finding("fault");
        assert_eq!(finding.measured, format!("may_sever broker: {outcome}"));
        assert_eq!(finding.phase.as_deref(), Some("only"));
    }
    let late = run(sink(2), &format!("{CLEAN}; drain; audit; arm severs broker"));
    assert_eq!(late.judge.verdict(), Inconclusive);
}

fn ended(info: RunInfo, script: &str, events: &[Event]) -> Judge {
    let mut story = begin(info, script);
    events.iter().for_each(|event| story.record(event.clone()));
    story.judge
}

#[test]
fn only_a_whole_run_passes() {
    use Event::{Ended, StepEnded, StepStarted};
    let audited = format!("{CLEAN}; drain; audit");
    let done = [StepEnded, Ended(RunEnd::Completed)];
    assert_eq!(ended(sink(2), &audited, &done).verdict(), Pass);
    for events in [
        &[StepEnded][..],
        &[Ended(RunEnd::Completed)],
        &[StepEnded, Ended(RunEnd::Interrupted)],
        &[StepEnded, Ended(RunEnd::Aborted("disk full".to_owned()))],
        &[StepEnded, Ended(RunEnd::Completed), Ended(RunEnd::Completed)],
        &[StepEnded, StepStarted, StepEnded, Ended(RunEnd::Completed)],
    ] {
        assert_eq!(ended(sink(2), &audited, events).verdict(), Inconclusive, "{events:?}");
    }
    assert_eq!(ended(sink(2).twice(), &audited, &done).verdict(), Inconclusive);

    let mut phaseless = Judge::new(Arc::default()).unwrap();
    phaseless.end = Some(RunEnd::Completed);
    assert_eq!(phaseless.verdict(), Inconclusive);
}

#[test]
fn a_step_takes_the_worst_of_its_own_findings() {
    use Event::{Checked, Ended, Observed, StepEnded, StepStarted};
    let step = StepInfo { id: "story.n".to_owned(), name: "Next".to_owned() };
    let info = sink(2).with(|info| info.steps.extend(vec![step; 5]));
    let observed = |verdict| Observed { verdict, text: String::new() };
    let steps = [
        vec![StepEnded],
        vec![StepStarted, Checked(Box::new(Check::Accounting)), StepEnded],
        vec![StepStarted, observed(Fail), observed(Pass), StepEnded],
        vec![StepStarted, StepEnded],
        vec![StepStarted, observed(Fail), Ended(RunEnd::Interrupted)],
    ];
    let judge = ended(info, &format!("{CLEAN}; +2s; drain; audit"), &steps.concat());
    let verdicts = Vec::from_iter(judge.steps.iter().map(|step| step.verdict));
    assert_eq!(verdicts, [Pass, Pass, Fail, Inconclusive, Fail, Inconclusive]);
    assert_eq!([0, 1, 4].map(|index| judge.steps[index].seconds), [Some(2.0), Some(0.0), None]);
    assert_eq!(judge.verdict(), Fail);
}

#[test]
fn an_event_that_does_not_fit_damages_the_history() {
    for script in [
        r#"{"delivered":[2,0,0]}"#,
        r#"{"corrupt":[2,0,0]}"#,
        r#"{"skipped":[2,1,0]}"#,
        r#"{"delivered":[0,0,9]}"#,
        r#"{"published":[[0,0,9],0]}"#,
        r#"{"connected":{"client":{"worker":{"route":1,"replica":1}}}}"#,
        r#"{"fault_landed":{"fault":0}}"#,
        "fault benign broker; fire",
        "send w1; ack w1",
        "open",
        "drain; audit; audit",
        "drain; audit; open",
        "drain; audit; publish w1",
        "drain; audit; deliver w1",
        "drain; audit; execute w1",
        "drain; audit; found w1",
        "drain; audit; dead w1",
    ] {
        assert!(begin(sink(2), &format!("start; {script}")).judge.damage.is_some(), "{script}");
    }
    assert!(begin(sink(1).twice(), "open").judge.damage.is_some());
}

#[test]
fn a_plan_that_no_scenario_compiles_to_is_refused() {
    let refused = |info| Judge::new(Arc::new(info)).is_err();
    assert!(refused(sink(1).with(|info| info.batches[0].phase = 1)));
    assert!(refused(sink(1).replicas(u32::MAX)));
    assert!(refused(sink(1).with(|info| info.routes = vec![info.routes[0].clone(); 3000])));
    assert!(!refused(
        sink(1).replicas(2).with(|info| info.routes = vec![info.routes[0].clone(); 1000])
    ));
}
