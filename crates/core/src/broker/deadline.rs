//! The deadline of a request to the broker. Drivers have none of their own.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::timeout;

use super::BrokerError;

/// How long the broker may take over one request outside a fault.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Gives a request to the broker its deadline. `what` completes "cannot ...".
pub async fn ask<T>(
    what: &str,
    request: impl Future<Output = Result<T, BrokerError>>,
) -> Result<T> {
    match timeout(PATIENCE, request).await {
        Ok(answer) => answer.with_context(|| format!("cannot {what}")),
        Err(_) => Err(anyhow!("cannot {what}: the broker did not answer within {PATIENCE:?}")),
    }
}
