//! Why messages died, read from the headers that brokers and frameworks leave on them.

use std::{cmp::Reverse, collections::BTreeMap, sync::LazyLock};

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::text::counted;

const EXAMPLES: usize = 3;
const EXCEPTION_CHARS: usize = 200;

/// In each list, the first header that is present counts.
const QUEUE: [&str; 6] = [
    "_AMQ_ORIG_QUEUE",
    "REAL_TOPIC",
    "original-destination",
    "MT-Fault-InputAddress",
    "x-last-death-queue",
    "x-first-death-queue",
];
const ROUTING_KEY: [&str; 2] = ["x-original-routingKey", "_AMQ_ORIG_ADDRESS"];
const REASON: [&str; 4] =
    ["MT-Reason", "DEAD_LETTER_REASON", "x-last-death-reason", "x-first-death-reason"];
const EXCEPTION: [&str; 3] = ["MT-Fault-Message", "x-exception-message", "dlqDeliveryFailureCause"];

/// What is known about one death. Equal failures are equal.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Death {
    pub reason: Option<String>,
    /// The queue it died in.
    pub queue: Option<String>,
    pub routing_key: Option<String>,
    /// How many times it has been dead-lettered.
    pub deaths: Option<u64>,
    /// The first line of the recorded exception, with numbers and ids folded.
    pub exception: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DeathGroup {
    #[serde(flatten)]
    pub death: Death,
    pub count: u64,
    /// The ids of the first few.
    pub examples: Vec<String>,
}

/// Groups dead letters one at a time, keeping nothing per message.
#[derive(Clone, Debug, Default)]
pub struct Deaths(BTreeMap<Death, (u64, Vec<String>)>);

impl Deaths {
    pub fn add(&mut self, id: impl ToString, headers: &[(String, String)]) {
        let (count, examples) = self.0.entry(Death::of(headers)).or_default();
        *count += 1;
        if examples.len() < EXAMPLES {
            examples.push(id.to_string());
        }
    }

    /// The largest first.
    pub fn groups(&self) -> Vec<DeathGroup> {
        let mut groups = Vec::from_iter(self.0.iter().map(|(death, (count, examples))| {
            DeathGroup { death: death.clone(), count: *count, examples: examples.clone() }
        }));
        groups.sort_by_key(|group| Reverse(group.count));
        groups
    }
}

impl<'a> std::iter::Sum<&'a Self> for Deaths {
    fn sum<I: Iterator<Item = &'a Self>>(parts: I) -> Self {
        let mut all = Self::default();
        for (death, (count, examples)) in parts.flat_map(|part| &part.0) {
            let sum = all.0.entry(death.clone()).or_default();
            sum.0 += count;
            sum.1.extend(examples.iter().take(EXAMPLES - sum.1.len()).cloned());
        }
        all
    }
}

impl Death {
    /// Whether [`Death::of`] reads this header. No other need be kept.
    pub fn reads(name: &str) -> bool {
        const OTHERS: [&str; 4] =
            ["x-death", "x-exception-stacktrace", "MT-Fault-ExceptionType", "_AMQ_ACTUAL_EXPIRY"];
        [&QUEUE[..], &ROUTING_KEY, &REASON, &EXCEPTION, &OTHERS].iter().any(|of| of.contains(&name))
    }

    pub fn of(headers: &[(String, String)]) -> Self {
        let get = |name: &str| headers.iter().find(|(key, _)| key == name).map(|(_, text)| &**text);
        let first = |names: &[&str]| names.iter().find_map(|name| get(name));
        // RabbitMQ's history: newest first, with one entry for each queue and reason.
        let history: Vec<Value> =
            get("x-death").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let newest = |pointer: &str| history.first()?.pointer(pointer)?.as_str();
        let implied = if get("_AMQ_ACTUAL_EXPIRY").is_some() {
            Some("expired")
        } else if get("x-exception-message").is_some() {
            Some("republished")
        } else {
            first(&[
                "_AMQ_ORIG_QUEUE",
                "original-destination",
                "dlqDeliveryFailureCause",
                "REAL_TOPIC",
            ])
            .map(|_| "undelivered")
        };
        // A stack trace starts with the exception's type and message.
        let exception = get("x-exception-stacktrace").or(first(&EXCEPTION));
        let exception = [get("MT-Fault-ExceptionType"), exception].into_iter().flatten();
        let exception = exception.collect::<Vec<_>>().join(": ");
        let counts = history.iter().filter_map(|entry| entry["count"].as_u64());
        Self {
            reason: newest("/reason").or(first(&REASON)).or(implied).map(str::to_owned),
            queue: newest("/queue").or(first(&QUEUE)).map(str::to_owned),
            routing_key: newest("/routing-keys/0").or(first(&ROUTING_KEY)).map(str::to_owned),
            deaths: counts.reduce(u64::saturating_add),
            exception: exception.lines().next().map(fold),
        }
    }

    /// One line. It holds a broker's text, so a terminal needs it made printable.
    pub fn describe(&self) -> String {
        let key = self.routing_key.as_ref().filter(|&key| Some(key) != self.queue.as_ref());
        let parts = [
            Some(self.reason.clone().unwrap_or_else(|| "no reason recorded".into())),
            self.queue.as_ref().map(|queue| format!(" in {queue}")),
            key.map(|key| format!(", routed by {key}")),
            self.deaths.map(|deaths| format!(", {}", counted(deaths, "death"))),
            self.exception.as_ref().map(|exception| format!(": {exception}")),
        ];
        parts.into_iter().flatten().collect()
    }
}

/// Replaces what differs between two occurrences of one failure.
fn fold(line: &str) -> String {
    const UUID: &str = "[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}";
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
        let id = r"\b(?:0x)?[[:xdigit:]]{8,}\b|\b(?:[[:alpha:]]+[0-9]+){2,}[[:alpha:]]*\b";
        Regex::new(&format!(r"{UUID}|{id}|[0-9]+(?:[.,][0-9]+)*")).expect("a valid pattern")
    });
    VARIABLE.replace_all(line.trim(), "#").chars().take(EXCEPTION_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
        assert!(pairs.iter().all(|(name, _)| Death::reads(name)));
        pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
    }

    fn described(pairs: &[(&str, &str)]) -> String {
        Death::of(&headers(pairs)).describe()
    }

    #[test]
    fn rabbitmq_names_the_newest_death_and_counts_them_all() {
        let history = r#"[{"queue":"b","reason":"expired","count":2,"routing-keys":["k"]},
                          {"queue":"a","reason":"rejected","count":3}]"#;
        let pairs = [("x-first-death-queue", "a"), ("x-death", history)];
        assert_eq!(described(&pairs), "expired in b, routed by k, 5 deaths");
        assert_eq!(described(&[("x-death", "[nonsense")]), "no reason recorded");
    }

    #[test]
    fn artemis_tells_expiry_from_failed_delivery() {
        let origin = [("_AMQ_ORIG_QUEUE", "q"), ("_AMQ_ORIG_ADDRESS", "q")];
        assert_eq!(described(&origin), "undelivered in q");
        assert_eq!(described(&[origin[0], ("_AMQ_ACTUAL_EXPIRY", "1")]), "expired in q");
    }

    #[test]
    fn frameworks_record_the_exception() {
        let trace = "java.io.IOException: no order 17\n\tat Shop.find(Shop.java:3)";
        let spring = [("x-exception-message", "no order 17"), ("x-exception-stacktrace", trace)];
        assert_eq!(described(&spring), "republished: java.io.IOException: no order #");
        let mass_transit = [
            ("MT-Reason", "fault"),
            ("MT-Fault-ExceptionType", "System.TimeoutException"),
            ("MT-Fault-Message", "after 2.5 s"),
        ];
        assert_eq!(described(&mass_transit), "fault: System.TimeoutException: after # s");
    }

    #[test]
    fn equal_failures_group_whatever_their_numbers_and_ids() {
        let mut deaths = Deaths::default();
        let ids = ["7", "12345678", "6f1c0d2e-aaaa-4bbb-8ccc-0123456789ab", "5f3a9c1e", "ab1cd2"];
        deaths.add("other", &headers(&[("x-exception-message", "disk full")]));
        for id in ids {
            deaths.add(id, &headers(&[("x-exception-message", &format!("no order {id}."))]));
        }
        let groups = deaths.groups();
        assert_eq!(Vec::from_iter(groups.iter().map(|group| group.count)), [5, 1]);
        assert_eq!(groups[0].examples, ids[..EXAMPLES]);
    }
}
