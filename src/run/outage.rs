//! Sees the broker back from each outage that the ledger has noticed.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{sleep, timeout};

use super::{BrokerHandle, queues};
use crate::{
    ledger::Ledger,
    model::event::Event,
    scenario::{Action, spec::MadeBy},
    workload::Workload,
};

const RETRY: Duration = Duration::from_millis(100);

/// Returns only if the broker stays away for longer than the scenario allows.
pub(super) async fn watch(handle: &BrokerHandle, workload: &Workload) -> anyhow::Error {
    let recorder = &workload.recorder;
    let limits = workload.plan.steps.iter().flatten().filter_map(|action| match action {
        Action::ExpectOutages { phase, longest, .. } => Some((*phase, *longest)),
        _ => None,
    });
    for (phase, longest) in limits {
        let is_over = |ledger: &Ledger| ledger.closed.len() > phase;
        loop {
            recorder.until(|ledger| is_over(ledger) || ledger.outage().is_some()).await;
            let Some(fault) = recorder.read(Ledger::outage) else { break };
            let mut why = anyhow!("it does not answer");
            let returned = async {
                while let Err(trouble) = serves(handle, workload).await {
                    why = trouble;
                    sleep(RETRY).await;
                }
            };
            if timeout(longest, returned).await.is_err() {
                return why
                    .context(format!("an outage lasted longer than the {longest:?} allowed"));
            }
            recorder.record(Event::FaultEnded { fault, hits: None });
        }
    }
    std::future::pending().await
}

/// A broker that comes back empty gets the run's queues again, or no audit could count its losses.
async fn serves(handle: &BrokerHandle, workload: &Workload) -> Result<()> {
    handle.greet().await?;
    let plan = &workload.plan;
    let own = plan.queues().filter(|it| !it.is_fixed);
    for queue in own.filter(|it| plan.routes[it.route].queue.made_by == MadeBy::Run) {
        if workload.driver.exists(&queue.name).await? == Some(false) {
            queues::make(workload, queue).await?;
        }
    }
    Ok(())
}
