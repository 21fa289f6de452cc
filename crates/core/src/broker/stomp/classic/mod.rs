//! ActiveMQ Classic.

mod inspector;
mod jolokia;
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
    AckProof, BrokerError, Capabilities, NackEffect, Outgoing, Queues, Subscription,
};

pub struct Classic;

fn destination(queue: &str) -> (String, String) {
    pair("destination", format!("/queue/{queue}"))
}

impl Framing for Classic {
    fn send(&self, message: &Outgoing) -> Headers {
        let mut headers =
            vec![destination(&message.queue), pair("persistent", message.persistent.to_string())];
        headers.extend(content_length(message));
        headers.extend(message.key.as_deref().map(|key| pair("JMSXGroupID", key)));
        headers
    }

    fn subscribe(&self, subscription: &Subscription) -> Result<Headers, String> {
        let window = subscription.window.clamp(1, i32::MAX as u32).to_string();
        let mut headers =
            vec![destination(&subscription.queue), pair("activemq.prefetchSize", window)];
        if let Some((name, value)) = &subscription.selector {
            if name.contains('-') {
                return Err(format!("ActiveMQ would read {name} in a selector as a subtraction"));
            }
            headers.push(pair("selector", validate::selector(name, value)?));
        }
        Ok(headers)
    }
}

impl Dialect for Classic {
    fn nack_is_cumulative(&self) -> bool {
        false
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            // A NACK uses up one attempt. Without the redelivery plugin there is only one.
            nack: NackEffect::Requeues,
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
        let jolokia = jolokia::Jolokia::new(connector.endpoint())?;
        Ok(Box::new(queues::ClassicQueues { connector, jolokia }))
    }
}
