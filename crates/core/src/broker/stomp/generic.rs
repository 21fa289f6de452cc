//! A STOMP server that ackcheck does not know. It is relied on for no more than STOMP 1.2 itself.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{
    Connector,
    dialect::{Dialect, Framing},
    wire::{Headers, pair},
};
use crate::{
    broker::{
        AckProof, Audit, BrokerError, Capabilities, Claims, DeadLetterSource, NackEffect, Outgoing,
        QueueSpec, QueueStatus, Queues, Scan, Subscription, Topology, marker,
    },
    model::policy::Policy,
};

/// Longer than any run: nothing says when such a server stores an ack.
const ACK_LAG: Duration = Duration::from_secs(48 * 3600);

pub struct Generic;

/// STOMP leaves destinations to the server. This spelling is the one in its examples.
fn destination(queue: &str) -> (String, String) {
    pair("destination", format!("/queue/{queue}"))
}

impl Framing for Generic {
    fn send(&self, message: &Outgoing) -> Headers {
        vec![
            destination(&message.queue),
            pair("persistent", message.persistent.to_string()),
            pair("content-length", message.body.len().to_string()),
        ]
    }

    /// STOMP has no header for a window.
    fn subscribe(&self, subscription: &Subscription) -> Result<Headers, String> {
        match subscription.selector {
            Some(_) => Err("this STOMP server is not known to have selectors".into()),
            None => Ok(vec![destination(&subscription.queue)]),
        }
    }
}

impl Dialect for Generic {
    fn bears_ack_receipts(&self, _: &str) -> bool {
        false
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            // STOMP allows it, so ackcheck's workers give a message back by leaving.
            nack: NackEffect::Discards,
            reject: false,
            cumulative_ack: true,
            auto_ack: true,
            consumer_cancel: false,
            lone_refusal: false,
            exchanges: false,
            lease: <_>::default(),
            ack_proof: AckProof::Received,
            ack_lag: ACK_LAG,
            declare_lag: Duration::ZERO,
            queue_kinds: &[],
            queue_settings: &[],
        }
    }

    fn queues(&self, connector: Arc<Connector>) -> Result<Box<dyn Queues>, BrokerError> {
        Ok(Box::new(GenericQueues(connector)))
    }
}

struct GenericQueues(Arc<Connector>);

#[async_trait]
impl Topology for GenericQueues {
    /// A server that does not make a queue for its first subscriber is expected to refuse this.
    async fn declare(&self, queues: &[QueueSpec]) -> Result<(), BrokerError> {
        let frames = queues.iter().enumerate().flat_map(|(number, queue)| {
            let id = pair("id", number.to_string());
            let subscribe = vec![id.clone(), destination(&queue.name), pair("ack", "client")];
            [("SUBSCRIBE", subscribe), ("UNSUBSCRIBE", vec![id])]
        });
        self.0.perform(frames.collect()).await
    }

    async fn delete(&self, _: &[Arc<str>]) -> Result<(), BrokerError> {
        let why = "STOMP has no frame that removes a queue, and this server is not one that \
                   ackcheck can manage";
        Err(BrokerError::Refused(why.into()))
    }

    async fn look_up(&self, _: &str) -> Result<QueueStatus, BrokerError> {
        Ok(QueueStatus::default())
    }

    async fn policy(&self, _: &str) -> Result<Policy, BrokerError> {
        Ok(Policy::default())
    }

    async fn dead_letters(&self, _: &str) -> Result<Option<DeadLetterSource>, BrokerError> {
        Ok(None)
    }
}

#[async_trait]
impl Audit for GenericQueues {
    async fn read(&self, scan: &Scan, claims: Claims<'_>) -> Result<(), BrokerError> {
        marker::read(&*self.0, scan, claims).await
    }
}

impl Queues for GenericQueues {}
