//! A queue is a topic and one subscription to it.

use std::fmt;

use crate::broker::{BrokerError, Endpoint};

const PARTITION: &str = "-partition-";
const MAX_PARTITIONS: u32 = 1024;

/// The tenant and namespace of a URL's path.
#[derive(Clone, Debug)]
pub struct Namespace {
    pub tenant: String,
    pub name: String,
}

impl Namespace {
    pub fn of(endpoint: &Endpoint) -> Result<Self, BrokerError> {
        match endpoint.vhost.as_deref().unwrap_or("public/default").split_once('/') {
            Some((tenant, name)) if is_plain(tenant) && is_plain(name) => {
                Ok(Self { tenant: tenant.into(), name: name.into() })
            }
            _ => Err(BrokerError::Refused(
                "a Pulsar URL's path is a tenant and a namespace, such as /public/default".into(),
            )),
        }
    }

    pub fn topic(&self, queue: Queue) -> String {
        format!("persistent://{}/{}/{}", self.tenant, self.name, queue.topic)
    }
}

/// Written `topic@subscription`, or as one name that serves for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queue<'a> {
    pub topic: &'a str,
    pub subscription: &'a str,
}

impl<'a> Queue<'a> {
    pub fn parse(name: &'a str) -> Result<Self, BrokerError> {
        let (topic, subscription) = name.split_once('@').unwrap_or((name, name));
        if whole(topic) != topic {
            let why = format!("{topic} is one partition; name the topic {}", whole(topic));
            return Err(BrokerError::Refused(why));
        }
        if is_plain(topic) && is_plain(subscription) {
            return Ok(Self { topic, subscription });
        }
        Err(BrokerError::Refused(format!(
            "{name:?} cannot name a Pulsar queue: write TOPIC or TOPIC@SUBSCRIPTION, \
             in letters, digits and _ - . : ="
        )))
    }

    /// Where the official clients put dead letters.
    pub fn dead_letters(self) -> String {
        format!("{}-{}-DLQ", self.topic, self.subscription)
    }
}

impl fmt::Display for Queue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.topic == self.subscription {
            true => f.write_str(self.topic),
            false => write!(f, "{}@{}", self.topic, self.subscription),
        }
    }
}

/// A topic's name within its namespace. A partition goes by the name of its topic.
pub fn short(topic: &str) -> &str {
    whole(topic.rsplit('/').next().unwrap_or(topic))
}

fn whole(topic: &str) -> &str {
    let numbered = topic.rsplit_once(PARTITION).filter(|(_, number)| number.parse::<u32>().is_ok());
    numbered.map_or(topic, |(whole, _)| whole)
}

/// The topics that store a topic's messages: itself, if the broker counts no partitions.
pub fn partitions(topic: &str, count: u32) -> Result<Vec<String>, String> {
    match count {
        0 => Ok(vec![topic.to_owned()]),
        1..=MAX_PARTITIONS => Ok((0..count).map(|it| format!("{topic}{PARTITION}{it}")).collect()),
        _ => Err(format!("{topic} has {count} partitions, and the limit is {MAX_PARTITIONS}")),
    }
}

fn is_plain(name: &str) -> bool {
    let allowed = |it: char| it.is_ascii_alphanumeric() || "_-.:=".contains(it);
    name.chars().all(allowed) && !matches!(name, "" | "." | "..")
}

/// How a subscription shares messages out. The numbers are the protocol's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Shared = 1,
    Failover = 2,
    KeyShared = 3,
}

impl Kind {
    pub fn is_shared(number: i32) -> bool {
        number == Self::Shared as i32 || number == Self::KeyShared as i32
    }

    pub fn parse(name: Option<&str>) -> Result<Self, BrokerError> {
        match name.map(str::to_ascii_lowercase).as_deref() {
            None | Some("shared") => Ok(Self::Shared),
            Some("failover") => Ok(Self::Failover),
            Some("key_shared") => Ok(Self::KeyShared),
            Some(other) => Err(BrokerError::Refused(format!(
                "Pulsar has no queue kind {other:?}: use shared, key_shared or failover"
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_subscription_is_named_after_the_topic_unless_given() {
        assert_eq!(Queue::parse("jobs").unwrap().dead_letters(), "jobs-jobs-DLQ");
        assert_eq!(Queue::parse("jobs@mail").unwrap().dead_letters(), "jobs-mail-DLQ");
    }

    #[test]
    fn a_partition_goes_by_its_topics_name() {
        assert_eq!(short("persistent://t/n/jobs-partition-12"), "jobs");
        assert_eq!(short("jobs-partition-0-mail-DLQ"), "jobs-partition-0-mail-DLQ");
        assert!(Queue::parse("jobs-partition-0@mail").is_err());
        assert!(partitions("jobs", u32::MAX).is_err());
    }

    #[test]
    fn a_name_cannot_leave_its_namespace() {
        for name in ["", "..", "a/b", "a@", "a@b@c", "persistent://t/n/a"] {
            assert!(Queue::parse(name).is_err(), "{name}");
        }
    }
}
