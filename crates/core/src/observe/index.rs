//! What a route's workers have been given and have shown, by message.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::broker::{Tag, decoder::Message};
use crate::model::{
    event::{Delivery, EffectId, ProcessId},
    identity::MessageId,
};

/// A phase's deliveries and results, for finding what a piece of evidence speaks of.
#[derive(Default)]
pub struct EvidenceIndex {
    /// The last message that the gate followed, as it was delivered.
    pub specimen: Option<(MessageId, Message)>,
    latest: FxHashMap<MessageId, Latest>,
    /// Results that passed the tap and have not been found on their queue, by label.
    pub outputs: FxHashMap<u64, Output>,
    last_label: u64,
    /// Unsettled deliveries that any consumer can claim or ack, by their numbers.
    pub(super) claimable: FxHashMap<u64, Delivery>,
    /// The longest idle time that a claim has asked for in this run.
    pub(super) min_idle_ms: Option<u64>,
    /// In this run a worker has run a script on the broker, which can publish and ack unseen.
    pub has_seen_script: bool,
    /// The results that such scripts have published, which have no label.
    pub scripted_results: FxHashSet<Tag>,
    /// In this run, some ack has come before its work.
    pub(super) acks_first: bool,
}

/// A result on its way to the output queue.
pub struct Output {
    pub messages: Vec<MessageId>,
    pub effect: EffectId,
    pub process: Option<ProcessId>,
}

/// A message's latest delivery, and what has followed it.
struct Latest {
    delivery: Delivery,
    checksum: u32,
    children: u32,
    is_first: bool,
    acked: bool,
    /// Some evidence of work has passed the tap or the stub.
    worked: bool,
}

impl EvidenceIndex {
    pub(super) fn delivered(&mut self, delivery: Delivery, body: &[u8]) {
        let is_first = !self.latest.contains_key(&delivery.stamp.message);
        let latest = Latest {
            delivery,
            checksum: crc32fast::hash(body),
            children: 0,
            is_first,
            acked: false,
            worked: false,
        };
        self.latest.insert(delivery.stamp.message, latest);
    }

    pub fn latest(&self, message: MessageId) -> Option<Delivery> {
        Some(self.latest.get(&message)?.delivery)
    }

    pub(super) fn children_mut(&mut self, parent: MessageId) -> Option<&mut u32> {
        Some(&mut self.latest.get_mut(&parent)?.children)
    }

    pub(super) fn label(&mut self, output: Output) -> u64 {
        self.last_label += 1;
        self.outputs.insert(self.last_label, output);
        self.last_label
    }

    pub(super) fn note_ack(&mut self, message: MessageId) {
        self.latest.entry(message).and_modify(|latest| latest.acked = true);
    }

    pub fn note_work(&mut self, message: MessageId) {
        let Some(latest) = self.latest.get_mut(&message) else { return };
        // A sound worker may ack a redelivery while it is still at work on the first.
        self.acks_first |= latest.is_first && latest.acked && !latest.worked;
        latest.worked = true;
    }

    /// Whether this is the body that the message was last delivered with.
    pub(super) fn has_body(&self, message: MessageId, body: &[u8]) -> bool {
        self.latest.get(&message).is_some_and(|latest| latest.checksum == crc32fast::hash(body))
    }

    pub(super) fn is_worked(&self, message: MessageId) -> bool {
        self.latest.get(&message).is_some_and(|latest| latest.worked)
    }

    pub(super) fn is_acked_unworked(&self, message: MessageId) -> bool {
        self.latest.get(&message).is_some_and(|latest| latest.acked && !latest.worked)
    }

    /// Says whether the phase delivered anything.
    pub fn end_phase(&mut self) -> bool {
        self.claimable.clear();
        self.scripted_results.clear();
        !std::mem::take(&mut self.latest).is_empty()
    }
}
