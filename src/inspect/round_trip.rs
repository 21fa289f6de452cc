//! Real messages, there and back through a temporary queue.

use std::{sync::Arc, time::Duration};

use serde::Serialize;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{diagnosing, diagnosis::Diagnosis, millis, within};
use crate::{
    broker::{
        AckMode, BrokerError, Command, Driver, Link, LinkEvent, Outgoing, QueueSpec, Settlement,
        Subscription, Token,
    },
    model::text::{counted, grouped},
};

/// The most messages that are out and not yet back.
const WINDOW: u32 = 200;
const BODY_BYTES: usize = 32;
const SUBSCRIBED: Token = Token::MAX;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub count: u32,
    /// From one message to the next.
    pub gap: Duration,
}

#[derive(Debug, Default, Serialize)]
pub struct RoundTrip {
    pub queue: String,
    pub sent: u32,
    pub confirmed: u32,
    pub received: u32,
    pub duplicates: u32,
    pub median_ms: Option<f64>,
    pub slowest_ms: Option<f64>,
    /// Why the queue is still on the broker.
    pub not_removed: Option<String>,
}

impl Diagnosis {
    /// The broker may be silent for `limit` at a time. The queue is removed however this ends.
    pub async fn test_pubsub(
        &mut self,
        driver: &dyn Driver,
        queue: Arc<str>,
        shape: Shape,
        limit: Duration,
        interrupt: &CancellationToken,
    ) {
        let tally = RoundTrip { queue: queue.to_string(), ..RoundTrip::default() };
        let mut trip = Trip { queue, shape, limit, tally, out: Vec::new(), took: Vec::new() };
        let work = async {
            // Not cut short, or the queue could appear after its removal.
            let spec = QueueSpec::named(trip.queue.clone());
            within(limit, driver.declare(&[spec])).await?;
            let outcome = interrupt.run_until_cancelled(trip.run(driver)).await;
            let outcome = outcome.unwrap_or(Err(BrokerError::Refused("interrupted".into())));
            trip.took.sort_unstable();
            trip.tally.median_ms = trip.took.get(trip.took.len() / 2).copied().map(millis);
            trip.tally.slowest_ms = trip.took.last().copied().map(millis);
            let account = trip.tally.describe();
            outcome.map_err(|why| BrokerError::Refused(format!("{why}; {account}")))?;
            Ok(account)
        };
        self.phase("pubsub", work, String::clone).await;
        let removed = within(limit, driver.delete(&[trip.queue])).await;
        let not_removed = removed.err().map(|why| why.to_string());
        self.pubsub = Some(RoundTrip { not_removed, ..trip.tally });
    }
}

impl RoundTrip {
    fn describe(&self) -> String {
        let [sent, confirmed, received] =
            [self.sent, self.confirmed, self.received].map(|count| grouped(count.into()));
        let mut text = format!("{sent} sent, {confirmed} confirmed, {received} received");
        if self.duplicates > 0 {
            text += &format!(", {}", counted(self.duplicates.into(), "duplicate"));
        }
        if let Some((median, slowest)) = self.median_ms.zip(self.slowest_ms) {
            text += &format!("; median {median:.1} ms, slowest {slowest:.1} ms");
        }
        text
    }
}

struct Trip {
    queue: Arc<str>,
    shape: Shape,
    limit: Duration,
    tally: RoundTrip,
    /// When each message was sent, until it is back.
    out: Vec<Option<Instant>>,
    took: Vec<Duration>,
}

impl Trip {
    async fn run(&mut self, driver: &dyn Driver) -> Result<(), BrokerError> {
        let mut link = within(self.limit, driver.connect(&diagnosing())).await?;
        let subscription = Subscription {
            queue: self.queue.clone(),
            window: WINDOW,
            body_bytes: BODY_BYTES,
            ack: AckMode::Individual,
            extends: true,
            selector: None,
        };
        link.send(Command::Subscribe(subscription, SUBSCRIBED));
        within(self.limit, self.hear(&mut link)).await?;
        let (began, count) = (Instant::now(), self.shape.count);
        while self.tally.confirmed.min(self.tally.received) < count {
            let RoundTrip { sent, confirmed, received, .. } = self.tally;
            let awaited = sent - confirmed.min(received);
            // A pause between messages is not the broker's silence.
            let limit = if awaited == 0 { Duration::MAX } else { self.limit };
            let due = began + self.shape.gap * sent;
            tokio::select! {
                heard = within(limit, self.hear(&mut link)) => drop(heard?),
                () = sleep_until(due), if sent < count && awaited < WINDOW => self.publish(&link),
            }
        }
        link.send(Command::Close);
        while within(self.limit, self.hear(&mut link)).await? {}
        Ok(())
    }

    fn publish(&mut self, link: &Link) {
        let (queue, number) = (self.queue.clone(), self.tally.sent);
        let body = format!("{number:0BODY_BYTES$}").into();
        let message = Outgoing {
            queue,
            headers: Vec::new(),
            body,
            persistent: true,
            is_text: false,
            key: None,
        };
        link.send(Command::Publish(message, Some(number.into())));
        self.out.push(Some(Instant::now()));
        self.tally.sent += 1;
    }

    /// Takes one event, and says whether more will come.
    async fn hear(&mut self, link: &mut Link) -> Result<bool, BrokerError> {
        match link.events.recv().await {
            Some(LinkEvent::Done(SUBSCRIBED) | LinkEvent::Unblocked) => {}
            Some(LinkEvent::Done(_)) => self.tally.confirmed += 1,
            Some(LinkEvent::Delivery(delivery)) => {
                let number = str::from_utf8(&delivery.body).ok().and_then(|it| it.parse().ok());
                let out = number.and_then(|number: usize| self.out.get_mut(number));
                let altered = || BrokerError::Refused("a message came back altered".into());
                match out.ok_or_else(altered)?.take() {
                    Some(sent_at) => self.took.push(sent_at.elapsed()),
                    None => self.tally.duplicates += 1,
                }
                self.tally.received = self.took.len() as u32;
                link.send(Command::Settle(delivery.tag, Settlement::Ack, None));
            }
            Some(LinkEvent::Blocked(why)) => {
                return Err(BrokerError::Refused(format!("the broker blocks producers: {why}")));
            }
            Some(LinkEvent::Refused(_, why)) => return Err(BrokerError::Refused(why)),
            Some(LinkEvent::Closed(Err(why))) => return Err(BrokerError::Unreachable(why)),
            Some(LinkEvent::Closed(Ok(()))) => return Ok(false),
            None => return Err(BrokerError::Unreachable("the connection ended".into())),
        }
        Ok(true)
    }
}
