//! What the tap can do to a link. Each rule is a synchronous decision; the pump acts on it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::sync::watch;

use crate::{
    broker::decoder::{Role, Side},
    model::link::{Direction, FrameKind},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Sends a TCP reset to both ends of every connection that is open now.
    Reset,
    /// A partition: bytes wait rather than vanish, and new connections hang.
    BlackHole {
        direction: Direction,
    },
    /// Ends the broker's side of every connection that is open now. The client is never told.
    HalfOpen,
    /// The same until the client sends more than a heart-beat, which draws a reset, as TCP would.
    DeadLink,
    /// The broker takes away the subscriptions of every connection that is open now.
    Cancel,
    /// New connections are proposed a heart-beat interval no longer than this. It hits nothing.
    Heartbeat(Duration),
    Delay {
        direction: Direction,
        by: Duration,
    },
    /// The limit is for each connection.
    Bandwidth {
        direction: Direction,
        bytes_per_second: u64,
    },
    /// Acts on every `every`th frame of a kind, `limit` times at most. Heart-beats flow on.
    Frames {
        kind: FrameKind,
        action: FrameAction,
        every: u32,
        limit: Option<u64>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameAction {
    Drop,
    Delay(Duration),
}

/// Dropping it heals the link, and lets through whatever the rule was holding.
#[must_use = "dropping the guard lifts the rule"]
pub struct RuleGuard {
    pub(super) active: Arc<Active>,
    pub(super) rules: watch::Sender<Rules>,
}

impl RuleGuard {
    /// How many frames a frame rule has acted on; for any other rule, how many connections.
    pub fn hits(&self) -> u64 {
        self.active.hits.load(Ordering::Relaxed)
    }
}

impl Drop for RuleGuard {
    fn drop(&mut self) {
        self.rules.send_modify(|rules| rules.0.retain(|rule| !Arc::ptr_eq(rule, &self.active)));
    }
}

pub(super) struct Active {
    rule: Rule,
    frames_seen: AtomicU64,
    hits: AtomicU64,
}

impl Active {
    /// `connections` are those that it finds to act on.
    pub fn new(rule: Rule, connections: usize) -> Arc<Self> {
        let hits = match rule {
            Rule::Frames { .. } | Rule::Heartbeat(_) => 0,
            _ => connections as u64,
        };
        Arc::new(Self { rule, frames_seen: AtomicU64::new(0), hits: AtomicU64::new(hits) })
    }

    fn decide(&self, role: Role) -> Option<FrameAction> {
        let Rule::Frames { kind, action, every, limit } = self.rule else { return None };
        if role != Role::Data(kind) || Some(self.hits.load(Ordering::Relaxed)) == limit {
            return None;
        }
        let seen = self.frames_seen.fetch_add(1, Ordering::Relaxed) + 1;
        seen.is_multiple_of(every.max(1).into()).then(|| {
            self.hits.fetch_add(1, Ordering::Relaxed);
            action
        })
    }
}

/// The rules in force.
#[derive(Clone, Default)]
pub(super) struct Rules(pub Vec<Arc<Active>>);

/// What the rules in force do to one direction.
#[derive(Default)]
pub(super) struct Conditions {
    pub cut: bool,
    pub delay: Duration,
    pub bytes_per_second: Option<u64>,
    pub picks_frames: bool,
    pub delays_frames: bool,
}

impl Rules {
    pub fn decide(&self, role: Role) -> Option<FrameAction> {
        self.0.iter().find_map(|rule| rule.decide(role))
    }

    pub fn conditions(&self, from: Side) -> Conditions {
        let applies = |direction| match direction {
            Direction::Both => true,
            Direction::ToBroker => from == Side::Client,
            Direction::FromBroker => from == Side::Broker,
        };
        let mut all = Conditions::default();
        for active in &self.0 {
            match active.rule {
                Rule::BlackHole { direction } if applies(direction) => all.cut = true,
                Rule::Delay { direction, by } if applies(direction) => all.delay += by,
                Rule::Bandwidth { direction, bytes_per_second: rate } if applies(direction) => {
                    all.bytes_per_second =
                        Some(all.bytes_per_second.unwrap_or(rate).min(rate).max(1));
                }
                Rule::Frames { action, .. } => {
                    all.picks_frames = true;
                    all.delays_frames |= action != FrameAction::Drop;
                }
                _ => {}
            }
        }
        all
    }

    pub fn heartbeat(&self) -> Option<Duration> {
        let intervals = self.0.iter().filter_map(|active| match active.rule {
            Rule::Heartbeat(interval) => Some(interval),
            _ => None,
        });
        intervals.min()
    }

    /// A TCP handshake needs both directions.
    pub fn admit_connections(&self) -> bool {
        !self.0.iter().any(|active| matches!(active.rule, Rule::BlackHole { .. }))
    }

    pub fn count_new_connection(&self) {
        for active in &self.0 {
            if matches!(
                active.rule,
                Rule::BlackHole { .. } | Rule::Delay { .. } | Rule::Bandwidth { .. }
            ) {
                active.hits.fetch_add(1, Ordering::Relaxed);
            }
        }
    }
}
