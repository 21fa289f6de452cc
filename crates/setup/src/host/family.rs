//! A worker's processes as Linux's /proc shows them: which are children, and which owns a socket.
//!
//! A **child** has an ancestor in the worker that would outlive it, as a prefork pool's parent does.
//! A shell or a launcher such as `npm` does not count, since it merely exits with what it started.

use std::{
    collections::HashMap,
    fs,
    net::{IpAddr, SocketAddr},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::{
    errno::Errno,
    sys::signal::{Signal, kill},
    unistd::Pid,
};

const SHELLS: &str = "sh bash dash ash zsh ksh fish busybox";
const LAUNCHERS: &str = "npm npx yarn pnpm tsx ts-node dotenv cross-env uv uvx poetry pipenv pdm \
                         hatch conda mamba micromamba pixi go cargo make just mvn gradle bundle \
                         env time timeout nohup setsid flock sudo su runuser tini dumb-init strace";
const DEATH_PATIENCE: Duration = Duration::from_secs(2);
const DEATH_POLL: Duration = Duration::from_micros(200);

/// One line of /proc/PID/stat.
struct Process {
    parent: i32,
    session: i32,
    threads: u32,
    started_ticks: u64,
    is_zombie: bool,
}

impl Process {
    fn read(id: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name before these may hold anything.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        Some(Self {
            is_zombie: *fields.first()? == "Z",
            parent: fields.get(1)?.parse().ok()?,
            session: fields.get(3)?.parse().ok()?,
            threads: fields.get(17)?.parse().ok()?,
            started_ticks: fields.get(19)?.parse().ok()?,
        })
    }

    fn is_alive(&self) -> bool {
        !self.is_zombie || self.threads > 1
    }
}

/// The living processes of a session, and their descendants. Empty where there is no /proc.
pub struct Family(HashMap<i32, Process>);

impl Family {
    pub fn of(session: i32) -> Self {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let all = ids.filter_map(|id| Some((id, Process::read(id).filter(Process::is_alive)?)));
        let mut all = Self(all.collect());
        let is_member = |id: &i32| all.lineage(*id).any(|it| all.0[&it].session == session);
        let members: Vec<_> = all.0.keys().copied().filter(is_member).collect();
        all.0.retain(|id, _| members.contains(id));
        all
    }

    /// The process, and then its ancestors.
    fn lineage(&self, id: i32) -> impl Iterator<Item = i32> {
        let parent = |id: &i32| Some(self.0[id].parent).filter(|it| self.0.contains_key(it));
        std::iter::successors(Some(id), parent).take(self.0.len())
    }

    /// The child that owns the connection from `peer`, or with no `peer` the youngest child.
    pub fn child(&self, peer: Option<SocketAddr>) -> Option<i32> {
        let (sockets, ids) = (tcp_sockets(), self.0.keys().copied());
        let is_child = |id: &i32| self.lineage(*id).skip(1).any(|it| !is_wrapper(it, &sockets));
        match peer {
            None => ids.filter(is_child).max_by_key(|id| (self.0[id].started_ticks, *id)),
            Some(peer) => {
                let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
                let owners =
                    ids.filter(|id| sockets_of(*id).any(|it| sockets.get(&it) == Some(&peer)));
                // The others have inherited it.
                owners.min_by_key(|id| self.lineage(*id).count()).filter(is_child)
            }
        }
    }
}

/// Returns once it is dead, since until then a write that it has begun can still land.
pub fn kill_and_wait(id: i32) -> Result<bool> {
    match kill(Pid::from_raw(id), Signal::SIGKILL) {
        Err(Errno::ESRCH) => return Ok(false),
        sent => sent.with_context(|| format!("cannot kill process {id}"))?,
    }
    let began = Instant::now();
    while Process::read(id).is_some_and(|it| it.is_alive()) && began.elapsed() < DEATH_PATIENCE {
        std::thread::sleep(DEATH_POLL);
    }
    Ok(true)
}

/// The flag belongs to the open pipe, so any process that shares it shows what another has set.
pub fn has_non_blocking_output(id: i32) -> bool {
    [1, 2].iter().any(|descriptor| {
        let info =
            fs::read_to_string(format!("/proc/{id}/fdinfo/{descriptor}")).unwrap_or_default();
        let flags = info.lines().find_map(|line| line.strip_prefix("flags:"));
        let flags = flags.and_then(|flags| i32::from_str_radix(flags.trim(), 8).ok());
        flags.is_some_and(|flags| flags & nix::libc::O_NONBLOCK != 0)
    })
}

fn is_wrapper(id: i32, sockets: &HashMap<u64, SocketAddr>) -> bool {
    let command = fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default();
    let command = String::from_utf8_lossy(&command);
    let mut names = command.split(['\0', ' ']).map(|word| {
        let name = Path::new(word).file_name().and_then(|it| it.to_str()).unwrap_or_default();
        name.trim_end_matches(".js").trim_end_matches(".cjs")
    });
    let is_among = |list: &str, name: &str| list.split(' ').any(|it| it == name);
    let program = names.next().unwrap_or_default();
    if is_among(SHELLS, program) {
        // One with a connection of its own is the worker itself.
        return !sockets_of(id).any(|it| sockets.contains_key(&it));
    }
    // A launcher may be a script, which its interpreter's name precedes.
    let is_interpreter = program.starts_with("python") || is_among("node ruby", program);
    is_among(LAUNCHERS, if is_interpreter { names.next().unwrap_or_default() } else { program })
}

/// The inodes of a process's sockets.
fn sockets_of(id: i32) -> impl Iterator<Item = u64> {
    fs::read_dir(format!("/proc/{id}/fd")).into_iter().flatten().flatten().filter_map(|entry| {
        let target = fs::read_link(entry.path()).ok()?;
        target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    })
}

/// The local address of each TCP socket, by its inode.
fn tcp_sockets() -> HashMap<u64, SocketAddr> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string);
    tables.iter().flatten().flat_map(|table| table.lines()).filter_map(tcp_socket).collect()
}

fn tcp_socket(line: &str) -> Option<(u64, SocketAddr)> {
    let mut fields = line.split_whitespace();
    let (address, port) = fields.nth(1)?.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..address.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(address.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let address = match <[u8; 4]>::try_from(&*bytes) {
        Ok(bytes) => IpAddr::from(bytes),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(&*bytes).ok()?).to_canonical(),
    };
    Some((fields.nth(7)?.parse().ok()?, (address, u16::from_str_radix(port, 16).ok()?).into()))
}
