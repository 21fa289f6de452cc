//! A queue is a topic and one consumer group on it.

use super::codec::Answer;
use crate::broker::{BrokerError, IN_ORDER};

const LONGEST_TOPIC: usize = 249;
/// Starts the names that a run makes up, and so those that nobody else uses.
const OURS: &str = "ackcheck.";
const DEAD: &str = "-dead";

/// Written `TOPIC@GROUP`, or as the topic alone for a group that is ackcheck's own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Queue {
    pub topic: String,
    pub group: String,
}

impl Queue {
    pub fn parse(name: &str) -> Answer<Self> {
        let queue = name.split_once('@').map_or_else(|| Self::own(name), |it| Self::of(it.0, it.1));
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
        let fits = (1..=LONGEST_TOPIC).contains(&queue.topic.len()) && !queue.group.is_empty();
        if fits && queue.topic.chars().all(is_plain) {
            return Ok(queue);
        }
        Err(BrokerError::Refused(format!(
            "{name:?} cannot name a Kafka queue: write TOPIC or TOPIC@GROUP, with a topic of at \
             most {LONGEST_TOPIC} letters, digits and . _ -"
        )))
    }

    pub fn of(topic: &str, group: &str) -> Self {
        Self { topic: topic.to_owned(), group: group.to_owned() }
    }

    pub fn own(topic: &str) -> Self {
        Self::of(topic, &format!("{OURS}{}", topic.strip_prefix(OURS).unwrap_or(topic)))
    }

    pub fn name(&self) -> String {
        match *self == Self::own(&self.topic) {
            true => self.topic.clone(),
            false => format!("{}@{}", self.topic, self.group),
        }
    }

    pub fn is_made_up(&self) -> bool {
        self.topic.starts_with(OURS)
    }

    pub fn dead_letters(&self) -> Self {
        Self::own(&format!("{}{DEAD}", self.topic))
    }
}

/// The choices for `queue.kind`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Partitioned,
    /// One partition.
    Ordered,
    /// The group has no offsets, and starts at the log's end, as with `auto.offset.reset=latest`.
    Latest,
}

impl Kind {
    pub const NAMES: [&str; 3] = ["partitioned", IN_ORDER, "latest"];

    pub fn parse(name: Option<&str>) -> Answer<Self> {
        let Some(name) = name else { return Ok(Self::default()) };
        let mut all = Self::NAMES.into_iter().zip([Self::Partitioned, Self::Ordered, Self::Latest]);
        let found = all.find(|(own, _)| *own == name).map(|(_, kind)| kind);
        found.ok_or_else(|| BrokerError::Refused(format!("Kafka has no queue of kind {name:?}")))
    }

    pub fn partitions(self) -> i32 {
        if self == Self::Ordered { 1 } else { 4 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_alone_never_names_someone_elses_group() {
        for (name, group) in
            [("orders", "ackcheck.orders"), ("ackcheck.1.a", "ackcheck.1.a"), ("a@b@c", "b@c")]
        {
            let queue = Queue::parse(name).unwrap();
            assert_eq!((&*queue.group, &*queue.name()), (group, name));
        }
        assert!(["", "a b", "a@", "@b"].iter().all(|name| Queue::parse(name).is_err()));
    }
}
