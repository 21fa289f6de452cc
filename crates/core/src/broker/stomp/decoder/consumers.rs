//! Follows a connection's subscriptions, and which of their deliveries an ACK or a NACK covers.

use std::{collections::BTreeMap, hash::BuildHasher, ops::RangeInclusive};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::broker::{
    NackEffect, Settlement,
    decoder::{Fact, Message, Name, Transaction},
    stomp::dialect::Dialect,
};

/// A subscription's number and a delivery's, which orders deliveries for cumulative acks.
type Place = (u64, u64);

/// The subscriptions and transactions of one connection.
#[derive(Default)]
pub struct Consumers {
    subscriptions: FxHashMap<String, Source>,
    /// Subscription and delivery by ack id, and the reverse.
    unsettled: FxHashMap<String, (Source, u64)>,
    ack_ids: BTreeMap<Place, String>,
    /// By the client's name for each.
    transactions: FxHashMap<String, Uncommitted>,
}

#[derive(Clone, Copy)]
struct Source {
    subscription: u64,
    auto: bool,
    cumulative: bool,
}

/// An open transaction, with what it has taken out of `unsettled` and an ABORT puts back.
struct Uncommitted {
    number: u64,
    settled: Vec<(String, (Source, u64))>,
}

fn name(ack_id: &str) -> Name {
    (FxBuildHasher.hash_one(ack_id), ack_id.len() as u64)
}

impl Consumers {
    pub fn subscribe(&mut self, frame: &Message, queue: String, subscription: u64) -> Fact {
        let mode = frame.header("ack").unwrap_or("auto");
        let source = Source { subscription, auto: mode == "auto", cumulative: mode == "client" };
        self.subscriptions.insert(frame.header("id").unwrap_or_default().into(), source);
        let window = ["prefetch-count", "activemq.prefetchSize"]
            .iter()
            .find_map(|name| frame.header(name)?.parse().ok());
        Fact::Subscribed { subscription, queue, window }
    }

    pub fn unsubscribe(&mut self, frame: &Message, dialect: &dyn Dialect) -> Option<Fact> {
        let id = frame.header("id").unwrap_or_default();
        let subscription = self.subscriptions.remove(id)?.subscription;
        self.take((subscription, 0)..=(subscription, u64::MAX));
        Some(match dialect.release().is_empty() {
            true => Fact::Released { subscription },
            false => Fact::Cancelled { subscription },
        })
    }

    pub fn deliver(&mut self, message: Message, delivery: u64) -> Option<Vec<Fact>> {
        // STOMP 1.0 lets a subscription go without an id.
        let named = self.subscriptions.get(message.header("subscription").unwrap_or_default());
        let source = *named.or(self.subscriptions.get(""))?;
        let mut named = None;
        if !source.auto {
            let id = message.header("ack").or(message.header("message-id"))?;
            named = Some(Fact::Named { delivery, name: name(id) });
            self.hold(id.into(), (source, delivery));
        }
        let Source { subscription, auto, .. } = source;
        let delivered = Fact::Delivered { subscription, delivery, message, auto };
        Some([delivered].into_iter().chain(named).collect())
    }

    fn hold(&mut self, id: String, (source, delivery): (Source, u64)) {
        self.ack_ids.insert((source.subscription, delivery), id.clone());
        self.unsettled.insert(id, (source, delivery));
    }

    /// `number` is for the transaction that this frame may be the first of.
    pub fn transaction(&mut self, frame: &Message, number: u64) -> Option<Transaction> {
        Some(Transaction::OfConnection(self.uncommitted(frame, number)?.number))
    }

    fn uncommitted(&mut self, frame: &Message, number: u64) -> Option<&mut Uncommitted> {
        let entry = self.transactions.entry(frame.header("transaction")?.into());
        Some(entry.or_insert(Uncommitted { number, settled: Vec::new() }))
    }

    pub fn settle(
        &mut self,
        frame: &Message,
        is_ack: bool,
        dialect: &dyn Dialect,
        number: u64,
    ) -> Option<Vec<Fact>> {
        let id = frame.header("id").or(frame.header("message-id"))?;
        let Some(&(source, last)) = self.unsettled.get(id) else {
            return is_ack.then(|| vec![Fact::AckedInVain(name(id))]);
        };
        let is_cumulative = source.cumulative && (is_ack || dialect.nack_is_cumulative());
        let first = if is_cumulative { 0 } else { last };
        let covered = self.take((source.subscription, first)..=(source.subscription, last));
        let how = if is_ack { Settlement::Ack } else { negative(frame, dialect) };
        let open = dialect.transacts_acks().then(|| self.uncommitted(frame, number)).flatten();
        let transaction = open.as_ref().map(|it| Transaction::OfConnection(it.number));
        let facts = covered.iter().map(|&(_, (_, delivery))| Fact::Settled {
            delivery,
            how,
            answered: false,
            implied: delivery != last,
            transaction,
        });
        let facts = facts.collect();
        if let Some(open) = open {
            open.settled.extend(covered);
        }
        Some(facts)
    }

    pub fn end_transaction(&mut self, frame: &Message, commits: bool) -> Option<Fact> {
        let Uncommitted { number, settled } =
            self.transactions.remove(frame.header("transaction")?)?;
        let transaction = Transaction::OfConnection(number);
        if commits {
            return Some(Fact::Commit { transaction, answered: false });
        }
        settled.into_iter().for_each(|(id, held)| self.hold(id, held));
        Some(Fact::Rollback { transaction, returns: false })
    }

    fn take(&mut self, places: RangeInclusive<Place>) -> Vec<(String, (Source, u64))> {
        let covered = self.ack_ids.extract_if(places, |_, _| true);
        covered.filter_map(|(_, id)| self.unsettled.remove_entry(&id)).collect()
    }
}

/// What a NACK asks for.
fn negative(frame: &Message, dialect: &dyn Dialect) -> Settlement {
    let has = |(name, value): &(String, String)| frame.header(name) == Some(value);
    let rejects = dialect.reject().is_some_and(|headers| headers.iter().all(has));
    match rejects || dialect.capabilities().nack == NackEffect::DeadLetters {
        true => Settlement::Reject,
        false => Settlement::Nack,
    }
}
