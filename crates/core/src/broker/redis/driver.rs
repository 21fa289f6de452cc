//! The driver's roles, all through the one port.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use async_trait::async_trait;

use super::{
    GROUP,
    connection::Connection,
    dead_stream,
    policy::{Retry, Settings},
    roster::Roster,
    session::RedisSession,
    stream::{Group, PAGE, StreamState, make_group},
};
use crate::{
    broker::{
        AckProof, BrokerError, Capabilities, ClientNames, Connect, ConnectOptions,
        DeadLetterSource, Endpoint, Link, NackEffect, QueueSpec, QueueStatus, Queues, Topology,
        inspector::Inspector,
        transport::{Dialer, Stream},
    },
    model::{
        event::Lease,
        policy::{Counters, Policy},
    },
    sync::lock,
};

/// Redis remembers a consumer for ever, so one counts only if it has asked for entries this lately.
const ACTIVE_MS: u64 = 1000;
const MAX_LENGTH: &str = "maxlen";

pub struct RedisDriver {
    dialer: Dialer,
    shared: Arc<Shared>,
    acks: OnceLock<(AckProof, Duration)>,
    /// Connections that have finished a request, since a queue may be polled.
    spare: Mutex<Vec<Connection>>,
}

/// What a driver's links have in common.
pub struct Shared {
    pub retry: Mutex<Retry>,
    pub roster: Mutex<Roster>,
    /// The queues that each publish trims, since a stream has no limit of its own.
    pub max_lengths: Mutex<HashMap<Arc<str>, u64>>,
}

pub fn capabilities(settings: &Settings) -> Capabilities {
    let (ack_proof, ack_lag) = settings.acks();
    Capabilities {
        nack: NackEffect::Requeues,
        reject: true,
        cumulative_ack: false,
        auto_ack: true,
        consumer_cancel: false,
        exchanges: false,
        lone_refusal: true,
        lease: Lease::Claim,
        ack_proof,
        ack_lag,
        declare_lag: Duration::ZERO,
        queue_kinds: &[],
        queue_settings: &[MAX_LENGTH],
    }
}

impl RedisDriver {
    pub fn new(endpoint: &Endpoint) -> Result<Self, BrokerError> {
        if endpoint.vhost.as_ref().is_some_and(|path| path.parse::<u32>().is_err()) {
            let why = "the path of a Redis URL is the number of a database, as in redis://host/0";
            return Err(BrokerError::Refused(why.into()));
        }
        let (retry, max_lengths, acks, spare) = Default::default();
        let shared = Arc::new(Shared { retry, roster: Mutex::new(Roster::new()), max_lengths });
        Ok(Self { dialer: Dialer::new(endpoint), shared, acks, spare })
    }

    /// The first login also reads what the capabilities and the links depend on.
    async fn log_in(&self, via: Option<SocketAddr>, name: &str) -> Result<Connection, BrokerError> {
        let handshake = |stream| Connection::log_in(stream, self.dialer.endpoint(), name);
        let mut connection = self.dialer.dial(via, handshake).await?;
        if self.acks.get().is_none() {
            self.read_rules(&mut connection).await?;
        }
        Ok(connection)
    }

    /// What was last read is what links obey, so the policy reported is the one in force.
    async fn read_rules(
        &self,
        connection: &mut Connection,
    ) -> Result<(Settings, Retry), BrokerError> {
        let (settings, retry) = (Settings::read(connection).await?, Retry::read(connection).await?);
        *lock(&self.shared.retry) = retry;
        self.acks.get_or_init(|| settings.acks());
        Ok((settings, retry))
    }

    /// A connection for requests. One that is not given back may be in the middle of one.
    pub(super) async fn borrow(&self) -> Result<Connection, BrokerError> {
        loop {
            let Some(mut connection) = lock(&self.spare).pop() else { break };
            // The server may have restarted since.
            if connection.ask(&["PING"]).await.is_ok() {
                return Ok(connection);
            }
        }
        self.log_in(None, "ackcheck").await
    }

    pub(super) fn give_back(&self, connection: Connection) {
        lock(&self.spare).push(connection);
    }

    fn link(&self, connection: Connection, options: &ConnectOptions) -> Link {
        let session = |events| RedisSession::new(self.shared.clone(), options.clone(), events);
        connection.greeted(options.heartbeat).into_link(session)
    }

    /// `ready` is given, since it is the one that can be costly to know.
    pub(super) async fn count(
        &self,
        connection: &mut Connection,
        (queue, state, group): (&str, &StreamState, &Group),
        ready: Option<u64>,
    ) -> Result<Counters, BrokerError> {
        let consumers = connection.consumers(queue, group).await?;
        let roster = lock(&self.shared.roster);
        let is_active = |(name, idle_ms): &&(String, u64)| {
            roster.is_present(queue, name).unwrap_or(*idle_ms < ACTIVE_MS)
        };
        let acknowledged = ready.and_then(|it| state.length.checked_sub(it + group.pending));
        Ok(Counters {
            ready,
            held: Some(group.pending),
            // An entry that awaits a retry stays pending.
            scheduled: Some(0),
            consumers: Some(consumers.iter().filter(is_active).count() as u64),
            added: state.added,
            acknowledged: acknowledged.filter(|_| state.is_whole()),
        })
    }
}

#[async_trait]
impl Connect for RedisDriver {
    fn capabilities(&self) -> Capabilities {
        let unknown = capabilities(&Settings::default());
        let known = |&(ack_proof, ack_lag)| Capabilities { ack_proof, ack_lag, ..unknown };
        self.acks.get().map_or(unknown, known)
    }

    async fn connect(&self, options: &ConnectOptions) -> Result<Link, BrokerError> {
        Ok(self.link(self.log_in(options.via, &options.name).await?, options))
    }

    async fn connect_over(
        &self,
        stream: Stream,
        options: &ConnectOptions,
    ) -> Result<Link, BrokerError> {
        let connection = Connection::log_in(stream, self.dialer.endpoint(), &options.name).await?;
        Ok(self.link(connection, options))
    }
}

#[async_trait]
impl Topology for RedisDriver {
    async fn declare(&self, queues: &[QueueSpec]) -> Result<(), BrokerError> {
        let mut connection = self.borrow().await?;
        for QueueSpec { name, settings, .. } in queues {
            if let Some((_, most)) = settings.iter().find(|(name, _)| name == MAX_LENGTH) {
                let invalid = |_| format!("{MAX_LENGTH} must be a whole number, not {most:?}");
                let most = most.parse().map_err(invalid).map_err(BrokerError::Refused)?;
                lock(&self.shared.max_lengths).insert(name.clone(), most);
            }
            for stream in [&**name, &dead_stream(name)] {
                connection.ask_unless(&make_group(stream), &["BUSYGROUP"]).await?;
            }
        }
        self.give_back(connection);
        Ok(())
    }

    async fn delete(&self, queues: &[Arc<str>]) -> Result<(), BrokerError> {
        let mut connection = self.borrow().await?;
        for queue in queues {
            connection.ask(&["UNLINK", queue, &dead_stream(queue)]).await?;
        }
        self.give_back(connection);
        Ok(())
    }

    async fn look_up(&self, queue: &str) -> Result<QueueStatus, BrokerError> {
        let mut connection = self.borrow().await?;
        let Some(state) = StreamState::read(&mut connection, queue).await? else {
            self.give_back(connection);
            return Ok(QueueStatus::of(None));
        };
        let group = state.group();
        let ready = match state.ready(&group) {
            Some(ready) => ready,
            None => count_ready(&mut connection, queue, &group).await?,
        };
        let counters = self.count(&mut connection, (queue, &state, &group), Some(ready)).await?;
        self.give_back(connection);
        let shares_log = !state.groups.iter().map(|it| it.name.as_deref()).eq([Some(GROUP)]);
        Ok(QueueStatus { shares_log, ..QueueStatus::of(Some(counters)) })
    }

    async fn policy(&self, queue: &str) -> Result<Policy, BrokerError> {
        let mut connection = self.borrow().await?;
        let (settings, retry) = self.read_rules(&mut connection).await?;
        let state = StreamState::read(&mut connection, queue).await?;
        self.give_back(connection);
        let Some(state) = state else { return Ok(Policy::default()) };
        let trimming = lock(&self.shared.max_lengths).get(queue).map(|it| format!("MAXLEN {it}"));
        let trimming = trimming.or(state.is_trimmed().then(|| "a client's trimming".to_owned()));
        Ok(settings.policy(retry, Some(dead_stream(queue)), trimming))
    }

    fn client_names(&self, queue: &str) -> ClientNames {
        ClientNames { group: Some(GROUP.into()), dead_queue: Some(dead_stream(queue)) }
    }

    async fn dead_letters(&self, queue: &str) -> Result<Option<DeadLetterSource>, BrokerError> {
        Ok(Some(DeadLetterSource { queue: dead_stream(queue).into(), shared: false }))
    }
}

async fn count_ready(
    connection: &mut Connection,
    stream: &str,
    group: &Group,
) -> Result<u64, BrokerError> {
    let (mut after, mut count) = (group.last_delivered, 0);
    loop {
        let page = connection.entries_after(stream, after, PAGE).await?;
        let Some(last) = page.last() else { return Ok(count) };
        (after, count) = (last.id, count + page.len() as u64);
    }
}

#[async_trait]
impl Queues for RedisDriver {
    async fn inspector(&self) -> Result<&dyn Inspector, BrokerError> {
        Ok(self)
    }
}
