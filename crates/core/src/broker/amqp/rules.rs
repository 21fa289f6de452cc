//! The rules of one RabbitMQ queue, from its arguments and its policies.

use serde::Deserialize;
use serde_json::Value;

use super::routing::Routing;
use crate::model::policy::{Attempts, DeadLetter, Policy};

/// A classic queue writes its acks down once it has this many, confirms a publish, or hibernates.
const CLASSIC_ACK_BUFFER: u64 = 2048;

/// A queue as the management API describes it. Versions and settings differ in the fields that
/// they leave out, so an absent field is unknown.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct QueueInfo {
    #[serde(rename = "type")]
    kind: Option<String>,
    durable: Option<bool>,
    arguments: Value,
    /// The name of its policy.
    pub policy: Option<String>,
    /// Its policy and its operator policy, merged.
    pub effective_policy_definition: Option<Value>,
    /// The broker's own verdict on arguments, policies and its default.
    pub delivery_limit: Value,
    /// An operator policy that the definition lacks may give it a lease.
    #[serde(skip)]
    pub may_expire: bool,
    pub leader: Option<String>,
    pub node: Option<String>,
    pub messages: Option<u64>,
    pub messages_ready: Option<u64>,
    pub messages_unacknowledged: Option<u64>,
}

impl QueueInfo {
    pub fn is(&self, kind: &str) -> bool {
        self.kind.as_deref() == Some(kind)
    }

    pub fn policy(&self) -> Policy {
        let delays = self.retry_delays_ms();
        Policy {
            persistent: self.durable,
            attempts: self.attempts(),
            redelivery_delay_ms: Some(delays.map_or(0, |(least, _)| least)),
            dead_letter: self.dead_letter(),
            longest_delay_ms: delays.map(|(_, most)| most),
            buffered_acks: self.is("classic").then_some(CLASSIC_ACK_BUFFER),
            ..Policy::default()
        }
    }

    /// An argument of the queue, or else the key of that name in its policy. It is null if neither
    /// is set, and `None` if that is unknown.
    pub fn setting(&self, name: &str) -> Option<&Value> {
        let argument = self.arguments.get(format!("x-{name}"));
        argument.or(self.effective_policy_definition.as_ref().map(|defined| &defined[name]))
    }

    /// The numbers that the argument and the policy give for one setting.
    pub fn stated(&self, name: &str) -> impl Iterator<Item = i64> {
        let defined = self.effective_policy_definition.as_ref().map(|defined| &defined[name]);
        let both = [self.arguments.get(format!("x-{name}")), defined];
        both.into_iter().filter_map(|value| value?.as_i64())
    }

    /// Whether it passes each message on once a time to live has run out.
    pub fn is_delay(&self) -> bool {
        let has = |name| self.setting(name).is_some_and(|value| !value.is_null());
        has("message-ttl") && has("dead-letter-exchange")
    }

    /// Whether it is known to stay however long it goes unused.
    pub fn is_lasting(&self) -> bool {
        !self.may_expire && self.setting("expires").is_some_and(Value::is_null)
    }

    /// As [`Counters::scheduled`](crate::model::policy::Counters::scheduled). The count lags, so
    /// its zero proves nothing where every retry is delayed.
    pub fn scheduled(&self) -> Option<u64> {
        let parked = self.parked().filter(|&count| count > 0);
        parked.or(self.retry_delays_ms().is_none().then_some(0))
    }

    /// Messages that are neither ready nor held: delayed retries, and dead letters that their
    /// queue has yet to take. A quorum queue counts them every five seconds.
    pub fn parked(&self) -> Option<u64> {
        self.messages?.checked_sub(self.messages_ready? + self.messages_unacknowledged?)
    }

    /// The least and the most that a returned message waits, where the queue delays its retries.
    pub fn retry_delays_ms(&self) -> Option<(u64, u64)> {
        let defined = self.effective_policy_definition.as_ref()?["delayed-retry-type"].as_str();
        let kind = defined.or(self.arguments["x-delayed-retry-type"].as_str());
        let kind = kind.filter(|kind| *kind != "disabled")?;
        let lowest = |name| u64::try_from(self.stated(name).min()?).ok();
        let first = lowest("delayed-retry-min")?;
        // The other kinds delay only some of the ways to return a message.
        Some((if kind == "all" { first } else { 0 }, lowest("delayed-retry-max").unwrap_or(first)))
    }

    /// The limit counts redeliveries, so the first delivery is one more.
    fn attempts(&self) -> Option<Attempts> {
        if self.is("classic") || self.delivery_limit == "unlimited" {
            return Some(Attempts::Unlimited);
        }
        match self.delivery_limit.as_i64()? {
            ..0 => Some(Attempts::Unlimited),
            limit => u32::try_from(limit).ok()?.checked_add(1).map(Attempts::AtMost),
        }
    }

    pub fn dead_letters_to(&self, routing: &Routing) -> Option<Vec<String>> {
        let Some(exchange) = self.setting("dead-letter-exchange")?.as_str() else {
            return Some(Vec::new());
        };
        match (exchange, self.setting("dead-letter-routing-key").and_then(Value::as_str)) {
            // The default exchange routes to the queue that the key names.
            ("", key) => key.map(|key| vec![key.to_owned()]),
            (exchange, key) => Some(routing.queues(exchange, key)),
        }
    }

    fn dead_letter(&self) -> Option<DeadLetter> {
        let key = self.setting("dead-letter-routing-key").and_then(Value::as_str);
        Some(match self.setting("dead-letter-exchange")?.as_str() {
            None => DeadLetter::Discarded,
            // The default exchange routes to the queue that the key names.
            Some("") => DeadLetter::Kept(key.map(str::to_owned)),
            Some(_) => DeadLetter::Kept(None),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn policy(info: Value) -> Policy {
        serde_json::from_value::<QueueInfo>(info).unwrap().policy()
    }

    #[test]
    fn attempts_are_one_more_than_the_limit() {
        let attempts = |info| policy(info).attempts;
        assert_eq!(attempts(json!({"delivery_limit": 9})), Some(Attempts::AtMost(10)));
        assert_eq!(attempts(json!({"delivery_limit": -1})), Some(Attempts::Unlimited));
        assert_eq!(attempts(json!({"type": "classic"})), Some(Attempts::Unlimited));
    }

    #[test]
    fn what_a_policy_could_override_is_unknown_without_it() {
        let read = policy(json!({"type": "quorum", "arguments": {"x-delivery-limit": -1}}));
        assert_eq!((read.attempts, read.dead_letter), (None, None));
    }

    #[test]
    fn an_argument_names_the_dead_letter_queue_before_a_policy() {
        let defined = json!({"dead-letter-exchange": "graveyard"});
        let arguments =
            json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q.dead"});
        let kept = |info| policy(info).dead_letter.unwrap();
        assert_eq!(kept(json!({"effective_policy_definition": []})), DeadLetter::Discarded);
        assert_eq!(kept(json!({"effective_policy_definition": defined})), DeadLetter::Kept(None));
        assert_eq!(
            kept(json!({"effective_policy_definition": defined, "arguments": arguments})),
            DeadLetter::Kept(Some("q.dead".into()))
        );
    }

    #[test]
    fn a_delayed_retry_is_a_redelivery_delay() {
        let delays = |kind| {
            let read = policy(json!({
                "arguments": {"x-delayed-retry-type": "all", "x-delayed-retry-min": 3000},
                "effective_policy_definition": {
                    "delayed-retry-type": kind, "delayed-retry-min": 2000, "delayed-retry-max": 9000,
                },
            }));
            (read.redelivery_delay_ms, read.longest_delay_ms)
        };
        assert_eq!(delays("all"), (Some(2000), Some(9000)));
        assert_eq!(delays("failed"), (Some(0), Some(9000)));
        assert_eq!(delays("disabled"), (Some(0), None));
    }
}
