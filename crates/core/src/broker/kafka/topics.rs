//! Making and removing a queue's topic and group, and what is left on it.

use std::{collections::BTreeMap, sync::Arc};

use kafka_protocol::{
    ResponseError,
    messages::{
        create_topics_request::{CreatableTopic, CreatableTopicConfig},
        *,
    },
};

use super::{
    codec::{Answer, check, check_with, text},
    groups::{self, Seat},
    log::{self, Edge},
    names::{Kind, Queue},
    nodes::{Lane, Nodes, Partition},
    progress::{Commit, Progress},
    records::Record,
    wire::Wire,
};
use crate::broker::BrokerError::Unreachable;

/// What a scenario may set on a topic, by Kafka's own names.
pub const SETTINGS: [&str; 6] = [
    "cleanup.policy",
    "max.message.bytes",
    "min.insync.replicas",
    "retention.bytes",
    "retention.ms",
    "unclean.leader.election.enable",
];

const TIMEOUT_MS: i32 = 20_000;
/// A lag this short may be only markers and aborted records, so it is counted by reading it.
const SHORT_LAG: u64 = 100;

/// The controller is the one node that every release lets change topics.
async fn controller(nodes: &Nodes) -> Answer<Arc<Wire>> {
    nodes.wire(nodes.metadata(Some(&[])).await?.controller_id.0, Lane::Prompt).await
}

/// The group gets offsets at once, so that a worker's `auto.offset.reset` cannot skip anything.
pub async fn declare(
    nodes: &Nodes,
    queue: &Queue,
    kind: Kind,
    settings: &[(String, String)],
) -> Answer<()> {
    if nodes.partitions(&queue.topic).await?.is_none() {
        let configs = settings.iter().map(|(name, value)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        });
        let topic = CreatableTopic::default()
            .with_name(text(&queue.topic).into())
            .with_num_partitions(kind.partitions())
            .with_replication_factor(-1)
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
        for made in controller(nodes).await?.call(&request.with_topics(vec![topic])).await?.topics {
            if made.error_code != ResponseError::TopicAlreadyExists.code() {
                check_with(made.error_code, made.error_message.as_ref())?;
            }
        }
    }
    let partitions = nodes.partitions(&queue.topic).await?;
    let partitions = partitions.ok_or_else(|| Unreachable("the topic has not appeared".into()))?;
    let starts = log::edges(nodes, &queue.topic, &partitions, Edge::Start).await?;
    if kind == Kind::Latest
        || groups::offsets(nodes, &queue.group).await?.contains_key(&queue.topic)
    {
        return Ok(());
    }
    let commits = starts.into_iter().map(|(partition, start)| (partition, Commit::at(start)));
    let coordinator = nodes.coordinator(&queue.group, Lane::Prompt).await?;
    groups::commit(&coordinator, queue, &Seat::default(), commits.collect()).await
}

pub async fn delete(nodes: &Nodes, queue: &Queue) -> Answer<()> {
    // Its offsets go with the topic. A group that reads others too, or has members, is left.
    if groups::offsets(nodes, &queue.group).await?.keys().all(|topic| *topic == queue.topic) {
        let request =
            DeleteGroupsRequest::default().with_groups_names(vec![text(&queue.group).into()]);
        nodes.coordinator(&queue.group, Lane::Prompt).await?.call(&request).await?;
    }
    let request = DeleteTopicsRequest::default()
        .with_topic_names(vec![text(&queue.topic).into()])
        .with_timeout_ms(TIMEOUT_MS);
    for removed in controller(nodes).await?.call(&request).await?.responses {
        if removed.error_code != ResponseError::UnknownTopicOrPartition.code() {
            check(removed.error_code)?;
        }
    }
    match nodes.partitions(&queue.topic).await? {
        Some(_) => {
            Err(Unreachable("the topic is still there; a client may be making it again".into()))
        }
        None => Ok(()),
    }
}

/// A group's place on each partition of its topic.
pub struct Backlog {
    pub partitions: Vec<(Partition, Progress)>,
    pub ends: BTreeMap<i32, i64>,
}

impl Backlog {
    /// `None` if there is no such topic.
    pub async fn of(nodes: &Nodes, queue: &Queue) -> Answer<Option<Self>> {
        let Some(partitions) = nodes.partitions(&queue.topic).await? else { return Ok(None) };
        let progress = groups::progress(nodes, queue, &partitions, Edge::Start).await?;
        let ends = log::edges(nodes, &queue.topic, &partitions, Edge::End).await?;
        Ok(Some(Self {
            partitions: partitions.into_iter().zip(progress.into_values()).collect(),
            ends,
        }))
    }

    pub async fn count(mut self, nodes: &Nodes, topic: &str) -> Answer<u64> {
        let mut total = 0;
        for (partition, progress) in &mut self.partitions {
            let end = self.ends[&partition.index];
            // What an open transaction hides is counted as it stands.
            while progress.read_to < end
                && progress.lag(end) <= SHORT_LAG
                && log::read_on(nodes, topic, partition, progress).await.is_ok()
            {}
            total += progress.lag(end);
        }
        Ok(total)
    }

    /// The next unsettled records, and the place of their partition. `None` at the end of them all.
    pub async fn read_on(
        &mut self,
        nodes: &Nodes,
        topic: &str,
    ) -> Answer<Option<(usize, Vec<Record>)>> {
        let ends = &self.ends;
        let unread = self.partitions.iter().position(|(it, own)| own.read_to < ends[&it.index]);
        let Some(place) = unread else { return Ok(None) };
        let (partition, progress) = &mut self.partitions[place];
        Ok(Some((place, log::read_on(nodes, topic, partition, progress).await?)))
    }
}
