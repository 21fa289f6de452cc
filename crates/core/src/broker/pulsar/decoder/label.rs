//! Adds properties to the messages of a publish, and keeps every field that is not known here.
//!
//! Protobuf messages merge when they are concatenated, so nothing has to be written anew.

use bytes::{Buf, BufMut, Bytes};
use prost::{Message, encoding};

use crate::broker::{
    decoder::Headers,
    pulsar::{
        compression::Codec,
        entry::{self, CHECKSUM_MAGIC},
        frame,
        proto::{KeyValue, MemberMetadata, Metadata},
    },
};

const PROPERTIES: u32 = 4;
const UNCOMPRESSED_SIZE: u32 = 9;
const MEMBER_PROPERTIES: u32 = 1;

/// The optional checksum is left out.
pub fn with_headers(mut frame: Bytes, headers: &[Headers]) -> Option<Bytes> {
    frame.try_get_u32().ok()?;
    let command = take_sized(&mut frame)?;
    if frame.starts_with(&CHECKSUM_MAGIC) {
        frame::split(&mut frame, 6).ok()?;
    }
    let old = take_sized(&mut frame)?;
    let known = Metadata::decode(&old[..]).ok()?;
    let (metadata, payload) = match known.batch_size {
        None => (preceded(&old, PROPERTIES, headers.first()?), frame.to_vec()),
        Some(size) => {
            let mut frame = entry::plain(&known, frame).ok()?;
            let (mut metadata, mut payload) = (old.to_vec(), Vec::new());
            for headers in headers.get(..usize::try_from(size).ok()?)? {
                let member = take_sized(&mut frame)?;
                let body_bytes = MemberMetadata::decode(&member[..]).ok()?.body_bytes;
                payload.extend(sized(&preceded(&member, MEMBER_PROPERTIES, headers)));
                payload.put(frame::split(&mut frame, body_bytes as usize).ok()?);
            }
            encoding::uint32::encode(UNCOMPRESSED_SIZE, &(payload.len() as u32), &mut metadata);
            // Left plain, it could be more than the broker takes.
            match Codec::of(known.compression()).ok()? {
                Some(codec) => (metadata, codec.deflate(&payload)?),
                None => (metadata, payload),
            }
        }
    };
    Some(sized(&[sized(&command), sized(&metadata), payload].concat()).into())
}

/// Of two properties of one name, ours is the first and so the one that is read.
fn preceded(message: &[u8], field: u32, headers: &Headers) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (key, value) in headers {
        let property = KeyValue { key: key.to_string(), value: value.clone() };
        encoding::message::encode(field, &property, &mut bytes);
    }
    [&bytes, message].concat()
}

fn take_sized(bytes: &mut Bytes) -> Option<Bytes> {
    let size = bytes.try_get_u32().ok()?;
    frame::split(bytes, size as usize).ok()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}
