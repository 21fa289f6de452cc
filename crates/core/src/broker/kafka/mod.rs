//! Kafka's protocol, to a cluster of any size.

mod codec;
mod compression;
mod consumer;
mod decoder;
mod driver;
mod groups;
mod inspector;
mod link;
mod log;
mod login;
mod membership;
mod names;
mod nodes;
mod policy;
mod progress;
mod publisher;
mod records;
mod scram;
mod shipped;
mod topics;
mod wire;

use std::sync::Arc;

use super::{Protocol, Scheme};

pub static PROTOCOL: Protocol = Protocol {
    plain: Scheme { name: "kafka", port: 9092 },
    tls: Scheme { name: "kafka+ssl", port: 9093 },
    greets_before_tls: false,
    driver: |endpoint| Ok(Arc::new(driver::KafkaDriver::new(endpoint)?)),
    decoder: |watch| Box::new(decoder::KafkaDecoder::new(watch)),
    shipped: &[&shipped::KAFKA, &shipped::CLUSTER],
};
