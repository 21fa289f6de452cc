//! The compose project that holds one run's copy of a stack.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use bollard::{
    models::ContainerSummary,
    query_parameters::{
        ListContainersOptions, ListImagesOptions, ListNetworksOptions, ListVolumesOptions,
        RemoveImageOptions, RemoveVolumeOptions,
    },
};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::{process::Command, time::sleep};

use crate::host::{
    Container, Engine, Home,
    docker::PROJECT,
    engine::{found, labelled},
    lock::Lock,
    tool,
};

/// The engine finishes what an interrupted compose had asked of it in about this time.
const STRAGGLERS: Duration = Duration::from_secs(1);

/// All that it makes carries its name, so nothing more is needed to remove it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Project {
    pub engine: Engine,
    pub name: String,
    /// Private, since the compose file in it holds the user's secrets.
    folder: PathBuf,
    /// The user's, where compose looks for `.env`.
    origin: PathBuf,
}

impl Project {
    /// Makes nothing yet.
    pub(super) fn new(home: &Home, engine: &Engine, origin: PathBuf) -> Result<Self> {
        let name = format!("ackcheck-stack-{:08x}", fastrand::u32(..));
        let folder = home.folder("stacks")?.join(&name);
        Ok(Self { engine: engine.clone(), name, folder, origin })
    }

    pub(super) fn write(&self, model: &Value) -> Result<()> {
        fs::create_dir_all(&self.folder)
            .and_then(|()| fs::write(self.folder.join("compose.json"), model.to_string()))
            .with_context(|| format!("cannot write in {}", self.folder.display()))
    }

    pub async fn compose(&self) -> Result<Command> {
        let mut command = self.engine.compose().await?;
        command.arg("--file").arg(self.folder.join("compose.json"));
        command.arg("--project-directory").arg(&self.origin).args(["--project-name", &self.name]);
        // The user's profiles are not the copy's.
        command.env("COMPOSE_PROFILES", "");
        Ok(command)
    }

    async fn turn(&self) -> Result<Lock> {
        Lock::take(&self.folder.join("lock"), true, "compose", &|_| {}).await
    }

    /// Compose keeps the lock if it outlives a killed harness, so that removal waits for it.
    pub(super) async fn run(&self, arguments: &[&str], what: &str) -> Result<()> {
        let (turn, mut command) = (self.turn().await?, self.compose().await?);
        command.args(arguments).stdin(turn.share_with_child()?);
        tool::run(command, what).await.map(drop)
    }

    pub(super) async fn containers(&self) -> Result<Vec<ContainerSummary>> {
        let options = ListContainersOptions { all: true, filters: self.filter(), ..<_>::default() };
        let listed = self.engine.client().await?.list_containers(Some(options)).await;
        Ok(found(listed)?.unwrap_or_default())
    }

    fn filter(&self) -> Option<std::collections::HashMap<String, Vec<String>>> {
        labelled(&[(PROJECT, &self.name)])
    }

    /// Its containers, networks, volumes and images, and then its folder.
    /// `was_cut_short` if compose may have been stopped halfway.
    pub async fn remove(&self, was_cut_short: bool) -> Result<()> {
        let _turn = if self.folder.exists() { Some(self.turn().await?) } else { None };
        if was_cut_short {
            let _ = self.remove_objects().await;
            sleep(STRAGGLERS).await;
        }
        self.remove_objects().await?;
        let _ = fs::remove_dir_all(&self.folder);
        Ok(())
    }

    async fn remove_objects(&self) -> Result<()> {
        let client = self.engine.client().await?;
        let ids = self.containers().await?.into_iter().filter_map(|it| it.id);
        try_join_all(ids.map(async |id| Container::named(&self.engine, &id).remove().await))
            .await?;
        let networks = client.list_networks(Some(ListNetworksOptions { filters: self.filter() }));
        for id in networks.await?.into_iter().filter_map(|it| it.id) {
            found(client.remove_network(&id).await)?;
        }
        let volumes = client.list_volumes(Some(ListVolumesOptions { filters: self.filter() }));
        for volume in volumes.await?.volumes.into_iter().flatten() {
            found(client.remove_volume(&volume.name, None::<RemoveVolumeOptions>).await)?;
        }
        let filters = Some([("reference".to_owned(), vec![self.name.clone()])].into());
        let images = client.list_images(Some(ListImagesOptions { filters, ..<_>::default() }));
        let tags = images.await?.into_iter().flat_map(|image| image.repo_tags);
        // The same image may have a tag of the user's too.
        for tag in tags.filter(|tag| tag.starts_with(&self.name)) {
            found(client.remove_image(&tag, None::<RemoveImageOptions>, None).await)?;
        }
        Ok(())
    }
}
