//! What a driver and its broker can do.

use std::time::Duration;

use crate::model::event::Lease;

/// Lets a scenario be refused before it starts, and lets workers act without knowing the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    pub nack: NackEffect,
    /// [`Settlement::Reject`](super::Settlement::Reject) dead-letters a message at once.
    pub reject: bool,
    pub cumulative_ack: bool,
    pub auto_ack: bool,
    /// The broker can take a subscription away from a connection that lives on.
    pub consumer_cancel: bool,
    /// A refused publish leaves the connection alone, and the client gets that message's error.
    pub lone_refusal: bool,
    /// Its driver has the role of [`Exchanges`](super::Exchanges), and can publish through one.
    pub exchanges: bool,
    /// How consumers hold their deliveries. A queue's `ack_wait_ms` replaces a timer's length.
    pub lease: Lease,
    pub ack_proof: AckProof,
    /// How long after an ack was applied a crash of the broker can still undo it.
    pub ack_lag: Duration,
    /// How long after a queue was declared a crash of the broker can still undo that.
    pub declare_lag: Duration,
    /// The choices for [`QueueSpec::kind`](super::QueueSpec::kind), the default first.
    pub queue_kinds: &'static [&'static str],
    /// What [`QueueSpec::settings`](super::QueueSpec::settings) may name.
    pub queue_settings: &'static [&'static str],
}

/// What the protocol's own negative acknowledgement does to a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NackEffect {
    Requeues,
    /// It is delivered again and uses up no attempt, so no delivery limit ends the loop.
    RequeuesUncounted,
    /// It goes straight to the dead-letter queue.
    DeadLetters,
    /// It is taken for an ack.
    Discards,
}

/// What the broker's reply to an ack is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckProof {
    /// Acks have no reply.
    Silent,
    /// The reply says that the ack arrived; a crash may still undo it.
    Received,
    /// The reply waits for the journal.
    Durable,
}
