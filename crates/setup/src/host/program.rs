//! One replica of the user's worker: a process group, or a container and the command attached to it.

use std::{
    net::SocketAddr,
    path::Path,
    process::ExitStatus,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;

use super::{
    Container, Editor, Home, Launch, OutputBlock, Service, Target, Worker,
    family::{self, Family},
    journal::{self, Entry, Undo},
};
use crate::sync::lock;

pub struct Program {
    home: Home,
    process: Worker,
    container: Option<Container>,
    /// Present while the container may exist.
    entry: Mutex<Option<Entry>>,
    /// Whether it has been started and not ended. Locked while either is under way.
    live: tokio::sync::Mutex<bool>,
    /// Kept across restarts, since Node makes its output non-blocking only when it first writes.
    never_waits_for_output: AtomicBool,
}

impl Program {
    /// With a `service`, only the environment of `launch` is used.
    pub async fn new(
        home: &Home,
        launch: Launch,
        service: Option<&Service>,
        log: &Path,
        editor: Editor,
    ) -> Result<Self> {
        let (container, launch) = match service {
            Some(service) => {
                service.replica(launch.env).await.map(|(it, launch)| (Some(it), launch))?
            }
            None => (None, launch),
        };
        let process = Worker::new(home, "", launch, log, Duration::ZERO)?.edited_by(editor);
        Ok(Self {
            home: home.clone(),
            process,
            container,
            entry: Mutex::default(),
            live: false.into(),
            never_waits_for_output: false.into(),
        })
    }

    fn set_entry(&self, entry: Option<Entry>) {
        let mut kept = lock(&self.entry);
        std::mem::replace(&mut *kept, entry).into_iter().for_each(Entry::done);
    }

    pub async fn start(&self) -> Result<()> {
        let mut live = self.live.lock().await;
        if let Some(container) = &self.container {
            self.set_entry(Some(journal::record(
                &self.home,
                &Undo::RemoveContainer(container.clone()),
            )?));
        }
        *live = true;
        self.process.start().await
    }

    pub fn is_container(&self) -> bool {
        self.container.is_some()
    }

    /// Returns once what was last started is running, or has ended.
    pub async fn begun(&self) -> Result<()> {
        let Some(container) = &self.container else { return Ok(()) };
        let running = async {
            while self.exit_status().is_none() && !container.is_running().await? {
                tokio::time::sleep(ENGINE_POLL).await;
            }
            Ok(())
        };
        let running = tokio::time::timeout(ENGINE_PATIENCE, running).await;
        running
            .with_context(|| format!("Docker did not start {container} in {ENGINE_PATIENCE:?}"))?
    }

    /// How its first process ended, if that has since it was last started.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.process.exit_status()
    }

    /// Whether any of its processes is left.
    pub fn is_running(&self) -> Result<bool> {
        self.process.group.is_running()
    }

    /// Whether the connection from `peer` belongs to a process that the worker would outlive, such as
    /// one of a prefork pool. Known only on Linux, and not for a container.
    pub fn is_child(&self, peer: SocketAddr) -> bool {
        self.child(Some(peer)).is_some()
    }

    /// Kills only the child that owns the connection from `peer`, or else the youngest, as the OOM
    /// killer would. It is dead when this returns. `false` if there is none.
    pub fn kill_child(&self, peer: Option<SocketAddr>) -> Result<bool> {
        self.child(peer).map_or(Ok(false), family::kill_and_wait)
    }

    fn child(&self, peer: Option<SocketAddr>) -> Option<i32> {
        let session = self.process.group.id().filter(|_| self.container.is_none())?;
        Family::of(session).child(peer)
    }

    /// Reads what it has written so far, and then lets only `room` more bytes fit, at most about
    /// 4,000. A write that does not fit blocks, and never arrives if the program is ended first.
    /// `None` unless it [waits for its output](Self::waits_for_output), off Linux, and if the output
    /// is blocked already or never pauses.
    pub async fn block_output(&self, room: usize) -> Option<OutputBlock> {
        if self.waits_for_output() { self.process.block_output(room).await } else { None }
    }

    /// `false` for a container, and once it has been seen to make its output non-blocking, as Node
    /// does. It would queue a line in memory and carry on, and a kill would lose the evidence of
    /// work that it had done.
    pub fn waits_for_output(&self) -> bool {
        if self.process.group.id().is_some_and(family::has_non_blocking_output) {
            self.never_waits_for_output.store(true, Ordering::Relaxed);
        }
        self.container.is_none() && !self.never_waits_for_output.load(Ordering::Relaxed)
    }

    pub async fn pause(&self) -> Result<()> {
        match &self.container {
            Some(container) => container.pause().await,
            None => self.process.group.signal(Signal::SIGSTOP).await.map(drop),
        }
    }

    pub async fn resume(&self) -> Result<()> {
        match &self.container {
            Some(container) => container.resume().await,
            None => self.process.resume().await,
        }
    }

    /// Sends SIGTERM, or a container's own stop signal, and does not wait.
    pub async fn terminate(&self) -> Result<()> {
        // The last chance to see this life's flags, as in `end`.
        self.waits_for_output();
        match &self.container {
            Some(container) => {
                container.resume().await?;
                container.signal(&container.stop_signal().await?).await
            }
            None => {
                self.process.group.signal(Signal::SIGTERM).await?;
                self.resume().await
            }
        }
    }

    /// Kills whatever is left of it, and reads its output to the end.
    pub async fn end(&self) -> Result<()> {
        let mut live = self.live.lock().await;
        if !*live {
            return Ok(());
        }
        self.waits_for_output();
        if let Some(container) = &self.container
            && container.is_running().await?
        {
            container.signal(Signal::SIGKILL.as_str()).await?;
            // The attached command passes the last of the output on, and then ends.
            let _ = tokio::time::timeout(OUTPUT_PATIENCE, self.process.exited()).await;
        }
        self.process.sweep().await?;
        if let Some(container) = &self.container {
            container.remove().await?;
        }
        self.set_entry(None);
        *live = false;
        Ok(())
    }
}

const ENGINE_POLL: Duration = Duration::from_millis(50);
const ENGINE_PATIENCE: Duration = Duration::from_secs(300);
const OUTPUT_PATIENCE: Duration = Duration::from_secs(5);
