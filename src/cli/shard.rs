//! `ackcheck shard`, which only `run --shards` starts.

use std::path::PathBuf;

use super::{Exit, Failure, signals};

#[derive(clap::Args)]
pub struct Args {
    /// From 0
    #[arg(long, env = "JOB_COMPLETION_INDEX")]
    index: u32,
    /// Where the Job's Secret is mounted
    #[arg(long, value_name = "DIR")]
    secret: Option<PathBuf>,
    /// Where its history goes
    folder: PathBuf,
}

/// The verdict is the coordinator's to give.
pub async fn execute(Args { index, secret, folder }: &Args) -> Result<Exit, Failure> {
    crate::shard::serve(*index, folder, secret.as_deref(), &signals::catch_quietly()?).await?;
    Ok(Exit::Passed)
}
