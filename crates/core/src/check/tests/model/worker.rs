use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use super::{
    Defect, Kind, SECOND, World,
    broker::{ACK_WAIT, Reply, Request, Wire},
};
use crate::{
    ledger::EventSink,
    model::{
        event::{Client, Delivery, Event, Lease, LinkEnd, ProcessId, Sending},
        identity::{Lineage, MessageId, RouteId},
    },
};

/// A user's worker: its work shows only as evidence.
pub struct Worker {
    pub client: Client,
    pub route: RouteId,
    pub wire: Option<Wire>,
    lineage: Arc<Lineage>,
    process: ProcessId,
    inbox: VecDeque<Delivery>,
    /// It goes on with what it has prefetched after its connection is gone.
    keeps_prefetched: bool,
    /// The delivery whose children or retry are on their way.
    waiting: Option<Delivery>,
    unconfirmed: Vec<Sending>,
    /// By message: this process's deliveries, less its executions.
    unworked: BTreeMap<MessageId, u32>,
}

impl Worker {
    pub fn new(route: RouteId, replica: u32, lineage: Arc<Lineage>, world: &mut World) -> Self {
        let client = Client::Worker { route, replica };
        Self {
            client,
            route,
            wire: None,
            process: world.story.started(client),
            inbox: VecDeque::new(),
            keeps_prefetched: world.rng.bool(),
            waiting: None,
            unconfirmed: Vec::new(),
            unworked: BTreeMap::new(),
            lineage,
        }
    }

    pub fn is_idle(&self) -> bool {
        let is_quiet = self.wire.as_ref().is_some_and(|it| it.up.is_empty() && it.down.is_empty());
        is_quiet && self.inbox.is_empty() && self.waiting.is_none()
    }

    pub fn lose_connection(&mut self, world: &World) {
        let Some(Wire { link, .. }) = self.wire.take() else { return };
        world.story.record(Event::Disconnected { link, end: LinkEnd::Broken("cut".into()) });
        self.unconfirmed.drain(..).for_each(|it| world.story.record(Event::Unknown(it)));
        self.waiting = None;
        if !self.keeps_prefetched {
            self.inbox.clear();
        }
    }

    pub fn restart(&mut self, world: &World) {
        self.inbox.clear();
        self.unworked.clear();
        self.process = world.story.started(self.client);
    }

    fn connect(&mut self, world: &World) {
        let link = world.story.connected(self.client);
        let wait_ms = u64::from(ACK_WAIT * 1000 / SECOND);
        let lease =
            if world.kind == Kind::Timer { Lease::Timer(wait_ms) } else { Lease::Connection };
        let event = Event::Subscribed { link, route: self.route, window: None, lease };
        let consumer = world.story.record_with(|it| (event, it.registry.consumers.len() as u32));
        let (up, down) = Default::default();
        self.wire = Some(Wire { link, consumer, up, down, is_dead: false });
    }

    pub fn step(&mut self, world: &mut World, broker_runs: bool) {
        if self.wire.is_none() && broker_runs {
            self.connect(world);
        }
        while world.chance(85)
            && let Some(reply) = self.wire.as_mut().and_then(|wire| wire.down.pop_front())
        {
            self.hear(world, reply);
        }
        if !self.unconfirmed.is_empty() || self.wire.is_none() || world.chance(40) {
            return;
        }
        match self.waiting.take() {
            Some(delivery) => self.finish(world, delivery),
            None => self.inbox.pop_front().into_iter().for_each(|it| self.begin(world, it)),
        }
    }

    fn hear(&mut self, world: &World, reply: Reply) {
        match reply {
            Reply::Deliver(delivery) => {
                world.story.record(Event::Delivered(delivery));
                *self.unworked.entry(delivery.stamp.message).or_default() += 1;
                self.inbox.push_back(delivery);
                if world.defect == Some(Defect::AcksFirst) && self.is_sink(delivery) {
                    self.ack(world, delivery);
                }
            }
            Reply::Confirm(sending) => {
                self.unconfirmed.retain(|it| *it != sending);
                world.story.record(Event::Accepted(sending));
            }
            Reply::Receipt(delivery) => world.story.record(Event::AckReceipted(delivery)),
        }
    }

    fn is_sink(&self, delivery: Delivery) -> bool {
        self.lineage.children(delivery.stamp.message).is_empty()
    }

    fn is_current(&self, delivery: Delivery) -> bool {
        self.wire.as_ref().is_some_and(|wire| wire.consumer == delivery.consumer)
    }

    fn send(&mut self, request: Request) {
        self.wire.as_mut().unwrap().up.push_back(request);
    }

    fn publish(&mut self, world: &World, message: MessageId) -> Sending {
        let sending = world.story.published(message, self.wire.as_ref().unwrap().link, 0);
        self.unconfirmed.push(sending);
        sending
    }

    fn begin(&mut self, world: &mut World, delivery: Delivery) {
        let (message, is_current) = (delivery.stamp.message, self.is_current(delivery));
        if self.is_sink(delivery) {
            let defect = world.defect;
            return match defect {
                _ if !is_current => self.execute(world, message),
                Some(Defect::AcksFirst) => self.execute(world, message),
                _ if world.strikes(Defect::SkipsWork, message) => self.ack(world, delivery),
                Some(Defect::BrokerDropsRetries) if delivery.stamp.copy == 0 => {
                    let retry = self.publish(world, message);
                    self.send(Request::Retry(retry));
                    self.waiting = Some(delivery);
                }
                None if world.chance(5) => {
                    world.story.record(Event::Failed(delivery));
                    self.nack(world, delivery);
                }
                _ => self.finish(world, delivery),
            };
        }
        let children = self.lineage.children(message);
        if !world.transacts {
            for child in children {
                let sending = self.publish(world, child);
                self.send(Request::Publish(sending));
            }
            self.waiting = Some(delivery);
        } else if is_current {
            while world.chance(20) {
                self.publish(world, children.start);
                self.unconfirmed.drain(..).for_each(|it| world.story.record(Event::RolledBack(it)));
            }
            let children = children.map(|child| self.publish(world, child)).collect();
            self.execute(world, message);
            world.story.record(Event::Acked(delivery));
            self.send(Request::Commit(children, delivery));
        }
    }

    fn finish(&mut self, world: &mut World, delivery: Delivery) {
        let message = delivery.stamp.message;
        self.execute(world, message);
        // With a delivery to spare, a second execution would not be one too many.
        if self.unworked[&message] == 0 && world.strikes(Defect::WorksTwice, message) {
            world.story.record(Event::Evidence(message, 0, Some(self.process)));
        }
        match () {
            () if !self.is_current(delivery) && world.kind != Kind::Timer => {}
            () if !world.is_calm() || !self.is_sink(delivery) => self.ack(world, delivery),
            () if world.strikes(Defect::NacksDoneWork, message) => self.nack(world, delivery),
            () if world.strikes(Defect::DiscardsAcks, message) => {
                world.story.record(Event::AckDiscarded(delivery));
            }
            () => self.ack(world, delivery),
        }
    }

    /// The handler has two effects.
    fn execute(&mut self, world: &mut World, message: MessageId) {
        *self.unworked.get_mut(&message).unwrap() -= 1;
        world.executed.insert(message);
        (0..2).for_each(|effect| {
            world.story.record(Event::Evidence(message, effect, Some(self.process)))
        });
    }

    fn ack(&mut self, world: &World, delivery: Delivery) {
        world.story.record(Event::Acked(delivery));
        self.send(Request::Ack(delivery));
    }

    fn nack(&mut self, world: &World, delivery: Delivery) {
        world.story.record(Event::Returned(delivery));
        self.send(Request::Nack(delivery));
    }
}
