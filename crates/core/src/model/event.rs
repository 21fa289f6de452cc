//! Everything that can happen in a run. The history is a list of these.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    check::{Check, Verdict},
    envelope::Stamp,
    forward::{Forward, ForwardId, Terms, Trail},
    gate::Placement,
    identity::{MessageId, RouteId},
    invariant::InvariantReading,
    policy::{Counters, Policy},
    run::BrokerInfo,
};

/// Connections are numbered from 0 in the order of their `Connected` events.
pub type LinkId = u32;
/// Consumers are numbered from 0 in the order of their `Subscribed` events.
pub type ConsumerId = u32;
/// The processes of users' workers are numbered from 0 in the order of their `Started` events.
pub type ProcessId = u32;
/// Tells a handler's effects apart: a hash of a call's method and path, or of a destination.
pub type EffectId = u32;
/// Faults are numbered from 0 in the order of their `FaultArmed` events.
pub type FaultId = usize;

/// An event and its time, in microseconds since the run began.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record(pub u64, pub Event);

/// Events about single messages are tuples, because there are millions of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// A copy was handed to a connection, this many microseconds later than intended.
    Published(Sending, u64),
    Accepted(Sending),
    /// The publisher took the write for acceptance, without asking the broker.
    Assumed(Sending),
    Refused(Sending, Box<str>),
    /// The connection ended before the broker answered.
    Unknown(Sending),
    /// The transaction that it was published in did not commit.
    RolledBack(Sending),
    /// A user's program published the copy on other terms than the usual.
    SentWith(Sending, Terms),
    Forwarded(Box<Forward>),
    /// The message is the one that was forwarded.
    Followed(MessageId, ForwardId, Trail),

    /// The message was given to a user's producer, this many microseconds later than intended.
    Submitted(MessageId, u64),
    /// The producer answered 2xx, so the message must arrive.
    Promised(MessageId),
    /// The producer did this instead, so the message may arrive or not.
    Unpromised(MessageId, Box<str>),
    /// The producer published a submission here, and not straight to its route, for the first time
    /// in the phase.
    ProducerSentTo(String),
    /// The broker had no queue for one of the producer's copies of it.
    Unroutable(MessageId),
    /// The producer promised nothing for too long.
    ProducerStalled,

    Delivered(Delivery),
    /// The body of this delivery is not the one published.
    Corrupt(Delivery),
    /// A synthetic worker did the work of this delivery.
    Executed(Delivery),
    /// A result, call, log line or row named the message, and came from this process if that is
    /// known. The ledger decides which delivery it belongs to, if any.
    Evidence(MessageId, EffectId, Option<ProcessId>),
    /// A publish that names the message, and is no copy of one, was left unanswered, refused or
    /// rolled back on this connection.
    ResultInDoubt(MessageId, LinkId),
    /// The work was attempted and did not complete.
    Failed(Delivery),
    /// The worker recognised a repeat and did no work.
    Skipped(Delivery),
    /// An ack went out on the connection that delivered the copy.
    Acked(Delivery),
    /// The ack that follows was not its own, but a later delivery's cumulative one.
    AckImplied(Delivery),
    /// The worker issued an ack that its client library threw away.
    AckDiscarded(Delivery),
    /// The worker sent an ack on another connection than the one that delivered the copy.
    AckStale(Delivery),
    AckReceipted(Delivery),
    AckRefused(Delivery, Box<str>),
    /// The worker gave the copy back, to be delivered again.
    Returned(Delivery),
    /// The worker asked for the copy to be dead-lettered.
    Rejected(Delivery),
    /// The same, by its client library, which knew the copy for one that it had handled.
    Suppressed(Delivery),
    /// The worker gave up on it, and published it to a queue of its own. Only saved runs have this.
    SetAside(Delivery),
    /// The broker took the copy from a consumer that still wanted it.
    Released(Delivery, Release),
    /// The worker said that it is still at work, which starts the ack timer again.
    Extended(Delivery),
    /// The worker asked for this many milliseconds to pass before the copy comes again.
    Deferred(Delivery, u64),
    /// A message that is not this run's turned up on a route. It is never acked.
    Foreign {
        route: RouteId,
    },

    /// A process of a user's worker began. The client's later connections are that process's.
    Started {
        client: Client,
    },
    /// Docker is starting or removing a worker's container. That time is not the worker's.
    EngineBusy,
    /// It has finished what the `EngineBusy` of this many microseconds ago began.
    EngineDone(u64),
    Connected {
        client: Client,
    },
    ConnectFailed {
        client: Client,
        reason: String,
    },
    Disconnected {
        link: LinkId,
        end: LinkEnd,
    },
    Subscribed {
        link: LinkId,
        route: RouteId,
        window: Option<u32>,
        #[serde(default, skip_serializing_if = "Lease::is_connection")]
        lease: Lease,
    },
    /// It gets no more deliveries, and still holds those that it has.
    Cancelled {
        consumer: ConsumerId,
    },
    /// It acked something that it did not hold, and the broker took back all that it did. The
    /// client is not told, so it works those too, and their acks stray in turn.
    StrayAck {
        consumer: ConsumerId,
    },
    /// It has ended, and its connection lives on.
    Unsubscribed {
        consumer: ConsumerId,
    },
    /// A consumer whose lease outlived its connection carries on over another.
    Resumed {
        consumer: ConsumerId,
        link: LinkId,
    },
    /// The partitions that a group's member has from now on.
    Assigned {
        consumer: ConsumerId,
        partitions: Box<[u32]>,
    },
    /// It asked for the deliveries that other consumers have held for this long.
    ClaimTried {
        consumer: ConsumerId,
        min_idle_ms: u64,
    },
    /// A user's worker subscribed to a queue that is not its input, or that subscription ended.
    /// The number is unique within the connection.
    SideSubscription {
        link: LinkId,
        number: u64,
        queue: Option<String>,
    },
    /// The broker said that it has stopped taking publishes.
    Blocked {
        link: LinkId,
        reason: String,
    },
    Unblocked {
        link: LinkId,
    },
    WorkersStarted {
        route: RouteId,
    },
    RoutePaused {
        route: RouteId,
        paused: bool,
    },
    Breaker {
        client: Client,
        open: bool,
    },

    FaultArmed(Box<FaultInfo>),
    /// Recorded before the fault is applied, so that it precedes its effects.
    FaultStarted {
        fault: FaultId,
    },
    /// The fault has taken effect, and held work carries on into it.
    FaultLanded {
        fault: FaultId,
    },
    /// It is undone. `hits` counts the frames or connections it affected, where that is known.
    FaultEnded {
        fault: FaultId,
        hits: Option<u64>,
    },

    /// Until the drain ends, a break that nothing explains begins an outage. That is numbered as a
    /// fault that was armed then, and a `FaultEnded` ends it.
    OutagesExpected {
        at_least: u32,
    },

    /// These messages, from the first to before the last, were the ones in this fault's way.
    FaultTried {
        fault: FaultId,
        first: MessageId,
        end: MessageId,
    },
    /// What the gate saw a handler do with one message, or after one of its steps had failed.
    Traced {
        steps: Vec<String>,
        after_failure_of: Option<String>,
        /// Given where the gate breaks several routes.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        route: Option<String>,
    },

    BrokerReady(Box<BrokerInfo>),
    PolicyRead {
        route: RouteId,
        policy: Box<Policy>,
    },
    Counted {
        route: RouteId,
        moment: Moment,
        counters: Box<Counters>,
    },
    PhaseOpened,
    /// The phase cannot be run on this worker or broker, for this reason. It stands for the audit.
    PhaseSkipped(String),
    DrainEnded(DrainEnd),
    /// The audit read this copy from a route's queue.
    Found(MessageId, u32),
    /// The audit read this copy from a dead-letter queue, with the broker's headers on why.
    FoundDead(MessageId, u32, Box<[(String, String)]>),
    /// The audit found the message's retry still waiting, or could not look where it went. The
    /// text follows the message's name.
    Parked(MessageId, String),
    PhaseClosed(Box<AuditEnd>),

    /// Steps are numbered from 0 in the order of these events.
    StepStarted,
    /// What an action saw for itself.
    Observed {
        verdict: Verdict,
        text: String,
    },
    Checked(Box<Check>),
    InvariantRead(Box<InvariantReading>),
    StepEnded,
    /// The last event of every whole history.
    Ended(RunEnd),
}

impl Event {
    pub fn sending(&self) -> Option<Sending> {
        use Event::*;
        match self {
            Published(it, _)
            | Accepted(it)
            | Assumed(it)
            | Refused(it, _)
            | Unknown(it)
            | SentWith(it, _)
            | RolledBack(it) => Some(*it),
            _ => None,
        }
    }

    pub fn delivery(&self) -> Option<Delivery> {
        use Event::*;
        match self {
            Delivered(it)
            | Corrupt(it)
            | Executed(it)
            | Failed(it)
            | Skipped(it)
            | Acked(it)
            | AckImplied(it)
            | AckDiscarded(it)
            | AckStale(it)
            | AckReceipted(it)
            | AckRefused(it, _)
            | Returned(it)
            | Released(it, _)
            | Extended(it)
            | Deferred(it, _)
            | SetAside(it)
            | Suppressed(it)
            | Rejected(it) => Some(*it),
            _ => None,
        }
    }

    /// The message that it is about, if it is about one.
    pub fn message(&self) -> Option<MessageId> {
        match *self {
            Self::Evidence(message, ..)
            | Self::ResultInDoubt(message, _)
            | Self::Followed(message, ..)
            | Self::Parked(message, _) => Some(message),
            Self::Forwarded(ref forward) => Some(forward.message),
            Self::Submitted(message, _)
            | Self::Promised(message)
            | Self::Unroutable(message)
            | Self::Unpromised(message, _) => Some(message),
            _ => self.stamp().map(|stamp| stamp.message),
        }
    }

    /// The copy that it is about, if it is about one.
    pub fn stamp(&self) -> Option<Stamp> {
        match *self {
            Self::Found(message, copy) | Self::FoundDead(message, copy, _) => {
                Some(Stamp { message, copy })
            }
            _ => self.delivery().map(|it| it.stamp).or_else(|| Some(self.sending()?.stamp)),
        }
    }
}

/// A copy on its way to the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[u32; 3]", into = "[u32; 3]")]
pub struct Sending {
    pub stamp: Stamp,
    pub link: LinkId,
}

/// A copy in a worker's hands, and the consumer that it was delivered to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[u32; 3]", into = "[u32; 3]")]
pub struct Delivery {
    pub stamp: Stamp,
    pub consumer: ConsumerId,
}

macro_rules! stored_as_triple {
    ($name:ident, $third:ident) => {
        impl From<[u32; 3]> for $name {
            fn from([message, copy, $third]: [u32; 3]) -> Self {
                Self { stamp: Stamp { message, copy }, $third }
            }
        }

        impl From<$name> for [u32; 3] {
            fn from(value: $name) -> Self {
                [value.stamp.message, value.stamp.copy, value.$third]
            }
        }
    };
}
stored_as_triple!(Sending, link);
stored_as_triple!(Delivery, consumer);

/// For how long a consumer holds a delivery that it does not settle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lease {
    /// Until it unsubscribes, or its connection ends.
    #[default]
    Connection,
    /// For this many milliseconds, connected or not.
    Timer(u64),
    /// Until another consumer claims it.
    Claim,
    /// Until its group rebalances, which is this many milliseconds after it falls silent.
    Group(u64),
}

impl Lease {
    pub fn is_connection(&self) -> bool {
        *self == Self::Connection
    }

    pub fn is_group(&self) -> bool {
        matches!(self, Self::Group(_))
    }
}

/// Why the broker took a delivery from its consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Release {
    Timer,
    Claim,
    Rebalance,
    /// The consumer went back in the log, and fetched it again.
    Refetch,
}

/// Who holds a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Client {
    Producer,
    /// Replicas are numbered from 1.
    Worker {
        route: RouteId,
        replica: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkEnd {
    /// The client said goodbye and the broker answered.
    Closed,
    Broken(String),
    /// The scenario told the worker to crash.
    Crashed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultInfo {
    /// Such as "pause broker for 3s".
    pub description: String,
    pub scope: Scope,
    pub impact: Impact,
    /// It ends by itself, so the stall clock stops for it. Others last until the audit.
    pub timed: bool,
    /// Its target gets no chance to save anything.
    #[serde(default)]
    pub kills: bool,
    /// It ends a process of the broker, and with it whatever that had yet to store.
    pub stops_broker: bool,
    /// A client learns of it only when its heart-beat runs out.
    #[serde(default)]
    pub is_silent: bool,
    #[serde(default)]
    pub placement: Placement,
}

/// Whose work a fault can hit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Every client, and the stored backlog.
    Broker,
    Producer,
    Workers,
    Route(RouteId),
    Replica(RouteId, u32),
}

impl Scope {
    pub fn covers(self, client: Client) -> bool {
        match (self, client) {
            (Self::Broker, _) | (Self::Producer, Client::Producer) => true,
            (Self::Workers, Client::Worker { .. }) => true,
            (Self::Route(aim), Client::Worker { route, .. }) => aim == route,
            (Self::Replica(aim, one), Client::Worker { route, replica }) => {
                (aim, one) == (route, replica)
            }
            _ => false,
        }
    }
}

/// What a fault does to connections, which decides what it can excuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Impact {
    /// Ends every connection that is open when it lands.
    Severs,
    /// Ends a connection only if a heart-beat runs out.
    MaySever,
    /// Moves a queue between nodes: deliveries can be taken back from a connection that lives on.
    Failover,
    /// Throws acks away on a healthy connection.
    DropsAcks,
    /// Publishes finished messages again.
    Duplicates,
    /// Leaves connections and acks alone.
    Benign,
}

/// When the broker's counters were read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Moment {
    /// Before the phase published anything.
    Before,
    /// Once the workers had stopped and the broker had released their messages.
    Released,
    /// After the audit had emptied the queue.
    Audited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DrainEnd {
    Complete,
    Stalled,
    /// Its `until` was met.
    Until,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AuditEnd {
    /// Why the audit cannot vouch for the queues; `None` when it can.
    pub unfinished: Option<String>,
    /// Whether every route's dead letters were read.
    pub read_dead_letters: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunEnd {
    Completed,
    Interrupted,
    /// The environment failed, for this reason.
    Aborted(String),
}
