//! Who held what when a drain ended. No verdict depends on it; explanations do.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
    ops::Range,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Applied, Consumer, Ledger, LinkRecord, Stray,
    claim::ClaimSigns,
    life::{CopyState, Custody},
};
use crate::model::{
    envelope::Stamp,
    event::{Client, ConsumerId},
    identity::{MessageId, RouteId},
};

/// How many of the oldest copies are kept, for each kind of wait.
const LISTED: usize = 10;

/// The state of a phase when its drain ended.
#[derive(Clone, Debug)]
pub struct DrainSnapshot {
    pub opened_us: u64,
    pub at_us: u64,
    /// The phase's connections and subscriptions, as positions in the registry.
    pub links: Range<usize>,
    pub consumers: Range<usize>,
    /// Those that had not ended, as they were then.
    pub open_links: Vec<LinkRecord>,
    pub live_consumers: BTreeMap<ConsumerId, Consumer>,
    pub absent: Vec<Client>,
    /// For those that are absent only from a queue that the run does not feed, that queue.
    pub forgotten: BTreeMap<Client, String>,
    pub last_errors: BTreeMap<Client, String>,
    pub open_breakers: BTreeSet<Client>,
    /// By route.
    pub signs: Vec<Signs>,
    /// By route.
    pub backlogs: Vec<Backlog>,
    /// The oldest first.
    pub pending: Vec<PendingCopy>,
    /// The longest that the broker, under no fault, answered none of a connection's publishes.
    pub longest_confirm_us: u64,
    /// The broker's words when it last blocked a publisher.
    pub last_block: Option<String>,
}

/// What tells one cause from another on a route.
#[derive(Clone, Debug, Default)]
pub struct Signs {
    /// First acks that followed their message's execution.
    pub acks_after_work: u64,
    /// First executions that followed their message's ack.
    pub acks_before_work: u64,
    /// Messages that fell out of order on a second or later delivery.
    pub reordered_retries: u64,
    /// Deliveries that a rebalance took from their consumer, under no fault.
    pub rebalanced: u64,
    /// A few of the messages that were executed with no delivery of their own.
    pub worked_twice: Vec<MessageId>,
    /// Deliveries whose ack timer ran out on a live consumer with no excuse, and a few of the messages.
    pub expired: (u64, Vec<MessageId>),
    /// Copies that its own workers published back to it.
    pub retries: u64,
    /// The messages that a user's program published as not persistent.
    pub transient: BTreeSet<MessageId>,
    /// By message, once the phase has closed.
    pub strays: BTreeMap<MessageId, Stray>,
    /// The same for the queue from which a worker took a message's last retry.
    pub taken_retries: BTreeMap<MessageId, String>,
    /// When a consumer last ended and kept its deliveries.
    pub orphaned_us: Option<u64>,
    pub claims: ClaimSigns,
    pub breaker_openings: u64,
    /// The length of the pauses that have ended.
    pub paused_us: u64,
    pub paused_since_us: Option<u64>,
}

/// What an open copy is waiting for.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    /// On the broker, for a worker.
    Queued,
    /// On the broker, for its redelivery delay to pass.
    BackingOff,
    /// With a worker, for its work to end.
    Working,
    /// With a worker that is done with it, for an ack.
    Unacked,
}

/// A route's open copies, by what they are waiting for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog([u64; 4]);

impl Backlog {
    pub fn of(&self, wait: Wait) -> u64 {
        self.0[wait as usize]
    }

    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PendingCopy {
    /// When it was published or, if it has arrived, last changed hands.
    pub since_us: u64,
    pub message: MessageId,
    pub copy: u32,
    pub wait: Wait,
    pub holder: Option<ConsumerId>,
    pub deliveries: u32,
    /// Its message has been worked, at an earlier delivery or as another copy.
    pub is_worked: bool,
}

impl Ledger {
    /// A phase as its drain ended or, if the history stops before that, as it stands.
    pub fn snapshot(&self, phase: usize) -> Option<Cow<'_, DrainSnapshot>> {
        if phase != self.closed.len() || !self.phase.is_open {
            return self.snapshots.get(phase).map(Cow::Borrowed);
        }
        Some(
            self.phase
                .snapshot
                .as_ref()
                .map_or_else(|| Cow::Owned(self.take_snapshot()), Cow::Borrowed),
        )
    }

    pub(super) fn keep_snapshot(&mut self) {
        let mut snapshot = self.phase.snapshot.take().unwrap_or_else(|| self.take_snapshot());
        // Evidence can come in after the drain.
        let signs = snapshot.signs.iter_mut().zip(&self.phase.signs);
        let forwards = self.telling_strays().into_iter().zip(self.taken_retries());
        for ((then, now), forwards) in signs.zip(forwards) {
            (then.strays, then.taken_retries) = forwards;
            then.worked_twice.clone_from(&now.worked_twice);
        }
        self.snapshots.push(snapshot);
    }

    pub(super) fn take_snapshot(&self) -> DrainSnapshot {
        let (phase, registry) = (&self.phase, &self.registry);
        let (backlogs, pending) = self.pending();
        let live = registry.live.iter().map(|&id| (id, registry.consumers[id as usize].clone()));
        let mut signs = phase.signs.clone();
        self.find_stranded(&mut signs);
        DrainSnapshot {
            opened_us: phase.opened_us,
            at_us: self.now_us,
            links: phase.first_link..registry.links.len(),
            consumers: phase.first_consumer..registry.consumers.len(),
            open_links: registry.open_links().cloned().collect(),
            live_consumers: live.collect(),
            absent: self.absent_workers(),
            forgotten: self.forgotten_subscriptions(),
            last_errors: registry.last_errors.clone(),
            open_breakers: registry.open_breakers.clone(),
            signs,
            backlogs,
            pending,
            longest_confirm_us: phase.longest_confirm_us,
            last_block: phase.last_block.clone(),
        }
    }

    fn pending(&self) -> (Vec<Backlog>, Vec<PendingCopy>) {
        let mut backlogs = vec![Backlog::default(); self.info.routes.len()];
        let mut oldest: [BinaryHeap<PendingCopy>; 4] = Default::default();
        let open = self.lives.copies().filter(|(_, copy)| copy.is(CopyState::OPEN));
        for (stamp, copy) in open.take(self.phase.open_copies as usize) {
            let route = self.lineage.route(stamp.message);
            let pending = self.pending_copy(stamp, &copy, route);
            backlogs[route].0[pending.wait as usize] += 1;
            let oldest = &mut oldest[pending.wait as usize];
            oldest.push(pending);
            if oldest.len() > LISTED {
                oldest.pop();
            }
        }
        let mut pending = Vec::from_iter(oldest.into_iter().flatten());
        pending.sort();
        (backlogs, pending)
    }

    fn pending_copy(&self, stamp: Stamp, copy: &CopyState, route: RouteId) -> PendingCopy {
        let life = self.lives.get(stamp.message).unwrap_or_default();
        let touched_us = copy.touched_us();
        let due_us = touched_us.saturating_add(self.route_delay_ms(route).saturating_mul(1000));
        let is_released = copy.custody == Custody::Released;
        let held = copy.has_arrived()
            && !is_released
            && self.registry.live.contains(&copy.holder)
            && !self.is_stranded(copy);
        PendingCopy {
            since_us: if copy.has_arrived() { touched_us } else { life.sent_us() },
            message: stamp.message,
            copy: stamp.copy,
            wait: match () {
                () if held && copy.is(CopyState::WORKING) => Wait::Working,
                () if held => Wait::Unacked,
                () if is_released && self.now_us < due_us => Wait::BackingOff,
                () => Wait::Queued,
            },
            holder: held.then_some(copy.holder),
            deliveries: life.deliveries,
            is_worked: life.executions > 0,
        }
    }

    pub(super) fn route_paused(&mut self, route: RouteId, paused: bool) -> Applied {
        self.phase.route(route)?.paused = paused;
        let signs = &mut self.phase.signs[route];
        if paused {
            signs.paused_since_us.get_or_insert(self.now_us);
        } else if let Some(since_us) = signs.paused_since_us.take() {
            signs.paused_us += self.now_us - since_us;
        }
        Ok(())
    }

    pub(super) fn breaker_moved(&mut self, client: Client, open: bool) -> Applied {
        if let Client::Worker { route, .. } = client {
            self.phase.route(route)?;
            self.phase.signs[route].breaker_openings += u64::from(open);
        }
        self.registry.set_breaker(client, open);
        Ok(())
    }
}
