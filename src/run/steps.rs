//! The step interpreter.

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep, timeout};

use super::{Audience, BrokerHandle, audit, drain, fixed, gate::Learned, invariants, queues};
use crate::{
    fault::{FaultContext, Faults},
    ledger::Ledger,
    model::{
        check::{Check, Verdict},
        event::{Client, DrainEnd, Event, Moment, Scope},
        forward::UNROUTABLE,
        identity::{MessageId, RouteId},
        metric::Unit,
        text::{counted, grouped},
    },
    recorder::{POLL, Recorder, is_met},
    scenario::{
        Action, Condition, DrainPlan, FaultPlan, Pace, Plan, Signal, Trigger, spec::MadeBy,
    },
    sync::lock,
    workload::{self, Shortfall, Workload},
};

/// How long `start_workers` waits without one more worker subscribing.
const SUBSCRIBE_PATIENCE: Duration = Duration::from_secs(30);
/// An interrupted run does not wait long for workers to say goodbye.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Run<'a> {
    handle: &'a BrokerHandle,
    pub plan: Arc<Plan>,
    pub workload: Arc<Workload>,
    pub recorder: Arc<Recorder>,
    pub context: Arc<FaultContext>,
    pub faults: Faults,
    pub learned: BTreeMap<RouteId, Learned>,
    pub learned_of_producer: Learned,
    /// Present once the run's queues may exist.
    pub claim: Option<queues::Claim>,
    /// The first phase's evidence could not be read, so the others could prove nothing either.
    pub is_futile: bool,
}

impl<'a> Run<'a> {
    pub fn new(workload: Workload, handle: &'a BrokerHandle) -> Self {
        let (plan, recorder) = (workload.plan.clone(), workload.recorder.clone());
        let workload = Arc::new(workload);
        let context = Arc::new(FaultContext {
            workload: workload.clone(),
            workers: Arc::default(),
            endpoint: handle.endpoint.clone(),
            nodes: handle.nodes.clone(),
            node_names: handle
                .shipped()
                .iter()
                .flat_map(|it| it.nodes)
                .map(|node| node.name)
                .collect(),
            closing: <_>::default(),
        });
        Self {
            handle,
            plan,
            workload,
            recorder,
            context,
            faults: Faults::default(),
            learned: BTreeMap::new(),
            learned_of_producer: Learned::default(),
            claim: None,
            is_futile: false,
        }
    }

    pub async fn steps(&mut self, audience: &impl Audience) -> Result<()> {
        for (index, actions) in self.plan.clone().steps.iter().enumerate() {
            audience.before_step(index).await;
            self.recorder.record(Event::StepStarted);
            for action in actions {
                if self.claim.is_none() && !matches!(action, Action::Connect) {
                    self.connect().await?;
                }
                self.act(action).await?;
                if self.is_futile {
                    break;
                }
            }
            self.recorder.record(Event::StepEnded);
            self.recorder.analysis(|analysis| audience.after_step(analysis, index))?;
            self.pass_on_notes(audience);
            if self.is_futile {
                audience
                    .note("The run ends here: its first phase must finish, with evidence of work, for the others to prove anything.");
                break;
            }
        }
        Ok(())
    }

    pub fn pass_on_notes(&self, audience: &impl Audience) {
        self.workload.externals.take_notes().iter().for_each(|line| audience.note(line));
    }

    /// Gives what could not be put right.
    pub async fn clean_up(mut self, keep: bool, cut_short: bool) -> Vec<anyhow::Error> {
        self.context.closing.cancel();
        self.faults.undo().await;
        let stopped = timeout(FAREWELL_PATIENCE, self.context.workers.stop()).await;
        let mut troubles: Vec<_> = stopped.ok().and_then(Result::err).into_iter().collect();
        drop(self.context);
        troubles.extend(self.workload.externals.close().await);
        let Some(queues::Claim { entry, mut owned, exchanges }) = self.claim else {
            return troubles;
        };
        let unaudited = self.recorder.read(|ledger| ledger.phase.is_open);
        for queue in self.plan.queues().filter(|it| it.is_fixed && !keep) {
            if unaudited && !queue.is_output {
                troubles.extend(audit::sweep(&self.workload, queue.route).await.err());
            }
        }
        // A binding of the run's would keep the worker's exchange in use.
        let bound =
            Vec::from_iter(self.plan.queues().filter(|it| it.is_bound).map(|queue| queue.name));
        if !keep && !bound.is_empty() {
            let made = std::mem::take(&mut *lock(&exchanges));
            troubles.extend(queues::unbind(self.handle, &bound, &made).await.err());
        }
        troubles.extend(self.workload.declared.finish(&*self.workload.driver, keep).await.err());
        for queue in self.plan.queues().filter(|it| it.is_fixed && !keep) {
            if owned.contains(&queue.name)
                && let Err(why) = fixed::check_removable(&*self.workload.driver, &queue.name).await
            {
                owned.retain(|name| *name != queue.name);
                troubles.push(why);
            }
        }
        match if keep { Ok(()) } else { queues::delete(self.handle, &owned, cut_short).await } {
            Ok(()) => entry.done(),
            Err(why) => troubles.push(why),
        }
        troubles
    }

    async fn act(&mut self, action: &Action) -> Result<()> {
        match action {
            Action::Connect => self.connect().await?,
            Action::OpenPhase => self.open_phase().await,
            Action::StartWorkers(routes) => {
                self.start_workers(routes).await?;
                let workers =
                    routes.iter().map(|&route| u64::from(self.plan.info.routes[route].replicas));
                self.observe(
                    Verdict::Pass,
                    format!("{} subscribed", counted(workers.sum(), "worker")),
                );
            }
            &Action::Gate { phase, batch } => self.gate_phase(phase, batch).await?,
            &Action::ProducerGate { phase, batch } => self.producer_phase(phase, batch).await?,
            &Action::Publish { batch, pace } => {
                self.publish(self.workload.lineage.roots(batch), pace).await?
            }
            &Action::Submit { batch, count, pace } => {
                let first = self.workload.lineage.roots(batch).start;
                self.start_producer().await?;
                self.publish(first..first + count, pace).await?
            }
            &Action::PauseRoute { route, paused } => self.pause_route(route, paused),
            Action::Faults(faults) => self.start_faults(faults).await,
            &Action::ExpectOutages { at_least, longest, .. } => {
                self.recorder.record(Event::OutagesExpected { at_least });
                self.observe(
                    Verdict::Pass,
                    format!("at least {at_least}, of up to {longest:?} each"),
                );
            }
            Action::Wait(trigger) => self.wait(trigger).await,
            Action::Drain => self.close_phase(self.drain_plan()).await?,
            Action::Check(check) => self.recorder.record(Event::Checked(Box::new(check.clone()))),
        }
        Ok(())
    }

    pub async fn close_phase(&mut self, plan: DrainPlan) -> Result<()> {
        let end = self.drain(plan).await?;
        if end == DrainEnd::Stalled {
            self.rule_out_an_absent_broker().await?;
        }
        self.recorder.record(Event::DrainEnded(end));
        self.faults.undo().await;
        self.recorder.tick()?;
        self.context.workers.stop().await?;
        let evidence = self.workload.externals.finish_collecting().await;
        let mut end = audit::audit(self.handle, &self.workload, self.drain_plan().stall).await?;
        // What went wrong meanwhile must end the run before the phase is judged.
        self.recorder.tick()?;
        if let Err(why) = evidence {
            let mask = self.plan.mask(&self.handle.endpoint);
            end.unfinished = Some(mask.text(&format!("{why:#}")));
            self.is_futile = self.recorder.read(|ledger| ledger.closed.is_empty());
        }
        self.recorder.record(Event::PhaseClosed(Box::new(end)));
        invariants::check(&self.workload, self.handle).await;
        Ok(())
    }

    fn observe(&self, verdict: Verdict, text: String) {
        self.recorder.record(Event::Observed { verdict, text });
    }

    pub fn drain_plan(&self) -> DrainPlan {
        self.plan.drains[self.recorder.read(|ledger| ledger.closed.len())]
    }

    async fn connect(&mut self) -> Result<()> {
        let broker = self.handle.describe(self.handle.greet().await?);
        let text = format!("{}, {}", broker.product, broker.protocol);
        self.recorder.record(Event::BrokerReady(Box::new(broker)));
        if self.claim.is_none() {
            let claim = self.claim.insert(queues::claim(self.handle, &self.workload).await?);
            let routes = Vec::from_iter(0..self.plan.routes.len());
            queues::declare(&self.workload, claim, &routes, MadeBy::Run).await?;
            // Production's queues are old, so a gate must not turn on what happens to a new one.
            if self.plan.signals_broker(&[Signal::Kill]) {
                sleep(self.workload.driver.capabilities().declare_lag).await;
            }
        }
        self.observe(Verdict::Pass, text);
        Ok(())
    }

    pub async fn open_phase(&self) {
        if self.recorder.read(|ledger| ledger.closed.is_empty()) {
            invariants::check(&self.workload, self.handle).await;
        }
        self.recorder.record(Event::PhaseOpened);
        let mut actions = self.plan.steps.iter().flatten();
        if actions
            .any(|action| matches!(action, Action::Check(Check::Counters | Check::QueuesEmpty)))
        {
            let counters = queues::counters(&self.workload, false).await;
            queues::record(&self.workload, Moment::Before, counters);
        }
    }

    pub async fn start_workers(&self, routes: &[RouteId]) -> Result<()> {
        if let Some(claim) = &self.claim {
            queues::declare(&self.workload, claim, routes, MadeBy::Workers).await?;
        }
        if self.plan.own_producer.as_ref().is_some_and(|it| it.declares) {
            self.start_producer().await?;
        }
        routes.iter().for_each(|&route| self.context.workers.start(&self.workload, route));
        self.workload.externals_ready(routes).await?;
        if let Some(claim) = &self.claim {
            queues::bind_outputs(&self.workload, claim, routes).await?;
        }
        let declares = self.plan.queues().any(|queue| queue.is_declared_by_worker);
        // A worker can change the timer of a queue that it did not make.
        let has_timer =
            self.recorder.read(|it| it.policies.iter().any(|it| it.ack_wait_ms.is_some()));
        if declares || has_timer {
            queues::read_policies(&self.workload, routes).await?;
        }
        if declares {
            queues::find_vacant_dead_letters(&self.workload, routes).await?;
        }
        self.await_subscriptions().await
    }

    /// A worker that cannot even subscribe has met a bad set-up, which ends the run.
    async fn await_subscriptions(&self) -> Result<()> {
        // One that subscribed and has already been hit by a fault did start.
        let missing = |ledger: &Ledger| {
            let mut absent = ledger.absent_workers();
            let consumers = ledger.registry.consumers.iter().rev();
            let recent =
                consumers.take_while(|consumer| consumer.subscribed_us >= ledger.phase.opened_us);
            let seen: std::collections::BTreeSet<_> =
                recent.map(|consumer| consumer.client).collect();
            absent.retain(|client| !seen.contains(client));
            absent
        };
        let mut absent = self.recorder.read(missing);
        while !absent.is_empty() {
            let fewer = self.recorder.until(|ledger| missing(ledger).len() < absent.len());
            let since_us = self.recorder.now_us();
            // An outage has a limit of its own.
            let met_outage = |ledger: &Ledger| {
                let mut outages = ledger.faults.iter().filter(|fault| fault.is_outage());
                outages.any(|outage| outage.ended_us.is_none_or(|ended_us| ended_us > since_us))
            };
            if timeout(SUBSCRIBE_PATIENCE, fewer).await.is_err() && !self.recorder.read(met_outage)
            {
                let why = self
                    .recorder
                    .read(|ledger| ledger.registry.last_errors.get(&absent[0]).cloned());
                let (name, why) =
                    (absent[0].name(&self.plan.info), why.unwrap_or("no reply".to_owned()));
                bail!("{name} never subscribed: {why}");
            }
            absent = self.recorder.read(missing);
        }
        Ok(())
    }

    async fn publish(&self, messages: Range<MessageId>, pace: Option<Pace>) -> Result<()> {
        let began = Instant::now();
        self.produce(messages.clone(), pace).await?;
        if self.has_producer_stalled() {
            self.observe(Verdict::Inconclusive, "the producer stopped accepting".to_owned());
            return Ok(());
        }
        let took = Unit::Seconds.show(began.elapsed().as_secs_f64());
        self.observe(
            Verdict::Pass,
            format!("{} accepted in {took}", grouped(messages.len() as u64)),
        );
        Ok(())
    }

    pub async fn produce(&self, messages: Range<MessageId>, pace: Option<Pace>) -> Result<()> {
        let stall = self.drain_plan().publish_stall;
        if self.recorder.read(|ledger| ledger.is_on_offer(messages.start)) {
            return self.submit(messages, pace, stall).await;
        }
        let outcome = workload::produce(&self.workload, messages.clone(), pace, stall).await;
        self.accepted(outcome, messages).await
    }

    /// Ends the run unless the broker accepted all of these, or a fault on the producer kept it from that.
    pub async fn accepted(
        &self,
        outcome: Result<(), Shortfall>,
        messages: Range<MessageId>,
    ) -> Result<()> {
        let Err(Shortfall(left)) = outcome else { return Ok(()) };
        self.rule_out_an_absent_broker().await?;
        let (count, stall) = (messages.len() as u64, self.drain_plan().publish_stall);
        let (accepted, count) = (grouped(count - u64::from(left)), grouped(count));
        let mut text = format!("{accepted} of {count} accepted, then none for {stall:?}");
        let route = self.workload.lineage.route(messages.start);
        let why = self.recorder.read(|Ledger { phase, registry, .. }| {
            let said = phase.last_block.as_ref().or(phase.routes[route].first_refusal.as_ref());
            said.or(registry.last_errors.get(&Client::Producer)).cloned()
        });
        text.extend(why.map(|why| format!(": {why}")));
        // A fault or a missing binding is the scenario's own finding, and no trouble of the environment's.
        if self.is_under_fault(Scope::Producer) || text.contains(UNROUTABLE) {
            self.observe(Verdict::Fail, text);
            return Ok(());
        }
        self.observe(Verdict::Inconclusive, text.clone());
        // Every later check would hold the missing messages against the workers.
        bail!("the broker stopped accepting ackcheck's own publishes: {text}")
    }

    /// A stall is a finding only if the broker is there, or a fault is keeping it away.
    pub async fn rule_out_an_absent_broker(&self) -> Result<()> {
        let Err(why) = self.handle.greet().await else { return Ok(()) };
        if self.is_under_fault(Scope::Broker) { Ok(()) } else { Err(why) }
    }

    fn is_under_fault(&self, scope: Scope) -> bool {
        self.recorder
            .read(|ledger| ledger.faults.iter().any(|it| it.is_active() && it.info.scope == scope))
    }

    fn pause_route(&self, route: RouteId, paused: bool) {
        self.recorder.record(Event::RoutePaused { route, paused });
        let replicas = self.context.workers.within(Scope::Route(route));
        replicas.iter().for_each(|replica| replica.pause_route(paused));
        self.observe(Verdict::Pass, if paused { "paused" } else { "resumed" }.to_owned());
    }

    /// Whether a fault hit anything is for the drain to find.
    async fn start_faults(&self, faults: &[FaultPlan]) {
        let last = self.faults.start(self.context.clone(), faults);
        let mut descriptions: Vec<_> =
            faults.iter().map(|fault| &*fault.info.description).collect();
        descriptions.dedup();
        let mut text = descriptions.join(", ");
        if descriptions.len() == 1 && faults.len() > 1 {
            text += &format!(", {} times", faults.len());
        }
        if faults[0].trigger.is_some() {
            return self.observe(Verdict::Pass, format!("armed: {text}"));
        }
        let done = |ledger: &Ledger| {
            let fault = &ledger.faults[last];
            if fault.info.timed { fault.ended_us } else { fault.landed_us }.is_some()
        };
        self.recorder.until(done).await;
        self.observe(Verdict::Pass, text);
    }

    async fn wait(&self, trigger: &Trigger) {
        let (since_us, stall) = (self.recorder.now_us(), self.drain_plan().stall);
        let mut clock = drain::IdleClock::since(since_us);
        loop {
            let now_us = self.recorder.now_us();
            let (met, idle) = self.recorder.read(|ledger| {
                (is_met(trigger, ledger, now_us - since_us), clock.idle(ledger, now_us))
            });
            if met {
                let waited = Unit::Seconds.show((now_us - since_us) as f64 / 1e6);
                return self.observe(Verdict::Pass, format!("waited {waited}"));
            }
            if idle > stall && trigger.condition != Condition::Elapsed {
                let text = format!("not met, and no progress for {stall:?}");
                return self.observe(Verdict::Inconclusive, text);
            }
            clock.sleep(POLL).await;
        }
    }
}
