//! Carries a plan out against a broker, and leaves its history in a folder.

mod audit;
mod batching;
mod drain;
mod fixed;
mod gate;
mod handle;
mod invariants;
mod outage;
mod producer;
mod queues;
mod search;
mod steps;

use std::{fs, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
pub use handle::{BrokerHandle, Choice};
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

use self::steps::Run;
use crate::{
    analysis::RunAnalysis,
    host::{self, open_files::Reserve},
    model::event::{Client, Event, RunEnd},
    recorder::Recorder,
    scenario::{FaultAction, Plan},
    workload::Workload,
};

pub const RESOLVED_SCENARIO: &str = "resolved.yaml";
const TICK: Duration = Duration::from_millis(100);

/// Whoever watches a run.
pub trait Audience {
    /// Called several times a second.
    fn tick(&self, analysis: &RunAnalysis);
    /// Something that the user should know, and that changes no verdict.
    fn note(&self, line: &str);
    /// The step waits for this to return.
    fn before_step(&self, index: usize) -> impl Future<Output = ()>;
    /// An error ends the run.
    fn after_step(&self, analysis: &RunAnalysis, index: usize) -> Result<()>;
}

/// About how many files a run of this plan has open at once.
pub fn open_files(plan: &Plan) -> u64 {
    const OWN: u64 = 64;
    // Its socket, both ends of it in the tap, and the tap's port and listener.
    const TAPPED: u64 = 5;
    // A tap with a connection or two, a stub, a log, a pipe and a journal entry.
    const USERS_WORKER: u64 = 12;
    let on_links = plan.faults().filter(|fault| matches!(fault.action, FaultAction::Link(_)));
    let scopes = Vec::from_iter(on_links.map(|fault| fault.info.scope));
    let workers = plan.routes.iter().enumerate().flat_map(|(route, spec)| {
        let scopes = &scopes;
        (1..=spec.replicas.0).map(move |replica| match spec.worker {
            Some(_) => USERS_WORKER,
            None if scopes.iter().any(|it| it.covers(Client::Worker { route, replica })) => TAPPED,
            None => 1,
        })
    });
    let producer =
        plan.own_producer.iter().map(|it| USERS_WORKER + u64::from(it.submit.concurrency.0));
    OWN + workers.chain(producer).sum::<u64>()
}

/// Whatever ends the run, its faults are undone and its queues removed before this returns.
/// The error is for a run that could not begin; any other trouble is its [`RunEnd`].
pub async fn execute(
    plan: Arc<Plan>,
    handle: &BrokerHandle,
    folder: &Path,
    keep: bool,
    audience: &impl Audience,
    interrupt: &CancellationToken,
) -> Result<(Arc<Recorder>, RunEnd)> {
    let resolved = folder.join(RESOLVED_SCENARIO);
    fs::write(&resolved, &plan.resolved)
        .with_context(|| format!("cannot write {}", resolved.display()))?;
    let recorder = Arc::new(Recorder::create(&plan.info, folder)?);
    let mask = plan.mask(&handle.endpoint);
    let reserve = Reserve::take()?;
    let mut workload =
        Workload::new(plan, handle.driver.clone(), &handle.endpoint, recorder.clone())?;
    let note = |line: &str| audience.note(&mask.text(line));
    let prepared =
        workload.prepare_externals(&handle.endpoint, &handle.home, folder, interrupt, &note).await;
    if let Some(Err(why)) = prepared {
        workload.externals.close().await.iter().for_each(|why| note(&format!("{why:#}")));
        return Err(why);
    }
    let mut run = Run::new(workload, handle);
    let workload = run.workload.clone();
    let aborted = |why: anyhow::Error| RunEnd::Aborted(mask.text(&format!("{why:#}")));
    let mut end = tokio::select! {
        biased;
        () = interrupt.cancelled() => RunEnd::Interrupted,
        why = host::first_death(&handle.nodes), if !workload.plan.expects_outages() => aborted(why),
        why = outage::watch(handle, &workload) => aborted(why),
        why = watch(&recorder, &reserve, audience) => aborted(why),
        stepped = run.steps(audience) => stepped.map_or_else(aborted, |()| RunEnd::Completed),
        never = batching::gather_answers(&recorder) => match never {},
    };
    drop((reserve, workload));
    run.pass_on_notes(audience);
    let troubles = run.clean_up(keep, end != RunEnd::Completed).await;
    for why in troubles.into_iter().chain(handle.save_logs(folder).await.err()) {
        audience.note(&mask.text(&format!("{why:#}")));
    }
    match recorder.tick() {
        Err(why) if end == RunEnd::Completed => end = aborted(why),
        Err(why) if end == RunEnd::Interrupted => audience.note(&format!("{why:#}")),
        _ if interrupt.is_cancelled() => end = RunEnd::Interrupted,
        _ => {}
    }
    recorder.record(Event::Ended(end.clone()));
    let end = recorder.finish().map_or_else(aborted, |()| end);
    Ok((recorder, end))
}

/// Returns only if the run cannot go on.
async fn watch(recorder: &Recorder, reserve: &Reserve, audience: &impl Audience) -> anyhow::Error {
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        if let Err(why) = reserve.check().and_then(|()| recorder.tick()) {
            return why;
        }
        recorder.analysis(|analysis| audience.tick(analysis));
    }
}
