//! A link's place in a consumer group, under the classic protocol, which every broker has.

use std::{sync::Arc, time::Duration};

use kafka_protocol::{
    ResponseError,
    messages::{
        consumer_protocol_assignment::TopicPartition, join_group_request::JoinGroupRequestProtocol,
        sync_group_request::SyncGroupRequestAssignment, *,
    },
};

use super::{
    codec::{Answer, check, text, unwrap_versioned, wrap_versioned},
    groups::{self, Seat},
    link::LinkContext,
    names::Queue,
    nodes::{Lane, Partition},
    wire::Wire,
};
use crate::broker::BrokerError::Refused;

/// What a broker allows by default.
const SESSIONS: (Duration, Duration) = (Duration::from_secs(6), Duration::from_secs(1800));
/// How long the others wait for a member that is finishing its work. Clients have the same default.
const REBALANCE_TIMEOUT_MS: i32 = 300_000;

/// One that is dropped before it has left is removed by whoever joins or audits next.
pub struct Membership {
    context: LinkContext,
    pub queue: Queue,
    pub seat: Seat,
    pub coordinator: Arc<Wire>,
    session: Duration,
}

impl Membership {
    pub fn new(context: LinkContext, queue: Queue) -> Self {
        let session = (context.heartbeat * 2).clamp(SESSIONS.0, SESSIONS.1);
        let coordinator = context.nodes.first.clone();
        Self { context, queue, seat: Seat::default(), coordinator, session }
    }

    /// Waits out a coordinator that is moving or loading.
    pub async fn find_coordinator(&mut self) -> Answer<()> {
        let (LinkContext { nodes, memory, .. }, group) = (&self.context, &self.queue.group);
        let found = nodes.patiently(|| async {
            groups::offsets(nodes, group).await?;
            memory.departed.remove(nodes, group).await?;
            nodes.coordinator(group, Lane::Group).await
        });
        self.coordinator = found.await?;
        Ok(())
    }

    /// Gives those of the topic's partitions that are this member's from now on.
    pub async fn join(&mut self, partitions: &[Partition]) -> Answer<Vec<i32>> {
        let is_overtaken = |code| code == ResponseError::RebalanceInProgress.code();
        loop {
            let joined = self.coordinator.call(&self.application()).await?;
            let is_named = joined.error_code == ResponseError::MemberIdRequired.code();
            if is_named || joined.error_code == 0 {
                self.seat =
                    Seat { member: joined.member_id.clone(), generation: joined.generation_id };
            }
            if is_named || is_overtaken(joined.error_code) {
                continue;
            }
            check(joined.error_code)?;
            let request = SyncGroupRequest::default()
                .with_group_id(text(&self.queue.group).into())
                .with_member_id(self.seat.member.clone())
                .with_generation_id(self.seat.generation)
                .with_assignments(self.deal(&joined, partitions));
            let synced = self.coordinator.call(&request).await?;
            if is_overtaken(synced.error_code) {
                continue;
            }
            check(synced.error_code)?;
            let own: Option<ConsumerProtocolAssignment> = unwrap_versioned(&synced.assignment);
            let own = own.into_iter().flat_map(|it| it.assigned_partitions);
            let own = own.filter(|it| **it.topic == *self.queue.topic);
            return Ok(own.flat_map(|it| it.partitions).collect());
        }
    }

    fn application(&self) -> JoinGroupRequest {
        let wish =
            ConsumerProtocolSubscription::default().with_topics(vec![text(&self.queue.topic)]);
        let protocol = JoinGroupRequestProtocol::default().with_name(text("roundrobin"));
        JoinGroupRequest::default()
            .with_group_id(text(&self.queue.group).into())
            .with_member_id(self.seat.member.clone())
            .with_session_timeout_ms(self.session.as_millis() as i32)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol.with_metadata(wrap_versioned(&wish))])
    }

    /// Only the group's leader is told who the members are.
    fn deal(
        &self,
        joined: &JoinGroupResponse,
        all: &[Partition],
    ) -> Vec<SyncGroupRequestAssignment> {
        let mut members = Vec::from_iter(joined.members.iter().map(|it| &it.member_id));
        members.sort_unstable();
        let hands = members.iter().enumerate().map(|(place, &member)| {
            let own = all.iter().skip(place).step_by(members.len()).map(|it| it.index);
            let own = TopicPartition::default().with_partitions(own.collect());
            let own = vec![own.with_topic(text(&self.queue.topic).into())];
            let hand = ConsumerProtocolAssignment::default().with_assigned_partitions(own);
            SyncGroupRequestAssignment::default()
                .with_member_id(member.clone())
                .with_assignment(wrap_versioned(&hand))
        });
        hands.collect()
    }

    /// Gives whether the group is rebalancing.
    pub fn beat(&self) -> impl Future<Output = Answer<bool>> + use<> {
        let request = HeartbeatRequest::default()
            .with_group_id(text(&self.queue.group).into())
            .with_member_id(self.seat.member.clone())
            .with_generation_id(self.seat.generation);
        let response = self.coordinator.call(&request);
        async move {
            match response.await?.error_code {
                code if code == ResponseError::RebalanceInProgress.code() => Ok(true),
                code if code == ResponseError::UnknownMemberId.code() => Err(Refused(
                    "the group gave this member up, having heard no heart-beat for a session"
                        .into(),
                )),
                code => check(code).map(|()| false),
            }
        }
    }

    pub async fn leave(&mut self) -> Answer<()> {
        let Self { context, coordinator, queue, seat, .. } = self;
        groups::leave(&context.nodes, coordinator, &queue.group, &seat.member).await?;
        *seat = Seat::default();
        Ok(())
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        if !self.seat.member.is_empty() {
            self.context.memory.departed.note(&self.queue.group, &self.seat.member);
        }
    }
}
