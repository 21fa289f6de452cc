//! The driver's roles. All of them use the messaging port.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::{
    codec::Answer,
    groups::{self, Seat},
    link::{self, DriverMemory},
    login::Login,
    names::{Kind, Queue},
    nodes::{Access, Lane, Nodes},
    policy,
    topics::{self, Backlog},
};
use crate::{
    broker::{
        AckProof, Audit, BrokerError, Capabilities, Claims, ClientNames, Cluster, Connect,
        ConnectOptions, DeadLetterSource, Endpoint, Incoming, Link, NackEffect, PATIENCE,
        QueueSpec, QueueStatus, Queues, Scan, Tag, Topology,
        decoder::log_of,
        inspector::Inspector,
        transport::{Dialer, Stream},
    },
    model::{
        event::Lease,
        policy::{Counters, Policy},
    },
    sync::lock,
};

const ADMIN_HEARTBEAT: Duration = Duration::from_secs(10);
const TRANSACTION_POLL: Duration = Duration::from_millis(200);
const OFFSETS_TOPIC: &str = "__consumer_offsets";

pub struct KafkaDriver {
    access: Arc<Access>,
    memory: Arc<DriverMemory>,
    admin: Mutex<Option<Arc<Nodes>>>,
    /// Whether other groups read a queue's topic. Finding that out takes a look at every group.
    shared: Mutex<HashMap<Queue, bool>>,
}

impl KafkaDriver {
    pub fn new(endpoint: &Endpoint) -> Answer<Self> {
        if endpoint.admin_url.is_some() {
            return Err(BrokerError::Refused("Kafka needs no --admin-url; leave it out".into()));
        }
        let access =
            Arc::new(Access { dialer: Dialer::new(endpoint), login: Login::new(endpoint)? });
        Ok(Self {
            access,
            memory: Arc::default(),
            admin: Mutex::default(),
            shared: Mutex::default(),
        })
    }

    async fn nodes(&self) -> Answer<Arc<Nodes>> {
        if let Some(nodes) = lock(&self.admin).clone().filter(|it| !it.is_broken()) {
            return Ok(nodes);
        }
        let options = ConnectOptions::direct("ackcheck", ADMIN_HEARTBEAT);
        let nodes = Arc::new(Nodes::dial(&self.access, &options).await?);
        Ok(lock(&self.admin).insert(nodes).clone())
    }

    /// Over connections that are kept, and once more over new ones if those turn out to be dead.
    pub(super) async fn ask<T, F>(&self, request: impl Fn(Arc<Nodes>) -> F) -> Answer<T>
    where
        F: Future<Output = Answer<T>>,
    {
        let nodes = self.nodes().await?;
        let outcome = nodes.patiently(|| request(nodes.clone())).await;
        if outcome.is_ok() || !nodes.is_broken() {
            return outcome;
        }
        let nodes = self.nodes().await?;
        nodes.patiently(|| request(nodes.clone())).await
    }

    async fn remove_departed(&self, queue: &Queue) -> Answer<()> {
        self.ask(|nodes| async move { self.memory.departed.remove(&nodes, &queue.group).await })
            .await
    }

    async fn is_shared(&self, queue: &Queue) -> Answer<bool> {
        if let Some(known) = lock(&self.shared).get(queue).copied() {
            return Ok(known);
        }
        let readers = self.readers().await?;
        let shared = readers.keys().any(|it| it.topic == queue.topic && it.group != queue.group);
        lock(&self.shared).insert(queue.clone(), shared);
        Ok(shared)
    }
}

pub fn capabilities() -> Capabilities {
    Capabilities {
        nack: NackEffect::Requeues,
        reject: true,
        cumulative_ack: true,
        auto_ack: true,
        consumer_cancel: false,
        lone_refusal: false,
        exchanges: false,
        // The session is each client's own. This driver removes its members as their links end.
        lease: Lease::Group(0),
        ack_proof: AckProof::Durable,
        ack_lag: Duration::ZERO,
        declare_lag: Duration::ZERO,
        queue_kinds: &Kind::NAMES,
        queue_settings: &topics::SETTINGS,
    }
}

#[async_trait]
impl Connect for KafkaDriver {
    fn capabilities(&self) -> Capabilities {
        capabilities()
    }

    async fn connect(&self, options: &ConnectOptions) -> Answer<Link> {
        Ok(link::open(Nodes::dial(&self.access, options).await?, self.memory.clone(), options))
    }

    async fn connect_over(&self, stream: Stream, options: &ConnectOptions) -> Answer<Link> {
        Ok(link::open(
            Nodes::over(&self.access, stream, options).await?,
            self.memory.clone(),
            options,
        ))
    }

    async fn reach_advertised(&self, limit: Duration) -> Answer<()> {
        // So short that a silent address is given up, and named, within the limit.
        let options = ConnectOptions::direct("ackcheck diagnose", limit / 4);
        let nodes = Nodes::dial(&self.access, &options).await?;
        for node in nodes.ids() {
            nodes.wire(node, Lane::Prompt).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Topology for KafkaDriver {
    async fn declare(&self, queues: &[QueueSpec]) -> Answer<()> {
        let mut wanted = Vec::new();
        for spec in queues {
            let (queue, kind) = (Queue::parse(&spec.name)?, Kind::parse(spec.kind.as_deref())?);
            lock(&self.memory.kinds).insert(queue.clone(), kind);
            wanted.extend([
                (queue.dead_letters(), Kind::Ordered, &[][..]),
                (queue, kind, &spec.settings),
            ]);
        }
        let made = wanted.iter().map(|(queue, kind, settings)| {
            self.ask(
                move |nodes| async move { topics::declare(&nodes, queue, *kind, settings).await },
            )
        });
        try_join_all(made).await.map(drop)
    }

    async fn delete(&self, queues: &[Arc<str>]) -> Answer<()> {
        for name in queues {
            let queue = Queue::parse(name)?;
            self.remove_departed(&queue).await?;
            for queue in &[queue.dead_letters(), queue] {
                self.ask(|nodes| async move { topics::delete(&nodes, queue).await }).await?;
            }
        }
        Ok(())
    }

    async fn look_up(&self, queue: &str) -> Answer<QueueStatus> {
        let queue = &Queue::parse(queue)?;
        let counters = self.ask(|nodes| async move {
            let Some(backlog) = Backlog::of(&nodes, queue).await? else { return Ok(None) };
            Ok(Some(Counters {
                ready: Some(backlog.count(&nodes, &queue.topic).await?),
                // A record that has been fetched is lag like any other, until it is committed.
                held: Some(0),
                scheduled: Some(0),
                consumers: Some(groups::members(&nodes, &queue.group).await?.len() as u64),
                ..Counters::default()
            }))
        });
        let counters = counters.await?;
        let shares_log = counters.is_some() && !queue.is_made_up() && self.is_shared(queue).await?;
        Ok(QueueStatus { shares_log, ..QueueStatus::of(counters) })
    }

    async fn policy(&self, queue: &str) -> Answer<Policy> {
        let queue = &Queue::parse(queue)?;
        self.ask(|nodes| async move {
            match nodes.partitions(&queue.topic).await? {
                Some(partitions) => policy::read(&nodes, queue, &partitions).await,
                None => Ok(Policy::default()),
            }
        })
        .await
    }

    async fn dead_letters(&self, queue: &str) -> Answer<Option<DeadLetterSource>> {
        let queue = Queue::parse(queue)?.dead_letters().name().into();
        Ok(Some(DeadLetterSource { queue, shared: false }))
    }

    fn destination(&self, queue: &str) -> Arc<str> {
        log_of(queue).into()
    }

    fn client_names(&self, queue: &str) -> ClientNames {
        let queue = Queue::parse(queue).ok();
        ClientNames {
            dead_queue: queue.as_ref().map(|it| it.dead_letters().name()),
            group: queue.map(|it| it.group),
        }
    }

    async fn evict(&self, queue: &str, members: &[String]) -> Answer<()> {
        let queue = Queue::parse(queue)?;
        members.iter().for_each(|member| self.memory.departed.note(&queue.group, member));
        self.remove_departed(&queue).await
    }
}

#[async_trait]
impl Audit for KafkaDriver {
    async fn counters(&self, queue: &str) -> Answer<Counters> {
        self.remove_departed(&Queue::parse(queue)?).await?;
        Ok(self.look_up(queue).await?.counters)
    }

    /// Reads from the committed offsets to the log's end as no member of any group.
    async fn read(&self, scan: &Scan, claims: Claims<'_>) -> Answer<()> {
        let queue = &Queue::parse(&scan.queue)?;
        self.remove_departed(queue).await?;
        let backlog = self.ask(|nodes| async move { Backlog::of(&nodes, queue).await }).await?;
        let Some(mut backlog) = backlog else { return Ok(()) };
        let (nodes, mut heard, mut has_claimed) = (self.nodes().await?, Instant::now(), false);
        loop {
            let (place, records) = match backlog.read_on(&nodes, &queue.topic).await {
                Ok(Some(next)) => next,
                Ok(None) => break,
                // A transaction's markers are written a moment after it has ended.
                Err(BrokerError::Unreachable(_))
                    if !nodes.is_broken() && heard.elapsed() < PATIENCE =>
                {
                    sleep(TRANSACTION_POLL).await;
                    continue;
                }
                Err(why) => return Err(why),
            };
            heard = Instant::now();
            for record in records {
                let ((headers, body), tag) = (record.contents(), Tag::Number(record.offset as u64));
                if claims(&Incoming { tag, headers, body }) {
                    backlog.partitions[place].1.settle(record.offset);
                    has_claimed = true;
                }
            }
        }
        if !has_claimed {
            return Ok(());
        }
        let commits = backlog.partitions.iter().map(|(it, progress)| (it.index, progress.commit()));
        let commits = &Vec::from_iter(commits);
        self.ask(|nodes| async move {
            let coordinator = nodes.coordinator(&queue.group, Lane::Prompt).await?;
            groups::commit(&coordinator, queue, &Seat::default(), commits.clone()).await
        })
        .await
    }
}

#[async_trait]
impl Queues for KafkaDriver {
    async fn inspector(&self) -> Answer<&dyn Inspector> {
        Ok(self)
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self)
    }
}

#[async_trait]
impl Cluster for KafkaDriver {
    /// That of its first partition.
    async fn leader(&self, queue: &str) -> Option<String> {
        let topic = Queue::parse(queue).ok()?.topic;
        let leader = self.nodes().await.ok()?.partitions(&topic).await.ok()??.first()?.leader;
        (leader >= 0).then(|| leader.to_string())
    }

    /// Looking a queue up needs its leaders and its group's coordinator.
    async fn has_loaded(&self, queue: &str) -> bool {
        self.is_in_sync(queue).await && self.look_up(queue).await.is_ok()
    }

    async fn is_in_sync(&self, queue: &str) -> bool {
        let (Ok(queue), Ok(nodes)) = (Queue::parse(queue), self.nodes().await) else {
            return false;
        };
        nodes.views(&[&queue.topic, OFFSETS_TOPIC]).await.is_ok_and(|views| {
            let topics = views.iter().flat_map(|view| &view.topics);
            let mut partitions = topics.flat_map(|it| &it.partitions);
            partitions.all(|it| it.leader_id.0 >= 0 && it.isr_nodes.len() == it.replica_nodes.len())
        })
    }
}
