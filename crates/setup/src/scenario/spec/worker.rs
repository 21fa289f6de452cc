//! The user's own worker, the messages that it expects, and the evidence of its work.

use std::{path::PathBuf, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Count, Pick, Span};
use crate::scenario::{At, decode::Named};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Worker {
    /// Run by the shell, in the foreground. --worker replaces it.
    pub command: Option<String>,
    /// A service of a compose file, in place of a command.
    pub compose: Option<Service>,
    /// Where the command runs. Default the scenario's folder.
    pub folder: Option<PathBuf>,
    /// More variables. A value may hold those that ackcheck sets, such as {{BROKER_URL}}.
    pub env: Named<At<String>>,
    /// The broker's port for the worker's protocol, if that is not the port of the broker's URL.
    pub broker_port: Option<Count<65535>>,
    /// Services that the worker calls, each as host:port or a URL. The worker gets a variable of
    /// that name, with the address of a tap in it.
    pub dependencies: Named<At<String>>,
    /// With `true`, the tap offers TLS, and the worker's runtime is told to trust it.
    pub tls: Option<Tls>,
    /// What shows that a message's work was done. Default `output`.
    pub evidence: At<Evidence>,
    /// How the HTTP stub at STUB_URL answers.
    pub stub: Stub,
    /// Who makes the input and output queues. Default `harness`.
    pub declare: Declarer,
    /// Default `signalled`.
    pub restart: Restart,
    /// Whether work may be done again after a fault. Default `tolerated`, but under `gate` it is
    /// `forbidden` where the evidence is a database's rows.
    pub repeats: Option<Repeats>,
    /// The time between SIGTERM and SIGKILL. Default 10s.
    pub grace: Span,
    /// How long it may take to subscribe. Default 30s.
    pub ready_within: Span,
}

impl Default for Worker {
    fn default() -> Self {
        Self {
            command: None,
            broker_port: None,
            compose: None,
            folder: None,
            env: Named::default(),
            dependencies: Named::default(),
            tls: None,
            evidence: At::default(),
            stub: Stub::default(),
            declare: Declarer::Harness,
            restart: Restart::Signalled,
            repeats: None,
            grace: Span(Duration::from_secs(10)),
            ready_within: Span(Duration::from_secs(30)),
        }
    }
}

/// TLS between the worker and the tap.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tls {
    /// Default true.
    pub offered: bool,
    /// A PEM file that the worker already trusts, for the tap to show. Default one made for the run.
    pub certificate: Option<PathBuf>,
    /// The PEM file with that certificate's key.
    pub key: Option<PathBuf>,
}

impl Default for Tls {
    fn default() -> Self {
        Self { offered: true, certificate: None, key: None }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Service {
    pub service: String,
    /// Default what `docker compose` finds beside the scenario.
    #[serde(default)]
    pub file: PathBuf,
    /// The services or hosts that the run's broker stands in for. Default found from the file.
    #[serde(default)]
    pub broker: Vec<String>,
    /// What it needs is started anew. With `false` it joins the stack that is running. Default true.
    #[serde(default = "yes")]
    pub fresh: bool,
}

impl Service {
    /// The file that should exist, if none does. `file` may be a folder for compose to look in.
    pub fn missing_file(&self) -> Option<PathBuf> {
        let usual = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"];
        let choices = match self.file.is_dir() {
            true => usual.map(|name| self.file.join(name)).into(),
            false => vec![self.file.clone()],
        };
        choices.iter().all(|path| !path.exists()).then(|| choices[0].clone())
    }
}

fn yes() -> bool {
    true
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// A message on OUTPUT_QUEUE with the id in its body. A value fixes that queue's name.
    Output(Output),
    /// A call to STUB_URL that carries the id and is answered 2xx.
    Http,
    /// A line of the worker's output that carries the id and matches this regular expression.
    Log(String),
    /// A row that carries the id.
    Postgres(Postgres),
    /// Executions, settled and lost are unknown.
    None,
}

impl Default for Evidence {
    fn default() -> Self {
        Self::Output(Output::default())
    }
}

impl Evidence {
    /// The output queue's name, if the scenario fixes it.
    pub fn fixed_queue(&self) -> Option<&str> {
        match self {
            Self::Output(output) => output.queue.as_deref(),
            _ => None,
        }
    }

    /// The exchange that results are taken from, and the key that binds to it.
    pub fn exchange(&self) -> Option<(&str, &str)> {
        match self {
            Self::Output(Output { exchange: Some(exchange), key, .. }) => {
                Some((exchange, key.as_deref().unwrap_or("#")))
            }
            _ => None,
        }
    }

    /// What a result must match to count as work.
    pub fn result_pattern(&self) -> Option<&str> {
        match self {
            Self::Output(output) => output.matching.as_deref(),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Output {
    /// Fixes the queue's name.
    pub queue: Option<String>,
    /// A regular expression that a result's body must match to count as work. It may hold {{id}}.
    pub matching: Option<String>,
    /// Take results from this exchange, through a queue of the run's own.
    pub exchange: Option<String>,
    /// The routing key or pattern that they must have. Default #.
    pub key: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Postgres {
    /// Gives one row for each time that work was done. It runs read-only, many times.
    pub query: String,
    /// Without a password, which comes from PGPASSWORD. Default the variable DATABASE_URL.
    pub url: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Stub {
    /// Calls that are answered late.
    pub stall: Option<StubStall>,
    /// Calls that are answered with an error.
    pub fail: Option<StubFail>,
}

impl Stub {
    pub fn picks(&self) -> impl Iterator<Item = &At<Pick>> {
        let stalled = self.stall.iter().flat_map(|stall| &stall.messages);
        stalled.chain(self.fail.iter().flat_map(|fail| &fail.messages))
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StubStall {
    pub messages: Vec<At<Pick>>,
    /// Only this many first calls about a message. Default all.
    pub attempts: Option<Count<{ u32::MAX }>>,
    #[serde(rename = "for")]
    pub lasts: Span,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StubFail {
    pub messages: Vec<At<Pick>>,
    /// Only this many first calls about a message. Default all.
    pub attempts: Option<Count<{ u32::MAX }>>,
    /// From 400 to 599. Default 500.
    pub status: Option<At<u16>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Declarer {
    Harness,
    Worker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Restart {
    /// Only when a fault has signalled it.
    Signalled,
    /// Also when it exits by itself with an error.
    OnFailure,
    /// Also when it exits by itself, as a supervisor would.
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Repeats {
    /// Those that a fault accounts for.
    Tolerated,
    /// The worker must be idempotent.
    Forbidden,
}

/// A call that a framework's worker is to make.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Task {
    /// The name of the task or the actor.
    pub task: String,
    /// A JSON array, as text. Default '["{{uuid}}"]', or none beside `kwargs`.
    pub args: Option<At<String>>,
    /// A JSON object, as text.
    pub kwargs: Option<At<String>>,
}

/// A route's messages. Both parts may hold {{id}}, {{uuid}}, {{number}}, {{key}} and
/// {{children}}, and the body {{pad}}.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Message {
    /// Default JSON with an `id`.
    pub body: Option<At<String>>,
    /// A Celery task, in place of a body.
    pub celery: Option<Task>,
    /// A message to a Dramatiq actor, in place of a body.
    pub dramatiq: Option<Task>,
    pub headers: Named<At<String>>,
    /// Publish through this exchange, so that the queue's binding is under test too.
    pub via: Option<At<Via>>,
    /// What a JMS client receives. Default `text` for your own worker, and otherwise `bytes`.
    #[serde(rename = "type")]
    pub kind: Option<MessageKind>,
}

/// A JMS message's class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MessageKind {
    Text,
    Bytes,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Via {
    pub exchange: String,
    /// The routing key. Default none.
    #[serde(default)]
    pub key: String,
}
