//! Starts, signals and stops one of the user's workers, and notices when it exits.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    ReplicaProcess, lock,
    replica::{ACK_TRANSIT, EngineWait, Lifecycle, State},
};
use crate::{
    broker::ask,
    model::{
        event::{Client, Event},
        link::FrameKind,
    },
    observe::Membership,
    scenario::{Signal, spec::Restart},
    tap::{FrameAction, Rule, RuleGuard, Tap},
    workload::{Replica, Workload},
};

const POLL: Duration = Duration::from_millis(10);
const RESTART_DELAY: Duration = Duration::from_millis(250);
/// How long the broker may take to hang up on a worker that has gone.
const HANG_UP_PATIENCE: Duration = Duration::from_secs(10);
/// Longer than any phase may last.
const FOREVER: Duration = Duration::from_secs(48 * 3600);

#[derive(Clone)]
struct Supervisor {
    workload: Arc<Workload>,
    client: Client,
}

struct Handle {
    supervisor: Supervisor,
    /// Keeps deliveries at the tap while the route is paused.
    pause: Mutex<Option<RuleGuard>>,
    _task: AbortOnDropHandle<()>,
}

pub fn start(workload: Arc<Workload>, client: Client) -> Arc<dyn Replica> {
    let supervisor = Supervisor { workload, client };
    *supervisor.process().replica.state() =
        State { lifecycle: Lifecycle::Running, ..State::default() };
    let watching = supervisor.clone();
    let task = tokio::spawn(async move {
        let Err(why) = watching.watch().await;
        watching.workload.recorder.abort(why);
    });
    Arc::new(Handle { supervisor, pause: Mutex::default(), _task: AbortOnDropHandle::new(task) })
}

impl Supervisor {
    fn process(&self) -> &ReplicaProcess {
        &self.workload.externals.processes[&self.client]
    }

    fn tap(&self) -> &Tap {
        &self.workload.taps[&self.client]
    }

    fn lifecycle(&self) -> Lifecycle {
        self.process().replica.lifecycle()
    }

    fn enter(&self, lifecycle: Lifecycle) {
        self.process().replica.state().lifecycle = lifecycle;
        if matches!(lifecycle, Lifecycle::Down | Lifecycle::Exited) {
            self.process().replica.observer().ended();
        }
        self.tap().wake();
    }

    /// Spares the run the wait until a dead process's sessions run out. If it fails, they still do.
    fn evict_departed(&self) {
        let replica = &self.process().replica;
        let mut by_queue = BTreeMap::<_, Vec<_>>::new();
        for Membership { queue, member } in replica.observer().take_departed() {
            by_queue.entry(queue).or_default().push(member);
        }
        for (queue, members) in by_queue {
            let driver = replica.external.driver.clone();
            tokio::spawn(async move { ask("evict", driver.evict(&queue, &members)).await });
        }
    }

    async fn launch(&self) -> Result<()> {
        self.process().replica.observer().started();
        self.process().program.start().await?;
        self.enter(Lifecycle::Running);
        self.await_engine(self.process().program.begun()).await
    }

    /// However long Docker takes over a container, the worker's own time limits do not run.
    async fn await_engine(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let ReplicaProcess { replica, program, .. } = self.process();
        let _wait = program.is_container().then(|| EngineWait::begin(replica));
        work.await
    }

    async fn watch(&self) -> Result<std::convert::Infallible> {
        let ReplicaProcess { replica, program, .. } = self.process();
        let mut holds = self.workload.recorder.holds();
        replica.observer().started();
        program.start().await?;
        self.await_engine(program.begun()).await?;
        loop {
            let _ = timeout(POLL, holds.changed()).await;
            self.evict_departed();
            if replica.replace_stand_in().await? || replica.is_caught() {
                self.tap().wake();
            }
            match (self.lifecycle(), program.exit_status()) {
                (Lifecycle::Running, Some(status)) => self.exited(status).await?,
                (Lifecycle::Leaving { deadline }, _)
                    if !program.is_running()? || deadline < Instant::now() =>
                {
                    program.end().await?;
                    self.enter(Lifecycle::Down);
                }
                _ => {}
            }
        }
    }

    async fn exited(&self, status: std::process::ExitStatus) -> Result<()> {
        let ReplicaProcess { replica, program, .. } = self.process();
        self.enter(Lifecycle::Exited);
        self.await_engine(program.end()).await?;
        let reason = format!("it exited by itself ({status})");
        self.workload.recorder.record(Event::ConnectFailed { client: self.client, reason });
        let may_exit = std::mem::take(&mut replica.state().may_exit);
        let is_restarted = match replica.external.spec.restart {
            Restart::Signalled => false,
            Restart::OnFailure => !status.success(),
            Restart::Always => true,
        };
        if may_exit || is_restarted {
            sleep(RESTART_DELAY).await;
            if self.lifecycle() == Lifecycle::Exited && !replica.state().dismissed {
                self.launch().await?;
            }
        } else if replica.state().was_ready {
            let heading = format!(
                "{} exited by itself ({status}); `restart: always` would start it again",
                replica.name()
            );
            self.workload.externals.quote_log(self.client, heading);
        }
        Ok(())
    }

    async fn terminate(&self) -> Result<()> {
        let ReplicaProcess { replica, program, .. } = self.process();
        program.terminate().await?;
        self.enter(Lifecycle::Leaving { deadline: Instant::now() + replica.external.spec.grace.0 });
        Ok(())
    }

    async fn kill(&self) -> Result<()> {
        let ReplicaProcess { replica, program, .. } = self.process();
        self.enter(Lifecycle::Dying);
        replica.state().kills += 1;
        let was_caught = replica.is_caught();
        program.end().await?;
        // What was held back must die with the worker, as if the signal had come just before it.
        if was_caught || replica.is_caught() {
            drop(self.tap().apply(Rule::Reset));
        }
        self.enter(Lifecycle::Down);
        Ok(())
    }

    async fn has_left(&self) {
        while matches!(self.lifecycle(), Lifecycle::Leaving { .. }) {
            sleep(POLL).await;
        }
    }
}

#[async_trait]
impl Replica for Handle {
    async fn signal(&self, signal: Signal) -> Result<()> {
        let supervisor = &self.supervisor;
        match (signal, supervisor.lifecycle()) {
            (Signal::Pause, Lifecycle::Running) => {
                supervisor.process().program.pause().await?;
                supervisor.enter(Lifecycle::Frozen);
                Ok(())
            }
            (Signal::Terminate, Lifecycle::Running | Lifecycle::Frozen) => {
                supervisor.terminate().await
            }
            (Signal::Kill, Lifecycle::Running | Lifecycle::Frozen | Lifecycle::Leaving { .. }) => {
                supervisor.kill().await
            }
            _ => Ok(()),
        }
    }

    async fn revive(&self) -> Result<()> {
        let supervisor = &self.supervisor;
        supervisor.has_left().await;
        match supervisor.lifecycle() {
            Lifecycle::Frozen => {
                supervisor.process().program.resume().await?;
                supervisor.enter(Lifecycle::Running);
                Ok(())
            }
            Lifecycle::Down => supervisor.launch().await,
            _ => Ok(()),
        }
    }

    fn pause_route(&self, paused: bool) {
        let action = FrameAction::Delay(FOREVER);
        let rule = Rule::Frames { kind: FrameKind::Deliveries, action, every: 1, limit: None };
        *lock(&self.pause) = paused.then(|| self.supervisor.tap().apply(rule));
    }

    fn fail_dependencies(&self, failing: bool) {
        self.supervisor.process().replica.state().dependencies_fail = failing;
    }

    async fn kill_child(&self) -> Result<bool> {
        let ReplicaProcess { replica, program, .. } = self.supervisor.process();
        let killed = {
            // Taken first, so that the failure is on record before the worker's answer to it.
            let observer = replica.observer();
            program.kill_child(None)?.then(|| observer.fail_unsettled()).is_some()
        };
        // The stub must see the child's connection end before a call that it holds is let go.
        sleep(POLL).await;
        Ok(killed)
    }

    async fn stop(&self) -> Result<()> {
        let supervisor = &self.supervisor;
        let ReplicaProcess { replica, program, .. } = supervisor.process();
        // From now, when the drain has just heard from the broker: it may have been away since the ack.
        if replica.state().last_ack.is_some() {
            sleep(ACK_TRANSIT).await;
        }
        replica.state().dismissed = true;
        self.signal(Signal::Terminate).await?;
        supervisor.has_left().await;
        program.end().await?;
        supervisor.enter(Lifecycle::Down);
        // A paused route's deliveries would keep the connection open.
        let paused = lock(&self.pause).is_some();
        if paused || timeout(HANG_UP_PATIENCE, supervisor.tap().idle()).await.is_err() {
            drop(supervisor.tap().apply(Rule::Reset));
            sleep(POLL).await;
        }
        supervisor.evict_departed();
        Ok(())
    }
}
