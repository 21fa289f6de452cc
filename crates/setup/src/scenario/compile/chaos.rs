//! Draws a schedule of faults from the seed.

use std::time::Duration;

use fastrand::Rng;

use super::faults;
use crate::scenario::{
    At, FaultPlan, Need, Plan, Problem,
    node::Place,
    spec::{Amount, Chaos, Fault, Span, When},
};

/// Faults fall within these percentages of the phase, so that each finds work.
const ACKED_PERCENT: std::ops::Range<u32> = 5..75;

pub fn draw(
    plan: &mut Plan,
    chaos: &Chaos,
    planned: &[u64],
    random: &mut Rng,
    place: Place,
) -> Result<Vec<FaultPlan>, Problem> {
    // Whether a broker is refused must not depend on the seed.
    plan.need(Need::Nodes(1), place);
    let mut percents: Vec<u32> = (0..chaos.faults.0).map(|_| random.u32(ACKED_PERCENT)).collect();
    percents.sort_unstable();
    let mut schedule = Vec::new();
    for percent in percents {
        let acked = Some(Amount::Share(f64::from(percent) / 100.0));
        let when = Some(At { value: When { acked, ..When::default() }, place });
        schedule.extend(faults::compile(
            plan,
            &Fault { when, ..one(random, place) },
            planned,
            place,
        )?);
    }
    Ok(schedule)
}

fn one(random: &mut Rng, place: Place) -> Fault {
    let at = |target: &str| Some(At { value: target.to_owned(), place });
    let lasts = Some(Span(Duration::from_millis(100 * random.u64(2..=15))));
    let none = Fault::default();
    match random.u32(0..10) {
        0 => Fault { pause: at("broker"), lasts, ..none },
        1 => Fault { kill: at("broker"), lasts, ..none },
        2 => Fault { restart: at("broker"), ..none },
        3 => Fault { pause: at("workers"), lasts, ..none },
        4 => Fault { kill: at("workers"), lasts, ..none },
        5 => Fault { terminate: at("workers"), lasts, ..none },
        6 => Fault { reset: at("workers"), ..none },
        7 => Fault { half_open: at("workers"), ..none },
        8 => Fault { black_hole: at("workers"), lasts, ..none },
        _ => Fault {
            delay: at("workers"),
            by: Some(Span(Duration::from_millis(100))),
            lasts,
            ..none
        },
    }
}
