//! Shards as processes of this program, on this machine.

use std::path::Path;

use anyhow::{Context, Result};
use tokio::process::Command;

use super::{Assignment, Engine};
use crate::{host::Progress, model::shard::Shard};

/// Its shards write straight into the run's folder.
pub struct Local<'a> {
    pub assignment: Assignment,
    pub folder: &'a Path,
}

impl Engine for Local<'_> {
    async fn start(&self, _: Progress<'_>) -> Result<Vec<Command>> {
        let program = std::env::current_exe().context("cannot find this program")?;
        let commands = Shard::all(self.assignment.shards).map(|shard| {
            let mut command = Command::new(&program);
            command.args(["shard", "--index", &shard.index.to_string(), "--"]);
            command.arg(self.folder.join(shard.folder()));
            command
        });
        Ok(commands.collect())
    }

    fn assignment(&self) -> Option<&Assignment> {
        Some(&self.assignment)
    }

    async fn sustain(&self) -> anyhow::Error {
        std::future::pending().await
    }

    async fn why_gone(&self, _: Shard) -> Option<String> {
        None
    }

    async fn collect(&self, _: Shard, _: &Path) -> Result<()> {
        Ok(())
    }

    async fn remove(&self) -> Result<()> {
        Ok(())
    }
}
