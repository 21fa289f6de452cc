//! Once the workers have stopped, reads what is really left on the run's queues.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use super::{BrokerHandle, queues, search::Search};
use crate::{
    broker::{BrokerError, DeadLetterSource, Incoming, PATIENCE, Scan, ask},
    ledger::Ledger,
    model::{
        envelope::{STAMP_HEADER, Stamp},
        event::{AuditEnd, Event, Moment},
        forward::Trail,
        identity::RouteId,
        policy::{Counters, DeadLetter, Policy},
    },
    sync::lock,
    workload::{Reading, Workload},
};

const RELEASE_POLL: Duration = Duration::from_millis(20);
/// Time for a dead letter to move between queues, at a second try, before its absence is believed.
const TRANSIT: Duration = Duration::from_secs(2);
/// The same for one that its queue may still be trying to hand over: a broker's count of those
/// can be five seconds old.
const DEAD_LETTER_TRANSIT: Duration = Duration::from_secs(6);
/// How late a broker's redelivery timer can fire.
const TIMER_SLACK: Duration = Duration::from_millis(750);

/// A queue to read to its end.
pub(super) struct Place {
    pub queue: Arc<str>,
    pub kind: Kind,
    pub shared: bool,
}

/// What it means to find a message in a queue.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Route(RouteId),
    DeadLetters,
    /// A worker's publish has led there. With `leads_on`, messages do not stay in it.
    Other {
        leads_on: bool,
    },
}

/// The error is for a broker that has gone. An audit that it cuts short is only unfinished.
pub(super) async fn audit(
    handle: &BrokerHandle,
    workload: &Workload,
    stall: Duration,
) -> Result<AuditEnd> {
    let mut end = AuditEnd::default();
    if let Err(why) = read_everything(handle, workload, stall, &mut end).await {
        handle.greet().await.context("the audit failed")?;
        end.unfinished = Some(format!("{why:#}"));
    }
    Ok(end)
}

async fn read_everything(
    handle: &BrokerHandle,
    workload: &Workload,
    stall: Duration,
    end: &mut AuditEnd,
) -> Result<()> {
    let (released, is_shipped) = (release(workload, stall).await?, handle.shipped().is_some());
    queues::record(workload, Moment::Released, released);
    let (places, all_dead_letters) = places(workload, is_shipped).await?;
    // Delay queues come first, since what leaves one goes to a route's queue.
    let read_everywhere = async || {
        let search = Search::plan(workload, &places, is_shipped).await;
        read_all(workload, &search.places).await?;
        read_all(workload, &places).await.map(|()| search)
    };
    let mut search = read_everywhere().await?;
    let mut left = queues::counters(workload, false).await;
    let (was_returned, may_keep_dead_letters) = workload.recorder.read(|ledger| {
        let discards = |it: &Policy| it.dead_letter == Some(DeadLetter::Discarded);
        (ledger.phase.sum(|route| route.returns) > 0, !ledger.policies.iter().all(discards))
    });
    let may_be_dead = was_returned && may_keep_dead_letters;
    if workload.recorder.missing() > 0 || left.iter().any(holds_anything) {
        sleep(if may_be_dead { DEAD_LETTER_TRANSIT } else { TRANSIT }).await;
        release(workload, stall).await?;
        search = read_everywhere().await?;
        left = queues::counters(workload, false).await;
    }
    search.conclude(workload);
    let foreign =
        |route: RouteId| workload.recorder.read(|ledger| ledger.phase.routes[route].foreign > 0);
    let unread = (0..left.len()).find(|&route| holds_anything(&left[route]) && !foreign(route));
    let may_be_delayed = workload.recorder.read(|ledger| {
        let mut routes = left.iter().zip(&ledger.policies);
        routes.any(|(counters, it)| counters.scheduled.or(it.redelivery_delay_ms).is_none())
    });
    queues::record(workload, Moment::Audited, left);
    if let Some(route) = unread {
        bail!(
            "the broker still counts messages on {} that could not be read",
            workload.queues[route]
        );
    }
    if workload.recorder.missing() == 0
        && let Some(why) = workload.recorder.read(Ledger::outlasted)
    {
        bail!(why);
    }
    let is_unexplained =
        workload.recorder.missing() > 0 && !workload.recorder.read(Ledger::has_acked_without_work);
    if may_be_dead && !all_dead_letters && is_unexplained {
        bail!(
            "a missing message may be among the dead letters, where this run's cannot be picked out"
        );
    }
    if is_unexplained && workload.externals.ran_scripts() {
        bail!(
            "a missing message may have been acked inside a script, where the tap cannot see; give \
             the script the stream as a key and the entry's id as an argument, outside any MULTI"
        );
    }
    if was_returned && may_be_delayed && is_unexplained {
        bail!(
            "a missing message may be waiting out a redelivery delay, which the broker does not show"
        );
    }
    end.read_dead_letters = all_dead_letters;
    Ok(())
}

fn holds_anything(counters: &Counters) -> bool {
    [counters.ready, counters.held, counters.scheduled].iter().any(|count| *count > Some(0))
}

/// Waits until what the workers held is back on its queue, where the audit cannot miss it.
async fn release(workload: &Workload, stall: Duration) -> Result<Vec<Counters>> {
    let delay = Duration::from_millis(workload.recorder.read(Ledger::redelivery_delay_ms));
    let deadline = Instant::now() + stall.max(PATIENCE / 2) + delay;
    let backoff = if delay.is_zero() { delay } else { delay + delay / 4 + TIMER_SLACK };
    // Counters are no snapshot: a message on its way back can be in none of them.
    let may_come_back = workload.recorder.read(|it| it.phase.in_doubt || !it.is_complete());
    // Any other lease outlives its consumer, and the audit reads what it holds.
    let is_given_back = workload.driver.capabilities().lease.is_connection();
    let (mut busy_at, mut before) = (Instant::now(), Vec::new());
    loop {
        let counters = queues::counters(workload, false).await;
        let busy = counters.iter().zip(&workload.queues).find_map(|(it, queue)| {
            let reasons = [
                (it.consumers, "has a consumer"),
                (
                    it.held.filter(|_| is_given_back),
                    "has messages that the broker holds for a consumer that has gone",
                ),
                (it.scheduled, "has messages that are still backing off"),
            ];
            reasons
                .iter()
                .find(|(count, _)| *count > Some(0))
                .map(|(_, why)| format!("{queue} {why}"))
        });
        let told = counters.iter().all(|it| it.consumers.and(it.scheduled).is_some());
        let steady = !may_come_back || counters == before;
        match busy {
            Some(why) if Instant::now() > deadline => bail!("with the workers stopped, {why}"),
            Some(_) => busy_at = Instant::now(),
            None if steady && (told || busy_at.elapsed() >= backoff) => return Ok(counters),
            // Someone else is using the queue.
            None if Instant::now() > deadline + backoff => return Ok(counters),
            None => {}
        }
        before = counters;
        sleep(RELEASE_POLL).await;
    }
}

/// The routes' queues and then their dead letters, and whether no dead letter can be elsewhere.
async fn places(workload: &Workload, is_shipped: bool) -> Result<(Vec<Place>, bool)> {
    let sources = queues::for_each(&workload.queues, async |_, queue| {
        ask("find the dead letters", workload.driver.dead_letters(queue)).await
    });
    let mut sources = sources.await?;
    for (&route, queue) in lock(&workload.vacant_dead_letters).iter() {
        sources[route].get_or_insert(DeadLetterSource { queue: queue.clone(), shared: false });
    }
    let mut named = Vec::new();
    for (route, spec) in workload.plan.routes.iter().enumerate() {
        let Some(queue) = spec.queue.dead_letters.as_deref() else { continue };
        if ask("find the dead letters", workload.driver.exists(queue)).await? != Some(false) {
            let source = DeadLetterSource { queue: queue.into(), shared: false };
            named.push(source.clone());
            sources[route].get_or_insert(source);
        }
    }
    let complete = workload.recorder.read(|ledger| {
        // A delay queue is searched if anything is missing.
        let discards = (ledger.policies.iter()).map(|it| {
            it.dead_letter == Some(DeadLetter::Discarded) || it.retries_dead_letters && is_shipped
        });
        sources.iter().zip(discards).all(|(source, discards)| source.is_some() || discards)
    });
    let routes = workload.queues.iter().cloned().enumerate();
    let mut places: Vec<_> = routes
        .map(|(route, queue)| Place { queue, kind: Kind::Route(route), shared: false })
        .collect();
    for DeadLetterSource { queue, shared } in sources.into_iter().flatten().chain(named) {
        if places.iter().all(|place| place.queue != queue) {
            places.push(Place { queue, kind: Kind::DeadLetters, shared });
        }
    }
    Ok((places, complete))
}

/// Takes what a run that was cut short has left on a queue that it may not delete.
pub(super) async fn sweep(workload: &Workload, route: RouteId) -> Result<()> {
    let queue = workload.queues[route].clone();
    read_all(workload, &[Place { queue, kind: Kind::Route(route), shared: false }]).await
}

async fn read_all(workload: &Workload, places: &[Place]) -> Result<()> {
    let reads = places.iter().map(async |place| {
        read(workload, place).await.with_context(|| format!("{} could not be read", place.queue))
    });
    // One failure does not cut the others short, which would leave their acks in doubt.
    let outcomes: Vec<_> = stream::iter(reads).buffer_unordered(queues::AT_ONCE).collect().await;
    outcomes.into_iter().collect()
}

/// Takes the run's messages off a queue, and records what was there.
async fn read(workload: &Workload, place: &Place) -> Result<(), BrokerError> {
    let scan = Scan {
        queue: place.queue.clone(),
        run: workload.plan.info.id.clone(),
        shared: place.shared,
        body_bytes: workload.smallest_message_bytes(),
    };
    let claims = |incoming: &Incoming| {
        let route = if let Kind::Route(route) = place.kind { Some(route) } else { None };
        let (reading, queue) = (workload.read(incoming, route), &*place.queue);
        let dead = |it: Stamp| Event::FoundDead(it.message, it.copy, brokers_headers(incoming));
        let event = workload.recorder.read(|ledger| match (&reading, place.kind) {
            (Reading::Ours { stamp, .. }, Kind::Route(_)) => {
                Some(Event::Found(stamp.message, stamp.copy))
            }
            (&Reading::Ours { stamp, .. }, Kind::DeadLetters) => Some(dead(stamp)),
            (&Reading::Ours { stamp, .. }, Kind::Other { leads_on }) => {
                ledger.found_rejected(stamp, queue, leads_on)
            }
            (&Reading::Forward(_, id), Kind::Other { leads_on }) => {
                ledger.found_astray(id, queue, leads_on)
            }
            (&Reading::Forward(message, id), _) => {
                let own = || Event::Followed(message, id, Trail::Dead(queue.to_owned()));
                Some(ledger.arrived_as(id).map_or_else(own, dead))
            }
            (Reading::Foreign, Kind::Route(route)) => Some(Event::Foreign { route }),
            (Reading::Foreign | Reading::Spent, _) => None,
        });
        event.into_iter().for_each(|event| workload.recorder.record(event));
        !matches!(reading, Reading::Foreign)
    };
    workload.driver.read(&scan, &claims).await
}

fn brokers_headers(incoming: &Incoming) -> Box<[(String, String)]> {
    incoming.headers.iter().filter(|(name, _)| !name.starts_with(STAMP_HEADER)).cloned().collect()
}
