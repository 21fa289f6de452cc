//! Which queues a dead letter reaches through RabbitMQ's exchanges.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Deserialize;

#[derive(Deserialize)]
pub struct Exchange {
    name: String,
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Deserialize)]
pub struct Binding {
    source: String,
    destination: String,
    destination_type: String,
    routing_key: String,
}

#[derive(Default)]
pub struct Routing {
    kinds: HashMap<String, String>,
    bindings: HashMap<String, Vec<Binding>>,
}

impl Routing {
    pub fn new(exchanges: Vec<Exchange>, bindings: Vec<Binding>) -> Self {
        let kinds = exchanges.into_iter().map(|exchange| (exchange.name, exchange.kind)).collect();
        let mut routing = Self { kinds, ..Self::default() };
        for binding in bindings {
            routing.bindings.entry(binding.source.clone()).or_default().push(binding);
        }
        routing
    }

    /// With no key, each message keeps its own, so every bound queue may get some.
    pub fn queues(&self, exchange: &str, key: Option<&str>) -> Vec<String> {
        let (mut queues, mut seen) = (BTreeSet::new(), HashSet::from([exchange]));
        let mut pending = vec![exchange];
        while let Some(exchange) = pending.pop() {
            let kind = self.kinds.get(exchange).map(String::as_str);
            let passes = |binding: &&Binding| match (kind, key) {
                (Some("direct"), Some(key)) => binding.routing_key == key,
                (Some("topic"), Some(key)) => topic_matches(&binding.routing_key, key),
                _ => true,
            };
            for binding in self.bindings.get(exchange).into_iter().flatten().filter(passes) {
                if binding.destination_type == "queue" {
                    queues.insert(binding.destination.clone());
                } else if seen.insert(&binding.destination) {
                    pending.push(&binding.destination);
                }
            }
        }
        queues.into_iter().collect()
    }
}

/// `*` stands for one word, and `#` for any number.
fn topic_matches(pattern: &str, key: &str) -> bool {
    let words: Vec<&str> = key.split('.').collect();
    // Whether the pattern so far can match each number of words.
    let mut reached: Vec<bool> = (0..=words.len()).map(|count| count == 0).collect();
    for part in pattern.split('.') {
        let step = |count: usize| match (part, count.checked_sub(1)) {
            ("#", _) => reached[..=count].contains(&true),
            (_, Some(last)) => reached[last] && (part == "*" || part == words[last]),
            (_, None) => false,
        };
        reached = (0..=words.len()).map(step).collect();
    }
    reached[words.len()]
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn topics_match_by_word() {
        for pattern in ["#", "a.#", "a.*.c", "#.c", "a.#.b.#.c", "a.b.c.#"] {
            assert!(topic_matches(pattern, "a.b.c"), "{pattern}");
        }
        for pattern in ["*", "a.*", "a.b", "#.b", "a.b.c.*"] {
            assert!(!topic_matches(pattern, "a.b.c"), "{pattern}");
        }
    }

    #[test]
    fn bindings_are_followed_through_exchanges_and_round_a_loop() {
        let bind = |source, to, kind, key| json!({"source": source, "destination": to, "destination_type": kind, "routing_key": key});
        let exchanges =
            json!([{"name": "dlx", "type": "direct"}, {"name": "all", "type": "fanout"}]);
        let bindings = json!([
            bind("dlx", "a", "queue", "k"),
            bind("dlx", "b", "queue", "other"),
            bind("dlx", "all", "exchange", "k"),
            bind("all", "c", "queue", ""),
            bind("all", "dlx", "exchange", ""),
        ]);
        let routing = Routing::new(from_value(exchanges).unwrap(), from_value(bindings).unwrap());
        assert_eq!(routing.queues("dlx", Some("k")), ["a", "c"]);
        assert_eq!(routing.queues("dlx", None), ["a", "b", "c"]);
        assert_eq!(routing.queues("missing", None), [""; 0]);
    }
}
