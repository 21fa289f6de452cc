//! Closes a phase: puts each message in its one state, and derives the metrics.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Applied, ExcuseSummary, FaultRecord, Inconsistent, Ledger, Life, Repeats, RouteTally, State,
    Submissions, Trace, merge::Timing,
};
use crate::model::{
    event::{AuditEnd, DrainEnd, Impact},
    gate::Placement,
    metric::{Metric, Metrics},
    text::counted,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PhaseSummary {
    pub name: String,
    /// From the first publish to the last ack.
    pub seconds: Option<f64>,
    pub metrics: Metrics,
    /// Seconds since the run began.
    pub opened_at: f64,
    pub closed_at: f64,
    pub planned: u64,
    /// Why it does not apply to this worker or broker; `null` if it was run.
    #[serde(default)]
    pub skipped: Option<String>,
    /// What the gate learned of the handler in this phase.
    #[serde(default)]
    pub traces: Vec<Trace>,
    /// What the user's producer was given; `null` if nothing.
    #[serde(default)]
    pub submissions: Option<Submissions>,
    pub ending: Option<DrainEnd>,
    /// Where work was stuck when a drain stalled.
    pub stuck: Vec<String>,
    /// First acks that came after the drain had ended.
    #[serde(skip)]
    pub late_acks: u64,
    pub audit: AuditEnd,
    pub repeated_deliveries: Repeats,
    pub repeated_executions: Repeats,
    /// What accounts for each excused repeat.
    #[serde(default)]
    pub excuses: Vec<ExcuseSummary>,
    /// The copies that the phase's faults are known to have put in doubt, with their descendants.
    pub in_flight_at_faults: u64,
    /// Acks that the scenario's own faults dropped.
    pub acks_dropped_by_faults: u64,
    /// The least number of outages that the phase expects; `null` if it expects none.
    #[serde(default)]
    pub outages_expected: Option<u32>,
    pub faults: Vec<FaultSummary>,
    pub routes: Vec<RouteSummary>,
    /// A few of the messages, or workers, behind each metric.
    pub samples: BTreeMap<Metric, Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FaultSummary {
    pub description: String,
    /// Seconds since the run began; `null` if it never fired.
    pub started_at: Option<f64>,
    pub ended_at: Option<f64>,
    /// Whether it took effect on anything.
    pub hit: bool,
    pub in_flight: u64,
    pub backlog: u64,
    /// Frames or connections affected, for a fault on a link.
    pub hits: Option<u64>,
    pub recovery_seconds: Option<f64>,
    /// The point of the handler's trace that it was aimed at, if any.
    #[serde(default)]
    pub point: Option<String>,
    /// What went wrong with a message that was at that point.
    #[serde(default)]
    pub harm: Option<String>,
    /// It was not needed for the verdict.
    #[serde(default)]
    pub is_extra: bool,
    /// It was caused from outside, and began when a connection was seen to break.
    #[serde(default)]
    pub is_outage: bool,
}

/// Where one route's messages ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RouteSummary {
    pub name: String,
    pub expected: u64,
    pub unpublished: u64,
    pub corrupt: u64,
    pub settled: Option<u64>,
    pub dead_lettered: Option<u64>,
    pub abandoned: Option<u64>,
    pub lost: Option<u64>,
    /// The same as `lost` where work can be seen. Elsewhere, those that vanished unacked.
    pub surely_lost: u64,
    /// Those of the lost that were acked, and never executed.
    pub acked_without_work: u64,
    /// Those of the lost that an acked parent owed, and nobody published.
    pub never_published: u64,
    /// Those of the lost that the user's producer promised, and the broker never took.
    #[serde(default)]
    pub promised_only: u64,
    /// Those of the lost that were worked, and had a later copy accepted that is nowhere.
    #[serde(default)]
    pub copy_missing: u64,
    pub events: RouteTally,
}

impl PhaseSummary {
    /// The least that a metric can be, even where its exact value could not be measured.
    pub fn at_least(&self, metric: Metric) -> f64 {
        let sum =
            |count: fn(&RouteSummary) -> u64| self.routes.iter().map(count).sum::<u64>() as f64;
        match metric {
            Metric::Lost => sum(|route| route.surely_lost),
            Metric::SettlementsLost => sum(|route| route.events.settlements_lost()),
            _ => self.metrics.get(metric).unwrap_or(0.0),
        }
    }
}

fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

impl From<&FaultRecord> for FaultSummary {
    fn from(fault: &FaultRecord) -> Self {
        Self {
            description: fault.info.description.clone(),
            started_at: fault.started_us.map(seconds),
            ended_at: fault.ended_us.map(seconds),
            hit: fault.hit(),
            in_flight: fault.in_flight,
            backlog: fault.backlog,
            hits: fault.hits,
            recovery_seconds: fault.recovery_us.map(seconds),
            point: match &fault.info.placement {
                Placement::Point(point) => Some(point.clone()),
                _ => None,
            },
            harm: None,
            is_extra: fault.info.placement == Placement::Extra,
            is_outage: fault.is_outage(),
        }
    }
}

/// The most deliveries and the most executions of any one message.
type Worst = [u32; 2];

impl Ledger {
    pub(super) fn close_phase(&mut self, audit: &AuditEnd) -> Applied {
        if !self.phase.is_open {
            return Err(Inconsistent("a phase"));
        }
        let excuses = self.conclude_excuses();
        self.compare_effects();
        let (routes, worst) = self.count_states(audit.unfinished.is_none());
        let index = self.closed.len();
        let faults = || self.faults.iter().filter(move |fault| fault.phase == index);
        let phase = &self.phase;
        let duration = phase.seconds();
        let repeats = |of: fn(&RouteTally) -> Repeats| Repeats {
            redelivery: phase.sum(|route| of(route).redelivery),
            republish: phase.sum(|route| of(route).republish),
            repeated_fanout: phase.sum(|route| of(route).repeated_fanout),
        };
        let mut samples: BTreeMap<_, Vec<_>> = (phase.samples.iter())
            .map(|(metric, ids)| (*metric, ids.iter().map(|&id| self.lineage.name(id)).collect()))
            .collect();
        if !phase.absent.is_empty() {
            let names = phase.absent.iter().take(10).map(|client| client.name(&self.info));
            samples.insert(Metric::AbsentWorkers, names.collect());
        }
        let dropping = faults().filter(|fault| fault.info.impact == Impact::DropsAcks);
        let summary = PhaseSummary {
            name: self.info.phases[index].name.clone(),
            seconds: duration,
            metrics: self.metrics(&routes, worst, duration, audit.unfinished.is_none()),
            opened_at: seconds(phase.opened_us),
            closed_at: seconds(self.now_us),
            planned: phase.sum(|route| route.planned),
            skipped: phase.skipped.clone(),
            traces: phase.traces.clone(),
            submissions: (phase.submissions.submitted > 0).then(|| phase.submissions.clone()),
            ending: phase.ending,
            late_acks: phase.late_acks,
            stuck: phase.stuck.clone(),
            audit: audit.clone(),
            repeated_deliveries: repeats(|route| route.repeated_deliveries),
            repeated_executions: repeats(|route| route.repeated_executions),
            excuses,
            in_flight_at_faults: (faults().map(|fault| fault.marked))
                .fold(phase.marked_by_crashes, u64::saturating_add),
            acks_dropped_by_faults: dropping
                .filter_map(|fault| fault.hits)
                .fold(0, u64::saturating_add),
            outages_expected: phase.outages_expected,
            faults: faults()
                .map(|fault| FaultSummary {
                    harm: self
                        .harm_to(fault.messages.clone())
                        .filter(|_| audit.unfinished.is_none()),
                    ..fault.into()
                })
                .collect(),
            routes,
            samples,
        };
        self.closed.push(summary);
        self.timings.push(Timing::of(&self.phase));
        self.keep_snapshot();
        self.phase.is_open = false;
        self.registry.open_breakers.clear();
        self.lives.close();
        Ok(())
    }

    /// The open phase's messages that would count as lost if it closed now.
    pub fn missing(&mut self) -> u64 {
        self.lives.gather_copies();
        let by_route = self.planned().map(|(route, ids)| {
            let lives = ids.filter_map(|id| self.lives.get(id));
            lives.filter(|life| life.is_surely_lost(self.info.routes[route].evidence)).count()
                as u64
        });
        by_route.sum()
    }

    /// Whether one of those was acked and never worked, which no delay or dead letter explains.
    pub fn has_acked_without_work(&self) -> bool {
        let seen = self
            .lineage
            .planned(self.closed.len())
            .filter(|(it, _)| self.info.routes[*it].evidence);
        let mut lives = seen.flat_map(|(_, ids)| ids).filter_map(|id| self.lives.get(id));
        lives.any(|life| {
            life.is(Life::ACK_ISSUED)
                && life.executions == 0
                && life.copies == 1
                && life.is_surely_lost(true)
        })
    }

    fn count_states(&mut self, audited: bool) -> (Vec<RouteSummary>, Worst) {
        self.lives.gather_copies();
        let blank = self.info.routes.iter().zip(&self.phase.routes).map(|(info, events)| {
            let (known, witnessed) =
                (audited.then_some(0), (audited && info.evidence).then_some(0));
            RouteSummary {
                name: info.name.clone(),
                events: events.clone(),
                abandoned: known,
                dead_lettered: known,
                settled: witnessed,
                lost: witnessed,
                ..RouteSummary::default()
            }
        });
        let mut routes: Vec<_> = blank.collect();
        let mut worst: Worst = [0; 2];
        for (route, ids) in Vec::from_iter(self.planned()) {
            for id in ids {
                let Some(life) = self.lives.get(id) else { continue };
                if life.state().is_none() && self.is_on_offer(id) {
                    continue;
                }
                if !life.is(Life::PUBLISHED) && self.is_forestalled(id) {
                    continue;
                }
                let lost = audited && life.is_surely_lost(self.info.routes[route].evidence);
                let is_submitted = self.is_submitted(id);
                routes[route]
                    .count(&life, lost, is_submitted, |metric| self.phase.sample(metric, id));
                let metrics = [Metric::WorstDeliveries, Metric::WorstExecutions];
                for (index, count) in [life.deliveries, life.executions].into_iter().enumerate() {
                    if count > worst[index] {
                        worst[index] = count;
                        self.phase.samples.insert(metrics[index], vec![id]);
                    }
                }
            }
        }
        (routes, worst)
    }

    pub(super) fn metrics(
        &self,
        routes: &[RouteSummary],
        worst: Worst,
        duration: Option<f64>,
        audited: bool,
    ) -> Metrics {
        let phase = &self.phase;
        let index = self.closed.len();
        let used = || routes.iter().filter(|route| route.events.planned > 0);
        let total =
            |count: fn(&RouteSummary) -> Option<u64>| used().map(count).sum::<Option<u64>>();
        let witnessed = (self.info.routes.iter().zip(routes))
            .all(|(info, route)| info.evidence || route.events.planned == 0);
        let expected = total(|route| Some(route.expected));
        let share = |part: u64| expected.filter(|&all| all > 0).map(|all| part as f64 / all as f64);
        let amplified = |repeats: u64| share(expected? + repeats);
        let settled = total(|route| route.settled);
        let repeated_deliveries = phase.sum(|route| route.repeated_deliveries.total());
        let repeated_executions =
            witnessed.then(|| phase.sum(|route| route.repeated_executions.total()));
        let unexcused_deliveries = phase.sum(|route| route.unexcused_deliveries);
        let unexcused_executions = phase.sum(|route| route.unexcused_executions);
        let latency = |quantile| {
            (!phase.latency_us.is_empty())
                .then(|| seconds(phase.latency_us.value_at_quantile(quantile)))
        };
        let keyed = self.info.batches.iter().any(|batch| batch.phase == index && batch.keys > 0);
        let (produced, last_produced_us) = phase.produced;
        let producing_us =
            phase.first_publish_us.map(|first_us| last_produced_us.saturating_sub(first_us));
        Metrics {
            expected,
            settled,
            dead_lettered: total(|route| route.dead_lettered),
            abandoned: total(|route| route.abandoned),
            lost: total(|route| route.lost),
            corrupt: total(|route| Some(route.corrupt)),
            unpublished: total(|route| Some(route.unpublished)),
            deliveries: Some(phase.sum(|route| route.deliveries)),
            executions: witnessed.then(|| phase.sum(|route| route.executions)),
            settlements_lost: audited.then(|| phase.sum(RouteTally::settlements_lost)),
            settlements_interrupted: audited.then(|| phase.sum(|route| route.acks_interrupted)),
            settle_rate: settled.and_then(share),
            execution_amplification: repeated_executions.and_then(amplified),
            delivery_amplification: amplified(repeated_deliveries),
            repeated_executions,
            repeated_deliveries: Some(repeated_deliveries),
            excused_executions: repeated_executions.map(|all| all - unexcused_executions),
            excused_deliveries: Some(repeated_deliveries - unexcused_deliveries),
            unexcused_executions: witnessed.then_some(unexcused_executions),
            unexcused_deliveries: Some(unexcused_deliveries),
            duplicates: Some(phase.sum(|route| route.duplicates)),
            worst_deliveries: Some(worst[0].into()),
            worst_executions: witnessed.then_some(worst[1].into()),
            reordered: (keyed && witnessed).then(|| phase.sum(|route| route.reordered)),
            absent_workers: phase.ending.map(|_| phase.absent.len() as u64),
            longest_stall: (phase.routes.iter().any(|route| route.started))
                .then(|| seconds(phase.stall.longest_us)),
            recovery_time: self.recovery_us().map(seconds),
            retry_delay: phase.retry_delay_us.map(seconds),
            latency_p50: latency(0.5),
            latency_p90: latency(0.9),
            latency_p99: latency(0.99),
            latency_p999: latency(0.999),
            latency_max: latency(1.0),
            generator_lag: phase.first_publish_us.map(|_| seconds(phase.generator_lag_us)),
            publish_rate: (producing_us.filter(|&span_us| span_us > 0))
                .map(|span_us| produced.saturating_sub(1) as f64 / seconds(span_us)),
            throughput: (settled.zip(duration.filter(|&duration| duration > 0.0)))
                .map(|(settled, duration)| settled as f64 / duration),
        }
    }

    /// The longest recovery from a fault of the open phase.
    fn recovery_us(&self) -> Option<u64> {
        // The wait for a retry would be taken for one.
        self.phase.parked.is_empty().then_some(())?;
        let own = self.faults.iter().filter(|fault| fault.phase == self.closed.len());
        let ended = own.filter(|fault| fault.info.timed && fault.ended_us.is_some());
        // With no work left there was nothing to recover, unless a worker never came back.
        let each = ended.map(|fault| {
            let gone = self.phase.absent.iter().any(|&client| fault.info.scope.covers(client));
            fault.recovery_us.or((!gone).then_some(0))
        });
        each.collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    /// Says where work is stuck, a line for each route that has some.
    pub(super) fn describe_stall(&self) -> Vec<String> {
        let absent = self.absent_workers();
        let routes = self.info.routes.iter().zip(&self.phase.routes).enumerate();
        let mut lines: Vec<String> = routes
            .filter(|(_, (_, tally))| tally.open > 0)
            .map(|(id, (info, tally))| {
                let consumers =
                    || self.registry.live_consumers().filter(|consumer| consumer.route == id);
                let held: u64 = consumers().map(|consumer| consumer.unsettled).sum();
                let who = match consumers().filter(|it| it.is_subscribed()).count() as u64 {
                    0 => "no worker is subscribed".to_owned(),
                    count => format!("{} subscribed, holding {held}", counted(count, "worker")),
                };
                format!(
                    "route {}: {} outstanding; {who}",
                    info.name,
                    counted(tally.open, "message")
                )
            })
            .collect();
        let errors = absent
            .iter()
            .filter_map(|client| Some((client, self.registry.last_errors.get(client)?)));
        lines.extend(
            errors
                .map(|(client, why)| format!("{} cannot connect: {why}", client.name(&self.info))),
        );
        let unsent = self.phase.submissions.unsent;
        let waits = [
            (self.phase.unworked, "acked message", "with no sign of work"),
            (self.registry.unconfirmed, "message", "published, with no answer from the broker"),
            (
                self.phase.owed.saturating_sub(unsent),
                "message",
                "owed by acked parents and not published",
            ),
            (unsent, "message", "promised by the producer and not on the broker"),
        ];
        let waits = waits.into_iter().filter(|(count, ..)| *count > 0);
        lines.extend(waits.map(|(count, noun, what)| format!("{} {what}", counted(count, noun))));
        lines.truncate(10);
        lines
    }
}

impl RouteSummary {
    fn count(
        &mut self,
        life: &Life,
        lost: bool,
        is_submitted: bool,
        mut sample: impl FnMut(Metric),
    ) {
        if !life.is(Life::PUBLISHED) && !is_submitted {
            self.unpublished += 1;
            sample(Metric::Unpublished);
        }
        if life.is(Life::CORRUPT) {
            self.corrupt += 1;
            sample(Metric::Corrupt);
        }
        let Some(state) = life.state() else { return };
        self.expected += 1;
        let (count, metric) = match state {
            State::Abandoned => (&mut self.abandoned, Metric::Abandoned),
            State::DeadLettered => (&mut self.dead_lettered, Metric::DeadLettered),
            State::Settled => (&mut self.settled, Metric::Settled),
            State::Lost => (&mut self.lost, Metric::Lost),
        };
        if let Some(count) = count {
            *count += 1;
        }
        if lost || (count.is_some() && state != State::Settled) {
            sample(metric);
        }
        if lost {
            self.surely_lost += 1;
            let published = life.is(Life::PUBLISHED);
            let unworked = self.lost.is_some()
                && life.is(Life::ACK_ISSUED)
                && (life.executions == 0 || life.is(Life::HALF_DONE));
            self.acked_without_work += u64::from(published && unworked);
            self.never_published += u64::from(!published && !is_submitted);
            self.promised_only += u64::from(!published && is_submitted);
            self.copy_missing += u64::from(published && !unworked && life.is(Life::COPY_MISSING));
        }
    }
}
