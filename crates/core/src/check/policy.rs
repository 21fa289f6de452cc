//! The policy read back from the broker, against what the scenario and the configuration demand.

use std::mem::discriminant;

use super::Finding;
use crate::{
    ledger::Ledger,
    model::{
        check::{Check, PolicyDemand, Verdict},
        policy::{Attempts, DeadLetter, Policy, Replication},
        text::counted,
    },
};

pub fn in_force(check: &Check, demand: &PolicyDemand, ledger: &Ledger) -> Finding {
    let first = ledger.policies.first().cloned().unwrap_or_default();
    let mut finding = Finding::of(check, Verdict::Pass, describe(&first));
    let committed = ledger.broker.committed.clone().unwrap_or_default();
    for (route, policy) in ledger.info.routes.iter().zip(&ledger.policies) {
        let limited = policy.attempts.map(|attempts| attempts != Attempts::Unlimited);
        let kept = policy.dead_letter.as_ref().map(|fate| *fate != DeadLetter::Discarded);
        let exact =
            policy.attempts.map(|attempts| Some(attempts) == demand.attempts.map(Attempts::AtMost));
        let demands = [
            (demand.persistent, policy.persistent, "messages must survive a restart"),
            (demand.dead_letter, limited, "attempts must be limited"),
            (demand.dead_letter, kept, "dead letters must be kept"),
            (demand.attempts.is_some(), exact, "the number of attempts must be the scenario's"),
        ];
        for (_, met, what) in demands.into_iter().filter(|(demanded, ..)| *demanded) {
            let (verdict, answer) = match met {
                Some(true) => continue,
                Some(false) => (Verdict::Fail, "the broker says otherwise"),
                None => (Verdict::Inconclusive, "the broker did not say"),
            };
            finding.worsen(verdict, format!("Route {}: {what}, and {answer}.", route.name));
        }
        if let Some(how) = policy.replication.and_then(way_to_lose).filter(|_| demand.persistent) {
            let why = format!("Route {}: {how}, so losing one node can lose messages.", route.name);
            finding.worsen(Verdict::Fail, why);
        }
        if let Some(setting) = policy.evicts.as_ref().filter(|_| demand.persistent) {
            let why =
                format!("Route {}: under {setting}, unacked messages are removed.", route.name);
            finding.worsen(Verdict::Fail, why);
        }
        if finding.verdict == Verdict::Pass && settings(policy).is_empty() {
            let why = format!("Route {}: the policy could not be read.", route.name);
            finding.worsen(Verdict::Inconclusive, why);
        }
        if contradicts(policy, &committed) {
            let (actual, wanted) = (describe(policy), describe(&committed));
            finding.worsen(
                Verdict::Fail,
                format!(
                    "Route {} has: {actual}. The configuration file says: {wanted}.",
                    route.name
                ),
            );
        }
    }
    finding
}

/// A log with one replica promises nothing about the loss of its node.
fn way_to_lose(replication: Replication) -> Option<&'static str> {
    match replication {
        Replication { replicas: ..=1, .. } => None,
        Replication { min_in_sync: ..=1, .. } => Some("one replica alone may confirm a message"),
        it => it.unclean_elections.then_some("a replica that is behind may become the leader"),
    }
}

fn contradicts(actual: &Policy, committed: &Policy) -> bool {
    fn differ<T: PartialEq>(actual: Option<T>, committed: Option<T>) -> bool {
        actual.zip(committed).is_some_and(|(actual, committed)| actual != committed)
    }
    let fate = |policy: &Policy| policy.dead_letter.as_ref().map(discriminant);
    differ(actual.persistent, committed.persistent)
        || differ(actual.attempts, committed.attempts)
        || differ(actual.redelivery_delay_ms, committed.redelivery_delay_ms)
        || differ(actual.ack_wait_ms, committed.ack_wait_ms)
        || differ(actual.sync_interval_ms, committed.sync_interval_ms)
        || differ(actual.replication, committed.replication)
        || differ(fate(actual), fate(committed))
}

/// Such as "persistent, 10 attempts, 200 ms apart, then dead-lettered".
pub fn describe(policy: &Policy) -> String {
    let known = settings(policy);
    if known.is_empty() { "not read".to_owned() } else { known.join(", ") }
}

fn settings(policy: &Policy) -> Vec<String> {
    let parts = [
        policy.persistent.map(|yes| if yes { "persistent" } else { "not persistent" }.to_owned()),
        policy.sync_interval_ms.map(|every| match every {
            0 => "synced at once".to_owned(),
            _ => format!("synced every {every}ms"),
        }),
        policy.replication.map(|Replication { replicas, min_in_sync, unclean_elections }| {
            let elections = if unclean_elections { "unclean" } else { "clean" };
            let replicas = counted(replicas.into(), "replica");
            format!("{min_in_sync} of {replicas} to confirm, {elections} elections")
        }),
        policy.retention.as_ref().map(|retention| format!("{retention} retention")),
        policy.ack_wait_ms.map(|wait| format!("{wait}ms to ack")),
        policy.attempts.map(|attempts| match attempts {
            Attempts::Unlimited => "unlimited attempts".to_owned(),
            Attempts::AtMost(limit) => counted(limit.into(), "attempt"),
        }),
        policy
            .redelivery_delay_ms
            .filter(|&delay| delay > 0)
            .map(|delay| format!("{delay}ms apart")),
        policy.dead_letter.as_ref().map(|fate| match fate {
            DeadLetter::Discarded => "then discarded".to_owned(),
            DeadLetter::Kept(_) => "then dead-lettered".to_owned(),
        }),
    ];
    parts.into_iter().flatten().collect()
}
