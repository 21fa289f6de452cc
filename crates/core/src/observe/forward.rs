//! A worker's publishes to anywhere but its input and output queues, and their deliveries from
//! queues that are no route's.

use super::{Observer, Visibility, effect_of, side_log::is_named_for_dead_letters};
use crate::{
    broker::decoder::Message,
    ledger::EventSink,
    model::{
        envelope::{Label, RUN_HEADER, STAMP_HEADER},
        event::{Event, LinkId},
        forward::{Forward, ForwardId, Terms, Trail},
        identity::MessageId,
        policy::DeadLetter,
    },
};

/// A forward, and the message that it is about.
pub(super) type Forwarded = (MessageId, ForwardId);

impl<S: EventSink> Observer<S> {
    /// The label of a message of this run, and whether its body is the one that was published.
    pub(super) fn label_of(&self, message: &Message) -> Option<(Label, bool)> {
        (message.header(RUN_HEADER)? == self.route.run).then_some(())?;
        let found = Label::read(message.header(STAMP_HEADER)?, &message.body);
        found.filter(|(label, _)| label.message() < self.route.lineage.total())
    }

    /// Records a publish that is about a delivered message. `named` are the ids in its body.
    pub(super) fn forward(
        &self,
        link: LinkId,
        (queue, terms): (&str, Terms),
        named: &[MessageId],
        message: &Message,
    ) -> Option<Forwarded> {
        let route = &self.route;
        let about = route.delivered_among(named).first().copied();
        let id = about.or_else(|| self.retried(&[], message))?;
        let has_label = self.label_of(message).is_some_and(|(it, _)| route.own(it.message()) == id);
        let (to, brood) = (route.ids.blank(queue), route.lineage.children(id));
        let forward = Forward {
            message: id,
            link,
            effect: effect_of(&to),
            is_dead_letter: self.is_dead_letter_queue(queue),
            to,
            is_copy: has_label || route.index().has_body(id, &message.body),
            is_work: route.visibility == Visibility::Publishes
                && route.accepts_result(&message.body),
            child: named.iter().copied().find(|child| brood.contains(child)),
            terms,
        };
        Some((id, self.sink.forwarded(forward)))
    }

    fn is_dead_letter_queue(&self, queue: &str) -> bool {
        let is_brokers = self.sink.look(|ledger| {
            let policy = &ledger.policies[self.route.id];
            let is_it =
                matches!(&policy.dead_letter, Some(DeadLetter::Kept(Some(it))) if it == queue);
            is_it && !policy.retries_dead_letters
        });
        is_brokers
            || self.route.dead_letters.as_deref() == Some(queue)
            || self.route.lease.is_group() && is_named_for_dead_letters(queue)
    }

    pub(super) fn note_trail(&self, (message, forward): Forwarded, trail: Trail) {
        self.sink.record(Event::Followed(message, forward, trail));
    }

    pub(super) fn unroutable(&self, message: &Message) {
        if let Some((Label::Forward(message, forward), _)) = self.label_of(message) {
            self.note_trail((message, forward), Trail::Unroutable);
        }
    }

    /// Gives the forward that the worker now holds, if it is one.
    pub(super) fn delivered_aside(&self, queue: &str, message: &Message) -> Option<Forwarded> {
        let (label, is_dead) = (self.label_of(message)?.0, self.is_dead_letter_queue(queue));
        let forward = match label {
            Label::Copy(stamp) => Err(stamp),
            Label::Forward(message, id) => {
                let arrived = self.sink.look(|it| it.follows(id).then(|| it.arrived_as(id)))?;
                arrived.map_or(Ok((message, id)), Err)
            }
        };
        match forward {
            Err(stamp) if is_dead && self.route.index().latest(stamp.message).is_some() => {
                self.sink.record(Event::FoundDead(stamp.message, stamp.copy, Box::default()));
            }
            Err(_) => {}
            Ok(forward) if is_dead => self.note_trail(forward, Trail::Dead(queue.to_owned())),
            Ok(forward) => {
                self.note_trail(forward, Trail::Passed(queue.to_owned()));
                return Some(forward);
            }
        }
        None
    }
}
