//! Where a broker runs, and how runs share it.

use std::{fmt, fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{
    Config, Home, Progress, docker::Services, local::Process, lock::Lock, node::Body,
    own::OwnServices, ports::Ports,
};
use crate::broker::shipped::Shipped;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Runtime {
    /// A container, started by compose
    Docker,
    /// A process on this machine
    Local,
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Docker => "docker",
            Self::Local => "local",
        })
    }
}

/// A shipped broker that is up.
pub struct Running {
    pub bodies: Vec<Body>,
    pub ports: Ports,
    /// Every node runs, and with the configuration that is wanted.
    pub current: bool,
    /// The image to restart it from.
    pub image: Option<String>,
}

/// A shipped broker on one runtime.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Deployment {
    Docker(Services),
    Local(Process),
}

impl Deployment {
    pub async fn of(home: &Home, broker: &Shipped, runtime: Runtime) -> Result<Self> {
        if runtime == Runtime::Docker {
            return Ok(Self::Docker(Services::of(home, broker).await?));
        }
        ensure!(!broker.is_cluster(), "{} runs only under Docker", broker.name);
        let folder = Claim::shipped(home, broker, runtime)?.folder;
        Ok(Self::Local(Process { name: broker.name.to_owned(), folder }))
    }

    pub fn runtime(&self) -> Runtime {
        match self {
            Self::Docker(_) => Runtime::Docker,
            Self::Local(_) => Runtime::Local,
        }
    }

    pub async fn running(&self, broker: &Shipped, config: &Config) -> Result<Option<Running>> {
        match self {
            Self::Docker(services) => services.running(broker, config).await,
            Self::Local(process) => process.running(config),
        }
    }

    pub async fn stop(&self, progress: Progress<'_>) -> Result<()> {
        match self {
            Self::Docker(services) => services.stop(progress).await,
            Self::Local(process) => Body::Process(process.clone()).terminate().await,
        }
    }

    /// Deletes the messages and queues of a broker that is down.
    pub async fn wipe(&self) -> Result<()> {
        match self {
            Self::Docker(services) => services.wipe().await,
            Self::Local(process) => process.wipe(),
        }
    }
}

/// What a run started, and the last run to use it must stop.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Started {
    Shipped(Deployment),
    Own(OwnServices),
}

/// The folder through which runs agree on who may start, fault and stop one broker.
///
/// A run holds [`Claim::enter`] throughout, and [`Claim::turn`] inside it while it looks whether
/// the broker is up and starts it. The two are always taken in that order.
pub struct Claim {
    pub folder: PathBuf,
}

impl Claim {
    pub fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn named(home: &Home, name: &str) -> Result<Self> {
        home.folder(&format!("brokers/{name}")).map(Self::at)
    }

    pub fn shipped(home: &Home, broker: &Shipped, runtime: Runtime) -> Result<Self> {
        Self::named(home, &format!("{}-{runtime}", broker.name))
    }

    pub fn name(&self) -> String {
        self.folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub async fn enter(&self, exclusive: bool, progress: Progress<'_>) -> Result<Lock> {
        Lock::take(&self.folder.join("use.lock"), exclusive, &self.name(), progress).await
    }

    pub async fn turn(&self, progress: Progress<'_>) -> Result<Lock> {
        Lock::take(&self.folder.join("start.lock"), true, &self.name(), progress).await
    }

    fn marker(&self) -> PathBuf {
        self.folder.join("started-by-a-run.json")
    }

    /// Call it before starting the broker.
    pub fn mark(&self, started: &Started) -> Result<()> {
        let draft = self.marker().with_extension("draft");
        fs::write(&draft, serde_json::to_vec(started)?)
            .and_then(|()| fs::rename(&draft, self.marker()))
            .with_context(|| format!("cannot write to {}", self.folder.display()))
    }

    /// From now on no run stops the broker.
    pub fn unmark(&self) -> Result<()> {
        match fs::remove_file(self.marker()) {
            Err(why) if why.kind() != std::io::ErrorKind::NotFound => Err(why.into()),
            _ => Ok(()),
        }
    }

    /// Stops the broker if a run started it and none is using it, and then gives its name.
    pub async fn stop_if_unused(&self, progress: Progress<'_>) -> Result<Option<String>> {
        if !self.marker().exists() {
            return Ok(None);
        }
        let Some(_alone) = Lock::try_take(&self.folder.join("use.lock"), true)? else {
            return Ok(None);
        };
        // Someone else may have stopped it before the lock was ours.
        let Ok(json) = fs::read(self.marker()) else { return Ok(None) };
        match serde_json::from_slice(&json)? {
            Started::Shipped(deployment) => deployment.stop(progress).await?,
            Started::Own(services) => services.stop().await?,
        }
        self.unmark()?;
        Ok(Some(self.name()))
    }
}
