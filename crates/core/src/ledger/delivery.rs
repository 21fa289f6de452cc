//! Deliveries and the work done on them.

use super::{
    Applied, Consumer, Inconsistent, Ledger, Life,
    excuse::{Excuse, Mark, Outcome},
    life::{CopyState, Custody},
    phase::keep_sample,
};
use crate::model::{
    envelope::Stamp,
    event::{ConsumerId, Delivery, EffectId, LinkId, ProcessId, Release},
    identity::{MessageId, RouteId},
    metric::Metric,
};

/// Where attempts are unlimited or unknown, this many redelivery delays stop the stall clock.
/// An endless retry loop must stall in the end.
const EXCUSED_RETRIES: u32 = 10;
/// How far back among a message's copies a failure is looked for.
const MOST_HELD_COPIES: usize = 16;

impl Ledger {
    pub(super) fn delivered(&mut self, delivery: Delivery) -> Applied {
        let Delivery { stamp, consumer } = delivery;
        let route = self.route_of(stamp.message)?;
        if self.claim(delivery, route)? {
            return Ok(());
        }
        let (now_us, now_ms) = (self.now_us, self.now_ms());
        self.registry.consumer(consumer)?.receive(now_us);
        self.submission_arrived(stamp)?;
        let life = self.lives.life(stamp.message)?;
        if life.deliveries > 0 || stamp.copy > 0 || life.is(Life::LICENSED) {
            self.delivered_again(delivery, route)?;
        }
        let copy = self.lives.copy(stamp)?;
        (copy.holder, copy.touched_ms, copy.custody) = (consumer, now_ms, Custody::Held);
        copy.put(CopyState::WORKING, true);
        copy.put(CopyState::FAILED, false);
        let is_surely_stored = !copy.is(CopyState::ACK_INTERRUPTED);
        self.set_open(stamp, route, is_surely_stored)?;
        self.reached_broker(stamp.message)?;

        self.phase.last_arrival_us = now_us;
        self.phase.routes[route].deliveries += 1;
        let life = self.lives.life(stamp.message)?;
        life.lower(Life::RETURNED);
        life.deliveries = life.deliveries.saturating_add(1);
        Ok(())
    }

    /// Any delivery but the usual one: the first, of a message's first copy.
    fn delivered_again(&mut self, delivery: Delivery, route: RouteId) -> Applied {
        let Delivery { stamp, consumer } = delivery;
        let before = *self.lives.copy(stamp)?;
        if before.is(CopyState::WORKING) {
            self.registry.consumer(before.holder)?.finish_one(self.now_us);
        }
        if let Some(returned_us) = self.phase.returned_at_us.remove(&stamp) {
            self.phase.note_retry_delay(self.now_us - returned_us);
        }
        let mut mark = self.why_back(stamp, route, before, consumer)?;
        if self.lives.life(stamp.message)?.deliveries > 0 {
            let is_child = self.lineage.parent(stamp.message).is_some();
            self.phase.routes[route].repeated_deliveries.count(before.has_arrived(), is_child);
            self.phase.sample(Metric::RepeatedDeliveries, stamp.message);
            // A fetch is no attempt. Only the work, if that is repeated, needs a fault behind it.
            let is_refetch = matches!(before.custody, Custody::Held | Custody::Released)
                && self.registry.consumer(consumer)?.lease.is_group();
            let shown = mark.or(is_refetch.then_some(Mark::of(Excuse::Refetch)));
            self.count(Outcome::Delivery, route, stamp.message, shown);
        } else if let Some(mark) = mark.take() {
            // It has overtaken the first copy, which will now be the repeat.
            self.phase.marks.insert(Stamp { copy: 0, ..stamp }, mark);
        }
        if self.attempt_limit(route)
            == Some(self.lives.life(stamp.message)?.deliveries.saturating_add(1))
        {
            self.phase.last_attempts.push(stamp);
        }
        match self.license_delivery(delivery, mark) {
            Some(retry) => self.dispense_with(retry, route),
            None => Ok(()),
        }
    }

    /// Uses up the mark that licenses this copy's delivery to `taker`, if it has one.
    fn why_back(
        &mut self,
        stamp: Stamp,
        route: RouteId,
        before: CopyState,
        taker: ConsumerId,
    ) -> Result<Option<Mark>, Inconsistent> {
        let CopyState { holder, custody, .. } = before;
        let is_duplicate = before.has_arrived()
            && holder == taker
            && custody != Custody::Released
            && !self.may_be_taken_back(stamp, &before);
        let mark = match custody {
            Custody::Undelivered | Custody::AckFailed => self.phase.marks.remove(&stamp),
            Custody::Released => self.phase.marks.remove(&stamp).or_else(|| self.failure_of(stamp)),
            Custody::Held => {
                let excuse = self.why_taken(&before, taker);
                // Those that a consumer holds at its end are counted then.
                if let (Some(excuse), true) = (excuse, holder == taker) {
                    self.note_doubt(excuse, route, 1);
                }
                excuse.map(Mark::of).or_else(|| self.failure_of(stamp))
            }
            // Nothing shows that the ack of the earlier one failed.
            Custody::Acked | Custody::Receipted if is_duplicate => {
                let mark = self.why_undone(stamp, holder, custody, before.touched_us());
                mark.iter().for_each(|mark| self.note_doubt(mark.excuse, route, 1));
                mark
            }
            Custody::Acked | Custody::Receipted => None,
        };
        if is_duplicate {
            self.phase.routes[route].duplicates += 1;
            self.phase.sample(Metric::Duplicates, stamp.message);
            self.count(Outcome::Duplicate, route, stamp.message, mark);
            return Ok(mark);
        }
        self.expire(stamp, route, &before, mark.is_some());
        let is_moved = before.has_arrived() && holder != taker && custody != Custody::Released;
        let mark = mark.or_else(|| self.out_of_turn(taker).filter(|_| is_moved));
        Ok(self.came_back(stamp, route, mark)?.or(mark))
    }

    /// Each effect may happen once for each delivery, so the commonest counts the executions.
    pub(super) fn evidence(
        &mut self,
        message: MessageId,
        effect: EffectId,
        process: Option<ProcessId>,
    ) -> Applied {
        let executions = self.lives.life(message)?.executions;
        let Some(delivery) = self.latest_delivery(message) else { return Ok(()) };
        let seen = self.phase.effects.entry((message, effect)).or_default();
        *seen += 1;
        if *seen > executions { self.executed(delivery, process) } else { Ok(()) }
    }

    pub(super) fn result_in_doubt(&mut self, message: MessageId, link: LinkId) -> Applied {
        self.route_of(message)?;
        let process = self.registry.link(link)?.process;
        self.license_second_result(message, process, self.why_unanswered(link));
        Ok(())
    }

    pub(super) fn executed(&mut self, delivery: Delivery, process: Option<ProcessId>) -> Applied {
        let message = delivery.stamp.message;
        let route = self.route_of(message)?;
        self.work_ended(delivery)?;
        self.phase.routes[route].executions += 1;
        let licence = self.take_licence(message, process);
        let same_copy = self.lives.copy(delivery.stamp)?.put(CopyState::EXECUTED, true);
        let life = self.lives.life(message)?;
        life.executions = life.executions.saturating_add(1);
        if life.executions > 1 {
            let is_child = self.lineage.parent(message).is_some();
            self.phase.routes[route].repeated_executions.count(same_copy, is_child);
            self.phase.sample(Metric::RepeatedExecutions, message);
            if licence.is_none() {
                self.phase.routes[route].executions_without_delivery += 1;
                keep_sample(&mut self.phase.signs[route].worked_twice, message);
            }
            self.count(Outcome::Execution, route, message, licence.and_then(|it| it.mark));
            return Ok(());
        }
        let retried = life.deliveries > 1;
        self.phase.signs[route].acks_before_work += u64::from(life.is(Life::ACK_ISSUED));
        self.new_latency_us = (life.copies > 0).then(|| self.now_us - life.sent_us());
        if let Some(latency_us) = self.new_latency_us {
            // The histogram grows to fit, so this cannot fail.
            let _ = self.phase.latency_us.record(latency_us);
        }
        self.check_order(message, route, retried);
        let client = self.registry.consumer(delivery.consumer)?.client;
        self.progress(client);
        Ok(())
    }

    fn check_order(&mut self, message: MessageId, route: RouteId, retried: bool) {
        let Some(key) = self.lineage.key(message) else { return };
        // Messages that reach a route by different paths have no order between them.
        let origin = self.lineage.route(self.lineage.ancestors(message).last().unwrap_or(message));
        let newest = self.phase.newest_by_key.entry((origin, route, key)).or_insert(message);
        if message < *newest {
            self.phase.routes[route].reordered += 1;
            self.phase.signs[route].reordered_retries += u64::from(retried);
            self.phase.sample(Metric::Reordered, message);
        } else {
            *newest = message;
        }
    }

    pub(super) fn failed(&mut self, delivery: Delivery) -> Applied {
        let (route, now_us) = (self.route_of(delivery.stamp.message)?, self.now_us);
        let is_users = self.info.routes[route].concurrency.is_none();
        let delivery = if is_users { self.in_work(delivery)? } else { delivery };
        let consumer = self.registry.consumer(delivery.consumer)?;
        (consumer.failed_us, consumer.last_failure_us) = (Some(now_us), Some(now_us));
        // Where a timer gives messages back, a worker may leave that to it.
        let lease_us = consumer.lease_us().filter(|_| !consumer.lease.is_group()).unwrap_or(0);
        self.allow_for_retry(delivery.stamp.message, route, lease_us)?;
        self.phase.routes[route].failures += 1;
        self.lives.life(delivery.stamp.message)?.set(Life::FAILED);
        self.lives.copy(delivery.stamp)?.put(CopyState::FAILED, true);
        self.license_retry(delivery);
        self.work_ended(delivery)
    }

    /// A call names its message and not its copy, so where a worker holds several and the latest
    /// is done with, it is about another.
    fn in_work(&mut self, latest: Delivery) -> Result<Delivery, Inconsistent> {
        let message = latest.stamp.message;
        let copies = self.lives.life(message)?.copies;
        let others = (0..copies).rev().take(MOST_HELD_COPIES).map(|copy| Stamp { message, copy });
        for stamp in [latest.stamp].into_iter().chain(others) {
            let copy = self.lives.copy(stamp)?;
            let is_held =
                copy.custody == Custody::Held && self.registry.live.contains(&copy.holder);
            if is_held && !copy.is(CopyState::FAILED) {
                return Ok(Delivery { stamp, consumer: copy.holder });
            }
        }
        Ok(latest)
    }

    pub(super) fn allow_for_retry(
        &mut self,
        message: MessageId,
        route: RouteId,
        delay_us: u64,
    ) -> Applied {
        let limit = self.attempt_limit(route).unwrap_or(EXCUSED_RETRIES);
        if self.lives.life(message)?.deliveries <= limit {
            self.phase.stall.excuse(self.now_us, delay_us);
        }
        Ok(())
    }

    /// The worker will do no more work on this delivery.
    pub(super) fn work_ended(&mut self, Delivery { stamp, consumer }: Delivery) -> Applied {
        if self.lives.life(stamp.message)?.lower(Life::UNWORKED) {
            self.phase.unworked = self.phase.unworked.saturating_sub(1);
        }
        let copy = self.lives.copy(stamp)?;
        if copy.holder == consumer && copy.put(CopyState::WORKING, false) {
            self.registry.consumer(consumer)?.finish_one(self.now_us);
        }
        Ok(())
    }

    pub(super) fn returned(&mut self, delivery: Delivery, rejected: bool) -> Applied {
        let Delivery { stamp, consumer } = delivery;
        let route = self.route_of(stamp.message)?;
        self.work_ended(delivery)?;
        self.phase.routes[route].returns += 1;
        let Consumer { link, failed_us, .. } = *self.registry.consumer(consumer)?;
        let copy = *self.lives.copy(stamp)?;
        // A copy that failed has its own licence, which a retry by republishing may have used.
        let is_bystander = failed_us.is_some() && !copy.is(CopyState::FAILED);
        let mut excuse = self.fault_behind_return(link, copy.touched_us());
        if excuse.is_none() && !rejected {
            excuse = self.aftermath_of(consumer, copy.touched_us());
        }
        if !self.release(delivery, route, excuse.or(is_bystander.then_some(Excuse::Failure)))? {
            return Ok(());
        }
        let life = self.lives.life(stamp.message)?;
        life.set(Life::RETURNED);
        if rejected && excuse.is_none() && !life.is(Life::FAILED) {
            self.phase.spurned.insert(stamp.message);
        }
        self.phase.returned_at_us.insert(stamp, self.now_us);
        let delay_us = self.route_delay_ms(route).saturating_mul(1000);
        self.allow_for_retry(stamp.message, route, delay_us)?;
        // The drain need not wait for a dead letter; the audit still has to find it.
        let deliveries = self.lives.life(stamp.message)?.deliveries;
        let is_dead =
            rejected || self.attempt_limit(route).is_some_and(|limit| deliveries >= limit);
        if is_dead && !self.policies[route].retries_dead_letters {
            self.set_open(stamp, route, false)?;
        }
        Ok(())
    }

    /// What excused the repeat also excuses what comes of rejecting it.
    pub(super) fn suppressed(&mut self, delivery: Delivery) -> Applied {
        self.returned(delivery, true)?;
        if let Some(mark) = self.why_tried_again(delivery.stamp.message) {
            self.phase.marks.insert(delivery.stamp, mark);
            self.phase.spurned.remove(&delivery.stamp.message);
        }
        Ok(())
    }

    pub(super) fn released(&mut self, delivery: Delivery, why: Release) -> Applied {
        let route = self.route_of(delivery.stamp.message)?;
        self.registry.consumer(delivery.consumer)?;
        let copy = *self.lives.copy(delivery.stamp)?;
        // If it was acked, that is judged when it comes back.
        if copy.custody != Custody::Held && copy.holder == delivery.consumer {
            return Ok(());
        }
        let excuse = self.why_taken(&copy, delivery.consumer);
        self.phase.signs[route].rebalanced +=
            u64::from(why == Release::Rebalance && excuse.is_none());
        self.release(delivery, route, excuse).map(drop)
    }

    /// Says whether the consumer still had it: the broker may have handed it to someone else.
    fn release(
        &mut self,
        Delivery { stamp, consumer }: Delivery,
        route: RouteId,
        excuse: Option<Excuse>,
    ) -> Result<bool, Inconsistent> {
        self.let_go(Delivery { stamp, consumer })?;
        let is_live = self.registry.consumer(consumer)?.ended_us.is_none();
        self.phase.in_doubt = true;
        let now_ms = self.now_ms();
        let copy = self.lives.copy(stamp)?;
        if copy.holder != consumer || !copy.has_arrived() {
            return Ok(false);
        }
        (copy.custody, copy.touched_ms) = (Custody::Released, now_ms);
        if let Some(excuse) = excuse {
            self.phase.marks.insert(stamp, Mark::of(excuse));
            self.note_doubt(excuse, route, u64::from(is_live));
        }
        Ok(true)
    }
}
