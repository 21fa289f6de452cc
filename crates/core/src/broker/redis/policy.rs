//! What decides loss on a server, and the rules for retries, which Redis leaves to its clients.

use std::{collections::HashMap, time::Duration};

use super::{connection::Connection, resp::Value};
use crate::{
    broker::{AckProof, BrokerError},
    model::policy::{Attempts, DeadLetter, Policy},
};

/// The hash that holds the rules which ackcheck's own workers follow.
pub const KEY: &str = "ackcheck:policy";
const MAX_ATTEMPTS: &str = "max-attempts";
const REDELIVERY_DELAY_MS: &str = "redelivery-delay-ms";

/// A write can wait this long for the disk to finish the last one.
const POSTPONED_WRITE: Duration = Duration::from_secs(2);
/// By default a server with few changes takes a snapshot this often.
const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(3600);

/// With no rules, a nacked entry comes back at once and for ever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retry {
    max_attempts: Option<u32>,
    pub delay: Duration,
}

impl Retry {
    pub fn of<'a>(field: impl Fn(&str) -> Option<&'a str>) -> Result<Self, String> {
        let number = |name: &str| {
            let invalid = |text| format!("{name} in {KEY} must be a whole number, not {text:?}");
            field(name).map(|text| text.parse::<u32>().map_err(|_| invalid(text))).transpose()
        };
        let delay = Duration::from_millis(number(REDELIVERY_DELAY_MS)?.unwrap_or(0).into());
        Ok(Self { max_attempts: number(MAX_ATTEMPTS)?.filter(|&limit| limit > 0), delay })
    }

    /// A login that may not read the rules has none.
    pub async fn read(connection: &mut Connection) -> Result<Self, BrokerError> {
        let hash = connection.ask_unless(&["HGETALL", KEY], &["NOPERM"]).await?;
        let hash = hash.unwrap_or(Value::Null);
        Self::of(|name| hash.get(name).text()).map_err(BrokerError::Refused)
    }

    pub fn is_spent_by(self, deliveries: u64) -> bool {
        self.max_attempts.is_some_and(|limit| deliveries >= limit.into())
    }
}

/// Those of a server's settings that could be read, by their names in `redis.conf`.
#[derive(Clone, Debug, Default)]
pub struct Settings(pub HashMap<String, String>);

impl Settings {
    /// Hosted servers turn `CONFIG` off, and most still answer `INFO`.
    pub async fn read(connection: &mut Connection) -> Result<Self, BrokerError> {
        let commands = [vec!["INFO"], vec!["CONFIG", "GET", "appendfsync"]];
        let replies = connection.ask_all(&commands).await?;
        let lines = replies[0].text().unwrap_or_default().lines();
        let told = lines.filter_map(|line| match line.split_once(':')? {
            ("aof_enabled", on) => Some(("appendonly", if on == "1" { "yes" } else { "no" })),
            ("maxmemory", bytes) => Some(("maxmemory", bytes)),
            ("maxmemory_policy", policy) => Some(("maxmemory-policy", policy)),
            _ => None,
        });
        let sync = replies[1].get("appendfsync").text().map(|when| ("appendfsync", when));
        Ok(Self(told.chain(sync).map(|(name, value)| (name.into(), value.into())).collect()))
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// What the reply to an ack is worth, and for how long a crash can still undo it.
    pub fn acks(&self) -> (AckProof, Duration) {
        match (self.get("appendonly"), self.get("appendfsync")) {
            (Some("yes"), Some("always")) => (AckProof::Durable, Duration::ZERO),
            (Some("yes"), _) => (AckProof::Received, POSTPONED_WRITE),
            _ => (AckProof::Received, SNAPSHOT_INTERVAL),
        }
    }

    /// `trimming` says how the stream is trimmed, if it is.
    pub fn policy(&self, retry: Retry, dead: Option<String>, trimming: Option<String>) -> Policy {
        let persistent = self.get("appendonly").map(|it| it == "yes");
        let sync_interval_ms = match self.get("appendfsync").filter(|_| persistent == Some(true)) {
            Some("always") => Some(0),
            Some("everysec") => Some(1000),
            // It is left to the kernel, and this is Linux's default.
            Some("no") => Some(30_000),
            _ => None,
        };
        // The other policies take only keys that have an expiry.
        let eviction = self.get("maxmemory-policy").filter(|it| it.starts_with("allkeys"));
        let eviction = eviction.filter(|_| self.get("maxmemory").is_some_and(|it| it != "0"));
        Policy {
            persistent,
            sync_interval_ms,
            evicts: trimming.or(eviction.map(|it| format!("maxmemory-policy {it}"))),
            attempts: Some(retry.max_attempts.map_or(Attempts::Unlimited, Attempts::AtMost)),
            redelivery_delay_ms: Some(retry.delay.as_millis() as u64),
            dead_letter: Some(DeadLetter::Kept(dead)),
            ..Policy::default()
        }
    }
}
