//! What a coordinator and its shards say to each other, as one line of JSON each time.

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::Assignment;
use crate::model::event::RunEnd;

/// The end of a shard's input stops it too, and lets it exit.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Begin(Option<Box<Assignment>>),
    /// Every shard has reached so many barriers.
    Pass(u32),
    Stop,
}

/// A shard sends it every second and at each barrier, so any one may be missed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Status {
    /// How many it has reached. It waits at the last.
    pub barriers: u32,
    pub steps_started: usize,
    /// Messages of the open phase.
    pub acked: u64,
    pub planned: u64,
    pub fault: Option<String>,
    /// Present once its history is closed, or if it could not begin one.
    pub end: Option<RunEnd>,
}

pub fn line(message: &impl Serialize) -> String {
    // A path that is no UTF-8 cannot be sent, and the empty line is refused at the other end.
    serde_json::to_string(message).unwrap_or_default() + "\n"
}

pub async fn send(to: &mut (impl AsyncWrite + Unpin), line: &str) -> std::io::Result<()> {
    to.write_all(line.as_bytes()).await?;
    to.flush().await
}
