//! The shipped ActiveMQ Classic.

use anyhow::{Context, Result, ensure};
use roxmltree::Document;

use crate::{
    broker::{
        shipped::{ADMIN_PORT, CLIENT_PORT, ConfigFiles, Node, Port, Shipped, text},
        stomp::{PROTOCOL, dialect::Dialect},
    },
    model::policy::{Attempts, DeadLetter, Policy},
};

pub static ACTIVEMQ: Shipped = Shipped {
    name: "activemq",
    protocol: &PROTOCOL,
    folder: "activemq",
    nodes: &[Node { service: "activemq", name: "ackcheck" }],
    ports: &[
        Port { name: CLIENT_PORT, published: Some(61613) },
        Port { name: ADMIN_PORT, published: Some(8161) },
    ],
    admin_path: Some("/api/jolokia"),
    replaceable: &["activemq.xml"],
    local_needs: "Java 17 and Maven",
    capabilities: || super::Classic.capabilities(),
    blocks_producers: false,
    policy,
};

const LISTENER: &str = "://${ackcheck.bind}:${ackcheck.port}";

fn policy(files: &ConfigFiles) -> Result<Policy> {
    let document =
        Document::parse(text(files, "activemq.xml")?).context("activemq.xml is not XML")?;
    let named = |name| document.descendants().filter(move |node| node.has_tag_name(name));
    let mut listeners = named("transportConnector").filter_map(|node| node.attribute("uri"));
    ensure!(
        listeners.any(|uri| uri.contains(LISTENER)),
        "activemq.xml has no connector that ackcheck can reach; add \
         <transportConnector name=\"all\" uri=\"auto{LISTENER}\"/>"
    );
    // The fallbacks are the broker's own defaults. Which queues a further rule covers is not read.
    let rules: Vec<_> = named("redeliveryPolicy").collect();
    let (attempts, redelivery_delay_ms) = match rules[..] {
        [] => (Some(Attempts::AtMost(1)), Some(0)),
        [rule] if rule.attribute("queue").is_none_or(|pattern| pattern == ">") => (
            rule.attribute("maximumRedeliveries").unwrap_or("6").parse().ok().and_then(attempts),
            rule.attribute("redeliveryDelay").unwrap_or("1000").parse().ok(),
        ),
        _ => (None, None),
    };
    let persistent = named("broker").find_map(|node| node.attribute("persistent"));
    let discards = named("discarding").chain(named("discardingDLQBrokerPlugin")).next().is_some()
        || named("redeliveryPlugin")
            .any(|node| node.attribute("sendToDlqIfMaxRetriesExceeded") == Some("false"));
    Ok(Policy {
        persistent: persistent.unwrap_or("true").parse().ok(),
        attempts,
        redelivery_delay_ms,
        dead_letter: Some(if discards { DeadLetter::Discarded } else { DeadLetter::Kept(None) }),
        longest_delay_ms: None,
        buffered_acks: None,
        ..Policy::default()
    })
}

/// From a rule's `maximumRedeliveries`.
pub fn attempts(redeliveries: i64) -> Option<Attempts> {
    match redeliveries {
        -1 => Some(Attempts::Unlimited),
        limit => u32::try_from(limit).ok()?.checked_add(1).map(Attempts::AtMost),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMITTED: &str = include_str!("../../../../../../broker-config/activemq/activemq.xml");

    fn edited(from: &str, to: &str) -> Result<Policy> {
        assert!(COMMITTED.contains(from));
        policy(&[("activemq.xml".to_owned(), COMMITTED.replace(from, to).into())].into())
    }

    #[test]
    fn the_policy_follows_the_file() {
        let read = |from, to| edited(from, to).unwrap();
        assert_eq!(read(r#"persistent="true""#, r#"persistent="false""#).persistent, Some(false));
        assert_eq!(read(r#"eries="9""#, r#"eries="-1""#).attempts, Some(Attempts::Unlimited));
        assert_eq!(read("<redeliveryPolicy ", "<other ").attempts, Some(Attempts::AtMost(1)));
        assert_eq!(read("<redeliveryPolicy ", r#"<redeliveryPolicy queue="a" "#).attempts, None);
        let discarding = read(r#"Exceeded="true""#, r#"Exceeded="false""#);
        assert_eq!(discarding.dead_letter, Some(DeadLetter::Discarded));
    }

    #[test]
    fn a_file_without_our_connector_is_refused_with_the_line_to_add() {
        let error = edited(LISTENER, "://0.0.0.0:61613").unwrap_err();
        assert!(error.to_string().contains(LISTENER), "{error}");
    }
}
