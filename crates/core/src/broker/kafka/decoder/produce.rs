//! Produces: their records, the labels that those get, and the broker's answer.

use std::{collections::HashMap, ops::Range};

use bytes::{Bytes, BytesMut};
use kafka_protocol::{
    ResponseError,
    messages::{
        produce_response::{PartitionProduceResponse, TopicProduceResponse},
        *,
    },
    protocol::HeaderVersion,
};

use super::{KafkaDecoder, Request, Response, addresses::reroute, complain, group::transaction};
use crate::{
    broker::{
        decoder::{Fact, Frame, Headers, Message, Role},
        kafka::{
            codec,
            records::{self, Batch, Budget, Sequence},
        },
    },
    model::link::FrameKind,
    sync::lock,
};

/// A client has at most five on each partition. More are those of processes that have gone.
const MOST_UNANSWERED: usize = 4096;

/// One batch of an idempotent producer: its topic, its partition and its sequence.
type Identity = (String, i32, Sequence);

/// Such batches as they were labelled, until they are answered. The broker stores one that is sent
/// again only if it lacks the first, so it is the same publish and keeps the same labels.
pub type Unanswered = HashMap<Identity, Bytes>;

/// What a request holds for one partition.
pub struct Part {
    topic: String,
    partition: i32,
    publishes: Range<u64>,
    identity: Option<Identity>,
}

impl KafkaDecoder {
    /// `None` if it asks for no answer.
    pub(super) fn produce(
        &mut self,
        request: &Request,
        frame: &mut Frame,
    ) -> Result<Option<Vec<Part>>, String> {
        frame.role = Role::Data(FrameKind::Publishes);
        let (mut body, mut budget) = (request.read::<ProduceRequest>()?, Budget::default());
        let (confirming, mut parts, mut is_resent) = (body.acks != 0, Vec::new(), false);
        let transaction = body.transactional_id.as_ref().map(transaction);
        for data in body.topic_data.iter_mut().filter(|_| self.watch) {
            let topic = self.topic(&data.name, data.topic_id.as_u128())?;
            for part in &mut data.partition_data {
                let (first, identity) = (self.publishes, identity(&topic, part));
                if let Some(labelled) = self.as_first_sent(identity.as_ref()) {
                    (part.records, is_resent) = (Some(labelled), true);
                } else {
                    let batches = Batch::read_all(part.records.as_ref(), &mut budget)?;
                    for (headers, body) in
                        batches.iter().flat_map(|it| &it.records).map(|it| it.contents())
                    {
                        let (publish, queue, message) =
                            (self.publishes, topic.clone(), Message { headers, body });
                        frame.facts.push(Fact::Published {
                            publish,
                            queue,
                            message,
                            confirming,
                            transaction,
                        });
                        self.publishes += 1;
                    }
                }
                let (partition, publishes) = (part.index, first..self.publishes);
                parts.push(Part { topic: topic.clone(), partition, publishes, identity });
            }
        }
        if is_resent {
            frame.bytes = rewritten(request, &body)?;
        }
        Ok(confirming.then_some(parts))
    }

    fn as_first_sent(&self, identity: Option<&Identity>) -> Option<Bytes> {
        lock(&self.client).unanswered.get(identity?).cloned()
    }

    pub(super) fn label(&self, frame: &Bytes, headers: &[Headers]) -> Option<Bytes> {
        let request = Request::of(frame).ok()??;
        let (mut body, mut budget) = (request.read::<ProduceRequest>().ok()?, Budget::default());
        let mut headers = headers.iter();
        for data in &mut body.topic_data {
            let topic = self.topic(&data.name, data.topic_id.as_u128()).ok()?;
            for part in &mut data.partition_data {
                let identity = identity(&topic, part);
                if self.as_first_sent(identity.as_ref()).is_some() {
                    continue;
                }
                let mut labelled = BytesMut::new();
                for mut batch in Batch::read_all(part.records.as_ref(), &mut budget).ok()? {
                    for (record, own) in batch.records.iter_mut().zip(&mut headers) {
                        own.iter().for_each(|(name, value)| record.set_header(name, value.clone()));
                    }
                    batch.write(&mut labelled)?;
                }
                let labelled = part.records.insert(labelled.freeze());
                let unanswered = &mut lock(&self.client).unanswered;
                if unanswered.len() == MOST_UNANSWERED {
                    unanswered.clear();
                }
                unanswered.extend(identity.map(|it| (it, labelled.clone())));
            }
        }
        rewritten(&request, &body).ok()
    }

    pub(super) fn produced(&self, parts: Vec<Part>, response: &mut Response) -> Result<(), String> {
        let mut body: ProduceResponse = response.read()?;
        for data in body.responses.iter().filter(|_| self.watch) {
            let topic = self.topic(&data.name, data.topic_id.as_u128())?;
            for answer in &data.partition_responses {
                let own =
                    parts.iter().filter(|it| (&it.topic, it.partition) == (&topic, answer.index));
                own.for_each(|part| {
                    self.confirm(part, answer.error_code, &mut response.frame.facts)
                });
            }
        }
        reroute!(self, response, body.node_endpoints)
    }

    fn confirm(&self, part: &Part, code: i16, facts: &mut Vec<Fact>) {
        if let Some(identity) = &part.identity {
            lock(&self.client).unanswered.remove(identity);
        }
        let stored = complain(code, &format!("a publish to {}", part.topic), facts).is_none();
        facts.extend(part.publishes.clone().map(|publish| Fact::Confirmed { publish, stored }));
    }

    /// What a cluster says while too few of a partition's replicas are in sync.
    pub(super) fn refusal(&self, request: &Request, parts: &[Part]) -> Option<Frame> {
        let (code, version) = (ResponseError::NotEnoughReplicas.code(), request.version());
        let topics = request.read::<ProduceRequest>().ok()?.topic_data.into_iter().map(|data| {
            let answers = data.partition_data.iter().map(|it| {
                let answer = PartitionProduceResponse::default().with_index(it.index);
                answer.with_error_code(code).with_base_offset(-1)
            });
            let topic = TopicProduceResponse::default().with_partition_responses(answers.collect());
            topic.with_name(data.name).with_topic_id(data.topic_id)
        });
        let header = ResponseHeader::default().with_correlation_id(request.header.correlation_id);
        let body = ProduceResponse::default().with_responses(topics.collect());
        let bytes =
            codec::frame((&header, ProduceResponse::header_version(version)), (&body, version));
        let mut answer = Frame::new(bytes.ok()?, Role::Control);
        parts.iter().for_each(|part| self.confirm(part, code, &mut answer.facts));
        Some(answer)
    }
}

fn identity(topic: &str, part: &produce_request::PartitionProduceData) -> Option<Identity> {
    Some((topic.to_owned(), part.index, records::sequence(part.records.as_ref()?)?))
}

fn rewritten(request: &Request, body: &ProduceRequest) -> Result<Bytes, String> {
    let version = request.version();
    codec::frame((&request.header, ProduceRequest::header_version(version)), (body, version))
}
