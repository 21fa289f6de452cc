//! A broker in a cluster tells its clients where each node listens, and they then connect there.

use bytes::{Buf, Bytes};

use super::codec::{PACKET_HEAD_BYTES, string};
use crate::broker::observed::wire::{Fields, Parsed, Unreadable, replaced};

/// The packets that announce a node. All but the first have an event's number.
pub const ANNOUNCEMENTS: [i8; 4] = [110, 114, 122, -17];

/// With no connectors, a client takes the node to be where it has connected: at the tap.
pub fn without_connectors(packet: &Bytes, kind: i8) -> Parsed<Bytes> {
    let mut rest = packet.slice(PACKET_HEAD_BYTES..);
    if rest.flag()? {
        return Ok(packet.clone());
    }
    let _node = string(&mut rest)?;
    if kind != ANNOUNCEMENTS[0] {
        rest.try_get_i64()?;
    }
    let pair = rest.span(|it| it.nullable(connector).and_then(|_| it.nullable(connector)))?;
    Ok(replaced(packet, &pair, &rest, &[0, 0]))
}

fn connector(bytes: &mut Bytes) -> Parsed<()> {
    let (_name, _factory) = (string(bytes)?, string(bytes)?);
    for _ in 0..bytes.try_get_u32()? {
        string(bytes)?;
        match bytes.try_get_u8()? {
            0 => drop(bytes.cut(1)?),
            1 => drop(bytes.cut(4)?),
            2 => drop(bytes.cut(8)?),
            3 => drop(string(bytes)?),
            _ => return Err(Unreadable::Malformed),
        }
    }
    Ok(())
}
