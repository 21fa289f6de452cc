//! Follows one channel's subscriptions, and which of their deliveries an ack covers.

use std::collections::{BTreeMap, VecDeque};

use amq_protocol::protocol::{
    basic::{AMQPMethod, Consume},
    tx,
};
use bytes::Bytes;

use super::framing;
use crate::broker::{
    Settlement,
    decoder::{Fact, Transaction},
};

/// The consumers of one channel, and its transaction.
#[derive(Default)]
pub struct Consumers {
    window: Option<u32>,
    /// Requests whose reply will give the consumer's tag.
    requested: VecDeque<Consume>,
    by_tag: BTreeMap<String, Source>,
    /// Polling a queue with `basic.get` counts as subscribing to it.
    by_polled_queue: BTreeMap<String, u64>,
    last_poll: Option<Source>,
    subscriptions: Vec<u64>,
    /// Our number for each delivery tag.
    unsettled: BTreeMap<u64, u64>,
    /// Always open, once the channel has asked for transactions.
    pub transaction: Option<Transaction>,
    /// What that has taken out of `unsettled`, and a rollback puts back.
    uncommitted: Vec<(u64, u64)>,
    /// Commits that await their reply.
    committing: VecDeque<Transaction>,
}

#[derive(Clone, Copy)]
struct Source {
    subscription: u64,
    auto: bool,
}

impl Consumers {
    /// `number` is for the subscription or delivery that this method may begin.
    pub fn follow(&mut self, method: AMQPMethod, frame: &Bytes, number: u64) -> Vec<Fact> {
        let negative = |requeue| if requeue { Settlement::Nack } else { Settlement::Reject };
        match method {
            AMQPMethod::Qos(qos) => {
                self.window = (qos.prefetch_count > 0).then_some(qos.prefetch_count.into());
            }
            AMQPMethod::Consume(consume) if consume.nowait => return self.consume(consume, number),
            AMQPMethod::Consume(consume) => self.requested.push_back(consume),
            AMQPMethod::ConsumeOk(reply) => {
                if let Some(consume) = self.requested.pop_front() {
                    return self
                        .consume(Consume { consumer_tag: reply.consumer_tag, ..consume }, number);
                }
            }
            // The broker's own cancel asks for no reply. Until a reply, deliveries can still come.
            AMQPMethod::Cancel(cancel) if cancel.nowait => {
                return self.cancel(cancel.consumer_tag.as_str());
            }
            AMQPMethod::CancelOk(reply) => return self.cancel(reply.consumer_tag.as_str()),
            AMQPMethod::Get(get) => {
                let subscription =
                    *self.by_polled_queue.entry(get.queue.to_string()).or_insert(number);
                self.last_poll = Some(Source { subscription, auto: get.no_ack });
                if subscription == number {
                    return self.subscribe(number, get.queue.into(), None);
                }
            }
            AMQPMethod::Deliver(deliver) => {
                let source = self.by_tag.get(deliver.consumer_tag.as_str()).copied();
                return self.deliver(source, deliver.delivery_tag, frame, number);
            }
            AMQPMethod::GetOk(got) => {
                return self.deliver(self.last_poll, got.delivery_tag, frame, number);
            }
            AMQPMethod::Ack(ack) => {
                return self.request(ack.delivery_tag, ack.multiple, Settlement::Ack);
            }
            AMQPMethod::Nack(nack) => {
                return self.request(nack.delivery_tag, nack.multiple, negative(nack.requeue));
            }
            AMQPMethod::Reject(reject) => {
                return self.request(reject.delivery_tag, false, negative(reject.requeue));
            }
            AMQPMethod::Recover(_) | AMQPMethod::RecoverAsync(_) => {
                let all = std::mem::take(&mut self.unsettled).into_values();
                return all.map(|delivery| Fact::settled(delivery, Settlement::Nack)).collect();
            }
            _ => {}
        }
        Vec::new()
    }

    /// `number` is for the transaction that begins.
    pub fn transact(&mut self, method: &tx::AMQPMethod, number: u64) -> Option<Fact> {
        let next = Transaction::OfConnection(number);
        match method {
            tx::AMQPMethod::Select(_) => {
                self.transaction.get_or_insert(next);
                None
            }
            tx::AMQPMethod::Commit(_) => {
                let transaction = std::mem::replace(self.transaction.as_mut()?, next);
                self.uncommitted.clear();
                self.committing.push_back(transaction);
                Some(Fact::Commit { transaction, answered: true })
            }
            tx::AMQPMethod::CommitOk(_) => {
                Some(Fact::Committed { transaction: self.committing.pop_front()?, refusal: None })
            }
            tx::AMQPMethod::Rollback(_) => {
                let transaction = std::mem::replace(self.transaction.as_mut()?, next);
                self.unsettled.extend(self.uncommitted.drain(..));
                Some(Fact::Rollback { transaction, returns: false })
            }
            _ => None,
        }
    }

    /// Closing the channel gives deliveries back; cancelling a consumer does not.
    pub fn release(&mut self, why: &str) -> Vec<Fact> {
        let Self { subscriptions, transaction, committing, .. } = std::mem::take(self);
        let refused = |transaction| Fact::Committed { transaction, refusal: Some(why.to_owned()) };
        let undone = transaction.map(|transaction| Fact::Rollback { transaction, returns: false });
        let released =
            subscriptions.into_iter().map(|subscription| Fact::Released { subscription });
        committing.into_iter().map(refused).chain(undone).chain(released).collect()
    }

    /// The tag is remembered, since a delivery can cross a cancel that waits for no reply.
    fn cancel(&self, tag: &str) -> Vec<Fact> {
        let source = self.by_tag.get(tag);
        Vec::from_iter(source.map(|it| Fact::Cancelled { subscription: it.subscription }))
    }

    fn consume(&mut self, consume: Consume, subscription: u64) -> Vec<Fact> {
        let auto = consume.no_ack;
        self.by_tag.insert(consume.consumer_tag.into(), Source { subscription, auto });
        self.subscribe(subscription, consume.queue.into(), self.window.filter(|_| !auto))
    }

    fn subscribe(&mut self, subscription: u64, queue: String, window: Option<u32>) -> Vec<Fact> {
        self.subscriptions.push(subscription);
        vec![Fact::Subscribed { subscription, queue, window }]
    }

    fn deliver(
        &mut self,
        source: Option<Source>,
        tag: u64,
        frame: &Bytes,
        delivery: u64,
    ) -> Vec<Fact> {
        let Some(Source { subscription, auto }) = source else { return Vec::new() };
        let message = framing::message(frame);
        let mut facts = vec![Fact::Delivered { subscription, delivery, message, auto }];
        if !auto {
            self.unsettled.insert(tag, delivery);
            facts.push(Fact::Named { delivery, name: (0, tag) });
        }
        facts
    }

    fn request(&mut self, tag: u64, multiple: bool, how: Settlement) -> Vec<Fact> {
        // Zero stands for all so far, and so not for what arrives before a commit.
        let latest = self.unsettled.keys().next_back().filter(|_| multiple && tag == 0);
        let tag = latest.copied().unwrap_or(tag);
        if !self.unsettled.contains_key(&tag) {
            return Vec::from_iter((how == Settlement::Ack).then_some(Fact::AckedInVain((0, tag))));
        }
        let first = if multiple { 0 } else { tag };
        let covered = Vec::from_iter(self.unsettled.extract_if(first..=tag, |_, _| true));
        let transaction = self.transaction;
        self.uncommitted.extend(covered.iter().filter(|_| transaction.is_some()));
        let fact = |(own, delivery)| Fact::Settled {
            delivery,
            how,
            answered: false,
            implied: own != tag,
            transaction,
        };
        covered.into_iter().map(fact).collect()
    }
}
