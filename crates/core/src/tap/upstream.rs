//! The tap's connections to the broker, and whether the broker takes any.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use tokio::{sync::watch, time::sleep};

use crate::broker::{
    BrokerError, Endpoint,
    transport::{Dialer, Stream, connect_tcp},
};

const PROBE_INTERVAL: Duration = Duration::from_millis(100);

/// A frozen node accepts TCP, and only the client can tell. Connections therefore take a
/// cluster's nodes in turn, so that a client which tries again reaches another.
pub struct Upstream {
    dialer: Dialer,
    nodes: Vec<(String, u16)>,
    turn: AtomicUsize,
    absence: watch::Sender<Absence>,
}

/// The reasons to believe that the broker is not listening.
#[derive(Default, PartialEq)]
struct Absence {
    outages: usize,
    last_dial_failed: bool,
}

/// A time in which a fault keeps the broker down. It ends when this is dropped.
///
/// A dial could not tell: the first would come too late for its client, and Docker's proxy accepts
/// connections for a broker that is still starting.
#[must_use = "dropping it ends the outage"]
pub struct Outage(watch::Sender<Absence>);

impl Drop for Outage {
    fn drop(&mut self) {
        self.0.send_modify(|absence| absence.outages -= 1);
    }
}

impl Upstream {
    pub fn new(endpoint: &Endpoint) -> Self {
        let first = (endpoint.host.clone(), endpoint.port);
        let nodes = [first].into_iter().chain(endpoint.failover.clone()).collect();
        Self {
            dialer: Dialer::new(endpoint),
            nodes,
            turn: AtomicUsize::new(0),
            absence: <_>::default(),
        }
    }

    pub fn outage(&self) -> Outage {
        self.absence.send_modify(|absence| absence.outages += 1);
        Outage(self.absence.clone())
    }

    /// Returns once the broker is known not to listen.
    pub async fn gone(&self) {
        let _ = self.absence.subscribe().wait_for(|it| *it != Absence::default()).await;
    }

    /// Returns once it listens again.
    pub async fn back(&self) {
        loop {
            let _ = self.absence.subscribe().wait_for(|it| it.outages == 0).await;
            if !self.absence.borrow().last_dial_failed {
                return;
            }
            if self.dial().await.is_err() {
                sleep(PROBE_INTERVAL).await;
            }
        }
    }

    /// Dropping the stream resets it.
    pub async fn dial(&self) -> Result<Stream, BrokerError> {
        let mut untried = self.nodes.len();
        loop {
            let (host, port) =
                &self.nodes[self.turn.fetch_add(1, Ordering::Relaxed) % self.nodes.len()];
            untried -= 1;
            match self.dial_node(host, *port).await {
                Err(BrokerError::Unreachable(_)) if untried > 0 => {}
                outcome => {
                    let failed = matches!(outcome, Err(BrokerError::Unreachable(_)));
                    self.absence.send_modify(|absence| absence.last_dial_failed = failed);
                    return outcome;
                }
            }
        }
    }

    async fn dial_node(&self, host: &str, port: u16) -> Result<Stream, BrokerError> {
        let tcp = connect_tcp(&self.dialer.resolve(host, port).await?).await?;
        tcp.set_zero_linger().map_err(|why| BrokerError::Unreachable(why.to_string()))?;
        Ok(self.dialer.secure(host, tcp).await?.0)
    }
}
