//! Looks at shipped brokers and stops them, outside any run.

use std::time::Duration;

use anyhow::Result;
use url::Url;

use super::{
    Config, Home, Progress, Runtime, answers,
    deployment::{Claim, Deployment},
    remove_leftover_queues,
};
use crate::broker::{
    Endpoint, driver_for,
    shipped::{self, Shipped},
};

const REPLY_PATIENCE: Duration = Duration::from_secs(5);

/// A broker that is up.
pub struct Status {
    pub runtime: Runtime,
    pub endpoint: Endpoint,
    /// It is neither frozen nor still starting.
    pub answers: bool,
}

/// The runtime that was asked for, or else each that this machine has.
async fn sites(home: &Home, broker: &Shipped, asked: Option<Runtime>) -> Result<Vec<Deployment>> {
    if let Some(runtime) = asked {
        return Ok(vec![Deployment::of(home, broker, runtime).await?]);
    }
    let mut sites = Vec::new();
    sites.extend(Deployment::of(home, broker, Runtime::Docker).await);
    if !broker.is_cluster() {
        sites.push(Deployment::of(home, broker, Runtime::Local).await?);
    }
    Ok(sites)
}

/// Empty if it is down. One that is up is also rid of the queues that dead runs left.
pub async fn status(
    home: &Home,
    broker: &Shipped,
    runtime: Option<Runtime>,
    progress: Progress<'_>,
) -> Result<Vec<Status>> {
    let config = Config::load(broker, None)?;
    let mut up = Vec::new();
    for deployment in sites(home, broker, runtime).await? {
        if let Some(running) = deployment.running(broker, &config).await? {
            let endpoint = running.ports.endpoint(broker)?;
            let key = Claim::shipped(home, broker, deployment.runtime())?.name();
            remove_leftover_queues(home, &key, &*driver_for(&endpoint)?, progress).await?;
            let answers = answers(&endpoint, REPLY_PATIENCE).await.is_ok();
            up.push(Status { runtime: deployment.runtime(), endpoint, answers });
        }
    }
    Ok(up)
}

/// The management API of the shipped broker that is up at this address, if one is.
pub async fn admin_url(home: &Home, endpoint: &Endpoint) -> Result<Option<Url>> {
    for broker in shipped::ALL.iter().filter(|broker| broker.admin_path.is_some()) {
        let config = Config::load(broker, None)?;
        for deployment in sites(home, broker, None).await? {
            if let Some(running) = deployment.running(broker, &config).await?
                && running.ports.0.values().any(|&port| port == endpoint.port)
            {
                return Ok(running.ports.endpoint(broker)?.admin_url);
            }
        }
    }
    Ok(None)
}

/// Stops it once no run is using it. Its data stays, unless `wipe`.
pub async fn down(
    home: &Home,
    broker: &Shipped,
    runtime: Option<Runtime>,
    wipe: bool,
    progress: Progress<'_>,
) -> Result<()> {
    let config = Config::load(broker, None)?;
    for deployment in sites(home, broker, runtime).await? {
        let claim = Claim::shipped(home, broker, deployment.runtime())?;
        let _alone = claim.enter(true, progress).await?;
        if deployment.running(broker, &config).await?.is_some() {
            progress(&format!("stopping {} ({})", broker.name, deployment.runtime()));
        }
        deployment.stop(progress).await?;
        claim.unmark()?;
        if wipe {
            deployment.wipe().await?;
        }
    }
    Ok(())
}
