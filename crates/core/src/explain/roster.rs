//! Who was subscribed when a drain ended, and which messages were waiting for what.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Case;
use crate::{
    ledger::{Ledger, Wait},
    model::{
        event::{Client, DrainEnd},
        shard::Shard,
    },
};

/// Times are seconds since the run began.
#[derive(Debug, Serialize)]
pub struct Roster {
    pub phase: String,
    /// `null` if the run ended first.
    pub ending: Option<DrainEnd>,
    pub at: f64,
    pub consumers: Vec<RosterEntry>,
    /// The routes that had messages outstanding.
    pub backlogs: Vec<RouteBacklog>,
    /// The oldest few of each kind of wait.
    pub pending: Vec<Pending>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    #[default]
    NeverConnected,
    Disconnected,
    /// It has a connection, and no subscription.
    Connected,
    Subscribed,
}

#[derive(Debug, Default, Serialize)]
pub struct RosterEntry {
    pub name: String,
    pub state: Presence,
    pub connections: u64,
    pub subscriptions: u64,
    /// Deliveries that the broker counted against the window, those with unapplied acks included.
    pub window_used: u64,
    pub window: Option<u32>,
    pub deliveries: u64,
    /// Issued, whatever became of them.
    pub acks: u64,
    pub last_delivery_at: Option<f64>,
    pub last_ack_at: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct RouteBacklog {
    pub route: String,
    pub queued: u64,
    pub backing_off: u64,
    pub working: u64,
    pub unacked: u64,
}

#[derive(Debug, Serialize)]
pub struct Pending {
    pub message: String,
    pub route: String,
    pub state: Wait,
    pub holder: Option<String>,
    /// Since it was published or, if it has arrived, last changed hands.
    pub age_seconds: f64,
    pub deliveries: u32,
}

fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

impl Roster {
    /// One for each phase that opened.
    pub fn all(ledger: &Ledger) -> Vec<Self> {
        (0..).map_while(|phase| Case::new(ledger, phase)).map(|case| Self::of(&case)).collect()
    }

    /// Names workers and routes so that those of different shards can be told apart.
    pub fn in_shard(mut self, shard: Shard) -> Self {
        let workers = self.consumers.iter_mut().map(|it| &mut it.name);
        let routes = self.backlogs.iter_mut().map(|it| &mut it.route);
        let holders = self.pending.iter_mut().filter_map(|it| it.holder.as_mut());
        workers.chain(routes).chain(holders).for_each(|name| *name += &format!(" of {shard}"));
        self
    }

    /// Adds another shard's roster of the same phase.
    pub fn absorb(&mut self, other: Self) {
        if self.ending == Some(DrainEnd::Complete) {
            self.ending = other.ending;
        }
        self.at = self.at.max(other.at);
        self.consumers.extend(other.consumers);
        self.backlogs.extend(other.backlogs);
        self.pending.extend(other.pending);
        self.pending.sort_by(|a, b| b.age_seconds.total_cmp(&a.age_seconds));
    }

    fn of(case: &Case) -> Self {
        let (ledger, snapshot) = (case.ledger, &case.snapshot);
        let backlogs = ledger.info.routes.iter().zip(&snapshot.backlogs);
        let backlogs = backlogs.filter(|(_, it)| it.total() > 0).map(|(route, it)| RouteBacklog {
            route: route.name.clone(),
            queued: it.of(Wait::Queued),
            backing_off: it.of(Wait::BackingOff),
            working: it.of(Wait::Working),
            unacked: it.of(Wait::Unacked),
        });
        let pending = snapshot.pending.iter().map(|copy| Pending {
            message: ledger.lineage.name(copy.message),
            route: ledger.info.routes[ledger.lineage.route(copy.message)].name.clone(),
            state: copy.wait,
            holder: copy.holder.map(|id| case.who(ledger.registry.consumers[id as usize].client)),
            age_seconds: seconds(snapshot.at_us.saturating_sub(copy.since_us)),
            deliveries: copy.deliveries,
        });
        Self {
            phase: case.name().to_owned(),
            ending: case.ending(),
            at: seconds(snapshot.at_us),
            consumers: consumers(case),
            backlogs: backlogs.collect(),
            pending: pending.collect(),
        }
    }
}

fn consumers(case: &Case) -> Vec<RosterEntry> {
    let absent = case.snapshot.absent.iter().map(|&client| (client, RosterEntry::default()));
    let mut all = BTreeMap::from_iter(absent);
    for link in case.links() {
        let entry = all.entry(link.client).or_default();
        (entry.connections, entry.state) = (entry.connections + 1, Presence::Disconnected);
    }
    for link in &case.snapshot.open_links {
        all.entry(link.client).or_default().state = Presence::Connected;
    }
    for subscription in case.routes().into_iter().flat_map(|route| route.subscriptions) {
        let (consumer, later) = (subscription.then, |old: Option<f64>, new: Option<u64>| {
            old.into_iter().chain(new.map(seconds)).reduce(f64::max)
        });
        let entry = all.entry(consumer.client).or_default();
        entry.subscriptions += 1;
        entry.window = consumer.window;
        entry.deliveries += consumer.delivered;
        entry.acks += consumer.acked + consumer.wasted;
        entry.last_delivery_at = later(entry.last_delivery_at, consumer.last_delivery_us);
        entry.last_ack_at = later(entry.last_ack_at, consumer.last_ack_us);
        if subscription.is_live() {
            if consumer.is_subscribed() {
                entry.state = Presence::Subscribed;
            }
            entry.window_used += consumer.unsettled + subscription.unapplied();
        }
    }
    all.remove(&Client::Producer);
    all.into_iter().map(|(client, entry)| RosterEntry { name: case.who(client), ..entry }).collect()
}
