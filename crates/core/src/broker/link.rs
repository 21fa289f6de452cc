//! One connection to a broker, as a stream of commands out and events in.

use std::{borrow::Cow, sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender},
    time::Instant,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

/// Chosen by the caller, and returned in the [`LinkEvent`] that answers the command.
pub type Token = u64;

/// One connection, with at most one subscription at a time.
///
/// Commands reach the wire in order and never wait for one another. A driver never reconnects or
/// resends. Its last event is [`LinkEvent::Closed`]; a token unanswered by then has an unknown
/// outcome. Dropping the link drops the socket without a goodbye, as a crash would.
///
/// The channels are unbounded because the callers' windows bound them.
pub struct Link {
    pub server: ServerInfo,
    pub commands: UnboundedSender<Command>,
    pub events: UnboundedReceiver<LinkEvent>,
    pub task: AbortOnDropHandle<()>,
}

impl Link {
    /// Queues a command. On a dead link it is dropped: [`LinkEvent::Closed`] tells the caller.
    pub fn send(&self, command: Command) {
        let _ = self.commands.send(command);
    }
}

/// What the broker said about itself in the handshake.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServerInfo {
    /// Product and version.
    pub product: String,
    /// Protocol and negotiated version.
    pub protocol: String,
    /// The negotiated heart-beat interval.
    pub heartbeat: Option<Duration>,
}

#[derive(Debug)]
pub enum Command {
    /// With a token, answered once the broker has stored or refused the message.
    Publish(Outgoing, Option<Token>),
    /// Answered once the subscription is live. Deliveries may come first.
    Subscribe(Subscription, Token),
    /// Gives every unsettled delivery back to the broker, after the settlements sent before it.
    /// No delivery follows the answer, and the link can subscribe again.
    Unsubscribe(Token),
    /// With a token, answered only where [`AckProof`](super::AckProof) says so, or when refused.
    Settle(Tag, Settlement, Option<Token>),
    /// Reads and writes nothing until that time or the cancellation, as a client does that is
    /// frozen, or whose work blocks its I/O.
    Stall(Instant, CancellationToken),
    /// Waits for outstanding answers and for settlements to be applied, says goodbye, and waits
    /// for the broker's reply. Unsettled deliveries go back to the queue.
    Close,
}

#[derive(Clone, Debug)]
pub struct Outgoing {
    /// Where the broker has exchanges, this may be an
    /// [`exchange_address`](crate::model::forward::exchange_address).
    pub queue: Arc<str>,
    pub headers: Vec<(Cow<'static, str>, String)>,
    pub body: Bytes,
    pub persistent: bool,
    /// A JMS client is to get a `TextMessage`, and not a `BytesMessage`.
    pub is_text: bool,
    /// The ordering key, for brokers that route by one.
    pub key: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Subscription {
    pub queue: Arc<str>,
    /// The most unsettled deliveries. One means exactly one at a time, on every broker.
    pub window: u32,
    /// The size of a body with its publisher's headers, for brokers whose window is in bytes.
    pub body_bytes: usize,
    pub ack: AckMode,
    /// Where a timer takes deliveries back, keep starting it again for those that are unsettled.
    pub extends: bool,
    /// Receive only messages whose header of this name has this value.
    pub selector: Option<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckMode {
    Individual,
    /// An ack also covers every earlier delivery.
    Cumulative,
    /// The broker takes sending for an ack.
    Auto,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    Ack,
    /// The protocol's own negative acknowledgement: see [`NackEffect`](super::NackEffect).
    Nack,
    /// Dead-letter the message now.
    Reject,
}

/// Names a delivery when settling it. One from another connection is sent as it is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Tag {
    Number(u64),
    Opaque(Bytes),
}

#[derive(Debug)]
pub enum LinkEvent {
    Delivery(Incoming),
    Done(Token),
    /// The broker's own words, or why the driver would not send the command.
    Refused(Token, String),
    /// The broker said that it has stopped taking publishes.
    Blocked(String),
    Unblocked,
    /// `Ok` only after the broker's reply to [`Command::Close`].
    Closed(Result<(), String>),
}

#[derive(Clone, Debug)]
pub struct Incoming {
    pub tag: Tag,
    /// The publisher's headers, and those the broker added, as text.
    pub headers: Vec<(String, String)>,
    pub body: Bytes,
}

impl Incoming {
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(key, _)| key == name);
        found.map(|(_, value)| value.as_str())
    }
}
