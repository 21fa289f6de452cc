//! The driver's roles. All but the server's tags and its sync interval come through the client port.

use std::{
    collections::HashMap,
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use serde_json::Value;
use tokio::{sync::OnceCell, time::timeout};

use super::{
    api::Api,
    login::Connection,
    names,
    rules::{self, Rules, Varz},
    session::NatsSession,
    state::Queue,
};
use crate::{
    broker::{
        AckProof, BrokerError, Capabilities, ClientNames, Connect, ConnectOptions,
        DeadLetterSource, Endpoint, Link, NackEffect, QueueSpec, QueueStatus, Queues, ServerInfo,
        Topology,
        admin::Admin,
        inspector::Inspector,
        pump::Greeted,
        transport::{Dialer, Stream},
    },
    model::{
        event::Lease,
        policy::{DeadLetter, Policy},
    },
    sync::lock,
};

/// An idle connection that takes longer to answer is not used again.
const IDLE_PATIENCE: Duration = Duration::from_secs(2);

pub const CAPABILITIES: Capabilities = Capabilities {
    nack: NackEffect::Requeues,
    reject: true,
    // Both are settings of a durable consumer, and not of one client's subscription.
    cumulative_ack: false,
    auto_ack: false,
    // Deleting the consumer would take its acks with it, which a cancel does not.
    consumer_cancel: false,
    lone_refusal: true,
    exchanges: false,
    // The server's default.
    lease: Lease::Timer(30_000),
    ack_proof: AckProof::Received,
    // A consumer's state is written ten times a second, by a task that a busy server can starve.
    ack_lag: Duration::from_secs(1),
    declare_lag: Duration::ZERO,
    queue_kinds: &rules::KINDS,
    queue_settings: &rules::SETTINGS,
};

pub struct NatsDriver {
    dialer: Dialer,
    monitor: Option<Admin>,
    rules: OnceCell<Rules>,
    routes: Arc<Routes>,
    idle: Mutex<Vec<Api>>,
}

/// How each stream is reached, where that is not by its own name. Links follow it.
#[derive(Default)]
pub struct Routes(Mutex<HashMap<String, Route>>);

#[derive(Clone, Default)]
pub struct Route {
    pub subject: Option<String>,
    pub consumer: Option<String>,
    /// The scenario chose its subjects, so they are under test as they are.
    is_declared: bool,
}

impl Routes {
    pub fn of(&self, stream: &str) -> Route {
        lock(&self.0).get(stream).cloned().unwrap_or_default()
    }

    fn learn(&self, queue: &Queue) {
        let mut routes = lock(&self.0);
        let route = routes.entry(queue.stream.config.name.clone()).or_default();
        if !route.is_declared {
            route.subject = queue.subject();
            route.consumer = queue.consumer.as_ref().map(|it| it.name.clone());
        }
    }
}

/// An [`Api`] that goes back to its driver when dropped. Counters are polled, and a login is slow.
pub struct Borrowed<'a>(Option<Api>, &'a Mutex<Vec<Api>>);

impl Deref for Borrowed<'_> {
    type Target = Api;

    fn deref(&self) -> &Api {
        self.0.as_ref().expect("it is there until it is dropped")
    }
}

impl DerefMut for Borrowed<'_> {
    fn deref_mut(&mut self) -> &mut Api {
        self.0.as_mut().expect("it is there until it is dropped")
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        lock(self.1).extend(self.0.take());
    }
}

impl NatsDriver {
    pub fn new(endpoint: &Endpoint) -> Result<Self, BrokerError> {
        if endpoint.vhost.is_some() {
            return Err(BrokerError::Refused("a NATS URL takes no path".into()));
        }
        if endpoint.user.is_some() && endpoint.password.is_none() {
            let why = "the URL's user has no password. A token goes after `token:`, as in \
                       nats://token:SECRET@host, so that it stays out of reports";
            return Err(BrokerError::Refused(why.into()));
        }
        let (dialer, monitor) = (Dialer::new(endpoint), Admin::new(endpoint)?);
        let (rules, routes, idle) = Default::default();
        Ok(Self { dialer, monitor, rules, routes, idle })
    }

    pub async fn dial(&self) -> Result<Api, BrokerError> {
        let log_in = |stream| Connection::log_in(stream, self.dialer.endpoint(), "ackcheck");
        self.dialer.dial(None, log_in).await.map(Api::new)
    }

    pub async fn api(&self) -> Result<Borrowed<'_>, BrokerError> {
        let idle = lock(&self.idle).pop();
        if let Some(mut api) = idle
            && timeout(IDLE_PATIENCE, api.connection.ping()).await == Ok(Ok(()))
        {
            return Ok(Borrowed(Some(api), &self.idle));
        }
        Ok(Borrowed(Some(self.dial().await?), &self.idle))
    }

    /// A worker's publish names a subject, so a name that is no stream's is taken for one.
    pub async fn find(&self, queue: &str) -> Result<Option<Queue>, BrokerError> {
        let (stream, mut api) = (names::stream(queue)?, self.api().await?);
        let mut found = api.queue(&stream).await?;
        if found.is_none()
            && names::is_subject(queue)
            && let Some(stream) = api.stream_of(queue).await?
        {
            found = api.queue(&stream).await?;
        }
        found.iter().for_each(|queue| self.routes.learn(queue));
        Ok(found)
    }

    async fn varz(&self) -> Result<Varz, BrokerError> {
        let Some(monitor) = &self.monitor else { return Ok(Varz::default()) };
        monitor.get(&["varz"], &[]).await?.ok_or_else(|| {
            BrokerError::Refused(format!("{} is not a monitoring port of NATS", monitor.origin()))
        })
    }

    async fn rules(&self) -> Result<Rules, BrokerError> {
        let read = async || {
            let tags = self.varz().await?.tags;
            Rules::from_tags(tags.iter().map(String::as_str)).map_err(BrokerError::Refused)
        };
        self.rules.get_or_try_init(read).await.copied()
    }

    async fn link(&self, it: Connection, options: &ConnectOptions) -> Result<Link, BrokerError> {
        let (rules, max_payload) = (self.rules().await?, it.max_payload());
        let heartbeat = Some(options.heartbeat).filter(|every| !every.is_zero());
        let protocol = if it.says("jetstream") { "NATS with JetStream" } else { "NATS" }.into();
        let server =
            ServerInfo { product: format!("nats-server {}", it.version()), protocol, heartbeat };
        let Connection { stream, input, inbox, .. } = it;
        let greeted =
            Greeted { stream, input, server, send_every: heartbeat, hear_every: heartbeat };
        let (routes, itemised) = (self.routes.clone(), options.itemised);
        Ok(greeted.into_link(|events| {
            NatsSession::new(events, inbox, max_payload, rules, routes, itemised)
        }))
    }
}

#[async_trait]
impl Connect for NatsDriver {
    fn capabilities(&self) -> Capabilities {
        CAPABILITIES
    }

    async fn connect(&self, options: &ConnectOptions) -> Result<Link, BrokerError> {
        let log_in = |stream| Connection::log_in(stream, self.dialer.endpoint(), &options.name);
        self.link(self.dialer.dial(options.via, log_in).await?, options).await
    }

    async fn connect_over(
        &self,
        stream: Stream,
        options: &ConnectOptions,
    ) -> Result<Link, BrokerError> {
        let connection = Connection::log_in(stream, self.dialer.endpoint(), &options.name).await?;
        self.link(connection, options).await
    }
}

#[async_trait]
impl Topology for NatsDriver {
    async fn declare(&self, queues: &[QueueSpec]) -> Result<(), BrokerError> {
        let (rules, mut api) = (self.rules().await?, self.api().await?);
        for spec in queues {
            let stream = names::stream(&spec.name)?;
            let dead = names::dead_letters(&stream);
            let unlimited = Rules { max_deliver: -1, ..rules };
            let both = [
                (&stream, rules.requests(&stream, spec)),
                (&dead, unlimited.requests(&dead, &QueueSpec::named(dead.as_str().into()))),
            ];
            for (name, requests) in both {
                let [stream, consumer] = requests.map_err(BrokerError::Refused)?;
                api.tell(&format!("STREAM.CREATE.{name}"), stream).await?;
                api.tell(&format!("CONSUMER.DURABLE.CREATE.{name}.{name}"), consumer).await?;
            }
            lock(&self.routes.0).insert(stream, Route { is_declared: true, ..Route::default() });
        }
        Ok(())
    }

    async fn delete(&self, queues: &[Arc<str>]) -> Result<(), BrokerError> {
        let mut api = self.api().await?;
        // Nothing was ever made under a name that no stream can have.
        for stream in queues.iter().filter_map(|queue| names::stream(queue).ok()) {
            for name in [names::dead_letters(&stream), stream] {
                api.tell(&format!("STREAM.DELETE.{name}"), Value::Null).await?;
            }
        }
        Ok(())
    }

    async fn look_up(&self, queue: &str) -> Result<QueueStatus, BrokerError> {
        let found = self.find(queue).await?;
        let shares_log = found.as_ref().is_some_and(|Queue { stream, .. }| {
            stream.state.consumer_count > 1 || stream.config.name != names::spelling(queue)
        });
        Ok(QueueStatus { shares_log, ..QueueStatus::of(found.as_ref().map(Queue::counters)) })
    }

    async fn policy(&self, queue: &str) -> Result<Policy, BrokerError> {
        let Some(found) = self.find(queue).await? else { return Ok(Policy::default()) };
        let dead = names::dead_letters(&names::stream(queue)?);
        let is_kept = self.api().await?.stream(&dead).await?.is_some();
        Ok(Policy {
            dead_letter: Some(if is_kept {
                DeadLetter::Kept(Some(dead))
            } else {
                DeadLetter::Discarded
            }),
            redelivery_delay_ms: Some(self.rules().await?.nak_delay.as_millis() as u64),
            sync_interval_ms: self.varz().await?.sync_interval_ms(),
            ..found.policy()
        })
    }

    async fn dead_letters(&self, queue: &str) -> Result<Option<DeadLetterSource>, BrokerError> {
        let queue = names::dead_letters(&names::stream(queue)?).into();
        Ok(Some(DeadLetterSource { queue, shared: false }))
    }

    fn spelling(&self, queue: &str) -> Arc<str> {
        names::spelling(queue).into()
    }

    fn client_names(&self, queue: &str) -> ClientNames {
        let stream = names::spelling(queue);
        let group = self.routes.of(&stream).consumer.unwrap_or_else(|| stream.clone());
        ClientNames { group: Some(group), dead_queue: Some(names::dead_letters(&stream)) }
    }
}

#[async_trait]
impl Queues for NatsDriver {
    async fn inspector(&self) -> Result<&dyn Inspector, BrokerError> {
        Ok(self)
    }
}
