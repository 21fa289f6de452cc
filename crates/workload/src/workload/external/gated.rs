//! The route under the gate, as the gate's runner needs it.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, MutexGuard},
    time::Duration,
};

use anyhow::Result;
use futures_util::future::join_all;

use super::{ReplicaProcess, replica::Lifecycle, route::ExternalRoute};
use crate::{
    host::OutputBlock,
    model::{
        event::{Client, Scope},
        identity::{MessageId, RouteId},
    },
    observe::{Actor, Probe},
    tap::{Rule, RuleGuard, Tap},
    workload::{Replica, Workload},
};

/// The replicas of one of the user's routes.
pub struct GatedRoute<'a> {
    external: &'a ExternalRoute,
    replicas: Vec<(&'a ReplicaProcess, &'a Tap)>,
}

impl Workload {
    pub fn gated_producer(&self) -> Option<GatedRoute<'_>> {
        let process = self.externals.processes.get(&Client::Producer)?;
        let replicas = vec![(process, &self.taps[&Client::Producer])];
        Some(GatedRoute { external: &process.replica.external, replicas })
    }

    /// Starts one replica more than the route has. It is the caller's to stop.
    pub fn start_spare(self: &Arc<Self>, route: RouteId) -> Option<(Client, Arc<dyn Replica>)> {
        let mut own =
            self.externals.processes.iter().filter(|(it, _)| Scope::Route(route).covers(**it));
        let (&client, _) = own.find(|(_, process)| process.replica.is_spare())?;
        Some((client, super::start(self.clone(), client)))
    }

    /// Whether a replica has ended by itself.
    pub fn has_exited(&self, client: Client) -> bool {
        self.externals
            .processes
            .get(&client)
            .is_some_and(|it| it.replica.lifecycle() == Lifecycle::Exited)
    }

    pub fn gated(&self, route: RouteId) -> Option<GatedRoute<'_>> {
        let own =
            self.externals.processes.iter().filter(|(it, _)| Scope::Route(route).covers(**it));
        let own = own.filter(|(_, process)| !process.replica.is_spare());
        let replicas = own.map(|(client, process)| (process, &self.taps[client])).collect();
        Some(GatedRoute { external: self.externals.external(route)?, replicas })
    }
}

impl GatedRoute<'_> {
    pub fn probe(&self) -> MutexGuard<'_, Probe> {
        self.external.probe()
    }

    /// Lets a step that was stopped go on.
    pub fn release(&self) {
        self.probe().release();
        self.replicas.iter().for_each(|(_, tap)| tap.wake());
    }

    pub fn allow_exit(&self) {
        self.replicas.iter().for_each(|(process, _)| process.replica.state().may_exit = true);
    }

    pub fn fail(&self, message: MessageId) {
        self.external.fail(&[message]);
    }

    /// What a message of the chain's first route is on this one.
    pub fn own(&self, message: MessageId) -> MessageId {
        self.external.own(message)
    }

    pub fn apply(&self, rule: Rule) -> Vec<RuleGuard> {
        self.replicas.iter().map(|(_, tap)| tap.apply(rule)).collect()
    }

    /// The longest that any replica has agreed to; `None` if one has none.
    pub fn heartbeat(&self) -> Option<Duration> {
        let each = self.replicas.iter().map(|(process, _)| process.replica.state().heartbeat);
        each.collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    fn find(&self, actor: Actor) -> Option<(&ReplicaProcess, SocketAddr)> {
        let (process, _) =
            self.replicas.iter().find(|(it, _)| it.replica.client == actor.client)?;
        Some((process, (Ipv4Addr::LOCALHOST, actor.port?).into()))
    }

    /// Whether a step was taken by a process that can die alone. Its connection must still be open.
    pub fn is_child(&self, actor: Actor) -> bool {
        self.find(actor).is_some_and(|(process, peer)| process.program.is_child(peer))
    }

    pub fn kill_child(&self, actor: Actor) -> Result<bool> {
        let Some((process, peer)) = self.find(actor) else { return Ok(false) };
        process.program.kill_child(Some(peer))
    }

    /// Lets each replica write only this much more. `None` where that cannot be done.
    pub async fn block_output(&self, room: usize) -> Option<Vec<OutputBlock>> {
        let blocks = self.replicas.iter().map(|(process, _)| process.program.block_output(room));
        join_all(blocks).await.into_iter().collect()
    }
}
