//! A broker that is the user's own: a container, or a service of their compose file.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use bollard::models::ContainerInspectResponse;
use serde::{Deserialize, Serialize};

use super::{
    Container, Engine, Home, Lease, Progress,
    deployment::{Claim, Started},
    docker::{is_one_off, is_up, service_of},
    home::short_hash,
    lease::Held,
    node::Body,
    ready,
    recover::replay,
    tool,
};
use crate::broker::Endpoint;

/// The running container `name`, which no other run can use until the lease ends.
pub async fn acquire_container(
    home: &Home,
    name: &str,
    endpoint: Endpoint,
    progress: Progress<'_>,
) -> Result<Lease> {
    let engine = Engine::find().await.context("--container needs Docker")?;
    let (container, _) = Container::find(&engine, name)
        .await?
        .with_context(|| format!("there is no container {name:?}; `docker ps` lists them"))?;
    let claim = Claim::named(home, &format!("container-{}", container.name))?;
    let in_use = claim.enter(true, progress).await?;
    let body = Body::Container(container);
    let held = Held { endpoint, bodies: vec![body.clone()], fresh: false, in_use };
    let mut lease = Lease::new(home, &claim, held, true, progress).await?;
    // A later run may reach the same broker by its URL alone.
    lease.key = lease.endpoint.to_string();
    replay(home, progress).await?;
    ensure!(body.is_running().await?, "{body} is not running; start it first");
    Ok(lease)
}

/// Adopts or starts `service` of the compose file, and waits until `endpoint` answers.
/// What was started for the run is stopped afterwards; nothing of the user's is removed.
pub async fn acquire_compose(
    home: &Home,
    file: &Path,
    service: &str,
    endpoint: Endpoint,
    exclusive: bool,
    progress: Progress<'_>,
) -> Result<Lease> {
    let file = fs::canonicalize(file)
        .with_context(|| format!("cannot read the compose file {}", file.display()))?;
    let identity = [file.as_os_str().as_encoded_bytes(), service.as_bytes()].join(&0);
    let claim = Claim::named(home, &format!("compose-{}", short_hash(&identity)))?;
    let engine = Engine::find().await.context("a compose file needs Docker")?;
    let own = OwnServices { engine, file, names: vec![service.to_owned()] };
    let hold = async {
        let in_use = claim.enter(exclusive, progress).await?;
        replay(home, progress).await?;
        let _turn = claim.turn(progress).await?;
        own.start(service, &claim, progress).await?;
        let bodies = own.bodies().await?;
        ensure!(!bodies.is_empty(), "the service {service:?} has no container");
        ready::wait(&endpoint, &bodies).await?;
        // A container that was only stopped still has the log of its earlier lives.
        let held = Held { endpoint, bodies, fresh: false, in_use };
        Lease::new(home, &claim, held, exclusive, progress).await
    };
    let lease = hold.await;
    if lease.is_err() {
        let _ = claim.stop_if_unused(progress).await;
    }
    lease
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OwnServices {
    engine: Engine,
    file: PathBuf,
    names: Vec<String>,
}

impl OwnServices {
    async fn compose(&self, arguments: &[&str], services: &[String]) -> Result<Vec<String>> {
        let mut command = self.engine.compose().await?;
        command.arg("--file").arg(&self.file).args(arguments).arg("--").args(services);
        let what = format!("docker compose {} on {}", arguments[0], self.file.display());
        Ok(tool::run(command, &what).await?.split_whitespace().map(str::to_owned).collect())
    }

    /// The engine is asked for their state: what compose's own filters select varies by version.
    async fn containers(
        &self,
        services: &[String],
    ) -> Result<Vec<(Container, ContainerInspectResponse)>> {
        let mut containers = Vec::new();
        for id in self.compose(&["ps", "--all", "--quiet"], services).await? {
            containers.extend(Container::find(&self.engine, &id).await?);
        }
        containers.retain(|(_, details)| !is_one_off(details));
        Ok(containers)
    }

    async fn services_up(&self) -> Result<Vec<String>> {
        let containers = self.containers(&[]).await?;
        let up = containers.iter().filter(|(_, details)| is_up(details));
        Ok(up.filter_map(|(_, details)| service_of(details)).map(str::to_owned).collect())
    }

    async fn start(&self, service: &str, claim: &Claim, progress: Progress<'_>) -> Result<()> {
        let before = self.services_up().await?;
        if before.iter().any(|name| name == service) {
            return Ok(());
        }
        progress(&format!("starting {service} from {}", self.file.display()));
        claim.mark(&Started::Own(self.clone()))?;
        let started = self.compose(&["up", "--detach", "--no-recreate"], &self.names).await;
        // Compose also starts what the service depends on.
        let mut names = self.services_up().await?;
        names.retain(|name| !before.contains(name));
        claim.mark(&Started::Own(Self { names, ..self.clone() }))?;
        started.map(drop)
    }

    async fn bodies(&self) -> Result<Vec<Body>> {
        let containers = self.containers(&self.names).await?.into_iter();
        Ok(containers.map(|(container, _)| Body::Container(container)).collect())
    }

    pub async fn stop(&self) -> Result<()> {
        // With no names, compose would stop every service.
        if !self.names.is_empty() {
            self.compose(&["stop"], &self.names).await?;
        }
        Ok(())
    }
}
