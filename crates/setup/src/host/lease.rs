//! A run's hold on a broker.

use std::{
    fs,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::{Context, Result};

use super::{
    Home, Progress, Runtime, Target,
    deployment::Claim,
    lock::Lock,
    node::{Body, Node},
    ports::Ports,
};
use crate::{
    broker::{Endpoint, shipped::Shipped},
    model::policy::Policy,
};

/// Dropped without [`Lease::release`], it is cleaned up by the next [`recover`](super::recover).
pub struct Lease {
    pub endpoint: Endpoint,
    pub runtime: Runtime,
    /// Why the local runtime was chosen, when none was asked for.
    pub why_local: Option<String>,
    /// In the order of the endpoint's addresses. They take faults only under an exclusive lease.
    pub nodes: Vec<Arc<dyn Target>>,
    /// The policy in the configuration that the broker was started with.
    pub committed: Option<Policy>,
    /// Names this broker in the journal, whatever its ports are.
    pub key: String,
    pub(super) shipped: Option<(&'static Shipped, Ports)>,
    /// Each with the place from which its log has not been saved.
    held: Vec<(Arc<Node>, AtomicU64)>,
    claim: Claim,
    in_use: Lock,
}

/// A broker that answers, and the lock that keeps it so.
pub(super) struct Held {
    pub endpoint: Endpoint,
    pub bodies: Vec<Body>,
    /// This run started it, so all of its log is this run's.
    pub fresh: bool,
    pub in_use: Lock,
}

impl Lease {
    pub(super) async fn new(
        home: &Home,
        claim: &Claim,
        held: Held,
        exclusive: bool,
        progress: Progress<'_>,
    ) -> Result<Self> {
        let in_docker = held.bodies.iter().any(|body| body.container().is_some());
        let mut nodes = Vec::new();
        for body in held.bodies {
            let mark = if held.fresh { 0 } else { body.log_mark() };
            nodes.push((
                Arc::new(Node::claim(home, body, exclusive, progress).await?),
                AtomicU64::new(mark),
            ));
        }
        Ok(Self {
            endpoint: held.endpoint,
            runtime: if in_docker { Runtime::Docker } else { Runtime::Local },
            why_local: None,
            nodes: nodes.iter().map(|(node, _)| node.clone() as Arc<dyn Target>).collect(),
            committed: None,
            key: claim.name(),
            shipped: None,
            held: nodes,
            claim: Claim::at(claim.folder.clone()),
            in_use: held.in_use,
        })
    }

    /// Another port of a shipped broker's first node, such as `STOMP_PORT`.
    pub fn port(&self, name: &str) -> Option<u16> {
        let (broker, ports) = self.shipped.as_ref()?;
        ports.get(broker.nodes[0].service, name)
    }

    /// The Docker network on which another container can reach the broker.
    pub fn network(&self) -> Option<&str> {
        self.held.first()?.0.body.container()?.network.as_deref()
    }

    /// The name of each node's container, which is also its host name on [`Lease::network`].
    pub fn containers(&self) -> Vec<&str> {
        let containers = self.held.iter().filter_map(|(node, _)| node.body.container());
        containers.map(|container| container.name.as_str()).collect()
    }

    /// Writes what the broker has newly logged under this lease to `broker.log`, or `broker-N.log`.
    pub async fn save_logs(&self, folder: &Path) -> Result<()> {
        for (index, (node, mark)) in self.held.iter().enumerate() {
            let number = if self.held.len() > 1 { format!("-{}", index + 1) } else { "".into() };
            let path = folder.join(format!("broker{number}.log"));
            let log = node.body.log_since(mark.swap(node.body.log_mark(), Relaxed)).await;
            let log = log.with_context(|| format!("cannot read the log of {}", node.body))?;
            fs::write(&path, log).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    /// Undoes any fault, and stops a broker that a run started unless another is using it.
    /// With `keep` it stays up until it is told to stop.
    pub async fn release(self, keep: bool) -> Result<()> {
        let mut healed = Ok(());
        for (node, _) in &self.held {
            healed = healed.and(node.heal().await);
        }
        if keep {
            self.claim.unmark()?;
        }
        drop((self.nodes, self.held, self.in_use));
        let stopped = self.claim.stop_if_unused(&|_| {}).await;
        healed.and(stopped.map(drop)).context(
            "the broker is not as it was found; `ackcheck broker status` tries again to put it right",
        )
    }
}
