//! A worker's own dead letters. Publishing a message to `DEAD_QUEUE` and then acking it does what
//! a reject does on a broker that has dead-letter queues, and is recorded as one.

use super::Observer;
use crate::{broker::decoder::Message, ledger::EventSink, model::envelope::Stamp};

impl<S: EventSink> Observer<S> {
    /// The copy that this publish gives up on. With its stamp, the audit can show that it arrived.
    pub(super) fn dead_lettered(&mut self, queue: &str, message: &Message) -> Option<Stamp> {
        if self.route.names.dead_queue.as_deref() != Some(queue) {
            return None;
        }
        let id = self.retried(&self.route.named_in(&message.body), message)?;
        let held = self.connections.values_mut().flat_map(|it| it.unsettled.values_mut());
        let own = held.filter(|it| it.delivery.stamp.message == id);
        own.fold(None, |_, held| {
            held.is_dead_lettered = true;
            Some(held.delivery.stamp)
        })
    }
}
