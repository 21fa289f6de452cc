//! The outages that a phase met, against those that it expected.

use super::Finding;
use crate::{
    ledger::PhaseSummary,
    model::{
        check::Verdict,
        metric::Unit,
        text::{counted, grouped},
    },
};

pub fn met(phase: &PhaseSummary) -> Option<Finding> {
    let expected = phase.outages_expected?;
    let outages = Vec::from_iter(phase.faults.iter().filter(|fault| fault.is_outage));
    let measured = counted(outages.len() as u64, "outage");
    let mut finding = Finding::new("outages", "Outages", Verdict::Pass, measured);
    finding.bound = Some(format!("expected at least {expected}"));
    if outages.iter().filter(|outage| outage.hit).count() < expected as usize {
        let why = "Too few outages met any work to prove anything. Restart the broker while the \
                   run publishes, or lower `at_least`.";
        finding.worsen(Verdict::Inconclusive, why);
    }
    for outage in outages {
        let time = |seconds| Unit::Seconds.show(seconds);
        let start = outage.started_at.unwrap_or_default();
        let end = match (outage.ended_at, outage.recovery_seconds) {
            (None, _) => "the broker did not come back".to_owned(),
            (Some(end), None) => format!("the broker was back after {}", time(end - start)),
            (Some(end), Some(recovery)) => format!(
                "the broker was back after {}, and work went on {} later",
                time(end - start),
                time(recovery)
            ),
        };
        let [in_flight, stored] = [outage.in_flight, outage.backlog].map(grouped);
        let met = format!("{in_flight} in flight and {stored} stored");
        finding.details.push(format!("At {}, with {met}: {end}.", time(start)));
    }
    Some(finding)
}
