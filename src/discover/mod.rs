//! Learns a scenario from a service: starts its workers once, watches what they declare and
//! subscribe to, and follows one sample message through them.

pub mod code;
mod conclude;
mod evidence;
pub mod outline;
pub mod sample;
mod seen;
mod topology;
mod trial;
mod watched;

use std::{path::Path, time::Duration};

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use self::{outline::Outline, trial::Trial};
use crate::{
    host::Progress,
    run::BrokerHandle,
    scenario::{self, Inputs, Plan, Source},
};

/// What the user has said, besides the outline's commands, variables and message.
pub struct Request<'a> {
    /// Where the workers run.
    pub folder: &'a Path,
    /// The inputs to choose, where a worker reads several queues.
    pub queues: &'a [String],
    pub ready_within: Duration,
}

/// How far a discovery got.
#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The sample went through every worker, and its work showed.
    Complete,
    /// What a worker failed to do, and what to try.
    Incomplete(String),
    Interrupted,
}

impl Request<'_> {
    /// The error is that of `ackcheck validate`.
    pub fn load(&self, outline: &Outline, run_id: &str) -> Result<Plan, String> {
        let (text, folder) = (outline.to_yaml(), Some(self.folder.to_owned()));
        let inputs = Inputs { run_id: run_id.to_owned(), ..Inputs::default() };
        scenario::load(&Source { name: "the scenario".into(), text, folder }, &inputs)
    }
}

/// Fills in the outline as far as it can. However it ends, the workers are stopped and what they
/// declared is removed.
pub async fn discover(
    outline: &mut Outline,
    request: &Request<'_>,
    handle: &BrokerHandle,
    progress: Progress<'_>,
    interrupt: &CancellationToken,
) -> Result<Outcome> {
    let mut trial = Trial::prepare(outline, request, handle).await?;
    let learning = async {
        if let Err(why) = trial.start_workers(progress).await? {
            return Ok(Outcome::Incomplete(why));
        }
        conclude::topology(&trial, outline, progress).await?;
        trial.send_sample(outline).await?;
        conclude::evidence(&trial, outline, progress).await
    };
    let outcome = interrupt.run_until_cancelled(learning).await;
    trial.clean_up().await.iter().for_each(|why| progress(&format!("{why:#}")));
    outcome.unwrap_or(Ok(Outcome::Interrupted))
}
