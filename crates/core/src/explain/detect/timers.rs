//! Messages that an ack timer brought back, until it had no attempt left for them.

use super::{Route, Suspect, time};
use crate::{
    explain::Kind,
    ledger::Life,
    model::{event::Lease, text::counted},
};

fn timer_us(route: &Route) -> Option<u64> {
    route.subscriptions.iter().find_map(|it| match it.then.lease {
        Lease::Timer(ms) => Some(ms.saturating_mul(1000)),
        _ => None,
    })
}

pub fn ran_out(route: &Route) -> Option<Suspect> {
    let (count @ 1.., samples) = &route.signs.expired else { return None };
    let summary = format!(
        "The ack timer of route {} ran out on {} that a connected worker still held.",
        route.name,
        counted(*count, "delivery")
    );
    let evidence = format!(
        "It runs for {} from the delivery, in the client's buffer as in the handler.",
        time(timer_us(route)?)
    );
    let suspect = route.suspect(Kind::AckTimerRanOut, *count, summary).because([evidence]);
    Some(suspect.such_as(samples.iter().map(|&id| route.name_of(id))))
}

pub fn exhausted(route: &Route) -> Option<Suspect> {
    let limit = timer_us(route).and(route.case.ledger.attempt_limit(route.id))?;
    let is_spent = |life: &Life| life.is(Life::ON_QUEUE) && life.deliveries >= limit;
    let spent = Vec::from_iter(route.lives().filter(|(_, life)| is_spent(life)).map(|(id, _)| id));
    let summary = format!(
        "{} of route {} used up all {limit} attempts, and stayed on the queue.",
        counted(Some(spent.len() as u64).filter(|&count| count > 0)?, "message"),
        route.name
    );
    let evidence = "The broker still stores such a message, but counts it as neither pending nor \
                    unacked, and will deliver it to nobody.";
    // Each of those deliveries is part of it, so that it ranks above the retries.
    let count = spent.len() as u64 * u64::from(limit);
    let suspect =
        route.suspect(Kind::ExhaustedInPlace, count, summary).because([evidence.to_owned()]);
    Some(suspect.such_as(spent.iter().take(3).map(|&id| route.name_of(id))))
}
