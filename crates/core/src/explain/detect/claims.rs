//! Deliveries that stay with their consumer until a claim, which came too late or too soon.

use super::{Route, Suspect, struck, time};
use crate::{
    explain::Kind,
    ledger::Wait,
    model::{
        event::{Lease, Moment},
        text::counted,
    },
};

pub fn never_claimed(route: &Route) -> Option<Suspect> {
    let signs = &route.signs.claims;
    route.subscriptions.iter().find(|it| it.then.lease == Lease::Claim)?;
    // Only the broker knows of a delivery that was lost on its way.
    let held = route.events.counters[Moment::Released as usize].as_ref().and_then(|it| it.held);
    let in_hand: u64 = route.live().map(|it| it.then.unsettled + it.unapplied()).sum();
    let unseen = held.unwrap_or(0).saturating_sub(in_hand).min(route.backlog.of(Wait::Queued));
    let count = Some(signs.stranded.max(unseen)).filter(|&count| count > 0)?;
    route.live().next()?;
    let summary = format!(
        "On route {}, {} stayed pending for a consumer that had gone or given up, and nobody claimed {}.",
        route.name,
        counted(count, "message"),
        if count == 1 { "it" } else { "them" }
    );
    let tried = match signs.last_tried {
        None => "No worker tried to claim another consumer's messages.".to_owned(),
        Some((at_us, min_idle_us)) => format!(
            "The last try was at {}, for messages that had been idle for {}.",
            time(at_us),
            time(min_idle_us)
        ),
    };
    let last_fault = route.case.faults().last().map(struck);
    let suspect = route.suspect(Kind::NeverClaimed, count, summary).because([tried]);
    let examples = signs.stranded_examples.iter().map(|&message| route.name_of(message));
    Some(suspect.because(last_fault).such_as(examples))
}

pub fn claimed_too_soon(route: &Route) -> Option<Suspect> {
    let (signs, events) = (&route.signs.claims, route.events);
    let (_, min_idle_us) = signs.last_tried.filter(|_| signs.early > 0)?;
    let repeats = events.unexcused_deliveries + events.unexcused_executions;
    let summary = format!(
        "The workers of route {} claimed {} that a healthy consumer had yet to ack.",
        route.name,
        counted(signs.early, "delivery")
    );
    let threshold = format!("They claim what has been idle for {}.", time(min_idle_us));
    // Every repeat follows from it, so that it ranks above them.
    let suspect = route.suspect(Kind::ClaimedTooSoon, signs.early.max(repeats), summary);
    let examples = signs.early_examples.iter().map(|&message| route.name_of(message));
    (repeats > 0).then(|| suspect.because([threshold]).such_as(examples))
}
