//! Runs a plan as independent shards: each is an ordinary run in a process of its own.
//!
//! The coordinator talks to a shard over that process's standard input and output, wherever an
//! [`Engine`] has started it.

mod assignment;
mod coordinator;
pub mod kubernetes;
mod local;
mod member;
mod protocol;

use std::path::Path;

use anyhow::Result;
pub use assignment::Assignment;
pub use coordinator::coordinate;
pub use local::Local;
pub use member::serve;
use tokio::process::Command;

use crate::{host::Progress, model::shard::Shard};

/// Where shards run.
pub trait Engine {
    /// Gives for each shard a command whose input and output are that shard's.
    fn start(&self, progress: Progress<'_>) -> impl Future<Output = Result<Vec<Command>>>;
    /// What shards must be sent, if they have not been given it another way.
    fn assignment(&self) -> Option<&Assignment>;
    /// Keeps the shards alive. It returns only if it cannot.
    fn sustain(&self) -> impl Future<Output = anyhow::Error>;
    /// What it knows of why a shard went without being asked to.
    fn why_gone(&self, shard: Shard) -> impl Future<Output = Option<String>>;
    /// Brings the files of a shard that has ended into its folder.
    fn collect(&self, shard: Shard, folder: &Path) -> impl Future<Output = Result<()>>;
    /// Removes whatever `start` made, however far that got.
    fn remove(&self) -> impl Future<Output = Result<()>>;
}
