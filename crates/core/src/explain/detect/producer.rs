//! What a user's producer did wrong: promises that it broke, and an outage that it never got over.

use super::{Case, Route, Suspect, ended, losses::restarts, struck};
use crate::{
    explain::Kind,
    ledger::{Life, RouteTally, Submissions},
    model::{
        event::Client,
        identity::MessageId,
        text::{counted, grouped},
    },
};

/// A count over the run so far, since a habit shows best in a phase with no faults.
fn in_run(route: &Route, count: fn(&Submissions) -> u64) -> u64 {
    let phases = route.case.ledger.closed.iter().take(route.case.index + 1);
    phases.filter_map(|it| it.submissions.as_ref()).map(count).sum()
}

fn destinations<'a>(route: &Route<'a>) -> &'a [String] {
    let tally = route.case.summary.and_then(|it| it.submissions.as_ref());
    tally.map_or(&[], |it| &it.destinations)
}

/// A broker need not say that it had no queue for a publish.
fn nothing_arrives(route: &Route) -> bool {
    let mut phases = route.case.ledger.closed.iter().take(route.case.index + 1);
    let is_empty = |it: &RouteTally| it.deliveries + it.found == 0;
    !destinations(route).is_empty()
        && restarts(route).next().is_none()
        && phases.all(|phase| is_empty(&phase.routes[route.id].events))
}

/// Why a promised message was lost, if it never got to a queue.
pub fn broken_promise(route: &Route, message: MessageId, life: &Life) -> Option<Kind> {
    let is_astray = || {
        route.case.ledger.is_submitted(message)
            && life.is(Life::PUBLISHED)
            && nothing_arrives(route)
    };
    if route.case.ledger.is_unroutable(message) || is_astray() {
        return Some(Kind::Unroutable);
    }
    let is_unconfirmed = !life.is(Life::PUBLISHED) || life.is(Life::ASSUMED);
    (route.case.ledger.is_submitted(message) && life.deliveries == 0 && is_unconfirmed).then(|| {
        match () {
            () if in_run(route, |it| it.without_confirm) > 0 => Kind::UnconfirmedPublish,
            () if in_run(route, |it| it.ahead_of_confirm) > 0 => Kind::PromisedBeforePublish,
            () => Kind::PromisedWithoutPublish,
        }
    })
}

/// The summary of a promise that was broken in this way.
pub fn summary(route: &Route, kind: Kind, messages: &str) -> String {
    let name = route.name;
    match kind {
        Kind::PromisedBeforePublish => format!(
            "The producer answers before it publishes, and {messages} that it had promised for \
             route {name} never reached the broker."
        ),
        Kind::Unroutable => format!(
            "The producer promised {messages}, and published to where nothing leads to route {name}."
        ),
        _ => format!(
            "The producer answered 2xx for {messages} of route {name} whose publish had failed, \
             or was never made."
        ),
    }
}

pub fn evidence(route: &Route, kind: Kind) -> String {
    match kind {
        Kind::PromisedBeforePublish => format!(
            "{} of its {} came before the broker's confirm, with no fault in the way.",
            grouped(in_run(route, |it| it.ahead_of_confirm)),
            counted(in_run(route, |it| it.promised), "promise")
        ),
        Kind::Unroutable => format!(
            "It published to {}, and the route's queue is {}.",
            destinations(route).join(" and "),
            route.case.ledger.info.routes[route.id].queue
        ),
        _ => "The broker had confirmed none of them, though other answers did wait for that."
            .to_owned(),
    }
}

pub fn stuck(case: &Case) -> Option<Suspect> {
    let tally = case.summary?.submissions.as_ref().filter(|it| it.stalled)?;
    let last_link = case.links().iter().rfind(|link| link.client == Client::Producer);
    let lost_link = last_link.and_then(|link| link.ended.as_ref().filter(|_| link.injured));
    let summary = match lost_link {
        Some(_) => {
            "The producer lost its connection, never made another, and accepted nothing more."
        }
        None => "The producer stopped accepting messages.",
    };
    let error = case.snapshot.last_errors.get(&Client::Producer);
    let evidence = [
        tally.last_failure.as_ref().map(|why| format!("The last submission failed: {why}.")),
        lost_link.map(|(at_us, end)| format!("Its last connection {}.", ended(*at_us, end))),
        error.map(|why| format!("It could not connect: {why}.")),
        case.faults().filter(|it| it.info.scope.covers(Client::Producer)).last().map(struck),
    ];
    let suspect = Suspect::new(Kind::ProducerStuck, None, 1, summary.to_owned());
    Some(suspect.because(evidence.into_iter().flatten()))
}
