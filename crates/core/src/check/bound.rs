//! One metric against its bound.

use indexmap::IndexMap;

use super::{Finding, accounting::describe};
use crate::{
    ledger::{ExcuseSummary, Ledger, PhaseSummary},
    model::{
        check::{Bound, Check, Comparison, Limit, Verdict},
        metric::{Metric, Unit},
        policy::{Attempts, Policy},
        text::grouped,
    },
};

/// Far less than one message in the largest run.
const ROUNDING: f64 = 1e-14;

pub fn judge(check: &Check, bound: &Bound, phase: &PhaseSummary, ledger: &Ledger) -> Finding {
    let Bound { metric, comparison, .. } = *bound;
    let (measured, limit) = (phase.metrics.get(metric), limit(bound, phase, ledger));
    let mut finding = Finding::of(check, Verdict::Pass, phase.metrics.show(metric));
    finding.bound = limit.map(|limit| wording(bound, limit));
    // Without a look in the dead-letter queue, only messages that settled are known not to be there.
    let unread = metric == Metric::DeadLettered
        && !phase.audit.read_dead_letters
        && phase.metrics.lost != Some(0);
    let Some(limit) = limit else {
        let why = "The broker's policy gives no such limit, could not be read, or differs between routes.";
        finding.worsen(Verdict::Inconclusive, why);
        return finding;
    };
    let failed = match measured.filter(|_| !unread) {
        Some(measured) => !holds(comparison, measured, limit),
        None => {
            let least = phase.at_least(metric);
            let too_many = least > 0.0 && exceeds(comparison, least, limit);
            if too_many {
                finding.measured = format!("at least {}", metric.unit().show(least));
            } else {
                finding.worsen(Verdict::Inconclusive, why_unknown(metric));
            }
            too_many
        }
    };
    if failed {
        finding.verdict = Verdict::Fail;
        describe(culprit(bound), phase, &mut finding);
    }
    if bound.limit == Limit::InFlight {
        finding.details.extend(excuses(metric, phase));
    }
    finding
}

/// The metric whose messages are the reason that a bound was missed.
fn culprit(bound: &Bound) -> Metric {
    use Metric::*;
    match (bound.limit, bound.metric) {
        (Limit::InFlight, ExecutionAmplification | RepeatedExecutions) => UnexcusedExecutions,
        (Limit::InFlight, DeliveryAmplification | RepeatedDeliveries) => UnexcusedDeliveries,
        (_, metric) => metric,
    }
}

/// A limit such as 99.9% has no exact binary form, and must still equal 999 of 1,000.
fn holds(comparison: Comparison, measured: f64, limit: f64) -> bool {
    let equal = (measured - limit).abs() <= limit.abs() * ROUNDING;
    comparison.holds(if equal { limit } else { measured }, limit)
}

/// Whether neither this value nor any greater one meets the bound.
fn exceeds(comparison: Comparison, least: f64, limit: f64) -> bool {
    match comparison {
        Comparison::Below => least >= limit,
        Comparison::AtMost | Comparison::Exactly => least > limit,
        Comparison::AtLeast | Comparison::Above => false,
    }
}

fn limit(bound: &Bound, phase: &PhaseSummary, ledger: &Ledger) -> Option<f64> {
    let allowance = |repeats: u64| match (bound.metric.unit(), phase.metrics.expected) {
        (Unit::Factor, Some(expected @ 1..)) => {
            expected.saturating_add(repeats) as f64 / expected as f64
        }
        _ => repeats as f64,
    };
    let excused = |picks: &dyn Fn(&ExcuseSummary) -> bool| -> u64 {
        phase.excuses.iter().filter(|it| picks(it)).map(|it| excused_by(it, bound.metric)).sum()
    };
    let from_policy = |policy: &Policy| match (bound.metric.unit(), policy.attempts) {
        (Unit::Seconds, _) => policy.redelivery_delay_ms.map(|delay_ms| delay_ms as f64 / 1e3),
        (_, Some(Attempts::AtMost(attempts))) => Some(attempts.into()),
        _ => None,
    };
    match bound.limit {
        Limit::Value(value) => Some(value),
        Limit::InFlight if bound.metric == Metric::SettlementsInterrupted => {
            Some(allowance(excused(&|it| !it.drops_acks)))
        }
        Limit::InFlight => Some(allowance(excused(&|_| true))),
        // An ack that a fault could have dropped is marked, and the tap knows how many it did.
        Limit::Dropped if matches!(bound.metric, Metric::SettlementsLost | Metric::Abandoned) => {
            Some(allowance(excused(&|it| it.drops_acks).min(phase.acks_dropped_by_faults)))
        }
        Limit::Dropped => Some(allowance(excused(&|it| it.drops_acks))),
        Limit::Policy => {
            let first = from_policy(ledger.policies.first()?);
            first.filter(|_| ledger.policies.iter().all(|policy| from_policy(policy) == first))
        }
    }
}

/// Names what accounts for the excused repeats. A fault that landed several times is named once.
fn excuses(metric: Metric, phase: &PhaseSummary) -> Option<String> {
    let mut by_cause = IndexMap::<&str, u64>::new();
    for excuse in phase.excuses.iter().filter(|it| excused_by(it, metric) > 0) {
        *by_cause.entry(&excuse.cause).or_default() += excused_by(excuse, metric);
    }
    let parts = by_cause.iter().map(|(cause, &count)| format!("{} by {cause}", grouped(count)));
    (!by_cause.is_empty()).then(|| format!("Excused: {}.", Vec::from_iter(parts).join("; ")))
}

/// How much of a metric one excuse accounts for.
fn excused_by(excuse: &ExcuseSummary, metric: Metric) -> u64 {
    use Metric::*;
    match metric {
        ExecutionAmplification | RepeatedExecutions => excuse.executions,
        DeliveryAmplification | RepeatedDeliveries => excuse.deliveries,
        Duplicates => excuse.duplicates,
        SettlementsLost | SettlementsInterrupted => excuse.failed_acks,
        Abandoned => excuse.abandoned,
        DeadLettered => excuse.dead_letters,
        _ => 0,
    }
}

fn wording(bound: &Bound, limit: f64) -> String {
    let verb = match bound.comparison {
        Comparison::Exactly if limit == 0.0 => "allowed",
        Comparison::Exactly => "required exactly",
        Comparison::AtMost => "allowed",
        Comparison::Below => "allowed under",
        Comparison::AtLeast => "required",
        Comparison::Above => "required over",
    };
    let source = match bound.limit {
        Limit::Value(_) => "",
        Limit::InFlight => " (excused)",
        Limit::Dropped => " (dropped by faults)",
        Limit::Policy => " (the policy)",
    };
    format!("{verb} {}{source}", bound.metric.unit().show(limit))
}

fn why_unknown(metric: Metric) -> &'static str {
    match metric {
        Metric::Reordered => "Order is known only for messages with `keys` whose work can be seen.",
        Metric::RecoveryTime => {
            "No fault ended in this phase, or a worker never came back from one."
        }
        Metric::DeadLettered => "Dead letters could not be read.",
        Metric::RetryDelay => "No returned message was delivered again.",
        Metric::LongestStall => "No worker was started.",
        Metric::PublishRate | Metric::GeneratorLag => "Too few messages were published.",
        _ => "It was not measured: that takes messages, a finished audit and evidence of work.",
    }
}
