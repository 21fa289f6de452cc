//! Where messages ended, and the sentences that say what a bad number is made of.

use super::Finding;
use crate::{
    ledger::{PhaseSummary, Repeats, RouteSummary},
    model::{
        check::{Check, Verdict},
        metric::Metric,
        text::{counted, grouped},
    },
};

/// With hundreds of routes, the first few tell the story.
const MAX_ROUTES: usize = 5;

pub fn complete(check: &Check, phase: &PhaseSummary) -> Finding {
    let metrics = &phase.metrics;
    let mut finding = Finding::of(check, Verdict::Pass, "");
    let mut parts = vec![format!(
        "{} of {} settled",
        metrics.show(Metric::Settled),
        metrics.show(Metric::Expected)
    )];
    if metrics.dead_lettered > Some(0) {
        parts.push(format!("{} dead-lettered", metrics.show(Metric::DeadLettered)));
    }
    for metric in [Metric::Lost, Metric::Abandoned, Metric::Corrupt, Metric::Unpublished] {
        let count = phase.at_least(metric) as u64;
        if count > 0 {
            finding.verdict = Verdict::Fail;
            parts.push(format!("{} {}", grouped(count), metric.name()));
            describe(metric, phase, &mut finding);
        } else if metrics.get(metric).is_none() {
            let why = format!("{} messages could not be counted.", metric.title());
            finding.worsen(Verdict::Inconclusive, why);
        }
    }
    finding.measured = parts.join(", ");
    finding
}

/// Adds what lies behind a metric that missed its bound, and names some of the messages.
pub fn describe(metric: Metric, phase: &PhaseSummary, finding: &mut Finding) {
    use Metric::*;
    let shown_by: &[Metric] = match metric {
        SettleRate | Settled => &[Lost, Abandoned, DeadLettered],
        ExecutionAmplification | RepeatedExecutions | Executions => &[RepeatedExecutions],
        DeliveryAmplification | RepeatedDeliveries | Deliveries => &[RepeatedDeliveries],
        _ => &[metric],
    };
    for &part in shown_by {
        let by_route = phase.routes.iter().filter_map(|route| on_route(part, route));
        finding.details.extend(by_route.take(MAX_ROUTES));
        finding.details.extend(overall(part, phase));
        let samples = phase.samples.get(&part).filter(|_| part != AbsentWorkers);
        finding.messages.extend(samples.into_iter().flatten().cloned());
    }
}

/// "3 discarded, 2 refused", leaving out the zeros.
fn breakdown(parts: &[(u64, &str)]) -> String {
    let present = parts.iter().filter(|(count, _)| *count > 0);
    present
        .map(|(count, what)| format!("{} {what}", grouped(*count)))
        .collect::<Vec<_>>()
        .join(", ")
}

fn on_route(metric: Metric, route: &RouteSummary) -> Option<String> {
    let events = &route.events;
    let refusal = || {
        events
            .first_refusal
            .as_ref()
            .map_or(String::new(), |why| format!(" (the broker said: {why})"))
    };
    let (count, noun, what) = match metric {
        Metric::Lost => {
            let lost = route.surely_lost;
            let how = breakdown(&[
                (route.acked_without_work, "acked without the work being done"),
                (route.never_published, "owed by an acked parent and never published"),
                (route.promised_only, "promised by the producer and never on the broker"),
                (route.copy_missing, "with one of several accepted copies nowhere"),
                (
                    lost - route.acked_without_work
                        - route.never_published
                        - route.copy_missing
                        - route.promised_only,
                    "accepted and then nowhere",
                ),
            ]);
            (lost, "message", format!("lost: {how}"))
        }
        Metric::Abandoned => (route.abandoned?, "message", "still on the broker".to_owned()),
        Metric::DeadLettered => (route.dead_lettered?, "message", "dead-lettered".to_owned()),
        Metric::Corrupt => (route.corrupt, "message", "arrived with an altered body".to_owned()),
        Metric::Unpublished => {
            (route.unpublished, "planned message", format!("never accepted{}", refusal()))
        }
        Metric::Reordered => {
            (events.reordered, "message", "overtaken by a later one of the same key".to_owned())
        }
        Metric::UnexcusedExecutions => {
            let (all, alone) = (events.unexcused_executions, events.executions_without_delivery);
            let how = breakdown(&[
                (alone, "with no delivery of its own"),
                (all - alone, "of a delivery that no fault accounts for"),
            ]);
            (all, "repeated execution", format!("unexcused: {how}"))
        }
        Metric::UnexcusedDeliveries => (
            events.unexcused_deliveries,
            "repeated delivery",
            "that no fault accounts for".to_owned(),
        ),
        Metric::SettlementsLost => {
            let how = breakdown(&[
                (events.acks_discarded, "discarded before the broker"),
                (events.acks_stale, "sent on a later connection"),
                (events.acks_refused, "refused"),
                (events.acks_undone, "sent, yet the message came back"),
            ]);
            (events.settlements_lost(), "ack", format!("never applied: {how}{}", refusal()))
        }
        _ => return None,
    };
    (count > 0).then(|| format!("Route {}: {} {what}.", route.name, counted(count, noun)))
}

fn overall(metric: Metric, phase: &PhaseSummary) -> Option<String> {
    let sample = |metric| phase.samples.get(&metric).map(|names| names.join(", "));
    let repeats = |repeats: &Repeats, worst: Metric| {
        let how = breakdown(&[
            (repeats.redelivery, "from redelivery"),
            (repeats.republish, "from republishing"),
            (repeats.repeated_fanout, "from repeated fan-out"),
        ]);
        let (name, times) = (sample(worst)?, phase.metrics.show(worst));
        (repeats.total() > 0)
            .then(|| format!("Repeats: {how}. The worst message is {name}, {times} times."))
    };
    match metric {
        Metric::RepeatedExecutions => repeats(&phase.repeated_executions, Metric::WorstExecutions),
        Metric::RepeatedDeliveries => repeats(&phase.repeated_deliveries, Metric::WorstDeliveries),
        Metric::AbsentWorkers => Some(format!("Not subscribed at the end: {}.", sample(metric)?)),
        Metric::SettlementsLost if phase.acks_dropped_by_faults > 0 => Some(format!(
            "The scenario itself dropped {}; the bound `<= dropped` allows for those.",
            counted(phase.acks_dropped_by_faults, "ack")
        )),
        Metric::Lost if !phase.audit.read_dead_letters && phase.metrics.lost > Some(0) => {
            Some("Dead letters could not be read, so a missing message may be one.".to_owned())
        }
        _ => None,
    }
}
