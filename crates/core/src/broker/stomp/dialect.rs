//! What STOMP leaves to each broker.

use std::sync::Arc;

use super::{
    Connector, artemis::Artemis, classic::Classic, generic::Generic, rabbitmq, wire::Headers,
};
use crate::broker::{BrokerError, Capabilities, Outgoing, Queues, Subscription};

/// The dialect that a greeting's `server` header names, as NAME/VERSION.
pub fn of(server: &str) -> &'static dyn Dialect {
    let server = server.to_ascii_lowercase();
    match server.split_once('/').unwrap_or((&server, "")) {
        ("activemq", _) => &Classic,
        (product, _) if product.contains("artemis") => &Artemis,
        (product, version) if product.contains("rabbitmq") => rabbitmq::dialect(version),
        _ => &Generic,
    }
}

/// The headers that differ from broker to broker.
pub trait Framing: Sync {
    /// Those of a SEND, its destination included.
    fn send(&self, message: &Outgoing) -> Headers;

    /// Those of a SUBSCRIBE: its destination, window and selector.
    fn subscribe(&self, subscription: &Subscription) -> Result<Headers, String>;

    /// Those that make a NACK dead-letter its message at once, where any do.
    fn reject(&self) -> Option<Headers> {
        None
    }

    /// The frames that give deliveries back, where UNSUBSCRIBE alone leaves them held.
    fn release(&self) -> Vec<(&'static str, Headers)> {
        Vec::new()
    }

    /// Whether an ACK's receipt also waits until the ACKs before it are stored.
    fn receipt_covers_earlier_acks(&self) -> bool {
        false
    }

    /// Whether DISCONNECT can discard acks that an UNSUBSCRIBE before it would have saved.
    fn unsubscribes_before_goodbye(&self) -> bool {
        false
    }

    /// Whether an ERROR only stands in for a delivery that UNSUBSCRIBE overtook.
    fn is_late_delivery(&self, _complaint: &str) -> bool {
        false
    }
}

pub trait Dialect: Framing {
    fn capabilities(&self) -> Capabilities;

    /// Whether an ACK in a transaction waits for the commit.
    fn transacts_acks(&self) -> bool {
        true
    }

    /// Whether a NACK under `ack:client` also covers every earlier delivery, as an ACK does.
    fn nack_is_cumulative(&self) -> bool {
        true
    }

    /// Whether the tap may ask this server for a receipt on a client's ACK without harm.
    fn bears_ack_receipts(&self, _server: &str) -> bool {
        true
    }

    /// The roles that STOMP has no frames for.
    fn queues(&self, connector: Arc<Connector>) -> Result<Box<dyn Queues>, BrokerError>;
}
