//! `settle_rate: ">= 100%"` to a [`Check`].

use crate::{
    model::{
        check::{Bound, Check, Comparison, Limit},
        metric::{Metric, Unit},
    },
    scenario::{
        Problem,
        node::{Place, unknown},
        scalar,
        spec::Checks,
    },
};

/// Longer spellings first.
const COMPARISONS: [(&str, Comparison); 8] = [
    ("<=", Comparison::AtMost),
    ("≤", Comparison::AtMost),
    (">=", Comparison::AtLeast),
    ("≥", Comparison::AtLeast),
    ("==", Comparison::Exactly),
    ("=", Comparison::Exactly),
    ("<", Comparison::Below),
    (">", Comparison::Above),
];

/// The step's name and its checks.
pub fn compile(Checks(demands): &Checks, place: Place) -> Result<(String, Vec<Check>), Problem> {
    let (mut name, mut checks) = (None, Vec::new());
    for (key, value) in &demands.0 {
        match (key.as_str(), value.trim()) {
            ("name", text) => name = Some(text.to_owned()),
            ("accounting", "complete") => checks.push(Check::Accounting),
            ("accounting", _) => return Err(value.problem("expected `complete`")),
            ("counters", "agree") => checks.push(Check::Counters),
            ("counters", _) => return Err(value.problem("expected `agree`")),
            (other, text) => {
                let names = || {
                    Metric::ALL.iter().map(|metric| metric.name()).chain([
                        "accounting",
                        "counters",
                        "name",
                    ])
                };
                let metric = Metric::ALL.iter().find(|metric| metric.name() == other);
                let metric = metric.ok_or_else(|| key.problem(unknown("check", other, names())))?;
                checks.push(Check::Bound(bound(*metric, text).map_err(|why| value.problem(why))?));
            }
        }
    }
    let title = match &checks[..] {
        [] => return Err(Problem::at(place, "this `check` checks nothing")),
        [only] => only.title(),
        _ => "Checks",
    };
    Ok((name.unwrap_or_else(|| title.to_owned()), checks))
}

fn bound(metric: Metric, text: &str) -> Result<Bound, String> {
    use Metric::*;
    let written = COMPARISONS
        .iter()
        .find_map(|(sign, comparison)| Some((*comparison, text.strip_prefix(sign)?.trim())));
    let text = written.map_or(text, |(_, rest)| rest);
    let unit = metric.unit();
    let limit = match (text, metric, unit) {
        ("policy", WorstDeliveries | WorstExecutions | RetryDelay, _) => Limit::Policy,
        (
            "in_flight",
            RepeatedExecutions
            | RepeatedDeliveries
            | Duplicates
            | SettlementsInterrupted
            | DeadLettered,
            _,
        )
        | ("in_flight", _, Unit::Factor) => Limit::InFlight,
        ("dropped", SettlementsLost | Abandoned | RepeatedExecutions | RepeatedDeliveries, _) => {
            Limit::Dropped
        }
        ("policy" | "in_flight" | "dropped", ..) => {
            return Err(format!("`{text}` is no bound for {}", metric.name()));
        }
        (_, _, Unit::Count) => Limit::Value(scalar::whole(text, 0, u32::MAX)?.into()),
        (_, _, Unit::Share) => Limit::Value(scalar::share(text)?),
        (_, _, Unit::Seconds) => Limit::Value(scalar::duration(text)?.as_secs_f64()),
        (_, _, Unit::Factor) => {
            let factor = scalar::decimal(text, "x").filter(|&factor| factor >= 1.0);
            Limit::Value(factor.ok_or_else(|| {
                format!(
                    "expected a factor of 1 or more, such as 1.05x, or `in_flight`, not `{text}`"
                )
            })?)
        }
        (_, _, Unit::PerSecond) => Limit::Value(
            scalar::decimal(text, "/s")
                .ok_or_else(|| format!("expected a rate such as 500/s, not `{text}`"))?,
        ),
    };
    let comparison = match (written, limit) {
        (Some((comparison, _)), _) => comparison,
        (None, Limit::InFlight | Limit::Dropped) => Comparison::AtMost,
        (None, _) if metric == RetryDelay => Comparison::AtLeast,
        (None, _) => unit.natural_comparison(),
    };
    Ok(Bound { metric, comparison, limit })
}
