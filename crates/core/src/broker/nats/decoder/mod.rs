//! Follows a NATS connection for the tap. JetStream has no frames of its own, so the subjects say
//! what a message means.

mod consumers;
#[cfg(test)]
mod tests;

use bytes::{Bytes, BytesMut};
use rustc_hash::FxHashMap;
use serde_json::{Map, Value};

use self::consumers::Consumers;
use super::{
    login,
    names::{self, AckSubject},
    state::{self, ApiError, NO_CONSUMER, NO_MESSAGE, PubAck},
    wire::{self, Address, Op, Verb},
};
use crate::{
    broker::{
        Endpoint,
        decoder::{Decoder, Fact, Frame, Headers, Memory, Message, Refusal, Role, Side},
    },
    model::link::FrameKind,
};

/// A client would go to these, and so around the tap, or would begin TLS where the tap has none.
const HIDDEN: [&str; 5] =
    ["connect_urls", "ws_connect_urls", "tls_required", "tls_verify", "tls_available"];
const LOGIN: [&str; 6] = ["user", "pass", "auth_token", "jwt", "nkey", "sig"];
const API_ANSWER: &[u8] = br#"{"type":"io.nats.jetstream.api.v1."#;
/// A work queue's refusals of a consumer beside the one that it has, or of another sort.
const CLASHES: [u32; 4] = [10098, 10099, 10100, 10101];
const STREAM_DIFFERS: u32 = 10058;
/// What a full stream answers.
const REFUSAL: &[u8] =
    br#"{"error":{"code":503,"err_code":10077,"description":"maximum messages exceeded"},"stream":"","seq":0}"#;

/// What a client's request is, by the subject that its answer will come to.
enum Awaited {
    Publish(u64),
    Ack(Vec<u64>),
}

/// A subscription of the connection's, as the server knows it.
struct Interest {
    subject: String,
    /// How many messages it has had, and after how many it ends.
    count: u64,
    limit: Option<u64>,
}

pub struct NatsDecoder {
    watch: bool,
    /// By `sid`.
    interests: FxHashMap<String, Interest>,
    awaited: FxHashMap<String, Awaited>,
    publishes: u64,
    consumers: Consumers,
    /// What takes the place of the client's own login.
    login: Option<Vec<(String, Value)>>,
    expects_tls: bool,
}

impl NatsDecoder {
    pub fn new(watch: bool) -> Self {
        let (interests, awaited, consumers) = Default::default();
        Self { watch, interests, awaited, publishes: 0, consumers, login: None, expects_tls: false }
    }

    fn of_client(&mut self, op: &Op, frame: &mut Frame) -> Result<(), String> {
        let mut words = op.arguments().split_ascii_whitespace();
        match op.verb {
            Verb::Pub => self.published(op, frame),
            Verb::Connect if self.watch && op.settings()?.get("headers") != Some(&true.into()) => {
                return Err("the NATS client takes no headers, which tell the messages apart; \
                            use one that is made for NATS 2.2 or later"
                    .into());
            }
            Verb::Sub => {
                // A pull may overtake what is delayed, and must not overtake its inbox.
                frame.role = Role::Aside;
                let (subject, sid) =
                    words.next().zip(words.last()).ok_or("a NATS SUB has no sid")?;
                if self.watch {
                    let interest = Interest { subject: subject.to_owned(), count: 0, limit: None };
                    self.interests.insert(sid.to_owned(), interest);
                    self.consumers.listened(subject, sid, &mut frame.facts);
                }
            }
            Verb::Unsub => {
                let sid = words.next().ok_or("a NATS UNSUB has no sid")?;
                if let Some(interest) = self.interests.get_mut(sid) {
                    interest.limit = Some(words.next().and_then(|it| it.parse().ok()).unwrap_or(0));
                }
                self.expire(sid, &mut frame.facts);
            }
            Verb::Ping | Verb::Pong => frame.role = Role::Aside,
            Verb::Connect => {
                if let Some(login) = &self.login {
                    let mut settings = op.settings()?;
                    settings.retain(|name, _| !LOGIN.contains(&name.as_str()));
                    settings.extend(login.iter().cloned());
                    frame.bytes = greeting("CONNECT", settings);
                }
            }
            Verb::Info | Verb::Msg | Verb::Ok | Verb::Err => {
                return Err("the NATS client sent an operation that is a server's".into());
            }
        }
        Ok(())
    }

    fn expire(&mut self, sid: &str, facts: &mut Vec<Fact>) {
        if self.interests.get(sid).is_some_and(|it| it.limit.is_some_and(|limit| it.count >= limit))
        {
            self.interests.remove(sid);
            self.consumers.stopped_listening(sid, facts);
        }
    }

    fn published(&mut self, op: &Op, frame: &mut Frame) {
        let (Address { subject, reply, .. }, facts) = (op.address(), &mut frame.facts);
        let mut awaited = None;
        if let Some(ack) = AckSubject::parse(subject) {
            let said = consumers::Said::of(&op.body);
            frame.role = said.role(!reply.is_empty());
            if self.watch {
                let answered = self.consumers.told(ack, said, !reply.is_empty(), facts);
                awaited = (!answered.is_empty()).then_some(Awaited::Ack(answered));
            }
        } else if let Some((stream, consumer)) = names::pulled(subject) {
            frame.role = Role::Aside;
            if self.watch {
                self.consumers.pulled(stream, consumer, &op.body, facts);
            }
        } else if ["$JS.", "$SYS.", "_INBOX."].iter().any(|it| subject.starts_with(it)) {
            frame.role = Role::Aside;
        } else {
            self.publishes += 1;
            let (publish, confirming) = (self.publishes, !reply.is_empty());
            frame.role = Role::Data(FrameKind::Publishes);
            if self.watch {
                let (queue, message) = (subject.to_owned(), message(op));
                facts.push(Fact::Published {
                    publish,
                    queue,
                    message,
                    confirming,
                    transaction: None,
                });
                awaited = confirming.then_some(Awaited::Publish(publish));
            }
        }
        self.awaited.extend(awaited.map(|it| (reply.to_owned(), it)));
    }

    fn of_server(&mut self, op: &Op, frame: &mut Frame) -> Result<(), String> {
        match op.verb {
            Verb::Msg => {
                self.received(op, frame);
                let sid = op.address().sid;
                self.interests.get_mut(sid).into_iter().for_each(|it| it.count += 1);
                self.expire(sid, &mut frame.facts);
            }
            Verb::Info => {
                let mut settings = op.settings()?;
                let hidden = HIDDEN.iter().filter_map(|name| settings.shift_remove(*name)).count();
                settings.extend(self.expects_tls.then(|| ("tls_required".to_owned(), true.into())));
                if hidden > 0 || self.expects_tls {
                    frame.bytes = greeting("INFO", settings);
                }
            }
            Verb::Err if self.watch => {
                let words = op.complaint().to_owned();
                let lives_on = ["Permissions Violation", "Invalid Subject"]
                    .iter()
                    .any(|it| words.starts_with(it));
                frame.facts.push(if lives_on {
                    Fact::Complaint(words)
                } else {
                    Fact::HungUp(words)
                });
            }
            Verb::Ping | Verb::Pong | Verb::Ok => frame.role = Role::Aside,
            Verb::Err => {}
            Verb::Connect | Verb::Pub | Verb::Sub | Verb::Unsub => {
                return Err("the NATS server sent an operation that is a client's".into());
            }
        }
        Ok(())
    }

    fn received(&mut self, op: &Op, frame: &mut Frame) {
        let (to, facts) = (op.address(), &mut frame.facts);
        if let Some(ack) = AckSubject::parse(to.reply) {
            frame.role = Role::Data(FrameKind::Deliveries);
            if self.watch {
                self.consumers.delivered(
                    ack,
                    self.interests.contains_key(to.sid),
                    message(op),
                    facts,
                );
            }
            return;
        }
        if op.status().is_some_and(|status| status.starts_with("100")) {
            frame.role = Role::Aside;
            return;
        }
        if op.body.starts_with(br#"{"stream":"#) {
            frame.role = Role::Data(FrameKind::Confirms);
        }
        match self.awaited.remove(to.subject) {
            Some(Awaited::Publish(publish)) => {
                // An answer that is not JetStream's is a service's, and so the request arrived.
                let stored = match state::answer::<PubAck>(op) {
                    Ok(ack) => !ack.duplicate,
                    Err(why) => why.code == 0,
                };
                facts.push(Fact::Confirmed { publish, stored });
            }
            Some(Awaited::Ack(deliveries)) => {
                let refusal = op.status().map(|_| "the consumer is gone".to_owned());
                facts.extend(
                    deliveries
                        .into_iter()
                        .map(|delivery| Fact::Receipt { delivery, refusal: refusal.clone() }),
                );
            }
            None if !self.watch => {}
            None => match op.body.strip_prefix(API_ANSWER) {
                Some(kind) => self.api_answered(op, kind, facts),
                None => {
                    let is_routine =
                        |status: &&str| ["404", "408"].iter().any(|it| status.starts_with(it));
                    let status = op.status().filter(|it| !is_routine(it));
                    facts.extend(status.map(|it| Fact::Complaint(format!("status {it}"))));
                }
            },
        }
    }

    fn api_answered(&mut self, op: &Op, kind: &[u8], facts: &mut Vec<Fact>) {
        let is_consumer =
            kind.starts_with(b"consumer_create_") || kind.starts_with(b"consumer_info_");
        match state::answer::<Value>(op) {
            Ok(answer) if is_consumer => {
                if let Ok(info) = serde_json::from_value(answer) {
                    let interests = self.interests.iter().map(|(sid, it)| (&**sid, &*it.subject));
                    self.consumers.described(info, interests, facts);
                }
            }
            // Clients look before they create.
            Ok(_) | Err(ApiError { err_code: 0 | NO_CONSUMER | NO_MESSAGE, .. }) => {}
            Err(why) if CLASHES.contains(&why.err_code) => facts.push(Fact::Clash(why.description)),
            // Many workers expect this, and go on.
            Err(why) if why.err_code == STREAM_DIFFERS => facts.push(Fact::Complaint(format!(
                "{} (`declare: worker` leaves the streams to the worker)",
                why.description
            ))),
            Err(why) => facts.push(Fact::Complaint(why.description)),
        }
    }
}

fn message(op: &Op) -> Message {
    Message { headers: wire::read_headers(&op.headers), body: op.body.clone() }
}

fn greeting(verb: &str, settings: Map<String, Value>) -> Bytes {
    format!("{verb} {}\r\n", Value::Object(settings)).into()
}

fn reread(frame: &Bytes) -> Option<Op> {
    wire::cut(&mut BytesMut::from(&frame[..])).ok()?
}

impl Decoder for NatsDecoder {
    fn next(&mut self, from: Side, bytes: &mut BytesMut) -> Result<Option<Frame>, String> {
        let Some(op) = wire::cut(bytes)? else { return Ok(None) };
        let mut frame = Frame::new(op.bytes.clone(), Role::Control);
        match from {
            Side::Client => self.of_client(&op, &mut frame)?,
            Side::Broker => self.of_server(&op, &mut frame)?,
        }
        Ok(Some(frame))
    }

    fn log_in_as(&mut self, broker: &Endpoint) {
        self.login = Some(login::credentials(broker));
    }

    fn expect_tls(&mut self) {
        self.expects_tls = true;
    }

    fn share(&mut self, memory: &Memory) {
        self.consumers.known = memory.get();
    }

    fn with_headers(&self, publish: &Bytes, headers: &[Headers]) -> Option<Bytes> {
        let (op, mut out) = (reread(publish)?, BytesMut::new());
        wire::write(
            &mut out,
            op.address(),
            &wire::write_headers(&op.headers, headers.first()?),
            &op.body,
        );
        Some(out.freeze())
    }

    fn refuse(&mut self, publish: &Frame) -> Option<Refusal> {
        let op = reread(&publish.bytes)?;
        let subject = op.address().reply;
        let Awaited::Publish(publish) = self.awaited.remove(subject)? else { return None };
        let mut out = BytesMut::new();
        // As from the server, no answer reaches a client that does not listen for it.
        if let Some((sid, _)) =
            self.interests.iter().find(|(_, it)| names::matches(&it.subject, subject))
        {
            wire::write(&mut out, Address { subject, sid, reply: "" }, &[], REFUSAL);
        }
        let mut answer = Frame::new(out.freeze(), Role::Control);
        answer.facts.push(Fact::Confirmed { publish, stored: false });
        Some(Refusal { answer, hangs_up: false })
    }
}
