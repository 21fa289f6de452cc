//! The start of a connection: `INFO`, `CONNECT`, and a `PING` whose answer proves the login.

use bytes::BytesMut;
use serde_json::{Map, Value, json};

use super::wire::{self, Op, Verb};
use crate::broker::{
    BrokerError, Endpoint, pump,
    transport::{Stream, handshake_error},
};

/// A login with this user sends its password as a token.
const TOKEN_USER: &str = "token";
/// The subscription on which answers come.
pub const ANSWERS: &str = "0";

/// A connection that has logged in, and has subscribed to the answers under its inbox.
pub struct Connection {
    pub stream: Stream,
    pub input: BytesMut,
    pub inbox: String,
    info: Map<String, Value>,
}

/// The settings of a `CONNECT` that carry the endpoint's login.
pub fn credentials(endpoint: &Endpoint) -> Vec<(String, Value)> {
    let pairs = match (endpoint.user.as_deref(), endpoint.password.as_deref()) {
        (None | Some(TOKEN_USER), Some(token)) => vec![("auth_token", token)],
        (Some(user), Some(password)) => vec![("user", user), ("pass", password)],
        (_, None) => Vec::new(),
    };
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect()
}

impl Connection {
    pub async fn log_in(
        stream: Stream,
        endpoint: &Endpoint,
        name: &str,
    ) -> Result<Self, BrokerError> {
        let inbox = format!("_INBOX.{:x}", fastrand::u128(..));
        let mut it = Self { stream, input: BytesMut::new(), inbox, info: Map::new() };
        let greeting = it.next().await?;
        if greeting.verb != Verb::Info {
            return Err(BrokerError::Refused("the port did not greet as NATS does".into()));
        }
        it.info = greeting.settings().map_err(BrokerError::Refused)?;
        if it.says("tls_required") && endpoint.tls.is_none() {
            return Err(BrokerError::Refused("the server requires TLS; use tls://".into()));
        }
        let mut settings = Map::from_iter(credentials(endpoint));
        let version = env!("CARGO_PKG_VERSION");
        let usual = [
            ("name", json!(name)),
            ("lang", json!("rust")),
            ("version", json!(version)),
            ("protocol", json!(1)),
            ("verbose", json!(false)),
            ("pedantic", json!(false)),
            ("headers", json!(true)),
            ("no_responders", json!(true)),
        ];
        settings.extend(usual.map(|(name, value)| (name.to_owned(), value)));
        let (settings, inbox) = (Value::Object(settings), &it.inbox);
        it.send(format!("CONNECT {settings}\r\nSUB {inbox}.* {ANSWERS}\r\n").as_bytes()).await;
        it.ping().await?;
        Ok(it)
    }

    pub fn says(&self, setting: &str) -> bool {
        self.info.get(setting) == Some(&Value::Bool(true))
    }

    pub fn version(&self) -> &str {
        self.info.get("version").and_then(Value::as_str).unwrap_or_default()
    }

    /// The most bytes of a message, headers included.
    pub fn max_payload(&self) -> u64 {
        self.info.get("max_payload").and_then(Value::as_u64).unwrap_or(u64::MAX)
    }

    /// An error is left for the next read to find, behind the server's reason for hanging up.
    pub async fn send(&mut self, bytes: &[u8]) {
        let _ = pump::send(&mut self.stream, bytes).await;
    }

    /// Returns once the server has read all that was sent.
    pub async fn ping(&mut self) -> Result<(), BrokerError> {
        self.send(wire::PING).await;
        while self.next().await?.verb != Verb::Pong {}
        Ok(())
    }

    /// The server's next operation, unless that is its own ping or an error.
    pub async fn next(&mut self) -> Result<Op, BrokerError> {
        loop {
            match wire::cut(&mut self.input).map_err(BrokerError::Refused)? {
                Some(op) if op.verb == Verb::Ping => self.send(wire::PONG).await,
                Some(op) if op.verb == Verb::Err => return Err(error(op.complaint())),
                Some(op) => return Ok(op),
                None => {
                    let read = pump::fill(&mut self.stream, &mut self.input).await;
                    if read.map_err(|why| handshake_error(&why))? == 0 {
                        let why = "the server closed the connection";
                        return Err(BrokerError::Unreachable(why.into()));
                    }
                }
            }
        }
    }
}

fn error(words: &str) -> BrokerError {
    let may_pass = ["timeout", "stale", "maximum connections"];
    let why = format!("the server said: {words}");
    match may_pass.iter().any(|it| words.to_lowercase().contains(it)) {
        true => BrokerError::Unreachable(why),
        false => BrokerError::Refused(why),
    }
}
