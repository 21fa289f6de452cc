//! Takes a connection's consumers away, as a broker does when it unloads their topic.

use std::collections::{BTreeMap, BTreeSet};

use crate::broker::pulsar::proto::{Close, Op};

/// The tap numbers its closes from here, below its receipts and far above a client's requests.
const OWN_CLOSES: u64 = 1 << 61;
/// A broker's own close is no request, and carries -1.
const NO_REQUEST: u64 = u64::MAX;

/// The consumer ids of one connection.
#[derive(Default)]
pub struct ConsumerIds {
    /// By the request that subscribes.
    asked: BTreeMap<u64, u64>,
    live: BTreeSet<u64>,
    /// By the tap's request. `None` once the client knows of the consumer's end anyway.
    closing: BTreeMap<u64, Option<u64>>,
    closes: u64,
}

/// What takes the place of the broker's reply to the tap's close.
pub enum Reply {
    Notice(Op),
    Nothing,
}

impl ConsumerIds {
    /// `None` for all but a reply to the tap's close.
    pub fn follow(&mut self, op: &Op) -> Option<Reply> {
        match op {
            Op::Subscribe(it) => drop(self.asked.insert(it.request_id, it.consumer_id)),
            Op::Success(reply) => {
                self.live.extend(self.asked.remove(&reply.request_id));
                let notice = |id| Op::CloseConsumer(Close { id, request_id: NO_REQUEST });
                let closed = self.closing.remove(&reply.request_id)?;
                return Some(closed.map(notice).map_or(Reply::Nothing, Reply::Notice));
            }
            Op::Failure(reply) => {
                self.asked.remove(&reply.request_id);
                self.live.extend(self.closing.remove(&reply.request_id)?);
                return Some(Reply::Nothing);
            }
            Op::CloseConsumer(close) | Op::Unsubscribe(close) => {
                self.live.remove(&close.id);
                self.closing.values_mut().for_each(|it| *it = it.filter(|id| *id != close.id));
            }
            _ => {}
        }
        None
    }

    pub fn cancel(&mut self) -> Vec<Op> {
        let live = std::mem::take(&mut self.live);
        let close = |id| {
            self.closes += 1;
            let request_id = OWN_CLOSES + self.closes;
            self.closing.insert(request_id, Some(id));
            Op::CloseConsumer(Close { id, request_id })
        };
        live.into_iter().map(close).collect()
    }
}
