//! The brokers that ackcheck can start: all that `host` needs to know about each.

use std::{collections::BTreeMap, sync::LazyLock};

use anyhow::{Context, Result};

use super::{Capabilities, Endpoint, PROTOCOLS, Protocol, protocol::either};
use crate::model::policy::Policy;

/// The first is the default.
pub static ALL: LazyLock<Vec<&Shipped>> =
    LazyLock::new(|| PROTOCOLS.iter().flat_map(|protocol| protocol.shipped).copied().collect());

/// The login of every shipped broker. They listen on loopback only.
pub const USER: &str = "ackcheck";
pub const PASSWORD: &str = "ackcheck-local";

/// The port that clients use, and that of the management API.
pub const CLIENT_PORT: &str = "PORT";
pub const ADMIN_PORT: &str = "ADMIN_PORT";
/// A broker that has this port takes its login there, and none on [`CLIENT_PORT`].
pub const LOGIN_PORT: &str = "LOGIN_PORT";

/// A configuration folder: contents by relative path.
pub type ConfigFiles = BTreeMap<String, Vec<u8>>;

/// A broker that ackcheck can start.
pub struct Shipped {
    pub name: &'static str,
    pub protocol: &'static Protocol,
    /// Its folder in `broker-config/` and in `compose/`.
    pub folder: &'static str,
    /// More than one makes a cluster, which runs only under Docker.
    pub nodes: &'static [Node],
    pub ports: &'static [Port],
    /// The path of the management API on [`ADMIN_PORT`].
    pub admin_path: Option<&'static str>,
    /// The files that a user's single file may stand in for, told apart by their extension.
    pub replaceable: &'static [&'static str],
    /// What to install for the local runtime, to follow the word "install".
    pub local_needs: &'static str,
    /// What its driver will declare, so that a scenario can be refused with no broker running.
    pub capabilities: fn() -> Capabilities,
    /// Its driver has a [`Throttle`](super::Throttle), or else its folder has `alarm.sh`.
    pub blocks_producers: bool,
    /// Reads the policy from a configuration, and refuses one that could not be started.
    pub policy: fn(&ConfigFiles) -> Result<Policy>,
}

pub struct Node {
    /// Its service in `compose/compose.yaml`.
    pub service: &'static str,
    /// What the broker calls it, as in the name of a queue's leader.
    pub name: &'static str,
}

pub struct Port {
    /// The start script reads `BROKER_<name>`, and compose `ACKCHECK_<service>_<name>`.
    pub name: &'static str,
    /// The port inside the container, if compose publishes it.
    pub published: Option<u16>,
}

pub fn find(name: &str) -> Result<&'static Shipped, String> {
    ALL.iter().copied().find(|broker| broker.name == name).ok_or_else(|| {
        // Not quoted, since it may hold a password.
        if name.contains(['@', '/']) {
            return "a URL stands where a shipped broker's name should; `run` takes it as --url"
                .to_owned();
        }
        let names: Vec<&str> = ALL.iter().map(|broker| broker.name).collect();
        format!("no broker is called {name:?}; the shipped ones are {}", names.join(", "))
    })
}

/// Their names, as a phrase.
pub fn names() -> String {
    either(ALL.iter().map(|broker| broker.name.to_owned()))
}

/// Whether the endpoint has the address and the user of a shipped broker.
pub fn may_be_at(endpoint: &Endpoint) -> bool {
    matches!(&*endpoint.host, "127.0.0.1" | "localhost") && endpoint.user.as_deref() == Some(USER)
}

impl Shipped {
    pub fn is_cluster(&self) -> bool {
        self.nodes.len() > 1
    }

    /// `client_ports` has one port for each node.
    pub fn endpoint(&self, client_ports: &[u16], admin_port: Option<u16>) -> Endpoint {
        const HOST: &str = "127.0.0.1";
        let admin_url = admin_port.zip(self.admin_path);
        let takes_login = self.ports.iter().all(|port| port.name != LOGIN_PORT);
        Endpoint {
            protocol: self.protocol,
            host: HOST.to_owned(),
            port: client_ports[0],
            failover: client_ports[1..].iter().map(|&port| (HOST.to_owned(), port)).collect(),
            user: takes_login.then(|| USER.to_owned()),
            password: takes_login.then(|| PASSWORD.to_owned()),
            vhost: None,
            tls: None,
            admin_url: admin_url
                .and_then(|(port, path)| format!("http://{HOST}:{port}{path}").parse().ok()),
        }
    }
}

pub(super) fn text<'a>(files: &'a ConfigFiles, name: &str) -> Result<&'a str> {
    let bytes = files.get(name).with_context(|| format!("{name} is missing"))?;
    str::from_utf8(bytes).with_context(|| format!("{name} is not UTF-8"))
}
