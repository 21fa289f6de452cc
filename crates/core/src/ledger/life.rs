//! What is remembered about each message and each of its copies. Its size is fixed, so memory
//! follows messages and copies, never deliveries.

use crate::model::event::ConsumerId;

/// The account of one message.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Life {
    /// The intended send time. Six bytes of microseconds last for years.
    sent_us: [u8; 6],
    pub copies: u32,
    pub deliveries: u32,
    pub executions: u32,
    flags: u16,
    pub(super) first: CopyState,
}

/// Where an expected message ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Abandoned,
    DeadLettered,
    Settled,
    Lost,
}

impl Life {
    /// Accepted, or seen to arrive.
    pub const PUBLISHED: u16 = 1;
    /// Its parent was acked.
    pub const OWED: u16 = 1 << 1;
    /// A worker issued an ack for it, whatever became of that.
    pub const ACK_ISSUED: u16 = 1 << 2;
    /// Acked, with its work still to come.
    pub(super) const UNWORKED: u16 = 1 << 3;
    /// Its work failed at least once.
    pub const FAILED: u16 = 1 << 4;
    pub const CORRUPT: u16 = 1 << 5;
    pub const ON_QUEUE: u16 = 1 << 6;
    pub const DEAD: u16 = 1 << 7;
    /// An ack of a copy other than the first was never seen to fail.
    pub(super) const LATER_ACK_STANDS: u16 = 1 << 8;
    /// A publisher took a write of it for acceptance.
    pub const ASSUMED: u16 = 1 << 9;
    /// A worker gave it back, and it has not been delivered since.
    pub const RETURNED: u16 = 1 << 10;
    /// Its children have been marked as owed.
    pub(super) const OWES: u16 = 1 << 11;
    /// It has more to its account than one delivery of its first copy: see `Licences`.
    pub(super) const LICENSED: u16 = 1 << 12;
    /// It has several copies, and one that the broker had is nowhere.
    pub const COPY_MISSING: u16 = 1 << 13;
    /// A later delivery's cumulative ack covered it before its work was done.
    pub const OVERTAKEN: u16 = 1 << 14;
    /// It lacks one of the effects that make up its work.
    pub const HALF_DONE: u16 = 1 << 15;

    /// Whether it has any of these flags.
    pub fn is(&self, flags: u16) -> bool {
        self.flags & flags != 0
    }

    pub(super) fn set(&mut self, flag: u16) {
        self.flags |= flag;
    }

    /// Sets a flag, and says whether it is new.
    pub(super) fn raise(&mut self, flag: u16) -> bool {
        let new = !self.is(flag);
        self.set(flag);
        new
    }

    /// Clears a flag, and says whether it was set.
    pub(super) fn lower(&mut self, flag: u16) -> bool {
        let was = self.is(flag);
        self.flags &= !flag;
        was
    }

    pub fn sent_us(&self) -> u64 {
        let mut bytes = [0; 8];
        bytes[..6].copy_from_slice(&self.sent_us);
        u64::from_le_bytes(bytes)
    }

    pub(super) fn set_sent_us(&mut self, at_us: u64) {
        self.sent_us.copy_from_slice(&at_us.to_le_bytes()[..6]);
    }

    /// The consumer that its first copy was last delivered to.
    pub fn holder(&self) -> Option<ConsumerId> {
        self.first.has_arrived().then_some(self.first.holder)
    }

    /// Whether an attempt at the latest delivery of its first copy failed.
    pub fn failed_last(&self) -> bool {
        self.first.is(CopyState::FAILED)
    }

    /// `None` if it was never expected. Meaningful once its phase has been audited.
    pub fn state(&self) -> Option<State> {
        self.is(Self::PUBLISHED | Self::OWED).then(|| match () {
            () if self.is(Self::ON_QUEUE) => State::Abandoned,
            () if self.is(Self::DEAD) => State::DeadLettered,
            () if self.executions > 0 && self.is_accounted_for() => State::Settled,
            () => State::Lost,
        })
    }

    /// Where work cannot be seen, only a message that vanished unacked is known to be lost.
    pub fn is_surely_lost(&self, evidence: bool) -> bool {
        self.state() == Some(State::Lost) && (evidence || !self.is_accounted_for())
    }

    fn is_accounted_for(&self) -> bool {
        let ack_stands = self.first.is_acked() || self.is(Self::LATER_ACK_STANDS);
        ack_stands && !self.is(Self::COPY_MISSING | Self::HALF_DONE)
    }
}

/// The account of one copy.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct CopyState {
    /// The consumer that it was last delivered to, if it has arrived.
    pub holder: ConsumerId,
    /// When its custody last changed, or its ack timer was started again.
    pub touched_ms: u32,
    /// Acks that have not been seen to fail.
    pub standing_acks: u8,
    pub custody: Custody,
    flags: u8,
}

/// What has become of a copy's latest delivery.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Custody {
    #[default]
    Undelivered,
    /// Its consumer has not settled it, and may have ended since.
    Held,
    Acked,
    /// The broker has answered the ack.
    Receipted,
    /// The ack is known to have failed.
    AckFailed,
    /// Its consumer gave it back, or had it taken away.
    Released,
}

impl CopyState {
    pub const EXECUTED: u8 = 1;
    /// Known to be on the broker, and no worker has dealt with it.
    pub const OPEN: u8 = 1 << 1;
    pub const WORKING: u8 = 1 << 2;
    /// An attempt at its latest delivery failed.
    pub const FAILED: u8 = 1 << 3;
    /// The broker has yet to answer its publish.
    pub const UNANSWERED: u8 = 1 << 4;
    /// It was never confirmed, and another copy may make up for it.
    pub const DISPENSABLE: u8 = 1 << 5;
    /// It was open when its phase closed.
    pub const LEFT_OPEN: u8 = 1 << 6;
    /// A fault came between an ack and its effect. If the copy is nowhere, the ack took after all.
    pub const ACK_INTERRUPTED: u8 = 1 << 7;

    pub fn has_arrived(&self) -> bool {
        self.custody != Custody::Undelivered
    }

    pub fn is(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    /// Sets or clears flags, and says whether any was set before.
    pub fn put(&mut self, flags: u8, on: bool) -> bool {
        let was = self.is(flags);
        self.flags = if on { self.flags | flags } else { self.flags & !flags };
        was
    }

    pub fn touched_us(&self) -> u64 {
        u64::from(self.touched_ms) * 1000
    }

    pub fn is_acked(&self) -> bool {
        self.standing_acks > 0 || self.is(Self::ACK_INTERRUPTED)
    }

    pub fn is_owed(&self) -> bool {
        self.is(Self::OPEN | Self::LEFT_OPEN) && !self.is(Self::DISPENSABLE) && !self.is_acked()
    }
}

/// What tells apart the lives of messages that have all gone the same way.
#[derive(Clone, Copy)]
pub(super) struct Particulars {
    sent_us: [u8; 6],
    holder: ConsumerId,
    touched_ms: u32,
}

impl Life {
    pub(super) fn particulars(&self) -> Particulars {
        let CopyState { holder, touched_ms, .. } = self.first;
        Particulars { sent_us: self.sent_us, holder, touched_ms }
    }

    pub(super) fn with(self, Particulars { sent_us, holder, touched_ms }: Particulars) -> Self {
        Self { sent_us, first: CopyState { holder, touched_ms, ..self.first }, ..self }
    }
}
