//! A link's state: commands to publishes, and their answers to events.

mod leave;
mod reader;

use std::{
    ops::ControlFlow::{Break, Continue},
    sync::Arc,
};

use bytes::{Bytes, BytesMut};
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use self::{leave::Leaving, reader::Reader};
use super::{
    driver::Routes,
    login::ANSWERS,
    names,
    rules::Rules,
    state::{self, PubAck},
    wire::{self, Address, Op, Verb},
};
use crate::{
    broker::{
        Command, LinkEvent, Outgoing, Subscription, Token,
        burst::{Burst, Receipt},
        pump::{Events, Flow, Session, or_end},
    },
    numbered::Numbered,
};

/// What a request's answer is for.
enum Awaited {
    Publish(Option<Token>),
    Receipt(Receipt),
    /// With whether it was a request to make the consumer.
    Consumer(Box<Subscription>, Token, bool),
    /// The delivery that is to be settled once its copy is among the dead letters.
    DeadLetter(Bytes, Option<Token>),
    /// That every settlement before it has been applied.
    Settled,
}

pub struct NatsSession {
    out: BytesMut,
    events: Events,
    inbox: String,
    /// Where the subject of each request's answer is spelled.
    reply: String,
    max_payload: u64,
    rules: Rules,
    routes: Arc<Routes>,
    itemised: bool,
    /// The subject of each queue that has been published to.
    subjects: FxHashMap<Arc<str>, Arc<str>>,
    /// Numbers requests and subscriptions.
    serial: u64,
    awaited: Numbered<Awaited>,
    acks: Burst<Bytes>,
    /// The latest settlement since they were last known to have been applied.
    last_settled: Option<Bytes>,
    is_subscribing: bool,
    reader: Option<Reader>,
    leaving: Option<Leaving>,
    /// Pings that have not been answered.
    pings: u32,
}

impl NatsSession {
    pub fn new(
        events: Events,
        inbox: String,
        max_payload: u64,
        rules: Rules,
        routes: Arc<Routes>,
        itemised: bool,
    ) -> Self {
        Self {
            out: BytesMut::new(),
            events,
            inbox,
            reply: String::new(),
            max_payload,
            rules,
            routes,
            itemised,
            subjects: FxHashMap::default(),
            serial: 0,
            awaited: Numbered::default(),
            acks: Burst::new(),
            last_settled: None,
            is_subscribing: false,
            reader: None,
            leaving: None,
            pings: 0,
        }
    }

    fn request(&mut self, subject: &str, headers: &[u8], body: &[u8], awaited: Awaited) {
        self.serial += 1;
        self.awaited.insert(self.serial, awaited);
        self.reply.clear();
        self.reply.extend([&self.inbox, ".", itoa::Buffer::new().format(self.serial)]);
        wire::write(&mut self.out, Address { subject, sid: "", reply: &self.reply }, headers, body);
    }

    fn publish(&mut self, message: &Outgoing, token: Option<Token>) -> Result<(), String> {
        if !self.subjects.contains_key(&message.queue) {
            let stream = names::stream(&message.queue).map_err(|why| why.to_string())?;
            let subject = self.routes.of(&stream).subject.unwrap_or(stream);
            self.subjects.insert(message.queue.clone(), subject.into());
        }
        if let Some((name, _)) = message.headers.iter().find(|it| !wire::is_header_name(&it.0)) {
            return Err(format!("{name:?} cannot name a header of NATS"));
        }
        let headers = match message.headers.is_empty() {
            true => Vec::new(),
            false => wire::write_headers(&[], &message.headers),
        };
        // The server would hang up.
        if (headers.len() + message.body.len()) as u64 > self.max_payload {
            return Err(format!("the server's max_payload is {} bytes", self.max_payload));
        }
        let subject = self.subjects[&message.queue].clone();
        self.request(&subject, &headers, &message.body, Awaited::Publish(token));
        Ok(())
    }

    fn answered(&mut self, op: &Op, subject: &str) -> Flow {
        let serial = subject.get(self.inbox.len() + 1..).and_then(|serial| serial.parse().ok());
        match serial.and_then(|serial| self.awaited.remove(serial)) {
            None => {}
            Some(Awaited::Publish(token)) => match stored(op) {
                Ok(()) => token.into_iter().for_each(|it| self.events.emit(LinkEvent::Done(it))),
                Err(why) => self.events.refuse(token, why),
            },
            Some(Awaited::Receipt(receipt)) if op.status().is_none() => {
                receipt.arrived(&self.events)
            }
            Some(Awaited::Receipt(_)) => return Break(Err("the consumer is gone".into())),
            Some(Awaited::Consumer(wanted, token, is_new)) => {
                self.found(op, *wanted, token, is_new)
            }
            Some(Awaited::DeadLetter(tag, token)) => self.dead_lettered(tag, token, stored(op)),
            Some(Awaited::Settled) => self.left()?,
        }
        Continue(())
    }
}

fn stored(answer: &Op) -> Result<(), String> {
    match state::pub_ack(answer) {
        Ok(PubAck { duplicate: false, .. }) => Ok(()),
        Ok(_) => Err("the stream has had this Nats-Msg-Id, and dropped the message".into()),
        Err(why) if (why.code, why.err_code) == (503, 0) => {
            Err("no stream takes this subject".into())
        }
        Err(why) => Err(why.description),
    }
}

impl Session for NatsSession {
    fn output(&mut self) -> &mut BytesMut {
        &mut self.out
    }

    fn takes_commands(&self) -> bool {
        !self.is_subscribing && self.leaving.is_none()
    }

    fn execute(&mut self, command: Command) -> Flow {
        if !matches!(command, Command::Settle(..)) {
            self.end_burst();
        }
        match command {
            Command::Publish(message, token) => {
                if let Err(why) = self.publish(&message, token) {
                    self.events.refuse(token, why);
                }
            }
            Command::Subscribe(wanted, token) => {
                if let Err(why) = self.subscribe(wanted, token) {
                    self.events.refuse(Some(token), why);
                }
            }
            Command::Settle(tag, how, token) => self.settle(tag, how, token),
            Command::Unsubscribe(token) => self.leave(Some(token)),
            Command::Close => self.leave(None),
            Command::Stall(..) => {}
        }
        Continue(())
    }

    fn receive(&mut self, input: &mut BytesMut) -> Flow {
        while let Some(op) = or_end(wire::cut(input))? {
            match op.verb {
                Verb::Msg => match op.address() {
                    Address { subject, sid: ANSWERS, .. } => self.answered(&op, subject)?,
                    address => self.delivered(&op, address)?,
                },
                Verb::Ping => self.out.extend_from_slice(wire::PONG),
                Verb::Pong => {
                    self.pings = self.pings.saturating_sub(1);
                    self.ponged()?;
                }
                Verb::Err => return Break(Err(format!("the server said: {}", op.complaint()))),
                Verb::Info | Verb::Ok => {}
                Verb::Connect | Verb::Pub | Verb::Sub | Verb::Unsub => {
                    return Break(Err("the server sent an operation that is a client's".into()));
                }
            }
        }
        Continue(())
    }

    fn heartbeat(&mut self) {
        self.pings += 1;
        self.out.extend_from_slice(wire::PING);
    }

    fn advance(&mut self) {
        self.end_burst();
        self.extend();
        self.pull();
        self.prove_settled();
    }

    fn next_due(&self) -> Option<Instant> {
        self.reader.as_ref()?.next_extension()
    }
}
