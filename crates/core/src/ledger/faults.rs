//! When each fault was in place, what it hit, and how long recovery took.

use std::ops::Range;

use super::{Applied, Consumer, Inconsistent, Ledger};
use crate::model::{
    event::{Client, FaultId, FaultInfo, Impact, LinkId, Scope},
    gate::Placement,
    identity::MessageId,
};

/// One fault of the run, and what it met.
#[derive(Clone, Debug)]
pub struct FaultRecord {
    pub info: FaultInfo,
    pub phase: usize,
    pub started_us: Option<u64>,
    pub landed_us: Option<u64>,
    pub ended_us: Option<u64>,
    /// Work in its way when it landed.
    pub in_flight: u64,
    /// Messages stored on the broker when it landed, for a fault on the broker.
    pub backlog: u64,
    /// Publishes and deliveries in its scope while it lasted.
    pub traffic: u64,
    pub hits: Option<u64>,
    /// The copies that it is known to have put in doubt, each with its descendants.
    pub marked: u64,
    pub recovery_us: Option<u64>,
    /// How much of the time since its end went on waiting for Docker.
    engine_us: u64,
    /// Those that the gate put in its way.
    pub messages: Range<MessageId>,
    /// How many connections had been made by its start, and by its end.
    pub(super) links_before_start: LinkId,
    pub(super) links_before_end: LinkId,
}

impl FaultRecord {
    pub(super) fn new(info: &FaultInfo, phase: usize) -> Self {
        Self {
            info: info.clone(),
            phase,
            started_us: None,
            landed_us: None,
            ended_us: None,
            in_flight: 0,
            backlog: 0,
            traffic: 0,
            hits: None,
            marked: 0,
            recovery_us: None,
            engine_us: 0,
            messages: 0..0,
            links_before_start: 0,
            links_before_end: LinkId::MAX,
        }
    }

    pub fn is_active(&self) -> bool {
        self.started_us.is_some() && self.ended_us.is_none()
    }

    /// Whether it landed on anything. One that ends connections must find work in its way; one
    /// that stays in place may also meet work later.
    pub fn hit(&self) -> bool {
        let later =
            if self.info.timed || self.info.impact == Impact::Severs { 0 } else { self.traffic };
        let finished = self.landed_us.is_some() && self.ended_us.is_some();
        if self.info.impact == Impact::Duplicates {
            return finished && self.marked > 0;
        }
        let is_placed = matches!(self.info.placement, Placement::Placed | Placement::Point(_));
        finished && self.hits != Some(0) && (is_placed || self.in_flight + self.backlog + later > 0)
    }

    /// Whether it can take deliveries from a worker.
    pub(super) fn threatens(&self) -> bool {
        matches!(self.info.impact, Impact::Severs | Impact::MaySever | Impact::Failover)
    }
}

impl Ledger {
    /// Deliveries whose work has not ended, which workers can hold until a fault lands.
    pub fn unfinished(&self, scope: Scope) -> u64 {
        let consumers =
            self.registry.live_consumers().filter(|consumer| scope.covers(consumer.client));
        consumers.map(|consumer| consumer.unfinished).sum()
    }

    /// Unanswered publishes, and deliveries that are not both worked and settled.
    pub fn in_flight(&self, scope: Scope) -> u64 {
        let links = self.registry.open_links().filter(|link| scope.covers(link.client));
        let consumers =
            self.registry.live_consumers().filter(|consumer| scope.covers(consumer.client));
        links.map(|link| link.unconfirmed).sum::<u64>()
            + consumers.map(|consumer| consumer.unfinished.max(consumer.unsettled)).sum::<u64>()
    }

    /// What a fault would meet now: work in flight, and for the broker its stored backlog.
    pub fn exposure(&self, scope: Scope) -> (u64, u64) {
        let links = self.registry.open_links().filter(|link| scope.covers(link.client));
        let assumed: u64 = links.map(|link| link.assumed.min(self.phase.open_copies)).sum();
        let held: u64 = self.registry.live_consumers().map(|consumer| consumer.unsettled).sum();
        match scope {
            Scope::Broker => (self.in_flight(scope), self.phase.open_copies.saturating_sub(held)),
            Scope::Producer if self.info.producer.is_some() => {
                (self.in_flight(scope).max(self.phase.submissions.in_hand()), 0)
            }
            _ => (self.in_flight(scope) + assumed, 0),
        }
    }

    fn traffic(&self, scope: Scope) -> u64 {
        let links = self.registry.links.iter().filter(|link| scope.covers(link.client));
        let consumers =
            self.registry.consumers.iter().filter(|consumer| scope.covers(consumer.client));
        links.map(|link| link.published).sum::<u64>()
            + consumers.map(|consumer| consumer.delivered).sum::<u64>()
    }

    fn fault(&mut self, fault: FaultId) -> Result<&mut FaultRecord, Inconsistent> {
        self.faults.get_mut(fault).ok_or(Inconsistent("a fault"))
    }

    pub(super) fn fault_started(&mut self, id: FaultId) -> Applied {
        let now_us = self.now_us;
        let FaultInfo { scope, timed, kills, .. } = self.fault(id)?.info;
        if self.faults[id].started_us.is_some() {
            return Err(Inconsistent("a fault"));
        }
        let ((in_flight, backlog), traffic) = (self.exposure(scope), self.traffic(scope));
        let fault = &mut self.faults[id];
        (fault.started_us, fault.traffic) = (Some(now_us), traffic);
        (fault.in_flight, fault.backlog) = (in_flight, backlog);
        fault.links_before_start = self.registry.links.len() as LinkId;
        self.phase.in_doubt |= fault.threatens();
        self.note_side_subscriptions(scope);
        if timed {
            self.phase.stall.fault_started(now_us);
        }
        if kills && scope == Scope::Broker {
            self.wipe_ack_buffers(id);
        }
        Ok(())
    }

    pub(super) fn fault_landed(&mut self, id: FaultId) -> Applied {
        self.fault(id)?.landed_us = Some(self.now_us);
        let awaits_reply =
            |consumer: &Consumer| self.broker.durable_acks && consumer.acked > consumer.answered;
        let done = self.is_complete() && !self.registry.live_consumers().any(awaits_reply);
        let fault = &mut self.faults[id];
        // The work in its way ended while it was being applied.
        if done && fault.marked == 0 && fault.info.impact != Impact::Severs {
            (fault.in_flight, fault.backlog) = (0, 0);
        }
        Ok(())
    }

    pub(super) fn fault_ended(&mut self, id: FaultId, hits: Option<u64>) -> Applied {
        let now_us = self.now_us;
        let FaultInfo { scope, timed, .. } = self.fault(id)?.info;
        if !self.faults[id].is_active() {
            return Ok(());
        }
        let traffic = self.traffic(scope);
        let fault = &mut self.faults[id];
        (fault.ended_us, fault.hits) = (Some(now_us), hits);
        fault.traffic = traffic.saturating_sub(fault.traffic);
        fault.links_before_end = self.registry.links.len() as LinkId;
        if timed {
            self.phase.stall.fault_ended(now_us);
            self.phase.recovering.push(id);
        }
        Ok(())
    }

    pub(super) fn engine_done(&mut self, took_us: u64) {
        self.phase.stall.fault_ended(self.now_us);
        for &id in &self.phase.recovering {
            let fault = &mut self.faults[id];
            // Replicas start side by side, and the time that they share counts once.
            let from_us = self.now_us.saturating_sub(took_us).max(self.phase.engine_done_us);
            fault.engine_us += self.now_us.saturating_sub(from_us.max(fault.ended_us.unwrap_or(0)));
        }
        self.phase.engine_done_us = self.now_us;
    }

    /// Ends the recovery of the faults that hit this client, or of all of them.
    pub(super) fn recovered(&mut self, client: Option<Client>) {
        self.phase.recovering.retain(|&id| {
            let fault = &mut self.faults[id];
            let scope = fault.info.scope;
            if client.is_none_or(|client| scope == Scope::Producer || scope.covers(client)) {
                let since_us = fault.ended_us.map(|ended_us| self.now_us - ended_us);
                fault.recovery_us = since_us.map(|it| it.saturating_sub(fault.engine_us));
            }
            fault.recovery_us.is_none()
        });
    }
}
