//! Every queue's depth and pace, dead-letter queues first.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    time::Duration,
};

use regex::Regex;
use serde::Serialize;
use tokio::time::{Instant, sleep_until};

use super::within;
use crate::broker::{
    BrokerError,
    inspector::{Flow, Inspector, PartitionLag, QueueState, Rates},
};

/// The names that brokers, frameworks and people give to dead-letter queues.
pub const DEAD_LETTER_NAMES: &str =
    r"(?i)(^|[^a-z])(dlq|dlx|dead|dead.?letters?|error|skipped|poison|parking.?lot)($|[^a-z])";
/// Between the two readings from which rates are worked out.
const SAMPLE: Duration = Duration::from_secs(1);

#[derive(Debug, Serialize)]
pub struct Survey {
    pub queues: Vec<Queue>,
    /// How not to misread this broker.
    pub note: Option<&'static str>,
}

/// An unknown value is `None`, never zero.
#[derive(Debug, Serialize)]
pub struct Queue {
    pub name: String,
    /// How it was recognised as a dead-letter queue, if it is one.
    pub dead_letter_queue: Option<Recognised>,
    pub depth: Option<u64>,
    pub ready: Option<u64>,
    pub in_flight: Option<u64>,
    pub scheduled: Option<u64>,
    pub consumers: Option<u64>,
    #[serde(flatten)]
    pub rates: Rates,
    pub trend: Option<Trend>,
    pub empty_in_seconds: Option<f64>,
    /// Empty if they are discarded.
    pub dead_letters_to: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<PartitionLag>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Recognised {
    Configuration,
    Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trend {
    Empty,
    Draining,
    Steady,
    Growing,
}

/// Reads queues, and keeps their totals so that the next reading has rates.
pub struct Surveyor<'a> {
    inspector: &'a dyn Inspector,
    names: &'a Regex,
    limit: Duration,
    earlier: Option<(Instant, HashMap<String, Flow>)>,
}

impl<'a> Surveyor<'a> {
    pub fn new(inspector: &'a dyn Inspector, names: &'a Regex, limit: Duration) -> Self {
        Self { inspector, names, limit, earlier: None }
    }

    /// Every queue, or the one named. Where rates need two readings, the first call takes both.
    pub async fn survey(&mut self, only: Option<&str>) -> Result<Survey, BrokerError> {
        let first = self.earlier.is_none();
        let survey = self.read(only).await?;
        let has_totals = |flow: &Flow| matches!(flow, Flow::Totals { .. });
        match &self.earlier {
            Some((at, flows)) if first && flows.values().any(has_totals) => {
                sleep_until(*at + SAMPLE).await;
                self.read(only).await
            }
            _ => Ok(survey),
        }
    }

    /// One reading, with such rates as the reading before allows.
    pub async fn read(&mut self, only: Option<&str>) -> Result<Survey, BrokerError> {
        let now = Instant::now();
        let states = match only {
            Some(name) => Vec::from_iter(within(self.limit, self.inspector.queue(name)).await?),
            None => within(self.limit, self.inspector.queues()).await?,
        };
        let flows = states.iter().map(|state| (state.name.clone(), state.flow)).collect();
        let (then, earlier) = self.earlier.replace((now, flows)).unwrap_or((now, HashMap::new()));
        let configured = configured(&states);
        let mut queues = Vec::from_iter(states.iter().map(|state| {
            let recognised = match configured.contains(&*state.name) {
                true => Some(Recognised::Configuration),
                false => self.names.is_match(&state.name).then_some(Recognised::Name),
            };
            let rates = rates(earlier.get(&state.name), state.flow, now - then);
            Queue::new(state.clone(), recognised, rates)
        }));
        queues.sort_by(|a, b| a.rank().cmp(&b.rank()));
        Ok(Survey { queues, note: self.inspector.caveats().queues })
    }
}

/// The queues that dead letters are sent to. Two that send them to each other are a retry loop.
fn configured(states: &[QueueState]) -> HashSet<&str> {
    let routes: HashSet<(&str, &str)> = (states.iter())
        .flat_map(|from| from.dead_letters_to.iter().flatten().map(|to| (&*from.name, &**to)))
        .collect();
    let targets = routes.iter().filter(|&&(from, to)| !routes.contains(&(to, from)));
    let marked = states.iter().filter(|state| state.holds_dead_letters).map(|state| &*state.name);
    targets.map(|&(_, to)| to).chain(marked).collect()
}

fn rates(earlier: Option<&Flow>, flow: Flow, apart: Duration) -> Rates {
    match (earlier, flow) {
        (_, Flow::Rates(rates)) => rates,
        (Some(&Flow::Totals { arrived: had_arrived, left: had_left }), Flow::Totals { arrived, left })
            // Totals fall when the broker restarts.
            if had_arrived <= arrived && had_left <= left && !apart.is_zero() =>
        {
            let rate = |messages: u64| Some(messages as f64 / apart.as_secs_f64());
            Rates {
                in_per_second: rate(arrived - had_arrived),
                out_per_second: rate(left - had_left),
                redelivered_per_second: None,
            }
        }
        _ => Rates::default(),
    }
}

impl Queue {
    pub(super) fn new(state: QueueState, recognised: Option<Recognised>, rates: Rates) -> Self {
        let QueueState { name, depth, counters, dead_letters_to, partitions, .. } = state;
        let fall = rates.out_per_second.zip(rates.in_per_second).map(|(out, into)| out - into);
        let (trend, empty_in_seconds) = match (depth, fall) {
            (Some(0), _) => (Some(Trend::Empty), Some(0.0)),
            (Some(depth), Some(fall)) if fall > 0.0 => {
                (Some(Trend::Draining), Some(depth as f64 / fall))
            }
            (Some(_), Some(fall)) if fall < 0.0 => (Some(Trend::Growing), None),
            (Some(_), Some(_)) => (Some(Trend::Steady), None),
            _ => (None, None),
        };
        Self {
            name,
            dead_letter_queue: recognised,
            depth,
            ready: counters.ready,
            in_flight: counters.held,
            scheduled: counters.scheduled,
            consumers: counters.consumers,
            rates,
            trend,
            empty_in_seconds,
            dead_letters_to,
            partitions,
        }
    }

    /// Among its kind the deepest comes first, and one of unknown depth before the empty ones.
    fn rank(&self) -> impl Ord {
        let depth = Reverse((self.depth != Some(0), self.depth));
        (self.dead_letter_queue.is_none(), depth, &self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pace(
        depth: Option<u64>,
        before: (u64, u64),
        now: (u64, u64),
    ) -> (Option<Trend>, Option<f64>) {
        let [before, now] = [before, now].map(|(arrived, left)| Flow::Totals { arrived, left });
        let rates = rates(Some(&before), now, Duration::from_secs(2));
        let queue = Queue::new(QueueState { depth, ..QueueState::default() }, None, rates);
        (queue.trend, queue.empty_in_seconds)
    }

    #[test]
    fn a_queue_empties_at_the_difference_of_its_rates() {
        assert_eq!(pace(Some(90), (100, 0), (110, 30)), (Some(Trend::Draining), Some(9.0)));
        assert_eq!(pace(Some(90), (100, 0), (130, 10)), (Some(Trend::Growing), None));
        assert_eq!(pace(Some(90), (100, 10), (100, 10)), (Some(Trend::Steady), None));
        assert_eq!(pace(Some(90), (100, 10), (90, 0)), (None, None), "the broker restarted");
        assert_eq!(pace(None, (100, 0), (110, 30)), (None, None));
    }

    #[test]
    fn a_retry_loop_holds_no_dead_letter_queue() {
        let states = [("work", "wait"), ("wait", "work"), ("orders", "bin")].map(|(name, to)| {
            let dead_letters_to = Some(vec![to.to_owned()]);
            QueueState { name: name.into(), dead_letters_to, ..QueueState::default() }
        });
        assert_eq!(configured(&states), HashSet::from(["bin"]));
    }

    #[test]
    fn names_are_matched_by_whole_words() {
        let names = Regex::new(DEAD_LETTER_NAMES).unwrap();
        for name in ["DLQ", "a.dead", "orders_error", "t-s-DLQ", "DeadLetters", "parking-lot.a"] {
            assert!(names.is_match(name), "{name}");
        }
        for name in ["deadlines", "terror", "orders"] {
            assert!(!names.is_match(name), "{name}");
        }
    }
}
