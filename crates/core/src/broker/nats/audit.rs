//! Reads what is unacked straight from the stream, so that no timer has to run out first.

use std::{collections::BTreeSet, time::Duration};

use async_trait::async_trait;
use bytes::BytesMut;
use futures_util::FutureExt;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{
    driver::NatsDriver,
    names::{self, AckSubject},
    state::{ConsumerInfo, Queue},
    wire::{self, Verb},
};
use crate::{
    broker::{Audit, BrokerError, Claims, Incoming, PATIENCE, Scan, Tag},
    model::policy::Counters,
};

/// After this long without a redelivery, the consumer is asked whether any is still to come.
const LULL: Duration = Duration::from_millis(500);

async fn patiently<T>(
    request: impl Future<Output = Result<T, BrokerError>>,
) -> Result<T, BrokerError> {
    let silent =
        || BrokerError::Unreachable(format!("the broker did not answer within {PATIENCE:?}"));
    timeout(PATIENCE, request).await.map_err(|_| silent())?
}

#[async_trait]
impl Audit for NatsDriver {
    async fn counters(&self, queue: &str) -> Result<Counters, BrokerError> {
        Ok(self.find(queue).await?.as_ref().map(Queue::all_counters).unwrap_or_default())
    }

    async fn read(&self, scan: &Scan, claims: Claims<'_>) -> Result<(), BrokerError> {
        let Some(queue) = patiently(self.find(&scan.queue)).await? else { return Ok(()) };
        let (stream, last) = (&queue.stream.config.name, queue.stream.state.last_seq);
        // Below `undelivered`, only those that are `pending` are unacked.
        let (mut pending, mut undelivered) = (BTreeSet::new(), 1);
        if let Some(consumer) = queue.consumer.as_ref().filter(|_| !queue.keeps_only_unacked()) {
            pending = self.pending(consumer, queue.stream.state.first_seq).await?;
            undelivered = consumer.delivered.stream_seq.saturating_add(1);
        }
        let (mut api, mut from) = (patiently(self.api()).await?, 1);
        loop {
            from = pending.range(from..).next().copied().unwrap_or(from.max(undelivered));
            let found =
                if from > last { None } else { patiently(api.stored(stream, from)).await? };
            let Some(stored) = found else { return Ok(()) };
            let sequence = stored.sequence;
            from = sequence + 1;
            let is_unacked = sequence >= undelivered || pending.contains(&sequence);
            let incoming =
                Incoming { tag: Tag::Number(sequence), headers: stored.headers, body: stored.body };
            if is_unacked && queue.takes(&stored.subject) && claims(&incoming) {
                let request = json!({ "seq": sequence, "no_erase": true });
                patiently(api.tell(&format!("STREAM.MSG.DELETE.{stream}"), request)).await?;
            }
        }
    }
}

impl NatsDriver {
    /// The messages that await an ack, on a stream that keeps acked ones too. The server lists
    /// none, but a nak brings back exactly those.
    async fn pending(
        &self,
        consumer: &ConsumerInfo,
        first: u64,
    ) -> Result<BTreeSet<u64>, BrokerError> {
        let ConsumerInfo { stream_name: stream, name, delivered, num_ack_pending, .. } = consumer;
        let doubtful =
            first.max(consumer.ack_floor.stream_seq.saturating_add(1))..=delivered.stream_seq;
        let mut pending = BTreeSet::new();
        if *num_ack_pending == 0 {
            return Ok(pending);
        }
        // Not one of the idle ones, since it is left with a subscription.
        let mut connection = patiently(self.dial()).await?.connection;
        let mut out = BytesMut::new();
        for sequence in doubtful.clone() {
            let subject = names::ack(stream, name, sequence, delivered.consumer_seq);
            wire::publish(&mut out, &subject, "", b"-NAK");
        }
        if let Some(subject) = &consumer.config.deliver_subject {
            let group = consumer.config.deliver_group.as_deref().unwrap_or_default();
            out.extend_from_slice(format!("SUB {subject} {group} 1\r\n").as_bytes());
        }
        let (pull, reply) = (names::pull(stream, name), format!("{}.0", connection.inbox));
        let (mut awaited, mut heard_at, mut is_pulling) = (*num_ack_pending, Instant::now(), false);
        // What had not been delivered may overtake them, and then awaits an ack as well.
        let mut overtakers = BTreeSet::new();
        while (pending.len() as u64) < awaited {
            if consumer.config.deliver_subject.is_none()
                && !std::mem::replace(&mut is_pulling, true)
            {
                wire::publish(&mut out, &pull, &reply, b"1");
            }
            patiently(connection.send(&out.split()).map(Ok)).await?;
            let Ok(op) = timeout(LULL, connection.next()).await else {
                if heard_at.elapsed() > PATIENCE {
                    let why = format!("the consumer {name} did not give back what awaits an ack");
                    return Err(BrokerError::Unreachable(why));
                }
                // One that was on its last attempt does not come back.
                let now =
                    patiently(async { self.api().await?.consumer(stream, name).await }).await?;
                awaited =
                    now.map_or(0, |it| it.num_ack_pending.saturating_sub(overtakers.len() as u64));
                continue;
            };
            let op = op?;
            is_pulling &= op.verb != Verb::Msg;
            match AckSubject::parse(op.address().reply).filter(|_| op.verb == Verb::Msg) {
                Some(ack) => {
                    let seen = if doubtful.contains(&ack.sequence) {
                        &mut pending
                    } else {
                        &mut overtakers
                    };
                    heard_at = if seen.insert(ack.sequence) { Instant::now() } else { heard_at };
                }
                None => match op.status() {
                    Some(status) if !status.starts_with("100") => {
                        return Err(BrokerError::Refused(format!("JetStream said: {status}")));
                    }
                    // Flow control.
                    Some(_) if !op.address().reply.is_empty() => {
                        wire::publish(&mut out, op.address().reply, "", b"")
                    }
                    _ => {}
                },
            }
        }
        Ok(pending)
    }
}
