//! Results on the output queue. The tap labels each publish, and each label found there counts
//! once: a publish that the broker dropped is no work, and a redelivery to us is not more work.

use std::{sync::Mutex, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{ExternalRoute, kept::Kept};
use crate::{
    broker::{
        AckMode, Command, ConnectOptions, Incoming, LinkEvent, Scan, Settlement, Subscription, ask,
    },
    ledger::Ledger,
    model::envelope::RUN_HEADER,
    observe::{LABEL_HEADER, effect_of},
    sync::lock,
};

const WINDOW: u32 = 1000;
const HEARTBEAT: Duration = Duration::from_secs(30);
const BODY_BYTES: usize = 1024;
/// Time for a result to reach its queue, before its absence is believed.
const TRANSIT: Duration = Duration::from_millis(500);

/// Takes results as they come. Once `done`, it reads the queue to its end.
pub async fn read(
    external: &ExternalRoute,
    kept: &mut Kept,
    done: &CancellationToken,
) -> Result<()> {
    kept.reconnected();
    let gave_back = follow(external, kept, done).await?;
    read_rest(external, kept).await?;
    if gave_back || kept.awaits_any() || !external.index().outputs.is_empty() {
        let delay_ms = external.recorder.read(Ledger::redelivery_delay_ms);
        sleep(TRANSIT + Duration::from_millis(delay_ms)).await;
        read_rest(external, kept).await?;
    }
    external.index().outputs.clear();
    kept.conclude(external);
    Ok(())
}

/// Consumes over one connection until `done`. Says whether a delivery came too late to be acked.
async fn follow(
    external: &ExternalRoute,
    kept: &mut Kept,
    done: &CancellationToken,
) -> Result<bool> {
    let name = format!("ackcheck {} evidence", external.plan.info.id);
    let options = ConnectOptions::direct(name, HEARTBEAT);
    let mut link = ask("connect", external.driver.connect(&options)).await?;
    let subscription = Subscription {
        queue: external.output.clone(),
        window: WINDOW,
        body_bytes: BODY_BYTES,
        ack: AckMode::Individual,
        extends: true,
        selector: None,
    };
    link.send(Command::Subscribe(subscription, 0));
    let (mut is_leaving, mut gave_back) = (false, false);
    loop {
        let event = tokio::select! {
            biased;
            event = link.events.recv() => event.context("the connection ended")?,
            () = done.cancelled(), if !is_leaving => {
                for tag in kept.release() {
                    link.send(Command::Settle(tag, Settlement::Ack, None));
                }
                link.send(Command::Close);
                is_leaving = true;
                continue;
            }
        };
        match event {
            LinkEvent::Delivery(incoming) if is_leaving => {
                gave_back |= count(external, &incoming);
                kept.found(external, &incoming);
            }
            LinkEvent::Delivery(incoming)
                if count(external, &incoming) && !kept.keeps(external, &incoming) =>
            {
                link.send(Command::Settle(incoming.tag, Settlement::Ack, None));
            }
            LinkEvent::Closed(Ok(())) if is_leaving => return Ok(gave_back),
            LinkEvent::Refused(_, why) | LinkEvent::Closed(Err(why)) => {
                bail!("{}: {why}", external.output)
            }
            _ => {}
        }
    }
}

async fn read_rest(external: &ExternalRoute, kept: &mut Kept) -> Result<()> {
    let (queue, run) = (external.output.clone(), external.plan.info.id.clone());
    let scan = Scan { queue, run, shared: false, body_bytes: BODY_BYTES };
    let kept = Mutex::new(kept);
    let claims = |incoming: &Incoming| {
        lock(&kept).found(external, incoming);
        count(external, incoming)
    };
    external.driver.read(&scan, &claims).await.with_context(|| external.output.to_string())
}

/// Whether the message is this run's, and so may be taken off the queue.
fn count(external: &ExternalRoute, incoming: &Incoming) -> bool {
    let label = incoming.header(LABEL_HEADER).and_then(|label| label.rsplit_once('.'));
    if let Some((_, number)) = label.filter(|(run, _)| *run == external.plan.info.id) {
        let output =
            number.parse().ok().and_then(|number| external.index().outputs.remove(&number));
        output.iter().for_each(|it| external.witness(&it.messages, it.effect, it.process));
        return true;
    }
    let is_bound = external.spec.evidence.exchange().is_some();
    // An exchange also passes on what the run itself publishes through it.
    if is_bound && incoming.header(RUN_HEADER).is_some() {
        return true;
    }
    let is_ours = !external.named_in(&incoming.body).is_empty();
    if is_ours && external.index().has_seen_script {
        let is_new = external.index().scripted_results.insert(incoming.tag.clone());
        if is_new && external.accepts_result(&incoming.body) {
            let effect = effect_of(&external.ids.blank(&external.output));
            external.witness(&external.delivered_in(&incoming.body), effect, None);
        }
    } else if is_ours {
        external.recorder.abort(anyhow!(
            "route {}'s worker bypasses the tap: a result reached {} over a connection that was not \
             made to BROKER_URL",
            external.name(),
            external.output
        ));
    }
    is_ours || is_bound
}
