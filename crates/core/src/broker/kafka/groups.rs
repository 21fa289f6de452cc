//! What a group's coordinator knows: its offsets and its members.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

use kafka_protocol::{
    ResponseError,
    messages::{
        leave_group_request::MemberIdentity,
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
        *,
    },
    protocol::StrBytes,
};

use super::{
    codec::{Answer, check, text, unwrap_versioned},
    log::{self, Edge},
    names::Queue,
    nodes::{Lane, Nodes, Partition},
    progress::{Commit, Progress},
    wire::Wire,
};
use crate::sync::lock;

/// The epoch with which a member leaves under the newer protocol.
const LEAVING: i32 = -1;

/// A member, in one generation of its group.
#[derive(Clone)]
pub struct Seat {
    pub member: StrBytes,
    pub generation: i32,
}

impl Default for Seat {
    /// Nobody. A group takes such a commit only while it has no members.
    fn default() -> Self {
        Self { member: StrBytes::default(), generation: -1 }
    }
}

/// By topic and partition.
pub async fn offsets(
    nodes: &Nodes,
    group: &str,
) -> Answer<BTreeMap<String, BTreeMap<i32, Commit>>> {
    let request = OffsetFetchRequest::default().with_group_id(text(group).into()).with_topics(None);
    let response = nodes.coordinator(group, Lane::Prompt).await?.call(&request).await?;
    let mut all = BTreeMap::<_, BTreeMap<_, _>>::new();
    check_if_found(response.error_code)?;
    for topic in response.topics {
        for found in topic.partitions {
            check(found.error_code)?;
            let metadata = found.metadata.unwrap_or_default().to_string();
            if let offset @ 0.. = found.committed_offset {
                let own = all.entry(topic.name.to_string()).or_default();
                own.insert(found.partition_index, Commit { offset, metadata });
            }
        }
    }
    Ok(all)
}

/// Where the group stands on each of these. On one that it has never read, that is at `unread`.
pub async fn progress(
    nodes: &Nodes,
    queue: &Queue,
    partitions: &[Partition],
    unread: Edge,
) -> Answer<BTreeMap<i32, Progress>> {
    let mut committed =
        offsets(nodes, &queue.group).await?.remove(&queue.topic).unwrap_or_default();
    let starts = log::edges(nodes, &queue.topic, partitions, Edge::Start).await?;
    let defaults = match unread {
        Edge::Start => starts.clone(),
        Edge::End => log::edges(nodes, &queue.topic, partitions, unread).await?,
    };
    let each = partitions.iter().map(|Partition { index, .. }| {
        let commit = committed.remove(index).unwrap_or(Commit::at(defaults[index]));
        let mut progress = Progress::resume(&commit);
        // Retention may have removed what comes next.
        progress.read(&mut Vec::new(), |&it| it, commit.offset.max(starts[index]));
        (*index, progress)
    });
    Ok(each.collect())
}

pub fn commit(
    coordinator: &Wire,
    queue: &Queue,
    seat: &Seat,
    commits: Vec<(i32, Commit)>,
) -> impl Future<Output = Answer<()>> + use<> {
    let partitions = commits.into_iter().map(|(partition, Commit { offset, metadata })| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset)
            .with_committed_metadata(Some(metadata.into()))
    });
    let topic = OffsetCommitRequestTopic::default().with_name(text(&queue.topic).into());
    let request = OffsetCommitRequest::default()
        .with_group_id(text(&queue.group).into())
        .with_member_id(seat.member.clone())
        .with_generation_id_or_member_epoch(seat.generation)
        .with_topics(vec![topic.with_partitions(partitions.collect())]);
    let response = coordinator.call(&request);
    async move {
        let topics = response.await?.topics;
        topics.iter().flat_map(|it| &it.partitions).try_for_each(|it| check(it.error_code))
    }
}

/// The topics that each of a group's members reads. While it rebalances, it does not say which.
pub async fn members(nodes: &Nodes, group: &str) -> Answer<Vec<Option<Vec<String>>>> {
    let (coordinator, id) = (nodes.coordinator(group, Lane::Prompt).await?, GroupId(text(group)));
    let classic = coordinator.call(&DescribeGroupsRequest::default().with_groups(vec![id.clone()]));
    let mut members = Vec::new();
    for group in classic.await?.groups {
        check_if_found(group.error_code)?;
        members.extend(group.members.iter().map(|it| {
            let wish: ConsumerProtocolSubscription = unwrap_versioned(&it.member_metadata)?;
            Some(wish.topics.iter().map(ToString::to_string).collect())
        }));
    }
    if members.is_empty() && nodes.offers::<ConsumerGroupDescribeRequest>() {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![id]);
        // A broker that has the newer protocol turned off refuses this, and has no such members.
        for member in coordinator.call(&request).await?.groups.iter().flat_map(|it| &it.members) {
            let assigned = member.assignment.topic_partitions.iter().map(|it| &it.topic_name);
            let topics = member.subscribed_topic_names.iter().chain(assigned);
            members.push(Some(topics.map(|it| it.to_string()).collect()));
        }
    }
    Ok(members)
}

/// Every group that has stored offsets or has members.
pub async fn list(nodes: &Nodes) -> Answer<BTreeSet<String>> {
    let mut groups = BTreeSet::new();
    for node in nodes.ids() {
        let wire = nodes.wire(node, Lane::Prompt).await?;
        let response = wire.call(&ListGroupsRequest::default()).await?;
        check(response.error_code)?;
        let readers =
            response.groups.iter().filter(|it| matches!(&*it.protocol_type, "" | "consumer"));
        groups.extend(readers.map(|it| it.group_id.to_string()));
    }
    Ok(groups)
}

/// Under either protocol. A member that has gone already is no error.
pub async fn leave(nodes: &Nodes, coordinator: &Wire, group: &str, member: &str) -> Answer<()> {
    let (id, identity) =
        (GroupId(text(group)), MemberIdentity::default().with_member_id(text(member)));
    let request =
        LeaveGroupRequest::default().with_group_id(id.clone()).with_members(vec![identity]);
    let response = coordinator.call(&request).await?;
    let code = response.members.first().map_or(response.error_code, |it| it.error_code);
    if code != 0 && nodes.offers::<ConsumerGroupHeartbeatRequest>() {
        let request = ConsumerGroupHeartbeatRequest::default().with_group_id(id);
        coordinator.call(&request.with_member_id(text(member)).with_member_epoch(LEAVING)).await?;
    }
    if code == ResponseError::UnknownMemberId.code() { Ok(()) } else { check_if_found(code) }
}

pub fn check_if_found(code: i16) -> Answer<()> {
    if code == ResponseError::GroupIdNotFound.code() { Ok(()) } else { check(code) }
}

/// Members whose link or process has ended. Each would keep its partitions until its session ran out.
#[derive(Default)]
pub struct Departed(Mutex<BTreeSet<(String, String)>>);

impl Departed {
    pub fn note(&self, group: &str, member: &str) {
        lock(&self.0).insert((group.to_owned(), member.to_owned()));
    }

    /// Those that cannot be removed now are kept for the next time.
    pub async fn remove(&self, nodes: &Nodes, group: &str) -> Answer<()> {
        let own = Vec::from_iter(lock(&self.0).iter().filter(|it| it.0 == group).cloned());
        for entry in own {
            leave(nodes, &*nodes.coordinator(group, Lane::Prompt).await?, group, &entry.1).await?;
            lock(&self.0).remove(&entry);
        }
        Ok(())
    }
}
