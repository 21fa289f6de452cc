//! The JetStream consumers that a connection reads from, and what it holds of each.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::Value;

use crate::{
    broker::{
        Settlement,
        decoder::{Fact, Message, Name, Role},
        nats::{
            names::AckSubject,
            state::{ConsumerConfig, ConsumerInfo},
        },
    },
    model::link::FrameKind,
    sync::lock,
};

/// A client that makes consumers without end is not remembered for more.
const MOST_KNOWN: usize = 1000;

/// A stream, and a consumer of it.
type Key = (String, String);

/// What the server has told a client of its consumers. After a reconnect the client does not ask
/// again, so all its connections share this.
#[derive(Default)]
pub struct Known(Mutex<Vec<(Key, ConsumerConfig)>>);

#[derive(Default)]
pub struct Consumers {
    pub known: Arc<Known>,
    readers: BTreeMap<Key, Reader>,
    heartbeat: Option<Duration>,
    /// Numbers subscriptions and deliveries.
    serial: u64,
}

#[derive(Default)]
struct Reader {
    subscription: u64,
    is_live: bool,
    /// The subscription that a push consumer delivers to.
    sid: Option<String>,
    ack_policy: String,
    /// By the places that their ack subjects name, in the stream and among the deliveries.
    unsettled: BTreeMap<(u64, u64), u64>,
}

/// What a client publishes to an ack subject.
#[derive(Clone, Copy)]
pub enum Said {
    Ack,
    /// An ack whose answer is the next message.
    AckAndPull,
    Nak(Option<Duration>),
    /// No further attempt, and no dead letter either.
    Term,
    InProgress,
    /// The server ignores it.
    Nonsense,
}

impl Said {
    pub fn of(body: &[u8]) -> Self {
        match body {
            b"" | b"+ACK" | b"+OK" => Self::Ack,
            b"+WPI" => Self::InProgress,
            [b'+', b'N', b'X', b'T', ..] => Self::AckAndPull,
            [b'+', b'T', b'E', b'R', b'M', ..] => Self::Term,
            [b'-', b'N', b'A', b'K', delay @ ..] => Self::Nak(
                nanos(delay, &["delay"])
                    .or_else(|| humantime::parse_duration(str::from_utf8(delay).ok()?.trim()).ok()),
            ),
            _ => Self::Nonsense,
        }
    }

    pub fn role(self, wants_answer: bool) -> Role {
        match self {
            Self::Ack | Self::AckAndPull => Role::Data(FrameKind::Acks),
            // With an answer, it says that the settlements before it have been applied.
            Self::InProgress if !wants_answer => Role::Aside,
            _ => Role::Control,
        }
    }
}

/// The first of these durations that a request sets.
fn nanos(request: &[u8], names: &[&str]) -> Option<Duration> {
    let request: Value = serde_json::from_slice(request).ok()?;
    let set = names.iter().filter_map(|name| request.get(name)?.as_u64()).find(|&it| it > 0);
    set.map(Duration::from_nanos)
}

fn key(stream: &str, consumer: &str) -> Key {
    (stream.to_owned(), consumer.to_owned())
}

/// An ack is for the message, on any connection and whichever delivery it names.
fn name(ack: AckSubject) -> Name {
    (crc32fast::hash([ack.stream, ack.consumer].join(".").as_bytes()).into(), ack.sequence)
}

impl Consumers {
    /// A client makes an inbox for each pull, so it counts as subscribed from its first.
    fn subscribed(&mut self, key: Key, facts: &mut Vec<Fact>) -> &mut Reader {
        let reader = self.readers.entry(key.clone()).or_default();
        if !std::mem::replace(&mut reader.is_live, true) {
            self.serial += 1;
            reader.subscription = self.serial;
            let known = lock(&self.known.0);
            let config = known.iter().find(|(it, _)| *it == key);
            reader.ack_policy = config.map(|(_, it)| it.ack_policy.clone()).unwrap_or_default();
            facts.push(Fact::Subscribed { subscription: self.serial, queue: key.0, window: None });
        }
        reader
    }

    fn expects(&mut self, heartbeat: Option<Duration>, facts: &mut Vec<Fact>) {
        if heartbeat > self.heartbeat {
            self.heartbeat = heartbeat;
            facts.push(Fact::Heartbeat(heartbeat));
        }
    }

    pub fn pulled(&mut self, stream: &str, consumer: &str, request: &[u8], facts: &mut Vec<Fact>) {
        self.subscribed(key(stream, consumer), facts);
        // Without a heart-beat, a dead link shows when the pull has expired and is sent again.
        self.expects(nanos(request, &["idle_heartbeat", "expires"]), facts);
    }

    /// A subscription to a push consumer's subject is one to that consumer.
    pub fn listened(&mut self, subject: &str, sid: &str, facts: &mut Vec<Fact>) {
        let pushes =
            |(_, it): &&(Key, ConsumerConfig)| it.deliver_subject.as_deref() == Some(subject);
        let Some((key, config)) = lock(&self.known.0).iter().rfind(pushes).cloned() else { return };
        self.subscribed(key, facts).sid = Some(sid.to_owned());
        self.expects(config.idle_heartbeat.map(Duration::from_nanos), facts);
    }

    pub fn stopped_listening(&mut self, sid: &str, facts: &mut Vec<Fact>) {
        for reader in self.readers.values_mut().filter(|it| it.sid.as_deref() == Some(sid)) {
            (reader.is_live, reader.sid) = (false, None);
            facts.push(Fact::Cancelled { subscription: reader.subscription });
        }
    }

    /// `interests` are the connection's subscriptions, each as its `sid` and its subject.
    pub fn described<'a>(
        &mut self,
        info: ConsumerInfo,
        interests: impl Iterator<Item = (&'a str, &'a str)>,
        facts: &mut Vec<Fact>,
    ) {
        let (key, subject) = ((info.stream_name, info.name), info.config.deliver_subject.clone());
        let mut known = lock(&self.known.0);
        known.retain(|(it, _)| *it != key);
        if known.len() == MOST_KNOWN {
            known.remove(0);
        }
        known.push((key, info.config));
        drop(known);
        if let Some((sid, subject)) =
            interests.filter(|(_, it)| Some(*it) == subject.as_deref()).min()
        {
            self.listened(subject, sid, facts);
        }
    }

    /// Without `is_wanted`, it was on its way when its subscription ended.
    pub fn delivered(
        &mut self,
        ack: AckSubject,
        is_wanted: bool,
        message: Message,
        facts: &mut Vec<Fact>,
    ) {
        let key = key(ack.stream, ack.consumer);
        if is_wanted || !self.readers.contains_key(&key) {
            self.subscribed(key.clone(), facts);
        }
        self.serial += 1;
        let (reader, delivery) = (self.readers.entry(key).or_default(), self.serial);
        let auto = reader.ack_policy == "none";
        facts.push(Fact::Delivered { subscription: reader.subscription, delivery, message, auto });
        if !auto {
            reader.unsettled.insert((ack.sequence, ack.delivery), delivery);
            facts.push(Fact::Named { delivery, name: name(ack) });
        }
    }

    /// Gives the deliveries whose acks the server will answer.
    pub fn told(
        &mut self,
        ack: AckSubject,
        said: Said,
        wants_answer: bool,
        facts: &mut Vec<Fact>,
    ) -> Vec<u64> {
        let (place, mut unknown) = ((ack.sequence, ack.delivery), Reader::default());
        let reader = self.readers.get_mut(&key(ack.stream, ack.consumer)).unwrap_or(&mut unknown);
        let own = reader.unsettled.get(&place).copied();
        let how = match said {
            Said::Ack | Said::AckAndPull => Settlement::Ack,
            Said::Term => Settlement::Reject,
            Said::Nak(delay) => {
                facts.extend(own.zip(delay).map(|(delivery, by)| Fact::Deferred { delivery, by }));
                Settlement::Nack
            }
            Said::InProgress => {
                facts.extend(own.map(|delivery| Fact::Extended { delivery }));
                return Vec::new();
            }
            Said::Nonsense => return Vec::new(),
        };
        let is_cumulative = how == Settlement::Ack && reader.ack_policy == "all";
        let first = if is_cumulative { (0, 0) } else { place };
        let settled =
            Vec::from_iter(reader.unsettled.extract_if(first..=place, |_, _| true).map(|it| it.1));
        let answered = wants_answer && matches!(said, Said::Ack);
        facts.extend(settled.iter().map(|&delivery| {
            let implied = Some(delivery) != own;
            Fact::Settled { delivery, how, answered, implied, transaction: None }
        }));
        if own.is_none() && how == Settlement::Ack {
            facts.push(Fact::AckedByName(name(ack)));
        }
        if answered { settled } else { Vec::new() }
    }
}
