//! Acks and nacks, including those that name a delivery of another connection.

use super::{Notice, Observer};
use crate::{
    broker::{Settlement, decoder::Name},
    ledger::EventSink,
    model::{
        event::{Delivery, Event, LinkId},
        forward::Trail,
        identity::MessageId,
    },
};

/// A delivery that has not been settled, and what an ack would call it.
pub(super) struct Held {
    pub delivery: Delivery,
    pub name: Option<Name>,
    /// The worker has published it to `DEAD_QUEUE`.
    pub is_dead_lettered: bool,
}

impl Held {
    pub fn new(delivery: Delivery) -> Self {
        Self { delivery, name: None, is_dead_lettered: false }
    }
}

impl<S: EventSink> Observer<S> {
    /// Gives the delivery, if it is one of the route's and was still unsettled.
    pub(super) fn settle(
        &mut self,
        link: LinkId,
        number: u64,
        how: Settlement,
    ) -> Option<Delivery> {
        self.adopt(number);
        let link = self.keeper(link);
        if let Some(forward) = self.connections.get_mut(&link)?.aside.remove(&number)
            && how == Settlement::Ack
        {
            self.note_trail(forward, Trail::Taken);
        }
        let Held { delivery, name, is_dead_lettered } =
            self.connections.get_mut(&link)?.unsettled.remove(&number)?;
        if let Some(orphans) = name.and_then(|name| self.orphans.get_mut(&name)) {
            orphans.retain(|(_, orphan)| orphan.stamp.message != delivery.stamp.message);
        }
        match how {
            Settlement::Ack if is_dead_lettered => self.sink.record(Event::Rejected(delivery)),
            Settlement::Ack => self.acked(delivery),
            Settlement::Nack => self.sink.record(Event::Returned(delivery)),
            Settlement::Reject => self.sink.record(Event::Rejected(delivery)),
        }
        Some(delivery)
    }

    /// The messages that the replica holds.
    pub fn unsettled(&self) -> Vec<MessageId> {
        let held = self.connections.values().flat_map(|it| it.unsettled.values());
        held.map(|held| held.delivery.stamp.message).collect()
    }

    pub(super) fn acked(&self, delivery: Delivery) {
        self.route.index().note_ack(delivery.stamp.message);
        self.sink.record(Event::Acked(delivery));
    }

    pub(super) fn receipted(&self, delivery: Delivery, refusal: Option<&str>) {
        self.sink.record(match refusal {
            None => Event::AckReceipted(delivery),
            Some(why) => Event::AckRefused(delivery, why.into()),
        });
    }

    /// The work on any of the unsettled deliveries may have died.
    pub fn fail_unsettled(&self) {
        let held = self.connections.values().flat_map(|it| it.unsettled.values());
        held.for_each(|held| self.sink.record(Event::Failed(held.delivery)));
    }

    /// Remembers the names of these deliveries, whose consumer has ended.
    pub(super) fn orphan(&mut self, link: LinkId, picks: impl Fn(Delivery) -> bool) {
        let Some(connection) = self.connections.get_mut(&link) else { return };
        let ended = connection.unsettled.extract_if(.., |_, held| picks(held.delivery));
        for (name, delivery) in ended.filter_map(|(_, held)| Some((held.name?, held.delivery))) {
            let orphans = self.orphans.entry(name).or_default();
            orphans.retain(|(_, other)| other.stamp.message != delivery.stamp.message);
            orphans.push((link, delivery));
        }
    }

    /// The broker takes it for the message, whoever holds that now.
    pub(super) fn acked_by_name(&mut self, name: Name) -> Option<Notice> {
        for (_, orphan) in self.orphans.remove(&name)? {
            let latest = self.route.index().latest(orphan.stamp.message);
            latest.into_iter().for_each(|delivery| self.acked(delivery));
        }
        Some(Notice::Settled)
    }

    /// It is a lost settlement if it names a delivery of an earlier connection. One of this
    /// connection's was on its way when its subscription or channel ended.
    pub(super) fn acked_in_vain(&mut self, link: LinkId, name: Name) {
        let Some(orphans) = self.orphans.get_mut(&name) else { return };
        if orphans.iter().all(|(own, _)| *own != link)
            && let Some((_, delivery)) = orphans.pop()
        {
            self.sink.record(Event::AckStale(delivery));
        }
    }
}
