//! What faults can touch.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    broker::{Cluster, Endpoint},
    host::{self, Target},
    scenario::Aim,
    workload::{WorkerPool, Workload},
};

/// A cluster that has just lost a node may need a moment to elect.
const LEADER_PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);
/// How long a broker may take to answer again, reloading its journal included. One that has died
/// is not waited for.
const RETURN_PATIENCE: Duration = Duration::from_secs(300);
/// Linux lets up to two minutes pass between retransmissions.
const REUNION_PATIENCE: Duration = Duration::from_secs(180);
/// A run that has been cut short waits for it only to remove its queues.
const CLOSING_PATIENCE: Duration = Duration::from_secs(20);

pub struct FaultContext {
    pub workload: Arc<Workload>,
    pub workers: Arc<WorkerPool>,
    pub endpoint: Endpoint,
    /// Empty for a broker that must not be touched.
    pub nodes: Vec<Arc<dyn Target>>,
    /// What the broker calls each node.
    pub node_names: Vec<&'static str>,
    /// Cancelled once the run is only cleaning up.
    pub closing: CancellationToken,
}

impl FaultContext {
    /// Ends when every node answers. With `reunited`, they must also have found each other: after
    /// a partition, TCP's back-off can keep them apart for as long again.
    pub(super) fn broker_returns(
        &self,
        reunited: bool,
    ) -> impl Future<Output = Result<()>> + use<> {
        let (endpoint, nodes) = (self.endpoint.clone(), self.nodes.clone());
        let (workload, closing) = (self.workload.clone(), self.closing.clone());
        async move {
            let is_back = async {
                host::wait_until_ready(&endpoint, RETURN_PATIENCE).await?;
                let Some(cluster) = workload.driver.cluster() else {
                    return Ok(());
                };
                for queue in &workload.queues {
                    let whole = async {
                        while !cluster.has_loaded(queue).await
                            || reunited && !cluster.is_in_sync(queue).await
                        {
                            sleep(POLL).await;
                        }
                    };
                    let whole = timeout(REUNION_PATIENCE, whole).await;
                    whole.with_context(|| format!("the replicas of {queue} are still apart"))?;
                }
                Ok(())
            };
            let given_up = async {
                closing.cancelled().await;
                sleep(CLOSING_PATIENCE).await;
            };
            let returned = tokio::select! {
                back = is_back => back,
                why = host::first_death(&nodes) => Err(why),
                () = given_up => Err(anyhow!("the run has ended, and does not wait for it")),
            };
            returned.context("the broker did not come back")
        }
    }

    pub(super) async fn nodes(&self, aim: Aim) -> Result<Vec<Arc<dyn Target>>> {
        let index = match aim {
            Aim::Broker => return Ok(self.nodes.clone()),
            Aim::Clients(_) => return Ok(Vec::new()),
            Aim::Node(number) => number - 1,
            Aim::Leader(route) => {
                let queue = &self.workload.queues[route];
                let cluster =
                    self.workload.driver.cluster().context("the broker has no leaders")?;
                let leader = timeout(LEADER_PATIENCE, self.leader(cluster, queue)).await;
                leader.ok().with_context(|| format!("the broker names no leader for {queue}"))?
            }
        };
        Ok(vec![self.nodes.get(index).context("the broker has no such node")?.clone()])
    }

    async fn leader(&self, cluster: &dyn Cluster, queue: &str) -> usize {
        loop {
            let name = cluster.leader(queue).await;
            match self.node_names.iter().position(|node| Some(*node) == name.as_deref()) {
                Some(index) => return index,
                None => sleep(POLL).await,
            }
        }
    }
}
