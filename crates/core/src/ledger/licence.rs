//! What a message's deliveries allow: one execution each, and one copy of each child.

use super::{
    Ledger, Life,
    excuse::{Excuse, Mark},
    life::CopyState,
};
use crate::model::{
    envelope::Stamp,
    event::{Client, Delivery, Impact, LinkId, ProcessId, Sending},
    identity::{MessageId, RouteId},
};

/// Work can come late from only so many earlier processes and faults, so the oldest are forgotten.
const MOST_SPARES: usize = 16;

/// What one message may still have done to it. Most messages are delivered once and worked once,
/// and never have one of these.
#[derive(Default)]
pub(super) struct Licences {
    latest: Option<Delivery>,
    /// Why the latest delivery, or the latest try at it, is no fault of the worker's.
    mark: Option<Mark>,
    /// The latest delivery's, until it is executed.
    current: Option<Licence>,
    /// Those of earlier deliveries, whose work may still be running, and how many of each.
    spares: Vec<(Licence, u32)>,
    /// Attempts that failed or were cut off. Each allows the children to be published again.
    retries: u32,
    /// The copies whose latest delivery failed, and has yet to be retried through the broker.
    failed: Vec<u32>,
    /// One for each of its publishes that may be sent again.
    resends: Vec<Mark>,
    /// Its copies that stood in for another, or that were rolled back.
    replaced: u32,
    /// A retry that nobody confirmed. A redelivery makes up for it.
    assumed_retry: Option<u32>,
    /// The latest delivery's work has been passed to a retry, so its ack owes no children.
    is_handed_on: bool,
}

/// The right to one execution.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Licence {
    /// Only this process has seen the delivery.
    process: Option<ProcessId>,
    /// What excuses the execution, if it is a repeat.
    pub mark: Option<Mark>,
}

impl Licences {
    fn keep_spare(&mut self, licence: Licence) {
        let same = self.spares.iter().position(|(spare, _)| *spare == licence);
        let count = same.map_or(0, |place| self.spares.remove(place).1);
        self.spares.push((licence, count.saturating_add(1)));
        if self.spares.len() > MOST_SPARES {
            self.spares.remove(0);
        }
    }

    /// Work belongs to the latest delivery that its process has not yet worked.
    fn take(&mut self, process: Option<ProcessId>) -> Option<Licence> {
        let fits = |it: &Licence| it.process.zip(process).is_none_or(|(own, other)| own == other);
        self.current.take_if(|it| fits(it)).or_else(|| {
            let excused = self.spares.iter().rposition(|(it, _)| fits(it) && it.mark.is_some());
            let place = excused.or(self.spares.iter().rposition(|(it, _)| fits(it)))?;
            let (licence, count) = self.spares[place];
            self.spares[place].1 -= 1;
            if count == 1 {
                self.spares.remove(place);
            }
            Some(licence)
        })
    }
}

impl Ledger {
    /// The message must be one of the run's, and its latest delivery not yet in its account.
    fn licences(&mut self, message: MessageId) -> &mut Licences {
        let Self { phase, lives, registry, .. } = self;
        phase.licences.entry(message).or_insert_with(|| {
            let Ok(life) = lives.life(message) else { return Licences::default() };
            life.set(Life::LICENSED);
            let holder = life.holder();
            let process = |id| registry.consumers[id as usize].process;
            let current = holder.map(|id| Licence { process: process(id), mark: None });
            Licences {
                latest: holder
                    .map(|consumer| Delivery { stamp: Stamp { message, copy: 0 }, consumer }),
                current: current.filter(|_| life.executions == 0),
                ..Licences::default()
            }
        })
    }

    fn is_licensed(&self, message: MessageId) -> bool {
        self.lives.get(message).is_some_and(|life| life.is(Life::LICENSED))
    }

    pub(super) fn latest_delivery(&self, message: MessageId) -> Option<Delivery> {
        self.phase.licences.get(&message).map_or_else(
            || {
                let consumer = self.lives.get(message)?.holder()?;
                Some(Delivery { stamp: Stamp { message, copy: 0 }, consumer })
            },
            |licences| licences.latest,
        )
    }

    /// For any delivery but the usual one. Gives a retry that it makes up for, if there is one.
    pub(super) fn license_delivery(
        &mut self,
        delivery: Delivery,
        mark: Option<Mark>,
    ) -> Option<Stamp> {
        let Delivery { stamp: Stamp { message, copy }, consumer } = delivery;
        let process = self.registry.consumers[consumer as usize].process;
        let licences = self.licences(message);
        // Whatever brought the message back is also why the earlier work would be a repeat.
        if let Some(earlier) = licences.current.replace(Licence { process, mark }) {
            licences.keep_spare(Licence { mark: earlier.mark.or(mark), ..earlier });
        }
        (licences.latest, licences.mark, licences.is_handed_on) = (Some(delivery), mark, false);
        licences.failed.retain(|&failed| failed != copy);
        let retry = licences.assumed_retry.take().filter(|&retry| retry > copy);
        retry.map(|copy| Stamp { message, copy })
    }

    /// Uses up the licence for an execution by this process. The first needs none.
    pub(super) fn take_licence(
        &mut self,
        message: MessageId,
        process: Option<ProcessId>,
    ) -> Option<Licence> {
        self.is_licensed(message).then(|| self.licences(message).take(process))?
    }

    /// The worker may try again, in place or through the broker.
    pub(super) fn license_retry(&mut self, delivery: Delivery) {
        let process = self.registry.consumers[delivery.consumer as usize].process;
        let (licences, mark) =
            (self.licences(delivery.stamp.message), Some(Mark::of(Excuse::Failure)));
        licences.current.get_or_insert(Licence { process, mark });
        licences.mark = mark;
        if !licences.failed.contains(&delivery.stamp.copy) {
            licences.failed.push(delivery.stamp.copy);
        }
        licences.retries = licences.retries.saturating_add(1);
    }

    /// The mark for the redelivery of a copy that failed, unless a retry has used it.
    pub(super) fn failure_of(&self, Stamp { message, copy }: Stamp) -> Option<Mark> {
        self.phase
            .licences
            .get(&message)?
            .failed
            .contains(&copy)
            .then_some(Mark::of(Excuse::Failure))
    }

    /// Why the message's latest attempt, or its failure, was no fault of the worker's.
    pub(super) fn why_tried_again(&self, message: MessageId) -> Option<Mark> {
        self.phase.licences.get(&message)?.mark
    }

    /// The result may have been stored, and its publisher cannot know.
    pub(super) fn license_second_result(
        &mut self,
        message: MessageId,
        process: Option<ProcessId>,
        excuse: Excuse,
    ) {
        self.licences(message).keep_spare(Licence { process, mark: Some(Mark::of(excuse)) });
    }

    pub(super) fn license_resend(&mut self, message: MessageId, excuse: Excuse) {
        self.licences(message).resends.push(Mark::of(excuse));
    }

    /// The message's deliveries, and the further tries that it has been allowed.
    pub(super) fn tries(&self, message: MessageId) -> u32 {
        let retries = self.phase.licences.get(&message).map_or(0, |it| it.retries);
        self.lives.get(message).map_or(0, |life| life.deliveries).saturating_add(retries)
    }

    /// How many of its copies have failed, with no retry that made up for it.
    pub(super) fn failures(&self, message: MessageId) -> usize {
        self.phase.licences.get(&message).map_or(0, |it| it.failed.len())
    }

    /// Why a worker would be passing this message on unfinished, over this connection.
    pub(super) fn why_given_up(&mut self, message: MessageId, link: LinkId) -> Option<Mark> {
        if self.failures(message) > 0 {
            return Some(Mark::of(Excuse::Failure));
        }
        let stamp = self.latest_delivery(message)?.stamp;
        let held_since_us = self.lives.copy(stamp).ok()?.touched_us();
        self.fault_behind_return(link, held_since_us).map(Mark::of)
    }

    /// The retry of this attempt has arrived, so the failure excuses no redelivery as well.
    pub(super) fn spend_failure(&mut self, message: MessageId, attempt: u32) {
        if self.tries(message) == attempt {
            self.licences(message).failed.pop();
        }
    }

    /// A worker has got its retry from another queue. It may work it, or publish it back.
    pub(super) fn license_detour(&mut self, message: MessageId, excuse: Excuse) {
        let (licences, mark) = (self.licences(message), Mark::of(excuse));
        licences.keep_spare(Licence { process: None, mark: Some(mark) });
        licences.resends.push(mark);
        (licences.mark, licences.retries) = (Some(mark), licences.retries.saturating_add(1));
    }

    pub(super) fn note_handed_on(&mut self, message: MessageId) {
        self.licences(message).is_handed_on = true;
    }

    pub(super) fn is_handed_on(&self, message: MessageId) -> bool {
        self.is_licensed(message)
            && self.phase.licences.get(&message).is_some_and(|it| it.is_handed_on)
    }

    /// The next copy takes the place of this one, and its mark with it.
    pub(super) fn unpublish(&mut self, stamp: Stamp) {
        let mark = self.phase.marks.remove(&stamp);
        let licences = self.licences(stamp.message);
        licences.replaced += u32::from(mark.is_none());
        licences.resends.extend(mark);
    }

    pub(super) fn note_assumed_retry(&mut self, Stamp { message, copy }: Stamp) {
        self.licences(message).assumed_retry = Some(copy);
    }

    /// Whether a worker published it back to the route that it consumes.
    pub(super) fn is_retry(&self, sending: Sending, route: RouteId) -> bool {
        let publisher = self.registry.links[sending.link as usize].client;
        matches!(publisher, Client::Worker { route: own, .. } if own == route)
    }

    /// Why a message that has a copy already is being published again.
    pub(super) fn why_republished(&mut self, sending: Sending, route: RouteId) -> Option<Mark> {
        let Sending { stamp: Stamp { message, copy }, link } = sending;
        let licences = self.licences(message);
        if let Some(mark) = licences.resends.pop() {
            licences.replaced += 1;
            return Some(mark);
        }
        let turn = copy.saturating_sub(licences.replaced);
        if let Some(mark) = self.duplicated(sending, route) {
            return Some(mark);
        }
        let asked_for = match self.is_retry(sending, route) {
            true => {
                let mark = self.why_given_up(message, link);
                self.licences(message).failed.pop();
                mark
            }
            false => self.inherited(message, turn),
        };
        asked_for.or_else(|| {
            // A publisher can give up on an answer before its connection is known to have ended.
            let before = self.lives.copy(Stamp { message, copy: copy - 1 }).ok()?;
            before.is(CopyState::UNANSWERED).then_some(())?;
            self.fault_since(self.registry.links[link as usize].client, self.now_us).map(Mark::of)
        })
    }

    /// The mark of the fault that has the producer publish this copy, if there is one.
    fn duplicated(&mut self, sending: Sending, route: RouteId) -> Option<Mark> {
        (self.registry.links[sending.link as usize].client == Client::Producer).then_some(())?;
        let mut faults = self.faults.iter();
        let fault =
            faults.rposition(|it| it.info.impact == Impact::Duplicates && it.is_active())?;
        self.note_doubt(Excuse::Fault(fault), route, 1);
        // It is no try at its parent, so it takes no turn from one.
        self.licences(sending.stamp.message).replaced += 1;
        Some(Mark::of(Excuse::Fault(fault)))
    }

    /// A child may be published once for each try at its parent. `turn` counts those, from 0.
    fn inherited(&self, child: MessageId, turn: u32) -> Option<Mark> {
        let parent = self.lineage.parent(child)?;
        self.why_tried_again(parent).filter(|_| turn < self.tries(parent))
    }
}
