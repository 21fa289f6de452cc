//! Ending a subscription or a link. NATS has no goodbye, and gives nothing back by itself, so the
//! link stops the deliveries, naks what it holds, and waits until that has been applied.

use std::ops::ControlFlow::{Break, Continue};

use super::{Awaited, NatsSession};
use crate::broker::{
    LinkEvent, Token,
    nats::names::AckSubject,
    pump::{Flow, Session},
};

pub struct Leaving {
    /// `None` if the link is closing.
    unsubscribe: Option<Token>,
    stage: Stage,
}

enum Stage {
    /// Deliveries may come until this many more pings are answered.
    Draining(u32),
    /// For publishes, dead letters among them, to be answered.
    Waiting,
    /// For the answer that follows the last settlement.
    Proving,
    /// With no settlement to follow, a ping's does.
    Pinging(u32),
}

impl NatsSession {
    pub(super) fn leave(&mut self, unsubscribe: Option<Token>) {
        if let Some(reader) = &self.reader {
            self.out.extend_from_slice(format!("UNSUB {}\r\n", reader.sid).as_bytes());
        }
        self.heartbeat();
        self.leaving = Some(Leaving { unsubscribe, stage: Stage::Draining(self.pings) });
    }

    pub(super) fn ponged(&mut self) -> Flow {
        let Some(Leaving { stage, .. }) = &mut self.leaving else { return Continue(()) };
        match stage {
            Stage::Draining(left @ 2..) | Stage::Pinging(left @ 2..) => *left -= 1,
            Stage::Draining(_) => {
                *stage = Stage::Waiting;
                self.give_back();
            }
            Stage::Pinging(_) => return self.left(),
            Stage::Waiting | Stage::Proving => {}
        }
        Continue(())
    }

    /// A ping would overtake the settlements, which wait in a queue of their consumer's.
    pub(super) fn prove_settled(&mut self) {
        let Some(Leaving { unsubscribe, stage: Stage::Waiting }) = self.leaving else { return };
        let is_awaited = |it: &Awaited| match it {
            Awaited::Publish(_) => unsubscribe.is_none(),
            other => matches!(other, Awaited::DeadLetter(..)),
        };
        if self.awaited.values().any(is_awaited) {
            return;
        }
        let last = self.last_settled.take();
        let last = last.as_ref().and_then(|tag| AckSubject::parse(str::from_utf8(tag).ok()?));
        let stage = if let Some(last) = last {
            self.request(&last.of_nothing(), &[], b"+WPI", Awaited::Settled);
            Stage::Proving
        } else {
            self.heartbeat();
            Stage::Pinging(self.pings)
        };
        self.leaving = Some(Leaving { unsubscribe, stage });
    }

    pub(super) fn left(&mut self) -> Flow {
        match self.leaving.take().and_then(|it| it.unsubscribe) {
            Some(token) => self.events.emit(LinkEvent::Done(token)),
            None => return Break(Ok(())),
        }
        Continue(())
    }
}
