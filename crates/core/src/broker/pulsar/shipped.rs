//! The shipped Pulsar, as a standalone server.

use anyhow::{Context, Error, Result};

use super::{PROTOCOL, management::Settings, policy::committed_policy};
use crate::{
    broker::shipped::{ADMIN_PORT, CLIENT_PORT, ConfigFiles, Node, Port, Shipped, text},
    model::policy::Policy,
};

pub static PULSAR: Shipped = Shipped {
    name: "pulsar",
    protocol: &PROTOCOL,
    folder: "pulsar",
    nodes: &[Node { service: "pulsar", name: "standalone" }],
    ports: &[
        Port { name: CLIENT_PORT, published: Some(6650) },
        Port { name: ADMIN_PORT, published: Some(8080) },
        Port { name: "BOOKIE_PORT", published: None },
    ],
    admin_path: Some("/"),
    replaceable: &["standalone.conf"],
    local_needs: "Java 17 and Maven",
    capabilities: || super::capabilities(&Settings::default()),
    blocks_producers: false,
    policy,
};

fn policy(files: &ConfigFiles) -> Result<Policy> {
    committed_policy(text(files, "standalone.conf")?).map_err(Error::msg).context("standalone.conf")
}
