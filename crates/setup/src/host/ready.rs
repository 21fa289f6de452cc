//! Whether a broker is alive. A TCP connect proves nothing: it succeeds on a frozen broker too.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, stream::FuturesUnordered};

use super::{Target, node::Body};
use crate::broker::{BrokerError, ConnectOptions, Endpoint, driver_for};

const POLL: Duration = Duration::from_millis(100);
const ATTEMPT: Duration = Duration::from_secs(10);
const BOOT_PATIENCE: Duration = Duration::from_secs(300);
/// A broker may refuse logins in the last moments of its start.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(15);

/// Logs in once, within `limit`.
pub async fn answers(endpoint: &Endpoint, limit: Duration) -> Result<(), BrokerError> {
    let options = ConnectOptions::direct("ackcheck readiness", Duration::from_secs(30));
    match tokio::time::timeout(limit, driver_for(endpoint)?.connect(&options)).await {
        Ok(link) => link.map(drop),
        Err(_) => Err(BrokerError::Unreachable(format!("no reply within {limit:?}"))),
    }
}

/// Waits until every node of `endpoint` answers, as after [`Target::start`](super::Target::start).
pub async fn wait_until_ready(endpoint: &Endpoint, limit: Duration) -> Result<()> {
    let answered = tokio::time::timeout(limit, wait(endpoint, &[])).await;
    answered.ok().with_context(|| format!("{endpoint} did not answer within {limit:?}"))?
}

/// Returns only once one of `nodes` has ended by itself.
pub async fn first_death(nodes: &[Arc<dyn Target>]) -> anyhow::Error {
    let mut deaths: FuturesUnordered<_> = nodes.iter().map(|node| node.died()).collect();
    match deaths.next().await {
        Some(why) => why,
        None => std::future::pending().await,
    }
}

/// Waits until every node of `endpoint` answers, or one of `bodies` has died.
pub(super) async fn wait(endpoint: &Endpoint, bodies: &[Body]) -> Result<()> {
    let first = (endpoint.host.clone(), endpoint.port);
    for (host, port) in [first].into_iter().chain(endpoint.failover.clone()) {
        let node = Endpoint { host, port, failover: Vec::new(), ..endpoint.clone() };
        wait_for_node(&node, bodies).await?;
    }
    Ok(())
}

async fn wait_for_node(endpoint: &Endpoint, bodies: &[Body]) -> Result<()> {
    let began = Instant::now();
    let mut first_refusal = None;
    loop {
        let Err(why) = answers(endpoint, ATTEMPT).await else { return Ok(()) };
        if matches!(why, BrokerError::Refused(_))
            && first_refusal.get_or_insert_with(Instant::now).elapsed() > REFUSAL_PATIENCE
        {
            bail!("{endpoint} is up, but refuses the connection: {why}");
        }
        for body in bodies {
            let trouble = if !body.is_running().await? {
                "ended before it answered"
            } else if began.elapsed() > BOOT_PATIENCE {
                "did not answer in five minutes"
            } else {
                continue;
            };
            return Err(body.failure(&format!("{trouble} at {endpoint}")).await);
        }
        tokio::time::sleep(POLL).await;
    }
}
