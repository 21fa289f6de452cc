//! Observes one connection. Replies pair with requests by order alone, so the tap must neither
//! reorder a frame nor drop one without putting another in its place.

mod login;
mod reply;
mod request;
mod script;
#[cfg(test)]
mod tests;

use std::{
    collections::VecDeque,
    hash::{DefaultHasher, Hash, Hasher},
};

use bytes::{Bytes, BytesMut};

use self::{login::Login, reply::Awaited, request::Multi};
use super::{
    entry::EntryId,
    resp::{self, Framer},
};
use crate::{
    broker::{
        Endpoint,
        decoder::{Decoder, Fact, Frame, Headers, MAX_FRAME_BYTES, Refusal, Role, Side},
    },
    model::link::FrameKind,
};

const FULL: &[u8] = b"-OOM command not allowed when used memory > 'maxmemory'.\r\n";
const DROPPED: &[u8] = b"-ERR ackcheck dropped this command or its reply\r\n";

pub struct RedisDecoder {
    watch: bool,
    is_itemised: bool,
    proves_acks: bool,
    login: Option<Login>,
    /// By side.
    framers: [Framer; 2],
    /// By side: frames that come before any more are read.
    ready: [VecDeque<Frame>; 2],
    awaited: VecDeque<Awaited>,
    multi: Option<Multi>,
    /// The client has a `WATCH`, so its next transaction may come to nothing.
    is_watching: bool,
    /// It has subscribed to a channel, so the broker speaks unasked.
    is_listening: bool,
    /// For how many more commands it has turned replies off.
    unanswered: u64,
    /// What would take the place of the latest reply that had deliveries.
    no_deliveries: &'static [u8],
    /// Numbers publishes and transactions.
    serial: u64,
}

/// An entry's number, which is the same on every connection.
fn delivery_number(stream: &[u8], id: EntryId) -> u64 {
    hash((stream, id))
}

fn hash(parts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn control(bytes: Bytes) -> Frame {
    Frame::new(bytes, Role::Control)
}

impl RedisDecoder {
    pub fn new(watch: bool) -> Self {
        Self {
            watch,
            is_itemised: false,
            proves_acks: false,
            login: None,
            framers: [(); 2].map(|()| Framer::new(MAX_FRAME_BYTES)),
            ready: Default::default(),
            awaited: VecDeque::new(),
            multi: None,
            is_watching: false,
            is_listening: false,
            unanswered: 0,
            no_deliveries: b"",
            serial: 0,
        }
    }

    fn emit(&mut self, from: Side, mut frame: Frame) {
        let needs_fence = self.is_itemised && frame.role != Role::Control;
        if !self.watch {
            frame.facts.clear();
        }
        self.ready[from as usize].push_back(frame);
        // Nothing overtakes a control frame, and that waits behind a frame that is delayed.
        self.ready[from as usize].extend(needs_fence.then(|| control(Bytes::new())));
    }

    /// The latest request will not reach the broker. A ping keeps its place among the replies.
    fn answer_instead(&mut self, bytes: &'static [u8]) {
        let Some(awaited) = self.awaited.back_mut() else { return };
        let facts = match *awaited {
            Awaited::Publish(publish) => vec![Fact::Confirmed { publish, stored: false }],
            _ => Vec::new(),
        };
        *awaited = Awaited::Replaced(Frame { facts, ..control(Bytes::from_static(bytes)) });
        self.ready[Side::Client as usize].push_front(control(resp::command(&["PING"])));
    }
}

impl Decoder for RedisDecoder {
    fn next(&mut self, from: Side, bytes: &mut BytesMut) -> Result<Option<Frame>, String> {
        if self.ready[from as usize].is_empty() {
            match from {
                Side::Client => self.read_request(bytes)?,
                Side::Broker => self.read_reply(bytes)?,
            }
        }
        Ok(self.ready[from as usize].pop_front())
    }

    fn dropped(&mut self, frame: &Frame) {
        let stand_in = match frame.role {
            Role::Data(FrameKind::Acks) => return self.answer_instead(b":0\r\n"),
            Role::Data(FrameKind::Publishes) => return self.answer_instead(DROPPED),
            Role::Data(FrameKind::Confirms) => DROPPED,
            Role::Data(FrameKind::Deliveries) => self.no_deliveries,
            _ => return,
        };
        let facts = frame.facts.iter().filter_map(|fact| match *fact {
            Fact::Confirmed { publish, .. } => Some(Fact::Confirmed { publish, stored: false }),
            _ => None,
        });
        let frame = Frame { facts: facts.collect(), ..control(Bytes::from_static(stand_in)) };
        self.ready[Side::Broker as usize].push_front(frame);
    }

    fn itemise(&mut self) {
        self.is_itemised = true;
    }

    fn prove_acks(&mut self) {
        self.proves_acks = true;
    }

    fn with_headers(&self, publish: &Bytes, headers: &[Headers]) -> Option<Bytes> {
        let whole = Framer::new(MAX_FRAME_BYTES).cut(&mut publish[..].into()).ok()??;
        let (arguments, headers) = (request::arguments(&whole.parse().ok()?), headers.first()?);
        let (head, fields) = arguments.split_at_checked(request::first_field(&arguments)?)?;
        let is_kept = |pair: &&[Bytes]| headers.iter().all(|(name, _)| pair[0] != **name);
        let kept = head.iter().chain(fields.chunks(2).filter(is_kept).flatten());
        let added = headers.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
        Some(resp::command(&Vec::from_iter(kept.map(|it| &it[..]).chain(added))))
    }

    fn refuse(&mut self, publish: &Frame) -> Option<Refusal> {
        (publish.role == Role::Data(FrameKind::Publishes)).then(|| self.answer_instead(FULL))?;
        Some(Refusal { answer: control(Bytes::new()), hangs_up: false })
    }

    fn log_in_as(&mut self, broker: &Endpoint) {
        self.login = Some(Login::new(broker));
    }
}
