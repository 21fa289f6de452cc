//! Lag by group and partition. Looking joins no group and commits nothing.

use std::collections::BTreeMap;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{codec::Answer, driver::KafkaDriver, groups, names::Queue, topics::Backlog};
use crate::{
    broker::inspector::{Caveats, Entry, Flow, Inspector, Listing, PartitionLag, QueueState},
    model::policy::Counters,
};

const AT_ONCE: usize = 16;

impl KafkaDriver {
    /// Each group on each topic that it has offsets for or subscribes to, and its members there.
    pub(super) async fn readers(&self) -> Answer<BTreeMap<Queue, u64>> {
        let groups = self.ask(|nodes| async move { groups::list(&nodes).await }).await?;
        let each = stream::iter(groups).map(|group| async move { self.topics_of(&group).await });
        Ok(each.buffered(AT_ONCE).try_concat().await?.into_iter().collect())
    }

    async fn topics_of(&self, group: &str) -> Answer<Vec<(Queue, u64)>> {
        self.ask(|nodes| async move {
            let members = groups::members(&nodes, group).await?;
            let mut topics = Vec::from_iter(groups::offsets(&nodes, group).await?.into_keys());
            topics.extend(members.iter().flatten().flatten().cloned());
            let count = |topic: &String| {
                members
                    .iter()
                    .filter(|own| own.as_ref().is_none_or(|it| it.contains(topic)))
                    .count()
            };
            Ok(topics.iter().map(|topic| (Queue::of(topic, group), count(topic) as u64)).collect())
        })
        .await
    }

    async fn backlog(&self, queue: &Queue) -> Answer<Option<Backlog>> {
        self.ask(|nodes| async move { Backlog::of(&nodes, queue).await }).await
    }

    async fn state(&self, queue: Queue, consumers: u64) -> Answer<Option<QueueState>> {
        let Some(Backlog { partitions, ends }) = self.backlog(&queue).await? else {
            return Ok(None);
        };
        let partitions = Vec::from_iter(partitions.iter().map(|(partition, progress)| {
            let end = ends[&partition.index];
            PartitionLag {
                partition: partition.index as u32,
                committed: progress.first_unsettled() as u64,
                end: end as u64,
                lag: progress.lag(end),
            }
        }));
        let sum =
            |of: fn(&PartitionLag) -> u64| partitions.iter().map(of).fold(0, u64::saturating_add);
        let (depth, arrived) = (sum(|it| it.lag), sum(|it| it.end));
        Ok(Some(QueueState {
            name: queue.name(),
            depth: Some(depth),
            counters: Counters { consumers: Some(consumers), ..Counters::default() },
            flow: Flow::Totals { arrived, left: arrived.saturating_sub(depth) },
            partitions,
            ..QueueState::default()
        }))
    }
}

#[async_trait]
impl Inspector for KafkaDriver {
    async fn queues(&self) -> Answer<Vec<QueueState>> {
        let mut queues = self.readers().await?;
        let topics = self.ask(|nodes| async move { nodes.metadata(None).await }).await?.topics;
        for name in topics.iter().filter(|it| !it.is_internal).filter_map(|it| it.name.as_ref()) {
            let first = queues.range(Queue::of(name, "")..).next();
            if first.is_none_or(|(it, _)| it.topic != name.as_str()) {
                queues.insert(Queue::own(name), 0);
            }
        }
        let states = stream::iter(queues).map(|(queue, consumers)| self.state(queue, consumers));
        let states: Vec<_> = states.buffered(AT_ONCE).try_collect().await?;
        Ok(states.into_iter().flatten().collect())
    }

    async fn queue(&self, name: &str) -> Answer<Option<QueueState>> {
        let queue = Queue::parse(name)?;
        match self.topics_of(&queue.group).await?.into_iter().find(|(own, _)| *own == queue) {
            Some((_, consumers)) => self.state(queue, consumers).await,
            None if queue == Queue::own(&queue.topic) => self.state(queue, 0).await,
            None => Ok(None),
        }
    }

    async fn browse(&self, name: &str, limit: usize) -> Answer<Listing> {
        let queue = &Queue::parse(name)?;
        self.ask(|nodes| async move {
            let (mut entries, mut backlog) = (Vec::new(), Backlog::of(&nodes, queue).await?);
            while let Some(backlog) = backlog.as_mut().filter(|_| entries.len() < limit)
                && let Some((place, records)) = backlog.read_on(&nodes, &queue.topic).await?
            {
                entries.extend(records.iter().map(|record| {
                    let (headers, body) = record.contents();
                    Entry {
                        id: format!("{}:{}", backlog.partitions[place].0.index, record.offset),
                        published_epoch_ms: record.timestamp_ms.try_into().ok(),
                        bytes: Some(body.len() as u64),
                        headers,
                        ..Entry::default()
                    }
                }));
            }
            entries.truncate(limit);
            let in_delivery_order = backlog.is_none_or(|it| it.partitions.len() == 1);
            Ok(Listing::Entries { entries, in_delivery_order, backing_off: None })
        })
        .await
    }

    fn caveats(&self) -> Caveats {
        Caveats {
            queues: Some(
                "A queue is TOPIC@GROUP, and its depth is that group's lag, which counts \
                 transactions' markers too. A topic alone shows all that it holds.",
            ),
            entries: Some("An id is PARTITION:OFFSET. Kafka does not know what has been fetched."),
        }
    }
}
