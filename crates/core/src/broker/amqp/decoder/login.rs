//! Puts the broker's login and virtual host in place of a client's.

use amq_protocol::protocol::{
    AMQPClass,
    connection::{AMQPMethod, Open},
};
use bytes::Bytes;

use super::{encode, parse};
use crate::broker::{
    Endpoint,
    amqp::{properties::short, wire},
};

/// `None` for a frame that holds neither.
pub fn replaced(frame: &[u8], broker: &Endpoint) -> Option<Bytes> {
    let method = match parse(frame)? {
        AMQPClass::Connection(AMQPMethod::StartOk(own)) => {
            wire::logged_in(broker, own.client_properties)
        }
        AMQPClass::Connection(AMQPMethod::Open(_)) => {
            AMQPMethod::Open(Open { virtual_host: short(wire::vhost(broker)).ok()? })
        }
        _ => return None,
    };
    encode(0, AMQPClass::Connection(method))
}
