//! Where AMQP 1.0's values end. The codec reads whole values only, and to any depth.

use bytes::{Buf, Bytes};
use serde::de::DeserializeOwned;

use crate::broker::observed::wire::{Fields, MOST_NESTING, Parsed, Unreadable, with_length};

const DESCRIBED: u8 = 0;
const STRING: u8 = 0xb1;
const MAP: u8 = 0xd1;

/// Cuts off one value, which has been checked to be sound and not too deep.
pub fn value(bytes: &mut Bytes) -> Parsed<Bytes> {
    bytes.span(|it| skip(it, 0))
}

pub fn decode<T: DeserializeOwned>(value: &[u8]) -> Parsed<T> {
    serde_amqp::from_slice(value).map_err(|_| Unreadable::Malformed)
}

fn skip(bytes: &mut Bytes, depth: u32) -> Parsed<()> {
    let code = constructor(bytes, depth)?;
    skip_data(bytes, code, depth)
}

fn constructor(bytes: &mut Bytes, depth: u32) -> Parsed<u8> {
    match bytes.try_get_u8()? {
        _ if depth > MOST_NESTING => Err(Unreadable::Malformed),
        DESCRIBED => skip(bytes, depth + 1).and_then(|()| constructor(bytes, depth + 1)),
        code => Ok(code),
    }
}

/// A size or a count is one byte wide or four, as the code's upper half is even or odd.
fn number(bytes: &mut Bytes, code: u8) -> Parsed<usize> {
    Ok(bytes.try_get_uint(if code & 0x10 == 0 { 1 } else { 4 })? as usize)
}

/// What follows a code, without its size.
fn data(bytes: &mut Bytes, code: u8) -> Parsed<Bytes> {
    let size = match code >> 4 {
        4 => 0,
        width @ 5..=9 => 1 << (width - 5),
        0xa.. => number(bytes, code)?,
        _ => return Err(Unreadable::Malformed),
    };
    bytes.cut(size)
}

fn skip_data(bytes: &mut Bytes, code: u8, depth: u32) -> Parsed<()> {
    let mut inner = data(bytes, code)?;
    if code < 0xc0 {
        return Ok(());
    }
    let count = number(&mut inner, code)?;
    if code < 0xe0 {
        (0..count).try_for_each(|_| skip(&mut inner, depth + 1))?;
    } else if !inner.is_empty() {
        let shared = constructor(&mut inner, depth + 1)?;
        // Elements of no width take no time, however many they are said to be.
        let count = count.min(inner.len());
        (0..count).try_for_each(|_| skip_data(&mut inner, shared, depth + 1))?;
    }
    if inner.is_empty() { Ok(()) } else { Err(Unreadable::Malformed) }
}

/// The bytes of a string, a symbol or a binary.
pub fn content(value: &Bytes) -> Option<Bytes> {
    let code = *value.first().filter(|code| matches!(*code >> 4, 0xa | 0xb))?;
    data(&mut value.slice(1..), code).ok()
}

/// Those of a list, or a map's keys and values in turn. Anything else has none.
pub fn elements(compound: &Bytes) -> Parsed<Vec<Bytes>> {
    let Some(&code @ 0xc0..0xe0) = compound.first() else { return Ok(Vec::new()) };
    let mut inner = data(&mut compound.slice(1..), code)?;
    (0..number(&mut inner, code)?).map(|_| value(&mut inner)).collect()
}

pub fn write_string(text: &str) -> Bytes {
    [&[STRING], &with_length(&[text.as_bytes()])[..]].concat().into()
}

pub fn write_map(elements: &[Bytes]) -> Vec<u8> {
    let count = (elements.len() as u32).to_be_bytes();
    [&[MAP], &with_length(&[&count, &elements.concat()])[..]].concat()
}
