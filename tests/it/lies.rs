//! A proxy in front of a real broker wrongs some messages and hides it. The gate counts them exactly.

use std::fs;

use ackcheck::broker::shipped;
use serde_json::Value;

use crate::support::{
    self, Sandbox,
    liar::{Liar, Lies},
    on_brokers,
};

on_brokers!(
    [artemis, rabbitmq, pulsar, redis, nats],
    [
        with_no_lie_to_tell_the_gate_passes,
        swallowed_sends_with_forged_receipts_are_lost,
        swallowed_acks_with_forged_receipts_are_lost_settlements,
        duplicated_sends_fail_the_step_on_repeated_work,
        a_duplicate_does_not_cancel_a_loss,
        an_altered_body_is_corrupt_and_fails_the_accounting
    ]
);

/// The first storm of s14, with its checks. The second would need leave to pause the broker.
fn s14_without_the_freeze() -> &'static str {
    let whole = include_str!("../../scenarios/s14.yaml");
    &whole[..whole.rfind("\n  - group:").unwrap()]
}

struct Outcome {
    broker: String,
    report: Value,
}

impl Outcome {
    #[track_caller]
    fn counts(&self, expected: &[(&str, u64)]) -> &Self {
        let metrics = &self.report["phases"][0]["metrics"];
        for (metric, count) in expected {
            assert_eq!(metrics[metric], *count, "{metric} on {}: {metrics}", self.broker);
        }
        self
    }

    #[track_caller]
    fn steps(&self, verdict: &str, numbers: &[usize]) -> &Self {
        for number in numbers {
            let step = &self.report["steps"][number - 1];
            assert_eq!(step["id"], format!("s14.{number}"));
            assert_eq!(step["verdict"], verdict, "on {}: {step}", self.broker);
        }
        self
    }

    #[track_caller]
    fn blames(&self, kinds: &[&str]) {
        let causes = &self.report["causes"];
        let found = causes.as_array().unwrap().iter().map(|cause| cause["kind"].as_str().unwrap());
        assert_eq!(Vec::from_iter(found), kinds, "on {}: {causes}", self.broker);
    }
}

fn run_behind_a_liar(broker: &str, lies: Lies) -> Outcome {
    let shared = support::broker(broker);
    let broker = &shared.endpoint;
    let (sandbox, liar) = (Sandbox::shared(), Liar::start(broker, "sink", lies));
    fs::write(sandbox.path().join("s14.yaml"), s14_without_the_freeze()).unwrap();
    let url = liar.endpoint.url_with_password();
    let mut arguments = vec!["run", "s14.yaml", "--url", &url, "--out", "run", "--json"];
    arguments.extend(["--set", "STORM_WAVES=10", "--set", "STORM_WAVE_SIZE=10"]);
    arguments.extend(broker.admin_url.iter().flat_map(|url| ["--admin-url", url.as_str()]));
    let finished = sandbox.run(&arguments).exits(i32::from(lies != Lies::default()));
    assert_eq!(liar.untold(), Lies::default(), "on {broker}");
    let report = serde_json::from_str(&finished.stdout).unwrap();
    let outcome = Outcome { broker: broker.to_string(), report };
    outcome.counts(&[("expected", 110)]);
    outcome
}

fn with_no_lie_to_tell_the_gate_passes(broker: &str) {
    let outcome = run_behind_a_liar(broker, Lies::default());
    outcome.counts(&[("settled", 110), ("deliveries", 110)]).blames(&[]);
}

fn swallowed_sends_with_forged_receipts_are_lost(broker: &str) {
    let outcome = run_behind_a_liar(broker, Lies { lost_publishes: 7, ..Lies::default() });
    outcome.counts(&[("lost", 7), ("settled", 103), ("settlements_lost", 0)]);
    outcome.steps("fail", &[6, 7]).steps("pass", &[8, 9, 10]).blames(&["vanished"]);
}

fn swallowed_acks_with_forged_receipts_are_lost_settlements(broker: &str) {
    let outcome = run_behind_a_liar(broker, Lies { lost_acks: 5, ..Lies::default() });
    outcome.counts(&[("settlements_lost", 5), ("lost", 0)]).steps("fail", &[10]);
    // A timer or a claim may bring some back before the audit finds them.
    let back = outcome.report["phases"][0]["metrics"]["repeated_deliveries"].as_u64().unwrap();
    outcome.counts(&[("abandoned", 5 - back), ("settled", 105 + back)]);
    if back == 0 || (shipped::find(broker).unwrap().capabilities)().lease.is_connection() {
        outcome.steps("fail", &[6, 7]).steps("pass", &[8, 9]).blames(&["acks_not_applied"]);
    }
}

fn duplicated_sends_fail_the_step_on_repeated_work(broker: &str) {
    let outcome = run_behind_a_liar(broker, Lies { duplicated_publishes: 3, ..Lies::default() });
    outcome.counts(&[("repeated_executions", 3), ("settled", 110), ("settlements_lost", 0)]);
    outcome.steps("fail", &[8]).steps("pass", &[6, 7, 10]).blames(&["duplicated"]);
}

fn a_duplicate_does_not_cancel_a_loss(broker: &str) {
    let lies = Lies { lost_publishes: 4, duplicated_publishes: 4, ..Lies::default() };
    let outcome = run_behind_a_liar(broker, lies);
    // Every total is that of a clean run.
    outcome.counts(&[("deliveries", 110), ("executions", 110)]);
    outcome.counts(&[("lost", 4), ("repeated_executions", 4)]).steps("fail", &[6, 7, 8]);
    outcome.blames(&["vanished", "duplicated"]);
}

fn an_altered_body_is_corrupt_and_fails_the_accounting(broker: &str) {
    let outcome = run_behind_a_liar(broker, Lies { altered_bodies: 2, ..Lies::default() });
    outcome.counts(&[("corrupt", 2), ("lost", 0)]);
    outcome.steps("fail", &[6]).steps("pass", &[8, 9, 10]).blames(&["body_altered"]);
}
