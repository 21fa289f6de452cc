//! A handler's steps in order, and the points between them.

use crate::{
    model::gate::{Step, StepKind},
    observe::{Failure, Point, Taken},
};

/// What a handler does with a message, as far as several messages have shown.
#[derive(Default)]
pub struct Trace {
    pub steps: Vec<TracedStep>,
    samples: u32,
}

pub struct TracedStep {
    pub taken: Taken,
    /// Of how many of the messages.
    seen: u32,
}

/// A point to break the handler at.
#[derive(Clone)]
pub struct Target {
    pub point: Point,
    /// Such as "after database 1 (BEGIN)".
    pub name: String,
    /// The same with what lies on its other side.
    pub place: String,
    /// Not every message takes its step.
    pub is_occasional: bool,
}

impl Trace {
    /// A step that earlier messages did not take goes after the one that it followed.
    pub fn add(&mut self, sample: &[Taken]) {
        self.samples += 1;
        let mut next = 0;
        for taken in sample {
            let known = self.steps.iter().position(|it| it.taken.step == taken.step);
            let place = known.unwrap_or_else(|| {
                self.steps.insert(next, TracedStep { taken: taken.clone(), seen: 0 });
                next
            });
            self.steps[place].seen += 1;
            self.steps[place].taken.is_answered |= taken.is_answered;
            next = place + 1;
        }
    }

    pub fn is_occasional(&self, index: usize) -> bool {
        self.steps[index].seen < self.samples
    }

    pub fn name(&self, index: usize) -> String {
        let Step { kind, label, nth } = &self.steps[index].taken.step;
        let again = if *nth > 0 { format!(" #{}", nth + 1) } else { String::new() };
        match kind {
            StepKind::Turn(_) => {
                let turn =
                    self.steps[..=index].iter().filter(|it| it.taken.step.kind == *kind).count();
                let label = if label.is_empty() { String::new() } else { format!(" ({label})") };
                format!("{kind} {turn}{label}")
            }
            _ => format!("{kind} {label}").trim().to_owned() + &again,
        }
    }

    pub fn names(&self) -> Vec<String> {
        (0..self.steps.len()).map(|index| self.name(index)).collect()
    }

    /// Before each step, and after each that has an answer.
    pub fn targets(&self) -> Vec<Target> {
        let mut targets = Vec::new();
        for (index, TracedStep { taken, .. }) in self.steps.iter().enumerate() {
            let (own, is_occasional) = (self.name(index), self.is_occasional(index));
            let point = |is_after| Point { step: taken.step.clone(), is_after };
            let name = format!("before {own}");
            let earlier = index.checked_sub(1).map(|it| format!("after {}, ", self.name(it)));
            let place = earlier.unwrap_or_default() + &name;
            targets.push(Target { point: point(false), name, place, is_occasional });
            if taken.is_answered {
                let name = format!("after {own}");
                let place = format!("{name}, before its answer");
                targets.push(Target { point: point(true), name, place, is_occasional });
            }
        }
        targets
    }

    /// Whether the handler does nothing but publish in a transaction, and commit that.
    pub fn is_one_transaction(&self) -> bool {
        let Some((last, rest)) = self.steps.split_last() else { return false };
        let is_enlisted = |it: &Taken| it.step.kind == StepKind::Publish && !it.is_answered;
        last.taken.step.kind == StepKind::Commit && rest.iter().all(|it| is_enlisted(&it.taken))
    }

    /// The first point at which a dependency, and not the broker, is being waited for.
    pub fn first_call(&self) -> Option<Target> {
        let is_call =
            |it: &Target| matches!(it.point.step.kind, StepKind::Call | StepKind::Turn(_));
        self.targets().into_iter().find(|it| is_call(it) && !it.is_occasional)
    }

    /// The first step that can fail for one message alone. One that names it is to be preferred.
    pub fn poisonable(&self) -> Option<&Taken> {
        let usual = (0..self.steps.len()).filter(|&index| !self.is_occasional(index));
        let mut fitting =
            usual.map(|it| &self.steps[it].taken).filter(|it| it.failure == Failure::Permanent);
        let does_work = |it: &&Taken| !matches!(&*it.step.label, "BEGIN" | "COMMIT");
        fitting.clone().find(|it| it.names_message).or_else(|| fitting.find(does_work))
    }
}
