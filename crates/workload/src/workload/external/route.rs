//! What the replicas of one route share.

use std::{
    ops::Deref,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::{Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::stand_in::StandIn;
use crate::{
    broker::Driver,
    host::Declared,
    ledger::Ledger,
    model::{
        event::{EffectId, Event, ProcessId},
        forward::exchange_of,
        identity::{MessageId, RouteId},
        text::grouped,
    },
    observe::{Failure, ObservedRoute, Visibility},
    recorder::Recorder,
    scenario::{
        Plan, Signal,
        spec::{Evidence, Worker},
        template,
    },
    workload::Workload,
};

/// A route whose workers are the user's own.
pub struct ExternalRoute {
    pub route: RouteId,
    pub spec: Worker,
    pub plan: Arc<Plan>,
    pub driver: Arc<dyn Driver>,
    pub recorder: Arc<Recorder>,
    pub declared: Arc<Declared>,
    pub stand_in: StandIn,
    pub observed: Arc<ObservedRoute>,
    /// Some fault of the run stops the broker.
    pub stops_broker: bool,
    /// How many of the stub's calls, or of the database's rows, have been about each message.
    pub calls: Mutex<FxHashMap<MessageId, u32>>,
    pub rows: Mutex<FxHashMap<MessageId, u32>>,
    pub idempotency_keys: Mutex<FxHashSet<(EffectId, Vec<u8>)>>,
    /// Pieces of evidence that named no message of this route.
    anonymous: AtomicU64,
}

impl Deref for ExternalRoute {
    type Target = ObservedRoute;

    fn deref(&self) -> &ObservedRoute {
        &self.observed
    }
}

impl ExternalRoute {
    pub fn new(workload: &Workload, route: RouteId, spec: Worker) -> Self {
        let plan = workload.plan.clone();
        let observed = ObservedRoute {
            id: route,
            run: plan.info.id.clone(),
            input: workload.driver.spelling(&workload.queues[route]),
            output: workload.driver.spelling(&plan.output_queue(route)),
            to_input: workload.driver.destination(&workload.queues[route]),
            to_output: workload.driver.destination(&plan.output_queue(route)),
            names: workload.driver.client_names(&workload.queues[route]),
            dead_letters: plan.routes[route].queue.dead_letters.clone(),
            lease: workload.driver.capabilities().lease,
            fanout: plan.info.routes[route].fanout,
            visibility: match *spec.evidence {
                Evidence::Output(_) => Visibility::Publishes,
                Evidence::Http => Visibility::Calls,
                Evidence::Log(_) | Evidence::Postgres(_) | Evidence::None => Visibility::Elsewhere,
            },
            result_pattern: (spec.evidence.result_pattern())
                .map(|it| template::log_pattern(it).expect("the scenario was validated")),
            lineage: workload.lineage.clone(),
            ids: workload.ids.clone(),
            refusal: match workload.driver.capabilities().lone_refusal {
                true => Failure::Permanent,
                false => Failure::Transient,
            },
            index: Mutex::default(),
            probe: Mutex::default(),
        };
        Self {
            route,
            spec,
            driver: workload.driver.clone(),
            recorder: workload.recorder.clone(),
            declared: workload.declared.clone(),
            stand_in: StandIn::default(),
            observed: Arc::new(observed),
            stops_broker: plan.signals_broker(&[Signal::Terminate, Signal::Kill]),
            calls: Mutex::default(),
            rows: Mutex::default(),
            idempotency_keys: Mutex::default(),
            anonymous: AtomicU64::new(0),
            plan,
        }
    }

    pub fn name(&self) -> &str {
        &self.plan.info.routes[self.route].name
    }

    /// Records that an attempt at each of these failed, by the scenario's doing.
    pub fn fail(&self, messages: &[MessageId]) {
        for &message in messages {
            let latest = self.index().latest(message);
            latest.into_iter().for_each(|delivery| self.recorder.record(Event::Failed(delivery)));
        }
    }

    /// Records one piece of evidence, which names these messages.
    pub fn witness(&self, messages: &[MessageId], effect: EffectId, process: Option<ProcessId>) {
        self.anonymous.fetch_add(messages.is_empty().into(), Ordering::Relaxed);
        for &message in messages {
            self.recorder.record(Event::Evidence(message, effect, process));
        }
    }

    /// Explains a phase in which work may have been done and gone unrecognised. The error is for
    /// evidence that did come, and could not be read.
    pub fn take_hint(&self) -> Result<Option<String>> {
        let (anonymous, delivered) =
            (self.anonymous.swap(0, Ordering::Relaxed), self.index().end_phase());
        let executions = self.recorder.read(|ledger| ledger.phase.routes[self.route].executions);
        let kind = match *self.spec.evidence {
            _ if executions > 0 || !delivered => return Ok(None),
            Evidence::Output(_) if self.result_pattern.is_some() => "matching result",
            Evidence::Output(_) => "message on OUTPUT_QUEUE",
            Evidence::Http => "call to STUB_URL",
            Evidence::Log(_) => "matching line of the log",
            Evidence::Postgres(_) => "row of the query",
            Evidence::None => return Ok(None),
        };
        let none = format!("no {kind} carried a message's id");
        ensure!(
            anonymous == 0,
            "on route {}, {none} as plain text, though {} came",
            self.name(),
            grouped(anonymous)
        );
        let strays = self.recorder.read(Ledger::strays);
        let own =
            strays.iter().filter(|it| it.is_onward && self.lineage.route(it.message) == self.route);
        if let Some((exchange, key)) = own.filter_map(|it| exchange_of(&it.to)).next() {
            let is_expected = self.fanout.is_some() || self.spec.evidence.exchange().is_some();
            return Ok((!is_expected).then(|| {
                format!(
                    "Route {}: {none}. The worker publishes to an exchange; to take its results \
                     from there, set `evidence: {{ output: {{ exchange: {exchange:?}, key: {key:?} }} }}`.",
                    self.name()
                )
            }));
        }
        Ok(Some(format!(
            "Route {}: {none}. If the work shows elsewhere, choose other `evidence`; \
             `ackcheck init` lists the kinds.",
            self.name()
        )))
    }
}
