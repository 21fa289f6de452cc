//! Adds the accounts of a run's shards up into those of the whole.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;

use super::{
    ExcuseSummary, FaultRecord, FaultSummary, Ledger, Phase, PhaseSummary, Repeats, RouteSummary,
    RouteTally, phase::SAMPLES,
};
use crate::model::{
    event::{AuditEnd, DrainEnd},
    metric::{Metric, Metrics},
    policy::Counters,
    shard::Shard,
};

/// What the rates and percentiles of a closed phase came from, since they do not add up themselves.
pub(super) struct Timing {
    first_publish_us: Option<u64>,
    last_ack_us: Option<u64>,
    produced: (u64, u64),
    generator_lag_us: u64,
    retry_delay_us: Option<u64>,
    longest_stall_us: u64,
    latency_us: Histogram<u32>,
}

impl Timing {
    pub(super) fn of(phase: &Phase) -> Self {
        Self {
            first_publish_us: phase.first_publish_us,
            last_ack_us: phase.last_ack_us,
            produced: phase.produced,
            generator_lag_us: phase.generator_lag_us,
            retry_delay_us: phase.retry_delay_us,
            longest_stall_us: phase.stall.longest_us,
            latency_us: phase.latency_us.clone(),
        }
    }

    fn add_to(&self, phase: &mut Phase) {
        let least = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).min();
        phase.first_publish_us = least(phase.first_publish_us, self.first_publish_us);
        phase.last_ack_us = phase.last_ack_us.max(self.last_ack_us);
        phase.produced =
            (phase.produced.0 + self.produced.0, phase.produced.1.max(self.produced.1));
        phase.generator_lag_us = phase.generator_lag_us.max(self.generator_lag_us);
        phase.retry_delay_us = least(phase.retry_delay_us, self.retry_delay_us);
        phase.stall.longest_us = phase.stall.longest_us.max(self.longest_stall_us);
        phase.latency_us += &self.latency_us;
    }
}

/// A figure that adds up. What is unknown in one shard is unknown in the whole.
trait Additive {
    fn plus(&self, other: &Self) -> Self;
}

impl Additive for u64 {
    fn plus(&self, other: &Self) -> Self {
        self.saturating_add(*other)
    }
}

impl<T: Additive> Additive for Option<T> {
    fn plus(&self, other: &Self) -> Self {
        Some(self.as_ref()?.plus(other.as_ref()?))
    }
}

/// Every field must be named, so that a new one cannot be left out of the sum.
macro_rules! additive {
    ($type:ident($a:ident, $b:ident): $($sum:ident)*; $($field:ident: $value:expr),*) => {
        impl Additive for $type {
            fn plus(&self, $b: &Self) -> Self {
                let $a = self;
                Self { $($sum: $a.$sum.plus(&$b.$sum),)* $($field: $value),* }
            }
        }
    };
}

additive!(Repeats(a, b): redelivery republish repeated_fanout;);
additive!(Counters(a, b): ready held scheduled consumers added acknowledged;);
additive!(RouteTally(a, b):
    planned first_publishes accepted refused unknown deliveries repeated_deliveries duplicates
    executions repeated_executions unexcused_deliveries unexcused_executions
    executions_without_delivery failures returns reordered first_acks acks_sent acks_discarded
    acks_stale acks_refused acks_undone acks_interrupted found foreign open;
    started: a.started || b.started,
    paused: a.paused || b.paused,
    first_refusal: a.first_refusal.clone().or(b.first_refusal.clone()),
    counters: std::array::from_fn(|moment| a.counters[moment].plus(&b.counters[moment]))
);
additive!(RouteSummary(a, b):
    expected unpublished corrupt settled dead_lettered abandoned lost surely_lost
    acked_without_work never_published promised_only copy_missing events;
    name: a.name.clone()
);
additive!(ExcuseSummary(a, b):
    deliveries executions duplicates failed_acks abandoned dead_letters;
    cause: a.cause.clone(),
    fault: a.fault,
    drops_acks: a.drops_acks,
    messages: a.messages.iter().chain(&b.messages).take(SAMPLES).cloned().collect()
);
additive!(FaultSummary(a, b): in_flight backlog hits;
    description: a.description.clone(),
    started_at: a.started_at.zip(b.started_at).map(|(a, b)| a.min(b)),
    ended_at: a.ended_at.zip(b.ended_at).map(|(a, b)| a.max(b)),
    // Each shard lands a fault of its own, while an outage is one for all.
    hit: if a.is_outage { a.hit || b.hit } else { a.hit && b.hit },
    recovery_seconds: a.recovery_seconds.into_iter().chain(b.recovery_seconds).reduce(f64::max),
    point: None,
    harm: None,
    is_extra: a.is_extra,
    is_outage: a.is_outage
);

/// One shard's account of a phase.
struct Part<'a> {
    shard: Shard,
    ledger: &'a Ledger,
    summary: &'a PhaseSummary,
}

impl Ledger {
    /// Closes each phase that any shard closed. Of a phase that one did not, nothing is measured,
    /// and only what the others surely lost is known.
    pub fn merge(&mut self, shards: &[(Shard, &Ledger)], of: u32) {
        for (_, ledger) in shards.iter().rev().filter(|(_, it)| !it.broker.url.is_empty()) {
            (self.broker, self.policies) = (ledger.broker.clone(), ledger.policies.clone());
        }
        self.now_us = shards.iter().map(|(_, ledger)| ledger.now_us).max().unwrap_or(0);
        for index in 0.. {
            let parts = Vec::from_iter(shards.iter().filter_map(|&(shard, ledger)| {
                Some(Part { shard, ledger, summary: ledger.closed.get(index)? })
            }));
            if parts.is_empty() {
                return;
            }
            let missing = Shard::all(of).find(|it| parts.iter().all(|part| part.shard != *it));
            let summary = self.merge_phase(&parts, missing);
            self.closed.push(summary);
        }
    }

    fn merge_phase(&mut self, parts: &[Part], missing: Option<Shard>) -> PhaseSummary {
        let index = self.closed.len();
        let all = || parts.iter().map(|part| part.summary);
        let total = |of: fn(&PhaseSummary) -> u64| all().map(of).fold(0, u64::saturating_add);
        let repeats = |of: fn(&PhaseSummary) -> Repeats| {
            all().fold(Repeats::default(), |sum, it| sum.plus(&of(it)))
        };
        let mut routes = parts[0].summary.routes.clone();
        let unknown = vec![RouteSummary::default(); missing.map_or(0, |_| routes.len())];
        for others in all().skip(1).map(|it| &it.routes).chain([&unknown]) {
            routes.iter_mut().zip(others).for_each(|(sum, other)| *sum = sum.plus(other));
        }
        let unfinished =
            missing.map(|shard| format!("{shard} has no account of it")).or_else(|| {
                let why = |it: &Part| Some((it.shard, it.summary.audit.unfinished.clone()?));
                parts.iter().find_map(why).map(|(shard, why)| format!("in {shard}, {why}"))
            });
        let ending = all().map(|it| it.ending).max_by_key(|ending| match ending {
            Some(DrainEnd::Complete) => 0,
            Some(DrainEnd::Until) => 1,
            Some(DrainEnd::Stalled) => 2,
            None => 3,
        });

        self.phase = Phase::new(0);
        self.phase.routes = routes.iter().map(|route| route.events.clone()).collect();
        parts.iter().for_each(|part| part.ledger.timings[index].add_to(&mut self.phase));
        let seconds = self.phase.seconds();
        let metrics = match missing {
            Some(_) => Metrics::default(),
            None => self.merge_metrics(parts, &routes, unfinished.is_none()),
        };
        let (faults, excuses) = self.merge_faults(parts);
        let stuck = parts.iter().flat_map(|Part { shard, summary, .. }| {
            summary.stuck.iter().map(move |line| format!("in {shard}, {line}"))
        });
        PhaseSummary {
            name: parts[0].summary.name.clone(),
            seconds,
            samples: merge_samples(parts, &metrics),
            metrics,
            opened_at: all().map(|it| it.opened_at).fold(f64::MAX, f64::min),
            closed_at: all().map(|it| it.closed_at).fold(0.0, f64::max),
            planned: total(|it| it.planned),
            skipped: None,
            traces: Vec::new(),
            submissions: None,
            ending: ending.flatten(),
            stuck: stuck.take(SAMPLES).collect(),
            late_acks: total(|it| it.late_acks),
            audit: AuditEnd {
                unfinished,
                read_dead_letters: all().all(|it| it.audit.read_dead_letters),
            },
            repeated_deliveries: repeats(|it| it.repeated_deliveries),
            repeated_executions: repeats(|it| it.repeated_executions),
            excuses,
            in_flight_at_faults: total(|it| it.in_flight_at_faults),
            acks_dropped_by_faults: total(|it| it.acks_dropped_by_faults),
            outages_expected: parts[0].summary.outages_expected,
            faults,
            routes,
        }
    }

    /// Derives them as for a run that was never divided, from the sums that `self.phase` holds.
    fn merge_metrics(&self, parts: &[Part], routes: &[RouteSummary], audited: bool) -> Metrics {
        let all = || parts.iter().map(|part| &part.summary.metrics);
        let most = |of: fn(&Metrics) -> Option<u64>| all().filter_map(of).max().unwrap_or(0) as u32;
        let worst = [most(|it| it.worst_deliveries), most(|it| it.worst_executions)];
        // An outage of one node may pass some shards by.
        let hit = parts.iter().filter(|part| !part.summary.faults.is_empty());
        let recoveries = hit.map(|part| part.summary.metrics.recovery_time);
        let recoveries: Option<Vec<f64>> = recoveries.collect();
        Metrics {
            absent_workers: all().map(|it| it.absent_workers).sum(),
            recovery_time: recoveries.into_iter().flatten().reduce(f64::max),
            ..self.metrics(routes, worst, self.phase.seconds(), audited)
        }
    }

    /// The scenario's faults are the same in every shard. Outages are the same if they overlap.
    fn merge_faults(&mut self, parts: &[Part]) -> (Vec<FaultSummary>, Vec<ExcuseSummary>) {
        let index = self.closed.len();
        let mut sightings = Vec::new();
        for (part, Part { ledger, summary, .. }) in parts.iter().enumerate() {
            let records = ledger.faults.iter().filter(|fault| fault.phase == index);
            let mut armed = 0;
            for (id, (record, fault)) in records.zip(&summary.faults).enumerate() {
                armed += u64::from(!fault.is_outage);
                let order = if fault.is_outage { record.started_us.unwrap_or(0) } else { armed };
                sightings.push(((fault.is_outage, order), (part, id), record, fault));
            }
        }
        sightings.sort_by_key(|it| it.0);
        let mut merged: Vec<(u64, FaultRecord, FaultSummary)> = Vec::new();
        let mut places = BTreeMap::new();
        for ((is_outage, order), own_place, record, fault) in sightings {
            let same = merged.last_mut().filter(|(first, whole, sum)| match is_outage {
                true => sum.is_outage && whole.ended_us.is_none_or(|end_us| order <= end_us),
                false => *first == order,
            });
            match same {
                Some((_, whole, sum)) => {
                    whole.started_us = whole.started_us.min(record.started_us);
                    whole.ended_us = whole.ended_us.max(record.ended_us);
                    *sum = sum.plus(fault);
                }
                None => merged.push((order, record.clone(), fault.clone())),
            }
            places.insert(own_place, merged.len() - 1);
        }
        let mut excuses = Vec::<ExcuseSummary>::new();
        for (part, Part { summary, .. }) in parts.iter().enumerate() {
            for excuse in &summary.excuses {
                let fault = excuse.fault.and_then(|id| places.get(&(part, id)).copied());
                match excuses.iter_mut().find(|it| it.fault == fault && it.cause == excuse.cause) {
                    Some(sum) => *sum = sum.plus(excuse),
                    None => excuses.push(ExcuseSummary { fault, ..excuse.clone() }),
                }
            }
        }
        let (records, faults): (Vec<_>, _) = merged.into_iter().map(|it| (it.1, it.2)).unzip();
        self.faults.extend(records);
        (faults, excuses)
    }
}

/// A message has one name in all shards, and a worker only within its own.
fn merge_samples(parts: &[Part], metrics: &Metrics) -> BTreeMap<Metric, Vec<String>> {
    let mut merged = BTreeMap::<_, Vec<String>>::new();
    for Part { shard, summary, .. } in parts {
        for (&metric, names) in &summary.samples {
            let most = match metric {
                Metric::WorstDeliveries | Metric::WorstExecutions => {
                    usize::from(summary.metrics.get(metric) == metrics.get(metric))
                }
                _ => SAMPLES,
            };
            let kept = merged.entry(metric).or_default();
            kept.extend(names.iter().take(most.saturating_sub(kept.len())).map(
                |name| match metric {
                    Metric::AbsentWorkers => format!("{name} of {shard}"),
                    _ => name.clone(),
                },
            ));
        }
    }
    merged.retain(|_, names| !names.is_empty());
    merged
}
