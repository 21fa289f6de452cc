//! The same causes in a group's own words, where an ack is the commit of an offset.

use super::{Route, Suspect};
use crate::{explain::Kind, model::text::counted};

/// With `failed`, the work on some of its messages had failed.
pub fn reworded(mut suspect: Suspect, route: &Route, failed: bool) -> Suspect {
    if !route.subscriptions.iter().any(|it| it.then.lease.is_group()) {
        return suspect;
    }
    let (name, records) = (route.name, counted(suspect.cause.count, "record"));
    let (summary, advice) = match suspect.cause.kind {
        Kind::AckedOutOfTurn | Kind::AckedWithoutWork if failed => (
            format!("The workers of route {name} committed past {records} whose work had failed."),
            "A commit covers every earlier record. Retry a failed one, or publish it to a dead-letter \
             topic, before committing past it.",
        ),
        Kind::AckedBeforeWork => (
            format!(
                "The workers of route {name} commit an offset before its work is done, as auto-commit \
                 does with the default offset store, and were cut off with {records} committed and \
                 not done."
            ),
            "Store or commit an offset only after its work, and wait for what that work publishes. On \
             librdkafka, set enable.auto.offset.store=false and call store_offsets.",
        ),
        Kind::AckedOutOfTurn => (
            format!(
                "On route {name}, the commit of a later record ran ahead of unfinished work, as in a \
                 thread pool, and a worker was cut off with {records} committed and not done."
            ),
            "A commit covers every earlier record. Commit each partition only up to its oldest \
             unfinished offset.",
        ),
        Kind::PublishedBeforeSubscription => (
            format!(
                "The group of route {name} started at the end of the log, and skipped {records}."
            ),
            "Set auto.offset.reset=earliest, or give the group offsets before it starts.",
        ),
        Kind::HeartbeatMissed => (suspect.cause.summary, OUTLASTED),
        Kind::Redelivered | Kind::RetryStorm if route.signs.rebalanced > 0 => {
            (suspect.cause.summary, OUTLASTED)
        }
        _ => return suspect,
    };
    (suspect.cause.summary, suspect.cause.advice) = (summary, advice.to_owned());
    suspect
}

const OUTLASTED: &str = "A member lost its partitions with work uncommitted. Raise \
    max.poll.interval.ms above the slowest batch or lower max.poll.records, and commit as a \
    partition is revoked.";
