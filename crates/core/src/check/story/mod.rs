//! A notation for small histories, so that a test reads as what happened.
//!
//! Statements end with `;`. `+2s` lets time pass, and nothing else does. A message is written as
//! `w1`, `w1/c2` or the range `w1..3`; a `'` after it means the next copy, and `@0` names the
//! subscription, which is otherwise the newest on its route. A statement that starts with `{` is
//! an event as the history stores it. `call` and `mail` are evidence of two effects, and after them
//! `@0` names the process.

mod forwards;
mod plans;

use std::sync::{Arc, Mutex};

pub use plans::{fanout, sink};

use super::{Finding, Judge, evaluate};
use crate::{
    ledger::{EventSink, Ledger, PhaseSummary},
    model::{
        check::{Bound, Check, Comparison, Limit},
        envelope::Stamp,
        event::{
            AuditEnd, Client, ConsumerId, Delivery, DrainEnd, Event, FaultInfo, Lease, LinkEnd,
            LinkId, Record, Release, RunEnd, Scope, Sending,
        },
        gate::Placement,
        identity::RouteId,
        metric::{Metric, Metrics},
        policy::{Attempts, DeadLetter, Policy},
        run::RunInfo,
    },
};

pub struct Story {
    pub judge: Judge,
    pub records: Vec<Record>,
    pub now_us: u64,
    lag_us: u64,
}

/// A whole run: it opens a phase and connects the producer, and after the script it drains and
/// audits unless the script did.
pub fn run(info: RunInfo, script: &str) -> Story {
    let mut story = begin(info, script);
    if story.ledger().phase.ending.is_none() && story.ledger().phase.is_open {
        story.tell("drain");
    }
    if story.ledger().phase.is_open {
        story.tell("audit");
    }
    story.record(Event::StepEnded);
    story.record(Event::Ended(RunEnd::Completed));
    assert_eq!(story.judge.damage, None, "{script}");
    story
}

/// A run that is still going after the script.
pub fn begin(info: RunInfo, script: &str) -> Story {
    let judge = Judge::new(Arc::new(info)).unwrap();
    let mut story = Story { judge, records: Vec::new(), now_us: 0, lag_us: 0 };
    story.record(Event::StepStarted);
    story.tell("open; connect producer").tell(script);
    story
}

fn micros(text: &str) -> u64 {
    let (number, scale) = match text.strip_suffix("ms") {
        Some(number) => (number, 1e3),
        None => (text.strip_suffix('s').expect(text), 1e6),
    };
    (number.parse::<f64>().expect(text) * scale).round() as u64
}

impl Story {
    pub fn ledger(&self) -> &Ledger {
        &self.judge.ledger
    }

    pub fn phase(&self) -> &PhaseSummary {
        self.ledger().closed.last().expect("a closed phase")
    }

    pub fn metrics(&self) -> &Metrics {
        &self.phase().metrics
    }

    pub fn check(&self, check: Check) -> Finding {
        evaluate(&check, self.ledger())
    }

    pub fn bound(&self, metric: Metric, comparison: Comparison, limit: Limit) -> Finding {
        self.check(Check::Bound(Bound { metric, comparison, limit }))
    }

    /// The latest thing that the run found by itself under this key.
    pub fn finding(&self, key: &str) -> &Finding {
        self.judge.steps[0].findings.iter().rfind(|finding| finding.check == key).expect(key)
    }

    pub fn record(&mut self, event: Event) {
        let record = Record(self.now_us, event);
        self.judge.apply(&record);
        self.records.push(record);
    }

    pub fn tell(&mut self, script: &str) -> &mut Self {
        for statement in script.split(';').map(str::trim).filter(|text| !text.is_empty()) {
            let words = Vec::from_iter(statement.split_whitespace());
            if let Some(span) = statement.strip_prefix('+') {
                self.now_us += micros(span);
            } else if statement.starts_with('{') {
                self.record(serde_json::from_str(statement).expect(statement));
            } else if forwards::VERBS.contains(&words[0]) {
                self.on_forward(words[0], &words[1..]);
            } else if words.get(1).is_some_and(|word| word.starts_with('w') && *word != "workers") {
                words[1..].iter().for_each(|messages| self.on_messages(words[0], messages));
            } else {
                self.on_run(words[0], &words[1..]);
            }
        }
        self
    }

    fn on_messages(&mut self, verb: &str, messages: &str) {
        let (messages, consumer) = messages.split_once('@').unwrap_or((messages, ""));
        let consumer = consumer.parse().ok();
        let names = messages.trim_end_matches('\'');
        let copy = (messages.len() - names.len()) as u32;
        let (first, last) = names.split_once("..").unwrap_or((names, ""));
        let last = match last {
            "" => first.to_owned(),
            number => format!("{}{number}", first.trim_end_matches(|c: char| c.is_ascii_digit())),
        };
        let [first, last] =
            [first, &last].map(|name| self.ledger().lineage.find(name).expect(name));
        for message in first..=last {
            let verbs: &[&str] = match verb {
                "send" => &["publish", "accept"],
                "work" => &["deliver", "execute", "ack"],
                "retry" => &["republish", "reaccept"],
                _ => &[verb],
            };
            for verb in verbs {
                self.record(self.message_event(verb, Stamp { message, copy }, consumer));
            }
        }
    }

    fn message_event(&self, verb: &str, stamp: Stamp, consumer: Option<ConsumerId>) -> Event {
        let (lineage, consumers) = (&self.ledger().lineage, &self.ledger().registry.consumers);
        let newest = |id| consumers.iter().rposition(|s| s.route == lineage.route(id)).expect(verb);
        let delivery = || Delivery {
            stamp,
            consumer: consumer.unwrap_or_else(|| newest(stamp.message) as u32),
        };
        let sending = || match lineage.parent(stamp.message) {
            Some(parent) => Sending { stamp, link: consumers[newest(parent)].link },
            None => Sending { stamp, link: self.link(Client::Producer) },
        };
        let retry = || Sending { stamp, link: consumers[delivery().consumer as usize].link };
        match verb {
            "submit" => Event::Submitted(stamp.message, 0),
            "promise" => Event::Promised(stamp.message),
            "decline" => Event::Unpromised(stamp.message, "it answered 503".into()),
            "publish" => Event::Published(sending(), self.lag_us),
            "republish" => Event::Published(retry(), 0),
            "reaccept" => Event::Accepted(retry()),
            "reassume" => Event::Assumed(retry()),
            "accept" => Event::Accepted(sending()),
            "assume" => Event::Assumed(sending()),
            "refuse" => Event::Refused(sending(), "queue is full".into()),
            "unknown" => Event::Unknown(sending()),
            "deliver" => Event::Delivered(delivery()),
            "corrupt" => Event::Corrupt(delivery()),
            "execute" => Event::Executed(delivery()),
            "fail" => Event::Failed(delivery()),
            "extend" => Event::Extended(delivery()),
            "expire" => Event::Released(delivery(), Release::Timer),
            "claim" => Event::Released(delivery(), Release::Claim),
            "revoke" => Event::Released(delivery(), Release::Rebalance),
            "rollback" => Event::RolledBack(sending()),
            "doubt" => {
                Event::ResultInDoubt(stamp.message, consumers[delivery().consumer as usize].link)
            }
            "call" | "mail" => {
                let latest = self.ledger().registry.processes.len().checked_sub(1);
                Event::Evidence(
                    stamp.message,
                    u32::from(verb == "mail"),
                    consumer.or(latest.map(|it| it as u32)),
                )
            }
            "imply" => Event::AckImplied(delivery()),
            "skip" => Event::Skipped(delivery()),
            "ack" => Event::Acked(delivery()),
            "discard" => Event::AckDiscarded(delivery()),
            "stale" => Event::AckStale(delivery()),
            "receipt" => Event::AckReceipted(delivery()),
            "deny" => Event::AckRefused(delivery(), "unknown ack".into()),
            "return" => Event::Returned(delivery()),
            "suppress" => Event::Suppressed(delivery()),
            "reject" => Event::Rejected(delivery()),
            "found" => Event::Found(stamp.message, stamp.copy),
            "dead" => Event::FoundDead(stamp.message, stamp.copy, Box::default()),
            _ => panic!("no such verb: {verb}"),
        }
    }

    fn route(&self, name: &str) -> RouteId {
        self.ledger().info.routes.iter().position(|route| route.name == name).expect(name)
    }

    /// `producer`, `sink#2`, or `sink` for its first replica.
    fn client(&self, name: &str) -> Client {
        match name.split_once('#').unwrap_or((name, "1")) {
            ("producer", _) => Client::Producer,
            (route, replica) => {
                Client::Worker { route: self.route(route), replica: replica.parse().unwrap() }
            }
        }
    }

    fn link(&self, client: Client) -> LinkId {
        self.ledger().registry.links.iter().rposition(|link| link.client == client).unwrap() as u32
    }

    fn on_run(&mut self, verb: &str, words: &[&str]) {
        let rest = words.join(" ");
        let event = match verb {
            "join" | "fault" => return self.abbreviation(verb, words),
            "start" => return self.start(&rest),
            "drain" => return self.drain(DrainEnd::Complete),
            "stall" => return self.drain(DrainEnd::Stalled),
            "until" => return self.drain(DrainEnd::Until),
            "policy" => return self.policy(words[0], micros(words[1]) / 1000, None),
            "ack_buffer" => return self.policy("unlimited", 0, rest.parse().ok()),
            "evicts" => {
                let policy = Box::new(Policy { evicts: Some(rest), ..Policy::default() });
                Event::PolicyRead { route: 0, policy }
            }
            "lag" => return self.lag_us = micros(&rest),
            "open" => Event::PhaseOpened,
            "give_up" => Event::ProducerStalled,
            "audit" => Event::PhaseClosed(Box::new(AuditEnd {
                unfinished: (rest == "unfinished").then(|| "no marker came back".to_owned()),
                read_dead_letters: rest.is_empty(),
            })),
            "durable_acks" | "ack_lag" => {
                let mut broker = Box::new(self.ledger().broker.clone());
                broker.durable_acks = words.is_empty();
                broker.ack_receipts = words.is_empty() || words.contains(&"receipts");
                broker.ack_lag_ms = words.first().map_or(0, |span| micros(span) / 1000);
                Event::BrokerReady(broker)
            }
            "pause" | "resume" => {
                Event::RoutePaused { route: self.route(&rest), paused: verb == "pause" }
            }
            "foreign" => Event::Foreign { route: self.route(&rest) },
            "arm" | "fire" | "land" | "undo" => self.fault_event(verb, words),
            _ => self.client_event(verb, words),
        };
        self.record(event);
    }

    fn abbreviation(&mut self, verb: &str, words: &[&str]) {
        let rest = words.join(" ");
        self.tell(&match verb {
            "join" => format!("connect {}; subscribe {rest}", words[0]),
            _ => format!("arm {rest}; fire; land"),
        });
    }

    fn client_event(&self, verb: &str, words: &[&str]) -> Event {
        let client = self.client(words.first().expect(verb));
        let ended = |end| Event::Disconnected { link: self.link(client), end };
        let newest = || {
            let mut consumers = self.ledger().registry.consumers.iter();
            consumers.rposition(|it| it.client == client).unwrap() as u32
        };
        match (verb, client) {
            ("connect", _) => Event::Connected { client },
            ("spawn", _) => Event::Started { client },
            ("unreachable", _) => Event::ConnectFailed { client, reason: "refused".to_owned() },
            ("close", _) => ended(LinkEnd::Closed),
            ("crash", _) => ended(LinkEnd::Crashed),
            ("break", _) => ended(LinkEnd::Broken("reset by peer".to_owned())),
            ("block", _) => {
                Event::Blocked { link: self.link(client), reason: "low on disk".to_owned() }
            }
            ("unblock", _) => Event::Unblocked { link: self.link(client) },
            ("trip" | "reset", _) => Event::Breaker { client, open: verb == "trip" },
            ("subscribe", Client::Worker { route, .. }) => {
                let window = words.get(1).map_or(Some(100), |window| window.parse().ok());
                let lease = match words.get(2..).unwrap_or_default() {
                    ["timer", span] => Lease::Timer(micros(span) / 1000),
                    ["group", span] => Lease::Group(micros(span) / 1000),
                    ["claim"] => Lease::Claim,
                    _ => Lease::Connection,
                };
                Event::Subscribed { link: self.link(client), route, window, lease }
            }
            ("unsubscribe", _) => Event::Unsubscribed { consumer: newest() },
            ("cancel", _) => Event::Cancelled { consumer: newest() },
            ("stray", _) => Event::StrayAck { consumer: newest() },
            ("rejoin", _) => Event::Resumed { consumer: newest(), link: self.link(client) },
            ("assign", _) => Event::Assigned { consumer: newest(), partitions: [0].into() },
            ("reap", _) => {
                Event::ClaimTried { consumer: newest(), min_idle_ms: micros(words[1]) / 1000 }
            }
            _ => panic!("no such verb: {verb}"),
        }
    }

    /// `arm EFFECT SCOPE [timed]`; `undo [HITS]` ends the newest fault that has not ended.
    fn fault_event(&self, verb: &str, words: &[&str]) -> Event {
        let newest =
            || self.ledger().faults.iter().rposition(|fault| fault.ended_us.is_none()).unwrap();
        match verb {
            "fire" => Event::FaultStarted { fault: newest() },
            "land" => Event::FaultLanded { fault: newest() },
            "undo" => Event::FaultEnded {
                fault: newest(),
                hits: words.first().map(|hits| hits.parse().unwrap()),
            },
            _ => Event::FaultArmed(Box::new(FaultInfo {
                description: words[..2].join(" "),
                impact: serde_json::from_value(words[0].into()).unwrap(),
                timed: words.contains(&"timed"),
                is_silent: words.contains(&"silent"),
                placement: match words.contains(&"point") {
                    true => Placement::Point("here".into()),
                    false => Placement::Triggered,
                },
                kills: words.contains(&"kills"),
                stops_broker: words[..2] == ["severs", "broker"] && !words.contains(&"reset"),
                scope: match (words[1], words[1].split_once('#')) {
                    ("broker", _) => Scope::Broker,
                    ("producer", _) => Scope::Producer,
                    ("workers", _) => Scope::Workers,
                    (route, None) => Scope::Route(self.route(route)),
                    (_, Some((route, one))) => {
                        Scope::Replica(self.route(route), one.parse().unwrap())
                    }
                },
            })),
        }
    }

    /// Starts every route. Each replica joins with this window, or with `idle` not at all.
    fn start(&mut self, window: &str) {
        for (route, info) in self.ledger().info.clone().routes.iter().enumerate() {
            self.record(Event::WorkersStarted { route });
            for replica in (1..=info.replicas).filter(|_| window != "idle") {
                self.tell(&format!("join {}#{replica} {window}", info.name));
            }
        }
    }

    /// Ends the drain and stops the workers.
    fn drain(&mut self, end: DrainEnd) {
        self.record(Event::DrainEnded(end));
        for (link, record) in (0..).zip(self.ledger().registry.links.clone()) {
            if record.ended.is_none() && record.client != Client::Producer {
                self.record(Event::Disconnected { link, end: LinkEnd::Closed });
            }
        }
    }

    /// `policy ATTEMPTS DELAY`, for every route.
    fn policy(&mut self, attempts: &str, delay_ms: u64, buffered_acks: Option<u64>) {
        let policy = Box::new(Policy {
            persistent: Some(true),
            attempts: Some(attempts.parse().map_or(Attempts::Unlimited, Attempts::AtMost)),
            redelivery_delay_ms: Some(delay_ms),
            dead_letter: Some(DeadLetter::Kept(None)),
            longest_delay_ms: None,
            buffered_acks,
            ..Policy::default()
        });
        for route in 0..self.ledger().info.routes.len() {
            self.record(Event::PolicyRead { route, policy: policy.clone() });
        }
    }
}

impl EventSink for Mutex<Story> {
    fn look<T>(&self, look: impl FnOnce(&Ledger) -> T) -> T {
        look(self.lock().unwrap().ledger())
    }

    fn record_with<T>(&self, make: impl FnOnce(&Ledger) -> (Event, T)) -> T {
        let mut story = self.lock().unwrap();
        let (event, outcome) = make(story.ledger());
        story.record(event);
        outcome
    }
}
