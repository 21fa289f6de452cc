//! Protocols that a user's worker may speak and ackcheck's own clients do not. Each has a decoder
//! and no driver: the broker is set up, fed and audited over the protocol of its URL.

mod amqp;
mod artemis;
mod openwire;
#[cfg(test)]
mod tests;
mod unsettled;
mod wire;

use super::{Protocol, decoder::Decoder};

/// A protocol, as a client's first bytes give it away.
struct Opening {
    name: &'static str,
    /// Any of these, in which `?` stands for any byte.
    bytes: &'static [&'static [u8]],
    /// The schemes of the brokers that may take it on their own port.
    schemes: &'static [&'static str],
    /// `None` for the schemes' own protocol.
    decoder: Option<fn() -> Box<dyn Decoder>>,
}

const OPENINGS: &[Opening] = &[
    Opening {
        name: "Artemis Core",
        bytes: &[artemis::HANDSHAKE],
        schemes: &["stomp"],
        decoder: Some(|| Box::<artemis::CoreDecoder>::default()),
    },
    Opening {
        name: "OpenWire",
        bytes: &[b"\0\0??\x01ActiveMQ"],
        schemes: &["stomp"],
        decoder: Some(|| Box::<openwire::OpenWireDecoder>::default()),
    },
    Opening {
        name: "AMQP 1.0",
        bytes: &[b"AMQP\0\x01\0\0", b"AMQP\x03\x01\0\0"],
        schemes: &["stomp", "amqp"],
        decoder: Some(|| Box::<amqp::Amqp10Decoder>::default()),
    },
    Opening { name: "AMQP 0-9-1", bytes: &[b"AMQP\0\0\x09"], schemes: &["amqp"], decoder: None },
    Opening {
        name: "STOMP",
        bytes: &[b"CONNECT\n", b"CONNECT\r\n", b"STOMP"],
        schemes: &["stomp"],
        decoder: None,
    },
    Opening::unread("HornetQ", &[b"HORNETQ"]),
    Opening::unread("HTTP or WebSocket", &[b"GET /", b"POST /", b"PUT /", b"PRI * HTTP/2"]),
    Opening::unread("MQTT", &[b"\x10?\0?MQ", b"\x10??\0?MQ"]),
];

impl Opening {
    const fn unread(name: &'static str, bytes: &'static [&'static [u8]]) -> Self {
        Self { name, bytes, schemes: &[], decoder: None }
    }
}

/// What a client's first bytes call for.
pub enum Recognition {
    /// They could still become several things.
    Undecided,
    /// The decoder of the broker's URL.
    Usual,
    Other(Box<dyn Decoder>),
}

/// Fails, with its name, on a protocol that cannot be followed to this kind of broker.
pub fn recognise(broker: &Protocol, first: &[u8]) -> Result<Recognition, String> {
    let fits = |bytes: &&[u8]| bytes.iter().zip(first).all(|(it, byte)| it == byte || *it == b'?');
    let mut candidates = (OPENINGS.iter())
        .flat_map(|opening| opening.bytes.iter().copied().filter(fits).map(move |it| (opening, it)))
        .peekable();
    if candidates.peek().is_none() {
        return Ok(Recognition::Usual);
    }
    let Some((opening, _)) = candidates.find(|(_, bytes)| bytes.len() <= first.len()) else {
        return Ok(Recognition::Undecided);
    };
    if opening.schemes.contains(&broker.name()) {
        return Ok(opening.decoder.map_or(Recognition::Usual, |make| Recognition::Other(make())));
    }
    let taken = OPENINGS.iter().filter(|it| it.schemes.contains(&broker.name()));
    let mut taken = Vec::from_iter(taken.map(|it| it.name.to_owned()));
    if taken.is_empty() {
        taken.push("only that broker's own protocol".to_owned());
    }
    Err(format!(
        "it speaks {}, and in front of a broker at {}:// the tap reads {}",
        opening.name,
        broker.name(),
        super::protocol::either(taken.into_iter())
    ))
}
