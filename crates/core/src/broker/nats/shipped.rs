//! The shipped NATS, as one server.

use anyhow::{Context, Error, Result};
use regex::Regex;

use super::{PROTOCOL, driver::CAPABILITIES, rules::Rules};
use crate::{
    broker::shipped::{ADMIN_PORT, CLIENT_PORT, ConfigFiles, Node, Port, Shipped, text},
    model::policy::{Attempts, DeadLetter, Policy},
};

const CONF: &str = "nats.conf";

pub static NATS: Shipped = Shipped {
    name: "nats",
    protocol: &PROTOCOL,
    folder: "nats",
    nodes: &[Node { service: "nats", name: "nats" }],
    ports: &[
        Port { name: CLIENT_PORT, published: Some(4222) },
        Port { name: ADMIN_PORT, published: Some(8222) },
    ],
    admin_path: Some("/"),
    replaceable: &[CONF],
    local_needs: "nats-server 2.10 or later, Go, or micromamba",
    capabilities: || CAPABILITIES,
    blocks_producers: false,
    policy,
};

fn policy(files: &ConfigFiles) -> Result<Policy> {
    let conf = Regex::new(r"(?m)(^|\s)(#|//).*")?.replace_all(text(files, CONF)?, "");
    let tags = Regex::new(r#"ackcheck\.\w+:[^"'\s,\]]*"#)?;
    let rules = Rules::from_tags(tags.find_iter(&conf).map(|tag| tag.as_str()));
    let rules = rules.map_err(Error::msg).context(CONF)?;
    let sync = Regex::new(r#"\bsync_interval\s*[:=]?\s*["']?([\w.]+)"#)?.captures(&conf);
    let sync_interval_ms = sync.and_then(|found| match &found[1] {
        "always" => Some(0),
        every => Some(humantime::parse_duration(every).ok()?.as_millis() as u64),
    });
    let limit = u32::try_from(rules.max_deliver).ok().filter(|&limit| limit > 0);
    Ok(Policy {
        persistent: Some(true),
        attempts: Some(limit.map_or(Attempts::Unlimited, Attempts::AtMost)),
        redelivery_delay_ms: Some(rules.nak_delay.as_millis() as u64),
        dead_letter: Some(DeadLetter::Kept(None)),
        ack_wait_ms: Some(rules.ack_wait.as_millis() as u64),
        sync_interval_ms,
        ..Policy::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(conf: &str) -> Policy {
        policy(&[(CONF.to_owned(), conf.into())].into()).unwrap()
    }

    #[test]
    fn a_server_without_tags_gets_the_committed_policy() {
        let committed = of(include_str!("../../../../../broker-config/nats/nats.conf"));
        assert_eq!(committed, of("jetstream { sync_interval: \"1s\" }"));
    }

    #[test]
    fn comments_set_nothing() {
        let read = of(
            "# ackcheck.max_deliver:1\nserver_tags: ['ackcheck.ack_wait:30s']\njetstream { sync_interval = always }",
        );
        assert_eq!(read.attempts, Some(Attempts::AtMost(10)));
        assert_eq!((read.ack_wait_ms, read.sync_interval_ms), (Some(30_000), Some(0)));
    }
}
