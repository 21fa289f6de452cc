//! What a reader sees first: one sentence, and the deciding numbers against their bounds.

use indexmap::IndexSet;

use super::{PhaseReport, Report, wording};
use crate::{
    check::Finding,
    model::{
        check::Verdict,
        metric::{Metric, Metrics},
        text::{counted, grouped},
    },
};

const MAX_CLAUSES: usize = 3;

/// The numbers that tell a healthy run from a redelivery storm, each with the other metrics
/// through which a scenario may bound it.
const DECIDING: [(Metric, &[Metric]); 4] = [
    (Metric::SettleRate, &[Metric::Lost, Metric::Abandoned]),
    (Metric::ExecutionAmplification, &[Metric::RepeatedExecutions, Metric::WorstExecutions]),
    (Metric::DeliveryAmplification, &[Metric::RepeatedDeliveries, Metric::WorstDeliveries]),
    (Metric::SettlementsLost, &[]),
];

pub struct Card {
    pub title: &'static str,
    pub value: String,
    /// `None` if the scenario does not check it.
    pub verdict: Option<Verdict>,
    pub bound: String,
    /// The number in plain words.
    pub meaning: String,
}

fn about<'a>(report: &'a Report, phase: &'a str) -> impl Iterator<Item = &'a Finding> {
    report.findings().filter(move |finding| finding.phase.as_deref() == Some(phase))
}

/// The worst finding about a phase. One that was never audited has none.
pub fn phase_verdict(report: &Report, phase: &str) -> Verdict {
    about(report, phase).map(|finding| finding.verdict).max().unwrap_or(Verdict::Inconclusive)
}

/// The first of the phases that went worst.
pub fn focus(report: &Report) -> Option<&PhaseReport> {
    report
        .phases
        .iter()
        .filter(|phase| phase.skipped.is_none())
        .rev()
        .max_by_key(|phase| phase_verdict(report, &phase.name))
}

pub fn cards(report: &Report, phase: &PhaseReport) -> Vec<Card> {
    let card = |(metric, related): (Metric, &[Metric])| {
        let own = |finding: &Finding| finding.check == metric.name();
        let bounds = about(report, &phase.name)
            .filter(|it| own(it) || related.iter().any(|other| it.check == other.name()));
        let finding = bounds.max_by_key(|it| (own(it), it.verdict));
        let bound = match finding {
            Some(finding) if own(finding) => finding.bound.clone().unwrap_or("no bound".into()),
            Some(finding) => wording::finding(finding),
            None => "not checked".to_owned(),
        };
        Card {
            title: metric.title(),
            value: phase.metrics.show(metric),
            verdict: finding.map(|finding| finding.verdict),
            bound,
            meaning: meaning(metric, &phase.metrics).unwrap_or("It was not measured.".into()),
        }
    };
    DECIDING.map(card).into()
}

fn meaning(metric: Metric, metrics: &Metrics) -> Option<String> {
    let messages = counted(metrics.expected?, "message");
    Some(match metric {
        Metric::SettleRate => {
            format!("{} of {messages} worked and acked", grouped(metrics.settled?))
        }
        Metric::ExecutionAmplification => match metrics.repeated_executions? {
            0 => "No work ran twice".to_owned(),
            repeats => format!("Finished work ran again {}", counted(repeats, "time")),
        },
        Metric::DeliveryAmplification => {
            format!("{} for {messages}", counted(metrics.deliveries?, "delivery"))
        }
        _ => match metrics.settlements_lost? {
            0 => "No ack went missing".to_owned(),
            _ => "Acks that the broker never applied".to_owned(),
        },
    })
}

/// What happened, for someone who has never seen the tool.
pub fn headline(report: &Report) -> String {
    if report.verdict == Verdict::Pass {
        return success(report);
    }
    if let (Some(why), Verdict::Inconclusive) = (&report.incomplete, report.verdict) {
        return wording::sentence(&format!("nothing was proved, because {why}"));
    }
    let focus = focus(report);
    let mut clauses = IndexSet::new();
    for finding in report.deciding() {
        let phase = focus.filter(|phase| finding.phase.as_ref() == Some(&phase.name));
        let failed = phase.filter(|_| finding.verdict == Verdict::Fail);
        let plain = failed.map_or(Vec::new(), |phase| plainly(&finding.check, &phase.metrics));
        if plain.is_empty() && (phase.is_some() || clauses.is_empty()) {
            let point = finding.details.first().filter(|_| finding.check == "points");
            let point = point.map(|it| it.trim_end_matches('.').to_owned());
            clauses.insert(point.unwrap_or_else(|| wording::finding(finding)));
        }
        clauses.extend(plain);
    }
    let opening = (report.verdict == Verdict::Inconclusive)
        .then(|| "Nothing failed, but evidence is missing".to_owned());
    let clauses = opening.into_iter().chain(clauses).take(MAX_CLAUSES);
    clauses.map(|clause| wording::sentence(&clause)).collect::<Vec<_>>().join(" ")
}

/// What a failed check means; empty where its own words are the plainest.
fn plainly(check: &str, metrics: &Metrics) -> Vec<String> {
    let messages = counted(metrics.expected.unwrap_or(0), "message");
    let positive = |count: Option<u64>| count.filter(|&count| count > 0);
    let ended = |count: Option<u64>, how: &str| {
        let verb = if count == Some(1) { "was" } else { "were" };
        Some(format!("{} of {messages} {verb} {how}", grouped(positive(count)?)))
    };
    let lost = ended(metrics.lost, "lost");
    let abandoned = ended(metrics.abandoned, "left on the broker");
    let dead = ended(metrics.dead_lettered, "dead-lettered");
    let clauses = match check {
        "drain" | "accounting" => vec![lost, abandoned, ended(metrics.corrupt, "altered")],
        "settle_rate" => vec![lost, abandoned, dead],
        "lost" => vec![lost],
        "abandoned" => vec![abandoned],
        "dead_lettered" => vec![dead],
        "reordered" => vec![ended(metrics.reordered, "worked out of order")],
        "execution_amplification" | "repeated_executions" => {
            let repeats = positive(metrics.repeated_executions);
            vec![repeats.map(|count| format!("finished work ran again {}", counted(count, "time")))]
        }
        "delivery_amplification" | "repeated_deliveries" => {
            let deliveries = positive(metrics.repeated_deliveries).and(metrics.deliveries);
            vec![deliveries.map(|count| format!("the broker made {} deliveries", grouped(count)))]
        }
        "settlements_lost" => {
            let acks = positive(metrics.settlements_lost);
            vec![acks.map(|count| format!("the broker never applied {}", counted(count, "ack")))]
        }
        _ => Vec::new(),
    };
    clauses.into_iter().flatten().collect()
}

/// Claims only what was measured: a scenario may pass with losses or repeats that it allows.
fn success(report: &Report) -> String {
    let total = |of: fn(&Metrics) -> Option<u64>| {
        report.phases.iter().map(|phase| of(&phase.metrics)).sum::<Option<u64>>()
    };
    let messages = counted(report.messages.unwrap_or(0), "message");
    let settled = match total(|it| it.settled) {
        None => format!("Every check held for {messages}"),
        all if all == report.messages => format!("{messages} sent, and every one settled"),
        Some(some) => format!("{} of {messages} settled, which the scenario allows", grouped(some)),
    };
    let faults = || report.phases.iter().flat_map(|phase| &phase.faults);
    let met =
        [(false, "injected fault"), (true, "outage")].into_iter().filter_map(|(kind, noun)| {
            let count = faults().filter(|fault| fault.is_outage == kind).count() as u64;
            (count > 0).then(|| counted(count, noun))
        });
    let through = match &*Vec::from_iter(met).join(" and ") {
        "" => String::new(),
        met => format!(", through {met}"),
    };
    let repeats = match total(|it| it.repeated_executions) {
        None => String::new(),
        Some(0) => " No work ran twice.".to_owned(),
        Some(repeats) => format!(" Finished work ran again {}.", counted(repeats, "time")),
    };
    format!("{settled}{through}.{repeats}")
}
