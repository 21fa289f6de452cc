//! A synthetic worker: one task, one connection at a time, and the behaviour its route sets.

mod acks;
mod handle;
mod jobs;
mod line;

use std::{future::pending, sync::Arc, time::Duration};

pub use handle::start;
use tokio::{
    sync::{mpsc::UnboundedReceiver, watch},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use self::{acks::Acks, handle::Order, jobs::Desk, line::Line};
use super::{Workload, outbox::Outbox};
use crate::{
    broker::Command,
    model::{
        event::{Client, Event, LinkEnd},
        identity::RouteId,
    },
    scenario::{Signal, spec::Route},
};

/// How long a worker that is told to stop waits for the broker to say something.
const GOODBYE_PATIENCE: Duration = Duration::from_secs(10);
/// How long a worker that crashed takes to start again.
const RESTART: Duration = Duration::from_millis(100);
/// Longer than any fault may last.
const FOREVER: Duration = Duration::from_secs(48 * 3600);

struct Worker {
    workload: Arc<Workload>,
    route: RouteId,
    client: Client,
    spec: Route,
    line: Line,
    desk: Desk,
    acks: Acks,
    outbox: Outbox,
    holds: watch::Receiver<u32>,
    state: State,
    route_paused: bool,
    dependencies_fail: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    /// As under SIGSTOP.
    Frozen,
    /// Finishing the work it has begun, after SIGTERM.
    Terminating {
        then_restart: bool,
    },
    Dead,
    /// Saying goodbye at the end of the phase.
    Stopping {
        deadline: Instant,
    },
}

impl Worker {
    fn new(workload: Arc<Workload>, route: RouteId, replica: u32) -> Self {
        let spec = workload.plan.routes[route].clone();
        let emit = spec.fanout().map(|fanout| fanout.emit).unwrap_or_default();
        let mut worker = Self {
            route,
            client: Client::Worker { route, replica },
            spec,
            line: Line::default(),
            desk: Desk::default(),
            acks: Acks::default(),
            outbox: Outbox::new(workload.plan.producer.window.0, emit.confirm, emit.persistent),
            holds: workload.recorder.holds(),
            state: State::Running,
            route_paused: false,
            dependencies_fail: false,
            workload,
        };
        worker.dial(Duration::ZERO, true);
        worker
    }

    fn record(&self, event: Event) {
        self.workload.recorder.record(event);
    }

    async fn run(mut self, mut orders: UnboundedReceiver<Order>) {
        let mut events = Vec::new();
        let timer = sleep_until(Instant::now());
        tokio::pin!(timer);
        loop {
            self.holds.mark_unchanged();
            let alarm = match self.state {
                State::Frozen | State::Dead => None,
                State::Stopping { deadline } if self.line.is_up() && Instant::now() < deadline => {
                    Some(deadline)
                }
                State::Stopping { .. } => {
                    return self.hang_up(LinkEnd::Broken("no reply to the goodbye".to_owned()));
                }
                State::Running | State::Terminating { .. } => self.advance(),
            };
            if self.desk.crashing {
                // The link first writes the acks that came before the crash.
                tokio::task::yield_now().await;
                let stays_down = self.state == State::Terminating { then_restart: false };
                self.die();
                if !stays_down {
                    self.restart(RESTART);
                }
                continue;
            }
            if let Some(alarm) = alarm.filter(|&alarm| alarm != timer.deadline()) {
                timer.as_mut().reset(alarm);
            }
            let deaf = self.state == State::Frozen || self.is_blocked_by_work();
            let line = async {
                match deaf {
                    true => pending().await,
                    false => self.line.wait(&mut events).await,
                }
            };
            tokio::select! {
                biased;
                order = orders.recv() => match order {
                    Some(order) => self.obey(order),
                    None => return,
                },
                connection = line => match connection {
                    Some(connection) => self.connected(connection),
                    None => self.hear(&mut events),
                },
                () = &mut timer, if alarm.is_some() => {}
                _ = self.holds.changed() => {}
            }
        }
    }

    /// A worker that was told to go must not be kept by the hold of the next fault.
    fn is_held(&self) -> bool {
        *self.holds.borrow() > 0 && self.state == State::Running
    }

    fn obey(&mut self, order: Order) {
        match (order, self.state) {
            (Order::PauseRoute(paused), _) => self.route_paused = paused,
            (Order::FailDependencies(failing), _) => self.dependencies_fail = failing,
            (Order::KillChild(killed), State::Running | State::Terminating { .. }) => {
                let _ = killed.send(self.kill_jobs());
            }
            (Order::KillChild(_), _) => {}
            (Order::Stop, State::Frozen) => {
                self.hang_up(LinkEnd::Broken("it was still paused at the audit".to_owned()));
                self.stop();
            }
            (Order::Stop, _) => self.stop(),
            (Order::Signal(..), State::Dead | State::Stopping { .. }) => {}
            (Order::Signal(Signal::Pause, _), State::Terminating { .. } | State::Frozen) => {}
            (Order::Signal(Signal::Pause, _delivered), _) => {
                let thaw = CancellationToken::new();
                self.line.send(Command::Stall(Instant::now() + FOREVER, thaw.clone()));
                self.line.frozen = Some(thaw.drop_guard());
                self.state = State::Frozen;
            }
            (Order::Signal(Signal::Terminate, ..), _) => {
                self.state = State::Terminating { then_restart: false };
            }
            (Order::Signal(Signal::Kill, ..), _) => self.die(),
            (Order::Revive, State::Frozen) => self.state = State::Running,
            (Order::Revive, State::Terminating { .. }) => {
                self.state = State::Terminating { then_restart: true };
            }
            (Order::Revive, State::Dead) => self.restart(Duration::ZERO),
            (Order::Revive, _) => {}
        }
        self.line.frozen.take_if(|_| self.state != State::Frozen);
    }

    fn stop(&mut self) {
        self.state = State::Stopping { deadline: Instant::now() + GOODBYE_PATIENCE };
        self.forget_work();
        self.say_goodbye();
    }

    /// Everything in the worker's memory is gone.
    fn die(&mut self) {
        self.hang_up(LinkEnd::Crashed);
        self.forget_work();
        self.acks.forget();
        self.state = State::Dead;
    }

    fn restart(&mut self, after: Duration) {
        self.state = State::Running;
        self.dial(after, true);
    }

    fn forget_work(&mut self) {
        self.close_breaker();
        self.desk = Desk::default();
        self.outbox.clear();
    }
}
