//! A port of the tap's for each node that a broker tells its clients of.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use tokio_util::task::AbortOnDropHandle;

use super::{Shared, accept, port::Port, upstream::Upstream};
use crate::{broker::Endpoint, sync::lock};

const MOST_NODES: usize = 512;

/// The port that leads to one node, and the task that serves it.
type Detour = (u16, AbortOnDropHandle<()>);

/// Dropping it closes those ports, and cuts their connections.
pub struct Detours {
    endpoint: Endpoint,
    own: SocketAddr,
    /// The tap's host, as its client knows it.
    pub host: Mutex<String>,
    ports: Mutex<HashMap<(String, u16), Detour>>,
}

impl Detours {
    pub fn new(endpoint: &Endpoint, own: SocketAddr) -> Self {
        let host = Mutex::new(own.ip().to_string());
        Self { endpoint: endpoint.clone(), own, host, ports: Mutex::default() }
    }

    /// The tap's address that leads to this node. It is listening by the time that this returns.
    pub fn to(&self, shared: &Arc<Shared>, host: &str, port: u16) -> Result<(String, u16), String> {
        let (endpoint, mut ports) = (&self.endpoint, lock(&self.ports));
        let at = |port| Ok((lock(&self.host).clone(), port));
        if endpoint.failover.is_empty() && (&*endpoint.host, endpoint.port) == (host, port) {
            return at(self.own.port());
        }
        if let Some((known, _)) = ports.get(&(host.to_owned(), port)) {
            return at(*known);
        }
        if ports.len() == MOST_NODES {
            return Err(format!("the broker names more than {MOST_NODES} nodes"));
        }
        let cannot_listen = |why| format!("cannot listen on {}: {why}", self.own.ip());
        let reserved = Port::reserve(self.own.ip()).map_err(cannot_listen)?;
        let (number, listener) =
            (reserved.address.port(), reserved.listen().map_err(cannot_listen)?);
        let node =
            Endpoint { host: host.to_owned(), port, failover: Vec::new(), ..endpoint.clone() };
        let accepting = accept(reserved, listener, shared.clone(), Arc::new(Upstream::new(&node)));
        ports.insert((node.host, port), (number, AbortOnDropHandle::new(tokio::spawn(accepting))));
        at(number)
    }
}
