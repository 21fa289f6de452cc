//! One container, through the engine's API.

use std::{collections::VecDeque, fmt, time::Duration};

use anyhow::{Context, Result, ensure};
use bollard::{
    exec::{CreateExecOptions, StartExecResults},
    models::{
        ContainerInspectResponse, ContainerState, EndpointSettings, NetworkConnectRequest,
        NetworkDisconnectRequest,
    },
    query_parameters::{
        KillContainerOptions, LogsOptions, RemoveContainerOptions, StopContainerOptions,
        UploadToContainerOptions,
    },
};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{
    Engine,
    engine::{PATIENCE, found},
    tool::last_lines,
};

/// The compose network on which the nodes of a cluster, and nothing else, meet.
const PEER_NETWORK_SUFFIX: &str = "_peers";
const COMMAND_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Container {
    engine: Engine,
    /// An id where there is one, so that a namesake made later is left alone.
    id: String,
    pub(super) name: String,
    /// The network for its clients.
    pub(super) network: Option<String>,
    peers: Option<Membership>,
    #[serde(skip)]
    pub(super) removes_itself: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Membership {
    network: String,
    aliases: Option<Vec<String>>,
}

impl Container {
    /// A container that may not exist yet.
    pub fn named(engine: &Engine, name: &str) -> Self {
        let (id, name) = (name.to_owned(), name.to_owned());
        Self { engine: engine.clone(), id, name, network: None, peers: None, removes_itself: false }
    }

    /// The container with this name or id, and the engine's account of it.
    pub(super) async fn find(
        engine: &Engine,
        name: &str,
    ) -> Result<Option<(Self, ContainerInspectResponse)>> {
        let mut container = Self::named(engine, name);
        let Some(details) = container.inspect().await? else { return Ok(None) };
        container.id = details.id.clone().unwrap_or(container.id);
        container.name = details.name.as_deref().unwrap_or(name).trim_start_matches('/').to_owned();
        container.removes_itself =
            details.host_config.as_ref().is_some_and(|host| host.auto_remove == Some(true));
        for (network, settings) in networks(&details) {
            if network.ends_with(PEER_NETWORK_SUFFIX) {
                let (network, aliases) = (network.clone(), settings.aliases.clone());
                container.peers = Some(Membership { network, aliases });
            } else {
                container.network = Some(network.clone());
            }
        }
        Ok(Some((container, details)))
    }

    async fn inspect(&self) -> Result<Option<ContainerInspectResponse>> {
        found(self.engine.client().await?.inspect_container(&self.id, None).await)
    }

    async fn state(&self) -> Result<ContainerState> {
        Ok(self.inspect().await?.and_then(|details| details.state).unwrap_or_default())
    }

    /// A paused container is running too.
    pub(super) async fn is_running(&self) -> Result<bool> {
        Ok(self.state().await?.running == Some(true))
    }

    pub(super) async fn pause(&self) -> Result<()> {
        if self.state().await?.paused != Some(true) {
            self.engine.client().await?.pause_container(&self.id).await?;
        }
        Ok(())
    }

    pub(super) async fn resume(&self) -> Result<()> {
        if self.state().await?.paused == Some(true) {
            self.engine.client().await?.unpause_container(&self.id).await?;
        }
        Ok(())
    }

    pub(super) async fn terminate(&self, grace: Duration) -> Result<()> {
        self.resume().await?;
        let options = StopContainerOptions { t: grace.as_secs().try_into().ok(), signal: None };
        let client = self.engine.client().await?.clone().with_timeout(grace + PATIENCE);
        found(client.stop_container(&self.id, Some(options)).await).map(drop)
    }

    pub(super) async fn kill(&self) -> Result<()> {
        if self.is_running().await? {
            self.engine.client().await?.kill_container(&self.id, None).await?;
        }
        // While the engine still lists it as running, `start` would do nothing.
        let ended = async {
            while self.is_running().await? {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            anyhow::Ok(())
        };
        timeout(COMMAND_PATIENCE, ended).await.context("it outlived SIGKILL")??;
        Ok(())
    }

    /// Does nothing to a container that is not running, or that ends meanwhile.
    pub(super) async fn signal(&self, signal: &str) -> Result<()> {
        let options = KillContainerOptions { signal: signal.to_owned() };
        match self.engine.client().await?.kill_container(&self.id, Some(options)).await {
            Err(why) if self.is_running().await? => Err(why.into()),
            _ => Ok(()),
        }
    }

    /// What `docker stop` would send first.
    pub(super) async fn stop_signal(&self) -> Result<String> {
        let own = self.inspect().await?.and_then(|details| details.config?.stop_signal);
        Ok(own.filter(|it| !it.is_empty()).unwrap_or("SIGTERM".to_owned()))
    }

    pub(super) async fn start(&self) -> Result<()> {
        if self.state().await?.running == Some(false) {
            self.engine.client().await?.start_container(&self.id, None).await?;
        }
        Ok(())
    }

    /// Unpacks a tar archive at its root.
    pub(super) async fn unpack(&self, archive: Vec<u8>) -> Result<()> {
        let options = UploadToContainerOptions { path: "/".to_owned(), ..<_>::default() };
        let body = bollard::body_full(archive.into());
        Ok(self.engine.client().await?.upload_to_container(&self.id, Some(options), body).await?)
    }

    /// Runs a command inside it. An error quotes the end of the command's output.
    pub(super) async fn execute(&self, command: &[&str]) -> Result<()> {
        let client = self.engine.client().await?;
        let options = CreateExecOptions {
            cmd: Some(command.to_vec()),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..<_>::default()
        };
        let id = client.create_exec(&self.id, options).await?.id;
        let mut printed = Vec::new();
        if let StartExecResults::Attached { output, .. } = client.start_exec(&id, None).await? {
            let read = output.map_ok(|chunk| chunk.into_bytes().to_vec()).try_concat();
            printed = timeout(COMMAND_PATIENCE, read).await.context("it did not finish")??;
        }
        let code = client.inspect_exec(&id).await?.exit_code;
        ensure!(code == Some(0), "`{}` failed:\n{}", command.join(" "), last_lines(&printed));
        Ok(())
    }

    /// Named volumes stay.
    pub async fn remove(&self) -> Result<()> {
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        found(self.engine.client().await?.remove_container(&self.id, Some(options)).await).map(drop)
    }

    pub(super) async fn isolate(&self) -> Result<()> {
        let peers = self.peers.as_ref().context("it is not a node of a cluster")?;
        if self.is_on(&peers.network).await? == Some(true) {
            let request = NetworkDisconnectRequest { container: self.id.clone(), force: None };
            self.engine.client().await?.disconnect_network(&peers.network, request).await?;
        }
        Ok(())
    }

    pub(super) async fn rejoin(&self) -> Result<()> {
        let Some(peers) = &self.peers else { return Ok(()) };
        if self.is_on(&peers.network).await? == Some(false) {
            let settings = EndpointSettings { aliases: peers.aliases.clone(), ..<_>::default() };
            let request = NetworkConnectRequest {
                container: self.id.clone(),
                endpoint_config: Some(settings),
            };
            self.engine.client().await?.connect_network(&peers.network, request).await?;
        }
        Ok(())
    }

    /// `None` if the container has gone.
    async fn is_on(&self, network: &str) -> Result<Option<bool>> {
        let details = self.inspect().await?;
        Ok(details.map(|details| networks(&details).any(|(name, _)| name == network)))
    }

    /// The last `cap_bytes` of what it has printed since a time in Unix seconds.
    pub(super) async fn log(&self, since_s: u64, cap_bytes: usize) -> Result<Vec<u8>> {
        let since = since_s.try_into().unwrap_or_default();
        let options = LogsOptions { stdout: true, stderr: true, since, ..<_>::default() };
        let mut chunks = self.engine.client().await?.logs(&self.id, Some(options));
        let mut log = VecDeque::new();
        // The client's own deadline ends with a reply's headers.
        while let Some(chunk) = tokio::time::timeout(PATIENCE, chunks.try_next()).await?? {
            log.extend(chunk.as_ref());
            log.drain(..log.len().saturating_sub(cap_bytes));
        }
        Ok(log.into())
    }
}

impl fmt::Display for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "container {}", self.name)
    }
}

fn networks(
    details: &ContainerInspectResponse,
) -> impl Iterator<Item = (&String, &EndpointSettings)> {
    details.network_settings.iter().filter_map(|settings| settings.networks.as_ref()).flatten()
}
