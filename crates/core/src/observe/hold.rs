//! Keeps a worker inside its handler, from when a fault's trigger fires until the fault has landed.
//!
//! ```text
//! Free ──trigger──▶ Holding ──aim──▶ Aiming ──an ack passes──▶ Aimed ──the last fault lands──▶ Free
//! ```
//!
//! Where work passes through the harness, work is held and acks go on, so that one which does not
//! wait for its work reaches the broker. Elsewhere only acks can be held, and the moment after one
//! is the best there is: a correct worker has begun its next message, and one that acks first has
//! begun this one.

use std::sync::Arc;

use super::{Observer, Visibility, publish::key};
use crate::{
    broker::decoder::{Fact, Message},
    ledger::EventSink,
    model::{event::LinkId, identity::MessageId},
};

/// How much work a hold lets by while it waits for some that has already been acked.
const MOST_SPARED: u32 = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Free,
    /// The fault is waiting for its turn.
    Holding,
    /// The fault is about to land, and one ack that would be held may pass.
    Aiming,
    Aimed,
}

/// The hold on one replica.
#[derive(Default)]
pub struct Hold {
    state: State,
    /// Work that this hold has let by.
    spared: u32,
    guards: Arc<()>,
}

/// Kept for as long as one frame or call is being held back.
pub struct HoldGuard {
    _count: Arc<()>,
}

impl Hold {
    /// Told whether any fault has fired and not yet landed.
    pub fn follow(&mut self, is_triggered: bool) {
        match (self.state, is_triggered) {
            (_, false) => self.state = State::Free,
            (State::Free, true) => (self.state, self.spared) = (State::Holding, 0),
            (_, true) => {}
        }
    }

    /// What a killed process has written still arrives, so there no ack may overtake its work. A
    /// broken connection loses it, which a worker that acks with no confirm must be seen to suffer.
    pub fn aim(&mut self, visibility: Visibility, is_to_be_killed: bool) {
        let lets_no_ack_by = visibility != Visibility::Elsewhere && is_to_be_killed;
        (self.state, self.spared) = (if lets_no_ack_by { State::Aimed } else { State::Aiming }, 0);
    }

    /// Gives whether an ack was still allowed to pass.
    pub fn stop_aiming(&mut self) -> bool {
        let was_aiming = self.state == State::Aiming;
        if was_aiming {
            self.state = State::Aimed;
        }
        was_aiming
    }

    pub(super) fn ack_passed(&mut self, visibility: Visibility) {
        if visibility == Visibility::Elsewhere {
            self.stop_aiming();
        }
    }

    pub(super) fn is_aimed(&self) -> bool {
        self.state == State::Aimed
    }

    /// Whether a frame or a call is being held back.
    pub fn has_caught(&self) -> bool {
        Arc::strong_count(&self.guards) > 1
    }

    pub fn is_in_handler(&self, visibility: Visibility) -> bool {
        match visibility {
            Visibility::Elsewhere => self.state == State::Aimed,
            Visibility::Publishes | Visibility::Calls => self.has_caught(),
        }
    }

    /// With `holds`, something is being held back for as long as this is kept.
    pub fn guard(&self, holds: bool) -> Option<HoldGuard> {
        holds.then(|| HoldGuard { _count: self.guards.clone() })
    }
}

impl<S: EventSink> Observer<S> {
    /// Whether a frame of the worker's must wait. With `is_dying`, no work at all gets by.
    pub fn holds_frame(
        &mut self,
        link: LinkId,
        facts: &[Fact],
        is_dying: bool,
    ) -> Option<HoldGuard> {
        // A broker that is shutting down waits for its client's reply.
        if self.hold.state == State::Free || self.connection(link).parting.is_some() {
            return None;
        }
        if self.is_producer() {
            return self.holds_publish(facts);
        }
        let mut acks = Vec::new();
        for fact in facts {
            acks.extend(self.covered_by(link, fact).into_iter().map(Some));
            match *fact {
                Fact::Published { message: Message { ref body, .. }, .. }
                | Fact::Script { arguments: ref body }
                    if self.route.visibility == Visibility::Publishes =>
                {
                    let worked = self.route.work_shown_by(&self.route.named_in(body), body);
                    if let Some(guard) = self.holds_work(&worked, is_dying) {
                        return Some(guard);
                    }
                }
                Fact::Settled { delivery, transaction: None, .. } | Fact::MayAck { delivery } => {
                    acks.push(self.message_of(link, delivery))
                }
                Fact::AckedByName(_) => acks.push(None),
                Fact::Commit { transaction, .. } => {
                    let pending = self.transactions.get(&key(link, transaction));
                    let settlements = pending.into_iter().flat_map(|it| &it.settlements);
                    acks.extend(
                        settlements.map(|&(link, number, _)| self.message_of(link, number)),
                    );
                }
                _ => {}
            }
        }
        let is_held = match self.route.visibility {
            Visibility::Elsewhere => !acks.is_empty() && self.hold.state != State::Aiming,
            // An ack must not overtake its own work, held on another connection.
            Visibility::Publishes | Visibility::Calls => {
                let is_unworked =
                    |ack: &Option<_>| ack.is_none_or(|it| !self.route.index().is_worked(it));
                self.hold.has_caught() && acks.iter().any(is_unworked) && !self.hold.stop_aiming()
            }
        };
        self.hold.guard(is_held)
    }

    /// Whether work on these messages must wait. Work whose consumer has gone is let through, or
    /// the worker might never reconnect.
    pub fn holds_work(&mut self, messages: &[MessageId], is_dying: bool) -> Option<HoldGuard> {
        let index = self.route.index();
        let is_live = |&&message: &&MessageId| {
            let mut consumers = self.connections.values().flat_map(|it| it.consumers.values());
            index.latest(message).is_some_and(|latest| consumers.any(|&it| it == latest.consumer))
        };
        let live = Vec::from_iter(messages.iter().filter(is_live));
        if self.hold.state == State::Free || live.is_empty() {
            return None;
        }
        // A client that groups its acks sends only some before their work, so once one has, the
        // fault waits for the next.
        let waits_for_better = index.acks_first
            && !is_dying
            && self.hold.spared < MOST_SPARED
            && !live.iter().any(|&&message| index.is_acked_unworked(message));
        self.hold.spared += u32::from(waits_for_better);
        self.hold.guard(!waits_for_better)
    }

    pub(super) fn message_of(&self, link: LinkId, number: u64) -> Option<MessageId> {
        Some(
            self.connections
                .get(&self.keeper(link))?
                .unsettled
                .get(&number)?
                .delivery
                .stamp
                .message,
        )
    }
}
