//! Follows a connection's consumers and transactions, and what each kind of ack does.

use bytes::{Buf, Bytes};
use rustc_hash::FxHashMap;

use super::codec::{Envelope, Id, destination, exception, id, message_id, nested, transaction_id};
use crate::broker::{
    Settlement,
    decoder::{Fact, Message},
    observed::{
        unsettled::Unsettled,
        wire::{Fields, Parsed},
    },
};

const POISON_ACK: u8 = 1;
const STANDARD_ACK: u8 = 2;
const REDELIVERED_ACK: u8 = 3;
const INDIVIDUAL_ACK: u8 = 4;
const EXPIRED_ACK: u8 = 6;

const COMMIT: u8 = 2;
const ROLLBACK: u8 = 4;

/// The client subscribes to these by itself.
const ADVISORIES: &str = "ActiveMQ.Advisory.";

#[derive(Default)]
pub struct Consumers {
    subscriptions: FxHashMap<Id, u64>,
    transactions: FxHashMap<Id, u64>,
    /// Each with its message, which the client may hand to its handler again.
    unsettled: Unsettled<(Id, Message)>,
}

/// A client that has failed over rejects what it has handled, if the broker sends it again.
fn is_for_duplicate(rest: &mut Bytes) -> bool {
    let cause = rest.cut(4).and_then(|_count| exception(rest));
    cause.is_ok_and(|it| it.starts_with("Suppressing duplicate delivery"))
}

impl Consumers {
    pub fn subscribe(&mut self, rest: &mut Bytes) -> Parsed<Vec<Fact>> {
        let (consumer, browses, queue) = (id(rest)?, rest.flag()?, destination(rest)?);
        let window = u32::try_from(rest.try_get_i32()?.max(1)).ok();
        let Some(consumer) = consumer.filter(|_| !browses && !queue.starts_with(ADVISORIES)) else {
            return Ok(Vec::new());
        };
        let subscription = self.unsettled.subscribe();
        self.subscriptions.insert(consumer, subscription);
        Ok(vec![Fact::Subscribed { subscription, queue, window }])
    }

    /// Closes a consumer, or those of a session or a connection.
    pub fn remove(&mut self, owner: &Id) -> Vec<Fact> {
        let closed = self.subscriptions.extract_if(|consumer, _| consumer.starts_with(owner));
        self.unsettled.close(closed.map(|(_, subscription)| subscription))
    }

    pub fn dispatch(&mut self, rest: &mut Bytes, version: i32) -> Parsed<Option<Fact>> {
        let Some(subscription) = self.subscription(rest)? else { return Ok(None) };
        destination(rest)?;
        // One with no message ends a poll.
        let envelope =
            nested(rest, |it, kind| it.cut(5).and_then(|_| Envelope::read(it, kind, version)));
        let Some(envelope) = envelope? else { return Ok(None) };
        let message = envelope.message(rest.clone())?;
        Ok(Some(self.deliver(subscription, envelope.id, message)))
    }

    /// Gives the publish's number too.
    pub fn publish(
        &mut self,
        envelope: Envelope,
        rest: Bytes,
        confirming: bool,
    ) -> Parsed<(u64, Vec<Fact>)> {
        let (publish, message) = (self.unsettled.number(), envelope.message(rest)?);
        let within = self.transaction(envelope.transaction);
        let (queue, transaction) = (envelope.destination, self.unsettled.enlist(within));
        let terms = Fact::terms(message.terms(envelope.is_persistent));
        let published = Fact::Published { publish, queue, message, confirming, transaction };
        Ok((publish, terms.into_iter().chain([published]).collect()))
    }

    pub fn ack(&mut self, rest: &mut Bytes, version: i32) -> Parsed<Vec<Fact>> {
        let (_, transaction) = (destination(rest)?, transaction_id(rest)?);
        let Some(subscription) = self.subscription(rest)? else { return Ok(Vec::new()) };
        let kind = rest.try_get_u8()?;
        let (first, last) = (message_id(rest, version)?, message_id(rest, version)?);
        let first = if kind == INDIVIDUAL_ACK { &last } else { &first };
        let places = self.unsettled.between(
            subscription,
            |(own, _)| first.as_ref().is_none_or(|it| it == own),
            |(own, _)| last.as_ref() == Some(own),
        );
        Ok(match kind {
            STANDARD_ACK | INDIVIDUAL_ACK => {
                let within = self.transaction(transaction);
                self.unsettled.settle(&places, Settlement::Ack, within)
            }
            POISON_ACK if is_for_duplicate(rest) => {
                self.unsettled.settle(&places, Settlement::Reject, None);
                places.iter().map(|&(_, delivery)| Fact::Suppressed { delivery }).collect()
            }
            POISON_ACK | EXPIRED_ACK => self.unsettled.settle(&places, Settlement::Reject, None),
            // After a rollback the client delivers the messages again by itself, and only says so.
            REDELIVERED_ACK => {
                let again = |&place: &(u64, u64)| {
                    let (subscription, delivery) = place;
                    let message = self.unsettled.key(place)?.1.clone();
                    let returned = Fact::settled(delivery, Settlement::Nack);
                    Some([
                        returned,
                        Fact::Delivered { subscription, delivery, message, auto: false },
                    ])
                };
                places.iter().filter_map(again).flatten().collect()
            }
            // The others only widen the window.
            _ => Vec::new(),
        })
    }

    pub fn end_transaction(&mut self, rest: &mut Bytes) -> Parsed<Vec<Fact>> {
        let (_connection, own, step) = (id(rest)?, transaction_id(rest)?, rest.try_get_u8()?);
        let own = own.filter(|_| matches!(step, COMMIT | ROLLBACK));
        Ok(match own.and_then(|it| self.transactions.remove(&it)) {
            Some(number) if step == COMMIT => self.unsettled.commit(number),
            Some(number) => self.unsettled.roll_back(number, false),
            None => Vec::new(),
        })
    }

    fn subscription(&self, rest: &mut Bytes) -> Parsed<Option<u64>> {
        Ok(id(rest)?.and_then(|consumer| self.subscriptions.get(&consumer).copied()))
    }

    fn transaction(&mut self, own: Option<Id>) -> Option<u64> {
        Some(*self.transactions.entry(own?).or_insert_with(|| self.unsettled.number()))
    }

    fn deliver(&mut self, subscription: u64, own: Id, message: Message) -> Fact {
        let delivery = self.unsettled.deliver(subscription, Some((own, message.clone())));
        Fact::Delivered { subscription, delivery, message, auto: false }
    }
}
