//! A worker's work: taking deliveries on, starting them, and what follows when they end.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

use rustc_hash::{FxHashMap, FxHashSet};
use tokio::time::Instant;

use super::Worker;
use crate::{
    broker::{Command, NackEffect, Settlement, Tag},
    model::{
        event::{Delivery, Event},
        identity::MessageId,
    },
    scenario::{
        At,
        spec::{AckWhen, Pick, RecycleBy, Then},
    },
    workload::connection::Letter,
};

#[derive(Clone)]
pub(super) struct Job {
    /// In order of delivery.
    pub number: u64,
    pub delivery: Delivery,
    pub tag: Tag,
    key: Option<u32>,
}

#[derive(Default)]
pub(super) struct Desk {
    numbered: u64,
    waiting: VecDeque<Job>,
    /// By when the work ends.
    running: BTreeMap<(Instant, u64), Job>,
    /// Parents, with how many of their children are not yet stored.
    emitting: FxHashMap<u64, (Job, u32)>,
    /// Parents whose children are all stored.
    emitted: VecDeque<Job>,
    /// Children that wait in the client, with when they are due and their parent's number.
    lingering: VecDeque<(Instant, Range<MessageId>, u64)>,
    failures_in_a_row: u32,
    breaker_closes_at: Option<Instant>,
    stopped_reading: bool,
    pub crashing: bool,
}

impl Desk {
    /// How many jobs have been started and not ended.
    pub fn busy(&self) -> usize {
        self.running.len() + self.emitting.len() + self.emitted.len()
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// The first waiting job whose key is free.
    fn next_in_order(&mut self) -> Option<Job> {
        let parents = self.emitting.values().map(|(job, _)| job).chain(&self.emitted);
        let taken: FxHashSet<_> =
            self.running.values().chain(parents).filter_map(|job| job.key).collect();
        let free =
            self.waiting.iter().position(|job| job.key.is_none_or(|key| !taken.contains(&key)));
        self.waiting.remove(free?)
    }
}

impl Worker {
    pub(super) fn take_on(&mut self, delivery: Delivery, tag: Tag) {
        self.desk.numbered += 1;
        let key = self.spec.ordered.then(|| self.workload.lineage.key(delivery.stamp.message));
        let job = Job { number: self.desk.numbered, delivery, tag, key: key.flatten() };
        if self.spec.ack.cumulative {
            self.acks.uncovered.insert(job.number, delivery);
        }
        match self.spec.ack.when {
            AckWhen::Auto => self.record(Event::Acked(delivery)),
            AckWhen::Before => self.ack(job.clone()),
            AckWhen::After => {}
        }
        self.desk.waiting.push_back(job);
    }

    /// The subscription is gone. Work that has begun runs to its end; the rest will come again.
    pub(super) fn drop_void_work(&mut self) {
        let Self { desk, acks, spec, .. } = self;
        let parents = desk.emitting.drain().map(|(_, (job, _))| job);
        parents.for_each(|job| desk.waiting.push_front(job));
        desk.lingering.clear();
        desk.waiting.retain(|job| {
            let covered = spec.ack.cumulative && !acks.uncovered.contains_key(&job.number);
            spec.recover.stale_acks || spec.ack.when != AckWhen::After || covered
        });
        acks.uncovered.clear();
    }

    /// Work that a hold keeps from ending does not block: the fault may wait for a link to end.
    pub(super) fn is_blocked_by_work(&self) -> bool {
        self.spec.work.blocks_io && !self.desk.running.is_empty() && !self.is_held()
    }

    /// Does all that can be done now, and gives the time at which more can.
    pub(super) fn advance(&mut self) -> Option<Instant> {
        let now = Instant::now();
        if self.desk.breaker_closes_at.is_some_and(|at| at <= now) {
            self.close_breaker();
        }
        while !self.is_held() && !self.desk.crashing && self.step(now) {}
        if self.is_held() || self.desk.crashing {
            return None;
        }
        if self.acks.flush_at.is_some_and(|at| at <= now) {
            self.flush_acks();
        }
        let alarms = [
            self.wind_down(now),
            self.desk.running.first_key_value().map(|((at, _), _)| *at),
            self.desk.lingering.front().map(|(at, ..)| *at),
            self.desk.breaker_closes_at,
            self.acks.flush_at,
            self.outbox.resumes_at.filter(|&at| at > now),
        ];
        alarms.into_iter().flatten().min()
    }

    /// Does one thing, so that a hold is noticed between any two.
    fn step(&mut self, now: Instant) -> bool {
        if let Some(job) = self.desk.emitted.pop_front() {
            self.complete(job);
        } else if let Some(due) = self.desk.running.first_entry().filter(|due| due.key().0 <= now) {
            let job = due.remove();
            self.finish(job, now);
        } else if let Some(job) = self.next_job() {
            self.begin(job, now);
        } else {
            return self.send_children(now);
        }
        true
    }

    fn next_job(&mut self) -> Option<Job> {
        let desk = &self.desk;
        let resting = self.route_paused || desk.stopped_reading || desk.breaker_closes_at.is_some();
        let full = desk.busy() >= self.spec.concurrency.0 as usize;
        if resting || full || self.is_winding_down() {
            return None;
        }
        if self.spec.ordered { self.desk.next_in_order() } else { self.desk.waiting.pop_front() }
    }

    fn begin(&mut self, job: Job, now: Instant) {
        self.line.started = self.line.started.saturating_add(1);
        let message = job.delivery.stamp.message;
        let executed = |ledger: &crate::ledger::Ledger| {
            ledger.life(message).is_some_and(|life| life.executions > 0)
        };
        if self.spec.dedupe && self.workload.recorder.read(executed) {
            self.record(Event::Skipped(job.delivery));
            return self.ack_after(job);
        }
        let work = &self.spec.work;
        let slow = (work.slow.as_ref())
            .filter(|slow| self.picks(&slow.messages, slow.attempts.map(|many| many.0), message));
        let takes = slow.map_or(work.takes, |slow| slow.takes).0;
        if takes.is_zero() {
            return self.finish(job, now);
        }
        if work.blocks_io {
            self.line.send(Command::Stall(now + takes, <_>::default()));
        }
        self.desk.running.insert((now + takes, job.number), job);
    }

    /// Whether a rule applies to this message, on its present attempt.
    fn picks(&self, picks: &[At<Pick>], attempts: Option<u32>, message: MessageId) -> bool {
        let lineage = &self.workload.lineage;
        let picked = picks.iter().any(|pick| pick.covers(lineage, message));
        let attempt =
            || self.workload.recorder.read(|ledger| Some(ledger.life(message)?.deliveries));
        picked && (attempts.is_none() || attempt() <= attempts)
    }

    /// The work's time is up: it fails, or goes on to its children.
    fn finish(&mut self, job: Job, now: Instant) {
        if self.dependencies_fail {
            return self.fail_by_fault(job, now);
        }
        let message = job.delivery.stamp.message;
        let rule = (self.spec.fail.iter())
            .find(|rule| self.picks(&rule.messages, rule.attempts.map(|many| many.0), message));
        if let Some(then) = rule.map(|rule| rule.then) {
            return self.fail(job, then, now);
        }
        self.desk.failures_in_a_row = 0;
        let Some(emit) = self.spec.fanout().map(|fanout| fanout.emit) else {
            return self.complete(job);
        };
        // The broker has taken this parent back, so its children would only be duplicates.
        let void = self.line.consumer != Some(job.delivery.consumer);
        if void && self.spec.ack.when == AckWhen::After && !self.spec.recover.stale_acks {
            return;
        }
        let children = self.workload.lineage.children(message);
        self.desk.lingering.push_back((now + emit.linger.0, children.clone(), job.number));
        if emit.after_ack {
            self.complete(job);
        } else {
            self.desk.emitting.insert(job.number, (job, children.len() as u32));
        }
    }

    /// Gives whether that finished any parent's children.
    fn send_children(&mut self, now: Instant) -> bool {
        let due = self.desk.lingering.partition_point(|(at, ..)| *at <= now);
        for (_, children, parent) in self.desk.lingering.drain(..due) {
            self.outbox.push(children, parent);
        }
        if let Some(connection) = self.line.connection.as_mut().filter(|_| !self.line.leaving) {
            for letter in self.outbox.send(connection, |_| 0) {
                self.child_stored(letter);
            }
        }
        !self.desk.emitted.is_empty()
    }

    pub(super) fn child_stored(&mut self, Letter { owner, .. }: Letter) {
        let Some((_, missing)) = self.desk.emitting.get_mut(&owner) else { return };
        *missing -= 1;
        if *missing == 0 {
            self.desk.emitted.extend(self.desk.emitting.remove(&owner).map(|(job, _)| job));
        }
    }

    fn complete(&mut self, job: Job) {
        self.record(Event::Executed(job.delivery));
        self.ack_after(job);
    }

    fn ack_after(&mut self, job: Job) {
        if self.spec.ack.when == AckWhen::After {
            self.ack(job);
        }
    }

    /// The jobs that have begun die. Gives whether there were any.
    pub(super) fn kill_jobs(&mut self) -> bool {
        let desk = &mut self.desk;
        let mut jobs = Vec::from_iter(std::mem::take(&mut desk.running).into_values());
        desk.lingering.retain(|(.., parent)| !desk.emitting.contains_key(parent));
        jobs.extend(desk.emitting.drain().map(|(_, (job, _))| job).chain(desk.emitted.drain(..)));
        if jobs.is_empty() {
            // Only the fault's own hold has kept this one from beginning.
            jobs.extend(self.next_job());
        }
        jobs.sort_unstable_by_key(|job| job.number);
        let (any, now) = (!jobs.is_empty(), Instant::now());
        jobs.into_iter().for_each(|job| self.fail_by_fault(job, now));
        any
    }

    /// The message is requeued, unless it has been acked and there is nothing to give back.
    fn fail_by_fault(&mut self, job: Job, now: Instant) {
        let is_covered = self.spec.ack.cumulative && !self.acks.uncovered.contains_key(&job.number);
        let is_acked = self.spec.ack.when != AckWhen::After || is_covered;
        self.fail(job, if is_acked { Then::Hold } else { Then::Requeue }, now);
    }

    fn fail(&mut self, job: Job, then: Then, now: Instant) {
        self.record(Event::Failed(job.delivery));
        self.desk.failures_in_a_row += 1;
        let breaker = self.spec.breaker.filter(|it| self.desk.failures_in_a_row >= it.failures.0);
        if let Some(breaker) = breaker
            && self.desk.breaker_closes_at.replace(now + breaker.open_for.0).is_none()
        {
            self.record(Event::Breaker { client: self.client, open: true });
        }
        match then {
            Then::Ack => self.ack_after(job),
            Then::Hold => {}
            Then::StopReading => self.desk.stopped_reading = true,
            Then::Crash => self.desk.crashing = true,
            Then::Requeue | Then::Nack | Then::Reject => self.give_back(job, then),
        }
    }

    fn give_back(&mut self, Job { number, delivery, tag, .. }: Job, how: Then) {
        let current = self.line.consumer == Some(delivery.consumer);
        let Some(connection) = self.line.connection.as_mut().filter(|_| current) else { return };
        self.acks.uncovered.remove(&number);
        let nack = self.workload.driver.capabilities().nack;
        match how {
            Then::Reject => connection.settle(tag, Settlement::Reject),
            // Where a nack does something else, only leaving gives a message back.
            Then::Requeue if nack != NackEffect::Requeues => {
                self.line.leave_by = Some(RecycleBy::Reconnecting);
            }
            _ => connection.settle(tag, Settlement::Nack),
        }
        let dies = how == Then::Reject || (how, nack) == (Then::Nack, NackEffect::DeadLetters);
        self.record(if dies { Event::Rejected(delivery) } else { Event::Returned(delivery) });
    }

    pub(super) fn close_breaker(&mut self) {
        if self.desk.breaker_closes_at.take().is_some() {
            self.record(Event::Breaker { client: self.client, open: false });
        }
    }
}
