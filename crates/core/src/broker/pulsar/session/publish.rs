//! Publishing, and the choice of a partition that Pulsar leaves to its clients.

use std::time::{SystemTime, UNIX_EPOCH};

use prost::Message;

use super::{NotDone, PulsarSession, Request, Sent};
use crate::{
    broker::{
        Incoming, Outgoing, Token,
        pulsar::{
            entry::Member,
            frame,
            names::Queue,
            proto::{self, KeyValue, Metadata, Op},
        },
    },
    model::envelope::MARKER_HEADER,
};

/// One queue's producers.
pub struct Producer {
    /// The id of each partition's producer, and the name that the broker gave it.
    pub partitions: Vec<(u64, String)>,
    turn: usize,
}

impl Producer {
    /// A key keeps to one partition. Other messages take them in turn.
    fn choose(&mut self, key: Option<&str>) -> usize {
        self.turn += 1;
        key.map_or(self.turn, java_hash) % self.partitions.len()
    }
}

/// The Java client's default, so that its keys and ours meet on the same partitions.
fn java_hash(key: &str) -> usize {
    let step = |hash: u32, unit| hash.wrapping_mul(31).wrapping_add(u32::from(unit));
    (key.encode_utf16().fold(0, step) & i32::MAX as u32) as usize
}

impl PulsarSession {
    /// Gives the number of partitions, once each has its producer.
    pub(super) fn need_producer(&mut self, queue: &str) -> Result<usize, NotDone> {
        if let Some(producer) = self.producers.get(queue) {
            return Ok(producer.partitions.len());
        }
        let mut partitions = Vec::new();
        for topic in self.partitions(Queue::parse(queue)?)? {
            let id = self.expect(Request::Producer(queue.into()));
            let request = proto::Producer { topic: topic.clone(), producer_id: id, request_id: id };
            self.after_lookup(topic, Op::Producer(request), id);
            partitions.push((id, String::new()));
        }
        // Links that each publish little would otherwise crowd the first partition.
        let turn = fastrand::usize(..partitions.len());
        self.producers.insert(queue.into(), Producer { partitions, turn });
        Err(NotDone::Later)
    }

    pub(super) fn publish(
        &mut self,
        message: &Outgoing,
        token: Option<Token>,
    ) -> Result<(), NotDone> {
        let Outgoing { queue, headers, key, body, .. } = message;
        let partitions = self.need_producer(queue)?;
        let member = || {
            let properties = (headers.iter())
                .map(|(key, value)| KeyValue { key: key.to_string(), value: value.clone() });
            Member { properties: properties.collect(), key: key.clone(), body: body.clone() }
        };
        let Some((_, nonce)) = headers.iter().find(|(name, _)| name == MARKER_HEADER) else {
            return self.send(queue, None, member(), Sent { token, original: None });
        };
        // Only a partition keeps order, so a marker goes to the end of each.
        self.markers.insert(nonce.clone(), partitions);
        (0..partitions).try_for_each(|partition| {
            let sent = Sent { token: token.filter(|_| partition == 0), original: None };
            self.send(queue, Some(partition), member(), sent)
        })
    }

    /// Whether this is a copy of one of the link's markers, with another still to come.
    pub(super) fn is_early_marker(&mut self, delivery: &Incoming) -> bool {
        let nonce = delivery.header(MARKER_HEADER);
        let Some(left) = nonce.and_then(|nonce| self.markers.get_mut(nonce)) else { return false };
        *left = left.saturating_sub(1);
        *left > 0
    }

    pub(super) fn send(
        &mut self,
        queue: &str,
        partition: Option<usize>,
        member: Member,
        sent: Sent,
    ) -> Result<(), NotDone> {
        let sequence_id = self.next_id();
        let producer = self.producers.get_mut(queue).ok_or("the queue has no producer")?;
        let partition = partition.unwrap_or_else(|| producer.choose(member.key.as_deref()));
        let (producer_id, producer_name) = producer.partitions[partition].clone();
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let metadata = Metadata {
            producer_name,
            sequence_id,
            publish_time_ms: now.as_millis() as u64,
            properties: member.properties,
            key: member.key,
            ..Metadata::default()
        };
        // The broker would hang up without a word.
        let (bytes, limit) = (metadata.encoded_len() + member.body.len(), self.max_message_bytes);
        if bytes > limit {
            return Err(format!("the message has {bytes} bytes; the broker takes {limit}").into());
        }
        let op = Op::Send(proto::Publish { producer_id, sequence_id, ..<_>::default() });
        frame::put_with_entry(&mut self.out, op, &metadata, &member.body);
        self.sends.insert(sequence_id, sent);
        Ok(())
    }
}
