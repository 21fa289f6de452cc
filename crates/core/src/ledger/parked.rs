//! Retries that are away: in a delay queue, on the broker's schedule, or with a worker until their time.
//!
//! One is waited for. If it is then nowhere it is lost, and if it is still waiting nothing is proved.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Applied, Ledger, Life,
    forward::ForwardRecord,
    life::{CopyState, Custody},
};
use crate::model::{
    envelope::Stamp,
    event::{Event, LinkId},
    forward::{Forward, ForwardId, Terms, Trail, describe},
    identity::{MessageId, RouteId},
};

/// How late a broker's schedule can run.
const SCHEDULE_SLACK_US: u64 = 2_000_000;
const LONGER: &str =
    "when the wait ended; allow it longer, with GATE_RECOVERY or the drain's `stall`";

/// A forward that matters to its message, and has not been seen since it left.
#[derive(Clone, Debug)]
pub struct Stray {
    pub id: ForwardId,
    pub message: MessageId,
    pub link: LinkId,
    pub to: String,
    pub at_us: u64,
    pub is_transient: bool,
    pub is_unroutable: bool,
    pub is_in_doubt: bool,
    /// It is the message, and followed a failure.
    pub is_retry: bool,
    /// It was to be the message's result, or its child.
    pub is_onward: bool,
}

impl Ledger {
    /// A destination from which nothing has come back is waited for once, for `first`, so that a
    /// dead-letter queue does not cost that time at every point.
    pub fn awaits_retry(&self, now_us: u64, first: Duration, later: Duration) -> bool {
        self.phase.forwards.awaited.iter().any(|&place| {
            let record = &self.phase.forwards.all[place];
            let Forward { message, effect, is_copy, is_dead_letter, .. } = record.sent;
            let destination = self.destination(effect);
            let is_outdated =
                self.lives.get(message).is_some_and(|it| it.deliveries > record.deliveries);
            let (since_us, patience) = match destination.first_retry_us {
                _ if record.is_in_doubt => return false,
                _ if destination.has_returned => (record.at_us, later),
                _ if is_dead_letter || self.is_usual(effect) || is_outdated && !is_copy => {
                    return false;
                }
                since_us => (since_us.unwrap_or(0), first),
            };
            u128::from(now_us.saturating_sub(since_us)) < patience.as_micros()
        })
    }

    fn is_stray(&self, record: &ForwardRecord) -> bool {
        let Forward { message, effect, .. } = record.sent;
        let life = |id| self.lives.get(id).unwrap_or_default();
        let lacks_work =
            self.info.routes[self.lineage.route(message)].evidence && life(message).executions == 0;
        let lacks_child = || self.lineage.children(message).any(|it| !life(it).is(Life::PUBLISHED));
        !record.is_resolved
            && (record.mark.is_some() && !self.is_usual(effect) || lacks_work || lacks_child())
    }

    pub fn strays(&self) -> Vec<Stray> {
        let all = self.phase.forwards.numbered().filter(|(_, record)| self.is_stray(record));
        let stray = |(id, record): (ForwardId, &ForwardRecord)| {
            let Forward { message, link, effect, is_copy, is_work, terms, .. } = record.sent;
            let is_retry =
                record.mark.is_some() && (is_copy || self.destination(effect).has_returned);
            Stray {
                id,
                message,
                link,
                to: record.sent.to.clone(),
                at_us: record.at_us,
                is_transient: terms.is_transient,
                // A delayed-message exchange says so of all that it holds back.
                is_unroutable: record.is_unroutable && terms.delay_ms.is_none(),
                is_in_doubt: record.is_in_doubt,
                is_retry,
                is_onward: !is_retry && (is_work || !self.lineage.children(message).is_empty()),
            }
        };
        all.map(stray).collect()
    }

    /// By route, the last stray of each message that was a retry, a result or a child.
    pub(super) fn telling_strays(&self) -> Vec<BTreeMap<MessageId, Stray>> {
        let mut by_route = vec![BTreeMap::new(); self.info.routes.len()];
        for stray in self.strays().into_iter().filter(|it| it.is_retry || it.is_onward) {
            by_route[self.lineage.route(stray.message)].insert(stray.message, stray);
        }
        by_route
    }

    /// By route, each message whose last retry a worker took from a queue of its own, and that queue.
    pub(super) fn taken_retries(&self) -> Vec<BTreeMap<MessageId, String>> {
        let retries = self.phase.forwards.all.iter().filter(|it| it.mark.is_some());
        let last = BTreeMap::from_iter(retries.map(|it| (it.sent.message, it)));
        let mut by_route = vec![BTreeMap::new(); self.info.routes.len()];
        for (message, record) in last {
            let deliveries = self.lives.get(message).map(|life| life.deliveries);
            if record.was_taken() && deliveries == Some(record.deliveries) {
                by_route[self.lineage.route(message)].insert(message, record.sent.to.clone());
            }
        }
        by_route
    }

    /// Whether a forward can yet turn into a delivery, as far as the run has seen.
    fn may_return(&self, record: &ForwardRecord) -> bool {
        let Forward { effect, is_copy, .. } = record.sent;
        self.destination(effect).has_led_on
            || (record.mark.is_some() || is_copy) && !self.is_usual(effect)
    }

    /// What it means that the audit found a forward in a queue that is no route's, and is not known
    /// for its dead letters. With `leads_on`, something takes messages from that queue.
    pub fn found_astray(&self, id: ForwardId, queue: &str, leads_on: bool) -> Option<Event> {
        let record = self.phase.forwards.get(id)?;
        let Forward { message, is_copy, is_dead_letter, effect, .. } = record.sent;
        if let Some(stamp) = record.arrivals.last() {
            return self.found_rejected(*stamp, queue, leads_on);
        }
        if !self.is_stray(record) || !self.may_return(record) {
            return None;
        }
        let dead = || Some(Event::Followed(message, id, Trail::Dead(queue.to_owned())));
        match () {
            () if is_dead_letter => dead(),
            () if leads_on => Some(Event::Parked(message, waiting_in(queue))),
            () if self.is_usual(effect) => None,
            () if is_copy => dead(),
            () => self.is_unworked(message).then(|| {
                let why = format!(
                    "failed, and was acked after something else was published to {queue}; if that \
                     is its dead letter, name the queue in `queue.dead_letters`"
                );
                Event::Parked(message, why)
            }),
        }
    }

    /// The same for a copy, which only a reject can have sent there.
    pub fn found_rejected(&self, stamp: Stamp, queue: &str, leads_on: bool) -> Option<Event> {
        self.phase.returned_at_us.contains_key(&stamp).then(|| match leads_on {
            true => Event::Parked(stamp.message, waiting_in(queue)),
            false => Event::FoundDead(stamp.message, stamp.copy, Box::default()),
        })
    }

    /// What it means that the audit could not look where a stray went.
    pub fn not_searched(&self, stray: &Stray) -> Option<Event> {
        let record = self.phase.forwards.get(stray.id)?;
        let matters = stray.is_retry || record.mark.is_some() && self.is_unworked(stray.message);
        (matters && !stray.is_in_doubt && self.may_return(record)).then(|| {
            let why = format!(
                "was published to {}, where the audit cannot look for it; name your dead-letter \
                 queue in `queue.dead_letters`, or allow a retry longer",
                describe(&stray.to)
            );
            Event::Parked(stray.message, why)
        })
    }

    /// How many copies a route's workers have sent back to it, by whatever way.
    pub fn retries(&self, route: RouteId) -> u64 {
        self.phase.signs[route].retries
    }

    /// Whether a copy of this route has been given back, and has not come again.
    pub fn misses_returned(&self, route: RouteId) -> bool {
        self.phase.returned_at_us.keys().any(|it| self.lineage.route(it.message) == route)
    }

    fn is_unworked(&self, message: MessageId) -> bool {
        self.lives.get(message).is_some_and(|life| life.executions == 0)
    }

    pub(super) fn sent_with(&mut self, stamp: Stamp, terms: Terms) -> Applied {
        let route = self.route_of(stamp.message)?;
        if terms.is_transient {
            self.phase.signs[route].transient.insert(stamp.message);
        }
        self.phase.scheduled.extend(terms.delay_ms.map(|ms| (stamp, due_us(self.now_us, ms))));
        Ok(())
    }

    /// Notes whose retry has not had its turn. It is not the worker's fault if that is left behind.
    pub(super) fn note_waiting_retries(&mut self) {
        let mut waiting = Vec::new();
        let mut scheduled = Vec::new();
        for (stamp, due_us) in std::mem::take(&mut self.phase.scheduled) {
            let is_away =
                self.lives.copy(stamp).is_ok_and(|it| it.is(CopyState::OPEN) && !it.has_arrived());
            scheduled.extend((is_away && self.now_us < due_us).then_some(stamp.message));
        }
        for record in &self.phase.forwards.all {
            if self.is_stray(record) && self.may_return(record) && !record.is_in_doubt {
                let Forward { message, terms, .. } = record.sent;
                waiting.extend(record.mark.map(|_| message));
                let is_early =
                    terms.delay_ms.is_some_and(|ms| self.now_us < due_us(record.at_us, ms));
                scheduled.extend(is_early.then_some(message));
            }
        }
        for stamp in std::mem::take(&mut self.phase.retries) {
            let Ok(copy) = self.lives.copy(stamp) else { continue };
            let is_untried = !copy.is(CopyState::FAILED | CopyState::EXECUTED);
            if copy.custody == Custody::Held
                && is_untried
                && self.registry.live.contains(&copy.holder)
            {
                waiting.push(stamp.message);
            }
        }
        let is_retried = |id| self.policies[self.lineage.route(id)].retries_dead_letters;
        let returned = self.phase.returned_at_us.keys().map(|stamp| stamp.message);
        waiting.extend(returned.filter(|&id| is_retried(id)));
        self.phase.waiting.extend(waiting);
        for message in scheduled {
            let _ = self.parked(message, &format!("was still on the broker's schedule {LONGER}"));
        }
    }

    /// The audit found it on its route's queue.
    pub(super) fn note_left(&mut self, message: MessageId) -> Applied {
        match self.phase.waiting.contains(&message) {
            true => self.parked(message, &format!("had a retry that was not yet due {LONGER}")),
            false => Ok(()),
        }
    }

    /// It counts as still on the broker, and so do the children that it owes.
    pub(super) fn parked(&mut self, message: MessageId, why: &str) -> Applied {
        self.route_of(message)?;
        let owed = self.lineage.children(message).filter(|&child| {
            self.lives.get(child).is_some_and(|it| it.is(Life::OWED) && !it.is(Life::PUBLISHED))
        });
        for id in Vec::from_iter(owed.chain([message])) {
            self.lives.life(id)?.set(Life::ON_QUEUE);
            self.phase.parked.entry(id).or_insert_with(|| why.to_owned());
        }
        Ok(())
    }

    /// Why the phase proves nothing, if parked retries are all that is left on the broker.
    pub fn outlasted(&self) -> Option<String> {
        let (&first, why) = self.phase.parked.first_key_value()?;
        let is_left = |id: MessageId| self.lives.get(id).is_some_and(|it| it.is(Life::ON_QUEUE));
        let mut others = self.planned().flat_map(|(_, ids)| ids).filter(|&id| is_left(id));
        others
            .all(|id| self.phase.parked.contains_key(&id))
            .then(|| format!("{} {why}", self.lineage.name(first)))
    }

    /// Whether a user's worker set an ancestor aside, so that nobody could publish this message.
    pub(super) fn is_forestalled(&self, message: MessageId) -> bool {
        self.phase.parked.contains_key(&message)
            || self.lineage.ancestors(message).any(|id| {
                let is_users = self.info.routes[self.lineage.route(id)].concurrency.is_none();
                let is_dead = self.lives.get(id).is_some_and(|life| life.is(Life::DEAD));
                is_users && (is_dead || self.phase.parked.contains_key(&id))
            })
    }
}

fn due_us(sent_us: u64, delay_ms: u64) -> u64 {
    sent_us.saturating_add(delay_ms.saturating_mul(1000)).saturating_add(SCHEDULE_SLACK_US)
}

fn waiting_in(queue: &str) -> String {
    format!("was still waiting in {queue} {LONGER}")
}
