//! A topic's statistics, as the admin API gives them for one partition and as they add up.

use std::ops::Add;

use indexmap::IndexMap;
use serde::{Deserialize, de::IgnoredAny};

use crate::model::policy::Counters;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicStats {
    pub msg_in_counter: Option<u64>,
    pub msg_rate_in: Option<f64>,
    pub subscriptions: IndexMap<String, SubscriptionStats>,
    /// The topics that store its messages: itself, or its partitions.
    #[serde(skip)]
    pub stored_in: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionStats {
    /// In entries, so a batch counts once.
    pub msg_backlog: u64,
    pub message_ack_rate: Option<f64>,
    pub msg_rate_redeliver: Option<f64>,
    msg_delayed: Option<u64>,
    unacked_messages: i64,
    #[serde(rename = "type")]
    kind: Option<String>,
    consumers: Vec<IgnoredAny>,
}

impl TopicStats {
    /// With those of another partition.
    pub fn plus(mut self, other: Self) -> Self {
        self.msg_in_counter = sum(self.msg_in_counter, other.msg_in_counter);
        self.msg_rate_in = sum(self.msg_rate_in, other.msg_rate_in);
        self.stored_in.extend(other.stored_in);
        for (name, theirs) in other.subscriptions {
            match self.subscriptions.get_mut(&name) {
                Some(ours) => ours.add(theirs),
                None => drop(self.subscriptions.insert(name, theirs)),
            }
        }
        self
    }

    pub fn counters(&self, subscription: &SubscriptionStats) -> Counters {
        let SubscriptionStats { msg_backlog, msg_delayed, kind, consumers, .. } = subscription;
        // Only these two kinds keep track of what a consumer holds.
        let held = match kind.as_deref() {
            _ if consumers.is_empty() => Some(0),
            Some("Shared" | "Key_Shared") => subscription.unacked_messages.try_into().ok(),
            _ => None,
        };
        Counters {
            // The backlog counts a batch once, so with batches in hand it can be the smaller.
            ready: held.and_then(|held| msg_backlog.checked_sub(held + msg_delayed.unwrap_or(0))),
            held,
            scheduled: *msg_delayed,
            consumers: Some(consumers.len() as u64),
            added: self.msg_in_counter,
            acknowledged: None,
        }
    }
}

impl SubscriptionStats {
    fn add(&mut self, other: Self) {
        self.msg_backlog += other.msg_backlog;
        self.unacked_messages += other.unacked_messages;
        self.msg_delayed = sum(self.msg_delayed, other.msg_delayed);
        self.message_ack_rate = sum(self.message_ack_rate, other.message_ack_rate);
        self.msg_rate_redeliver = sum(self.msg_rate_redeliver, other.msg_rate_redeliver);
        // A client subscribes to every partition, and counts once.
        if other.consumers.len() > self.consumers.len() {
            (self.consumers, self.kind) = (other.consumers, other.kind);
        }
    }
}

fn sum<T: Add<Output = T>>(first: Option<T>, second: Option<T>) -> Option<T> {
    Some(first? + second?)
}
