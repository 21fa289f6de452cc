//! What clients declare on a broker, and the role that lists and removes it.

use std::{collections::BTreeSet, fmt};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::BrokerError;

/// A part of a broker's topology. They sort in the order in which they can be removed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entity {
    Queue(String),
    /// `to` is a queue, or with `to_exchange` another exchange.
    Binding {
        exchange: String,
        key: String,
        to: String,
        to_exchange: bool,
    },
    Exchange(String),
}

impl fmt::Display for Entity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue(name) => write!(f, "the queue {name}"),
            Self::Binding { exchange, to, .. } => write!(f, "the binding of {to} to {exchange}"),
            Self::Exchange(name) => write!(f, "the exchange {name}"),
        }
    }
}

/// A client's request to make an entity unless it exists. The broker may yet refuse it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    pub entity: Entity,
    /// An exchange's type, such as `topic`.
    pub kind: Option<String>,
    /// The broker's own settings, each a string as it is and anything else as JSON.
    pub arguments: Vec<(String, String)>,
    /// It outlasts a restart of the broker. A binding does if both its ends do.
    pub is_durable: bool,
    /// The broker removes it with its connection, or with its last consumer or binding.
    pub is_temporary: bool,
}

impl Declaration {
    fn argument(&self, name: &str) -> Option<&str> {
        self.arguments.iter().find(|it| it.0 == name).map(|it| it.1.as_str())
    }

    /// Where a queue sends what is rejected or has expired.
    pub fn dead_letter_exchange(&self) -> Option<&str> {
        self.argument("x-dead-letter-exchange")
    }

    /// With none, a dead letter keeps its own.
    pub fn dead_letter_key(&self) -> Option<&str> {
        self.argument("x-dead-letter-routing-key")
    }

    /// Whether all of a queue's messages have a time to live.
    pub fn expires_messages(&self) -> bool {
        self.argument("x-message-ttl").is_some()
    }

    /// Whether a routing key is enough to get a message through an exchange.
    pub fn routes_by_key(&self) -> bool {
        self.kind.as_deref() != Some("headers")
    }
}

/// The role of a broker on which clients declare a topology of their own.
#[async_trait]
pub trait Catalog: Send + Sync {
    /// All that exists now.
    async fn entities(&self) -> Result<BTreeSet<Entity>, BrokerError>;

    /// The queue that a [`Complaint`](super::decoder::Fact::Complaint) says does not exist.
    fn missing_queue<'a>(&self, complaint: &'a str) -> Option<&'a str>;

    /// A queue's messages go with it. What is missing is no error, and what is in use is refused:
    /// a queue with a consumer, or an exchange with a binding.
    async fn remove(&self, entity: &Entity) -> Result<(), BrokerError>;
}
