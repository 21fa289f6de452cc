//! Workers that were not subscribed when the drain ended.

use super::{Route, Suspect, ended, struck, time};
use crate::{
    explain::{Kind, case::Subscription},
    ledger::Wait,
    model::{
        event::{Client, LinkEnd},
        text::counted,
    },
};

/// Each absent replica, with its last subscription if it ever had one.
fn absentees<'a>(route: &'a Route) -> impl Iterator<Item = (Client, Option<&'a Subscription<'a>>)> {
    let own = route.case.snapshot.absent.iter().filter(|&&client| route.owns(client));
    let last = |client| route.subscriptions.iter().rfind(|it| it.then.client == client);
    own.map(move |&client| (client, last(client)))
}

/// Those that had been subscribed, and are not merely between two subscriptions.
fn deserters<'a>(route: &'a Route, connected: bool) -> Vec<&'a Subscription<'a>> {
    let former =
        absentees(route).filter_map(|(_, last)| last).filter(|it| !it.then.is_subscribed());
    let case = route.case;
    let lasting = former.filter(|last| case.has_lasted(last.then.ended_us.unwrap_or(0)));
    // A run that is cut short stops its workers, and may do so in the middle of a fault.
    let is_excused = |last: &Subscription| {
        let closed = matches!(last.link.ended, Some((_, LinkEnd::Closed)));
        case.ending().is_none() && (closed || last.link.injured)
    };
    let lasting = lasting.filter(|last| connected || !is_excused(last));
    lasting.filter(|last| connected_at(route, last.then.client).is_some() == connected).collect()
}

fn connected_at(route: &Route, client: Client) -> Option<u64> {
    let mut links = route.case.snapshot.open_links.iter();
    links.find(|link| link.client == client).map(|link| link.connected_us)
}

fn last_error(route: &Route, client: Client) -> Option<String> {
    let why = route.case.snapshot.last_errors.get(&client)?;
    Some(format!("{} could not connect: {why}.", route.case.who(client)))
}

fn how_it_ended(route: &Route, last: &Subscription) -> String {
    let (who, at_us) = (route.case.who(last.then.client), last.then.ended_us.unwrap_or(0));
    match &last.link.ended {
        _ if last.then.is_cancelled => format!("The subscription of {who} was cancelled."),
        Some((ended_us, end)) if *ended_us == at_us => {
            format!("The connection of {who} {}.", ended(at_us, end))
        }
        _ => format!("{who} unsubscribed at {}.", time(at_us)),
    }
}

/// With nobody left the whole backlog is the absentees' doing.
fn suspect(route: &Route, kind: Kind, absentees: usize, summary: String) -> Suspect {
    let stranded =
        if route.live().all(|it| it.then.is_cancelled) { route.backlog.total() } else { 0 };
    route
        .suspect(kind, stranded.max(absentees as u64), summary)
        .such_as(route.pending(Wait::Queued))
}

fn names(route: &Route, clients: &[Client]) -> String {
    let first = route.case.who(clients[0]);
    match clients.len() as u64 - 1 {
        0 => first,
        others => format!("{first} and {}", counted(others, "other worker")),
    }
}

pub fn never_subscribed(route: &Route) -> Option<Suspect> {
    let never = absentees(route).filter(|(_, last)| last.is_none());
    let never = Vec::from_iter(never.map(|(client, _)| client));
    let summary = match (route.subscriptions.is_empty(), never.is_empty()) {
        (true, _) if route.backlog.total() > 0 => {
            format!("No worker ever subscribed to route {}.", route.name)
        }
        (_, false) => format!("{} never subscribed.", names(route, &never)),
        (_, true) => return None,
    };
    let each = never.iter().map(|&client| {
        let who = route.case.who(client);
        last_error(route, client).unwrap_or_else(|| match connected_at(route, client) {
            Some(at_us) => format!("{who} connected at {}, and did no more.", time(at_us)),
            None => format!("{who} was not connected."),
        })
    });
    let unstarted = (!route.events.started).then(|| "No step started its workers.".to_owned());
    let suspect = suspect(route, Kind::NeverSubscribed, never.len(), summary);
    Some(suspect.because(unstarted).because(each).because(route.left_waiting()))
}

pub fn not_resubscribed(route: &Route) -> Option<Suspect> {
    let idle = deserters(route, true);
    let clients = Vec::from_iter(idle.iter().map(|last| last.then.client));
    let since = time(connected_at(route, *clients.first()?)?);
    let after = if idle[0].then.is_cancelled { " after its consumer was cancelled" } else { "" };
    let summary =
        format!("{} had a connection, and did not subscribe again{after}.", names(route, &clients));
    let open = format!("{} was connected from {since} to the end.", route.case.who(clients[0]));
    let suspect = suspect(route, Kind::NotResubscribed, idle.len(), summary);
    let suspect = suspect.because(idle.iter().map(|last| how_it_ended(route, last)));
    Some(suspect.because([open]).because(route.left_waiting()))
}

pub fn forgot_another(route: &Route) -> Option<Suspect> {
    let present =
        absentees(route).filter(|(_, last)| last.is_some_and(|it| it.then.is_subscribed()));
    let mut forgetful =
        present.filter_map(|(it, _)| Some((it, route.case.snapshot.forgotten.get(&it)?)));
    let (client, queue) = forgetful.next()?;
    let summary =
        format!("{} did not restore its subscription to {queue}.", route.case.who(client));
    let faults = route.case.faults().filter(|fault| fault.info.scope.covers(client));
    let evidence = "It had that subscription before the fault, and only its input came back.";
    let suspect = route.suspect(Kind::NotResubscribed, 1 + forgetful.count() as u64, summary);
    Some(suspect.because([evidence.to_owned()]).because(faults.map(struck)))
}

pub fn gone(route: &Route) -> Option<Suspect> {
    let gone = Some(deserters(route, false)).filter(|gone| !gone.is_empty())?;
    let clients = Vec::from_iter(gone.iter().map(|last| last.then.client));
    let last_fault = route.case.faults().filter(|it| it.info.scope.covers(clients[0])).last();
    let is_waiting =
        last_fault.is_some_and(|it| it.info.is_silent) && last_error(route, clients[0]).is_none();
    let (kind, what) = match is_waiting {
        true => {
            (Kind::DeadLinkUnnoticed, "never noticed that its link had died, and went on waiting")
        }
        false => (Kind::WorkerGone, "disconnected and never came back"),
    };
    let suspect = suspect(route, kind, gone.len(), format!("{} {what}.", names(route, &clients)));
    let suspect = suspect.because(gone.iter().map(|last| how_it_ended(route, last)));
    let errors = clients.iter().filter_map(|&client| last_error(route, client));
    let faults = route.case.faults().filter(|fault| fault.info.scope.covers(clients[0]));
    Some(suspect.because(faults.map(struck)).because(errors).because(route.left_waiting()))
}
