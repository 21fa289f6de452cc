//! Faults and their triggers.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Amount, Count, Size, Span};
use crate::{
    model::link::{Direction, FrameKind},
    scenario::At,
};

/// One kind of fault, whose value is its target: `broker`, `broker#2`, `leader of ROUTE`,
/// `producer`, `workers`, `ROUTE` or `ROUTE#2`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Fault {
    /// Freezes the target.
    pub pause: Option<At<String>>,
    /// SIGTERM; the target is started again after `for`.
    pub terminate: Option<At<String>>,
    /// SIGKILL; the target is started again after `for`.
    pub kill: Option<At<String>>,
    /// Stops the target gracefully and starts it at once.
    pub restart: Option<At<String>>,
    /// Resets the target's connections.
    pub reset: Option<At<String>>,
    /// Nothing gets through, and nothing closes.
    pub black_hole: Option<At<String>>,
    /// The broker sees the connection close; the client sees silence.
    pub half_open: Option<At<String>>,
    /// Delays bytes, or only `frames`, `by` a duration.
    pub delay: Option<At<String>>,
    /// Limits the link to a `rate`.
    pub bandwidth: Option<At<String>>,
    /// Drops `frames` while heart-beats flow.
    pub drop: Option<At<String>>,
    /// The broker blocks producers, or refuses what they publish.
    pub pressure: Option<At<String>>,
    /// Cuts a cluster node off from its peers.
    pub partition: Option<At<String>>,
    /// The broker takes the workers' subscriptions away, and leaves their connections open.
    pub cancel: Option<At<String>>,
    /// Publishes `limit` finished messages of a route again, as a producer's retry would.
    pub duplicate: Option<At<String>>,
    /// What the workers' handlers depend on fails.
    pub dependency_error: Option<At<String>>,
    /// Kills the process that does a worker's work, while the worker lives on.
    pub kill_child: Option<At<String>>,

    /// Arms the fault and lets the next step start. Without it, the fault lands now.
    pub when: Option<At<When>>,
    /// How long it lasts. Default until the audit.
    #[serde(rename = "for")]
    pub lasts: Option<Span>,
    /// How many times it lands, at each multiple of its trigger.
    pub repeat: Option<Count<100>>,
    pub direction: Option<Direction>,
    pub by: Option<Span>,
    /// Bytes per second.
    pub rate: Option<Size>,
    pub frames: Option<FrameKind>,
    /// Only every so many frames.
    pub every: Option<Count<{ u32::MAX }>>,
    /// At most this many frames, or messages to `duplicate`.
    pub limit: Option<Count<{ u32::MAX }>>,
}

/// One condition. Shares are of the messages planned for the phase.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct When {
    /// Since the step.
    pub elapsed: Option<Span>,
    pub published: Option<Amount>,
    pub delivered: Option<Amount>,
    pub executed: Option<Amount>,
    pub acked: Option<Amount>,
    /// Delivered and not yet acked, at one moment.
    pub unacked: Option<Amount>,
    /// Count only this route's messages.
    pub route: Option<At<String>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Chaos {
    /// How many. Each breaks a connection at most once, so keep it under the policy's attempts.
    pub faults: Count<50>,
}
