//! `ackcheck run` as a process: what it runs against, and how it ends when things go wrong.

mod cluster;
mod config;
mod environment;
mod first_command;
pub mod live;
mod own;
mod signals;

use std::{fs, process::Command};

use ackcheck::{
    broker::{Endpoint, driver_for},
    host::{self, Runtime},
};
use serde_json::Value;

use self::live::{Live, eventually};
use crate::{
    host::{PATIENCE, is_silent},
    support::{self, Finished, Sandbox},
};

const S14: &str = include_str!("../../../scenarios/s14.yaml");
/// A fault this long ends only when the run is made to end.
const ENDLESS_FREEZE: [&str; 2] = ["--set", "STORM_FREEZE=20min"];

/// s14, or a copy of it, with 110 messages a storm.
fn smoke(sandbox: &Sandbox, scenario: &str, out: &str, options: &[&str]) -> Command {
    let mut command = sandbox.command(&["run", scenario, "--out", out]);
    command.envs([("STORM_WAVES", "10"), ("STORM_WAVE_SIZE", "10"), ("STORM_FREEZE", "500ms")]);
    command.args(options);
    command
}

/// Writes `own.yaml`: a scenario with a `broker` of its own.
fn write_own(sandbox: &Sandbox, broker: &str, scenario: &str) {
    fs::write(sandbox.path().join("own.yaml"), format!("broker: {broker}\n{scenario}")).unwrap();
}

/// Later runs adopt it.
fn up(sandbox: &Sandbox, runtime: Runtime) -> Endpoint {
    let up = sandbox.run(&["broker", "up", "--runtime", &runtime.to_string()]).exits(0);
    Endpoint::parse(up.stdout.trim()).unwrap()
}

fn report(sandbox: &Sandbox, out: &str) -> Value {
    serde_json::from_slice(&fs::read(sandbox.path().join(out).join("report.json")).unwrap())
        .unwrap()
}

/// Neither the report of a run that was cut short nor its history may say pass.
#[track_caller]
fn assert_no_pass(sandbox: &Sandbox, out: &str) {
    if sandbox.path().join(out).join("report.json").exists() {
        assert_eq!(report(sandbox, out)["verdict"], "inconclusive");
    }
    sandbox.run(&["report", out]).exits(3);
}

async fn queues_left(sandbox: &Sandbox, out: &str, endpoint: &Endpoint) -> usize {
    let (report, driver) = (report(sandbox, out), driver_for(endpoint).unwrap());
    let mut left = 0;
    for route in report["routes"].as_array().unwrap() {
        let exists = driver.exists(route["queue"].as_str().unwrap()).await;
        left += usize::from(exists.unwrap().unwrap());
    }
    left
}

/// Returns once a fault is in the journal, and the broker has fallen silent.
async fn fault_lands(sandbox: &Sandbox, endpoint: &Endpoint) {
    let is_fault = |json: String| json.starts_with(r#"{"thaw"#) || json.starts_with(r#"{"start"#);
    let journalled = || {
        let entries = fs::read_dir(sandbox.path().join("home/journal")).into_iter().flatten();
        entries.flatten().filter_map(|entry| fs::read_to_string(entry.path()).ok()).any(is_fault)
    };
    eventually("the fault lands", async || journalled() && is_silent(endpoint).await).await;
}

trait Says {
    fn says(self, words: &[&str]) -> Self;
}

impl Says for Finished {
    #[track_caller]
    fn says(self, words: &[&str]) -> Self {
        for word in words {
            assert!(self.stderr.contains(word), "{word:?} is not in:\n{}", self.stderr);
        }
        self
    }
}
