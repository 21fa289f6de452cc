//! The publishes of a user's producer. Each that carries a submission's id is a copy of that message.

use super::{HoldGuard, Notice, Observer, effect_name, publish::SentMessage};
use crate::{
    broker::decoder::{Fact, Message},
    ledger::EventSink,
    model::{
        envelope::Label,
        event::{Client, Event, LinkId},
        forward::{Terms, describe},
        identity::MessageId,
    },
};

const MOST_DESTINATIONS: usize = 4;

impl<S: EventSink> Observer<S> {
    pub(super) fn is_producer(&self) -> bool {
        self.client == Client::Producer
    }

    /// The submissions that a message of the producer's names, in its body or its headers.
    pub(super) fn submissions_in(&self, message: &Message) -> Vec<MessageId> {
        if !self.is_producer() {
            return Vec::new();
        }
        let headers = message.headers.iter().map(|(_, value)| value.as_bytes());
        let texts = headers.chain([&message.body[..]]);
        let mut named = Vec::from_iter(texts.flat_map(|text| self.route.ids.find(text)));
        named.sort_unstable();
        named.dedup();
        named
    }

    /// The copy that a publish is, unless it cannot be told, and what that calls for.
    pub(super) fn produced(
        &mut self,
        link: LinkId,
        (queue, terms): (&str, Terms),
        message: &Message,
    ) -> (Option<SentMessage>, Notice) {
        let [id] = self.submissions_in(message)[..] else {
            let ids = self.submissions_in(message).len();
            return (
                None,
                Notice::Unidentified { ids, is_on_route: *queue == *self.route.to_input },
            );
        };
        let copy = self.sink.published(id, link, 0);
        if terms != Terms::default() {
            self.sink.record(Event::SentWith(copy, terms));
        }
        let to = describe(&effect_name(&self.route.ids.blank(queue)));
        let is_elsewhere = *queue != *self.route.to_input;
        if is_elsewhere
            && self.destinations.len() < MOST_DESTINATIONS
            && !self.destinations.contains(&to)
        {
            self.destinations.push(to.clone());
            self.sink.record(Event::ProducerSentTo(to));
        }
        let label = Notice::Label(copy.stamp.headers(&self.route.run, &message.body));
        (Some(SentMessage::of_copy(copy)), label)
    }

    pub(super) fn returned_to_producer(&self, message: &Message) {
        if let Some((Label::Copy(stamp), _)) = self.label_of(message) {
            self.sink.record(Event::Unroutable(stamp.message));
        }
    }

    /// A fault that is aimed at the producer finds it in the middle of a publish.
    pub(super) fn holds_publish(&self, facts: &[Fact]) -> Option<HoldGuard> {
        let is_submission = |fact: &Fact| match fact {
            Fact::Published { message, .. } => !self.submissions_in(message).is_empty(),
            _ => false,
        };
        self.hold.guard(self.hold.is_aimed() && facts.iter().any(is_submission))
    }
}
