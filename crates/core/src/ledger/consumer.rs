//! Consumers: what each holds, how hard it has been pressed, and why it ended.

use std::time::Duration;

use super::{Applied, Inconsistent, Ledger, aftermath::Aftermath, excuse::Excuse};
use crate::model::{
    envelope::Stamp,
    event::{Client, ConsumerId, Lease, LinkEnd, LinkId, ProcessId},
    identity::RouteId,
    policy::Policy,
};

/// One subscription of a worker. It, and not its connection, holds deliveries.
#[derive(Clone, Debug)]
pub struct Consumer {
    pub link: LinkId,
    pub client: Client,
    pub route: RouteId,
    pub window: Option<u32>,
    pub subscribed_us: u64,
    pub ended_us: Option<u64>,
    pub delivered: u64,
    /// Deliveries whose work has not ended.
    pub unfinished: u64,
    /// Deliveries that the worker has neither acked nor given back.
    pub unsettled: u64,
    /// Acks written to the connection.
    pub acked: u64,
    /// Those of them that the broker answered.
    pub answered: u64,
    /// Those of them that are known to have failed, with an excuse or without.
    pub failed_acks: u64,
    /// Acks issued that never reached the connection.
    pub wasted: u64,
    pub last_delivery_us: Option<u64>,
    pub last_ack_us: Option<u64>,
    /// The latest delivery or end of work.
    pub active_us: u64,
    /// The longest time that it held unfinished work with no delivery and no work ending.
    pub longest_silence_us: u64,
    /// For how long it had more work than it could start, up to `active_us`.
    pub full_us: u64,
    /// It is full with this much unfinished work.
    full_at: u64,
    pub lease: Lease,
    /// It gets no more deliveries.
    pub is_cancelled: bool,
    pub(super) process: Option<ProcessId>,
    /// When it last ended with an excuse for giving up what it held, and the excuse.
    pub(super) release: Option<(u64, Excuse)>,
    /// When an injected failure last hit it, until it has acked something that came later.
    pub(super) failed_us: Option<u64>,
    /// The same for good, since what it held then can be claimed at any later time.
    pub(super) last_failure_us: Option<u64>,
    pub(super) aftermath: Option<Aftermath>,
    /// Since a stray ack, the broker can have taken back anything that it seems to hold.
    pub(super) has_strayed: bool,
}

impl Consumer {
    pub fn is_subscribed(&self) -> bool {
        self.ended_us.is_none() && !self.is_cancelled
    }

    /// How long the broker waits before it takes back what this consumer leaves unsettled.
    pub(super) fn lease_us(&self) -> Option<u64> {
        match self.lease {
            Lease::Timer(ms) | Lease::Group(ms) => Some(ms.saturating_mul(1000)),
            Lease::Connection | Lease::Claim => None,
        }
    }

    pub fn is_full(&self) -> bool {
        self.unfinished >= self.full_at
    }

    /// Books the time since `unfinished` last changed.
    fn catch_up(&mut self, now_us: u64) {
        let passed_us = now_us - std::mem::replace(&mut self.active_us, now_us);
        if self.unfinished > 0 && self.ended_us.is_none() {
            self.longest_silence_us = self.longest_silence_us.max(passed_us);
            self.full_us += if self.is_full() { passed_us } else { 0 };
        }
    }

    pub(super) fn receive(&mut self, now_us: u64) {
        self.catch_up(now_us);
        self.delivered += 1;
        self.unsettled += 1;
        self.unfinished += 1;
        self.last_delivery_us = Some(now_us);
    }

    pub(super) fn finish_one(&mut self, now_us: u64) {
        self.catch_up(now_us);
        self.unfinished = self.unfinished.saturating_sub(1);
    }
}

impl Ledger {
    pub(super) fn subscribed(
        &mut self,
        link: LinkId,
        route: RouteId,
        window: Option<u32>,
        lease: Lease,
    ) -> Applied {
        self.phase.route(route)?;
        self.retire_cancelled();
        let limit = |count: Option<u32>| count.map_or(u64::MAX, u64::from);
        let one_too_many = limit(self.info.routes[route].concurrency).saturating_add(1);
        let process = self.registry.link(link)?.process;
        let consumer = Consumer {
            link,
            client: self.registry.link(link)?.client,
            route,
            window,
            subscribed_us: self.now_us,
            ended_us: None,
            delivered: 0,
            unfinished: 0,
            unsettled: 0,
            acked: 0,
            answered: 0,
            failed_acks: 0,
            wasted: 0,
            last_delivery_us: None,
            last_ack_us: None,
            active_us: self.now_us,
            longest_silence_us: 0,
            full_us: 0,
            full_at: limit(window).min(one_too_many),
            lease: self.policies[route].lease(lease),
            is_cancelled: false,
            process,
            release: None,
            failed_us: None,
            aftermath: self.aftermath_for(process),
            has_strayed: false,
            last_failure_us: None,
        };
        self.phase.longest_lease_us = self.phase.longest_lease_us.max(consumer.lease_us());
        self.registry.live.insert(self.registry.consumers.len() as ConsumerId);
        self.registry.consumers.push(consumer);
        self.phase.last_arrival_us = self.now_us;
        Ok(())
    }

    /// A worker that declares its own queue has subscribed before the queue's timer can be read.
    pub(super) fn policy_read(&mut self, route: RouteId, policy: &Policy) -> Applied {
        *self.policies.get_mut(route).ok_or(Inconsistent("a route"))? = policy.clone();
        for id in self.live_where(|it| it.route == route) {
            let consumer = self.registry.consumer(id)?;
            consumer.lease = policy.lease(consumer.lease);
        }
        let leases = self.registry.live_consumers().map(Consumer::lease_us);
        self.phase.longest_lease_us = leases.max().flatten();
        Ok(())
    }

    /// How long the broker may keep a message for a consumer that will never settle it. No one
    /// can be blamed for that wait, so every time limit grows by it.
    pub fn longest_lease(&self) -> Duration {
        Duration::from_micros(self.phase.longest_lease_us.unwrap_or(0))
    }

    /// The same, unless a group has all its members and has committed everything.
    pub fn pending_lease(&self) -> Duration {
        let is_group = self.registry.live_consumers().all(|it| it.lease.is_group());
        match is_group
            && self.is_settled()
            && !self.is_complete()
            && self.absent_workers().is_empty()
        {
            true => Duration::ZERO,
            false => self.longest_lease(),
        }
    }

    pub(super) fn cancelled(&mut self, id: ConsumerId) -> Applied {
        self.phase.in_doubt = true;
        self.registry.consumer(id)?.is_cancelled = true;
        Ok(())
    }

    pub(super) fn stray_ack(&mut self, id: ConsumerId) -> Applied {
        self.phase.in_doubt = true;
        self.registry.consumer(id)?.has_strayed = true;
        Ok(())
    }

    /// A worker may cancel and subscribe again without end, on one connection.
    fn retire_cancelled(&mut self) {
        let is_spent = |it: &Consumer| it.is_cancelled && it.unsettled + it.unfinished == 0;
        for id in self.live_where(is_spent) {
            self.end_consumer(id, None);
        }
    }

    pub(super) fn unsubscribed(&mut self, id: ConsumerId) -> Applied {
        self.phase.in_doubt = true;
        let Consumer { link, failed_us, unsettled, .. } = *self.registry.consumer(id)?;
        let mut fault = self.fault_window(link).map(|window| window.excuse);
        if fault.is_none() && unsettled > 0 {
            fault = self.aftermath_of(id, self.now_us);
        }
        self.end_consumer(id, fault.or(failed_us.map(|_| Excuse::Failure)));
        Ok(())
    }

    pub(super) fn resumed(&mut self, id: ConsumerId, link: LinkId) -> Applied {
        let (process, now_us) = (self.registry.link(link)?.process, self.now_us);
        let consumer = self.registry.consumer(id)?;
        consumer.catch_up(now_us);
        (consumer.link, consumer.process, consumer.ended_us) = (link, process, None);
        self.registry.live.insert(id);
        self.phase.last_arrival_us = now_us;
        Ok(())
    }

    /// The new owner of a partition may yet be sent copies that were thought to be done with.
    pub(super) fn assigned(&mut self, id: ConsumerId) -> Applied {
        self.registry.consumer(id)?;
        (self.phase.in_doubt, self.phase.last_arrival_us) = (true, self.now_us);
        // The group is no longer waiting for a member's session to run out.
        self.phase.stall.end_excuse(self.now_us);
        Ok(())
    }

    pub(super) fn connected(&mut self, client: Client) -> Applied {
        if let Client::Worker { route, .. } = client {
            self.phase.route(route)?;
        }
        self.registry.connect(client, self.now_us);
        Ok(())
    }

    pub(super) fn disconnected(&mut self, link: LinkId, end: &LinkEnd) -> Applied {
        if self.registry.link(link)?.ended.is_some() {
            return Ok(());
        }
        self.notice_outage(link, end)?;
        let (window, is_clean) = (self.why_ended(link, end), *end == LinkEnd::Closed);
        let excuse = window.map(|window| window.excuse);
        for id in self.live_where(|consumer| consumer.link == link) {
            self.end_consumer(id, excuse);
        }
        self.phase.in_doubt |= !is_clean;
        self.registry.open_links.remove(&link);
        let record = &mut self.registry.links[link as usize];
        record.injured =
            window.is_some_and(|it| it.excuse != Excuse::Failure && (it.certain || !is_clean));
        // The broker's reply to a goodbye comes after every ack has arrived.
        (record.ended_by, record.broken_by) = (excuse, window.filter(|_| !is_clean));
        record.ended = Some((self.now_us, end.clone()));
        self.registry.unconfirmed -= record.unconfirmed;
        Ok(())
    }

    fn live_where(&self, picks: impl Fn(&Consumer) -> bool) -> Vec<ConsumerId> {
        let live = self.registry.live.iter().copied();
        live.filter(|&id| picks(&self.registry.consumers[id as usize])).collect()
    }

    fn end_consumer(&mut self, id: ConsumerId, excuse: Option<Excuse>) {
        if !self.registry.live.remove(&id) {
            return;
        }
        let (consumer, now_us) = (&mut self.registry.consumers[id as usize], self.now_us);
        consumer.catch_up(now_us);
        consumer.ended_us = Some(now_us);
        consumer.release = excuse.map(|excuse| (now_us, excuse)).or(consumer.release);
        let Consumer { route, unsettled, lease, .. } = *consumer;
        if unsettled > 0 && !lease.is_connection() {
            // Its deliveries are parked until the lease runs out.
            self.phase.stall.excuse(now_us, consumer.lease_us().unwrap_or(0));
            self.phase.signs[route].orphaned_us = Some(now_us);
        }
        // The drain need not wait for a dead letter; the audit still has to find it.
        let lives = &mut self.lives;
        let is_held = |stamp: &mut Stamp| lives.copy(*stamp).is_ok_and(|copy| copy.holder == id);
        for stamp in Vec::from_iter(self.phase.last_attempts.extract_if(.., is_held)) {
            self.phase.in_doubt = true;
            let _ = self.set_open(stamp, route, false);
        }
        // After the drain, it is the audit that stops workers.
        if let (Some(excuse), None) = (excuse, self.phase.ending) {
            self.note_doubt(excuse, route, unsettled);
        }
    }
}
