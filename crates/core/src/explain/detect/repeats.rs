//! Messages that came more than once, or out of order.

use super::{Route, Suspect, some};
use crate::{
    explain::{Kind, cause::Standing, harm::Harm},
    ledger::{Life, LinkRecord},
    model::{
        event::LinkEnd,
        metric::{Metric, Unit},
        text::{counted, grouped},
    },
};

/// A message that has failed on this many deliveries, and never succeeded, is poison.
const POISON_DELIVERIES: u32 = 3;

pub fn worked_twice(route: &Route) -> Option<Suspect> {
    let count = Some(route.events.executions_without_delivery).filter(|&count| count > 0)?;
    let summary = format!(
        "The workers of route {} did {} that no delivery asked for.",
        route.name,
        counted(count, "execution")
    );
    let evidence = "Each repeated the work of a message that the broker had not sent again.";
    let suspect = route.suspect(Kind::WorkedTwice, count, summary).because([evidence.to_owned()]);
    Some(suspect.such_as(route.signs.worked_twice.iter().map(|&id| route.name_of(id))))
}

pub fn not_idempotent(route: &Route) -> Option<Suspect> {
    let events = route.events;
    let count = events.repeated_executions.total() - events.unexcused_executions;
    if count == 0 || !route.case.ledger.info.routes[route.id].forbids_repeats {
        return None;
    }
    let summary = format!(
        "The workers of route {} are not idempotent: they worked {} again when it came again.",
        route.name,
        counted(count, "finished message")
    );
    let evidence = "A broker sends a message again whenever it cannot know that its work was done.";
    let suspect = route.suspect(Kind::NotIdempotent, count, summary).because([evidence.to_owned()]);
    Some(suspect.such_as(route.samples(Metric::ExcusedExecutions)))
}

/// Evidence with one row for each message cannot show a repeat, which only an invariant then does.
pub fn counted_again(route: &Route) -> Option<Suspect> {
    let count = Some(route.events.repeated_deliveries.total()).filter(|&count| count > 0)?;
    route.case.summary?;
    let summary = format!(
        "The workers of route {} seem not to be idempotent: an invariant broke in a phase with {}.",
        route.name,
        counted(count, "repeated delivery")
    );
    let evidence = "A broker sends a message again whenever it cannot know that its work was done.";
    let suspect = route.suspect(Kind::NotIdempotent, 1, summary).because([evidence.to_owned()]);
    let suspect = suspect.standing(Standing::Consequence).only(&[Harm::Breach]);
    Some(suspect.such_as(route.samples(Metric::RepeatedDeliveries)))
}

pub fn poison(route: &Route) -> Option<Suspect> {
    let events = route.events;
    let repeats = Some(events.repeated_deliveries.redelivery).filter(|&count| count > 0)?;
    let hopeless = route.lives().filter(|(_, life)| {
        life.is(Life::FAILED) && life.executions == 0 && life.deliveries >= POISON_DELIVERIES
    });
    let (mut count, mut alive, mut worst) = (0, 0, None);
    for (message, life) in hopeless {
        (count, alive) = (count + 1, alive + u64::from(!life.is(Life::DEAD)));
        worst = worst.max(Some((life.deliveries, message)));
    }
    // When most messages fail, it is not the messages that are at fault.
    let (deliveries, message) =
        worst.filter(|_| count == 1 || count * 4 <= events.first_deliveries())?;
    let crashed = |link: &&LinkRecord| matches!(link.ended, Some((_, LinkEnd::Crashed)));
    let crashes = route.subscriptions.iter().map(|it| it.link).filter(crashed).count() as u64;
    let (name, times) = (route.name_of(message), counted(deliveries.into(), "time"));
    let (kind, summary) = if crashes * 2 > u64::from(deliveries) {
        (Kind::CrashLoop, format!("{name} crashes its worker, and was delivered {times}."))
    } else {
        (Kind::PoisonMessage, format!("{name} fails on every attempt, and was delivered {times}."))
    };
    let crashed = match crashes {
        0 => String::new(),
        _ => format!(", workers crashed {}", counted(crashes, "time")),
    };
    let evidence = [
        format!(
            "Route {} had {} that always failed, and {} reached the dead letters.",
            route.name,
            counted(count, "message"),
            some(count - alive).to_lowercase()
        ),
        format!(
            "Work failed {}{crashed}, and the route had {}.",
            counted(events.failures, "time"),
            counted(repeats, "redelivery")
        ),
    ];
    let standing = if alive > 0 { Standing::Defect } else { Standing::Consequence };
    Some(route.suspect(kind, repeats, summary).standing(standing).because(evidence).such_as([name]))
}

pub fn redelivered(route: &Route) -> Option<Suspect> {
    let events = route.events;
    let repeats = events.repeated_deliveries.redelivery.saturating_sub(events.duplicates);
    // What a fault brought back is put down to the fault.
    if repeats == 0 || events.unexcused_deliveries <= events.duplicates && events.failures == 0 {
        return None;
    }
    let (name, firsts) = (route.name, events.first_deliveries().max(1));
    let repeated = route.lives().filter(|(_, life)| life.deliveries > 1).count() as u64;
    let own = if events.failures == 0 { repeats.min(events.unexcused_deliveries) } else { repeats };
    let (kind, summary) = if own * 2 >= firsts && repeated * 10 >= firsts {
        let (all, messages) = (counted(events.deliveries, "delivery"), counted(firsts, "message"));
        let factor = Unit::Factor.show(events.deliveries as f64 / firsts as f64);
        let summary = format!(
            "Route {name} had a retry storm, not plain volume: {messages} became {all} ({factor})."
        );
        (Kind::RetryStorm, summary)
    } else {
        (
            Kind::Redelivered,
            format!(
                "Route {name} had {} of {}.",
                counted(repeats, "redelivery"),
                counted(repeated, "message")
            ),
        )
    };
    let ended = route.subscriptions.iter().filter(|it| !it.is_live());
    let (ends, held) = ended
        .fold((0, 0), |(ends, held), it| (ends + 1, held + it.then.unsettled + it.unapplied()));
    let returned = (events.returns > 0).then(|| {
        let (failures, returns) =
            (counted(events.failures, "time"), counted(events.returns, "delivery"));
        format!("Work failed {failures}, and workers gave back {returns}.")
    });
    let released = (held > 0).then(|| {
        format!("{} ended, releasing {}.", counted(ends, "subscription"), counted(held, "delivery"))
    });
    let suspect =
        route.suspect(kind, repeated.min(own), summary).because(returned).because(released);
    Some(suspect.such_as(route.samples(Metric::RepeatedDeliveries)))
}

pub fn duplicated(route: &Route) -> Option<Suspect> {
    let count = Some(route.events.duplicates).filter(|&count| count > 0)?;
    let summary = format!(
        "The broker made {} on route {}, of copies that were published once.",
        counted(count, "extra delivery"),
        route.name
    );
    let evidence =
        "Each came on the same live subscription as before, and no worker had given it back.";
    let suspect = route.suspect(Kind::Duplicated, count, summary).because([evidence.to_owned()]);
    Some(suspect.such_as(route.samples(Metric::Duplicates)))
}

pub fn republished(route: &Route) -> Option<Suspect> {
    let (events, repeats) = (route.events, route.events.repeated_deliveries);
    let count = Some(repeats.republish + repeats.repeated_fanout).filter(|&count| count > 0)?;
    let copies = counted(count, "extra copy");
    let are_retries = route.signs.retries * 2 > count;
    let summary = match repeats.repeated_fanout {
        0 if are_retries => {
            format!(
                "The workers of route {} published {copies} back to it, as retries.",
                route.name
            )
        }
        0 => format!("The producer published {copies} to route {}.", route.name),
        _ => format!("Parents that fanned out again sent {copies} to route {}.", route.name),
    };
    let evidence = format!(
        "Of the route's publishes, the broker left {} unanswered and refused {}.",
        grouped(events.unknown),
        grouped(events.refused)
    );
    let mut suspect = route.suspect(Kind::Republished, count, summary).because([evidence]);
    if are_retries && events.unexcused_deliveries > 0 {
        suspect = suspect.standing(Standing::Consequence);
    }
    Some(suspect.such_as(route.samples(Metric::RepeatedDeliveries)))
}

pub fn reordered(route: &Route) -> Option<Suspect> {
    let count = Some(route.events.reordered).filter(|&count| count > 0)?;
    let (retried, messages) = (route.signs.reordered_retries, counted(count, "message"));
    let (kind, when) = match retried * 2 >= count {
        true => (Kind::ReorderedByRetry, "that waited for a retry"),
        false => (Kind::ReorderedByConcurrency, "that ran alongside them"),
    };
    let summary = format!(
        "On route {}, later messages of the same key overtook {messages} {when}.",
        route.name
    );
    let evidence = format!("{} of those had been delivered more than once.", some(retried));
    let suspect = route.suspect(kind, count, summary).because([evidence]);
    Some(suspect.such_as(route.samples(Metric::Reordered)))
}
