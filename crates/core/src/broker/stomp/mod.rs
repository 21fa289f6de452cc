//! The STOMP 1.2 driver. What differs between brokers is in a [`dialect`].

mod artemis;
mod classic;
mod connector;
mod decoder;
mod dialect;
mod driver;
mod generic;
mod handshake;
mod rabbitmq;
mod rpc;
mod session;
mod validate;
mod wire;

use std::sync::Arc;

use connector::Connector;
pub use decoder::StompDecoder;
use driver::StompDriver;

use super::{Protocol, Scheme};

pub static PROTOCOL: Protocol = Protocol {
    plain: Scheme { name: "stomp", port: 61613 },
    tls: Scheme { name: "stomp+ssl", port: 61614 },
    greets_before_tls: false,
    driver: |endpoint| Ok(Arc::new(StompDriver::new(endpoint))),
    decoder: |watch| Box::new(StompDecoder::new(watch)),
    shipped: &[&artemis::shipped::ARTEMIS, &classic::shipped::ACTIVEMQ],
};
