//! What the frames of one connection mean. A frame may carry a batch, and so many facts.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use bytes::Bytes;
use rustc_hash::FxHashMap;

use crate::broker::{
    Settlement,
    decoder::{Fact, Message, Name, Side, Transaction},
    pulsar::{
        entry::{self, Member},
        names::{self, Queue},
        proto::{
            self, Ack, AckResponse, Deliver, EndTransaction, MessageId, Op, Publish, Redeliver,
            Subscribe,
        },
    },
};
use crate::model::forward::Terms;

/// Nothing is negotiated: this is the default of brokers and clients alike.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// The consumers, producers and open requests of one connection.
#[derive(Default)]
pub struct Watcher {
    last_number: u64,
    /// Subscriptions that await the broker's answer, by request.
    asked: FxHashMap<u64, Subscribe>,
    consumers: FxHashMap<u64, Consumer>,
    /// The topic of each producer.
    producers: FxHashMap<u64, String>,
    /// The publishes that await a receipt, by producer and sequence.
    unconfirmed: FxHashMap<(u64, u64), Range<u64>>,
    /// The deliveries whose ack awaits a receipt, and the commits that await a reply, by request.
    acked: FxHashMap<u64, Vec<u64>>,
    committing: FxHashMap<u64, Transaction>,
}

struct Consumer {
    subscription: u64,
    /// Shared and Key_Shared ignore cumulative acks, and can redeliver one message alone.
    shared: bool,
    /// By ledger and entry: each unsettled delivery's index in its batch, and its number.
    unsettled: BTreeMap<(u64, u64), Vec<(u32, u64)>>,
}

impl Watcher {
    pub fn see(&mut self, from: Side, op: Op, entry: Bytes) -> Result<Vec<Fact>, String> {
        let facts = match op {
            Op::Connected(_) => Some(vec![Fact::Heartbeat(Some(KEEP_ALIVE))]),
            Op::Subscribe(subscribe) => {
                self.asked.insert(subscribe.request_id, subscribe);
                None
            }
            Op::Success(reply) => {
                self.asked.remove(&reply.request_id).map(|it| self.subscribed(&it))
            }
            Op::Failure(reply) => {
                self.asked.remove(&reply.request_id);
                Some(vec![Fact::Complaint(reply.message)])
            }
            Op::AckResponse(reply) => Some(self.receipted(reply)),
            Op::EndTransaction(end) => Some(vec![self.ended(&end)]),
            Op::TransactionEnded(reply) => {
                self.committing.remove(&reply.request_id).map(|transaction| {
                    vec![Fact::Committed {
                        transaction,
                        refusal: refusal(reply.code, reply.message),
                    }]
                })
            }
            Op::Producer(producer) => {
                self.producers.insert(producer.producer_id, names::short(&producer.topic).into());
                None
            }
            Op::Send(sequence) => Some(self.published(&sequence, entry)?),
            Op::SendReceipt(it) => Some(self.confirmed(it.producer_id, it.sequence_id, true)),
            Op::SendError(error) => {
                let mut facts = self.confirmed(error.producer_id, error.sequence_id, false);
                facts.push(Fact::Complaint(error.message));
                Some(facts)
            }
            Op::Deliver(deliver) => Some(self.delivered(&deliver, entry)?),
            Op::Ack(ack) => self.acked(&ack),
            Op::Redeliver(nack) => {
                self.consumers.get_mut(&nack.consumer_id).map(|it| it.nacked(&nack))
            }
            Op::CloseConsumer(close) | Op::Unsubscribe(close) => Some(self.closed(from, close.id)),
            _ => None,
        };
        Ok(facts.unwrap_or_default())
    }

    fn numbers(&mut self, count: usize) -> Range<u64> {
        let first = self.last_number + 1;
        self.last_number += count as u64;
        first..self.last_number + 1
    }

    fn subscribed(&mut self, subscribe: &Subscribe) -> Vec<Fact> {
        let subscription = self.numbers(1).start;
        let shared = names::Kind::is_shared(subscribe.kind);
        let consumer = Consumer { subscription, shared, unsettled: BTreeMap::new() };
        self.consumers.insert(subscribe.consumer_id, consumer);
        let topic = names::short(&subscribe.topic);
        let queue = Queue { topic, subscription: &subscribe.subscription }.to_string();
        // Permits limit what is on its way to the client, not what it holds.
        vec![Fact::Subscribed { subscription, queue, window: None }]
    }

    fn acked(&mut self, ack: &Ack) -> Option<Vec<Fact>> {
        let consumer = self.consumers.get_mut(&ack.consumer_id)?;
        let holds_named = ack.ids.iter().any(|id| consumer.unsettled.contains_key(&place(id)));
        let (deliveries, unheld) = consumer.acked(ack);
        let named = deliveries.last().filter(|_| holds_named).copied();
        let is_implied = |delivery| ack.kind != proto::ACK_INDIVIDUAL && Some(delivery) != named;
        let transaction = transaction(ack.transaction_low, ack.transaction_high);
        // In a transaction, it is the commit that is answered.
        let request = ack.request_id.filter(|_| transaction.is_none());
        let (how, answered) = (Settlement::Ack, request.is_some());
        let fact = |&delivery| Fact::Settled {
            delivery,
            how,
            answered,
            implied: is_implied(delivery),
            transaction,
        };
        let facts = deliveries.iter().map(fact).chain(unheld.into_iter().map(Fact::AckedByName));
        let facts = facts.collect();
        self.acked.extend(request.map(|request| (request, deliveries)));
        Some(facts)
    }

    fn receipted(&mut self, reply: AckResponse) -> Vec<Fact> {
        let acked = reply.request_id.and_then(|request| self.acked.remove(&request));
        let refusal = refusal(reply.code, reply.message);
        let fact = |delivery| Fact::Receipt { delivery, refusal: refusal.clone() };
        acked.into_iter().flatten().map(fact).chain(refusal.clone().map(Fact::Complaint)).collect()
    }

    fn ended(&mut self, end: &EndTransaction) -> Fact {
        let transaction = Transaction::OfClient(end.transaction_high(), end.transaction_low());
        if end.action() != proto::TRANSACTION_COMMIT {
            return Fact::Rollback { transaction, returns: true };
        }
        self.committing.insert(end.request_id, transaction);
        Fact::Commit { transaction, answered: true }
    }

    /// Closing its last consumer is as near as a client comes to a goodbye.
    fn closed(&mut self, from: Side, consumer_id: u64) -> Vec<Fact> {
        let consumer = self.consumers.remove(&consumer_id);
        let released = consumer.map(|it| Fact::Released { subscription: it.subscription });
        let goodbye = (from == Side::Client && self.consumers.is_empty()).then_some(Fact::Goodbye);
        released.into_iter().chain(goodbye).collect()
    }

    fn published(&mut self, sequence: &Publish, entry: Bytes) -> Result<Vec<Fact>, String> {
        let Some(queue) = self.producers.get(&sequence.producer_id).cloned() else {
            return Ok(Vec::new());
        };
        let (metadata, _) = entry::open(entry.clone())?;
        // A message with a time of its own is never batched.
        let due_ms = metadata.deliver_at_ms.and_then(|ms| u64::try_from(ms).ok());
        let delay_ms = due_ms.map(|ms| ms.saturating_sub(metadata.publish_time_ms));
        let terms = Fact::terms(Terms { is_transient: false, delay_ms });
        let members = entry::members(entry)?;
        let numbers = self.numbers(members.len());
        self.unconfirmed.insert((sequence.producer_id, sequence.sequence_id), numbers.clone());
        let fact = |(publish, member)| Fact::Published {
            publish,
            queue: queue.clone(),
            message: message(member),
            confirming: true,
            transaction: transaction(sequence.transaction_low, sequence.transaction_high),
        };
        Ok(terms.into_iter().chain(numbers.zip(members).map(fact)).collect())
    }

    fn confirmed(&mut self, producer_id: u64, sequence_id: u64, stored: bool) -> Vec<Fact> {
        let numbers = self.unconfirmed.remove(&(producer_id, sequence_id)).unwrap_or_default();
        numbers.map(|publish| Fact::Confirmed { publish, stored }).collect()
    }

    fn delivered(&mut self, deliver: &Deliver, entry: Bytes) -> Result<Vec<Fact>, String> {
        let members = entry::unacked(&deliver.id, &deliver.unacked_bits, entry)?;
        let numbers = self.numbers(members.len());
        let Some(consumer) = self.consumers.get_mut(&deliver.consumer_id) else {
            return Ok(Vec::new());
        };
        let unsettled = members.iter().map(|(position, _)| position.index).zip(numbers.clone());
        consumer.unsettled.insert(place(&deliver.id), unsettled.collect());
        let subscription = consumer.subscription;
        let fact = |(delivery, (_, member))| Fact::Delivered {
            subscription,
            delivery,
            message: message(member),
            auto: false,
        };
        let names =
            numbers.clone().map(|delivery| Fact::Named { delivery, name: place(&deliver.id) });
        Ok(numbers.zip(members).map(fact).chain(names).collect())
    }
}

impl Consumer {
    /// Gives the deliveries that it covers, and the names of those that are not held here.
    fn acked(&mut self, ack: &Ack) -> (Vec<u64>, Vec<Name>) {
        let (mut settled, mut unheld) = (Vec::new(), Vec::new());
        if ack.kind != proto::ACK_INDIVIDUAL {
            let ([id], false) = (&ack.ids[..], self.shared) else { return <_>::default() };
            let later = self.unsettled.split_off(&place(id));
            settled.extend(std::mem::replace(&mut self.unsettled, later).into_values().flatten());
        }
        for id in &ack.ids {
            let Some(members) = self.unsettled.remove(&place(id)) else {
                unheld.extend(id.unacked_bits.is_empty().then(|| place(id)));
                continue;
            };
            let (left, acked): (Vec<_>, Vec<_>) = members
                .into_iter()
                .partition(|&(index, _)| entry::bit_is_set(&id.unacked_bits, index));
            settled.extend(acked);
            if !left.is_empty() {
                self.unsettled.insert(place(id), left);
            }
        }
        (settled.into_iter().map(|(_, delivery)| delivery).collect(), unheld)
    }

    fn nacked(&mut self, nack: &Redeliver) -> Vec<Fact> {
        let settled: Vec<_> = if nack.ids.is_empty() || !self.shared {
            std::mem::take(&mut self.unsettled).into_values().flatten().collect()
        } else {
            nack.ids.iter().filter_map(|id| self.unsettled.remove(&place(id))).flatten().collect()
        };
        settled.into_iter().map(|(_, delivery)| Fact::settled(delivery, Settlement::Nack)).collect()
    }
}

fn transaction(low: Option<u64>, high: Option<u64>) -> Option<Transaction> {
    low.or(high).map(|_| Transaction::OfClient(high.unwrap_or(0), low.unwrap_or(0)))
}

fn refusal(code: Option<i32>, message: Option<String>) -> Option<String> {
    message.or(code.map(|code| format!("error {code}")))
}

fn place(id: &MessageId) -> (u64, u64) {
    (id.ledger, id.entry)
}

fn message(mut member: Member) -> Message {
    Message { headers: member.take_headers(), body: member.body }
}
