//! Reading a topic's partitions. None of it involves a group.

use std::{collections::BTreeMap, time::Duration};

use kafka_protocol::messages::{
    FetchRequest, ListOffsetsRequest,
    fetch_request::{FetchPartition, FetchTopic},
    list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
};

use super::{
    codec::{Answer, check, text},
    nodes::{Lane, NodeId, Nodes, Partition},
    progress::Progress,
    records::{self, Budget, Record},
    wire::Wire,
};
use crate::broker::BrokerError::{Refused, Unreachable};

const READ_COMMITTED: i8 = 1;
const PARTITION_BYTES: i32 = 256 << 10;
const FETCH_BYTES: i32 = 8 << 20;

/// An end of a partition, by the timestamp that asks for it.
#[derive(Clone, Copy)]
pub enum Edge {
    Start = -2,
    End = -1,
}

/// What one fetch brought from one partition.
pub struct Fetched {
    pub partition: i32,
    pub from: i64,
    pub records: Vec<Record>,
    pub next: i64,
}

/// By partition.
pub async fn edges(
    nodes: &Nodes,
    topic: &str,
    partitions: &[Partition],
    edge: Edge,
) -> Answer<BTreeMap<i32, i64>> {
    let mut by_leader = BTreeMap::<NodeId, Vec<_>>::new();
    for partition in partitions {
        let wanted = ListOffsetsPartition::default().with_partition_index(partition.index);
        by_leader.entry(partition.leader).or_default().push(wanted.with_timestamp(edge as i64));
    }
    let mut offsets = BTreeMap::new();
    for (leader, wanted) in by_leader {
        let topic =
            ListOffsetsTopic::default().with_name(text(topic).into()).with_partitions(wanted);
        let request =
            ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
        let response = nodes.wire(leader, Lane::Prompt).await?.call(&request).await?;
        for found in response.topics.iter().flat_map(|it| &it.partitions) {
            check(found.error_code)?;
            offsets.insert(found.partition_index, found.offset);
        }
    }
    match partitions.iter().all(|it| offsets.contains_key(&it.index)) {
        true => Ok(offsets),
        false => Err(Unreachable(format!("the broker left out a partition of {topic}"))),
    }
}

/// Asks one leader for committed records, from these partitions and offsets.
pub fn fetch(
    wire: &Wire,
    topic: &str,
    from: BTreeMap<i32, i64>,
    wait: Duration,
) -> impl Future<Output = Answer<Vec<Fetched>>> + use<> {
    let wanted = from.iter().map(|(&partition, &offset)| {
        let wanted = FetchPartition::default().with_partition(partition).with_fetch_offset(offset);
        wanted.with_partition_max_bytes(PARTITION_BYTES)
    });
    let topic = FetchTopic::default().with_topic(text(topic).into());
    let request = FetchRequest::default()
        .with_max_wait_ms(wait.as_millis() as i32)
        .with_min_bytes(1)
        .with_max_bytes(FETCH_BYTES)
        .with_isolation_level(READ_COMMITTED)
        .with_topics(vec![topic.with_partitions(wanted.collect())]);
    let response = wire.call(&request);
    async move {
        let (response, mut budget, mut all) = (response.await?, Budget::default(), Vec::new());
        check(response.error_code)?;
        for data in response.responses.iter().flat_map(|it| &it.partitions) {
            check(data.error_code)?;
            let partition = data.partition_index;
            let Some(&from) = from.get(&partition) else { continue };
            let (records, next) = records::fetched(data, from, &mut budget).map_err(Refused)?;
            all.push(Fetched { partition, from, records, next });
        }
        Ok(all)
    }
}

/// The next unsettled records of a partition that is known to have more.
pub async fn read_on(
    nodes: &Nodes,
    topic: &str,
    partition: &Partition,
    progress: &mut Progress,
) -> Answer<Vec<Record>> {
    let wire = nodes.wire(partition.leader, Lane::Prompt).await?;
    let from = BTreeMap::from([(partition.index, progress.read_to)]);
    match fetch(&wire, topic, from, Duration::ZERO).await?.pop() {
        Some(Fetched { from, mut records, next, .. }) if next > from => {
            progress.read(&mut records, |it| it.offset, next);
            Ok(records)
        }
        _ => Err(Unreachable(format!(
            "a transaction that is still open hides the end of {topic}, partition {}",
            partition.index
        ))),
    }
}
