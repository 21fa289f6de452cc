//! The gate: learns what a user's handler does with a message, and then breaks it at every step.

mod points;
mod poison;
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
        gate::{GatePhase, Placement, StepKind},
        metric::Metric,
    },
    observe::Failure,
    scenario::{DrainPlan, FaultAction, FaultPlan, GatePlan, Signal, spec::Evidence},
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
}

impl Run<'_> {
    pub(super) async fn gate_phase(&mut self, phase: GatePhase, batch: usize) -> Result<()> {
        let plan = self.plan.gate.context("the plan has no gate")?;
        self.open_phase().await;
        if let Some(why) = self.why_not(phase) {
            self.recorder.record(Event::PhaseSkipped(why.to_owned()));
            return Ok(());
        }
        let (workload, mut learned) = (self.workload.clone(), std::mem::take(&mut self.learned));
        let route = || workload.gated(plan.route).context("the gate's route has no worker");
        // A handler may rightly block its heart-beats for as long as it usually takes.
        let heartbeat = SHORT_HEARTBEAT + Duration::from_secs(learned.handling.as_secs());
        let _lowered = match phase {
            GatePhase::HalfOpen => route()?.apply(Rule::Heartbeat(heartbeat)),
            _ => Vec::new(),
        };
        let began = Instant::now();
        self.start_workers(&Vec::from_iter(0..self.plan.routes.len())).await?;
        learned.start_up = learned.start_up.max(began.elapsed());
        let mut rounds = Rounds {
            run: self,
            plan,
            route: route()?,
            unused: workload.lineage.roots(batch),
            patience: plan.recovery + learned.start_up + learned.handling,
            stalled: false,
        };
        rounds.run_phase(phase, &mut learned).await?;
        rounds.find_set_aside().await?;
        let Rounds { patience, stalled, .. } = rounds;
        self.learned = learned;

        let stall = if stalled { Duration::ZERO } else { patience };
        let recovery = patience + self.recorder.read(Ledger::longest_lease);
        self.close_phase(DrainPlan { stall, ..self.drain_plan() }).await?;
        route()?.probe().clear();
        if !self.is_futile {
            self.check_gate_phase(phase, plan, recovery);
        }
        // With no trace there are no points.
        self.is_futile |= phase == GatePhase::Clean && stalled;
        Ok(())
    }

    fn why_not(&self, phase: GatePhase) -> Option<&'static str> {
        let Learned { trace, has_child, .. } = &self.learned;
        let can_fail = trace.steps.iter().any(|it| it.taken.failure != Failure::Impossible);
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
            GatePhase::BrokerPause | GatePhase::BrokerRestart if self.context.nodes.is_empty() => {
                "the broker is yours, and no --container names it"
            }
            _ => return None,
        })
    }

    fn check_gate_phase(&self, phase: GatePhase, plan: GatePlan, recovery: Duration) {
        let at_most =
            |metric, limit| Check::Bound(Bound { metric, comparison: Comparison::AtMost, limit });
        let (none, excused) = (Limit::Value(0.0), Limit::InFlight);
        let repeats =
            if self.plan.info.routes[plan.route].forbids_repeats { none } else { excused };
        let has_recovered =
            self.recorder.read(|it| it.closed.last()?.metrics.recovery_time).is_some();
        let checks = [
            Some(Check::Accounting),
            Some(at_most(Metric::DeadLettered, excused)),
            Some(at_most(Metric::SettlementsLost, none)),
            Some(at_most(Metric::AbsentWorkers, none)),
            Some(at_most(Metric::RepeatedExecutions, repeats)),
            // A worker that is told to go may hand back what it holds, and get it again before it has gone.
            (phase != GatePhase::Sigterm).then(|| at_most(Metric::RepeatedDeliveries, excused)),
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
        let broker = |description: String, impact, signal, lasts| {
            let (scope, stops_broker) = (Scope::Broker, signal != Signal::Pause);
            let info = FaultInfo {
                scope,
                stops_broker,
                ..self.info(description, impact, Placement::Triggered)
            };
            FaultPlan { lasts: Some(lasts), ..self.fault(info, FaultAction::Signal(signal)) }
        };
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
            GatePhase::BrokerPause => {
                let description =
                    format!("pause broker for {}", humantime::format_duration(self.plan.pause));
                broker(description, Impact::MaySever, Signal::Pause, self.plan.pause)
            }
            GatePhase::BrokerRestart => broker(
                "restart broker".to_owned(),
                Impact::Severs,
                Signal::Terminate,
                Duration::ZERO,
            ),
        };
        self.under_load(fault, self.plan.messages, Some(self.plan.pace)).await
    }

    async fn learn(&mut self, learned: &mut Learned) -> Result<()> {
        self.publish(self.plan.messages, Some(self.plan.pace)).await?;
        self.rest().await;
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
        self.record(Event::Traced { steps: learned.trace.names(), after_failure_of: None });
        if let Some(call) = learned.trace.first_call() {
            let actor = self.stop_at(&call, None, learned).await?.and_then(|stopped| stopped.actor);
            learned.has_child = actor.is_some_and(|actor| self.route.is_child(actor));
            self.route.release();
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
        Ok(())
    }

    async fn duplicate(&mut self, finished: u32) -> Result<()> {
        let name = self.read(|ledger| ledger.lineage.name(finished));
        let fault = self.begin(self.info(
            format!("Published {name} again"),
            Impact::Duplicates,
            Placement::Placed,
        ));
        let outcome = workload::republish(&self.run.workload, vec![finished], self.patience).await;
        self.run.accepted(outcome, finished..finished + 1).await?;
        self.end(fault);
        self.publish(1, None).await?;
        self.conclude(fault, finished).await;
        Ok(())
    }

    /// The worker is idle, so that only its heart-beat can tell it.
    async fn half_open(&mut self) -> Result<()> {
        let heartbeat = self.route.heartbeat().unwrap_or_default();
        // Some clients wait for a third missed beat.
        let (five, one) = (Duration::from_secs(5), Duration::from_secs(1));
        self.patience += ((heartbeat + five) * 2).max((heartbeat + one) * 3);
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
        let fault = self.land(self.fault(info, FaultAction::Link(rule))).await;
        let first = self.publish(3, None).await?.start;
        self.conclude(fault, first).await;
        Ok(())
    }
}
