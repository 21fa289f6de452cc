use std::{collections::VecDeque, sync::Arc};

use super::{Defect, Kind, SECOND, World, worker::Worker};
use crate::{
    ledger::EventSink,
    model::{
        envelope::Stamp,
        event::{ConsumerId, Delivery, Event, LinkId, Sending},
        identity::Lineage,
    },
};

pub const ACK_WAIT: u32 = 3 * SECOND;
const WINDOW: usize = 4;

pub enum Request {
    Publish(Sending),
    /// A worker's own, of a message whose work is done.
    Retry(Sending),
    Ack(Delivery),
    Nack(Delivery),
    Commit(Vec<Sending>, Delivery),
}

pub enum Reply {
    Deliver(Delivery),
    Confirm(Sending),
    Receipt(Delivery),
}

/// A connection, with what is on its way in each direction.
pub struct Wire {
    pub link: LinkId,
    pub consumer: ConsumerId,
    pub up: VecDeque<Request>,
    pub down: VecDeque<Reply>,
    /// The broker has given it up.
    pub is_dead: bool,
}

/// With the tick at which it began.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Ready,
    Out(ConsumerId, u32),
    Acked(u32),
}

pub struct Broker {
    lineage: Arc<Lineage>,
    copies: Vec<(Stamp, State)>,
}

impl Broker {
    pub fn new(lineage: Arc<Lineage>) -> Self {
        Self { lineage, copies: Vec::new() }
    }

    pub fn store(&mut self, stamp: Stamp) {
        self.copies.push((stamp, State::Ready));
    }

    pub fn is_empty(&self) -> bool {
        self.copies.iter().all(|(_, state)| matches!(state, State::Acked(_)))
    }

    fn requeue(&mut self, picks: impl Fn(State) -> bool) {
        self.copies
            .iter_mut()
            .filter(|(_, state)| picks(*state))
            .for_each(|it| it.1 = State::Ready);
    }

    pub fn disconnect(&mut self, world: &World, worker: &mut Worker) {
        let Some(wire) = &mut worker.wire else { return };
        wire.is_dead = true;
        if world.kind != Kind::Timer {
            self.requeue(|state| matches!(state, State::Out(holder, _) if holder == wire.consumer));
        }
    }

    pub fn forget_unstored_acks(&mut self, world: &World) {
        let lag = if world.kind == Kind::Durable { 0 } else { SECOND / 2 };
        self.requeue(|state| matches!(state, State::Acked(at) if at + lag > world.tick));
    }

    pub fn fail_over(&mut self, world: &World) {
        self.forget_unstored_acks(world);
        self.requeue(|state| matches!(state, State::Out(..)));
    }

    pub fn step(&mut self, world: &mut World, workers: &mut [Worker]) {
        if world.kind == Kind::Timer {
            self.requeue(|state| matches!(state, State::Out(_, at) if at + ACK_WAIT < world.tick));
        }
        for worker in workers {
            let Some(wire) = worker.wire.as_mut().filter(|wire| !wire.is_dead) else { continue };
            while world.chance(85)
                && let Some(request) = wire.up.pop_front()
            {
                self.serve(world, wire, request);
            }
            let is_held = |(_, state): &&(Stamp, State)| matches!(state, State::Out(id, _) if *id == wire.consumer);
            let room = WINDOW.saturating_sub(self.copies.iter().filter(is_held).count());
            let ready = self.copies.iter_mut().filter(|(stamp, state)| {
                *state == State::Ready && self.lineage.route(stamp.message) == worker.route
            });
            for (stamp, state) in ready.take(room) {
                *state = State::Out(wire.consumer, world.tick);
                wire.down
                    .push_back(Reply::Deliver(Delivery { stamp: *stamp, consumer: wire.consumer }));
            }
        }
    }

    fn serve(&mut self, world: &mut World, wire: &mut Wire, request: Request) {
        match request {
            Request::Retry(sending)
                if world.strikes(Defect::BrokerDropsRetries, sending.stamp.message) =>
            {
                // No fault may hide the confirm, or the copy would not have been accepted.
                world.story.record(Event::Accepted(sending));
                wire.down.push_back(Reply::Confirm(sending));
            }
            Request::Publish(sending) | Request::Retry(sending) => {
                self.store(sending.stamp);
                wire.down.push_back(Reply::Confirm(sending));
            }
            Request::Ack(delivery) => {
                if self.settle(world, delivery, State::Acked(world.tick))
                    && world.kind != Kind::Silent
                {
                    wire.down.push_back(Reply::Receipt(delivery));
                }
            }
            Request::Nack(delivery) => drop(self.settle(world, delivery, State::Ready)),
            Request::Commit(children, delivery) => {
                children.into_iter().for_each(|it| self.serve(world, wire, Request::Publish(it)));
                self.serve(world, wire, Request::Ack(delivery));
            }
        }
    }

    fn settle(&mut self, world: &World, delivery: Delivery, next: State) -> bool {
        let (_, state) = self.copies.iter_mut().find(|it| it.0 == delivery.stamp).unwrap();
        let is_own = matches!(*state, State::Out(holder, _) if holder == delivery.consumer);
        let is_valid = is_own || world.kind == Kind::Timer && next != State::Ready;
        if is_valid {
            *state = next;
        }
        is_valid
    }

    /// A forgetful broker brings back acks that no fault was near.
    pub fn audit(&self, world: &mut World) {
        let calm_from = world.troubled_until.map_or(0, |end| end + 6 * SECOND);
        for &(stamp, state) in &self.copies {
            if matches!(state, State::Acked(at) if at > calm_from)
                && world.strikes(Defect::BrokerForgetsAcks, stamp.message)
            {
                world.story.record(Event::Found(stamp.message, stamp.copy));
            }
        }
    }
}
