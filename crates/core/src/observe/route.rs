//! What the observers of one route share.

use std::sync::{Arc, Mutex, MutexGuard};

use super::{EvidenceIndex, Failure, Ids, Probe};
use crate::{
    broker::ClientNames,
    model::{
        event::Lease,
        identity::{Lineage, MessageId, RouteId},
        run::Fanout,
    },
    sync::lock,
};

/// Tells one result from another. It holds `RUN.NUMBER`.
pub const LABEL_HEADER: &str = "ackcheck_output";

/// Where a route's work shows, and so whether a hold can keep it from finishing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    /// In publishes, which pass the tap.
    Publishes,
    /// In calls, which the stub answers.
    Calls,
    /// Somewhere that it cannot be held, if anywhere.
    Elsewhere,
}

/// A route of the user's, as its observers need to know it.
pub struct ObservedRoute {
    pub id: RouteId,
    pub run: String,
    pub input: Arc<str>,
    pub output: Arc<str>,
    /// What a client names to publish to each of those.
    pub to_input: Arc<str>,
    pub to_output: Arc<str>,
    pub names: ClientNames,
    /// The user's own dead-letter queue, if the scenario names it.
    pub dead_letters: Option<String>,
    /// How its consumers hold their deliveries, unless their connection says otherwise.
    pub lease: Lease,
    pub fanout: Option<Fanout>,
    pub visibility: Visibility,
    /// What a result must match to count as work.
    pub result_pattern: Option<regex::bytes::Regex>,
    pub lineage: Arc<Lineage>,
    pub ids: Arc<Ids>,
    /// How the broker can refuse a publish that asks for an answer.
    pub refusal: Failure,
    pub index: Mutex<EvidenceIndex>,
    pub probe: Mutex<Probe>,
}

impl ObservedRoute {
    pub fn index(&self) -> MutexGuard<'_, EvidenceIndex> {
        lock(&self.index)
    }

    pub fn probe(&self) -> MutexGuard<'_, Probe> {
        lock(&self.probe)
    }

    /// What an id stands for here.
    pub fn own(&self, id: MessageId) -> MessageId {
        self.lineage.on_route(id, self.id)
    }

    /// Each message that a text names, once.
    pub fn named_in(&self, text: &[u8]) -> Vec<MessageId> {
        let mut named = self.ids.find(text);
        named.iter_mut().for_each(|id| *id = self.own(*id));
        named.sort_unstable();
        named.dedup();
        named
    }

    /// The messages that a text names, of those that this phase has delivered here.
    pub fn delivered_in(&self, text: &[u8]) -> Vec<MessageId> {
        let (mut named, index) = (self.named_in(text), self.index());
        named.retain(|&message| index.latest(message).is_some());
        named
    }

    /// Whether a result with this body can count as work.
    pub fn accepts_result(&self, body: &[u8]) -> bool {
        self.result_pattern.as_ref().is_none_or(|pattern| pattern.is_match(body))
    }

    /// The delivered messages whose work it is to publish these: themselves, or their parents.
    pub(super) fn work_shown_by(&self, named: &[MessageId], body: &[u8]) -> Vec<MessageId> {
        self.delivered_among(if self.accepts_result(body) { named } else { &[] })
    }

    /// Those of these, and of their parents, that the route's workers have been given.
    pub(super) fn delivered_among(&self, named: &[MessageId]) -> Vec<MessageId> {
        let kin = named.iter().flat_map(|&id| [Some(id), self.lineage.parent(id)]).flatten();
        let index = self.index();
        let mut worked = Vec::from_iter(kin.filter(|&message| index.latest(message).is_some()));
        worked.sort_unstable();
        worked.dedup();
        worked
    }

    /// The child that a publish stands for, and its parent if it completes a brood. One that
    /// names only the parent is the next in order.
    pub(super) fn next_child(&self, named: &[MessageId]) -> Option<(MessageId, Option<MessageId>)> {
        let on = |route| named.iter().copied().find(|&id| self.lineage.route(id) == route);
        let child = on(self.fanout?.to);
        let Some(parent) = child.map_or_else(|| on(self.id), |child| self.lineage.parent(child))
        else {
            return Some((child?, None));
        };
        let (brood, mut index) = (self.lineage.children(parent), self.index());
        let Some(published) = index.children_mut(parent) else { return Some((child?, None)) };
        let place = published.checked_rem(brood.len() as u32)?;
        *published += 1;
        let is_last = brood.start + place + 1 == brood.end;
        Some((child.unwrap_or(brood.start + place), is_last.then_some(parent)))
    }

    pub(super) fn take_back_child(&self, child: MessageId) {
        let mut index = self.index();
        if let Some(published) = self.lineage.parent(child).and_then(|it| index.children_mut(it)) {
            *published = published.saturating_sub(1);
        }
    }
}
