//! Follows one message through a handler, and stops or fails it at a chosen step.
//!
//! The message is alone in the worker until it is stopped, so every step that names no other is its
//! own. That is how a dependency's turns are attributed with no decoder.

use std::sync::{Arc, Weak};

use crate::model::{
    event::Client,
    gate::{Step, StepKind},
    identity::MessageId,
};

/// A handler that takes more steps than this with one message is followed no further.
const MOST_STEPS: usize = 200;

/// A step that a worker is about to take.
pub struct Sighting<'a> {
    pub kind: StepKind,
    pub label: &'a str,
    /// The messages that it names.
    pub named: &'a [MessageId],
    pub failure: Failure,
    pub actor: Actor,
}

/// How the other side of a step can say no.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failure {
    Impossible,
    /// Only as an outage would.
    Transient,
    /// Also to one message alone.
    Permanent,
}

/// Who takes a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Actor {
    pub client: Client,
    /// The port that its connection comes from, where that is not to the broker.
    pub port: Option<u16>,
}

/// A step that was taken.
#[derive(Clone, Debug)]
pub struct Taken {
    pub step: Step,
    pub is_answered: bool,
    pub names_message: bool,
    pub failure: Failure,
    pub actor: Actor,
    ticket: Ticket,
}

/// Ties an answer to its step. Zero is for a step that is not followed.
pub type Ticket = u64;

/// Before a step leaves, or after it has landed and before its answer returns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Point {
    pub step: Step,
    pub is_after: bool,
}

/// What is to become of a step.
pub enum Fate {
    /// It goes ahead, once the stop is over if there is one.
    Go(Ticket, Option<Stop>),
    Fail(Failure),
}

/// Keeps a step, or its answer, waiting.
pub struct Stop(Weak<()>);

impl Stop {
    pub fn is_over(&self) -> bool {
        self.0.strong_count() == 0
    }
}

/// A message that fails every time that it comes to a step.
#[derive(Clone)]
pub struct Poison {
    pub message: MessageId,
    pub step: Step,
    /// Otherwise the step does not say whose it is, and fails for every message.
    pub is_named: bool,
}

/// The gate's view into one route's handlers.
#[derive(Default)]
pub struct Probe {
    target: Option<MessageId>,
    deliveries: u32,
    /// Since the target was delivered or, once it has been made to fail, since then.
    taken: Vec<Taken>,
    /// The step that is still to fail, once.
    fails_at: Option<Step>,
    stops_at: Option<Point>,
    stopped: Option<(Actor, Arc<()>)>,
    pub poison: Option<Poison>,
    /// How often the poison has struck.
    pub poisonings: u32,
    /// The output that came before the target's evidence, and half of that line, in bytes.
    pub log_bytes: usize,
    /// Goes up with everything that a worker does.
    pub activity: u64,
}

impl Probe {
    /// With both, the point is on the path that follows the failure.
    pub fn follow(&mut self, target: MessageId, fails_at: Option<Step>, stops_at: Option<Point>) {
        let activity = self.activity;
        *self = Self { target: Some(target), fails_at, stops_at, activity, ..Self::default() };
    }

    /// Lets everything go on.
    pub fn clear(&mut self) {
        *self = Self { activity: self.activity, ..Self::default() };
    }

    pub fn is_on(&self) -> bool {
        self.target.is_some()
    }

    pub fn release(&mut self) {
        (self.stopped, self.stops_at) = (None, None);
    }

    pub fn taken(&self) -> &[Taken] {
        &self.taken
    }

    pub fn stopped(&self) -> Option<Actor> {
        self.stopped.as_ref().map(|(actor, _)| *actor)
    }

    pub fn is_yet_to_fail(&self) -> bool {
        self.fails_at.is_some()
    }

    /// The messages that a failed step is about: those that it names, or else the one being followed.
    pub fn victims(&self, named: &[MessageId]) -> Vec<MessageId> {
        if named.is_empty() { Vec::from_iter(self.target) } else { named.to_vec() }
    }

    /// Says whether it is the target.
    pub fn delivered(&mut self, message: MessageId) -> bool {
        let is_target = self.target == Some(message);
        self.deliveries += u32::from(is_target);
        is_target
    }

    /// A later delivery begins the same path again.
    fn is_following(&self, named: &[MessageId]) -> bool {
        let is_own = self.target.is_some_and(|it| named.is_empty() || named.contains(&it));
        is_own && self.deliveries == 1 && self.taken.len() < MOST_STEPS
    }

    pub fn before(&mut self, Sighting { kind, label, named, failure, actor }: Sighting) -> Fate {
        self.activity += 1;
        if self.target.is_none() {
            return Fate::Go(0, None);
        }
        let mut step = Step { kind, label: label.to_owned(), nth: 0 };
        let is_poisoned =
            |it: &Poison| it.step.is_like(&step) && (!it.is_named || named.contains(&it.message));
        if failure != Failure::Impossible && self.poison.as_ref().is_some_and(is_poisoned) {
            self.poisonings += 1;
            return Fate::Fail(failure);
        }
        if !self.is_following(named) {
            return Fate::Go(0, None);
        }
        step.nth = self.taken.iter().filter(|it| it.step.is_like(&step)).count() as u32;
        if self.fails_at.take_if(|it| *it == step && failure != Failure::Impossible).is_some() {
            self.taken.clear();
            return Fate::Fail(Failure::Transient);
        }
        let (ticket, names_message) = (self.activity, !named.is_empty());
        let stop = self.stop_at(&step, false, actor);
        self.taken.push(Taken { step, is_answered: false, names_message, failure, actor, ticket });
        Fate::Go(ticket, stop)
    }

    pub fn after(&mut self, ticket: Ticket) -> Option<Stop> {
        self.activity += 1;
        let taken = self.taken.iter_mut().rfind(|taken| taken.ticket == ticket)?;
        taken.is_answered = true;
        let (step, actor) = (taken.step.clone(), taken.actor);
        self.stop_at(&step, true, actor)
    }

    fn stop_at(&mut self, step: &Step, is_after: bool, actor: Actor) -> Option<Stop> {
        let is_due = self.fails_at.is_none();
        self.stops_at.take_if(|it| is_due && (&it.step, it.is_after) == (step, is_after))?;
        let (_, holder) = self.stopped.insert((actor, Arc::default()));
        Some(Stop(Arc::downgrade(holder)))
    }

    /// A line of the worker's output, with the messages that it is evidence for.
    pub fn logged(&mut self, bytes: usize, evidence_for: &[MessageId], client: Client) {
        if !self.is_following(&[]) || self.taken.iter().any(|it| it.step.kind == StepKind::Log) {
            return;
        }
        if !self.target.is_some_and(|target| evidence_for.contains(&target)) {
            return self.log_bytes += bytes;
        }
        self.log_bytes += bytes / 2;
        let (kind, failure, actor) =
            (StepKind::Log, Failure::Impossible, Actor { client, port: None });
        self.before(Sighting { kind, label: "", named: evidence_for, failure, actor });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ACTOR: Actor = Actor { client: Client::Producer, port: None };

    fn step(label: &str, nth: u32) -> Step {
        Step { kind: StepKind::Call, label: label.into(), nth }
    }

    /// "stop", "fail" or "go", before the call and after it.
    fn call(probe: &mut Probe, label: &str, named: &[MessageId]) -> &'static str {
        let (kind, failure) = (StepKind::Call, Failure::Permanent);
        match probe.before(Sighting { kind, label, named, failure, actor: ACTOR }) {
            Fate::Fail(_) => "fail",
            Fate::Go(_, Some(_)) => "stop",
            Fate::Go(ticket, None) => probe.after(ticket).map_or("go", |_| "go, stop"),
        }
    }

    fn following(fails_at: Option<Step>, stops_at: Option<Point>) -> Probe {
        let mut probe = Probe::default();
        probe.follow(7, fails_at, stops_at);
        probe.delivered(7);
        probe
    }

    #[test]
    fn only_the_target_is_stopped_and_only_once() {
        let mut probe = following(None, Some(Point { step: step("a", 1), is_after: true }));
        let calls = [("a", &[7][..]), ("a", &[8]), ("b", &[]), ("a", &[]), ("a", &[7])];
        assert_eq!(
            calls.map(|(it, named)| call(&mut probe, it, named)),
            ["go", "go", "go", "go, stop", "go"]
        );
        assert_eq!((probe.taken().len(), probe.stopped()), (4, Some(ACTOR)));
    }

    #[test]
    fn a_point_on_the_path_of_a_failure_counts_from_that_failure_until_the_redelivery() {
        let stop = || Some(Point { step: step("a", 0), is_after: false });
        let mut probe = following(Some(step("b", 0)), stop());
        assert_eq!(
            ["a", "b", "b", "a"].map(|it| call(&mut probe, it, &[7])),
            ["go", "fail", "go", "stop"]
        );

        let mut probe = following(Some(step("b", 0)), stop());
        assert_eq!(call(&mut probe, "b", &[7]), "fail");
        probe.delivered(7);
        assert_eq!(call(&mut probe, "a", &[7]), "go");
    }

    #[test]
    fn poison_fails_its_own_message_every_time() {
        let mut probe = following(None, None);
        probe.poison = Some(Poison { message: 7, step: step("a", 0), is_named: true });
        probe.delivered(7);
        let calls = [("a", 7), ("a", 8), ("b", 7), ("a", 7)];
        assert_eq!(calls.map(|(it, id)| call(&mut probe, it, &[id])), ["fail", "go", "go", "fail"]);
    }
}
