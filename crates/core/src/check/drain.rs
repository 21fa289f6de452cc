//! What every drain finds, whatever checks the scenario goes on to make.

use super::{Finding, accounting::describe};
use crate::{
    ledger::{FaultSummary, PhaseSummary},
    model::{
        check::Verdict,
        event::DrainEnd,
        metric::{Metric, Unit},
        run::PhaseInfo,
        text::{counted, grouped},
    },
};

pub fn findings(info: &PhaseInfo, phase: &PhaseSummary) -> Vec<Finding> {
    let named = |finding| Finding { phase: Some(phase.name.clone()), ..finding };
    if let Some(why) = &phase.skipped {
        return vec![named(Finding::new(
            "skipped",
            "",
            Verdict::Pass,
            format!("does not apply: {why}"),
        ))];
    }
    let others = phase.faults.iter().filter(|it| it.point.is_none() && (it.hit || !it.is_extra));
    let others = others.filter(|it| !it.is_outage).map(fault).chain(super::outages::met(phase));
    let faults = points(phase).into_iter().chain(others);
    let faults = faults.chain(super::producer::submissions(phase)).map(named);
    faults.chain([drain(info, phase).about(phase)]).collect()
}

/// The faults that were aimed at points of the handler's trace, as one finding.
fn points(phase: &PhaseSummary) -> Option<Finding> {
    let all = Vec::from_iter(phase.faults.iter().filter(|fault| fault.point.is_some()));
    let (tried, total) = (all.iter().filter(|fault| fault.hit).count() as u64, all.len() as u64);
    let measured = format!("{} of {} tried", grouped(tried), counted(total, "point"));
    let mut finding = Finding::new("points", "Points", Verdict::Pass, measured);
    for FaultSummary { description, harm, .. } in &all {
        let Some(harm) = harm else { continue };
        finding.worsen(Verdict::Fail, format!("{description}: {harm}."));
        finding.messages.extend(harm.split(' ').next().map(str::to_owned));
    }
    if finding.verdict == Verdict::Pass {
        for missed in all.iter().filter(|fault| !fault.hit) {
            finding.worsen(Verdict::Inconclusive, format!("Not tried: {}.", missed.description));
        }
    }
    (total > 0).then_some(finding)
}

fn drain(info: &PhaseInfo, phase: &PhaseSummary) -> Finding {
    let metrics = &phase.metrics;
    let messages = counted(phase.routes.iter().map(|route| route.expected).sum(), "message");
    let stalled = phase.ending == Some(DrainEnd::Stalled);
    let measured = match (phase.ending, phase.seconds) {
        (Some(DrainEnd::Stalled), _) => format!("stalled; {messages} audited"),
        (Some(DrainEnd::Until), _) => format!("stopped at its `until`; {messages} audited"),
        (_, Some(seconds)) => format!("{messages} in {}", Unit::Seconds.show(seconds)),
        (_, None) => messages,
    };
    let mut finding = Finding::new("drain", "Drain and audit", Verdict::Pass, measured);
    finding.details.extend(phase.stuck.iter().map(|line| format!("Stalled: {line}.")));
    // A stall that left nothing behind is for the checks to judge: the messages are gone.
    if stalled && (metrics.abandoned > Some(0) || metrics.unpublished > Some(0)) {
        finding.verdict = Verdict::Fail;
    }
    if stalled && phase.late_acks > 0 {
        let late = counted(phase.late_acks, "ack");
        finding.worsen(Verdict::Fail, format!("{late} came only as the workers were stopped."));
    }
    let unchecked = [
        (Metric::Lost, !info.bounds_lost),
        (Metric::Abandoned, !info.bounds_abandoned),
        (Metric::DeadLettered, info.forbids_dead_letters),
        (Metric::Corrupt, true),
    ];
    for (metric, forbidden) in unchecked {
        if forbidden && phase.at_least(metric) > 0.0 {
            finding.verdict = Verdict::Fail;
            describe(metric, phase, &mut finding);
        }
    }
    if metrics.unpublished != Some(0) {
        finding.verdict = finding.verdict.max(Verdict::Inconclusive);
        describe(Metric::Unpublished, phase, &mut finding);
    }
    if phase.ending.is_none() && phase.audit.unfinished.is_none() {
        finding.worsen(Verdict::Inconclusive, "The drain did not finish.");
    }
    for route in phase.routes.iter().filter(|route| route.events.foreign > 0) {
        let why = format!(
            "Route {} received messages that are not this run's; none was acked.",
            route.name
        );
        finding.worsen(Verdict::Inconclusive, why);
    }
    if !phase.audit.read_dead_letters && phase.audit.unfinished.is_none() {
        let note =
            "The dead-letter policy was not read, so a missing message may be a dead letter.";
        finding.details.push(note.to_owned());
    }
    finding
}

fn fault(fault: &FaultSummary) -> Finding {
    let mut met = format!("{} in flight", grouped(fault.in_flight));
    if fault.backlog > 0 {
        met += &format!(" and {} stored", grouped(fault.backlog));
    }
    let (verdict, outcome, advice) = match (fault.started_at, fault.hit) {
        (None, _) => (
            Verdict::Inconclusive,
            "never fired".to_owned(),
            Some(
                "Its trigger was never met while its target had work. Trigger it earlier, or publish more.",
            ),
        ),
        (Some(_), false) => (
            Verdict::Inconclusive,
            "hit nothing".to_owned(),
            Some("It proves nothing. Give it a `when` that is met while its target has work."),
        ),
        (Some(_), true) if fault.in_flight + fault.backlog == 0 => {
            (Verdict::Pass, "landed".to_owned(), None)
        }
        (Some(_), true) => (Verdict::Pass, format!("landed on {met}"), None),
    };
    let mut finding =
        Finding::new("fault", "Fault", verdict, format!("{}: {outcome}", fault.description));
    finding.details.extend(advice.map(str::to_owned));
    finding
}
