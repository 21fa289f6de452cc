//! Joins a replica's tap to its observer.

use std::sync::Arc;

use anyhow::anyhow;
use tokio::time::Instant;

use super::replica::{Lifecycle, ReplicaState};
use crate::{
    broker::decoder::{Fact, Headers, Side},
    model::event::{Client, Event, LinkId},
    observe::{Ending, Fate, HoldGuard, Notice, Stop},
    scenario::spec::Declarer,
    tap::{ConnectionObserver, ObserverFactory, Passage},
};

/// A replica, as its tap knows it.
pub struct Tapped(pub Arc<ReplicaState>);

impl ObserverFactory for Tapped {
    fn connected(&self) -> Option<Box<dyn ConnectionObserver>> {
        let replica = self.0.clone();
        if matches!(replica.lifecycle(), Lifecycle::Down | Lifecycle::Exited) {
            return None;
        }
        replica.state().has_connected = true;
        let link = replica.observer().connected();
        Some(Box::new(Connection {
            replica,
            link,
            held: None,
            waiting: [None, None],
            ending: Ending::Cut,
        }))
    }

    fn handshake_failed(&self, why: &str) {
        self.0.state().handshake_error = Some(why.to_owned());
    }

    fn failed(&self, why: &str) {
        let (replica, recorder) = (&self.0, &self.0.external.recorder);
        let known = recorder.read(|ledger| {
            ledger.registry.last_errors.get(&replica.client).is_some_and(|it| it == why)
        });
        if !known && replica.lifecycle() == Lifecycle::Running {
            recorder
                .record(Event::ConnectFailed { client: replica.client, reason: why.to_owned() });
        }
    }
}

/// One of the replica's connections.
struct Connection {
    replica: Arc<ReplicaState>,
    link: LinkId,
    held: Option<HoldGuard>,
    /// The client's frame that waits, and the broker's, each with the probe's stop if it has one.
    waiting: [Option<Option<Stop>>; 2],
    ending: Ending,
}

impl ConnectionObserver for Connection {
    fn judge(&mut self, from: Side, facts: &[Fact]) -> Passage {
        let Self { replica, link, .. } = self;
        if replica.awaits_exchange(facts) {
            return Passage::Hold;
        }
        let (waiting, held) =
            (&mut self.waiting[usize::from(from == Side::Broker)], &mut self.held);
        // The probe is shown each frame once, though one that waits is asked about again.
        let stop = match (waiting.take(), from) {
            (Some(stop), _) => stop,
            (None, Side::Broker) => replica.observer().after_frame(*link, facts),
            (None, Side::Client) => {
                let fate = replica.observer().before_frame(*link, facts);
                match fate {
                    Some((Fate::Fail(_), named)) => {
                        replica.external.fail(&named);
                        return Passage::Refuse;
                    }
                    Some((Fate::Go(_, stop), _)) => stop,
                    None => None,
                }
            }
        };
        let stop = stop.filter(|it| !it.is_over());
        if from == Side::Client {
            *held = None;
            *held = match stop {
                Some(_) => replica.observer().hold.guard(true),
                None => {
                    replica.hold(|observer, is_dying| observer.holds_frame(*link, facts, is_dying))
                }
            };
        }
        if stop.is_none() && (from == Side::Broker || held.is_none()) {
            return Passage::Pass;
        }
        *waiting = Some(stop);
        Passage::Hold
    }

    fn sent(&mut self, facts: Vec<Fact>) -> Vec<Headers> {
        let labels = facts.iter().filter_map(|fact| match self.see(fact) {
            Some(Notice::Label(headers)) => Some(headers),
            _ => None,
        });
        let labels = Vec::from_iter(labels);
        if labels.iter().all(Vec::is_empty) { Vec::new() } else { labels }
    }

    fn received(&mut self, facts: &[Fact]) -> Result<(), String> {
        self.replica.state().was_answered = true;
        for fact in facts {
            match fact {
                Fact::Complaint(words) | Fact::HungUp(words) => {
                    self.replica.state().complaint = Some(words.clone());
                }
                Fact::Clash(words) => self.clashed(words),
                _ => {}
            }
            match self.see(fact) {
                Some(Notice::Foreign) => {
                    let remedy = "use a queue that nothing else publishes to";
                    return Err(self.keep_back("a message that is not this run's", remedy));
                }
                Some(Notice::Misplaced(from)) => {
                    let from = &self.replica.external.plan.info.routes[from].name;
                    let what = format!("a message of route {from}");
                    return Err(self.keep_back(&what, "if that is meant, chain them with `feeds`"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// What follows from the reset would be the tap's doing, and not the worker's.
    fn unreadable(&mut self, from: Side, why: &str) {
        let (way, name) = (if from == Side::Client { "from" } else { "to" }, self.replica.name());
        let why = anyhow!("the tap cannot read a frame {way} {name}: {why}");
        self.replica.external.recorder.abort(why);
    }

    fn hung_up(&mut self) {
        self.ending = Ending::Natural;
    }
}

impl Connection {
    fn see(&self, fact: &Fact) -> Option<Notice> {
        if let Fact::Heartbeat(interval) = fact {
            self.replica.state().heartbeat = *interval;
        }
        if let Fact::Declared(declaration) = fact
            && let Err(why) = self.replica.external.declared.note(&declaration.entity)
        {
            self.replica.external.recorder.abort(why);
        }
        let notice = self.replica.observer().see(self.link, fact)?;
        if let Notice::Unidentified { ids, is_on_route } = notice {
            self.replica.published_unidentified(ids, is_on_route);
        }
        let mut state = self.replica.state();
        match &notice {
            Notice::Settled => state.last_ack = Some(Instant::now()),
            Notice::AutoAcked => {
                (state.last_ack, state.acks_automatically) = (Some(Instant::now()), true)
            }
            Notice::OtherQueue(queue) => state.other_queue = Some(queue.clone()),
            Notice::Label(_)
            | Notice::Unidentified { .. }
            | Notice::Foreign
            | Notice::Misplaced(_) => {}
        }
        Some(notice)
    }

    /// The worker would ack it, and each further delivery would use up one of its attempts.
    fn keep_back(&self, what: &str, remedy: &str) -> String {
        let external = &self.replica.external;
        self.replica.state().lifecycle = Lifecycle::Leaving { deadline: Instant::now() };
        let why = format!("{what} arrived on {}, and was kept from the worker", external.input);
        external.recorder.abort(anyhow!("{why}; {remedy}"));
        why
    }

    fn clashed(&self, words: &str) {
        let remedy = match self.replica.external.spec.declare {
            _ if self.replica.client == Client::Producer => {
                "\nTo leave the queue to the producer, set `declare: producer` under `producer`."
            }
            Declarer::Harness => {
                "\nTo leave the queues to the worker, set `declare: worker` under its `worker` \
                 (for worker-gate: --set GATE_DECLARE=worker)."
            }
            Declarer::Worker => "",
        };
        let name = self.replica.name();
        let why =
            anyhow!("{name} declared a queue that exists with other arguments: {words}{remedy}");
        self.replica.external.recorder.abort(why);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let ending = if self.replica.state().dismissed { Ending::Dismissed } else { self.ending };
        self.replica.observer().disconnected(self.link, ending);
    }
}
