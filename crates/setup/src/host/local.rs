//! The local runtime: a shipped broker as a process group.

use std::{
    fmt,
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::{
    Config, Home, Launch, Progress, config::install_script, deployment::Running, group::Group,
    home::short_hash, lock::Lock, node::Body, ports::Ports, tool,
};
use crate::broker::shipped::Shipped;

/// Everything about it is in `folder`, so any ackcheck process can adopt it or start it again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub(super) name: String,
    pub(super) folder: PathBuf,
}

/// How it was last launched.
#[derive(Serialize, Deserialize)]
struct Launched {
    launch: Launch,
    fingerprint: String,
}

impl Process {
    pub(super) fn group(&self) -> Group {
        Group { pid_file: self.folder.join("pid") }
    }

    fn log_file(&self) -> PathBuf {
        self.folder.join("broker.log")
    }

    fn launched(&self) -> Result<Launched> {
        Ok(serde_json::from_slice(&fs::read(self.folder.join("launch.json"))?)?)
    }

    pub(super) fn running(&self, config: &Config) -> Result<Option<Running>> {
        Ok(self.group().is_running()?.then(|| Running {
            bodies: vec![Body::Process(self.clone())],
            ports: Ports::remembered(&self.folder),
            current: self.launched().is_ok_and(|last| last.fingerprint == config.fingerprint()),
            image: None,
        }))
    }

    /// Starts the broker in `installed` from the files that are unpacked in `files`.
    pub(super) fn launch(
        &self,
        broker: &Shipped,
        installed: &Path,
        files: &Path,
        config: &Config,
        ports: &Ports,
    ) -> Result<()> {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let mut env = vec![
            ("BROKER_HOME".to_owned(), text(installed)),
            ("BROKER_DATA".to_owned(), text(&self.folder.join("data"))),
            ("BROKER_BIND".to_owned(), "127.0.0.1".to_owned()),
        ];
        env.extend(broker.ports.iter().filter_map(|port| {
            let number = ports.get(broker.nodes[0].service, port.name)?;
            Some((format!("BROKER_{}", port.name), number.to_string()))
        }));
        let script = files.join("broker-config").join(broker.folder).join("start.sh");
        let command = vec!["sh".to_owned(), text(&script)];
        let launch = Launch { command, env, folder: self.folder.clone() };
        let launched = Launched { launch, fingerprint: config.fingerprint() };
        fs::write(self.folder.join("launch.json"), serde_json::to_vec(&launched)?)?;
        File::create(self.log_file())?;
        self.start()
    }

    pub(super) fn start(&self) -> Result<()> {
        if !self.group().is_running()? {
            let log = File::options().append(true).create(true).open(self.log_file())?;
            self.group().spawn(&self.launched()?.launch, [log.try_clone()?.into(), log.into()])?;
        }
        Ok(())
    }

    /// Runs a script that lies beside its start script, with the same variables.
    pub(super) async fn run_script(&self, name: &str, argument: &str) -> Result<()> {
        let Launch { command: start, env, .. } = self.launched()?.launch;
        let script =
            Path::new(start.last().context("it has no start script")?).with_file_name(name);
        let mut command = Command::new("/bin/sh");
        command.arg(script).arg(argument).envs(env).stdin(Stdio::null());
        tool::run(command, name).await.map(drop)
    }

    pub(super) fn wipe(&self) -> Result<()> {
        let data = self.folder.join("data");
        if data.exists() {
            fs::remove_dir_all(data)?;
        }
        Ok(())
    }

    pub(super) fn log_bytes(&self) -> u64 {
        fs::metadata(self.log_file()).map_or(0, |metadata| metadata.len())
    }

    /// The last `cap_bytes` of what it has printed since `offset`.
    pub(super) fn log(&self, offset: u64, cap_bytes: usize) -> Result<Vec<u8>> {
        let mut file = File::open(self.log_file())?;
        file.seek(SeekFrom::Start(offset.max(self.log_bytes().saturating_sub(cap_bytes as u64))))?;
        let mut log = Vec::new();
        file.take(cap_bytes as u64).read_to_end(&mut log)?;
        Ok(log)
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the local {}", self.name)
    }
}

/// Fetches the broker into the user's cache, once for each version of its install script.
pub(super) async fn install(
    home: &Home,
    broker: &Shipped,
    progress: Progress<'_>,
) -> Result<PathBuf> {
    let script = install_script(broker);
    let name = format!("{}-{}", broker.folder, short_hash(script.as_bytes()));
    let installed = home.shared_folder("downloads")?.join(name);
    let what = format!("the download of {}", broker.name);
    let turn = Lock::take(&installed.with_extension("lock"), true, &what, progress).await?;
    let complete = installed.join(".complete");
    if complete.exists() {
        return Ok(installed);
    }
    progress(&format!("installing {} in {}", broker.name, installed.display()));
    if installed.exists() {
        fs::remove_dir_all(&installed)?;
    }
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &script, "install.sh"]).arg(&installed).stdin(turn.share_with_child()?);
    tool::run(command, &what).await.with_context(|| {
        format!(
            "{} cannot run here. Either start Docker, with compose, or install {}",
            broker.name, broker.local_needs
        )
    })?;
    File::create(complete)?;
    Ok(installed)
}
