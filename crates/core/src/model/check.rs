//! What a scenario can demand, and the three answers it can get.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::metric::Metric;

/// Ordered so that the worst of several is their maximum.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Inconclusive,
    Fail,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pass => "PASS",
            Self::Inconclusive => "INCONCLUSIVE",
            Self::Fail => "FAIL",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Bound(Bound),
    /// Every planned message reached a terminal state, intact.
    Accounting,
    /// The broker's counters agree with the ledger.
    Counters,
    Policy(PolicyDemand),
    /// The run's queues held nothing when the phase opened.
    QueuesEmpty,
}

impl Check {
    /// The key that names it in a scenario and in `report.json`.
    pub fn name(&self) -> &'static str {
        self.labels().0
    }

    pub fn title(&self) -> &'static str {
        self.labels().1
    }

    fn labels(&self) -> (&'static str, &'static str) {
        match self {
            Self::Bound(bound) => (bound.metric.name(), bound.metric.title()),
            Self::Accounting => ("accounting", "Accounting"),
            Self::Counters => ("counters", "Broker's counters"),
            Self::Policy(_) => ("policy", "Policy in force"),
            Self::QueuesEmpty => ("queues_empty", "Queues are empty"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bound {
    pub metric: Metric,
    pub comparison: Comparison,
    pub limit: Limit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    Below,
    AtMost,
    Exactly,
    AtLeast,
    Above,
}

impl Comparison {
    pub fn holds(self, measured: f64, limit: f64) -> bool {
        match self {
            Self::Below => measured < limit,
            Self::AtMost => measured <= limit,
            Self::Exactly => measured == limit,
            Self::AtLeast => measured >= limit,
            Self::Above => measured > limit,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    /// In the metric's own unit.
    Value(f64),
    /// The repeats that are excused, so that none is unexcused.
    InFlight,
    /// What follows from the acks that the scenario's own faults dropped.
    Dropped,
    /// The attempts, or the redelivery delay, read from the broker.
    Policy,
}

/// What the broker's policy must be. Where the run knows the broker's configuration file, the
/// policy in force must also match that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyDemand {
    /// Messages must survive a restart.
    pub persistent: bool,
    /// Attempts must be limited, and a message that uses them up must be kept.
    pub dead_letter: bool,
    /// The exact number of deliveries before dead-lettering.
    pub attempts: Option<u32>,
}

impl Default for PolicyDemand {
    fn default() -> Self {
        Self { persistent: true, dead_letter: true, attempts: None }
    }
}
