//! What a user's producer was given, and what it promised.
//!
//! A submitted message is expected from its promise, whatever the broker has said of it. One that
//! was never promised is expected only once it has arrived. The producer may publish a message
//! to several places, so any one copy keeps the promise.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Applied, Inconsistent, Ledger, Life,
    excuse::{Excuse, Mark},
};
use crate::model::{
    envelope::Stamp,
    event::{Client, Sending},
    identity::MessageId,
};

/// What a user's producer made of one phase's submissions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Submissions {
    pub submitted: u64,
    /// Answered 2xx.
    pub promised: u64,
    /// Answered otherwise, or not at all. They may arrive or not.
    pub unknown: u64,
    /// Promised, and not yet known to be on the broker.
    pub unsent: u64,
    /// What became of the last unknown one.
    pub last_failure: Option<String>,
    /// The producer accepted nothing for too long, and was given no more.
    pub stalled: bool,
    /// Promises that were ahead of the broker's confirm, with no fault to delay that.
    pub ahead_of_confirm: u64,
    /// Publishes that asked for no confirm.
    pub without_confirm: u64,
    /// The first few exchanges, or other queues than the route's, that it published them to.
    pub destinations: Vec<String>,
}

/// The account of one submitted message.
#[derive(Clone, Copy, Debug)]
pub(super) struct Submission {
    /// Its latest copy that the broker took.
    stored: Option<u32>,
    promise: Promise,
    /// Its copies that the broker had no queue for.
    unroutable: u32,
}

/// Where the promise of one message stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Promise {
    NotGiven,
    Unsent,
    /// The drain waits for this copy, or for any other.
    Awaited(u32),
    /// It has arrived, promised or not.
    Kept,
}

impl Ledger {
    pub(super) fn submitted(&mut self, message: MessageId, lag_us: u64) -> Applied {
        let route = self.route_of(message)?;
        let submission = Submission { stored: None, promise: Promise::NotGiven, unroutable: 0 };
        if !self.phase.is_open || self.submissions.insert(message, submission).is_some() {
            return Err(Inconsistent("a submission"));
        }
        self.phase.submissions.submitted += 1;
        self.set_out(message, route, lag_us)
    }

    pub(super) fn promised(&mut self, message: MessageId) -> Applied {
        let submission = self.submissions.get_mut(&message).ok_or(Inconsistent("a submission"))?;
        self.phase.submissions.promised += 1;
        if submission.promise != Promise::NotGiven {
            return Ok(());
        }
        submission.promise = Promise::Unsent;
        if self.is_idle() {
            self.phase.stall.forgive(self.now_us);
        }
        self.lives.life(message)?.set(Life::OWED);
        self.phase.owed += 1;
        self.phase.expected += 1;
        self.phase.submissions.unsent += 1;
        self.await_copy(message)
    }

    pub(super) fn unpromised(&mut self, why: &str) {
        self.phase.in_doubt = true;
        self.phase.submissions.unknown += 1;
        self.phase.submissions.last_failure = Some(why.to_owned());
    }

    pub(super) fn submission_unroutable(&mut self, message: MessageId) {
        self.submissions
            .entry(message)
            .and_modify(|it| it.unroutable = it.unroutable.saturating_add(1));
    }

    /// Whether it was submitted and published, and the broker had no queue for any copy.
    pub fn is_unroutable(&self, message: MessageId) -> bool {
        let copies = self.lives.get(message).map_or(0, |life| life.copies);
        self.submissions.get(&message).is_some_and(|it| it.unroutable >= copies.max(1))
    }

    pub fn is_submitted(&self, message: MessageId) -> bool {
        self.submissions.contains_key(&message)
    }

    /// Whether it is of a batch that was only room for submissions.
    pub fn is_on_offer(&self, message: MessageId) -> bool {
        self.info.producer.is_some()
            && self.info.producer == Some(self.info.batches[self.lineage.batch(message)].route)
    }

    pub(super) fn is_from_users_producer(&self, sending: Sending) -> bool {
        self.is_submitted(sending.stamp.message)
            && (self.registry.links.get(sending.link as usize))
                .is_some_and(|link| link.client == Client::Producer)
    }

    /// The broker took a copy of a submitted message, or was not asked to say so.
    pub(super) fn submission_stored(&mut self, Stamp { message, copy }: Stamp) -> Applied {
        let life = *self.lives.life(message)?;
        let is_undisturbed = self.fault_since(Client::Producer, life.sent_us()).is_none();
        let is_current = self.is_of_open_phase(message);
        let submission = self.submissions.get_mut(&message).ok_or(Inconsistent("a submission"))?;
        let is_first = submission.stored.replace(copy).is_none();
        let tally = &mut self.phase.submissions;
        match life.is(Life::ASSUMED) {
            true => tally.without_confirm += 1,
            false => {
                tally.ahead_of_confirm +=
                    u64::from(life.is(Life::OWED) && is_first && is_undisturbed)
            }
        }
        // The drain waits for one copy, and asks the broker about any other.
        self.phase.in_doubt |= copy > 0 || !is_current;
        if is_current { self.await_copy(message) } else { Ok(()) }
    }

    /// Has the drain wait for a message that is both promised and stored.
    fn await_copy(&mut self, message: MessageId) -> Applied {
        let Some(submission) = self.submissions.get_mut(&message) else { return Ok(()) };
        let (Some(copy), Promise::Unsent) = (submission.stored, submission.promise) else {
            return Ok(());
        };
        submission.promise = Promise::Awaited(copy);
        self.phase.submissions.unsent = self.phase.submissions.unsent.saturating_sub(1);
        self.set_open(Stamp { message, copy }, self.route_of(message)?, true)?;
        self.reached_broker(message)
    }

    /// A copy is being delivered, which keeps its message's promise.
    pub(super) fn submission_arrived(&mut self, stamp: Stamp) -> Applied {
        let Some(submission) = self.submissions.get_mut(&stamp.message) else { return Ok(()) };
        match std::mem::replace(&mut submission.promise, Promise::Kept) {
            Promise::Unsent if self.is_of_open_phase(stamp.message) => {
                self.phase.submissions.unsent = self.phase.submissions.unsent.saturating_sub(1);
                Ok(())
            }
            Promise::Awaited(copy) if copy != stamp.copy => {
                self.dispense_with(Stamp { copy, ..stamp }, self.route_of(stamp.message)?)
            }
            _ => Ok(()),
        }
    }

    /// An outbox sends again what it had not yet marked as sent when a fault came, or when it was
    /// stopped at the end of an earlier phase.
    pub(super) fn why_sent_again(&self, sending: Sending) -> Option<Mark> {
        let message = sending.stamp.message;
        self.is_from_users_producer(sending).then_some(())?;
        let fault = self.fault_since(Client::Producer, self.lives.get(message)?.sent_us());
        fault.or((!self.is_of_open_phase(message)).then_some(Excuse::NoAnswer)).map(Mark::of)
    }

    fn is_of_open_phase(&self, message: MessageId) -> bool {
        self.info.batches[self.lineage.batch(message)].phase == self.closed.len()
    }
}

impl Submissions {
    /// Those that await their answer, or their publish.
    pub fn in_hand(&self) -> u64 {
        self.submitted.saturating_sub(self.promised + self.unknown) + self.unsent
    }
}
