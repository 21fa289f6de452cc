//! Pure: a ledger goes in, findings come out.

mod accounting;
mod bound;
mod counters;
mod drain;
mod invariant;
mod judge;
mod merge;
mod outages;
mod policy;
mod producer;
#[cfg(test)]
pub(crate) mod story;
#[cfg(test)]
mod tests;

pub use judge::{Judge, StepResult};
pub use policy::describe as describe_policy;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ledger::{Ledger, PhaseSummary},
    model::check::{Check, Verdict},
};

/// What was measured, against what, and which messages show it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// The check's key in a scenario; `drain`, `fault` or `action` for what steps find themselves.
    pub check: String,
    pub title: String,
    pub verdict: Verdict,
    /// The phase it is about.
    pub phase: Option<String>,
    pub measured: String,
    pub bound: Option<String>,
    /// Sentences that lead from the number towards a cause.
    pub details: Vec<String>,
    /// A few of the offending messages, by name.
    pub messages: Vec<String>,
}

impl Finding {
    fn new(check: &str, title: &str, verdict: Verdict, measured: impl Into<String>) -> Self {
        Self {
            check: check.to_owned(),
            title: title.to_owned(),
            verdict,
            phase: None,
            measured: measured.into(),
            bound: None,
            details: Vec::new(),
            messages: Vec::new(),
        }
    }

    fn of(check: &Check, verdict: Verdict, measured: impl Into<String>) -> Self {
        Self::new(check.name(), check.title(), verdict, measured)
    }

    /// Lowers the verdict to at best this one, and says why.
    fn worsen(&mut self, verdict: Verdict, why: impl Into<String>) {
        self.verdict = self.verdict.max(verdict);
        self.details.push(why.into());
    }

    /// Ties the finding to a phase. It cannot pass on one that lacks evidence.
    fn about(mut self, phase: &PhaseSummary) -> Self {
        self.phase = Some(phase.name.clone());
        if let Some(why) = &phase.audit.unfinished {
            self.worsen(Verdict::Inconclusive, format!("The audit did not finish: {why}."));
        } else if phase.metrics.expected == Some(0) {
            self.worsen(Verdict::Inconclusive, "No message reached the broker.");
        }
        self
    }
}

/// Judges one check. Those about a phase look at the last one closed.
pub fn evaluate(check: &Check, ledger: &Ledger) -> Finding {
    evaluate_on(check, ledger.closed.last(), ledger)
}

fn evaluate_on(check: &Check, phase: Option<&PhaseSummary>, ledger: &Ledger) -> Finding {
    match (check, phase) {
        (Check::Policy(demand), _) => policy::in_force(check, demand, ledger),
        (Check::QueuesEmpty, _) => counters::empty(check, ledger),
        (_, None) => Finding::of(check, Verdict::Inconclusive, "no phase has been drained"),
        (Check::Bound(limit), Some(phase)) => {
            bound::judge(check, limit, phase, ledger).about(phase)
        }
        (Check::Accounting, Some(phase)) => accounting::complete(check, phase).about(phase),
        (Check::Counters, Some(phase)) => counters::agree(check, phase).about(phase),
    }
}
