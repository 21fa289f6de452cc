//! A worker's acks, with every way in which a client library delays or loses them.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{Worker, jobs::Job};
use crate::{
    broker::Settlement,
    model::event::{Delivery, Event},
};

#[derive(Default)]
pub(super) struct Acks {
    buffer: Vec<Job>,
    pub flush_at: Option<Instant>,
    /// Under cumulative acks, the deliveries that the next ack may cover, by job number.
    pub uncovered: BTreeMap<u64, Delivery>,
    /// Discarding whenever this reaches 1 gives the exact share, with no luck involved.
    discard_due: f64,
}

impl Acks {
    pub fn forget(&mut self) {
        *self = Self::default();
    }
}

impl Worker {
    pub(super) fn ack(&mut self, job: Job) {
        self.acks.discard_due += self.spec.ack.discard.0;
        if self.acks.discard_due >= 1.0 {
            self.acks.discard_due -= 1.0;
            return self.record(Event::AckDiscarded(job.delivery));
        }
        self.acks.buffer.push(job);
        match self.spec.ack.buffer {
            Some(buffer) if self.acks.buffer.len() < buffer.count.0 as usize => {
                let due = buffer.wait.map(|wait| Instant::now() + wait.0);
                self.acks.flush_at = self.acks.flush_at.or(due);
            }
            _ => self.flush_acks(),
        }
    }

    pub(super) fn flush_acks(&mut self) {
        let Self { acks, line, spec, workload, .. } = self;
        acks.flush_at = None;
        let Some(connection) = line.connection.as_mut().filter(|_| !line.leaving) else { return };
        if spec.ack.cumulative {
            // The latest covers the rest.
            acks.buffer.sort_unstable_by_key(|job| std::cmp::Reverse(job.number));
        }
        // Such a broker takes an ack over any connection.
        let outlives_link = !workload.driver.capabilities().lease.is_connection();
        for Job { number, delivery, tag, .. } in acks.buffer.drain(..) {
            if line.consumer != Some(delivery.consumer) {
                // A correct worker knows that the broker has taken the delivery back.
                if spec.recover.stale_acks && outlives_link {
                    connection.ack(tag, delivery, Vec::new());
                } else if spec.recover.stale_acks {
                    workload.recorder.record(Event::AckStale(delivery));
                    connection.settle(tag, Settlement::Ack);
                }
            } else if !spec.ack.cumulative {
                connection.ack(tag, delivery, Vec::new());
            } else if acks.uncovered.remove(&number).is_some() {
                let later = acks.uncovered.split_off(&number);
                let covered = std::mem::replace(&mut acks.uncovered, later);
                connection.ack(tag, delivery, covered.into_values().collect());
            }
        }
    }
}
