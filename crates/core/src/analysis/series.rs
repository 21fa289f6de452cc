//! One phase over time, in bounded memory.
//!
//! The ledger's running totals are copied at regular moments. When there are too many copies,
//! every other one is dropped, so an event costs one comparison however long the run is.

use std::{collections::BTreeMap, mem};

use hdrhistogram::Histogram;

use crate::{
    ledger::Ledger,
    model::event::{Client, Event},
};

const MAX_SAMPLES: usize = 160;
const FIRST_INTERVAL_US: u64 = 5_000;
const LATENCY_DIGITS: u8 = 2;

/// A worker's totals since the phase opened, and its state at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WorkerSample {
    pub subscriptions: u64,
    pub delivered: u64,
    pub acked: u64,
    /// Acks issued that never reached the delivering connection.
    pub wasted: u64,
    /// Deliveries that the broker has heard nothing about.
    pub held: u64,
    pub subscribed: bool,
}

/// The phase's totals at one moment.
#[derive(Clone, Debug)]
pub struct Sample {
    pub at_us: u64,
    pub accepted: u64,
    /// Acks sent and not yet seen to fail.
    pub settled: u64,
    /// Of the first executions since the sample before.
    pub latency_us: Histogram<u32>,
    /// In the order of the workers' first subscriptions; later workers are missing.
    pub workers: Vec<WorkerSample>,
}

pub struct TimeSeries {
    /// From the first publish to the end of the drain.
    pub samples: Vec<Sample>,
    /// Each worker's place in [`Sample::consumers`].
    pub lanes: BTreeMap<Client, usize>,
    interval_us: u64,
    /// The end of time while nothing is being sampled.
    due_us: u64,
    latency_us: Histogram<u32>,
}

fn histogram() -> Histogram<u32> {
    Histogram::new(LATENCY_DIGITS).expect("a valid precision")
}

impl Default for TimeSeries {
    fn default() -> Self {
        Self {
            samples: Vec::new(),
            lanes: BTreeMap::new(),
            interval_us: FIRST_INTERVAL_US,
            due_us: u64::MAX,
            latency_us: histogram(),
        }
    }
}

impl TimeSeries {
    /// Takes the samples that fall due before an event that the ledger has yet to see.
    pub fn advance(&mut self, at_us: u64, ledger: &Ledger) {
        while at_us > self.due_us {
            self.sample(self.due_us, ledger);
            if self.samples.len() > MAX_SAMPLES {
                self.halve();
            }
            self.due_us = self.due_us.saturating_add(self.interval_us);
        }
    }

    /// Follows an event that the ledger has seen.
    pub fn note(&mut self, event: &Event, ledger: &Ledger) {
        match event {
            Event::Executed(_) | Event::Evidence(..) => {
                if let Some(latency_us) = ledger.new_latency_us {
                    // The histogram grows to fit, so this cannot fail.
                    let _ = self.latency_us.record(latency_us);
                }
            }
            Event::Published(..) if self.samples.is_empty() => {
                self.sample(ledger.now_us, ledger);
                self.due_us = ledger.now_us.saturating_add(self.interval_us);
            }
            Event::DrainEnded(_) | Event::Ended(_) if self.due_us != u64::MAX => {
                // A sliver of an interval would draw a wild rate, so the last one absorbs it.
                if self.samples.len() > 1
                    && let Some(last) = self.samples.pop()
                {
                    self.latency_us += &last.latency_us;
                }
                self.sample(ledger.now_us, ledger);
                self.due_us = u64::MAX;
            }
            // Work that ended while the workers were being stopped.
            Event::PhaseClosed(_) => {
                if let Some(last) = self.samples.last_mut() {
                    last.latency_us += &mem::replace(&mut self.latency_us, histogram());
                }
            }
            _ => {}
        }
    }

    fn sample(&mut self, at_us: u64, ledger: &Ledger) {
        let phase = &ledger.phase;
        let mut workers = vec![WorkerSample::default(); self.lanes.len()];
        let consumers = ledger.registry.consumers.iter();
        for consumer in consumers.filter(|one| one.ended_us.is_none_or(|at| at > phase.opened_us)) {
            let lane = *self.lanes.entry(consumer.client).or_insert_with(|| {
                workers.push(WorkerSample::default());
                workers.len() - 1
            });
            let worker = &mut workers[lane];
            worker.subscriptions += 1;
            worker.delivered += consumer.delivered;
            worker.acked += consumer.acked;
            worker.wasted += consumer.wasted;
            if consumer.ended_us.is_none() {
                worker.subscribed = true;
                worker.held += consumer.unsettled + consumer.wasted;
            }
        }
        let failed = phase.sum(|on| on.acks_refused + on.acks_undone + on.acks_interrupted);
        self.samples.push(Sample {
            at_us,
            accepted: phase.sum(|route| route.accepted),
            settled: phase.sum(|route| route.acks_sent).saturating_sub(failed),
            latency_us: mem::replace(&mut self.latency_us, histogram()),
            workers,
        });
    }

    /// Keeps the first sample and every second one after it, which includes the last.
    fn halve(&mut self) {
        let mut old = mem::take(&mut self.samples).into_iter();
        self.samples.extend(old.next());
        while let (Some(dropped), Some(mut kept)) = (old.next(), old.next()) {
            kept.latency_us += &dropped.latency_us;
            self.samples.push(kept);
        }
        self.interval_us = self.interval_us.saturating_mul(2);
    }

    /// The sum of the shards' series, at times of its own. Their workers are too many for lanes,
    /// and count as one.
    pub fn merge(parts: &[&Self]) -> Self {
        let times = || parts.iter().flat_map(|part| &part.samples).map(|sample| sample.at_us);
        let (Some(from_us), Some(to_us)) = (times().min(), times().max()) else {
            return Self::default();
        };
        let intervals = parts.iter().map(|part| part.intervals().count()).max().unwrap_or(0).max(1);
        let mut samples = Vec::from_iter((0..=intervals).map(|nth| {
            let at_us =
                from_us + ((to_us - from_us) as u128 * nth as u128 / intervals as u128) as u64;
            let sum = |of: fn(&Sample) -> u64| parts.iter().map(|it| it.value_at(at_us, of)).sum();
            let all = WorkerSample {
                delivered: sum(|at| at.workers.iter().map(|it| it.delivered).sum()),
                acked: sum(|at| at.workers.iter().map(|it| it.acked).sum()),
                wasted: sum(|at| at.workers.iter().map(|it| it.wasted).sum()),
                held: sum(|at| at.workers.iter().map(|it| it.held).sum()),
                ..WorkerSample::default()
            };
            Sample {
                at_us,
                accepted: sum(|sample| sample.accepted),
                settled: sum(|sample| sample.settled),
                latency_us: histogram(),
                workers: vec![all],
            }
        }));
        for own in parts.iter().flat_map(|part| &part.samples) {
            let place = samples.partition_point(|sample| sample.at_us < own.at_us).max(1);
            samples[place].latency_us += &own.latency_us;
        }
        Self { samples, ..Self::default() }
    }

    /// A total at any time, on the line between the samples around it.
    fn value_at(&self, at_us: u64, of: fn(&Sample) -> u64) -> u64 {
        let (before, after) =
            self.samples.split_at(self.samples.partition_point(|sample| sample.at_us <= at_us));
        let (Some(from), Some(to)) = (before.last(), after.first()) else {
            return before.last().map_or(0, of);
        };
        let along = (at_us - from.at_us) as f64 / (to.at_us - from.at_us) as f64;
        (of(from) as f64 + (of(to) as f64 - of(from) as f64) * along).round() as u64
    }

    /// Each interval, as the samples that open and close it.
    pub fn intervals(&self) -> impl Iterator<Item = (&Sample, &Sample)> {
        self.samples.windows(2).map(|pair| (&pair[0], &pair[1]))
    }
}
