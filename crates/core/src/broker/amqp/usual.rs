//! The frames that every message has. Through the codec they cost a quarter of a run's CPU, so they
//! are written and read here, and it does the rest.

use bytes::{Buf, BufMut, BytesMut};

use super::{
    framing::{self, BODY, DELIVER, HEAD_BYTES, HEADER, METHOD, MethodId, OVERHEAD_BYTES, PUBLISH},
    properties::{PERSISTENT, PROPERTIES, TRANSIENT, check_short},
};
use crate::broker::{Outgoing, Settlement};

const ACK: MethodId = (60, 80);
const REJECT: MethodId = (60, 90);
const MANDATORY: u8 = 1;
/// A content header's class, weight and body size, which its flags follow.
const BEFORE_FLAGS: usize = 12;
/// The flags of two properties. Those that are present follow from the highest flag down.
const TABLE: u16 = 1 << 13;
const DELIVERY_MODE: u16 = 1 << 12;
const LONG_STRING: u8 = b'S';

/// Writes what `fill` does behind its length.
fn sized(out: &mut BytesMut, fill: impl FnOnce(&mut BytesMut)) {
    out.put_u32(0);
    let start = out.len();
    fill(out);
    let size = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&size.to_be_bytes());
}

fn frame(out: &mut BytesMut, kind: u8, channel: u16, fill: impl FnOnce(&mut BytesMut)) {
    let [high, low] = channel.to_be_bytes();
    out.extend_from_slice(&[kind, high, low]);
    sized(out, fill);
    out.put_u8(framing::END);
}

fn method(out: &mut BytesMut, channel: u16, id: MethodId, fill: impl FnOnce(&mut BytesMut)) {
    frame(out, METHOD, channel, |out| {
        out.put_u32(u32::from(id.0) << 16 | u32::from(id.1));
        fill(out);
    });
}

fn short(out: &mut BytesMut, text: &str) {
    out.put_u8(text.len() as u8);
    out.extend_from_slice(text.as_bytes());
}

/// Writes nothing if AMQP cannot carry the message.
pub fn write_publish(
    out: &mut BytesMut,
    (channel, frame_bytes): (u16, usize),
    (exchange, key): (&str, &str),
    message: &Outgoing,
) -> Result<(), String> {
    let flag_of = |name: &str| PROPERTIES.iter().find(|it| it.0 == name).map(|it| it.1);
    [exchange, key].into_iter().try_for_each(check_short)?;
    let (mut named, mut flags) = ([""; u16::BITS as usize], TABLE | DELIVERY_MODE);
    for (name, value) in &message.headers {
        let flag = flag_of(name);
        check_short(if flag.is_some() { value } else { name })?;
        if let Some(flag) = flag {
            (named[flag.ilog2() as usize], flags) = (value, flags | flag);
        }
    }
    method(out, channel, PUBLISH, |out| {
        out.put_u16(0);
        short(out, exchange);
        short(out, key);
        out.put_u8(MANDATORY);
    });
    let table = |out: &mut BytesMut| {
        for (name, value) in message.headers.iter().filter(|it| flag_of(&it.0).is_none()) {
            short(out, name);
            out.put_u8(LONG_STRING);
            sized(out, |out| out.extend_from_slice(value.as_bytes()));
        }
    };
    frame(out, HEADER, channel, |out| {
        out.put_u32(u32::from(PUBLISH.0) << 16);
        out.put_u64(message.body.len() as u64);
        out.put_u16(flags);
        while let Some(place) = flags.checked_ilog2() {
            flags ^= 1 << place;
            match 1 << place {
                TABLE => sized(out, table),
                DELIVERY_MODE => {
                    out.put_u8(if message.persistent { PERSISTENT } else { TRANSIENT });
                }
                _ => short(out, named[place as usize]),
            }
        }
    });
    for part in message.body.chunks(frame_bytes - OVERHEAD_BYTES) {
        frame(out, BODY, channel, |out| out.extend_from_slice(part));
    }
    Ok(())
}

pub fn write_settlement(
    out: &mut BytesMut,
    channel: u16,
    tag: u64,
    how: Settlement,
    is_cumulative: bool,
) {
    let (id, flag) = match how {
        Settlement::Ack => (ACK, is_cumulative),
        // `basic.reject` uses up an attempt on every version; from 4.3 `basic.nack` does not.
        Settlement::Nack | Settlement::Reject => (REJECT, how == Settlement::Nack),
    };
    method(out, channel, id, |out| {
        out.put_u64(tag);
        out.put_u8(flag.into());
    });
}

/// The tag, if the frame is a delivery's.
pub fn delivery_tag(frame: &[u8]) -> Option<u64> {
    framing::method_id(frame).filter(|id| *id == DELIVER)?;
    let (&consumer_bytes, rest) = frame.get(HEAD_BYTES + 4..)?.split_first()?;
    rest.get(consumer_bytes.into()..)?.try_get_u64().ok()
}

/// The headers of a content header that has only a table of strings and a delivery mode.
pub fn headers(frame: &[u8]) -> Option<Vec<(String, String)>> {
    let mut rest = frame.get(HEAD_BYTES + BEFORE_FLAGS..)?;
    rest.try_get_u16().ok().filter(|flags| *flags == TABLE | DELIVERY_MODE)?;
    let (size, mut headers) = (rest.try_get_u32().ok()?, Vec::with_capacity(2));
    let mut table = rest.get(..size as usize)?;
    while let Ok(size) = table.try_get_u8() {
        let name = str::from_utf8(table.split_off(..size.into())?).ok()?;
        table.try_get_u8().ok().filter(|kind| *kind == LONG_STRING)?;
        let size = table.try_get_u32().ok()?;
        let value = str::from_utf8(table.split_off(..size as usize)?).ok()?;
        headers.push((name.to_owned(), value.to_owned()));
    }
    Some(headers)
}

#[cfg(test)]
mod tests {
    use amq_protocol::protocol::{AMQPClass, basic::AMQPMethod as Basic};

    use super::{super::wire, *};

    fn published(headers: &[(&'static str, &str)], body: &'static str) -> Result<BytesMut, String> {
        let headers = headers.iter().map(|&(name, it)| (name.into(), it.to_owned())).collect();
        let (queue, body) = ("q".into(), body.into());
        let message =
            Outgoing { queue, headers, body, persistent: true, is_text: false, key: None };
        let mut out = BytesMut::new();
        let written = write_publish(&mut out, (3, OVERHEAD_BYTES + 4), ("in", "key"), &message);
        assert_eq!(written.is_err(), out.is_empty());
        written.map(|()| out)
    }

    #[test]
    fn the_codec_reads_a_publish_with_any_properties_as_it_was_meant() {
        for chosen in 0..1 << PROPERTIES.len() {
            let mut sent = vec![("a", "é"), ("b", "")];
            let own = PROPERTIES.iter().enumerate().filter(|(bit, _)| chosen & 1 << bit != 0);
            sent.extend(own.map(|(_, it)| (it.0, &it.0[1..])));
            let mut out = published(&sent, "in three frames").unwrap();
            let whole = framing::Framing::default().next(&mut out).unwrap().unwrap();
            let Ok(Some((3, AMQPClass::Basic(Basic::Publish(publish))))) = wire::method(&whole)
            else {
                panic!("{whole:?}");
            };
            assert_eq!((publish.exchange.as_str(), publish.routing_key.as_str()), ("in", "key"));
            assert!(publish.mandatory && !publish.immediate && out.is_empty());
            let (message, properties) = framing::content(&whole);
            assert_eq!(properties.delivery_mode(), &Some(PERSISTENT));
            assert_eq!(properties.content_type().is_some(), chosen & 1 != 0);
            assert!(message.headers.iter().map(|(name, it)| (&**name, &**it)).eq(sent));
            assert_eq!(message.body, "in three frames");
            assert_eq!(framing::message(&whole).headers, message.headers);
        }
    }

    #[test]
    fn an_overlong_property_is_refused_but_a_header_may_be_long() {
        let long = "x".repeat(256);
        assert!(published(&[("type", &long)], "").unwrap_err().contains("255 bytes"));
        let whole = published(&[("note", &long)], "").unwrap().freeze();
        assert_eq!(framing::message(&whole).headers, [("note".into(), long)]);
    }

    #[test]
    fn the_codec_reads_each_settlement() {
        let read = |how, is_cumulative| {
            let mut out = BytesMut::new();
            write_settlement(&mut out, 2, 1 << 40, how, is_cumulative);
            match wire::method(&out) {
                Ok(Some((2, AMQPClass::Basic(Basic::Ack(it))))) => {
                    ("ack", it.delivery_tag, it.multiple)
                }
                Ok(Some((2, AMQPClass::Basic(Basic::Reject(it))))) => {
                    ("reject", it.delivery_tag, it.requeue)
                }
                other => panic!("{other:?}"),
            }
        };
        assert_eq!(read(Settlement::Ack, false), ("ack", 1 << 40, false));
        assert_eq!(read(Settlement::Ack, true), ("ack", 1 << 40, true));
        assert_eq!(read(Settlement::Nack, false), ("reject", 1 << 40, true));
        assert_eq!(read(Settlement::Reject, true), ("reject", 1 << 40, false));
    }
}
