//! Deliveries that only a claim takes from their consumer.

use super::{
    Applied, Inconsistent, Ledger,
    life::{CopyState, Custody},
    phase::keep_sample,
};
use crate::model::{
    event::{ConsumerId, Delivery, Lease, Release},
    identity::{MessageId, RouteId},
};

/// What a route's consumers have done about each other's deliveries.
#[derive(Clone, Debug, Default)]
pub struct ClaimSigns {
    /// When one last asked for others', and for those that had been idle for how long.
    pub last_tried: Option<(u64, u64)>,
    /// Deliveries that were claimed from a consumer that nothing had troubled.
    pub early: u64,
    pub early_examples: Vec<MessageId>,
    /// Open copies that their consumer will not settle, and that nobody has claimed.
    pub stranded: u64,
    pub stranded_examples: Vec<MessageId>,
}

impl Ledger {
    /// A worker's own threshold is its lease. While someone is trying, the wait until a dead
    /// consumer's deliveries can be claimed is no stall.
    pub(super) fn claim_tried(&mut self, id: ConsumerId, min_idle_ms: u64) -> Applied {
        let (route, min_idle_us) =
            (self.registry.consumer(id)?.route, min_idle_ms.saturating_mul(1000));
        let signs = &mut self.phase.signs[route];
        signs.claims.last_tried = Some((self.now_us, min_idle_us));
        if let Some(since_us) = signs.orphaned_us {
            let due_us = since_us.saturating_add(min_idle_us);
            self.phase.stall.excuse(self.now_us, due_us.saturating_sub(self.now_us));
        }
        self.phase.longest_lease_us = self.phase.longest_lease_us.max(Some(min_idle_us));
        Ok(())
    }

    /// Takes a copy that is being delivered from the consumer that held it until a claim. Says
    /// whether that one is only reading again what it is still at work on, which is no delivery:
    /// it is how a worker keeps its lease, and how one reads what it has just claimed.
    pub(super) fn claim(&mut self, taken: Delivery, route: RouteId) -> Result<bool, Inconsistent> {
        let Delivery { stamp, consumer } = taken;
        let copy = *self.lives.copy(stamp)?;
        if copy.custody != Custody::Held
            || self.registry.consumer(copy.holder)?.lease != Lease::Claim
        {
            return Ok(false);
        }
        let is_early = !copy.is(CopyState::FAILED) && self.why_taken(&copy, consumer).is_none();
        if is_early && self.registry.live.contains(&copy.holder) {
            let signs = &mut self.phase.signs[route].claims;
            signs.early += 1;
            keep_sample(&mut signs.early_examples, stamp.message);
        }
        if is_early && copy.holder == consumer && copy.is(CopyState::WORKING) {
            // A synthetic worker never asks for what it holds, so there the broker has two.
            return Ok(self.registry.consumer(consumer)?.process.is_some());
        }
        self.released(Delivery { stamp, consumer: copy.holder }, Release::Claim).map(|()| false)
    }

    /// Whether only a claim will bring it back: its consumer has gone, or has lost track of it.
    pub(super) fn is_stranded(&self, copy: &CopyState) -> bool {
        let holder = self.registry.consumers.get(copy.holder as usize);
        let holder = holder.filter(|it| copy.custody == Custody::Held && it.lease == Lease::Claim);
        holder.is_some_and(|it| {
            it.ended_us.is_some()
                || copy.is(CopyState::FAILED)
                || it.release.is_some_and(|(at_us, _)| copy.touched_us() <= at_us)
        })
    }

    /// Adds the stranded copies to each route's signs.
    pub(super) fn find_stranded(&self, signs: &mut [super::Signs]) {
        let open = self.lives.copies().filter(|(_, copy)| copy.is(CopyState::OPEN));
        let open = open.take(self.phase.open_copies as usize);
        for (stamp, _) in open.filter(|(_, copy)| self.is_stranded(copy)) {
            let signs = &mut signs[self.lineage.route(stamp.message)].claims;
            signs.stranded += 1;
            keep_sample(&mut signs.stranded_examples, stamp.message);
        }
    }
}
