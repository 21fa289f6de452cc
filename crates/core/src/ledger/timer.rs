//! Ack timers. A broker does not say that one has run out: the copy just comes again.

use super::{
    Applied, Consumer, Inconsistent, Ledger,
    life::{CopyState, Custody},
    phase::keep_sample,
};
use crate::model::{
    envelope::Stamp,
    event::{Delivery, Lease},
    identity::{MessageId, RouteId},
};

/// A redelivery that a worker puts off for longer than this is waited for only this long.
const LONGEST_DEFERRAL_US: u64 = 120_000_000;

impl Ledger {
    /// Whether the broker can have taken this copy from a consumer that lives on, and never gave it
    /// back. A timer starts no sooner than the publish.
    pub(super) fn may_be_taken_back(&self, stamp: Stamp, copy: &CopyState) -> bool {
        let holder = &self.registry.consumers[copy.holder as usize];
        match holder.lease {
            Lease::Timer(_) => {}
            // A synthetic worker never claims what it holds or has acked.
            Lease::Claim => return holder.process.is_some(),
            other => return !other.is_connection(),
        }
        let age_us =
            self.lives.get(stamp.message).map(|life| self.now_us.saturating_sub(life.sent_us()));
        copy.is(CopyState::FAILED) || age_us >= holder.lease_us()
    }

    /// The copy is being delivered again. Its holder need not settle it now, and still may.
    pub(super) fn expire(
        &mut self,
        stamp: Stamp,
        route: RouteId,
        copy: &CopyState,
        is_excused: bool,
    ) {
        let Some(holder) = self.registry.consumers.get_mut(copy.holder as usize) else { return };
        if self.phase.overdue.remove(&stamp) && copy.custody != Custody::Held {
            // Its ack was late, and not lost.
            self.lives.copy(stamp).into_iter().for_each(|copy| copy.standing_acks = 0);
        }
        if copy.custody != Custody::Held || !matches!(holder.lease, Lease::Timer(_)) {
            return;
        }
        holder.unsettled = holder.unsettled.saturating_sub(1);
        *self.phase.expired.entry((stamp, copy.holder)).or_default() += 1;
        if !is_excused && holder.ended_us.is_none() {
            self.note_expired(stamp, route);
        }
    }

    fn note_expired(&mut self, stamp: Stamp, route: RouteId) {
        let (count, samples) = &mut self.phase.signs[route].expired;
        *count += 1;
        keep_sample(samples, stamp.message);
    }

    /// The worker speaks of a delivery. If its timer ran out first, it is luck that nobody else has
    /// been given the copy, and the broker may yet send it whatever the worker now says.
    pub(super) fn check_timer(&mut self, Delivery { stamp, consumer }: Delivery) -> Applied {
        let (route, copy) = (self.route_of(stamp.message)?, *self.lives.copy(stamp)?);
        let Consumer { lease, process, client, .. } = *self.registry.consumer(consumer)?;
        // Only a user's worker has its acks in progress recorded.
        let (Lease::Timer(timer_ms), Some(_)) = (lease, process) else { return Ok(()) };
        if (copy.holder, copy.custody) == (consumer, Custody::Held)
            && u64::from(self.now_ms().saturating_sub(copy.touched_ms)) > timer_ms
            && !copy.is(CopyState::FAILED)
            && self.fault_since(client, copy.touched_us()).is_none()
            && self.phase.overdue.insert(stamp)
        {
            self.note_expired(stamp, route);
        }
        Ok(())
    }

    /// How often a timer has run out on a live consumer of this route with no excuse, and on which messages.
    pub fn expired(&self, route: RouteId) -> &(u64, Vec<MessageId>) {
        &self.phase.signs[route].expired
    }

    /// A consumer holds one delivery fewer, unless this settles one that had expired.
    pub(super) fn let_go(
        &mut self,
        Delivery { stamp, consumer }: Delivery,
    ) -> Result<(), Inconsistent> {
        let copy = self.lives.copy(stamp)?;
        let is_current = (copy.holder, copy.custody) == (consumer, Custody::Held);
        let count = match self.phase.expired.get_mut(&(stamp, consumer)) {
            Some(expired @ 1..) if !is_current => expired,
            _ => &mut self.registry.consumer(consumer)?.unsettled,
        };
        *count = count.saturating_sub(1);
        Ok(())
    }

    pub(super) fn extended(&mut self, delivery: Delivery) -> Applied {
        self.check_timer(delivery)?;
        let Delivery { stamp, consumer } = delivery;
        // A claim is often renewed over another connection than the one that a fault has broken,
        // so that does not show the handler to be unharmed.
        let is_timed = self.registry.consumer(consumer)?.lease != Lease::Claim;
        let now_ms = self.now_ms();
        let copy = self.lives.copy(stamp)?;
        if is_timed && (copy.holder, copy.custody) == (consumer, Custody::Held) {
            copy.touched_ms = now_ms;
        }
        Ok(())
    }

    /// The copy is parked for that long, which is no stall.
    pub(super) fn deferred(&mut self, delivery: Delivery, delay_ms: u64) -> Applied {
        let (message, delay_us) = (delivery.stamp.message, delay_ms.saturating_mul(1000));
        self.allow_for_retry(message, self.route_of(message)?, delay_us.min(LONGEST_DEFERRAL_US))
    }
}
