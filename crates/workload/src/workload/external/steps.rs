//! Shows the gate's probe a worker's calls and its dependencies' turns, and carries out what it decides.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::time::sleep;

use super::replica::{Lifecycle, ReplicaState};
use crate::{
    model::{event::Client, gate::StepKind, identity::MessageId},
    observe::{Actor, Failure, Fate, Sighting, Stop, Ticket},
    tap::{Turn, TurnFate, TurnObserver},
};

const STOP_POLL: Duration = Duration::from_millis(2);

/// What became of a step that may have had to wait.
pub enum Outcome {
    Go(Ticket),
    Fail(Failure),
    /// Its process was killed meanwhile, so it never left.
    Killed,
}

/// An attempt at these messages. It fails if its caller gives up on it, which drops this.
pub struct Attempt<'a> {
    replica: &'a ReplicaState,
    messages: &'a [MessageId],
}

impl<'a> Attempt<'a> {
    pub async fn during(replica: &'a ReplicaState, messages: &'a [MessageId], wait: impl Future) {
        let attempt = Self { replica, messages };
        wait.await;
        std::mem::forget(attempt);
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        // Otherwise it did not give up: it was signalled.
        if self.replica.lifecycle() == Lifecycle::Running {
            self.replica.external.fail(self.messages);
        }
    }
}

impl ReplicaState {
    pub async fn before_step(
        &self,
        (kind, label): (StepKind, &str),
        named: &[MessageId],
        failure: Failure,
        peer: SocketAddr,
    ) -> Outcome {
        let actor = Actor { client: self.client, port: Some(peer.port()) };
        let fate = match self.state().dependencies_fail {
            true => Fate::Fail(Failure::Transient),
            false => self.external.probe().before(Sighting { kind, label, named, failure, actor }),
        };
        match fate {
            Fate::Go(ticket, stop) if self.outlives(&stop, named).await => Outcome::Go(ticket),
            Fate::Go(..) => Outcome::Killed,
            Fate::Fail(failure) => {
                self.fail(named);
                Outcome::Fail(failure)
            }
        }
    }

    /// A step that names no message fails the one being followed, or else all that the replica holds.
    fn fail(&self, named: &[MessageId]) {
        let mut victims = self.external.probe().victims(named);
        if victims.is_empty() {
            victims = self.observer().unsettled();
        }
        self.external.fail(&victims);
    }

    /// Says whether anyone is left to get the answer.
    pub async fn after_step(&self, ticket: Ticket, named: &[MessageId]) -> bool {
        let stop = self.external.probe().after(ticket);
        self.outlives(&stop, named).await
    }

    async fn outlives(&self, stop: &Option<Stop>, named: &[MessageId]) -> bool {
        let Some(stop) = stop else { return true };
        let (kills, victims) = (self.state().kills, self.external.probe().victims(named));
        let over = async {
            while !stop.is_over() && self.state().kills == kills {
                sleep(STOP_POLL).await;
            }
        };
        Attempt::during(self, &victims, over).await;
        self.state().kills == kills
    }
}

/// One dependency of one replica.
pub struct Dependency {
    pub replica: Arc<ReplicaState>,
    pub name: String,
    pub writers: super::producer::Writers,
}

#[async_trait]
impl TurnObserver for Dependency {
    async fn before(&self, turn: Turn<'_>) -> TurnFate {
        let named = match self.replica.client {
            Client::Producer => self.replica.external.ids.find(turn.request),
            Client::Worker { .. } => self.replica.external.delivered_in(turn.request),
        };
        if self.replica.client == Client::Producer && !self.writers.include(&turn, &named) {
            return TurnFate::Pass(0);
        }
        let failure = if turn.can_be_refused { Failure::Permanent } else { Failure::Transient };
        let step = (StepKind::Turn(self.name.clone()), turn.label);
        match self.replica.before_step(step, &named, failure, turn.peer).await {
            Outcome::Go(ticket) => TurnFate::Pass(ticket),
            Outcome::Fail(Failure::Permanent) => TurnFate::Refuse,
            Outcome::Fail(_) | Outcome::Killed => TurnFate::Cut,
        }
    }

    async fn after(&self, ticket: u64) -> bool {
        self.replica.after_step(ticket, &[]).await
    }
}
