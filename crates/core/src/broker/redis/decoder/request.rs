//! What a client's commands mean.

use std::{mem, time::Duration};

use bytes::{Bytes, BytesMut};

use super::{
    RedisDecoder, control, delivery_number, hash,
    reply::{Awaited, Reading},
    script, text,
};
use crate::{
    broker::{
        Settlement,
        decoder::{Fact, Frame, Role, Side, Transaction},
        redis::{
            entry::{self, EntryId},
            resp::{self, Value},
        },
    },
    model::link::FrameKind,
};

/// A transaction that is being queued.
pub struct Multi {
    id: Transaction,
    /// What each of `EXEC`'s results will answer.
    results: Vec<Awaited>,
    /// It publishes or settles.
    has_effect: bool,
    /// Under a `WATCH` it may be dropped and tried again, and that loses no ack.
    uncertain_acks: Vec<u64>,
}

/// One command, understood.
#[derive(Default)]
pub struct Request {
    pub facts: Vec<Fact>,
    kind: Option<FrameKind>,
    reply: Awaited,
    /// What the tap asks behind it, and the deliveries that the answer is about.
    pub question: Option<(Frame, Vec<u64>)>,
}

pub fn arguments(command: &Value) -> Vec<Bytes> {
    command.items().iter().map_while(Value::bytes).cloned().collect()
}

fn is(argument: &[u8], word: &str) -> bool {
    argument.eq_ignore_ascii_case(word.as_bytes())
}

fn number(argument: Option<&Bytes>) -> Option<u64> {
    str::from_utf8(argument?).ok()?.parse().ok()
}

/// The number that follows a keyword.
fn option(arguments: &[Bytes], word: &str) -> Option<u64> {
    number(arguments.get(arguments.iter().position(|it| is(it, word))? + 1))
}

/// Where the fields of an `XADD` begin: behind its options and its id.
pub fn first_field(arguments: &[Bytes]) -> Option<usize> {
    let mut at = 2;
    loop {
        at += match &arguments.get(at)?.to_ascii_uppercase()[..] {
            b"NOMKSTREAM" | b"KEEPREF" | b"DELREF" | b"ACKED" => 1,
            b"MAXLEN" | b"MINID" if matches!(&arguments.get(at + 1)?[..], b"~" | b"=") => 3,
            b"MAXLEN" | b"MINID" | b"LIMIT" | b"IDMPAUTO" => 2,
            b"IDMP" => 3,
            _ => return Some(at + 1),
        };
    }
}

/// A consumer of one stream. Every request of its own says that it is there, on any connection.
fn consumer(stream: &Bytes, group: &Bytes, name: &Bytes) -> (u64, Fact) {
    let subscription = hash((stream, group, name));
    (subscription, Fact::Subscribed { subscription, queue: text(stream), window: None })
}

fn read_group(arguments: &[Bytes]) -> Option<Request> {
    let [_, _, group, name, rest @ ..] = arguments else { return None };
    let (options, streams) = rest.split_at(rest.iter().position(|it| is(it, "STREAMS"))?);
    let (mut facts, mut subscriptions) = (Vec::new(), Vec::new());
    for stream in streams[1..].iter().take(streams.len().saturating_sub(1) / 2) {
        let (subscription, subscribed) = consumer(stream, group, name);
        subscriptions.push((stream.clone(), subscription));
        facts.push(subscribed);
        let tried = |ms| Fact::ClaimTried { queue: text(stream), min_idle_ms: Some(ms) };
        facts.extend(option(options, "CLAIM").map(tried));
    }
    // The end of a wait is the only heart-beat that an idle consumer has.
    let wait = |ms| Fact::Heartbeat(Some(Duration::from_millis(ms)).filter(|it| !it.is_zero()));
    facts.extend(option(options, "BLOCK").map(|ms| wait(ms.min(u32::MAX.into()))));
    let auto = options.iter().any(|it| is(it, "NOACK"));
    let reply = Awaited::Entries(Reading::Group { subscriptions, auto });
    Some(Request { facts, reply, ..Request::default() })
}

fn claim(arguments: &[Bytes], is_automatic: bool) -> Option<Request> {
    let [_, stream, group, name, min_idle, ..] = arguments else { return None };
    let (subscription, subscribed) = consumer(stream, group, name);
    let tried = Fact::ClaimTried { queue: text(stream), min_idle_ms: number(Some(min_idle)) };
    let reading = Reading::Claim { stream: stream.clone(), subscription, is_automatic };
    let reply = Awaited::Entries(reading);
    Some(Request { facts: vec![subscribed, tried], reply, ..Request::default() })
}

/// Asking about one entry is how a worker learns its attempts, and no search for idle ones.
fn list_pending(arguments: &[Bytes]) -> Option<Request> {
    let [_, stream, _, range @ ..] = arguments else { return None };
    let tried = Fact::ClaimTried { queue: text(stream), min_idle_ms: option(range, "IDLE") };
    let is_one = matches!(range, [from, to, ..] if from == to);
    (!is_one).then(|| Request { facts: vec![tried], ..Request::default() })
}

/// A worker that claims only ids reads each entry by a range of one.
fn range(arguments: &[Bytes]) -> Option<Request> {
    let [_, stream, from, to, ..] = arguments else { return None };
    let reply = Awaited::Entries(Reading::Range { stream: stream.clone() });
    (from == to).then(|| Request { reply, ..Request::default() })
}

impl RedisDecoder {
    pub(super) fn read_request(&mut self, input: &mut BytesMut) -> Result<(), String> {
        let (bytes, arguments) = match input.first() {
            None => return Ok(()),
            Some(b'*') => match self.framers[Side::Client as usize].cut(input)? {
                Some(whole) => (whole.bytes.clone(), arguments(&whole.parse()?)),
                None => return Ok(()),
            },
            // An inline command, as a health check may send.
            Some(first) if first.is_ascii_alphabetic() || first.is_ascii_whitespace() => {
                let Some(length) = resp::line_length(input)? else { return Ok(()) };
                let line = input.split_to(length).freeze();
                let words = line.split(u8::is_ascii_whitespace).filter(|it| !it.is_empty());
                (line.clone(), words.take(1).map(Bytes::copy_from_slice).collect())
            }
            Some(first) => {
                return Err(format!("no Redis command begins with the byte {first:#04x}"));
            }
        };
        let Some(name) = arguments.first().map(|name| name.to_ascii_uppercase()) else {
            self.emit(Side::Client, control(bytes));
            return Ok(());
        };
        if let Some((bytes, reply)) = self.log_in(&name, &arguments) {
            self.awaited.push_back(reply);
            self.emit(Side::Client, control(bytes));
            return Ok(());
        }
        let is_answered = self.is_answered(&name, &arguments);
        let was_queueing = self.multi.is_some();
        let Request { facts, kind, mut reply, question } =
            self.understand(&name, &arguments, is_answered).unwrap_or_default();
        if let Some(multi) = self.multi.as_mut().filter(|_| was_queueing) {
            multi.results.push(mem::take(&mut reply));
        }
        self.awaited.extend(is_answered.then_some(reply));
        // A fault cannot take one command out of a transaction.
        let kind = kind.filter(|_| is_answered && !was_queueing);
        let role = kind.map_or(Role::Control, Role::Data);
        self.emit(Side::Client, Frame { facts, ..Frame::new(bytes, role) });
        if let Some((question, deliveries)) = question {
            self.awaited.push_back(Awaited::StillPending(deliveries));
            self.emit(Side::Client, question);
        }
        Ok(())
    }

    /// Whether the command gets one reply in its turn.
    fn is_answered(&mut self, name: &[u8], arguments: &[Bytes]) -> bool {
        match (name, arguments) {
            (b"SUBSCRIBE" | b"PSUBSCRIBE" | b"SSUBSCRIBE", _)
            | (b"UNSUBSCRIBE" | b"PUNSUBSCRIBE" | b"SUNSUBSCRIBE", _) => {
                self.is_listening = true;
                return false;
            }
            (b"CLIENT", [_, what, mode]) if is(what, "REPLY") => {
                self.unanswered = match &mode.to_ascii_uppercase()[..] {
                    b"OFF" => u64::MAX,
                    b"SKIP" => self.unanswered.max(2),
                    _ => 0,
                };
            }
            _ => {}
        }
        let left = self.unanswered.saturating_sub(1);
        mem::replace(&mut self.unanswered, left) == 0
    }

    fn understand(&mut self, name: &[u8], arguments: &[Bytes], answered: bool) -> Option<Request> {
        let only = |facts, reply| Some(Request { facts, reply, ..Request::default() });
        match name {
            b"XADD" => self.publish(arguments, answered),
            b"XACK" | b"XACKDEL" | b"XDEL" | b"XDELEX" => {
                self.settle(arguments, Settlement::Ack, answered)
            }
            b"XNACK" => self.settle(arguments, Settlement::Nack, answered),
            b"XREADGROUP" => read_group(arguments),
            b"XCLAIM" | b"XAUTOCLAIM" => claim(arguments, name == b"XAUTOCLAIM"),
            b"XPENDING" => list_pending(arguments),
            b"XRANGE" | b"XREVRANGE" => range(arguments),
            b"EVAL" | b"EVALSHA" | b"FCALL" => {
                let may_ask = self.proves_acks && self.unanswered == 0 && self.multi.is_none();
                Some(script::request(arguments, may_ask))
            }
            b"WATCH" | b"UNWATCH" => {
                self.is_watching = name == b"WATCH";
                None
            }
            b"MULTI" if self.multi.is_none() => {
                self.serial += 1;
                let id = Transaction::OfConnection(self.serial);
                let (results, has_effect, uncertain_acks) = Default::default();
                self.multi = Some(Multi { id, results, has_effect, uncertain_acks });
                None
            }
            b"EXEC" => {
                let Multi { id, results, has_effect, uncertain_acks } = self.end_multi()?;
                let commit = has_effect.then_some(Fact::Commit { transaction: id, answered });
                let acks = uncertain_acks.iter().map(|&delivery| Fact::MayAck { delivery });
                let facts = commit.into_iter().chain(acks).collect();
                let transaction = has_effect.then_some(id);
                only(facts, Awaited::Exec { transaction, results, uncertain_acks })
            }
            b"DISCARD" | b"RESET" => {
                let transaction = self.end_multi()?.id;
                only(vec![Fact::Rollback { transaction, returns: false }], Awaited::Anything)
            }
            b"QUIT" => only(vec![Fact::Goodbye], Awaited::Goodbye),
            b"AUTH" | b"HELLO" | b"SELECT" => only(Vec::new(), Awaited::Complaint),
            _ => None,
        }
    }

    fn end_multi(&mut self) -> Option<Multi> {
        self.is_watching = false;
        self.multi.take()
    }

    /// The transaction that a publish or a settlement joins.
    fn join(&mut self) -> Option<Transaction> {
        let multi = self.multi.as_mut()?;
        multi.has_effect = true;
        Some(multi.id)
    }

    fn publish(&mut self, arguments: &[Bytes], confirming: bool) -> Option<Request> {
        let fields = arguments.get(first_field(arguments)?..)?;
        self.serial += 1;
        let (publish, transaction) = (self.serial, self.join());
        let facts = self.watch.then(|| {
            let (queue, message) = (text(&arguments[1]), entry::message(fields));
            Fact::Published { publish, queue, message, confirming, transaction }
        });
        Some(Request {
            facts: Vec::from_iter(facts),
            kind: Some(FrameKind::Publishes),
            reply: transaction.map_or(Awaited::Publish(publish), |_| Awaited::Complaint),
            question: None,
        })
    }

    /// Deleting an entry settles it as surely as an ack does.
    fn settle(&mut self, arguments: &[Bytes], how: Settlement, answered: bool) -> Option<Request> {
        let [_, stream, rest @ ..] = arguments else { return None };
        let ids = rest.iter().filter_map(|it| EntryId::parse(it));
        let deliveries = Vec::from_iter(ids.map(|id| delivery_number(stream, id)));
        let (is_ack, transaction) = (how == Settlement::Ack, self.join());
        if let Some(multi) = self.multi.as_mut().filter(|_| is_ack && self.is_watching) {
            multi.uncertain_acks.extend(deliveries);
            return None;
        }
        let answered = answered && is_ack && transaction.is_none();
        let settled =
            |&delivery| Fact::Settled { delivery, how, answered, implied: false, transaction };
        Some(Request {
            facts: deliveries.iter().map(settled).collect(),
            kind: is_ack.then_some(FrameKind::Acks),
            reply: if answered { Awaited::Receipts(deliveries) } else { Awaited::Complaint },
            question: None,
        })
    }
}
