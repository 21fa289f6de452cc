//! Where events go. The ledger numbers connections, consumers, processes and copies as they come.

use super::{Arrival, Ledger};
use crate::model::{
    envelope::Stamp,
    event::{Client, ConsumerId, Event, Lease, LinkId, ProcessId, Sending},
    forward::{Forward, ForwardId, Trail},
    identity::{MessageId, RouteId},
};

/// Puts events in one order, and applies each to a ledger.
pub trait EventSink {
    /// For an event that depends on the ledger. No other can come between the look and the event.
    fn record_with<T>(&self, make: impl FnOnce(&Ledger) -> (Event, T)) -> T;

    fn look<T>(&self, look: impl FnOnce(&Ledger) -> T) -> T;

    fn record(&self, event: Event) {
        self.record_with(|_| (event, ()));
    }

    fn started(&self, client: Client) -> ProcessId {
        self.record_with(|it| (Event::Started { client }, it.registry.processes.len() as ProcessId))
    }

    fn connected(&self, client: Client) -> LinkId {
        self.record_with(|it| (Event::Connected { client }, it.registry.links.len() as LinkId))
    }

    fn subscribed(
        &self,
        link: LinkId,
        route: RouteId,
        window: Option<u32>,
        lease: Lease,
    ) -> ConsumerId {
        let event = Event::Subscribed { link, route, window, lease };
        self.record_with(|it| (event, it.registry.consumers.len() as ConsumerId))
    }

    fn forwarded(&self, forward: Forward) -> ForwardId {
        self.record_with(|it| (Event::Forwarded(Box::new(forward)), it.phase.forwards.next_id()))
    }

    /// A forward of this message has been delivered on a route, or found there.
    fn arrived(&self, message: MessageId, forward: ForwardId, route: RouteId) -> Arrival {
        let arrival = self.look(|ledger| ledger.arrival(forward, route));
        let Arrival::New(Stamp { message: own, .. }) = arrival else { return arrival };
        self.record_with(|ledger| {
            let stamp = Stamp { message: own, copy: ledger.life(own).map_or(0, |it| it.copies) };
            (
                Event::Followed(message, forward, Trail::Arrived(own, stamp.copy)),
                Arrival::New(stamp),
            )
        })
    }

    /// The message's next copy went out, `lag_us` later than intended.
    fn published(&self, message: MessageId, link: LinkId, lag_us: u64) -> Sending {
        self.record_with(|ledger| {
            let copy = ledger.life(message).map_or(0, |life| life.copies);
            let sending = Sending { stamp: Stamp { message, copy }, link };
            (Event::Published(sending, lag_us), sending)
        })
    }
}
