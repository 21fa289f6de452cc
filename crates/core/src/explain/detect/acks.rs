//! Acks that the broker never applied, and where they went missing.

use super::{Route, Suspect, ended, struck, time};
use crate::{
    explain::{
        Kind,
        case::{SETTLED_US, Subscription},
    },
    model::{
        event::{Impact, LinkEnd},
        metric::Metric,
        text::{counted, grouped},
    },
};

fn suspect(route: &Route, kind: Kind, count: u64, summary: String) -> Suspect {
    route.suspect(kind, count, summary).such_as(route.samples(Metric::SettlementsLost))
}

fn aftermath(route: &Route) -> Option<String> {
    let (again, found) = (route.events.repeated_deliveries.redelivery, route.events.found);
    let (deliveries, messages) = (counted(again, "redelivery"), counted(found, "message"));
    Some(match (again, found) {
        (0, 0) => return None,
        (0, _) => format!("The audit found {messages} on the route's queue."),
        (_, 0) => format!("The route had {deliveries}."),
        _ => format!("The route had {deliveries}, and the audit found {messages} on its queue."),
    })
}

fn refusal(route: &Route) -> Option<String> {
    let why = route.events.first_refusal.as_ref().filter(|_| route.events.acks_refused > 0)?;
    Some(format!("The broker refused {}: {why}.", counted(route.events.acks_refused, "ack")))
}

pub fn discarded(route: &Route) -> Option<Suspect> {
    let count = Some(route.events.acks_discarded).filter(|&count| count > 0)?;
    let summary = format!(
        "{} of {} on route {} never left the worker: its client threw them away.",
        grouped(count),
        counted(count + route.events.acks_sent, "ack"),
        route.name
    );
    let ended = route.subscriptions.iter().filter(|it| !it.is_live()).count() as u64;
    let recycled = (ended > 0).then(|| {
        let ended = counted(ended, "subscription");
        format!(
            "Its workers gave up {ended}, and each time the broker took back all that was unacked."
        )
    });
    Some(
        suspect(route, Kind::AcksDiscarded, count, summary)
            .because(recycled)
            .because(aftermath(route)),
    )
}

pub fn stale(route: &Route) -> Option<Suspect> {
    let count = Some(route.events.acks_stale).filter(|&count| count > 0)?;
    let summary = format!(
        "After reconnecting, the workers of route {} sent {} for deliveries of the old connection.",
        route.name,
        counted(count, "ack")
    );
    let breaks = route.subscriptions.iter().filter(|it| it.then.wasted > 0).filter_map(|it| {
        let (at_us, end) = it.link.ended.as_ref()?;
        Some(format!(
            "The connection of {} {}.",
            route.case.who(it.then.client),
            ended(*at_us, end)
        ))
    });
    Some(suspect(route, Kind::StaleAcks, count, summary).because(breaks).because(aftermath(route)))
}

/// Subscriptions whose connection broke during the drain, with no fault to blame.
fn dropped<'a>(route: &'a Route) -> impl Iterator<Item = &'a Subscription<'a>> + Clone {
    route.subscriptions.iter().filter(|it| match it.link.ended {
        Some((at_us, LinkEnd::Broken(_))) => {
            !it.link.injured && it.then.ended_us == Some(at_us) && !it.is_live()
        }
        _ => false,
    })
}

pub fn connections_lost(route: &Route) -> Option<Suspect> {
    let silent = dropped(route).filter(|it| it.then.longest_silence_us >= SETTLED_US / 2);
    // Some brokers close a connection for a stale ack, which is then the cause and not the effect.
    let provoked =
        route.events.acks_stale > 0 && route.subscriptions.iter().any(|it| it.link.injured);
    let longest = silent.max_by_key(|it| it.then.longest_silence_us);
    let breaks = Some(dropped(route).count() as u64).filter(|&count| count > 0 && !provoked)?;
    let breaks = counted(breaks, "time");
    let (kind, summary) = match longest {
        Some(Subscription { then, .. }) => (
            Kind::HeartbeatMissed,
            format!(
                "{} went silent for {} in the middle of its work, and the broker gave its \
                 connection up.",
                route.case.who(then.client),
                time(then.longest_silence_us)
            ),
        ),
        None => (
            Kind::ConnectionDropped,
            format!("Connections of route {} broke {breaks}, under no fault.", route.name),
        ),
    };
    let each = dropped(route).filter_map(|it| {
        let ((at_us, end), who) = (it.link.ended.as_ref()?, route.case.who(it.then.client));
        let held = counted(it.then.unsettled + it.unapplied(), "delivery");
        Some(format!("With {held} unsettled, the connection of {who} {}.", ended(*at_us, end)))
    });
    let count = dropped(route).map(|it| (it.then.unsettled + it.unapplied()).max(1)).sum();
    let suspect = suspect(route, kind, count, summary).because(each).because(aftermath(route));
    Some(suspect.such_as(route.samples(Metric::RepeatedExecutions).into_iter().take(1)))
}

pub fn not_applied(route: &Route) -> Option<Suspect> {
    let on_dropped_links: u64 = dropped(route).map(|it| it.failed_acks).sum();
    let failed = route.events.acks_undone + route.events.acks_refused;
    let count = Some(failed.saturating_sub(on_dropped_links)).filter(|&count| count > 0)?;
    let summary = format!(
        "The workers of route {} sent {} that the broker never applied.",
        route.name,
        counted(count, "ack")
    );
    let dropping = route.case.faults().filter(|fault| fault.info.impact == Impact::DropsAcks);
    let suspect =
        suspect(route, Kind::AcksNotApplied, count, summary).because(dropping.map(struck));
    Some(suspect.because(refusal(route)).because(aftermath(route)))
}
