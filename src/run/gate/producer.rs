//! The gate for a user's producer: learns what it does with a submission, and breaks it at every
//! step. Whatever it has answered 2xx must then arrive.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::{join, join_all};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Learned, SAMPLES,
    points::{Blow, REACTION},
    round::{MOST_MISSES, QUIET, Rounds},
    trace::{Target, Trace},
};
use crate::{
    model::{
        check::{Bound, Check, Comparison, Limit},
        event::{Event, FaultId, FaultInfo, Impact, Scope},
        gate::{GatePhase, PRODUCER, Placement, Step},
        identity::MessageId,
        metric::Metric,
    },
    observe::{Failure, Point},
    recorder::POLL,
    run::steps::Run,
    scenario::{DrainPlan, FaultPlan, GatePlan},
};

/// Between the submissions that are made while the broker is away.
const OUTAGE_PACE: Duration = Duration::from_millis(200);
/// The most of those, so that a slow restart leaves messages for the rest of the phase.
const OUTAGE_MESSAGES: u32 = 200;

/// A submission that may not have been answered yet.
struct Request {
    message: MessageId,
    answer: AbortOnDropHandle<bool>,
}

/// One phase of the producer's gate.
struct ProducerRounds<'a> {
    rounds: Rounds<'a>,
    learned: &'a mut Learned,
}

impl Run<'_> {
    pub async fn producer_phase(&mut self, phase: GatePhase, batch: usize) -> Result<()> {
        let route = self.plan.info.batches[batch].route;
        let plan = GatePlan { route, ..self.plan.gate.context("the plan has no gate")? };
        self.open_phase().await;
        if let Some(why) = self.why_not_for_producer(phase) {
            self.recorder.record(Event::PhaseSkipped(why.to_owned()));
            return Ok(());
        }
        let workload = self.workload.clone();
        let mut learned = std::mem::take(&mut self.learned_of_producer);
        let producer = || workload.gated_producer().context("the plan has no producer");
        let rounds = Rounds {
            run: self,
            plan,
            route: producer()?,
            unused: workload.lineage.roots(batch),
            patience: plan.recovery + learned.start_up + learned.handling,
            stalled: false,
        };
        let mut own = ProducerRounds { rounds, learned: &mut learned };
        own.run_phase(phase).await?;
        let Rounds { patience, stalled, .. } = own.rounds;
        self.learned_of_producer = learned;

        producer()?.probe().clear();
        let is_overdue = stalled && !self.has_producer_stalled();
        let stall = if is_overdue { Duration::ZERO } else { patience };
        self.close_phase(DrainPlan { stall, ..self.drain_plan() }).await?;
        if !self.is_futile {
            self.check_producer_phase();
        }
        // With no trace there are no points.
        self.is_futile |= phase == GatePhase::Clean && stalled;
        Ok(())
    }

    fn why_not_for_producer(&self, phase: GatePhase) -> Option<&'static str> {
        let mut steps = self.learned_of_producer.trace.steps.iter();
        match phase {
            GatePhase::HandlerError => (steps.all(|it| it.taken.failure == Failure::Impossible))
                .then_some("the producer waits for no answer that could be an error"),
            _ => self.why_not(phase, &self.learned_of_producer),
        }
    }

    fn check_producer_phase(&self) {
        let at_most =
            |metric, limit| Check::Bound(Bound { metric, comparison: Comparison::AtMost, limit });
        let forbids_repeats = self.plan.info.routes.iter().any(|it| it.forbids_repeats);
        let checks = [
            Some(Check::Accounting),
            Some(at_most(Metric::DeadLettered, Limit::InFlight)),
            Some(at_most(Metric::RepeatedDeliveries, Limit::InFlight)),
            forbids_repeats.then(|| at_most(Metric::RepeatedExecutions, Limit::Value(0.0))),
        ];
        for check in checks.into_iter().flatten() {
            self.recorder.record(Event::Checked(Box::new(check)));
        }
    }
}

impl ProducerRounds<'_> {
    async fn run_phase(&mut self, phase: GatePhase) -> Result<()> {
        if matches!(phase, GatePhase::BrokerPause | GatePhase::BrokerRestart) {
            // It needs no work in its way, since an outbox may have published nothing yet.
            let fault = self.rounds.broker_fault(phase, Placement::Placed);
            return self.under_broker_fault(fault).await;
        }
        // A producer may declare its queue only as it first publishes.
        let declares = self.rounds.run.plan.own_producer.as_ref().is_some_and(|it| it.declares);
        if !declares {
            self.start_workers().await?;
        }
        self.start_producer().await?;
        if declares {
            self.start_workers().await?;
        }
        self.rounds.rest().await;
        match phase {
            GatePhase::Sigterm => self.at_every_point(Blow::Terminate).await,
            GatePhase::Sigkill => self.at_every_point(Blow::Kill).await,
            GatePhase::Reset => self.at_every_point(Blow::Reset).await,
            GatePhase::HandlerError => self.fail_each_step().await,
            _ => self.learn().await,
        }
    }

    async fn start_workers(&self) -> Result<()> {
        let run = self.rounds.run;
        run.start_workers(&Vec::from_iter(0..run.plan.routes.len())).await
    }

    /// What it does only for its first message, such as connecting, is no part of the trace.
    async fn start_producer(&mut self) -> Result<()> {
        let began = Instant::now();
        self.rounds.run.start_producer().await?;
        self.submit(1).await?;
        self.learned.start_up = self.learned.start_up.max(began.elapsed());
        let needed = self.rounds.plan.recovery + self.learned.start_up + self.learned.handling;
        self.rounds.patience = self.rounds.patience.max(needed);
        Ok(())
    }

    /// Returns once this many have been promised, or the producer has stalled.
    async fn submit(&mut self, count: u32) -> Result<()> {
        let Rounds { run, plan, patience, .. } = self.rounds;
        run.submit(self.rounds.take(count)?, Some(plan.pace), patience).await?;
        self.rounds.stalled |= run.has_producer_stalled();
        Ok(())
    }

    /// Submits one message, once, and waits for nothing.
    fn request(&mut self) -> Result<Request> {
        let (message, workload) = (self.rounds.take(1)?.start, self.rounds.run.workload.clone());
        let answer = tokio::spawn(async move { workload.submit(message, Duration::ZERO).await });
        Ok(Request { message, answer: AbortOnDropHandle::new(answer) })
    }

    /// Follows one submission until the probe has stopped or failed it, or it has passed by.
    async fn follow(
        &mut self,
        fails_at: Option<&Step>,
        stops_at: Option<&Point>,
    ) -> Result<Request> {
        {
            let (mut probe, message) = (self.rounds.route.probe(), self.rounds.unused.start);
            probe.follow(message, fails_at.cloned(), stops_at.cloned());
            probe.delivered(message);
        }
        let request = self.request()?;
        let is_met = |it: &Rounds| {
            let probe = it.route.probe();
            probe.stopped().is_some() || fails_at.is_some() && !probe.is_yet_to_fail()
        };
        // The request has a time limit of its own.
        while !is_met(&self.rounds) && !request.answer.is_finished() {
            sleep(POLL).await;
        }
        self.rounds.until(|it| is_met(it) || it.is_at_rest()).await;
        if !is_met(&self.rounds) {
            self.rounds.quiet(QUIET / 2).await;
        }
        Ok(request)
    }

    async fn learn(&mut self) -> Result<()> {
        self.submit(self.rounds.plan.messages).await?;
        let mut trace = Trace::default();
        let mut samples = 0;
        for _ in 0..SAMPLES + MOST_MISSES {
            if samples == SAMPLES || !self.rounds.rest().await {
                break;
            }
            let began = Instant::now();
            if self.follow(None, None).await?.answer.await? {
                self.learned.handling = self.learned.handling.max(began.elapsed());
                trace.add(self.rounds.route.probe().taken());
                samples += 1;
            }
        }
        if !self.rounds.stalled {
            ensure!(samples > 0, "the producer promised none of the messages to be traced");
            let (steps, route) = (trace.names(), Some(PRODUCER.to_owned()));
            self.rounds.record(Event::Traced { steps, after_failure_of: None, route });
        }
        self.learned.trace = trace;
        Ok(())
    }

    fn info(&self, description: String, impact: Impact, point: &str) -> FaultInfo {
        let placement = Placement::Point(format!("{PRODUCER}: {point}"));
        let usual = self.rounds.info(String::new(), impact, Placement::Placed);
        FaultInfo { description, scope: Scope::Producer, placement, ..usual }
    }

    async fn at_every_point(&mut self, blow: Blow) -> Result<()> {
        let action = blow.action().context("a producer has no child to kill")?;
        for Target { point, name, place, is_occasional } in self.learned.trace.targets() {
            let info =
                self.info(format!("{} the producer {place}", blow.verb()), Impact::Severs, &name);
            let Some(request) = self.bring_to(None, Some(&point)).await? else {
                if !is_occasional {
                    self.rounds.announce(info);
                }
                continue;
            };
            // An answer that does not wait for the step is given meanwhile.
            sleep(QUIET + self.learned.handling.min(QUIET * 4)).await;
            let fault = self.rounds.land(self.rounds.fault(info, action.clone())).await;
            if blow != Blow::Kill {
                sleep(REACTION).await;
            }
            self.conclude(fault, request).await?;
        }
        Ok(())
    }

    async fn fail_each_step(&mut self) -> Result<()> {
        for index in 0..self.learned.trace.steps.len() {
            let trace = &self.learned.trace;
            let (taken, name) = (trace.steps[index].taken.clone(), trace.name(index));
            let is_occasional = trace.is_occasional(index);
            if taken.failure == Failure::Impossible {
                continue;
            }
            // The producer may answer an error by giving up its connection, or by sending again.
            let description = format!("Failed the producer's {name}");
            let info = self.info(description, Impact::MaySever, &format!("{name} fails"));
            match self.bring_to(Some(&taken.step), None).await? {
                Some(request) => {
                    let fault = self.rounds.begin(info);
                    self.rounds.end(fault);
                    self.conclude(fault, request).await?;
                }
                None if is_occasional => {}
                None => drop(self.rounds.announce(info)),
            }
        }
        Ok(())
    }

    /// Gives the submission that the probe has failed or stopped, if one of a few was.
    async fn bring_to(
        &mut self,
        fails_at: Option<&Step>,
        stops_at: Option<&Point>,
    ) -> Result<Option<Request>> {
        for _ in 0..MOST_MISSES {
            if self.rounds.stalled {
                break;
            }
            let request = self.follow(fails_at, stops_at).await?;
            let mut probe = self.rounds.route.probe();
            if probe.stopped().is_some() || fails_at.is_some() && !probe.is_yet_to_fail() {
                return Ok(Some(request));
            }
            probe.clear();
        }
        Ok(None)
    }

    /// Lets the request end, has the producer show that it is back, and lets everything arrive.
    async fn conclude(&mut self, fault: FaultId, request: Request) -> Result<()> {
        self.rounds.route.release();
        self.rounds.run.recorder.until(|ledger| ledger.faults[fault].ended_us.is_some()).await;
        request.answer.await?;
        self.submit(1).await?;
        self.rounds.conclude(fault, request.message).await;
        Ok(())
    }

    /// The workers start only afterwards, so that the fault finds every message at rest.
    async fn under_broker_fault(&mut self, fault: FaultPlan) -> Result<()> {
        let first = self.rounds.unused.start;
        self.start_producer().await?;
        self.submit(self.rounds.plan.messages).await?;
        let Rounds { run, .. } = self.rounds;
        let (began, id) = (Instant::now(), run.faults.start(run.context.clone(), &[fault]));
        let is_over = || run.recorder.read(|ledger| ledger.faults[id].ended_us.is_some());
        let mut requests = Vec::new();
        while !is_over() {
            if requests.len() < OUTAGE_MESSAGES as usize {
                requests.push(self.request()?.answer);
            }
            sleep(OUTAGE_PACE).await;
        }
        let usual = self.rounds.patience;
        self.rounds.allow_for(began.elapsed());
        let (_, submitted) = join(join_all(requests), self.submit(3)).await;
        submitted?;
        self.start_workers().await?;
        // Only a relay that has yet to publish can still be backing off.
        if self.rounds.read(|ledger| ledger.phase.submissions.unsent) == 0 {
            self.rounds.patience = usual;
        }
        self.rounds.rest().await;
        self.rounds.record(Event::FaultTried { fault: id, first, end: self.rounds.unused.start });
        Ok(())
    }
}
