//! A worker's connection and subscription: getting them, losing them, giving them up.

use std::{future::pending, time::Duration};

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};
use tokio_util::sync::DropGuard;

use super::{GOODBYE_PATIENCE, State, Worker};
use crate::{
    broker::{AckMode, Command, Incoming, LinkEvent, Settlement, Subscription},
    ledger::EventSink,
    model::event::{ConsumerId, Delivery, Event, LinkEnd},
    scenario::spec::{AckWhen, RecycleBy},
    workload::{
        Reading, Workload,
        connection::{Connection, News},
    },
};

/// The pause before dialling again, after a break and after a refused subscription.
const REDIAL: Duration = Duration::from_millis(20);
const RESUBSCRIBE: Duration = Duration::from_millis(500);
/// A recycling worker takes this much silence to mean that no more deliveries will come.
const QUIET: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Line {
    pub connection: Option<Connection>,
    pub consumer: Option<ConsumerId>,
    /// Work started and deliveries received on this subscription.
    pub started: u32,
    delivered: u32,
    last_delivery: Option<Instant>,
    /// Set to give everything back once the work in hand is done.
    pub leave_by: Option<RecycleBy>,
    /// It has said so to the broker, and sends nothing more until the answer.
    pub leaving: bool,
    /// Dropping it lets the link read and write again.
    pub frozen: Option<DropGuard>,
    dialling: Option<BoxFuture<'static, Connection>>,
    subscribes: bool,
}

impl Line {
    pub fn is_up(&self) -> bool {
        self.connection.is_some()
    }

    pub fn send(&self, command: Command) {
        if let Some(connection) = &self.connection {
            connection.send(command);
        }
    }

    /// Gives a new connection, or adds to `events`. Safe to cancel.
    pub async fn wait(&mut self, events: &mut Vec<LinkEvent>) -> Option<Connection> {
        match (&mut self.connection, &mut self.dialling) {
            (Some(connection), _) => connection.receive(events).await,
            (None, Some(dialling)) => return Some(dialling.await),
            (None, None) => pending().await,
        }
        None
    }
}

impl Worker {
    pub(super) fn dial(&mut self, after: Duration, subscribes: bool) {
        let dial = Connection::dial(self.workload.clone(), self.client, self.spec.heartbeat.0);
        let dialling = Box::pin(async move {
            if !after.is_zero() {
                sleep(after).await;
            }
            dial.await
        });
        self.line = Line { dialling: Some(dialling), subscribes, ..Line::default() };
    }

    pub(super) fn connected(&mut self, connection: Connection) {
        (self.line.connection, self.line.dialling) = (Some(connection), None);
        if self.line.subscribes {
            self.subscribe();
        }
    }

    fn subscribe(&mut self) {
        let subscription = Subscription {
            queue: self.workload.queues[self.route].clone(),
            window: self.spec.window.0,
            body_bytes: self.workload.smallest_message_bytes(),
            ack: match *self.spec.ack {
                ack if ack.when == AckWhen::Auto => AckMode::Auto,
                ack if ack.cumulative => AckMode::Cumulative,
                _ => AckMode::Individual,
            },
            extends: !self.spec.ack.never_extend,
            selector: None,
        };
        if let Some(connection) = &mut self.line.connection {
            connection.subscribe(subscription);
        }
    }

    /// A delivery can come before the broker's word that the subscription is live.
    fn consumer(&mut self) -> Option<ConsumerId> {
        let (link, route) = (self.line.connection.as_ref()?.id, self.route);
        let window = (self.spec.ack.when != AckWhen::Auto).then_some(self.spec.window.0);
        let Workload { recorder, driver, .. } = &*self.workload;
        let subscribe = || recorder.subscribed(link, route, window, driver.capabilities().lease);
        Some(*self.line.consumer.get_or_insert_with(subscribe))
    }

    pub(super) fn hear(&mut self, events: &mut Vec<LinkEvent>) {
        let now = Instant::now();
        if let State::Stopping { deadline } = &mut self.state {
            *deadline = now + GOODBYE_PATIENCE;
        }
        for event in events.drain(..) {
            let Some(connection) = &mut self.line.connection else { break };
            match connection.interpret(event) {
                None => {}
                Some(News::Delivery(incoming)) => {
                    self.line.last_delivery = Some(now);
                    self.receive(incoming);
                }
                Some(News::Stored(letter)) => self.child_stored(letter),
                Some(News::Bounced(letter)) => self.outbox.bounce(letter),
                Some(News::Subscribed(Ok(()))) => drop(self.consumer()),
                Some(News::Subscribed(Err(why))) => {
                    let reason = format!("the subscription was refused: {why}");
                    self.lose(LinkEnd::Broken(reason.clone()), RESUBSCRIBE, true);
                    self.record(Event::ConnectFailed { client: self.client, reason });
                }
                Some(News::Unsubscribed) => self.resubscribe(),
                Some(News::Closed(LinkEnd::Closed)) => {
                    self.lose(LinkEnd::Closed, Duration::ZERO, true)
                }
                Some(News::Closed(end)) => self.lose(end, REDIAL, self.spec.recover.resubscribe),
            }
        }
    }

    fn receive(&mut self, incoming: Incoming) -> Option<()> {
        let consumer = self.consumer()?;
        match self.workload.read(&incoming, Some(self.route)) {
            Reading::Ours { stamp, intact }
                if self.workload.lineage.route(stamp.message) == self.route =>
            {
                let delivery = Delivery { stamp, consumer };
                self.line.delivered = self.line.delivered.saturating_add(1);
                self.record(Event::Delivered(delivery));
                if !intact {
                    self.record(Event::Corrupt(delivery));
                }
                self.take_on(delivery, incoming.tag);
            }
            Reading::Spent => self.line.connection.as_mut()?.settle(incoming.tag, Settlement::Ack),
            _ => self.record(Event::Foreign { route: self.route }),
        }
        Some(())
    }

    /// Ends the connection, and dials no other.
    pub(super) fn hang_up(&mut self, end: LinkEnd) {
        if let Some(connection) = std::mem::take(&mut self.line).connection {
            connection.end(end);
        }
    }

    fn lose(&mut self, end: LinkEnd, redial_after: Duration, subscribes: bool) {
        self.hang_up(end);
        self.outbox.clear();
        self.drop_void_work();
        if self.state == State::Running {
            self.dial(redial_after, subscribes);
        }
    }

    fn resubscribe(&mut self) {
        if let Some(consumer) = self.line.consumer {
            self.record(Event::Unsubscribed { consumer });
        }
        self.drop_void_work();
        let stopping = matches!(self.state, State::Stopping { .. });
        let connection = self.line.connection.take();
        self.line = Line { connection, leaving: stopping, ..Line::default() };
        if self.state == State::Running {
            self.subscribe();
        }
    }

    pub(super) fn say_goodbye(&mut self) {
        self.flush_acks();
        self.line.leaving = true;
        self.line.send(Command::Close);
    }

    /// Whether the worker is to start no more work on this subscription.
    pub(super) fn is_winding_down(&self) -> bool {
        let recycle = self.spec.recover.recycle;
        self.line.leave_by.is_some()
            || self.state != State::Running
            || recycle.is_some_and(|recycle| self.line.started >= recycle.after.0)
    }

    /// Leaves once the work in hand is done. Gives the time at which to look again.
    pub(super) fn wind_down(&mut self, now: Instant) -> Option<Instant> {
        if !self.is_winding_down() || self.line.leaving || self.desk.busy() > 0 {
            return None;
        }
        let by = match (self.state, self.line.leave_by, self.spec.recover.recycle) {
            (State::Terminating { then_restart }, ..) if !self.line.is_up() => {
                self.die();
                if then_restart {
                    self.restart(Duration::ZERO);
                }
                return None;
            }
            (State::Running, None, Some(recycle)) => {
                // Work that it kept from the last subscription needs no new delivery.
                let kept = self.desk.has_waiting().then_some(now);
                let quiet_at = self.line.last_delivery.map(|at| at + QUIET).or(kept)?;
                let wants_more =
                    recycle.deliveries.is_some_and(|many| self.line.delivered < many.0);
                if wants_more && now < quiet_at {
                    return Some(quiet_at);
                }
                recycle.by
            }
            (_, by, _) => by.unwrap_or(RecycleBy::Reconnecting),
        };
        match by {
            RecycleBy::Reconnecting => self.say_goodbye(),
            RecycleBy::Unsubscribing => {
                self.flush_acks();
                self.line.leaving = true;
                self.line.connection.as_mut()?.unsubscribe();
            }
        }
        None
    }
}
