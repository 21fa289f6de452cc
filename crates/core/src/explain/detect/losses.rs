//! Messages that did not end well, sorted by how far each got.

use std::collections::BTreeMap;

use super::{Route, Suspect, offsets, producer, some, strays, struck, time};
use crate::{
    explain::{Kind, cause::Standing},
    ledger::{FaultRecord, Life, RouteSummary, State},
    model::{
        event::Impact,
        identity::MessageId,
        metric::Metric,
        text::{counted, grouped},
    },
};

fn ends<'a>(route: &Route<'a>) -> Option<&'a RouteSummary> {
    Some(&route.case.summary?.routes[route.id])
}

pub fn restarts<'a>(route: &Route<'a>) -> impl Iterator<Item = &'a FaultRecord> {
    let faults = route.case.faults();
    faults.filter(|it| it.is_outage() || it.info.stops_broker && it.info.impact == Impact::Severs)
}

fn failovers<'a>(route: &Route<'a>) -> impl Iterator<Item = &'a FaultRecord> {
    route.case.faults().filter(|fault| fault.info.impact == Impact::Failover)
}

fn first_subscribed_us(route: &Route) -> u64 {
    route.subscriptions.first().map_or(u64::MAX, |first| first.then.subscribed_us)
}

/// What is the same for every lost message of a route.
struct Circumstances {
    last_restart_us: Option<u64>,
    /// Nothing that was published before this time ever arrived.
    unheard_until_us: u64,
    attempts: Option<u32>,
    /// Workers that nothing cut off left acked work undone, with no failure to be seen.
    skips_work: bool,
}

impl Circumstances {
    fn of(route: &Route) -> Self {
        let subscribed_us = first_subscribed_us(route);
        let arrived = route.lives().filter(|(_, life)| life.state() != Some(State::Lost));
        let sent = arrived.filter(|(_, life)| life.copies > 0).map(|(_, life)| life.sent_us());
        // A publish can be on its way while the subscription is made.
        let first_heard_us = sent.min().unwrap_or(u64::MAX);
        let early =
            route.lives().filter(|(_, life)| life.copies > 0 && life.sent_us() < subscribed_us);
        let (all, unheard) = early.fold((0u64, 0u64), |(all, unheard), (_, life)| {
            (all + 1, unheard + u64::from(life.sent_us() < first_heard_us))
        });
        Self {
            last_restart_us: restarts(route).map(|fault| fault.ended_us.unwrap_or(u64::MAX)).max(),
            unheard_until_us: if unheard * 2 > all { subscribed_us } else { 0 },
            attempts: route.case.ledger.attempt_limit(route.id),
            skips_work: route.lives().any(|(_, life)| {
                let undone = life.is(Life::ACK_ISSUED) && life.executions == 0;
                undone
                    && life.deliveries == 1
                    && !life.is(Life::FAILED | Life::ON_QUEUE | Life::DEAD)
                    && !was_cut_off(route, &life)
            }),
        }
    }

    fn classify(&self, route: &Route, message: MessageId, life: &Life) -> Kind {
        let ledger = route.case.ledger;
        if let Some(kind) = producer::broken_promise(route, message, life) {
            return kind;
        }
        let unsent = life.is(Life::ASSUMED) && life.deliveries == 0;
        let unworked = ledger.info.routes[route.id].evidence
            && (life.executions == 0 || life.is(Life::HALF_DONE));
        match () {
            () if !life.is(Life::PUBLISHED) => Kind::AckedBeforeChildren,
            () if life.is(Life::COPY_MISSING)
                && life.is(Life::ACK_ISSUED)
                && !life.is(Life::RETURNED) =>
            {
                Kind::CopyVanished
            }
            () if unsent && ledger.lineage.parent(message).is_some() => Kind::AckedBeforeChildren,
            () if unsent => Kind::UnconfirmedPublish,
            () if life.is(Life::ACK_ISSUED) && unworked => self.early_ack(route, life),
            () if self.attempts.is_some_and(|most| life.deliveries >= most) => {
                Kind::AttemptsExhausted
            }
            () if life.is(Life::RETURNED) => Kind::NackDiscarded,
            () if ledger.policies[route.id].evicts.is_some() => Kind::Evicted,
            () if self.last_restart_us >= Some(life.sent_us()) => Kind::LostInRestart,
            () if life.deliveries == 0 && life.sent_us() < self.unheard_until_us => {
                Kind::PublishedBeforeSubscription
            }
            () if life.deliveries == 0
                && failovers(route)
                    .any(|it| it.ended_us.is_none_or(|end_us| life.sent_us() <= end_us)) =>
            {
                Kind::LostInFailover
            }
            () => Kind::Vanished,
        }
    }

    /// Work that was acked and then cut off would have been done, had the worker lived.
    fn early_ack(&self, route: &Route, life: &Life) -> Kind {
        let failed_last = life.failed_last();
        // Evidence that has to be fetched comes late, and the gate's trace does not.
        let mut traces = route.case.ledger.closed.iter().take(1).flat_map(|phase| &phase.traces);
        let trace = traces.find(|it| it.route.as_deref().is_none_or(|name| name == route.name));
        let acks_first = match trace.map(|trace| &trace.steps[..]) {
            // With no step of its own, the ack is in the commit.
            Some(steps @ [_, .., last]) if last == "commit" => steps.iter().any(|it| it == "ack"),
            Some([_, .., last]) => last != "ack",
            _ => route.signs.acks_before_work * 2 > route.events.first_executions(),
        };
        match () {
            () if life.is(Life::OVERTAKEN) => Kind::AckedOutOfTurn,
            () if life.deliveries > 1 && !acks_first && !failed_last => Kind::SkippedUnfinished,
            () if self.skips_work || life.is(Life::FAILED) && !acks_first => Kind::AckedWithoutWork,
            () => Kind::AckedBeforeWork,
        }
    }
}

/// Whether the connection that delivered it ended before the drain did.
fn was_cut_off(route: &Route, life: &Life) -> bool {
    let registry = &route.case.ledger.registry;
    let link =
        life.holder().map(|id| &registry.links[registry.consumers[id as usize].link as usize]);
    link.and_then(|link| link.ended.as_ref())
        .is_some_and(|(at_us, _)| *at_us < route.case.snapshot.at_us)
}

/// The lost messages that share a fate.
#[derive(Default)]
struct Group {
    count: u64,
    failed: u64,
    delivered: u64,
    examples: Vec<String>,
}

pub fn lost(route: &Route) -> Vec<Suspect> {
    if ends(route).is_none_or(|ends| ends.surely_lost == 0) {
        return Vec::new();
    }
    let (circumstances, mut groups) = (Circumstances::of(route), BTreeMap::<_, Group>::new());
    let witnessed = route.case.ledger.info.routes[route.id].evidence;
    for (message, life) in route.lives().filter(|(_, life)| life.is_surely_lost(witnessed)) {
        let key = match strays::classify(route, message, &life) {
            Some((kind, sent)) => (kind, Some(sent)),
            None => (circumstances.classify(route, message, &life), None),
        };
        let group = groups.entry(key).or_default();
        group.count += 1;
        group.failed += u64::from(life.is(Life::FAILED));
        group.delivered += u64::from(life.deliveries > 0);
        if group.examples.len() < 3 {
            group.examples.push(route.name_of(message));
        }
    }
    let suspects = groups.into_iter().map(|((kind, sent), group)| {
        let suspect = match sent {
            Some(sent) => strays::suspect(route, kind, sent.as_deref(), group.count),
            None => {
                let suspect = route.suspect(kind, group.count, summary(route, kind, &group));
                offsets::reworded(
                    suspect.because(evidence(route, kind, &group)),
                    route,
                    group.failed > 0,
                )
            }
        };
        suspect.such_as(group.examples)
    });
    suspects.collect()
}

fn summary(route: &Route, kind: Kind, group: &Group) -> String {
    let (name, messages) = (route.name, counted(group.count, "message"));
    match kind {
        Kind::AckedBeforeChildren => format!(
            "Parents were acked before their children were confirmed, and {messages} for route \
             {name} never reached the broker."
        ),
        Kind::UnconfirmedPublish => format!(
            "The producer took a write for acceptance, and {messages} for route {name} never arrived."
        ),
        Kind::PromisedBeforePublish | Kind::PromisedWithoutPublish | Kind::Unroutable => {
            producer::summary(route, kind, &messages)
        }
        Kind::AckedBeforeWork => format!(
            "The workers of route {name} ack before they work, and were cut off with {messages} \
             acked and not done."
        ),
        Kind::AckedOutOfTurn => format!(
            "On route {name}, acks ran ahead of unfinished work as a cumulative ack does, and a \
             worker was cut off with {messages} acked and not done."
        ),
        Kind::SkippedUnfinished => format!(
            "The workers of route {name} took {messages} for done on redelivery, and acked without \
             finishing the work that had been cut off."
        ),
        Kind::AckedWithoutWork if group.failed > 0 => {
            format!("The workers of route {name} acked {messages} whose work had failed.")
        }
        Kind::AckedWithoutWork => {
            format!("The workers of route {name} acked {messages} without doing the work.")
        }
        Kind::CopyVanished => format!(
            "On route {name}, the broker accepted a retry or another copy of {messages}, and it \
             never arrived."
        ),
        Kind::AttemptsExhausted => {
            format!("{messages} of route {name} ran out of attempts, and no dead letter was found.")
        }
        Kind::NackDiscarded => format!(
            "The workers of route {name} gave back {messages}, which the broker dropped instead of \
             delivering again."
        ),
        Kind::Evicted => format!(
            "The broker accepted {messages} for route {name}, whose queue has a limit that removes \
             messages before they are acked: {}.",
            route.case.ledger.policies[route.id].evicts.as_deref().unwrap_or_default()
        ),
        Kind::LostInRestart => format!(
            "{messages} that the broker had accepted for route {name} did not survive its restart."
        ),
        Kind::LostInFailover => format!(
            "{messages} that a leader had accepted for route {name} did not reach its successor."
        ),
        Kind::PublishedBeforeSubscription => format!(
            "The broker kept nothing for route {name} until a worker subscribed, and so dropped \
             {messages}."
        ),
        _ => {
            format!("The broker accepted {messages} for route {name}, and then did not have them.")
        }
    }
}

fn evidence(route: &Route, kind: Kind, group: &Group) -> Vec<String> {
    let (events, case) = (route.events, route.case);
    let faults = case.faults().map(struck);
    let unread = case.summary.is_some_and(|summary| !summary.audit.read_dead_letters);
    let nowhere = if unread {
        "The audit did not find them on the queue. It could not read dead letters, so they may be there."
    } else {
        "The audit found them neither on the queue nor among the dead letters."
    };
    let delivered = format!("{} of them had reached a worker.", some(group.delivered));
    match kind {
        Kind::AckedBeforeWork | Kind::AckedOutOfTurn => {
            let (after, all) = (route.signs.acks_after_work, events.first_acks);
            let order = format!("{} of {} followed the work.", some(after), counted(all, "ack"));
            [order].into_iter().chain(faults).collect()
        }
        Kind::SkippedUnfinished => {
            let skipped = "Each had been delivered before, and that attempt did not finish.";
            [skipped.to_owned()].into_iter().chain(faults).collect()
        }
        Kind::AckedWithoutWork => vec![match group.failed {
            0 => "No execution of them was seen, and the broker forgets what is acked.".to_owned(),
            failed => format!("{} of them failed, and none was ever executed.", grouped(failed)),
        }],
        Kind::AckedBeforeChildren | Kind::UnconfirmedPublish => {
            ["The broker had confirmed none of them.".to_owned()]
                .into_iter()
                .chain(faults)
                .collect()
        }
        Kind::PromisedBeforePublish | Kind::PromisedWithoutPublish | Kind::Unroutable => {
            [producer::evidence(route, kind)].into_iter().chain(faults).collect()
        }
        Kind::LostInRestart => [delivered].into_iter().chain(restarts(route).map(struck)).collect(),
        Kind::PublishedBeforeSubscription => vec![match first_subscribed_us(route) {
            u64::MAX => "No worker ever subscribed.".to_owned(),
            at_us => {
                format!("All were published before the first subscription, at {}.", time(at_us))
            }
        }],
        Kind::NackDiscarded | Kind::AttemptsExhausted => vec![nowhere.to_owned()],
        _ => [delivered, nowhere.to_owned()].into_iter().chain(faults).collect(),
    }
}

pub fn dead_letters(route: &Route) -> Option<Suspect> {
    let count = ends(route)?.dead_lettered.filter(|&count| count > 0)?;
    let dead = route.lives().filter(|(_, life)| life.state() == Some(State::DeadLettered));
    let (failed, most) = dead.fold((0, 0), |(failed, most), (_, life)| {
        (failed + u64::from(life.is(Life::FAILED)), life.deliveries.max(most))
    });
    let summary = format!(
        "The broker moved {} of route {} to dead letters.",
        counted(count, "message"),
        route.name
    );
    let evidence = format!(
        "{} of them had failed in a worker, and none had more than {}.",
        some(failed),
        counted(most.into(), "delivery")
    );
    // Where the work failed, a dead letter is the end that the policy intends.
    let standing = if failed * 2 >= count { Standing::Defect } else { Standing::Consequence };
    let suspect = route.suspect(Kind::DeadLettered, count, summary).standing(standing);
    Some(suspect.because([evidence]).such_as(route.samples(Metric::DeadLettered)))
}

pub fn altered(route: &Route) -> Option<Suspect> {
    let count = Some(ends(route)?.corrupt).filter(|&count| count > 0)?;
    let (name, messages) = (route.name, counted(count, "message"));
    let summary = format!("Something between the publisher and route {name} altered {messages}.");
    let evidence = "Their bodies did not match the checksums in their headers.".to_owned();
    let suspect = route.suspect(Kind::BodyAltered, count, summary).because([evidence]);
    Some(suspect.such_as(route.samples(Metric::Corrupt)))
}
