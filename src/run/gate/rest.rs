//! A restart of the broker that finds messages at rest: between two services, or awaiting their retry.
//!
//! Workers that keep up leave nothing on the broker, so each is stopped before its messages come.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{
    Learned,
    round::{QUIET, Rounds},
};
use crate::{
    ledger::Life,
    model::{
        event::{FaultInfo, Impact, Scope},
        gate::Placement,
        identity::{MessageId, RouteId},
    },
    scenario::Signal,
};

/// How many messages are left before each service.
const RESTING: u32 = 3;

impl Rounds<'_> {
    pub async fn restart_at_rest(
        &mut self,
        routes: &[RouteId],
        learned: &BTreeMap<RouteId, Learned>,
    ) -> Result<()> {
        let (workers, first) = (&self.run.context.workers, self.unused.start);
        let mut stops = Vec::new();
        for &route in routes.iter().rev() {
            self.turn_to(route)?;
            let (failure, feeder) = (&learned[&route].retries_after, self.run.plan.feeder(route));
            if self.stalled || failure.is_none() && feeder.is_none() {
                continue;
            }
            if let Some(step) = failure {
                let message = self.unused.start;
                self.route.probe().follow(self.route.own(message), Some(step.clone()), None);
                self.publish(1, None).await?;
                self.until(|it| it.has_left(message, route)).await;
            }
            self.quiet(QUIET / 4).await;
            self.route.probe().clear();
            let info =
                self.info("Stopped the worker".to_owned(), Impact::Severs, Placement::Placed);
            let fault = self.begin(FaultInfo { timed: false, kills: true, ..info });
            stops.push((fault, workers.signal(Scope::Route(route), Signal::Kill).await?));
            if let Some(feeder) = feeder {
                let messages = self.publish(RESTING, None).await?;
                self.until(|it| messages.clone().all(|id| it.has_left(id, feeder))).await;
                self.quiet(QUIET).await;
            }
        }
        if stops.is_empty() {
            return Ok(());
        }
        let description = "restart broker, with messages at rest".to_owned();
        let restart =
            self.land(self.on_broker(description, Signal::Terminate, Placement::Placed)).await;
        self.run.recorder.until(|ledger| ledger.faults[restart].ended_us.is_some()).await;
        for (fault, stopped) in stops {
            workers.lift(&stopped).await?;
            self.end(fault);
        }
        self.conclude(restart, first).await;
        Ok(())
    }

    /// Whether the route's worker has acked what this message is there, or given it back.
    fn has_left(&self, message: MessageId, route: RouteId) -> bool {
        self.read(|ledger| {
            let life = ledger.life(ledger.lineage.on_route(message, route));
            life.is_some_and(|life| life.is(Life::ACK_ISSUED | Life::RETURNED))
        })
    }
}
