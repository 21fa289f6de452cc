//! Groups under the classic and the newer protocol, their commits, and transactions.

use std::time::Duration;

use kafka_protocol::{ResponseError, messages::*};

use super::{KafkaDecoder, Request, Response, complain};
use crate::broker::{
    decoder::{Fact, GroupFact, Offset, Transaction},
    kafka::{codec::unwrap_versioned, names::Queue},
};

/// Under the newer protocol the broker chooses, and does not tell. This is its default.
const USUAL_SESSION: Duration = Duration::from_secs(45);

/// What a response does not repeat of its request.
pub enum Asked {
    Join {
        group: String,
        topics: Vec<String>,
        session: Duration,
    },
    Sync {
        group: String,
        member: String,
    },
    Beat {
        member: String,
    },
    Leave {
        members: Vec<String>,
    },
    /// The newer protocol's one request. It names topics only when they change.
    Report {
        group: String,
        member: String,
        topics: Option<Vec<String>>,
        is_leaving: bool,
    },
    Commit {
        group: String,
    },
    CommitWithin {
        group: String,
        transaction: Transaction,
        offsets: Vec<Offset>,
    },
    EndTransaction(Transaction),
}

pub fn transaction(id: &TransactionalId) -> Transaction {
    Transaction::OfClient(crc32fast::hash(id.as_bytes()).into(), id.len() as u64)
}

fn queue(topic: &str, group: &str) -> String {
    Queue::of(topic, group).name()
}

impl KafkaDecoder {
    pub(super) fn group_request(
        &self,
        request: &Request,
        facts: &mut Vec<Fact>,
    ) -> Result<Option<Asked>, String> {
        Ok(Some(match request.key {
            ApiKey::JoinGroup => {
                let body: JoinGroupRequest = request.read()?;
                let wish = body.protocols.first().filter(|_| &*body.protocol_type == "consumer");
                let wish = wish
                    .and_then(|it| unwrap_versioned::<ConsumerProtocolSubscription>(&it.metadata));
                let topics =
                    wish.iter().flat_map(|it| &it.topics).map(ToString::to_string).collect();
                let session = Duration::from_millis(body.session_timeout_ms.max(0) as u64);
                Asked::Join { group: body.group_id.to_string(), topics, session }
            }
            ApiKey::SyncGroup => {
                let body: SyncGroupRequest = request.read()?;
                Asked::Sync { group: body.group_id.to_string(), member: body.member_id.to_string() }
            }
            ApiKey::Heartbeat => {
                Asked::Beat { member: request.read::<HeartbeatRequest>()?.member_id.to_string() }
            }
            ApiKey::LeaveGroup => {
                let body: LeaveGroupRequest = request.read()?;
                let members = body.members.iter().map(|it| &it.member_id).chain([&body.member_id]);
                Asked::Leave {
                    members: members.filter(|it| !it.is_empty()).map(ToString::to_string).collect(),
                }
            }
            ApiKey::ConsumerGroupHeartbeat => {
                let body: ConsumerGroupHeartbeatRequest = request.read()?;
                let names = body.subscribed_topic_names.or((body.member_epoch == 0).then(Vec::new));
                Asked::Report {
                    group: body.group_id.to_string(),
                    member: body.member_id.to_string(),
                    topics: names.map(|all| all.iter().map(|it| it.to_string()).collect()),
                    is_leaving: body.member_epoch < 0,
                }
            }
            ApiKey::OffsetCommit => {
                let body: OffsetCommitRequest = request.read()?;
                let mut offsets = Vec::new();
                for topic in &body.topics {
                    let name = self.topic(&topic.name, topic.topic_id.as_u128())?;
                    let own =
                        topic.partitions.iter().map(|it| (it.partition_index, it.committed_offset));
                    offsets.extend(own.filter_map(|it| offset(&name, &body.group_id, it)));
                }
                let commit = request.header.correlation_id as u64;
                facts.push(Fact::Group(GroupFact::Committing { commit, offsets }));
                Asked::Commit { group: body.group_id.to_string() }
            }
            ApiKey::TxnOffsetCommit => {
                let body: TxnOffsetCommitRequest = request.read()?;
                let mut offsets = Vec::new();
                for topic in &body.topics {
                    let name = self.topic(&topic.name, topic.topic_id.as_u128())?;
                    let own =
                        topic.partitions.iter().map(|it| (it.partition_index, it.committed_offset));
                    offsets.extend(own.filter_map(|it| offset(&name, &body.group_id, it)));
                }
                let (group, transaction) =
                    (body.group_id.to_string(), transaction(&body.transactional_id));
                Asked::CommitWithin { group, transaction, offsets }
            }
            ApiKey::EndTxn => {
                let body: EndTxnRequest = request.read()?;
                let transaction = transaction(&body.transactional_id);
                if !body.committed {
                    facts.push(Fact::Rollback { transaction, returns: false });
                    return Ok(None);
                }
                facts.push(Fact::Commit { transaction, answered: true });
                Asked::EndTransaction(transaction)
            }
            // Taking a transactional id aborts what is open under it.
            ApiKey::InitProducerId => {
                let id = request.read::<InitProducerIdRequest>()?.transactional_id;
                facts.extend(
                    id.map(|id| Fact::Rollback { transaction: transaction(&id), returns: false }),
                );
                return Ok(None);
            }
            ApiKey::ShareGroupHeartbeat | ApiKey::StreamsGroupHeartbeat => {
                return Err(
                    "share groups and streams groups are not supported; use a consumer group"
                        .into(),
                );
            }
            _ => return Ok(None),
        }))
    }

    pub(super) fn group_response(
        &self,
        id: i32,
        asked: Asked,
        response: &mut Response,
    ) -> Result<(), String> {
        let mut facts = Vec::new();
        match asked {
            Asked::Join { group, topics, session } => {
                let JoinGroupResponse { error_code, member_id, .. } = response.read()?;
                if error_code == 0 || error_code == ResponseError::MemberIdRequired.code() {
                    let queues = topics.iter().map(|topic| queue(topic, &group)).collect();
                    facts.push(Fact::Group(GroupFact::Joining {
                        member: member_id.to_string(),
                        queues,
                        session,
                    }));
                } else {
                    refused(error_code, &member_id, &mut facts);
                }
            }
            Asked::Sync { group, member } => {
                let SyncGroupResponse { error_code, assignment, .. } = response.read()?;
                if !refused(error_code, &member, &mut facts) {
                    let own = unwrap_versioned::<ConsumerProtocolAssignment>(&assignment);
                    let own = own.into_iter().flat_map(|it| it.assigned_partitions);
                    facts.push(assigned(
                        member,
                        own.map(|it| (queue(&it.topic, &group), it.partitions)),
                    ));
                }
            }
            Asked::Beat { member } => {
                refused(response.read::<HeartbeatResponse>()?.error_code, &member, &mut facts);
            }
            Asked::Leave { members } if response.read::<LeaveGroupResponse>()?.error_code == 0 => {
                facts.extend(
                    members.into_iter().map(|member| Fact::Group(GroupFact::Left { member })),
                );
            }
            Asked::Leave { .. } => {}
            Asked::Report { group, member, topics, is_leaving } => {
                let body: ConsumerGroupHeartbeatResponse = response.read()?;
                let member = body.member_id.as_ref().map_or(member, ToString::to_string);
                match refused(body.error_code, &member, &mut facts) {
                    true => {}
                    false if is_leaving => facts.push(Fact::Group(GroupFact::Left { member })),
                    false => self.reported(&group, member, topics, body, &mut facts)?,
                }
            }
            Asked::Commit { group } => {
                let mut refused = Vec::new();
                for topic in response.read::<OffsetCommitResponse>()?.topics {
                    let queue = queue(&self.topic(&topic.name, topic.topic_id.as_u128())?, &group);
                    let failed = topic
                        .partitions
                        .iter()
                        .filter(|it| complain(it.error_code, "a commit", &mut facts).is_some());
                    refused.extend(failed.map(|it| (queue.clone(), it.partition_index as u32)));
                }
                facts.push(Fact::Group(GroupFact::Committed { commit: id as u64, refused }));
            }
            Asked::CommitWithin { group, transaction, mut offsets } => {
                for topic in response.read::<TxnOffsetCommitResponse>()?.topics {
                    let queue = queue(&self.topic(&topic.name, topic.topic_id.as_u128())?, &group);
                    for failed in topic
                        .partitions
                        .iter()
                        .filter(|it| complain(it.error_code, "a commit", &mut facts).is_some())
                    {
                        offsets.retain(|it| {
                            (&it.queue, it.partition) != (&queue, failed.partition_index as u32)
                        });
                    }
                }
                facts.push(Fact::Group(GroupFact::Enlisted { transaction, offsets }));
            }
            Asked::EndTransaction(transaction) => {
                let refusal = complain(
                    response.read::<EndTxnResponse>()?.error_code,
                    "a transaction",
                    &mut facts,
                );
                facts.push(Fact::Committed { transaction, refusal });
            }
        }
        response.frame.facts = facts;
        Ok(())
    }

    fn reported(
        &self,
        group: &str,
        member: String,
        topics: Option<Vec<String>>,
        body: ConsumerGroupHeartbeatResponse,
        facts: &mut Vec<Fact>,
    ) -> Result<(), String> {
        if let Some(topics) = topics {
            let (member, queues) =
                (member.clone(), topics.iter().map(|it| queue(it, group)).collect());
            facts.push(Fact::Group(GroupFact::Joining { member, queues, session: USUAL_SESSION }));
        }
        if let Some(assignment) = body.assignment {
            // A client may hear of a topic here before it has asked for its name.
            let own = assignment.topic_partitions.into_iter().map(|it| {
                let topic = self.topic("", it.topic_id.as_u128()).ok();
                (topic.map(|topic| queue(&topic, group)).unwrap_or_default(), it.partitions)
            });
            facts.push(assigned(member, own));
        }
        Ok(())
    }
}

fn offset(topic: &str, group: &str, (partition, next): (i32, i64)) -> Option<Offset> {
    Some(Offset {
        queue: queue(topic, group),
        partition: partition as u32,
        next: next.try_into().ok()?,
    })
}

fn assigned(member: String, own: impl Iterator<Item = (String, Vec<i32>)>) -> Fact {
    let partitions = own.map(|(queue, all)| (queue, all.into_iter().map(|it| it as u32).collect()));
    Fact::Group(GroupFact::Assigned { member, partitions: partitions.collect() })
}

/// Whether the code is an error. Some mean that the group has given the member up.
fn refused(code: i16, member: &str, facts: &mut Vec<Fact>) -> bool {
    use ResponseError::*;
    match ResponseError::try_from_code(code) {
        None => return false,
        Some(RebalanceInProgress) => return true,
        Some(UnknownMemberId | FencedInstanceId | FencedMemberEpoch) => {
            facts.push(Fact::Group(GroupFact::Left { member: member.to_owned() }));
        }
        Some(_) => {}
    }
    complain(code, "its group", facts).is_some()
}
