//! What became of each ack. One stands until something shows that the broker never applied it.

use super::{
    Applied, Inconsistent, Ledger, Life, RouteTally,
    excuse::{Mark, Outcome},
    life::{CopyState, Custody},
};
use crate::model::{
    envelope::Stamp,
    event::Delivery,
    identity::{MessageId, RouteId},
    metric::Metric,
};

/// The count that a lost ack goes to.
type Cause = fn(&mut RouteTally) -> &mut u64;
type Marked = Result<Option<Mark>, Inconsistent>;

impl Ledger {
    /// What every ack does, whatever becomes of it.
    fn ack_issued(&mut self, delivery: Delivery) -> Result<RouteId, Inconsistent> {
        let Delivery { stamp, consumer } = delivery;
        let route = self.route_of(stamp.message)?;
        let now_us = self.now_us;
        self.check_timer(delivery)?;
        self.let_go(delivery)?;
        let acker = self.registry.consumer(consumer)?;
        acker.last_ack_us = Some(now_us);
        let (client, outlives_link) = (acker.client, !acker.lease.is_connection());
        self.phase.last_ack_us = Some(now_us);

        let copy = *self.lives.copy(stamp)?;
        if !copy.has_arrived() {
            return Err(Inconsistent("a delivery"));
        }
        // It has carried on from its last failure.
        let acker = self.registry.consumer(consumer)?;
        acker.failed_us.take_if(|failed_us| *failed_us < copy.touched_us());
        acker.aftermath = None;
        let life = self.lives.life(stamp.message)?;
        if life.raise(Life::ACK_ISSUED) {
            self.phase.signs[route].acks_after_work += u64::from(life.executions > 0);
            self.phase.routes[route].first_acks += 1;
            self.phase.late_acks += u64::from(self.phase.ending.is_some());
            self.progress(client);
        }
        let life = self.lives.life(stamp.message)?;
        if life.executions > 0 || !self.info.routes[route].evidence {
            self.work_ended(delivery)?;
        } else if copy.is(CopyState::WORKING) && life.raise(Life::UNWORKED) {
            self.phase.unworked += 1;
        }
        if copy.holder == consumer || outlives_link {
            self.set_open(stamp, route, false)?;
        }
        Ok(route)
    }

    pub(super) fn acked(&mut self, delivery: Delivery) -> Applied {
        let Delivery { stamp, consumer } = delivery;
        let route = self.ack_issued(delivery)?;
        self.phase.routes[route].acks_sent += 1;
        let acker = self.registry.consumer(consumer)?;
        acker.acked += 1;
        // Such a broker knows a delivery by its message, whoever holds it now.
        let is_valid_late = !acker.lease.is_connection();
        self.buffer_ack(route, stamp);
        self.owe_children(stamp.message)?;

        let now_ms = self.now_ms();
        let copy = self.lives.copy(stamp)?;
        if copy.holder != consumer && !is_valid_late {
            // The broker had already handed the copy to someone else.
            let holder = copy.holder;
            let mark = self.why_undone(stamp, consumer, Custody::Acked, self.now_us);
            let mark = mark.or_else(|| self.out_of_turn(holder));
            return self.ack_failed(delivery, route, mark, |r| &mut r.acks_undone);
        }
        copy.standing_acks = copy.standing_acks.saturating_add(1);
        (copy.custody, copy.touched_ms) = (Custody::Acked, now_ms);
        Ok(())
    }

    /// No fault excuses it, nor the redelivery that it causes.
    pub(super) fn ack_discarded(&mut self, delivery: Delivery) -> Applied {
        self.ack_wasted(delivery, |r| &mut r.acks_discarded)?;
        let is_live = self.registry.live.contains(&delivery.consumer);
        let copy = self.lives.copy(delivery.stamp)?;
        if is_live && (copy.holder, copy.custody) == (delivery.consumer, Custody::Held) {
            copy.custody = Custody::AckFailed;
        }
        Ok(())
    }

    /// An ack that never went down the delivering connection.
    pub(super) fn ack_wasted(&mut self, delivery: Delivery, cause: Cause) -> Applied {
        let route = self.ack_issued(delivery)?;
        self.registry.consumer(delivery.consumer)?.wasted += 1;
        self.lose_settlement(delivery.stamp.message, route, cause);
        Ok(())
    }

    pub(super) fn ack_receipted(&mut self, Delivery { stamp, consumer }: Delivery) -> Applied {
        self.registry.consumer(consumer)?.answered += 1;
        let now_ms = self.now_ms();
        let copy = self.lives.copy(stamp)?;
        if (copy.holder, copy.custody) == (consumer, Custody::Acked) {
            (copy.custody, copy.touched_ms) = (Custody::Receipted, now_ms);
        }
        Ok(())
    }

    pub(super) fn ack_refused(&mut self, delivery: Delivery, reason: &str) -> Applied {
        let Delivery { stamp, consumer } = delivery;
        let route = self.route_of(stamp.message)?;
        self.registry.consumer(consumer)?.answered += 1;
        self.phase.routes[route].first_refusal.get_or_insert_with(|| reason.to_owned());
        self.phase.in_doubt = true;
        // Otherwise the copy came back first, and the ack has been counted.
        if self.lives.copy(stamp)?.holder == consumer
            && let Some(mark) = self.undo_ack(stamp, route, None, |r| &mut r.acks_refused)?
        {
            self.phase.marks.insert(stamp, mark);
        }
        Ok(())
    }

    /// The copy was delivered again, or found by the audit. Gives the mark of the ack that failed.
    pub(super) fn came_back(
        &mut self,
        stamp: Stamp,
        route: RouteId,
        known: Option<Mark>,
    ) -> Marked {
        let mark = self.undo_ack(stamp, route, known, |r| &mut r.acks_undone)?;
        self.lives.copy(stamp)?.standing_acks = 0;
        Ok(mark)
    }

    /// `known` is a mark that the copy has whatever became of its ack.
    fn undo_ack(
        &mut self,
        stamp: Stamp,
        route: RouteId,
        known: Option<Mark>,
        cause: Cause,
    ) -> Marked {
        let copy = self.lives.copy(stamp)?;
        if copy.standing_acks == 0 {
            return Ok(None);
        }
        copy.standing_acks -= 1;
        let (consumer, at_us) = (copy.holder, copy.touched_us());
        let custody = std::mem::replace(&mut copy.custody, Custody::AckFailed);
        let mark = self.why_undone(stamp, consumer, custody, at_us).or(known);
        self.ack_failed(Delivery { stamp, consumer }, route, mark, cause)?;
        Ok(mark)
    }

    /// With a mark it was interrupted, unless the fault's whole purpose was to lose it.
    fn ack_failed(
        &mut self,
        Delivery { stamp, consumer }: Delivery,
        route: RouteId,
        mark: Option<Mark>,
        cause: Cause,
    ) -> Applied {
        self.registry.consumer(consumer)?.failed_acks += 1;
        if mark.is_some() {
            self.count(Outcome::FailedAck, route, stamp.message, mark);
        }
        if mark.is_none_or(|mark| self.drops_acks(mark.excuse)) {
            self.lose_settlement(stamp.message, route, cause);
            return Ok(());
        }
        self.phase.routes[route].acks_interrupted += 1;
        self.phase.in_doubt = true;
        self.lives.copy(stamp)?.put(CopyState::ACK_INTERRUPTED, true);
        self.set_open(stamp, route, false)
    }

    fn lose_settlement(&mut self, message: MessageId, route: RouteId, cause: Cause) {
        *cause(&mut self.phase.routes[route]) += 1;
        self.accuse(Metric::SettlementsLost, message);
    }

    /// The audit read a copy from its queue, or from a dead-letter queue.
    pub(super) fn found(&mut self, message: MessageId, copy: u32, place: u16) -> Applied {
        let route = self.route_of(message)?;
        self.phase.routes[route].found += u64::from(place == Life::ON_QUEUE);
        let is_new = self.lives.life(message)?.raise(place);
        self.reached_broker(message)?;
        let stamp = Stamp { message, copy };
        let mark = self.came_back(stamp, route, None)?;
        if place == Life::ON_QUEUE {
            self.note_left(message)?;
        } else if self.phase.ending.is_none()
            && let Some(mark) = self.why_tried_again(message)
        {
            // The worker's own listener has it, and may send it round again.
            self.license_detour(message, mark.excuse);
        }
        match (is_new, place) {
            (false, _) => {}
            (true, Life::ON_QUEUE) => self.count(Outcome::Abandoned, route, message, mark),
            (true, _) => {
                let copy = *self.lives.copy(stamp)?;
                let taken =
                    (copy.custody == Custody::Held).then(|| self.why_taken(&copy, copy.holder));
                let mark = mark.or(self.why_tried_again(message)).or(taken.flatten().map(Mark::of));
                let mark = mark.filter(|_| !self.phase.spurned.contains(&message));
                self.count(Outcome::DeadLetter, route, message, mark);
            }
        }
        Ok(())
    }
}
