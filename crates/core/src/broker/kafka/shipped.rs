//! The shipped Kafka, in KRaft mode, alone and as a cluster.

use anyhow::{Error, Result};

use super::{PROTOCOL, driver::capabilities, policy::committed};
use crate::{
    broker::shipped::{CLIENT_PORT, ConfigFiles, LOGIN_PORT, Node, Port, Shipped, text},
    model::policy::Policy,
};

pub static KAFKA: Shipped = Shipped {
    name: "kafka",
    protocol: &PROTOCOL,
    folder: "kafka",
    nodes: &[Node { service: "kafka", name: "1" }],
    ports: &[
        Port { name: CLIENT_PORT, published: Some(9092) },
        Port { name: LOGIN_PORT, published: Some(9094) },
        Port { name: "PEER_PORT", published: None },
        Port { name: "CONTROLLER_PORT", published: None },
    ],
    admin_path: None,
    replaceable: &["server.properties"],
    local_needs: "Java 17 and Maven",
    capabilities,
    blocks_producers: false,
    policy: |files| policy(files, &["server.properties"]),
};

pub static CLUSTER: Shipped = Shipped {
    name: "kafka-cluster",
    nodes: &[
        Node { service: "kafka-1", name: "1" },
        Node { service: "kafka-2", name: "2" },
        Node { service: "kafka-3", name: "3" },
    ],
    replaceable: &["cluster.properties"],
    policy: |files| policy(files, &["server.properties", "cluster.properties"]),
    ..KAFKA
};

/// The start script joins the files in this order.
fn policy(files: &ConfigFiles, names: &[&str]) -> Result<Policy> {
    let texts: Vec<&str> = names.iter().map(|name| text(files, name)).collect::<Result<_>>()?;
    committed(&texts.join("\n")).map_err(|why| Error::msg(why).context(names.join(" or ")))
}
