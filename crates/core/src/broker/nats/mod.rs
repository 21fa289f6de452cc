//! NATS JetStream. A queue is a stream, the subject of the same name, and one durable consumer.

mod api;
mod audit;
mod decoder;
mod driver;
mod inspector;
mod login;
mod names;
mod rules;
mod session;
mod shipped;
mod state;
mod wire;

use std::sync::Arc;

use super::{Protocol, Scheme};

pub static PROTOCOL: Protocol = Protocol {
    plain: Scheme { name: "nats", port: 4222 },
    tls: Scheme { name: "tls", port: 4222 },
    greets_before_tls: true,
    driver: |endpoint| Ok(Arc::new(driver::NatsDriver::new(endpoint)?)),
    decoder: |watch| Box::new(decoder::NatsDecoder::new(watch)),
    shipped: &[&shipped::NATS],
};
