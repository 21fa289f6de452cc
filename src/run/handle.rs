//! The broker that runs meet: a shipped one, a service of the user's compose file, or a URL.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use tokio::time::timeout;

use crate::{
    broker::{
        BrokerError, ConnectOptions, Driver, Endpoint, ServerInfo, driver_for,
        shipped::{self, Shipped},
    },
    host::{self, Declared, Home, Lease, Progress, Request, Runtime, Target},
    model::run::BrokerInfo,
    scenario::Offer,
};

/// Artemis before 2.51 can hold every login for 10 s after a client has died with replies unread.
const GREETING_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    Shipped {
        name: String,
        runtime: Option<Runtime>,
        config: Option<PathBuf>,
        settings: Vec<String>,
    },
    Compose {
        file: PathBuf,
        service: String,
        endpoint: Endpoint,
    },
    /// Faults touch only the container, if one is named.
    Url {
        endpoint: Endpoint,
        container: Option<String>,
    },
}

impl Choice {
    /// What it offers, where that is known without asking it.
    pub fn offer(&self) -> Result<Option<Offer>> {
        let Self::Shipped { name, .. } = self else { return Ok(None) };
        let broker = shipped::find(name).map_err(|why| anyhow!(why))?;
        let Shipped { capabilities, nodes, blocks_producers, .. } = *broker;
        Ok(Some(Offer { capabilities: capabilities(), nodes: nodes.len(), blocks_producers }))
    }

    pub fn label(&self) -> String {
        match self {
            Self::Shipped { name, .. } => name.clone(),
            Self::Compose { endpoint, .. } | Self::Url { endpoint, .. } => format!("at {endpoint}"),
        }
    }
}

pub struct BrokerHandle {
    pub home: Home,
    pub choice: Choice,
    pub endpoint: Endpoint,
    pub driver: Arc<dyn Driver>,
    pub nodes: Vec<Arc<dyn Target>>,
    pub lease: Option<Lease>,
}

impl BrokerHandle {
    /// Starts or adopts the broker. With `exclusive`, waits until no other run is using it.
    pub async fn open(
        home: &Home,
        choice: &Choice,
        exclusive: bool,
        progress: Progress<'_>,
    ) -> Result<Self> {
        let (lease, endpoint, nodes) = match choice.clone() {
            Choice::Shipped { name, runtime, config, settings } => {
                let request = Request { broker: name, runtime, exclusive, config, settings };
                leased(host::acquire(home, request, progress).await?)
            }
            Choice::Compose { file, service, endpoint } => leased(
                host::acquire_compose(home, &file, &service, endpoint, exclusive, progress).await?,
            ),
            Choice::Url { endpoint, container: None } => (None, endpoint, Vec::new()),
            Choice::Url { endpoint, container: Some(name) } => {
                leased(host::acquire_container(home, &name, endpoint, progress).await?)
            }
        };
        let driver = driver_for(&endpoint)?;
        Ok(Self { home: home.clone(), choice: choice.clone(), endpoint, driver, nodes, lease })
    }

    /// What it offers. A greeting can reveal a dialect, so a broker of the user's is asked.
    pub async fn offer(&self) -> Result<Offer> {
        if let Some(offer) = self.choice.offer()? {
            return Ok(offer);
        }
        self.greet().await?;
        let blocks_producers = self.driver.throttle().await?.is_some();
        let capabilities = self.driver.capabilities();
        Ok(Offer { capabilities, nodes: self.nodes.len(), blocks_producers })
    }

    /// Removes the queues that killed runs left here.
    pub async fn sweep(&self, progress: Progress<'_>) -> Result<()> {
        host::remove_leftover_queues(&self.home, &self.key(), &*self.driver, progress).await
    }

    /// Only on a shipped broker: on a user's own, what their worker declares is theirs.
    pub async fn watch_declarations(&self, declared: &Declared) -> Result<()> {
        match self.shipped() {
            Some(_) => declared.watch(&self.home, self.key(), &*self.driver).await,
            None => Ok(()),
        }
    }

    pub(super) async fn greet(&self) -> Result<ServerInfo> {
        let heartbeat = Duration::from_secs(30);
        let options = ConnectOptions::direct("ackcheck", heartbeat);
        let (why, remedy) = match timeout(GREETING_PATIENCE, self.driver.connect(&options)).await {
            Ok(Ok(link)) => return Ok(link.server),
            Ok(Err(BrokerError::Refused(why))) => {
                (why, "Check the login (ACKCHECK_USER and ACKCHECK_PASSWORD) and any certificates")
            }
            Ok(Err(BrokerError::Unreachable(why))) => (why, "Start it, or check the host and port"),
            Err(_) => (
                format!("no reply within {GREETING_PATIENCE:?}"),
                "It may be paused, or speak another protocol",
            ),
        };
        let url = &self.endpoint;
        bail!(
            "cannot use the broker at {url}: {why}\n{remedy}. `ackcheck diagnose URL` shows where it fails."
        )
    }

    pub(super) fn describe(&self, ServerInfo { product, protocol, .. }: ServerInfo) -> BrokerInfo {
        let (lease, capabilities) = (self.lease.as_ref(), self.driver.capabilities());
        BrokerInfo {
            name: self.shipped().map(|broker| broker.name.to_owned()),
            runtime: lease.map(|lease| lease.runtime.to_string()),
            runtime_reason: lease.and_then(|lease| lease.why_local.clone()),
            url: self.endpoint.to_string(),
            product,
            protocol,
            ack_receipts: capabilities.ack_proof != crate::broker::AckProof::Silent,
            durable_acks: capabilities.ack_proof == crate::broker::AckProof::Durable,
            ack_lag_ms: capabilities.ack_lag.as_millis() as u64,
            committed: lease.and_then(|lease| lease.committed.clone()),
        }
    }

    pub(super) fn shipped(&self) -> Option<&'static Shipped> {
        let Choice::Shipped { name, .. } = &self.choice else { return None };
        shipped::find(name).ok()
    }

    /// Names the broker in the undo journal.
    pub fn key(&self) -> String {
        self.lease.as_ref().map_or_else(|| self.endpoint.to_string(), |lease| lease.key.clone())
    }

    pub(super) async fn save_logs(&self, folder: &Path) -> Result<()> {
        match &self.lease {
            Some(lease) => lease.save_logs(folder).await,
            None => Ok(()),
        }
    }

    /// Leaves the broker as it was found, or with `keep` leaves it up.
    pub async fn close(self, keep: bool) -> Result<()> {
        drop((self.nodes, self.driver));
        match self.lease {
            Some(lease) => lease.release(keep).await,
            None => Ok(()),
        }
    }
}

fn leased(lease: Lease) -> (Option<Lease>, Endpoint, Vec<Arc<dyn Target>>) {
    let (endpoint, nodes) = (lease.endpoint.clone(), lease.nodes.clone());
    (Some(lease), endpoint, nodes)
}
