//! ActiveMQ Artemis.

mod inspector;
mod java;
mod management;
mod queues;
pub mod shipped;

use std::{sync::Arc, time::Duration};

use super::{
    Connector,
    dialect::{Dialect, Framing},
    validate,
    wire::{Headers, content_length, pair},
};
use crate::broker::{
    AckMode, AckProof, BrokerError, Capabilities, NackEffect, Outgoing, Queues, Subscription,
};

/// The least that Artemis adds to a body in a MESSAGE frame, the queue's name apart.
const FRAME_OVERHEAD_BYTES: usize = 180;

pub struct Artemis;

impl Framing for Artemis {
    fn send(&self, message: &Outgoing) -> Headers {
        let mut headers = vec![
            pair("destination", &*message.queue),
            // The default, multicast, drops a message that finds no subscriber and confirms it.
            pair("destination-type", "ANYCAST"),
            pair("persistent", message.persistent.to_string()),
        ];
        headers.extend(content_length(message));
        headers.extend(message.key.as_deref().map(|key| pair("JMSXGroupID", key)));
        headers
    }

    fn subscribe(&self, subscription: &Subscription) -> Result<Headers, String> {
        let mut headers = vec![
            pair("destination", &*subscription.queue),
            pair("subscription-type", "ANYCAST"),
            pair("consumer-window-size", window_bytes(subscription).to_string()),
        ];
        if let Some((name, value)) = &subscription.selector {
            let parser = if name.contains('-') { "hyphenated_props:" } else { "" };
            headers.push(pair("selector", parser.to_owned() + &validate::selector(name, value)?));
        }
        Ok(headers)
    }

    /// A connection's frames are handled in order, and a receipt waits for all its writes.
    fn receipt_covers_earlier_acks(&self) -> bool {
        true
    }
}

/// Artemis sends while any credit is left and charges each frame's size, so the smallest size that
/// a frame can have keeps the count within the window.
fn window_bytes(subscription: &Subscription) -> i32 {
    match (subscription.ack, subscription.window) {
        // Only an ack returns credit.
        (AckMode::Auto, _) => -1,
        (_, 0 | 1) => 0,
        (_, window) => {
            let frame = subscription.body_bytes + subscription.queue.len() + FRAME_OVERHEAD_BYTES;
            frame.saturating_mul(window as usize).try_into().unwrap_or(i32::MAX)
        }
    }
}

impl Dialect for Artemis {
    /// Before 2.51, a client that dies with a receipt due stalls the broker for ten seconds.
    fn bears_ack_receipts(&self, server: &str) -> bool {
        let mut version = server.split(['/', '.', ' ']).filter_map(|part| part.parse::<u32>().ok());
        (version.next(), version.next()) >= (Some(2), Some(51))
    }

    fn transacts_acks(&self) -> bool {
        false
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            nack: NackEffect::Discards,
            reject: false,
            cumulative_ack: true,
            auto_ack: true,
            consumer_cancel: false,
            lone_refusal: false,
            exchanges: false,
            lease: <_>::default(),
            ack_proof: AckProof::Durable,
            ack_lag: Duration::ZERO,
            declare_lag: Duration::ZERO,
            queue_kinds: &[],
            queue_settings: &[],
        }
    }

    fn queues(&self, connector: Arc<Connector>) -> Result<Box<dyn Queues>, BrokerError> {
        Ok(Box::new(management::Management::new(connector)))
    }
}
