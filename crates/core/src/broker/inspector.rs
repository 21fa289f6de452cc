//! Looking at a broker's queues without disturbing them.

use async_trait::async_trait;
use serde::Serialize;
use serde_json::Value;

use super::BrokerError;
use crate::model::policy::Counters;

/// What a broker will not tell is `None`. If it will tell nothing, the error says why.
#[async_trait]
pub trait Inspector: Send + Sync {
    /// Every queue, in a number of requests that need not be awaited one by one.
    async fn queues(&self) -> Result<Vec<QueueState>, BrokerError>;

    /// `None` if there is no such queue.
    async fn queue(&self, name: &str) -> Result<Option<QueueState>, BrokerError>;

    /// At most `limit` messages. Depth, order and delivery counts stay as they were.
    async fn browse(&self, queue: &str, limit: usize) -> Result<Listing, BrokerError>;

    /// As `browse`, but where that is all the broker offers, it takes messages and gives them
    /// back. It never risks losing one to a delivery limit.
    async fn peek(&self, queue: &str, limit: usize) -> Result<Listing, BrokerError> {
        self.browse(queue, limit).await
    }

    fn caveats(&self) -> Caveats {
        Caveats::default()
    }
}

/// What a reader must know in order not to misread this broker's answers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caveats {
    pub queues: Option<&'static str>,
    pub entries: Option<&'static str>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueState {
    pub name: String,
    /// Every message that is not yet acknowledged.
    pub depth: Option<u64>,
    pub counters: Counters,
    pub flow: Flow,
    /// The queues that its dead letters go to. None at all means that they are discarded.
    pub dead_letters_to: Option<Vec<String>>,
    /// The broker itself calls it a dead-letter queue.
    pub holds_dead_letters: bool,
    /// Empty unless it is a group's place in a partitioned log.
    pub partitions: Vec<PartitionLag>,
}

/// How far a group is behind on one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct PartitionLag {
    pub partition: u32,
    pub committed: u64,
    pub end: u64,
    pub lag: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Flow {
    #[default]
    Unknown,
    /// Live running totals, so two readings give the rates.
    Totals { arrived: u64, left: u64 },
    /// The broker's own averages.
    Rates(Rates),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Rates {
    pub in_per_second: Option<f64>,
    pub out_per_second: Option<f64>,
    pub redelivered_per_second: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Listing {
    Entries {
        entries: Vec<Entry>,
        in_delivery_order: bool,
        /// How many in the whole queue are waiting to be tried again.
        backing_off: Option<u64>,
    },
    /// Why looking would disturb the queue. [`Inspector::peek`] would do so safely.
    NeedsPeek(String),
    /// Why there is no list.
    Withheld(String),
}

/// A message without its body.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub id: String,
    pub state: EntryState,
    pub published_epoch_ms: Option<u64>,
    /// Earlier deliveries, where the broker counts them.
    pub retries: Option<u64>,
    /// Whether there were any, where that is all the broker says.
    pub retried: Option<bool>,
    pub bytes: Option<u64>,
    pub headers: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryState {
    #[default]
    Ready,
    InFlight,
    Scheduled,
}

/// A header's value: a string as it is, and anything else as JSON.
pub(super) fn as_text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}
