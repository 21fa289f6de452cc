//! Which copies a fault can touch, and so which redeliveries and failed acks it accounts for.
//!
//! A mark is worked out when its copy comes back, from the copy's own custody and times. That
//! gives what marking every copy beforehand would, and costs nothing while all goes well.

use super::{
    Consumer, FaultRecord, Ledger,
    excuse::{Excuse, Mark},
    life::{CopyState, Custody},
};
use crate::model::{
    envelope::Stamp,
    event::{Client, ConsumerId, FaultId, Impact, LinkEnd, LinkId, Scope},
};

/// A connection that breaks this soon after a pause or partition ends was broken by it.
const AFTERMATH_US: u64 = 5_000_000;
/// An ack that has no reply has reached the broker after this long.
const ACK_TRANSIT_US: u64 = 1_000_000;
/// An ack whose reply is later than this was not overtaken by anything: it had already failed.
const RECEIPT_PATIENCE_US: u64 = 10_000_000;

/// The time in which something that the scenario did explains the end of a connection.
#[derive(Clone, Copy, Debug)]
pub(super) struct FaultWindow {
    pub excuse: Excuse,
    pub since_us: u64,
    /// It is bound to end the connection.
    pub certain: bool,
    stops_broker: bool,
}

impl FaultRecord {
    /// Whether its effects can still be felt at this time.
    fn reaches(&self, at_us: u64) -> bool {
        let aftermath_us = if self.info.impact == Impact::Severs { 0 } else { AFTERMATH_US };
        self.ended_us.is_none_or(|ended_us| at_us <= ended_us.saturating_add(aftermath_us))
    }

    fn is_bound_to_end(&self, link: LinkId) -> bool {
        self.info.impact == Impact::Severs && link < self.links_before_start
    }

    /// Whether it can end this connection now. A client may notice a cut long after it was made.
    fn endangers(&self, link: LinkId, now_us: u64) -> bool {
        let is_recent = |ended_us: u64| now_us <= ended_us.saturating_add(AFTERMATH_US);
        self.is_bound_to_end(link)
            || link < self.links_before_end && self.ended_us.is_none_or(is_recent)
    }
}

impl Ledger {
    /// The open phase's faults that have started, each with the time at which it did.
    fn started_faults(&self) -> impl DoubleEndedIterator<Item = (FaultId, &FaultRecord, u64)> {
        let first = self.faults.partition_point(|fault| fault.phase < self.closed.len());
        let own = self.faults.iter().enumerate().skip(first);
        own.filter_map(|(id, fault)| Some((id, fault, fault.started_us?)))
    }

    fn threats_to(
        &self,
        client: Client,
    ) -> impl DoubleEndedIterator<Item = (FaultId, &FaultRecord, u64)> {
        let all = self.started_faults();
        all.filter(move |(_, fault, _)| fault.threatens() && fault.info.scope.covers(client))
    }

    /// The faults that can end this connection now, as one. It is named for the likeliest.
    pub(super) fn fault_window(&self, link: LinkId) -> Option<FaultWindow> {
        let threats = self.threats_to(self.registry.links[link as usize].client);
        let windows = threats.filter(|(_, fault, _)| fault.endangers(link, self.now_us));
        let windows = windows.map(|(id, fault, since_us)| FaultWindow {
            excuse: Excuse::Fault(id),
            since_us,
            certain: fault.is_bound_to_end(link),
            stops_broker: fault.info.stops_broker,
        });
        windows.reduce(|earlier, later| FaultWindow {
            since_us: earlier.since_us.min(later.since_us),
            stops_broker: earlier.stops_broker || later.stops_broker,
            ..if earlier.certain { earlier } else { later }
        })
    }

    /// What explains a connection's ending in this way now.
    pub(super) fn why_ended(&self, link: LinkId, end: &LinkEnd) -> Option<FaultWindow> {
        let sudden = |excuse| FaultWindow {
            excuse,
            since_us: self.now_us,
            certain: true,
            stops_broker: false,
        };
        let is_failing = |it: &Consumer| it.link == link && it.failed_us.is_some();
        let mut window = self.fault_window(link).or_else(|| match end {
            LinkEnd::Crashed => Some(sudden(Excuse::Crash)),
            _ => self.registry.live_consumers().any(is_failing).then(|| sudden(Excuse::Failure)),
        })?;
        self.backdate(link, &mut window);
        // Acks wait in line behind the publishes that the broker has stopped reading.
        let record = &self.registry.links[link as usize];
        if record.unconfirmed > 0 {
            window.since_us = window.since_us.min(record.waiting_since_us);
        }
        Some(window)
    }

    /// The latest fault that has troubled this client at some time since then.
    pub(super) fn fault_since(&self, client: Client, since_us: u64) -> Option<Excuse> {
        let found = self.threats_to(client).rfind(|(_, fault, _)| fault.reaches(since_us));
        found.map(|(id, ..)| Excuse::Fault(id))
    }

    /// The same for any replica of a route, since one member's trouble rebalances its whole group.
    fn fault_on_group(&self, consumer: &Consumer, since_us: u64) -> Option<Excuse> {
        let found = self.started_faults().rfind(|&(_, fault, started_us)| {
            let scope = fault.info.scope;
            let is_near = matches!(scope, Scope::Replica(route, _) if route == consumer.route);
            let is_hit = is_near || scope.covers(consumer.client);
            let session_us = consumer.lease_us().unwrap_or(0);
            // A member that was cut off learns only from its next commit whether it still is one.
            let is_unsure =
                consumer.subscribed_us <= started_us && consumer.last_ack_us < fault.ended_us;
            let reaches = is_unsure || fault.reaches(since_us.saturating_sub(session_us));
            fault.threatens() && is_hit && reaches
        });
        found.map(|(id, ..)| Excuse::Fault(id))
    }

    /// The fault that makes a worker give up, by its own choice, what it has held since then.
    pub(super) fn fault_behind_return(&self, link: LinkId, held_since_us: u64) -> Option<Excuse> {
        let threats = self.threats_to(self.registry.links[link as usize].client);
        let mut present = threats.filter(|(_, fault, _)| fault.endangers(link, self.now_us));
        let found = present.rfind(|(_, fault, _)| {
            fault.is_bound_to_end(link)
                || fault.ended_us.is_none_or(|end_us| held_since_us <= end_us)
        });
        found.map(|(id, ..)| Excuse::Fault(id))
    }

    /// Why a copy that its consumer never settled is being delivered again, now to `taker`.
    pub(super) fn why_taken(&self, copy: &CopyState, taker: ConsumerId) -> Option<Excuse> {
        let (holder, since_us) =
            (&self.registry.consumers[copy.holder as usize], copy.touched_us());
        let at_its_end = holder.release.filter(|&(at_us, _)| since_us <= at_us);
        let known = at_its_end.map(|(_, excuse)| excuse).or(self.out_of_step(holder));
        known.or_else(|| match holder.ended_us {
            // After a failure a member may go back to its last commit, and so over finished work.
            _ if holder.lease.is_group() => {
                self.fault_on_group(holder, since_us).or(holder.failed_us.map(|_| Excuse::Failure))
            }
            _ if !holder.lease.is_connection() => {
                // An error in one message of a batch can leave the rest unsettled.
                let is_bystander =
                    holder.last_failure_us >= Some(since_us) && !copy.is(CopyState::FAILED);
                self.fault_since(holder.client, since_us)
                    .or(is_bystander.then_some(Excuse::Failure))
            }
            Some(_) => None,
            None if taker == copy.holder => self.failover(holder.client, since_us, u64::MAX),
            // The broker can give a connection up before its client hears of it.
            None => (self.fault_window(holder.link).map(|window| window.excuse))
                .or(holder.failed_us.map(|_| Excuse::Failure)),
        })
    }

    /// A new leader takes back what was in doubt between these times, on connections that live on.
    fn failover(&self, client: Client, from_us: u64, to_us: u64) -> Option<Excuse> {
        let found = self.threats_to(client).rfind(|&(_, fault, started_us)| {
            fault.info.impact == Impact::Failover && started_us <= to_us && fault.reaches(from_us)
        });
        found.map(|(id, ..)| Excuse::Fault(id))
    }

    /// The fault behind a consumer's stray acks. A client that fails over by itself acks, on its
    /// new connection, the message that it was working on, and so has one ack too many.
    fn out_of_step(&self, consumer: &Consumer) -> Option<Excuse> {
        consumer.has_strayed.then_some(())?;
        let mut threats = self.threats_to(consumer.client);
        let found = threats.rfind(|&(.., started_us)| started_us <= consumer.subscribed_us);
        found.map(|(id, ..)| Excuse::Fault(id))
    }

    /// What can have undone an ack that this consumer sent, or had answered, at that time.
    pub(super) fn why_undone(
        &mut self,
        stamp: Stamp,
        consumer: ConsumerId,
        custody: Custody,
        at_us: u64,
    ) -> Option<Mark> {
        let buffered = self.phase.marks.remove(&stamp);
        let is_receipted = custody == Custody::Receipted;
        let lease = self.registry.consumers[consumer as usize].lease;
        // A timer or a claim can have sent the copy out again before the ack arrived.
        if is_receipted && self.broker.durable_acks && lease.is_connection() {
            return None;
        }
        let waits_for_reply = self.broker.ack_receipts && !is_receipted;
        let transit_us = if waits_for_reply { RECEIPT_PATIENCE_US } else { ACK_TRANSIT_US };
        let consumer = &self.registry.consumers[consumer as usize];
        let lag_us = self.broker.ack_lag_ms.saturating_mul(1000);
        let arrived_us = self.unhindered(consumer.client, at_us, transit_us);
        let stored_us = self.unhindered(consumer.client, arrived_us, lag_us);
        let ack = Ack { consumer, at_us, is_receipted, arrived_us, stored_us };
        // Where an ack outlives its connection, it can cross the redelivery that the break caused.
        let crossed = ack.consumer.release.filter(|&(ended_us, _)| {
            ack.consumer.ended_us == Some(ended_us)
                && ended_us < at_us
                && self.now_us <= ack.arrived_us
        });
        let unstored =
            self.died_before_storing(&ack).or(crossed.map(|(_, excuse)| excuse)).map(Mark::of);
        let ignored = self.closed_first(&ack).or(self.out_of_step(consumer)).map(Mark::of);
        unstored
            .or(ignored)
            .or(self.overtook(&ack))
            .or(self.dropped(&ack).map(Mark::of))
            .or(buffered)
    }

    /// A broker that closes a consumer, on a link that lives on, ignores the acks on their way.
    fn closed_first(&self, ack: &Ack) -> Option<Excuse> {
        let (closed_us, excuse) = ack.consumer.release?;
        let link_end = &self.registry.links[ack.consumer.link as usize].ended;
        let is_crossed = self.broker.ack_receipts
            && !ack.is_receipted
            && (ack.at_us..=ack.arrived_us).contains(&closed_us)
            && link_end.as_ref().is_none_or(|(ended_us, _)| closed_us < *ended_us);
        matches!(excuse, Excuse::Fault(_) if is_crossed).then_some(excuse)
    }

    /// When something that takes this long is over. Its clock stands still while a fault holds it up.
    fn unhindered(&self, client: Client, from_us: u64, takes_us: u64) -> u64 {
        let holds = self.threats_to(client).filter(|(_, it, _)| it.info.impact == Impact::MaySever);
        holds.fold(from_us.saturating_add(takes_us), |over_us, (_, fault, started_us)| {
            let ended_us = fault.ended_us.unwrap_or(u64::MAX);
            let held_us = ended_us.saturating_sub(started_us.max(from_us));
            over_us.saturating_add(if started_us <= over_us { held_us } else { 0 })
        })
    }

    /// A delivery on a connection that a fault is breaking may be older than one already seen.
    pub(super) fn out_of_turn(&self, consumer: ConsumerId) -> Option<Mark> {
        let link = self.registry.consumers[consumer as usize].link;
        let record = &self.registry.links[link as usize];
        let window =
            if record.ended.is_some() { record.broken_by } else { self.fault_window(link) };
        Some(Mark { excuse: window?.excuse, unless_closed: Some(link) })
    }

    /// The broker's lag in storing acks matters only here.
    fn died_before_storing(&self, ack: &Ack) -> Option<Excuse> {
        let link = ack.consumer.link;
        let link_ended_us = self.registry.links[link as usize].ended.as_ref().map(|end| end.0);
        // Whatever a connection sent has arrived by the time that it has ended.
        let spared_us =
            link_ended_us.map_or(0, |end_us| ack.arrived_us.saturating_sub(end_us.max(ack.at_us)));
        let death = self.started_faults().rfind(|&(_, fault, started_us)| {
            fault.info.stops_broker
                && started_us < ack.stored_us - spared_us
                && link < fault.links_before_end
                && fault.reaches(ack.at_us)
        });
        let failover = || self.failover(ack.consumer.client, ack.at_us, ack.stored_us);
        death.map(|(id, ..)| Excuse::Fault(id)).or_else(failover)
    }

    fn overtook(&self, ack: &Ack) -> Option<Mark> {
        let Consumer { link, lease, client, .. } = *ack.consumer;
        let is_in_the_way = |window: &FaultWindow| match window.stops_broker {
            true => window.since_us <= ack.stored_us,
            false => window.since_us <= ack.arrived_us && !ack.is_receipted,
        };
        let record = &self.registry.links[link as usize];
        let broken_by = record.broken_by.filter(is_in_the_way);
        match record.ended {
            Some((ended_us, _)) if ack.at_us <= ended_us && broken_by.is_some() => {
                broken_by.map(|window| Mark::of(window.excuse))
            }
            // A timer needs no break: it is enough that the ack was held up.
            _ if !lease.is_connection() => {
                let found = self.threats_to(client).rfind(|&(_, fault, started_us)| {
                    started_us <= ack.arrived_us && fault.reaches(ack.at_us)
                });
                found.map(|(id, ..)| Mark::of(Excuse::Fault(id)))
            }
            Some(_) => None,
            None => {
                let window = self.fault_window(link).filter(is_in_the_way)?;
                Some(Mark { excuse: window.excuse, unless_closed: Some(link) })
            }
        }
    }

    fn dropped(&self, ack: &Ack) -> Option<Excuse> {
        let found = self.started_faults().rfind(|&(_, fault, started_us)| {
            fault.info.impact == Impact::DropsAcks
                && fault.info.scope.covers(ack.consumer.client)
                && started_us <= ack.at_us.saturating_add(ACK_TRANSIT_US)
                && fault.ended_us.is_none_or(|ended_us| ack.at_us <= ended_us)
        });
        found.filter(|_| !ack.is_receipted).map(|(id, ..)| Excuse::Fault(id))
    }
}

/// An ack that was validly sent, and did not take.
struct Ack<'a> {
    consumer: &'a Consumer,
    at_us: u64,
    is_receipted: bool,
    /// By when it would have reached the broker.
    arrived_us: u64,
    /// By when the broker would have stored it.
    stored_us: u64,
}
