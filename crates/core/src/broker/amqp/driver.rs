//! Links, queues and counters.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use amq_protocol::{
    protocol::{
        AMQPClass,
        queue::{self, AMQPMethod as Queue},
    },
    types::{AMQPValue, FieldTable, ShortString},
};
use async_trait::async_trait;

use super::{
    control::Control,
    layout::{self, dead_letter_queue},
    management::{Management, release},
    properties,
    wire::Wire,
};
use crate::{
    broker::{
        AckProof, Audit, BrokerError, Capabilities, Catalog, Claims, Cluster, Connect,
        ConnectOptions, DeadLetterSource, Endpoint, Exchanges, Link, NackEffect, QueueSpec,
        QueueStatus, Queues, Scan, Topology,
        inspector::Inspector,
        marker,
        transport::{Dialer, Stream},
    },
    model::policy::{Counters, Policy},
    sync::lock,
};

/// The broker waits this long for a quorum queue's leader, and then reports zeros.
const LEADER_TIMEOUT: Duration = Duration::from_millis(250);
/// How long `counters` waits for a queue that has no leader to get one.
const LEADERLESS_PATIENCE: Duration = Duration::from_secs(1);
/// How long it waits for a broker that is only slow to prove that a queue is empty.
const PROOF_PATIENCE: Duration = Duration::from_secs(10);
const PROOF_INTERVAL: Duration = Duration::from_millis(50);
/// Before this release of RabbitMQ, a message that is given back is ready at once.
const FIRST_TO_DELAY: (u32, u32) = (4, 3);

pub const CAPABILITIES: Capabilities = Capabilities {
    nack: NackEffect::Requeues,
    reject: true,
    cumulative_ack: true,
    auto_ack: true,
    consumer_cancel: true,
    lone_refusal: true,
    exchanges: true,
    lease: crate::model::event::Lease::Connection,
    ack_proof: AckProof::Silent,
    ack_lag: layout::ACK_LAG,
    declare_lag: layout::DECLARE_LAG,
    queue_kinds: &layout::KINDS,
    queue_settings: &[],
};

pub struct AmqpDriver {
    dialer: Dialer,
    pub(super) management: Option<Management>,
    control: Control,
}

impl AmqpDriver {
    pub fn new(endpoint: &Endpoint) -> Result<Self, BrokerError> {
        let management = Management::new(endpoint)?;
        Ok(Self { dialer: Dialer::new(endpoint), management, control: Control::default() })
    }

    pub(super) async fn request(
        &self,
        request: AMQPClass,
    ) -> Result<Option<AMQPClass>, BrokerError> {
        self.control.request(&self.dialer, request).await
    }

    /// `None` means that the queue is missing.
    async fn declare_queue(
        &self,
        name: &str,
        how: queue::Declare,
    ) -> Result<Option<queue::DeclareOk>, BrokerError> {
        let request = Queue::Declare(queue::Declare { queue: short(name)?, ..how });
        Ok(match self.request(AMQPClass::Queue(request)).await? {
            Some(AMQPClass::Queue(Queue::DeclareOk(found))) => Some(found),
            _ => None,
        })
    }

    /// Counters that the management API vouches for.
    async fn proven_counters(&self, queue: &str) -> Option<Counters> {
        let management = self.management.as_ref()?;
        let info = management.totals(queue).await.ok()??;
        let look = async || {
            let counters = self.look_up(queue).await.ok()?.counters;
            Some(Counters { scheduled: info.scheduled(), ..counters })
        };
        if info.is("classic") {
            return Some(Counters { held: info.messages_unacknowledged, ..look().await? });
        }
        let mut leaderless_since = None;
        loop {
            let led = match management.is_led(queue).await {
                // It will never say, so its zeros stay unproven.
                Err(BrokerError::Refused(_)) => {
                    let counters = look().await?;
                    let unproven = Counters { scheduled: counters.scheduled, ..<_>::default() };
                    return Some(if is_all_zero(&counters) { unproven } else { counters });
                }
                led => led == Ok(true),
            };
            let asked = Instant::now();
            let counters = look().await?;
            if !is_all_zero(&counters) || (led && asked.elapsed() < LEADER_TIMEOUT) {
                // A quorum queue counts whoever holds a message as a consumer, cancelled or not.
                let held = (info.is("quorum") && counters.consumers == Some(0)).then_some(0);
                return Some(Counters { held, ..counters });
            }
            if !led && asked - *leaderless_since.get_or_insert(asked) > LEADERLESS_PATIENCE {
                return None;
            }
            tokio::time::sleep(PROOF_INTERVAL).await;
        }
    }
}

fn is_all_zero(counters: &Counters) -> bool {
    (counters.ready, counters.consumers) == (Some(0), Some(0))
}

pub(super) fn short(name: &str) -> Result<ShortString, BrokerError> {
    properties::short(name).map_err(BrokerError::Refused)
}

#[async_trait]
impl Connect for AmqpDriver {
    fn capabilities(&self) -> Capabilities {
        CAPABILITIES
    }

    async fn connect(&self, options: &ConnectOptions) -> Result<Link, BrokerError> {
        Ok(Wire::open(&self.dialer, options).await?.into_link())
    }

    async fn connect_over(
        &self,
        stream: Stream,
        options: &ConnectOptions,
    ) -> Result<Link, BrokerError> {
        Ok(Wire::log_in(stream, self.dialer.endpoint(), options).await?.into_link())
    }
}

#[async_trait]
impl Topology for AmqpDriver {
    async fn declare(&self, queues: &[QueueSpec]) -> Result<(), BrokerError> {
        for queue in queues {
            for (name, settings) in layout::of(queue)? {
                let mut arguments = FieldTable::default();
                for (key, value) in settings {
                    arguments.insert(short(key)?, AMQPValue::LongString(value.into()));
                }
                let how = queue::Declare { durable: true, arguments, ..Default::default() };
                self.declare_queue(&name, how).await?.ok_or_else(|| {
                    BrokerError::Unreachable(format!("the node that holds queue {name} is down"))
                })?;
            }
        }
        Ok(())
    }

    async fn delete(&self, queues: &[Arc<str>]) -> Result<(), BrokerError> {
        for queue in queues {
            for name in [short(queue)?, short(&dead_letter_queue(queue))?] {
                let request = Queue::Delete(queue::Delete { queue: name, ..Default::default() });
                self.request(AMQPClass::Queue(request)).await?;
            }
        }
        Ok(())
    }

    /// A quorum queue without a leader reports zeros here, and none counts its delayed retries.
    async fn look_up(&self, queue: &str) -> Result<QueueStatus, BrokerError> {
        let passive = queue::Declare { passive: true, ..Default::default() };
        Ok(QueueStatus::of(self.declare_queue(queue, passive).await?.map(|found| Counters {
            ready: Some(found.message_count.into()),
            consumers: Some(found.consumer_count.into()),
            ..Counters::default()
        })))
    }

    async fn policy(&self, queue: &str) -> Result<Policy, BrokerError> {
        if let Some(management) = &self.management {
            return management.policy(queue).await;
        }
        self.look_up(queue).await?;
        let version = lock(&self.control.product).strip_prefix("RabbitMQ ").and_then(release);
        let cannot_delay = version.is_some_and(|version| version < FIRST_TO_DELAY);
        Ok(Policy { redelivery_delay_ms: cannot_delay.then_some(0), ..Policy::default() })
    }

    async fn dead_letters(&self, queue: &str) -> Result<Option<DeadLetterSource>, BrokerError> {
        // A queue that a worker declared has none of ours.
        let dead = dead_letter_queue(queue);
        let found = self.exists(&dead).await? == Some(true);
        Ok(found.then(|| DeadLetterSource { queue: dead.into(), shared: false }))
    }
}

#[async_trait]
impl Audit for AmqpDriver {
    async fn counters(&self, queue: &str) -> Result<Counters, BrokerError> {
        let proven = tokio::time::timeout(PROOF_PATIENCE, self.proven_counters(queue)).await;
        if let Ok(Some(counters)) = proven {
            return Ok(counters);
        }
        let counters = self.look_up(queue).await?.counters;
        Ok(if is_all_zero(&counters) { Counters::default() } else { counters })
    }

    async fn read(&self, scan: &Scan, claims: Claims<'_>) -> Result<(), BrokerError> {
        marker::read(self, scan, claims).await
    }
}

#[async_trait]
impl Queues for AmqpDriver {
    async fn inspector(&self) -> Result<&dyn Inspector, BrokerError> {
        Ok(self)
    }

    fn exchanges(&self) -> Option<&dyn Exchanges> {
        Some(self)
    }

    fn catalog(&self) -> Option<&dyn Catalog> {
        self.management.as_ref().map(|_| self as &dyn Catalog)
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self.management.as_ref()?)
    }
}
