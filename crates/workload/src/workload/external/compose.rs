//! Workers that are services of a compose file: their stack, and the taps that it is led to.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::{database_url, dependencies::DATABASE_URL, postgres};
use crate::{
    broker::Endpoint,
    host::{ComposeFile, Engine, Home, Progress, Service, Stack, Taps},
    recorder::Recorder,
    scenario::{
        Plan,
        address::Address,
        secret::{Mask, Secrets},
        spec::{self, Evidence, Invariant, Restart, Span, Tls, Worker},
    },
    tap::{DependencyAddress, DependencyTap, Front, Tap, TurnObserver},
};

const POSTGRES_PORT: u16 = 5432;
const DATABASE_PATIENCE: Duration = Duration::from_secs(90);
const DATABASE_POLL: Duration = Duration::from_millis(200);

/// The stack of all the workers that one compose file holds.
pub struct TappedStack {
    path: PathBuf,
    pub stack: Stack,
    /// Hides the secrets among its variables.
    pub mask: Mask,
    /// Where this machine reaches its PostgreSQL, with the login.
    pub database: Option<String>,
    /// For the services that are no workers.
    shared_tap: Option<Tap>,
    watch: Option<AbortOnDropHandle<()>>,
}

impl TappedStack {
    /// The one among `stacks` that holds this service. A new one is added, with its network and images.
    pub async fn of<'a>(
        stacks: &'a mut Vec<Self>,
        service: &spec::Service,
        plan: &Plan,
        broker: &Endpoint,
        home: &Home,
        progress: Progress<'_>,
    ) -> Result<&'a mut Self> {
        let index = stacks.iter().position(|it| it.path == service.file).unwrap_or(stacks.len());
        if index == stacks.len() {
            stacks.push(Self::read(service, plan, broker, home).await?);
            stacks[index].prepare(broker, home, progress).await?;
        }
        Ok(&mut stacks[index])
    }

    /// Nothing is made yet.
    async fn read(
        own: &spec::Service,
        plan: &Plan,
        broker: &Endpoint,
        home: &Home,
    ) -> Result<Self> {
        let engine =
            Engine::find().await.context("a worker that is a compose service needs Docker")?;
        engine.check_on_this_machine()?;
        let mut file = ComposeFile::read(&engine, &own.file).await?;
        let (mut services, mut brokers) = (Vec::new(), Vec::new());
        for worker in plan.routes.iter().filter_map(|route| route.worker.as_deref()) {
            let Some(it) = worker.compose.as_ref().filter(|it| it.file == own.file) else {
                continue;
            };
            file.check_has(&it.service)?;
            ensure!(
                it.fresh == own.fresh,
                "the services of one compose file must agree on `fresh`"
            );
            lay_over(&mut file, &it.service, worker);
            services.push(it.service.as_str());
            brokers.extend(match it.broker.is_empty() {
                true => file.brokers(&it.service, broker.protocol)?,
                false => it.broker.clone(),
            });
        }
        brokers.sort();
        brokers.dedup();
        let stack =
            Stack::new(home, &engine, file, &services, (brokers, broker.protocol), own.fresh)?;
        let mut secrets = Secrets::default();
        for (name, value) in stack.services().flat_map(|it| stack.file.environment(it)) {
            secrets.learn(name, &value);
        }
        let (path, mask) = (own.file.clone(), secrets.mask());
        Ok(Self { path, stack, mask, database: None, shared_tap: None, watch: None })
    }

    async fn prepare(
        &mut self,
        broker: &Endpoint,
        home: &Home,
        progress: Progress<'_>,
    ) -> Result<()> {
        progress(&match &self.stack.brokers[..] {
            [] => format!(
                "the compose file has no {} broker to stand in for, so the worker must read BROKER_URL",
                broker.protocol.name()
            ),
            brokers => format!("the run's broker stands in for {}", brokers.join(", ")),
        });
        let prepared = self.stack.prepare(home, progress).await;
        prepared.map_err(|why| masked(&self.mask, &why))
    }

    /// The worker as the compose file has it, where the scenario is silent, and with the addresses
    /// of the stack's services in place of those that the scenario gives.
    pub fn adapt(&mut self, mut worker: Worker, broker: &Endpoint) -> Worker {
        let name = worker.compose.as_ref().map(|it| it.service.clone()).unwrap_or_default();
        let file = &self.stack.file;
        if worker.restart == Restart::Signalled {
            worker.restart = file.restart(&name);
        }
        if worker.grace.0 == Worker::default().grace.0 {
            worker.grace = file.grace(&name).map_or(worker.grace, Span);
        }
        if file.broker_urls(&name, broker.protocol).any(|(_, tls)| tls) {
            worker.tls.get_or_insert_with(Tls::default);
        }
        for (_, text) in &mut worker.dependencies.0 {
            let Some(address) = Address::parse(text) else { continue };
            if let Some((_, port)) = self.reach(&name, address.host, address.port) {
                text.value = address.moved_to("127.0.0.1", port);
            }
        }
        let source = match &mut worker.evidence.value {
            Evidence::Postgres(source) => Some(source),
            _ => None,
        };
        let given = source.as_ref().and_then(|it| it.url.as_deref());
        if let Some(url) = self.database_of(&name, given) {
            source.into_iter().for_each(|source| source.url = Some(url.clone()));
            self.database.get_or_insert(url);
        }
        worker
    }

    /// The service at an address, and the port on loopback that leads there.
    fn reach(&self, worker: &str, host: &str, port: u16) -> Option<(&str, u16)> {
        let (service, port) = self.stack.file.locate(host, port)?;
        let (_, ports) = self.stack.dependencies(worker).find(|(name, _)| *name == service)?;
        Some((service, *ports.get(&port)?))
    }

    /// The database that `given` or else one of the worker's variables names, or else the one that
    /// it depends on. What a URL leaves out is taken from the variables of the official image.
    fn database_of(&self, worker: &str, given: Option<&str>) -> Option<String> {
        let file = &self.stack.file;
        let mut variables = Vec::from_iter(file.environment(worker));
        variables.sort_by_key(|(name, _)| *name != DATABASE_URL);
        let servers = self.stack.dependencies(worker).map(|(it, _)| format!("postgresql://{it}"));
        let texts = match given {
            Some(given) => vec![given.to_owned()],
            None => variables.into_iter().map(|(_, value)| value).chain(servers).collect(),
        };
        texts.iter().filter_map(|text| postgres_url(text)).find_map(|mut url| {
            let (server, port) =
                self.reach(worker, url.host_str()?, url.port().unwrap_or(POSTGRES_PORT))?;
            let setting = |name: &str| file.variable(server, name).map(|it| Endpoint::encoded(&it));
            let owner = setting("POSTGRES_USER").unwrap_or("postgres".to_owned());
            if url.password().is_none() && ["", &owner].contains(&url.username()) {
                url.set_username(&owner).ok()?;
                url.set_password(setting("POSTGRES_PASSWORD").as_deref()).ok()?;
            }
            if url.path().len() <= 1 {
                url.set_path(&setting("POSTGRES_DB").unwrap_or(url.username().to_owned()));
            }
            url.set_host(Some("127.0.0.1")).ok()?;
            url.set_port(Some(port)).ok()?;
            // Its parameters are for the worker's driver.
            url.set_query(None);
            Some(url.into())
        })
    }

    /// One replica, behind the tap on port `broker` and one for each port of each service that it
    /// needs. Those are added to `taps`. It can read the folder `shared`.
    pub fn add_replica(
        &mut self,
        worker: &str,
        broker: u16,
        shared: Option<&Path>,
        observer: impl Fn(&str) -> Arc<dyn TurnObserver>,
        taps: &mut Vec<DependencyTap>,
    ) -> Result<Service> {
        let mut ports = BTreeMap::<_, Vec<_>>::new();
        for (service, published) in self.stack.dependencies(worker) {
            for (&port, &here) in published {
                let to = DependencyAddress::Tcp("127.0.0.1".to_owned(), here);
                let tap = DependencyTap::start(&self.stack.interface, to, observer(service))?;
                ports.entry(service.clone()).or_default().push((port, tap.address().port()));
                taps.push(tap);
            }
        }
        Ok(self.stack.add_replica(worker, &Taps { broker, dependencies: ports }, shared))
    }

    /// Starts all but the workers. From then on a service that fails ends the run.
    pub async fn up(
        &mut self,
        plan: &Plan,
        broker: &Endpoint,
        recorder: Arc<Recorder>,
        progress: Progress<'_>,
    ) -> Result<()> {
        if !self.stack.other_clients().is_empty() {
            let front = Front { tls: None, takes_any_login: true };
            let tap = Tap::with_front(broker, &self.stack.interface, None, front)?;
            self.stack.share_broker(self.shared_tap.insert(tap).address().port());
        }
        let started = async {
            self.stack.up(progress).await?;
            let Some(url) = self.database.as_deref().filter(|_| queries(plan)) else {
                return Ok(());
            };
            tokio::select! {
                why = self.stack.failure() => Err(why),
                ready = database_ready(url) => ready,
            }
        };
        started.await.map_err(|why| masked(&self.mask, &why))?;
        let (failure, mask) = (self.stack.failure(), self.mask.clone());
        let watch = async move { recorder.abort(masked(&mask, &failure.await)) };
        self.watch = Some(AbortOnDropHandle::new(tokio::spawn(watch)));
        Ok(())
    }

    pub async fn remove(self) -> Result<()> {
        drop(self.watch);
        self.stack.remove().await
    }
}

/// What the scenario tells a worker counts as the file's own, so the services that it names start too.
fn lay_over(file: &mut ComposeFile, service: &str, worker: &Worker) {
    for (name, value) in &worker.env.0 {
        file.set_variable(service, name, value);
    }
    for (name, text) in &worker.dependencies.0 {
        let located = Address::parse(text).and_then(|it| file.locate(it.host, it.port));
        if let Some(address) = located.map(|(host, port)| format!("{host}:{port}")) {
            file.set_variable(service, name, &address);
        }
    }
}

fn postgres_url(text: &str) -> Option<Url> {
    Url::parse(&database_url::without_driver(text)).ok().filter(|it| it.scheme() == "postgresql")
}

fn queries(plan: &Plan) -> bool {
    let mut workers = plan.routes.iter().filter_map(|route| route.worker.as_deref());
    workers.any(|it| matches!(*it.evidence, Evidence::Postgres(_)))
        || plan.invariants.iter().any(|it| matches!(it, Invariant::Postgres(_)))
}

/// `pg_isready` passes already while the image runs its first scripts, and many have no health check.
async fn database_ready(url: &str) -> Result<()> {
    let began = Instant::now();
    while let Err(why) = postgres::connect(Some(url), []).await {
        let code = why.downcast_ref::<tokio_postgres::Error>().and_then(|it| it.code());
        // Any other answer than "starting up" is final.
        let is_final =
            code.is_some_and(|it| *it != tokio_postgres::error::SqlState::CANNOT_CONNECT_NOW);
        if is_final || began.elapsed() > DATABASE_PATIENCE {
            return Err(why.context("cannot reach the stack's PostgreSQL"));
        }
        tokio::time::sleep(DATABASE_POLL).await;
    }
    Ok(())
}

fn masked(mask: &Mask, why: &anyhow::Error) -> anyhow::Error {
    anyhow!("{}", mask.text(&format!("{why:#}")))
}
