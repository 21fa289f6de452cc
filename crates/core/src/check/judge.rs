//! Folds a history into step results. The live run and `ackcheck report` both use it.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Finding, drain, evaluate, invariant::Breaches};
use crate::{
    ledger::{Inconsistent, Ledger},
    model::{
        check::{Check, Verdict},
        event::{Event, Record, RunEnd},
        run::RunInfo,
    },
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepResult {
    pub id: String,
    pub name: String,
    /// A step that did not finish is inconclusive, unless it had already failed.
    pub verdict: Verdict,
    /// `null` if it did not finish.
    pub seconds: Option<f64>,
    pub findings: Vec<Finding>,
}

/// What a finding rests on, which decides how those of several shards are merged.
pub(super) enum Basis {
    /// What only one shard can see. The worst of them stands.
    Shard,
    /// The accounts of this phase. It is judged again on their sum.
    Accounts(Check, usize),
    /// The same for all that the drain of this phase finds.
    Drain(usize),
}

pub struct Judge {
    pub ledger: Ledger,
    /// Every step of the plan, reached or not.
    pub steps: Vec<StepResult>,
    pub end: Option<RunEnd>,
    /// Why the history cannot be trusted to be whole.
    pub damage: Option<String>,
    finished_steps: usize,
    step_started_us: Option<u64>,
    /// Actions that failed since the last audit, as a step and a finding.
    unaudited_failures: Vec<(usize, usize)>,
    breaches: Breaches,
    /// Each with its step, and the first of that step's findings that rests on it.
    pub(super) bases: Vec<(usize, usize, Basis)>,
}

impl Judge {
    pub fn new(info: Arc<RunInfo>) -> Result<Self, String> {
        let steps = info.steps.iter().map(|step| StepResult {
            id: step.id.clone(),
            name: step.name.clone(),
            verdict: Verdict::Inconclusive,
            seconds: None,
            findings: Vec::new(),
        });
        let steps = steps.collect();
        let ledger = Ledger::new(info)?;
        Ok(Self {
            ledger,
            steps,
            end: None,
            damage: None,
            finished_steps: 0,
            step_started_us: None,
            unaudited_failures: Vec::new(),
            breaches: Breaches::default(),
            bases: Vec::new(),
        })
    }

    /// An event that does not fit marks the history as damaged, and is otherwise ignored.
    pub fn apply(&mut self, record: &Record) {
        if let Err(why) = self.ledger.apply(record).and_then(|()| self.follow_steps(&record.1)) {
            self.damage.get_or_insert_with(|| why.to_string());
        }
    }

    fn follow_steps(&mut self, event: &Event) -> Result<(), Inconsistent> {
        if self.end.is_some() {
            return Err(Inconsistent("a second run"));
        }
        let findings = match event {
            Event::StepStarted => {
                self.step_started_us = Some(self.ledger.now_us);
                return Ok(());
            }
            Event::StepEnded => return self.end_step(),
            Event::Ended(end) => {
                if matches!(end, RunEnd::Aborted(_)) {
                    self.withdraw_unaudited_failures();
                }
                self.end = Some(end.clone());
                return Ok(());
            }
            Event::Observed { verdict, text } => vec![Finding::new("action", "", *verdict, text)],
            Event::Checked(check) => vec![evaluate(check, &self.ledger)],
            Event::InvariantRead(reading) => {
                Vec::from_iter(self.breaches.judge(reading, self.ledger.closed.last()))
            }
            Event::PhaseClosed(_) | Event::PhaseSkipped(_) => {
                self.unaudited_failures.clear();
                let index = self.ledger.closed.len() - 1;
                drain::findings(&self.ledger.info.phases[index], &self.ledger.closed[index])
            }
            _ => return Ok(()),
        };
        let step = self.steps.get_mut(self.finished_steps).ok_or(Inconsistent("a step"))?;
        if matches!(event, Event::Observed { verdict: Verdict::Fail, .. }) {
            self.unaudited_failures.push((self.finished_steps, step.findings.len()));
        }
        let basis = match (event, self.ledger.closed.len().checked_sub(1)) {
            (Event::PhaseClosed(_), Some(phase)) => Basis::Drain(phase),
            (Event::Checked(check), Some(phase))
                if matches!(**check, Check::Bound(_) | Check::Accounting) =>
            {
                Basis::Accounts((**check).clone(), phase)
            }
            _ => Basis::Shard,
        };
        if !findings.is_empty() {
            self.bases.push((self.finished_steps, step.findings.len(), basis));
        }
        step.verdict =
            findings.iter().map(|finding| finding.verdict).fold(step.verdict, Verdict::max);
        step.findings.extend(findings);
        Ok(())
    }

    /// The environment can fail some time before that ends the run, so only an audit that finished
    /// shows that it was sound until then.
    fn withdraw_unaudited_failures(&mut self) {
        for (step, finding) in self.unaudited_failures.drain(..) {
            let step = &mut self.steps[step];
            step.findings[finding].verdict = Verdict::Inconclusive;
            let verdicts = step.findings.iter().map(|finding| finding.verdict);
            step.verdict = verdicts.fold(Verdict::Inconclusive, Verdict::max);
        }
    }

    fn end_step(&mut self) -> Result<(), Inconsistent> {
        let started_us = self.step_started_us.take().ok_or(Inconsistent("a step"))?;
        let step = self.steps.get_mut(self.finished_steps).ok_or(Inconsistent("a step"))?;
        step.seconds = Some((self.ledger.now_us - started_us) as f64 / 1e6);
        let verdicts = step.findings.iter().map(|finding| finding.verdict);
        step.verdict = verdicts.max().unwrap_or(Verdict::Inconclusive);
        self.finished_steps += 1;
        Ok(())
    }

    /// A pass needs a whole history of a run that completed every step and every phase.
    pub fn verdict(&self) -> Verdict {
        let phases = self.ledger.closed.len();
        let whole = self.end == Some(RunEnd::Completed)
            && self.damage.is_none()
            && phases > 0
            && phases == self.ledger.info.phases.len()
            // No drain has asked whether a later fault hit anything.
            && self.ledger.faults.iter().all(|fault| fault.phase < phases);
        let best = if whole { Verdict::Pass } else { Verdict::Inconclusive };
        self.steps.iter().map(|step| step.verdict).fold(best, Verdict::max)
    }
}
