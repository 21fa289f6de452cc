//! The user's own worker under the gate.

mod compose;
mod declared;
mod defects;
mod evidence;
pub mod examples;
mod gate;
mod handlers;
mod invariants;
mod jms;
mod outage;
mod queues;
mod repeats;
mod retries;
mod services;
mod setup;
mod tls;
mod unreadable;
mod unruly;

use std::{fs, path::Path};

use ackcheck::model::check::Verdict;

use crate::support::{Finished, Ran, Sandbox};

/// Runs `worker.sh`, which a [`sandbox`] holds.
const WORKER: &str = "bash worker.sh";
const NO_FAULT: &str = "wait: 0s";
const KILLS: &str = "fault: { kill: work, for: 0s, when: { delivered: 25% }, repeat: 3 }";
/// For a run that must stall. One that must not is given much longer.
const SHORT_STALL: [&str; 2] = ["--set", "STALL=4s"];

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::shared();
    fs::write(sandbox.path().join("worker.sh"), include_str!("worker.sh")).unwrap();
    sandbox
}

/// One phase of 40 messages on the route `work`, whose keys are given in YAML's flow style.
fn scenario(route: &str, fault: &str) -> String {
    format!(
        r#"
params: {{ STALL: 60s }}
routes:
  work: {{ {route} }}
steps:
  - start_workers
  - {fault}
  - publish: {{ to: work, count: 40, rate: 200/s }}
  - drain: {{ stall: "${{STALL}}" }}
  - check: {{ accounting: complete, settlements_lost: 0, repeated_executions: "<= in_flight" }}
"#
    )
}

#[track_caller]
fn gate(route: &str, fault: &str, command: &str, code: i32) -> Ran {
    let stall: &[&str] = if code == 0 { &[] } else { &SHORT_STALL };
    sandbox().gate_of(&scenario(route, fault), &[&["--worker", command], stall].concat(), code)
}

/// `worker.sh` with this `WORK`, as a command.
fn working(work: &str) -> String {
    format!("WORK={} {WORKER}", shlex::try_quote(work).unwrap())
}

/// A run that ends before its verdict, with what it says on stderr.
#[track_caller]
fn refused(sandbox: &Sandbox, route: &str, arguments: &[&str], words: &[&str]) -> Finished {
    let text = format!("name: test{}", scenario(route, NO_FAULT));
    fs::write(sandbox.path().join("test.yaml"), text).unwrap();
    let finished = sandbox.run(&[&["run", "test.yaml"], arguments].concat()).exits(4);
    for word in words {
        assert!(finished.stderr.contains(word), "{word:?} is not in:\n{}", finished.stderr);
    }
    finished
}

/// The messages that a failed check names.
#[track_caller]
fn blamed<'a>(run: &'a Ran, check: &str) -> &'a [String] {
    let found = run.findings().find(|it| it.check == check && it.verdict == Verdict::Fail);
    &found.unwrap_or_else(|| panic!("{check} did not fail:\n{}", run.stdout)).messages
}

fn log_of(folder: &Path) -> String {
    String::from_utf8_lossy(&fs::read(folder.join("worker-0-work-1.log")).unwrap()).into_owned()
}
