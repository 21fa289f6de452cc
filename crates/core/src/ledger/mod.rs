//! A pure fold of events into each message's life, and from those the metrics.
//!
//! It uses no I/O, clock or runtime, so a saved history gives the numbers of the live run.

mod aftermath;
mod buffer;
mod claim;
mod consumer;
mod delivery;
mod doubt;
mod excuse;
mod faults;
mod forward;
mod gate;
mod licence;
mod life;
mod lives;
mod merge;
mod outage;
mod parked;
mod phase;
mod promise;
mod publish;
mod registry;
mod settlement;
mod side;
mod sink;
mod snapshot;
mod stall;
mod summary;
#[cfg(test)]
mod tests;
mod timer;

use std::{collections::BTreeMap, ops::Range, sync::Arc};

pub use consumer::Consumer;
pub use excuse::ExcuseSummary;
pub use faults::FaultRecord;
pub use forward::Arrival;
pub use gate::Trace;
pub use life::{Life, State};
use lives::Lives;
pub use parked::Stray;
pub use phase::{Phase, Repeats, RouteTally};
pub use promise::Submissions;
pub use registry::{LinkRecord, Registry};
pub use sink::EventSink;
pub use snapshot::{Backlog, DrainSnapshot, PendingCopy, Signs, Wait};
pub use summary::{FaultSummary, PhaseSummary, RouteSummary};

use crate::model::{
    event::{EffectId, Event, Record, Scope},
    identity::{Lineage, MessageId, RouteId},
    policy::{Attempts, Policy},
    run::{BrokerInfo, RunInfo},
};

/// An event that no run could have recorded after the ones before it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("an event names {0} that the history has not introduced")]
pub struct Inconsistent(pub &'static str);

type Applied = Result<(), Inconsistent>;

/// Both are well above what a scenario may ask for.
const MAX_ROUTES: usize = 2000;
const MAX_WORKERS: u64 = 10_000;

/// The accounts of a run, as far as its events have been applied.
pub struct Ledger {
    pub info: Arc<RunInfo>,
    pub lineage: Arc<Lineage>,
    pub broker: BrokerInfo,
    /// By route.
    pub policies: Vec<Policy>,
    pub registry: Registry,
    pub faults: Vec<FaultRecord>,
    /// The phase now open, or the last one.
    pub phase: Phase,
    pub closed: Vec<PhaseSummary>,
    /// The time of the latest event.
    pub now_us: u64,
    /// The latency of the message that the latest event executed for the first time, if it did.
    pub new_latency_us: Option<u64>,
    lives: Lives,
    submissions: rustc_hash::FxHashMap<MessageId, promise::Submission>,
    /// What each message of a route under the gate has done to it, once that has been learned.
    usual_effects: BTreeMap<RouteId, Vec<EffectId>>,
    destinations: BTreeMap<EffectId, forward::Destination>,
    /// By route.
    family_sizes: Vec<u64>,
    /// By closed phase.
    snapshots: Vec<DrainSnapshot>,
    timings: Vec<merge::Timing>,
}

/// Refuses a plan that no scenario compiles to, and that would be costly or wrong to judge.
fn validate(info: &RunInfo) -> Result<(), String> {
    let workers: u64 = info.routes.iter().map(|route| u64::from(route.replicas)).sum();
    if info.routes.len() > MAX_ROUTES || workers > MAX_WORKERS {
        return Err("the run has more routes or workers than any scenario may".to_owned());
    }
    if info.gate.iter().flat_map(|gate| gate.routes()).any(|route| route >= info.routes.len()) {
        return Err("the run's gate names a route that it does not have".to_owned());
    }
    if info.batches.iter().any(|batch| batch.phase >= info.phases.len()) {
        return Err("the run plans messages outside its phases".to_owned());
    }
    Ok(())
}

impl Ledger {
    pub fn new(info: Arc<RunInfo>) -> Result<Self, String> {
        validate(&info)?;
        let lineage = Arc::new(Lineage::of(&info)?);
        Ok(Self {
            broker: BrokerInfo::default(),
            policies: vec![Policy::default(); info.routes.len()],
            registry: Registry::default(),
            faults: Vec::new(),
            phase: Phase::new(info.routes.len()),
            closed: Vec::new(),
            now_us: 0,
            new_latency_us: None,
            usual_effects: BTreeMap::new(),
            destinations: BTreeMap::new(),
            submissions: <_>::default(),
            lives: Lives::new(lineage.total()),
            family_sizes: (0..info.routes.len()).map(|route| info.family_size(route)).collect(),
            snapshots: Vec::new(),
            timings: Vec::new(),
            info,
            lineage,
        })
    }

    pub fn apply(&mut self, Record(at_us, event): &Record) -> Applied {
        (self.now_us, self.new_latency_us) = (self.now_us.max(*at_us), None);
        match event {
            // No phase would count these.
            Event::Published(..)
            | Event::Delivered(_)
            | Event::Executed(_)
            | Event::Evidence(..)
            | Event::Found(..)
            | Event::FoundDead(..)
            | Event::Forwarded(_)
            | Event::Parked(..)
                if !self.phase.is_open =>
            {
                return Err(Inconsistent("a phase"));
            }

            Event::Published(sending, lag_us) => self.published(*sending, *lag_us)?,
            Event::Accepted(sending) => self.accepted(*sending)?,
            Event::Assumed(sending) => self.assumed(*sending)?,
            Event::Refused(sending, reason) => self.refused(*sending, reason)?,
            Event::Unknown(sending) => self.unknown(*sending)?,
            Event::RolledBack(sending) => self.rolled_back(*sending)?,
            Event::SentWith(sending, terms) => self.sent_with(sending.stamp, *terms)?,
            Event::Forwarded(forward) => self.forwarded(forward)?,
            Event::Followed(_, forward, trail) => self.followed(*forward, trail)?,
            Event::Parked(message, why) => self.parked(*message, why)?,

            &Event::Submitted(message, lag_us) => self.submitted(message, lag_us)?,
            Event::Promised(message) => self.promised(*message)?,
            Event::Unpromised(_, why) => self.unpromised(why),
            Event::ProducerSentTo(to) => self.phase.submissions.destinations.push(to.clone()),
            Event::Unroutable(message) => self.submission_unroutable(*message),
            Event::ProducerStalled => self.phase.submissions.stalled = true,

            Event::Delivered(delivery) => self.delivered(*delivery)?,
            Event::Corrupt(delivery) => self.lives.life(delivery.stamp.message)?.set(Life::CORRUPT),
            Event::Executed(delivery) => self.executed(*delivery, None)?,
            &Event::Evidence(message, effect, process) => {
                self.evidence(message, effect, process)?
            }
            &Event::ResultInDoubt(message, link) => self.result_in_doubt(message, link)?,
            Event::Failed(delivery) => self.failed(*delivery)?,
            Event::Skipped(delivery) => self.work_ended(*delivery)?,
            Event::Returned(delivery) => self.returned(*delivery, false)?,
            Event::Suppressed(delivery) => self.suppressed(*delivery)?,
            Event::Rejected(delivery) => self.returned(*delivery, true)?,
            &Event::Released(delivery, why) => self.released(delivery, why)?,
            &Event::Deferred(delivery, delay_ms) => self.deferred(delivery, delay_ms)?,
            Event::Extended(delivery) => self.extended(*delivery)?,
            Event::Foreign { route } => self.phase.route(*route)?.foreign += 1,

            Event::Acked(delivery) => self.acked(*delivery)?,
            Event::AckImplied(delivery) => {
                let life = self.lives.life(delivery.stamp.message)?;
                life.set(if life.executions == 0 { Life::OVERTAKEN } else { 0 });
            }
            Event::SetAside(delivery) => {
                self.died_elsewhere(delivery.stamp.message, None)?;
                self.work_ended(*delivery)?
            }
            Event::AckDiscarded(delivery) => self.ack_discarded(*delivery)?,
            Event::AckStale(delivery) => self.ack_wasted(*delivery, |r| &mut r.acks_stale)?,
            Event::AckReceipted(delivery) => self.ack_receipted(*delivery)?,
            Event::AckRefused(delivery, reason) => self.ack_refused(*delivery, reason)?,
            &Event::Found(message, copy) => self.found(message, copy, Life::ON_QUEUE)?,
            &Event::FoundDead(message, copy, _) => self.found(message, copy, Life::DEAD)?,

            Event::Started { client } => self.registry.start_process(*client),
            Event::Connected { client } => self.connected(*client)?,
            Event::ConnectFailed { client, reason } => {
                self.registry.last_errors.insert(*client, reason.clone());
            }
            Event::Disconnected { link, end } => self.disconnected(*link, end)?,
            &Event::Subscribed { link, route, window, lease } => {
                self.subscribed(link, route, window, lease)?
            }
            Event::Cancelled { consumer } => self.cancelled(*consumer)?,
            Event::StrayAck { consumer } => self.stray_ack(*consumer)?,
            &Event::Resumed { consumer, link } => self.resumed(consumer, link)?,
            Event::Assigned { consumer, .. } => self.assigned(*consumer)?,
            &Event::ClaimTried { consumer, min_idle_ms } => {
                self.claim_tried(consumer, min_idle_ms)?
            }
            Event::Unsubscribed { consumer } => self.unsubscribed(*consumer)?,
            Event::SideSubscription { link, number, queue } => {
                self.side_subscription(*link, *number, queue.as_deref())?
            }
            Event::Blocked { link, reason } => {
                self.registry.link(*link)?.blocked = Some(reason.clone());
                self.phase.last_block = Some(reason.clone());
            }
            Event::Unblocked { link } => self.registry.link(*link)?.blocked = None,
            Event::WorkersStarted { route } => {
                self.phase.route(*route)?.started = true;
                self.phase.stall.start(self.now_us);
            }
            Event::EngineBusy => self.phase.stall.fault_started(self.now_us),
            Event::EngineDone(took_us) => self.engine_done(*took_us),
            Event::RoutePaused { route, paused } => self.route_paused(*route, *paused)?,
            Event::Breaker { client, open } => self.breaker_moved(*client, *open)?,

            Event::FaultArmed(info) => self.faults.push(FaultRecord::new(info, self.closed.len())),
            Event::OutagesExpected { at_least } => self.phase.outages_expected = Some(*at_least),
            Event::FaultStarted { fault } => self.fault_started(*fault)?,
            Event::FaultLanded { fault } => self.fault_landed(*fault)?,
            Event::FaultEnded { fault, hits } => self.fault_ended(*fault, *hits)?,
            &Event::FaultTried { fault, first, end } => self.fault_tried(fault, first..end)?,
            Event::Traced { steps, after_failure_of, route } => {
                let (steps, after_failure_of) = (steps.clone(), after_failure_of.clone());
                self.phase.traces.push(Trace { route: route.clone(), after_failure_of, steps });
            }

            Event::BrokerReady(broker) => self.broker = (**broker).clone(),
            Event::PolicyRead { route, policy } => self.policy_read(*route, policy)?,
            Event::Counted { route, moment, counters } => {
                self.phase.route(*route)?.counters[*moment as usize] = Some((**counters).clone());
            }
            Event::PhaseOpened => self.open_phase()?,
            Event::PhaseSkipped(why) => self.phase_skipped(why)?,
            Event::DrainEnded(end) => self.drain_ended(*end),
            Event::PhaseClosed(audit) => self.close_phase(audit)?,

            Event::StepStarted
            | Event::Observed { .. }
            | Event::Checked(_)
            | Event::InvariantRead(_)
            | Event::StepEnded
            | Event::Ended(_) => {}
        }
        Ok(())
    }

    pub fn life(&self, message: MessageId) -> Option<Life> {
        self.lives.get(message)
    }

    /// Whether every copy known to be on the broker has been dealt with, and nothing is owed.
    pub fn is_complete(&self) -> bool {
        self.phase.outstanding() == 0 && self.in_flight(Scope::Broker) == 0
    }

    /// The longest redelivery delay of any route: the broker's own, else the scenario's.
    pub fn redelivery_delay_ms(&self) -> u64 {
        (0..self.policies.len()).map(|route| self.route_delay_ms(route)).max().unwrap_or(0)
    }

    /// The longest that a redelivery can wait.
    pub fn route_delay_ms(&self, route: RouteId) -> u64 {
        let Policy { longest_delay_ms, redelivery_delay_ms, .. } = self.policies[route];
        longest_delay_ms.or(redelivery_delay_ms).unwrap_or(self.info.stated_redelivery_delay_ms)
    }

    pub fn attempt_limit(&self, route: RouteId) -> Option<u32> {
        match self.policies[route].attempts? {
            Attempts::AtMost(limit) => Some(limit),
            Attempts::Unlimited => None,
        }
    }

    /// The open phase's messages, in runs that share a route. Of a batch that is published on
    /// demand, those so far.
    fn planned(&self) -> impl Iterator<Item = (RouteId, Range<MessageId>)> + '_ {
        self.lineage.planned(self.closed.len()).map(|(route, ids)| {
            // Spares for a user's producer are taken from the end.
            if self.is_on_offer(ids.start) {
                return (route, ids);
            }
            let most = self.phase.routes[route].planned.min(ids.len() as u64);
            (route, ids.start..ids.start + most as u32)
        })
    }

    fn now_ms(&self) -> u32 {
        (self.now_us / 1000) as u32
    }

    /// The route of a message that the run planned.
    fn route_of(&self, message: MessageId) -> Result<RouteId, Inconsistent> {
        let planned = message < self.lineage.total();
        planned.then(|| self.lineage.route(message)).ok_or(Inconsistent("a message"))
    }
}
