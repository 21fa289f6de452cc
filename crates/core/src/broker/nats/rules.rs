//! The policy of the queues that ackcheck makes. A server has no defaults for consumers, so it is
//! kept in the server's tags, as in `ackcheck.ack_wait:5s`.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{names, state::NANOS_A_MILLI};
use crate::broker::QueueSpec;

const TAG: &str = "ackcheck.";
/// Stands for the queue's own name in `subjects`.
const OWN: &str = "QUEUE";
pub const KINDS: [&str; 3] = ["workqueue", "limits", "interest"];
pub const SETTINGS: [&str; 6] =
    ["ack_wait", "max_deliver", "max_ack_pending", "max_msgs", "max_age", "subjects"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    pub ack_wait: Duration,
    /// Below 1 is unlimited, as to the server.
    pub max_deliver: i64,
    /// What a synthetic worker's nak asks for.
    pub nak_delay: Duration,
}

/// For a server that has no tags. They are the committed ones, so that a URL changes nothing.
pub const USUAL: Rules = Rules {
    ack_wait: Duration::from_secs(5),
    max_deliver: 10,
    nak_delay: Duration::from_millis(200),
};

fn duration(name: &str, text: &str) -> Result<Duration, String> {
    let read = humantime::parse_duration(text).ok().filter(|it| it.as_secs() <= 86_400);
    read.ok_or_else(|| {
        format!("{name} must be a duration of a day at most, such as 5s, not {text:?}")
    })
}

fn number(name: &str, text: &str) -> Result<i64, String> {
    text.parse().map_err(|_| format!("{name} must be a whole number, not {text:?}"))
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}

impl Rules {
    pub fn from_tags<'a>(tags: impl Iterator<Item = &'a str>) -> Result<Self, String> {
        let mut rules = USUAL;
        for tag in tags.filter_map(|tag| tag.strip_prefix(TAG)) {
            match tag.split_once(':') {
                Some((name @ "ack_wait", text)) => rules.ack_wait = duration(name, text)?,
                Some((name @ "max_deliver", text)) => rules.max_deliver = number(name, text)?,
                Some((name @ "nak_delay", text)) => rules.nak_delay = duration(name, text)?,
                _ => {
                    return Err(format!(
                        "the tag {TAG}{tag} sets none of ack_wait, max_deliver and nak_delay"
                    ));
                }
            }
        }
        Ok(rules)
    }

    /// The requests that make a stream, and its consumer.
    pub fn requests(self, name: &str, spec: &QueueSpec) -> Result<[Value; 2], String> {
        let retention = spec.kind.as_deref().unwrap_or(KINDS[0]);
        if !KINDS.contains(&retention) {
            return Err(format!("a stream's kind is one of {}", KINDS.join(", ")));
        }
        let mut stream =
            json!({ "name": name, "subjects": [name], "retention": retention, "storage": "file" });
        let mut consumer = self.consumer(name);
        for (setting, text) in &spec.settings {
            let (config, value) = match setting.as_str() {
                "ack_wait" => (&mut consumer["config"], nanos(duration(setting, text)?).into()),
                "max_deliver" | "max_ack_pending" => {
                    (&mut consumer["config"], number(setting, text)?.into())
                }
                "max_msgs" => (&mut stream, number(setting, text)?.into()),
                "max_age" => (&mut stream, nanos(duration(setting, text)?).into()),
                "subjects" => (&mut stream, subjects(name, text)?),
                _ => return Err(format!("a stream has no setting {setting}")),
            };
            config[setting] = value;
        }
        Ok([stream, consumer])
    }

    /// Windows are the clients' to keep, so the server limits neither acks nor pulls.
    pub fn consumer(self, stream: &str) -> Value {
        let config = json!({
            "durable_name": stream,
            "ack_policy": "explicit",
            "ack_wait": nanos(self.ack_wait),
            "max_deliver": self.max_deliver,
            "max_ack_pending": -1,
            "max_waiting": 16_384,
        });
        json!({ "stream_name": stream, "config": config })
    }
}

/// Each is under the queue's name, so that the stream captures nobody else's messages.
fn subjects(queue: &str, text: &str) -> Result<Value, String> {
    let each = text.split_whitespace().map(|pattern| match pattern.strip_prefix(OWN) {
        Some(rest) if (rest.is_empty() || rest.starts_with('.')) && names::is_subject(pattern) => {
            Ok(Value::from([queue, rest].concat()))
        }
        _ => {
            Err(format!("each of `subjects` begins with the token {OWN}, as in \"{OWN} {OWN}.>\""))
        }
    });
    each.collect()
}

/// What the monitoring port says of the server.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Varz {
    pub tags: Vec<String>,
    jetstream: Value,
}

impl Varz {
    pub fn sync_interval_ms(&self) -> Option<u64> {
        let config = &self.jetstream["config"];
        let every = config["sync_interval"].as_u64().map(|nanos| nanos / NANOS_A_MILLI);
        if config["sync_always"] == true { Some(0) } else { every }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_that_cannot_be_meant_is_refused() {
        for (name, text) in [
            ("ack_wait", "soon"),
            ("ack_wait", "1000years"),
            ("max_deliver", "1.5"),
            ("subjects", ">"),
            ("subjects", "QUEUE QUEUES.>"),
        ] {
            let spec = QueueSpec {
                settings: vec![(name.into(), text.into())],
                ..QueueSpec::named("q".into())
            };
            assert!(USUAL.requests("q", &spec).unwrap_err().contains(name), "{name}: {text}");
        }
        assert!(Rules::from_tags(["ackcheck.ack_wiat:1s"].into_iter()).is_err());
    }
}
