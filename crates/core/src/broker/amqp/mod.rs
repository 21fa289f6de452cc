//! AMQP 0-9-1, as RabbitMQ speaks it. `amq-protocol` reads and writes the frames, but for
//! those in `usual`.

mod catalog;
mod confirms;
mod control;
mod decoder;
mod driver;
mod exchanges;
mod framing;
pub(super) mod inspector;
pub(super) mod layout;
pub(super) mod management;
mod properties;
mod routing;
mod rules;
mod session;
mod shipped;
mod usual;
mod wire;

use std::sync::Arc;

pub use decoder::AmqpDecoder;
pub use driver::AmqpDriver;

use super::{Protocol, Scheme};

pub static PROTOCOL: Protocol = Protocol {
    plain: Scheme { name: "amqp", port: 5672 },
    tls: Scheme { name: "amqps", port: 5671 },
    greets_before_tls: false,
    driver: |endpoint| Ok(Arc::new(AmqpDriver::new(endpoint)?)),
    decoder: |watch| Box::new(AmqpDecoder::new(watch)),
    shipped: &[&shipped::RABBITMQ, &shipped::CLUSTER],
};
