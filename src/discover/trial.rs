//! One run of a service's workers, with one message and no fault.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Error, Result, anyhow, bail, ensure};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use super::{
    Request,
    code::customary_variables,
    outline::Outline,
    seen::{Seen, Shared},
    watched::{POLL, Watched},
};
use crate::{
    broker::{Incoming, PATIENCE, QueueSpec, Scan, Settlement, ask, shipped},
    host::{
        Declared, Progress,
        journal::{self, Entry, Undo},
    },
    model::{envelope::RUN_HEADER, event::Event, identity::Lineage},
    observe::Ids,
    recorder::Recorder,
    run::BrokerHandle,
    scenario::{Plan, secret::blot, spec::Worker},
    sync::lock,
    workload::{Workload, external::environment::Assignment, produce},
};

/// A worker that has done nothing new for this long has finished starting, or finished its work.
const QUIET: Duration = Duration::from_millis(1500);
/// The same for one with only temporary subscriptions, or with the sample still in hand.
const LONG_QUIET: Duration = Duration::from_secs(15);
const SAMPLE_PATIENCE: Duration = Duration::from_secs(60);
/// After this long, the user is told what is being waited for.
const NOTICE_AFTER: Duration = Duration::from_secs(15);
/// Each restart is for a queue that had to be made or removed.
const MAX_RESTARTS: usize = 8;

/// One worker of the service.
pub struct Member {
    /// A scenario with its route alone.
    plan: Plan,
    /// Its INPUT_QUEUE and OUTPUT_QUEUE.
    pub input: Arc<str>,
    pub output: Arc<str>,
    /// How long it took to subscribe.
    pub start_up: Duration,
    watched: Option<Watched>,
}

impl Member {
    pub fn spec(&self) -> &Worker {
        self.plan.routes[0].worker.as_ref().expect("an outline's routes have workers")
    }

    pub fn name(&self) -> String {
        format!("`{}`", blot(self.spec().command.as_deref().unwrap_or_default()))
    }

    pub fn watched(&self) -> &Watched {
        self.watched.as_ref().expect("it has been started")
    }

    pub fn seen(&self) -> Seen {
        self.watched().watcher.seen().clone()
    }
}

/// The workers, and all that was made for them.
pub struct Trial<'a> {
    pub request: &'a Request<'a>,
    pub handle: &'a BrokerHandle,
    pub shared: Arc<Shared>,
    pub members: Vec<Member>,
    /// The queues that no worker was left to declare.
    pub made: Vec<Arc<str>>,
    run_id: String,
    entry: Entry,
    /// Where the sample was sent.
    fed: Option<Arc<str>>,
}

/// Why a worker did not subscribe.
enum Obstacle {
    Clash,
    Missing(String),
    Other(String),
}

impl<'a> Trial<'a> {
    pub async fn prepare(
        outline: &Outline,
        request: &'a Request<'a>,
        handle: &'a BrokerHandle,
    ) -> Result<Self> {
        let run_id = Plan::new_id();
        let mut members = Vec::new();
        for route in &outline.routes {
            let alone = Outline { routes: vec![route.clone()], ..outline.clone() };
            let plan = request.load(&alone, &run_id).map_err(Error::msg)?;
            let [input, output] = [&plan.info.routes[0].queue, &*plan.output_queue(0)]
                .map(|it| handle.driver.spelling(it));
            if let Some(Member { output, .. }) = members.last_mut() {
                *output = Arc::clone(&input);
            }
            members.push(Member { plan, input, output, start_up: Duration::ZERO, watched: None });
        }
        let info = &members[0].plan.info;
        let lineage = Lineage::new(&info.routes, &info.batches).map_err(Error::msg)?;
        let ids = Ids::new(&run_id, lineage.into());
        let shared = Shared { ids, declared: Declared::default(), is_pristine: Mutex::new(true) };
        handle.watch_declarations(&shared.declared).await?;
        let inputs = members.iter().map(|it| &it.input);
        let made = Vec::from_iter(inputs.chain(members.last().map(|it| &it.output)).cloned());
        let queues = made.iter().map(ToString::to_string).collect();
        let entry =
            journal::record(&handle.home, &Undo::DeleteQueues { broker: handle.key(), queues })?;
        Ok(Self { request, handle, shared: shared.into(), members, made, run_id, entry, fed: None })
    }

    async fn make(&self, name: &Arc<str>) -> Result<()> {
        let spec = [QueueSpec::named(name.clone())];
        ask(&format!("make the queue {name}"), self.handle.driver.declare(&spec)).await
    }

    /// The inner error says why a worker did not subscribe.
    pub async fn start_workers(&mut self, progress: Progress<'_>) -> Result<Result<(), String>> {
        for queue in &self.made {
            self.make(queue).await?;
        }
        // From the last, so that each finds its output queue as the next one wants it.
        for index in (0..self.members.len()).rev() {
            progress(&format!("starting {}", self.members[index].name()));
            if let Err(why) = self.start_worker(index, progress).await? {
                let member = &self.members[index];
                member.watched().exit().await?;
                return Ok(Err(format!(
                    "{} {why}\n{}",
                    member.name(),
                    member.watched().last_words()
                )));
            }
        }
        Ok(Ok(()))
    }

    /// Only starting it shows who has to make its queue.
    async fn start_worker(
        &mut self,
        index: usize,
        progress: Progress<'_>,
    ) -> Result<Result<(), String>> {
        for _ in 0..MAX_RESTARTS {
            self.launch(index).await?;
            let (began, member) = (Instant::now(), &self.members[index]);
            match self.subscription(member, progress).await {
                Ok(at) => {
                    self.members[index].start_up = at - began;
                    return Ok(Ok(()));
                }
                Err(Obstacle::Clash) if self.made.contains(&member.input) => {
                    progress(
                        "it declares its queues in its own way, so it is started again without them",
                    );
                    // Any other output is the next worker's input.
                    let is_last = index + 1 == self.members.len();
                    let own = [
                        member.input.clone(),
                        if is_last { &member.output } else { &member.input }.clone(),
                    ];
                    let own = Vec::from_iter(self.made.extract_if(.., |it| own.contains(it)));
                    self.stop(index).await?;
                    ask("remove the queues", self.handle.driver.delete(&own)).await?;
                }
                Err(Obstacle::Missing(queue)) => {
                    progress(&format!(
                        "it needs the queue {queue}, so it is started again with one"
                    ));
                    self.stop(index).await?;
                    self.made.push(queue.as_str().into());
                    self.make(&queue.into()).await?;
                }
                Err(Obstacle::Clash) => {
                    return Ok(Err(self.absence(member, "was refused a queue")));
                }
                Err(Obstacle::Other(why)) => return Ok(Err(why)),
            }
        }
        bail!(
            "{} needs more than {MAX_RESTARTS} queues that it does not declare",
            self.members[index].name()
        )
    }

    async fn launch(&mut self, index: usize) -> Result<()> {
        let member @ Member { plan, input, output, .. } = &self.members[index];
        let names = &self.handle.driver.client_names(input);
        let [input, output] = &[input, output].map(|it| self.handle.driver.destination(it));
        let broker =
            shipped::find(plan.broker.name.as_deref().unwrap_or_default()).map_err(Error::msg)?;
        let worker = Assignment { spec: member.spec(), input, output, names, replica: 1 };
        let customary = customary_variables(broker);
        let watched = Watched::start(self.handle, &self.shared, plan, worker, customary.iter());
        self.members[index].watched = Some(watched.await?);
        Ok(())
    }

    async fn stop(&mut self, index: usize) -> Result<()> {
        match self.members[index].watched.take() {
            Some(watched) => watched.stop().await,
            None => Ok(()),
        }
    }

    /// Gives the time of its last subscription or declaration.
    async fn subscription(
        &self,
        member: &Member,
        progress: Progress<'_>,
    ) -> Result<Instant, Obstacle> {
        let (watched, mut has_told) = (member.watched(), false);
        loop {
            // Read first, so that all that it did before is in `seen`.
            let (exit, seen) = (watched.program.exit_status(), member.seen());
            let catalog = self.handle.driver.catalog();
            let missing = catalog.and_then(|it| it.missing_queue(seen.complaint.as_deref()?));
            // A client may look for a queue, and declare it on finding none.
            let missing =
                missing.filter(|it| seen.queue(it).is_none() && !self.made.contains(&(*it).into()));
            let quiet = seen.changed.unwrap_or(watched.started).elapsed();
            let (waited, is_subscribed) =
                (watched.started.elapsed(), !seen.subscriptions.is_empty());
            let is_late = waited > self.request.ready_within;
            let enough =
                if seen.lasting_subscriptions().next().is_some() { QUIET } else { LONG_QUIET };
            if let Some(queue) = &seen.occupied {
                return Err(Obstacle::Other(format!(
                    "subscribed to {queue}, which already holds messages. They were kept from it. \
                     Empty the queue, or run `ackcheck broker down --wipe`."
                )));
            } else if seen.has_clashed {
                return Err(Obstacle::Clash);
            } else if let Some(queue) = missing.filter(|_| exit.is_some() || quiet > QUIET) {
                return Err(Obstacle::Missing(queue.to_owned()));
            } else if let Some(status) = exit {
                return Err(Obstacle::Other(self.absence(member, &format!("exited ({status})"))));
            } else if is_subscribed && (quiet > enough || is_late) {
                return Ok(Instant::now() - quiet);
            } else if is_late {
                let what = format!(
                    "did not subscribe within {:?} (--ready-within)",
                    self.request.ready_within
                );
                return Err(Obstacle::Other(self.absence(member, &what)));
            } else if waited > NOTICE_AFTER
                && !is_subscribed
                && !std::mem::replace(&mut has_told, true)
            {
                let stage = if seen.ways_in.is_empty() { "connect" } else { "subscribe" };
                progress(&format!("still waiting for it to {stage}. {}", watched.last_words()));
            }
            sleep(POLL).await;
        }
    }

    fn absence(&self, member: &Member, what: &str) -> String {
        match member.seen() {
            Seen { complaint: Some(words), .. } => format!("{what}. The broker said: {words}"),
            seen if seen.ways_in.is_empty() => format!(
                "{what}, and never connected to the broker. If it needs a variable, pass that on: \
                 --env 'NAME={{{{BROKER_URL}}}}', or '{{{{STUB_URL}}}}' for an HTTP service."
            ),
            _ => format!("{what}."),
        }
    }

    /// Publishes the outline's message as a run would, and waits until the workers are done with it.
    pub async fn send_sample(&mut self, outline: &Outline) -> Result<()> {
        let first = Outline { routes: outline.routes[..1].to_vec(), ..outline.clone() };
        let plan = Arc::new(self.request.load(&first, &self.run_id).map_err(Error::msg)?);
        let (folder, BrokerHandle { driver, endpoint, .. }) = (TempDir::new()?, self.handle);
        let recorder = Arc::new(Recorder::create(&plan.info, folder.path())?);
        recorder.record(Event::PhaseOpened);
        let workload = Arc::new(Workload::new(plan, driver.clone(), endpoint, recorder)?);
        self.fed = Some(workload.queues[0].clone());
        *lock(&self.shared.is_pristine) = false;
        let accepted = produce(&workload, 0..1, None, PATIENCE).await;
        ensure!(accepted.is_ok(), "the broker did not accept the sample");
        let sent = Instant::now();
        while sent.elapsed() < SAMPLE_PATIENCE && !self.is_done(sent) {
            sleep(POLL).await;
        }
        Ok(())
    }

    fn is_done(&self, sent: Instant) -> bool {
        let all = Vec::from_iter(self.members.iter().map(Member::seen));
        let quiet = all.iter().filter_map(|it| it.changed).fold(sent, Instant::max).elapsed();
        let has_exited = self.members.iter().any(|it| it.watched().program.exit_status().is_some());
        let is_refused =
            all.iter().any(|it| it.settlement.is_some_and(|how| how != Settlement::Ack));
        let are_settled = all.iter().all(|it| it.settlement.is_some());
        // An ack may come well before the work.
        let have_worked = all.iter().all(Seen::has_worked);
        quiet
            > match (has_exited || is_refused || are_settled && have_worked, are_settled) {
                (true, _) => QUIET,
                (false, true) => QUIET * 3,
                (false, false) => LONG_QUIET,
            }
    }

    /// Gives what could not be put right.
    pub async fn clean_up(mut self) -> Vec<Error> {
        let mut troubles = Vec::new();
        for index in 0..self.members.len() {
            troubles.extend(self.stop(index).await.err());
        }
        let driver = &*self.handle.driver;
        troubles.extend(self.shared.declared.finish(driver, false).await.err());
        let own = self.members.iter().flat_map(|it| [&it.input, &it.output]);
        let queues = Vec::from_iter(BTreeSet::from_iter(own.chain(&self.made).cloned()));
        match ask("remove the queues", driver.delete(&queues)).await {
            Ok(()) => self.entry.done(),
            Err(why) => troubles.push(why),
        }
        // A queue that stays must not keep the sample, or the first run would refuse it.
        if let Some(queue) = self.fed.filter(|it| !queues.contains(it))
            && ask("look for the queue", driver.exists(&queue))
                .await
                .is_ok_and(|it| it == Some(true))
        {
            let is_ours = |it: &Incoming| it.header(RUN_HEADER) == Some(&self.run_id);
            let scan = Scan { queue, run: self.run_id.clone(), shared: false, body_bytes: 1 };
            let read = driver.read(&scan, &is_ours).await;
            troubles.extend(
                read.err().map(|why| anyhow!("the sample may be left on {}: {why}", scan.queue)),
            );
        }
        troubles
    }
}
