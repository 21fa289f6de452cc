//! A client that fails over cannot commit what it had begun. It finds that out on its new
//! connection, and the rollback there also gives back what it has been sent since.

use super::{Ledger, excuse::Excuse};
use crate::model::event::{ConsumerId, ProcessId};

/// One by the client's library, one by the handler that catches its exception, and one as the
/// consumer is then closed.
const MOST_ROLLBACKS: u8 = 3;

/// What a fault still excuses on the consumers that follow the one it ended, until one acks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Aftermath {
    excuse: Excuse,
    rollbacks: u8,
    latest_us: Option<u64>,
}

impl Ledger {
    /// For a new consumer of this process.
    pub(super) fn aftermath_for(&self, process: Option<ProcessId>) -> Option<Aftermath> {
        process?;
        let mut consumers = self.registry.consumers.iter();
        let last = consumers.rfind(|it| it.process == process && it.ended_us.is_some())?;
        let (_, excuse) = last.release.filter(|(_, it)| matches!(it, Excuse::Fault(_)))?;
        let begun = last.aftermath.filter(|it| it.excuse == excuse);
        begun.or(Some(Aftermath { excuse, rollbacks: 0, latest_us: None }))
    }

    /// The fault behind this consumer's giving back what it has held since then.
    pub(super) fn aftermath_of(
        &mut self,
        consumer: ConsumerId,
        held_since_us: u64,
    ) -> Option<Excuse> {
        let aftermath = self.registry.consumers[consumer as usize].aftermath.as_mut()?;
        if aftermath.latest_us.is_none_or(|latest_us| held_since_us > latest_us) {
            (aftermath.rollbacks < MOST_ROLLBACKS).then_some(())?;
            aftermath.rollbacks += 1;
            aftermath.latest_us = Some(self.now_us);
        }
        Some(aftermath.excuse)
    }
}
