//! Core's strings, properties and messages.

use bytes::{Buf, Bytes};

use crate::broker::{
    decoder::{Headers, Message},
    observed::wire::{Fields, Parsed, Unreadable, inflated, java_text, with_length},
};

/// A packet's length, type and channel.
pub const PACKET_HEAD_BYTES: usize = 13;
const STRING_PROPERTY: u8 = 10;
const TEXT_MESSAGE: u8 = 3;
const MAP_MESSAGE: u8 = 5;
const COMPRESSED: &str = "_AMQ_LARGE_COMPRESSED";

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    String::from_utf16_lossy(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(unit)))
}

pub fn simple_string(bytes: &mut Bytes) -> Parsed<String> {
    Ok(utf16(&bytes.long_bytes()?, u16::from_le_bytes))
}

fn write_simple_string(text: &str) -> Bytes {
    with_length(&[&Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))])
}

/// Its length decides which of three encodings follows.
pub fn string(bytes: &mut Bytes) -> Parsed<String> {
    match bytes.try_get_u32()? as usize {
        units @ ..9 => Ok(utf16(&bytes.cut(units * 2)?, u16::from_be_bytes)),
        9..0xfff => Ok(java_text(&bytes.short_bytes()?)),
        _ => simple_string(bytes),
    }
}

pub fn write_nullable_string(text: Option<&str>) -> Vec<u8> {
    let Some(text) = text else { return vec![0] };
    let units = text.encode_utf16().count() as u32;
    let encoded = match units {
        ..9 => Vec::from_iter(text.encode_utf16().flat_map(u16::to_be_bytes)),
        9..0xfff => [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat(),
        _ => write_simple_string(text).into(),
    };
    [&[1], &units.to_be_bytes()[..], &encoded].concat()
}

/// One of a message's properties, or of a map message's entries.
struct Property {
    name: String,
    value: String,
    encoded: Bytes,
}

fn property(bytes: &mut Bytes) -> Parsed<Property> {
    let start = bytes.clone();
    let name = simple_string(bytes)?;
    let value = match bytes.try_get_u8()? {
        0 => String::new(),
        2 => bytes.flag()?.to_string(),
        3 => bytes.try_get_i8()?.to_string(),
        4 => String::from_utf8_lossy(&bytes.long_bytes()?).into_owned(),
        5 | 11 => bytes.try_get_i16()?.to_string(),
        6 => bytes.try_get_i32()?.to_string(),
        7 => bytes.try_get_i64()?.to_string(),
        8 => bytes.try_get_f32()?.to_string(),
        9 => bytes.try_get_f64()?.to_string(),
        STRING_PROPERTY => simple_string(bytes)?,
        _ => return Err(Unreadable::Malformed),
    };
    Ok(Property { name, value, encoded: start.slice(..start.len() - bytes.len()) })
}

fn properties(bytes: &mut Bytes) -> Parsed<Vec<Property>> {
    let count = bytes.nullable(|it| Ok(it.try_get_u32()?))?.unwrap_or(0);
    (0..count).map(|_| property(bytes)).collect()
}

/// All of a message but its body.
pub struct Head {
    pub id: i64,
    pub address: Option<String>,
    pub is_durable: bool,
    kind: u8,
    properties: Vec<Property>,
    /// The properties, as they end the head.
    pub encoded_properties: Bytes,
}

impl Head {
    pub fn read(bytes: &mut Bytes) -> Parsed<Self> {
        let (id, address) = (bytes.try_get_i64()?, bytes.nullable(simple_string)?);
        let _user_id = bytes.nullable(|it| it.cut(16))?;
        let (kind, is_durable) = (bytes.try_get_u8()?, bytes.flag()?);
        let _expiry_timestamp_priority = bytes.cut(17)?;
        let start = bytes.clone();
        let properties = properties(bytes)?;
        let encoded_properties = start.slice(..start.len() - bytes.len());
        Ok(Self { id, address, is_durable, kind, properties, encoded_properties })
    }

    /// For a message in one packet, where the body comes first.
    pub fn read_with_body(bytes: &mut Bytes) -> Parsed<(Self, Bytes)> {
        let length = (bytes.try_get_u32()? as usize).checked_sub(PACKET_HEAD_BYTES);
        let body = bytes.cut(length.ok_or(Unreadable::Malformed)?)?;
        Ok((Self::read(bytes)?, body))
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties.iter().find(|it| it.name == name).map(|it| &*it.value)
    }

    pub fn headers(self) -> Vec<(String, String)> {
        self.properties.into_iter().map(|it| (it.name, it.value)).collect()
    }

    /// Text is UTF-16 on the wire, and becomes the UTF-8 that a STOMP client sends or is sent.
    pub fn message(self, mut body: Bytes) -> Parsed<Message> {
        if self.property(COMPRESSED) == Some("true") {
            body = inflated(&body)?;
        }
        let text = match self.kind {
            TEXT_MESSAGE => {
                body.clone().nullable(simple_string).map(Option::unwrap_or_default).ok()
            }
            MAP_MESSAGE => properties(&mut body.clone()).ok().map(|entries| {
                entries.iter().map(|it| format!("{}={}\n", it.name, it.value)).collect()
            }),
            _ => None,
        };
        Ok(Message { headers: self.headers(), body: text.map_or(body, Bytes::from) })
    }

    /// What takes the place of [`Self::encoded_properties`].
    pub fn properties_with(&self, headers: &Headers) -> Vec<u8> {
        let kept = self.properties.iter().filter(|it| headers.iter().all(|new| new.0 != it.name));
        let added = headers.iter().map(|(name, value)| {
            [&write_simple_string(name), &[STRING_PROPERTY][..], &write_simple_string(value)]
                .concat()
        });
        let entries = Vec::from_iter(kept.map(|it| it.encoded.to_vec()).chain(added));
        [&[1], &(entries.len() as u32).to_be_bytes()[..], &entries.concat()].concat()
    }
}
