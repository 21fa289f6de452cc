//! The clients of a run: the producer, and each route's workers.

mod connection;
pub mod external;
mod message;
mod outbox;
mod pool;
mod producer;
mod submit;
mod worker;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use anyhow::Result;
pub use external::{GatedRoute, postgres};
pub use message::Reading;
pub use pool::{Replica, WorkerPool};
pub use producer::{Shortfall, produce, republish};

use self::external::Externals;
use crate::{
    broker::{Driver, Endpoint},
    host::Declared,
    model::{
        event::Client,
        identity::{Lineage, RouteId},
    },
    observe::Ids,
    recorder::Recorder,
    scenario::{FaultAction, Plan},
    tap::Tap,
};

/// What every client of a run shares.
pub struct Workload {
    pub plan: Arc<Plan>,
    pub driver: Arc<dyn Driver>,
    pub recorder: Arc<Recorder>,
    pub lineage: Arc<Lineage>,
    /// By route.
    pub queues: Vec<Arc<str>>,
    /// By route: its queue, or the exchange that leads there.
    destinations: Vec<Arc<str>>,
    /// Only a client that a fault on links aims at has one, and each of the user's own workers.
    pub taps: BTreeMap<Client, Tap>,
    pub externals: Externals,
    pub declared: Arc<Declared>,
    /// By route, a dead-letter queue of the worker's own that was unused as the workers started.
    pub vacant_dead_letters: Mutex<BTreeMap<RouteId, Arc<str>>>,
    /// Present if the producer is the user's own.
    intake: Option<submit::Intake>,
    ids: Arc<Ids>,
}

impl Workload {
    pub fn new(
        plan: Arc<Plan>,
        driver: Arc<dyn Driver>,
        endpoint: &Endpoint,
        recorder: Arc<Recorder>,
    ) -> Result<Self> {
        let routes = &plan.info.routes;
        let workers = (routes.iter().enumerate()).flat_map(|(route, info)| {
            (1..=info.replicas).map(move |replica| Client::Worker { route, replica })
        });
        let is_tapped = |client: &Client| {
            let mut on_links = plan.faults().filter(|it| matches!(it.action, FaultAction::Link(_)));
            on_links.any(|fault| fault.info.scope.covers(*client))
        };
        let tapped = workers.chain([Client::Producer]).filter(is_tapped);
        let lineage = recorder.read(|ledger| ledger.lineage.clone());
        Ok(Self {
            taps: tapped
                .map(|client| Ok((client, Tap::start(endpoint)?)))
                .collect::<Result<_>>()?,
            queues: routes.iter().map(|route| route.queue.as_str().into()).collect(),
            destinations: (0..routes.len()).map(|route| plan.destination(route)).collect(),
            externals: Externals::default(),
            intake: None,
            declared: Arc::default(),
            vacant_dead_letters: Mutex::default(),
            ids: Arc::new(Ids::new(&plan.info.id, lineage.clone())),
            lineage,
            plan,
            driver,
            recorder,
        })
    }
}
