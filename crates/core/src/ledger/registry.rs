//! Who was connected and subscribed, and what each holds.

use std::collections::{BTreeMap, BTreeSet};

use super::{Consumer, Inconsistent, doubt::FaultWindow, excuse::Excuse};
use crate::model::{
    event::{Client, ConsumerId, LinkEnd, LinkId, ProcessId},
    run::RunInfo,
};

/// One connection to the broker.
#[derive(Clone, Debug)]
pub struct LinkRecord {
    pub client: Client,
    pub connected_us: u64,
    pub ended: Option<(u64, LinkEnd)>,
    /// The broker's reason, while it refuses this connection's publishes.
    pub blocked: Option<String>,
    pub published: u64,
    /// Publishes that the broker has not answered.
    pub unconfirmed: u64,
    /// Publishes that the broker was never asked to answer.
    pub assumed: u64,
    /// Since when the broker has answered none of the `unconfirmed`.
    pub waiting_since_us: u64,
    /// A fault, or a crash that the scenario scripted, ended it.
    pub injured: bool,
    pub(super) process: Option<ProcessId>,
    /// What the scenario did to end it, whether or not it had time for a goodbye.
    pub(super) ended_by: Option<Excuse>,
    /// The same where it had not, so that its last acks may not have arrived.
    pub(super) broken_by: Option<FaultWindow>,
}

/// Every connection and consumer of the run.
#[derive(Debug, Default)]
pub struct Registry {
    pub links: Vec<LinkRecord>,
    pub consumers: Vec<Consumer>,
    /// Why each client last failed to connect, until it succeeds.
    pub last_errors: BTreeMap<Client, String>,
    pub open_breakers: BTreeSet<Client>,
    /// Whose each process is.
    pub processes: Vec<Client>,
    latest_processes: BTreeMap<Client, ProcessId>,
    pub(super) open_links: BTreeSet<LinkId>,
    pub(super) live: BTreeSet<ConsumerId>,
    /// Unanswered publishes on open connections.
    pub(super) unconfirmed: u64,
}

impl Client {
    /// `producer`, or `sink#2`.
    pub fn name(self, info: &RunInfo) -> String {
        match self {
            Self::Producer => "producer".to_owned(),
            Self::Worker { route, replica } => {
                format!("{}#{replica}", info.routes.get(route).map_or("?", |route| &route.name))
            }
        }
    }
}

impl Registry {
    pub fn open_links(&self) -> impl Iterator<Item = &LinkRecord> {
        self.open_links.iter().map(|&link| &self.links[link as usize])
    }

    /// Those that can hold deliveries, cancelled or not.
    pub fn live_consumers(&self) -> impl Iterator<Item = &Consumer> {
        self.live.iter().map(|&consumer| &self.consumers[consumer as usize])
    }

    pub fn subscribers(&self) -> impl Iterator<Item = &Consumer> {
        self.live_consumers().filter(|consumer| consumer.is_subscribed())
    }

    pub(super) fn link(&mut self, link: LinkId) -> Result<&mut LinkRecord, Inconsistent> {
        self.links.get_mut(link as usize).ok_or(Inconsistent("a connection"))
    }

    pub(super) fn consumer(&mut self, consumer: ConsumerId) -> Result<&mut Consumer, Inconsistent> {
        self.consumers.get_mut(consumer as usize).ok_or(Inconsistent("a subscription"))
    }

    pub(super) fn start_process(&mut self, client: Client) {
        self.latest_processes.insert(client, self.processes.len() as ProcessId);
        self.processes.push(client);
    }

    pub(super) fn connect(&mut self, client: Client, now_us: u64) {
        self.last_errors.remove(&client);
        self.open_links.insert(self.links.len() as LinkId);
        self.links.push(LinkRecord {
            client,
            connected_us: now_us,
            ended: None,
            blocked: None,
            published: 0,
            unconfirmed: 0,
            assumed: 0,
            waiting_since_us: now_us,
            injured: false,
            process: self.latest_processes.get(&client).copied(),
            ended_by: None,
            broken_by: None,
        });
    }

    pub(super) fn publish(&mut self, link: LinkId, now_us: u64) -> Result<(), Inconsistent> {
        let link = self.link(link)?;
        if link.unconfirmed == 0 {
            link.waiting_since_us = now_us;
        }
        link.published += 1;
        link.unconfirmed += 1;
        self.unconfirmed += u64::from(link.ended.is_none());
        Ok(())
    }

    /// Takes a publish off the books, and says how long the broker was silent.
    pub(super) fn answer(&mut self, link: LinkId, now_us: u64) -> Result<u64, Inconsistent> {
        let link = self.link(link)?;
        if link.unconfirmed == 0 {
            return Ok(0);
        }
        link.unconfirmed -= 1;
        let waited_us = now_us - std::mem::replace(&mut link.waiting_since_us, now_us);
        self.unconfirmed -= u64::from(link.ended.is_none());
        Ok(waited_us)
    }

    pub(super) fn set_breaker(&mut self, client: Client, open: bool) {
        if open {
            self.open_breakers.insert(client);
        } else {
            self.open_breakers.remove(&client);
        }
    }
}
