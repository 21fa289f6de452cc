//! A user's producer in a run: when it starts and stops, and what its refusals mean.

use std::{ops::Range, time::Duration};

use anyhow::{Result, bail};

use super::{drain, queues, steps::Run};
use crate::{
    ledger::Ledger,
    model::{
        event::{Client, DrainEnd, Event},
        identity::MessageId,
    },
    scenario::{DrainPlan, Pace},
};

impl Run<'_> {
    /// Unless it has been started in this phase. It waits for a first use, by when its queue exists.
    pub async fn start_producer(&self) -> Result<()> {
        if !self.context.workers.start_producer(&self.workload) {
            return Ok(());
        }
        self.workload.producer_ready().await?;
        self.bind_sink().await
    }

    /// A synthetic worker binds nothing, so the run does, once the producer has made its exchange.
    async fn bind_sink(&self) -> Result<()> {
        for queue in self.plan.queues().filter(|it| it.is_bound && !it.is_output) {
            let via = self.plan.routes[queue.route].message.as_ref().and_then(|it| it.via.as_ref());
            let Some((via, claim)) = via.zip(self.claim.as_ref()) else { continue };
            queues::bind(&self.workload, claim, &queue.name, (&via.exchange, &via.key)).await?;
        }
        Ok(())
    }

    pub fn has_producer_stalled(&self) -> bool {
        self.recorder.read(|ledger| ledger.phase.submissions.stalled)
    }

    /// A producer that promises nothing for `stall` has failed, and is given no more in this phase.
    pub async fn submit(
        &self,
        messages: Range<MessageId>,
        pace: Option<Pace>,
        stall: Duration,
    ) -> Result<()> {
        self.start_producer().await?;
        if self.has_producer_stalled()
            || self.workload.submit_all(messages, pace, stall).await.is_ok()
        {
            return Ok(());
        }
        self.rule_out_an_absent_broker().await?;
        let (last_failure, has_promised, fault) = self.recorder.read(|ledger| {
            let earlier = ledger.closed.iter().filter_map(|phase| phase.submissions.as_ref());
            let own = &ledger.phase.submissions;
            let mut faults = ledger.faults.iter();
            let fault = faults.find(|it| it.is_active() && it.info.scope.covers(Client::Producer));
            (
                own.last_failure.clone().unwrap_or_default(),
                earlier.chain([own]).any(|it| it.promised > 0),
                fault.map(|it| it.info.description.clone()),
            )
        });
        if let Some(fault) = fault {
            bail!("the producer accepts nothing under the fault \"{fault}\"; give that a `for`");
        }
        if !has_promised {
            let why = format!("accepted no message: {last_failure}; check `submit` and `message`");
            return self.workload.refuse_producer(&why);
        }
        if let Some(why) = self.recorder.read(broker_refuses) {
            bail!("the broker stopped accepting the producer's publishes: {why}");
        }
        self.recorder.record(Event::ProducerStalled);
        Ok(())
    }

    /// The drain of a phase. A producer's last publishes, of messages that it never promised or
    /// has sent before, are waited for too: they would be held against the workers.
    pub async fn drain(&self, plan: DrainPlan) -> Result<DrainEnd> {
        let end = drain::wait(&self.workload, plan).await;
        if !self.context.workers.stop_producer().await? {
            return Ok(end);
        }
        self.workload.rule_out_a_blind_tap()?;
        let consumes =
            |it: &Ledger| it.registry.consumers.iter().any(|it| it.client == Client::Producer);
        if self.recorder.read(consumes) {
            self.workload.refuse_producer(
                "consumes the route's queue itself; turn that off, and run it as the route's `worker`",
            )?;
        }
        Ok(if end == DrainEnd::Complete { drain::wait(&self.workload, plan).await } else { end })
    }
}

/// A producer is right to turn messages away while the broker blocks it.
fn broker_refuses(ledger: &Ledger) -> Option<String> {
    let mut own = ledger.registry.open_links().filter(|link| link.client == Client::Producer);
    own.find_map(|link| link.blocked.clone())
}
