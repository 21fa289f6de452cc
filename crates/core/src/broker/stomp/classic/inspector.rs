//! Looking at ActiveMQ Classic's queues.

use std::{collections::HashMap, time::UNIX_EPOCH};

use async_trait::async_trait;
use serde_json::{Map, Value};

use super::{
    jolokia::{Jolokia, Queue},
    queues::SHARED_DEAD_LETTERS,
};
use crate::broker::{
    BrokerError,
    inspector::{Caveats, Entry, Flow, Inspector, Listing, QueueState, as_text},
};

/// Where dead letters go is known only once some have gone there.
fn states(queues: &[Queue]) -> Vec<QueueState> {
    let own: HashMap<&str, &str> =
        queues.iter().flat_map(|dead| dead.serves().map(|served| (served, &*dead.name))).collect();
    let state = |queue: &Queue| QueueState {
        name: queue.name.clone(),
        depth: Some(queue.queue_size),
        counters: queue.counters(),
        flow: Flow::Totals { arrived: queue.enqueue_count, left: queue.dequeue_count },
        dead_letters_to: own.get(&*queue.name).map(|&dead| vec![dead.to_owned()]),
        holds_dead_letters: queue.holds_dead_letters || queue.name == SHARED_DEAD_LETTERS,
        partitions: Vec::new(),
    };
    queues.iter().map(state).collect()
}

/// From a time such as `2030-01-02T03:04:05+01:00`, or the same with `Z`.
fn epoch_ms(time: &str) -> Option<u64> {
    let (local, zone) = time.split_at_checked("2030-01-02T03:04:05".len())?;
    let local = humantime::parse_rfc3339_weak(local).ok()?.duration_since(UNIX_EPOCH).ok()?;
    let ahead_minutes: i64 = match zone.split_once(':') {
        None => 0,
        Some((hours, minutes)) => {
            let sign = if hours.starts_with('-') { -1 } else { 1 };
            i64::from(hours.parse::<i8>().ok()?) * 60
                + sign * i64::from(minutes.parse::<u8>().ok()?)
        }
    };
    let seconds = local.as_secs().checked_add_signed(-ahead_minutes * 60)?;
    Some(seconds * 1000).filter(|&ms| ms > 0)
}

fn entry(mut message: Map<String, Value>) -> Entry {
    let mut take = |field: &str| message.remove(field).unwrap_or_default();
    let text_bytes = take("Text").as_str().map(|text| text.len() as u64);
    let origin = take("OriginalDestination");
    let origin = origin.as_str().map(|name| name.trim_start_matches("queue://").into());
    let named = [
        ("original-destination", origin.unwrap_or_default()),
        ("correlation-id", take("JMSCorrelationID")),
    ];
    let mut entry = Entry {
        id: as_text(take("JMSMessageID")),
        published_epoch_ms: take("JMSTimestamp").as_str().and_then(epoch_ms),
        retried: take("JMSRedelivered").as_bool(),
        bytes: take("BodyLength").as_u64().or(text_bytes),
        ..Entry::default()
    };
    let tables = message.into_iter().filter(|(field, _)| field.ends_with("Properties"));
    let properties = tables.filter_map(|(_, table)| table.as_object().cloned()).flatten();
    let headers = properties.chain(named.map(|(name, value)| (name.to_owned(), value)));
    let present = headers.filter(|(_, value)| !value.is_null());
    entry.headers = present.map(|(name, value)| (name, as_text(value))).collect();
    entry
}

#[async_trait]
impl Inspector for Jolokia {
    async fn queues(&self) -> Result<Vec<QueueState>, BrokerError> {
        Ok(states(&self.queues("").await?))
    }

    async fn queue(&self, name: &str) -> Result<Option<QueueState>, BrokerError> {
        Ok(states(&self.queues(name).await?).into_iter().find(|state| state.name == name))
    }

    async fn browse(&self, queue: &str, limit: usize) -> Result<Listing, BrokerError> {
        let mut messages = None;
        if let Some(queue) = self.queue(queue).await? {
            messages = self.execute::<Vec<_>>(&queue.bean, "browse", &[]).await?;
        }
        let entries = messages.into_iter().flatten().take(limit).map(entry).collect();
        Ok(Listing::Entries { entries, in_delivery_order: true, backing_off: None })
    }

    fn caveats(&self) -> Caveats {
        Caveats {
            queues: Some(
                "ActiveMQ leaves messages that wait for redelivery out of a queue's depth, and \
                 counts each retry as one more message in and out.",
            ),
            entries: Some(
                "ActiveMQ shows the first 400 messages by default, those in flight among them, and \
                 says whether each was retried but not how often.",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_in_any_zone() {
        for time in
            ["1970-01-02T00:00:00Z", "1970-01-02T05:30:00+05:30", "1970-01-01T20:30:00-03:30"]
        {
            assert_eq!(epoch_ms(time), Some(86_400_000), "{time}");
        }
        assert_eq!(epoch_ms("1970-01-01T00:00:00Z"), None);
    }
}
