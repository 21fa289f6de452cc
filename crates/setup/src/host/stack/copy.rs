//! A copy of some of a compose file's services that shares no name, port or data with the user's
//! own, so that it can run beside them and be thrown away.

use std::{collections::BTreeSet, path::Path};

use serde_json::{Map, Value, json};

use super::file::{ComposeFile, entries, items};

/// The network that all of the copy's containers are on.
pub const NETWORK: &str = "ackcheck";
/// The profile of services that `up` must not start.
const WORKERS: &str = "workers";

/// Each would clash with the user's stack, or offer the copy to a proxy or a log server of theirs.
const DROPPED: [&str; 10] = [
    "container_name",
    "ports",
    "links",
    "labels",
    "label_file",
    "logging",
    "profiles",
    "scale",
    "develop",
    "mac_address",
];

/// Which services are copied, and as what.
pub struct Cast {
    /// They are started and stopped by the run.
    pub workers: BTreeSet<String>,
    /// What those need.
    pub others: BTreeSet<String>,
    /// Otherwise the workers join the user's own networks and volumes.
    pub is_fresh: bool,
}

impl Cast {
    /// Without the brokers, and whatever only they need.
    pub fn new(file: &ComposeFile, workers: &[&str], brokers: &[String], is_fresh: bool) -> Self {
        let mut others = BTreeSet::new();
        let mut open = if is_fresh { workers.to_vec() } else { Vec::new() };
        while let Some(service) = open.pop() {
            let wanted = |it: &&str| !workers.contains(it) && !brokers.iter().any(|own| own == it);
            let needs = file.needs(service).into_iter().filter(wanted);
            open.extend(needs.filter(|it| others.insert((*it).to_owned())));
        }
        Self { workers: workers.iter().map(|it| (*it).to_owned()).collect(), others, is_fresh }
    }

    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.workers.iter().chain(&self.others)
    }
}

/// Images that it builds are tagged `project:N`.
pub fn model(file: &ComposeFile, cast: &Cast, project: &str) -> Value {
    let own = external(&json!({ "name": format!("{project}_{NETWORK}") }));
    let mut model = json!({ "networks": { NETWORK: own }, "volumes": {}, "services": {} });
    for key in ["secrets", "configs"].into_iter().filter(|key| file.model[key].is_object()) {
        model[key] = file.model[key].clone();
    }
    let mut builds = Vec::new();
    for name in cast.all() {
        let mut service = copied(file, cast, name, &mut model);
        service.as_object_mut().map(|it| it.remove("build"));
        if let Some(build) = build_of(file, name) {
            if !builds.contains(&build) {
                service["build"] = build.clone();
                builds.push(build.clone());
            }
            let number = builds.iter().position(|it| *it == build).unwrap_or_default();
            service["image"] = format!("{project}:{number}").into();
        }
        model["services"][name] = service;
    }
    for (name, volume) in entries(&file.model["volumes"]) {
        let mounts = cast.all().flat_map(|it| items(&file.service(it)["volumes"]));
        let is_only_read =
            mounts.filter(|it| it["source"] == name).all(|it| it["read_only"] == true);
        let is_kept = !cast.is_fresh || is_external(volume) && is_only_read;
        model["volumes"][name] = if is_kept { external(volume) } else { json!({}) };
    }
    model
}

fn copied(file: &ComposeFile, cast: &Cast, name: &str, model: &mut Value) -> Value {
    let mut service = file.service(name).clone();
    service
        .as_object_mut()
        .into_iter()
        .for_each(|it| it.retain(|key, _| !DROPPED.contains(&&**key)));
    service["deploy"] = Value::from_iter(
        entries(&service["deploy"])
            .filter(|(key, _)| matches!(*key, "resources" | "restart_policy"))
            .map(|(key, value)| (key, value.clone())),
    );
    // Images are pulled or built before anything starts.
    service["pull_policy"] = "missing".into();
    let waits = entries(&service["depends_on"]).filter(|(it, _)| cast.others.contains(*it));
    service["depends_on"] = waits.map(|(name, how)| (name, how.clone())).collect();
    let is_worker = cast.workers.contains(name);
    if is_worker {
        service["profiles"] = json!([WORKERS]);
        // Its probes would show up in the handler's trace.
        service["healthcheck"] = json!({ "disable": true });
    }
    if service["network_mode"].is_null() {
        let mut networks = json!({ NETWORK: { "aliases": file.names(name) } });
        // A worker's container answers to no name, so it draws no traffic from the user's own.
        for (own, _) in entries(&service["networks"]).filter(|_| is_worker) {
            let network = &file.model["networks"][own];
            if !cast.is_fresh || is_external(network) {
                model["networks"][own] = external(network);
                networks[own] = json!({});
            }
        }
        service["networks"] = networks;
    }
    service
}

/// Its own, or that of the service which builds the image that it uses.
fn build_of(file: &ComposeFile, name: &str) -> Option<Value> {
    let image = |name: &str| {
        let default = format!("{}-{name}", file.model["name"].as_str().unwrap_or_default());
        file.service(name)["image"]
            .as_str()
            .unwrap_or(&default)
            .trim_end_matches(":latest")
            .to_owned()
    };
    let alike = file.services().map(|(other, _)| other).filter(|it| image(it) == image(name));
    let mut builds =
        [name].into_iter().chain(alike).map(|it| file.service(it)["build"].as_object());
    let mut build: Map<_, _> = builds.find_map(|it| it)?.clone();
    build.retain(|key, _| !matches!(&**key, "tags" | "cache_to"));
    Some(build.into())
}

fn is_external(object: &Value) -> bool {
    object["external"] == true || object["external"].is_object()
}

fn external(object: &Value) -> Value {
    json!({ "name": object["name"], "external": true })
}

/// Puts an empty volume in place of each folder of this machine's that holds the service's data:
/// one at or in a place that its image declares as a volume, or one that has yet to be made.
pub fn forget_data(service: &mut Value, data_folders: &[String]) {
    for mount in service.get_mut("volumes").and_then(Value::as_array_mut).into_iter().flatten() {
        let path = |key: &str| Path::new(mount[key].as_str().unwrap_or_default());
        let (source, target) = (path("source"), path("target"));
        let is_data = |it: &String| target.starts_with(it) || Path::new(it).starts_with(target);
        let holds_data = !source.exists() || source.is_dir() && data_folders.iter().any(is_data);
        if mount["type"] == "bind" && mount["read_only"] != true && holds_data {
            *mount = json!({ "type": "volume", "target": mount["target"] });
        }
    }
}
