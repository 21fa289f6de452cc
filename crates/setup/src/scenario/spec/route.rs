//! A route, and how its workers behave. The defaults are a correct worker.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Count, DEFAULT_HEARTBEAT, DEFAULT_WINDOW, MAX_WINDOW, Message, Pick, Share, Span, Worker,
};
use crate::{
    model::identity::MAX_MESSAGES,
    scenario::{At, decode::Named},
};

type Many = Count<{ MAX_MESSAGES as u32 }>;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    pub adapter: Adapter,
    /// Your own worker, in place of a synthetic one.
    pub worker: Option<At<Worker>>,
    /// The format of the messages that are published to this route.
    pub message: Option<At<Message>>,
    pub queue: Queue,
    /// The next route of a chain. Each message here owes one there, with the same id.
    pub feeds: Option<At<String>>,
    /// Workers, each with its own connection. Default 1.
    pub replicas: Count<1000>,
    /// Messages that one worker works on at once. Default 1.
    pub concurrency: Count<MAX_WINDOW>,
    /// The most unsettled deliveries that one worker is sent. Default 1000.
    pub window: Count<MAX_WINDOW>,
    /// Default 10s.
    pub heartbeat: Span,
    pub work: At<Work>,
    pub ack: At<Ack>,
    /// The first rule that matches a delivery makes its work fail.
    pub fail: Vec<At<FailRule>>,
    pub recover: Recover,
    /// Skip the work of a message that any worker has already executed.
    pub dedupe: bool,
    /// Work on the messages of one key in turn, whatever the concurrency.
    pub ordered: bool,
    pub breaker: Option<Breaker>,
}

impl Default for Route {
    fn default() -> Self {
        Self {
            adapter: Adapter::SyntheticSink,
            worker: None,
            message: None,
            queue: Queue::default(),
            feeds: None,
            replicas: Count(1),
            concurrency: Count(1),
            window: DEFAULT_WINDOW,
            heartbeat: DEFAULT_HEARTBEAT,
            work: At::default(),
            ack: At::default(),
            fail: Vec::new(),
            recover: Recover::default(),
            dedupe: false,
            ordered: false,
            breaker: None,
        }
    }
}

impl Route {
    pub fn fanout(&self) -> Option<&FanoutSpec> {
        match &self.adapter {
            Adapter::SyntheticFanout(fanout) => Some(fanout),
            Adapter::SyntheticSink => None,
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Adapter {
    /// Works on each message, and acks it.
    SyntheticSink,
    /// Publishes children for each message, and acks it.
    SyntheticFanout(FanoutSpec),
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FanoutSpec {
    /// The route that gets the children.
    pub to: At<String>,
    pub children: Many,
    #[serde(default)]
    pub emit: Emit,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Emit {
    /// Ack the parent first, and publish its children afterwards.
    pub after_ack: bool,
    /// With false, a write is taken for acceptance.
    pub confirm: bool,
    pub persistent: bool,
    /// How long children wait in the client before they are written.
    pub linger: Span,
}

impl Default for Emit {
    fn default() -> Self {
        Self { after_ack: false, confirm: true, persistent: true, linger: Span::default() }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Queue {
    /// One of the broker's own kinds, such as `quorum` or `classic`.
    pub kind: Option<At<String>>,
    /// The broker's own settings for it, such as `ack_wait`, in place of the committed ones.
    pub settings: Named<String>,
    /// A fixed name, in place of one that is the run's own. The queue must be empty and unused.
    pub name: Option<String>,
    /// Your own dead-letter queue, where the broker does not show it. It must be empty and unused.
    pub dead_letters: Option<String>,
    pub made_by: MadeBy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MadeBy {
    /// It exists before anything is published.
    #[default]
    Run,
    /// It does not exist until the route's workers start.
    Workers,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Work {
    pub takes: Span,
    /// The connection sends and reads nothing, heart-beats included, while work runs.
    pub blocks_io: bool,
    /// Messages that take longer.
    pub slow: Option<Slow>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Slow {
    pub messages: Vec<At<Pick>>,
    /// Only on this many first deliveries. Default all.
    pub attempts: Option<Many>,
    pub takes: Span,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Ack {
    pub when: AckWhen,
    /// An ack also covers every earlier delivery.
    pub cumulative: bool,
    /// The share of acks that the client throws away.
    pub discard: Share,
    /// Where a timer takes deliveries back, let it run out, and never say that work goes on.
    pub never_extend: bool,
    /// Acks wait in the client, and go out together.
    pub buffer: Option<AckBuffer>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AckWhen {
    /// Once the work is done.
    #[default]
    After,
    /// On receipt.
    Before,
    /// The broker takes sending for an ack.
    Auto,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AckBuffer {
    /// Flush when this many wait.
    pub count: Count<MAX_WINDOW>,
    /// Flush when the oldest has waited this long. Default never.
    pub wait: Option<Span>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FailRule {
    pub messages: Vec<At<Pick>>,
    /// Only on this many first deliveries. Default all.
    pub attempts: Option<Many>,
    pub then: Then,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Then {
    /// Ack it all the same.
    Ack,
    /// Give it back for another attempt, in whichever way really does that on this broker.
    Requeue,
    /// Send the protocol's own negative acknowledgement, whatever that does.
    Nack,
    /// Dead-letter it now.
    Reject,
    /// Keep it, unsettled.
    Hold,
    /// Keep it and take no more work, while the connection stays healthy.
    StopReading,
    /// Drop the connection and all work, and start again.
    Crash,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Recover {
    /// Subscribe again after a reconnect.
    pub resubscribe: bool,
    /// Keep the old connection's deliveries, and ack them on the new one.
    pub stale_acks: bool,
    /// Where only a claim frees a delivery, claim those of consumers that have gone.
    pub reclaim: bool,
    /// Give everything back and subscribe afresh, over and over.
    pub recycle: Option<Recycle>,
}

impl Default for Recover {
    fn default() -> Self {
        Self { resubscribe: true, stale_acks: false, reclaim: true, recycle: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Recycle {
    /// After starting work on this many messages.
    pub after: Many,
    /// And not before this many have been delivered, unless no more come.
    pub deliveries: Option<Many>,
    #[serde(default)]
    pub by: RecycleBy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RecycleBy {
    #[default]
    Unsubscribing,
    Reconnecting,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Breaker {
    /// Failures in a row that open it.
    pub failures: Many,
    /// How long the worker then starts no work.
    pub open_for: Span,
}
