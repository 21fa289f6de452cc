//! How publishes end, and what they make expected.

use super::{Applied, Inconsistent, Ledger, Life, excuse::Excuse, life::CopyState};
use crate::model::{
    envelope::Stamp,
    event::{LinkId, Sending},
    identity::{MessageId, RouteId},
};

impl Ledger {
    pub(super) fn published(&mut self, sending: Sending, lag_us: u64) -> Applied {
        let Sending { stamp, link } = sending;
        let route = self.route_of(stamp.message)?;
        let was_idle = self.is_idle();
        self.registry.publish(link, self.now_us)?;
        if stamp.copy > 0 {
            self.republished(sending, route)?;
        }
        self.lives.copy(stamp)?.put(CopyState::UNANSWERED, true);
        if was_idle && self.lives.life(stamp.message)?.copies == 0 {
            self.phase.stall.forgive(self.now_us);
        }
        self.count_copy(stamp, route, lag_us)
    }

    /// The copy exists, as of `lag_us` ago.
    pub(super) fn count_copy(&mut self, stamp: Stamp, route: RouteId, lag_us: u64) -> Applied {
        if self.lives.life(stamp.message)?.copies == 0 && !self.is_submitted(stamp.message) {
            self.set_out(stamp.message, route, lag_us)?;
        }
        let life = self.lives.life(stamp.message)?;
        life.copies = life.copies.max(stamp.copy.saturating_add(1));
        Ok(())
    }

    /// A message was first published, or submitted.
    pub(super) fn set_out(&mut self, message: MessageId, route: RouteId, lag_us: u64) -> Applied {
        self.lives.life(message)?.set_sent_us(self.now_us.saturating_sub(lag_us));
        self.phase.routes[route].first_publishes += 1;
        self.phase.first_publish_us.get_or_insert(self.now_us);
        self.phase.generator_lag_us = self.phase.generator_lag_us.max(lag_us);
        if self.lineage.parent(message).is_none() {
            self.phase.produced = (self.phase.produced.0 + 1, self.now_us);
            if self.info.batches[self.lineage.batch(message)].on_demand {
                let mut family = Some((route, 1));
                while let Some((route, size)) = family {
                    self.phase.routes[route].planned += size;
                    family = self.info.routes[route]
                        .fanout
                        .map(|it| (it.to, size * u64::from(it.children)));
                }
            }
        }
        Ok(())
    }

    fn republished(&mut self, sending: Sending, route: RouteId) -> Applied {
        let mark = self.why_republished(sending, route).or_else(|| self.why_sent_again(sending));
        self.phase.marks.extend(mark.map(|mark| (sending.stamp, mark)));
        if self.is_retry(sending, route) {
            self.phase.signs[route].retries += 1;
            self.phase.retries.extend(mark.map(|_| sending.stamp));
            self.note_handed_on(sending.stamp.message);
        }
        let before = Stamp { copy: sending.stamp.copy - 1, ..sending.stamp };
        match self.lives.copy(before)?.is(CopyState::DISPENSABLE) {
            true => self.dispense_with(before, route),
            false => Ok(()),
        }
    }

    /// Stops waiting for a copy that was never confirmed, since the message has come another way.
    pub(super) fn dispense_with(&mut self, stamp: Stamp, route: RouteId) -> Applied {
        if self.lives.copy(stamp)?.has_arrived() {
            return Ok(());
        }
        self.phase.in_doubt = true;
        self.set_open(stamp, route, false)
    }

    pub(super) fn accepted(&mut self, sending: Sending) -> Applied {
        let route = self.route_of(sending.stamp.message)?;
        self.phase.routes[route].accepted += 1;
        if self.is_from_users_producer(sending) {
            self.answered(sending)?;
            return self.submission_stored(sending.stamp);
        }
        // A worker can be done with a copy before its publisher hears of it.
        if !self.lives.copy(sending.stamp)?.has_arrived() {
            self.set_open(sending.stamp, route, true)?;
        }
        self.answered(sending)?;
        self.reached_broker(sending.stamp.message)
    }

    pub(super) fn assumed(&mut self, sending: Sending) -> Applied {
        self.registry.link(sending.link)?.assumed += 1;
        self.lives.life(sending.stamp.message)?.set(Life::ASSUMED);
        match self.is_retry(sending, self.route_of(sending.stamp.message)?) {
            true => self.note_assumed_retry(sending.stamp),
            false if self.is_from_users_producer(sending) => {}
            false => drop(self.lives.copy(sending.stamp)?.put(CopyState::DISPENSABLE, true)),
        }
        self.accepted(sending)
    }

    pub(super) fn refused(&mut self, sending: Sending, reason: &str) -> Applied {
        // A cluster can refuse a publish that it goes on to store.
        let route = self.left_in_doubt(sending)?;
        let tally = &mut self.phase.routes[route];
        tally.refused += 1;
        tally.first_refusal.get_or_insert_with(|| reason.to_owned());
        Ok(())
    }

    pub(super) fn unknown(&mut self, sending: Sending) -> Applied {
        let route = self.left_in_doubt(sending)?;
        self.phase.routes[route].unknown += 1;
        Ok(())
    }

    pub(super) fn rolled_back(&mut self, sending: Sending) -> Applied {
        self.answered(sending)?;
        self.unpublish(sending.stamp);
        Ok(())
    }

    /// The copy may have been stored, and its publisher has to send another.
    fn left_in_doubt(&mut self, sending: Sending) -> Result<RouteId, Inconsistent> {
        let route = self.route_of(sending.stamp.message)?;
        self.phase.in_doubt = true;
        self.answered(sending)?;
        let excuse = self.why_unanswered(sending.link);
        self.license_resend(sending.stamp.message, excuse);
        self.note_doubt(excuse, route, 1);
        Ok(route)
    }

    pub(super) fn why_unanswered(&self, link: LinkId) -> Excuse {
        let ended_by = self.registry.links[link as usize].ended_by;
        ended_by.or_else(|| Some(self.fault_window(link)?.excuse)).unwrap_or(Excuse::NoAnswer)
    }

    fn answered(&mut self, Sending { stamp, link }: Sending) -> Applied {
        self.lives.copy(stamp)?.put(CopyState::UNANSWERED, false);
        let waited_us = self.registry.answer(link, self.now_us)?;
        if waited_us > self.phase.longest_confirm_us && self.fault_window(link).is_none() {
            self.phase.longest_confirm_us = waited_us;
        }
        Ok(())
    }

    /// The message was accepted or seen to arrive.
    pub(super) fn reached_broker(&mut self, message: MessageId) -> Applied {
        let life = self.lives.life(message)?;
        match (life.raise(Life::PUBLISHED), life.is(Life::OWED)) {
            (true, true) => self.phase.owed = self.phase.owed.saturating_sub(1),
            (true, false) => self.phase.expected += 1,
            (false, _) => {}
        }
        Ok(())
    }

    /// An acked parent owes its children, whether or not anyone published them.
    pub(super) fn owe_children(&mut self, parent: MessageId) -> Applied {
        if self.is_handed_on(parent) || !self.lives.life(parent)?.raise(Life::OWES) {
            return Ok(());
        }
        for child in self.lineage.children(parent) {
            let life = self.lives.life(child)?;
            life.set(Life::OWED);
            if !life.is(Life::PUBLISHED) {
                self.phase.owed += 1;
                self.phase.expected += 1;
            }
        }
        Ok(())
    }
}
