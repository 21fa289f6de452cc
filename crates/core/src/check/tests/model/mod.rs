//! A small broker and its workers under seeded faults. The model knows the truth, and the ledger
//! sees only the events.

mod broker;
mod worker;

use std::{collections::BTreeSet, sync::Mutex};

use fastrand::Rng;

use self::{broker::Broker, worker::Worker};
use crate::{
    check::story::{self, Story},
    ledger::EventSink,
    model::{
        event::{Client, Event},
        identity::MessageId,
        metric::Metric::{self, *},
    },
};

const SEEDS: u64 = 150;
const PARENTS: u32 = 24;
const TICK: &str = "+20ms";
const SECOND: u32 = 50;

/// How the broker proves acks, and takes deliveries back.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Durable,
    Silent,
    Lagging,
    Timer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Defect {
    WorksTwice,
    AcksFirst,
    SkipsWork,
    DiscardsAcks,
    NacksDoneWork,
    BrokerDropsRetries,
    BrokerForgetsAcks,
}

/// What the broker and the workers share.
struct World {
    story: Mutex<Story>,
    rng: Rng,
    tick: u32,
    kind: Kind,
    transacts: bool,
    defect: Option<Defect>,
    /// The messages that the defect has struck, once each.
    struck: BTreeSet<MessageId>,
    executed: BTreeSet<MessageId>,
    /// When the latest fault ends.
    troubled_until: Option<u32>,
}

impl World {
    fn tell(&self, script: &str) {
        self.story.lock().unwrap().tell(script);
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn strikes(&mut self, defect: Defect, message: MessageId) -> bool {
        self.defect == Some(defect) && self.chance(25) && self.struck.insert(message)
    }

    /// Whether every fault is so long over that it can excuse nothing new.
    fn is_calm(&self) -> bool {
        self.troubled_until.is_none_or(|end| self.tick > end + 6 * SECOND)
    }
}

struct Run {
    world: World,
    broker: Broker,
    workers: Vec<Worker>,
}

impl Run {
    fn new(seed: u64, defect: Option<Defect>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let kind = [Kind::Durable, Kind::Silent, Kind::Lagging, Kind::Timer][rng.usize(..4)];
        let replicas = rng.u32(1..=3);
        let info = if rng.bool() { story::fanout(PARENTS, 2) } else { story::sink(PARENTS) };
        let routes = info.routes.len();
        let acks = match kind {
            Kind::Durable => "durable_acks",
            Kind::Silent => "ack_lag 1s",
            Kind::Lagging | Kind::Timer => "ack_lag 1s receipts",
        };
        let story = story::begin(info.replicas(replicas), &format!("{acks}; start idle"));
        let lineage = story.ledger().lineage.clone();
        let mut world = World {
            story: Mutex::new(story),
            tick: 0,
            kind,
            transacts: kind != Kind::Timer && rng.bool(),
            defect,
            struck: BTreeSet::new(),
            executed: BTreeSet::new(),
            troubled_until: None,
            rng,
        };
        let clients =
            (0..routes).flat_map(|route| (1..=replicas).map(move |replica| (route, replica)));
        let workers = clients
            .map(|(route, replica)| Worker::new(route, replica, lineage.clone(), &mut world));
        let workers = workers.collect();
        Self { world, broker: Broker::new(lineage), workers }
    }

    fn step(&mut self, broker_runs: bool) {
        self.world.tick += 1;
        self.world.tell(TICK);
        if broker_runs {
            self.broker.step(&mut self.world, &mut self.workers);
        }
        self.workers.iter_mut().for_each(|worker| worker.step(&mut self.world, broker_runs));
    }

    fn pass(&mut self, ticks: u32, broker_runs: bool) {
        (0..ticks).for_each(|_| self.step(broker_runs));
    }

    /// The broker may notice before the worker does.
    fn cut(&mut self, index: usize, notices_after: u32) {
        self.broker.disconnect(&self.world, &mut self.workers[index]);
        if self.workers[index].wire.is_some() {
            self.pass(notices_after, true);
        }
        self.workers[index].lose_connection(&self.world);
    }

    fn fault(&mut self) {
        let index = self.world.rng.usize(..self.workers.len());
        let Client::Worker { route, replica } = self.workers[index].client else { unreachable!() };
        let name = self.world.story.lock().unwrap().ledger().info.routes[route].name.clone();
        let lasts = self.world.rng.u32(1..4 * SECOND);
        self.world.troubled_until = Some(u32::MAX / 2);
        match self.world.rng.u8(..5) {
            0 => {
                self.world.tell(&format!("fault severs {name}#{replica} timed"));
                self.cut(index, lasts % 2 * lasts);
            }
            1 => {
                self.world.tell(&format!("fault severs {name}#{replica} timed kills"));
                self.cut(index, 0);
                self.workers[index].restart(&self.world);
            }
            2 => {
                self.world.tell("fault may_sever broker timed");
                self.pass(lasts, false);
                self.world.tell("undo");
                if self.world.rng.bool() {
                    self.cut(index, lasts % 9);
                }
                return self.world.troubled_until = Some(self.world.tick);
            }
            3 => {
                self.world.tell("fault severs broker timed kills");
                (0..self.workers.len()).for_each(|index| self.cut(index, 0));
                self.broker.forget_unstored_acks(&self.world);
                self.pass(lasts, false);
            }
            _ => {
                self.world.tell("fault failover broker timed");
                self.pass(lasts % 20, true);
                self.broker.fail_over(&self.world);
            }
        }
        self.world.tell("undo");
        self.world.troubled_until = Some(self.world.tick);
    }

    fn publish(&mut self, message: MessageId) {
        // Now and then the answer is lost, and the copy is stored or not.
        while self.world.chance(5) {
            let sending = self.world.story.published(message, 0, 0);
            self.world.story.record(Event::Unknown(sending));
            if self.world.rng.bool() {
                self.broker.store(sending.stamp);
            }
        }
        let sending = self.world.story.published(message, 0, 0);
        self.broker.store(sending.stamp);
        self.world.story.record(Event::Accepted(sending));
    }

    fn finish(mut self) -> (World, Story) {
        for message in 0..PARENTS {
            self.publish(message);
            let pause = self.world.rng.u32(..3) + u32::from(self.world.chance(4)) * 7 * SECOND;
            self.pass(pause, true);
            if self.world.chance(15) {
                self.fault();
            }
        }
        while !(self.broker.is_empty() && self.workers.iter().all(Worker::is_idle)) {
            self.step(true);
            // A window that is full of discarded acks opens only to a new connection.
            if self.world.tick.is_multiple_of(SECOND)
                && self.world.defect == Some(Defect::DiscardsAcks)
                && self.workers.iter().all(Worker::is_idle)
            {
                (0..self.workers.len()).for_each(|index| self.cut(index, 0));
            }
            assert!(self.world.tick < 1000 * SECOND, "the model is stuck");
        }
        self.world.tell("drain");
        self.broker.audit(&mut self.world);
        self.world.tell("audit");
        let empty = Mutex::new(story::begin(story::sink(1), ""));
        let story = std::mem::replace(&mut self.world.story, empty).into_inner().unwrap();
        assert_eq!(story.judge.damage, None);
        (self.world, story)
    }
}

fn count(story: &Story, metric: Metric) -> usize {
    story.metrics().get(metric).unwrap() as usize
}

#[test]
fn correct_workers_pass_whatever_the_faults() {
    let mut seen = [0; 4];
    for seed in 0..SEEDS * 4 {
        let (world, story) = Run::new(seed, None).finish();
        let bad = [Lost, Abandoned, SettlementsLost, UnexcusedDeliveries, UnexcusedExecutions];
        let context = (world.kind, world.transacts, &story.phase().samples);
        assert_eq!(bad.map(|metric| count(&story, metric)), [0; 5], "seed {seed}: {context:?}");
        assert_eq!(count(&story, Settled), world.executed.len(), "seed {seed}");
        let provoked = [ExcusedDeliveries, ExcusedExecutions, SettlementsInterrupted, Duplicates];
        seen.iter_mut().zip(provoked).for_each(|(sum, metric)| *sum += count(&story, metric));
    }
    assert!(seen.iter().all(|&sum| sum > 500), "the faults hit too little: {seen:?}");
}

#[test]
fn each_defect_that_did_harm_is_counted_exactly() {
    for (defect, metric) in [
        (Defect::WorksTwice, UnexcusedExecutions),
        (Defect::AcksFirst, Lost),
        (Defect::SkipsWork, Lost),
        (Defect::DiscardsAcks, SettlementsLost),
        (Defect::NacksDoneWork, UnexcusedDeliveries),
        (Defect::BrokerDropsRetries, Lost),
        (Defect::BrokerForgetsAcks, SettlementsLost),
    ] {
        let mut harmful = 0;
        for seed in 0..SEEDS {
            let (world, story) = Run::new(seed, Some(defect)).finish();
            let lineage = &story.ledger().lineage;
            let harmed = match defect {
                // A redelivery can make up for either.
                Defect::AcksFirst | Defect::SkipsWork => {
                    (0..lineage.total()).filter(|id| !world.executed.contains(id)).collect()
                }
                _ => world.struck,
            };
            assert_eq!(
                count(&story, metric),
                harmed.len(),
                "{defect:?}, seed {seed}, {:?}",
                world.kind
            );
            let mut named = story.phase().samples.get(&metric).into_iter().flatten();
            assert!(named.all(|name| harmed.contains(&lineage.find(name).unwrap())), "seed {seed}");
            harmful += u64::from(!harmed.is_empty());
        }
        assert!(harmful >= SEEDS / 10, "{defect:?} did harm only {harmful} times");
    }
}
