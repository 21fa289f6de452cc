//! A connection's subscriptions, the deliveries that they hold, and the transactions that ack those.

use std::collections::{BTreeMap, BTreeSet};

use crate::broker::{
    Settlement,
    decoder::{Fact, Transaction},
};

/// A subscription's number and a delivery's, which puts a subscription's deliveries in order.
pub type Place = (u64, u64);

/// `K` is what the protocol knows a delivery by.
pub struct Unsettled<K> {
    last_number: u64,
    subscribed: BTreeSet<u64>,
    held: BTreeMap<Place, K>,
    /// The transactions that have anything in them, with the deliveries that each has settled.
    open: BTreeMap<u64, Vec<(Place, K)>>,
    /// Subscriptions that were closed, and whose acks a transaction may yet commit.
    lingering: BTreeSet<u64>,
}

impl<K> Default for Unsettled<K> {
    fn default() -> Self {
        let (last_number, subscribed, held, open, lingering) = Default::default();
        Self { last_number, subscribed, held, open, lingering }
    }
}

impl<K> Unsettled<K> {
    /// A new one, for a subscription, a delivery, a publish or a transaction.
    pub fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn subscribe(&mut self) -> u64 {
        let subscription = self.number();
        self.subscribed.insert(subscription);
        subscription
    }

    pub fn is_subscribed(&self, subscription: u64) -> bool {
        self.subscribed.contains(&subscription)
    }

    /// Gives the delivery's number. Without a key, the broker took sending it for an ack.
    pub fn deliver(&mut self, subscription: u64, key: Option<K>) -> u64 {
        let delivery = self.number();
        self.held.extend(key.map(|key| ((subscription, delivery), key)));
        delivery
    }

    /// In the order of delivery.
    pub fn held_by(&self, subscription: u64) -> impl Iterator<Item = (Place, &K)> + Clone {
        let held = self.held.range((subscription, 0)..=(subscription, u64::MAX));
        held.map(|(place, key)| (*place, key))
    }

    /// The deliveries from the `first` to the `last`, or none unless both are held.
    pub fn between(
        &self,
        subscription: u64,
        first: impl Fn(&K) -> bool,
        last: impl Fn(&K) -> bool,
    ) -> Vec<Place> {
        let onwards = self.held_by(subscription).skip_while(|(_, key)| !first(key));
        let count = onwards.clone().position(|(_, key)| last(key)).map_or(0, |index| index + 1);
        onwards.take(count).map(|(place, _)| place).collect()
    }

    pub fn key(&self, place: Place) -> Option<&K> {
        self.held.get(&place)
    }

    /// Notes that something is being done in a transaction.
    pub fn enlist(&mut self, transaction: Option<u64>) -> Option<Transaction> {
        self.open.entry(transaction?).or_default();
        transaction.map(Transaction::OfConnection)
    }

    pub fn settle(&mut self, places: &[Place], how: Settlement, within: Option<u64>) -> Vec<Fact> {
        let mut facts = Vec::new();
        for &place in places {
            let Some(key) = self.held.remove(&place) else { continue };
            let transaction = self.enlist(within);
            if let Some(settled) = within.and_then(|number| self.open.get_mut(&number)) {
                settled.push((place, key));
            }
            let (delivery, answered, implied) = (place.1, false, false);
            facts.push(Fact::Settled { delivery, how, answered, implied, transaction });
        }
        facts
    }

    /// All that a subscription holds goes back to the broker.
    pub fn give_back(&mut self, subscription: u64, within: Option<u64>) -> Vec<Fact> {
        let places = Vec::from_iter(self.held_by(subscription).map(|(place, _)| place));
        self.settle(&places, Settlement::Nack, within)
    }

    /// An empty transaction gives no fact. Listeners commit one after each idle poll.
    pub fn commit(&mut self, number: u64) -> Vec<Fact> {
        let transaction = Transaction::OfConnection(number);
        let commit =
            self.open.remove(&number).map(|_| Fact::Commit { transaction, answered: false });
        commit.into_iter().chain(self.release_lingering()).collect()
    }

    /// With `returns`, what it settled goes back to the broker. Otherwise it is held again.
    pub fn roll_back(&mut self, number: u64, returns: bool) -> Vec<Fact> {
        let Some(settled) = self.open.remove(&number) else { return Vec::new() };
        let is_held = |((subscription, _), _): &(Place, K)| self.subscribed.contains(subscription);
        self.held.extend(settled.into_iter().filter(|it| !returns && is_held(it)));
        let rollback = Fact::Rollback { transaction: Transaction::OfConnection(number), returns };
        [rollback].into_iter().chain(self.release_lingering()).collect()
    }

    pub fn close(&mut self, subscriptions: impl IntoIterator<Item = u64>) -> Vec<Fact> {
        subscriptions.into_iter().flat_map(|it| self.close_one(it)).collect()
    }

    /// JMS lets a consumer be closed before the commit that acks its messages.
    fn close_one(&mut self, subscription: u64) -> Vec<Fact> {
        if !self.subscribed.remove(&subscription) {
            return Vec::new();
        }
        let returned = self.give_back(subscription, None);
        if !self.has_uncommitted_acks(subscription) {
            return vec![Fact::Released { subscription }];
        }
        self.lingering.insert(subscription);
        [Fact::Cancelled { subscription }].into_iter().chain(returned).collect()
    }

    fn has_uncommitted_acks(&self, subscription: u64) -> bool {
        self.open.values().flatten().any(|((own, _), _)| *own == subscription)
    }

    fn release_lingering(&mut self) -> Vec<Fact> {
        let lingering = std::mem::take(&mut self.lingering);
        let (waiting, over): (BTreeSet<u64>, _) =
            lingering.into_iter().partition(|&it| self.has_uncommitted_acks(it));
        self.lingering = waiting;
        over.into_iter().map(|subscription| Fact::Released { subscription }).collect()
    }
}
