//! The running totals of the open phase.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use rustc_hash::{FxHashMap, FxHashSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Applied, DrainSnapshot, Inconsistent, Ledger, Signs, Trace,
    excuse::{Mark, Outcomes},
    forward::Forwards,
    licence::Licences,
    life::CopyState,
    side::SideSubscriptions,
    stall::StallClock,
};
use crate::model::{
    envelope::Stamp,
    event::{Client, ConsumerId, DrainEnd, EffectId},
    identity::{MessageId, RouteId},
    metric::Metric,
    policy::Counters,
};

/// How many offending messages are named for each metric.
pub(super) const SAMPLES: usize = 10;

/// Repeats by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Repeats {
    /// The same copy again.
    pub redelivery: u64,
    /// Another copy from the producer.
    pub republish: u64,
    /// Another copy from a parent that was worked again.
    pub repeated_fanout: u64,
}

impl Repeats {
    pub fn total(&self) -> u64 {
        self.redelivery + self.republish + self.repeated_fanout
    }

    pub(super) fn count(&mut self, same_copy: bool, is_child: bool) {
        *match (same_copy, is_child) {
            (true, _) => &mut self.redelivery,
            (false, false) => &mut self.republish,
            (false, true) => &mut self.repeated_fanout,
        } += 1;
    }
}

/// What happened on one route. "First" counts are per message; the others are per event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RouteTally {
    pub planned: u64,
    /// Its workers were started.
    pub started: bool,
    pub paused: bool,
    pub first_publishes: u64,
    pub accepted: u64,
    pub refused: u64,
    pub unknown: u64,
    pub deliveries: u64,
    pub repeated_deliveries: Repeats,
    pub duplicates: u64,
    pub executions: u64,
    pub repeated_executions: Repeats,
    /// Repeats that nothing in the scenario accounts for.
    #[serde(default)]
    pub unexcused_deliveries: u64,
    #[serde(default)]
    pub unexcused_executions: u64,
    /// Those of the unexcused executions that had no delivery of their own.
    #[serde(default)]
    pub executions_without_delivery: u64,
    pub failures: u64,
    pub returns: u64,
    pub reordered: u64,
    pub first_acks: u64,
    pub acks_sent: u64,
    pub acks_discarded: u64,
    pub acks_stale: u64,
    pub acks_refused: u64,
    /// Acks that were sent, yet the copy was delivered again or found in the audit.
    pub acks_undone: u64,
    pub acks_interrupted: u64,
    /// Copies that the audit read from the queue.
    pub found: u64,
    pub foreign: u64,
    /// Copies known to be on the broker that no worker has dealt with.
    pub open: u64,
    /// The broker's words when it first refused a publish or an ack.
    pub first_refusal: Option<String>,
    /// Before the phase, once the workers' messages were released, and after the audit.
    pub counters: [Option<Counters>; 3],
}

impl RouteTally {
    pub fn settlements_lost(&self) -> u64 {
        self.acks_discarded + self.acks_stale + self.acks_refused + self.acks_undone
    }

    pub fn first_deliveries(&self) -> u64 {
        self.deliveries - self.repeated_deliveries.total()
    }

    pub fn first_executions(&self) -> u64 {
        self.executions - self.repeated_executions.total()
    }
}

/// The open phase, as far as it has got.
pub struct Phase {
    pub is_open: bool,
    pub opened_us: u64,
    pub routes: Vec<RouteTally>,
    pub stall: StallClock,
    /// Something happened that can put a copy on the broker without the ledger knowing.
    pub in_doubt: bool,
    /// The latest delivery or new subscription.
    pub last_arrival_us: u64,
    pub ending: Option<DrainEnd>,
    /// First acks that came after the drain had ended.
    pub late_acks: u64,
    /// Messages accepted, arrived or owed.
    pub expected: u64,
    pub submissions: super::Submissions,
    pub(super) open_copies: u64,
    pub(super) unworked: u64,
    pub(super) owed: u64,
    pub(super) first_publish_us: Option<u64>,
    pub(super) last_ack_us: Option<u64>,
    /// The producer's first publishes: how many, and the time of the last.
    pub(super) produced: (u64, u64),
    pub(super) generator_lag_us: u64,
    pub(super) latency_us: Histogram<u32>,
    /// Rejected by a worker, with no failure or fault behind that.
    pub(super) spurned: FxHashSet<MessageId>,
    pub(super) returned_at_us: FxHashMap<Stamp, u64>,
    /// The shortest time that a message was away before its retry.
    pub retry_delay_us: Option<u64>,
    pub(super) forwards: Forwards,
    /// The copies that workers published to retry a message.
    pub(super) retries: Vec<Stamp>,
    /// Copies that the broker was asked to hold back, each with the time at which it is overdue.
    pub(super) scheduled: Vec<(Stamp, u64)>,
    /// The messages whose retry had not had its turn when the drain ended.
    pub(super) waiting: FxHashSet<MessageId>,
    /// Those of which nothing is proved, each with the reason.
    pub(super) parked: BTreeMap<MessageId, String>,
    /// By the route that the producer published to, the route, and the key.
    pub(super) newest_by_key: FxHashMap<(RouteId, RouteId, u32), MessageId>,
    /// Faults that have ended and await the next progress.
    pub(super) recovering: Vec<usize>,
    /// When Docker last finished with a worker's container.
    pub(super) engine_done_us: u64,
    /// Of those of its consumers' leases that run out.
    pub(super) longest_lease_us: Option<u64>,
    /// How many deliveries of a copy a timer took from a consumer, which has yet to settle them.
    pub(super) expired: FxHashMap<(Stamp, ConsumerId), u64>,
    /// Copies whose holder spoke of them only after their timer had run out.
    pub(super) overdue: FxHashSet<Stamp>,
    /// Copies that scripted crashes put in doubt, with their descendants.
    pub(super) marked_by_crashes: u64,
    /// The marks that cannot be worked out later, each for its copy's next delivery.
    pub(super) marks: FxHashMap<Stamp, Mark>,
    pub(super) excused: BTreeMap<(Mark, RouteId), Outcomes>,
    pub(super) licences: FxHashMap<MessageId, Licences>,
    /// How often each effect of each message was seen.
    pub(super) effects: FxHashMap<(MessageId, EffectId), u32>,
    /// By route.
    pub(super) ack_buffers: Vec<super::buffer::AckBuffer>,
    /// Copies whose latest delivery was the last that the broker allows.
    pub(super) last_attempts: Vec<Stamp>,
    /// What was wrong with each message that had a repeat or a failed ack with no excuse.
    pub(super) blamed: FxHashMap<MessageId, &'static str>,
    pub(super) side: SideSubscriptions,
    pub(super) traces: Vec<Trace>,
    pub(super) skipped: Option<String>,
    pub(super) outages_expected: Option<u32>,
    pub(super) absent: Vec<Client>,
    pub(super) stuck: Vec<String>,
    pub(super) samples: BTreeMap<Metric, Vec<MessageId>>,
    /// By route.
    pub(super) signs: Vec<Signs>,
    /// The longest that the broker, under no fault, answered none of a connection's publishes.
    pub(super) longest_confirm_us: u64,
    /// The broker's words when it last blocked a publisher.
    pub last_block: Option<String>,
    pub(super) first_link: usize,
    pub(super) first_consumer: usize,
    /// Taken when the drain ended.
    pub(super) snapshot: Option<DrainSnapshot>,
}

impl Phase {
    pub(super) fn new(routes: usize) -> Self {
        Self {
            is_open: false,
            opened_us: 0,
            routes: vec![RouteTally::default(); routes],
            stall: StallClock::default(),
            in_doubt: false,
            last_arrival_us: 0,
            ending: None,
            late_acks: 0,
            expected: 0,
            submissions: <_>::default(),
            open_copies: 0,
            unworked: 0,
            owed: 0,
            first_publish_us: None,
            last_ack_us: None,
            produced: (0, 0),
            generator_lag_us: 0,
            latency_us: Histogram::new(3).expect("three digits is a valid precision"),
            spurned: FxHashSet::default(),
            returned_at_us: FxHashMap::default(),
            retry_delay_us: None,
            forwards: Forwards::default(),
            retries: Vec::new(),
            scheduled: Vec::new(),
            waiting: FxHashSet::default(),
            parked: BTreeMap::new(),
            newest_by_key: FxHashMap::default(),
            recovering: Vec::new(),
            engine_done_us: 0,
            longest_lease_us: None,
            expired: FxHashMap::default(),
            overdue: FxHashSet::default(),
            marked_by_crashes: 0,
            marks: FxHashMap::default(),
            excused: BTreeMap::new(),
            licences: FxHashMap::default(),
            effects: FxHashMap::default(),
            ack_buffers: vec![Default::default(); routes],
            last_attempts: Vec::new(),
            blamed: FxHashMap::default(),
            side: SideSubscriptions::default(),
            traces: Vec::new(),
            skipped: None,
            outages_expected: None,
            absent: Vec::new(),
            stuck: Vec::new(),
            samples: BTreeMap::new(),
            signs: vec![Signs::default(); routes],
            longest_confirm_us: 0,
            last_block: None,
            first_link: 0,
            first_consumer: 0,
            snapshot: None,
        }
    }

    /// Copies not dealt with, acked messages whose work is still to come, and children owed.
    pub fn outstanding(&self) -> u64 {
        self.open_copies + self.unworked + self.owed
    }

    /// From the first publish to the last ack.
    pub(super) fn seconds(&self) -> Option<f64> {
        Some(self.last_ack_us?.saturating_sub(self.first_publish_us?) as f64 / 1e6)
    }

    pub fn sum(&self, count: impl Fn(&RouteTally) -> u64) -> u64 {
        self.routes.iter().map(count).sum()
    }

    pub(super) fn route(&mut self, route: RouteId) -> Result<&mut RouteTally, Inconsistent> {
        self.routes.get_mut(route).ok_or(Inconsistent("a route"))
    }

    pub(super) fn note_retry_delay(&mut self, delay_us: u64) {
        self.retry_delay_us = Some(self.retry_delay_us.map_or(delay_us, |it| it.min(delay_us)));
    }

    pub(super) fn sample(&mut self, metric: Metric, message: MessageId) {
        keep_sample(self.samples.entry(metric).or_default(), message);
    }
}

pub(super) fn keep_sample(samples: &mut Vec<MessageId>, message: MessageId) {
    if samples.len() < SAMPLES && !samples.contains(&message) {
        samples.push(message);
    }
}

impl Ledger {
    pub(super) fn open_phase(&mut self) -> Applied {
        if self.phase.is_open || self.closed.len() >= self.info.phases.len() {
            return Err(Inconsistent("a phase"));
        }
        let forwards = self.phase.forwards.next();
        self.phase = Phase { forwards, ..Phase::new(self.info.routes.len()) };
        (self.phase.is_open, self.phase.opened_us) = (true, self.now_us);
        self.phase.first_link = self.registry.links.len();
        self.phase.first_consumer = self.registry.consumers.len();
        for (route, ids) in self.lineage.planned(self.closed.len()) {
            if !self.info.batches[self.lineage.batch(ids.start)].on_demand {
                self.phase.routes[route].planned += ids.len() as u64;
            }
        }
        Ok(())
    }

    /// Whether workers have settled all that they were given, and the broker is known to hold nothing
    /// more. Work may still be missing.
    pub fn is_settled(&self) -> bool {
        let holds_any = self.registry.live_consumers().any(|consumer| consumer.unsettled > 0);
        self.phase.open_copies + self.registry.unconfirmed + self.phase.submissions.unsent == 0
            && !holds_any
    }

    /// Whether nobody is waiting for anything, the broker's answer to a publish included.
    pub(super) fn is_idle(&self) -> bool {
        self.phase.outstanding() + self.registry.unconfirmed == 0
    }

    /// Marks a copy as awaiting a worker, or as dealt with.
    pub(super) fn set_open(&mut self, stamp: Stamp, route: RouteId, open: bool) -> Applied {
        if self.lives.copy(stamp)?.put(CopyState::OPEN, open) == open {
            return Ok(());
        }
        if open && self.is_idle() {
            self.phase.stall.forgive(self.now_us);
        }
        for count in [&mut self.phase.open_copies, &mut self.phase.routes[route].open] {
            *count = count.saturating_add_signed(if open { 1 } else { -1 });
        }
        Ok(())
    }

    /// A first execution or a first ack, by this client.
    pub(super) fn progress(&mut self, client: Client) {
        self.phase.stall.progress(self.now_us);
        self.recovered(Some(client));
    }

    /// The replicas of started routes that have no subscription, or have not restored one.
    pub fn absent_workers(&self) -> Vec<Client> {
        let present: std::collections::BTreeSet<_> =
            self.registry.subscribers().map(|consumer| consumer.client).collect();
        let forgetful = self.forgotten_subscriptions();
        let started = (0..self.info.routes.len()).filter(|&route| self.phase.routes[route].started);
        started
            .flat_map(|route| {
                let replicas = 1..=self.info.routes[route].replicas;
                replicas.map(move |replica| Client::Worker { route, replica })
            })
            .filter(|client| !present.contains(client) || forgetful.contains_key(client))
            .collect()
    }

    pub(super) fn drain_ended(&mut self, end: DrainEnd) {
        self.phase.ending = Some(end);
        self.phase.absent = self.absent_workers();
        if end == DrainEnd::Stalled {
            self.phase.stuck = self.describe_stall();
        }
        self.phase.snapshot = Some(self.take_snapshot());
        self.note_waiting_retries();
        if !self.is_idle() {
            // The wait that ends the drain is a stall too, and a recovery that never came.
            self.phase.stall.progress(self.now_us);
            self.recovered(None);
        }
    }
}
