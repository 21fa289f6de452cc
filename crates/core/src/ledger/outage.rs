//! Outages: faults that someone else causes, known only by the connections that they break.

use super::{Applied, FaultRecord, Ledger, doubt::FaultWindow, excuse::Excuse};
use crate::model::{
    event::{FaultId, FaultInfo, Impact, LinkEnd, LinkId, Scope},
    gate::Placement,
};

impl FaultRecord {
    pub fn is_outage(&self) -> bool {
        self.info.placement == Placement::Outside
    }
}

impl Ledger {
    /// The outage that the broker has yet to come back from.
    pub fn outage(&self) -> Option<FaultId> {
        self.faults.iter().rposition(|fault| fault.is_outage() && fault.is_active())
    }

    /// Where outages are expected, a break that nothing else explains begins one.
    pub(super) fn notice_outage(&mut self, link: LinkId, end: &LinkEnd) -> Applied {
        let is_expected = self.phase.outages_expected.is_some() && self.phase.ending.is_none();
        if !is_expected || !matches!(end, LinkEnd::Broken(_)) || self.outage().is_some() {
            return Ok(());
        }
        // A broker on its way up may turn a client away, which puts nothing in doubt.
        let was_working = self.registry.links[link as usize].published > 0
            || self.registry.live_consumers().any(|consumer| consumer.link == link);
        let is_explained = self.fault_window(link).is_some_and(|window| match window.excuse {
            Excuse::Fault(id) if self.faults[id].is_outage() => {
                link < self.faults[id].links_before_start
            }
            _ => true,
        });
        if !was_working || is_explained {
            return Ok(());
        }
        // It may be of one node or of all, so it is bound to end no other connection.
        let info = FaultInfo {
            description: "an outage".to_owned(),
            scope: Scope::Broker,
            impact: Impact::Failover,
            timed: true,
            kills: false,
            stops_broker: true,
            is_silent: false,
            placement: Placement::Outside,
        };
        let id = self.faults.len();
        self.faults.push(FaultRecord::new(&info, self.closed.len()));
        self.faults[id].landed_us = Some(self.now_us);
        self.fault_started(id)
    }

    /// A broker that falls silent is missed only when a heart-beat runs out. For all that anyone
    /// knows, this connection was dead from its last delivery on.
    pub(super) fn backdate(&self, link: LinkId, window: &mut FaultWindow) {
        if matches!(window.excuse, Excuse::Fault(id) if self.faults[id].is_outage()) {
            let own = self.registry.live_consumers().filter(|consumer| consumer.link == link);
            let heard_us = own.filter_map(|consumer| consumer.last_delivery_us).max();
            window.since_us = window.since_us.min(heard_us.unwrap_or(u64::MAX));
        }
    }
}
