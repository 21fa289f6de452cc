//! A link's publishes. Whatever has gathered goes out as one request to each leader.

use std::{
    borrow::Cow,
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::SystemTime,
};

use bytes::BytesMut;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use kafka_protocol::{
    ResponseError,
    messages::{
        ProduceRequest, ProduceResponse,
        produce_request::{PartitionProduceData, TopicProduceData},
    },
};
use rustc_hash::FxHashMap;
use tokio::sync::{mpsc::UnboundedReceiver, oneshot};

use super::{
    codec::{Answer, check_with, text},
    link::{LinkContext, arrived},
    login::hello,
    names::Queue,
    nodes::{Lane, NodeId, Partition},
    records::{Batch, Record},
    wire::Wire,
};
use crate::broker::{
    BrokerError::{Refused, Unreachable},
    LinkEvent, Outgoing, Token,
};

/// Requests that one leader may have to answer. Behind them, records gather into larger batches.
const PIPELINE: usize = 5;
/// A quarter of what a broker takes by default.
const BATCH_BYTES: usize = 256 << 10;
const REPLICATION_TIMEOUT_MS: i32 = 10_000;

/// A record to store, and who waits to hear of it.
pub struct Publish {
    pub queue: Arc<str>,
    pub record: Record,
    /// Waits for every replica that is in sync (`acks=all`), and not for the leader alone.
    pub is_replicated: bool,
    pub waiter: Waiter,
}

pub enum Waiter {
    Caller(Option<Token>),
    Consumer(oneshot::Sender<Result<(), String>>),
}

impl Publish {
    pub fn of(message: Outgoing, token: Option<Token>) -> Self {
        let Outgoing { queue, headers, body, persistent, key, .. } = message;
        let headers = headers.into_iter().map(|(name, value)| match name {
            Cow::Borrowed(name) => (name.into(), Some(value.into())),
            Cow::Owned(name) => (name.into(), Some(value.into())),
        });
        let (key, headers) = (key.map(Into::into), headers.collect());
        let record = Record { key, value: Some(body), headers, ..Record::default() };
        Self { queue, record, is_replicated: persistent, waiter: Waiter::Caller(token) }
    }
}

struct Topic {
    name: Arc<str>,
    partitions: Vec<Partition>,
    /// Records with no key take the partitions in turn.
    turn: usize,
}

struct Leader {
    wire: Arc<Wire>,
    /// Each with its topic and partition.
    waiting: VecDeque<(Arc<str>, i32, Publish)>,
    unanswered: usize,
}

/// A leader's response, and those who wait for each partition's part of it.
type Produced = (NodeId, Answer<ProduceResponse>, BTreeMap<i32, Vec<Waiter>>);

struct Publisher {
    context: LinkContext,
    topics: FxHashMap<Arc<str>, Topic>,
    leaders: FxHashMap<NodeId, Leader>,
    requests: FuturesUnordered<BoxFuture<'static, Produced>>,
}

/// Ends once `publishes` has, and the broker has dealt with them all.
pub async fn run(context: LinkContext, mut publishes: UnboundedReceiver<Publish>) -> Answer<()> {
    let (topics, leaders, requests) = Default::default();
    let (mut publisher, mut taken) = (Publisher { context, topics, leaders, requests }, Vec::new());
    loop {
        tokio::select! {
            biased;
            Some(produced) = publisher.requests.next() => publisher.answered(produced)?,
            count = publishes.recv_many(&mut taken, usize::MAX) => {
                if count == 0 {
                    return publisher.finish().await;
                }
                for publish in taken.drain(..) {
                    publisher.route(publish).await?;
                }
            }
        }
        // A fault may drop requests, which are then never answered.
        publisher.send(if publisher.context.itemised { usize::MAX } else { PIPELINE });
    }
}

impl Publisher {
    async fn route(&mut self, publish: Publish) -> Answer<()> {
        if !self.topics.contains_key(&publish.queue) {
            match self.find(&publish.queue).await {
                Ok(topic) => self.topics.insert(publish.queue.clone(), topic),
                Err(Refused(why)) => {
                    self.tell(publish.waiter, Err(why));
                    return Ok(());
                }
                Err(why) => return Err(why),
            };
        }
        let topic = self.topics.get_mut(&publish.queue).expect("it was just found");
        let place = match &publish.record.key {
            Some(key) => crc32fast::hash(key) as usize,
            None => topic.turn,
        };
        topic.turn += 1;
        let Partition { index, leader, .. } = topic.partitions[place % topic.partitions.len()];
        let leader = self.leaders.get_mut(&leader).expect("found with its topic");
        leader.waiting.push_back((topic.name.clone(), index, publish));
        Ok(())
    }

    async fn find(&mut self, queue: &str) -> Answer<Topic> {
        let (name, nodes) = (Queue::parse(queue)?.topic, &self.context.nodes);
        let partitions = nodes.led_partitions(&name, Lane::Prompt).await?;
        for &Partition { leader, .. } in &partitions {
            let wire = nodes.wire(leader, Lane::Prompt).await?;
            self.leaders.entry(leader).or_insert(Leader {
                wire,
                waiting: [].into(),
                unanswered: 0,
            });
        }
        Ok(Topic { name: name.into(), partitions, turn: 0 })
    }

    fn send(&mut self, pipeline: usize) {
        let most_bytes = if self.context.itemised { 0 } else { BATCH_BYTES };
        for (&node, leader) in &mut self.leaders {
            while leader.unanswered < pipeline
                && let Some((request, waiters)) = leader.next_request(most_bytes)
            {
                leader.unanswered += 1;
                let response = leader.wire.call(&request);
                self.requests.push(response.map(move |it| (node, it, waiters)).boxed());
            }
        }
    }

    fn answered(&mut self, (node, response, mut waiters): Produced) -> Answer<()> {
        self.leaders.entry(node).and_modify(|leader| leader.unanswered -= 1);
        let mut doubt = Ok(());
        for part in response?.responses.iter().flat_map(|it| &it.partition_responses) {
            let outcome = match check_with(part.error_code, part.error_message.as_ref()) {
                // Any other passing error may have come after the write, so the outcome is unknown.
                Err(Unreachable(why))
                    if part.error_code != ResponseError::NotEnoughReplicas.code() =>
                {
                    doubt = Err(Unreachable(why));
                    continue;
                }
                outcome => outcome.map_err(|why| why.to_string()),
            };
            for waiter in waiters.remove(&part.index).unwrap_or_default() {
                self.tell(waiter, outcome.clone());
            }
        }
        doubt
    }

    fn tell(&self, waiter: Waiter, outcome: Result<(), String>) {
        let events = &self.context.events;
        match (waiter, outcome) {
            (Waiter::Consumer(consumer), outcome) => drop(consumer.send(outcome)),
            (Waiter::Caller(token), Err(why)) => events.refuse(token, why),
            (Waiter::Caller(Some(token)), Ok(())) => events.emit(LinkEvent::Done(token)),
            (Waiter::Caller(None), Ok(())) => {}
        }
    }

    async fn finish(mut self) -> Answer<()> {
        self.send(usize::MAX);
        // Answers come in order, so this one follows all that will ever come.
        let last = self.leaders.values().map(|leader| leader.wire.call(&hello()));
        let last = futures_util::future::try_join_all(last);
        tokio::pin!(last);
        loop {
            tokio::select! {
                biased;
                Some(produced) = self.requests.next() => self.answered(produced)?,
                outcome = &mut last => {
                    while let Some(produced) = arrived(&mut self.requests) {
                        self.answered(produced)?;
                    }
                    return outcome.map(drop);
                }
            }
        }
    }
}

impl Leader {
    /// Takes one record, and those behind it that can share its request.
    fn next_request(
        &mut self,
        most_bytes: usize,
    ) -> Option<(ProduceRequest, BTreeMap<i32, Vec<Waiter>>)> {
        let (topic, _, first) = self.waiting.front()?;
        let (topic, is_replicated, mut bytes) = (topic.clone(), first.is_replicated, 0);
        let (mut batches, mut waiters) =
            (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        while let Some((own, _, next)) = self.waiting.front() {
            bytes += next.record.size() + 1;
            let fits = (own, next.is_replicated) == (&topic, is_replicated) && bytes <= most_bytes;
            if !fits && !batches.is_empty() {
                break;
            }
            let (_, partition, publish) = self.waiting.pop_front()?;
            batches.entry(partition).or_default().push(publish.record);
            waiters.entry(partition).or_default().push(publish.waiter);
        }
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        let batches = batches.into_iter().map(|(partition, records)| {
            let mut bytes = BytesMut::new();
            let written = Batch::new(records, now_ms).write(&mut bytes).map(|()| bytes.freeze());
            PartitionProduceData::default().with_index(partition).with_records(written)
        });
        let topic = TopicProduceData::default().with_name(text(&topic).into());
        let request = ProduceRequest::default()
            .with_acks(if is_replicated { -1 } else { 1 })
            .with_timeout_ms(REPLICATION_TIMEOUT_MS)
            .with_topic_data(vec![topic.with_partition_data(batches.collect())]);
        Some((request, waiters))
    }
}
