//! The Docker engine, and the compose program that drives it.

use std::{collections::HashMap, process::Stdio, sync::Arc, time::Duration};

use anyhow::{Result, anyhow, bail, ensure};
use bollard::{Docker, errors::Error, query_parameters::InspectImageOptions};
use serde::{Deserialize, Serialize};
use tokio::{process::Command, sync::OnceCell};

use super::tool;

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";
/// For the reply to one request.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

/// Keeps its address, so that a later command with other settings undoes a fault in the same place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Engine {
    host: String,
    #[serde(skip)]
    client: Arc<OnceCell<Docker>>,
}

impl Engine {
    /// The engine that the `docker` command would use, once it has answered.
    pub async fn find() -> Result<Self> {
        let host = bollard::context::resolve_host(DEFAULT_HOST)?;
        let engine = Self { host, client: Arc::default() };
        engine.client().await?;
        Ok(engine)
    }

    pub async fn client(&self) -> Result<&Docker> {
        let connect = async || -> Result<Docker> {
            let client = Docker::connect_with_host(&self.host)?.with_timeout(PATIENCE);
            Ok(client.negotiate_version().await?)
        };
        let client = self.client.get_or_try_init(connect).await;
        client.map_err(|why| {
            anyhow!("no Docker engine answers at {}: {}", self.host, why.root_cause())
        })
    }

    /// A shipped broker is reached on this machine's loopback.
    pub fn check_on_this_machine(&self) -> Result<()> {
        let near = ["unix://", "tcp://localhost:", "tcp://127.0.0.1:", "tcp://[::1]:"];
        ensure!(
            near.iter().any(|start| self.host.starts_with(start)),
            "the Docker engine at {} is on another machine",
            self.host
        );
        Ok(())
    }

    pub(super) async fn has_image(&self, image: &str) -> Result<bool> {
        Ok(found(self.client().await?.inspect_image(image, None::<InspectImageOptions>).await)?
            .is_some())
    }

    /// One of Docker's programs, aimed at this engine.
    pub(super) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("DOCKER_HOST", &self.host).stdin(Stdio::null());
        command
    }

    /// A command to which compose's arguments can be added: the plugin, or the standalone program.
    pub(super) async fn compose(&self) -> Result<Command> {
        for words in [&["docker", "compose"][..], &["docker-compose"]] {
            let command = || {
                let mut command = self.command(words[0]);
                command.args(&words[1..]);
                command
            };
            let mut probe = command();
            probe.args(["version", "--short"]);
            // Debian 12 and Ubuntu still package version 1, which cannot read the compose file.
            if tool::run(probe, "compose").await.is_ok_and(|version| !version.starts_with("1.")) {
                return Ok(command());
            }
        }
        bail!("neither `docker compose` nor `docker-compose` 2 or later is installed")
    }
}

/// `None` if the engine has no such object.
pub(super) fn found<T>(reply: Result<T, Error>) -> Result<Option<T>> {
    match reply {
        Ok(value) => Ok(Some(value)),
        Err(Error::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        Err(why) => bail!("a request to the Docker engine failed: {}", anyhow!(why).root_cause()),
    }
}

/// A filter for the objects that carry all these labels.
pub(super) fn labelled(labels: &[(&str, &str)]) -> Option<HashMap<String, Vec<String>>> {
    let labels = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    Some([("label".to_owned(), labels)].into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_elsewhere_cannot_run_a_shipped_broker() {
        let check = |host: &str| {
            Engine { host: host.to_owned(), client: Arc::default() }.check_on_this_machine()
        };
        assert!(check(DEFAULT_HOST).is_ok() && check("tcp://localhost:2375").is_ok());
        assert!(check("tcp://docker:2375").unwrap_err().to_string().contains("another machine"));
    }
}
