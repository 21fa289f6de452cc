//! The driver's roles: through the admin API where one is named, or else the messaging port.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use futures_util::future::try_join_all;

use super::{
    link::Wire,
    management::{Management, Settings},
    names::{self, Kind, Namespace, Queue},
    policy::Retry,
    proto::{self, Op},
};
use crate::{
    broker::{
        AckProof, Audit, BrokerError, Capabilities, Claims, ClientNames, Connect, ConnectOptions,
        DeadLetterSource, Endpoint, Link, NackEffect, QueueSpec, QueueStatus, Queues, Scan,
        Topology,
        decoder::log_of,
        inspector::Inspector,
        marker,
        transport::{Dialer, Stream},
    },
    model::policy::Policy,
    sync::lock,
};

pub struct PulsarDriver {
    dialer: Dialer,
    pub(super) management: Option<Management>,
    pub(super) rules: Arc<Rules>,
    settings: OnceLock<Settings>,
}

/// What the broker leaves its clients to remember.
pub struct Rules {
    pub namespace: Namespace,
    retry: Mutex<Retry>,
    kinds: Mutex<HashMap<Arc<str>, Kind>>,
}

impl Rules {
    pub fn retry(&self) -> Retry {
        *lock(&self.retry)
    }

    pub fn kind(&self, queue: &str) -> Kind {
        lock(&self.kinds).get(queue).copied().unwrap_or_default()
    }
}

impl PulsarDriver {
    pub fn new(endpoint: &Endpoint) -> Result<Self, BrokerError> {
        let namespace = Namespace::of(endpoint)?;
        Ok(Self {
            dialer: Dialer::new(endpoint),
            management: Management::new(endpoint, namespace.clone())?,
            rules: Arc::new(Rules { namespace, retry: Mutex::default(), kinds: Mutex::default() }),
            settings: OnceLock::new(),
        })
    }

    pub(super) async fn log_in(&self, via: Option<SocketAddr>) -> Result<Wire, BrokerError> {
        self.dialer.dial(via, |stream| Wire::log_in(stream, self.dialer.endpoint())).await
    }

    /// What was last read is what links obey, so the policy reported is the one in force.
    async fn read_retry(&self, management: &Management) -> Result<Option<Retry>, BrokerError> {
        let retry = management.retry().await?;
        *lock(&self.rules.retry) = retry.unwrap_or_default();
        Ok(retry)
    }

    /// With only the messaging port, subscribing makes a queue and unsubscribing removes it. The
    /// broker deletes an idle topic with no subscription by itself.
    async fn visit(
        &self,
        queue: Queue<'_>,
        kind: Kind,
        leave: fn(proto::Close) -> Op,
    ) -> Result<(), BrokerError> {
        let mut wire = self.log_in(None).await?;
        let topic = self.rules.namespace.topic(queue);
        let count = wire.count_partitions(topic.clone()).await?;
        for topic in names::partitions(&topic, count).map_err(BrokerError::Refused)? {
            let (subscription, kind) = (queue.subscription.into(), kind as i32);
            wire.subscribe(proto::Subscribe { topic, subscription, kind, ..<_>::default() })
                .await?;
            wire.leave(leave).await?;
        }
        Ok(())
    }

    async fn declare_one(&self, name: String) -> Result<(), BrokerError> {
        let queue = Queue::parse(&name)?;
        match &self.management {
            Some(management) => management.declare(queue).await,
            None => self.visit(queue, self.rules.kind(&name), Op::CloseConsumer).await,
        }
    }

    async fn delete_one(&self, name: String) -> Result<(), BrokerError> {
        let queue = Queue::parse(&name)?;
        match &self.management {
            Some(management) => management.delete(queue).await,
            None => self.visit(queue, self.rules.kind(&name), Op::Unsubscribe).await,
        }
    }
}

fn with_dead_letters<'a>(
    queues: impl Iterator<Item = &'a str>,
) -> Result<Vec<String>, BrokerError> {
    let pairs = queues.map(|name| Ok([name.to_owned(), Queue::parse(name)?.dead_letters()]));
    Ok(pairs.collect::<Result<Vec<_>, BrokerError>>()?.into_flattened())
}

pub fn capabilities(settings: &Settings) -> Capabilities {
    Capabilities {
        nack: NackEffect::Requeues,
        reject: true,
        // A shared subscription ignores one, and still sends the receipt.
        cumulative_ack: false,
        auto_ack: false,
        consumer_cancel: true,
        lone_refusal: false,
        exchanges: false,
        lease: <_>::default(),
        ack_proof: AckProof::Received,
        ack_lag: settings.ack_lag(),
        declare_lag: Duration::ZERO,
        queue_kinds: &["shared", "key_shared", "failover"],
        queue_settings: &[],
    }
}

#[async_trait]
impl Connect for PulsarDriver {
    fn capabilities(&self) -> Capabilities {
        capabilities(self.settings.get().unwrap_or(&Settings::default()))
    }

    async fn connect(&self, options: &ConnectOptions) -> Result<Link, BrokerError> {
        let wire = self.log_in(options.via).await?;
        if let (Some(management), None) = (&self.management, self.settings.get()) {
            let settings = management.settings().await?;
            management.check_started(&settings).await?;
            self.read_retry(management).await?;
            let _ = self.settings.set(settings);
        }
        Ok(wire.into_link(self.rules.clone(), options))
    }

    async fn connect_over(
        &self,
        stream: Stream,
        options: &ConnectOptions,
    ) -> Result<Link, BrokerError> {
        let wire = Wire::log_in(stream, self.dialer.endpoint()).await?;
        Ok(wire.into_link(self.rules.clone(), options))
    }
}

#[async_trait]
impl Topology for PulsarDriver {
    async fn declare(&self, queues: &[QueueSpec]) -> Result<(), BrokerError> {
        for queue in queues {
            let kind = Kind::parse(queue.kind.as_deref())?;
            lock(&self.rules.kinds).insert(queue.name.clone(), kind);
        }
        let names = with_dead_letters(queues.iter().map(|queue| &*queue.name))?;
        try_join_all(names.into_iter().map(|name| self.declare_one(name))).await.map(drop)
    }

    async fn delete(&self, queues: &[Arc<str>]) -> Result<(), BrokerError> {
        let names = with_dead_letters(queues.iter().map(|name| &**name))?;
        try_join_all(names.into_iter().map(|name| self.delete_one(name))).await.map(drop)
    }

    async fn look_up(&self, queue: &str) -> Result<QueueStatus, BrokerError> {
        let Some(management) = &self.management else { return Ok(QueueStatus::default()) };
        let queue = Queue::parse(queue)?;
        let Some(topic) = management.stats(queue.topic).await? else {
            return Ok(QueueStatus::of(None));
        };
        let counters = topic.subscriptions.get(queue.subscription).map(|it| topic.counters(it));
        let shares_log = !topic.subscriptions.keys().eq([queue.subscription]);
        Ok(QueueStatus { shares_log, ..QueueStatus::of(counters) })
    }

    async fn policy(&self, queue: &str) -> Result<Policy, BrokerError> {
        let Some(management) = &self.management else { return Ok(Policy::default()) };
        if self.exists(queue).await? != Some(true) {
            return Ok(Policy::default());
        }
        let retry = self.read_retry(management).await?;
        let mut known = retry.unwrap_or_default();
        if self.rules.kind(queue) == Kind::Failover {
            // The broker counts no redeliveries there.
            known.max_attempts = None;
        }
        let policy = known.policy(true, Some(Queue::parse(queue)?.dead_letters()));
        Ok(match retry {
            Some(_) => policy,
            None => Policy { attempts: None, redelivery_delay_ms: None, ..policy },
        })
    }

    fn destination(&self, queue: &str) -> Arc<str> {
        log_of(queue).into()
    }

    fn client_names(&self, queue: &str) -> ClientNames {
        let queue = Queue::parse(queue).ok();
        ClientNames {
            group: queue.map(|it| it.subscription.to_owned()),
            dead_queue: queue.map(Queue::dead_letters),
        }
    }

    async fn dead_letters(&self, queue: &str) -> Result<Option<DeadLetterSource>, BrokerError> {
        let queue = Queue::parse(queue)?.dead_letters().into();
        Ok(Some(DeadLetterSource { queue, shared: false }))
    }
}

#[async_trait]
impl Audit for PulsarDriver {
    async fn read(&self, scan: &Scan, claims: Claims<'_>) -> Result<(), BrokerError> {
        marker::read(self, scan, claims).await
    }
}

#[async_trait]
impl Queues for PulsarDriver {
    async fn inspector(&self) -> Result<&dyn Inspector, BrokerError> {
        self.admin().map(|_| self as _)
    }
}
