//! Where one replica stands, as its tap, its stub and its supervisor all need to know.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::{sync::watch, time::Instant};

use super::{environment::Assignment, lock, route::ExternalRoute};
use crate::{
    broker::Declaration,
    model::event::{Client, Event, Scope},
    observe::{HoldGuard, ObservedRoute, Observer, Visibility},
    recorder::Recorder,
};

/// Acks have no reply, and a broker may drop those it has yet to apply when their connection dies.
pub const ACK_TRANSIT: Duration = Duration::from_millis(300);

/// One replica of a route, for the whole run.
pub struct ReplicaState {
    pub external: Arc<ExternalRoute>,
    pub replica: u32,
    pub client: Client,
    holds: watch::Receiver<u32>,
    observer: Mutex<Observer<Recorder>>,
    state: Mutex<State>,
}

/// What is known of it in this phase.
#[derive(Default)]
pub struct State {
    pub lifecycle: Lifecycle,
    /// How often it has been killed. What it had under way before that never happened.
    pub kills: u32,
    /// It is being stopped for the audit.
    pub dismissed: bool,
    pub last_ack: Option<Instant>,
    pub acks_automatically: bool,
    pub has_connected: bool,
    /// It is the producer, and a publish of its could not be tied to a submission.
    pub has_published_no_id: bool,
    /// The broker has sent it something.
    pub was_answered: bool,
    /// Its next exit is an accepted answer to a fault, so it is started again.
    pub may_exit: bool,
    pub was_ready: bool,
    /// Docker is starting or removing its container, and how long it has taken over that so far.
    pub awaits_engine: bool,
    pub engine_time: Duration,
    /// Its stub and its dependencies' taps are to fail whatever it asks of them.
    pub dependencies_fail: bool,
    /// How often its latest connection expects to hear from the broker.
    pub heartbeat: Option<Duration>,
    /// A queue that it subscribed to, and that is not its input.
    pub other_queue: Option<String>,
    /// Its request for an exchange that the run has made already, which waits at the tap.
    pub wanted_exchange: Option<Box<Declaration>>,
    /// The broker's last words to it on something that it would not do.
    pub complaint: Option<String>,
    /// Why its last TLS handshake with the tap failed.
    pub handshake_error: Option<String>,
}

/// What its process is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lifecycle {
    /// Not started, or ended by the harness.
    #[default]
    Down,
    Running,
    Frozen,
    /// It has had SIGTERM.
    Leaving {
        deadline: Instant,
    },
    /// SIGKILL is on its way.
    Dying,
    /// It ended by itself.
    Exited,
}

impl ReplicaState {
    pub fn new(external: Arc<ExternalRoute>, replica: u32) -> Self {
        let client = Client::Worker { route: external.route, replica };
        Self::of(external, client, replica)
    }

    pub fn of(external: Arc<ExternalRoute>, client: Client, replica: u32) -> Self {
        let holds = external.recorder.holds();
        let observer = Observer::new(external.observed.clone(), client, external.recorder.clone());
        Self {
            external,
            replica,
            client,
            holds,
            observer: Mutex::new(observer),
            state: Mutex::default(),
        }
    }

    pub fn assignment(&self) -> Assignment<'_> {
        let ObservedRoute { to_input: input, to_output: output, names, .. } =
            &*self.external.observed;
        Assignment { spec: &self.external.spec, input, output, names, replica: self.replica }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// With its hold brought up to date.
    pub fn observer(&self) -> MutexGuard<'_, Observer<Recorder>> {
        let mut observer = lock(&self.observer);
        observer.hold.follow(*self.holds.borrow() > 0);
        observer
    }

    pub fn lifecycle(&self) -> Lifecycle {
        self.state().lifecycle
    }

    /// It is one more than the route has, and runs only when the gate adds it to the group.
    pub fn is_spare(&self) -> bool {
        self.replica > self.external.plan.info.routes[self.external.route].replicas
    }

    pub fn scope(&self) -> Scope {
        Scope::Replica(self.external.route, self.replica)
    }

    pub fn name(&self) -> String {
        self.client.name(&self.external.plan.info)
    }

    /// Asks the observer whether something must wait, and tells it whether SIGKILL is on its way.
    /// A worker that was told to go must not be kept by the hold of the next fault.
    pub fn hold(
        &self,
        asks: impl FnOnce(&mut Observer<Recorder>, bool) -> Option<HoldGuard>,
    ) -> Option<HoldGuard> {
        match self.lifecycle() {
            it @ (Lifecycle::Running | Lifecycle::Dying) => {
                asks(&mut self.observer(), it == Lifecycle::Dying)
            }
            _ => None,
        }
    }

    pub fn is_caught(&self) -> bool {
        self.observer().hold.has_caught()
    }

    /// While its work is held, an ack that did not wait for that work has time to be applied.
    pub fn acks_have_arrived(&self) -> bool {
        let state = self.state();
        let can_wait =
            self.external.visibility != Visibility::Elsewhere && !state.acks_automatically;
        !can_wait || state.last_ack.is_none_or(|sent| sent.elapsed() > ACK_TRANSIT)
    }

    pub fn is_in_handler(&self) -> bool {
        let visibility = self.external.visibility;
        // With nothing to hold, any moment will do.
        let is_unholdable = visibility == Visibility::Elsewhere && self.state().acks_automatically;
        is_unholdable || self.observer().hold.is_in_handler(visibility)
    }
}

/// A time in which a replica waits for Docker. It ends when this is dropped.
pub struct EngineWait<'a> {
    replica: &'a ReplicaState,
    began: Instant,
}

impl<'a> EngineWait<'a> {
    pub fn begin(replica: &'a ReplicaState) -> Self {
        replica.state().awaits_engine = true;
        replica.external.recorder.record(Event::EngineBusy);
        Self { replica, began: Instant::now() }
    }
}

impl Drop for EngineWait<'_> {
    fn drop(&mut self) {
        let took = self.began.elapsed();
        self.replica.external.recorder.record(Event::EngineDone(took.as_micros() as u64));
        let mut state = self.replica.state();
        (state.awaits_engine, state.engine_time) = (false, state.engine_time + took);
    }
}
