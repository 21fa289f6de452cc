//! The broker's counters: a second witness, never the first.

use super::Finding;
use crate::{
    ledger::{Ledger, PhaseSummary, RouteTally},
    model::{
        check::{Check, Verdict},
        event::Moment,
        policy::Counters,
        text::{counted, grouped},
    },
};

fn at(events: &RouteTally, moment: Moment) -> Counters {
    events.counters[moment as usize].clone().unwrap_or_default()
}

fn stored(counters: &Counters) -> Option<u64> {
    let others = [counters.held, counters.scheduled].into_iter().flatten();
    Some(others.fold(counters.ready?, u64::saturating_add))
}

fn conclude(mut finding: Finding, words: [&str; 3]) -> Finding {
    finding.measured = words[finding.verdict as usize].to_owned();
    finding
}

pub fn empty(check: &Check, ledger: &Ledger) -> Finding {
    let mut finding = Finding::of(check, Verdict::Pass, "");
    for (route, events) in ledger.info.routes.iter().zip(&ledger.phase.routes) {
        match stored(&at(events, Moment::Before)) {
            Some(0) => {}
            Some(count) => finding.worsen(
                Verdict::Fail,
                format!("{} holds {}.", route.queue, counted(count, "message")),
            ),
            None => finding.worsen(
                Verdict::Inconclusive,
                format!("The broker gave no depth for {}.", route.queue),
            ),
        }
    }
    conclude(finding, ["empty", "unknown", "not empty"])
}

pub fn agree(check: &Check, phase: &PhaseSummary) -> Finding {
    let mut finding = Finding::of(check, Verdict::Pass, "");
    for route in &phase.routes {
        let events = &route.events;
        let [before, released, audited] =
            [Moment::Before, Moment::Released, Moment::Audited].map(|moment| at(events, moment));
        if released.ready.is_none() || audited.ready.is_none() {
            finding.worsen(
                Verdict::Inconclusive,
                format!("The broker gave no depth for route {}.", route.name),
            );
        }
        // Totals restart with the broker, and cannot say what became of unanswered publishes.
        let undisturbed =
            phase.faults.is_empty() && events.unknown + events.refused + events.returns == 0;
        let growth = |of: fn(&Counters) -> Option<u64>| {
            Some(of(&released)?.saturating_sub(of(&before)?)).filter(|_| undisturbed)
        };
        let applied = events
            .acks_sent
            .saturating_sub(events.acks_refused + events.acks_undone + events.acks_interrupted);
        let pairs = [
            ("left when the workers stopped", stored(&released), events.found),
            ("left after the audit", stored(&audited), 0),
            ("added", growth(|counters| counters.added), events.accepted),
            ("acknowledged", growth(|counters| counters.acknowledged), applied),
        ];
        for (what, broker, ledger) in pairs {
            if let Some(broker) = broker.filter(|&broker| broker != ledger) {
                let (broker, ledger) = (grouped(broker), grouped(ledger));
                finding.worsen(
                    Verdict::Fail,
                    format!(
                        "Route {}: the broker counts {broker} {what}, the ledger {ledger}.",
                        route.name
                    ),
                );
            }
        }
    }
    conclude(finding, ["agree with the ledger", "unknown", "disagree with the ledger"])
}
