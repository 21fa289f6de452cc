//! Reaching a broker: name, TCP, TLS. The steps are separate so that each can be timed.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures_util::future::BoxFuture;
use rustls::ClientConfig;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    net::TcpStream,
};

use super::{BrokerError, Endpoint, tls};

/// How long a silent node keeps the other nodes of its cluster from being tried.
const NODE_PATIENCE: Duration = Duration::from_secs(5);
/// A broker that would greet in plain text, and has not after this long, may expect TLS at once.
const GREETING_PATIENCE: Duration = Duration::from_secs(2);
const MAX_GREETING_BYTES: u64 = 64 << 10;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Duplex for T {}

/// A connection, with or without TLS. Writes must be flushed.
pub type Stream = Box<dyn Duplex>;

/// Turns a host and port into addresses.
pub type Resolver = fn(String, u16) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>>;

pub fn system_resolver(host: String, port: u16) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
    Box::pin(async move { Ok(tokio::net::lookup_host((host, port)).await?.collect()) })
}

/// Opens connections to one endpoint, starting with the node that last answered.
pub struct Dialer {
    endpoint: Endpoint,
    resolver: Resolver,
    node: AtomicUsize,
    /// Read on first use, and once: loading the system's roots is slow.
    tls: OnceLock<Result<Arc<ClientConfig>, BrokerError>>,
    /// TLS has succeeded with no greeting before it.
    skips_greeting: AtomicBool,
}

impl Dialer {
    pub fn new(endpoint: &Endpoint) -> Self {
        Self::with_resolver(endpoint, system_resolver)
    }

    pub fn with_resolver(endpoint: &Endpoint, resolver: Resolver) -> Self {
        let endpoint = endpoint.clone();
        let (node, tls, skips_greeting) = Default::default();
        Self { endpoint, resolver, node, tls, skips_greeting }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// The host and port that last answered, or that will be tried next.
    pub fn node(&self) -> (&str, u16) {
        match self.node.load(Ordering::Relaxed).checked_sub(1) {
            None => (&self.endpoint.host, self.endpoint.port),
            Some(index) => (&self.endpoint.failover[index].0, self.endpoint.failover[index].1),
        }
    }

    /// Connects, to `via` in plain text if it is given, and runs the protocol's handshake.
    ///
    /// A frozen broker accepts TCP, so a node has answered only once `handshake` succeeds.
    pub async fn dial<T, F>(
        &self,
        via: Option<SocketAddr>,
        handshake: impl Fn(Stream) -> F,
    ) -> Result<T, BrokerError>
    where
        F: Future<Output = Result<T, BrokerError>>,
    {
        if let Some(address) = via {
            return handshake(Box::new(connect_tcp(&[address]).await?)).await;
        }
        let nodes = self.endpoint.failover.len() + 1;
        if nodes == 1 {
            return handshake(self.open(&self.endpoint.host, self.endpoint.port).await?).await;
        }
        let mut failures = Vec::new();
        let first = self.node.load(Ordering::Relaxed);
        for index in (first..first + nodes).map(|index| index % nodes) {
            self.node.store(index, Ordering::Relaxed);
            let (host, port) = self.node();
            // Moved on beforehand, so that a caller who gives up tries another node next time.
            self.node.store((index + 1) % nodes, Ordering::Relaxed);
            let attempt = async { handshake(self.open(host, port).await?).await };
            match tokio::time::timeout(NODE_PATIENCE, attempt).await {
                Err(_) => failures.push(format!("{host}:{port} did not answer")),
                Ok(Err(BrokerError::Unreachable(why))) => failures.push(why),
                Ok(answer) => {
                    self.node.store(index, Ordering::Relaxed);
                    return answer;
                }
            }
        }
        Err(BrokerError::Unreachable(failures.join("; ")))
    }

    /// All three steps, to one node.
    pub async fn open(&self, host: &str, port: u16) -> Result<Stream, BrokerError> {
        let tcp = connect_tcp(&self.resolve(host, port).await?).await?;
        Ok(self.secure(host, tcp).await?.0)
    }

    pub async fn resolve(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, BrokerError> {
        let unknown = |why: String| {
            BrokerError::Unreachable(format!("the name {host} could not be resolved: {why}"))
        };
        match (self.resolver)(host.to_owned(), port).await {
            Ok(addresses) if addresses.is_empty() => Err(unknown("it has no address".into())),
            found => found.map_err(|why| unknown(why.to_string())),
        }
    }

    /// Starts TLS if the endpoint asks for it.
    pub async fn secure(
        &self,
        host: &str,
        mut tcp: TcpStream,
    ) -> Result<(Stream, Option<tls::Negotiated>), BrokerError> {
        let Some(files) = &self.endpoint.tls else { return Ok((Box::new(tcp), None)) };
        let config = self.tls.get_or_init(|| tls::config(files).map(Arc::new)).clone()?;
        let may_greet = self.endpoint.protocol.greets_before_tls
            && !self.skips_greeting.load(Ordering::Relaxed);
        let greeting = if may_greet { greeting(&mut tcp).await? } else { Vec::new() };
        let (stream, session) = match tls::handshake(config, host, tcp).await {
            // It was only slow, and its greeting was taken for TLS.
            Err(why) if may_greet && greeting.is_empty() && tls::is_plain_text(&why) => {
                return Err(BrokerError::Unreachable("the broker's greeting came late".into()));
            }
            outcome => outcome?,
        };
        if greeting.is_empty() {
            self.skips_greeting.store(true, Ordering::Relaxed);
            return Ok((Box::new(stream), Some(session)));
        }
        let (reader, writer) = tokio::io::split(stream);
        let replayed = tokio::io::join(io::Cursor::new(greeting).chain(reader), writer);
        Ok((Box::new(replayed), Some(session)))
    }
}

/// The line that a broker sends before TLS, or nothing if it stays silent.
async fn greeting(tcp: &mut TcpStream) -> Result<Vec<u8>, BrokerError> {
    let mut line = Vec::new();
    if tokio::time::timeout(GREETING_PATIENCE, tcp.peek(&mut [0])).await.is_ok() {
        let mut bounded = tcp.take(MAX_GREETING_BYTES);
        while !line.contains(&b'\n') {
            if bounded.read_buf(&mut line).await.map_err(|why| handshake_error(&why))? == 0 {
                return Err(BrokerError::Unreachable("the broker sent no whole greeting".into()));
            }
        }
    }
    Ok(line)
}

/// Connects to the first address that accepts.
pub async fn connect_tcp(addresses: &[SocketAddr]) -> Result<TcpStream, BrokerError> {
    let connected = TcpStream::connect(addresses).await;
    connected.and_then(|tcp| tcp.set_nodelay(true).map(|()| tcp)).map_err(|why| {
        let tried: Vec<String> = addresses.iter().map(SocketAddr::to_string).collect();
        BrokerError::Unreachable(format!("could not connect to {}: {why}", tried.join(" or ")))
    })
}

/// Explains an I/O error in a protocol's handshake. Under TLS 1.3 that is where a client first
/// hears that its certificate was refused.
pub fn handshake_error(error: &io::Error) -> BrokerError {
    tls::refusal(error).unwrap_or_else(|| {
        BrokerError::Unreachable(format!("the connection broke during the handshake: {error}"))
    })
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    async fn greeting(mut stream: Stream) -> Result<u8, BrokerError> {
        stream.read_u8().await.map_err(|why| handshake_error(&why))
    }

    /// Greets each client with one byte, or hangs up on it.
    async fn node(byte: Option<u8>) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                socket.write_all(byte.as_slice()).await.unwrap();
            }
        });
        port
    }

    #[tokio::test]
    async fn the_node_that_answered_is_tried_first() {
        let (silent, second, third) = (node(None).await, node(Some(2)).await, node(Some(3)).await);
        let mut endpoint = Endpoint::parse(&format!("amqp://127.0.0.1:{silent}")).unwrap();
        endpoint.failover = vec![("127.0.0.1".into(), second), ("127.0.0.1".into(), third)];
        let dialer = Dialer::new(&endpoint);
        for _ in 0..2 {
            assert_eq!(dialer.dial(None, greeting).await, Ok(2));
            assert_eq!(dialer.node().1, second);
        }
        assert_eq!(dialer.dial(Some(([127, 0, 0, 1], third).into()), greeting).await, Ok(3));
    }

    #[tokio::test]
    async fn an_unknown_name_is_named() {
        let nobody: Resolver = |_, _| Box::pin(async { Err(io::Error::other("no such host")) });
        let dialer = Dialer::with_resolver(&Endpoint::parse("stomp://typo").unwrap(), nobody);
        let why = dialer.dial(None, greeting).await.unwrap_err().to_string();
        assert_eq!(why, "the name typo could not be resolved: no such host");
    }
}
