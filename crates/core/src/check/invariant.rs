//! Judges the readings of the user's invariants, and blames each breach on one phase.

use std::collections::BTreeMap;

use super::Finding;
use crate::{
    ledger::PhaseSummary,
    model::{check::Verdict, invariant::InvariantReading},
};

/// When each invariant that is false was first found so.
#[derive(Default)]
pub struct Breaches(BTreeMap<usize, String>);

impl Breaches {
    /// A reading from before the first `phase` is no finding, and only excuses later ones.
    pub fn judge(
        &mut self,
        reading: &InvariantReading,
        phase: Option<&PhaseSummary>,
    ) -> Option<Finding> {
        let (verdict, measured) = match (&reading.holds, self.0.get(&reading.index)) {
            (Ok(true), _) => {
                self.0.remove(&reading.index);
                (Verdict::Pass, "holds".to_owned())
            }
            (Ok(false), Some(when)) => (Verdict::Inconclusive, format!("already broken {when}")),
            (Ok(false), None) => {
                let when = phase.map(|phase| format!("in {}", phase.name));
                self.0.insert(reading.index, when.unwrap_or("before the run began".to_owned()));
                (Verdict::Fail, "does not hold".to_owned())
            }
            (Err(why), _) => (Verdict::Inconclusive, format!("not evaluated: {why}")),
        };
        let title = format!("Invariant {}", reading.index + 1);
        let mut finding = Finding::new("invariant", &title, verdict, measured);
        finding.details.extend((verdict != Verdict::Pass).then(|| reading.text.clone()));
        Some(finding.about(phase?))
    }
}

#[cfg(test)]
mod tests {
    use Verdict::{Fail, Inconclusive, Pass};

    use super::*;
    use crate::check::story::{run, sink};

    #[test]
    fn a_breach_fails_only_the_phase_that_made_it() {
        let story = run(sink(1), "start; send w1; work w1");
        let (mut breaches, unknown) = (Breaches::default(), || Err("no reply".to_owned()));
        let mut judge = |index, holds, phase| {
            let reading = InvariantReading { index, text: String::new(), holds };
            breaches.judge(&reading, phase).map(|finding| finding.verdict)
        };
        assert_eq!(judge(1, Ok(false), None), None);
        let readings = [
            (0, unknown(), Inconclusive),
            (0, Ok(false), Fail),
            (0, unknown(), Inconclusive),
            (0, Ok(false), Inconclusive),
            (2, Ok(false), Fail),
            (1, Ok(false), Inconclusive),
            (1, Ok(true), Pass),
            (1, Ok(false), Fail),
        ];
        for (index, holds, verdict) in readings {
            assert_eq!(judge(index, holds, Some(story.phase())), Some(verdict));
        }
    }
}
