//! A validated scenario, with every name resolved.

use std::{path::PathBuf, time::Duration};

use super::{
    At, Problem,
    spec::{Broker, Invariant, Producer, Route, Submit, Until, Worker},
};
use crate::{
    broker::Capabilities,
    model::{
        check::Check,
        event::{FaultInfo, Scope},
        gate::GatePhase,
        identity::RouteId,
        run::RunInfo,
    },
    tap::Rule,
};

#[derive(Debug)]
pub struct Plan {
    /// What the history records of the plan.
    pub info: RunInfo,
    pub broker: At<Broker>,
    pub producer: Producer,
    pub own_producer: Option<ProducerPlan>,
    pub routes: Vec<Route>,
    /// The actions of each numbered step.
    pub steps: Vec<Vec<Action>>,
    /// The size of a body, by batch.
    pub payloads: Vec<usize>,
    /// By phase.
    pub drains: Vec<DrainPlan>,
    pub invariants: Vec<Invariant>,
    /// The scenario's own.
    pub folder: PathBuf,
    pub gate: Option<GatePlan>,
    pub needs: Vec<At<Need>>,
    /// The scenario as YAML, with its parameters and fix applied.
    pub resolved: String,
    pub secrets: super::secret::Secrets,
}

#[derive(Clone, Debug)]
pub enum Action {
    Connect,
    OpenPhase,
    StartWorkers(Vec<RouteId>),
    Publish {
        batch: usize,
        pace: Option<Pace>,
    },
    /// Through the user's producer. The rest of the batch replaces what that does not promise.
    Submit {
        batch: usize,
        count: u32,
        pace: Option<Pace>,
    },
    PauseRoute {
        route: RouteId,
        paused: bool,
    },
    /// They land in turn. With triggers, the next action starts at once.
    Faults(Vec<FaultPlan>),
    ExpectOutages {
        phase: usize,
        at_least: u32,
        longest: Duration,
    },
    Wait(Trigger),
    Drain,
    Check(Check),
    /// One whole phase of the gate, from its workers' start to its checks.
    Gate {
        phase: GatePhase,
        batch: usize,
    },
    /// The same for the user's producer.
    ProducerGate {
        phase: GatePhase,
        batch: usize,
    },
}

/// The user's own producer.
#[derive(Clone, Debug)]
pub struct ProducerPlan {
    pub route: RouteId,
    /// It is run as a worker is.
    pub program: Worker,
    pub submit: Submit,
    /// It makes the route's queue.
    pub declares: bool,
}

/// The settings of the `gate` step.
#[derive(Clone, Copy, Debug)]
pub struct GatePlan {
    /// The route that is being broken.
    pub route: RouteId,
    /// The load of the phases that need one.
    pub messages: u32,
    pub pace: Pace,
    pub pause: Duration,
    pub slow: Duration,
    pub recovery: Duration,
    /// How many ordering keys the `rebalance` phase uses. With none, order is not checked.
    pub keys: u32,
}

/// `burst` messages are due together, once every `interval`.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub burst: u32,
    pub interval_seconds: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct DrainPlan {
    pub until: Until,
    pub stall: Duration,
    /// How long a `publish` of this phase waits for the broker. A short `stall` does not cut it.
    pub publish_stall: Duration,
}

#[derive(Clone, Debug)]
pub struct FaultPlan {
    pub info: FaultInfo,
    pub action: FaultAction,
    pub aim: Aim,
    pub trigger: Option<Trigger>,
    /// `None` lasts until the audit.
    pub lasts: Option<Duration>,
}

#[derive(Clone, Debug)]
pub enum FaultAction {
    Signal(Signal),
    Link(Rule),
    Pressure,
    Partition,
    /// At most this many messages.
    Duplicate(u32),
    DependencyError,
    KillChild,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Pause,
    Terminate,
    Kill,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    /// Every node, and for a fault on links every client.
    Broker,
    /// From 1.
    Node(usize),
    /// The node that leads this route's queue when the fault lands.
    Leader(RouteId),
    Clients(Scope),
}

#[derive(Clone, Copy, Debug)]
pub struct Trigger {
    pub condition: Condition,
    /// Microseconds for `Elapsed`, otherwise messages.
    pub threshold: u64,
    pub route: Option<RouteId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Elapsed,
    Published,
    Delivered,
    Executed,
    Acked,
    Unacked,
}

/// Something that not every broker offers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    Reject,
    CumulativeAck,
    AutoAck,
    ConsumerCancel,
    Exchanges,
    Pressure,
    QueueKind(String),
    QueueSetting(String),
    /// Control over at least this many of the broker's nodes.
    Nodes(usize),
}

/// What the chosen broker offers.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub blocks_producers: bool,
    pub capabilities: Capabilities,
    /// How many nodes faults may touch.
    pub nodes: usize,
}

impl Plan {
    /// Hides every secret that a run of this plan on `broker` could pass on.
    pub fn mask(&self, broker: &crate::broker::Endpoint) -> super::secret::Mask {
        let mut secrets = self.secrets.clone();
        secrets.learn_environment();
        broker.password.iter().for_each(|password| secrets.add(password));
        broker.admin_url.iter().for_each(|url| secrets.learn("", url.as_str()));
        secrets.mask()
    }

    /// An id for a run, which scopes its queues and messages.
    pub fn new_id() -> String {
        format!("{:010x}", fastrand::u64(..1 << 40))
    }

    pub fn faults(&self) -> impl Iterator<Item = &FaultPlan> {
        self.steps.iter().flatten().flat_map(|action| match action {
            Action::Faults(faults) => &faults[..],
            _ => &[],
        })
    }

    pub fn expects_outages(&self) -> bool {
        self.steps.iter().flatten().any(|action| matches!(action, Action::ExpectOutages { .. }))
    }

    /// Whether another run on the same broker would feel this one's faults.
    pub fn disturbs_broker(&self) -> bool {
        self.disturbance().is_some() || self.gate_signals().next().is_some()
    }

    /// Whether a fault sends the broker, or a node of it, one of these.
    pub fn signals_broker(&self, signals: &[Signal]) -> bool {
        let mut on_broker = self.faults().filter(|fault| !matches!(fault.aim, Aim::Clients(_)));
        on_broker
            .any(|it| matches!(it.action, FaultAction::Signal(sent) if signals.contains(&sent)))
            || self.gate_signals().any(|sent| signals.contains(&sent))
    }

    /// What the gate sends a broker that may be touched. It leaves any other alone.
    fn gate_signals(&self) -> impl Iterator<Item = Signal> {
        self.steps.iter().flatten().filter_map(|action| match action {
            Action::Gate { phase, .. } | Action::ProducerGate { phase, .. } => match phase {
                GatePhase::BrokerPause => Some(Signal::Pause),
                GatePhase::BrokerRestart => Some(Signal::Terminate),
                _ => None,
            },
            _ => None,
        })
    }

    fn disturbance(&self) -> Option<&At<Need>> {
        self.needs.iter().find(|need| matches!(need.value, Need::Nodes(_) | Need::Pressure))
    }

    /// Refuses a scenario that would disturb a broker which must be left alone.
    pub fn spares(&self, broker: &str) -> Result<(), Problem> {
        let why = "is yours, so it is never paused, killed or blocked unless --container names it";
        self.disturbance()
            .map_or(Ok(()), |need| Err(need.problem(format!("the broker {broker} {why}"))))
    }

    /// Refuses a scenario that needs what the broker lacks.
    pub fn fits(&self, broker: &str, offer: Offer) -> Result<(), Problem> {
        let Offer { capabilities, nodes, blocks_producers } = offer;
        self.needs.iter().try_for_each(|need| {
            let lack = match &need.value {
                Need::Reject if !capabilities.reject => {
                    "cannot dead-letter a message on request; use `then: requeue`".to_owned()
                }
                Need::CumulativeAck if !capabilities.cumulative_ack => {
                    "has no cumulative acks".to_owned()
                }
                Need::AutoAck if !capabilities.auto_ack => "has no automatic acks".to_owned(),
                Need::ConsumerCancel if !capabilities.consumer_cancel => {
                    "cannot cancel a consumer over this protocol; use `reset`".to_owned()
                }
                Need::Exchanges if !capabilities.exchanges => {
                    "has no exchanges over this protocol".to_owned()
                }
                Need::Pressure if !blocks_producers => {
                    "cannot be told to block producers".to_owned()
                }
                Need::QueueKind(kind) if !capabilities.queue_kinds.contains(&kind.as_str()) => {
                    match capabilities.queue_kinds {
                        [] => "has only one kind of queue".to_owned(),
                        kinds => {
                            format!("has no queue of kind `{kind}`; it has {}", kinds.join(", "))
                        }
                    }
                }
                Need::QueueSetting(name) if !capabilities.queue_settings.contains(&&**name) => {
                    match capabilities.queue_settings {
                        [] => "takes no `settings` for a queue".to_owned(),
                        known => {
                            format!("has no queue setting `{name}`; it has {}", known.join(", "))
                        }
                    }
                }
                Need::Nodes(needed) if *needed > nodes => {
                    format!("is not a cluster of {needed} or more nodes")
                }
                _ => return Ok(()),
            };
            Err(need.problem(format!("the broker {broker} {lack}")))
        })
    }
}
