//! Publishes one batch on its schedule, over as many connections as that takes.

use std::{ops::Range, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    Workload,
    connection::{Connection, News},
    outbox::{BACKOFF, Outbox},
};
use crate::{
    broker::Command,
    model::{
        event::{Client, LinkEnd},
        identity::MessageId,
    },
    scenario::Pace,
};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);
const GOODBYE_PATIENCE: Duration = Duration::from_secs(5);

/// The broker accepted nothing for too long, with this many messages to go.
pub struct Shortfall(pub u32);

/// Returns once every message has been accepted, or none has been for `stall`, not counting
/// faults and the holds before them.
///
/// The future is boxed so that it is compiled here, optimised, and not in the caller's crate.
pub fn produce(
    workload: &Arc<Workload>,
    messages: Range<MessageId>,
    pace: Option<Pace>,
    stall: Duration,
) -> BoxFuture<'_, Result<(), Shortfall>> {
    Box::pin(publish_all(Producer::new(workload, messages, pace, stall)))
}

/// Publishes a new copy of each message, as a producer does that missed their confirms.
pub async fn republish(
    workload: &Arc<Workload>,
    messages: Vec<MessageId>,
    stall: Duration,
) -> Result<(), Shortfall> {
    let mut producer = Producer::new(workload, 0..0, None, stall);
    // A fault may be waiting for this, with its own hold in place.
    let unheld = watch::Sender::new(0);
    producer.holds = unheld.subscribe();
    producer.unaccepted = messages.len() as u32;
    messages.into_iter().for_each(|message| producer.outbox.push(message..message + 1, 0));
    publish_all(producer).await
}

async fn publish_all(mut producer: Producer<'_>) -> Result<(), Shortfall> {
    while producer.unaccepted > 0 {
        let mut connection = producer.dial().await?;
        let before = producer.unaccepted;
        let end = producer.publish(&mut connection).await;
        producer.outbox.repeat(connection.end(end));
        // A broker that hangs up on every publish must not be flooded with logins.
        if producer.unaccepted == before {
            sleep(BACKOFF).await;
        }
    }
    Ok(())
}

/// When each message is meant to go out, whatever became of those before it.
pub(super) struct Schedule {
    messages: Range<MessageId>,
    released: MessageId,
    pace: Option<Pace>,
    began: Option<Instant>,
}

impl Schedule {
    pub fn new(messages: Range<MessageId>, pace: Option<Pace>) -> Self {
        Self { released: messages.start, messages, pace, began: None }
    }

    pub fn due(&self, message: MessageId) -> Option<Instant> {
        let Pace { burst, interval_seconds } = self.pace?;
        let turn = (message - self.messages.start) / burst;
        self.began?.checked_add(Duration::from_secs_f64(f64::from(turn) * interval_seconds))
    }

    /// The messages that have fallen due since the last call.
    pub fn release(&mut self, now: Instant) -> Range<MessageId> {
        let elapsed = now - *self.began.get_or_insert(now);
        let due = self.pace.map_or(u32::MAX, |Pace { burst, interval_seconds }| {
            let turns = (elapsed.as_secs_f64() / interval_seconds.max(1e-9)) as u32;
            turns.saturating_add(1).saturating_mul(burst)
        });
        let end = self.messages.start.saturating_add(due).min(self.messages.end);
        std::mem::replace(&mut self.released, end)..end
    }
}

struct Producer<'a> {
    workload: &'a Arc<Workload>,
    outbox: Outbox,
    schedule: Schedule,
    unaccepted: u32,
    holds: watch::Receiver<u32>,
    progress_at: Instant,
    stall: Duration,
}

impl<'a> Producer<'a> {
    fn new(
        workload: &'a Arc<Workload>,
        messages: Range<MessageId>,
        pace: Option<Pace>,
        stall: Duration,
    ) -> Self {
        let spec = &workload.plan.producer;
        Self {
            workload,
            outbox: Outbox::new(spec.window.0, spec.confirm, spec.persistent),
            unaccepted: messages.len() as u32,
            schedule: Schedule::new(messages, pace),
            holds: workload.recorder.holds(),
            progress_at: Instant::now(),
            stall,
        }
    }

    fn has_stalled(&mut self) -> bool {
        let in_fault =
            self.workload.recorder.read(|ledger| ledger.phase.stall.is_stopped_by_fault());
        // Under a hold it is this producer that leaves the broker's answers unread.
        if in_fault || *self.holds.borrow() > 0 {
            self.progress_at = Instant::now();
        }
        self.progress_at.elapsed() > self.stall
    }

    async fn dial(&mut self) -> Result<Connection, Shortfall> {
        let heartbeat = self.workload.plan.producer.heartbeat.0;
        let dialling = Connection::dial(self.workload.clone(), Client::Producer, heartbeat);
        tokio::pin!(dialling);
        while !self.has_stalled() {
            if let Ok(connection) = timeout(WATCH_INTERVAL, &mut dialling).await {
                return Ok(connection);
            }
        }
        Err(Shortfall(self.unaccepted))
    }

    /// Publishes until the batch is done or the connection is of no more use.
    async fn publish(&mut self, connection: &mut Connection) -> LinkEnd {
        let confirm_timeout = self.workload.plan.producer.confirm_timeout;
        let (mut events, mut heard_at) = (Vec::new(), Instant::now());
        loop {
            let now = Instant::now();
            // Whether the wait that follows is the schedule's or a fault's, and not the broker's.
            let idle = connection.unanswered.0 == 0 && self.outbox.is_empty();
            if idle {
                self.progress_at = now;
            }
            self.outbox.push(self.schedule.release(now), 0);
            let lag_us = |id| self.schedule.due(id).map_or(0, |due| (now - due).as_micros() as u64);
            if connection.unanswered.0 == 0 {
                heard_at = now;
            }
            let assumed = self.outbox.send(connection, lag_us);
            self.accept(assumed.len() as u32);
            // Answers stay unread under a hold, so that the fault finds publishes in flight.
            let held = *self.holds.borrow_and_update() > 0;
            if held {
                heard_at = now;
            } else if self.unaccepted == 0 {
                return goodbye(connection).await;
            } else if let Some(limit) = confirm_timeout.filter(|limit| now - heard_at > limit.0) {
                return LinkEnd::Broken(format!("no confirm within {:?}", limit.0));
            }
            if self.has_stalled() {
                return LinkEnd::Broken(format!("nothing accepted within {:?}", self.stall));
            }
            let next =
                Some(self.schedule.released).filter(|&next| next < self.schedule.messages.end);
            let alarms = [next.and_then(|next| self.schedule.due(next)), self.outbox.resumes_at];
            let alarm = alarms.into_iter().flatten().fold(now + WATCH_INTERVAL, Instant::min);
            let answers = async {
                if held {
                    connection.died().await;
                }
                connection.receive(&mut events).await;
            };
            tokio::select! {
                biased;
                _ = self.holds.changed() => {}
                () = answers => heard_at = Instant::now(),
                () = sleep_until(alarm) => {}
            }
            for event in events.drain(..) {
                match connection.interpret(event) {
                    Some(News::Stored(_)) => self.accept(1),
                    Some(News::Bounced(letter)) => self.outbox.bounce(letter),
                    Some(News::Closed(end)) => return end,
                    _ => {}
                }
            }
        }
    }

    fn accept(&mut self, messages: u32) {
        if messages > 0 {
            self.unaccepted -= messages;
            self.progress_at = Instant::now();
        }
    }
}

async fn goodbye(connection: &mut Connection) -> LinkEnd {
    connection.send(Command::Close);
    let mut events = Vec::new();
    loop {
        if timeout(GOODBYE_PATIENCE, connection.receive(&mut events)).await.is_err() {
            return LinkEnd::Broken("no reply to the goodbye".to_owned());
        }
        for event in events.drain(..) {
            if let Some(News::Closed(end)) = connection.interpret(event) {
                return end;
            }
        }
    }
}
