//! Says why a run failed. Like `check` it is pure, and it reads what happened, never how the
//! scenario set its workers up.

mod case;
mod cause;
mod detect;
mod harm;
mod roster;
#[cfg(test)]
mod tests;
mod timeline;

use std::cmp::Reverse;

use case::Case;
pub use cause::{Cause, Kind};
use cause::{Standing, Suspect};
pub use roster::{Presence, Roster, RosterEntry};
pub use timeline::{Entry, Timeline, Tracer};

use crate::{
    check::{Judge, StepResult},
    ledger::Ledger,
    model::{shard::Shard, text::counted},
};

/// With hundreds of routes in trouble, the first few tell the story.
const MAX_CAUSES: usize = 20;

/// The causes of a run's failed checks: phase by phase, the likeliest first.
pub fn causes(judge: &Judge) -> Vec<Cause> {
    let cases = (0..).map_while(|phase| Case::new(&judge.ledger, phase));
    cases.flat_map(|case| ranked(&case, &judge.steps).into_iter().take(MAX_CAUSES)).collect()
}

/// The same for shards, whose `steps` were judged on their sum. A cause that several show is told
/// by the one where it weighs most.
pub fn causes_in_shards(shards: &[(Shard, &Ledger)], steps: &[StepResult]) -> Vec<Cause> {
    let mut all = Vec::new();
    for phase in 0..shards.first().map_or(0, |(_, ledger)| ledger.info.phases.len()) {
        let mut found = Vec::new();
        for (shard, ledger) in shards {
            let causes = Case::new(ledger, phase).into_iter().flat_map(|case| ranked(&case, steps));
            found.extend(causes.enumerate().map(|(rank, cause)| (rank, shard, cause)));
        }
        found.sort_by_key(|(rank, _, cause)| (*rank, Reverse(cause.count)));
        let mut causes = Vec::<(Cause, u64)>::new();
        for (_, shard, cause) in found {
            match causes
                .iter_mut()
                .find(|it| (it.0.kind, &it.0.route) == (cause.kind, &cause.route))
            {
                Some((_, others)) => *others += 1,
                None => {
                    let summary = format!("Shard {}: {}", shard.number(), cause.summary);
                    causes.push((Cause { summary, ..cause }, 0));
                }
            }
        }
        all.extend(causes.into_iter().take(MAX_CAUSES).map(|(mut cause, others)| {
            let also = format!("The same was found in {}.", counted(others, "other shard"));
            cause.evidence.extend((others > 0).then_some(also));
            cause
        }));
    }
    all
}

/// The likeliest cause of one step's failure. Later steps do not change it.
pub fn first_cause(judge: &Judge, step: &StepResult) -> Option<Cause> {
    let mut cases = (0..judge.ledger.closed.len()).filter_map(|at| Case::new(&judge.ledger, at));
    cases.find_map(|case| ranked(&case, std::slice::from_ref(step)).into_iter().next())
}

fn ranked(case: &Case, steps: &[StepResult]) -> Vec<Cause> {
    let mut failures = Vec::from_iter(steps.iter().map(|step| (&step.id, harm::shown(step, case))));
    failures.retain(|(_, harms)| !harms.is_empty());
    // A phase that was cut short has no checks, so whatever was going wrong in it is of interest.
    let is_cut = case.summary.is_none();
    if failures.is_empty() && !is_cut {
        return Vec::new();
    }
    let mut suspects = detect::all(case);
    suspects.sort_by_key(|suspect| Reverse(weight(suspect)));
    let causes = suspects.into_iter().map(|Suspect { cause, harms, .. }| {
        let explained =
            failures.iter().filter(|(_, shown)| shown.iter().any(|it| harms.contains(it)));
        let steps = explained.map(|(id, _)| (*id).clone()).collect();
        Cause { phase: case.name().to_owned(), steps, ..cause }
    });
    causes.filter(|cause| is_cut || !cause.steps.is_empty()).collect()
}

/// A defect outranks its consequences, unless it is far too small to account for them.
fn weight(suspect: &Suspect) -> (bool, u64) {
    match suspect.standing {
        Standing::Defect => (true, suspect.cause.count.saturating_mul(10)),
        Standing::Consequence => (true, suspect.cause.count),
        Standing::Background => (false, suspect.cause.count),
    }
}
