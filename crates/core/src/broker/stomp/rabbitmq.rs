//! RabbitMQ's STOMP plugin. Its queues are the AMQP driver's, and so is its management API.

use std::sync::Arc;

use async_trait::async_trait;

use super::{
    Connector,
    dialect::{Dialect, Framing},
    wire::{Headers, pair},
};
use crate::{
    broker::{
        AckProof, Audit, BrokerError, Capabilities, Claims, DeadLetterSource, NackEffect, Outgoing,
        QueueSpec, QueueStatus, Queues, Scan, Subscription, Topology, admin,
        amqp::{
            inspector::USUAL_ADMIN_URL,
            layout::{self, dead_letter_queue},
            management::{Management, release},
        },
        inspector::Inspector,
        marker,
    },
    model::policy::{Counters, Policy},
};

struct RabbitMq {
    nack: NackEffect,
}

pub fn dialect(version: &str) -> &'static dyn Dialect {
    // The plugin turns a NACK into `basic.nack`, which from 4.3 uses up no attempt.
    match release(version).is_some_and(|release| release < (4, 3)) {
        true => &RabbitMq { nack: NackEffect::Requeues },
        false => &RabbitMq { nack: NackEffect::RequeuesUncounted },
    }
}

/// `/queue/` would declare the queue again, and fail unless every argument were repeated.
fn existing(queue: &str) -> (String, String) {
    pair("destination", format!("/amq/queue/{queue}"))
}

impl Framing for RabbitMq {
    fn send(&self, message: &Outgoing) -> Headers {
        vec![
            existing(&message.queue),
            pair("persistent", message.persistent.to_string()),
            pair("content-length", message.body.len().to_string()),
        ]
    }

    fn subscribe(&self, subscription: &Subscription) -> Result<Headers, String> {
        if subscription.selector.is_some() {
            return Err("RabbitMQ has no selectors".into());
        }
        let window = subscription.window.clamp(1, u16::MAX.into());
        Ok(vec![existing(&subscription.queue), pair("prefetch-count", window.to_string())])
    }

    fn reject(&self) -> Option<Headers> {
        Some(vec![pair("requeue", "false")])
    }

    /// A NACK needs a live subscription, and one to the same queue would take the messages again.
    /// So an empty temporary queue lends its own, on which tag 0 covers all that the link holds.
    fn release(&self) -> Vec<(&'static str, Headers)> {
        let id = || pair("id", "release");
        let temporary = vec![
            id(),
            pair("destination", format!("/queue/ackcheck.release.{:016x}", fastrand::u64(..))),
            pair("ack", "client"),
            pair("x-queue-type", "classic"),
            pair("durable", "false"),
            pair("exclusive", "true"),
            pair("auto-delete", "true"),
        ];
        let everything = vec![pair("id", "T_release@@any@@0"), pair("requeue", "true")];
        vec![("SUBSCRIBE", temporary), ("NACK", everything), ("UNSUBSCRIBE", vec![id()])]
    }

    fn unsubscribes_before_goodbye(&self) -> bool {
        true
    }

    fn is_late_delivery(&self, complaint: &str) -> bool {
        complaint.contains("There is no current subscription")
    }
}

impl Dialect for RabbitMq {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            nack: self.nack,
            reject: true,
            cumulative_ack: true,
            auto_ack: true,
            consumer_cancel: false,
            lone_refusal: false,
            exchanges: false,
            lease: <_>::default(),
            ack_proof: AckProof::Received,
            ack_lag: layout::ACK_LAG,
            declare_lag: layout::DECLARE_LAG,
            queue_kinds: &layout::KINDS,
            queue_settings: &[],
        }
    }

    fn queues(&self, connector: Arc<Connector>) -> Result<Box<dyn Queues>, BrokerError> {
        let management = Management::new(connector.endpoint())?;
        Ok(Box::new(RabbitQueues { connector, management }))
    }
}

struct RabbitQueues {
    connector: Arc<Connector>,
    management: Option<Management>,
}

impl RabbitQueues {
    fn management(&self, to_do: &str) -> Result<&Management, BrokerError> {
        self.management.as_ref().ok_or_else(|| admin::missing(to_do, USUAL_ADMIN_URL))
    }
}

#[async_trait]
impl Topology for RabbitQueues {
    /// Subscribing declares a queue. One that exists is left alone, lest a message be taken.
    async fn declare(&self, queues: &[QueueSpec]) -> Result<(), BrokerError> {
        let mut frames = Vec::new();
        for queue in queues {
            for (name, arguments) in layout::of(queue)? {
                if self.exists(&name).await? != Some(true) {
                    let id = pair("id", frames.len().to_string());
                    let destination = pair("destination", format!("/queue/{name}"));
                    let mut headers = vec![id.clone(), destination, pair("ack", "client")];
                    headers.extend(arguments.into_iter().map(|(name, value)| pair(name, value)));
                    frames.extend([("SUBSCRIBE", headers), ("UNSUBSCRIBE", vec![id])]);
                }
            }
        }
        self.connector.perform(frames).await
    }

    async fn delete(&self, queues: &[Arc<str>]) -> Result<(), BrokerError> {
        for queue in queues {
            let management = self.management("delete a queue")?;
            management.delete(queue).await?;
            management.delete(&dead_letter_queue(queue)).await?;
        }
        Ok(())
    }

    /// STOMP has no frame that counts, and the management API's figures may be seconds old.
    async fn look_up(&self, queue: &str) -> Result<QueueStatus, BrokerError> {
        let Some(management) = &self.management else { return Ok(QueueStatus::default()) };
        Ok(QueueStatus::of(management.exists(queue).await?.then(Counters::default)))
    }

    async fn policy(&self, queue: &str) -> Result<Policy, BrokerError> {
        let Some(management) = &self.management else { return Ok(Policy::default()) };
        management.policy(queue).await
    }

    async fn dead_letters(&self, queue: &str) -> Result<Option<DeadLetterSource>, BrokerError> {
        // A queue that a worker declared has none of ours.
        let dead = dead_letter_queue(queue);
        let found = self.exists(&dead).await? != Some(false);
        Ok(found.then(|| DeadLetterSource { queue: dead.into(), shared: false }))
    }
}

#[async_trait]
impl Audit for RabbitQueues {
    async fn counters(&self, queue: &str) -> Result<Counters, BrokerError> {
        let Some(management) = &self.management else { return Ok(Counters::default()) };
        let parked = management.totals(queue).await?.and_then(|info| info.parked());
        Ok(Counters { scheduled: parked.filter(|&count| count > 0), ..Counters::default() })
    }

    async fn read(&self, scan: &Scan, claims: Claims<'_>) -> Result<(), BrokerError> {
        marker::read(&*self.connector, scan, claims).await
    }
}

#[async_trait]
impl Queues for RabbitQueues {
    async fn inspector(&self) -> Result<&dyn Inspector, BrokerError> {
        Ok(self.management("look at queues")?)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::dialect, NackEffect};

    #[test]
    fn a_nack_uses_up_an_attempt_only_before_4_3() {
        let nack = |server| dialect::of(server).capabilities().nack;
        assert_eq!(["RabbitMQ/3.10.8", "RabbitMQ/4.2.5"].map(nack), [NackEffect::Requeues; 2]);
        assert_eq!(["RabbitMQ/4.3.0", "RabbitMQ"].map(nack), [NackEffect::RequeuesUncounted; 2]);
    }
}
