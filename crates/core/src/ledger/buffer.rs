//! The acks that a queue may hold in memory alone, which killing the broker undoes.

use std::collections::VecDeque;

use super::{
    Ledger,
    excuse::{Excuse, Mark},
};
use crate::model::{envelope::Stamp, event::FaultId, identity::RouteId};

/// A route's latest acks, each with the time at which it was sent.
#[derive(Clone, Default)]
pub(super) struct AckBuffer(VecDeque<(Stamp, u32)>);

impl Ledger {
    pub(super) fn buffer_ack(&mut self, route: RouteId, stamp: Stamp) {
        if self.policies[route].buffered_acks.is_some() {
            let now_ms = self.now_ms();
            self.phase.ack_buffers[route].0.push_back((stamp, now_ms));
            self.flush_ack_buffer(route);
        }
    }

    /// An ack leaves the buffer once enough later ones have had time to enter it.
    fn flush_ack_buffer(&mut self, route: RouteId) {
        let room = self.policies[route].buffered_acks.unwrap_or(0) as usize;
        let (now_ms, lag_ms) = (self.now_ms(), self.broker.ack_lag_ms);
        let acks = &mut self.phase.ack_buffers[route].0;
        while acks.get(room).is_some_and(|&(_, at_ms)| u64::from(now_ms - at_ms) >= lag_ms) {
            acks.pop_front();
        }
    }

    pub(super) fn wipe_ack_buffers(&mut self, fault: FaultId) {
        for route in 0..self.phase.ack_buffers.len() {
            self.flush_ack_buffer(route);
            let wiped = self.phase.ack_buffers[route].0.drain(..);
            self.phase
                .marks
                .extend(wiped.map(|(stamp, _)| (stamp, Mark::of(Excuse::Fault(fault)))));
        }
    }
}
