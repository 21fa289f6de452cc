//! The kinds of damage, which tie a failed check to the causes that can account for it.

use super::Case;
use crate::{
    check::StepResult,
    model::{check::Verdict, event::DrainEnd, metric::Metric},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    Lost,
    Abandoned,
    Dead,
    Corrupt,
    Unpublished,
    Repeats,
    LostAcks,
    Disorder,
    Absence,
    Stall,
    Slowness,
    /// The user's producer accepts nothing.
    Refusals,
    /// Of an invariant of the user's.
    Breach,
}

/// The damage that a step's findings show in a phase.
pub fn shown(step: &StepResult, case: &Case) -> Vec<Harm> {
    use Metric::*;
    let Some(phase) = case.summary else { return Vec::new() };
    let (mut harms, name) = (Vec::new(), Some(case.name()));
    for finding in step.findings.iter().filter(|finding| finding.phase.as_deref() == name) {
        let counts: &[Metric] = match (&*finding.check, finding.verdict) {
            (_, Verdict::Pass) => continue,
            ("drain", _) | ("accounting", Verdict::Fail) => {
                &[Lost, Abandoned, Corrupt, Unpublished]
            }
            (_, Verdict::Inconclusive) => continue,
            ("invariant", _) => {
                harms.push(Harm::Breach);
                &[Lost]
            }
            ("submissions", _) => {
                harms.push(Harm::Refusals);
                continue;
            }
            ("points", _) => &[Lost, Abandoned, SettlementsLost],
            ("settle_rate" | "settled", _) => &[Lost, Abandoned, DeadLettered],
            ("counters", _) => &[Lost, SettlementsLost, Duplicates],
            (check, _) => {
                let metric = Metric::ALL.iter().find(|metric| metric.name() == check);
                harms.extend(metric.copied().and_then(measured_by));
                continue;
            }
        };
        let found = counts.iter().filter(|&&metric| phase.at_least(metric) > 0.0);
        harms.extend(found.copied().filter_map(measured_by));
        if finding.check == "drain" && phase.ending == Some(DrainEnd::Stalled) && harms.is_empty() {
            harms.push(Harm::Stall);
        }
    }
    harms
}

fn measured_by(metric: Metric) -> Option<Harm> {
    use Metric::*;
    Some(match metric {
        Lost => Harm::Lost,
        Abandoned => Harm::Abandoned,
        DeadLettered => Harm::Dead,
        Corrupt => Harm::Corrupt,
        Expected | Unpublished => Harm::Unpublished,
        Deliveries
        | Executions
        | ExecutionAmplification
        | DeliveryAmplification
        | RepeatedExecutions
        | RepeatedDeliveries
        | ExcusedExecutions
        | ExcusedDeliveries
        | UnexcusedExecutions
        | UnexcusedDeliveries
        | Duplicates
        | WorstExecutions
        | WorstDeliveries => Harm::Repeats,
        SettlementsLost | SettlementsInterrupted => Harm::LostAcks,
        Reordered => Harm::Disorder,
        AbsentWorkers => Harm::Absence,
        LongestStall | RecoveryTime => Harm::Stall,
        LatencyP50 | LatencyP90 | LatencyP99 | LatencyP999 | LatencyMax | GeneratorLag
        | PublishRate | Throughput => Harm::Slowness,
        Settled | SettleRate | RetryDelay => return None,
    })
}
