//! What held a phase back when no message was mishandled.

use super::{Case, Route, Suspect, strays, struck, time};
use crate::{
    explain::{Kind, case::SETTLED_US, cause::Standing, harm::Harm},
    ledger::{Life, RouteTally},
    model::{
        event::{Client, DrainEnd},
        metric::Unit,
        run::Batch,
        text::{counted, grouped},
    },
};

fn sum(routes: &[Route], count: impl Fn(&RouteTally) -> u64) -> u64 {
    routes.iter().map(|route| count(route.events)).sum()
}

pub fn blocked(case: &Case, routes: &[Route]) -> Option<Suspect> {
    let snapshot = &case.snapshot;
    let waiting = snapshot.open_links.iter().filter(|link| link.unconfirmed > 0);
    let waits = waiting.map(|link| snapshot.at_us.saturating_sub(link.waiting_since_us));
    let silence_us = waits.fold(snapshot.longest_confirm_us, u64::max);
    let refusing =
        routes.iter().find(|route| route.events.refused > 0 && strays::unbound(route).is_none());
    // A fault excuses the wait, but not a producer that gave up in the end.
    let gave_up = routes.iter().find(|route| {
        let Route { events, id, .. } = **route;
        let is_fed = |batch: &Batch| (batch.phase, batch.route) == (case.index, id);
        let short = case.summary.is_some_and(|summary| summary.routes[id].unpublished > 0);
        events.unknown > 0 && short && case.ledger.info.batches.iter().any(is_fed)
    });
    let evidence = [
        gave_up.map(|route| {
            format!("It never answered {} for route {}.", grouped(route.events.unknown), route.name)
        }),
        snapshot
            .last_block
            .as_ref()
            .map(|why| format!("It said that it was blocking them: {why}.")),
        refusing.and_then(|route| {
            let (refused, why) =
                (grouped(route.events.refused), route.events.first_refusal.as_ref()?);
            Some(format!("It refused {refused} for route {}: {why}.", route.name))
        }),
        (silence_us >= SETTLED_US / 2)
            .then(|| format!("For {} it answered none of a connection's.", time(silence_us))),
        (snapshot.last_errors.get(&Client::Producer))
            .map(|why| format!("The producer could not connect: {why}.")),
    ];
    let evidence =
        Some(Vec::from_iter(evidence.into_iter().flatten())).filter(|it| !it.is_empty())?;
    // Children that nobody tried to publish are their parents' matter.
    let ledger = case.ledger;
    let held_up = routes.iter().flat_map(Route::lives).filter(|(message, life)| {
        let tried = life.copies > 0 || ledger.lineage.parent(*message).is_none();
        tried && !life.is(Life::PUBLISHED) && !ledger.is_on_offer(*message)
    });
    let suspect = match held_up.count() as u64 {
        0 => {
            let summary = "For a time the broker took no publishes.".to_owned();
            let said_so = snapshot.last_block.is_some() || refusing.is_some();
            let standing = if said_so { Standing::Defect } else { Standing::Background };
            Suspect::new(Kind::ProducersBlocked, None, case.planned(), summary)
                .standing(standing)
                .passed()
        }
        count => {
            let left = counted(count, "message");
            let summary = format!("The broker stopped taking publishes, with {left} to go.");
            Suspect::new(Kind::ProducersBlocked, None, count, summary)
        }
    };
    Some(suspect.because(evidence).because(case.faults().map(struck)))
}

pub fn saturated(route: &Route) -> Option<Suspect> {
    let consumers = route.subscriptions.iter().map(|it| it.then);
    let (full_us, active_us) = consumers.fold((0u64, 0u64), |(full_us, active_us), it| {
        (
            full_us.saturating_add(it.full_us),
            active_us.saturating_add(it.active_us - it.subscribed_us),
        )
    });
    let signs = route.signs;
    let rested = signs.paused_since_us.is_some() || signs.paused_us + signs.breaker_openings > 0;
    let stalled = route.case.ending() == Some(DrainEnd::Stalled);
    if rested || stalled || full_us == 0 || full_us < active_us / 2 {
        return None;
    }
    let summary = format!(
        "The workers of route {} were saturated: {:.0}% of the time they had all the work that \
         they could take.",
        route.name,
        100.0 * full_us as f64 / active_us as f64
    );
    let first_us = route.subscriptions.first()?.then.subscribed_us;
    let span_us = route.subscriptions.iter().map(|it| it.then.active_us - first_us).max()?;
    let (done, span) = (route.events.first_acks, span_us as f64 / 1e6);
    let rate = Unit::PerSecond.show((done as f64 / span).round());
    let evidence =
        format!("They acked {} in {}, at {rate}.", counted(done, "message"), time(span_us));
    // The whole phase waits for its slowest route.
    let count = route.case.planned();
    let suspect = route.suspect(Kind::WorkersSaturated, count, summary).because([evidence]);
    let suspect = suspect.because(route.left_waiting());
    Some(if route.backlog.total() == 0 { suspect.only(&[Harm::Slowness]) } else { suspect })
}

pub fn faults(case: &Case, routes: &[Route]) -> Option<Suspect> {
    let landed = case.faults().filter(|fault| fault.hit());
    let first = &landed.clone().next()?.info.description;
    let in_flight = counted(landed.clone().map(|fault| fault.in_flight).sum(), "message");
    let summary = match landed.clone().count() as u64 {
        1 => format!("The fault \"{first}\" interrupted {in_flight} in flight."),
        many => format!("{} interrupted {in_flight} in flight.", counted(many, "fault")),
    };
    let repeats = sum(routes, |events| events.repeated_deliveries.total());
    let bound = case.summary.filter(|_| repeats > 0).map(|summary| {
        let of_faults = summary.excuses.iter().filter(|excuse| excuse.fault.is_some());
        let excused = grouped(of_faults.map(|excuse| excuse.deliveries).sum());
        format!(
            "The phase had {}; faults account for {excused}.",
            counted(repeats, "repeated delivery")
        )
    });
    // It outweighs what else is in the background: load, and the copies that it caused.
    let count = case.planned().max(repeats) + 1;
    let suspect = Suspect::new(Kind::InjectedFault, None, count, summary);
    Some(suspect.because(landed.map(struck)).because(bound))
}

pub fn volume(case: &Case, routes: &[Route]) -> Option<Suspect> {
    let (all, firsts) =
        (sum(routes, |it| it.deliveries), sum(routes, RouteTally::first_deliveries));
    let kept_moving = matches!(case.ending(), Some(DrainEnd::Complete | DrainEnd::Until));
    if firsts == 0 || all - firsts > firsts / 10 || !kept_moving {
        return None;
    }
    let (deliveries, messages) = (counted(all, "delivery"), counted(firsts, "message"));
    let summary = format!("The load was plain volume, not retries: {deliveries} for {messages}.");
    let left: u64 = routes.iter().map(|route| route.backlog.total()).sum();
    let evidence = format!(
        "Work was moving to the end: {} acked, and {} to go.",
        grouped(sum(routes, |events| events.first_acks)),
        grouped(left)
    );
    let suspect = Suspect::new(Kind::Volume, None, firsts, summary).because([evidence]);
    // After a drain that completed, whatever is left on the broker came back for another reason.
    Some(if left == 0 { suspect.only(&[Harm::Slowness]) } else { suspect })
}
