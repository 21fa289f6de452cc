//! Acks, and the retries and dead-lettering that Pulsar leaves to its clients.

use tokio::time::Instant;

use super::{NotDone, PulsarSession, Request, Sent};
use crate::broker::{
    Settlement, Tag, Token,
    burst::Receipt,
    pulsar::{
        entry::{self, Position},
        names::Queue,
        proto::{self, KeyValue, MessageId, Op},
    },
};

impl PulsarSession {
    pub(super) fn settle(
        &mut self,
        tag: &Tag,
        settlement: Settlement,
        token: Option<Token>,
    ) -> Result<(), NotDone> {
        let position = match tag {
            Tag::Opaque(bytes) => Position::from_bytes(bytes),
            Tag::Number(_) => None,
        };
        let position = position.ok_or("the tag names no Pulsar message")?;
        let consumer = self.consumer.as_mut().ok_or("the link has no subscription")?;
        consumer.id_for(position).ok_or("the tag names a partition that the topic lacks")?;
        if settlement == Settlement::Ack {
            let was_held = consumer.release(position);
            self.ack(position, was_held, token);
            return Ok(());
        }
        let attempts = consumer.held(position).ok_or("this link does not hold it")?.attempts;
        let retry = self.rules.retry();
        if settlement == Settlement::Reject {
            return self.dead_letter(position, "rejected", token);
        }
        if retry.max_attempts.is_some_and(|limit| attempts >= limit) {
            return self.dead_letter(position, "delivery_limit", token);
        }
        consumer.release(position);
        self.nacks.push_back((Instant::now() + retry.delay, position, token));
        Ok(())
    }

    pub(super) fn ack(&mut self, position: Position, was_held: bool, token: Option<Token>) {
        let Some(consumer) = &mut self.consumer else { return };
        let Some(consumer_id) = consumer.id_for(position) else { return };
        let ack = (consumer_id, consumer.ack_id(position, was_held));
        if let Some((consumer_id, earlier)) = self.acks.push(ack, token) {
            self.put_ack(consumer_id, Some(earlier), Receipt::default());
        }
        if self.itemised {
            self.end_burst();
        }
    }

    pub(super) fn end_burst(&mut self) {
        if let Some(((consumer_id, id), receipt)) = self.acks.end() {
            self.put_ack(consumer_id, Some(id), receipt);
        }
    }

    fn put_ack(&mut self, consumer_id: u64, id: Option<MessageId>, receipt: Receipt) {
        let request_id = receipt.is_awaited().then(|| self.expect(Request::Settle(receipt)));
        let ids = Vec::from_iter(id);
        let kind = proto::ACK_INDIVIDUAL;
        self.put(Op::Ack(proto::Ack { consumer_id, kind, ids, request_id, ..<_>::default() }));
    }

    /// Publishes a copy. The original is acknowledged only once the copy has its receipt.
    fn dead_letter(
        &mut self,
        position: Position,
        reason: &str,
        token: Option<Token>,
    ) -> Result<(), NotDone> {
        let consumer = self.consumer.as_ref().ok_or("the link has no subscription")?;
        let entry = consumer.held(position).ok_or("this link does not hold it")?.entry.clone();
        let name = consumer.queue.clone();
        let queue = Queue::parse(&name)?;
        let dead_letters = queue.dead_letters();
        self.need_producer(&dead_letters)?;
        let mut member = entry::members(entry)?.swap_remove(position.index as usize);
        let origin = [
            ("REAL_TOPIC", self.rules.namespace.topic(queue)),
            ("REAL_SUBSCRIPTION", queue.subscription.into()),
            ("ORIGIN_MESSAGE_ID", format!("{}:{}", position.ledger, position.entry)),
            ("DEAD_LETTER_REASON", reason.into()),
        ];
        member.properties.extend(origin.map(|(key, value)| KeyValue { key: key.into(), value }));
        self.send(&dead_letters, None, member, Sent { token, original: Some(position) })?;
        self.consumer.as_mut().map(|consumer| consumer.release(position));
        Ok(())
    }

    pub(super) fn send_due_nacks(&mut self) {
        while let Some(&(due, position, token)) = self.nacks.front()
            && due <= Instant::now()
            && let Some(consumer_id) = self.consumer.as_ref().and_then(|it| it.id_for(position))
        {
            self.nacks.pop_front();
            let ids = vec![position.whole_entry()];
            self.put(Op::Redeliver(proto::Redeliver { consumer_id, ids }));
            if token.is_some() {
                // That has no reply, but an ack of nothing has, and the broker works in order.
                self.put_ack(consumer_id, None, Receipt::of(token));
            }
        }
    }
}
