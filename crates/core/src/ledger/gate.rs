//! What the ledger keeps for the gate: the trace, and what became of the messages at each point.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Applied, Inconsistent, Ledger, Life, State};
use crate::model::{
    event::{AuditEnd, EffectId, FaultId},
    gate::PRODUCER,
    identity::{MessageId, RouteId},
};

/// The steps that a handler took with one message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trace {
    /// Whose handler it is, where the gate breaks several routes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
    /// The step whose failure led here; `null` for the path of success.
    pub after_failure_of: Option<String>,
    pub steps: Vec<String>,
}

impl Trace {
    /// "delivered → http POST /charge → ack".
    pub fn drawn(&self) -> String {
        let first = if self.route.as_deref() == Some(PRODUCER) { "submitted" } else { "delivered" };
        let start =
            self.after_failure_of.as_ref().map_or(first.to_owned(), |it| format!("{it} fails"));
        let start = self.route.as_ref().map_or(start.clone(), |route| format!("{route}: {start}"));
        let end =
            self.steps.is_empty().then(|| "nothing more, until it is delivered again".to_owned());
        Vec::from_iter([start].into_iter().chain(self.steps.iter().cloned()).chain(end)).join(" → ")
    }
}

impl Ledger {
    pub(super) fn fault_tried(&mut self, fault: FaultId, messages: Range<MessageId>) -> Applied {
        if messages.end > self.lineage.total() {
            return Err(Inconsistent("a message"));
        }
        self.faults.get_mut(fault).ok_or(Inconsistent("a fault"))?.messages = messages;
        Ok(())
    }

    pub(super) fn phase_skipped(&mut self, why: &str) -> Applied {
        self.phase.skipped = Some(why.to_owned());
        self.close_phase(&AuditEnd { unfinished: None, read_dead_letters: true })
    }

    /// An effect that every message of the gate's first phase had is part of the work, so a later
    /// message that lacks it is only half done.
    pub(super) fn compare_effects(&mut self) {
        let info = self.info.clone();
        info.gate.iter().flat_map(|gate| gate.routes()).for_each(|it| self.compare_effects_on(it));
    }

    fn compare_effects_on(&mut self, route: RouteId) {
        let own = self.planned().filter(|(it, _)| *it == route).flat_map(|(_, ids)| ids);
        let worked = Vec::from_iter(
            own.filter(|&id| self.lives.get(id).is_some_and(|it| it.executions > 0)),
        );
        let effects = &self.phase.effects;
        let has = |message, effect: EffectId| effects.contains_key(&(message, effect));
        let Some(usual) = self.usual_effects.get(&route) else {
            let of_first = effects.keys().filter(|(message, _)| Some(message) == worked.first());
            let all = of_first
                .map(|&(_, effect)| effect)
                .filter(|&it| worked.iter().all(|&id| has(id, it)));
            // A handler that has only one may well choose it by the message.
            let all = Vec::from_iter(all);
            let usual = if all.len() > 1 { all } else { Vec::new() };
            self.usual_effects.extend((!worked.is_empty()).then_some((route, usual)));
            return;
        };
        for &message in worked.iter().filter(|&&id| !usual.iter().all(|&it| has(id, it))) {
            self.lives.life(message).into_iter().for_each(|life| life.set(Life::HALF_DONE));
        }
    }

    /// What went wrong with the first of these messages, or of their descendants, that anything did.
    pub(super) fn harm_to(&self, messages: Range<MessageId>) -> Option<String> {
        let children = messages.clone().flat_map(|id| self.lineage.children(id));
        let children = children.flat_map(|id| self.lineage.line(id));
        let harm = |id: MessageId| {
            let (life, route) = (self.lives.get(id)?, &self.info.routes[self.lineage.route(id)]);
            let is_lost = life.is_surely_lost(route.evidence);
            Some(match life.state()? {
                State::Abandoned if self.phase.parked.contains_key(&id) => return None,
                State::Abandoned => (1, "was left on the queue"),
                _ if is_lost && life.is(Life::HALF_DONE) => {
                    (0, "was acked with only part of its work done")
                }
                _ if is_lost && life.is(Life::ACK_ISSUED) && life.executions == 0 => {
                    (0, "was acked and never worked")
                }
                _ if is_lost && self.is_submitted(id) && life.deliveries == 0 => {
                    (0, "was promised and never arrived")
                }
                _ if is_lost => (0, "was lost"),
                _ if route.forbids_repeats && life.executions > 1 => (2, "was worked twice"),
                _ => (3, *self.phase.blamed.get(&id)?),
            })
        };
        let all = messages.chain(children).filter_map(|id| Some((harm(id)?, id)));
        let ((_, what), id) = all.min_by_key(|&((rank, _), id)| (rank, id))?;
        Some(format!("{} {what}", self.lineage.name(id)))
    }
}
