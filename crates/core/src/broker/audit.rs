//! Learning what is really left on a queue.

use std::sync::Arc;

use async_trait::async_trait;

use super::{BrokerError, Incoming, Topology};
use crate::model::policy::Counters;

/// The role whose answers a verdict rests on.
#[async_trait]
pub trait Audit: Topology {
    /// Counters that are no older than this call. What the broker cannot vouch for is unknown.
    async fn counters(&self, queue: &str) -> Result<Counters, BrokerError> {
        Ok(self.look_up(queue).await?.counters)
    }

    /// Shows `claims` every unacknowledged message of a queue that has no consumer, even one
    /// that a departed consumer's lease still holds, and settles those that it claims.
    /// `Ok` means that the end was reached, be it known by an offset or by a
    /// [`marker`](super::marker). It takes as long as the queue needs, so it fails by itself once
    /// the broker has been silent for [`PATIENCE`](super::PATIENCE).
    async fn read(&self, scan: &Scan, claims: Claims<'_>) -> Result<(), BrokerError>;
}

/// Says whether a message is the run's own. Any other stays on its queue.
pub type Claims<'a> = &'a (dyn Fn(&Incoming) -> bool + Sync);

/// A queue to read to its end.
#[derive(Clone, Debug)]
pub struct Scan {
    pub queue: Arc<str>,
    /// The run's id.
    pub run: String,
    /// As in [`DeadLetterSource`](super::DeadLetterSource).
    pub shared: bool,
    /// As in [`Subscription`](super::Subscription).
    pub body_bytes: usize,
}
