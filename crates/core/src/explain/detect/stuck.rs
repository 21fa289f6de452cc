//! Workers that were subscribed, while messages stayed where they were.

use super::{Route, Suspect, time};
use crate::{
    explain::{
        Kind,
        case::{SETTLED_US, Subscription},
    },
    ledger::Wait,
    model::{
        event::DrainEnd,
        metric::Metric,
        text::{counted, grouped},
    },
};

fn is_paused(route: &Route) -> bool {
    route.signs.paused_since_us.is_some()
}

fn open_breakers(route: &Route) -> Vec<String> {
    let own = route.case.snapshot.open_breakers.iter().filter(|&&client| route.owns(client));
    own.map(|&client| route.case.who(client)).collect()
}

pub fn paused(route: &Route) -> Option<Suspect> {
    let name = route.name;
    match (route.signs.paused_since_us, route.signs.paused_us) {
        (Some(since_us), _) if route.backlog.total() > 0 => {
            let summary =
                format!("Route {name} was paused at {}, and not resumed.", time(since_us));
            let suspect = route.suspect(Kind::RoutePaused, route.backlog.total(), summary);
            Some(suspect.because(route.left_waiting()).such_as(route.pending(Wait::Working)))
        }
        (_, 0) => None,
        (_, paused_us) => {
            let summary = format!("Route {name} was paused for {}.", time(paused_us));
            let held = "Its workers stayed subscribed, and started no work until it was resumed.";
            let suspect = route.suspect(Kind::RoutePaused, route.events.planned, summary);
            Some(suspect.because([held.to_owned()]).passed())
        }
    }
}

pub fn breaker(route: &Route) -> Option<Suspect> {
    let openings = Some(route.signs.breaker_openings).filter(|&openings| openings > 0)?;
    let (openings, failures) = (counted(openings, "time"), counted(route.events.failures, "time"));
    let evidence = [format!("It opened {openings}; work on the route failed {failures}.")];
    Some(match open_breakers(route).first().filter(|_| route.backlog.total() > 0) {
        Some(who) => {
            let summary = format!("The circuit breaker of {who} was open, so it started no work.");
            let suspect = route.suspect(Kind::BreakerOpen, route.backlog.total(), summary);
            let suspect = suspect.because(evidence).because(route.left_waiting());
            suspect.such_as(route.pending(Wait::Working))
        }
        None => {
            let summary = format!("A circuit breaker held up the work on route {}.", route.name);
            route
                .suspect(Kind::BreakerOpen, route.events.planned, summary)
                .because(evidence)
                .passed()
        }
    })
}

/// It has no work, and for a good while the broker has sent it none of what is queued.
fn is_unfed(route: &Route, subscription: &Subscription) -> bool {
    let Subscription { then, .. } = subscription;
    route.backlog.of(Wait::Queued) > 0
        && then.unfinished == 0
        && then.last_delivery_us.is_some_and(|at_us| route.case.has_lasted(at_us))
}

fn window(subscription: &Subscription) -> String {
    subscription.then.window.map_or(String::new(), |it| format!(" of {}", grouped(it.into())))
}

pub fn starved(route: &Route) -> Option<Suspect> {
    let starved = route.live().filter(|it| it.unapplied() > 0 && is_unfed(route, it));
    let first = starved.clone().next()?;
    let summary = format!(
        "{} stopped receiving at {} while its connection stayed open: acks that the broker never \
         applied had filled its window.",
        route.case.who(first.then.client),
        time(first.then.last_delivery_us?),
    );
    let each = starved.clone().map(|it| {
        let (who, acks) =
            (route.case.who(it.then.client), counted(it.unapplied(), "unapplied ack"));
        format!("{who} had no work left, and {acks} in its window{}.", window(it))
    });
    let queued = route.backlog.of(Wait::Queued);
    let behind = format!("The broker held back {}.", counted(queued, "message"));
    // Every lost ack is part of it, so that it ranks above them.
    let count = queued + route.events.settlements_lost();
    let suspect =
        route.suspect(Kind::WindowStarved, count, summary).because(each).because([behind]);
    Some(suspect.such_as(route.samples(Metric::SettlementsLost)))
}

pub fn withheld(route: &Route) -> Option<Suspect> {
    let unacked = Some(route.backlog.of(Wait::Unacked)).filter(|&count| count > 0)?;
    let holders = route.live().filter(|it| it.then.unsettled > it.then.unfinished);
    let holders = holders.filter(|it| route.case.has_lasted(it.then.active_us));
    holders.clone().next()?;
    let summary = format!(
        "The workers of route {} were done with {}, and sent neither an ack nor a nack.",
        route.name,
        counted(unacked, "delivery")
    );
    let each = holders.clone().map(|it| {
        let (who, held) = (route.case.who(it.then.client), grouped(it.then.unsettled));
        format!("{who} held {held} in its window{}.", window(it))
    });
    let failures = route.events.failures;
    let failed = (failures > 0).then(|| format!("Work failed {}.", counted(failures, "time")));
    let blocks = holders.clone().any(|it| is_unfed(route, it));
    let count = unacked + if blocks { route.backlog.of(Wait::Queued) } else { 0 };
    let suspect = route.suspect(Kind::AcksWithheld, count, summary).because(each).because(failed);
    Some(suspect.because(route.left_waiting()).such_as(route.pending(Wait::Unacked)))
}

pub fn hung(route: &Route) -> Option<Suspect> {
    let (case, working) = (route.case, route.backlog.of(Wait::Working));
    if working == 0 || is_paused(route) || !open_breakers(route).is_empty() {
        return None;
    }
    let quiet_us = |it: &Subscription| case.snapshot.at_us.saturating_sub(it.then.active_us);
    // A worker that is busy with repeats can stall a drain too, and is not hung.
    let least_us =
        if case.ending() == Some(DrainEnd::Stalled) { SETTLED_US / 4 } else { SETTLED_US };
    let hung = route.live().filter(|it| {
        let usual_us = it.then.longest_silence_us.saturating_mul(2);
        it.then.unfinished > 0 && quiet_us(it) >= least_us.max(usual_us)
    });
    let first = hung.clone().next()?;
    let mut held = case.snapshot.pending.iter().filter(|it| it.wait == Wait::Working);
    if held.all(|copy| copy.is_worked) {
        let summary = format!(
            "{} was given {} that had been worked before, and sent neither an ack nor a nack.",
            case.who(first.then.client),
            counted(working, "message")
        );
        let suspect = route.suspect(Kind::RepeatUnsettled, route.backlog.total(), summary);
        return Some(suspect.because(route.left_waiting()).such_as(route.pending(Wait::Working)));
    }
    let summary = format!(
        "{} finished no work after {}, while its connection stayed open.",
        case.who(first.then.client),
        time(first.then.active_us)
    );
    let each = hung.clone().map(|it| {
        let (who, held) = (case.who(it.then.client), counted(it.then.unfinished, "delivery"));
        format!("{who} sat on {held} for {}.", time(quiet_us(it)))
    });
    let everyone = hung.clone().count() == route.live().count();
    let count = if everyone { route.backlog.total() } else { working };
    let suspect = route.suspect(Kind::WorkerStuck, count, summary).because(each);
    Some(suspect.because(route.left_waiting()).such_as(route.pending(Wait::Working)))
}

pub fn backing_off(route: &Route) -> Option<Suspect> {
    let count = Some(route.backlog.of(Wait::BackingOff)).filter(|&count| count > 0)?;
    let delay = time(route.case.ledger.route_delay_ms(route.id).saturating_mul(1000));
    let summary = format!(
        "The drain ended with {} of route {} still waiting out the redelivery delay.",
        counted(count, "message"),
        route.name
    );
    let returns = counted(route.events.returns, "delivery");
    let evidence = format!("Workers gave back {returns}, and the delay is {delay}.");
    let suspect = route.suspect(Kind::BackingOff, count, summary).because([evidence]);
    Some(suspect.such_as(route.pending(Wait::BackingOff)))
}
