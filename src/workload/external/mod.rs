//! The user's own workers. Each replica is a process behind a tap of its own: the tap tells what
//! it received, acked and published, and its route's evidence tells what work it did.

mod database_url;
mod dependencies;
mod environment;
mod evidence;
mod gated;
mod ready;
mod replica;
mod route;
mod steps;
mod supervisor;
mod tapped;
mod trust;

use std::{
    collections::BTreeMap,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
pub use evidence::postgres;
use futures_util::future::join_all;
pub use gated::GatedRoute;
pub use supervisor::start;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use self::{
    evidence::{Collector, log, stub},
    replica::ReplicaState,
    route::ExternalRoute,
    trust::Trust,
};
use super::Workload;
use crate::{
    broker::{Endpoint, decoder::Message},
    host::{Home, Launch, Program, Service},
    model::{
        event::{Client, FaultInfo, Scope},
        identity::{MessageId, RouteId},
    },
    recorder::has_work,
    sync::lock,
    tap::{self, DependencyTap, Front, Tap, TurnObserver},
};

/// How long a fault waits to find a worker in its handler. After that it lands all the same.
const HANDLER_PATIENCE: Duration = Duration::from_secs(10);
const HANDLER_POLL: Duration = Duration::from_millis(1);
/// The outer shell outlasts SIGTERM, so that the command counts as running until it has ended.
const SHELL: &str = r#"trap : TERM; /bin/sh -c "$1""#;

#[derive(Default)]
pub struct Externals {
    processes: BTreeMap<Client, ReplicaProcess>,
    services: Vec<Service>,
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
    /// Gives each of the user's workers its tap, its stub and its log in `folder`. None starts yet.
    pub async fn prepare_externals(
        &mut self,
        endpoint: &Endpoint,
        home: &Home,
        folder: &Path,
    ) -> Result<()> {
        let plan = self.plan.clone();
        for (route, spec) in plan.routes.iter().enumerate() {
            let Some(worker) = &spec.worker else { continue };
            let external = Arc::new(ExternalRoute::new(self, route, worker.value.clone()));
            let service = match &worker.compose {
                Some(it) => Some(Service::find(&it.file, &it.service).await?),
                None => None,
            };
            for replica in 1..=spec.replicas.0 {
                let replica = Arc::new(ReplicaState::new(external.clone(), replica));
                let name =
                    replica.client.name(&plan.info).replace(|c: char| !c.is_alphanumeric(), "-");
                let log = folder.join(format!("worker-{route}-{name}.log"));
                self.prepare_replica(replica, service.as_ref(), endpoint, home, log).await?;
            }
            self.externals.services.extend(service);
        }
        Ok(())
    }

    async fn prepare_replica(
        &mut self,
        replica: Arc<ReplicaState>,
        service: Option<&Service>,
        endpoint: &Endpoint,
        home: &Home,
        log: PathBuf,
    ) -> Result<()> {
        let (spec, loopback) = (&replica.external.spec, Ipv4Addr::LOCALHOST);
        let (listens_on, host) =
            service.map_or((loopback.into(), loopback.to_string()), Service::way_to_host);
        let folder = log.parent().unwrap_or(Path::new("."));
        let trust = spec.tls.as_ref().map(|tls| Trust::new(tls, vec![host.clone()], folder));
        let _trust = trust.transpose()?.flatten();
        let front = Front {
            tls: _trust.as_ref().map(|trust| trust.identity.clone()),
            takes_any_login: service.is_some(),
        };
        let tapped = Arc::new(tapped::Tapped(replica.clone()));
        let tap = Tap::with_front(endpoint, listens_on, Some(tapped), front)?;
        let listener = tap::listen(listens_on)?;
        let ports = [tap.address().port(), listener.local_addr()?.port()];
        let command = spec.command.as_deref().unwrap_or_default();
        let observer = |name: &str| -> Arc<dyn TurnObserver> {
            Arc::new(steps::Dependency { replica: replica.clone(), name: name.to_owned() })
        };
        let (_dependencies, leads) =
            dependencies::start(spec, self.plan.gate.is_some(), listens_on, &host, observer)?;
        let launch = Launch {
            command: ["/bin/sh", "-c", SHELL, "sh", command].map(str::to_owned).into(),
            env: environment::of(&replica, endpoint, &host, ports, &leads, _trust.as_ref()),
            folder: spec.folder.clone().unwrap_or(".".into()),
        };
        let editor = log::editor(replica.clone(), endpoint)?;
        let program = Program::new(home, launch, service, &log, editor).await?;
        let _stub = AbortOnDropHandle::new(tokio::spawn(stub::serve(listener, replica.clone())));
        self.taps.insert(replica.client, tap);
        self.externals.processes.insert(
            replica.client,
            ReplicaProcess { replica, program, log, _stub, _dependencies, _trust },
        );
        Ok(())
    }

    /// While work is held, waits until a worker of the user's in the fault's way is inside its handler.
    pub async fn mid_handler(&self, &FaultInfo { scope, kills, .. }: &FaultInfo) {
        let replicas = self.externals.processes.values().map(|process| &process.replica);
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
    fn external(&self, route: RouteId) -> Option<&Arc<ExternalRoute>> {
        Some(&self.processes.get(&Client::Worker { route, replica: 1 })?.replica.external)
    }

    /// The message as its route's worker was given it, if the gate has just followed it.
    pub(super) fn specimen(&self, route: RouteId, message: MessageId) -> Option<Message> {
        let index = self.external(route)?.index();
        index.specimen.as_ref().filter(|(id, _)| *id == message).map(|(_, it)| it.clone())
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
        join_all(self.services.iter().map(Service::remove_networks)).await;
        let collectors = std::mem::take(&mut *lock(&self.collectors));
        join_all(collectors.into_iter().map(Collector::abandon)).await;
        ended.into_iter().filter_map(Result::err).collect()
    }
}
