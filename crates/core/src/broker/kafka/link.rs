//! A link: one client's connections, its publisher and its consumer. It ends when any one does.

use std::{
    collections::HashMap,
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{FutureExt, Stream, StreamExt, future::BoxFuture};
use tokio::{
    sync::mpsc::{self, UnboundedReceiver, UnboundedSender},
    time::sleep_until,
};

use super::{
    codec::Answer,
    consumer::{self, Order},
    groups::Departed,
    names::{Kind, Queue},
    nodes::Nodes,
    publisher::{self, Publish},
};
use crate::{
    broker::{
        BrokerError::Unreachable,
        Command, ConnectOptions, Link, LinkEvent,
        pump::{self, Events},
    },
    sync::lock,
};

/// What the broker leaves its clients to remember.
#[derive(Default)]
pub struct DriverMemory {
    pub departed: Departed,
    pub kinds: Mutex<HashMap<Queue, Kind>>,
}

impl DriverMemory {
    pub fn kind(&self, queue: &Queue) -> Kind {
        lock(&self.kinds).get(queue).copied().unwrap_or_default()
    }
}

/// What the parts of one link share.
#[derive(Clone)]
pub struct LinkContext {
    pub nodes: Arc<Nodes>,
    pub memory: Arc<DriverMemory>,
    pub events: Events,
    pub heartbeat: Duration,
    pub itemised: bool,
}

type Part = BoxFuture<'static, Answer<()>>;

/// The parts are polled here and not spawned, so that a stall stops them all.
struct Parts {
    nodes: Arc<Nodes>,
    publisher: Part,
    consumer: Option<Part>,
}

pub fn open(nodes: Nodes, memory: Arc<DriverMemory>, options: &ConnectOptions) -> Link {
    let ConnectOptions { heartbeat, itemised, .. } = *options;
    pump::spawn(nodes.server.clone(), move |commands, events| async move {
        let context = LinkContext { nodes: Arc::new(nodes), memory, events, heartbeat, itemised };
        run(context, commands).await.map_err(|why| why.to_string())
    })
}

async fn run(context: LinkContext, mut commands: UnboundedReceiver<Command>) -> Answer<()> {
    let (events, (publishes, queue)) = (&context.events, mpsc::unbounded_channel());
    let publisher = publisher::run(context.clone(), queue).boxed();
    let mut parts = Parts { nodes: context.nodes.clone(), publisher, consumer: None };
    let mut orders: Option<UnboundedSender<Order>> = None;
    loop {
        let command = match commands.try_recv() {
            Ok(command) => Some(command),
            Err(_) => tokio::select! {
                biased;
                ended = parts.advance() => {
                    ended?;
                    continue;
                }
                command = commands.recv() => command,
            },
        };
        match command.ok_or_else(|| Unreachable("the link was dropped".into()))? {
            Command::Publish(message, token) => drop(publishes.send(Publish::of(message, token))),
            Command::Subscribe(_, token) if parts.consumer.is_some() => {
                events.refuse(Some(token), "the link has a subscription already".into());
            }
            Command::Subscribe(wanted, token) => {
                let (sender, queue) = mpsc::unbounded_channel();
                let consumer =
                    consumer::run(context.clone(), (wanted, token), publishes.clone(), queue);
                (orders, parts.consumer) = (Some(sender), Some(consumer.boxed()));
            }
            Command::Settle(tag, how, token) => {
                if orders.as_ref().is_none_or(|it| it.send(Order::Settle(tag, how, token)).is_err())
                {
                    events.refuse(token, "the link has no subscription".into());
                }
            }
            Command::Unsubscribe(token) => {
                orders = None;
                parts.consumer_left().await?;
                events.emit(LinkEvent::Done(token));
            }
            Command::Stall(end, lifted) => {
                let _ = orders.as_ref().map(|it| it.send(Order::Flush));
                tokio::task::unconstrained(parts.advance()).now_or_never().transpose()?;
                lifted.run_until_cancelled(sleep_until(end)).await;
            }
            Command::Close => {
                drop(orders);
                parts.consumer_left().await?;
                drop(publishes);
                return parts.publisher.await;
            }
        }
    }
}

impl Parts {
    /// Returns once the consumer has ended, or something has failed. Safe to cancel.
    async fn advance(&mut self) -> Answer<()> {
        let consumer = async {
            match &mut self.consumer {
                Some(consumer) => consumer.await,
                None => pending().await,
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = &mut self.publisher => outcome,
            outcome = consumer => outcome,
            why = self.nodes.broken() => Err(Unreachable(why)),
        };
        self.consumer = None;
        outcome
    }

    async fn consumer_left(&mut self) -> Answer<()> {
        if self.consumer.is_some() { self.advance().await } else { Ok(()) }
    }
}

/// The next of these answers, if it is here already.
pub fn arrived<S: Stream + Unpin>(answers: &mut S) -> Option<S::Item> {
    // A set of futures may yield, and ask to be polled again, before it has tried them all.
    (0..3).find_map(|_| tokio::task::unconstrained(answers.next()).now_or_never())?
}
