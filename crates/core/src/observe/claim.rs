//! Consumers whose deliveries stay theirs until another claims them.
//!
//! Such a consumer is a name, and no part of a connection. A client with a pool reads over one
//! connection and acks over another, and after a break it carries on under the same name.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{Notice, Observer, settle::Held};
use crate::{
    broker::{
        Settlement,
        decoder::{Fact, Message},
    },
    ledger::EventSink,
    model::event::{ConsumerId, Event, Lease, LinkId, Release},
};

/// Stands for all of a replica's connections, and holds its deliveries. It never ends.
const POOL: LinkId = LinkId::MAX;
/// For a worker that has yet to show how long it lets a delivery be idle.
const ASSUMED_MIN_IDLE_MS: u64 = 60_000;

/// What one process has done in this phase.
#[derive(Default)]
pub(super) struct Claims {
    /// By subscription: its consumer, and the connection that the ledger knows it by.
    consumers: FxHashMap<u64, (ConsumerId, LinkId)>,
    /// Requests that may be acks, and await their outcome.
    undecided: BTreeSet<(LinkId, u64)>,
    /// The connections that have run a script.
    scripted: BTreeSet<LinkId>,
}

impl<S: EventSink> Observer<S> {
    /// The connection under which this one's unsettled deliveries are kept.
    pub(super) fn keeper(&self, link: LinkId) -> LinkId {
        if self.route.lease == Lease::Claim { POOL } else { link }
    }

    /// Says whether the subscription is one that the process already has, or had until a break.
    pub(super) fn resumes(&mut self, link: LinkId, subscription: u64) -> bool {
        if self.route.lease != Lease::Claim {
            return false;
        }
        let Some((consumer, known_by)) = self.claims.consumers.get_mut(&subscription) else {
            return self.connections.values().any(|it| it.side.contains_key(&subscription));
        };
        let consumer = *consumer;
        if !self.connections.contains_key(known_by) {
            *known_by = link;
            self.sink.record(Event::Resumed { consumer, link });
        }
        self.connection(link).consumers.insert(subscription, consumer);
        true
    }

    pub(super) fn note_consumer(&mut self, link: LinkId, subscription: u64, consumer: ConsumerId) {
        if self.route.lease == Lease::Claim {
            self.claims.consumers.insert(subscription, (consumer, link));
        }
    }

    /// Any process may ack a delivery by its number, whoever it was made to.
    pub(super) fn adopt(&mut self, number: u64) {
        let Some(delivery) = self.route.index().claimable.remove(&number) else { return };
        self.connection(POOL).unsettled.entry(number).or_insert(Held::new(delivery));
    }

    pub(super) fn see_claim(&mut self, link: LinkId, fact: &Fact) -> Option<Notice> {
        match *fact {
            Fact::ClaimTried { ref queue, min_idle_ms } if **queue == *self.route.input => {
                let consumer = self.newest_consumer()?;
                let mut index = self.route.index();
                // Zero is how a worker renews its own.
                index.min_idle_ms = index.min_idle_ms.max(min_idle_ms.filter(|&ms| ms > 0));
                let min_idle_ms = min_idle_ms.or(index.min_idle_ms).unwrap_or(ASSUMED_MIN_IDLE_MS);
                drop(index);
                self.sink.record(Event::ClaimTried { consumer, min_idle_ms });
            }
            Fact::Claimed { subscription, delivery } => {
                let (taker, _) = *self.claims.consumers.get(&subscription)?;
                let held = *self.route.index().claimable.get(&delivery)?;
                self.sink.record(match held.consumer == taker {
                    true => Event::Extended(held),
                    false => Event::Released(held, Release::Claim),
                });
            }
            Fact::Fetched { ref queue, delivery, ref message } if **queue == *self.route.input => {
                return self.fetched(link, delivery, message);
            }
            Fact::Script { ref arguments } => {
                self.claims.scripted.insert(link);
                let worked = self.route.work_shown_by(&self.route.named_in(arguments), arguments);
                let mut index = self.route.index();
                index.has_seen_script = true;
                worked.into_iter().for_each(|message| index.note_work(message));
            }
            Fact::MayAck { delivery } => drop(self.claims.undecided.insert((link, delivery))),
            Fact::AckOutcome { delivery, applied } => {
                (self.claims.undecided.remove(&(link, delivery)) && applied).then_some(())?;
                self.hold.ack_passed(self.route.visibility);
                let acked = self.settle(link, delivery, Settlement::Ack)?;
                self.receipted(acked, None);
                return Some(Notice::Settled);
            }
            _ => {}
        }
        None
    }

    fn newest_consumer(&self) -> Option<ConsumerId> {
        self.claims.consumers.values().map(|(consumer, _)| *consumer).max()
    }

    /// It hands the worker a message as a delivery does, unless that has been settled.
    fn fetched(&mut self, link: LinkId, number: u64, message: &Message) -> Option<Notice> {
        let id = self.retried(&[], message);
        if id.is_some() && !self.route.index().claimable.contains_key(&number) {
            return None;
        }
        self.delivered(link, self.newest_consumer()?, Some(number), message, true)
    }

    /// Before a connection's end is recorded: its consumers live on if they have another.
    pub(super) fn hand_over(&mut self, link: LinkId) {
        // A script may have published a result, and its caller cannot know.
        if self.claims.scripted.remove(&link) {
            let held = self.unsettled().into_iter();
            held.for_each(|message| self.sink.record(Event::ResultInDoubt(message, link)));
        }
        // As with any ack that a break may have overtaken, what comes back will tell.
        let undecided = self.claims.undecided.extract_if(.., |(own, _)| *own == link);
        for (_, number) in Vec::from_iter(undecided) {
            self.settle(link, number, Settlement::Ack);
        }
        for (subscription, (consumer, known_by)) in &mut self.claims.consumers {
            let mut others = self.connections.iter().filter(|(other, _)| **other != link);
            let heir = others.rfind(|(_, it)| it.consumers.get(subscription) == Some(consumer));
            if let Some((&heir, _)) = heir.filter(|_| *known_by == link) {
                *known_by = heir;
                self.sink.record(Event::Resumed { consumer: *consumer, link: heir });
            }
        }
    }

    /// A new process has none of the last one's deliveries in hand, even under the same name.
    pub(super) fn forget_claims(&mut self) {
        self.claims.consumers.clear();
        self.connections.remove(&POOL);
    }
}
