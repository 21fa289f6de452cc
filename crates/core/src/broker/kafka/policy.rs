//! A topic's rules, as the cluster gives them and as a `server.properties` commits to them.
//!
//! An ordinary group has no retries or dead letters on the broker. ackcheck's own consumers supply
//! them, and take the number of attempts from the limit that the broker sets for share groups.

use std::{collections::HashMap, str::FromStr, time::Duration};

use kafka_protocol::messages::{
    DescribeConfigsRequest, describe_configs_request::DescribeConfigsResource,
};

use super::{
    codec::{Answer, check_with, text},
    names::Queue,
    nodes::{Lane, NodeId, Nodes, Partition},
    wire::Wire,
};
use crate::{
    broker::BrokerError::Refused,
    model::policy::{Attempts, DeadLetter, Policy, Replication},
};

pub const REDELIVERY_DELAY: Duration = Duration::from_millis(200);

const ATTEMPTS: &str = "group.share.delivery.count.limit";
const MIN_IN_SYNC: &str = "min.insync.replicas";
const UNCLEAN: &str = "unclean.leader.election.enable";
const TOPIC: i8 = 2;
const BROKER: i8 = 4;

struct Settings(HashMap<String, String>);

impl Settings {
    /// One that the login may not read is empty.
    async fn read(wire: &Wire, kind: i8, name: &str, keys: &[&str]) -> Answer<Self> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_configuration_keys(Some(keys.iter().map(|key| text(key)).collect()));
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let mut settings = HashMap::new();
        for result in wire.call(&request).await?.results {
            match check_with(result.error_code, result.error_message.as_ref()) {
                Ok(()) | Err(Refused(_)) => {}
                Err(why) => return Err(why),
            }
            let known = result.configs.into_iter();
            settings
                .extend(known.filter_map(|it| Some((it.name.to_string(), it.value?.to_string()))));
        }
        Ok(Self(settings))
    }

    fn get<T: FromStr>(&self, key: &str) -> Option<T> {
        self.0.get(key)?.parse().ok()
    }

    fn replication(&self, replicas: u32) -> Option<Replication> {
        // The broker asks for no more than there are.
        let min_in_sync = self.get::<u32>(MIN_IN_SYNC)?.min(replicas);
        Some(Replication { replicas, min_in_sync, unclean_elections: self.get(UNCLEAN)? })
    }

    /// Such as "7days or 1.0 GiB a partition".
    fn retention(&self) -> Option<String> {
        let cleanup: String = self.get("cleanup.policy")?;
        let age = self.get("retention.ms").map(Duration::from_millis);
        let limits = [
            age.map(|it| humantime::format_duration(it).to_string()),
            self.get("retention.bytes").map(|it| format!("{} a partition", bytesize::ByteSize(it))),
        ];
        let limits = limits.into_iter().flatten().filter(|_| cleanup.contains("delete"));
        let compaction = cleanup.contains("compact").then(|| "compacted".to_owned());
        let limits = Vec::from_iter(limits.chain(compaction));
        Some(if limits.is_empty() { "unlimited".to_owned() } else { limits.join(" or ") })
    }
}

pub async fn most_attempts(nodes: &Nodes, node: NodeId) -> Answer<Option<u32>> {
    let wire = nodes.wire(node, Lane::Prompt).await?;
    Ok(Settings::read(&wire, BROKER, &node.to_string(), &[ATTEMPTS]).await?.get(ATTEMPTS))
}

pub async fn read(nodes: &Nodes, queue: &Queue, partitions: &[Partition]) -> Answer<Policy> {
    let keys = [MIN_IN_SYNC, UNCLEAN, "cleanup.policy", "retention.ms", "retention.bytes"];
    let settings = Settings::read(&nodes.first, TOPIC, &queue.topic, &keys).await?;
    let replicas = partitions.iter().map(|it| it.replicas as u32).min().unwrap_or(0);
    let attempts = most_attempts(nodes, partitions[0].leader).await?;
    Ok(Policy {
        replication: settings.replication(replicas),
        retention: settings.retention(),
        ..retrying(attempts, Some(queue.dead_letters().name()))
    })
}

fn retrying(attempts: Option<u32>, dead_letters: Option<String>) -> Policy {
    Policy {
        persistent: Some(true),
        attempts: Some(attempts.map_or(Attempts::Unlimited, Attempts::AtMost)),
        redelivery_delay_ms: Some(REDELIVERY_DELAY.as_millis() as u64),
        dead_letter: Some(DeadLetter::Kept(dead_letters)),
        ..Policy::default()
    }
}

/// What is left out has Kafka's default, and of two lines with one key the later counts.
pub fn committed(properties: &str) -> Result<Policy, String> {
    const REPLICAS: &str = "default.replication.factor";
    let defaults = [(ATTEMPTS, "5"), (MIN_IN_SYNC, "1"), (REPLICAS, "1"), (UNCLEAN, "false")];
    let lines = defaults.into_iter().chain(properties.lines().filter_map(|it| it.split_once('=')));
    let settings = Settings(lines.map(|(key, it)| (key.trim().into(), it.trim().into())).collect());
    let number = |key| settings.get::<u32>(key).ok_or(format!("{key} must be a whole number"));
    number(MIN_IN_SYNC)?;
    let replication = settings.replication(number(REPLICAS)?);
    let replication = Some(replication.ok_or(format!("{UNCLEAN} must be true or false"))?);
    Ok(Policy { replication, ..retrying(Some(number(ATTEMPTS)?), None) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_lines_count_and_a_bad_value_is_named() {
        let text = "default.replication.factor=3\nmin.insync.replicas=1\nmin.insync.replicas = 2";
        let replication = Replication { replicas: 3, min_in_sync: 2, unclean_elections: false };
        assert_eq!(committed(text).unwrap().replication, Some(replication));
        assert!(committed(&format!("{ATTEMPTS}=ten")).unwrap_err().contains(ATTEMPTS));
    }

    #[test]
    fn retention_names_each_limit() {
        let shown = |values: [&str; 3]| {
            let keys = ["cleanup.policy", "retention.ms", "retention.bytes"].map(String::from);
            Settings(keys.into_iter().zip(values.map(String::from)).collect()).retention().unwrap()
        };
        assert_eq!(shown(["delete", "60000", "1024"]), "1m or 1.0 KiB a partition");
        assert_eq!(shown(["delete", "-1", "-1"]), "unlimited");
        assert_eq!(shown(["compact", "60000", "-1"]), "compacted");
    }
}
