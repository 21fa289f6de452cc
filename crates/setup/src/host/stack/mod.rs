//! A run's own copy of the user's compose stack: their workers, what those need, and relays in
//! place of the broker.

mod copy;
mod file;
mod network;
mod project;
mod relay;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use bollard::{
    models::{ContainerSummary, ContainerSummaryStateEnum as ContainerState},
    query_parameters::InspectImageOptions,
};
use serde_json::{Value, json};

use self::{
    copy::{Cast, NETWORK},
    file::{entries, escaped, tcp, texts},
    relay::RelayImage,
};
pub use self::{file::ComposeFile, project::Project};
use super::{
    Container, Engine, Home, Progress, Service,
    docker::{ONE_OFF, SERVICE},
    journal::{self, Entry, Undo},
    pull, tool, unused_port,
};
use crate::{broker::Protocol, scenario::template, tap::Interface};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const QUOTED_BYTES: usize = 2000;
/// The relay through which the stack's other services reach the broker.
const SHARED_RELAY: &str = "ackcheck-relay-broker";

pub struct Stack {
    pub file: ComposeFile,
    /// The services that the run's broker stands in for.
    pub brokers: Vec<String>,
    /// Where to listen for its containers, once it has its network.
    pub interface: Interface,
    protocol: &'static Protocol,
    cast: Cast,
    project: Project,
    entry: Entry,
    model: Value,
    relay_image: Option<RelayImage>,
    /// By service and port: where this machine's loopback reaches it.
    published: BTreeMap<String, BTreeMap<u16, u16>>,
    /// Each replica's service, one of its relays, and the names that lead there.
    detours: Vec<(String, String, BTreeSet<String>)>,
    is_up: bool,
}

/// The taps of one replica.
pub struct Taps {
    pub broker: u16,
    /// By service: each of its ports, and that port's tap.
    pub dependencies: BTreeMap<String, Vec<(u16, u16)>>,
}

impl Stack {
    /// Makes nothing yet. From here on the undo journal knows of it.
    pub fn new(
        home: &Home,
        engine: &Engine,
        file: ComposeFile,
        workers: &[&str],
        (brokers, protocol): (Vec<String>, &'static Protocol),
        is_fresh: bool,
    ) -> Result<Self> {
        let project = Project::new(home, engine, file.folder.clone())?;
        let cast = Cast::new(&file, workers, &brokers, is_fresh);
        Ok(Self {
            model: copy::model(&file, &cast, &project.name),
            interface: Interface::loopback(),
            entry: journal::record(home, &Undo::RemoveStack(project.clone()))?,
            relay_image: None,
            published: BTreeMap::new(),
            detours: Vec::new(),
            is_up: false,
            file,
            brokers,
            protocol,
            cast,
            project,
        })
    }

    /// What its containers call this machine.
    pub fn host(&self) -> String {
        match self.interface.address {
            address if address.is_loopback() => "host.docker.internal".to_owned(),
            address => address.to_string(),
        }
    }

    /// The workers, and the services that are started for them.
    pub fn services(&self) -> impl Iterator<Item = &String> {
        self.cast.all()
    }

    /// All that a worker may call its broker.
    pub fn broker_names(&self) -> BTreeSet<String> {
        self.brokers.iter().flat_map(|broker| self.file.names(broker)).collect()
    }

    /// The services that a worker reaches through taps, with the port on loopback for each of theirs.
    pub fn dependencies(
        &self,
        worker: &str,
    ) -> impl Iterator<Item = (&String, &BTreeMap<u16, u16>)> {
        let needs = self.file.needs(worker);
        self.published.iter().filter(move |(service, _)| needs.contains(service.as_str()))
    }

    /// Makes its network, builds or pulls every image, and learns from each its service's ports and data.
    pub async fn prepare(&mut self, home: &Home, progress: Progress<'_>) -> Result<()> {
        self.project.write(&self.model)?;
        self.interface = network::create(&self.project, &self.model).await?;
        let builders = entries(&self.model["services"]).filter(|(_, it)| it["build"].is_object());
        let builders = Vec::from_iter(builders.map(|(name, _)| name));
        if !builders.is_empty() {
            progress(&format!("building {}", builders.join(", ")));
            let arguments = [&["build", "--"], &builders[..]].concat();
            self.project.run(&arguments, "docker compose build").await?;
        }
        let engine = self.project.engine.clone();
        for name in Vec::from_iter(self.cast.all().cloned()) {
            let image = self.model["services"][&name]["image"].as_str().unwrap_or_default();
            pull::if_missing(&engine, image, progress).await?;
            let inspected =
                engine.client().await?.inspect_image(image, None::<InspectImageOptions>);
            let image = inspected.await?.config.unwrap_or_default();
            if self.cast.others.contains(&name) {
                let mut data_folders = image.volumes.unwrap_or_default();
                data_folders.extend(self.file.variable(&name, "PGDATA"));
                copy::forget_data(&mut self.model["services"][&name], &data_folders);
                self.publish(home, &name, image.exposed_ports.unwrap_or_default())?;
            }
        }
        if !self.brokers.is_empty() || !self.cast.others.is_empty() {
            self.relay_image = Some(RelayImage::provide(&self.project, progress).await?);
        }
        Ok(())
    }

    /// Only a server that a worker needs, and whose every port a relay can carry.
    fn publish(&mut self, home: &Home, name: &str, mut ports: Vec<String>) -> Result<()> {
        let clients = self.cast.workers.iter().filter(|worker| {
            let condition = &self.file.service(worker)["depends_on"][name]["condition"];
            self.file.needs(worker).contains(name) && condition != "service_completed_successfully"
        });
        let clients = Vec::from_iter(clients);
        ports.extend(clients.iter().flat_map(|worker| self.file.ports(name, worker)));
        let can_be_relayed = self.file.service(name)["network_mode"].is_null()
            && ports.chunks(1).all(|port| !tcp(port).is_empty());
        if clients.is_empty() || ports.is_empty() || !can_be_relayed {
            return Ok(());
        }
        let published = tcp(&ports).into_iter().map(|port| Ok((port, unused_port(home)?)));
        let published: BTreeMap<_, _> = published.collect::<Result<_>>()?;
        self.model["services"][name]["ports"] =
            published.iter().map(|(port, here)| format!("127.0.0.1:{here}:{port}")).collect();
        self.published.insert(name.to_owned(), published);
        Ok(())
    }

    /// One replica of a worker, to which the broker's and the dependencies' names mean these taps.
    /// It can read the folder `shared`, under the same path.
    pub fn add_replica(&mut self, worker: &str, taps: &Taps, shared: Option<&Path>) -> Service {
        let name = format!("{worker}-ackcheck-{}", entries(&self.model["services"]).count());
        let mut service = self.model["services"][worker].clone();
        service.as_object_mut().map(|it| it.remove("build"));
        if let Some(path) = shared.map(|path| escaped(&path.to_string_lossy())) {
            let mount =
                json!({ "type": "bind", "source": path, "target": path, "read_only": true });
            service["volumes"] = file::items(&service["volumes"]).cloned().chain([mount]).collect();
        }
        let to_broker = (self.broker_names(), self.to_broker([worker], taps.broker));
        let to_others =
            taps.dependencies.iter().map(|(it, ports)| (self.file.names(it), ports.clone()));
        for (names, ports) in Vec::from_iter([to_broker].into_iter().chain(to_others)) {
            let relay = format!("ackcheck-relay-{}", self.detours.len());
            if self.add_relay(&relay, &ports, BTreeSet::new()) {
                // So `up` waits for what the worker would wait for.
                self.model["services"][&relay]["depends_on"] = service["depends_on"].clone();
                self.detours.push((name.clone(), relay, names));
            }
        }
        self.model["services"][&name] = service;
        let own =
            self.file.environment(worker).filter(|(_, it)| template::names(it).next().is_none());
        let variables = own.map(|(name, _)| name.to_owned()).collect();
        Service { project: self.project.clone(), name, variables }
    }

    /// The services beside the workers that use the broker.
    pub fn other_clients(&self) -> Vec<String> {
        let names = self.broker_names();
        let uses_it = |it: &&String| self.file.hosts(it).iter().any(|host| names.contains(host));
        self.cast.others.iter().filter(uses_it).cloned().collect()
    }

    /// Leads those to a tap.
    pub fn share_broker(&mut self, tap: u16) {
        let clients = self.other_clients();
        let ports = self.to_broker(clients.iter().map(String::as_str), tap);
        self.add_relay(SHARED_RELAY, &ports, self.broker_names());
        for client in clients {
            self.model["services"][client]["depends_on"][SHARED_RELAY] =
                json!({ "condition": "service_started" });
        }
    }

    fn to_broker<'a>(
        &self,
        clients: impl IntoIterator<Item = &'a str>,
        tap: u16,
    ) -> Vec<(u16, u16)> {
        let ports = |client| self.file.broker_ports(&self.brokers, client, self.protocol);
        let ports = BTreeSet::from_iter(clients.into_iter().flat_map(ports));
        ports.into_iter().map(|port| (port, tap)).collect()
    }

    /// `false` in a stack that needs none.
    fn add_relay(&mut self, name: &str, ports: &[(u16, u16)], aliases: BTreeSet<String>) -> bool {
        let Some(image) = &self.relay_image else { return false };
        let mut relay = image.service(&self.host(), ports);
        relay["networks"] = json!({ NETWORK: { "aliases": aliases } });
        self.model["services"][name] = relay;
        true
    }

    /// Starts all but the workers, and waits for the conditions under their `depends_on`.
    pub async fn up(&mut self, progress: Progress<'_>) -> Result<()> {
        if !self.cast.others.is_empty() {
            let names = Vec::from_iter(self.cast.others.iter().map(String::as_str));
            progress(&format!("starting {}", names.join(", ")));
        }
        self.project.write(&self.model)?;
        if self.relay_image.is_some() {
            let started = self.project.run(&["up", "--detach", "--no-build"], "docker compose up");
            let started = started.await;
            trouble(&self.project, &self.lasting()).await.map_or(started, Err)?;
        }
        let containers = self.project.containers().await?;
        for (replica, relay, names) in &self.detours {
            let address =
                containers.iter().find(|it| label(it, SERVICE) == relay).and_then(address);
            let address = address.with_context(|| format!("{relay} has no address"))?;
            detour(&mut self.model["services"][replica], names, address);
        }
        self.is_up = true;
        self.project.write(&self.model)
    }

    /// The services that are no jobs, so that even a clean exit is a failure.
    fn lasting(&self) -> BTreeSet<String> {
        let is_checked = |it: &&String| self.file.service(it)["healthcheck"]["test"].is_array();
        let relays = self.detours.iter().map(|(_, relay, _)| relay);
        self.published.keys().filter(is_checked).chain(relays).cloned().collect()
    }

    /// Returns only once a service has failed, which is then no fault of a worker's.
    pub fn failure(&self) -> impl Future<Output = anyhow::Error> + use<> {
        let (project, lasting) = (self.project.clone(), self.lasting());
        async move {
            loop {
                tokio::time::sleep(WATCH_INTERVAL).await;
                if let Some(why) = stopped(&project, &lasting).await {
                    return why;
                }
            }
        }
    }

    /// If this fails, the next command tries again.
    pub async fn remove(self) -> Result<()> {
        let removed = self.project.remove(!self.is_up).await;
        removed
            .with_context(|| format!("cannot remove the compose project {}", self.project.name))?;
        self.entry.done();
        Ok(())
    }
}

/// Has a service resolve these names to `address`, whatever its own hosts and the network say.
fn detour(service: &mut Value, names: &BTreeSet<String>, address: &str) {
    let own = &service["extra_hosts"];
    // Compose writes them as a list or a map, by its version.
    let mapped = entries(own).filter_map(|(name, it)| Some(format!("{name}:{}", it.as_str()?)));
    let kept = texts(own).map(str::to_owned).chain(mapped);
    let kept = kept.filter(|it| !names.contains(it.split([':', '=']).next().unwrap_or_default()));
    service["extra_hosts"] = kept.chain(names.iter().map(|it| format!("{it}:{address}"))).collect();
}

fn label<'a>(container: &'a ContainerSummary, key: &str) -> &'a str {
    container.labels.as_ref().and_then(|labels| labels.get(key)).map_or("", String::as_str)
}

fn address(container: &ContainerSummary) -> Option<&str> {
    let networks = container.network_settings.as_ref()?.networks.as_ref()?;
    networks.values().find_map(|it| it.ip_address.as_deref().filter(|it| !it.is_empty()))
}

/// A service that has stopped when it should not have.
async fn stopped(project: &Project, lasting: &BTreeSet<String>) -> Option<anyhow::Error> {
    first(project, |container, status| {
        container.state == Some(ContainerState::EXITED)
            && (lasting.contains(label(container, SERVICE)) || !status.starts_with("Exited (0)"))
    })
    .await
}

/// The same, or else one that never became healthy.
async fn trouble(project: &Project, lasting: &BTreeSet<String>) -> Option<anyhow::Error> {
    match stopped(project, lasting).await {
        None => first(project, |_, status| status.contains("(unhealthy)")).await,
        why => why,
    }
}

/// Describes the first service, the workers aside, that fits. It quotes the end of its log.
async fn first(
    project: &Project,
    fits: impl Fn(&ContainerSummary, &str) -> bool,
) -> Option<anyhow::Error> {
    let status = |it: &ContainerSummary| it.status.clone().unwrap_or_default();
    let mut containers = project.containers().await.ok()?.into_iter();
    let found = containers.find(|it| label(it, ONE_OFF) != "True" && fits(it, &status(it)))?;
    let log = Container::named(&project.engine, found.id.as_ref()?).log(0, QUOTED_BYTES).await;
    let (name, log) = (label(&found, SERVICE), tool::last_lines(&log.unwrap_or_default()));
    Some(anyhow!("the compose service {name} failed: {}. Its log ends:\n{log}", status(&found)))
}
