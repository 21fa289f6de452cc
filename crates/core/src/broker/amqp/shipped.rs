//! The shipped RabbitMQ.

use anyhow::{Context, Result};
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::PROTOCOL;
use super::management::DEFAULT_DELIVERY_LIMIT;
use crate::{
    broker::shipped::{ADMIN_PORT, CLIENT_PORT, ConfigFiles, Node, Port, Shipped, text},
    model::policy::{Attempts, DeadLetter, Policy},
};

pub static RABBITMQ: Shipped = Shipped {
    name: "rabbitmq",
    protocol: &PROTOCOL,
    folder: "rabbitmq",
    nodes: &[Node { service: "rabbitmq", name: "rabbit@localhost" }],
    ports: &[
        Port { name: CLIENT_PORT, published: Some(5672) },
        Port { name: ADMIN_PORT, published: Some(15672) },
        Port { name: "STOMP_PORT", published: Some(61613) },
        Port { name: "DIST_PORT", published: None },
        Port { name: "EPMD_PORT", published: None },
    ],
    admin_path: Some("/"),
    replaceable: &["definitions.json", "rabbitmq.conf"],
    local_needs: "RabbitMQ 4 or micromamba",
    capabilities: || super::driver::CAPABILITIES,
    blocks_producers: true,
    policy,
};

pub static CLUSTER: Shipped = Shipped {
    name: "rabbitmq-cluster",
    nodes: &[
        Node { service: "rabbitmq-1", name: "rabbit@peer-1" },
        Node { service: "rabbitmq-2", name: "rabbit@peer-2" },
        Node { service: "rabbitmq-3", name: "rabbit@peer-3" },
    ],
    ports: &[
        Port { name: CLIENT_PORT, published: Some(5672) },
        Port { name: ADMIN_PORT, published: Some(15672) },
    ],
    ..RABBITMQ
};

/// Stands for any queue of a run when policies are matched.
const RUN_QUEUE: &str = "ackcheck.run.route";

#[derive(Deserialize)]
struct Definitions {
    #[serde(default)]
    policies: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Rule {
    vhost: String,
    pattern: String,
    apply_to: Option<String>,
    #[serde(default)]
    priority: i64,
    definition: Value,
}

impl Rule {
    fn covers_run_queues(&self) -> bool {
        self.vhost == "/"
            && matches!(self.apply_to.as_deref(), None | Some("all" | "queues" | "quorum_queues"))
    }
}

fn policy(files: &ConfigFiles) -> Result<Policy> {
    let definitions: Definitions = serde_json::from_str(text(files, "definitions.json")?)
        .context("definitions.json is invalid")?;
    let mut rules = definitions.policies;
    rules.retain(Rule::covers_run_queues);
    rules.sort_by_key(|rule| std::cmp::Reverse(rule.priority));
    Ok(Policy {
        persistent: Some(true),
        attempts: attempts(&rules),
        redelivery_delay_ms: Some(0),
        // The driver declares a dead-letter queue beside each queue.
        dead_letter: Some(DeadLetter::Kept(None)),
        longest_delay_ms: None,
        buffered_acks: None,
        ..Policy::default()
    })
}

/// Only the first rule that matches applies. Unknown if a pattern needs more than `regex` has.
fn attempts(rules: &[Rule]) -> Option<Attempts> {
    let mut redeliveries = None;
    for rule in rules {
        if Regex::new(&rule.pattern).ok()?.is_match(RUN_QUEUE) {
            redeliveries = rule.definition["delivery-limit"].as_i64();
            break;
        }
    }
    Some(match u32::try_from(redeliveries.unwrap_or(DEFAULT_DELIVERY_LIMIT)) {
        Ok(redeliveries) => Attempts::AtMost(redeliveries.saturating_add(1)),
        Err(_) => Attempts::Unlimited,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attempts_come_from_the_rule_that_wins() {
        let committed = include_str!("../../../../../broker-config/rabbitmq/definitions.json");
        let read = |json: &str| {
            policy(&[("definitions.json".to_owned(), json.into())].into()).unwrap().attempts
        };
        assert_eq!(read(committed), Some(Attempts::AtMost(10)));
        assert_eq!(read(&committed.replace(r"\\.dead$", "^ackcheck")), Some(Attempts::Unlimited));
        assert_eq!(read(&committed.replace(r"\\.dead$", "^(?!amq)")), None);
        assert_eq!(read("{}"), Some(Attempts::AtMost(21)));
    }
}
