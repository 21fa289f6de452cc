//! Waits for a phase's work to end: complete, stalled, or at its `until`.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::queues;
use crate::{
    ledger::Ledger,
    model::{event::DrainEnd, policy::Counters},
    recorder::POLL,
    scenario::{DrainPlan, spec::Until},
    workload::Workload,
};

/// Where the broker will not say what it holds, this long without a delivery means nothing.
const QUIET_US: u64 = 1_000_000;
const COUNTER_POLL: Duration = Duration::from_millis(50);
/// A timer that is later than this was not late by itself: this process was not running.
const TIMER_LATENESS: Duration = Duration::from_millis(100);

pub(super) async fn wait(workload: &Workload, plan: DrainPlan) -> DrainEnd {
    let recorder = &workload.recorder;
    let mut clock = IdleClock::since(recorder.now_us());
    loop {
        let mut pause = POLL;
        let is_retry_away = awaits_retry(workload, plan.stall, Duration::ZERO);
        if !is_retry_away && recorder.read(is_at_rest) {
            if broker_agrees(workload).await {
                return DrainEnd::Complete;
            }
            pause = COUNTER_POLL;
        }
        let now_us = recorder.now_us();
        if recorder.read(|ledger| is_reached(plan.until, ledger)) {
            return DrainEnd::Until;
        }
        let excused = is_retry_away
            || recorder.read(|ledger| is_at_rest(ledger) && now_us < quiet_at_us(ledger, &[]));
        if recorder.read(|ledger| clock.idle(ledger, now_us)) > plan.stall && !excused {
            return DrainEnd::Stalled;
        }
        clock.sleep(pause).await;
    }
}

/// Whether a worker's retry may yet come back, or might have until `ago`.
pub(super) fn awaits_retry(workload: &Workload, patience: Duration, ago: Duration) -> bool {
    let first = workload.plan.gate.map_or(patience, |gate| gate.recovery.min(patience));
    let at_us = workload.recorder.now_us().saturating_sub(ago.as_micros() as u64);
    workload.recorder.read(|ledger| ledger.awaits_retry(at_us, first, patience))
}

/// How long a step has seen no progress. Time in which this process was stopped does not count:
/// its workers and its tap were stopped with it. Nor does one lease, since a delivery that was
/// lost on its way is parked on the broker for that long, unknown to the ledger.
pub(super) struct IdleClock {
    since_us: u64,
    /// The last reading, with that time in it.
    gross: Duration,
    away: Duration,
}

impl IdleClock {
    pub fn since(since_us: u64) -> Self {
        Self { since_us, gross: Duration::ZERO, away: Duration::ZERO }
    }

    pub fn idle(&mut self, ledger: &Ledger, now_us: u64) -> Duration {
        let stall = &ledger.phase.stall;
        // The ledger's clock runs only once workers have been started.
        let counted =
            ledger.phase.routes.iter().any(|route| route.started) || stall.is_stopped_by_fault();
        let idle_us = if counted { stall.idle_us(now_us) } else { u64::MAX };
        let gross = Duration::from_micros(idle_us.min(now_us - self.since_us));
        if gross < std::mem::replace(&mut self.gross, gross) {
            self.away = Duration::ZERO;
        }
        self.away = self.away.min(gross);
        (gross - self.away).saturating_sub(ledger.pending_lease())
    }

    pub async fn sleep(&mut self, pause: Duration) {
        let due = Instant::now() + pause;
        sleep(pause).await;
        self.away += Some(due.elapsed()).filter(|&late| late > TIMER_LATENESS).unwrap_or_default();
    }
}

fn is_reached(until: Until, ledger: &Ledger) -> bool {
    let phase = &ledger.phase;
    let deliveries = phase.sum(|route| route.deliveries);
    let planned = phase.sum(|route| route.planned);
    let limits = [
        (until.deliveries.map(|count| count.0.into()), deliveries),
        (until.executions.map(|count| count.0.into()), phase.sum(|route| route.executions)),
        (until.deliveries_per_message.map(|each| u64::from(each.0) * planned), deliveries),
    ];
    limits.into_iter().any(|(limit, reached)| limit.is_some_and(|limit| reached >= limit))
}

/// The ledger awaits nothing, and where something may still come back, someone is there for it.
fn is_at_rest(ledger: &Ledger) -> bool {
    ledger.is_complete()
        && !ledger.phase.stall.is_stopped_by_fault()
        && (!ledger.phase.in_doubt || ledger.absent_workers().is_empty())
}

/// By when a copy that the ledger knows nothing of would have been delivered. With no counters
/// given, it is assumed that the broker tells nothing. Only progress moves that time, since an
/// endless retry loop must stall in the end.
fn quiet_at_us(ledger: &Ledger, counters: &[Counters]) -> u64 {
    let told = |of: fn(&Counters) -> Option<u64>| {
        !counters.is_empty() && counters.iter().all(|it| of(it).is_some())
    };
    let wait_us = match (told(|it| it.ready.and(it.held)), told(|it| it.scheduled)) {
        _ if !ledger.phase.in_doubt => return 0,
        (true, true) => return 0,
        (_, true) => QUIET_US,
        (_, false) => QUIET_US + ledger.redelivery_delay_ms().saturating_mul(1000),
    };
    // Where the broker counts what it holds for a consumer, the drain waits for that instead.
    let lease_us = if told(|it| it.held) { 0 } else { ledger.longest_lease().as_micros() as u64 };
    ledger.phase.last_arrival_us.saturating_add(wait_us).saturating_add(lease_us)
}

/// Stopping the workers too early would leave a late copy on the broker, and blame them for it.
async fn broker_agrees(workload: &Workload) -> bool {
    let recorder = &workload.recorder;
    let arrival_us = recorder.read(|ledger| ledger.phase.last_arrival_us);
    let counters = queues::counters(workload, true).await;
    let now_us = recorder.now_us();
    recorder.read(|ledger| {
        let phase = &ledger.phase;
        // Without doubt, what the broker still holds is an ack it never got: the audit's matter.
        let pending = counters
            .iter()
            .flat_map(|it| [it.ready, it.scheduled, it.held.filter(|_| phase.in_doubt)]);
        pending.flatten().all(|count| count == 0)
            && is_at_rest(ledger)
            && phase.last_arrival_us == arrival_us
            && now_us >= quiet_at_us(ledger, &counters)
    })
}
