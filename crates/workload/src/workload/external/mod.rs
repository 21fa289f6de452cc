//! The user's own workers. Each replica is a process behind a tap of its own: the tap tells what
//! it received, acked and published, and its route's evidence tells what work it did.

mod compose;
mod database_url;
pub mod dependencies;
pub mod environment;
mod evidence;
mod gated;
pub mod http;
mod producer;
mod ready;
mod replica;
mod route;
mod stand_in;
mod steps;
mod supervisor;
mod tapped;
mod trust;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
pub use evidence::{log, postgres};
use futures_util::future::join_all;
pub use gated::GatedRoute;
pub use supervisor::start;
use tokio::time::{Instant, sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::{
    compose::TappedStack,
    evidence::{Collector, stub},
    replica::ReplicaState,
    route::ExternalRoute,
    trust::Trust,
};
use super::Workload;
use crate::{
    broker::{Endpoint, decoder::Message},
    host::{Home, Launch, Program, Progress},
    model::{
        event::{Client, FaultInfo, Scope},
        identity::{MessageId, RouteId},
    },
    recorder::has_work,
    scenario::spec::Worker,
    sync::lock,
    tap::{DependencyTap, Front, Interface, Tap, TurnObserver},
};

/// How long a fault waits to find a worker in its handler. After that it lands all the same.
const HANDLER_PATIENCE: Duration = Duration::from_secs(10);
const HANDLER_POLL: Duration = Duration::from_millis(1);
/// The outer shell outlasts SIGTERM, so that the command counts as running until it has ended.
const SHELL: &str = r#"trap : TERM; /bin/sh -c "$1""#;

/// The program and arguments that run a worker's command.
pub fn shell(spec: &Worker) -> Vec<String> {
    let command = spec.command.as_deref().unwrap_or_default();
    ["/bin/sh", "-c", SHELL, "sh", command].map(str::to_owned).into()
}

#[derive(Default)]
pub struct Externals {
    processes: BTreeMap<Client, ReplicaProcess>,
    stacks: Mutex<Vec<TappedStack>>,
    collectors: Mutex<Vec<Collector>>,
    notes: Mutex<Vec<String>>,
}

/// One replica, for the whole run.
struct ReplicaProcess {
    replica: Arc<ReplicaState>,
    program: Program,
    log: PathBuf,
    _stub: AbortOnDropHandle<()>,
    _dependencies: Vec<DependencyTap>,
    _trust: Option<Trust>,
}

impl Workload {
    /// Gives each of the user's workers its tap, its stub and its log in `folder`, and starts what
    /// a compose service needs. No worker starts yet. `None` if it is interrupted.
    /// However it ends, [`Externals::close`] is due.
    pub async fn prepare_externals(
        &mut self,
        endpoint: &Endpoint,
        home: &Home,
        folder: &Path,
        interrupt: &CancellationToken,
        progress: Progress<'_>,
    ) -> Option<Result<()>> {
        let mut stacks = Vec::new();
        let preparing = self.prepare_routes(endpoint, home, folder, &mut stacks, progress);
        let prepared = interrupt.run_until_cancelled(preparing).await;
        self.externals.stacks = Mutex::new(stacks);
        prepared
    }

    async fn prepare_routes(
        &mut self,
        endpoint: &Endpoint,
        home: &Home,
        folder: &Path,
        stacks: &mut Vec<TappedStack>,
        progress: Progress<'_>,
    ) -> Result<()> {
        let plan = self.plan.clone();
        for (route, spec) in plan.routes.iter().enumerate() {
            let Some(worker) = &spec.worker else { continue };
            let mut stack = match &worker.compose {
                Some(it) => {
                    Some(TappedStack::of(stacks, it, &plan, endpoint, home, progress).await?)
                }
                None => None,
            };
            let worker = match &mut stack {
                Some(stack) => stack.adapt(worker.value.clone(), endpoint),
                None => worker.value.clone(),
            };
            let external = Arc::new(ExternalRoute::new(self, route, worker));
            let has_spare = plan.gate.is_some() && external.lease.is_group();
            for replica in 1..=spec.replicas.0 + u32::from(has_spare) {
                let replica = Arc::new(ReplicaState::new(external.clone(), replica));
                let name =
                    replica.client.name(&plan.info).replace(|c: char| !c.is_alphanumeric(), "-");
                let log = folder.join(format!("worker-{route}-{name}.log"));
                self.prepare_replica(replica, stack.as_deref_mut(), endpoint, home, log).await?;
            }
        }
        for stack in stacks {
            stack.up(&plan, endpoint, self.recorder.clone(), progress).await?;
        }
        if let Some(producer) = &plan.own_producer {
            self.prepare_producer(producer, endpoint, home, folder).await?;
        }
        Ok(())
    }

    async fn prepare_replica(
        &mut self,
        replica: Arc<ReplicaState>,
        stack: Option<&mut TappedStack>,
        endpoint: &Endpoint,
        home: &Home,
        log: PathBuf,
    ) -> Result<()> {
        let (spec, own) = (&replica.external.spec, stack.as_ref().map(|it| &it.stack));
        let listens_on = &own.map_or_else(Interface::loopback, |it| it.interface.clone());
        let host = own.map_or_else(|| listens_on.address.to_string(), |it| it.host());
        let names = stack.iter().flat_map(|it| it.stack.broker_names()).chain([host.clone()]);
        let folder = log.parent().unwrap_or(Path::new("."));
        let trust = spec.tls.as_ref().map(|tls| Trust::new(tls, names.collect(), folder));
        let _trust = trust.transpose()?.flatten();
        let front = Front {
            tls: _trust.as_ref().map(|trust| trust.identity.clone()),
            takes_any_login: stack.is_some(),
        };
        let tapped = Arc::new(tapped::Tapped(replica.clone()));
        let port = spec.broker_port.map_or(endpoint.port, |port| port.0 as u16);
        let upstream = Endpoint { port, ..endpoint.clone() };
        let tap = Tap::with_front(&upstream, listens_on, Some(tapped), front)?;
        tap.known_as(&host);
        let (stub_port, listener) = listens_on.listen()?;
        let ports = [tap.address().port(), stub_port.address.port()];
        let observer = |name: &str| -> Arc<dyn TurnObserver> {
            let (replica, name) = (replica.clone(), name.to_owned());
            Arc::new(steps::Dependency { replica, name, writers: <_>::default() })
        };
        let taps_database =
            self.plan.gate.is_some() && stack.as_ref().is_none_or(|it| it.database.is_none());
        let (mut _dependencies, leads) =
            dependencies::start(spec, taps_database, listens_on, &host, observer)?;
        let launch = Launch {
            command: shell(spec),
            env: environment::of(
                &replica.assignment(),
                endpoint,
                &host,
                ports,
                &leads,
                _trust.as_ref(),
            ),
            folder: spec.folder.clone().unwrap_or(".".into()),
        };
        let editor =
            log::editor(replica.clone(), endpoint, stack.as_ref().map(|it| it.mask.clone()))?;
        let service = stack.zip(spec.compose.as_ref()).map(|(stack, own)| {
            let roots = _trust.as_ref().and_then(Trust::roots);
            stack.add_replica(&own.service, ports[0], roots, observer, &mut _dependencies)
        });
        let program =
            Program::new(home, launch, service.transpose()?.as_ref(), &log, editor).await?;
        let _stub = stub::start(listener, replica.clone());
        self.taps.insert(replica.client, tap);
        self.externals.processes.insert(
            replica.client,
            ReplicaProcess { replica, program, log, _stub, _dependencies, _trust },
        );
        Ok(())
    }

    /// While work is held, waits until a worker of the user's in the fault's way is inside its handler.
    pub async fn mid_handler(&self, &FaultInfo { scope, kills, .. }: &FaultInfo) {
        if scope == Scope::Producer {
            return self.mid_submission().await;
        }
        let replicas = self.externals.workers();
        let replicas: Vec<_> = replicas.filter(|replica| scope.covers(replica.client)).collect();
        for replica in &replicas {
            let is_to_be_killed = kills && scope != Scope::Broker;
            replica.observer().hold.aim(replica.external.visibility, is_to_be_killed);
            self.taps[&replica.client].wake();
        }
        let deadline = Instant::now() + HANDLER_PATIENCE;
        while !replicas.is_empty() && Instant::now() < deadline {
            let only_synthetic_work = self.recorder.read(|ledger| {
                has_work(ledger, scope)
                    && replicas.iter().all(|it| ledger.unfinished(it.scope()) == 0)
            });
            let found = only_synthetic_work
                || replicas.iter().any(|replica| replica.is_in_handler())
                    && replicas.iter().all(|replica| replica.acks_have_arrived());
            // After the look, so that an ack which has just passed the tap is written.
            sleep(HANDLER_POLL).await;
            if found && self.recorder.read(|ledger| has_work(ledger, scope)) {
                break;
            }
        }
        for replica in replicas {
            replica.observer().hold.stop_aiming();
        }
    }
}

impl Externals {
    fn workers(&self) -> impl Iterator<Item = &Arc<ReplicaState>> {
        let replicas = self.processes.values().map(|process| &process.replica);
        replicas.filter(|replica| replica.client != Client::Producer)
    }

    fn external(&self, route: RouteId) -> Option<&Arc<ExternalRoute>> {
        Some(&self.processes.get(&Client::Worker { route, replica: 1 })?.replica.external)
    }

    /// The message as its route's worker was given it, if the gate has just followed it.
    pub(super) fn specimen(&self, route: RouteId, message: MessageId) -> Option<Message> {
        let index = self.external(route)?.index();
        index.specimen.as_ref().filter(|(id, _)| *id == message).map(|(_, it)| it.clone())
    }

    /// Where the PostgreSQL of a worker's compose stack is, with its login.
    pub fn database(&self) -> Option<String> {
        lock(&self.stacks).iter().find_map(|stack| stack.database.clone())
    }

    /// Whether a worker has run a script on the broker, inside which the tap cannot see.
    pub fn ran_scripts(&self) -> bool {
        self.processes.values().any(|it| it.replica.external.index().has_seen_script)
    }

    /// Begins to gather a route's evidence, where that has to be fetched.
    pub(super) fn collect(&self, route: RouteId) {
        lock(&self.collectors).extend(self.external(route).and_then(Collector::start));
    }

    /// Once the workers have stopped, gathers the last of the evidence.
    pub async fn finish_collecting(&self) -> Result<()> {
        let collectors = std::mem::take(&mut *lock(&self.collectors));
        let finished = join_all(collectors.into_iter().map(Collector::finish)).await;
        self.processes.values().for_each(|process| process.replica.observer().end_phase());
        let hints = self.processes.values().map(|process| process.replica.external.take_hint());
        let hints: Vec<_> = hints.map(|hint| hint.map(|it| lock(&self.notes).extend(it))).collect();
        finished.into_iter().chain(hints).collect()
    }

    /// What the user should be told. It may quote a worker's log, so it goes into no report.
    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.notes))
    }

    fn quote_log(&self, client: Client, heading: String) {
        let log = &self.processes[&client].log;
        let lines = log::tail(log);
        let verb = if lines.is_empty() { "is empty" } else { "ends:" };
        let mut notes = lock(&self.notes);
        notes.push(format!("{heading}. Its log, {}, {verb}", log.display()));
        notes.extend(lines.iter().map(|line| format!("  | {line}")));
    }

    /// Ends whatever still runs, and gives what could not be put right.
    pub async fn close(&self) -> Vec<anyhow::Error> {
        let ended = join_all(self.processes.values().map(|process| process.program.end())).await;
        let collectors = std::mem::take(&mut *lock(&self.collectors));
        join_all(collectors.into_iter().map(Collector::abandon)).await;
        let stacks = std::mem::take(&mut *lock(&self.stacks));
        let removed = join_all(stacks.into_iter().map(TappedStack::remove)).await;
        ended.into_iter().chain(removed).filter_map(Result::err).collect()
    }
}
