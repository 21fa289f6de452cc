//! Subscriptions as queues, and their backlogs read from the side.

use std::time::{SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    PulsarDriver,
    backlog::{Backlog, Place},
    entry::{self, Member},
    link::SOLE_CONSUMER,
    management::{Management, REQUESTS_AT_ONCE},
    names::Queue,
    proto::{self, MessageId, Op},
    stats::TopicStats,
};
use crate::{
    broker::{
        BrokerError,
        inspector::{Entry, EntryState, Flow, Inspector, Listing, QueueState, Rates},
    },
    model::policy::Counters,
};

const READ_AHEAD: u32 = 200;

#[async_trait]
impl Inspector for PulsarDriver {
    async fn queues(&self) -> Result<Vec<QueueState>, BrokerError> {
        let admin = self.admin()?;
        let read = |topic: String| async move {
            let stats = admin.stats(&topic).await?;
            Ok::<_, BrokerError>(stats.map(|stats| states(&topic, &stats)).unwrap_or_default())
        };
        let topics = stream::iter(admin.topics().await?);
        topics.map(read).buffer_unordered(REQUESTS_AT_ONCE).try_concat().await
    }

    async fn queue(&self, name: &str) -> Result<Option<QueueState>, BrokerError> {
        let queue = Queue::parse(name)?;
        let stats = self.admin()?.stats(queue.topic).await?;
        let states = stats.map(|stats| states(queue.topic, &stats)).unwrap_or_default();
        Ok(states.into_iter().find(|state| state.name == queue.to_string()))
    }

    async fn browse(&self, name: &str, limit: usize) -> Result<Listing, BrokerError> {
        let (admin, queue) = (self.admin()?, Queue::parse(name)?);
        let stats = admin.stats(queue.topic).await?.unwrap_or_default();
        let Some(counters) =
            stats.subscriptions.get(queue.subscription).map(|it| stats.counters(it))
        else {
            let why = "the topic has no such subscription, so it keeps nothing for one";
            return Ok(Listing::Withheld(why.into()));
        };
        let consumed = counters.consumers != Some(0);
        let empty = [counters.ready, counters.held, counters.scheduled] == [Some(0); 3];
        let mut entries = Vec::new();
        for topic in stats.stored_in.iter().filter(|_| !empty) {
            let backlog = admin.storage(topic).await?.and_then(|it| it.backlog(queue.subscription));
            let room = limit - entries.len();
            if let Some(backlog) = backlog.filter(|it| room > 0 && it.last > it.acked_through) {
                let partition = Queue { topic, ..queue };
                entries.extend(self.read_backlog(partition, &backlog, consumed, room).await?);
            }
        }
        let in_delivery_order = stats.stored_in.len() == 1;
        Ok(Listing::Entries { entries, in_delivery_order, backing_off: None })
    }
}

impl PulsarDriver {
    pub(super) fn admin(&self) -> Result<&Management, BrokerError> {
        self.management.as_ref().ok_or_else(|| {
            BrokerError::Refused(
                "Pulsar lists topics only in its admin API; pass --admin-url".into(),
            )
        })
    }

    /// Through a passing subscription of its own. The admin API's peek would take one request for
    /// each entry, and walk the backlog from its start for each.
    async fn read_backlog(
        &self,
        queue: Queue<'_>,
        backlog: &Backlog,
        consumed: bool,
        limit: usize,
    ) -> Result<Vec<Entry>, BrokerError> {
        let (ledger, entry) = backlog.acked_through;
        let start_at =
            MessageId { ledger: ledger as u64, entry: entry as u64, ..Default::default() };
        let reader = proto::Subscribe {
            topic: self.rules.namespace.topic(queue),
            subscription: format!("ackcheck-reader-{:x}", fastrand::u64(..)),
            kind: proto::SUBSCRIBE_EXCLUSIVE,
            durable: Some(false),
            start_at: Some(start_at),
            create_topic: Some(false),
            ..Default::default()
        };
        let mut wire = self.log_in(None).await?;
        wire.subscribe(reader).await?;
        let (mut entries, mut permits) = (Vec::new(), 0);
        while entries.len() < limit {
            if permits <= 0 {
                let flow = proto::Flow { consumer_id: SOLE_CONSUMER, permits: READ_AHEAD };
                wire.tell(Op::Flow(flow)).await?;
                permits += i64::from(READ_AHEAD);
                continue;
            }
            let (Op::Deliver(deliver), stored) = wire.hear().await? else {
                return Err(BrokerError::Unreachable("the broker unloaded the topic".into()));
            };
            let place = (deliver.id.ledger as i64, deliver.id.entry as i64);
            let in_flight = consumed && place < backlog.unread_from;
            let listed = describe(place, stored, in_flight).map_err(BrokerError::Refused)?;
            permits -= listed.len() as i64;
            entries.extend(listed.into_iter().filter(|_| backlog.holds(place)));
            if place >= backlog.last {
                break;
            }
        }
        entries.truncate(limit);
        // Waiting for this keeps the reader out of a listing that follows.
        wire.leave(Op::CloseConsumer).await?;
        Ok(entries)
    }
}

/// One for each subscription. A topic with none is shown too, since it keeps nothing.
fn states(topic: &str, stats: &TopicStats) -> Vec<QueueState> {
    let in_per_second = stats.msg_rate_in;
    if stats.subscriptions.is_empty() {
        return vec![QueueState {
            name: topic.to_owned(),
            counters: Counters { consumers: Some(0), ..Counters::default() },
            flow: Flow::Rates(Rates { in_per_second, ..Rates::default() }),
            ..QueueState::default()
        }];
    }
    let states = stats.subscriptions.iter().map(|(subscription, of)| {
        let queue = Queue { topic, subscription };
        QueueState {
            name: queue.to_string(),
            depth: Some(of.msg_backlog),
            counters: stats.counters(of),
            flow: Flow::Rates(Rates {
                in_per_second,
                out_per_second: of.message_ack_rate,
                redelivered_per_second: of.msg_rate_redeliver,
            }),
            dead_letters_to: Some(vec![queue.dead_letters()]),
            holds_dead_letters: false,
            partitions: Vec::new(),
        }
    });
    states.collect()
}

/// One for each message of an entry. Those of an encrypted batch show only what they share.
fn describe((ledger, number): Place, stored: Bytes, in_flight: bool) -> Result<Vec<Entry>, String> {
    let (metadata, _) = entry::open(stored.clone())?;
    let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
    let state = match metadata.deliver_at_ms {
        Some(due_ms) if due_ms > now_ms as i64 => EntryState::Scheduled,
        _ if in_flight => EntryState::InFlight,
        _ => EntryState::Ready,
    };
    let mut members = entry::members(stored).unwrap_or_default().into_iter();
    let entry = |index| {
        let member = members.next();
        let bytes = member.as_ref().map(|member| member.body.len() as u64);
        let properties =
            member.map_or_else(|| metadata.properties.clone(), |it: Member| it.properties);
        let retries = properties.iter().find(|property| property.key == "RECONSUMETIMES");
        let place = metadata.batch_size.map(|_| format!(":{index}")).unwrap_or_default();
        Entry {
            id: format!("{ledger}:{number}{place}"),
            state,
            published_epoch_ms: Some(metadata.publish_time_ms),
            retries: retries.and_then(|property| property.value.parse().ok()),
            retried: None,
            bytes,
            headers: properties.into_iter().map(|it| (it.key, it.value)).collect(),
        }
    };
    Ok((0..metadata.batch_size.unwrap_or(1)).map(entry).collect())
}
