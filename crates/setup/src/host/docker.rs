//! The Docker runtime: a shipped broker as services of a compose project.
//!
//! Only starting needs the compose program. Everything else finds containers by compose's labels.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use bollard::{
    models::ContainerInspectResponse,
    query_parameters::{
        ListContainersOptions, ListNetworksOptions, ListVolumesOptions, RemoveVolumeOptions,
    },
};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::{
    Config, Container, Engine, Home, Progress,
    config::{compose_default, compose_without_mounts, read_folder, variable},
    deployment::Running,
    engine::{found, labelled},
    home::setting,
    lock::Lock,
    node::Body,
    ports::Ports,
    tool,
};
use crate::broker::shipped::{ConfigFiles, Shipped};

pub(super) const PROJECT: &str = "com.docker.compose.project";
pub(super) const SERVICE: &str = "com.docker.compose.service";
const VOLUME: &str = "com.docker.compose.volume";
pub(super) const ONE_OFF: &str = "com.docker.compose.oneoff";
const WORKING_DIR: &str = "com.docker.compose.project.working_dir";
const FINGERPRINT: &str = "ackcheck.fingerprint";

/// Pipes `$0` to a command, and meanwhile keeps the lock that is its own input.
const PIPE: &str = r#"exec 9<&0; printf %s "$0" | "$@""#;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Services {
    pub(super) engine: Engine,
    project: String,
    names: Vec<String>,
    /// Held while the project's networks, which its brokers share, are made or removed.
    project_lock: PathBuf,
}

/// The image that a broker is started from: the pinned official one, unless a setting names another.
pub fn image(broker: &Shipped) -> String {
    let variable = variable(broker.folder, "IMAGE");
    setting(&variable).unwrap_or_else(|| compose_default(&variable).unwrap_or_default().to_owned())
}

impl Services {
    pub async fn of(home: &Home, broker: &Shipped) -> Result<Self> {
        let engine = Engine::find().await?;
        engine.check_on_this_machine()?;
        Ok(Self {
            engine,
            project: home.compose_project(),
            names: broker.nodes.iter().map(|node| node.service.to_owned()).collect(),
            project_lock: home.folder("compose")?.join("lock"),
        })
    }

    async fn ids(&self, labels: &[(&str, &str)]) -> Result<Vec<String>> {
        let filters = labelled(&[&[(PROJECT, self.project.as_str())], labels].concat());
        let options = ListContainersOptions { all: true, filters, ..<_>::default() };
        let listed = found(self.engine.client().await?.list_containers(Some(options)).await)?;
        Ok(listed.into_iter().flatten().filter_map(|container| container.id).collect())
    }

    /// Those that exist, running or not, in the order of the services.
    async fn containers(&self) -> Result<Vec<(Container, ContainerInspectResponse)>> {
        let mut containers = Vec::new();
        for service in &self.names {
            for id in self.ids(&[(SERVICE, service)]).await? {
                containers.extend(Container::find(&self.engine, &id).await?);
            }
        }
        containers.retain(|(_, details)| !is_one_off(details));
        Ok(containers)
    }

    pub async fn bodies(&self) -> Result<Vec<Body>> {
        let containers = self.containers().await?.into_iter();
        Ok(containers.map(|(container, _)| Body::Container(container)).collect())
    }

    pub async fn running(&self, broker: &Shipped, config: &Config) -> Result<Option<Running>> {
        let mut containers = self.containers().await?;
        containers.retain(|(_, details)| is_up(details));
        let Some((_, first)) = containers.first() else { return Ok(None) };
        let image = first.config.as_ref().and_then(|config| config.image.clone());
        let wanted_image = setting(&variable(broker.folder, "IMAGE"));
        let current = containers.len() == self.names.len()
            && (wanted_image.is_none() || wanted_image == image)
            && containers.iter().all(|(_, details)| is_in_force(broker, config, details));
        let ports = containers.iter().flat_map(|(_, details)| published_ports(broker, details));
        Ok(Some(Running {
            ports: Ports(ports.collect()),
            bodies: containers.into_iter().map(|(found, _)| Body::Container(found)).collect(),
            current,
            image: wanted_image.or(image),
        }))
    }

    /// Starts the services. Docker is given no path on this machine, since it may not see it:
    /// Colima shares only the home folder, and a snap cannot read the hidden folders there.
    pub async fn launch(
        &self,
        config: &Config,
        settings: impl Iterator<Item = (String, String)>,
        progress: Progress<'_>,
    ) -> Result<()> {
        let turn = Lock::take(&self.project_lock, true, "compose", progress).await?;
        let compose = self.engine.compose().await?.into_std();
        let mut command = self.engine.command("/bin/sh");
        command.args(["-c", PIPE, &compose_without_mounts()]);
        command.arg(compose.get_program()).args(compose.get_args()).args(["--file", "-"]);
        command.args(["--project-name", &self.project, "up", "--no-start", "--force-recreate"]);
        command.args(&self.names).envs(settings).stdin(turn.share_with_child()?).current_dir("/");
        tool::run(command, "docker compose up").await?;
        let archive = config.archive()?;
        for (container, _) in self.containers().await? {
            let started = async {
                container.unpack(archive.clone()).await?;
                container.start().await
            };
            started.await.with_context(|| format!("cannot start {container}"))?;
        }
        Ok(())
    }

    /// Stops and removes the containers. Their volumes stay.
    pub async fn stop(&self, progress: Progress<'_>) -> Result<()> {
        // A killed harness may have left compose at work.
        drop(Lock::take(&self.project_lock, true, "compose", progress).await?);
        try_join_all(self.containers().await?.into_iter().map(async |(container, _)| {
            Body::Container(container.clone()).terminate().await?;
            container.remove().await
        }))
        .await?;
        let _turn = Lock::take(&self.project_lock, true, "compose", progress).await?;
        if self.ids(&[]).await?.is_empty() {
            let client = self.engine.client().await?;
            let options = ListNetworksOptions { filters: labelled(&[(PROJECT, &self.project)]) };
            for network in client.list_networks(Some(options)).await? {
                // This is refused while someone else's container is on it, and rightly so.
                let _ = client.remove_network(&network.id.unwrap_or_default()).await;
            }
        }
        Ok(())
    }

    /// Removes the volumes, each of which is named after its service.
    pub async fn wipe(&self) -> Result<()> {
        let client = self.engine.client().await?;
        for service in &self.names {
            let filters = labelled(&[(PROJECT, &self.project), (VOLUME, service)]);
            let listed = client.list_volumes(Some(ListVolumesOptions { filters })).await?;
            for volume in listed.volumes.into_iter().flatten() {
                client.remove_volume(&volume.name, None::<RemoveVolumeOptions>).await?;
            }
        }
        Ok(())
    }
}

fn label<'a>(details: &'a ContainerInspectResponse, key: &str) -> Option<&'a str> {
    let value = details.config.as_ref()?.labels.as_ref()?.get(key)?;
    (!value.is_empty()).then_some(value)
}

pub(super) fn service_of(details: &ContainerInspectResponse) -> Option<&str> {
    label(details, SERVICE)
}

/// Paused or not.
pub(super) fn is_up(details: &ContainerInspectResponse) -> bool {
    details.state.as_ref().is_some_and(|state| state.running == Some(true))
}

/// `docker compose run` makes containers that carry a service's labels and are not the service.
pub(super) fn is_one_off(details: &ContainerInspectResponse) -> bool {
    label(details, ONE_OFF) == Some("True")
}

fn is_in_force(broker: &Shipped, config: &Config, details: &ContainerInspectResponse) -> bool {
    match label(details, FINGERPRINT) {
        Some(fingerprint) => fingerprint == config.fingerprint(),
        None => files_at_start(broker, details).is_some_and(|files| files == config.files),
    }
}

/// The configuration of a container that was started by hand, unless it has been edited since.
fn files_at_start(broker: &Shipped, details: &ContainerInspectResponse) -> Option<ConfigFiles> {
    let started = humantime::parse_rfc3339(details.state.as_ref()?.started_at.as_ref()?).ok()?;
    let folder = Path::new(label(details, WORKING_DIR)?).join("../broker-config");
    let folder = folder.join(broker.folder);
    let files = read_folder(&folder).ok()?;
    let untouched = |name| {
        fs::metadata(folder.join(name))
            .and_then(|file| file.modified())
            .is_ok_and(|at| at < started)
    };
    files.keys().all(untouched).then_some(files)
}

fn published_ports(
    broker: &Shipped,
    details: &ContainerInspectResponse,
) -> impl Iterator<Item = (String, u16)> {
    broker.ports.iter().filter_map(|port| {
        let bindings = details.host_config.as_ref()?.port_bindings.as_ref()?;
        let binding = bindings.get(&format!("{}/tcp", port.published?))?.as_ref()?.first()?;
        let number = binding.host_port.as_ref()?.parse().ok()?;
        Some((variable(service_of(details)?, port.name), number))
    })
}
