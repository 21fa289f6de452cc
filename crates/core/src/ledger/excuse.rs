//! Why a repeat was not the worker's doing, and the count of what each such reason accounts for.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Ledger, phase::keep_sample};
use crate::model::{
    event::{FaultId, Impact, LinkEnd, LinkId},
    identity::{MessageId, RouteId},
    metric::Metric,
};

/// What made a message come again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Excuse {
    Fault(FaultId),
    /// A crash that the scenario scripted into a worker.
    Crash,
    /// An attempt that the scenario made fail.
    Failure,
    /// A publish that the broker refused or left unanswered, under no fault.
    NoAnswer,
    /// A group's member fetched again what it had not committed. It excuses no work.
    Refetch,
}

/// The licence for one repeat of one copy. Whatever follows from that repeat inherits it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mark {
    pub excuse: Excuse,
    /// It is void if this connection lives to say goodbye, since then nothing broke it.
    pub unless_closed: Option<LinkId>,
}

impl Mark {
    pub fn of(excuse: Excuse) -> Self {
        Self { excuse, unless_closed: None }
    }
}

/// What a mark can account for.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Delivery,
    Execution,
    Duplicate,
    FailedAck,
    Abandoned,
    DeadLetter,
}

/// By [`Outcome`]: how many, and a few of the messages.
pub(super) type Outcomes = [(u64, Vec<MessageId>); 6];

/// The repeats that one fault, or another excuse, accounts for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExcuseSummary {
    /// A fault's description, or what else it was.
    pub cause: String,
    /// Its position in the phase's `faults`; `null` if it is no fault.
    pub fault: Option<usize>,
    pub deliveries: u64,
    pub executions: u64,
    /// Those of the deliveries that came on the same live subscription as before.
    pub duplicates: u64,
    /// Acks that it overtook or dropped.
    pub failed_acks: u64,
    /// Copies that such an ack left on the queue.
    pub abandoned: u64,
    /// Messages that it sent to the dead letters, by failing them or by using up their attempts.
    #[serde(default)]
    pub dead_letters: u64,
    /// It drops acks on purpose, so those count as lost.
    pub drops_acks: bool,
    /// A few of the messages.
    pub messages: Vec<String>,
}

impl Ledger {
    /// Counts a repeat or a failed ack, under its mark if it has one.
    pub(super) fn count(
        &mut self,
        outcome: Outcome,
        route: RouteId,
        message: MessageId,
        mark: Option<Mark>,
    ) {
        let Some(mark) = mark else { return self.blame(outcome, route, 1, &[message]) };
        let (count, samples) =
            &mut self.phase.excused.entry((mark, route)).or_default()[outcome as usize];
        *count += 1;
        keep_sample(samples, message);
    }

    fn blame(&mut self, outcome: Outcome, route: RouteId, count: u64, messages: &[MessageId]) {
        let tally = &mut self.phase.routes[route];
        let (total, metric) = match outcome {
            Outcome::Delivery => (&mut tally.unexcused_deliveries, Metric::UnexcusedDeliveries),
            Outcome::Execution => (&mut tally.unexcused_executions, Metric::UnexcusedExecutions),
            Outcome::FailedAck => (&mut tally.acks_undone, Metric::SettlementsLost),
            Outcome::Duplicate | Outcome::Abandoned | Outcome::DeadLetter => return,
        };
        *total += count;
        messages.iter().for_each(|&message| self.accuse(metric, message));
    }

    /// Names a message behind a metric that should be zero.
    pub(super) fn accuse(&mut self, metric: Metric, message: MessageId) {
        self.phase.sample(metric, message);
        let what = match metric {
            _ if self.info.gate.is_none() => return,
            Metric::UnexcusedExecutions => "was worked again, and no fault accounts for that",
            Metric::SettlementsLost => "had an ack that the broker never applied",
            _ => return,
        };
        self.phase.blamed.entry(message).or_insert(what);
    }

    pub(super) fn drops_acks(&self, excuse: Excuse) -> bool {
        matches!(excuse, Excuse::Fault(id) if self.faults[id].info.impact == Impact::DropsAcks)
    }

    /// Notes that a fault or a crash has put this many of a route's copies in doubt.
    pub(super) fn note_doubt(&mut self, excuse: Excuse, route: RouteId, copies: u64) {
        let total = match excuse {
            _ if self.drops_acks(excuse) => return,
            Excuse::Fault(id) => &mut self.faults[id].marked,
            Excuse::Crash => &mut self.phase.marked_by_crashes,
            Excuse::Failure | Excuse::NoAnswer | Excuse::Refetch => return,
        };
        *total = total.saturating_add(copies.saturating_mul(self.family_sizes[route]));
    }

    /// Withdraws the marks that proved void, and sums up the others.
    pub(super) fn conclude_excuses(&mut self) -> Vec<ExcuseSummary> {
        let mut by_excuse = BTreeMap::<Excuse, Outcomes>::new();
        for ((mark, route), outcomes) in std::mem::take(&mut self.phase.excused) {
            let end = mark.unless_closed.map(|link| &self.registry.links[link as usize].ended);
            let failed_acks = outcomes[Outcome::FailedAck as usize].0;
            if matches!(end, Some(Some((_, LinkEnd::Closed)))) {
                self.phase.routes[route].acks_interrupted -= failed_acks;
                for outcome in [Outcome::Delivery, Outcome::Execution, Outcome::FailedAck] {
                    let (count, messages) = &outcomes[outcome as usize];
                    self.blame(outcome, route, *count, messages);
                }
                continue;
            }
            self.note_doubt(mark.excuse, route, failed_acks);
            if !self.drops_acks(mark.excuse) {
                for &message in &outcomes[Outcome::FailedAck as usize].1 {
                    self.phase.sample(Metric::SettlementsInterrupted, message);
                }
            }
            for (sum, part) in by_excuse.entry(mark.excuse).or_default().iter_mut().zip(outcomes) {
                sum.0 += part.0;
                part.1.into_iter().for_each(|message| keep_sample(&mut sum.1, message));
            }
        }
        by_excuse.into_iter().map(|(excuse, outcomes)| self.summarise(excuse, &outcomes)).collect()
    }

    fn summarise(&mut self, excuse: Excuse, outcomes: &Outcomes) -> ExcuseSummary {
        let first_fault = self.faults.partition_point(|fault| fault.phase < self.closed.len());
        let (cause, fault) = match excuse {
            Excuse::Fault(id) => (&*self.faults[id].info.description, id.checked_sub(first_fault)),
            Excuse::Crash => ("a scripted crash", None),
            Excuse::Failure => ("an injected failure", None),
            Excuse::Refetch => ("a fetch of what was not yet committed", None),
            Excuse::NoAnswer => ("a publish that was refused or left unanswered", None),
        };
        let mut messages = Vec::new();
        let samples = outcomes.iter().flat_map(|(_, samples)| samples);
        samples.for_each(|&message| keep_sample(&mut messages, message));
        let [deliveries, executions, duplicates, failed_acks, abandoned, dead_letters] =
            outcomes.each_ref().map(|(count, _)| *count);
        let summary = ExcuseSummary {
            cause: cause.to_owned(),
            fault,
            deliveries,
            executions,
            duplicates,
            failed_acks,
            abandoned,
            dead_letters,
            drops_acks: self.drops_acks(excuse),
            messages: messages.into_iter().map(|id| self.lineage.name(id)).collect(),
        };
        for (outcome, metric) in [
            (Outcome::Delivery, Metric::ExcusedDeliveries),
            (Outcome::Execution, Metric::ExcusedExecutions),
        ] {
            outcomes[outcome as usize].1.iter().for_each(|&id| self.phase.sample(metric, id));
        }
        summary
    }
}
