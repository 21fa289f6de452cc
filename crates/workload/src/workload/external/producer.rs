//! The process of a user's producer. It runs as a replica does, behind a tap of its own.

use std::{
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, anyhow, bail, ensure};
use rustc_hash::FxHashSet;
use tokio::time::{Instant, sleep};

use super::{
    HANDLER_POLL,
    replica::{ACK_TRANSIT, Lifecycle, ReplicaState},
    route::ExternalRoute,
};
use crate::{
    broker::Endpoint,
    host::{self, Home},
    model::{event::Client, identity::MessageId},
    observe::Visibility,
    scenario::{
        At, ProducerPlan,
        spec::Restart,
        template::{self, PORT},
    },
    sync::lock,
    tap::Turn,
    workload::{Workload, submit::Intake},
};

const POLL: Duration = Duration::from_millis(20);
/// How long a fault waits to find the producer in a publish.
const PUBLISH_PATIENCE: Duration = Duration::from_secs(2);

/// Tells a submission's requests to a dependency from those of a relay that polls beside it.
#[derive(Default)]
pub struct Writers {
    /// The connections, by their ports, that have written and not yet committed.
    open: Mutex<FxHashSet<u16>>,
}

impl Writers {
    /// A turn counts if it names a message, inserts, or commits either. Where turns have no
    /// labels, the one after a named one is taken for its commit.
    pub fn include(&self, turn: &Turn, named: &[MessageId]) -> bool {
        let (mut open, port) = (lock(&self.open), turn.peer.port());
        if !named.is_empty() || turn.label.starts_with("INSERT") {
            open.insert(port);
            return true;
        }
        matches!(turn.label, "" | "COMMIT" | "EXEC") && open.remove(&port)
    }
}

impl Workload {
    pub(super) async fn prepare_producer(
        &mut self,
        producer: &ProducerPlan,
        endpoint: &Endpoint,
        home: &Home,
        folder: &Path,
    ) -> Result<()> {
        let port = host::unused_port(home)?.to_string();
        let with_port = |text: &str| template::fill_one(text, PORT, &port);
        let mut program = producer.program.clone();
        program.command = program.command.as_deref().map(with_port);
        program.env.0.iter_mut().for_each(|(_, text)| text.value = with_port(text));
        let word = |value: &str| At { value: value.to_owned(), ..At::default() };
        program.env.0.insert(0, (word(PORT), word(&port)));
        let intake = Intake::new(with_port(&producer.submit.post), &producer.submit)?;
        ensure!(
            !intake.is_listening().await,
            "something already listens where the producer is to, at {}; stop it, or use {{{{PORT}}}}",
            intake.address()
        );
        self.intake = Some(intake);

        let mut external = ExternalRoute::new(self, producer.route, program);
        if let Some(observed) = Arc::get_mut(&mut external.observed) {
            observed.output = observed.input.clone();
            observed.to_output = observed.to_input.clone();
        }
        let replica = ReplicaState::of(Arc::new(external), Client::Producer, 1);
        let log = folder.join("producer.log");
        self.prepare_replica(Arc::new(replica), None, endpoint, home, log).await
    }

    /// Whether the producer has a process that the harness started, and that has not ended.
    pub fn is_producer_running(&self) -> bool {
        self.producer().is_some_and(|it| it.lifecycle() == Lifecycle::Running)
    }

    fn producer(&self) -> Option<&ReplicaState> {
        Some(&self.externals.processes.get(&Client::Producer)?.replica)
    }

    /// Waits until the producer, which has just been started, listens. The error ends the run.
    pub async fn producer_ready(&self) -> Result<()> {
        let Some((replica, intake)) = self.producer().zip(self.intake.as_ref()) else {
            return Ok(());
        };
        let (began, spec) = (Instant::now(), &replica.external.spec);
        while !intake.is_listening().await {
            let gave_up =
                replica.lifecycle() == Lifecycle::Exited && spec.restart == Restart::Signalled;
            let why = match gave_up {
                true => "exited before it listened".to_owned(),
                false => {
                    format!("did not listen within {:?} (`ready_within`)", spec.ready_within.0)
                }
            };
            if gave_up || began.elapsed() > spec.ready_within.0 {
                return self.refuse_producer(&format!("{why}, at {}", intake.address()));
            }
            sleep(POLL).await;
        }
        replica.state().was_ready = true;
        Ok(())
    }

    /// Ends the run over something in the producer's set-up.
    pub fn refuse_producer(&self, why: &str) -> Result<()> {
        self.externals.quote_log(Client::Producer, "The producer cannot be tested".to_owned());
        let log = self.externals.processes[&Client::Producer].log.display();
        bail!("the producer {why} (its log is {log})")
    }

    /// Promises that were never seen to be published are lost only if publishes could be seen.
    pub fn rule_out_a_blind_tap(&self) -> Result<()> {
        let Some(replica) = self.producer() else { return Ok(()) };
        let (has_connected, has_published, unsent) = self.recorder.read(|ledger| {
            let links = || ledger.registry.links.iter().filter(|it| it.client == Client::Producer);
            let has_published = links().any(|link| link.published > 0);
            (links().next().is_some(), has_published, ledger.phase.submissions.unsent)
        });
        if has_published || unsent == 0 {
            return Ok(());
        }
        if !has_connected {
            return self.refuse_producer(
                "never connected to its BROKER_URL, so its publishes cannot be seen; have it read \
                 that variable, or pass it on under `env`",
            );
        }
        let is_unreadable = replica.state().has_published_no_id;
        if is_unreadable { self.refuse_producer(NO_ID) } else { Ok(()) }
    }

    /// Holds the producer's publishes, until an answer that does not wait for one has been given.
    pub(super) async fn mid_submission(&self) {
        let Some(replica) = self.producer() else { return };
        replica.observer().hold.aim(Visibility::Publishes, true);
        let deadline = Instant::now() + PUBLISH_PATIENCE;
        while !replica.is_caught() && Instant::now() < deadline {
            sleep(HANDLER_POLL).await;
        }
        sleep(ACK_TRANSIT).await;
    }
}

const NO_ID: &str = "published a message that carries no id of this run as plain text, in its body \
    or its headers; put the id in a field of `message` that it passes on, and empty its outbox of \
    earlier runs";

impl ReplicaState {
    /// The producer published something that names this many submissions, and not one.
    pub(super) fn published_unidentified(&self, ids: usize, is_on_route: bool) {
        self.state().has_published_no_id = true;
        let why = match ids {
            0 if is_on_route => NO_ID,
            0 => return,
            _ => "put several submissions into one message, which cannot be followed",
        };
        self.external.recorder.abort(anyhow!("the producer {why}"));
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn a_relay_that_polls_is_no_part_of_a_submission() {
        let writers = Writers::default();
        let turns = [
            (1, "BEGIN", false, false),
            (1, "INSERT INTO orders", false, true),
            (2, "SELECT", false, false),
            (2, "COMMIT", false, false),
            (1, "UPDATE stock", true, true),
            (1, "COMMIT", false, true),
            (1, "COMMIT", false, false),
        ];
        for (port, label, is_named, counts) in turns {
            let peer = (Ipv4Addr::LOCALHOST, port).into();
            let turn = Turn { label, request: b"", peer, can_be_refused: false };
            let named = Vec::from_iter(is_named.then_some(7));
            assert_eq!(writers.include(&turn, &named), counts, "{label} on {port}");
        }
    }
}
