//! Drivers translate between one protocol and the roles of a [`Driver`].
//!
//! Deadlines, reconnects, pacing and recording are written once, above them. Nothing outside
//! this module branches on the kind of broker: it asks for [`Capabilities`] or for a role.

pub mod admin;
pub mod amqp;
mod audit;
mod burst;
mod capabilities;
mod catalog;
mod deadline;
pub mod decoder;
mod driver;
mod endpoint;
mod group;
pub mod inspector;
pub mod kafka;
mod link;
pub mod marker;
pub mod nats;
pub mod observed;
mod protocol;
pub mod pulsar;
mod pump;
pub mod redis;
mod request;
pub mod shipped;
pub mod stomp;
pub mod tls;
mod topology;
pub mod transport;

pub use audit::{Audit, Claims, Scan};
pub use capabilities::{AckProof, Capabilities, NackEffect};
pub use catalog::{Catalog, Declaration, Entity};
pub use deadline::{PATIENCE, ask};
pub use driver::{
    BrokerError, Cluster, Connect, ConnectOptions, Driver, Exchanges, Queues, Throttle,
};
pub use endpoint::{Endpoint, TlsFiles};
pub use link::{
    AckMode, Command, Incoming, Link, LinkEvent, Outgoing, ServerInfo, Settlement, Subscription,
    Tag, Token,
};
pub use protocol::{Protocol, Scheme, driver_for, schemes};
pub use topology::{ClientNames, DeadLetterSource, IN_ORDER, QueueSpec, QueueStatus, Topology};

// Each line is a folder, and the brokers on which the conformance suite tests its driver.
protocol::register! {
    stomp: artemis, activemq, rabbitmq_stomp;
    amqp: rabbitmq;
    pulsar: pulsar;
    redis: redis;
    nats: nats;
    kafka: kafka;
}
