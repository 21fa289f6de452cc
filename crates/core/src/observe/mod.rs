//! Turns what a user's worker says to the broker into the run's events.
//!
//! It uses no I/O, clock or runtime: a decoder's facts go in, and events come out.

mod claim;
mod dead_letter;
mod effect;
mod forward;
mod group;
mod hold;
mod ids;
mod index;
mod probe;
mod producer;
mod publish;
mod route;
mod settle;
mod side_log;
mod steps;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

pub use effect::{effect_name, effect_of};
pub use group::Membership;
pub use hold::{Hold, HoldGuard};
pub use ids::Ids;
pub use index::EvidenceIndex;
pub use probe::{Actor, Failure, Fate, Point, Poison, Probe, Sighting, Stop, Taken, Ticket};
pub use route::{LABEL_HEADER, ObservedRoute, Visibility};
use rustc_hash::FxHashMap;

use self::{
    publish::{Pending, SentMessage},
    settle::Held,
};
use crate::{
    broker::decoder::{Fact, Headers, Message, Name, Transaction},
    ledger::{Arrival, EventSink},
    model::{
        envelope::{Label, MARKER_HEADER, RUN_HEADER},
        event::{Client, ConsumerId, Delivery, Event, Lease, LinkEnd, LinkId, ProcessId},
        forward::{Terms, Trail},
        identity::RouteId,
    },
};

/// Follows one replica, across all its connections and processes.
pub struct Observer<S> {
    route: Arc<ObservedRoute>,
    client: Client,
    sink: Arc<S>,
    process: Option<ProcessId>,
    is_running: bool,
    readers: BTreeMap<Option<ProcessId>, group::Reader>,
    /// Those of processes that have ended.
    departed: Vec<Membership>,
    connections: BTreeMap<LinkId, Connection>,
    /// Each with its connection, unless it is the whole client's.
    transactions: BTreeMap<(Option<LinkId>, Transaction), Pending>,
    /// Deliveries that ended unsettled with their consumer, by the name that an ack would use.
    orphans: FxHashMap<Name, Vec<(LinkId, Delivery)>>,
    claims: claim::Claims,
    /// Where a producer has published in this phase.
    destinations: Vec<String>,
    pub hold: Hold,
}

/// What is open on one connection. The maps' keys are its decoder's numbers.
#[derive(Default)]
struct Connection {
    process: Option<ProcessId>,
    lease: Option<Lease>,
    consumers: FxHashMap<u64, ConsumerId>,
    unsettled: BTreeMap<u64, Held>,
    /// Acks that await their receipt.
    acked: FxHashMap<u64, Delivery>,
    unconfirmed: BTreeMap<u64, SentMessage>,
    /// Its subscriptions to other queues.
    side: FxHashMap<u64, String>,
    /// The forwards that it holds from those.
    aside: FxHashMap<u64, forward::Forwarded>,
    /// Those of the publish that comes next.
    terms: Terms,
    /// The steps that the probe is following, until they are answered.
    tickets: FxHashMap<steps::Awaited, Ticket>,
    parting: Option<Parting>,
}

/// What has been said about a connection's end.
enum Parting {
    Goodbye,
    GoodbyeAnswered,
    HungUp(String),
}

/// How a connection ended, as the tap saw it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// By a fault, or because its bytes could not be read.
    Cut,
    /// The broker hung up.
    Natural,
    /// The worker was being stopped for the audit.
    Dismissed,
}

/// What a fact calls for, besides its events.
#[derive(Debug, PartialEq, Eq)]
pub enum Notice {
    /// The message that it publishes is to get these headers.
    Label(Headers),
    Settled,
    /// The broker took a delivery for its own ack.
    AutoAcked,
    /// The worker subscribed to this queue, which is not its input.
    OtherQueue(String),
    /// A producer published a message with this many submissions' ids in it, and not one.
    Unidentified {
        ids: usize,
        is_on_route: bool,
    },
    /// It is a delivery of someone else's message, and must be kept from the worker.
    Foreign,
    /// The same for one that comes from a route of the run that does not feed this one.
    Misplaced(RouteId),
}

impl<S: EventSink> Observer<S> {
    pub fn new(route: Arc<ObservedRoute>, client: Client, sink: Arc<S>) -> Self {
        let (connections, transactions, orphans, claims, destinations, hold) = Default::default();
        let (readers, departed) = Default::default();
        Self {
            route,
            client,
            sink,
            process: None,
            is_running: false,
            readers,
            departed,
            connections,
            transactions,
            orphans,
            claims,
            destinations,
            hold,
        }
    }

    /// A new process takes over. No one is left to commit what the last one had begun.
    pub fn started(&mut self) {
        self.abandon_transactions(None);
        self.forget_claims();
        self.ended();
        (self.process, self.is_running) = (Some(self.sink.started(self.client)), true);
    }

    pub fn process(&self) -> Option<ProcessId> {
        self.process
    }

    pub fn connected(&mut self) -> LinkId {
        let link = self.sink.connected(self.client);
        self.connections
            .insert(link, Connection { process: self.process, ..Connection::default() });
        link
    }

    fn connection(&mut self, link: LinkId) -> &mut Connection {
        self.connections.entry(link).or_default()
    }

    /// Takes the facts of both sides, each as its frame passes.
    pub fn see(&mut self, link: LinkId, fact: &Fact) -> Option<Notice> {
        let enlisted = self.follow_enlisted(link, fact);
        match *fact {
            Fact::Group(ref fact) => return self.see_group(link, fact),
            Fact::Lease(lease) => self.connection(link).lease = Some(lease),
            Fact::Subscribed { subscription, .. } if self.resumes(link, subscription) => {}
            Fact::Subscribed { subscription, ref queue, window } => {
                // Closing the last consumer is some clients' only goodbye.
                self.connection(link).parting.take_if(|it| matches!(it, Parting::Goodbye));
                if **queue != *self.route.input {
                    self.connection(link).side.insert(subscription, queue.clone());
                    let (number, named) = (subscription, Some(queue.clone()));
                    self.sink.record(Event::SideSubscription { link, number, queue: named });
                    return Some(Notice::OtherQueue(queue.clone()));
                }
                let lease = self.connection(link).lease.unwrap_or(self.route.lease);
                let consumer = self.sink.subscribed(link, self.route.id, window, lease);
                self.connection(link).consumers.insert(subscription, consumer);
                self.note_consumer(link, subscription, consumer);
            }
            Fact::Cancelled { subscription: number } | Fact::Released { subscription: number }
                if self.connection(link).side.remove(&number).is_some() =>
            {
                self.sink.record(Event::SideSubscription { link, number, queue: None });
            }
            Fact::Cancelled { subscription } => {
                let consumer = *self.connection(link).consumers.get(&subscription)?;
                self.sink.record(Event::Cancelled { consumer });
            }
            Fact::StrayAck { subscription } => {
                let consumer = *self.connection(link).consumers.get(&subscription)?;
                self.sink.record(Event::StrayAck { consumer });
            }
            Fact::Released { subscription } => {
                let consumer = self.connection(link).consumers.remove(&subscription)?;
                self.orphan(link, |delivery| delivery.consumer == consumer);
                self.sink.record(Event::Unsubscribed { consumer });
            }
            Fact::Delivered { subscription, delivery, ref message, auto } => {
                return self.received(
                    link,
                    subscription,
                    (!auto).then_some(delivery),
                    message,
                    true,
                );
            }
            Fact::Streamed { subscription, delivery, ref headers, auto } => {
                let head = Message { headers: headers.clone(), body: Default::default() };
                return self.received(
                    link,
                    subscription,
                    (!auto).then_some(delivery),
                    &head,
                    false,
                );
            }
            Fact::Suppressed { delivery } => {
                let held = self.connection(link).unsettled.remove(&delivery)?;
                self.sink.record(Event::Suppressed(held.delivery));
            }
            Fact::Named { delivery, name } => {
                self.connection(link).unsettled.get_mut(&delivery)?.name = Some(name);
            }
            Fact::Settled { delivery, how, transaction: Some(transaction), .. } => {
                self.pending(link, transaction).settlements.push((link, delivery, how));
            }
            Fact::Settled { delivery, how, answered, implied, transaction: None } => {
                self.hold.ack_passed(self.route.visibility);
                let settled = self.settle(link, delivery, how)?;
                if implied && how == crate::broker::Settlement::Ack {
                    self.sink.record(Event::AckImplied(settled));
                }
                self.connection(link).acked.extend(answered.then_some((delivery, settled)));
                return Some(Notice::Settled);
            }
            Fact::Extended { delivery } => {
                let held = self.connection(link).unsettled.get(&delivery)?.delivery;
                self.sink.record(Event::Extended(held));
            }
            Fact::Deferred { delivery, by } => {
                let held = self.connection(link).unsettled.get(&delivery)?.delivery;
                self.sink.record(Event::Deferred(held, by.as_millis() as u64));
            }
            Fact::Receipt { delivery, ref refusal } => {
                let acked = self.connection(link).acked.remove(&delivery)?;
                self.receipted(acked, refusal.as_deref());
            }
            Fact::ClaimTried { .. }
            | Fact::Claimed { .. }
            | Fact::Fetched { .. }
            | Fact::Script { .. }
            | Fact::MayAck { .. }
            | Fact::AckOutcome { .. } => return self.see_claim(link, fact),
            Fact::AckedByName(name) => return self.acked_by_name(name),
            Fact::AckedInVain(name) => self.acked_in_vain(link, name),
            Fact::Terms(terms) => self.connection(link).terms = terms,
            Fact::Unroutable(ref message) if self.is_producer() => {
                self.returned_to_producer(message)
            }
            Fact::Unroutable(ref message) => self.unroutable(message),
            Fact::Published { publish, ref queue, ref message, confirming, transaction } => {
                let terms = std::mem::take(&mut self.connection(link).terms);
                if self.is_producer() {
                    let (sent, notice) = self.produced(link, (queue, terms), message);
                    let confirm = confirming.then_some(publish);
                    sent.into_iter().for_each(|it| self.follow(it, confirm, transaction));
                    return Some(notice);
                }
                if let Some(stamp) = self.dead_lettered(queue, message) {
                    return Some(Notice::Label(stamp.headers(&self.route.run, &message.body)));
                }
                let (sent, headers) = self.published(link, (queue, terms), message);
                self.follow(sent, confirming.then_some(publish), transaction);
                return Some(Notice::Label(headers));
            }
            Fact::Confirmed { publish, stored } => {
                let sent = self.connection(link).unconfirmed.remove(&publish)?;
                self.confirmed(
                    sent,
                    (!stored).then_some("it would not store the worker's publish"),
                );
            }
            Fact::Commit { transaction, answered } => {
                return self.commit(link, transaction, answered).or(enlisted);
            }
            Fact::Committed { transaction, ref refusal } => {
                self.committed(link, transaction, refusal.as_deref());
            }
            Fact::Rollback { transaction, returns } => self.roll_back(link, transaction, returns),
            Fact::Goodbye => drop(self.connection(link).parting.get_or_insert(Parting::Goodbye)),
            Fact::GoodbyeAnswered => self.connection(link).parting = Some(Parting::GoodbyeAnswered),
            Fact::HungUp(ref words) => {
                self.connection(link).parting = Some(Parting::HungUp(words.clone()));
            }
            Fact::Complaint(_) | Fact::Clash(_) | Fact::Declared(_) | Fact::Heartbeat(_) => {}
        }
        None
    }

    fn received(
        &mut self,
        link: LinkId,
        subscription: u64,
        number: Option<u64>,
        message: &Message,
        has_body: bool,
    ) -> Option<Notice> {
        if let Some(&consumer) = self.connection(link).consumers.get(&subscription) {
            return self.delivered(link, consumer, number, message, has_body);
        }
        let queue = self.connection(link).side.get(&subscription)?.clone();
        let forward = self.delivered_aside(&queue, message)?;
        match number {
            Some(number) => drop(self.connection(self.keeper(link)).aside.insert(number, forward)),
            None => self.note_trail(forward, Trail::Taken),
        }
        None
    }

    /// With no `number` to settle it by, the broker took sending it for an ack.
    fn delivered(
        &mut self,
        link: LinkId,
        consumer: ConsumerId,
        number: Option<u64>,
        message: &Message,
        has_body: bool,
    ) -> Option<Notice> {
        let Some((label, intact)) = self.label_of(message) else {
            let is_ours = message.header(RUN_HEADER) == Some(&self.route.run);
            if is_ours && message.header(MARKER_HEADER).is_some() {
                return None;
            }
            self.sink.record(Event::Foreign { route: self.route.id });
            return Some(Notice::Foreign);
        };
        let stamp = match label {
            Label::Copy(stamp) => stamp,
            Label::Forward(about, id) => match self.sink.arrived(about, id, self.route.id) {
                Arrival::Known(stamp) | Arrival::New(stamp) => stamp,
                Arrival::Untracked => return None,
                Arrival::Misplaced(from) => return Some(Notice::Misplaced(from)),
            },
        };
        let route = self.route.lineage.route(stamp.message);
        if route != self.route.id {
            return Some(Notice::Misplaced(route));
        }
        let delivery = Delivery { stamp, consumer };
        self.route.index().delivered(delivery, &message.body);
        if self.route.probe().delivered(stamp.message) {
            self.route.index().specimen = Some((stamp.message, message.clone()));
        }
        self.sink.record(Event::Delivered(delivery));
        if has_body && !intact {
            self.sink.record(Event::Corrupt(delivery));
        }
        let Some(number) = number else {
            self.acked(delivery);
            return Some(Notice::AutoAcked);
        };
        if self.route.lease == Lease::Claim {
            self.route.index().claimable.insert(number, delivery);
        }
        self.connection(self.keeper(link)).unsettled.insert(number, Held::new(delivery));
        None
    }

    pub fn disconnected(&mut self, link: LinkId, ending: Ending) {
        self.hand_over(link);
        self.close_commits(link);
        self.orphan(link, |_| true);
        let Some(connection) = self.connections.remove(&link) else { return };
        let is_idle_socket = self.route.lease.is_group() && connection.unconfirmed.is_empty();
        let end = match (connection.parting, ending) {
            (Some(Parting::HungUp(words)), _) => LinkEnd::Broken(words),
            (Some(Parting::GoodbyeAnswered), _)
            | (Some(Parting::Goodbye), Ending::Natural)
            | (_, Ending::Dismissed) => LinkEnd::Closed,
            (Some(Parting::Goodbye), Ending::Cut) => {
                LinkEnd::Broken("it was cut before its goodbye was answered".to_owned())
            }
            // A group's member holds nothing by a connection, and closes one without a word.
            (None, Ending::Natural) if is_idle_socket => LinkEnd::Closed,
            (None, _) => LinkEnd::Broken("it ended without a goodbye".to_owned()),
        };
        // First, so that the ledger knows why what follows went unanswered.
        self.sink.record(Event::Disconnected { link, end });
        for publish in connection.unconfirmed.into_values() {
            self.left_in_doubt(&publish, Event::Unknown);
        }
        self.abandon_transactions(Some(link));
    }

    /// Forgets a phase's deliveries, which the audit has taken away.
    pub fn end_phase(&mut self) {
        self.abandon_transactions(None);
        self.orphans.clear();
        self.forget_claims();
        self.destinations.clear();
    }
}
