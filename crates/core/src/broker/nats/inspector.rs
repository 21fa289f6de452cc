//! Streams as queues, and their messages read from the side. A stream with several consumers is a
//! queue for each, called `STREAM@CONSUMER`.

use std::{collections::HashSet, time::UNIX_EPOCH};

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    driver::NatsDriver,
    names,
    state::{Queue, StreamInfo},
};
use crate::broker::{
    BrokerError,
    inspector::{Caveats, Entry, EntryState, Flow, Inspector, Listing, QueueState},
};

const STREAMS_AT_ONCE: usize = 8;

#[async_trait]
impl Inspector for NatsDriver {
    async fn queues(&self) -> Result<Vec<QueueState>, BrokerError> {
        let streams: Vec<StreamInfo> = self.api().await?.list("STREAM.LIST", "streams").await?;
        let all = &HashSet::<String>::from_iter(streams.iter().map(|it| it.config.name.clone()));
        let read = |stream: StreamInfo| async move {
            let name = names::stream(&stream.config.name)?;
            let consumers = match stream.state.consumer_count {
                0 => Vec::new(),
                _ => self.api().await?.consumers(&name).await?,
            };
            let (count, has_dead) = (consumers.len(), all.contains(&names::dead_letters(&name)));
            let each = consumers.into_iter().map(Some).chain((count == 0).then_some(None));
            Ok::<_, BrokerError>(Vec::from_iter(each.map(|consumer| {
                let own = consumer.as_ref().filter(|_| count > 1);
                let name = own.map_or(name.clone(), |it| format!("{name}@{}", it.name));
                state(name, &Queue { stream: stream.clone(), consumer }, has_dead)
            })))
        };
        stream::iter(streams).map(read).buffer_unordered(STREAMS_AT_ONCE).try_concat().await
    }

    async fn queue(&self, name: &str) -> Result<Option<QueueState>, BrokerError> {
        let Some(queue) = self.named(name).await? else { return Ok(None) };
        let dead = names::dead_letters(&queue.stream.config.name);
        let has_dead = self.api().await?.stream(&dead).await?.is_some();
        Ok(Some(state(names::spelling(name), &queue, has_dead)))
    }

    async fn browse(&self, name: &str, limit: usize) -> Result<Listing, BrokerError> {
        let Some(queue) = self.named(name).await? else {
            return Ok(Listing::Withheld("the stream is gone".into()));
        };
        let consumer = queue.consumer.clone().unwrap_or_default();
        let delivered = consumer.delivered.stream_seq;
        let settled =
            if consumer.num_ack_pending == 0 { delivered } else { consumer.ack_floor.stream_seq };
        let mut from = if queue.keeps_only_unacked() { 1 } else { settled.saturating_add(1) };
        let (mut api, mut entries) = (self.api().await?, Vec::new());
        while entries.len() < limit
            && from <= queue.stream.state.last_seq
            && let Some(stored) = api.stored(&queue.stream.config.name, from).await?
        {
            from = stored.sequence + 1;
            if !queue.takes(&stored.subject) {
                continue;
            }
            let is_held = settled < stored.sequence && stored.sequence <= delivered;
            let published = stored.published.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            entries.push(Entry {
                id: stored.sequence.to_string(),
                state: if is_held { EntryState::InFlight } else { EntryState::Ready },
                published_epoch_ms: published.map(|since| since.as_millis() as u64),
                retries: None,
                retried: (!is_held).then_some(stored.sequence <= settled),
                bytes: Some(stored.body.len() as u64),
                headers: stored.headers,
            });
        }
        Ok(Listing::Entries { entries, in_delivery_order: true, backing_off: None })
    }

    fn caveats(&self) -> Caveats {
        Caveats {
            queues: Some(
                "NATS counts no clients, so one consumer means that some are waiting. A work \
                 queue's depth includes messages that have used up max_deliver and will not come again.",
            ),
            entries: Some(
                "Unless the stream is a work queue, a message that is listed as in flight may have \
                 been acked ahead of an older one.",
            ),
        }
    }
}

impl NatsDriver {
    async fn named(&self, name: &str) -> Result<Option<Queue>, BrokerError> {
        let (found, name) = (self.find(name).await?, names::stream(name)?);
        let (None, Some((stream, consumer))) = (&found, name.rsplit_once('@')) else {
            return Ok(found);
        };
        let (stream, consumer) = (names::stream(stream)?, names::stream(consumer)?);
        let mut api = self.api().await?;
        let both = api.stream(&stream).await?.zip(api.consumer(&stream, &consumer).await?);
        Ok(both.map(|(stream, consumer)| Queue { stream, consumer: Some(consumer) }))
    }
}

fn state(name: String, queue: &Queue, has_dead_letters: bool) -> QueueState {
    let (counters, arrived) = (queue.all_counters(), queue.stream.state.last_seq);
    let depth = counters.ready.unwrap_or(0).saturating_add(counters.held.unwrap_or(0));
    QueueState {
        name,
        depth: Some(depth),
        counters,
        flow: Flow::Totals { arrived, left: arrived.saturating_sub(depth) },
        dead_letters_to: has_dead_letters
            .then(|| vec![names::dead_letters(&queue.stream.config.name)]),
        holds_dead_letters: false,
        partitions: Vec::new(),
    }
}
