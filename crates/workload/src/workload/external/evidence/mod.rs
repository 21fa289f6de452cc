//! What shows that a message's work was done. The log and the stub are told; the rest is fetched.

mod kept;
pub mod log;
pub mod output;
pub mod postgres;
pub mod stub;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::route::ExternalRoute;
use crate::scenario::spec::Evidence;

const RETRY: Duration = Duration::from_millis(100);
/// Once the workers have stopped: how long errors are retried, and how long all of it may take.
const LAST_RETRIES: Duration = Duration::from_secs(5);
const FINISH_PATIENCE: Duration = Duration::from_secs(60);

/// Fetches one route's evidence for one phase.
pub struct Collector {
    external: Arc<ExternalRoute>,
    done: CancellationToken,
    task: AbortOnDropHandle<Result<()>>,
}

impl Collector {
    pub fn start(external: &Arc<ExternalRoute>) -> Option<Self> {
        let is_fetched = match *external.spec.evidence {
            Evidence::Output(_) => external.fanout.is_none(),
            Evidence::Postgres(_) => true,
            Evidence::Http | Evidence::Log(_) | Evidence::None => false,
        };
        is_fetched.then(|| {
            let done = CancellationToken::new();
            let task =
                AbortOnDropHandle::new(tokio::spawn(collect(external.clone(), done.clone())));
            Self { external: external.clone(), done, task }
        })
    }

    /// For a run that was cut short. A queue that may outlive it is still cleared of its results.
    pub async fn abandon(self) {
        if self.external.spec.evidence.fixed_queue().is_some() {
            let _ = timeout(LAST_RETRIES, self.finish()).await;
        }
    }

    pub async fn finish(self) -> Result<()> {
        self.done.cancel();
        let finished = async { timeout(FINISH_PATIENCE, self.task).await.context("no answer")?? };
        finished
            .await
            .with_context(|| format!("route {}'s evidence could not be read", self.external.name()))
    }
}

/// Errors are expected meanwhile: the broker restarts, or the worker has yet to make its table.
async fn collect(external: Arc<ExternalRoute>, done: CancellationToken) -> Result<()> {
    let (mut deadline, mut kept) = (None, kept::Kept::default());
    loop {
        let outcome = match &*external.spec.evidence {
            Evidence::Postgres(source) => postgres::poll(&external, source, &done).await,
            _ => output::read(&external, &mut kept, &done).await,
        };
        let is_over = done.is_cancelled()
            && *deadline.get_or_insert_with(|| Instant::now() + LAST_RETRIES) < Instant::now();
        if outcome.is_ok() || is_over {
            return outcome;
        }
        sleep(RETRY).await;
    }
}
