//! Takes a channel's consumers away, as RabbitMQ does when their queue is lost.

use std::collections::BTreeSet;

use amq_protocol::{
    protocol::{
        AMQPClass,
        basic::{AMQPMethod, Cancel},
        channel,
    },
    types::{AMQPValue, FieldTable, ShortString},
};

/// The consumer tags of one channel.
#[derive(Default)]
pub struct Tags {
    live: BTreeSet<ShortString>,
    /// The tap has cancelled these, so the next reply for each is not the client's.
    cancelling: BTreeSet<ShortString>,
}

impl Tags {
    /// Gives the broker's notice to put in its place, if this method answers the tap's cancel.
    pub fn follow(&mut self, method: AMQPClass) -> Option<AMQPClass> {
        match method {
            AMQPClass::Basic(AMQPMethod::Consume(it)) if it.nowait => {
                self.live.insert(it.consumer_tag);
            }
            AMQPClass::Basic(AMQPMethod::ConsumeOk(it)) => drop(self.live.insert(it.consumer_tag)),
            AMQPClass::Basic(AMQPMethod::Cancel(it)) => drop(self.live.remove(&it.consumer_tag)),
            AMQPClass::Basic(AMQPMethod::CancelOk(it)) => {
                return self.cancelling.take(&it.consumer_tag).map(|tag| cancel(tag, true));
            }
            AMQPClass::Channel(channel::AMQPMethod::Close(_) | channel::AMQPMethod::CloseOk(_)) => {
                self.live.clear();
            }
            _ => {}
        }
        None
    }

    pub fn cancel(&mut self) -> Vec<AMQPClass> {
        let tags = std::mem::take(&mut self.live);
        self.cancelling.extend(tags.iter().cloned());
        tags.into_iter().map(|tag| cancel(tag, false)).collect()
    }
}

fn cancel(consumer_tag: ShortString, nowait: bool) -> AMQPClass {
    AMQPClass::Basic(AMQPMethod::Cancel(Cancel { consumer_tag, nowait }))
}

/// RabbitMQ tells a client of a cancel only if it says that it can take that.
pub fn wants_notice(client_properties: &FieldTable) -> bool {
    let Some(AMQPValue::FieldTable(table)) = client_properties.inner().get("capabilities") else {
        return false;
    };
    table.inner().get("consumer_cancel_notify") == Some(&AMQPValue::Boolean(true))
}
