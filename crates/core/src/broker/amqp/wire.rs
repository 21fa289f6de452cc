//! Logging in, and requests that wait for their answers.

use std::{io, time::Duration};

use amq_protocol::{
    frame::{AMQPFrame, gen_frame, parse_frame},
    protocol::{
        AMQPClass,
        channel::{self, AMQPMethod as Channel},
        connection::{self, AMQPMethod as Connection},
    },
    types::{AMQPValue, FieldTable},
};
use bytes::BytesMut;

use super::{
    framing::{Framing, PROTOCOL_HEADER},
    properties::{self, short},
    session::AmqpSession,
};
use crate::broker::{
    BrokerError, ConnectOptions, Endpoint, Link, ServerInfo,
    pump::{self, Greeted},
    transport::{Dialer, Stream, handshake_error},
};

/// RabbitMQ's reply code for a connection that an operator or a shutdown closed.
const CONNECTION_FORCED: u16 = 320;
/// Used where the broker sets no limit.
const FRAME_BYTES: u32 = 128 << 10;
/// The least that the protocol lets a broker ask for.
const MIN_FRAME_BYTES: u32 = 4096;
/// Without these the broker says nothing of a refused login, an alarm or a deleted queue.
const CAPABILITIES: [&str; 5] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "publisher_confirms",
];

/// Frames that wait to be written.
#[derive(Default)]
pub struct Output {
    pub bytes: BytesMut,
    /// The codec cannot write into `bytes`.
    scratch: Vec<u8>,
}

impl Output {
    pub fn frame(&mut self, frame: &AMQPFrame) -> Result<(), String> {
        let written = gen_frame(frame)(std::mem::take(&mut self.scratch).into());
        self.scratch = written.map_err(|why| format!("AMQP cannot carry this: {why}"))?.write;
        self.bytes.extend_from_slice(&self.scratch);
        self.scratch.clear();
        Ok(())
    }

    pub fn method(&mut self, channel: u16, method: AMQPClass) -> Result<(), String> {
        self.frame(&AMQPFrame::Method(channel, method))
    }
}

/// The method that a whole frame or message begins with, and its channel. `None` for a heart-beat.
pub fn method(whole: &[u8]) -> Result<Option<(u16, AMQPClass)>, String> {
    match parse_frame(whole) {
        Ok((_, AMQPFrame::Method(channel, method))) => Ok(Some((channel, method))),
        Ok((_, AMQPFrame::Heartbeat)) => Ok(None),
        _ => Err("the broker sent a malformed AMQP frame".into()),
    }
}

pub fn open_channel() -> AMQPClass {
    AMQPClass::Channel(Channel::Open(channel::Open {}))
}

pub struct Wire {
    connection: Greeted,
    framing: Framing,
    frame_bytes: u32,
}

impl Wire {
    pub async fn open(dialer: &Dialer, options: &ConnectOptions) -> Result<Self, BrokerError> {
        dialer.dial(options.via, |stream| Self::log_in(stream, dialer.endpoint(), options)).await
    }

    pub async fn log_in(
        stream: Stream,
        endpoint: &Endpoint,
        options: &ConnectOptions,
    ) -> Result<Self, BrokerError> {
        let (input, server) = Default::default();
        let connection = Greeted { stream, input, server, send_every: None, hear_every: None };
        let mut wire = Self { connection, framing: Framing::default(), frame_bytes: FRAME_BYTES };
        let foreign = || {
            BrokerError::Refused(format!(
                "{endpoint} does not speak AMQP 0-9-1; check the port, and whether it needs TLS"
            ))
        };
        wire.send(PROTOCOL_HEADER).await?;
        let start = match wire.hear().await {
            Ok(AMQPClass::Connection(Connection::Start(start))) => start,
            Err(why @ BrokerError::Unreachable(_)) if wire.connection.input.is_empty() => {
                return Err(why);
            }
            // A refused certificate is reported in place of the first frame.
            Err(why) if wire.connection.input.is_empty() && endpoint.tls.is_some() => {
                return Err(why);
            }
            _ => return Err(foreign()),
        };
        let Connection::Tune(tune) = wire.negotiate(start_ok(endpoint, options)).await? else {
            return Err(foreign());
        };
        let heartbeat = heartbeat_seconds(options.heartbeat, tune.heartbeat);
        if tune.frame_max != 0 {
            wire.frame_bytes = tune.frame_max.max(MIN_FRAME_BYTES);
        }
        let (channel_max, frame_max) = (tune.channel_max, wire.frame_bytes);
        let agreed = Connection::TuneOk(connection::TuneOk { channel_max, frame_max, heartbeat });
        wire.tell(0, AMQPClass::Connection(agreed)).await?;
        let virtual_host = short(vhost(endpoint)).map_err(BrokerError::Refused)?;
        let open = Connection::Open(connection::Open { virtual_host });
        let Connection::OpenOk(_) = wire.negotiate(open).await? else { return Err(foreign()) };

        let heartbeat = (heartbeat > 0).then(|| Duration::from_secs(heartbeat.into()));
        let words = ["product", "version"].map(|key| start.server_properties.inner().get(key));
        let product: Vec<_> = words.into_iter().flatten().map(properties::text).collect();
        wire.connection.server =
            ServerInfo { product: product.join(" "), protocol: "AMQP 0-9-1".into(), heartbeat };
        (wire.connection.send_every, wire.connection.hear_every) = (heartbeat, heartbeat);
        Ok(wire)
    }

    pub fn server(&self) -> &ServerInfo {
        &self.connection.server
    }

    pub fn into_link(self) -> Link {
        self.connection.into_link(|events| AmqpSession::new(self.frame_bytes, events))
    }

    /// Sends one request and waits for the answer, which may be the closing of the channel.
    pub async fn ask(
        &mut self,
        channel: u16,
        request: AMQPClass,
    ) -> Result<AMQPClass, BrokerError> {
        self.tell(channel, request).await?;
        self.hear().await
    }

    pub async fn tell(&mut self, channel: u16, method: AMQPClass) -> Result<(), BrokerError> {
        let mut output = Output::default();
        output.method(channel, method).map_err(BrokerError::Refused)?;
        self.send(&output.bytes).await
    }

    async fn negotiate(&mut self, request: Connection) -> Result<Connection, BrokerError> {
        match self.ask(0, AMQPClass::Connection(request)).await? {
            AMQPClass::Connection(answer) => Ok(answer),
            _ => Err(BrokerError::Refused("the broker answered the login out of turn".into())),
        }
    }

    async fn send(&mut self, bytes: &[u8]) -> Result<(), BrokerError> {
        pump::send(&mut self.connection.stream, bytes).await.map_err(|why| handshake_error(&why))
    }

    async fn hear(&mut self) -> Result<AMQPClass, BrokerError> {
        let Greeted { stream, input, .. } = &mut self.connection;
        loop {
            let Some(whole) = self.framing.next(input).map_err(BrokerError::Refused)? else {
                if pump::fill(stream, input).await.map_err(|why| handshake_error(&why))? == 0 {
                    return Err(handshake_error(&io::ErrorKind::UnexpectedEof.into()));
                }
                continue;
            };
            match method(&whole).map_err(BrokerError::Refused)?.map(|(_, method)| method) {
                Some(AMQPClass::Connection(Connection::Close(close))) => {
                    return Err(match close.reply_code {
                        CONNECTION_FORCED => BrokerError::Unreachable(close.reply_text.into()),
                        _ => BrokerError::Refused(close.reply_text.into()),
                    });
                }
                Some(AMQPClass::Connection(Connection::Blocked(_) | Connection::Unblocked(_)))
                | None => {}
                Some(method) => return Ok(method),
            }
        }
    }
}

/// The answer to the broker's greeting, with the endpoint's login.
pub fn logged_in(endpoint: &Endpoint, client_properties: FieldTable) -> Connection {
    let (user, password) = match &endpoint.user {
        Some(user) => (user.as_str(), endpoint.password.as_deref().unwrap_or_default()),
        None => ("guest", "guest"),
    };
    Connection::StartOk(connection::StartOk {
        client_properties,
        mechanism: "PLAIN".into(),
        response: format!("\0{user}\0{password}").into(),
        locale: "en_US".into(),
    })
}

fn start_ok(endpoint: &Endpoint, options: &ConnectOptions) -> Connection {
    let (mut capabilities, mut client_properties) = (FieldTable::default(), FieldTable::default());
    for name in CAPABILITIES {
        capabilities.insert(name.into(), AMQPValue::Boolean(true));
    }
    client_properties.insert("capabilities".into(), AMQPValue::FieldTable(capabilities));
    for (name, value) in [
        ("product", "ackcheck"),
        ("version", env!("CARGO_PKG_VERSION")),
        ("connection_name", &options.name),
    ] {
        client_properties.insert(name.into(), AMQPValue::LongString(value.into()));
    }
    logged_in(endpoint, client_properties)
}

/// The shorter of the two, in whole seconds. Only the client can turn them off.
fn heartbeat_seconds(wanted: Duration, offered: u16) -> u16 {
    let seconds = u16::try_from(wanted.as_secs().max(1)).unwrap_or(u16::MAX);
    match offered {
        _ if wanted.is_zero() => 0,
        0 => seconds,
        offered => seconds.min(offered),
    }
}

pub fn vhost(endpoint: &Endpoint) -> &str {
    endpoint.vhost.as_deref().unwrap_or("/")
}
