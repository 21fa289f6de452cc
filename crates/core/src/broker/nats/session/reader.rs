//! A subscription: pulls that keep a window full, acks in progress, and settlements.

use std::{
    ops::ControlFlow::{Break, Continue},
    time::Duration,
};

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use super::{Awaited, NatsSession};
use crate::broker::{
    AckMode, Incoming, LinkEvent, Settlement, Subscription, Tag, Token,
    burst::Receipt,
    nats::{
        names::{self, API, AckSubject},
        rules::Rules,
        state::{self, ConsumerInfo, NO_CONSUMER},
        wire::{self, Address, Op},
    },
    pump::Flow,
};

/// The server limits the pulls that wait, so none is for less than this share of the window.
const MOST_PULLS: usize = 8;
/// What is held is looked over this often in each `ack_wait`, and extended from the second look.
const LOOKS: u32 = 5;
const SHORTEST_LOOK: Duration = Duration::from_millis(5);
/// A consumer that a link has to make, on a stream of someone else's, removes itself after this long.
const LEFT_FOR: Duration = Duration::from_secs(3600);

pub struct Reader {
    pub sid: String,
    stream: String,
    /// The subject to pull from, and the one that deliveries come to.
    pull: (String, String),
    window: usize,
    /// Messages that were asked for and have not come.
    credit: usize,
    attempts: Option<u32>,
    /// By the subject that settles it.
    held: FxHashMap<Bytes, Held>,
    /// When what is held is next looked over, and how often. `None` lets the timer run out.
    looks: Option<(Instant, Duration)>,
}

/// A delivery, kept in case it has to be copied to the dead letters.
struct Held {
    headers: Bytes,
    body: Bytes,
    was_looked_at: bool,
}

impl Reader {
    pub fn next_extension(&self) -> Option<Instant> {
        self.looks.filter(|_| !self.held.is_empty()).map(|(due, _)| due)
    }
}

fn text(tag: &[u8]) -> &str {
    str::from_utf8(tag).unwrap_or_default()
}

impl NatsSession {
    pub(super) fn subscribe(&mut self, wanted: Subscription, token: Token) -> Result<(), String> {
        if wanted.ack != AckMode::Individual || wanted.selector.is_some() || self.reader.is_some() {
            return Err(
                "a link to NATS has one subscription, with single acks and no selector".into()
            );
        }
        let stream = names::stream(&wanted.queue).map_err(|why| why.to_string())?;
        let consumer = self.routes.of(&stream).consumer.unwrap_or_else(|| stream.clone());
        let subject = format!("{API}.CONSUMER.INFO.{stream}.{consumer}");
        self.request(&subject, &[], &[], Awaited::Consumer(wanted.into(), token, false));
        self.is_subscribing = true;
        Ok(())
    }

    pub(super) fn found(&mut self, op: &Op, wanted: Subscription, token: Token, is_new: bool) {
        let stream = names::spelling(&wanted.queue);
        let outcome = match state::answer::<ConsumerInfo>(op) {
            Err(why) if why.err_code == NO_CONSUMER && !is_new => {
                let mut request = Rules { max_deliver: -1, ..self.rules }.consumer(&stream);
                request["config"]["inactive_threshold"] = (LEFT_FOR.as_nanos() as u64).into();
                let subject = format!("{API}.CONSUMER.DURABLE.CREATE.{stream}.{stream}");
                let awaited = Awaited::Consumer(wanted.into(), token, true);
                return self.request(&subject, &[], request.to_string().as_bytes(), awaited);
            }
            Err(why) => Err(why.description),
            Ok(it) if it.config.deliver_subject.is_some() || it.config.ack_policy != "explicit" => {
                Err(format!("{} is not a pull consumer with explicit acks", it.name))
            }
            Ok(it) => {
                names::stream(&it.name).map(|name| (name, it.config)).map_err(|why| why.to_string())
            }
        };
        self.is_subscribing = false;
        let (consumer, config) = match outcome {
            Ok(found) => found,
            Err(why) => return self.events.refuse(Some(token), why),
        };
        self.serial += 1;
        let (sid, inbox) =
            (self.serial.to_string(), format!("{}.pull.{}", self.inbox, self.serial));
        self.out.extend_from_slice(format!("SUB {inbox} {sid}\r\n").as_bytes());
        let every = (Duration::from_nanos(config.ack_wait) / LOOKS).max(SHORTEST_LOOK);
        self.reader = Some(Reader {
            sid,
            pull: (names::pull(&stream, &consumer), inbox),
            stream,
            window: wanted.window as usize,
            credit: 0,
            attempts: config.attempts(),
            held: FxHashMap::default(),
            looks: wanted.extends.then(|| (Instant::now() + every, every)),
        });
        self.events.emit(LinkEvent::Done(token));
    }

    pub(super) fn pull(&mut self) {
        let Some(reader) = self.reader.as_mut().filter(|_| self.leaving.is_none()) else { return };
        let room = reader.window.saturating_sub(reader.held.len() + reader.credit);
        if room > 0 && (reader.credit == 0 || room * MOST_PULLS >= reader.window) {
            reader.credit += room;
            let (subject, inbox) = &reader.pull;
            wire::publish(&mut self.out, subject, inbox, room.to_string().as_bytes());
        }
    }

    pub(super) fn delivered(&mut self, op: &Op, to: Address) -> Flow {
        let Some(reader) = self.reader.as_mut().filter(|it| it.sid == to.sid) else {
            return Continue(());
        };
        if to.reply.is_empty() {
            let status = op.status().unwrap_or("a message that cannot be acked");
            return Break(Err(format!("the server answered a pull with {status}")));
        }
        let (tag, body) = (op.bytes.slice_ref(to.reply.as_bytes()), op.body.clone());
        reader.credit = reader.credit.saturating_sub(1);
        let held = Held { headers: op.headers.clone(), body: body.clone(), was_looked_at: false };
        reader.held.insert(tag.clone(), held);
        if self.leaving.is_none() {
            let headers = wire::read_headers(&op.headers);
            self.events.emit(LinkEvent::Delivery(Incoming {
                tag: Tag::Opaque(tag),
                headers,
                body,
            }));
        }
        Continue(())
    }

    pub(super) fn extend(&mut self) {
        let Some(Reader { looks: Some((due, every)), held, .. }) = &mut self.reader else { return };
        let now = Instant::now();
        if now < *due {
            return;
        }
        *due = now + *every;
        for (tag, held) in held {
            if std::mem::replace(&mut held.was_looked_at, true) {
                wire::publish(&mut self.out, text(tag), "", b"+WPI");
            }
        }
    }

    pub(super) fn settle(&mut self, tag: Tag, how: Settlement, token: Option<Token>) {
        let Tag::Opaque(tag) = tag else {
            return self.events.refuse(token, "that is no delivery of NATS".into());
        };
        let held = self.reader.as_mut().and_then(|it| it.held.remove(&tag));
        self.last_settled = Some(tag.clone());
        if how == Settlement::Ack {
            if let Some(earlier) = self.acks.push(tag, token) {
                wire::publish(&mut self.out, text(&earlier), "", b"+ACK");
            }
            if self.itemised {
                self.end_burst();
            }
            return;
        }
        self.end_burst();
        let attempt = AckSubject::parse(text(&tag)).map_or(0, |it| it.attempt);
        let limit = self.reader.as_ref().and_then(|it| it.attempts);
        let reason = match how {
            Settlement::Reject => "rejected",
            _ if limit.is_some_and(|limit| attempt >= limit.into()) => "max_deliver",
            _ => {
                let nak = format!("-NAK {{\"delay\":{}}}", self.rules.nak_delay.as_nanos());
                return self.tell(&tag, nak.as_bytes(), Receipt::of(token));
            }
        };
        let (Some(held), Some(Reader { stream, .. })) = (held, &self.reader) else {
            return self.events.refuse(token, "the link does not hold that message".into());
        };
        let added = [("DEAD_LETTER_REASON", reason.to_owned()), ("REAL_TOPIC", stream.clone())];
        let (dead, headers) =
            (names::dead_letters(stream), wire::write_headers(&held.headers, &added));
        self.request(&dead, &headers, &held.body, Awaited::DeadLetter(tag, token));
    }

    /// A message that the dead letters would not take stays on its stream.
    pub(super) fn dead_lettered(
        &mut self,
        tag: Bytes,
        token: Option<Token>,
        stored: Result<(), String>,
    ) {
        match stored {
            Ok(()) => self.tell(&tag, b"+TERM", Receipt::of(token)),
            Err(why) => self.events.refuse(token, format!("it could not be dead-lettered: {why}")),
        }
    }

    pub(super) fn end_burst(&mut self) {
        if let Some((tag, receipt)) = self.acks.end() {
            self.tell(&tag, b"+ACK", receipt);
        }
    }

    fn tell(&mut self, tag: &[u8], what: &[u8], receipt: Receipt) {
        match receipt.is_awaited() {
            true => self.request(text(tag), &[], what, Awaited::Receipt(receipt)),
            false => wire::publish(&mut self.out, text(tag), "", what),
        }
    }

    /// Ends the subscription. The oldest go back first.
    pub(super) fn give_back(&mut self) {
        let mut tags =
            Vec::from_iter(self.reader.take().into_iter().flat_map(|it| it.held.into_keys()));
        tags.sort_by_cached_key(|tag| AckSubject::parse(text(tag)).map(|it| it.sequence));
        for tag in tags {
            wire::publish(&mut self.out, text(&tag), "", b"-NAK");
            self.last_settled = Some(tag);
        }
    }
}
