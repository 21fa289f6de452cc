//! The roles that make a driver.
//!
//! A request has no deadline of its own, and may be dropped midway.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{
    Audit, Capabilities, Catalog, Declaration, Link, inspector::Inspector, transport::Stream,
};

/// Every role for one broker.
pub trait Driver: Connect + Queues {}

impl<T: Connect + Queues> Driver for T {}

/// The role that opens links.
#[async_trait]
pub trait Connect: Send + Sync {
    /// Final after the first connection, since a greeting can reveal the broker's dialect.
    fn capabilities(&self) -> Capabilities;

    /// Whether a publish may carry this header. A delivery also has some that are the protocol's own.
    fn takes_header(&self, _name: &str, _value: &str) -> bool {
        true
    }

    /// Connects and logs in.
    async fn connect(&self, options: &ConnectOptions) -> Result<Link, BrokerError>;

    /// Logs in over a connection that the caller has made.
    async fn connect_over(
        &self,
        stream: Stream,
        options: &ConnectOptions,
    ) -> Result<Link, BrokerError>;

    /// Logs in at each address that the broker sends its clients on to, within `limit`.
    async fn reach_advertised(&self, _limit: Duration) -> Result<(), BrokerError> {
        Ok(())
    }
}

/// The roles that concern queues: [`Topology`](super::Topology), [`Audit`] and the optional ones.
#[async_trait]
pub trait Queues: Audit {
    /// For `queues` and `dead-letters`. The error says what it would take to have one.
    async fn inspector(&self) -> Result<&dyn Inspector, BrokerError> {
        Err(BrokerError::Refused("this broker does not list its queues or their messages".into()))
    }

    async fn throttle(&self) -> Result<Option<&dyn Throttle>, BrokerError> {
        Ok(None)
    }

    /// Why a client that asked for this queue is not its consumer, where the broker shows that.
    async fn explain_stray_consumer(&self, _queue: &str) -> Result<Option<String>, BrokerError> {
        Ok(None)
    }

    fn exchanges(&self) -> Option<&dyn Exchanges> {
        None
    }

    fn catalog(&self) -> Option<&dyn Catalog> {
        None
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        None
    }
}

/// The role of a broker that routes publishes to queues.
#[async_trait]
pub trait Exchanges: Send + Sync {
    /// Has the queue take what is published to the exchange under this key or pattern. A missing
    /// exchange is made, as a durable topic exchange, and then the answer is true.
    async fn bind(&self, queue: &str, exchange: &str, key: &str) -> Result<bool, BrokerError>;

    /// Replaces an exchange that [`Self::bind`] made, and its bindings, by one as a client declares it.
    async fn remake(&self, exchange: &str, how: &Declaration) -> Result<(), BrokerError>;

    /// One that has gained another binding meanwhile stays.
    async fn remove_exchange(&self, exchange: &str) -> Result<(), BrokerError>;

    /// The queues that a message can reach from a destination: an exchange's, or those that take a
    /// queue's dead letters. `None` if the broker will not say. It tells the audit where to look.
    async fn onward(&self, destination: &str) -> Option<Vec<String>>;
}

/// The role of a broker that turns producers away on request.
#[async_trait]
pub trait Throttle: Send + Sync {
    /// Makes the broker take these queues for full while they hold a message, or undoes that.
    /// Deleting a queue undoes it too.
    async fn block_producers(&self, queues: &[Arc<str>], blocked: bool) -> Result<(), BrokerError>;
}

/// The role of a broker that replicates its queues.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// The name of the node that leads a queue, while one does.
    async fn leader(&self, queue: &str) -> Option<String>;

    /// Whether every replica of a queue follows one leader.
    async fn is_in_sync(&self, queue: &str) -> bool;

    /// False while a node that has started again, and takes logins, is still loading a queue.
    async fn has_loaded(&self, _queue: &str) -> bool {
        true
    }
}

#[derive(Clone, Debug)]
pub struct ConnectOptions {
    /// Shown in the broker's own tools.
    pub name: String,
    /// A link that hears nothing for about twice this long closes with an error.
    pub heartbeat: Duration,
    /// Dial this address in plain text instead of the broker: the tap listens there.
    pub via: Option<SocketAddr>,
    /// A fault may drop or reorder single frames, so no answer may speak for several.
    pub itemised: bool,
    /// Where only a claim frees a delivery, claim those of consumers that have gone.
    pub reclaims: bool,
}

impl ConnectOptions {
    pub fn direct(name: impl Into<String>, heartbeat: Duration) -> Self {
        Self { name: name.into(), heartbeat, via: None, itemised: false, reclaims: true }
    }
}

/// Never holds a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BrokerError {
    /// No answer, or the connection broke. Trying again may help.
    #[error("{0}")]
    Unreachable(String),
    /// The login, a certificate or the request was refused. Trying again will not help.
    #[error("{0}")]
    Refused(String),
}
