//! Lets acks that are written together ask for one receipt. Answering each would cost the broker
//! up to a third of its throughput.

use super::{LinkEvent, Token, pump::Events};

/// Holds the latest ack back until it is known whether another follows at once.
pub struct Burst<A> {
    last: Option<A>,
    receipt: Receipt,
}

/// The commands that one receipt answers.
#[derive(Default)]
pub struct Receipt {
    earlier: Vec<Token>,
    /// That of the frame which asked for it, and so the only one that a refusal speaks of.
    pub own: Option<Token>,
}

impl<A> Burst<A> {
    pub fn new() -> Self {
        Self { last: None, receipt: Receipt::default() }
    }

    /// Gives the ack before this one, which need not ask for a receipt.
    pub fn push(&mut self, ack: A, token: Option<Token>) -> Option<A> {
        self.receipt.earlier.extend(std::mem::replace(&mut self.receipt.own, token));
        self.last.replace(ack)
    }

    /// Gives the last ack, and what its receipt will answer.
    pub fn end(&mut self) -> Option<(A, Receipt)> {
        Some((self.last.take()?, std::mem::take(&mut self.receipt)))
    }
}

impl Receipt {
    pub fn of(own: Option<Token>) -> Self {
        Self { earlier: Vec::new(), own }
    }

    pub fn is_awaited(&self) -> bool {
        self.own.is_some() || !self.earlier.is_empty()
    }

    pub fn arrived(self, events: &Events) {
        self.earlier.into_iter().chain(self.own).for_each(|it| events.emit(LinkEvent::Done(it)));
    }
}
