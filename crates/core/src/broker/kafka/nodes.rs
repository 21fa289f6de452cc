//! One client's connections to a cluster, and where its partitions and coordinators are.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use kafka_protocol::{
    ResponseError,
    messages::{metadata_request::MetadataRequestTopic, *},
};
use tokio::time::{Instant, sleep, timeout};

use super::{
    codec::{Answer, Api, check, text},
    login::{self, Greeted, Login},
    wire::{Breakage, Wire},
};
use crate::{
    broker::{
        BrokerError::{Refused, Unreachable},
        ConnectOptions, ServerInfo,
        transport::{Dialer, Stream, connect_tcp},
    },
    sync::lock,
};

/// How long a cluster may take to elect a leader or to load a coordinator.
const ELECTION: Duration = Duration::from_secs(20);
const ELECTION_POLL: Duration = Duration::from_millis(50);

pub type NodeId = i32;

/// How to reach the cluster and log in.
pub struct Access {
    pub dialer: Dialer,
    pub login: Login,
}

/// A broker takes a connection's requests one by one, so those that wait get one of their own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lane {
    Prompt,
    Fetch,
    Group,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    Direct,
    /// Every address that the client learns is the tap's, which speaks no TLS.
    Tapped,
    /// The caller's one connection serves for every node.
    Alone,
}

/// Nothing here reconnects: once one connection has broken, all are to be given up.
pub struct Nodes {
    access: Arc<Access>,
    reach: Reach,
    options: ConnectOptions,
    pub first: Arc<Wire>,
    pub server: ServerInfo,
    versions: ApiVersionsResponse,
    addresses: Mutex<BTreeMap<NodeId, (String, u16)>>,
    wires: tokio::sync::Mutex<HashMap<(NodeId, Lane), Arc<Wire>>>,
    breakage: Breakage,
}

#[derive(Clone, Debug)]
pub struct Partition {
    pub index: i32,
    /// Negative while there is none.
    pub leader: NodeId,
    pub replicas: usize,
}

impl Nodes {
    pub async fn dial(access: &Arc<Access>, options: &ConnectOptions) -> Answer<Self> {
        let greet = |stream| access.login.greet(stream, || access.redial(options.via));
        let reach = if options.via.is_some() { Reach::Tapped } else { Reach::Direct };
        Self::new(access, access.dialer.dial(options.via, greet).await?, reach, options).await
    }

    pub async fn over(
        access: &Arc<Access>,
        stream: Stream,
        options: &ConnectOptions,
    ) -> Answer<Self> {
        let greeted = access.login.greet(stream, || access.redial(None)).await?;
        Self::new(access, greeted, Reach::Alone, options).await
    }

    async fn new(
        access: &Arc<Access>,
        Greeted { stream, versions, mechanism, .. }: Greeted,
        reach: Reach,
        options: &ConnectOptions,
    ) -> Answer<Self> {
        let breakage = Breakage::default();
        // It does not tell its release.
        let level = versions.finalized_features.iter().find(|it| &*it.name == "metadata.version");
        let level = level.map(|it| format!(" with metadata version {}", it.max_version_level));
        let login = mechanism.map(|it| format!(" with SASL {it}"));
        let server = ServerInfo {
            product: format!("Kafka{}", level.unwrap_or_default()),
            protocol: format!("its own protocol{}", login.unwrap_or_default()),
            heartbeat: Some(options.heartbeat),
        };
        let first = Wire::new(stream, text(&options.name), options.heartbeat, breakage.clone());
        let nodes = Self {
            access: access.clone(),
            reach,
            options: options.clone(),
            first: Arc::new(first),
            server,
            versions,
            addresses: Mutex::default(),
            wires: <_>::default(),
            breakage,
        };
        match (nodes.metadata(Some(&[])).await, mechanism) {
            (Err(why), None) => Err(Unreachable(format!(
                "{why}, after its greeting; if it wants a login, put one in the URL"
            ))),
            (outcome, _) => outcome.map(|_| nodes),
        }
    }

    pub fn offers<R: Api>(&self) -> bool {
        login::offers::<R>(&self.versions)
    }

    pub fn is_broken(&self) -> bool {
        self.breakage.borrow().is_some()
    }

    /// Returns once a connection has broken, with the reason.
    pub async fn broken(&self) -> String {
        let mut breakage = self.breakage.subscribe();
        let why = breakage.wait_for(Option::is_some).await;
        why.ok().and_then(|why| why.clone()).unwrap_or_default()
    }

    pub fn ids(&self) -> Vec<NodeId> {
        lock(&self.addresses).keys().copied().collect()
    }

    /// Asks again while the cluster says that it is not ready. Only for what is harmless twice.
    pub async fn patiently<T, F>(&self, ask: impl Fn() -> F) -> Answer<T>
    where
        F: Future<Output = Answer<T>>,
    {
        let deadline = Instant::now() + ELECTION;
        loop {
            match ask().await {
                Err(Unreachable(_)) if !self.is_broken() && Instant::now() < deadline => {}
                outcome => return outcome,
            }
            sleep(ELECTION_POLL).await;
        }
    }

    /// Of these topics, or of all. It never makes one.
    pub async fn metadata(&self, topics: Option<&[&str]>) -> Answer<MetadataResponse> {
        let response = self.first.call(&metadata_request(topics)).await?;
        let known = response.brokers.iter();
        let known = known.map(|it| (it.node_id.0, (it.host.to_string(), it.port as u16)));
        *lock(&self.addresses) = known.collect();
        Ok(response)
    }

    /// The same as each node sees it, since one that was cut off still tells how things were.
    pub async fn views(&self, topics: &[&str]) -> Answer<Vec<MetadataResponse>> {
        let mut views = vec![self.metadata(Some(topics)).await?];
        for node in self.ids() {
            let wire = self.wire(node, Lane::Prompt).await?;
            views.push(wire.call(&metadata_request(Some(topics))).await?);
        }
        Ok(views)
    }

    /// In order. `None` if there is no such topic.
    pub async fn partitions(&self, topic: &str) -> Answer<Option<Vec<Partition>>> {
        let found = self.metadata(Some(&[topic])).await?.topics.pop();
        let missing = ResponseError::UnknownTopicOrPartition.code();
        let Some(found) = found.filter(|it| it.error_code != missing) else { return Ok(None) };
        check(found.error_code)?;
        Ok(Some(Partition::all(&found)).filter(|all| !all.is_empty()))
    }

    /// The same, once each has a leader that answers. A missing topic is refused.
    pub async fn led_partitions(&self, topic: &str, lane: Lane) -> Answer<Vec<Partition>> {
        self.patiently(|| async {
            let partitions = self.partitions(topic).await?;
            let partitions =
                partitions.ok_or_else(|| Refused(format!("there is no topic {topic}")))?;
            for partition in &partitions {
                self.wire(partition.leader, lane).await?;
            }
            Ok(partitions)
        })
        .await
    }

    pub async fn coordinator(&self, group: &str, lane: Lane) -> Answer<Arc<Wire>> {
        let found =
            self.first.call(&FindCoordinatorRequest::default().with_key(text(group))).await?;
        check(found.error_code)?;
        lock(&self.addresses).insert(found.node_id.0, (found.host.to_string(), found.port as u16));
        self.wire(found.node_id.0, lane).await
    }

    pub async fn wire(&self, node: NodeId, lane: Lane) -> Answer<Arc<Wire>> {
        if self.reach == Reach::Alone {
            return Ok(self.first.clone());
        }
        let mut wires = self.wires.lock().await;
        if let Some(wire) = wires.get(&(node, lane)) {
            return Ok(wire.clone());
        }
        let address = lock(&self.addresses).get(&node).cloned();
        let (host, port) =
            address.ok_or_else(|| Unreachable("a partition has no leader".into()))?;
        let ConnectOptions { name, heartbeat, .. } = &self.options;
        let greeted = timeout(*heartbeat * 5 / 2, self.greet(&host, port)).await;
        let greeted = greeted.unwrap_or_else(|_| Err(Unreachable("it does not answer".into())));
        let explain = |why| {
            format!(
                "node {node} advertises {host}:{port} (`advertised.listeners`), which cannot be \
                 reached: {why}"
            )
        };
        let Greeted { stream, .. } = greeted.map_err(|why| match why {
            Unreachable(why) => Unreachable(explain(why)),
            Refused(why) => Refused(explain(why)),
        })?;
        let wire = Arc::new(Wire::new(stream, text(name), *heartbeat, self.breakage.clone()));
        wires.insert((node, lane), wire.clone());
        Ok(wire)
    }

    async fn greet(&self, host: &str, port: u16) -> Answer<Greeted> {
        let Access { dialer, login } = &*self.access;
        let dial = || async {
            match self.reach {
                Reach::Tapped => plain(&dialer.resolve(host, port).await?).await,
                Reach::Direct | Reach::Alone => dialer.open(host, port).await,
            }
        };
        login.greet(dial().await?, dial).await
    }
}

impl Partition {
    pub fn all(topic: &metadata_response::MetadataResponseTopic) -> Vec<Self> {
        let mut all = Vec::from_iter(topic.partitions.iter().map(|it| Self {
            index: it.partition_index,
            leader: it.leader_id.0,
            replicas: it.replica_nodes.len(),
        }));
        all.sort_unstable_by_key(|it| it.index);
        all
    }
}

impl Access {
    async fn redial(&self, via: Option<SocketAddr>) -> Answer<Stream> {
        self.dialer.dial(via, |stream| async { Ok(stream) }).await
    }
}

fn metadata_request(topics: Option<&[&str]>) -> MetadataRequest {
    let topic = |name: &&str| MetadataRequestTopic::default().with_name(Some(text(name).into()));
    MetadataRequest::default()
        .with_topics(topics.map(|names| names.iter().map(topic).collect()))
        .with_allow_auto_topic_creation(false)
}

async fn plain(addresses: &[SocketAddr]) -> Answer<Stream> {
    Ok(Box::new(connect_tcp(addresses).await?))
}
