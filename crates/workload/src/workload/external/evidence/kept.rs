//! Results that are left on the output queue, to see whether they outlive the broker. Taking each
//! as it comes would pass a worker whose results are not persistent.

use std::{collections::BTreeSet, mem};

use super::ExternalRoute;
use crate::{
    broker::{Incoming, Tag},
    model::{check::Verdict, event::Event, identity::MessageId, text::counted},
};

const MOST: usize = 10;
/// They take up room in the reader's window, which on Artemis is in bytes.
const MOST_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Kept {
    /// Unacked on this connection.
    tags: Vec<Tag>,
    bytes: usize,
    here: BTreeSet<MessageId>,
    /// Left on an earlier connection, and not seen since.
    awaited: BTreeSet<MessageId>,
}

impl Kept {
    pub fn reconnected(&mut self) {
        let mut awaited = mem::take(&mut self.awaited);
        awaited.append(&mut self.here);
        *self = Self { awaited, ..Self::default() };
    }

    /// Whether this result is to stay unacked. Any other result of its message stands in for one
    /// that is kept, since a correct worker makes up for a result that was never confirmed.
    pub fn keeps(&mut self, external: &ExternalRoute, result: &Incoming) -> bool {
        if !external.stops_broker || !external.accepts_result(&result.body) {
            return false;
        }
        let named = external.named_in(&result.body);
        let known = named.iter().filter(|&id| self.here.remove(id) | self.awaited.remove(id));
        let fits = self.tags.len() < MOST && self.bytes + result.body.len() <= MOST_BYTES;
        let keeps = known.count() == 0 && fits && !named.is_empty();
        if keeps {
            self.here.extend(named);
            self.tags.push(result.tag.clone());
            self.bytes += result.body.len();
        }
        keeps
    }

    /// Notes a result that will not be kept.
    pub fn found(&mut self, external: &ExternalRoute, result: &Incoming) {
        if self.awaits_any() && external.accepts_result(&result.body) {
            let named = external.named_in(&result.body);
            self.awaited.retain(|id| !named.contains(id));
        }
    }

    /// Once the faults are over. Gives what is still to be acked.
    pub fn release(&mut self) -> Vec<Tag> {
        self.here.clear();
        mem::take(&mut self.tags)
    }

    pub fn awaits_any(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// Once the queue has been read to its end.
    pub fn conclude(&mut self, external: &ExternalRoute) {
        let Self { awaited, .. } = mem::take(self);
        if !awaited.is_empty() {
            let names =
                Vec::from_iter(awaited.iter().take(MOST).map(|&id| external.lineage.name(id)));
            let text = format!(
                "Route {}: the results of {} were left on OUTPUT_QUEUE, and were gone when the \
                 broker came back ({}). Publish results as persistent, to a durable queue.",
                external.name(),
                counted(awaited.len() as u64, "message"),
                names.join(", ")
            );
            external.recorder.record(Event::Observed { verdict: Verdict::Fail, text });
        }
    }
}
