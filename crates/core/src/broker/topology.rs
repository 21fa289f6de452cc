//! Making, finding and removing queues.

use std::sync::Arc;

use async_trait::async_trait;

use super::BrokerError;
use crate::model::policy::{Counters, Policy};

/// The kind of queue that keeps the order of all its messages, where the default kind does not.
pub const IN_ORDER: &str = "ordered";

/// The role that manages queues. Where the broker keeps a log, such as a topic or a stream, a
/// queue is that log and one durable reader of it.
#[async_trait]
pub trait Topology: Send + Sync {
    /// Makes durable queues, with their dead-letter queues where those are not shared. Once this
    /// returns, a message published to one is kept. An identical queue may already exist.
    async fn declare(&self, queues: &[QueueSpec]) -> Result<(), BrokerError>;

    /// Removes what `declare` made, messages included. A missing queue is not an error.
    async fn delete(&self, queues: &[Arc<str>]) -> Result<(), BrokerError>;

    /// Makes nothing and waits for nothing, so it may be polled.
    async fn look_up(&self, queue: &str) -> Result<QueueStatus, BrokerError>;

    /// The rules in force for a declared queue. What the broker will not tell is unknown.
    /// A refusal ends the run, so it is for a management API that the user named and cannot use.
    async fn policy(&self, queue: &str) -> Result<Policy, BrokerError>;

    /// Where a declared queue's dead letters can be read without touching anyone else's.
    async fn dead_letters(&self, queue: &str) -> Result<Option<DeadLetterSource>, BrokerError>;

    /// The name that the broker's clients know a queue by, where it does not allow every sign.
    /// Each role takes either.
    fn spelling(&self, queue: &str) -> Arc<str> {
        queue.into()
    }

    /// What a client names to publish to a queue. A log has that name without its reader's.
    fn destination(&self, queue: &str) -> Arc<str> {
        self.spelling(queue)
    }

    /// What a user's worker must be told besides a queue's name.
    fn client_names(&self, _queue: &str) -> ClientNames {
        ClientNames::default()
    }

    /// Takes members out of a queue's group, since their process has ended. Until then, or until
    /// their sessions ran out, no one else would get their partitions.
    async fn evict(&self, _queue: &str, _members: &[String]) -> Result<(), BrokerError> {
        Ok(())
    }

    /// Short for [`QueueStatus::exists`].
    async fn exists(&self, queue: &str) -> Result<Option<bool>, BrokerError> {
        Ok(self.look_up(queue).await?.exists)
    }
}

/// The names that go with a queue on a broker that keeps a log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientNames {
    /// The log's durable reader: `INPUT_GROUP`.
    pub group: Option<String>,
    /// Where a client puts what it gives up on, since the broker will not: `DEAD_QUEUE`. It is
    /// also the queue that [`Topology::dead_letters`] names.
    pub dead_queue: Option<String>,
}

/// What a broker says at once about a queue's name. By default, nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueStatus {
    /// `None` if the broker will not say.
    pub exists: Option<bool>,
    /// The log behind the name exists, and is not this queue's alone: others would see the run's
    /// messages, or would lose the log with the queue.
    pub shares_log: bool,
    /// No proof that the queue is empty: that is [`Audit::counters`](super::Audit::counters).
    pub counters: Counters,
}

impl QueueStatus {
    /// Of a queue that has these counters, or else is missing.
    pub fn of(counters: Option<Counters>) -> Self {
        let exists = Some(counters.is_some());
        Self { exists, shares_log: false, counters: counters.unwrap_or_default() }
    }
}

#[derive(Clone, Debug)]
pub struct QueueSpec {
    pub name: Arc<str>,
    /// One of the broker's own kinds, such as `quorum` or `classic`; otherwise its default.
    pub kind: Option<String>,
    /// By the names in [`Capabilities::queue_settings`](super::Capabilities::queue_settings).
    pub settings: Vec<(String, String)>,
}

impl QueueSpec {
    /// Of the default kind, under the committed policy.
    pub fn named(name: Arc<str>) -> Self {
        Self { name, kind: None, settings: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetterSource {
    pub queue: Arc<str>,
    /// Other people's messages may be there, so it is read only through a selector.
    pub shared: bool,
}
