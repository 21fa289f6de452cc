//! The run's queues: making them, asking the broker about them, and removing them.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{BrokerHandle, fixed};
use crate::{
    broker::{BrokerError, IN_ORDER, QueueSpec, ask},
    host::{
        self,
        journal::{self, Entry, Undo},
    },
    model::{
        event::{Event, Moment},
        identity::RouteId,
        policy::{Counters, DeadLetter},
    },
    scenario::{QueuePlan, spec::MadeBy},
    sync::lock,
    workload::Workload,
};

/// How many queues are asked about, or read, at once.
pub(super) const AT_ONCE: usize = 8;

/// Asks about each queue, and gives the answers by route.
pub(super) async fn for_each<'a, T, F: Future<Output = Result<T>>>(
    queues: &'a [Arc<str>],
    request: impl Fn(RouteId, &'a Arc<str>) -> F,
) -> Result<Vec<T>> {
    let requests = queues.iter().enumerate().map(|(route, queue)| request(route, queue));
    stream::iter(requests).buffered(AT_ONCE).try_collect().await
}

/// The queues that the run makes, and so removes.
pub(super) struct Claim {
    pub entry: Entry,
    pub owned: Vec<Arc<str>>,
    /// Those that were missing when the run came to bind to them.
    pub exchanges: Mutex<Vec<String>>,
}

/// Notes this run's queues, in case it is killed.
pub(super) async fn claim(handle: &BrokerHandle, workload: &Workload) -> Result<Claim> {
    let (mut owned, mut noted) = (Vec::new(), Vec::new());
    for queue in workload.plan.queues() {
        if !queue.is_fixed {
            noted.push(queue.name.to_string());
        }
        // A fixed name is not noted: by the next run it may be someone else's.
        if !queue.is_fixed || !fixed::adopt(&*workload.driver, &queue.name).await? {
            owned.push(queue.name);
        }
    }
    if workload.plan.routes.iter().any(|route| route.worker.is_some()) {
        handle.watch_declarations(&workload.declared).await?;
    }
    for queue in workload.plan.routes.iter().filter_map(|it| it.queue.dead_letters.as_deref()) {
        fixed::check_vacant(&*workload.driver, queue).await?;
    }
    let undo = Undo::DeleteQueues { broker: handle.key(), queues: noted };
    Ok(Claim { entry: journal::record(&handle.home, &undo)?, owned, exchanges: Mutex::default() })
}

/// Makes the queues of those of `routes` that are `maker`'s to make.
pub(super) async fn declare(
    workload: &Workload,
    claim: &Claim,
    routes: &[RouteId],
    maker: MadeBy,
) -> Result<()> {
    let plan = &workload.plan;
    let mut routes = routes.to_vec();
    routes.retain(|&route| plan.routes[route].queue.made_by == maker);
    let ours = plan.queues().filter(|it| {
        routes.contains(&it.route) && !it.is_declared_by_worker && claim.owned.contains(&it.name)
    });
    let requests = ours.map(|queue| make(workload, queue));
    stream::iter(requests).buffered(AT_ONCE).try_collect::<()>().await?;
    read_policies(workload, &routes).await
}

pub(super) async fn make(workload: &Workload, queue: QueuePlan) -> Result<()> {
    let (Workload { plan, driver, .. }, QueuePlan { name, route, is_output, is_bound, .. }) =
        (workload, queue);
    let queue = &plan.routes[route].queue;
    // A quorum queue would store results that are not persistent, and so hide that.
    let kind = (is_bound && is_output).then_some("classic");
    // Results are read in the order of their publishing, which shows that of the work.
    let can_order = driver.capabilities().queue_kinds.contains(&IN_ORDER);
    let kind = kind.or((is_output && can_order).then_some(IN_ORDER));
    let kind = kind.or(queue.kind.as_ref().map(|kind| &*kind.value)).map(str::to_owned);
    // They are under test on the input. On the output they could only lose evidence.
    let settings = queue.settings.0.iter().filter(|_| !is_output);
    let settings = settings.map(|(name, value)| (name.value.clone(), value.clone())).collect();
    let what = format!("make the queue {name}");
    ask(&what, driver.declare(&[QueueSpec { name, kind, settings }])).await
}

/// Has results reach the output queues. It comes after the workers, which may declare the exchanges.
pub(super) async fn bind_outputs(
    workload: &Workload,
    claim: &Claim,
    routes: &[RouteId],
) -> Result<()> {
    let plan = &workload.plan;
    for &route in routes {
        let wanted = plan.routes[route].worker.as_ref().and_then(|it| it.evidence.exchange());
        let Some(wanted) = wanted else { continue };
        if bind(workload, claim, &plan.output_queue(route), wanted).await? {
            workload.made_stand_in(route);
        }
    }
    Ok(())
}

/// Makes the exchange if there is none, notes that, and says so.
pub(super) async fn bind(
    workload: &Workload,
    claim: &Claim,
    queue: &str,
    (exchange, key): (&str, &str),
) -> Result<bool> {
    let Some(exchanges) = workload.driver.exchanges() else { return Ok(false) };
    let what = format!("bind to the exchange {exchange}");
    let is_new = ask(&what, exchanges.bind(queue, exchange, key)).await?;
    if is_new {
        lock(&claim.exchanges).push(exchange.to_owned());
    }
    Ok(is_new)
}

/// Removes the queues that take results from exchanges, and the exchanges that were made for them.
pub(super) async fn unbind(
    handle: &BrokerHandle,
    queues: &[Arc<str>],
    made: &[String],
) -> Result<()> {
    delete(handle, queues, false).await?;
    for (name, exchanges) in made.iter().zip(handle.driver.exchanges().into_iter().cycle()) {
        ask(&format!("remove the exchange {name}"), exchanges.remove_exchange(name)).await?;
    }
    Ok(())
}

/// A policy that cannot be read just now is unknown. One that is refused is a mistake in the set-up.
pub(super) async fn read_policies(workload: &Workload, routes: &[RouteId]) -> Result<()> {
    let read = async |&route: &RouteId| {
        let policy = ask("read the policy", workload.driver.policy(&workload.queues[route])).await;
        match policy {
            Err(why) if is_refusal(&why) => {
                bail!("{why:#}\nCheck --admin-url and the login that it is given, or leave it out.")
            }
            policy => Ok(Event::PolicyRead { route, policy: Box::new(policy.unwrap_or_default()) }),
        }
    };
    let events: Vec<_> = stream::iter(routes).map(read).buffered(AT_ONCE).try_collect().await?;
    events.into_iter().for_each(|event| workload.recorder.record(event));
    Ok(())
}

/// The audit may read a worker's own dead letters only if it will meet nobody else's there.
pub(super) async fn find_vacant_dead_letters(
    workload: &Workload,
    routes: &[RouteId],
) -> Result<()> {
    for &route in routes {
        lock(&workload.vacant_dead_letters).remove(&route);
        let policy = workload.recorder.read(|ledger| ledger.policies[route].clone());
        let kept = policy.dead_letter.filter(|_| !policy.retries_dead_letters);
        let Some(DeadLetter::Kept(Some(name))) = kept else { continue };
        let Counters { ready, consumers, .. } =
            ask("read the counters", workload.driver.look_up(&name)).await?.counters;
        let is_workers = workload.recorder.read(|ledger| ledger.is_side_queue(&name));
        if ready == Some(0) && (consumers == Some(0) || is_workers) {
            lock(&workload.vacant_dead_letters).insert(route, name.into());
        }
    }
    Ok(())
}

/// One queue that stays does not keep the others. The error names each that was left.
pub(super) async fn delete(
    handle: &BrokerHandle,
    queues: &[Arc<str>],
    cut_short: bool,
) -> Result<()> {
    // A silent broker is found out sooner this way.
    (handle.greet().await.ok().context("the broker does not answer"))
        .context("the next run on this broker will remove this run's queues")?;
    let outcomes = for_each(queues, async |_, name| {
        let queue = std::slice::from_ref(name);
        let what = format!("remove the queue {name}");
        let outcome = match cut_short {
            true => ask(&what, host::delete_for_good(&*handle.driver, queue)).await,
            false => ask(&what, handle.driver.delete(queue)).await,
        };
        match outcome {
            // The rest would each wait as long.
            Err(why) if !is_refusal(&why) => Err(why),
            outcome => Ok(outcome.err().map(|why| format!("{why:#}"))),
        }
    });
    let outcomes =
        outcomes.await.context("the next run on this broker will remove this run's queues")?;
    let left = Vec::from_iter(outcomes.into_iter().flatten());
    ensure!(left.is_empty(), "this run leaves queues on the broker:\n{}", left.join("\n"));
    Ok(())
}

fn is_refusal(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(BrokerError::Refused(_)))
}

/// By route. Counters that cannot be read are unknown, and `quick` ones prove nothing.
pub(super) async fn counters(workload: &Workload, quick: bool) -> Vec<Counters> {
    let driver = &workload.driver;
    let read = for_each(&workload.queues, async |_, queue| {
        let request = async {
            match quick {
                true => Ok(driver.look_up(queue).await?.counters),
                false => driver.counters(queue).await,
            }
        };
        Ok(ask("read the counters", request).await.unwrap_or_default())
    });
    read.await.unwrap_or_default()
}

pub(super) fn record(workload: &Workload, moment: Moment, counters: Vec<Counters>) {
    for (route, counters) in counters.into_iter().map(Box::new).enumerate() {
        workload.recorder.record(Event::Counted { route, moment, counters });
    }
}
