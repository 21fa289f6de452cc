//! A stream's entries, and the messages that they are.

use std::fmt;

use bytes::Bytes;

use super::resp::Value;
use crate::{
    broker::{Incoming, Tag, decoder::Message},
    model::{dead_letters::Death, envelope::STAMP_HEADER},
};

/// The field that holds a message's body.
pub const BODY: &str = "body";

/// An entry's id: when it was added, in milliseconds, and its place within that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId(pub u64, pub u64);

impl EntryId {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (time, place) = str::from_utf8(bytes).ok()?.split_once('-')?;
        Some(Self(time.parse().ok()?, place.parse().ok()?))
    }

    pub fn of(value: &Value) -> Option<Self> {
        Self::parse(value.bytes()?)
    }

    pub fn of_tag(tag: &Tag) -> Option<Self> {
        if let Tag::Opaque(bytes) = tag { Self::parse(bytes) } else { None }
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub id: EntryId,
    /// Its id as the broker spelled it.
    name: Bytes,
    /// Names and values in turn.
    pub fields: Vec<Bytes>,
}

impl Entry {
    /// Those of a reply's list. One that was trimmed has an id and no fields, and is left out.
    pub fn all(list: &Value) -> impl Iterator<Item = Self> {
        list.items().iter().filter_map(|entry| {
            let fields = entry.item(1).items().iter().filter_map(Value::bytes).cloned();
            let name = entry.item(0).bytes()?.clone();
            let entry = Self { id: EntryId::parse(&name)?, name, fields: fields.collect() };
            (!entry.fields.is_empty()).then_some(entry)
        })
    }

    pub fn incoming(&self) -> Incoming {
        let Message { headers, body } = message(&self.fields);
        Incoming { tag: Tag::Opaque(self.name.clone()), headers, body }
    }
}

/// Each stream of a reply to `XREADGROUP`, with its entries. RESP3 has a map where RESP2 has pairs.
pub fn by_stream(reply: &Value) -> Vec<(&Bytes, &Value)> {
    let pairs: Vec<&[Value]> = match reply.item(0) {
        Value::Text(_) => reply.items().chunks(2).collect(),
        _ => reply.items().iter().map(Value::items).collect(),
    };
    pairs.into_iter().filter_map(|pair| Some((pair.first()?.bytes()?, pair.get(1)?))).collect()
}

/// The fields beside `body` are headers. With no such field the user's own are the payload, and
/// their values make up the body, a line each.
pub fn message(fields: &[Bytes]) -> Message {
    let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
    let body = fields.chunks_exact(2).find(|pair| pair[0] == BODY).map(|pair| pair[1].clone());
    let (mut headers, mut lines) = (Vec::new(), Vec::new());
    for pair in fields.chunks_exact(2).filter(|pair| pair[0] != BODY) {
        let name = text(&pair[0]);
        match body.is_some() || name.starts_with(STAMP_HEADER) || Death::reads(&name) {
            true => headers.push((name, text(&pair[1]))),
            false => lines.push(&pair[1][..]),
        }
    }
    Message { headers, body: body.unwrap_or_else(|| lines.join(&b'\n').into()) }
}
