//! One round of the gate: a message is stopped at a point, something is done to it, and all is let settle.

use std::{ops::Range, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::time::{Instant, sleep};

use super::{
    Learned,
    trace::{Target, Trace},
};
use crate::{
    host::OutputBlock,
    ledger::{FaultRecord, Ledger, Life},
    model::{
        check::Verdict,
        event::{Event, FaultId, FaultInfo, Impact, Lease, Scope},
        gate::{Placement, Step, StepKind},
        identity::{MessageId, RouteId},
    },
    observe::Actor,
    recorder::POLL,
    run::{
        drain::{IdleClock, awaits_retry},
        steps::Run,
    },
    scenario::{Aim, FaultAction, FaultPlan, GatePlan, Pace, Signal},
    workload::GatedRoute,
};

/// A worker that has done nothing for this long has fallen quiet, and its acks have been applied.
pub const QUIET: Duration = Duration::from_millis(300);
/// The same between rounds, where it is only to tell one message's steps from the next one's.
const LULL: Duration = Duration::from_millis(60);
/// Outlasts the interval at which clients send their grouped acks.
pub const LONG_HOLD: Duration = Duration::from_millis(1500);
/// A worker that polls its dependencies never falls quiet.
const MOST_CHATTER: Duration = Duration::from_millis(500);
/// Work that is still missing this long after its ack is left for the drain to wait for.
const LATE_WORK: Duration = Duration::from_secs(1);
/// Follow a stopped message in, so that a worker's other handlers have something to ack.
const COMPANIONS: u32 = 2;
/// How many messages may pass a point by before it is given up.
pub const MOST_MISSES: u32 = 12;

/// One phase of the gate, while its workers run.
pub struct Rounds<'a> {
    pub run: &'a Run<'a>,
    pub plan: GatePlan,
    pub route: GatedRoute<'a>,
    /// The phase's messages that have not been published.
    pub unused: Range<MessageId>,
    /// How long the worker may go without progress.
    pub patience: Duration,
    /// It has, so nothing more can be tried.
    pub stalled: bool,
}

/// The time for which the gate keeps a handler waiting, and the repeats that came before it.
pub struct Wait {
    fault: FaultId,
    repeats: u64,
}

/// A message that is being kept at a point.
pub struct Stopped {
    /// As it was published, at the head of the chain.
    pub message: MessageId,
    /// `None` at a log line, which is kept back by the output's being blocked.
    pub actor: Option<Actor>,
    _blocks: Vec<OutputBlock>,
}

impl Rounds<'_> {
    pub fn read<T>(&self, look: impl FnOnce(&Ledger) -> T) -> T {
        self.run.recorder.read(look)
    }

    pub fn record(&self, event: Event) {
        self.run.recorder.record(event);
    }

    /// Makes this the route that is broken.
    pub fn turn_to(&mut self, route: RouteId) -> Result<()> {
        self.route.probe().clear();
        self.route = self.run.workload.gated(route).context("the gate's route has no worker")?;
        self.plan.route = route;
        Ok(())
    }

    /// The route's name, where the gate breaks several.
    fn route_name(&self) -> Option<&str> {
        let info = &self.run.plan.info;
        let has_several = info.gate.as_ref().is_some_and(|gate| !gate.then.is_empty());
        has_several.then(|| &*info.routes[self.plan.route].name)
    }

    pub fn record_trace(&self, trace: &Trace, after_failure_of: Option<String>) {
        let route = self.route_name().map(str::to_owned);
        self.record(Event::Traced { steps: trace.names(), after_failure_of, route });
    }

    pub fn take(&mut self, count: u32) -> Result<Range<MessageId>> {
        ensure!(
            count as usize <= self.unused.len(),
            "the handler has more steps than the gate can try"
        );
        let messages = self.unused.start..self.unused.start + count;
        self.unused.start = messages.end;
        Ok(messages)
    }

    pub async fn publish(&mut self, count: u32, pace: Option<Pace>) -> Result<Range<MessageId>> {
        let messages = self.take(count)?;
        if !self.stalled {
            self.run.produce(messages.clone(), pace).await?;
            // The exchange that they go through may lead nowhere.
            let is_out =
                |it: &Ledger| it.life(messages.start).is_some_and(|it| it.is(Life::PUBLISHED));
            self.stalled = match self.read(|it| it.is_on_offer(messages.start)) {
                true => self.run.has_producer_stalled(),
                false => !self.read(is_out),
            };
        }
        Ok(messages)
    }

    /// Waits for this, or until the worker has made no progress for too long.
    pub async fn until(&mut self, mut met: impl FnMut(&Self) -> bool) -> bool {
        let mut clock = IdleClock::since(self.run.recorder.now_us());
        while !self.stalled && !met(self) {
            let now_us = self.run.recorder.now_us();
            // Giving up on a retry is no stall, and `met` is asked once more after that.
            self.stalled = self.read(|ledger| clock.idle(ledger, now_us)) > self.patience
                && !awaits_retry(&self.run.workload, self.patience, LATE_WORK);
            clock.sleep(POLL).await;
        }
        !self.stalled
    }

    /// Waits until the worker has done nothing for this long.
    pub async fn quiet(&self, span: Duration) {
        let activity = || {
            let events =
                self.read(|it| it.phase.sum(|on| on.deliveries + on.acks_sent + on.returns));
            self.route.probe().activity + events
        };
        let (began, mut last) = (Instant::now(), (activity(), Instant::now()));
        while last.1.elapsed() < span && began.elapsed() < span + MOST_CHATTER {
            sleep(POLL).await;
            last = Some(activity())
                .filter(|&now| now != last.0)
                .map_or(last, |now| (now, Instant::now()));
        }
    }

    pub fn is_at_rest(&self) -> bool {
        let now_us = self.run.recorder.now_us();
        self.read(|ledger| {
            let is_overdue = ledger.phase.stall.idle_us(now_us) > LATE_WORK.as_micros() as u64;
            ledger.is_settled()
                && ledger.absent_workers().is_empty()
                && (ledger.is_complete() || is_overdue)
        }) && !awaits_retry(&self.run.workload, self.patience, Duration::ZERO)
    }

    /// Waits until the worker is back and has dealt with everything. False if it never does.
    pub async fn rest(&mut self) -> bool {
        while self.until(Self::is_at_rest).await {
            self.quiet(LULL).await;
            if self.is_at_rest() {
                return true;
            }
        }
        false
    }

    /// One message alone, through the whole handler. Its steps are then the probe's.
    pub async fn solo(&mut self, fails_at: Option<&Step>) -> Result<MessageId> {
        self.route.probe().follow(self.route.own(self.unused.start), fails_at.cloned(), None);
        let message = self.publish(1, None).await?.start;
        self.rest().await;
        Ok(message)
    }

    /// Brings a message to a point, on the path that follows a failure if one is given.
    pub async fn stop_at(
        &mut self,
        target: &Target,
        fails_at: Option<&Step>,
        learned: &Learned,
    ) -> Result<Option<Stopped>> {
        if target.point.step.kind == StepKind::Log {
            return self.stop_at_log_line(learned).await;
        }
        for _ in 0..MOST_MISSES {
            let message = self.unused.start;
            self.route.probe().follow(
                self.route.own(message),
                fails_at.cloned(),
                Some(target.point.clone()),
            );
            self.publish(1, None).await?;
            // A worker that acks first is at rest before it has begun.
            while self.until(|it| it.route.probe().stopped().is_some() || it.is_at_rest()).await
                && self.route.probe().stopped().is_none()
            {
                self.quiet(QUIET).await;
                if self.is_at_rest() {
                    break;
                }
            }
            let actor = self.route.probe().stopped();
            if actor.is_some() && !self.stalled {
                return Ok(Some(Stopped { message, actor, _blocks: Vec::new() }));
            }
            self.route.release();
            if self.stalled {
                break;
            }
        }
        Ok(None)
    }

    /// However fast the handler is, it cannot write a line for which the pipe has no room.
    async fn stop_at_log_line(&mut self, learned: &Learned) -> Result<Option<Stopped>> {
        let Some(_blocks) = self.route.block_output(learned.log_bytes).await else {
            let text = "the worker does not wait for its output, so an ack before its log line \
                        cannot be ruled out; choose other `evidence`";
            self.record(Event::Observed { verdict: Verdict::Inconclusive, text: text.to_owned() });
            return Ok(None);
        };
        self.route.probe().clear();
        let message = self.publish(1, None).await?.start;
        self.until(|it| {
            it.read(|ledger| {
                ledger.life(it.route.own(message)).is_some_and(|life| life.deliveries > 0)
            })
        })
        .await;
        sleep(learned.handling * 2).await;
        Ok((!self.stalled).then_some(Stopped { message, actor: None, _blocks }))
    }

    /// Keeps the message where it is until whatever does not wait for it has happened.
    pub async fn let_others_run(
        &mut self,
        stopped: &Stopped,
        span: Duration,
        learned: &Learned,
    ) -> Result<()> {
        if stopped.actor.is_some() {
            self.publish(COMPANIONS, None).await?;
            sleep(learned.handling.min(LONG_HOLD)).await;
        }
        self.quiet(span).await;
        Ok(())
    }

    /// What the gate's faults on the worker have in common.
    pub fn info(&self, description: String, impact: Impact, placement: Placement) -> FaultInfo {
        let named =
            |text: String| self.route_name().map_or(text.clone(), |it| format!("{it}: {text}"));
        let placement = match placement {
            Placement::Point(point) => Placement::Point(named(point)),
            other => other,
        };
        FaultInfo {
            description: named(description),
            scope: Scope::Route(self.plan.route),
            impact,
            timed: true,
            kills: false,
            stops_broker: false,
            is_silent: false,
            placement,
        }
    }

    pub fn fault(&self, info: FaultInfo, action: FaultAction) -> FaultPlan {
        let kills = matches!(action, FaultAction::Signal(Signal::Kill));
        let aim = if info.scope == Scope::Broker { Aim::Broker } else { Aim::Clients(info.scope) };
        FaultPlan {
            info: FaultInfo { kills, ..info },
            action,
            aim,
            trigger: None,
            lasts: Some(Duration::ZERO),
        }
    }

    /// Returns once it has landed.
    pub async fn land(&self, fault: FaultPlan) -> FaultId {
        let id = self.run.faults.start(self.run.context.clone(), &[fault]);
        self.run.recorder.until(|ledger| ledger.faults[id].landed_us.is_some()).await;
        id
    }

    /// For a fault that the gate carries out by itself, or that it could not place.
    pub fn announce(&self, info: FaultInfo) -> FaultId {
        let fault = self.read(|ledger| ledger.faults.len());
        self.record(Event::FaultArmed(Box::new(info)));
        fault
    }

    pub fn begin(&self, info: FaultInfo) -> FaultId {
        let fault = self.announce(info);
        self.record(Event::FaultStarted { fault });
        self.record(Event::FaultLanded { fault });
        fault
    }

    pub fn end(&self, fault: FaultId) {
        self.record(Event::FaultEnded { fault, hits: None });
    }

    pub fn has_timer(&self) -> bool {
        matches!(self.run.workload.driver.capabilities().lease, Lease::Timer(_))
    }

    /// An ack timer runs on while the gate keeps a handler waiting, so there the wait is a fault.
    pub fn begin_wait(&self, place: &str) -> Option<Wait> {
        let info = self.info(format!("Waited {place}"), Impact::MaySever, Placement::Extra);
        let begin = || self.begin(FaultInfo { timed: false, ..info });
        self.has_timer().then(|| Wait { fault: begin(), repeats: self.repeats() })
    }

    /// It has hit something only if a message came again meanwhile.
    pub fn end_wait(&self, wait: Option<Wait>) {
        if let Some(Wait { fault, repeats }) = wait {
            self.record(Event::FaultEnded { fault, hits: Some(self.repeats() - repeats) });
        }
    }

    fn repeats(&self) -> u64 {
        self.read(|ledger| ledger.phase.sum(|route| route.repeated_deliveries.total()))
    }

    /// Lets everything settle, and ties the messages from `first` on to the fault.
    pub async fn conclude(&mut self, fault: FaultId, first: MessageId) {
        self.route.release();
        self.run.recorder.until(|ledger| ledger.faults[fault].ended_us.is_some()).await;
        let began = Instant::now();
        let FaultRecord { info, started_us, ended_us, .. } =
            self.read(|it| it.faults[fault].clone());
        if let (Scope::Broker, Some(from_us), Some(to_us)) = (info.scope, started_us, ended_us) {
            self.allow_for(Duration::from_micros(to_us - from_us));
        }
        if self.rest().await {
            self.allow_for(began.elapsed());
        }
        self.record(Event::FaultTried { fault, first, end: self.unused.start });
    }

    /// A worker that has been trying for this long may, by doubling, next pause for twice as long.
    pub fn allow_for(&mut self, trying: Duration) {
        self.patience = self.patience.max(self.plan.recovery + trying * 2);
    }
}
