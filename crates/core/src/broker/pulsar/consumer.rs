//! One subscription's window, over all the partitions of its topic.
//!
//! Pulsar's permits count what was sent, not what is unsettled, and a batch can overdraw them.
//! So a permit is returned only with a settlement, and any excess waits here.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::{
    entry::{self, Member, Position},
    proto::{Deliver, Flow, MessageId},
};
use crate::broker::{Incoming, Tag};

pub struct Consumer {
    first_id: u64,
    pub queue: Arc<str>,
    /// The broker has accepted it on every partition.
    pub is_live: bool,
    window: usize,
    /// By partition.
    permits_owed: Vec<u32>,
    waiting: VecDeque<(Position, Member, Held)>,
    held: FxHashMap<Position, Held>,
    /// How many members of each batch are still to be acknowledged, by ledger and entry.
    batches: FxHashMap<(u64, u64), usize>,
}

/// What it takes to dead-letter a delivery.
#[derive(Clone)]
pub struct Held {
    pub entry: Bytes,
    /// By the broker's count, this one included.
    pub attempts: u32,
}

impl Consumer {
    /// The partitions take the ids from `first_id` on. Any one of them can fill the window.
    pub fn new(first_id: u64, partitions: usize, queue: Arc<str>, window: u32) -> Self {
        let (waiting, held, batches) = Default::default();
        let (permits_owed, window) = (vec![window; partitions], window as usize);
        Self { first_id, queue, is_live: false, window, permits_owed, waiting, held, batches }
    }

    /// What the broker calls its consumer of each partition.
    pub fn ids(&self) -> Range<u64> {
        self.first_id..self.first_id + self.permits_owed.len() as u64
    }

    pub fn id_for(&self, position: Position) -> Option<u64> {
        self.ids().nth(position.partition)
    }

    /// Ignores what was sent to an earlier consumer.
    pub fn receive(&mut self, deliver: &Deliver, entry: Bytes) -> Result<(), String> {
        if !self.ids().contains(&deliver.consumer_id) {
            return Ok(());
        }
        let partition = (deliver.consumer_id - self.first_id) as usize;
        let mut members = entry::unacked(&deliver.id, &deliver.unacked_bits, entry.clone())?;
        members.iter_mut().for_each(|(position, _)| position.partition = partition);
        if members.first().is_some_and(|(position, _)| position.of > 1) {
            self.batches.insert((deliver.id.ledger, deliver.id.entry), members.len());
        }
        let held = Held { entry, attempts: deliver.redeliveries().saturating_add(1) };
        self.waiting.extend(members.into_iter().map(|(at, member)| (at, member, held.clone())));
        Ok(())
    }

    /// The next delivery that the window has room for.
    pub fn next_delivery(&mut self) -> Option<Incoming> {
        if self.held.len() >= self.window {
            return None;
        }
        let (position, mut member, held) = self.waiting.pop_front()?;
        if self.held.insert(position, held).is_some() {
            // Sent again while it was held, so its two permits will see only one settlement.
            self.permits_owed[position.partition] += 1;
        }
        let tag = Tag::Opaque(position.to_bytes());
        Some(Incoming { tag, headers: member.take_headers(), body: member.body })
    }

    pub fn held(&self, position: Position) -> Option<&Held> {
        self.held.get(&position)
    }

    /// Frees a delivery's place in the window, and says whether it had one.
    pub fn release(&mut self, position: Position) -> bool {
        let was_held = self.held.remove(&position).is_some();
        if was_held {
            self.permits_owed[position.partition] += 1;
        }
        was_held
    }

    /// What to put in an ack. A broker may ignore acks of single members, so the last member's
    /// ack names the whole batch.
    pub fn ack_id(&mut self, position: Position, was_held: bool) -> MessageId {
        if position.of == 1 {
            return position.whole_entry();
        }
        let batch = (position.ledger, position.entry);
        match self.batches.get_mut(&batch).filter(|_| was_held) {
            Some(1) => {
                self.batches.remove(&batch);
                return position.whole_entry();
            }
            Some(left) => *left -= 1,
            None => {}
        }
        position.member_only()
    }

    pub fn take_permits(&mut self) -> impl Iterator<Item = Flow> {
        let owed = self.ids().zip(&mut self.permits_owed).filter(|(_, owed)| **owed > 0);
        owed.map(|(consumer_id, owed)| Flow { consumer_id, permits: std::mem::take(owed) })
    }
}

#[cfg(test)]
mod tests {
    use super::{super::entry::tests::batch, *};

    fn permits(consumer: &mut Consumer) -> Vec<(u64, u32)> {
        consumer.take_permits().map(|flow| (flow.consumer_id, flow.permits)).collect()
    }

    fn next(consumer: &mut Consumer) -> Position {
        let Some(Incoming { tag: Tag::Opaque(tag), .. }) = consumer.next_delivery() else {
            panic!("no delivery")
        };
        Position::from_bytes(&tag).unwrap()
    }

    #[test]
    fn a_batch_passes_through_a_window_of_one_and_its_last_ack_names_it_whole() {
        let mut consumer = Consumer::new(0, 1, "q".into(), 1);
        assert_eq!(permits(&mut consumer), [(0, 1)]);
        consumer.receive(&Deliver::default(), batch(&["a", "b"])).unwrap();
        for unacked_bits in [vec![0b10], vec![]] {
            let position = next(&mut consumer);
            assert!(consumer.next_delivery().is_none());
            assert!(consumer.release(position));
            assert_eq!(consumer.ack_id(position, true).unacked_bits, unacked_bits);
        }
        assert_eq!(permits(&mut consumer), [(0, 2)]);
    }

    #[test]
    fn partitions_share_the_window_and_a_permit_returns_to_its_own() {
        let mut consumer = Consumer::new(5, 2, "q".into(), 1);
        assert_eq!(permits(&mut consumer), [(5, 1), (6, 1)]);
        for consumer_id in [6, 5] {
            consumer.receive(&Deliver { consumer_id, ..<_>::default() }, batch(&["a"])).unwrap();
        }
        let position = next(&mut consumer);
        assert!(consumer.next_delivery().is_none());
        consumer.release(position);
        assert_eq!((consumer.id_for(position), permits(&mut consumer)), (Some(6), vec![(6, 1)]));
    }

    #[test]
    fn a_nacked_member_keeps_its_batch_from_being_acknowledged() {
        let mut consumer = Consumer::new(0, 1, "q".into(), 2);
        consumer.receive(&Deliver::default(), batch(&["a", "b"])).unwrap();
        let (nacked, acked) = (next(&mut consumer), next(&mut consumer));
        consumer.release(nacked);
        for _repeated in 0..2 {
            let was_held = consumer.release(acked);
            assert_eq!(consumer.ack_id(acked, was_held).unacked_bits, [0b01]);
        }
    }
}
