//! The steps of a scenario.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Chaos, Count, Fault, Rate, Size, Span, Tally, When};
use crate::{
    model::{check::PolicyDemand, gate::GatePhase, identity::MAX_MESSAGES},
    scenario::{At, decode::Named},
};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// Logs in, and makes the run's queues.
    Connect,
    /// Reads the policy back from the broker, and checks it.
    Policy(PolicyDemand),
    /// Checks that the run's queues hold nothing.
    QueuesEmpty,
    /// Starts the workers of these routes, or of all, and waits until each has subscribed.
    StartWorkers(Vec<At<String>>),
    /// Publishes, and waits until the broker has accepted every message.
    Publish(Publish),
    /// The route's workers stay subscribed, and start no work.
    PauseRoute(At<String>),
    ResumeRoute(At<String>),
    Fault(Box<Fault>),
    /// Arms faults drawn from the seed.
    Chaos(Chaos),
    /// Until the drain ends, a connection that breaks is an outage of the broker, caused from outside.
    ExpectOutages(Outages),
    Wait(Wait),
    /// Waits for the work to end, audits the queues, and closes the phase.
    Drain(Drain),
    /// Judges the phase that the last drain closed.
    Check(Checks),
    /// Several steps under one number.
    Group(Group),
    /// Learns what your worker's handler does, and breaks it at every step.
    Gate(Gate),
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Outages {
    /// With fewer, the run is inconclusive. Default 1.
    pub at_least: Option<Tally>,
    /// A longer one ends the run. Default 5m.
    pub longest: Option<Span>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Gate {
    /// Phases to leave out. The verdict line names them.
    pub skip: Vec<At<GatePhase>>,
    /// Only this route's worker, or only the `producer`. Default each route that has a `worker`,
    /// if they are one chain, and then your producer.
    pub route: Option<At<String>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Publish {
    pub to: At<String>,
    pub count: Count<{ MAX_MESSAGES as u32 }>,
    /// The size of each body, children included. Default 256 bytes.
    pub payload: Option<Size>,
    /// Messages take this many ordering keys in turn.
    pub keys: Option<Count<1_000_000>>,
    /// Default as fast as the window allows.
    pub rate: Option<Rate>,
    pub waves: Option<Waves>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Waves {
    /// Messages published together.
    pub size: Count<{ MAX_MESSAGES as u32 }>,
    pub every: Span,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wait {
    #[serde(rename = "for")]
    pub lasts: Option<Span>,
    pub until: Option<At<When>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Drain {
    /// Names the phase.
    pub phase: Option<String>,
    /// End early, once any of these is reached.
    pub until: Until,
    /// How long without progress is a stall. Default 15s, plus the longest wait that the
    /// scenario itself sets.
    pub stall: Option<Span>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Until {
    pub deliveries: Option<Count<{ u32::MAX }>>,
    pub executions: Option<Count<{ u32::MAX }>>,
    /// Deliveries per planned message.
    pub deliveries_per_message: Option<Count<{ u32::MAX }>>,
}

/// Bounds by metric, `accounting: complete`, `counters: agree`, and the step's `name`.
#[derive(Debug, Deserialize)]
pub struct Checks(pub Named<At<String>>);

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub name: String,
    /// Names the phase that its steps are in.
    pub phase: Option<String>,
    pub steps: Vec<At<Step>>,
}
