//! Steps to actions, and actions into phases.

use std::time::Duration;

use super::{chaos, checks, faults, gate, producer};
use crate::{
    model::{
        check::{Bound, Check, Comparison, Limit},
        event::Impact,
        gate::GatePhase,
        identity::{MAX_MESSAGES, RouteId},
        metric::Metric,
        run::{Batch, PhaseInfo, StepInfo},
        text::{counted, grouped},
    },
    scenario::{
        Action, At, Condition, DrainPlan, Pace, Plan, Problem, Trigger,
        node::Place,
        spec::{Drain, Gate, Outages, Publish, Repeats, Step, Wait},
    },
};

pub const DEFAULT_PAYLOAD_BYTES: usize = 256;
/// Artemis before 2.51 can take 10 s to release the messages of a connection that was reset.
const BASE_STALL: Duration = Duration::from_secs(15);
const DEFAULT_LONGEST_OUTAGE: Duration = Duration::from_secs(300);

struct Compiler<'a> {
    plan: &'a mut Plan,
    /// Where the open phase began.
    opened_at: Option<Place>,
    /// Messages by phase and route. Triggers need them before the `publish` that follows.
    planned: Vec<Vec<u64>>,
    started: Vec<RouteId>,
    /// A fault of the open phase can leave a client waiting for its heart-beat to run out.
    silences: bool,
    /// The latest phase that does.
    expects_outages_in: Option<usize>,
    random: fastrand::Rng,
}

pub fn compile(
    plan: &mut Plan,
    steps: &At<Vec<At<Step>>>,
    only: &[GatePhase],
) -> Result<(), Problem> {
    for (route, info) in plan.routes.iter().zip(&mut plan.info.routes) {
        info.forbids_repeats =
            route.worker.as_ref().is_some_and(|it| it.repeats == Some(Repeats::Forbidden));
    }
    let mut planned = vec![vec![0; plan.routes.len()]];
    count_planned(plan, steps, &mut planned)?;
    let random = fastrand::Rng::with_seed(plan.info.seed);
    let mut compiler = Compiler {
        plan,
        opened_at: None,
        planned,
        started: Vec::new(),
        silences: false,
        expects_outages_in: None,
        random,
    };
    for step in steps.iter() {
        let numbered = match &step.value {
            Step::Gate(spec) => compiler.gate(spec, only, step.place)?,
            _ => {
                let mut actions = Vec::new();
                vec![(compiler.step(step, None, &mut actions)?, actions)]
            }
        };
        for (name, actions) in numbered {
            let id = format!("{}.{}", compiler.plan.info.scenario, compiler.plan.steps.len() + 1);
            compiler.plan.info.steps.push(StepInfo { id, name });
            compiler.plan.steps.push(actions);
        }
    }
    if !only.is_empty() && compiler.plan.gate.is_none() {
        return Err(Problem::new(
            "--only chooses phases of a `gate` step, and this scenario has none",
        ));
    }
    if let Some(place) = compiler.opened_at {
        return Err(Problem::at(place, "no `drain` follows this step, so nothing would judge it"));
    }
    if plan.drains.is_empty() {
        return Err(
            steps.problem("a scenario needs a `publish` and a `drain`, or it proves nothing")
        );
    }
    Ok(())
}

fn count_planned(
    plan: &Plan,
    steps: &[At<Step>],
    planned: &mut Vec<Vec<u64>>,
) -> Result<(), Problem> {
    for step in steps {
        match &step.value {
            Step::Group(group) => count_planned(plan, &group.steps, planned)?,
            Step::Drain(_) => planned.push(vec![0; plan.routes.len()]),
            Step::Publish(publish) => {
                let (mut route, mut count) = (plan.route(&publish.to)?, u64::from(publish.count.0));
                let before: u64 = planned.iter().flatten().sum();
                if count.saturating_mul(plan.info.family_size(route)) > MAX_MESSAGES - before {
                    let limit = grouped(MAX_MESSAGES);
                    return Err(step.problem(format!("with their children, this makes more than the limit of {limit} messages a run")));
                }
                let Some(phase) = planned.last_mut() else { continue };
                phase[route] += count;
                while let Some(fanout) = plan.info.routes[route].fanout {
                    (route, count) = (fanout.to, count * u64::from(fanout.children));
                    phase[route] += count;
                }
            }
            _ => {}
        }
    }
    Ok(())
}

impl Compiler<'_> {
    fn gate(
        &mut self,
        spec: &Gate,
        only: &[GatePhase],
        place: Place,
    ) -> Result<Vec<(String, Vec<Action>)>, Problem> {
        if self.opened_at.is_some() {
            return Err(Problem::at(
                place,
                "`gate` has phases of its own; put a `drain` before it",
            ));
        }
        let before = self.plan.drains.len();
        let steps = gate::compile(self.plan, spec, only, place)?;
        let added = std::iter::repeat_n(Vec::new(), self.plan.drains.len() - before);
        self.planned.splice(before..before, added);
        Ok(steps)
    }

    /// Adds the step's actions, and gives its name.
    fn step(
        &mut self,
        step: &At<Step>,
        phase: Option<&str>,
        actions: &mut Vec<Action>,
    ) -> Result<String, Problem> {
        if !matches!(**step, Step::Connect | Step::Policy(_) | Step::Check(_) | Step::Group(_)) {
            self.enter_phase(step.place, phase, actions);
        }
        let (name, action) = match &step.value {
            Step::Gate(_) => {
                return Err(
                    step.problem("`gate` numbers its own steps, so it cannot be in a group")
                );
            }
            Step::Group(group) if group.steps.is_empty() => {
                return Err(step.problem("this group has no steps"));
            }
            Step::Group(group) => {
                for step in &group.steps {
                    self.step(step, group.phase.as_deref().or(phase), actions)?;
                }
                return Ok(group.name.clone());
            }
            Step::Check(demands) => {
                let (name, checks) = checks::compile(demands, step.place)?;
                self.note_checks(&checks, phase, step.place)?;
                actions.extend(checks.into_iter().map(Action::Check));
                return Ok(name);
            }
            Step::Connect => ("The broker answers".to_owned(), Action::Connect),
            Step::Policy(demand) => titled(Check::Policy(demand.clone())),
            Step::QueuesEmpty if self.has_published() => {
                let why = "`queues_empty` judges the start of a phase; put it before the `publish`";
                return Err(step.problem(why));
            }
            Step::QueuesEmpty => titled(Check::QueuesEmpty),
            Step::StartWorkers(routes) => {
                ("Start workers".to_owned(), self.start_workers(routes, step.place)?)
            }
            Step::Publish(publish) => self.publish(publish, step.place)?,
            Step::PauseRoute(name) | Step::ResumeRoute(name) => {
                let paused = matches!(**step, Step::PauseRoute(_));
                let verb = if paused { "Pause" } else { "Resume" };
                (
                    format!("{verb} route {}", **name),
                    Action::PauseRoute { route: self.plan.route(name)?, paused },
                )
            }
            Step::Fault(fault) => {
                let planned = &self.planned[self.plan.drains.len()];
                (
                    "Fault".to_owned(),
                    Action::Faults(faults::compile(self.plan, fault, planned, step.place)?),
                )
            }
            Step::Chaos(spec) => {
                let planned = &self.planned[self.plan.drains.len()];
                let faults = chaos::draw(self.plan, spec, planned, &mut self.random, step.place)?;
                ("Chaos".to_owned(), Action::Faults(faults))
            }
            Step::ExpectOutages(spec) => {
                ("Expect outages".to_owned(), self.expect_outages(spec, step.place)?)
            }
            Step::Wait(wait) => ("Wait".to_owned(), Action::Wait(self.wait(wait, step.place)?)),
            Step::Drain(drain) => ("Drain and audit".to_owned(), self.drain(drain, step.place)?),
        };
        if let Action::Faults(faults) = &action {
            self.silences |= faults
                .iter()
                .any(|fault| fault.info.is_silent || fault.info.impact == Impact::Failover);
        }
        let is_drain = matches!(action, Action::Drain);
        actions.push(action);
        if is_drain && self.plan.info.routes.iter().any(|route| route.forbids_repeats) {
            let (metric, comparison) = (Metric::RepeatedExecutions, Comparison::AtMost);
            actions.push(Action::Check(Check::Bound(Bound {
                metric,
                comparison,
                limit: Limit::Value(0.0),
            })));
        }
        Ok(name)
    }

    fn has_published(&self) -> bool {
        self.plan.info.batches.last().is_some_and(|it| it.phase == self.plan.drains.len())
    }

    fn enter_phase(&mut self, place: Place, name: Option<&str>, actions: &mut Vec<Action>) {
        let phases = &mut self.plan.info.phases;
        if self.opened_at.is_none() {
            self.opened_at = Some(place);
            let name = if phases.is_empty() {
                "main".to_owned()
            } else {
                format!("phase-{}", phases.len() + 1)
            };
            phases.push(PhaseInfo { name, forbids_dead_letters: true, ..PhaseInfo::default() });
            actions.push(Action::OpenPhase);
        }
        if let Some((phase, name)) = phases.last_mut().zip(name) {
            name.clone_into(&mut phase.name);
        }
    }

    fn note_checks(
        &mut self,
        checks: &[Check],
        named: Option<&str>,
        place: Place,
    ) -> Result<(), Problem> {
        let phase = self.plan.info.phases.last_mut().filter(|_| self.opened_at.is_none());
        let phase = phase.ok_or_else(|| {
            Problem::at(place, "a `check` judges a drained phase; put a `drain` before it")
        })?;
        if let Some(named) = named.filter(|&named| named != phase.name) {
            let why = format!(
                "a `check` judges the last drained phase, which is `{}` and not `{named}`",
                phase.name
            );
            return Err(Problem::at(place, why));
        }
        for check in checks {
            let Check::Bound(Bound { metric, comparison, .. }) = *check else {
                phase.bounds_lost |= *check == Check::Accounting;
                phase.bounds_abandoned |= *check == Check::Accounting;
                continue;
            };
            // A bound that no loss could break leaves the drain on guard.
            let caps = !matches!(comparison, Comparison::AtLeast | Comparison::Above);
            let floors = !matches!(comparison, Comparison::AtMost | Comparison::Below);
            let all = metric == Metric::SettleRate && floors;
            phase.bounds_lost |= all || (metric == Metric::Lost && caps);
            phase.bounds_abandoned |= all || (metric == Metric::Abandoned && caps);
            phase.forbids_dead_letters &= !all && metric != Metric::DeadLettered;
        }
        Ok(())
    }

    fn start_workers(&mut self, names: &[At<String>], place: Place) -> Result<Action, Problem> {
        let mut routes =
            names.iter().map(|name| self.plan.route(name)).collect::<Result<Vec<_>, _>>()?;
        if names.is_empty() {
            routes.extend(0..self.plan.routes.len());
        }
        routes.sort_unstable();
        routes.dedup();
        routes.retain(|route| !self.started.contains(route));
        if routes.is_empty() {
            return Err(Problem::at(place, "these workers are already running"));
        }
        self.started.extend(&routes);
        Ok(Action::StartWorkers(routes))
    }

    fn publish(&mut self, publish: &Publish, place: Place) -> Result<(String, Action), Problem> {
        let pace = match (publish.rate, &publish.waves) {
            (Some(_), Some(_)) => {
                return Err(Problem::at(place, "give `rate` or `waves`, not both"));
            }
            (Some(rate), None) => Some(Pace { burst: 1, interval_seconds: 1.0 / rate.0 }),
            (None, Some(waves)) => {
                Some(Pace { burst: waves.size.0, interval_seconds: waves.every.0.as_secs_f64() })
            }
            (None, None) => None,
        };
        let batch = self.plan.info.batches.len();
        self.plan.info.batches.push(Batch {
            phase: self.plan.drains.len(),
            route: self.plan.route(&publish.to)?,
            count: publish.count.0,
            keys: publish.keys.map_or(0, |keys| keys.0),
            on_demand: false,
        });
        self.plan.payloads.push(publish.payload.map_or(DEFAULT_PAYLOAD_BYTES, |size| size.0));
        let action = match Some(self.plan.info.batches[batch].route) == self.plan.info.producer {
            true => producer::submit(self.plan, publish, pace, place)?,
            false => Action::Publish { batch, pace },
        };
        Ok((format!("Publish {}", counted(publish.count.0.into(), "message")), action))
    }

    fn expect_outages(&mut self, spec: &Outages, place: Place) -> Result<Action, Problem> {
        let Plan { routes, own_producer, drains, .. } = &*self.plan;
        if own_producer.is_some()
            || routes.iter().any(|it| it.worker.is_some() || it.work.blocks_io)
        {
            let why = "a client that breaks its own connection would pass for an outage, so \
                       `expect_outages` takes neither your own programs nor `blocks_io`";
            return Err(Problem::at(place, why));
        }
        let (phase, at_least) = (drains.len(), spec.at_least.map_or(1, |it| it.0));
        let longest = spec.longest.map_or(DEFAULT_LONGEST_OUTAGE, |it| it.0);
        if self.expects_outages_in.replace(phase) == Some(phase) {
            return Err(Problem::at(place, "this phase already expects outages"));
        }
        self.silences = true;
        Ok(Action::ExpectOutages { phase, at_least, longest })
    }

    fn wait(&self, wait: &Wait, place: Place) -> Result<Trigger, Problem> {
        match (wait.lasts, &wait.until) {
            (Some(lasts), None) => Ok(Trigger {
                condition: Condition::Elapsed,
                threshold: lasts.0.as_micros() as u64,
                route: None,
            }),
            (None, Some(when)) => {
                faults::trigger(self.plan, when, &self.planned[self.plan.drains.len()], 1)
            }
            _ => Err(Problem::at(place, "give `for` or `until`")),
        }
    }

    fn drain(&mut self, drain: &Drain, place: Place) -> Result<Action, Problem> {
        if self.planned[self.plan.drains.len()].iter().all(|&count| count == 0) {
            return Err(Problem::at(
                place,
                "nothing is published before this drain, so it would prove nothing",
            ));
        }
        self.enter_phase(place, drain.phase.as_deref(), &mut Vec::new());
        let default = BASE_STALL + self.longest_wait();
        let stall = drain.stall.map_or(default, |stall| stall.0);
        let publish_stall = stall.max(default);
        self.plan.drains.push(DrainPlan { until: drain.until, stall, publish_stall });
        (self.opened_at, self.silences) = (None, false);
        self.started.clear();
        Ok(Action::Drain)
    }

    /// The longest that a correct run of this scenario can go without progress.
    fn longest_wait(&self) -> Duration {
        let producer = &self.plan.producer;
        let silence =
            |heartbeat: Duration| if self.silences { heartbeat * 3 } else { Duration::ZERO };
        let waits = self.plan.routes.iter().map(|route| {
            let slow = route.work.slow.as_ref().map(|slow| slow.takes.0);
            let others = [
                route.fanout().map(|fanout| fanout.emit.linger.0),
                route.worker.as_ref().and_then(|it| Some(it.stub.stall.as_ref()?.lasts.0)),
                route.breaker.map(|breaker| breaker.open_for.0),
                route.ack.buffer.and_then(|buffer| buffer.wait).map(|wait| wait.0),
            ];
            route.work.takes.0.max(slow.unwrap_or_default())
                + others.into_iter().flatten().sum::<Duration>()
                + silence(route.heartbeat.0)
        });
        let producing =
            silence(producer.heartbeat.0) + producer.confirm_timeout.unwrap_or_default().0;
        waits.fold(producing, Duration::max)
    }
}

fn titled(check: Check) -> (String, Action) {
    (check.title().to_owned(), Action::Check(check))
}
