//! Pulsar's binary protocol, to a single broker.

mod backlog;
mod compression;
mod consumer;
mod decoder;
mod driver;
mod entry;
pub mod frame;
mod inspector;
mod link;
mod management;
mod names;
mod policy;
pub mod proto;
mod session;
mod shipped;
mod stats;

use std::sync::Arc;

pub use decoder::PulsarDecoder;
use driver::{PulsarDriver, Rules, capabilities};

use super::{Protocol, Scheme};

pub static PROTOCOL: Protocol = Protocol {
    plain: Scheme { name: "pulsar", port: 6650 },
    tls: Scheme { name: "pulsar+ssl", port: 6651 },
    greets_before_tls: false,
    driver: |endpoint| Ok(Arc::new(PulsarDriver::new(endpoint)?)),
    decoder: |watch| Box::new(PulsarDecoder::new(watch)),
    shipped: &[&shipped::PULSAR],
};
