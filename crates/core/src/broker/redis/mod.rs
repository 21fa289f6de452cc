//! Redis Streams, on one Redis or Valkey server. A queue is a stream and a consumer group on it.

mod audit;
mod connection;
mod decoder;
mod driver;
mod entry;
mod inspector;
mod policy;
mod reader;
mod resp;
mod roster;
mod session;
mod shipped;
mod stream;

use std::sync::Arc;

use super::{Protocol, Scheme};

/// The consumer group that ackcheck makes on each stream.
const GROUP: &str = "ackcheck";
const DEAD_SUFFIX: &str = "-dead";

pub static PROTOCOL: Protocol = Protocol {
    plain: Scheme { name: "redis", port: 6379 },
    tls: Scheme { name: "rediss", port: 6379 },
    greets_before_tls: false,
    driver: |endpoint| Ok(Arc::new(driver::RedisDriver::new(endpoint)?)),
    decoder: |watch| Box::new(decoder::RedisDecoder::new(watch)),
    shipped: &[&shipped::REDIS],
};

/// The stream that takes a queue's dead letters.
fn dead_stream(queue: &str) -> String {
    format!("{queue}{DEAD_SUFFIX}")
}
