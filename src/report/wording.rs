//! Sentences that several formats share. They are raw text: each format escapes them its own way.

use super::Report;
use crate::{
    check::{Finding, StepResult},
    explain::{Cause, Timeline},
    model::{
        check::{Comparison, Verdict},
        metric::{Metric, Unit},
        run::{BrokerInfo, Param},
        text::counted,
    },
};

pub const PERCENTILES: [(Metric, &str); 5] = [
    (Metric::LatencyP50, "p50"),
    (Metric::LatencyP90, "p90"),
    (Metric::LatencyP99, "p99"),
    (Metric::LatencyP999, "p99.9"),
    (Metric::LatencyMax, "max"),
];
pub const DEBUG_NOTE: &str = "This is a debug build: its timings are not representative.";
const MAX_DETAILS: usize = 12;
const MAX_EXAMPLES: usize = 5;

pub fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "pass",
        Verdict::Inconclusive => "inconclusive",
        Verdict::Fail => "fail",
    }
}

pub fn value(metric: Metric, value: Option<f64>) -> String {
    value.map_or("unknown".to_owned(), |value| metric.unit().show(value))
}

pub fn more_is_better(metric: Metric) -> bool {
    metric.unit().natural_comparison() == Comparison::AtLeast
}

/// "212, allowed 0".
pub fn measurement(finding: &Finding) -> String {
    match &finding.bound {
        Some(bound) => format!("{}, {bound}", finding.measured),
        None => finding.measured.clone(),
    }
}

/// "Lost settlements: 212, allowed 0".
pub fn finding(finding: &Finding) -> String {
    match &*finding.title {
        "" => measurement(finding),
        title => format!("{title}: {}", measurement(finding)),
    }
}

/// What lies behind a finding, and a few of the messages that show it.
pub fn details(finding: &Finding) -> Vec<String> {
    let mut lines = Vec::from_iter(finding.details.iter().take(MAX_DETAILS).cloned());
    if let left @ 1.. = finding.details.len() - lines.len() {
        lines.push(format!("report.json has {}.", counted(left as u64, "more line")));
    }
    if !finding.messages.is_empty() {
        let examples = &finding.messages[..finding.messages.len().min(MAX_EXAMPLES)];
        lines.push(format!("For example: {}.", examples.join(", ")));
    }
    lines
}

pub fn cause(cause: &Cause) -> [String; 2] {
    [format!("Likely cause: {}", cause.summary), format!("Usual fix: {}", cause.advice)]
}

/// "lost: 1 copy, 1 delivery, 0 executions on route sink, in phase storm; a child of w17".
pub fn fate(timeline: &Timeline) -> String {
    let Timeline { route, phase, .. } = timeline;
    let counts = [
        (timeline.copies, "copy"),
        (timeline.deliveries, "delivery"),
        (timeline.executions, "execution"),
    ];
    let counts = counts.map(|(count, noun)| counted(count.into(), noun)).join(", ");
    let state = timeline.state.unwrap_or("end unknown").replace('_', "-");
    let parent = timeline.parent.as_ref().map_or(String::new(), |it| format!("; a child of {it}"));
    format!("{state}: {counts} on route {route}, in phase {phase}{parent}")
}

/// Whether a step's findings each get a line, rather than the step's own line saying it all.
pub fn lists_findings(step: &StepResult) -> bool {
    step.findings.len() > 1 || step.seconds.is_none()
}

/// A step in one line: the findings that decided it.
pub fn outcome(step: &StepResult) -> String {
    let deciding = Vec::from_iter(step.findings.iter().filter(|it| it.verdict == step.verdict));
    match (&deciding[..], &step.findings[..]) {
        ([], []) if step.seconds.is_none() => "not reached, or not finished".to_owned(),
        ([], _) => "not finished".to_owned(),
        ([only], [_]) => measurement(only),
        (many, _) => many.iter().map(|it| finding(it)).collect::<Vec<_>>().join("; "),
    }
}

/// "4 of 12 steps failed".
pub fn tally(report: &Report) -> String {
    let steps = counted(report.steps.len() as u64, "step");
    let count = |verdict| report.steps.iter().filter(|step| step.verdict == verdict).count();
    match (count(Verdict::Fail), count(Verdict::Inconclusive)) {
        (0, 0) => format!("{steps} passed"),
        (0, unsure) => format!("{unsure} of {steps} inconclusive"),
        (failed, 0) => format!("{failed} of {steps} failed"),
        (failed, unsure) => format!("{failed} of {steps} failed, {unsure} inconclusive"),
    }
}

/// "10 (from --set)".
pub fn param(param: &Param) -> String {
    match param.source.origin() {
        Some(origin) => format!("{} (from {origin})", param.value),
        None => param.value.clone(),
    }
}

/// The size of the run and every override, so that a small run cannot pose as the full gate.
pub fn scale(report: &Report) -> String {
    let messages = report.messages.map_or("no audited messages".into(), |n| counted(n, "message"));
    let overrides = report.params.iter().filter(|it| it.source.origin().is_some());
    let overrides = overrides.map(|it| format!("{}={}", it.name, param(it)));
    let caveats = report.gate.iter().flat_map(|gate| gate.caveats());
    let shards = report.shards.map(|count| counted(count.into(), "shard"));
    [messages]
        .into_iter()
        .chain(shards)
        .chain(caveats)
        .chain(overrides)
        .collect::<Vec<_>>()
        .join(", ")
}

/// "ActiveMQ Artemis 2.44 over STOMP 1.2, docker runtime".
pub fn broker(broker: &BrokerInfo) -> String {
    let place = match &broker.runtime {
        Some(runtime) => format!(", {runtime} runtime"),
        None => format!(" at {}", broker.url),
    };
    format!("{} over {}{place}", broker.product, broker.protocol)
}

pub fn profile(report: &Report) -> &'static str {
    if report.debug_build { "debug" } else { "release" }
}

/// What is needed to repeat a run, besides its parameters.
pub fn facts(report: &Report) -> Vec<(&'static str, String)> {
    vec![
        ("Command", report.command.clone()),
        ("Seed", report.seed.to_string()),
        ("Broker", report.broker.as_ref().map_or("not reached".to_owned(), broker)),
        ("Build", format!("ackcheck {}, {}", report.version, profile(report))),
        ("Started", report.started_at.clone()),
        ("Took", Unit::Seconds.show(report.seconds)),
        ("Run id", report.run_id.clone()),
    ]
}

/// Begins with a capital and ends with a full stop.
pub fn sentence(text: &str) -> String {
    let mut letters = text.trim_end_matches('.').chars();
    let first = letters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(letters).chain(['.']).collect()
}

/// One argument of a command that the reader may paste into a shell.
pub fn quoted(argument: &str) -> String {
    let plain = |letter: char| letter.is_ascii_alphanumeric() || "_-./=:,+@%".contains(letter);
    if argument.chars().all(plain) && !argument.is_empty() {
        return argument.to_owned();
    }
    format!("'{}'", argument.replace('\'', r"'\''"))
}
