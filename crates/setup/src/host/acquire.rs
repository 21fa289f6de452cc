//! Adopts a shipped broker that is up, or starts it.

use std::path::PathBuf;

use anyhow::{Result, anyhow};

use super::{
    Config, Home, Lease, Progress, Runtime,
    config::variable,
    deployment::{Claim, Deployment, Running, Started},
    docker::{Services, image},
    lease::Held,
    local,
    node::Body,
    ports::Ports,
    pull, ready,
    recover::replay,
};
use crate::broker::shipped::{self, Shipped};

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub broker: String,
    /// Without one: wherever it is already up, else Docker if it has the image, else local, and
    /// if that cannot serve, Docker after a pull.
    pub runtime: Option<Runtime>,
    /// The run will fault the broker, so it waits until it has it to itself.
    pub exclusive: bool,
    /// The user's own broker configuration, in place of the committed one: see [`Config::load`].
    pub config: Option<PathBuf>,
    /// Lines to add to that: see [`Config::with`].
    pub settings: Vec<String>,
}

/// Returns once the broker answers. If this is dropped midway, [`recover`](super::recover) stops
/// what it had started.
pub async fn acquire(home: &Home, request: Request, progress: Progress<'_>) -> Result<Lease> {
    let broker = shipped::find(&request.broker).map_err(|why| anyhow!(why))?;
    let config =
        Config::load(broker, request.config.as_deref())?.with(broker, &request.settings)?;
    let start = async |deployment| {
        acquire_on(home, broker, &config, deployment, request.exclusive, progress).await
    };
    let (deployment, why_local) = choose_site(home, broker, &config, request.runtime).await?;
    let Some(WhyLocal { reason, after_a_pull }) = why_local else { return start(deployment).await };
    progress(&format!("using the local runtime: {reason}"));
    // Only starting it shows whether it can serve: Java may be missing, or too old.
    match (start(deployment).await, after_a_pull) {
        (Ok(mut lease), _) => {
            lease.why_local = Some(reason);
            Ok(lease)
        }
        (Err(why), None) => Err(why),
        (Err(why), Some(services)) => {
            let why = why.root_cause().to_string();
            let last_words = why.lines().last().unwrap_or_default();
            progress(&format!("using Docker, since the local runtime failed: {last_words}"));
            start(Deployment::Docker(services)).await
        }
    }
}

async fn acquire_on(
    home: &Home,
    broker: &'static Shipped,
    config: &Config,
    deployment: Deployment,
    exclusive: bool,
    progress: Progress<'_>,
) -> Result<Lease> {
    let claim = Claim::shipped(home, broker, deployment.runtime())?;
    let setup = Setup { home, broker, config, deployment, claim, progress };
    let (held, ports) = match setup.hold(exclusive).await {
        Ok(held) => held,
        Err(why) => {
            // The first error is the one that explains; a later command tries this again.
            let _ = setup.claim.stop_if_unused(progress).await;
            return Err(why);
        }
    };
    let mut lease = Lease::new(home, &setup.claim, held, exclusive, progress).await?;
    lease.committed = Some(config.policy.clone());
    lease.shipped = Some((broker, ports));
    Ok(lease)
}

/// Why the local runtime comes first, where the user named none.
struct WhyLocal {
    reason: String,
    /// Present if all that Docker lacks is the image.
    after_a_pull: Option<Services>,
}

async fn choose_site(
    home: &Home,
    broker: &Shipped,
    config: &Config,
    asked: Option<Runtime>,
) -> Result<(Deployment, Option<WhyLocal>)> {
    if let Some(runtime) = asked.or(broker.is_cluster().then_some(Runtime::Docker)) {
        let remedy = match runtime {
            Runtime::Local => "Leave out --runtime local.",
            Runtime::Docker if broker.is_cluster() => "Start Docker.",
            Runtime::Docker => "Start Docker, or pass --runtime local.",
        };
        let deployment = Deployment::of(home, broker, runtime).await;
        let deployment = deployment.map_err(|why| anyhow!("{why:#}\n{remedy}"))?;
        return Ok((deployment, None));
    }
    let local = Deployment::of(home, broker, Runtime::Local).await?;
    let up_locally = local.running(broker, config).await?.is_some();
    let docker = async {
        let services = Services::of(home, broker).await?;
        if services.running(broker, config).await?.is_some() {
            return Ok((services, true));
        }
        anyhow::ensure!(!up_locally, "{} is already up there", broker.name);
        services.engine.compose().await?;
        let has_image = services.engine.has_image(&image(broker)).await?;
        Ok((services, has_image))
    };
    let (reason, after_a_pull) = match docker.await {
        Ok((services, true)) => return Ok((Deployment::Docker(services), None)),
        Ok((services, false)) => {
            (format!("Docker does not have the image {}", image(broker)), Some(services))
        }
        Err(why) => (why.to_string(), None),
    };
    Ok((local, Some(WhyLocal { reason, after_a_pull })))
}

struct Setup<'a> {
    home: &'a Home,
    broker: &'static Shipped,
    config: &'a Config,
    deployment: Deployment,
    claim: Claim,
    progress: Progress<'a>,
}

impl Setup<'_> {
    async fn hold(&self, exclusive: bool) -> Result<(Held, Ports)> {
        let mut alone = exclusive;
        let mut fresh = false;
        loop {
            let in_use = self.claim.enter(alone, self.progress).await?;
            // The run that was waited for may have been killed in the middle of a fault.
            replay(self.home, self.progress).await?;
            let _turn = self.claim.turn(self.progress).await?;
            let (bodies, ports) = match self.deployment.running(self.broker, self.config).await? {
                Some(running) if running.current => (running.bodies, running.ports),
                // A restart would be a fault to the runs that share it.
                Some(_) if !alone => {
                    alone = true;
                    continue;
                }
                stale => {
                    fresh = true;
                    self.launch(stale).await?
                }
            };
            for body in &bodies {
                body.resume().await?;
            }
            let endpoint = ports.endpoint(self.broker)?;
            ready::wait(&endpoint, &bodies).await?;
            if alone == exclusive {
                return Ok((Held { endpoint, bodies, fresh, in_use }, ports));
            }
            alone = exclusive;
        }
    }

    /// Starts the broker. One that is `stale` keeps its ports, and whoever was to stop it.
    async fn launch(&self, stale: Option<Running>) -> Result<(Vec<Body>, Ports)> {
        let Self { home, broker, config, deployment, claim, progress } = self;
        let runtime = deployment.runtime();
        if stale.is_some() {
            progress(&format!("restarting {}: it is up with other settings", broker.name));
            deployment.stop(progress).await?;
        } else {
            progress(&format!("starting {} ({runtime})", broker.name));
            claim.mark(&Started::Shipped(deployment.clone()))?;
        }
        let (stale_ports, stale_image) = stale.map(|stale| (stale.ports, stale.image)).unzip();
        let choose_ports = || match stale_ports.filter(|ports| ports.endpoint(broker).is_ok()) {
            Some(ports) => Ok(ports),
            None => Ports::choose(home, broker, runtime, &claim.folder, progress),
        };
        match deployment {
            Deployment::Local(process) => {
                let files = claim.folder.join("files");
                config.unpack(&files)?;
                let installed = local::install(home, broker, progress).await?;
                let ports = choose_ports()?;
                process.launch(broker, &installed, &files, config, &ports)?;
                Ok((vec![Body::Process(process.clone())], ports))
            }
            Deployment::Docker(services) => {
                let image = stale_image.flatten().unwrap_or_else(|| image(broker));
                pull::if_missing(&services.engine, &image, progress).await?;
                let ports = choose_ports()?;
                let settings = ports.0.iter().map(|(name, port)| (name.clone(), port.to_string()));
                let settings = settings.chain([
                    (variable(broker.folder, "IMAGE"), image),
                    ("ACKCHECK_FINGERPRINT".to_owned(), config.fingerprint()),
                ]);
                services.launch(config, settings, progress).await?;
                Ok((services.bodies().await?, ports))
            }
        }
    }
}
