//! Waits for the user's workers to subscribe, and says why one has not.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep};

use super::replica::{Lifecycle, ReplicaState};
use crate::{broker::ask, model::identity::RouteId, scenario::spec::Restart, workload::Workload};

const POLL: Duration = Duration::from_millis(20);
/// The broker is asked this often. It can count a consumer a moment before the tap does, so only
/// the same surplus twice running means a way around the tap.
const CENSUS_INTERVAL: Duration = Duration::from_secs(1);
/// A worker that polls is no consumer to the broker, so a subscription that lasts this long stands.
const UNOPPOSED: Duration = Duration::from_secs(3);

impl Workload {
    /// With a worker that never joined, the phase could only time out. The error ends the run.
    pub async fn externals_ready(&self, routes: &[RouteId]) -> Result<()> {
        let began = Instant::now();
        let replicas = self.externals.workers();
        for replica in replicas.filter(|it| routes.contains(&it.external.route) && !it.is_spare()) {
            if let Err(why) = self.subscription(replica, began).await {
                self.externals
                    .quote_log(replica.client, format!("{} is not ready", replica.name()));
                let log = self.externals.processes[&replica.client].log.display();
                bail!("{} {why} (its log is {log})", replica.name());
            }
        }
        Ok(())
    }

    async fn subscription(&self, replica: &ReplicaState, began: Instant) -> Result<(), String> {
        let spec = &replica.external.spec;
        let (mut census_at, mut had_strangers) = (Instant::now() + CENSUS_INTERVAL, false);
        while !self.has_subscribed(replica).await {
            let error =
                self.recorder.read(|it| it.registry.last_errors.get(&replica.client).cloned());
            let gave_up =
                replica.lifecycle() == Lifecycle::Exited && spec.restart == Restart::Signalled;
            let is_late = {
                let state = replica.state();
                !state.awaits_engine && began.elapsed() > spec.ready_within.0 + state.engine_time
            };
            if (gave_up && error.is_some()) || is_late {
                return Err(why_absent(replica, error, gave_up));
            }
            if Instant::now() > census_at {
                self.rule_out_a_stray(replica).await?;
                let has_strangers = self.has_strangers(replica.external.route).await;
                if has_strangers && had_strangers {
                    return Err(format!(
                        "bypasses the tap: {} has a consumer that did not connect to BROKER_URL, so \
                         its acks cannot be seen. Have the worker read that variable, or pass it on under `env`.",
                        replica.external.input
                    ));
                }
                (census_at, had_strangers) = (Instant::now() + CENSUS_INTERVAL, has_strangers);
            }
            sleep(POLL).await;
        }
        replica.state().was_ready = true;
        Ok(())
    }

    /// Over STOMP the tap sees only the request, which the broker may refuse.
    async fn has_subscribed(&self, replica: &ReplicaState) -> bool {
        let latest = self.recorder.read(|ledger| {
            let consumers = ledger.registry.consumers.iter().rev();
            let mut recent = consumers.take_while(|it| it.subscribed_us >= ledger.phase.opened_us);
            recent.find(|consumer| consumer.client == replica.client).cloned()
        });
        let Some(consumer) = latest else { return false };
        let age = Duration::from_micros(self.recorder.now_us() - consumer.subscribed_us);
        let is_unopposed = {
            let state = replica.state();
            age > UNOPPOSED && state.was_answered && state.complaint.is_none()
        };
        consumer.delivered > 0
            || consumer.ended_us.is_none()
                && (self.consumers(replica.external.route).await != Some(0)
                    || is_unopposed && self.rule_out_a_stray(replica).await.is_ok())
    }

    /// The tap reads a destination more leniently than some brokers do.
    async fn rule_out_a_stray(&self, replica: &ReplicaState) -> Result<(), String> {
        let why = self.driver.explain_stray_consumer(&self.queues[replica.external.route]);
        ask("look for the consumer", why).await.unwrap_or_default().map_or(Ok(()), Err)
    }

    async fn consumers(&self, route: RouteId) -> Option<u64> {
        ask("count consumers", self.driver.look_up(&self.queues[route]))
            .await
            .ok()?
            .counters
            .consumers
    }

    async fn has_strangers(&self, route: RouteId) -> bool {
        let consumers = self.consumers(route).await;
        let tapped = self.recorder.read(|ledger| {
            ledger.registry.live_consumers().filter(|consumer| consumer.route == route).count()
        });
        // A group counts all its members, and while it rebalances does not say what each reads.
        let replicas = self.externals.workers().filter(|it| it.external.route == route);
        let others: usize = replicas.map(|it| it.observer().other_members()).sum();
        consumers > Some((tapped + others) as u64)
    }
}

fn why_absent(replica: &ReplicaState, error: Option<String>, gave_up: bool) -> String {
    let state = replica.state();
    let input = &replica.external.input;
    let mut why = match (&state.other_queue, state.has_connected) {
        (Some(other), _) => format!("subscribed to {other}, and not to its INPUT_QUEUE, {input}"),
        (None, true) => format!("connected, and never subscribed to its INPUT_QUEUE, {input}"),
        (None, false) => "never connected to its BROKER_URL".to_owned(),
    };
    if !gave_up {
        why += &format!(" within {:?} (`ready_within`)", replica.external.spec.ready_within.0);
    }
    if state.has_connected && !state.was_answered {
        why += "; the broker never answered it (if it takes the worker's protocol on another port, \
                give that as `broker_port`)";
    }
    why.extend(error.map(|error| format!(": {error}")));
    let distrust =
        |error| format!("; its TLS handshake failed ({error}), so have it trust BROKER_CA_FILE");
    why.extend(state.handshake_error.iter().map(distrust));
    why.extend(state.complaint.iter().map(|words| format!("; the broker said: {words}")));
    why
}
