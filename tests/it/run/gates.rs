//! The shipped gates, unchanged on each broker.

use std::fs;

use ackcheck::model::{check::Verdict, run::ParamSource};

use crate::support::{Finished, Sandbox};

const SMOKE: [&str; 4] = ["--set", "STORM_WAVES=10", "--set", "STORM_WAVE_SIZE=10"];

fn passes_every_gate(broker: &str) {
    let sandbox = Sandbox::shared();
    let gate = |arguments: &[&[&str]]| {
        sandbox.gate(&[&arguments.concat()[..], &["--broker", broker]].concat(), 0)
    };

    let s14 = gate(&[&["s14", "--set", "STORM_FREEZE=1s"], &SMOKE]);
    assert_eq!((s14.steps.len(), &*s14.steps[11].id, s14.messages), (12, "s14.12", Some(220)));
    assert!(s14.phases[1].faults[0].in_flight > 0, "{}", s14.stdout);

    let storm = gate(&[&["storm", "--set", "STORM_WAVES=30"]]);
    let metrics = storm.metrics();
    assert_eq!([metrics.expected, metrics.settled, metrics.executions], [Some(3030); 3]);

    let policy = gate(&[&["policy"]]);
    let metrics = policy.metrics();
    assert_eq!((metrics.worst_deliveries, metrics.dead_lettered), (Some(10), Some(1)));

    let crash = gate(&[&["crash", "--set", "CRASH_MESSAGES=500"]]);
    assert_eq!(crash.phases[0].faults[0].backlog, 500);
    assert_eq!(crash.metrics().settled, Some(500));
}

#[test]
fn on_artemis() {
    passes_every_gate("artemis");
}

#[test]
#[ignore = "needs --all"]
fn on_rabbitmq() {
    passes_every_gate("rabbitmq");
}

#[test]
#[ignore = "needs --all"]
fn on_activemq() {
    passes_every_gate("activemq");
}

#[test]
#[ignore = "needs --all"]
fn on_pulsar() {
    passes_every_gate("pulsar");
}

#[test]
#[ignore = "needs --all"]
fn on_nats() {
    passes_every_gate("nats");
}

#[test]
fn a_pause_longer_than_the_connections_live_loses_nothing() {
    let long = ["s14", "--set", "STORM_HEARTBEAT=3s", "--set", "STORM_FREEZE=12s"];
    let run = Sandbox::shared().gate(&[&long[..], &SMOKE].concat(), 0);
    let thawed = &run.phases[1].metrics;
    assert_eq!((thawed.settled, thawed.lost), (Some(110), Some(0)));
}

#[test]
fn a_saved_run_is_judged_as_the_live_one_was() {
    let sandbox = Sandbox::shared();
    for (arguments, code) in
        [([&["storm"], &SMOKE[..]].concat(), 0), (vec!["incidents/stale-ack"], 1)]
    {
        let run = sandbox.gate(&arguments, code);
        let saved = run.folder.join("report.json");
        let live = fs::read_to_string(&saved).unwrap();
        fs::remove_file(&saved).unwrap();
        sandbox.run(&["report", run.folder.to_str().unwrap()]).exits(code);
        assert_eq!(fs::read_to_string(&saved).unwrap(), live);
    }
}

#[test]
fn a_leftover_variable_cannot_pose_as_the_full_gate() {
    let sandbox = Sandbox::shared();
    let mut command = sandbox.command(&["run", "storm", "--set", "STORM_WAVE_SIZE=3"]);
    command.env("STORM_WAVES", "2").env("STORM_WAVE_SIZE", "50");
    let text = Finished::of(&mut command).exits(0).stdout;
    assert!(text.contains("8 messages") && text.contains("STORM_WAVES=2"), "{text}");

    let json = Finished::of(command.arg("--json")).exits(0).stdout;
    let report: ackcheck::report::Report = serde_json::from_str(&json).unwrap();
    let sources: Vec<_> = report.params.iter().take(3).map(|param| param.source).collect();
    assert_eq!(sources, [ParamSource::Environment, ParamSource::Set, ParamSource::File]);
    assert_eq!((report.verdict, report.messages), (Verdict::Pass, Some(8)));
}

#[test]
fn a_run_does_not_overwrite_another() {
    let sandbox = Sandbox::shared();
    let run = sandbox.gate(&[&["storm"], &SMOKE[..]].concat(), 0);
    let history = || fs::read(run.folder.join("history.jsonl.zst")).unwrap();
    let before = history();
    sandbox.run(&["run", "storm", "--out", run.folder.to_str().unwrap()]).exits(2);
    assert_eq!(history(), before);
}
