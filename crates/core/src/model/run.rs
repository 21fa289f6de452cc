//! What a run set out to do: the first line of its history, and all that judging needs of the plan.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{gate::GateInfo, identity::RouteId, policy::Policy, shard::Shard};

/// The version of the history and of `report.json`.
pub const FORMAT: u32 = 2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunInfo {
    pub format: u32,
    /// Scopes the run's queues and messages.
    pub id: String,
    pub scenario: String,
    pub description: String,
    /// RFC 3339.
    pub started_at: String,
    /// Repeats the run. It holds no password.
    pub command: String,
    pub version: String,
    /// Timings of a debug build are not representative.
    pub debug_build: bool,
    pub seed: u64,
    pub params: Vec<Param>,
    pub incident: Option<IncidentInfo>,
    pub routes: Vec<RouteInfo>,
    pub batches: Vec<Batch>,
    pub phases: Vec<PhaseInfo>,
    pub steps: Vec<StepInfo>,
    /// Assumed where the broker's own cannot be read.
    pub stated_redelivery_delay_ms: u64,
    #[serde(default)]
    pub gate: Option<GateInfo>,
    /// The route whose messages are submitted to the user's own producer.
    #[serde(default)]
    pub producer: Option<RouteId>,
    /// Present if this run has only a shard's part of each of the `batches`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Param {
    pub name: String,
    pub value: String,
    pub source: ParamSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ParamSource {
    File,
    Fix,
    Environment,
    Set,
    Sweep,
}

impl ParamSource {
    /// Where an override came from; `None` for the scenario's own value.
    pub fn origin(self) -> Option<&'static str> {
        match self {
            Self::File => None,
            Self::Fix => Some("--fixed"),
            Self::Environment => Some("the environment"),
            Self::Set => Some("--set"),
            Self::Sweep => Some("--sweep"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IncidentInfo {
    pub symptom: String,
    /// The checks that fail without the fix.
    pub fails: Vec<String>,
    pub fix: String,
    /// Whether this run had the fix applied.
    pub fixed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RouteInfo {
    pub name: String,
    pub queue: String,
    pub fanout: Option<Fanout>,
    pub replicas: u32,
    /// Unknown for a user's worker.
    pub concurrency: Option<u32>,
    /// Whether executions can be seen.
    pub evidence: bool,
    /// Its work must not be repeated, whatever the excuse.
    #[serde(default)]
    pub forbids_repeats: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Fanout {
    pub to: RouteId,
    pub children: u32,
}

/// The messages of one `publish` step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Batch {
    pub phase: usize,
    pub route: RouteId,
    pub count: u32,
    /// How many ordering keys the messages cycle through; 0 for none.
    pub keys: u32,
    /// `count` is only the most: the step publishes as many as it turns out to need, in order.
    #[serde(default)]
    pub on_demand: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PhaseInfo {
    pub name: String,
    /// Whether a check bounds lost messages. If none does, the drain fails on any.
    pub bounds_lost: bool,
    /// The same for abandoned messages.
    pub bounds_abandoned: bool,
    /// No check speaks of dead letters, so the drain fails on any.
    #[serde(default)]
    pub forbids_dead_letters: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StepInfo {
    pub id: String,
    pub name: String,
}

/// The broker that a run met.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BrokerInfo {
    /// A shipped broker's name; `None` for the user's own.
    pub name: Option<String>,
    /// `docker` or `local`; `None` when the run did not provide the broker.
    pub runtime: Option<String>,
    /// Why the local runtime was chosen.
    pub runtime_reason: Option<String>,
    /// Without its password.
    pub url: String,
    pub product: String,
    pub protocol: String,
    /// Whether acks have a reply.
    #[serde(default)]
    pub ack_receipts: bool,
    /// Whether the reply to an ack waits for the journal.
    pub durable_acks: bool,
    /// How long after an ack was applied a crash of the broker can still undo it.
    pub ack_lag_ms: u64,
    /// What the broker's configuration file says, where the run knows the file.
    pub committed: Option<Policy>,
}

impl RunInfo {
    /// How many messages one message on this route stands for, itself and its descendants.
    pub fn family_size(&self, route: RouteId) -> u64 {
        let next = |route: &RouteId| Some(self.routes.get(*route)?.fanout?.to);
        let chain = std::iter::successors(Some(route), next).take(self.routes.len());
        let widths = chain.filter_map(|route| Some(self.routes.get(route)?.fanout?.children));
        let sizes = widths.scan(1u64, |size, width| {
            *size = size.saturating_mul(width.into());
            Some(*size)
        });
        sizes.fold(1, u64::saturating_add)
    }
}
