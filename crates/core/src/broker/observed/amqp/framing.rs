//! AMQP 1.0's frames, and the joining of those that carry one message.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};
use fe2o3_amqp_types::performatives::{Performative, Transfer};
use serde::Serialize;

use super::encoding::{decode, value};
use crate::broker::{
    decoder::MAX_FRAME_BYTES,
    observed::wire::{Fields, Parsed, Unreadable, next_frame},
};

const HEADER_BYTES: usize = 8;
pub const AMQP_FRAME: u8 = 0;
pub const SASL_FRAME: u8 = 1;
/// The most frames that may wait behind a message that is not yet whole.
const MOST_WAITING: usize = 10_000;

/// One frame, in its parts.
pub struct Parts {
    pub kind: u8,
    pub channel: u16,
    /// The performative. A heart-beat has none.
    pub body: Bytes,
    pub payload: Bytes,
}

impl Parts {
    /// Cuts one frame off the front.
    pub fn read(bytes: &mut Bytes) -> Parsed<Self> {
        let size = bytes.clone().try_get_u32()?;
        let mut rest = bytes.cut(size as usize)?;
        let mut header = rest.clone();
        let (_, words) = (header.cut(4)?, usize::from(header.try_get_u8()?));
        let (kind, channel) = (header.try_get_u8()?, header.try_get_u16()?);
        rest.cut((words * 4).max(HEADER_BYTES))?;
        let body = if rest.is_empty() { Bytes::new() } else { value(&mut rest)? };
        Ok(Self { kind, channel, body, payload: rest })
    }

    pub fn all(mut bytes: Bytes) -> Parsed<Vec<Self>> {
        std::iter::from_fn(|| (!bytes.is_empty()).then(|| Self::read(&mut bytes))).collect()
    }

    pub fn write(&self) -> Bytes {
        let size = (HEADER_BYTES + self.body.len() + self.payload.len()) as u32;
        let header = [&size.to_be_bytes()[..], &[2, self.kind], &self.channel.to_be_bytes()];
        [&header.concat()[..], &self.body, &self.payload].concat().into()
    }
}

pub fn write_frame(kind: u8, channel: u16, body: &impl Serialize) -> Parsed<Bytes> {
    let body = serde_amqp::to_vec(body).map_err(|_| Unreadable::Malformed)?.into();
    Ok(Parts { kind, channel, body, payload: Bytes::new() }.write())
}

/// One frame, or all the transfers of one message.
pub struct Unit {
    pub frames: Vec<Bytes>,
    pub channel: u16,
    pub body: Body,
    payload: Vec<Bytes>,
}

pub enum Body {
    ProtocolHeader,
    Heartbeat,
    Sasl(Bytes),
    /// For a message, its first transfer with what the later ones have added.
    Performative(Box<Performative>),
}

/// Copies only where there are several.
pub fn joined(pieces: &[Bytes]) -> Bytes {
    if let [only] = pieces { only.clone() } else { pieces.concat().into() }
}

impl Unit {
    pub fn payload(&self) -> Bytes {
        joined(&self.payload)
    }

    fn unfinished(&mut self) -> Option<&mut Transfer> {
        let Body::Performative(performative) = &mut self.body else { return None };
        let Performative::Transfer(transfer) = &mut **performative else { return None };
        (transfer.more && !transfer.aborted).then_some(transfer)
    }
}

/// One direction. Deliveries must begin in the order of their numbers, so all that follows an
/// unfinished message waits with it.
#[derive(Default)]
pub struct Assembler {
    waiting: VecDeque<Unit>,
    waiting_bytes: usize,
}

impl Assembler {
    pub fn next(&mut self, bytes: &mut BytesMut) -> Parsed<Option<Unit>> {
        while self.waiting.front_mut().is_none_or(|it| it.unfinished().is_some()) {
            let Some(unit) = read(bytes)? else { return Ok(None) };
            self.waiting_bytes += unit.frames[0].len();
            if self.waiting_bytes > MAX_FRAME_BYTES || self.waiting.len() > MOST_WAITING {
                return Err(Unreadable::TooLarge);
            }
            self.add(unit);
        }
        let unit = self.waiting.pop_front();
        self.waiting_bytes -= unit.iter().flat_map(|it| &it.frames).map(Bytes::len).sum::<usize>();
        Ok(unit)
    }

    fn add(&mut self, mut unit: Unit) {
        let Body::Performative(performative) = &unit.body else {
            return self.waiting.push_back(unit);
        };
        for earlier in &mut self.waiting {
            let is_on_session = earlier.channel == unit.channel;
            let Some(first) = earlier.unfinished() else { continue };
            match &**performative {
                Performative::Transfer(next) if is_on_session && next.handle == first.handle => {
                    (first.more, first.aborted) = (next.more, next.aborted);
                    first.settled = first.settled.max(next.settled);
                    first.state = next.state.clone().or(first.state.take());
                    earlier.frames.append(&mut unit.frames);
                    return earlier.payload.append(&mut unit.payload);
                }
                Performative::Detach(it) => {
                    first.aborted = is_on_session && it.handle == first.handle
                }
                Performative::End(_) => first.aborted = is_on_session,
                Performative::Close(_) => first.aborted = true,
                _ => {}
            }
        }
        self.waiting.push_back(unit);
    }
}

fn read(bytes: &mut BytesMut) -> Parsed<Option<Unit>> {
    // It comes again after SASL, and as a size it would be over any limit.
    if bytes.starts_with(b"AMQP") {
        let header = (bytes.len() >= HEADER_BYTES).then(|| bytes.split_to(HEADER_BYTES).freeze());
        let body = Body::ProtocolHeader;
        return Ok(header.map(|it| Unit {
            frames: vec![it],
            channel: 0,
            body,
            payload: Vec::new(),
        }));
    }
    let Some(frame) = next_frame(bytes, 0)? else { return Ok(None) };
    let Parts { kind, channel, body, payload } = Parts::read(&mut frame.clone())?;
    let body = match kind {
        _ if body.is_empty() => Body::Heartbeat,
        SASL_FRAME => Body::Sasl(body),
        _ => Body::Performative(decode(&body)?),
    };
    Ok(Some(Unit { frames: vec![frame], channel, body, payload: vec![payload] }))
}
