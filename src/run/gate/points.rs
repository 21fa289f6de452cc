//! The phases that break a handler at each point of its trace.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{sleep, timeout};

use super::{
    Learned,
    round::{LONG_HOLD, MOST_MISSES, QUIET, Rounds},
    trace::{Target, Trace},
};
use crate::{
    ledger::{Ledger, RouteTally},
    model::{
        event::{Event, FaultInfo, Impact},
        gate::{Placement, Step, StepKind},
    },
    observe::Failure,
    scenario::{Condition, FaultAction, FaultPlan, Pace, Signal, Trigger},
    tap::Rule,
};

/// The worker gets this long to react to a signal or a reset before its step goes on.
pub const REACTION: Duration = Duration::from_millis(100);
/// The burst in which a fault lands by chance, for what shows only under load.
const BURST: u32 = 20;

/// What is done to a worker at a point.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Blow {
    Terminate,
    Kill,
    Reset,
    KillChild,
}

impl Blow {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Terminate => "Terminated",
            Self::Kill => "Killed",
            Self::Reset => "Reset",
            Self::KillChild => "Child killed",
        }
    }

    /// A child's death is not the fault machinery's to carry out.
    pub fn action(self) -> Option<FaultAction> {
        match self {
            Self::Terminate => Some(FaultAction::Signal(Signal::Terminate)),
            Self::Kill => Some(FaultAction::Signal(Signal::Kill)),
            Self::Reset => Some(FaultAction::Link(Rule::Reset)),
            Self::KillChild => None,
        }
    }

    /// A log line can be kept back only from a process that is then killed.
    fn applies_to(self, target: &Target) -> bool {
        match target.point.step.kind {
            StepKind::Call | StepKind::Turn(_) => true,
            StepKind::Log => self == Self::Kill,
            StepKind::Publish | StepKind::Commit | StepKind::Settle => self != Self::KillChild,
        }
    }
}

impl Rounds<'_> {
    pub async fn at_every_point(&mut self, blow: Blow, learned: &Learned) -> Result<()> {
        let targets = learned.trace.targets().into_iter().filter(|it| blow.applies_to(it));
        for (turn, target) in targets.enumerate() {
            self.at_point(blow, &target, None, turn == 0, learned).await?;
        }
        match blow.action() {
            Some(action) if !self.stalled => {
                let info = self.info(
                    format!("{} under load", blow.verb()),
                    Impact::Severs,
                    Placement::Extra,
                );
                self.under_load(self.fault(info, action), BURST, None).await
            }
            _ => Ok(()),
        }
    }

    /// `failure` is the step that fails first, with its name.
    async fn at_point(
        &mut self,
        blow: Blow,
        target: &Target,
        failure: Option<(&Step, &str)>,
        is_first: bool,
        learned: &Learned,
    ) -> Result<()> {
        let (verb, path) =
            (blow.verb(), failure.map(|(_, name)| format!("once {name} has failed, ")));
        let path = path.unwrap_or_default();
        let (description, point) =
            (format!("{verb} {path}{}", target.place), format!("{path}{}", target.name));
        let impact = if blow == Blow::KillChild { Impact::Benign } else { Impact::Severs };
        let info = self.info(description, impact, Placement::Point(point));
        let stopped = match self.stalled {
            true => None,
            false => self.stop_at(target, failure.map(|(step, _)| step), learned).await?,
        };
        let Some(stopped) = stopped else {
            if !target.is_occasional {
                self.announce(info);
            }
            return Ok(());
        };
        let wait = self.begin_wait(&target.name);
        // A client that groups its acks sends them late, and they are missed only after a kill.
        let is_long = blow == Blow::Kill && (is_first || stopped.actor.is_none());
        // Handling lasts until the ack, so it takes in the interval of an auto-commit.
        let hold = if is_long { LONG_HOLD + learned.handling } else { QUIET };
        self.let_others_run(&stopped, hold, learned).await?;
        let consumers = self.read(|ledger| ledger.registry.consumers.len());
        let fault = match (blow.action(), stopped.actor) {
            (Some(action), _) => self.land(self.fault(info, action)).await,
            (None, actor) => {
                // Some pools give up with any of their processes, and leave the rest to a supervisor.
                self.route.allow_exit();
                self.route.fail(self.route.own(stopped.message));
                let killed = actor.map_or(Ok(false), |actor| self.route.kill_child(actor))?;
                let fault = self.begin(info);
                self.record(Event::FaultEnded { fault, hits: Some(killed.into()) });
                fault
            }
        };
        if blow == Blow::Reset && is_first {
            // A handler that outlasts the reconnect is the one that acks on the wrong connection.
            let is_back = |it: &Ledger| it.registry.consumers.len() > consumers;
            let _ = timeout(LONG_HOLD, self.run.recorder.until(is_back)).await;
        }
        if blow != Blow::Kill {
            sleep(REACTION).await;
        }
        let first = stopped.message;
        drop(stopped);
        self.end_wait(wait);
        self.conclude(fault, first).await;
        Ok(())
    }

    /// The fault lands in a handler, once half of these have been delivered.
    pub async fn under_load(
        &mut self,
        fault: FaultPlan,
        count: u32,
        pace: Option<Pace>,
    ) -> Result<()> {
        self.route.probe().clear();
        let route = self.plan.route;
        let so_far = self.read(|ledger| RouteTally::first_deliveries(&ledger.phase.routes[route]));
        let threshold = so_far + u64::from(count.div_ceil(2));
        let trigger =
            Some(Trigger { condition: Condition::Delivered, threshold, route: Some(route) });
        let wait = self.begin_wait("for a handler to catch");
        let id = self.run.faults.start(self.run.context.clone(), &[FaultPlan { trigger, ..fault }]);
        let first = self.publish(count, pace).await?.start;
        let is_held = |it: &Self| *it.run.recorder.holds().borrow() > 0;
        // The wait for a handler to catch is the harness's, and no stall of the worker's.
        while is_held(self) {
            sleep(REACTION).await;
        }
        self.end_wait(wait);
        self.until(|it| {
            it.read(|ledger| ledger.faults[id].started_us.is_some()) || it.is_at_rest()
        })
        .await;
        if self.read(|ledger| ledger.faults[id].started_us.is_some()) {
            self.conclude(id, first).await;
        }
        Ok(())
    }

    /// Fails each step once, and then kills the worker at each point of what it does about that.
    pub async fn handler_error(&mut self, learned: &mut Learned) -> Result<()> {
        let trace = &learned.trace;
        let mut paths: Vec<(&Step, String, Trace)> = Vec::new();
        for (index, traced) in trace.steps.iter().enumerate() {
            let (step, name) = (&traced.taken.step, trace.name(index));
            if traced.taken.failure == Failure::Impossible {
                continue;
            }
            let info = self.info(
                format!("Failed {name}"),
                Impact::Benign,
                Placement::Point(format!("{name} fails")),
            );
            let before = self.retries();
            let path = self.fail_once(step, info, trace.is_occasional(index)).await?;
            if self.retries() > before && !trace.is_occasional(index) {
                learned.retries_after.get_or_insert_with(|| step.clone());
            }
            // A handler tends to treat all failures of one dependency alike.
            if let Some(path) = path.filter(|_| paths.iter().all(|(it, ..)| it.kind != step.kind)) {
                self.record_trace(&path, Some(name.clone()));
                paths.push((step, name, path));
            }
        }
        for (step, name, path) in &paths {
            for target in path.targets().iter().filter(|it| it.point.step.kind != StepKind::Log) {
                // One sample cannot show that the path is always the same.
                let target = Target {
                    is_occasional: matches!(target.point.step.kind, StepKind::Turn(_)),
                    ..target.clone()
                };
                self.at_point(Blow::Kill, &target, Some((step, name)), false, learned).await?;
            }
        }
        Ok(())
    }

    /// How many retries the route's workers have published in this phase.
    fn retries(&self) -> u64 {
        self.read(|ledger| ledger.retries(self.plan.route))
    }

    /// Gives the steps that followed the failure.
    async fn fail_once(
        &mut self,
        step: &Step,
        info: FaultInfo,
        is_occasional: bool,
    ) -> Result<Option<Trace>> {
        for _ in 0..MOST_MISSES {
            if self.stalled {
                break;
            }
            let message = self.unused.start;
            self.route.probe().follow(self.route.own(message), Some(step.clone()), None);
            self.publish(1, None).await?;
            self.until(|it| !it.route.probe().is_yet_to_fail() || it.is_at_rest()).await;
            if self.route.probe().is_yet_to_fail() {
                self.rest().await;
            }
            if !self.route.probe().is_yet_to_fail() {
                let fault = self.begin(info);
                self.end(fault);
                self.conclude(fault, message).await;
                let mut path = Trace::default();
                path.add(self.route.probe().taken());
                return Ok(Some(path));
            }
        }
        if !is_occasional {
            self.announce(info);
        }
        Ok(None)
    }
}
