//! The causes that can be told apart: what each accounts for, and what to do about it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::harm::Harm::{self, *};

/// One reason for a failure, and what in the history shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    pub kind: Kind,
    pub phase: String,
    /// `null` if it is about no one route.
    pub route: Option<String>,
    /// The failed steps that it accounts for.
    pub steps: Vec<String>,
    /// The messages, acks or deliveries that it touched, by which it is ranked.
    pub count: u64,
    pub summary: String,
    pub evidence: Vec<String>,
    pub advice: String,
    /// A few of the messages that show it, by name.
    pub messages: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Defect,
    /// Something else usually lies behind it.
    Consequence,
    /// True of many healthy runs too.
    Background,
}

macro_rules! kinds {
    ($($kind:ident: $standing:ident, [$($harm:ident),*], $advice:literal;)*) => {
        #[derive(
            Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
        )]
        #[serde(rename_all = "snake_case")]
        pub enum Kind { $($kind),* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            fn profile(self) -> (Standing, &'static [Harm], &'static str) {
                match self { $(Self::$kind => (Standing::$standing, &[$($harm),*], $advice)),* }
            }
        }
    };
}

kinds! {
    NeverSubscribed: Defect, [Abandoned, Absence, Stall],
        "Check that the route's workers start, can log in, and subscribe to the route's queue.";
    NotResubscribed: Defect, [Abandoned, Absence, Stall],
        "Subscribe on every new connection, not only on the first.";
    WorkerGone: Defect, [Abandoned, Absence, Stall],
        "Make the worker reconnect, or have it restarted. Its log may say why it stayed away.";
    DeadLinkUnnoticed: Defect, [Abandoned, Absence, Stall],
        "Turn heart-beats on, reconnect when they stop, and wait for no reply without a timeout.";
    NeverClaimed: Defect, [Abandoned, Stall],
        "Have every worker claim idle entries every few seconds, as XAUTOCLAIM does. Reading its own pending entries is not enough once its name changes.";
    WindowStarved: Defect, [Abandoned, LostAcks, Stall, Slowness],
        "Find where the acks go missing. A larger window only postpones the stall.";
    AcksWithheld: Defect, [Abandoned, Stall],
        "Settle every delivery, failed ones too, and flush buffered acks on a timer.";
    RepeatUnsettled: Defect, [Abandoned, Stall],
        "A handler that recognises a repeat must skip the work, and still ack the message.";
    WorkerStuck: Defect, [Abandoned, Stall],
        "Look for a hang in the worker. If the work is really this slow, give the drain a longer `stall`.";
    BreakerOpen: Defect, [Abandoned, Stall, Slowness],
        "Mend the failures that open the breaker, or keep it open for less time.";
    RoutePaused: Defect, [Abandoned, Stall, Slowness],
        "Resume the route, or allow for the pause in the bounds.";
    BackingOff: Defect, [Abandoned, Stall],
        "Let the drain outlast the redelivery delay, or shorten the delay.";
    ProducersBlocked: Defect, [Unpublished, Stall, Slowness],
        "Look at the broker's memory and disk alarms, and at the queue's limits.";
    ProducerStuck: Defect, [Refusals],
        "Reconnect, and open a new channel, when the connection ends; or exit, under `restart: always`.";
    WorkersSaturated: Background, [Abandoned, Slowness],
        "Add replicas or concurrency, make the work faster, or publish more slowly.";
    Volume: Background, [Abandoned, Slowness],
        "Allow more time or publish less. If the workers had room, the broker or the link sets the pace.";

    AcksDiscarded: Defect, [LostAcks, Abandoned, Repeats, Dead],
        "Look at the client library's ack path, and check the result of every ack.";
    StaleAcks: Defect, [LostAcks, Abandoned, Repeats, Dead],
        "Drop the deliveries of a connection when it ends: the broker will send them again.";
    AcksNotApplied: Defect, [LostAcks, Abandoned, Repeats, Dead],
        "Look between the worker and the broker's journal: a proxy, the ack mode, the ids in the acks.";
    HeartbeatMissed: Defect, [LostAcks, Abandoned, Repeats, Dead, Stall],
        "Do the work off the connection's thread, or make the heart-beat longer than the longest job.";
    AckTimerRanOut: Defect, [Repeats, LostAcks, Dead, Stall],
        "Prefetch no more than can be done within the timer, report long work as in progress, or lengthen the timer.";
    ConnectionDropped: Consequence, [LostAcks, Repeats, Dead, Stall],
        "Read the broker's log for the times at which the connections ended.";

    Unroutable: Defect, [Lost, Unpublished, Stall],
        "Check the routing key against the bindings. Publish as mandatory, and treat a return as a failure.";
    NotPersistent: Defect, [Lost, Unpublished, Stall],
        "Publish as persistent: delivery mode 2 over AMQP, `persistent:true` over STOMP.";
    AckedBeforeWork: Defect, [Lost],
        "Ack when the work is done, not on receipt.";
    AckedOutOfTurn: Defect, [Lost],
        "Ack each message singly, or ack cumulatively only up to the oldest unfinished one.";
    AckedWithoutWork: Defect, [Lost],
        "Ack only work that succeeded. Give failures back, or dead-letter them.";
    SkippedUnfinished: Defect, [Lost],
        "Record that a message is done in the same transaction as its work, never before it.";
    AckedBeforeChildren: Defect, [Lost, Unpublished, Stall],
        "Ack a parent only once the broker has confirmed all its children.";
    NackDiscarded: Defect, [Lost, Stall],
        "Give failed messages back in a way that this broker honours, such as closing the connection.";
    AttemptsExhausted: Defect, [Lost, Stall],
        "Give the queue a dead-letter queue, and one that ackcheck can read.";
    ExhaustedInPlace: Defect, [Abandoned, Repeats, Stall],
        "At a message's last attempt, publish it to a queue of dead letters and then settle it.";
    UnconfirmedPublish: Defect, [Lost, Stall],
        "Wait for the broker's confirm, and publish again whatever has none.";
    PromisedBeforePublish: Defect, [Lost, Stall],
        "Answer only once the broker has confirmed, or first commit to an outbox whose rows go only after their confirm.";
    PromisedWithoutPublish: Defect, [Lost, Stall],
        "Answer with an error when a publish fails, so that the caller tries again.";
    LostInRestart: Defect, [Lost, Stall],
        "Publish persistent messages, to durable queues, on a broker whose persistence is on.";
    LostInFailover: Defect, [Lost, Stall],
        "Have a publish wait for its replicas (on Kafka: acks=all and min.insync.replicas=2), and forbid unclean elections.";
    PublishedBeforeSubscription: Defect, [Lost, Stall],
        "Create the queue or subscription before anything is published.";
    Evicted: Defect, [Lost, Stall],
        "Remove messages only once they are acked, and have a full queue refuse publishes instead.";
    Vanished: Defect, [Lost, Stall],
        "Look for an expiry, a length limit, a missing binding or another consumer of the queue.";
    CopyVanished: Defect, [Lost, Unpublished, Stall],
        "Check where the copy was published to, that it is persistent, and that nothing expires it.";
    DeadLettered: Consequence, [Dead],
        "Mend the failure, or bound `dead_lettered` by what is expected.";
    BodyAltered: Defect, [Corrupt],
        "Look for whatever rewrites bodies between the producer and the worker.";

    WorkedTwice: Defect, [Repeats],
        "Look for a handler that is registered twice, or work that is replayed after a reconnect.";
    ClaimedTooSoon: Defect, [Repeats, LostAcks],
        "Claim only what has been idle for longer than the slowest batch takes, or renew the claim while work goes on.";
    NotIdempotent: Defect, [Repeats],
        "Record each message's id in the same transaction as its work and skip ids that are known, or send an Idempotency-Key.";
    PoisonMessage: Defect, [Repeats, Abandoned, Stall],
        "Limit the attempts, and dead-letter a message that uses them up.";
    CrashLoop: Defect, [Repeats, Abandoned, Stall, Absence],
        "Catch the failure and reject the message. Not every broker counts a crash as an attempt.";
    RetryStorm: Consequence, [Repeats, Abandoned, Slowness],
        "Mend what sends messages back. More workers would only repeat them faster.";
    Redelivered: Consequence, [Repeats],
        "Mend what sends messages back, or make the work safe to repeat.";
    Duplicated: Defect, [Repeats],
        "Look for a proxy or client that resends unseen, or for two bindings to one queue.";
    Republished: Background, [Repeats],
        "A publish with no answer has to be repeated, so make the work safe to repeat.";
    InjectedFault: Background, [Repeats, LostAcks, Stall, Slowness],
        "No worker can avoid what a fault interrupts. Allow for it, as `<= in_flight` does for repeats.";
    ReorderedByRetry: Defect, [Disorder],
        "Retry in place, and hold back the later messages of the key until that succeeds.";
    ReorderedByConcurrency: Defect, [Disorder],
        "Work on the messages of one key in turn, on one worker.";
}

/// A cause, before it is known whether any check failed on what it did.
pub(super) struct Suspect {
    pub cause: Cause,
    pub standing: Standing,
    pub harms: &'static [Harm],
}

impl Suspect {
    pub fn new(kind: Kind, route: Option<&str>, count: u64, summary: String) -> Self {
        let (standing, harms, advice) = kind.profile();
        let cause = Cause {
            kind,
            phase: String::new(),
            route: route.map(str::to_owned),
            steps: Vec::new(),
            count,
            summary,
            evidence: Vec::new(),
            advice: advice.to_owned(),
            messages: Vec::new(),
        };
        Self { cause, standing, harms }
    }

    /// Adds the first few of these sentences to the evidence.
    pub fn because(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.cause.evidence.extend(evidence.into_iter().take(4));
        self
    }

    pub fn such_as(mut self, messages: impl IntoIterator<Item = String>) -> Self {
        self.cause.messages.extend(messages.into_iter().take(3));
        self
    }

    pub fn standing(self, standing: Standing) -> Self {
        Self { standing, ..self }
    }

    pub fn only(self, harms: &'static [Harm]) -> Self {
        Self { harms, ..self }
    }

    /// It was over before the drain ended, so it can account only for lost time.
    pub fn passed(self) -> Self {
        self.only(&[Stall, Slowness])
    }
}
