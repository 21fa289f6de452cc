//! The contract of anything a signal fault can hit.

use anyhow::{Result, bail};
use async_trait::async_trait;

/// A broker node or a worker. Each verb returns once it has taken effect.
///
/// `pause`, `terminate`, `kill` and `isolate` are written to the undo journal before they act, so
/// that the next command can put right what a killed harness left. `resume`, `start` and `rejoin`
/// succeed when there is nothing to undo.
#[async_trait]
pub trait Target: Send + Sync {
    /// For messages, such as "container ackcheck-artemis-1".
    fn describe(&self) -> String;
    async fn pause(&self) -> Result<()>;
    async fn resume(&self) -> Result<()>;
    /// SIGTERM, a grace period, then SIGKILL.
    async fn terminate(&self) -> Result<()>;
    async fn kill(&self) -> Result<()>;
    /// Starts it again at the same address with the same data. It may not answer yet.
    async fn start(&self) -> Result<()>;

    /// Returns only once it has ended with no fault to blame, and quotes its log.
    async fn died(&self) -> anyhow::Error {
        std::future::pending().await
    }

    /// Cuts a node of a cluster off from its peers. Its clients can still reach it.
    async fn isolate(&self) -> Result<()> {
        bail!("{} is not a node of a cluster", self.describe())
    }

    async fn rejoin(&self) -> Result<()> {
        Ok(())
    }

    /// Makes a shipped broker that has an alarm block its producers. It is journalled too.
    async fn raise_alarm(&self) -> Result<()> {
        bail!("{} has no alarm", self.describe())
    }

    async fn clear_alarm(&self) -> Result<()> {
        Ok(())
    }
}
