//! A client's connection: dials until it has one, and records what the broker answers on it.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::Workload;
use crate::{
    broker::{
        AckProof, Command, ConnectOptions, Incoming, Link, LinkEvent, Settlement, Subscription,
        Tag, Token,
    },
    ledger::EventSink,
    model::{
        envelope::Stamp,
        event::{Client, Delivery, Event, LinkEnd, LinkId, Sending},
        identity::MessageId,
    },
    numbered::Numbered,
    scenario::FaultAction,
    tap::Rule,
};

const CONNECT_PATIENCE: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_millis(500);
/// The most events taken at once, so that one busy client cannot starve the others.
const BATCH: usize = 256;

/// A message to publish, and the number of the job that waits for it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Letter {
    pub message: MessageId,
    pub owner: u64,
}

/// What a client must act on.
pub enum News {
    Delivery(Incoming),
    Stored(Letter),
    Bounced(Letter),
    Subscribed(Result<(), String>),
    Unsubscribed,
    Closed(LinkEnd),
}

enum Awaited {
    Publish(Stamp, u64),
    /// Its answer only frees room in the window.
    Unconfirmed(MessageId),
    /// With the earlier deliveries that a cumulative ack covers.
    Ack(Delivery, Vec<Delivery>),
    Subscribe,
    Unsubscribe,
}

pub struct Connection {
    pub id: LinkId,
    /// Publishes that the broker has not answered, and the size of their bodies.
    pub unanswered: (u32, usize),
    workload: Arc<Workload>,
    link: Link,
    awaited: Numbered<Awaited>,
    serial: Token,
    acks_are_answered: bool,
}

impl Connection {
    /// Never gives up: a broker that stays away shows as a stall.
    pub async fn dial(workload: Arc<Workload>, client: Client, heartbeat: Duration) -> Self {
        let Workload { plan, driver, recorder, taps, .. } = &*workload;
        let name = format!("ackcheck {} {}", plan.info.id, client.name(&plan.info));
        let itemised = plan.faults().any(|fault| {
            let on_frames = matches!(fault.action, FaultAction::Link(Rule::Frames { .. }));
            on_frames && fault.info.scope.covers(client)
        });
        // Where the producer is the user's, so is its tap.
        let is_users = client == Client::Producer && plan.own_producer.is_some();
        let via = taps.get(&client).filter(|_| !is_users).map(|tap| tap.address());
        let reclaims = match client {
            Client::Worker { route, .. } => plan.routes[route].recover.reclaim,
            Client::Producer => false,
        };
        let options = ConnectOptions { name, heartbeat, via, itemised, reclaims };
        let (mut pause, mut last_reason) = (FIRST_RETRY, String::new());
        let link = loop {
            let reason = match timeout(CONNECT_PATIENCE, driver.connect(&options)).await {
                Ok(Ok(link)) => break link,
                Ok(Err(why)) => why.to_string(),
                Err(_) => format!("no reply within {CONNECT_PATIENCE:?}"),
            };
            if reason != last_reason {
                last_reason.clone_from(&reason);
                recorder.record(Event::ConnectFailed { client, reason });
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_RETRY);
        };
        let id = recorder.connected(client);
        let acks_are_answered = driver.capabilities().ack_proof != AckProof::Silent;
        let awaited = Numbered::default();
        Self { id, unanswered: (0, 0), workload, link, awaited, serial: 0, acks_are_answered }
    }

    fn token(&mut self, awaited: Option<Awaited>) -> Token {
        self.serial += 1;
        if let Some(awaited) = awaited {
            self.awaited.insert(self.serial, awaited);
        }
        self.serial
    }

    pub fn send(&self, command: Command) {
        self.link.send(command);
    }

    /// Publishes the message's next copy, `lag_us` later than intended.
    pub fn publish(&mut self, letter: Letter, confirm: bool, persistent: bool, lag_us: u64) {
        let (Letter { message, owner }, link) = (letter, self.id);
        let recorder = &self.workload.recorder;
        let Sending { stamp, .. } = recorder.published(message, link, lag_us);
        if !confirm {
            recorder.record(Event::Assumed(Sending { stamp, link }));
        }
        self.unanswered.0 += 1;
        self.unanswered.1 += self.workload.payload_bytes(message);
        let awaited =
            if confirm { Awaited::Publish(stamp, owner) } else { Awaited::Unconfirmed(message) };
        let token = self.token(Some(awaited));
        self.send(Command::Publish(self.workload.message(stamp, persistent), Some(token)));
    }

    pub fn subscribe(&mut self, subscription: Subscription) {
        let token = self.token(Some(Awaited::Subscribe));
        self.send(Command::Subscribe(subscription, token));
    }

    pub fn unsubscribe(&mut self) {
        let token = self.token(Some(Awaited::Unsubscribe));
        self.send(Command::Unsubscribe(token));
    }

    pub fn ack(&mut self, tag: Tag, delivery: Delivery, covered: Vec<Delivery>) {
        covered.iter().for_each(|&it| self.workload.recorder.record(Event::AckImplied(it)));
        for &delivery in covered.iter().chain([&delivery]) {
            self.workload.recorder.record(Event::Acked(delivery));
        }
        let answered = self.acks_are_answered;
        let token = answered.then(|| self.token(Some(Awaited::Ack(delivery, covered))));
        self.send(Command::Settle(tag, Settlement::Ack, token));
    }

    /// The broker's answer is not recorded; the token keeps a refusal from ending the link.
    pub fn settle(&mut self, tag: Tag, settlement: Settlement) {
        let token = self.token(None);
        self.send(Command::Settle(tag, settlement, Some(token)));
    }

    /// Waits for events, and adds those that have come to `events`. Safe to cancel.
    pub async fn receive(&mut self, events: &mut Vec<LinkEvent>) {
        if self.link.events.recv_many(events, BATCH).await == 0 {
            events.push(LinkEvent::Closed(Err("the driver stopped".to_owned())));
        }
    }

    /// Returns once the driver has finished, whatever is still to be received.
    pub async fn died(&self) {
        self.link.commands.closed().await;
    }

    pub fn interpret(&mut self, event: LinkEvent) -> Option<News> {
        let (link, recorder) = (self.id, &self.workload.recorder);
        match event {
            LinkEvent::Delivery(incoming) => return Some(News::Delivery(incoming)),
            LinkEvent::Done(token) => return self.answered(token, Ok(())),
            LinkEvent::Refused(token, why) => return self.answered(token, Err(why)),
            LinkEvent::Closed(how) => {
                return Some(News::Closed(how.map_or_else(LinkEnd::Broken, |()| LinkEnd::Closed)));
            }
            LinkEvent::Blocked(reason) => recorder.record(Event::Blocked { link, reason }),
            LinkEvent::Unblocked => recorder.record(Event::Unblocked { link }),
        }
        None
    }

    fn answered(&mut self, token: Token, answer: Result<(), String>) -> Option<News> {
        let recorder = &self.workload.recorder;
        let (message, news) = match self.awaited.remove(token)? {
            Awaited::Subscribe => return Some(News::Subscribed(answer)),
            Awaited::Unsubscribe => return Some(News::Unsubscribed),
            Awaited::Ack(delivery, covered) => {
                for delivery in covered.into_iter().chain([delivery]) {
                    recorder.record(match &answer {
                        Ok(()) => Event::AckReceipted(delivery),
                        Err(why) => Event::AckRefused(delivery, why.as_str().into()),
                    });
                }
                return None;
            }
            Awaited::Unconfirmed(message) => (message, None),
            Awaited::Publish(stamp, owner) => {
                let sending = Sending { stamp, link: self.id };
                let letter = Letter { message: stamp.message, owner };
                let (event, news) = match answer {
                    Ok(()) => (Event::Accepted(sending), News::Stored(letter)),
                    Err(why) => (Event::Refused(sending, why.into()), News::Bounced(letter)),
                };
                recorder.record(event);
                (stamp.message, Some(news))
            }
        };
        self.unanswered.0 -= 1;
        self.unanswered.1 -= self.workload.payload_bytes(message);
        news
    }

    /// Drops the socket, and gives the publishes whose outcome is unknown, in order.
    pub fn end(self, end: LinkEnd) -> Vec<Letter> {
        let (link, recorder) = (self.id, &self.workload.recorder);
        // First, so that the ledger sees what was in flight on it.
        recorder.record(Event::Disconnected { link, end });
        let unknown = self.awaited.values().filter_map(|awaited| match *awaited {
            Awaited::Publish(stamp, owner) => {
                Some((Letter { message: stamp.message, owner }, stamp.copy))
            }
            _ => None,
        });
        let mut unknown: Vec<_> = unknown.collect();
        unknown.sort_unstable();
        for &(Letter { message, .. }, copy) in &unknown {
            recorder.record(Event::Unknown(Sending { stamp: Stamp { message, copy }, link }));
        }
        unknown.into_iter().map(|(letter, _)| letter).collect()
    }
}
