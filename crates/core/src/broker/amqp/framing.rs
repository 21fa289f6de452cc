//! Cuts one direction of an AMQP connection into frames, and joins a message's frames into one.

use std::{collections::BTreeMap, iter::successors};

use amq_protocol::{
    frame::{AMQPFrame, gen_frame, parse_frame},
    protocol::BasicProperties,
    types::AMQPValue,
};
use bytes::{Bytes, BytesMut};
use rustc_hash::FxHashMap;

use super::{properties, usual};
use crate::broker::decoder::{Headers, MAX_FRAME_BYTES, Message};

pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\0\0\x09\x01";
pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
const HEARTBEAT: u8 = 8;
pub const END: u8 = 0xce;
/// Type, channel and size.
pub const HEAD_BYTES: usize = 7;
pub const OVERHEAD_BYTES: usize = HEAD_BYTES + 1;

/// Class and method.
pub type MethodId = (u16, u16);
pub const PUBLISH: MethodId = (60, 40);
pub const RETURN: MethodId = (60, 50);
pub const DELIVER: MethodId = (60, 60);
pub const GET_OK: MethodId = (60, 71);

#[derive(Default)]
pub struct Framing {
    /// Channels may interleave their messages' frames.
    partial: FxHashMap<u16, Partial>,
    partial_bytes: usize,
}

struct Partial {
    bytes: BytesMut,
    /// Unknown until the content header has come.
    missing_bytes: Option<u64>,
}

impl Framing {
    pub fn next(&mut self, bytes: &mut BytesMut) -> Result<Option<Bytes>, String> {
        while let Some(frame) = self.cut(bytes)? {
            if let Some(whole) = self.join(frame)? {
                return Ok(Some(whole.freeze()));
            }
        }
        Ok(None)
    }

    fn cut(&self, bytes: &mut BytesMut) -> Result<Option<BytesMut>, String> {
        let Some(head) = bytes.first_chunk::<8>() else { return Ok(None) };
        if head == PROTOCOL_HEADER {
            return Ok(Some(bytes.split_to(PROTOCOL_HEADER.len())));
        }
        if !matches!(head[0], METHOD | HEADER | BODY | HEARTBEAT) {
            return Err("the bytes are not plain AMQP 0-9-1".into());
        }
        let length = frame_bytes(head);
        if length + self.partial_bytes > MAX_FRAME_BYTES {
            return Err(format!("a message is over {} MiB", MAX_FRAME_BYTES >> 20));
        }
        match bytes.get(length - 1) {
            None => Ok(None),
            Some(&END) => Ok(Some(bytes.split_to(length))),
            Some(_) => Err("an AMQP frame has no end marker".into()),
        }
    }

    fn join(&mut self, frame: BytesMut) -> Result<Option<BytesMut>, String> {
        let (kind, channel) = (frame[0], channel(&frame));
        let has_content = matches!(method_id(&frame), Some(PUBLISH | RETURN | DELIVER | GET_OK));
        if !has_content && !matches!(kind, HEADER | BODY) {
            return Ok(Some(frame));
        }
        let disorder = || "an AMQP message's frames are out of order".to_owned();
        self.partial_bytes += frame.len();
        if has_content {
            let earlier =
                self.partial.insert(channel, Partial { bytes: frame, missing_bytes: None });
            return earlier.map_or(Ok(None), |_| Err(disorder()));
        }
        let partial = self.partial.get_mut(&channel).ok_or_else(disorder)?;
        let missing_bytes = match (kind, partial.missing_bytes) {
            (HEADER, None) => first_long(&frame),
            (BODY, Some(missing)) => missing.checked_sub((frame.len() - OVERHEAD_BYTES) as u64),
            _ => None,
        };
        partial.missing_bytes = Some(missing_bytes.ok_or_else(disorder)?);
        // Free when the frames were neighbours, as they nearly always are.
        partial.bytes.unsplit(frame);
        if missing_bytes != Some(0) {
            return Ok(None);
        }
        self.partial_bytes -= partial.bytes.len();
        Ok(self.partial.remove(&channel).map(|whole| whole.bytes))
    }
}

fn frame_bytes(frame: &[u8]) -> usize {
    u32::from_be_bytes([frame[3], frame[4], frame[5], frame[6]]) as usize + OVERHEAD_BYTES
}

pub fn channel(frame: &[u8]) -> u16 {
    u16::from_be_bytes([frame[1], frame[2]])
}

pub fn is_heartbeat(frame: &[u8]) -> bool {
    frame[0] == HEARTBEAT
}

pub fn method_id(frame: &[u8]) -> Option<MethodId> {
    let &[METHOD, .., a, b, c, d] = frame.first_chunk::<11>()? else { return None };
    Some((u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d])))
}

/// The tag of an ack, nack or reject, or the body size of a content header.
pub fn first_long(frame: &[u8]) -> Option<u64> {
    Some(u64::from_be_bytes(*frame.get(HEAD_BYTES + 4..)?.first_chunk()?))
}

/// The flags that follow the tag of an ack, nack or reject.
pub fn flags(frame: &[u8]) -> u8 {
    frame.get(HEAD_BYTES + 12).copied().unwrap_or(0)
}

/// Removes what a tag covers. With `multiple`, zero covers everything.
pub fn take<T>(open: &mut BTreeMap<u64, T>, tag: u64, multiple: bool) -> Vec<T> {
    if !multiple {
        return open.remove(&tag).into_iter().collect();
    }
    let later = if tag == 0 { BTreeMap::new() } else { open.split_off(&tag.saturating_add(1)) };
    std::mem::replace(open, later).into_values().collect()
}

/// An ack or nack like `frame`, of this tag alone.
pub fn retagged(frame: &[u8], tag: u64) -> Bytes {
    let mut copy = frame.to_vec();
    if let Some(arguments) = copy.get_mut(HEAD_BYTES + 4..HEAD_BYTES + 13) {
        arguments[..8].copy_from_slice(&tag.to_be_bytes());
        arguments[8] &= !1;
    }
    copy.into()
}

pub fn with_headers(whole: &Bytes, headers: &Headers) -> Option<Bytes> {
    let (method, content) = whole.split_at(frame_bytes(whole));
    let Ok((body, AMQPFrame::Header(channel, mut header))) = parse_frame(content) else {
        return None;
    };
    let mut table = header.properties.headers().clone().unwrap_or_default();
    for (name, value) in headers {
        table.insert(properties::short(name).ok()?, AMQPValue::LongString(value.as_str().into()));
    }
    header.properties = header.properties.with_headers(table);
    let header = gen_frame(&AMQPFrame::Header(channel, header))(Vec::new().into()).ok()?;
    Some([method, &header.into_inner().0, body].concat().into())
}

/// The content of a whole message. Headers that cannot be read are left out.
pub fn message(whole: &Bytes) -> Message {
    match usual::headers(&whole[frame_bytes(whole)..]) {
        Some(headers) => Message { headers, body: body(whole) },
        None => content(whole).0,
    }
}

/// The same, with its properties as they were sent.
pub fn content(whole: &Bytes) -> (Message, BasicProperties) {
    let properties = match parse_frame(&whole[frame_bytes(whole)..]) {
        Ok((_, AMQPFrame::Header(_, header))) => header.properties,
        _ => BasicProperties::default(),
    };
    (Message { headers: properties::decode(&properties), body: body(whole) }, properties)
}

fn body(whole: &Bytes) -> Bytes {
    let after =
        |start: usize| Some(start + frame_bytes(&whole[start..])).filter(|it| *it < whole.len());
    let starts = successors(after(frame_bytes(whole)), |&start| after(start));
    let mut parts = starts.map(|it| &whole[it + HEAD_BYTES..it + frame_bytes(&whole[it..]) - 1]);
    match (parts.next(), parts.next()) {
        (only, None) => whole.slice_ref(only.unwrap_or_default()),
        (first, second) => {
            Vec::from_iter(first.into_iter().chain(second).chain(parts)).concat().into()
        }
    }
}
