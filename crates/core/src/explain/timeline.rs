//! One message's story. The ledger keeps no events, so this takes a second pass over the history.

use std::collections::{BTreeSet, VecDeque};

use serde::Serialize;

use crate::{
    ledger::{Ledger, Life, State},
    model::{
        dead_letters::Death,
        envelope::Stamp,
        event::{ConsumerId, Delivery, DrainEnd, Event, LinkEnd, LinkId, Record, Release, Sending},
        forward::{Terms, Trail, describe},
        identity::MessageId,
    },
};

#[derive(Debug, Serialize)]
pub struct Timeline {
    pub message: String,
    pub route: String,
    pub phase: String,
    pub parent: Option<String>,
    /// `settled`, `lost`, `abandoned`, `dead_lettered` or `unpublished`; `null` if the audit did
    /// not finish, or the work could not be seen.
    pub state: Option<&'static str>,
    pub copies: u32,
    pub deliveries: u32,
    pub executions: u32,
    pub entries: VecDeque<Entry>,
}

#[derive(Debug, Serialize)]
pub struct Entry {
    /// Seconds since the run began.
    pub at: f64,
    pub event: &'static str,
    /// The message or its parent; `null` for what happened around them.
    pub message: Option<String>,
    pub client: Option<String>,
    pub text: String,
    /// How many entries were left out just before this one.
    pub omitted_before: u64,
}

/// Follows one message and its parent.
pub struct Tracer<'a> {
    /// After the whole history, so that it knows every connection and fault.
    ledger: &'a Ledger,
    message: MessageId,
    parent: Option<MessageId>,
    phase: usize,
    phases_opened: usize,
    /// Those whose end would matter to the two messages.
    links: BTreeSet<(MessageId, LinkId)>,
    consumers: BTreeSet<(MessageId, ConsumerId)>,
    most: usize,
    first: Vec<Entry>,
    last: VecDeque<Entry>,
    omitted: u64,
}

impl<'a> Tracer<'a> {
    /// Of a longer story, the first and the last `most` entries are kept.
    pub fn new(ledger: &'a Ledger, message: MessageId, most: usize) -> Self {
        Self {
            ledger,
            message,
            parent: ledger.lineage.parent(message),
            phase: ledger.info.batches[ledger.lineage.batch(message)].phase,
            phases_opened: 0,
            links: BTreeSet::new(),
            consumers: BTreeSet::new(),
            most,
            first: Vec::new(),
            last: VecDeque::new(),
            omitted: 0,
        }
    }

    pub fn apply(&mut self, Record(at_us, event): &Record) {
        let entry = match event.message() {
            Some(message) if message == self.message || Some(message) == self.parent => {
                self.own(event.stamp().unwrap_or(Stamp { message, copy: 0 }), event)
            }
            Some(_) => None,
            None => self.around(event),
        };
        let Some(entry) = entry else { return };
        let entry = Entry { at: *at_us as f64 / 1e6, ..entry };
        if self.first.len() < self.most {
            return self.first.push(entry);
        }
        self.last.push_back(entry);
        if self.last.len() > self.most {
            self.last.pop_front();
            self.omitted += 1;
        }
    }

    fn own(&mut self, stamp: Stamp, event: &Event) -> Option<Entry> {
        use Event::*;
        let (name, what) = match event {
            Published(..) => ("published", "published".to_owned()),
            Submitted(..) => ("submitted", "submitted to the producer".into()),
            Promised(_) => ("promised", "promised: the producer answered 2xx".into()),
            Unroutable(_) => {
                ("unroutable", "returned by the broker, which had no queue for it".into())
            }
            Unpromised(_, why) => ("unpromised", format!("not promised by the producer: {why}")),
            Accepted(_) => ("accepted", "accepted by the broker".into()),
            Assumed(_) => ("assumed", "taken as accepted, with no confirm asked for".into()),
            Refused(_, why) => ("refused", format!("refused by the broker: {why}")),
            Unknown(_) => ("unknown", "left unanswered, so it may have been stored".into()),
            RolledBack(_) => ("rolled_back", "rolled back".into()),
            SentWith(_, terms) => ("terms", format!("was sent {}", describe_terms(*terms))),
            Forwarded(it) if it.terms == Terms::default() => {
                ("forwarded", format!("published to {}", describe(&it.to)))
            }
            Forwarded(it) => {
                let terms = describe_terms(it.terms);
                ("forwarded", format!("published to {}, {terms}", describe(&it.to)))
            }
            Followed(_, _, trail) => ("followed", describe_trail(trail)),
            Parked(_, why) => ("parked", why.clone()),
            Delivered(_) => ("delivered", "delivered".into()),
            Corrupt(_) => ("corrupt", "had an altered body".into()),
            ResultInDoubt(..) => {
                ("result_in_doubt", "had a result that the broker did not confirm".into())
            }
            Executed(_) | Evidence(..) => ("executed", "executed".into()),
            Failed(_) => ("failed", "failed".into()),
            Skipped(_) => ("skipped", "skipped as a repeat".into()),
            Acked(_) => ("acked", "acked".into()),
            AckImplied(_) => ("ack_implied", "covered by a later message's cumulative ack".into()),
            SetAside(_) => ("set_aside", "published to a queue of the worker's own".into()),
            AckDiscarded(_) => ("ack_discarded", "acked, but the client threw the ack away".into()),
            AckStale(_) => ("ack_stale", "acked on a later connection".into()),
            AckReceipted(_) => ("ack_receipted", "ack receipted by the broker".into()),
            AckRefused(_, why) => ("ack_refused", format!("ack refused by the broker: {why}")),
            Returned(_) => ("returned", "given back".into()),
            Suppressed(_) => ("suppressed", "rejected by the client, as a duplicate".into()),
            Rejected(_) => ("rejected", "rejected, for the dead letters".into()),
            Released(_, Release::Timer) => ("released", "taken back by the ack timer".into()),
            Released(_, Release::Claim) => ("released", "claimed by another consumer".into()),
            Released(_, Release::Rebalance) => ("released", "taken back by a rebalance".into()),
            Deferred(_, ms) => ("deferred", format!("asked for again in {ms}ms")),
            Extended(_) => ("extended", "reported as still in progress".into()),
            Found(..) => ("found", "found on the queue by the audit".into()),
            FoundDead(_, _, headers) => (
                "found_dead",
                format!("found among the dead letters: {}", Death::of(headers).describe()),
            ),
            _ => return None,
        };
        let registry = &self.ledger.registry;
        let client = match (event.sending(), event.delivery()) {
            (Some(Sending { link, .. }), _) => {
                follow(&mut self.links, (stamp.message, link), !matches!(event, Accepted(_)));
                registry.links.get(link as usize).map(|link| link.client)
            }
            (_, Some(Delivery { consumer, .. })) => {
                let done = matches!(event, AckReceipted(_)) && self.is_worked(stamp.message);
                follow(&mut self.consumers, (stamp.message, consumer), !done);
                registry.consumers.get(consumer as usize).map(|consumer| consumer.client)
            }
            (None, None) => match *event {
                Evidence(_, _, Some(process)) => registry.processes.get(process as usize).copied(),
                Forwarded(ref it) => registry.links.get(it.link as usize).map(|it| it.client),
                ResultInDoubt(_, link) => registry.links.get(link as usize).map(|it| it.client),
                _ => None,
            },
        };
        let message = self.ledger.lineage.name(stamp.message);
        let copy = if stamp.copy > 0 {
            format!(" (copy {})", u64::from(stamp.copy) + 1)
        } else {
            String::new()
        };
        let client = client.map(|client| client.name(&self.ledger.info));
        let text = format!("{message}{copy} {what}");
        Some(Entry { message: Some(message), client, ..Entry::new(name, text) })
    }

    fn is_worked(&self, message: MessageId) -> bool {
        self.ledger.life(message).is_some_and(|life| life.executions > 0)
    }

    fn around(&mut self, event: &Event) -> Option<Entry> {
        self.phases_opened += usize::from(*event == Event::PhaseOpened);
        let ledger = self.ledger;
        if self.phases_opened != self.phase + 1 {
            return None;
        }
        let (consumers, own_route) =
            (&ledger.registry.consumers, ledger.lineage.route(self.message));
        let fault = |id: usize| Some(&ledger.faults.get(id)?.info.description);
        let (name, text, client) = match event {
            Event::FaultStarted { fault: id } => {
                ("fault_started", format!("fault: {}", fault(*id)?), None)
            }
            Event::FaultEnded { fault: id, .. } => {
                ledger.faults.get(*id)?.started_us?;
                ("fault_ended", format!("fault over: {}", fault(*id)?), None)
            }
            Event::Disconnected { link, end } => {
                let before = (self.links.len(), self.consumers.len());
                self.links.retain(|(_, id)| id != link);
                self.consumers.retain(|(_, id)| {
                    consumers.get(*id as usize).is_some_and(|it| it.link != *link)
                });
                let text = match end {
                    _ if before == (self.links.len(), self.consumers.len()) => return None,
                    LinkEnd::Closed => "connection closed".to_owned(),
                    LinkEnd::Broken(why) => format!("connection broke: {why}"),
                    LinkEnd::Crashed => "crashed".to_owned(),
                };
                ("disconnected", text, Some(ledger.registry.links.get(*link as usize)?.client))
            }
            Event::Unsubscribed { consumer }
                if self.consumers.iter().any(|(_, id)| id == consumer) =>
            {
                self.consumers.retain(|(_, id)| id != consumer);
                (
                    "unsubscribed",
                    "unsubscribed".into(),
                    Some(consumers.get(*consumer as usize)?.client),
                )
            }
            Event::Cancelled { consumer }
                if self.consumers.iter().any(|(_, id)| id == consumer) =>
            {
                let client = consumers.get(*consumer as usize)?.client;
                ("cancelled", "subscription cancelled".into(), Some(client))
            }
            Event::StrayAck { consumer } if self.consumers.iter().any(|(_, id)| id == consumer) => {
                let text = "acked a message that it did not hold; the broker takes back the rest";
                ("stray_ack", text.into(), Some(consumers.get(*consumer as usize)?.client))
            }
            &Event::RoutePaused { route, paused } if route == own_route => match paused {
                true => ("route_paused", "route paused".into(), None),
                false => ("route_resumed", "route resumed".into(), None),
            },
            Event::DrainEnded(DrainEnd::Stalled) => {
                ("drain_ended", "the drain stalled".into(), None)
            }
            Event::DrainEnded(_) => ("drain_ended", "the drain ended".into(), None),
            _ => return None,
        };
        Some(Entry { client: client.map(|it| it.name(&ledger.info)), ..Entry::new(name, text) })
    }

    pub fn finish(mut self) -> Timeline {
        let (ledger, lineage) = (self.ledger, &self.ledger.lineage);
        let life = ledger.life(self.message).unwrap_or_default();
        let route = &ledger.info.routes[lineage.route(self.message)];
        let audited = ledger.closed.get(self.phase).is_some_and(|it| it.audit.unfinished.is_none());
        if let Some(resumed) = self.last.front_mut() {
            resumed.omitted_before = self.omitted;
        }
        Timeline {
            message: lineage.name(self.message),
            route: route.name.clone(),
            phase: ledger.info.phases[self.phase].name.clone(),
            parent: self.parent.map(|parent| lineage.name(parent)),
            state: audited.then(|| state(&life, route.evidence)).flatten(),
            copies: life.copies,
            deliveries: life.deliveries,
            executions: life.executions,
            entries: self.first.into_iter().chain(self.last).collect(),
        }
    }
}

fn follow<T: Ord>(set: &mut BTreeSet<T>, item: T, matters: bool) {
    if matters {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}

fn state(life: &Life, witnessed: bool) -> Option<&'static str> {
    match life.state() {
        None => Some("unpublished"),
        Some(State::Abandoned) => Some("abandoned"),
        Some(State::DeadLettered) => Some("dead_lettered"),
        Some(State::Settled) => Some("settled"),
        Some(State::Lost) => life.is_surely_lost(witnessed).then_some("lost"),
    }
}

impl Entry {
    fn new(event: &'static str, text: String) -> Self {
        Self { at: 0.0, event, message: None, client: None, text, omitted_before: 0 }
    }
}

fn describe_terms(Terms { is_transient, delay_ms }: Terms) -> String {
    let delay = delay_ms.map(|ms| match ms {
        u64::MAX => "for a later time".to_owned(),
        ms => format!("with a delay of {ms} ms"),
    });
    let terms = is_transient.then(|| "as not persistent".to_owned()).into_iter().chain(delay);
    Vec::from_iter(terms).join(" and ")
}

fn describe_trail(trail: &Trail) -> String {
    match trail {
        Trail::InDoubt => "had a publish that the broker did not confirm".into(),
        Trail::RolledBack => "had a publish rolled back".into(),
        Trail::Unroutable => "had a publish for which no queue was bound".into(),
        Trail::Arrived(..) => "had a publish reach a route's queue".into(),
        Trail::Passed(queue) => format!("delivered from {queue}"),
        Trail::Taken => "acked on that queue".into(),
        Trail::Dead(queue) => format!("found in {queue}, as a dead letter"),
    }
}
