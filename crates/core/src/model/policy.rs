//! What a broker says about a queue. An unknown value is `None`, never zero.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::event::Lease;

/// The persistence, redelivery and dead-letter rules of one queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Policy {
    /// Whether persistent messages survive a restart.
    pub persistent: Option<bool>,
    pub attempts: Option<Attempts>,
    pub redelivery_delay_ms: Option<u64>,
    /// The most that it grows to, where it grows with each attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub longest_delay_ms: Option<u64>,
    pub dead_letter: Option<DeadLetter>,
    /// Its dead-letter queue passes messages on after a time, so a reject is a delayed retry.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retries_dead_letters: bool,
    /// How many of its latest acks the queue may keep in memory alone, however old they are.
    #[serde(default)]
    pub buffered_acks: Option<u64>,
    /// How long the broker waits for an ack before it delivers a message again, where it has such a timer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ack_wait_ms: Option<u64>,
    /// The broker's own word for how long a log keeps its messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retention: Option<String>,
    /// How often stored messages are flushed to the disk. Zero is before each is confirmed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sync_interval_ms: Option<u64>,
    /// The setting under which the broker removes messages that nobody has acked, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evicts: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replication: Option<Replication>,
}

/// How a log's partitions are copied between nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Replication {
    pub replicas: u32,
    /// How many of them must have a message before it is confirmed.
    pub min_in_sync: u32,
    /// A replica that is behind may become the leader.
    pub unclean_elections: bool,
}

impl Policy {
    /// A timer is the queue's to set. Any other lease is the consumer's own.
    pub fn lease(&self, usual: Lease) -> Lease {
        match (usual, self.ack_wait_ms) {
            (Lease::Timer(_), Some(wait_ms)) => Lease::Timer(wait_ms),
            _ => usual,
        }
    }
}

/// How often a message is delivered in all, the first time included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Attempts {
    Unlimited,
    AtMost(u32),
}

/// What becomes of a message that has used up its attempts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeadLetter {
    Discarded,
    /// Kept in a queue. The name is unknown in a configuration that makes one queue per route.
    Kept(Option<String>),
}

/// A broker's own account of one queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counters {
    /// Waiting for a consumer.
    pub ready: Option<u64>,
    /// Delivered and not yet acknowledged.
    pub held: Option<u64>,
    /// Waiting out a redelivery delay.
    pub scheduled: Option<u64>,
    pub consumers: Option<u64>,
    /// Messages stored since the queue was made. Only an exact figure is given, never a sample;
    /// it may restart with the broker.
    pub added: Option<u64>,
    /// Messages acknowledged, under the same terms as `added`.
    pub acknowledged: Option<u64>,
}
