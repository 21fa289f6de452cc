//! A process group that any ackcheck process can find and signal.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::ErrorKind,
    path::PathBuf,
    process::{ExitStatus, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::{
    errno::Errno,
    sys::{
        resource::{Resource, getrlimit, setrlimit},
        signal::{Signal, killpg},
    },
    unistd::Pid,
};
use process_wrap::tokio::{CommandWrap, ProcessSession};
use serde::{Deserialize, Serialize};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};
use tokio::{process::Command, task::JoinHandle};

use super::lock::Lock;

const POLL: Duration = Duration::from_millis(5);
const KILL_PATIENCE: Duration = Duration::from_secs(30);

/// Writes its own id into the locked file that is its input, and moves that file out of the
/// program's way. There is thus no moment at which the program runs and cannot be found.
const PROLOGUE: &str = r#"echo $$ >&0 && exec "$@" 9<&0 </dev/null"#;

/// Inherited by every descendant, so it finds those that have left the group.
const MARK: &str = "ACKCHECK_GROUP";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Added to the harness's environment.
    pub env: Vec<(String, String)>,
    pub folder: PathBuf,
}

/// The group's processes inherit a lock on `pid_file`. The id in it is trusted only while that
/// lock is held, so an id that the system has since given to another process is never signalled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    pub pid_file: PathBuf,
}

impl Group {
    /// Starts it in a session of its own, out of reach of the terminal's Ctrl-C.
    /// The task yields the exit status of the first process.
    pub fn spawn(
        &self,
        launch: &Launch,
        [stdout, stderr]: [Stdio; 2],
    ) -> Result<JoinHandle<Option<ExitStatus>>> {
        // A new file, since a process that left the last group may still hold the old one.
        let _ = fs::remove_file(&self.pid_file);
        let pid_file = File::create_new(&self.pid_file)?;
        pid_file.lock()?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", PROLOGUE, "sh"]).args(&launch.command).current_dir(&launch.folder);
        command.envs(launch.env.iter().cloned()).env(MARK, &self.pid_file);
        command.stdin(pid_file).stdout(stdout).stderr(stderr);
        let child = CommandWrap::from(command).wrap(ProcessSession).spawn();
        let mut child =
            child.with_context(|| format!("cannot start a process in {:?}", launch.folder))?;
        Ok(tokio::spawn(async move { child.inner_mut().wait().await.ok() }))
    }

    pub fn is_running(&self) -> Result<bool> {
        match File::open(&self.pid_file) {
            Ok(file) => Ok(Lock::try_on(file, false)?.is_none()),
            Err(why) if why.kind() == ErrorKind::NotFound => Ok(false),
            Err(why) => Err(why.into()),
        }
    }

    /// The id of the group and of its session, while it runs.
    pub fn id(&self) -> Option<i32> {
        let id = fs::read_to_string(&self.pid_file).ok()?.trim().parse().ok()?;
        (id > 1 && self.is_running().ok()?).then_some(id)
    }

    /// `false` if there was nothing to signal.
    pub async fn signal(&self, signal: Signal) -> Result<bool> {
        let began = Instant::now();
        while self.is_running()? {
            if let Some(signalled) = self.signal_now(signal)? {
                return Ok(signalled);
            }
            ensure!(began.elapsed() < KILL_PATIENCE, "{:?} holds no process id", self.pid_file);
            tokio::time::sleep(POLL).await;
        }
        Ok(false)
    }

    /// For a running group. `None` if it has only just started, and has not written its id.
    pub fn signal_now(&self, signal: Signal) -> Result<Option<bool>> {
        let Ok(id @ 2..) = fs::read_to_string(&self.pid_file)?.trim().parse() else {
            return Ok(None);
        };
        match killpg(Pid::from_raw(id), signal) {
            Ok(()) => Ok(Some(true)),
            // macOS answers EPERM for a group of zombies.
            Err(Errno::ESRCH | Errno::EPERM) => Ok(Some(false)),
            Err(why) => Err(why).with_context(|| format!("cannot signal process group {id}")),
        }
    }

    pub async fn terminate(&self, grace: Duration) -> Result<()> {
        if self.signal(Signal::SIGTERM).await? {
            self.signal(Signal::SIGCONT).await?;
            self.ends_within(grace).await?;
        }
        self.kill().await
    }

    pub async fn kill(&self) -> Result<()> {
        if self.signal(Signal::SIGKILL).await? {
            ensure!(
                self.ends_within(KILL_PATIENCE).await?,
                "a process that holds {:?} outlived SIGKILL, or has left its process group",
                self.pid_file
            );
        }
        Ok(())
    }

    /// Kills the descendants that have started a group or a session of their own. Only for a group
    /// whose `pid_file` has a random name, which no process in a container can share.
    pub fn kill_strays(&self) {
        let mark = OsString::from_iter([MARK.as_ref(), "=".as_ref(), self.pid_file.as_os_str()]);
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
        let (limit, mut system) = (getrlimit(Resource::RLIMIT_NOFILE), System::new());
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
        // The scan raises this to the hard limit, which a broker would inherit.
        let _ = limit.and_then(|(soft, hard)| setrlimit(Resource::RLIMIT_NOFILE, soft, hard));
        for stray in system.processes().values().filter(|it| it.environ().contains(&mark)) {
            stray.kill();
        }
    }

    pub async fn ends_within(&self, limit: Duration) -> Result<bool> {
        let began = Instant::now();
        while self.is_running()? {
            if began.elapsed() > limit {
                return Ok(false);
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(true)
    }
}
