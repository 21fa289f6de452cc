//! What JetStream's API says of streams and consumers. Durations are in nanoseconds.

use serde::{Deserialize, de::DeserializeOwned};

use super::{names, wire::Op};
use crate::model::policy::{Attempts, Counters, Policy};

pub const NO_CONSUMER: u32 = 10014;
pub const NO_MESSAGE: u32 = 10037;
pub const NO_STREAM: u32 = 10059;
pub const NANOS_A_MILLI: u64 = 1_000_000;

/// A refusal by JetStream, or the server's word that nothing listens.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ApiError {
    /// As in HTTP.
    pub code: u16,
    pub err_code: u32,
    pub description: String,
}

/// Reads the answer to a request, which includes a publish to a stream.
pub fn answer<T: DeserializeOwned>(op: &Op) -> Result<T, ApiError> {
    #[derive(Deserialize)]
    struct Outcome {
        error: Option<ApiError>,
    }
    if let Some(status) = op.status() {
        let code = status.get(..3).and_then(|code| code.parse().ok()).unwrap_or_default();
        let description = if status == "503" { "no responders" } else { status }.to_owned();
        return Err(ApiError { code, err_code: 0, description });
    }
    let unreadable =
        |_| ApiError { description: "its answer is not JetStream's".into(), ..<_>::default() };
    match serde_json::from_slice::<Outcome>(&op.body).map_err(unreadable)?.error {
        Some(error) => Err(error),
        None => serde_json::from_slice(&op.body).map_err(unreadable),
    }
}

/// As [`answer`], with one pass over the usual one.
pub fn pub_ack(op: &Op) -> Result<PubAck, ApiError> {
    let usual = serde_json::from_slice(&op.body).ok().filter(|it: &PubAck| it.error.is_none());
    usual.map_or_else(|| answer(op), Ok)
}

#[derive(Deserialize)]
pub struct PubAck {
    error: Option<serde::de::IgnoredAny>,
    #[serde(rename = "seq")]
    _sequence: u64,
    /// The stream has had this `Nats-Msg-Id`, and did not store the message.
    #[serde(default)]
    pub duplicate: bool,
}

#[derive(Clone, Deserialize)]
pub struct StreamInfo {
    pub config: StreamConfig,
    pub state: StreamState,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct StreamConfig {
    pub name: String,
    subjects: Vec<String>,
    retention: String,
    storage: String,
    discard: String,
    max_msgs: i64,
    max_bytes: i64,
    max_age: i64,
    max_msgs_per_subject: i64,
    discard_new_per_subject: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct StreamState {
    pub messages: u64,
    pub first_seq: u64,
    pub last_seq: u64,
    pub consumer_count: u64,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ConsumerInfo {
    pub stream_name: String,
    pub name: String,
    pub created: String,
    pub config: ConsumerConfig,
    pub delivered: Position,
    pub ack_floor: Position,
    pub num_ack_pending: u64,
    pub num_pending: u64,
    num_waiting: u64,
    push_bound: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ConsumerConfig {
    pub durable_name: Option<String>,
    pub ack_policy: String,
    pub ack_wait: u64,
    /// Takes the place of `ack_wait`, attempt by attempt.
    backoff: Vec<u64>,
    max_deliver: i64,
    /// A push consumer has one.
    pub deliver_subject: Option<String>,
    pub deliver_group: Option<String>,
    pub idle_heartbeat: Option<u64>,
    filter_subject: Option<String>,
    filter_subjects: Vec<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Position {
    pub consumer_seq: u64,
    pub stream_seq: u64,
}

impl ConsumerConfig {
    pub fn attempts(&self) -> Option<u32> {
        u32::try_from(self.max_deliver).ok().filter(|&limit| limit > 0)
    }

    fn filters(&self) -> impl Iterator<Item = &String> {
        self.filter_subject.iter().chain(&self.filter_subjects).filter(|it| !it.is_empty())
    }
}

impl StreamConfig {
    /// The limit at which the oldest messages are removed, acked or not.
    fn evicts(&self) -> Option<String> {
        let refuses = self.discard == "new";
        let limits = [
            ("max_age", self.max_age, false),
            ("max_msgs", self.max_msgs, refuses),
            ("max_bytes", self.max_bytes, refuses),
            ("max_msgs_per_subject", self.max_msgs_per_subject, self.discard_new_per_subject),
        ];
        let (name, ..) = limits.into_iter().find(|&(_, limit, refuses)| limit > 0 && !refuses)?;
        Some(format!("the stream's {name}"))
    }
}

/// A stream, and the consumer that reads it, if there is one yet.
pub struct Queue {
    pub stream: StreamInfo,
    pub consumer: Option<ConsumerInfo>,
}

impl Queue {
    /// Whether every message that is stored is unacked.
    pub fn keeps_only_unacked(&self) -> bool {
        self.stream.config.retention == "workqueue" || self.consumer.is_none()
    }

    pub fn takes(&self, subject: &str) -> bool {
        let mut filters = self.consumer.iter().flat_map(|it| it.config.filters()).peekable();
        filters.peek().is_none() || filters.any(|filter| names::matches(filter, subject))
    }

    /// A subject that reaches the consumer: the stream's name if that does.
    pub fn subject(&self) -> Option<String> {
        let StreamConfig { name, subjects, .. } = &self.stream.config;
        let filters = self.consumer.iter().flat_map(|it| it.config.filters());
        let filled = filters.chain(subjects).map(|pattern| {
            let fill = |token| if matches!(token, "*" | ">") { "ackcheck" } else { token };
            Vec::from_iter(pattern.split('.').map(fill)).join(".")
        });
        [name.clone()].into_iter().chain(filled).find(|subject| {
            let is_stored = subjects.iter().any(|pattern| names::matches(pattern, subject));
            is_stored && self.takes(subject) && names::is_subject(subject)
        })
    }

    /// The consumer's own, which leave out a message that has used up its attempts.
    pub fn counters(&self) -> Counters {
        let state = &self.stream.state;
        let consumer = self.consumer.as_ref();
        let held = consumer.map_or(0, |it| it.num_ack_pending);
        let is_asked = consumer.is_some_and(|it| it.num_waiting > 0 || it.push_bound);
        Counters {
            ready: Some(consumer.map_or(state.messages, |it| it.num_pending)),
            held: Some(held),
            // A message whose nak asked for a delay is still held.
            scheduled: Some(0),
            // The server counts requests and not clients, and one that is busy has none waiting.
            consumers: (is_asked || held == 0).then_some(is_asked.into()),
            added: Some(state.last_seq),
            acknowledged: None,
        }
    }

    /// With such messages as ready, where the stream shows them.
    pub fn all_counters(&self) -> Counters {
        let (counters, state) = (self.counters(), &self.stream.state);
        let is_all_its_own = self.keeps_only_unacked() && state.consumer_count <= 1;
        let unheld = state.messages.saturating_sub(counters.held.unwrap_or(0));
        Counters { ready: if is_all_its_own { Some(unheld) } else { counters.ready }, ..counters }
    }

    pub fn policy(&self) -> Policy {
        let (stream, consumer) = (&self.stream.config, self.consumer.as_ref().map(|it| &it.config));
        let longest_wait =
            |it: &ConsumerConfig| it.backoff.iter().copied().fold(it.ack_wait, u64::max);
        Policy {
            persistent: Some(stream.storage == "file"),
            retention: Some(stream.retention.clone()),
            evicts: stream.evicts(),
            attempts: consumer
                .map(|it| it.attempts().map_or(Attempts::Unlimited, Attempts::AtMost)),
            ack_wait_ms: consumer.map(|it| longest_wait(it) / NANOS_A_MILLI),
            ..Policy::default()
        }
    }
}
