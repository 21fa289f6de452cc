//! The loopback ports of a shipped broker.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{Seek, Write},
    net::{Ipv4Addr, TcpListener},
    ops::Range,
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{
    Home, Progress, Runtime,
    config::{compose_default, variable},
    home::setting,
};
use crate::broker::{
    Endpoint,
    shipped::{ADMIN_PORT, CLIENT_PORT, Port, Shipped},
};

/// Below the ports that systems give to outgoing connections, one of which could otherwise take a
/// killed broker's place.
const CHOSEN: Range<u16> = 20_000..32_000;
const TRIES: usize = 200;

/// By the variable that sets each.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ports(pub BTreeMap<String, u16>);

impl Ports {
    /// Ports for a broker that is down: those the user set, else the compose file's if Docker runs
    /// it in the default home, else the ones remembered in `folder`, else free ones.
    pub fn choose(
        home: &Home,
        broker: &Shipped,
        runtime: Runtime,
        folder: &Path,
        progress: Progress<'_>,
    ) -> Result<Self> {
        let standard = home.is_default() && runtime == Runtime::Docker;
        let remembered = Self::remembered(folder);
        let needed = |port: &&Port| runtime == Runtime::Local || port.published.is_some();
        let mut ports = Self::default();
        for node in broker.nodes {
            for port in broker.ports.iter().filter(needed) {
                let variable = variable(node.service, port.name);
                let default = compose_default(&variable).filter(|_| standard).map(str::to_owned);
                let number = match setting(&variable).or(default) {
                    Some(text) => ports.fixed(&variable, &text)?,
                    None => ports.free(home, remembered.0.get(&variable).copied(), progress)?,
                };
                ports.0.insert(variable, number);
            }
        }
        let file = folder.join("ports.json");
        fs::write(&file, serde_json::to_vec(&ports)?)
            .with_context(|| format!("cannot write {}", file.display()))?;
        Ok(ports)
    }

    /// The ports that were last chosen in `folder`.
    pub fn remembered(folder: &Path) -> Self {
        let json = fs::read(folder.join("ports.json")).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }

    fn fixed(&self, variable: &str, text: &str) -> Result<u16> {
        let number = text.parse().ok().filter(|&number| number > 0);
        let number = number.with_context(|| format!("{variable}={text} is not a port number"))?;
        ensure!(
            self.is_free(number),
            "port {number} on 127.0.0.1 is taken; stop what listens there, or set {variable} to \
             another port"
        );
        Ok(number)
    }

    fn free(&self, home: &Home, remembered: Option<u16>, progress: Progress<'_>) -> Result<u16> {
        match remembered {
            Some(number) if self.is_free(number) => return Ok(number),
            Some(number) => progress(&format!("port {number} is taken; choosing another")),
            None => {}
        }
        loop {
            let number = unused_port(home)?;
            if self.is_free(number) {
                return Ok(number);
            }
        }
    }

    fn is_free(&self, number: u16) -> bool {
        !self.0.values().any(|&chosen| chosen == number) && can_listen(number)
    }

    pub fn get(&self, service: &str, name: &str) -> Option<u16> {
        self.0.get(&variable(service, name)).copied()
    }

    pub fn endpoint(&self, broker: &Shipped) -> Result<Endpoint> {
        let clients = broker.nodes.iter().map(|node| self.get(node.service, CLIENT_PORT));
        let clients: Vec<u16> = clients.collect::<Option<_>>().with_context(|| {
            format!("{0} is up on no known port; run `ackcheck broker down {0}`", broker.name)
        })?;
        Ok(broker.endpoint(&clients, self.get(broker.nodes[0].service, ADMIN_PORT)))
    }
}

/// A broker does not hold its port while it boots or is killed, so all of a user's homes take
/// theirs in turn. The turn is the length of a file, which an append advances without a lock.
pub fn unused_port(home: &Home) -> Result<u16> {
    let path = home.shared_folder("ports")?.join("turn");
    let cannot_write = || format!("cannot write {}", path.display());
    let mut turns =
        File::options().append(true).create(true).open(&path).with_context(cannot_write)?;
    // Another user starts elsewhere.
    let first = u64::from(crc32fast::hash(path.as_os_str().as_encoded_bytes()));
    for _ in 0..TRIES {
        turns.write_all(b".").with_context(cannot_write)?;
        let number =
            CHOSEN.start + ((first + turns.stream_position()?) % CHOSEN.len() as u64) as u16;
        if can_listen(number) {
            return Ok(number);
        }
    }
    bail!("no port on 127.0.0.1 is free")
}

fn can_listen(number: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, number)).is_ok()
}
