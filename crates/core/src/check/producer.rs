//! Whether a user's producer went on accepting messages.

use super::Finding;
use crate::{
    ledger::PhaseSummary,
    model::{check::Verdict, text::grouped},
};

/// What became of its promises is for the accounting to say.
pub fn submissions(phase: &PhaseSummary) -> Option<Finding> {
    let tally = phase.submissions.as_ref()?;
    let measured = format!("{} of {} promised", grouped(tally.promised), grouped(tally.submitted));
    let mut finding = Finding::new("submissions", "Submissions", Verdict::Pass, measured);
    if tally.stalled {
        let last = tally.last_failure.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
        finding.worsen(Verdict::Fail, format!("The producer stopped accepting messages{last}."));
    }
    Some(finding)
}
