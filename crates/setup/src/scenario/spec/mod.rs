//! A scenario as it is written. The doc comments here are the schema's descriptions.

mod fault;
mod fault_kind;
mod producer;
mod route;
mod step;
mod worker;

use std::{path::PathBuf, time::Duration};

pub use fault::{Chaos, Fault, When};
pub use fault_kind::FaultKind;
pub use producer::{Producer, QueueMaker, Submit};
pub use route::{
    Ack, AckWhen, Adapter, Breaker, Emit, FailRule, FanoutSpec, MadeBy, Recover, Recycle,
    RecycleBy, Route, Then, Work,
};
use schemars::JsonSchema;
use serde::{Deserialize, de::IgnoredAny};
pub use step::{Checks, Drain, Gate, Group, Outages, Publish, Step, Until, Wait};
pub use worker::{
    Declarer, Evidence, Message, MessageKind, Output, Postgres, Repeats, Restart, Service, Task,
    Tls, Via, Worker,
};

pub use super::scalar::{Amount, Count, Pick, Rate, Share, Size, Span, Tally};
use super::{At, decode::Named};

pub const MAX_WINDOW: u32 = 65_535;
const DEFAULT_WINDOW: Count<MAX_WINDOW> = Count(1000);
const DEFAULT_HEARTBEAT: Span = Span(Duration::from_secs(10));

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    /// Steps are numbered NAME.1, NAME.2, ...
    pub name: At<String>,
    pub description: Option<String>,
    /// The broker to use when the command line names none.
    #[serde(default)]
    pub broker: At<Broker>,
    /// Values for `${NAME}`, overridden by the environment and then by --set.
    #[serde(default)]
    pub params: Named<String>,
    pub incident: Option<Incident>,
    #[serde(default)]
    pub producer: At<Producer>,
    /// The redelivery delay to assume where the broker's own cannot be read. Default 1s.
    pub redelivery_delay: Option<Span>,
    /// Each route is a queue and the workers that consume it.
    pub routes: At<Named<Route>>,
    /// What must be true after each phase's audit. {{settled}} counts the run's messages so far.
    #[serde(default)]
    pub invariants: Vec<At<Invariant>>,
    pub steps: At<Vec<At<Step>>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Invariant {
    /// A query that gives one boolean. It runs read-only, where the postgres evidence is read.
    Postgres(At<String>),
    /// Run by the shell in the scenario's folder. It holds if it exits 0.
    Command(At<String>),
}

impl Invariant {
    pub fn text(&self) -> &At<String> {
        let (Self::Postgres(text) | Self::Command(text)) = self;
        text
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Broker {
    /// A shipped broker.
    pub name: Option<String>,
    /// Your own configuration file for that broker, in place of the committed one.
    pub config: Option<PathBuf>,
    /// Lines to add at the end of its configuration file.
    pub settings: Vec<String>,
    /// A service of your own compose file, in place of a shipped broker.
    pub compose: Option<Compose>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Compose {
    pub file: PathBuf,
    pub service: String,
    /// Where the service is published. The login may come from the environment.
    pub url: String,
    /// Its HTTP management API.
    pub admin_url: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Incident {
    /// What an operator would see.
    pub symptom: String,
    /// The checks that fail without the fix.
    pub fails: Vec<At<String>>,
    pub fix: Fix,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fix {
    pub description: String,
    /// Laid over the scenario by --fixed: keys merge, a null removes one, anything else replaces.
    #[schemars(with = "serde_json::Value")]
    pub change: IgnoredAny,
}
