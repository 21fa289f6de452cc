//! The gate's phases, and the steps of a handler that it breaks.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::identity::RouteId;

/// Stands for the user's producer where the gate names a route. No route may be called so.
pub const PRODUCER: &str = "producer";

macro_rules! phases {
    ($($phase:ident $name:literal: $title:literal,)*) => {
        /// One phase of the gate.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        pub enum GatePhase { $(#[serde(rename = $name)] $phase),* }

        impl GatePhase {
            /// In the order in which they run.
            pub const ALL: &[Self] = &[$(Self::$phase),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$phase => $name),* }
            }

            pub fn title(self) -> &'static str {
                match self { $(Self::$phase => $title),* }
            }
        }
    };
}

phases! {
    Clean "clean": "With no faults, all work is done once",
    Sigterm "sigterm": "SIGTERM at every point",
    Sigkill "sigkill": "SIGKILL at every point",
    Reset "reset": "A reset at every point",
    ChildKill "child-kill": "The process that holds the work dies",
    HandlerError "handler-error": "Each dependency fails once",
    Poison "poison": "One message always fails",
    SlowHandler "slow-handler": "One call is slow",
    Duplicate "duplicate": "A finished message comes again",
    HalfOpen "half-open": "The link dies in silence",
    ConsumerCancel "consumer-cancel": "The broker cancels the consumer",
    BrokerPause "broker-pause": "The broker freezes",
    BrokerRestart "broker-restart": "The broker restarts",
    Rebalance "rebalance": "A replica joins and leaves",
}

/// What a run's `gate` step set out to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GateInfo {
    pub route: RouteId,
    /// The routes down its chain that are broken in turn after it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub then: Vec<RouteId>,
    /// The phases that the scenario or `--only` left out.
    pub left_out: Vec<GatePhase>,
    /// They were left out by `--only`.
    pub only: bool,
}

impl GateInfo {
    pub fn routes(&self) -> impl Iterator<Item = RouteId> + Clone {
        [self.route].into_iter().chain(self.then.iter().copied())
    }
}

/// How a fault found its moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    /// By its trigger. It proves nothing unless it meets work.
    #[default]
    Triggered,
    /// The same, as an extra to faults that were placed exactly. Nothing is missing if it meets none.
    Extra,
    /// Where the gate put it, whatever was in flight.
    Placed,
    /// At this point of the handler's trace.
    Point(String),
    /// Someone else caused it: it is an outage.
    Outside,
}

/// One thing that a handler does with a message, as the harness sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub kind: StepKind,
    /// Such as `POST /charge` or `INSERT INTO orders`. It holds none of a message's values.
    pub label: String,
    /// How many steps of the same kind and label came before it.
    pub nth: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StepKind {
    /// To the stub.
    Call,
    /// A request to the dependency of this name, and its answer.
    Turn(String),
    Publish,
    /// Of a transaction on the broker.
    Commit,
    /// An ack, a nack or a reject.
    Settle,
    /// The line that is the route's evidence.
    Log,
}

impl Step {
    /// Whether both are the same thing done, at whatever turn.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.kind, &self.label) == (&other.kind, &other.label)
    }
}

impl fmt::Display for StepKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Call => "http",
            Self::Turn(name) => name,
            Self::Publish => "publish",
            Self::Commit => "commit",
            Self::Settle => "",
            Self::Log => "log line",
        })
    }
}
