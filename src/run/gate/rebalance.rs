//! A replica joins the group and leaves it again, while work is in flight.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep};

use super::{
    Learned,
    round::{QUIET, Rounds},
    trace::Target,
};
use crate::{
    ledger::Ledger,
    model::{
        check::Verdict,
        event::{Client, Event, Impact},
        gate::{Placement, StepKind},
    },
    recorder::POLL,
    scenario::Pace,
    workload::Replica,
};

/// A member hears of a rebalance with its next heart-beat, which is every 3 s by default.
const NOTICE: Duration = Duration::from_millis(3500);
/// Keeps every member at work, and lasts long enough for a change to fall within it.
const LOAD: (u32, Pace) = (40, Pace { burst: 4, interval_seconds: 0.1 });

impl Rounds<'_> {
    pub async fn rebalance(&mut self, learned: &Learned) -> Result<()> {
        let is_held_up = |it: &Target| !it.is_occasional && it.point.step.kind != StepKind::Log;
        let first_point = learned.trace.targets().into_iter().find(is_held_up);
        let Some(spare) = self.join(first_point.as_ref(), learned).await? else { return Ok(()) };
        let info = self.info("A replica left".to_owned(), Impact::MaySever, Placement::Placed);
        let (fault, first) = (self.begin(info), self.unused.start);
        let leaving = async {
            sleep(QUIET).await;
            spare.stop().await
        };
        let (published, left) = tokio::join!(self.publish(LOAD.0, Some(LOAD.1)), leaving);
        published.and(left)?;
        // Its partitions have work waiting for whoever gets them.
        self.publish(LOAD.0, None).await?;
        self.end(fault);
        self.conclude(fault, first).await;
        Ok(())
    }

    /// One message is kept in its handler, with later ones of every key behind it.
    async fn join(
        &mut self,
        at: Option<&Target>,
        learned: &Learned,
    ) -> Result<Option<Arc<dyn Replica>>> {
        let first = self.unused.start;
        if let Some(at) = at {
            self.stop_at(at, None, learned).await?;
        }
        self.publish(self.plan.keys.max(1), None).await?;
        self.quiet(QUIET).await;
        let info = self.info("A replica joined".to_owned(), Impact::MaySever, Placement::Placed);
        let (fault, began) = (self.begin(info), Instant::now());
        let spare = self.run.workload.start_spare(self.plan.route);
        let (client, spare) = spare.context("the gate's route has no spare replica")?;
        let has_joined = |it: &Self| it.read(|ledger| is_member(ledger, client));
        // Under the classic protocol, the group waits for the member whose handler is being kept.
        while !has_joined(self) && began.elapsed() < learned.start_up + NOTICE {
            sleep(POLL).await;
        }
        self.route.release();
        self.publish(LOAD.0, Some(LOAD.1)).await?;
        let patience = self.patience + self.read(Ledger::longest_lease);
        while !has_joined(self)
            && began.elapsed() < patience
            && !self.run.workload.has_exited(client)
        {
            sleep(POLL).await;
        }
        let has_joined = has_joined(self);
        self.publish(LOAD.0, None).await?;
        self.end(fault);
        self.conclude(fault, first).await;
        if !has_joined {
            let text = "a second replica did not join the group; see its log, and if two cannot run \
                        side by side, use `gate: { skip: [rebalance] }`";
            self.record(Event::Observed { verdict: Verdict::Inconclusive, text: text.to_owned() });
        }
        if has_joined && !self.stalled {
            return Ok(Some(spare));
        }
        spare.stop().await.map(|()| None)
    }
}

fn is_member(ledger: &Ledger, client: Client) -> bool {
    ledger.registry.live_consumers().any(|consumer| consumer.client == client)
}
