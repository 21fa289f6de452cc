//! A user's own program, run as a process group that never outlives the run.

use std::{fs::File, io, path::Path, process::ExitStatus, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use nix::sys::signal::Signal;
use tokio::{
    net::unix::pipe,
    sync::{Mutex, watch},
};

use super::{
    Home, Launch, Target,
    group::Group,
    journal::{self, Entry, Undo},
    open_files,
    output::{CappedLog, Copying, Editor, OutputBlock},
};

/// How long the last output may take to arrive once the program has gone.
const LOG_PATIENCE: Duration = Duration::from_secs(2);

/// Runs from [`Target::start`] on. Dropping it kills the group.
pub struct Worker {
    name: String,
    launch: Launch,
    grace: Duration,
    pub(super) group: Group,
    log: Arc<CappedLog>,
    copying: Mutex<Option<Copying>>,
    /// Replaced at each start, so that a late report from the last life is not taken for this one.
    exit: watch::Sender<watch::Sender<Option<ExitStatus>>>,
    entry: Option<Entry>,
}

impl Worker {
    /// Its output goes to the file `log`. `grace` is the time between SIGTERM and SIGKILL.
    pub fn new(
        home: &Home,
        name: &str,
        launch: Launch,
        log: &Path,
        grace: Duration,
    ) -> Result<Self> {
        let pid_file = home.folder("workers")?.join(format!("{:016x}", fastrand::u64(..)));
        let file = File::create(log).with_context(|| format!("cannot write {}", log.display()))?;
        Ok(Self {
            name: name.to_owned(),
            launch,
            grace,
            entry: Some(journal::record(home, &Undo::KillGroup { pid_file: pid_file.clone() })?),
            group: Group { pid_file },
            log: Arc::new(CappedLog::new(file)),
            copying: Mutex::default(),
            exit: watch::Sender::default(),
        })
    }

    pub fn edited_by(self, editor: Editor) -> Self {
        self.log.editor.get_or_init(|| editor);
        self
    }

    /// Kills a group that is running or has only just ended. Unlike [`Target::kill`] it reaches
    /// children that closed the group's lock, and does not wait long for any that it cannot find.
    pub(super) async fn sweep(&self) -> Result<()> {
        if !self.group.signal(Signal::SIGKILL).await? && self.group.pid_file.exists() {
            self.group.signal_now(Signal::SIGKILL)?;
        }
        self.group.kill_strays();
        self.group.ends_within(LOG_PATIENCE).await?;
        let _ = std::fs::remove_file(&self.group.pid_file);
        self.finish_log().await;
        Ok(())
    }

    /// How the program ended, if it has since it was last started.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        *self.exit.borrow().borrow()
    }

    /// Waits for the program that was last started to end.
    pub async fn exited(&self) -> Option<ExitStatus> {
        let mut exit = self.exit.borrow().subscribe();
        *exit.wait_for(Option::is_some).await.ok()?
    }

    pub(super) async fn block_output(&self, room: usize) -> Option<OutputBlock> {
        self.copying.lock().await.as_ref()?.block(room).await
    }

    async fn finish_log(&self) {
        if let Some(copying) = self.copying.lock().await.take() {
            copying.finish(LOG_PATIENCE).await;
        }
    }
}

#[async_trait]
impl Target for Worker {
    fn describe(&self) -> String {
        format!("worker {}", self.name)
    }

    async fn pause(&self) -> Result<()> {
        ensure!(self.group.signal(Signal::SIGSTOP).await?, "{} is not running", self.describe());
        Ok(())
    }

    async fn resume(&self) -> Result<()> {
        self.group.signal(Signal::SIGCONT).await.map(drop)
    }

    async fn terminate(&self) -> Result<()> {
        self.group.terminate(self.grace).await?;
        self.finish_log().await;
        Ok(())
    }

    async fn kill(&self) -> Result<()> {
        self.group.kill().await?;
        self.finish_log().await;
        Ok(())
    }

    async fn start(&self) -> Result<()> {
        let mut copying = self.copying.lock().await;
        if self.group.is_running()? {
            return Ok(());
        }
        let (reader, writer) = io::pipe()?;
        let reader = pipe::Receiver::from_owned_fd(reader.into())?;
        // The user's program keeps the user's limit, under which a leak of descriptors shows.
        let mut launch = self.launch.clone();
        if let Some(limit) = open_files::at_start() {
            let lowered = ["/bin/sh", "-c", r#"ulimit -Sn "$0"; exec "$@""#, &limit.to_string()];
            launch.command.splice(..0, lowered.map(str::to_owned));
        }
        let ended = self.group.spawn(&launch, [writer.try_clone()?.into(), writer.into()])?;
        *copying = Some(Copying::start(reader, self.log.clone()));
        let exit = watch::Sender::default();
        self.exit.send_replace(exit.clone());
        tokio::spawn(async move { exit.send_replace(ended.await.ok().flatten()) });
        Ok(())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let gone = match self.group.is_running() {
            Ok(true) => matches!(self.group.signal_now(Signal::SIGKILL), Ok(Some(_))),
            running => running.is_ok(),
        };
        self.group.kill_strays();
        // Otherwise the entry stays, and the next command tries again.
        if gone && let Some(entry) = self.entry.take() {
            let _ = std::fs::remove_file(&self.group.pid_file);
            entry.done();
        }
    }
}
