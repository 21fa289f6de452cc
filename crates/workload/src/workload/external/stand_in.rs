//! The exchange that the run makes to take results from, when the worker has not declared it at its start.
//!
//! Many clients declare an exchange only as they first publish to it, and would be refused one of
//! another type. So that request waits at the tap until the exchange has been made the worker's way.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use tokio::sync::Mutex;

use super::replica::ReplicaState;
use crate::{
    broker::{Entity, ask, decoder::Fact},
    model::identity::RouteId,
    workload::Workload,
};

/// Whether a route's exchange is of the run's making.
#[derive(Default)]
pub struct StandIn {
    exists: AtomicBool,
    /// Held while it is being replaced.
    turn: Mutex<()>,
}

impl Workload {
    /// The run has made the exchange that is this route's evidence.
    pub fn made_stand_in(&self, route: RouteId) {
        if let Some(external) = self.externals.external(route) {
            external.stand_in.exists.store(true, Ordering::Relaxed);
        }
    }
}

impl ReplicaState {
    /// Whether this frame of the worker's must wait for [`Self::replace_stand_in`].
    pub fn awaits_exchange(&self, facts: &[Fact]) -> bool {
        let ([Fact::Declared(wanted)], Some((exchange, _))) =
            (facts, self.external.spec.evidence.exchange())
        else {
            return false;
        };
        let waits = self.external.stand_in.exists.load(Ordering::Relaxed)
            && matches!(&wanted.entity, Entity::Exchange(name) if name == exchange);
        if waits {
            self.state().wanted_exchange = Some(wanted.clone());
        }
        waits
    }

    /// Says whether a frame was waiting for it.
    pub async fn replace_stand_in(&self) -> Result<bool> {
        let Some(wanted) = self.state().wanted_exchange.take() else { return Ok(false) };
        let (external, StandIn { exists, turn }) = (&self.external, &self.external.stand_in);
        let _turn = turn.lock().await;
        let parts = external.spec.evidence.exchange().zip(external.driver.exchanges());
        if let Some(((name, key), exchanges)) = parts.filter(|_| exists.load(Ordering::Relaxed)) {
            let remade = async {
                exchanges.remake(name, &wanted).await?;
                exchanges.bind(&external.output, name, key).await
            };
            ask(&format!("make the exchange {name} as the worker declares it"), remade).await?;
            exists.store(false, Ordering::Relaxed);
        }
        Ok(true)
    }
}
