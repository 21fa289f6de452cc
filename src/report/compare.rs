//! Two runs side by side: what got worse, and whether they can be compared at all.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{
    PhaseReport, Report,
    document::json,
    terminal::{Lines, badge},
    wording,
};
use crate::model::{
    check::Verdict,
    metric::{Metric, Unit},
    run::{BrokerInfo, FORMAT},
    text::counted,
};

/// A latency that moved by less than this is noise, however small it was.
const LATENCY_FLOOR_SECONDS: f64 = 0.001;

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// Any change for the worse is a regression.
    Strict,
    /// Strict, unless the phase has faults: how much they repeat differs from run to run.
    Repeats,
    Tolerant,
    /// Too noisy to judge from two runs.
    Shown,
}

const RULES: [(Metric, Rule); 19] = [
    (Metric::SettleRate, Rule::Strict),
    (Metric::Lost, Rule::Strict),
    (Metric::Abandoned, Rule::Strict),
    (Metric::DeadLettered, Rule::Strict),
    (Metric::Corrupt, Rule::Strict),
    (Metric::Unpublished, Rule::Strict),
    (Metric::AbsentWorkers, Rule::Strict),
    (Metric::Reordered, Rule::Repeats),
    (Metric::SettlementsLost, Rule::Repeats),
    (Metric::ExecutionAmplification, Rule::Repeats),
    (Metric::DeliveryAmplification, Rule::Repeats),
    (Metric::Throughput, Rule::Tolerant),
    (Metric::LatencyP50, Rule::Tolerant),
    (Metric::LatencyP90, Rule::Shown),
    (Metric::LatencyP99, Rule::Tolerant),
    (Metric::LatencyP999, Rule::Shown),
    (Metric::LatencyMax, Rule::Shown),
    (Metric::LongestStall, Rule::Shown),
    (Metric::RecoveryTime, Rule::Shown),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Change {
    Steady,
    Improved,
    Regressed,
    /// Measured before, and not after.
    Unknown,
    NotJudged,
}

#[derive(Serialize)]
struct Row {
    phase: String,
    metric: Metric,
    before: Option<f64>,
    after: Option<f64>,
    change: Change,
}

#[derive(Serialize)]
struct WorseStep {
    id: String,
    name: String,
    before: Verdict,
    after: Verdict,
}

#[derive(Serialize)]
pub struct Comparison {
    format: u32,
    /// Fail for a regression; inconclusive if the runs are not comparable or a figure is missing.
    pub verdict: Verdict,
    /// A share: 0.1 for 10%.
    tolerance: f64,
    not_comparable: Vec<String>,
    notes: Vec<String>,
    worse_steps: Vec<WorseStep>,
    metrics: Vec<Row>,
}

impl Comparison {
    pub fn new(before: &Report, after: &Report, tolerance: f64) -> Self {
        let not_comparable = obstacles(before, after);
        let is_judged = not_comparable.is_empty();
        let phases = before.phases.iter().zip(&after.phases).filter(|(a, b)| a.name == b.name);
        let rows = phases.flat_map(|(a, b)| rows(a, b, is_judged.then_some(tolerance)));
        let metrics = Vec::from_iter(rows);
        let steps = before.steps.iter().zip(&after.steps);
        let worse =
            steps.filter(|(a, b)| is_judged && b.verdict > a.verdict).map(|(a, b)| WorseStep {
                id: b.id.clone(),
                name: b.name.clone(),
                before: a.verdict,
                after: b.verdict,
            });
        let worse_steps = Vec::from_iter(worse);
        let of_rows = metrics.iter().map(|row| match row.change {
            Change::Regressed => Verdict::Fail,
            Change::Unknown => Verdict::Inconclusive,
            _ => Verdict::Pass,
        });
        let best = if is_judged { Verdict::Pass } else { Verdict::Inconclusive };
        let verdict = of_rows.chain(worse_steps.iter().map(|it| it.after)).fold(best, Verdict::max);
        let notes = notes(before, after);
        Self { format: FORMAT, verdict, tolerance, not_comparable, notes, worse_steps, metrics }
    }

    pub fn to_json(&self) -> String {
        json(self)
    }

    /// Whole lines, each with its newline.
    pub fn terminal(&self) -> String {
        let mut lines = Lines::new();
        for rows in self.metrics.chunk_by(|a, b| a.phase == b.phase) {
            let head = [&*format!("Phase {}", rows[0].phase), "Before", "After", "Change", ""];
            let head = head.map(str::to_owned).to_vec();
            lines.table([head].into_iter().chain(rows.iter().map(Row::cells)));
            lines.verbatim("");
        }
        for WorseStep { id, name, before, after } in &self.worse_steps {
            lines.push("Step  ", &format!("{id} {name}: {before} before, {after} after"));
        }
        self.notes.iter().for_each(|note| lines.push("Note  ", note));
        lines.push(&format!("{}  ", badge(self.verdict)), &self.conclusion());
        self.not_comparable.iter().for_each(|why| lines.push("      ", why));
        lines.text
    }

    fn conclusion(&self) -> String {
        let rows = self.metrics.iter().filter(|row| row.change == Change::Regressed).count();
        let steps = self.worse_steps.iter().filter(|step| step.after == Verdict::Fail).count();
        let tolerance = format!("at a tolerance of {}%", (self.tolerance * 1e4).round() / 100.0);
        match self.verdict {
            _ if !self.not_comparable.is_empty() => "These runs are not comparable.".to_owned(),
            Verdict::Pass => format!("No regression {tolerance}."),
            Verdict::Inconclusive => "The second run lacks evidence that the first had.".to_owned(),
            Verdict::Fail => {
                format!("{} {tolerance}.", counted((rows + steps) as u64, "regression"))
            }
        }
    }
}

/// Without a tolerance, nothing is judged.
fn rows(before: &PhaseReport, after: &PhaseReport, tolerance: Option<f64>) -> Vec<Row> {
    let is_calm = before.faults.is_empty() && before.in_flight_at_faults == 0;
    let row = |(metric, rule): (Metric, Rule)| {
        let (a, b) = (before.metrics.get(metric), after.metrics.get(metric));
        let tolerance = tolerance.and_then(|tolerance| match rule {
            Rule::Strict => Some(0.0),
            Rule::Repeats if is_calm => Some(0.0),
            Rule::Repeats | Rule::Tolerant => Some(tolerance),
            Rule::Shown => None,
        });
        let change = match (a, b, tolerance) {
            (None, None, _) => return None,
            (Some(a), Some(b), Some(tolerance)) => change(metric, a, b, tolerance),
            (Some(_), None, Some(_)) => Change::Unknown,
            _ => Change::NotJudged,
        };
        Some(Row { phase: before.name.clone(), metric, before: a, after: b, change })
    };
    RULES.into_iter().filter_map(row).collect()
}

fn change(metric: Metric, before: f64, after: f64, tolerance: f64) -> Change {
    let floor = if metric.unit() == Unit::Seconds { LATENCY_FLOOR_SECONDS } else { 0.0 };
    if (after - before).abs() <= (before * tolerance).max(floor) {
        Change::Steady
    } else if (after > before) == wording::more_is_better(metric) {
        Change::Improved
    } else {
        Change::Regressed
    }
}

impl Row {
    fn cells(&self) -> Vec<String> {
        let show = |value| wording::value(self.metric, value);
        let relative = match self.before.zip(self.after) {
            Some((a, b)) if a > 0.0 && a != b => format!("{:+.1}%", (b - a) / a * 100.0),
            _ => String::new(),
        };
        let mark = match self.change {
            Change::Regressed => "REGRESSED",
            Change::Improved => "improved",
            Change::Unknown => "MISSING",
            Change::Steady | Change::NotJudged => "",
        };
        vec![self.metric.title().into(), show(self.before), show(self.after), relative, mark.into()]
    }
}

/// What must be the same in both runs, by name.
fn conditions(report: &Report) -> BTreeMap<String, String> {
    let BrokerInfo { product, protocol, runtime, .. } = report.broker.clone().unwrap_or_default();
    // A new version of the same broker is a thing worth comparing.
    let make = product.split(|letter: char| letter.is_ascii_digit()).next().unwrap_or_default();
    let phases =
        report.phases.iter().map(|it| format!("{} of {}", it.name, counted(it.planned, "message")));
    let steps = report.steps.iter().map(|step| (format!("Step {}", step.id), step.name.clone()));
    let params =
        report.params.iter().map(|it| (format!("Parameter {}", it.name), it.value.clone()));
    let fixed = [
        ("The broker", make.trim_end_matches([' ', '/']).to_owned()),
        ("The protocol", protocol),
        ("The runtime", runtime.unwrap_or("your own broker".to_owned())),
        ("The build", wording::profile(report).to_owned()),
        ("The load", phases.collect::<Vec<_>>().join(", ")),
    ];
    fixed
        .map(|(name, value)| (name.to_owned(), value))
        .into_iter()
        .chain(steps)
        .chain(params)
        .collect()
}

fn obstacles(before: &Report, after: &Report) -> Vec<String> {
    if before.scenario != after.scenario {
        return vec![format!(
            "The scenario differs: {}, then {}.",
            before.scenario, after.scenario
        )];
    }
    let broken =
        [("first", before), ("second", after)].into_iter().filter_map(|(which, report)| {
            Some(format!("The {which} is not whole: {}.", report.incomplete.as_ref()?))
        });
    let broken = Vec::from_iter(broken);
    if !broken.is_empty() {
        return broken;
    }
    let (a, b) = (conditions(before), conditions(after));
    let names = BTreeSet::from_iter(a.keys().chain(b.keys()));
    let differing = names.into_iter().filter(|name| a.get(*name) != b.get(*name)).map(|name| {
        let [a, b] = [&a, &b].map(|side| side.get(name).map_or("absent", String::as_str));
        format!("{name} differs: {a}, then {b}.")
    });
    differing.collect()
}

fn notes(before: &Report, after: &Report) -> Vec<String> {
    let product = |report: &Report| report.broker.as_ref().map(|broker| broker.product.clone());
    let products = product(before).zip(product(after)).filter(|(a, b)| a != b);
    let verdicts =
        Some((before.verdict, after.verdict)).filter(|&it| it != (Verdict::Pass, Verdict::Pass));
    let notes = [
        verdicts.map(|(a, b)| format!("The runs' own verdicts are {a}, then {b}.")),
        (before.shards != after.shards).then(|| {
            let [a, b] = [before, after].map(|it| counted(it.shards.unwrap_or(1).into(), "shard"));
            format!("The runs had {a}, then {b}, each with workers of its own.")
        }),
        products.map(|(a, b)| format!("The broker is {a}, then {b}.")),
        (before.debug_build && after.debug_build).then(|| wording::DEBUG_NOTE.to_owned()),
    ];
    notes.into_iter().flatten().collect()
}
