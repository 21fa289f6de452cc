//! A connection that has logged in, and asks one thing at a time.

use bytes::BytesMut;

use super::resp::{self, Framer, Value};
use crate::broker::{
    BrokerError::{self, Refused, Unreachable},
    Endpoint, ServerInfo,
    pump::{self, Greeted},
    tls,
    transport::{Stream, handshake_error},
};

/// A reply holds a whole batch of entries, and this is the most that Redis lets a client's be.
pub const MAX_REPLY_BYTES: usize = 1 << 30;
/// Errors that a server gives while it starts, is busy or is being promoted.
const PASSING: [&str; 4] = ["LOADING", "BUSY ", "MASTERDOWN", "ERR max number of clients"];

pub struct Connection {
    stream: Stream,
    input: BytesMut,
    framer: Framer,
    product: String,
}

/// The arguments of `AUTH`, if the endpoint has a login.
pub fn login(endpoint: &Endpoint) -> Option<[&str; 3]> {
    let (user, password) = (endpoint.user.as_deref(), endpoint.password.as_deref());
    user.or(password).map(|_| ["AUTH", user.unwrap_or("default"), password.unwrap_or_default()])
}

impl Connection {
    pub async fn log_in(
        stream: Stream,
        endpoint: &Endpoint,
        name: &str,
    ) -> Result<Self, BrokerError> {
        let (input, framer) = (BytesMut::new(), Framer::new(MAX_REPLY_BYTES));
        let mut connection = Self { stream, input, framer, product: String::new() };
        let name = name.replace(|c: char| !c.is_ascii_graphic(), "-");
        let mut hello = vec!["HELLO", "2"];
        hello.extend(login(endpoint).into_iter().flatten().chain(["SETNAME", &name]));
        let greeting = connection.ask(&hello).await.map_err(|why| match why {
            Refused(why) if why.contains("unknown command") => {
                Refused("the server is older than Redis 6.2, or is not Redis".into())
            }
            why if tls::is_certificate_refusal(&why) => why,
            Refused(why) => Refused(format!("the login was refused: {why}")),
            unreachable => unreachable,
        })?;
        let about = |key| greeting.get(key).text().unwrap_or("unknown");
        if let mode @ ("cluster" | "sentinel") = about("mode") {
            return Err(Refused(format!(
                "the server runs in {mode} mode, which is not supported; give the URL of a \
                 standalone primary"
            )));
        }
        connection.product = format!("{} {}", about("server"), about("version"));
        if let Some(database) = &endpoint.vhost {
            connection.ask(&["SELECT", database]).await?;
        }
        // A server that is still loading its data answers all of the above.
        connection.ask(&["PING"]).await?;
        Ok(connection)
    }

    /// The server's error is a refusal, unless it will pass.
    pub async fn ask(&mut self, command: &[&str]) -> Result<Value, BrokerError> {
        let replies = self.ask_all(&[command.to_vec()]).await?;
        replies.into_iter().next().map_or(Ok(Value::Null), accepted)
    }

    /// The same, with `None` for an error that has one of these phrases.
    pub async fn ask_unless(
        &mut self,
        command: &[&str],
        expected: &[&str],
    ) -> Result<Option<Value>, BrokerError> {
        match self.ask(command).await {
            Err(Refused(why)) if expected.iter().any(|it| why.contains(it)) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Writes the commands together. The server's errors are among the replies.
    pub async fn ask_all(&mut self, commands: &[Vec<&str>]) -> Result<Vec<Value>, BrokerError> {
        let mut bytes = BytesMut::new();
        commands.iter().for_each(|command| resp::write(&mut bytes, command));
        pump::send(&mut self.stream, &bytes).await.map_err(|why| self.broke(&why))?;
        let unreadable = |why| Refused(format!("the server does not speak RESP: {why}"));
        let mut replies = Vec::new();
        while replies.len() < commands.len() {
            if let Some(frame) = self.framer.cut(&mut self.input).map_err(unreadable)? {
                replies.push(frame.parse().map_err(unreadable)?);
                continue;
            }
            let read = pump::fill(&mut self.stream, &mut self.input).await;
            if read.map_err(|why| self.broke(&why))? == 0 {
                return Err(Unreachable("the broker closed the connection".into()));
            }
        }
        Ok(replies)
    }

    fn broke(&self, error: &std::io::Error) -> BrokerError {
        match self.product.is_empty() {
            true => handshake_error(error),
            false => Unreachable(format!("the connection broke: {error}")),
        }
    }

    /// Redis has no heart-beat, so a link pings it.
    pub fn greeted(self, heartbeat: std::time::Duration) -> Greeted {
        let heartbeat = Some(heartbeat).filter(|it| !it.is_zero());
        Greeted {
            stream: self.stream,
            input: self.input,
            server: ServerInfo { product: self.product, protocol: "RESP2".into(), heartbeat },
            send_every: heartbeat,
            hear_every: heartbeat,
        }
    }
}

pub fn accepted(reply: Value) -> Result<Value, BrokerError> {
    match reply {
        Value::Error(why) if PASSING.iter().any(|it| why.starts_with(it)) => Err(Unreachable(why)),
        Value::Error(why) => Err(Refused(why)),
        reply => Ok(reply),
    }
}
