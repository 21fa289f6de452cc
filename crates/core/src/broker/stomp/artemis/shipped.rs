//! The shipped ActiveMQ Artemis.

use anyhow::{Context, Result, ensure};
use roxmltree::Document;

use crate::{
    broker::{
        shipped::{CLIENT_PORT, ConfigFiles, Node, Port, Shipped, text},
        stomp::{PROTOCOL, dialect::Dialect},
    },
    model::policy::{Attempts, DeadLetter, Policy},
};

pub static ARTEMIS: Shipped = Shipped {
    name: "artemis",
    protocol: &PROTOCOL,
    folder: "artemis",
    nodes: &[Node { service: "artemis", name: "ackcheck" }],
    ports: &[Port { name: CLIENT_PORT, published: Some(61613) }],
    admin_path: None,
    replaceable: &["broker.xml"],
    local_needs: "Java 17 and Maven",
    capabilities: || super::Artemis.capabilities(),
    blocks_producers: true,
    policy,
};

const LISTENER: &str = "tcp://${ackcheck.bind}:${ackcheck.port}";

/// The address patterns that cover every queue of a run, the most specific first.
const PATTERNS: [&str; 2] = ["ackcheck.#", "#"];

fn policy(files: &ConfigFiles) -> Result<Policy> {
    let document = Document::parse(text(files, "broker.xml")?).context("broker.xml is not XML")?;
    let named = |name| document.descendants().filter(move |node| node.has_tag_name(name));
    ensure!(
        named("acceptor").filter_map(|node| node.text()).any(|url| url.contains(LISTENER)),
        "broker.xml has no acceptor that ackcheck can reach; add \
         <acceptor name=\"all\">{LISTENER}</acceptor>"
    );
    let setting = |name: &str| {
        PATTERNS.iter().find_map(|&pattern| {
            let group =
                named("address-setting").find(|node| node.attribute("match") == Some(pattern))?;
            group.children().find(|node| node.has_tag_name(name))?.text().map(str::trim)
        })
    };
    // The fallbacks are the broker's own defaults.
    let is_on = |name| -> Option<bool> {
        named(name).find_map(|node| node.text()).unwrap_or("true").trim().parse().ok()
    };
    let switches = is_on("persistence-enabled").zip(is_on("journal-sync-non-transactional"));
    Ok(Policy {
        persistent: switches.map(|(journal, synced)| journal && synced),
        attempts: match setting("max-delivery-attempts").unwrap_or("10") {
            "-1" => Some(Attempts::Unlimited),
            limit => limit.parse().ok().map(Attempts::AtMost),
        },
        redelivery_delay_ms: setting("redelivery-delay").unwrap_or("0").parse().ok(),
        dead_letter: Some(match setting("dead-letter-address") {
            Some(address) => DeadLetter::Kept(Some(address.to_owned())),
            None => DeadLetter::Discarded,
        }),
        longest_delay_ms: None,
        buffered_acks: None,
        ..Policy::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMITTED: &str = include_str!("../../../../../../broker-config/artemis/broker.xml");

    fn read(xml: &str) -> Result<Policy> {
        policy(&[("broker.xml".to_owned(), xml.into())].into())
    }

    #[test]
    fn the_policy_follows_the_file() {
        let committed = Policy {
            persistent: Some(true),
            attempts: Some(Attempts::AtMost(10)),
            redelivery_delay_ms: Some(200),
            dead_letter: Some(DeadLetter::Kept(Some("DLQ".to_owned()))),
            longest_delay_ms: None,
            buffered_acks: None,
            ..Policy::default()
        };
        assert_eq!(read(COMMITTED).unwrap(), committed);

        let edited = COMMITTED.replace("persistence-enabled>true", "persistence-enabled>false");
        let specific = r#"<address-setting match="ackcheck.#">
            <max-delivery-attempts>-1</max-delivery-attempts></address-setting></address-settings>"#;
        assert_eq!(
            read(&edited.replace("</address-settings>", specific)).unwrap(),
            Policy { persistent: Some(false), attempts: Some(Attempts::Unlimited), ..committed }
        );
    }

    #[test]
    fn a_file_without_our_acceptor_is_refused_with_the_line_to_add() {
        let error = read(&COMMITTED.replace(LISTENER, "tcp://0.0.0.0:61616")).unwrap_err();
        assert!(error.to_string().contains(LISTENER), "{error}");
    }
}
