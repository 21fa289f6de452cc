//! The gate: learns what a user's handler does with a message, and then breaks it at every step.

mod points;
mod poison;
mod producer;
mod rebalance;
mod rest;
mod round;
mod trace;

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep};

use self::{
    points::Blow,
    round::{QUIET, Rounds},
    trace::Trace,
};
use super::steps::Run;
use crate::{
    ledger::Ledger,
    model::{
        check::{Bound, Check, Comparison, Limit, Verdict},
        event::{Event, FaultInfo, Impact, Scope},
        gate::{GateInfo, GatePhase, Placement, Step, StepKind},
        identity::RouteId,
        metric::Metric,
        text::counted,
    },
    observe::Failure,
    scenario::{DrainPlan, FaultAction, FaultPlan, Signal, spec::Evidence},
    tap::Rule,
    workload,
};

/// How many messages are followed alone to learn the trace.
const SAMPLES: u32 = 3;
/// What the broker is made to propose for the half-open phase, as an operator could.
const SHORT_HEARTBEAT: Duration = Duration::from_secs(2);

/// What the clean phase showed of the worker.
#[derive(Default)]
pub(super) struct Learned {
    trace: Trace,
    /// From the start of its process to its subscription.
    start_up: Duration,
    /// From a message's publish to its handler's last step.
    handling: Duration,
    /// How much it writes before it is halfway through the line that is its evidence.
    log_bytes: usize,
    /// Its work is done in a process that can die alone.
    has_child: bool,
    /// The failure after which it publishes a retry.
    retries_after: Option<Step>,
}

impl Run<'_> {
    pub(super) async fn gate_phase(&mut self, phase: GatePhase, batch: usize) -> Result<()> {
        let plan = self.plan.gate.context("the plan has no gate")?;
        let all = Vec::from_iter(self.plan.info.gate.iter().flat_map(GateInfo::routes));
        for &route in &all {
            self.learned.entry(route).or_default();
        }
        self.open_phase().await;
        let why_not = |route: &RouteId| self.why_not(phase, &self.learned[route]);
        let mut routes = Vec::from_iter(all.iter().copied().filter(|it| why_not(it).is_none()));
        if let Some(why) = why_not(&plan.route).filter(|_| routes.is_empty()) {
            self.recorder.record(Event::PhaseSkipped(why.to_owned()));
            return Ok(());
        }
        let (workload, mut learned) = (self.workload.clone(), std::mem::take(&mut self.learned));
        let gated = |route| workload.gated(route).context("the gate's route has no worker");
        let mut lowered = Vec::new();
        for (&route, learned) in learned.iter().filter(|_| phase == GatePhase::HalfOpen) {
            // A handler may rightly block its heart-beats for as long as it usually takes.
            let heartbeat = SHORT_HEARTBEAT + Duration::from_secs(learned.handling.as_secs());
            lowered.extend(gated(route)?.apply(Rule::Heartbeat(heartbeat)));
        }
        let began = Instant::now();
        self.start_workers(&Vec::from_iter(0..self.plan.routes.len())).await?;
        learned.values_mut().for_each(|it| it.start_up = it.start_up.max(began.elapsed()));
        let own = learned.values().map(|it| it.start_up + it.handling).max();
        let mut rounds = Rounds {
            run: self,
            plan,
            route: gated(plan.route)?,
            unused: workload.lineage.roots(batch),
            patience: plan.recovery + own.unwrap_or_default(),
            stalled: false,
        };
        match phase {
            GatePhase::Clean => rounds.load().await?,
            GatePhase::BrokerRestart => rounds.restart_at_rest(&routes, &learned).await?,
            _ => {}
        }
        if matches!(phase, GatePhase::BrokerPause | GatePhase::BrokerRestart) {
            routes.truncate(1);
        }
        for route in routes {
            rounds.turn_to(route)?;
            rounds.run_phase(phase, learned.entry(route).or_default()).await?;
        }
        let Rounds { patience, stalled, .. } = rounds;
        self.learned = learned;

        let stall = if stalled { Duration::ZERO } else { patience };
        let recovery = patience + self.recorder.read(Ledger::longest_lease);
        self.close_phase(DrainPlan { stall, ..self.drain_plan() }).await?;
        for &route in &all {
            gated(route)?.probe().clear();
        }
        if !self.is_futile {
            self.check_gate_phase(phase, &all, recovery);
        }
        // With no trace there are no points.
        self.is_futile |= phase == GatePhase::Clean && stalled;
        Ok(())
    }

    fn why_not(&self, phase: GatePhase, learned: &Learned) -> Option<&'static str> {
        let Learned { trace, has_child, .. } = learned;
        let can_fail = trace.steps.iter().any(|it| it.taken.failure != Failure::Impossible);
        let is_group = self.workload.driver.capabilities().lease.is_group();
        Some(match phase {
            GatePhase::ChildKill if !has_child => "no child process was seen to do the work",
            GatePhase::HandlerError if !can_fail => {
                "the handler waits for no answer that could be an error"
            }
            GatePhase::Poison if trace.poisonable().is_none() => {
                "the handler takes no step that can fail for one message alone"
            }
            GatePhase::SlowHandler if trace.first_call().is_none() => "the handler makes no call",
            GatePhase::ConsumerCancel if !self.workload.driver.capabilities().consumer_cancel => {
                "over this protocol a broker cannot cancel a consumer"
            }
            GatePhase::Duplicate if is_group && trace.is_one_transaction() => {
                "its results and offsets commit together, so no finished record comes again"
            }
            GatePhase::Rebalance if !is_group => {
                "this broker does not share partitions out among consumers"
            }
            GatePhase::BrokerPause | GatePhase::BrokerRestart if self.context.nodes.is_empty() => {
                "the broker is yours, and no --container names it"
            }
            _ => return None,
        })
    }

    fn forbid_repeats(&self, route: RouteId) {
        let repeats = self.recorder.read(|it| it.phase.routes[route].repeated_executions.total());
        if repeats > 0 {
            let (name, times) = (&self.plan.info.routes[route].name, counted(repeats, "time"));
            let text = format!("route {name} forbids repeats, and repeated its work {times}");
            self.recorder.record(Event::Observed { verdict: Verdict::Fail, text });
        }
    }

    fn check_gate_phase(&self, phase: GatePhase, routes: &[RouteId], recovery: Duration) {
        let at_most =
            |metric, limit| Check::Bound(Bound { metric, comparison: Comparison::AtMost, limit });
        let (none, excused) = (Limit::Value(0.0), Limit::InFlight);
        let (strict, lenient): (Vec<RouteId>, Vec<_>) =
            routes.iter().partition(|&&route| self.plan.info.routes[route].forbids_repeats);
        let repeats = if lenient.is_empty() { none } else { excused };
        // A bound is for the whole phase, so it cannot hold one service of a chain to more.
        for route in strict.into_iter().filter(|_| !lenient.is_empty()) {
            self.forbid_repeats(route);
        }
        let has_recovered =
            self.recorder.read(|it| it.closed.last()?.metrics.recovery_time).is_some();
        // Rows and log lines come in no sure order, and a worker's own publishes may have no key.
        let shows_order = matches!(&self.plan.routes[..], [only] if only.worker.as_ref().is_some_and(|it| matches!(*it.evidence, Evidence::Output(_) | Evidence::Http)));
        let has_keys =
            phase == GatePhase::Rebalance && self.plan.gate.is_some_and(|it| it.keys > 0);
        let checks = [
            Some(Check::Accounting),
            Some(at_most(Metric::DeadLettered, excused)),
            Some(at_most(Metric::SettlementsLost, none)),
            Some(at_most(Metric::AbsentWorkers, none)),
            Some(at_most(Metric::RepeatedExecutions, repeats)),
            // A worker that is told to go may hand back what it holds, and get it again before it has gone.
            (phase != GatePhase::Sigterm).then(|| at_most(Metric::RepeatedDeliveries, excused)),
            (has_keys && shows_order).then(|| at_most(Metric::Reordered, none)),
            has_recovered
                .then(|| at_most(Metric::RecoveryTime, Limit::Value(recovery.as_secs_f64()))),
        ];
        checks
            .into_iter()
            .flatten()
            .for_each(|it| self.recorder.record(Event::Checked(Box::new(it))));
    }
}

impl Rounds<'_> {
    async fn run_phase(&mut self, phase: GatePhase, learned: &mut Learned) -> Result<()> {
        if phase == GatePhase::Clean {
            return self.learn(learned).await;
        }
        // What a worker does only for its first message is no part of the trace.
        let finished = self.solo(None).await?;
        let fault = match phase {
            GatePhase::Clean => return Ok(()),
            GatePhase::Sigterm => return self.at_every_point(Blow::Terminate, learned).await,
            GatePhase::Sigkill => return self.at_every_point(Blow::Kill, learned).await,
            GatePhase::Reset => return self.at_every_point(Blow::Reset, learned).await,
            GatePhase::ChildKill => return self.at_every_point(Blow::KillChild, learned).await,
            GatePhase::HandlerError => return self.handler_error(learned).await,
            GatePhase::Poison => {
                return self.poison(learned.trace.poisonable().context("no step can fail")?).await;
            }
            GatePhase::SlowHandler => return self.slow_handler(learned).await,
            GatePhase::Duplicate => return self.duplicate(finished).await,
            GatePhase::HalfOpen => return self.half_open().await,
            GatePhase::ConsumerCancel => return self.cancel().await,
            GatePhase::Rebalance => return self.rebalance(learned).await,
            GatePhase::BrokerPause | GatePhase::BrokerRestart => {
                self.broker_fault(phase, Placement::Triggered)
            }
        };
        self.under_load(fault, self.plan.messages, Some(self.plan.pace)).await
    }

    /// The fault of `broker-pause`, or else that of `broker-restart`.
    fn broker_fault(&self, phase: GatePhase, placement: Placement) -> FaultPlan {
        let pause = format!("pause broker for {}", humantime::format_duration(self.plan.pause));
        match phase {
            GatePhase::BrokerPause => self.on_broker(pause, Signal::Pause, placement),
            _ => self.on_broker("restart broker".to_owned(), Signal::Terminate, placement),
        }
    }

    fn on_broker(&self, description: String, signal: Signal, placement: Placement) -> FaultPlan {
        let (impact, lasts) = match signal {
            Signal::Pause => (Impact::MaySever, self.plan.pause),
            Signal::Terminate | Signal::Kill => (Impact::Severs, Duration::ZERO),
        };
        let info = self.info(String::new(), impact, placement);
        let stops_broker = signal != Signal::Pause;
        let info = FaultInfo { description, scope: Scope::Broker, stops_broker, ..info };
        FaultPlan { lasts: Some(lasts), ..self.fault(info, FaultAction::Signal(signal)) }
    }

    async fn load(&mut self) -> Result<()> {
        self.publish(self.plan.messages, Some(self.plan.pace)).await?;
        self.rest().await;
        Ok(())
    }

    async fn learn(&mut self, learned: &mut Learned) -> Result<()> {
        for _ in 0..SAMPLES {
            if self.stalled {
                return Ok(());
            }
            let began = Instant::now();
            self.solo(None).await?;
            learned.handling = learned.handling.max(began.elapsed());
            // A worker that acks first, with no evidence to wait for, has yet to take its steps.
            self.quiet(QUIET / 2).await;
            let probe = self.route.probe();
            learned.trace.add(probe.taken());
            learned.log_bytes = probe.log_bytes;
        }
        self.record_trace(&learned.trace, None);
        if let Some(call) = learned.trace.first_call() {
            let actor = self.stop_at(&call, None, learned).await?.and_then(|stopped| stopped.actor);
            learned.has_child = actor.is_some_and(|actor| self.route.is_child(actor));
            self.route.release();
            self.rest().await;
        }
        let worker = self.run.plan.routes[self.plan.route].worker.as_ref();
        let is_database = |kind: &StepKind| matches!(kind, StepKind::Turn(_));
        if worker.is_some_and(|it| matches!(*it.evidence, Evidence::Postgres(_)))
            && !learned.trace.steps.iter().any(|it| is_database(&it.taken.step.kind))
        {
            let text = "the handler's queries did not pass the tap, so it cannot be stopped between them; \
                        have it connect to DATABASE_URL, or name its database under `dependencies`";
            self.record(Event::Observed { verdict: Verdict::Inconclusive, text: text.to_owned() });
        }
        Ok(())
    }

    async fn slow_handler(&mut self, learned: &Learned) -> Result<()> {
        let call = learned.trace.first_call().context("the handler makes no call")?;
        let description = format!(
            "Held the handler {} for {}",
            call.name,
            humantime::format_duration(self.plan.slow)
        );
        let info = self.info(description, Impact::Benign, Placement::Placed);
        let Some(stopped) = self.stop_at(&call, None, learned).await? else {
            self.announce(info);
            return Ok(());
        };
        let fault = self.begin(info);
        self.let_others_run(&stopped, Duration::ZERO, learned).await?;
        sleep(self.plan.slow).await;
        self.end(fault);
        self.conclude(fault, stopped.message).await;
        // A lone worker asks for nothing while it is busy, so its late ack can beat the redelivery.
        let late =
            self.read(|it| it.expired(self.plan.route).1.first().map(|&id| it.lineage.name(id)));
        if let Some(name) = late {
            let text = format!(
                "the ack timer of {name} ran out while the worker held it, so any other replica would \
                 work it too; report it as in progress, or lengthen the timer"
            );
            self.record(Event::Observed { verdict: Verdict::Fail, text });
        }
        Ok(())
    }

    async fn duplicate(&mut self, finished: u32) -> Result<()> {
        let own = self.route.own(finished);
        let name = self.read(|ledger| ledger.lineage.name(own));
        let info =
            self.info(format!("Published {name} again"), Impact::Duplicates, Placement::Placed);
        // A timed fault would have the publish wait without end for a broker that refuses it.
        let fault = self.begin(FaultInfo { timed: false, ..info });
        let outcome = workload::republish(&self.run.workload, vec![own], self.patience).await;
        self.run.accepted(outcome, own..own + 1).await?;
        self.end(fault);
        self.publish(1, None).await?;
        self.conclude(fault, finished).await;
        Ok(())
    }

    /// The worker is idle, so that only its heart-beat can tell it.
    async fn half_open(&mut self) -> Result<()> {
        let heartbeat = self.route.heartbeat().unwrap_or_default();
        // Some clients wait for a third missed beat, and look only twice in each interval.
        let (five, one) = (Duration::from_secs(5), Duration::from_secs(1));
        self.patience += ((heartbeat + five) * 2).max((heartbeat + one) * 3 + heartbeat / 2);
        let info =
            self.info("Left the link half open".to_owned(), Impact::Severs, Placement::Placed);
        self.while_idle(FaultInfo { is_silent: true, ..info }, Rule::DeadLink).await
    }

    async fn cancel(&mut self) -> Result<()> {
        let info =
            self.info("Cancelled the consumer".to_owned(), Impact::MaySever, Placement::Placed);
        self.route.allow_exit();
        self.while_idle(info, Rule::Cancel).await
    }

    async fn while_idle(&mut self, info: FaultInfo, rule: Rule) -> Result<()> {
        self.quiet(QUIET).await;
        // A client may hang up by itself whenever an idle read times out.
        self.until(|it| it.read(|ledger| ledger.absent_workers().is_empty())).await;
        let fault = self.land(self.fault(info, FaultAction::Link(rule))).await;
        let first = self.publish(3, None).await?.start;
        self.conclude(fault, first).await;
        Ok(())
    }
}
