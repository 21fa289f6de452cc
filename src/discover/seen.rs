//! What a worker has been seen to do, at its taps, its stub and its log.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard},
};

use async_trait::async_trait;
use tokio::time::Instant;

use crate::{
    broker::{
        Declaration, Entity, Settlement,
        decoder::{Fact, Headers, Message, Side},
    },
    host::Declared,
    model::forward::exchange_of,
    observe::{Ids, effect_name},
    sync::lock,
    tap::{ConnectionObserver, ObserverFactory, Passage, Turn, TurnFate, TurnObserver},
};

/// Of declarations, subscriptions and effects each. A worker that makes more is in a loop.
const MAX_KEPT: usize = 1000;

/// Something that a worker did with the sample.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// With no exchange, the key is a queue's name.
    Publish { exchange: Option<String>, key: String },
    /// A method and a path at the stub.
    Call(String),
    /// A table of the database.
    Write(String),
    /// A line of its log, with `*` for the id.
    Line(String),
}

/// One life of a worker.
#[derive(Clone, Default)]
pub struct Seen {
    /// The variable by which each connection found the broker. `None` is the scenario's own.
    pub ways_in: BTreeSet<Option<String>>,
    pub declarations: Vec<Declaration>,
    pub subscriptions: Vec<String>,
    /// The broker's last words on something that it would not do.
    pub complaint: Option<String>,
    pub has_clashed: bool,
    /// A queue that held a message before any was published.
    pub occupied: Option<String>,
    /// The queue from which the sample first came.
    pub received_on: Option<String>,
    pub settlement: Option<Settlement>,
    pub effects: Vec<Effect>,
    /// When any of the lists last grew.
    pub changed: Option<Instant>,
}

impl Seen {
    pub fn declaration(&self, entity: &Entity) -> Option<&Declaration> {
        self.declarations.iter().find(|it| it.entity == *entity)
    }

    pub fn queue(&self, name: &str) -> Option<&Declaration> {
        self.declaration(&Entity::Queue(name.to_owned()))
    }

    /// The queues that it reads and that outlast it. The others carry replies and control messages.
    pub fn lasting_subscriptions(&self) -> impl Iterator<Item = &String> {
        self.subscriptions.iter().filter(|name| self.queue(name).is_none_or(|it| !it.is_temporary))
    }

    /// Whether the sample has had an effect outside its log.
    pub fn has_worked(&self) -> bool {
        self.effects.iter().any(|it| !matches!(it, Effect::Line(_)))
    }

    fn add<T: PartialEq>(&mut self, list: fn(&mut Self) -> &mut Vec<T>, item: T) {
        if list(self).len() < MAX_KEPT && !list(self).contains(&item) {
            list(self).push(item);
            self.changed = Some(Instant::now());
        }
    }
}

/// What the watchers of all the workers share.
pub struct Shared {
    pub ids: Ids,
    pub declared: Declared,
    /// Neither the sample nor anything of a worker's has been published, so any delivery is a stranger's.
    pub is_pristine: Mutex<bool>,
}

/// Takes note of one worker.
#[derive(Clone)]
pub struct Watcher {
    pub shared: Arc<Shared>,
    pub seen: Arc<Mutex<Seen>>,
    /// The variable that alone leads to the tap that this one watches.
    pub variable: Option<String>,
}

impl Watcher {
    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        lock(&self.seen)
    }

    fn is_sample(&self, text: &[u8]) -> bool {
        !self.shared.ids.find(text).is_empty()
    }

    fn did(&self, effect: Effect) {
        let mut seen = self.seen();
        if seen.received_on.is_some() {
            seen.add(|it| &mut it.effects, effect);
        }
    }

    /// `text` is all of the request.
    pub fn called(&self, method: &str, path: &str, text: &[u8]) {
        if self.is_sample(text) {
            self.did(Effect::Call(effect_name(&format!(
                "{method} {}",
                self.shared.ids.blank(path)
            ))));
        }
    }

    pub fn logged(&self, lines: &[u8]) {
        for line in lines.split(|byte| *byte == b'\n').filter(|line| self.is_sample(line)) {
            let line = String::from_utf8_lossy(line).replace('*', " ");
            self.did(Effect::Line(self.shared.ids.blank(line.trim())));
        }
    }
}

#[async_trait]
impl TurnObserver for Watcher {
    async fn before(&self, turn: Turn<'_>) -> TurnFate {
        let verbs = ["INSERT INTO ", "MERGE INTO ", "UPDATE "];
        if let Some(table) = verbs.iter().find_map(|verb| turn.label.strip_prefix(verb)) {
            self.did(Effect::Write(table.to_owned()));
        }
        TurnFate::Pass(0)
    }

    async fn after(&self, _: u64) -> bool {
        true
    }
}

impl ObserverFactory for Watcher {
    fn connected(&self) -> Option<Box<dyn ConnectionObserver>> {
        self.seen().ways_in.insert(self.variable.clone());
        Some(Box::new(Connection { watcher: self.clone(), queues: Vec::new(), sample: None }))
    }

    fn failed(&self, why: &str) {
        self.seen().complaint = Some(why.to_owned());
    }
}

/// One of the worker's connections to the broker.
struct Connection {
    watcher: Watcher,
    /// By subscription.
    queues: Vec<(u64, String)>,
    /// The sample's first delivery.
    sample: Option<u64>,
}

impl Connection {
    /// The error keeps a stranger's message from the worker.
    fn see(&mut self, fact: &Fact) -> Result<(), String> {
        let watcher = &self.watcher;
        match fact {
            Fact::Declared(declaration) => {
                watcher.seen().add(|it| &mut it.declarations, (**declaration).clone());
                if let Err(why) = watcher.shared.declared.note(&declaration.entity) {
                    watcher.failed(&format!("{why:#}"));
                }
            }
            Fact::Subscribed { subscription, queue, .. } => {
                self.queues.push((*subscription, queue.clone()));
                watcher.seen().add(|it| &mut it.subscriptions, queue.clone());
            }
            Fact::Delivered { subscription, delivery, message, auto, .. } => {
                return self.delivered(*subscription, *delivery, message, *auto);
            }
            Fact::Settled { delivery, how, .. } if self.sample == Some(*delivery) => {
                let mut seen = watcher.seen();
                (seen.settlement, seen.changed) = (Some(*how), Some(Instant::now()));
            }
            Fact::Published { queue, message, .. } => {
                *lock(&watcher.shared.is_pristine) = false;
                if watcher.is_sample(&message.body) {
                    let (exchange, key) = exchange_of(queue).unzip();
                    let key = watcher.shared.ids.blank(key.unwrap_or(queue));
                    watcher.did(Effect::Publish { exchange, key });
                }
            }
            Fact::Clash(words) => {
                watcher.failed(words);
                watcher.seen().has_clashed = true;
            }
            Fact::Complaint(words) | Fact::HungUp(words) => watcher.failed(words),
            _ => {}
        }
        Ok(())
    }

    fn delivered(
        &mut self,
        subscription: u64,
        delivery: u64,
        message: &Message,
        auto: bool,
    ) -> Result<(), String> {
        let Some((_, queue)) = self.queues.iter().find(|it| it.0 == subscription) else {
            return Ok(());
        };
        let mut seen = self.watcher.seen();
        if *lock(&self.watcher.shared.is_pristine)
            && seen.lasting_subscriptions().any(|it| it == queue)
        {
            seen.occupied = Some(queue.clone());
            return Err(format!("the queue {queue} holds messages"));
        }
        let mut texts = message.headers.iter().map(|it| it.1.as_bytes()).chain([&*message.body]);
        if seen.received_on.is_none() && texts.any(|text| self.watcher.is_sample(text)) {
            (seen.received_on, seen.changed) = (Some(queue.clone()), Some(Instant::now()));
            (seen.settlement, self.sample) = (auto.then_some(Settlement::Ack), Some(delivery));
        }
        Ok(())
    }
}

impl ConnectionObserver for Connection {
    fn judge(&mut self, _: Side, _: &[Fact]) -> Passage {
        Passage::Pass
    }

    fn sent(&mut self, facts: Vec<Fact>) -> Vec<Headers> {
        // Only a delivery is ever refused.
        facts.iter().for_each(|fact| drop(self.see(fact)));
        Vec::new()
    }

    fn received(&mut self, facts: &[Fact]) -> Result<(), String> {
        facts.iter().try_for_each(|fact| self.see(fact))
    }

    fn hung_up(&mut self) {}
}
