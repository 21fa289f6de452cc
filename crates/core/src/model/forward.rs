//! A worker's publishes to anywhere but its input and output queues.
//!
//! No broker's routing is modelled to judge them. Each is labelled as it passes the tap, and where
//! it went is learned from where it is delivered or found.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::{
    event::{EffectId, LinkId},
    identity::MessageId,
};

/// Forwards are numbered from 0 in the order of their `Forwarded` events.
pub type ForwardId = u32;

/// The words of the refusal of a publish that an exchange had no queue for.
pub const UNROUTABLE: &str = "no queue is bound for it";

const EXCHANGE_PREFIX: &str = "/exchange/";
const IN_EXCHANGE_NAME: &AsciiSet = &CONTROLS.add(b'/').add(b'%');

/// A publish about a delivered message, which may prove to be a retry, a child, a dead letter or news.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forward {
    pub message: MessageId,
    pub link: LinkId,
    /// A queue or topic, or what [`exchange_address`] gives.
    pub to: String,
    /// The same for destinations that differ only in an id.
    pub effect: EffectId,
    /// It is the message itself, and not just news of it.
    pub is_copy: bool,
    /// Its arrival is the evidence of the message's work.
    pub is_work: bool,
    /// It goes straight to the route's dead-letter queue.
    pub is_dead_letter: bool,
    /// The child that it names, if any.
    pub child: Option<MessageId>,
    pub terms: Terms,
}

/// How the publisher asked for a message to be kept. The default is persistent, and due at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub is_transient: bool,
    /// How long the broker is to hold it back. `u64::MAX` stands for a time that is not known.
    pub delay_ms: Option<u64>,
}

/// What was seen to become of a forward.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trail {
    /// It was refused or left unanswered, so its publisher may send another.
    InDoubt,
    RolledBack,
    /// Its exchange had no queue for it.
    Unroutable,
    /// It reached a route's queue, and is this copy of this message from now on.
    Arrived(MessageId, u32),
    /// It was delivered to a worker from this queue, which is no route's.
    Passed(String),
    /// That worker acked it.
    Taken,
    /// It is in this queue, from which nothing brings it back.
    Dead(String),
}

/// A destination that is an exchange and a routing key, spelled as RabbitMQ's STOMP plugin does.
pub fn exchange_address(exchange: &str, key: &str) -> String {
    format!("{EXCHANGE_PREFIX}{}/{key}", utf8_percent_encode(exchange, IN_EXCHANGE_NAME))
}

/// The exchange and the routing key of a destination that is not a queue.
pub fn exchange_of(destination: &str) -> Option<(String, &str)> {
    let rest = destination.strip_prefix(EXCHANGE_PREFIX)?;
    let (exchange, key) = rest.split_once('/').unwrap_or((rest, ""));
    Some((percent_decode_str(exchange).decode_utf8_lossy().into_owned(), key))
}

/// `orders`, or `exchange shop (order.paid)`.
pub fn describe(destination: &str) -> String {
    match exchange_of(destination) {
        Some((exchange, "")) => format!("exchange {exchange}"),
        Some((exchange, key)) => format!("exchange {exchange} ({key})"),
        None => destination.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gives_its_exchange_and_key_back_whatever_they_hold() {
        for (exchange, key) in [("shop", "order.paid"), ("a/b%2F", "c/d"), ("é", "")] {
            let address = exchange_address(exchange, key);
            assert_eq!(exchange_of(&address), Some((exchange.to_owned(), key)));
        }
        assert_eq!(exchange_of("orders"), None);
    }
}
