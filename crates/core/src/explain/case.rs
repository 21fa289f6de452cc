//! The evidence about one phase, and about one of its routes.

use std::borrow::Cow;

use super::{Kind, Suspect};
use crate::{
    ledger::{
        Backlog, Consumer, DrainSnapshot, FaultRecord, Ledger, Life, LinkRecord, PhaseSummary,
        RouteTally, Signs, Wait,
    },
    model::{
        event::{Client, DrainEnd},
        identity::{MessageId, RouteId},
        metric::{Metric, Unit},
        text::counted,
    },
};

/// A state that has lasted this long is not a moment between two others.
pub const SETTLED_US: u64 = 1_000_000;

pub struct Case<'a> {
    pub ledger: &'a Ledger,
    pub index: usize,
    pub snapshot: Cow<'a, DrainSnapshot>,
    /// `None` if the run ended before the audit did.
    pub summary: Option<&'a PhaseSummary>,
}

/// One subscription as the drain left it.
#[derive(Clone, Copy)]
pub struct Subscription<'a> {
    pub then: &'a Consumer,
    /// Its connection, as it ended.
    pub link: &'a LinkRecord,
    /// Acks that were sent and failed, those that only the audit exposed included.
    pub failed_acks: u64,
}

impl Subscription<'_> {
    pub fn is_live(&self) -> bool {
        self.then.ended_us.is_none()
    }

    /// Acks issued whose deliveries the broker still counts against the window.
    pub fn unapplied(&self) -> u64 {
        self.then.wasted + self.failed_acks
    }
}

pub struct Route<'a> {
    pub case: &'a Case<'a>,
    pub id: RouteId,
    pub name: &'a str,
    pub events: &'a RouteTally,
    pub signs: &'a Signs,
    pub backlog: Backlog,
    pub subscriptions: Vec<Subscription<'a>>,
}

/// A length of time, or a time since the run began.
pub fn time(micros: u64) -> String {
    Unit::Seconds.show(micros as f64 / 1e6)
}

impl<'a> Case<'a> {
    /// `None` for a phase that never opened.
    pub fn new(ledger: &'a Ledger, index: usize) -> Option<Self> {
        Some(Self {
            ledger,
            index,
            snapshot: ledger.snapshot(index)?,
            summary: ledger.closed.get(index),
        })
    }

    pub fn name(&self) -> &'a str {
        &self.ledger.info.phases[self.index].name
    }

    pub fn ending(&self) -> Option<DrainEnd> {
        self.summary.map_or(self.ledger.phase.ending, |summary| summary.ending)
    }

    /// Whether what began then was there to stay. A drain that was cut short can end at any moment.
    pub fn has_lasted(&self, since_us: u64) -> bool {
        matches!(self.ending(), Some(DrainEnd::Stalled | DrainEnd::Complete))
            || self.snapshot.at_us.saturating_sub(since_us) >= SETTLED_US
    }

    pub fn planned(&self) -> u64 {
        self.ledger.lineage.planned(self.index).map(|(_, ids)| ids.len() as u64).sum()
    }

    pub fn who(&self, client: Client) -> String {
        client.name(&self.ledger.info)
    }

    /// The faults that were started.
    pub fn faults(&self) -> impl Iterator<Item = &'a FaultRecord> + Clone {
        let index = self.index;
        self.ledger.faults.iter().filter(move |it| it.phase == index && it.started_us.is_some())
    }

    pub fn links(&self) -> &'a [LinkRecord] {
        &self.ledger.registry.links[self.snapshot.links.clone()]
    }

    pub fn routes(&self) -> Vec<Route<'_>> {
        let (ledger, snapshot) = (self.ledger, &*self.snapshot);
        let mut routes = Vec::from_iter(ledger.info.routes.iter().enumerate().map(|(id, info)| {
            let closed = self.summary.map(|summary| &summary.routes[id].events);
            Route {
                case: self,
                id,
                name: &info.name,
                events: closed.unwrap_or(&ledger.phase.routes[id]),
                signs: &snapshot.signs[id],
                backlog: snapshot.backlogs[id],
                subscriptions: Vec::new(),
            }
        }));
        for id in snapshot.consumers.clone() {
            let last = &ledger.registry.consumers[id];
            routes[last.route].subscriptions.push(Subscription {
                then: snapshot.live_consumers.get(&(id as u32)).unwrap_or(last),
                link: &ledger.registry.links[last.link as usize],
                failed_acks: last.failed_acks,
            });
        }
        routes
    }
}

impl<'a> Route<'a> {
    pub fn suspect(&self, kind: Kind, count: u64, summary: String) -> Suspect {
        Suspect::new(kind, Some(self.name), count, summary)
    }

    pub fn owns(&self, client: Client) -> bool {
        matches!(client, Client::Worker { route, .. } if route == self.id)
    }

    pub fn live(&self) -> impl Iterator<Item = &Subscription<'a>> + Clone {
        self.subscriptions.iter().filter(|subscription| subscription.is_live())
    }

    pub fn lives(&self) -> impl Iterator<Item = (MessageId, Life)> {
        let (ledger, id) = (self.case.ledger, self.id);
        let own = ledger.lineage.planned(self.case.index).filter(move |(route, _)| *route == id);
        own.flat_map(|(_, ids)| ids).filter_map(|message| Some((message, ledger.life(message)?)))
    }

    pub fn name_of(&self, message: MessageId) -> String {
        self.case.ledger.lineage.name(message)
    }

    /// Those of the phase's examples of a metric that are on this route.
    pub fn samples(&self, metric: Metric) -> Vec<String> {
        let lineage = &self.case.ledger.lineage;
        let all = self.case.summary.and_then(|summary| summary.samples.get(&metric));
        let is_own =
            |name: &&String| lineage.find(name).is_some_and(|it| lineage.route(it) == self.id);
        all.into_iter().flatten().filter(is_own).cloned().collect()
    }

    /// Those of the oldest pending messages that are on this route and wait for this.
    pub fn pending(&self, wait: Wait) -> Vec<String> {
        let lineage = &self.case.ledger.lineage;
        let all = self.case.snapshot.pending.iter();
        let own = all.filter(|copy| copy.wait == wait && lineage.route(copy.message) == self.id);
        own.map(|copy| lineage.name(copy.message)).collect()
    }

    pub fn left_waiting(&self) -> Option<String> {
        let waiting = counted(self.backlog.total(), "message");
        (self.backlog.total() > 0).then(|| format!("The drain ended with {waiting} still to do."))
    }
}
