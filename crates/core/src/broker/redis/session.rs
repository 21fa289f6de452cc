//! A link's commands as Redis's, and their replies, which pair with them by order alone.

use std::{
    collections::VecDeque,
    ops::ControlFlow::{Break, Continue},
    sync::Arc,
    time::Duration,
};

use bytes::BytesMut;
use tokio::time::Instant;

use super::{
    GROUP,
    connection::MAX_REPLY_BYTES,
    dead_stream,
    driver::Shared,
    entry::{BODY, Entry, EntryId},
    reader::{Fetch, Held, Reader, Request},
    resp::{self, Framer, Value},
    stream::make_group,
};
use crate::{
    broker::{
        AckMode, Command, ConnectOptions, LinkEvent, Outgoing, Settlement, Subscription, Tag,
        Token,
        pump::{Events, Flow, Session, or_end},
    },
    sync::lock,
};

/// A consumer that has heard nothing for this many heart-beats has gone. A link that is not frozen
/// ends sooner by itself.
const MISSED_HEARTBEATS: u32 = 3;
const LONGEST_HEARTBEAT: Duration = Duration::from_secs(24 * 3600);

/// What a reply will answer.
enum Awaited {
    /// An error ends the link, unless there is a token to refuse.
    Outcome(Option<Token>),
    Ack(Option<Token>),
    /// A part of a transaction, whose `EXEC` will tell of any error.
    Queued,
    Group(Token),
    Fetch(Fetch),
    Unsubscribed(Token),
    Goodbye,
}

pub struct RedisSession {
    shared: Arc<Shared>,
    options: ConnectOptions,
    events: Events,
    output: BytesMut,
    framer: Framer,
    awaited: VecDeque<Awaited>,
    reader: Option<Reader>,
    /// That of the latest subscription, which acks may outlast.
    queue: Option<Arc<str>>,
    /// It is ending its subscription or its connection.
    is_leaving: bool,
    /// It has published with no delivery in hand, so it may again while a read waits.
    publishes_unprompted: bool,
}

impl RedisSession {
    pub fn new(shared: Arc<Shared>, options: ConnectOptions, events: Events) -> Self {
        Self {
            shared,
            options,
            events,
            output: BytesMut::new(),
            framer: Framer::new(MAX_REPLY_BYTES),
            awaited: VecDeque::new(),
            reader: None,
            queue: None,
            is_leaving: false,
            publishes_unprompted: false,
        }
    }

    fn send<A: AsRef<[u8]>>(&mut self, command: &[A], awaited: Awaited) {
        resp::write(&mut self.output, command);
        self.awaited.push_back(awaited);
    }

    fn fetch(&mut self, request: Option<Request>) {
        if let Some((command, fetch)) = request {
            self.send(&command, Awaited::Fetch(fetch));
        }
    }

    fn publish(&mut self, message: &Outgoing, token: Option<Token>) {
        self.publishes_unprompted |= self.reader.as_ref().is_none_or(|it| it.held.is_empty());
        let max_length = lock(&self.shared.max_lengths).get(&message.queue).map(u64::to_string);
        let mut command = Vec::with_capacity(7 + 2 * message.headers.len());
        command.extend([b"XADD", message.queue.as_bytes()]);
        command.extend(max_length.iter().flat_map(|most| [b"MAXLEN", most.as_bytes()]));
        command.push(b"*");
        let headers = message.headers.iter();
        command.extend(headers.flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]));
        command.extend([BODY.as_bytes(), &message.body]);
        self.send(&command, Awaited::Outcome(token));
    }

    fn subscribe(&mut self, wanted: Subscription, token: Token) {
        let why_not = match wanted {
            _ if self.reader.is_some() => "the link has a subscription",
            Subscription { selector: Some(_), .. } => "Redis has no selectors",
            Subscription { ack: AckMode::Cumulative, .. } => "Redis has no cumulative acks",
            _ => {
                // The group is lost with its stream when a server with no persistence restarts.
                self.send(&make_group(&wanted.queue), Awaited::Group(token));
                self.queue = Some(wanted.queue.clone());
                let heartbeat = Some(self.options.heartbeat).filter(|it| !it.is_zero());
                let patience = heartbeat.unwrap_or(LONGEST_HEARTBEAT) * MISSED_HEARTBEATS;
                let shared = self.shared.clone();
                self.reader = Some(Reader::new(shared, wanted, self.options.reclaims, patience));
                return;
            }
        };
        self.events.refuse(Some(token), why_not.to_owned());
    }

    fn settle(&mut self, tag: &Tag, how: Settlement, token: Option<Token>) {
        let (Tag::Opaque(name), Some(id), Some(queue)) =
            (tag, EntryId::of_tag(tag), self.queue.clone())
        else {
            return self.events.refuse(token, "it names no entry of this link's queue".into());
        };
        let retry = *lock(&self.shared.retry);
        match (how, self.reader.as_mut().and_then(|reader| reader.held.remove(&id))) {
            (Settlement::Ack, _) => {
                self.send(
                    &[b"XACK", queue.as_bytes(), GROUP.as_bytes(), name],
                    Awaited::Ack(token),
                );
            }
            (_, None) => self.events.refuse(token, "this link does not hold the entry".into()),
            (Settlement::Reject, Some(held)) => self.bury(&queue, &held.entry, "rejected", token),
            (Settlement::Nack, Some(held)) if retry.is_spent_by(held.deliveries) => {
                self.bury(&queue, &held.entry, "undelivered", token);
            }
            (Settlement::Nack, Some(held)) => {
                self.reader.iter_mut().for_each(|reader| reader.retry_after(&held, retry.delay));
                token.into_iter().for_each(|token| self.events.emit(LinkEvent::Done(token)));
            }
        }
    }

    /// Moves an entry to the dead letters, in one transaction.
    fn bury(&mut self, queue: &str, entry: &Entry, reason: &str, token: Option<Token>) {
        let dead = dead_stream(queue);
        let head = ["XADD", &dead, "*", "DEAD_LETTER_REASON", reason, "REAL_TOPIC", queue];
        let fields = entry.fields.iter().map(|field| &field[..]);
        self.send(&["MULTI"], Awaited::Queued);
        let add = Vec::from_iter(head.map(str::as_bytes).into_iter().chain(fields));
        self.send(&add, Awaited::Queued);
        self.send(&["XACK", queue, GROUP, &entry.id.to_string()], Awaited::Queued);
        self.send(&["EXEC"], Awaited::Outcome(token));
    }

    fn deliver(&mut self, held: Held) {
        let Some(reader) = &mut self.reader else { return };
        if lock(&self.shared.retry).is_spent_by(held.deliveries - 1) {
            let queue = reader.wanted.queue.clone();
            return self.bury(&queue, &held.entry, "undelivered", None);
        }
        self.events.emit(LinkEvent::Delivery(held.entry.incoming()));
        if reader.wanted.ack != AckMode::Auto {
            reader.held.insert(held.entry.id, held);
        }
    }

    fn answer(&mut self, awaited: Awaited, reply: &Value) -> Flow {
        let error = reply.error().or_else(|| reply.items().iter().find_map(Value::error));
        let done = |token| self.events.emit(LinkEvent::Done(token));
        match (awaited, error) {
            (Awaited::Queued, _) => {}
            (Awaited::Goodbye, _) => return Break(Ok(())),
            (Awaited::Unsubscribed(token), _) => {
                (self.reader, self.is_leaving) = (None, false);
                done(token);
            }
            (Awaited::Group(token), Some(why)) if !why.starts_with("BUSYGROUP") => {
                self.events.refuse(Some(token), why.to_owned());
                self.reader = None;
            }
            (Awaited::Group(token), _) => done(token),
            (Awaited::Outcome(Some(token)) | Awaited::Ack(Some(token)), Some(why)) => {
                self.events.refuse(Some(token), why.to_owned());
            }
            (Awaited::Fetch(_), _) if self.reader.is_none() => {}
            (_, Some(why)) => return Break(Err(why.to_owned())),
            // So the tap answers an ack that it has dropped, which is then to have no receipt.
            (Awaited::Ack(_), None) if self.options.itemised && reply.count() == Some(0) => {}
            (Awaited::Outcome(token) | Awaited::Ack(token), None) => {
                token.into_iter().for_each(done);
            }
            // Under NOACK what has been read is gone, so it must be handed over.
            (Awaited::Fetch(fetch), None) => {
                let is_leaving = self.is_leaving;
                let reader = self.reader.as_mut();
                let reader = reader.filter(|it| !is_leaving || it.wanted.ack == AckMode::Auto);
                let Some(reader) = reader else { return Continue(()) };
                let (entries, request) = reader.fetched(fetch, reply);
                entries.into_iter().for_each(|held| self.deliver(held));
                self.fetch(request.filter(|_| !is_leaving));
            }
        }
        Continue(())
    }
}

impl Session for RedisSession {
    fn output(&mut self) -> &mut BytesMut {
        &mut self.output
    }

    fn takes_commands(&self) -> bool {
        !self.is_leaving
    }

    fn execute(&mut self, command: Command) -> Flow {
        match command {
            Command::Publish(message, token) => self.publish(&message, token),
            Command::Subscribe(wanted, token) => self.subscribe(wanted, token),
            Command::Settle(tag, how, token) => self.settle(&tag, how, token),
            // Others may claim its entries only once its acks have been applied.
            Command::Unsubscribe(token) => {
                self.is_leaving = true;
                self.send(&["PING"], Awaited::Unsubscribed(token));
            }
            Command::Close => {
                self.is_leaving = true;
                self.send(&["QUIT"], Awaited::Goodbye);
            }
            Command::Stall(..) => {}
        }
        Continue(())
    }

    fn receive(&mut self, input: &mut BytesMut) -> Flow {
        self.reader.iter().for_each(Reader::renew);
        while let Some(frame) = or_end(self.framer.cut(input))? {
            let reply = or_end(frame.parse())?;
            let unasked = || reply.error().unwrap_or("the broker answered no command").to_owned();
            let awaited = or_end(self.awaited.pop_front().ok_or_else(unasked))?;
            self.answer(awaited, &reply)?;
        }
        Continue(())
    }

    fn heartbeat(&mut self) {
        if !self.is_leaving {
            self.send(&["PING"], Awaited::Outcome(None));
        }
    }

    fn advance(&mut self) {
        let reader = self.reader.as_mut().filter(|_| !self.is_leaving);
        let request = reader.and_then(|reader| reader.next_request(!self.publishes_unprompted));
        self.fetch(request);
    }

    fn next_due(&self) -> Option<Instant> {
        self.reader.as_ref().filter(|_| !self.is_leaving)?.next_due()
    }
}
