//! A port of the tap's for each node that a broker tells its clients of.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tokio_util::task::AbortOnDropHandle;

use super::{Interface, Shared, accept, upstream::Upstream};
use crate::{broker::Endpoint, sync::lock};

const MOST_NODES: usize = 512;

/// The port that leads to one node, and the task that serves it.
type Detour = (u16, AbortOnDropHandle<()>);

/// Dropping it closes those ports, and cuts their connections.
pub struct Detours {
    endpoint: Endpoint,
    interface: Interface,
    own_port: u16,
    /// The tap's host, as its client knows it.
    pub host: Mutex<String>,
    ports: Mutex<HashMap<(String, u16), Detour>>,
}

impl Detours {
    pub fn new(endpoint: &Endpoint, on: &Interface, own_port: u16) -> Self {
        let host = Mutex::new(on.address.to_string());
        Self {
            endpoint: endpoint.clone(),
            interface: on.clone(),
            own_port,
            host,
            ports: Mutex::default(),
        }
    }

    /// The tap's address that leads to this node. It is listening by the time that this returns.
    pub fn to(&self, shared: &Arc<Shared>, host: &str, port: u16) -> Result<(String, u16), String> {
        let (endpoint, mut ports) = (&self.endpoint, lock(&self.ports));
        let at = |port| Ok((lock(&self.host).clone(), port));
        if endpoint.failover.is_empty() && (&*endpoint.host, endpoint.port) == (host, port) {
            return at(self.own_port);
        }
        if let Some((known, _)) = ports.get(&(host.to_owned(), port)) {
            return at(*known);
        }
        if ports.len() == MOST_NODES {
            return Err(format!("the broker names more than {MOST_NODES} nodes"));
        }
        let (reserved, listener) = self.interface.listen().map_err(|why| format!("{why:#}"))?;
        let number = reserved.address.port();
        let node =
            Endpoint { host: host.to_owned(), port, failover: Vec::new(), ..endpoint.clone() };
        let accepting = accept(reserved, listener, shared.clone(), Arc::new(Upstream::new(&node)));
        ports.insert((node.host, port), (number, AbortOnDropHandle::new(tokio::spawn(accepting))));
        at(number)
    }
}
