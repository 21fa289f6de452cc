//! The user's compose file as compose resolves it, and what it says of who needs whom.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    path::{self, Path, PathBuf},
    sync::LazyLock,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use regex::Regex;
use serde_json::Value;

use crate::{
    broker::{Protocol, shipped::ADMIN_PORT},
    host::{Engine, tool},
    scenario::spec::Restart,
};

/// A URL, `host:port`, or the value of a setting whose name says that it is a host.
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    let url = r"([a-z][a-z0-9+.-]*)://(?:[^/\s]*@)?([\w.-]+)(?::(\d+))?";
    let setting =
        r"(?:host|hostname|addr|address|addresses|server)s?=([\w.-]+)(?::(\d+))?(?:$|[\s,;])";
    Regex::new(&format!(r"(?i){url}|{setting}|([\w.-]+):(\d+)\b")).expect("the pattern is valid")
});

/// Variables that say who may call a service, or how the world knows it, and not what it calls.
static INBOUND: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(?i)allowed|origin|cors|vhost|virtual_?host|public").expect("the pattern is valid")
});

/// A compose file with its variables, `env_file`s, includes and paths resolved.
pub struct ComposeFile {
    /// In it a `$` is written `$$`.
    pub(super) model: Value,
    pub(super) folder: PathBuf,
}

/// A host that a service's variables or command name.
struct Mention {
    scheme: Option<String>,
    host: String,
    port: Option<u16>,
}

impl ComposeFile {
    /// In a folder, compose chooses the files as it does for `docker compose up`.
    pub async fn read(engine: &Engine, path: &Path) -> Result<Self> {
        let (path, mut command) = (path::absolute(path)?, engine.compose().await?);
        let folder = match path.parent().filter(|_| !path.is_dir()) {
            Some(folder) => {
                command.arg("--file").arg(&path);
                folder.to_owned()
            }
            None => path.clone(),
        };
        command.args(["--profile", "*", "config", "--format", "json"]).current_dir(&folder);
        let what = format!("docker compose config on {}", path.display());
        Ok(Self { model: serde_json::from_str(&tool::run(command, &what).await?)?, folder })
    }

    pub(super) fn services(&self) -> impl Iterator<Item = (&str, &Value)> {
        entries(&self.model["services"])
    }

    pub(super) fn service(&self, name: &str) -> &Value {
        &self.model["services"][name]
    }

    pub fn check_has(&self, service: &str) -> Result<()> {
        let names = Vec::from_iter(self.services().map(|(name, _)| name));
        ensure!(
            names.contains(&service),
            "the compose file has no service {service:?}, only {}",
            names.join(", ")
        );
        Ok(())
    }

    pub fn environment(&self, service: &str) -> impl Iterator<Item = (&str, String)> {
        let variables = entries(&self.service(service)["environment"]);
        variables.filter_map(|(name, value)| Some((name, value.as_str()?.replace("$$", "$"))))
    }

    pub fn variable(&self, service: &str, wanted: &str) -> Option<String> {
        self.environment(service).find(|(name, _)| *name == wanted).map(|(_, value)| value)
    }

    pub fn set_variable(&mut self, service: &str, name: &str, value: &str) {
        self.model["services"][service]["environment"][name] = escaped(value).into();
    }

    /// When Docker would start it again.
    pub fn restart(&self, service: &str) -> Restart {
        let service = self.service(service);
        let policy = service["deploy"]["restart_policy"]["condition"].as_str();
        match policy.or(service["restart"].as_str()).unwrap_or_default() {
            "always" | "unless-stopped" | "any" => Restart::Always,
            policy if policy.starts_with("on-failure") => Restart::OnFailure,
            _ => Restart::Signalled,
        }
    }

    pub fn grace(&self, service: &str) -> Option<Duration> {
        humantime::parse_duration(self.service(service)["stop_grace_period"].as_str()?).ok()
    }

    /// What other services may call it. A host that is no service has only its own name.
    pub(super) fn names(&self, name: &str) -> BTreeSet<String> {
        let service = self.service(name);
        let own = ["container_name", "hostname"].map(|key| service[key].as_str());
        let aliases = entries(&service["networks"]).flat_map(|(_, it)| texts(&it["aliases"]));
        let links = self.services().flat_map(|(_, other)| texts(&other["links"]));
        let links = links.filter_map(|link| link.strip_prefix(name)?.strip_prefix(':'));
        own.into_iter()
            .flatten()
            .chain([name])
            .chain(aliases)
            .chain(links)
            .map(From::from)
            .collect()
    }

    fn called(&self, host: &str) -> Option<&str> {
        let names = || self.services().map(|(name, _)| name);
        names().find(|name| *name == host).or(names().find(|it| self.names(it).contains(host)))
    }

    /// The service and port behind an address, as another service or this machine would write it.
    pub fn locate(&self, host: &str, port: u16) -> Option<(&str, u16)> {
        if !is_this_machine(host) {
            return Some((self.called(host)?, port));
        }
        self.services().find_map(|(name, service)| {
            let mut ports = items(&service["ports"]);
            let published = ports.find(|it| number(&it["published"]) == Some(port))?;
            Some((name, number(&published["target"])?))
        })
    }

    fn mentions(&self, name: &str) -> Vec<Mention> {
        let words = ["entrypoint", "command"].map(|key| texts(&self.service(name)[key]));
        let words = words.into_iter().flatten().map(|word| (word.to_owned(), None));
        let outbound = self.environment(name).filter(|(key, _)| !INBOUND.is_match(key));
        let variables = outbound.map(|(key, value)| {
            let port =
                key.strip_suffix("HOST").and_then(|it| self.variable(name, &format!("{it}PORT")));
            (format!("{key}={value}"), port)
        });
        let mut mentions = Vec::new();
        for (text, port_beside) in variables.chain(words) {
            for found in ADDRESS.captures_iter(&text) {
                let any =
                    |groups: &[usize]| groups.iter().find_map(|&it| Some(found.get(it)?.as_str()));
                let port = any(&[3, 5, 7]).or(port_beside.as_deref());
                mentions.push(Mention {
                    scheme: any(&[1]).map(str::to_owned),
                    host: any(&[2, 4, 6]).unwrap_or_default().to_owned(),
                    port: port.and_then(|port| port.parse().ok()),
                });
            }
        }
        mentions
    }

    /// The hosts that it depends on or names.
    pub(super) fn hosts(&self, name: &str) -> Vec<String> {
        let declared = entries(&self.service(name)["depends_on"]).map(|(name, _)| name.to_owned());
        declared.chain(self.mentions(name).into_iter().map(|it| it.host)).collect()
    }

    /// The other services among those.
    pub(super) fn needs(&self, name: &str) -> BTreeSet<&str> {
        self.hosts(name).iter().filter_map(|it| self.called(it)).filter(|it| *it != name).collect()
    }

    /// The ports that `name` declares, and those that `client` names for it, as `5432/tcp`.
    pub(super) fn ports(&self, name: &str, client: &str) -> Vec<String> {
        let (service, names) = (self.service(name), self.names(name));
        let published = items(&service["ports"]).map(|port| {
            format!("{}/{}", port["target"], port["protocol"].as_str().unwrap_or("tcp"))
        });
        let named = self.mentions(client).into_iter().filter(|it| names.contains(&it.host));
        let named = named.filter_map(|it| match it.scheme.as_deref() {
            Some("http") => it.port.or(Some(80)),
            Some("https") => it.port.or(Some(443)),
            _ => it.port,
        });
        let exposed = texts(&service["expose"]).map(str::to_owned);
        published.chain(exposed).chain(named.map(|port| port.to_string())).collect()
    }

    /// The services that are this worker's broker, or else the host that its URL names.
    pub fn brokers(&self, worker: &str, protocol: &Protocol) -> Result<Vec<String>> {
        let in_urls = self.broker_urls(worker, protocol).map(|(host, _)| host);
        let in_urls = in_urls.map(|host| self.called(&host).map_or(host.clone(), str::to_owned));
        let alike = self.services().filter(|(name, _)| self.looks_like(name, protocol));
        let mut found: BTreeSet<_> =
            in_urls.chain(alike.map(|(name, _)| name.to_owned())).collect();
        found.remove(worker);
        // A console or a set-up job needs the broker. Nodes that all need each other are a cluster.
        let stands_alone = |it: &&String| self.needs(it).iter().all(|it| !found.contains(*it));
        let mut servers = Vec::from_iter(found.iter().filter(stands_alone).cloned());
        if servers.is_empty() {
            return Ok(found.into_iter().collect());
        }
        let needs = self.needs(worker);
        if servers.iter().any(|it| needs.contains(&**it)) {
            servers.retain(|it| needs.contains(&**it));
        }
        if let [first, _, ..] = &servers[..] {
            bail!(
                "{worker}'s broker may be any of {}; name it, as in \
                 `compose: {{ service: {worker}, broker: {first} }}`",
                servers.join(", ")
            );
        }
        Ok(servers)
    }

    /// The host of each of its URLs in this protocol, and whether that asks for TLS.
    pub fn broker_urls(
        &self,
        worker: &str,
        protocol: &Protocol,
    ) -> impl Iterator<Item = (String, bool)> {
        self.mentions(worker).into_iter().filter_map(move |Mention { scheme, host, .. }| {
            let (spoken, tls) = Protocol::of(&scheme?)?;
            let is_name = !is_this_machine(&host) && host.parse::<IpAddr>().is_err();
            (spoken == protocol && is_name).then_some((host, tls))
        })
    }

    fn looks_like(&self, name: &str, protocol: &Protocol) -> bool {
        let image = self.service(name)["image"].as_str().unwrap_or_default();
        let program = image.rsplit('/').next().and_then(|it| it.split(':').next());
        let is_it = |product| name == product || program.is_some_and(|it| it.contains(product));
        protocol.shipped.iter().any(|broker| is_it(broker.folder))
            || tcp(&self.ports(name, name)).contains(&protocol.plain.port)
    }

    /// Where `client` may look for its broker, the management API aside.
    pub(super) fn broker_ports(
        &self,
        brokers: &[String],
        client: &str,
        protocol: &Protocol,
    ) -> BTreeSet<u16> {
        let mut ports = BTreeSet::from([protocol.plain.port, protocol.tls.port]);
        ports.extend(brokers.iter().flat_map(|broker| tcp(&self.ports(broker, client))));
        let known = protocol.shipped.iter().flat_map(|broker| broker.ports);
        let admin = Vec::from_iter(known.filter(|it| it.name == ADMIN_PORT).map(|it| it.published));
        ports.retain(|&port| !admin.contains(&Some(port)));
        ports
    }
}

fn is_this_machine(host: &str) -> bool {
    matches!(host, "localhost" | "127.0.0.1" | "::1" | "host.docker.internal")
}

/// The single TCP ports among these.
pub(super) fn tcp(ports: &[String]) -> BTreeSet<u16> {
    ports.iter().filter_map(|port| port.trim_end_matches("/tcp").parse().ok()).collect()
}

/// As it must stand in a compose file.
pub(super) fn escaped(text: &str) -> String {
    text.replace('$', "$$")
}

pub(super) fn entries(map: &Value) -> impl Iterator<Item = (&str, &Value)> {
    map.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn texts(list: &Value) -> impl Iterator<Item = &str> {
    items(list).filter_map(Value::as_str)
}

fn number(value: &Value) -> Option<u16> {
    value.as_str().map_or_else(|| value.as_u64()?.try_into().ok(), |text| text.parse().ok())
}
