//! Follows a worker's forwards, and gives each its identity once it arrives somewhere.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{
    Applied, Inconsistent, Ledger, Life,
    excuse::{Excuse, Mark, Outcome},
};
use crate::model::{
    envelope::Stamp,
    event::{EffectId, Sending},
    forward::{Forward, ForwardId, Terms, Trail},
    identity::{MessageId, RouteId},
};

/// The open phase's forwards.
#[derive(Default)]
pub(super) struct Forwards {
    /// The number of the first.
    first: ForwardId,
    pub all: Vec<ForwardRecord>,
    /// The positions of those that may be retries, and have not been seen again.
    pub awaited: BTreeSet<usize>,
    /// One for each forward of the message that may have been sent again.
    doubts: FxHashMap<MessageId, Vec<Excuse>>,
    /// How many retries have arrived that followed each attempt.
    retried: FxHashMap<(MessageId, u32), usize>,
    /// How many children of each parent have arrived.
    broods: FxHashMap<MessageId, u32>,
}

/// One forward, and what has become of it.
pub(super) struct ForwardRecord {
    pub sent: Forward,
    pub at_us: u64,
    /// What made the worker give up its attempt, if this may be its retry.
    pub mark: Option<Mark>,
    /// The fault that may have kept an earlier one's confirm from the worker.
    during: Option<Excuse>,
    /// The message's deliveries and tries so far.
    pub deliveries: u32,
    attempt: u32,
    /// How many retries were called for then: one for each copy that had failed.
    due: usize,
    /// When it was last delivered from a queue that is no route's.
    passed_us: Option<u64>,
    pub arrivals: Vec<Stamp>,
    pub is_resolved: bool,
    pub is_in_doubt: bool,
    pub is_unroutable: bool,
}

impl ForwardRecord {
    /// Whether a worker got it from a queue that is no route's, and acked it there.
    pub fn was_taken(&self) -> bool {
        self.passed_us.is_some() && self.is_resolved && self.arrivals.is_empty()
    }
}

/// What the run has learned of one destination.
#[derive(Clone, Copy, Default)]
pub(super) struct Destination {
    /// The first message that was forwarded there with no failure behind that.
    sample: Option<MessageId>,
    /// When the first possible retry went there.
    pub first_retry_us: Option<u64>,
    /// A retry has come back from there.
    pub has_returned: bool,
    /// A child has arrived by way of it.
    pub has_led_on: bool,
}

/// What a forward is on the route that it has reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    Known(Stamp),
    New(Stamp),
    /// It is only news of a message, or its phase is over.
    Untracked,
    /// It comes from this route, which is not meant to reach that one.
    Misplaced(RouteId),
}

impl Forwards {
    pub fn next(&self) -> Self {
        Self { first: self.next_id(), ..Self::default() }
    }

    pub fn next_id(&self) -> ForwardId {
        self.first + self.all.len() as ForwardId
    }

    fn position(&self, id: ForwardId) -> Option<usize> {
        Some(id.checked_sub(self.first)? as usize).filter(|&it| it < self.all.len())
    }

    pub fn get(&self, id: ForwardId) -> Option<&ForwardRecord> {
        Some(&self.all[self.position(id)?])
    }

    pub fn numbered(&self) -> impl Iterator<Item = (ForwardId, &ForwardRecord)> {
        (self.first..).zip(&self.all)
    }
}

impl Ledger {
    pub(super) fn destination(&self, effect: EffectId) -> Destination {
        self.destinations.get(&effect).copied().unwrap_or_default()
    }

    /// Whether messages that go well are published there too, so that it is no way of retrying.
    pub(super) fn is_usual(&self, effect: EffectId) -> bool {
        let Destination { sample, has_returned, has_led_on, .. } = self.destination(effect);
        let is_worked = |id| self.lives.get(id).is_some_and(|life| life.executions > 0);
        !has_returned && (has_led_on || sample.is_some_and(is_worked))
    }

    /// Whether the forward belongs to the open phase, so that more can be recorded of it.
    pub fn follows(&self, id: ForwardId) -> bool {
        self.phase.is_open && self.phase.forwards.get(id).is_some()
    }

    /// The copy that the forward last became, if it has reached a route.
    pub fn arrived_as(&self, id: ForwardId) -> Option<Stamp> {
        self.phase.forwards.get(id)?.arrivals.last().copied()
    }

    pub fn arrival(&self, id: ForwardId, route: RouteId) -> Arrival {
        let Some(record) = self.phase.forwards.get(id).filter(|_| self.phase.is_open) else {
            return Arrival::Untracked;
        };
        if let Some(&known) =
            record.arrivals.iter().find(|it| self.lineage.route(it.message) == route)
        {
            return Arrival::Known(known);
        }
        let Forward { message, child, is_copy, .. } = record.sent;
        let (from, brood) = (self.lineage.route(message), self.lineage.children(message));
        let message = match self.info.routes[from].fanout {
            _ if from == route && (is_copy || record.mark.is_some()) => message,
            _ if from == route => return Arrival::Untracked,
            Some(fanout) if fanout.to == route => child.unwrap_or_else(|| {
                let arrived = self.phase.forwards.broods.get(&message).copied().unwrap_or(0);
                brood.start + arrived % fanout.children
            }),
            _ => return Arrival::Misplaced(from),
        };
        Arrival::New(Stamp { message, copy: self.lives.get(message).map_or(0, |life| life.copies) })
    }

    pub(super) fn forwarded(&mut self, sent: &Forward) -> Applied {
        let Forward { message, link, effect, .. } = *sent;
        self.route_of(message)?;
        let client = self.registry.link(link)?.client;
        let mark = if self.is_usual(effect) { None } else { self.why_given_up(message, link) };
        let destination = self.destinations.entry(effect).or_default();
        if mark.is_some() {
            destination.first_retry_us.get_or_insert(self.now_us);
            self.phase.forwards.awaited.insert(self.phase.forwards.all.len());
            self.note_handed_on(message);
        } else {
            destination.sample.get_or_insert(message);
        }
        let attempt = self.tries(message);
        let retried = self.phase.forwards.retried.get(&(message, attempt)).copied().unwrap_or(0);
        let record = ForwardRecord {
            sent: sent.clone(),
            at_us: self.now_us,
            mark,
            during: self.fault_since(client, self.now_us),
            deliveries: self.lives.life(message)?.deliveries,
            attempt,
            due: (retried + self.failures(message)).max(1),
            passed_us: None,
            arrivals: Vec::new(),
            is_resolved: false,
            is_in_doubt: false,
            is_unroutable: false,
        };
        self.phase.forwards.all.push(record);
        Ok(())
    }

    pub(super) fn followed(&mut self, id: ForwardId, trail: &Trail) -> Applied {
        // A broker's answer can come after its phase has closed.
        let Some(place) = self.phase.forwards.position(id).filter(|_| self.phase.is_open) else {
            return Ok(());
        };
        let record = &mut self.phase.forwards.all[place];
        let (Forward { message, link, .. }, mark) = (&record.sent, record.mark);
        let (message, link) = (*message, *link);
        match *trail {
            Trail::InDoubt => {
                (record.is_in_doubt, self.phase.in_doubt) = (true, true);
                let excuse = self.why_unanswered(link);
                self.phase.forwards.doubts.entry(message).or_default().push(excuse);
                return Ok(());
            }
            Trail::Unroutable => {
                record.is_unroutable = true;
                return Ok(());
            }
            Trail::Passed(_) => return self.passed(place),
            Trail::RolledBack => {}
            Trail::Taken => self.note_delay(place),
            Trail::Arrived(message, copy) => self.arrived(place, Stamp { message, copy })?,
            Trail::Dead(_) => self.died_elsewhere(message, mark)?,
        }
        self.phase.forwards.all[place].is_resolved = true;
        self.phase.forwards.awaited.remove(&place);
        Ok(())
    }

    /// A framework's own retry queue gives the worker a try, or has it publish the message back.
    fn passed(&mut self, place: usize) -> Applied {
        let record = &mut self.phase.forwards.all[place];
        let (Forward { message, link, effect, .. }, mark) = (record.sent.clone(), record.mark);
        let before_us = record.passed_us.replace(self.now_us);
        let Some(mark) = mark else { return Ok(()) };
        record.is_resolved = false;
        self.phase.forwards.awaited.insert(place);
        self.destinations.entry(effect).or_default().has_returned = true;
        self.phase.last_arrival_us = self.now_us;
        let client = self.registry.link(link)?.client;
        let excuse = before_us.map_or(Some(mark.excuse), |since_us| {
            // An ack that a fault overtook was sent after the delivery too.
            self.fault_since(client, since_us)
                .or((self.failures(message) > 0).then_some(Excuse::Failure))
        });
        excuse.into_iter().for_each(|excuse| self.license_detour(message, excuse));
        Ok(())
    }

    fn note_delay(&mut self, place: usize) {
        let record = &self.phase.forwards.all[place];
        if record.mark.is_some() && self.phase.ending.is_none() {
            self.phase.note_retry_delay(self.now_us - record.at_us);
        }
    }

    fn arrived(&mut self, place: usize, stamp: Stamp) -> Applied {
        let route = self.route_of(stamp.message)?;
        let record = &mut self.phase.forwards.all[place];
        record.arrivals.push(stamp);
        let (Forward { message, link, effect, is_work, terms, .. }, mark) =
            (record.sent.clone(), record.mark);
        let ForwardRecord { attempt, due, during, .. } = *record;
        let is_retry = stamp.message == message;
        if !is_retry && self.lineage.parent(stamp.message) != Some(message) {
            return Err(Inconsistent("a message"));
        }
        let sending = Sending { stamp, link };
        let earned = match is_retry {
            true => mark.filter(|_| {
                let retried = self.phase.forwards.retried.entry((message, attempt)).or_default();
                *retried += 1;
                *retried <= due
            }),
            false => (stamp.copy > 0).then(|| self.why_republished(sending, route)).flatten(),
        };
        if stamp.copy > 0 {
            let doubts = &mut self.phase.forwards.doubts;
            let mark = earned.or_else(|| doubts.get_mut(&message)?.pop().map(Mark::of));
            self.phase.marks.extend(mark.or(during.map(Mark::of)).map(|mark| (stamp, mark)));
        }
        self.count_copy(stamp, route, 0)?;
        self.sent_with(stamp, Terms { delay_ms: None, ..terms })?;
        self.phase.routes[route].accepted += 1;
        self.set_open(stamp, route, true)?;
        self.reached_broker(stamp.message)?;

        let destination = self.destinations.entry(effect).or_default();
        if is_retry {
            destination.has_returned = true;
            self.phase.signs[route].retries += 1;
            self.phase.retries.extend(mark.map(|_| stamp));
            self.spend_failure(message, attempt);
            self.note_delay(place);
            return Ok(());
        }
        destination.has_led_on = true;
        let arrived = self.phase.forwards.broods.entry(message).or_default();
        *arrived += 1;
        if is_work && (*arrived as usize).is_multiple_of(self.lineage.children(message).len()) {
            let process = self.registry.link(link)?.process;
            self.evidence(message, 0, process)?;
        }
        Ok(())
    }

    /// The worker gave the message up, and put it in a queue of its own.
    pub(super) fn died_elsewhere(&mut self, message: MessageId, mark: Option<Mark>) -> Applied {
        if self.lives.life(message)?.raise(Life::DEAD) {
            let (route, mark) = (self.route_of(message)?, mark.or(self.why_tried_again(message)));
            self.count(Outcome::DeadLetter, route, message, mark);
        }
        Ok(())
    }
}
