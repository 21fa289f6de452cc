//! A TCP proxy between a worker and something that it depends on, such as a database or a cache.
//!
//! A **turn** is a request and its answer. It needs no decoder: a turn begins when the client
//! speaks, and is answered when the server does. Only PostgreSQL is framed, for exact turns.

mod connection;
mod conversation;
mod postgres;
#[cfg(test)]
mod tests;

use std::{io, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use tokio::{
    net::{TcpStream, UnixStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::{either::Either, task::AbortOnDropHandle};

use super::{Interface, Listener, Port};

const DIAL_PATIENCE: Duration = Duration::from_secs(10);
/// The pause between looks at a dependency that is down.
const RETRY: Duration = Duration::from_millis(20);

/// Where a dependency really listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Upstream {
    Tcp(String, u16),
    Unix(PathBuf),
}

type Server = Either<TcpStream, UnixStream>;

impl Upstream {
    async fn dial(&self) -> io::Result<Server> {
        let dialing = async {
            match self {
                Self::Tcp(host, port) => {
                    let stream = TcpStream::connect((host.as_str(), *port)).await?;
                    stream.set_nodelay(true).map(|()| Either::Left(stream))
                }
                Self::Unix(path) => UnixStream::connect(path).await.map(Either::Right),
            }
        };
        timeout(DIAL_PATIENCE, dialing).await?
    }
}

/// A request that has yet to be forwarded.
pub struct Turn<'a> {
    /// Such as `INSERT INTO processed`, `SET` or `POST`, and empty if unknown. Never a value.
    pub label: &'a str,
    /// As much of it as has arrived. It holds the user's values.
    pub request: &'a [u8],
    /// The client's end of the connection.
    pub peer: SocketAddr,
    /// True for a PostgreSQL statement, unless it only controls a transaction: no real server
    /// answers `BEGIN` or `ROLLBACK` with a data error.
    pub can_be_refused: bool,
}

/// What becomes of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TurnFate {
    /// It is forwarded, and this ticket is given to [`TurnObserver::after`].
    Pass(u64),
    /// Both sides are reset, and it is never forwarded.
    Cut,
    /// The real server answers with a data error. A turn that cannot be refused is cut.
    Refuse,
}

/// Decides each turn's fate. Either future is dropped unfinished if the connection ends first.
#[async_trait]
pub trait TurnObserver: Send + Sync {
    /// Awaited before the request is forwarded, which it never is if the client hangs up meanwhile.
    async fn before(&self, turn: Turn<'_>) -> TurnFate;

    /// Awaited when the answer begins, if one does, before it is passed on. `false` cuts the
    /// connection.
    async fn after(&self, ticket: u64) -> bool;
}

/// Carries connections to one dependency. Dropping it cuts them.
pub struct DependencyTap {
    address: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

impl DependencyTap {
    pub fn start(on: &Interface, to: Upstream, observer: Arc<dyn TurnObserver>) -> Result<Self> {
        let (port, listener) = on.listen()?;
        let address = port.address;
        let task = tokio::spawn(serve(port, listener, to, observer));
        Ok(Self { address, _task: AbortOnDropHandle::new(task) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

/// Stops listening while the dependency is down, so that a client is refused as it would be.
async fn serve(port: Port, mut listener: Listener, to: Upstream, seer: Arc<dyn TurnObserver>) {
    // Each task says whether it reached the dependency. The first does nothing else.
    let (mut connections, first) = (JoinSet::new(), to.clone());
    connections.spawn(async move { first.dial().await.is_ok() });
    loop {
        tokio::select! {
            (client, peer) = listener.accept() => {
                connections.spawn(connection::carry(client, peer, to.clone(), seer.clone()));
            }
            Some(reached) = connections.join_next() => {
                if matches!(reached, Ok(false)) && to.dial().await.is_err() {
                    drop(listener);
                    listener = listen_once_up(&port, &to).await;
                }
            }
        }
    }
}

async fn listen_once_up(port: &Port, to: &Upstream) -> Listener {
    loop {
        sleep(RETRY).await;
        if let Ok(listener) = to.dial().await.and_then(|_| port.listen()) {
            return listener;
        }
    }
}
