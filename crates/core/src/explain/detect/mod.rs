//! Looks for each kind of cause in a phase.

mod absence;
mod acks;
mod claims;
mod losses;
mod offsets;
mod pace;
mod producer;
mod repeats;
mod strays;
mod stuck;
mod timers;

use super::{
    Case, Suspect,
    case::{Route, time},
};
use crate::{
    ledger::FaultRecord,
    model::{event::LinkEnd, text::grouped},
};

type Detector = fn(&Route) -> Option<Suspect>;

/// Of two causes that weigh the same, the earlier one here is given first.
const BY_ROUTE: &[Detector] = &[
    strays::unbound,
    absence::never_subscribed,
    absence::not_resubscribed,
    absence::forgot_another,
    absence::gone,
    claims::never_claimed,
    claims::claimed_too_soon,
    stuck::paused,
    stuck::breaker,
    timers::exhausted,
    timers::ran_out,
    stuck::starved,
    stuck::withheld,
    stuck::hung,
    acks::discarded,
    acks::stale,
    acks::connections_lost,
    acks::not_applied,
    repeats::worked_twice,
    repeats::not_idempotent,
    repeats::counted_again,
    repeats::poison,
    stuck::backing_off,
    losses::dead_letters,
    losses::altered,
    repeats::redelivered,
    repeats::duplicated,
    repeats::republished,
    repeats::reordered,
    pace::saturated,
];

pub fn all(case: &Case) -> Vec<Suspect> {
    let routes = case.routes();
    let mut suspects = Vec::from_iter(pace::blocked(case, &routes));
    suspects.extend(producer::stuck(case));
    for route in &routes {
        suspects.extend(losses::lost(route));
        suspects.extend(
            BY_ROUTE
                .iter()
                .filter_map(|detect| detect(route))
                .map(|it| offsets::reworded(it, route, false)),
        );
    }
    suspects.extend(pace::faults(case, &routes));
    suspects.extend(pace::volume(case, &routes));
    suspects
}

/// A count that begins a sentence.
fn some(count: u64) -> String {
    if count == 0 { "None".to_owned() } else { grouped(count) }
}

/// "The fault "kill broker" struck at 1.2s."
fn struck(fault: &FaultRecord) -> String {
    let at = time(fault.started_us.unwrap_or(0));
    format!("The fault \"{}\" struck at {at}.", fault.info.description)
}

/// "broke at 1.2s (reset by peer)".
fn ended(at_us: u64, end: &LinkEnd) -> String {
    match end {
        LinkEnd::Closed => format!("was closed at {}", time(at_us)),
        LinkEnd::Broken(why) => format!("broke at {} ({why})", time(at_us)),
        LinkEnd::Crashed => format!("ended in a crash at {}", time(at_us)),
    }
}
