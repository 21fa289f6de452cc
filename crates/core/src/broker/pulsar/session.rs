//! The state of one connection, without its I/O: commands become frames here.

use std::{
    collections::VecDeque,
    ops::ControlFlow::{Break, Continue},
    sync::Arc,
};

use bytes::BytesMut;
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use self::publish::Producer;
use super::{
    Rules,
    consumer::Consumer,
    entry::Position,
    frame,
    names::{self, Queue},
    proto::{self, Op},
};
use crate::broker::{
    AckMode, Command, ConnectOptions, LinkEvent, Settlement, Subscription, Token,
    burst::{Burst, Receipt},
    pump::{self, Events, Flow, or_end},
};

mod publish;
mod replies;
mod settle;

pub struct PulsarSession {
    /// Frames that are yet to be written.
    out: BytesMut,
    /// The broker has answered the goodbye.
    closed: bool,
    events: Events,
    rules: Arc<Rules>,
    name: String,
    max_message_bytes: usize,
    /// Numbers requests, publishes, producers and consumers alike.
    last_id: u64,
    /// By topic.
    partition_counts: FxHashMap<String, u32>,
    producers: FxHashMap<Arc<str>, Producer>,
    /// By nonce, how many copies of a marker are still to come back.
    markers: FxHashMap<String, usize>,
    consumer: Option<Consumer>,
    requests: FxHashMap<u64, Request>,
    sends: FxHashMap<u64, Sent>,
    /// Nacks that are waiting out the redelivery delay, soonest first.
    nacks: VecDeque<(Instant, Position, Option<Token>)>,
    /// A command that cannot be carried out yet. Later ones wait behind it, to stay in order.
    parked: Option<Command>,
    /// How many requests are out whose answers the next command may depend on.
    awaited: usize,
    /// Why the broker refused one of them.
    refusal: Option<String>,
    itemised: bool,
    /// The broker takes acks in order, and its answer only says that one arrived.
    acks: Burst<(u64, proto::MessageId)>,
}

/// What to do when a request is answered.
enum Request {
    /// Send the request that needed the topic loaded, which has this id.
    Lookup(Box<Op>, u64),
    Partitions(String),
    /// That of one of this queue's partitions.
    Producer(Arc<str>),
    /// It has only to succeed.
    Step,
    Unsubscribe(Token),
    Settle(Receipt),
    Goodbye,
}

/// What to do when a publish is answered.
struct Sent {
    token: Option<Token>,
    /// The publish is a dead letter, and this is the delivery to acknowledge.
    original: Option<Position>,
}

/// Why a command was not carried out.
enum NotDone {
    Later,
    Refused(String),
}

impl<T: ToString> From<T> for NotDone {
    fn from(why: T) -> Self {
        Self::Refused(why.to_string())
    }
}

impl pump::Session for PulsarSession {
    fn output(&mut self) -> &mut BytesMut {
        &mut self.out
    }

    fn takes_commands(&self) -> bool {
        self.awaited == 0 && self.parked.is_none()
    }

    fn execute(&mut self, command: Command) -> Flow {
        self.carry_out(command);
        Continue(())
    }

    fn receive(&mut self, input: &mut BytesMut) -> Flow {
        while let Some(frame) = or_end(frame::take(input))? {
            or_end(self.follow(frame))?;
        }
        if self.closed { Break(Ok(())) } else { Continue(()) }
    }

    /// The broker has no heart-beat of its own, but answers this.
    fn heartbeat(&mut self) {
        self.put(Op::Ping(()));
    }

    /// One frame returns the permits of a whole burst of settlements.
    fn advance(&mut self) {
        self.end_burst();
        self.send_due_nacks();
        self.resume();
        while let Some(delivery) = self.consumer.as_mut().and_then(Consumer::next_delivery) {
            if self.is_early_marker(&delivery) {
                let _ = self.settle(&delivery.tag, Settlement::Ack, None);
            } else {
                self.events.emit(LinkEvent::Delivery(delivery));
            }
        }
        self.end_burst();
        let Some(consumer) = self.consumer.as_mut().filter(|it| it.is_live) else { return };
        consumer.take_permits().for_each(|flow| frame::put(&mut self.out, Op::Flow(flow)));
    }

    fn next_due(&self) -> Option<Instant> {
        self.nacks.front().map(|(due, ..)| *due)
    }
}

impl PulsarSession {
    pub fn new(
        rules: Arc<Rules>,
        options: &ConnectOptions,
        max_message_bytes: usize,
        events: Events,
    ) -> Self {
        let (out, producers, requests, sends, nacks, partition_counts, markers) =
            Default::default();
        Self {
            out,
            closed: false,
            events,
            rules,
            name: options.name.clone(),
            itemised: options.itemised,
            acks: Burst::new(),
            max_message_bytes,
            last_id: 0,
            producers,
            consumer: None,
            requests,
            sends,
            nacks,
            parked: None,
            awaited: 0,
            refusal: None,
            partition_counts,
            markers,
        }
    }

    fn carry_out(&mut self, command: Command) {
        if !matches!(command, Command::Settle(_, Settlement::Ack, _)) {
            self.end_burst();
        }
        let outcome = match &command {
            Command::Publish(message, token) => self.publish(message, *token),
            Command::Subscribe(subscription, token) => self.subscribe(subscription, *token),
            Command::Unsubscribe(token) => self.close_consumer(Request::Unsubscribe(*token)),
            Command::Settle(tag, settlement, token) => self.settle(tag, *settlement, *token),
            Command::Close if !(self.sends.is_empty() && self.requests.is_empty()) => {
                Err(NotDone::Later)
            }
            Command::Close => self.close_consumer(Request::Goodbye),
            // Only the I/O has anything to do.
            Command::Stall(..) => Ok(()),
        };
        match outcome {
            Ok(()) => {}
            Err(NotDone::Later) => self.parked = Some(command),
            Err(NotDone::Refused(why)) => self.events.refuse(token_of(&command), why),
        }
    }

    fn put(&mut self, op: Op) {
        frame::put(&mut self.out, op);
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn expect(&mut self, request: Request) -> u64 {
        let id = self.next_id();
        self.awaited += usize::from(!matches!(request, Request::Settle(_)));
        self.requests.insert(id, request);
        id
    }

    /// A broker serves a topic only once it has been looked up. The address in the answer is
    /// never used, so nothing leads round a tap.
    fn after_lookup(&mut self, topic: String, op: Op, op_id: u64) {
        let request_id = self.expect(Request::Lookup(Box::new(op), op_id));
        self.put(Op::Lookup(proto::Lookup { topic, request_id }));
    }

    fn partitions(&mut self, queue: Queue) -> Result<Vec<String>, NotDone> {
        let topic = self.rules.namespace.topic(queue);
        if let Some(&count) = self.partition_counts.get(&topic) {
            return Ok(names::partitions(&topic, count)?);
        }
        let request_id = self.expect(Request::Partitions(topic.clone()));
        self.put(Op::CountPartitions(proto::Lookup { topic, request_id }));
        Err(NotDone::Later)
    }

    fn subscribe(&mut self, subscription: &Subscription, token: Token) -> Result<(), NotDone> {
        match &mut self.consumer {
            Some(consumer) if consumer.is_live => {
                return Err("the link already has a subscription".into());
            }
            Some(consumer) => {
                consumer.is_live = true;
                self.events.emit(LinkEvent::Done(token));
                return Ok(());
            }
            None => {}
        }
        if subscription.selector.is_some() {
            return Err("Pulsar has no selectors".into());
        }
        if subscription.ack != AckMode::Individual {
            return Err("on Pulsar each message is acknowledged by itself".into());
        }
        let (name, queue) = (&subscription.queue, Queue::parse(&subscription.queue)?);
        let topics = self.partitions(queue)?;
        let first_id = self.last_id + 1;
        self.last_id += topics.len() as u64;
        let consumer = Consumer::new(first_id, topics.len(), name.clone(), subscription.window);
        for (consumer_id, topic) in consumer.ids().zip(topics) {
            let request_id = self.expect(Request::Step);
            let subscribe = proto::Subscribe {
                topic: topic.clone(),
                subscription: queue.subscription.into(),
                kind: self.rules.kind(name) as i32,
                consumer_id,
                request_id,
                consumer_name: Some(self.name.clone()),
                ..Default::default()
            };
            self.after_lookup(topic, Op::Subscribe(subscribe), request_id);
        }
        self.consumer = Some(consumer);
        Err(NotDone::Later)
    }

    /// Pulsar's own UNSUBSCRIBE would delete the subscription with its backlog.
    ///
    /// The broker also answers for a consumer that it does not know, so this serves as the goodbye
    /// that the protocol lacks.
    fn close_consumer(&mut self, then: Request) -> Result<(), NotDone> {
        if !self.nacks.is_empty() || self.sends.values().any(|sent| sent.original.is_some()) {
            return Err(NotDone::Later);
        }
        let mut ids = self.consumer.take().map_or(0..0, |consumer| consumer.ids());
        let last = ids.next_back().unwrap_or(0);
        ids.for_each(|id| self.close_partition(id, Request::Step));
        self.close_partition(last, then);
        Ok(())
    }

    fn close_partition(&mut self, id: u64, then: Request) {
        let request_id = self.expect(then);
        self.put(Op::CloseConsumer(proto::Close { id, request_id }));
    }

    /// Tries the parked command again, unless the broker has refused what it needs.
    fn resume(&mut self) {
        if self.awaited > 0 {
            return;
        }
        match (self.parked.take(), self.refusal.take()) {
            (Some(command), None) => self.carry_out(command),
            (Some(command), Some(why)) => {
                // The partitions that accepted it would count as consumers.
                let half_made = self.consumer.take_if(|consumer| !consumer.is_live);
                for id in half_made.iter().flat_map(Consumer::ids) {
                    self.close_partition(id, Request::Step);
                }
                self.events.refuse(token_of(&command), why);
            }
            (None, _) => {}
        }
    }
}

fn token_of(command: &Command) -> Option<Token> {
    match command {
        Command::Publish(_, token) | Command::Settle(_, _, token) => *token,
        Command::Subscribe(_, token) | Command::Unsubscribe(token) => Some(*token),
        Command::Stall(..) | Command::Close => None,
    }
}
