//! OpenWire's loose encoding: ids, destinations, maps and messages.

use bytes::{Buf, Bytes};

use crate::broker::{
    decoder::{Headers, Message},
    observed::wire::{Fields, MOST_NESTING, Parsed, Unreadable, inflated, java_text, with_length},
};

const BYTES_MESSAGE: u8 = 24;
const TEXT_MESSAGE: u8 = 28;
const LOCAL_TRANSACTION: u8 = 111;
pub const CONNECTION_ID: u8 = 120;
const SESSION_ID: u8 = 121;
const CONSUMER_ID: u8 = 122;
pub const PRODUCER_ID: u8 = 123;
const INT_VALUE: u8 = 5;
pub const LONG_VALUE: u8 = 6;
const STRING_VALUE: u8 = 9;
/// From this version on, a message's id begins with a string.
const TEXT_VIEW_VERSION: i32 = 10;

pub fn string(bytes: &mut Bytes) -> Parsed<Option<String>> {
    bytes.nullable(|it| Ok(java_text(&it.short_bytes()?)))
}

fn write_text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

pub fn write_string(text: Option<&str>) -> Vec<u8> {
    text.map_or(vec![0], |text| [vec![1], write_text(text)].concat())
}

/// An object within a command. `read` is given its type.
pub fn nested<T>(
    bytes: &mut Bytes,
    read: impl FnOnce(&mut Bytes, u8) -> Parsed<T>,
) -> Parsed<Option<T>> {
    bytes.nullable(|it| {
        let kind = it.try_get_u8()?;
        read(it, kind)
    })
}

/// An id, as it is encoded. That of a consumer begins with its session's, and that with its
/// connection's. It is a copy, so that it keeps no frame in memory.
pub type Id = Vec<u8>;

/// That of a connection, a session, a consumer or a producer.
pub fn id(bytes: &mut Bytes) -> Parsed<Option<Id>> {
    nested(bytes, |it, kind| {
        let numbers = match kind {
            CONNECTION_ID => 0,
            SESSION_ID => 1,
            CONSUMER_ID | PRODUCER_ID => 2,
            _ => return Err(Unreadable::Malformed),
        };
        Ok(it.span(|it| string(it).and_then(|_| it.cut(numbers * 8)))?.to_vec())
    })
}

/// What makes two of them equal: the producer, and its number for the message.
pub fn message_id(bytes: &mut Bytes, version: i32) -> Parsed<Option<Id>> {
    nested(bytes, |it, _| {
        if version >= TEXT_VIEW_VERSION {
            string(it)?;
        }
        let own = it.span(|it| id(it).and_then(|_| it.cut(8)))?;
        let _broker_sequence = it.cut(8)?;
        Ok(own.to_vec())
    })
}

pub fn transaction_id(bytes: &mut Bytes) -> Parsed<Option<Id>> {
    nested(bytes, |it, kind| match kind {
        LOCAL_TRANSACTION => Ok(it.span(|it| it.cut(8).and_then(|_| id(it)))?.to_vec()),
        _ => Err(Unreadable::Unsupported("XA transactions")),
    })
}

pub fn destination(bytes: &mut Bytes) -> Parsed<String> {
    Ok(nested(bytes, |it, _| string(it))?.flatten().unwrap_or_default())
}

/// The message of an exception, or else its class.
pub fn exception(bytes: &mut Bytes) -> Parsed<String> {
    let words = bytes.nullable(|it| {
        let class = string(it)?;
        Ok(string(it)?.or(class))
    });
    Ok(words?.flatten().unwrap_or_default())
}

/// One entry of a map of primitives.
pub struct Entry {
    pub name: String,
    /// With its type in front.
    pub value: Bytes,
}

pub fn map(bytes: &mut Bytes, depth: u32) -> Parsed<Vec<Entry>> {
    let entry = |it: &mut Bytes| {
        Ok(Entry {
            name: java_text(&it.short_bytes()?),
            value: it.span(|it| primitive(it, depth))?,
        })
    };
    (0..bytes.try_get_i32()?).map(|_| entry(bytes)).collect()
}

pub fn write_map(entries: &[Entry]) -> Vec<u8> {
    let encoded = entries.iter().flat_map(|it| [write_text(&it.name), it.value.to_vec()].concat());
    (entries.len() as u32).to_be_bytes().into_iter().chain(encoded).collect()
}

fn primitive(bytes: &mut Bytes, depth: u32) -> Parsed<()> {
    match bytes.try_get_u8()? {
        0 => {}
        1 | 2 => drop(bytes.cut(1)?),
        3 | 4 => drop(bytes.cut(2)?),
        INT_VALUE | 8 => drop(bytes.cut(4)?),
        LONG_VALUE | 7 => drop(bytes.cut(8)?),
        STRING_VALUE => drop(bytes.short_bytes()?),
        10 | 13 => drop(bytes.long_bytes()?),
        11 if depth < MOST_NESTING => drop(map(bytes, depth + 1)?),
        12 if depth < MOST_NESTING => {
            (0..bytes.try_get_i32()?).try_for_each(|_| primitive(bytes, depth + 1))?;
        }
        _ => return Err(Unreadable::Malformed),
    }
    Ok(())
}

/// A message, as far as its properties.
pub struct Envelope {
    kind: u8,
    pub destination: String,
    pub transaction: Option<Id>,
    pub id: Id,
    pub is_persistent: bool,
    content: Bytes,
    properties: Vec<Entry>,
    /// The field that holds them.
    pub encoded_properties: Bytes,
}

impl Envelope {
    /// `bytes` follow the fields that every command has.
    pub fn read(bytes: &mut Bytes, kind: u8, version: i32) -> Parsed<Self> {
        let (_producer, to, transaction) =
            (id(bytes)?, destination(bytes)?, transaction_id(bytes)?);
        let (_origin, own) = (destination(bytes)?, message_id(bytes, version)?);
        let _original_transaction = transaction_id(bytes)?;
        let (_group, _sequence, _correlation) = (string(bytes)?, bytes.cut(4)?, string(bytes)?);
        let (is_persistent, _expiry_priority) = (bytes.flag()?, bytes.cut(9)?);
        let _reply_to = destination(bytes)?;
        let (_timestamp, _type) = (bytes.cut(8)?, string(bytes)?);
        let content = bytes.nullable(Fields::long_bytes)?.unwrap_or_default();
        let encoded_properties = bytes.span(|it| it.nullable(Fields::long_bytes))?;
        let properties = encoded_properties.clone().nullable(|it| map(&mut it.long_bytes()?, 0))?;
        Ok(Self {
            kind,
            destination: to,
            transaction,
            id: own.unwrap_or_default(),
            is_persistent,
            content,
            properties: properties.unwrap_or_default(),
            encoded_properties,
        })
    }

    /// `rest` is what followed the properties.
    pub fn message(&self, mut rest: Bytes) -> Parsed<Message> {
        // Only an advisory holds an object, and none is compressed.
        let is_compressed = !rest.flag()? && id(&mut rest).and_then(|_| rest.flag())?;
        let mut body = self.content.clone();
        if is_compressed && !body.is_empty() {
            // The client may compress its whole buffer, of which this much is the body.
            let size = (self.kind == BYTES_MESSAGE).then(|| body.try_get_u32()).transpose()?;
            body = inflated(&body)?;
            body.truncate(size.map_or(usize::MAX, |size| size as usize));
        }
        if self.kind == TEXT_MESSAGE {
            body = java_text(body.get(4..).unwrap_or_default()).into();
        }
        let text = |it: &Entry| match *it.value {
            [STRING_VALUE, _, _, ref text @ ..] => Some((it.name.clone(), java_text(text))),
            [INT_VALUE | LONG_VALUE, ref number @ ..] => {
                Some((it.name.clone(), { number }.get_int(number.len()).to_string()))
            }
            _ => None,
        };
        Ok(Message { headers: self.properties.iter().filter_map(text).collect(), body })
    }

    /// What takes the place of [`Self::encoded_properties`].
    pub fn properties_with(&mut self, headers: &Headers) -> Vec<u8> {
        self.properties.retain(|it| headers.iter().all(|new| new.0 != it.name));
        self.properties.extend(headers.iter().map(|(name, value)| Entry {
            name: name.to_string(),
            value: [vec![STRING_VALUE], write_text(value)].concat().into(),
        }));
        [&[1], &with_length(&[&write_map(&self.properties)])[..]].concat()
    }
}
