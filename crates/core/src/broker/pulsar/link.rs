//! Logging in, and requests that wait for their answers.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use super::{
    Rules, frame,
    proto::{self, Connected, Op},
    session::PulsarSession,
};
use crate::broker::{
    BrokerError, ConnectOptions, Endpoint, Link, ServerInfo,
    pump::{self, Greeted},
    transport::{Stream, handshake_error},
};

/// This user's password is a JWT. Any other logs in with `basic`.
pub const TOKEN_USER: &str = "token";
const DEFAULT_MAX_MESSAGE_BYTES: i32 = 5 << 20;
pub const SOLE_CONSUMER: u64 = 1;

/// A connection that has logged in.
pub struct Wire {
    stream: Stream,
    input: BytesMut,
    greeting: Connected,
}

/// The method and the data with which to log in.
pub fn credentials(endpoint: &Endpoint) -> Option<(String, Vec<u8>)> {
    let password = endpoint.password.as_deref().unwrap_or_default();
    endpoint.user.as_deref().map(|user| match user {
        TOKEN_USER => ("token".to_owned(), password.into()),
        _ => ("basic".to_owned(), format!("{user}:{password}").into_bytes()),
    })
}

impl Wire {
    pub async fn log_in(stream: Stream, endpoint: &Endpoint) -> Result<Self, BrokerError> {
        let (auth_method, auth_data) = credentials(endpoint).unzip();
        let connect = proto::Connect {
            client_version: concat!("ackcheck-", env!("CARGO_PKG_VERSION")).into(),
            protocol_version: Some(proto::PROTOCOL_VERSION),
            auth_method,
            auth_data,
        };
        let mut wire = Self { stream, input: BytesMut::new(), greeting: Connected::default() };
        match wire.ask(Op::Connect(connect)).await? {
            Op::Connected(it) if it.protocol_version() < proto::PROTOCOL_VERSION => {
                Err(BrokerError::Refused("ack receipts need Pulsar 2.8 or later".into()))
            }
            Op::Connected(greeting) => Ok(Self { greeting, ..wire }),
            _ => Err(BrokerError::Refused("the reply to CONNECT is not Pulsar's".into())),
        }
    }

    /// Sends one request and waits for the answer.
    pub async fn ask(&mut self, request: Op) -> Result<Op, BrokerError> {
        self.tell(request).await?;
        Ok(self.hear().await?.0)
    }

    /// Asking makes the topic on a broker that partitions new topics, as for any other client.
    pub async fn count_partitions(&mut self, topic: String) -> Result<u32, BrokerError> {
        match self.ask(Op::CountPartitions(proto::Lookup { topic, request_id: 0 })).await? {
            Op::PartitionsCounted(reply) => match reply.code {
                Some(code) => Err(error(code, reply.message())),
                None => Ok(reply.partitions()),
            },
            _ => Err(BrokerError::Unreachable("the broker answered out of turn".into())),
        }
    }

    /// Makes the connection's one consumer, which has no permits yet.
    pub async fn subscribe(&mut self, settings: proto::Subscribe) -> Result<(), BrokerError> {
        let topic = settings.topic.clone();
        self.ask(Op::Lookup(proto::Lookup { topic, request_id: 1 })).await?;
        let subscribe = proto::Subscribe { consumer_id: SOLE_CONSUMER, request_id: 2, ..settings };
        self.ask(Op::Subscribe(subscribe)).await.map(drop)
    }

    /// Ends that consumer with this command, and waits until it has gone.
    pub async fn leave(&mut self, how: fn(proto::Close) -> Op) -> Result<(), BrokerError> {
        self.tell(how(proto::Close { id: SOLE_CONSUMER, request_id: 3 })).await?;
        while !matches!(self.hear().await?.0, Op::Success(_)) {}
        Ok(())
    }

    pub async fn tell(&mut self, op: Op) -> Result<(), BrokerError> {
        let mut out = BytesMut::new();
        frame::put(&mut out, op);
        pump::send(&mut self.stream, &out).await.map_err(|why| handshake_error(&why))
    }

    /// The next command that says anything, with its entry.
    pub async fn hear(&mut self) -> Result<(Op, Bytes), BrokerError> {
        let broken = |why| handshake_error(&why);
        loop {
            let Some(frame) = frame::take(&mut self.input).map_err(BrokerError::Refused)? else {
                if pump::fill(&mut self.stream, &mut self.input).await.map_err(broken)? == 0 {
                    return Err(broken(std::io::ErrorKind::UnexpectedEof.into()));
                }
                continue;
            };
            match frame.op {
                Some(Op::Failure(failure)) => return Err(error(failure.code, &failure.message)),
                Some(Op::Ping(())) => self.tell(Op::Pong(())).await?,
                Some(op) => return Ok((op, frame.entry)),
                None => {}
            }
        }
    }

    pub fn into_link(self, rules: Arc<Rules>, options: &ConnectOptions) -> Link {
        let heartbeat = Some(options.heartbeat).filter(|interval| !interval.is_zero());
        let server = ServerInfo {
            product: self.greeting.server_version.replace("Pulsar Server", "Pulsar "),
            protocol: format!("Pulsar protocol {}", self.greeting.protocol_version()),
            heartbeat,
        };
        let limit = self.greeting.max_message_bytes.unwrap_or(DEFAULT_MAX_MESSAGE_BYTES) as usize;
        let Self { stream, input, .. } = self;
        Greeted { stream, input, server, send_every: heartbeat, hear_every: heartbeat }
            .into_link(|events| PulsarSession::new(rules, options, limit, events))
    }
}

fn error(code: i32, message: &str) -> BrokerError {
    let why = format!("the broker answered: {message}");
    if proto::is_transient(code) {
        BrokerError::Unreachable(why)
    } else {
        BrokerError::Refused(why)
    }
}
