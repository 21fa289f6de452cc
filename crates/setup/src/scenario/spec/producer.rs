//! What publishes a scenario's messages: ackcheck itself, or the user's own service.

use std::{path::PathBuf, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Count, DEFAULT_HEARTBEAT, DEFAULT_WINDOW, MAX_WINDOW, Restart, Span, Worker};
use crate::scenario::{At, decode::Named};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Producer {
    /// The most publishes awaiting the broker's answer. Default 1000.
    pub window: Count<MAX_WINDOW>,
    /// With false, a write is taken for acceptance and never repeated.
    pub confirm: bool,
    pub persistent: bool,
    /// Default 10s.
    pub heartbeat: Span,
    /// Reconnect and republish when the broker has answered nothing for this long. Default never.
    pub confirm_timeout: Option<Span>,

    /// Your own producer, in place of ackcheck's. Run by the shell, in the foreground. {{PORT}} is
    /// a free port, which is also in the variable PORT.
    pub command: Option<String>,
    /// How your producer is given a message. A 2xx answer is its promise that it will arrive.
    pub submit: Option<At<Submit>>,
    /// The route that it publishes to. Default the one that no other route feeds.
    pub route: Option<At<String>>,
    /// Where the command runs. Default the scenario's folder.
    pub folder: Option<PathBuf>,
    /// More variables. A value may hold {{PORT}}, and those that a worker gets.
    pub env: Named<At<String>>,
    /// Services that it calls, as for a worker.
    pub dependencies: Named<At<String>>,
    /// Who makes the route's queue. Default `harness`, unless the route's worker does.
    pub declare: QueueMaker,
    /// Default `signalled`.
    pub restart: Restart,
    /// The time between SIGTERM and SIGKILL. Default 10s.
    pub grace: Span,
    /// How long it may take to listen. Default 30s.
    pub ready_within: Span,
}

impl Default for Producer {
    fn default() -> Self {
        let Worker { restart, grace, ready_within, .. } = Worker::default();
        Self {
            window: DEFAULT_WINDOW,
            confirm: true,
            persistent: true,
            heartbeat: DEFAULT_HEARTBEAT,
            confirm_timeout: None,
            command: None,
            submit: None,
            route: None,
            folder: None,
            env: Named::default(),
            dependencies: Named::default(),
            declare: QueueMaker::Harness,
            restart,
            grace,
            ready_within,
        }
    }
}

/// An HTTP request, with the route's `message` as its body and headers.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Submit {
    /// An http:// URL. It may hold {{PORT}}, {{id}}, {{uuid}} and {{number}}.
    pub post: At<String>,
    /// The most requests awaiting their answer. Default 8.
    #[serde(default = "default_concurrency")]
    pub concurrency: Count<256>,
    /// After this long with no answer, a submission is unknown. Default 10s.
    #[serde(default = "default_timeout")]
    pub timeout: Span,
}

fn default_concurrency() -> Count<256> {
    Count(8)
}

fn default_timeout() -> Span {
    Span(Duration::from_secs(10))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum QueueMaker {
    Harness,
    Producer,
}
