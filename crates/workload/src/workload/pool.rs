//! The workers that are running, whatever they are made of.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::Result;
use async_trait::async_trait;
use futures_util::future::{join_all, try_join_all};

use super::{Workload, external, worker};
use crate::{
    model::{
        event::{Client, Event, Scope},
        identity::RouteId,
    },
    scenario::Signal,
    sync::lock,
};

/// One worker of a route. It records its own events, and never outlives its last handle.
#[async_trait]
pub trait Replica: Send + Sync {
    /// Returns once the signal has been delivered.
    async fn signal(&self, signal: Signal) -> Result<()>;
    /// Resumes a paused worker, or starts one that a signal ended.
    async fn revive(&self) -> Result<()>;
    /// While paused, it stays subscribed and starts no work.
    fn pause_route(&self, paused: bool);
    /// While they fail, so does each attempt that needs them.
    fn fail_dependencies(&self, failing: bool);
    /// Kills what is doing its work, and leaves the worker alive. False if there was no such thing.
    async fn kill_child(&self) -> Result<bool>;
    /// Ends it for good, in whatever state, and returns once its connections are closed.
    async fn stop(&self) -> Result<()>;
}

struct Member {
    replica: Arc<dyn Replica>,
    /// Signals in force. The worker comes back only when the last is lifted.
    signals: u32,
    /// The same for faults on its dependencies.
    outages: u32,
}

#[derive(Default)]
pub struct WorkerPool(Mutex<BTreeMap<Client, Member>>);

impl WorkerPool {
    fn replicas(&self) -> MutexGuard<'_, BTreeMap<Client, Member>> {
        lock(&self.0)
    }

    pub fn start(&self, workload: &Arc<Workload>, route: RouteId) {
        workload.recorder.record(Event::WorkersStarted { route });
        let paused = workload.recorder.read(|ledger| ledger.phase.routes[route].paused);
        workload.externals.collect(route);
        for replica in 1..=workload.plan.info.routes[route].replicas {
            let client = Client::Worker { route, replica };
            let worker = match workload.plan.routes[route].worker {
                Some(_) => external::start(workload.clone(), client),
                None => worker::start(workload.clone(), route, replica),
            };
            worker.pause_route(paused);
            self.replicas().insert(client, Member { replica: worker, signals: 0, outages: 0 });
        }
    }

    /// Starts the user's producer, and says whether it had yet to be.
    pub fn start_producer(&self, workload: &Arc<Workload>) -> bool {
        let mut members = self.replicas();
        let Entry::Vacant(place) = members.entry(Client::Producer) else { return false };
        let replica = external::start(workload.clone(), Client::Producer);
        place.insert(Member { replica, signals: 0, outages: 0 });
        true
    }

    /// Says whether the user's producer had been started.
    pub async fn stop_producer(&self) -> Result<bool> {
        let Some(member) = self.replicas().remove(&Client::Producer) else { return Ok(false) };
        member.replica.stop().await.map(|()| true)
    }

    pub fn within(&self, scope: Scope) -> Vec<Arc<dyn Replica>> {
        let replicas = self.replicas();
        let covered = replicas.iter().filter(|(client, _)| scope.covers(**client));
        covered.map(|(_, member)| member.replica.clone()).collect()
    }

    /// Gives the workers that it reached, for [`Self::lift`].
    pub async fn signal(&self, scope: Scope, signal: Signal) -> Result<Vec<Client>> {
        let mut reached = Vec::new();
        for (&client, member) in self.replicas().iter_mut().filter(|(it, _)| scope.covers(**it)) {
            member.signals += 1;
            reached.push(client);
        }
        try_join_all(self.within(scope).iter().map(|replica| replica.signal(signal))).await?;
        Ok(reached)
    }

    pub async fn lift(&self, clients: &[Client]) -> Result<()> {
        let mut freed = Vec::new();
        for client in clients {
            if let Some(member) = self.replicas().get_mut(client) {
                member.signals = member.signals.saturating_sub(1);
                freed.extend((member.signals == 0).then(|| member.replica.clone()));
            }
        }
        try_join_all(freed.iter().map(|replica| replica.revive())).await.map(drop)
    }

    /// Gives the workers that it reached, for [`Self::restore_dependencies`].
    pub fn fail_dependencies(&self, scope: Scope) -> Vec<Client> {
        let mut reached = Vec::new();
        for (&client, member) in self.replicas().iter_mut().filter(|(it, _)| scope.covers(**it)) {
            member.outages += 1;
            member.replica.fail_dependencies(true);
            reached.push(client);
        }
        reached
    }

    pub fn restore_dependencies(&self, clients: &[Client]) {
        for (_, member) in self.replicas().iter_mut().filter(|(it, _)| clients.contains(it)) {
            member.outages = member.outages.saturating_sub(1);
            member.replica.fail_dependencies(member.outages > 0);
        }
    }

    pub async fn stop(&self) -> Result<()> {
        let replicas = self.within(Scope::Broker);
        let stopped = join_all(replicas.iter().map(|replica| replica.stop())).await;
        self.replicas().clear();
        stopped.into_iter().collect()
    }
}
