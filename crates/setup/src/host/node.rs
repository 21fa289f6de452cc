//! One node of a broker as a [`Target`], whichever runtime it has.

use std::{
    collections::HashMap,
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, bail};
use async_trait::async_trait;
use futures_util::{FutureExt, future::BoxFuture};
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::{
    Container, Home, Progress, Target,
    journal::{self, Entry, Undo},
    local::Process,
    lock::Lock,
    tool::last_lines,
};

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(30);
const PULSE: Duration = Duration::from_millis(500);
/// Beside the start script of a shipped broker that has an alarm.
const ALARM_SCRIPT: &str = "alarm.sh";
const LOG_CAP_BYTES: usize = 16 << 20;

/// What a node runs in. It is plain data, so that the journal can hold it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    Container(Container),
    Process(Process),
}

impl Body {
    pub(super) async fn is_running(&self) -> Result<bool> {
        match self {
            Self::Container(container) => container.is_running().await,
            Self::Process(process) => process.group().is_running(),
        }
    }

    async fn pause(&self) -> Result<()> {
        match self {
            Self::Container(container) => container.pause().await,
            Self::Process(process) if process.group().signal(Signal::SIGSTOP).await? => Ok(()),
            Self::Process(_) => bail!("it is not running"),
        }
    }

    pub(super) async fn resume(&self) -> Result<()> {
        match self {
            Self::Container(container) => container.resume().await,
            Self::Process(process) => process.group().signal(Signal::SIGCONT).await.map(drop),
        }
    }

    pub(super) async fn terminate(&self) -> Result<()> {
        match self {
            Self::Container(container) => container.terminate(GRACE).await,
            Self::Process(process) => process.group().terminate(GRACE).await,
        }
    }

    async fn kill(&self) -> Result<()> {
        match self {
            Self::Container(container) => container.kill().await,
            Self::Process(process) => process.group().kill().await,
        }
    }

    pub(super) async fn start(&self) -> Result<()> {
        match self {
            Self::Container(container) => container.start().await,
            Self::Process(process) => process.start(),
        }
    }

    async fn isolate(&self) -> Result<()> {
        self.container().context("it is not a node of a cluster")?.isolate().await
    }

    pub(super) async fn rejoin(&self) -> Result<()> {
        let Some(container) = self.container() else { return Ok(()) };
        container.rejoin().await
    }

    /// A broker that is down has no alarm, and starts without one.
    pub(super) async fn clear_alarm(&self) -> Result<()> {
        if self.is_running().await? {
            self.alarm("clear").await?;
        }
        Ok(())
    }

    async fn alarm(&self, verb: &str) -> Result<()> {
        match self {
            Self::Container(container) => {
                container.execute(&["sh", &format!("/etc/ackcheck/{ALARM_SCRIPT}"), verb]).await
            }
            Self::Process(process) => process.run_script(ALARM_SCRIPT, verb).await,
        }
    }

    pub(super) fn container(&self) -> Option<&Container> {
        match self {
            Self::Container(container) => Some(container),
            Self::Process(_) => None,
        }
    }

    /// The present end of its log. A mark of zero is the beginning.
    pub(super) fn log_mark(&self) -> u64 {
        match self {
            Self::Container(_) => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            Self::Process(process) => process.log_bytes(),
        }
    }

    pub(super) async fn log_since(&self, mark: u64) -> Result<Vec<u8>> {
        match self {
            Self::Container(container) => container.log(mark, LOG_CAP_BYTES).await,
            Self::Process(process) => process.log(mark, LOG_CAP_BYTES),
        }
    }

    /// Says what happened to it, over the end of its log.
    pub(super) async fn failure(&self, what: &str) -> anyhow::Error {
        let log = last_lines(&self.log_since(0).await.unwrap_or_default());
        anyhow!("{self} {what}. Its log ends:\n{log}")
    }
}

impl fmt::Display for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Container(container) => container.fmt(f),
            Self::Process(process) => process.fmt(f),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Harm {
    Frozen,
    Down,
    Isolated,
    Alarmed,
}

type Verb = for<'a> fn(&'a Body) -> BoxFuture<'a, Result<()>>;

/// Journals each fault until it is undone.
pub struct Node {
    pub body: Body,
    home: Home,
    exclusive: bool,
    harms: Arc<Mutex<HashMap<Harm, Entry>>>,
    _in_use: Option<Lock>,
}

impl Node {
    /// A container is also locked by its name, since other runs may reach it by `--container` or
    /// through a compose file of their own.
    pub async fn claim(
        home: &Home,
        body: Body,
        exclusive: bool,
        progress: Progress<'_>,
    ) -> Result<Self> {
        let mut in_use = None;
        if let Some(container) = body.container() {
            let path = home.shared_folder("containers")?.join(&container.name);
            in_use = Some(Lock::take(&path, exclusive, &body.to_string(), progress).await?);
        }
        Ok(Self { body, home: home.clone(), exclusive, harms: Arc::default(), _in_use: in_use })
    }

    /// Undoes every fault that is still in force.
    pub async fn heal(&self) -> Result<()> {
        let thawed = [self.resume().await, self.rejoin().await];
        thawed.into_iter().chain([self.clear_alarm().await, self.start().await]).collect()
    }

    async fn inflict(&self, harm: Harm, name: &str, verb: Verb) -> Result<()> {
        if !self.exclusive {
            bail!("cannot {name} {}: other runs may be using it", self.body);
        }
        if harm == Harm::Down && self.body.container().is_some_and(|it| it.removes_itself) {
            bail!("{} was started with --rm, so Docker would delete it and its data", self.body);
        }
        let mut harms = self.harms.clone().lock_owned().await;
        let undo = match harm {
            Harm::Frozen => Undo::Thaw,
            Harm::Down => Undo::Start,
            Harm::Isolated => Undo::Rejoin,
            Harm::Alarmed => Undo::ClearAlarm,
        };
        let entry = journal::record(&self.home, &undo(self.body.clone()))?;
        if let Some(earlier) = harms.insert(harm, entry) {
            earlier.done();
        }
        // A task of its own finishes even if the caller gives up, so its undo cannot overtake it.
        let body = self.body.clone();
        let act = async move { verb(&body).await.inspect(|()| drop(harms)) };
        tokio::spawn(act).await?.with_context(|| format!("cannot {name} {}", self.body))
    }

    async fn undo(&self, harm: Harm, name: &str, verb: Verb) -> Result<()> {
        let mut harms = self.harms.clone().lock_owned().await;
        if !harms.contains_key(&harm) {
            return Ok(());
        }
        let body = self.body.clone();
        let act = async move { verb(&body).await.map(|()| harms.remove(&harm).map(Entry::done)) };
        tokio::spawn(act).await?.map(drop).with_context(|| format!("cannot {name} {}", self.body))
    }
}

#[async_trait]
impl Target for Node {
    fn describe(&self) -> String {
        self.body.to_string()
    }

    async fn pause(&self) -> Result<()> {
        self.inflict(Harm::Frozen, "pause", |body| body.pause().boxed()).await
    }

    async fn resume(&self) -> Result<()> {
        self.undo(Harm::Frozen, "resume", |body| body.resume().boxed()).await
    }

    async fn terminate(&self) -> Result<()> {
        self.inflict(Harm::Down, "stop", |body| body.terminate().boxed()).await
    }

    async fn kill(&self) -> Result<()> {
        self.inflict(Harm::Down, "kill", |body| body.kill().boxed()).await
    }

    async fn start(&self) -> Result<()> {
        self.undo(Harm::Down, "start", |body| body.start().boxed()).await
    }

    async fn died(&self) -> anyhow::Error {
        // An engine that does not answer says nothing about the broker.
        let has_ended = async || matches!(self.body.is_running().await, Ok(false));
        loop {
            tokio::time::sleep(PULSE).await;
            // The first look does not keep a fault waiting; under the lock none is half done.
            if has_ended().await {
                let harms = self.harms.lock().await;
                if !harms.contains_key(&Harm::Down) && has_ended().await {
                    return self.body.failure("has ended, and no fault stopped it").await;
                }
            }
        }
    }

    async fn isolate(&self) -> Result<()> {
        self.inflict(Harm::Isolated, "isolate", |body| body.isolate().boxed()).await
    }

    async fn rejoin(&self) -> Result<()> {
        self.undo(Harm::Isolated, "reconnect", |body| body.rejoin().boxed()).await
    }

    async fn raise_alarm(&self) -> Result<()> {
        self.inflict(Harm::Alarmed, "raise the alarm of", |body| body.alarm("set").boxed()).await
    }

    async fn clear_alarm(&self) -> Result<()> {
        self.undo(Harm::Alarmed, "clear the alarm of", |body| body.clear_alarm().boxed()).await
    }
}
