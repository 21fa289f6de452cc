//! The numbers of a phase: their names, units and values, declared once.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{check::Comparison, text::grouped};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Count,
    /// From 0 to 1, written as a percentage.
    Share,
    /// 1 or more, written with an `x`.
    Factor,
    Seconds,
    PerSecond,
}

impl Unit {
    /// Never rounds an imperfect share or factor to a perfect one.
    pub fn show(self, value: f64) -> String {
        let imperfect = |scaled: f64, perfect: f64, least: usize| {
            let digits = (least..9).map(|digits| format!("{scaled:.digits$}"));
            let mut honest = digits.filter(|text| scaled == perfect || text.parse() != Ok(perfect));
            honest.next().unwrap_or_else(|| scaled.to_string())
        };
        match self {
            Self::Count => grouped(value as u64),
            Self::Share if value == 1.0 => "100%".to_owned(),
            Self::Share => format!("{}%", imperfect(value * 100.0, 100.0, 2)),
            Self::Factor => format!("{}x", imperfect(value, 1.0, 2)),
            Self::Seconds if value == 0.0 => "0s".to_owned(),
            Self::Seconds => {
                format!("{:.1?}", Duration::try_from_secs_f64(value).unwrap_or_default())
            }
            Self::PerSecond => format!("{}/s", grouped(value as u64)),
        }
    }

    /// What a bound with no comparison means.
    pub fn natural_comparison(self) -> Comparison {
        match self {
            Self::Count => Comparison::Exactly,
            Self::Share | Self::PerSecond => Comparison::AtLeast,
            Self::Factor | Self::Seconds => Comparison::AtMost,
        }
    }
}

macro_rules! metrics {
    ($($(#[$doc:meta])* $variant:ident $field:ident: $type:ty, $unit:ident, $title:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum Metric { $($variant),* }

        /// An unknown value is `null`, never 0. Times are in seconds.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        pub struct Metrics { $($(#[$doc])* pub $field: Option<$type>),* }

        impl Metric {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => stringify!($field)),* }
            }

            pub fn title(self) -> &'static str {
                match self { $(Self::$variant => $title),* }
            }

            pub fn unit(self) -> Unit {
                match self { $(Self::$variant => Unit::$unit),* }
            }
        }

        impl Metrics {
            pub fn get(&self, metric: Metric) -> Option<f64> {
                match metric { $(Metric::$variant => self.$field.map(|value| value as f64)),* }
            }
        }
    };
}

metrics! {
    /// Messages accepted or seen to arrive, and children owed by an acked parent.
    Expected expected: u64, Count, "Expected messages";
    /// Executed, and the ack applied.
    Settled settled: u64, Count, "Settled";
    DeadLettered dead_lettered: u64, Count, "Dead letters";
    /// A copy was still on the broker.
    Abandoned abandoned: u64, Count, "Abandoned";
    /// Nowhere, or acked without the work being done.
    Lost lost: u64, Count, "Lost";
    /// Arrived with another body than was published.
    Corrupt corrupt: u64, Count, "Corrupt";
    /// Planned, and neither accepted nor seen to arrive.
    Unpublished unpublished: u64, Count, "Unpublished";
    Deliveries deliveries: u64, Count, "Deliveries";
    Executions executions: u64, Count, "Executions";
    /// Acks issued that the broker never applied.
    SettlementsLost settlements_lost: u64, Count, "Lost settlements";
    /// Acks overtaken by an injected crash, reset or disconnect.
    SettlementsInterrupted settlements_interrupted: u64, Count, "Interrupted settlements";
    SettleRate settle_rate: f64, Share, "Settle rate";
    ExecutionAmplification execution_amplification: f64, Factor, "Execution amplification";
    DeliveryAmplification delivery_amplification: f64, Factor, "Delivery amplification";
    RepeatedExecutions repeated_executions: u64, Count, "Repeated executions";
    RepeatedDeliveries repeated_deliveries: u64, Count, "Repeated deliveries";
    /// Repeats that a fault, an injected failure or an unanswered publish accounts for.
    ExcusedExecutions excused_executions: u64, Count, "Excused executions";
    ExcusedDeliveries excused_deliveries: u64, Count, "Excused deliveries";
    /// The other repeats.
    UnexcusedExecutions unexcused_executions: u64, Count, "Unexcused executions";
    UnexcusedDeliveries unexcused_deliveries: u64, Count, "Unexcused deliveries";
    /// Copies delivered twice on one live subscription without being returned.
    Duplicates duplicates: u64, Count, "Duplicates";
    /// The most executions of any one message.
    WorstExecutions worst_executions: u64, Count, "Most executions of a message";
    /// The most deliveries of any one message.
    WorstDeliveries worst_deliveries: u64, Count, "Most deliveries of a message";
    /// Messages first executed after a later message of the same key.
    Reordered reordered: u64, Count, "Out of order";
    /// Replicas with no subscription when the drain ended.
    AbsentWorkers absent_workers: u64, Count, "Absent workers";
    /// The longest time without a first execution or a first ack, while work was outstanding.
    LongestStall longest_stall: f64, Seconds, "Longest stall";
    /// The longest time from the end of a fault to the next progress.
    RecoveryTime recovery_time: f64, Seconds, "Recovery time";
    /// The shortest time from a worker returning a message to its next delivery.
    RetryDelay retry_delay: f64, Seconds, "Shortest retry delay";
    /// From the intended send time to the first execution.
    LatencyP50 latency_p50: f64, Seconds, "Latency p50";
    LatencyP90 latency_p90: f64, Seconds, "Latency p90";
    LatencyP99 latency_p99: f64, Seconds, "Latency p99";
    LatencyP999 latency_p999: f64, Seconds, "Latency p99.9";
    LatencyMax latency_max: f64, Seconds, "Latency max";
    /// The furthest that a paced producer fell behind its schedule.
    GeneratorLag generator_lag: f64, Seconds, "Generator lag";
    /// Messages the producer published, per second of publishing.
    PublishRate publish_rate: f64, PerSecond, "Publish rate";
    /// Settled messages per second of the phase.
    Throughput throughput: f64, PerSecond, "Throughput";
}

impl Metrics {
    /// The value in its unit, or "unknown".
    pub fn show(&self, metric: Metric) -> String {
        self.get(metric).map_or_else(|| "unknown".to_owned(), |value| metric.unit().show(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_bad_message_in_a_million_does_not_look_perfect() {
        assert_eq!(Unit::Share.show(0.999_999), "99.9999%");
        assert_eq!(Unit::Factor.show(1.000_001), "1.000001x");
        assert_eq!(
            (Unit::Share.show(1.0), Unit::Factor.show(1.0)),
            ("100%".into(), "1.00x".into())
        );
    }

    #[test]
    fn a_metric_has_one_name_in_scenarios_histories_and_reports() {
        for metric in Metric::ALL {
            assert_eq!(serde_json::to_value(metric).unwrap(), metric.name());
        }
    }
}
