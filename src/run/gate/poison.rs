//! One message that always fails. The worker must neither drop it nor spin on it.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::round::Rounds;
use crate::{
    ledger::Life,
    model::{
        check::Verdict,
        event::{Event, FaultInfo, Impact},
        gate::Placement,
        identity::MessageId,
        metric::Unit,
        text::counted,
    },
    observe::{Poison, Taken},
    recorder::POLL,
};

/// A pause this long between two attempts is a back-off.
const BACK_OFF: Duration = Duration::from_secs(1);
/// So is a shorter one that the message spends on the broker, since the worker is then free.
const PARKED: Duration = Duration::from_millis(100);
/// With no back-off and no end in sight, this many attempts over this long are a spin.
const SPIN: (u32, Duration) = (12, Duration::from_secs(5));
/// How long a worker that backs off is watched, in case it then drops the message.
const WATCH: Duration = Duration::from_secs(10);
const OTHERS: u32 = 3;

enum Conduct {
    /// It has been acked, rejected or dead-lettered.
    Done,
    BacksOff,
    Spins(u32, Duration),
}

impl Rounds<'_> {
    pub async fn poison(&mut self, at: &Taken) -> Result<()> {
        let (message, began) = (self.route.own(self.unused.start), Instant::now());
        let name = self.read(|ledger| ledger.lineage.name(message));
        self.route.probe().follow(message, None, None);
        self.route.probe().poison =
            Some(Poison { message, step: at.step.clone(), is_named: at.names_message });
        let info =
            self.info(format!("Failed {name} on every attempt"), Impact::Benign, Placement::Placed);
        let fault = self.begin(FaultInfo { timed: false, ..info });
        self.publish(1, None).await?;
        self.until(|it| it.route.probe().poisonings > 0 || it.is_at_rest()).await;
        match self.conduct(message).await {
            Conduct::Done => {}
            Conduct::BacksOff => {
                self.allow_for(WATCH);
                if at.names_message {
                    let others = self.publish(OTHERS, None).await?;
                    let is_acked = |life: Life| life.is(Life::ACK_ISSUED);
                    self.until(|it| {
                        it.read(|ledger| {
                            others
                                .clone()
                                .filter_map(|id| ledger.life(it.route.own(id)))
                                .all(is_acked)
                        })
                    })
                    .await;
                }
                while !self.stalled
                    && began.elapsed() < WATCH
                    && !self.is_at_rest()
                    && !self.would_strand(message)
                {
                    sleep(POLL).await;
                }
            }
            Conduct::Spins(attempts, span) => {
                let (times, span) =
                    (counted(attempts.into(), "time"), Unit::Seconds.show(span.as_secs_f64()));
                let text =
                    format!("{name} was tried {times} in {span}, with no limit and no back-off");
                self.record(Event::Observed { verdict: Verdict::Fail, text });
                self.stalled = true;
            }
        }
        let hits = Some(self.route.probe().poisonings.into());
        self.record(Event::FaultEnded { fault, hits });
        if self.stalled {
            return Ok(());
        }
        // A retry that is still to come may now succeed.
        self.route.probe().clear();
        self.publish(OTHERS, None).await?;
        self.rest().await;
        Ok(())
    }

    /// Whether its next failure would use up a limit that is not the worker's own, on a broker that
    /// then keeps a message where it is. Retries that back off are no fault of the worker's.
    fn would_strand(&self, message: MessageId) -> bool {
        let (route, plan) = (self.plan.route, &self.run.plan);
        let is_own = plan.queues().any(|it| it.route == route && it.is_declared_by_worker);
        let left = self.read(|ledger| {
            Some(ledger.attempt_limit(route)?.saturating_sub(ledger.life(message)?.deliveries))
        });
        self.has_timer() && !is_own && left.is_some_and(|left| left <= 1)
    }

    async fn conduct(&self, message: MessageId) -> Conduct {
        let (began, mut last) = (Instant::now(), (0, Instant::now()));
        while !self.is_at_rest() {
            let attempts = self.route.probe().poisonings;
            let (is_away, has_attempts_left) = self.read(|ledger| {
                let deliveries = ledger.life(message).map_or(0, |life| life.deliveries);
                let limit = ledger.attempt_limit(self.plan.route);
                (
                    !ledger.absent_workers().is_empty(),
                    limit.is_some_and(|it| (2..=it).contains(&deliveries)),
                )
            });
            // The time that a worker takes to start again is no back-off.
            let pause = if is_away { self.patience } else { BACK_OFF };
            if attempts != last.0 {
                last = (attempts, Instant::now());
            } else if last.1.elapsed() > pause + self.away(last.1) {
                return Conduct::BacksOff;
            }
            if attempts >= SPIN.0 && began.elapsed() > SPIN.1 && !has_attempts_left {
                let delay_us = self.read(|ledger| ledger.phase.retry_delay_us).unwrap_or(0);
                return match Duration::from_micros(delay_us) >= PARKED {
                    true => Conduct::BacksOff,
                    false => Conduct::Spins(attempts, began.elapsed()),
                };
            }
            sleep(POLL).await;
        }
        Conduct::Done
    }

    /// How much of the time since then passed before the newest subscription.
    fn away(&self, since: Instant) -> Duration {
        let newest_us =
            self.read(|it| it.registry.consumers.last().map_or(0, |it| it.subscribed_us));
        since
            .elapsed()
            .saturating_sub(Duration::from_micros(self.run.recorder.now_us() - newest_us))
    }
}
