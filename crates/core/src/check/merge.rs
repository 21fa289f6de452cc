//! One verdict for a run's shards.

use std::mem::discriminant;

use indexmap::IndexMap;

use super::{Finding, Judge, drain, evaluate_on, judge::Basis};
use crate::model::{
    check::{Check, Limit, Verdict},
    event::RunEnd,
    shard::Shard,
};

impl Judge {
    /// Judges the sum of the shards' accounts. Those of `of` that are not given are missing.
    pub fn merge(&mut self, shards: &[(Shard, &Judge)], of: u32) {
        let ledgers = Vec::from_iter(shards.iter().map(|&(shard, judge)| (shard, &judge.ledger)));
        self.ledger.merge(&ledgers, of);
        for index in 0..self.steps.len() {
            let findings = self.merged_findings(shards, index);
            let seconds = shards.iter().map(|(_, judge)| judge.steps[index].seconds);
            let seconds = seconds.collect::<Option<Vec<_>>>().filter(|it| it.len() == of as usize);
            let step = &mut self.steps[index];
            step.seconds = seconds.into_iter().flatten().reduce(f64::max);
            let unfinished = step.seconds.is_none().then_some(Verdict::Inconclusive);
            let verdicts = findings.iter().map(|finding| finding.verdict).chain(unfinished);
            step.verdict = verdicts.max().unwrap_or(Verdict::Inconclusive);
            step.findings = findings;
        }
        // Otherwise the run's own end says why they were stopped.
        for (shard, judge) in shards.iter().filter(|_| self.end == Some(RunEnd::Completed)) {
            let is_short =
                judge.end != self.end || judge.ledger.closed.len() < self.ledger.closed.len();
            let why = judge.damage.as_deref().or(is_short.then_some("its history stops early"));
            self.damage = self.damage.take().or(why.map(|why| format!("{shard}: {why}")));
        }
    }

    fn merged_findings(&self, shards: &[(Shard, &Judge)], step: usize) -> Vec<Finding> {
        // The shards ran the same actions, so the nth of a kind in one is the nth in each.
        let mut alike = IndexMap::<_, (&Basis, Vec<_>), rustc_hash::FxBuildHasher>::default();
        for &(shard, judge) in shards {
            let bases = Vec::from_iter(judge.bases.iter().filter(|it| it.0 == step));
            for (place, (_, first, basis)) in bases.iter().enumerate() {
                let kind = discriminant(basis);
                let nth = bases[..place].iter().filter(|it| discriminant(&it.2) == kind).count();
                let (_, findings) = alike.entry((kind, nth)).or_insert((basis, Vec::new()));
                findings.push((shard, &judge.steps[step].findings[*first]));
            }
        }
        let ledger = &self.ledger;
        let merged = alike.into_values().flat_map(|(basis, own)| match basis {
            Basis::Shard => Vec::from_iter(worst(&own)),
            Basis::Drain(phase) => {
                drain::findings(&ledger.info.phases[*phase], &ledger.closed[*phase])
            }
            Basis::Accounts(check, phase) => {
                let whole = evaluate_on(check, ledger.closed.get(*phase), ledger);
                // Acks dropped in one shard excuse nothing in another.
                let is_own = matches!(check, Check::Bound(it) if it.limit == Limit::Dropped);
                let failed = worst(&own).filter(|it| is_own && it.verdict > whole.verdict);
                vec![failed.filter(|it| it.verdict == Verdict::Fail).unwrap_or(whole)]
            }
        });
        merged.collect()
    }
}

/// What each shard found for itself, told by the first of those that did worst.
fn worst(own: &[(Shard, &Finding)]) -> Option<Finding> {
    let &(shard, finding) = own.iter().rev().max_by_key(|(_, finding)| finding.verdict)?;
    let alike = own.iter().filter(|(_, it)| it.measured == finding.measured).count();
    let place = match alike == shard.of as usize {
        true => "each shard".to_owned(),
        false => format!("{shard} of {}", shard.of),
    };
    Some(Finding { measured: format!("{} ({place})", finding.measured), ..finding.clone() })
}
