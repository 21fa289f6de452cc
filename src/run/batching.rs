//! Lets the broker's answers gather while it has plenty to do.
//!
//! Waking for each packet costs more than handling it, in the harness and in the broker that it
//! shares its cores with.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use crate::{
    ledger::Ledger,
    recorder::{POLL, Recorder},
};

/// With this many publishes unanswered, the broker has work for many rounds.
const BUSY_PUBLISHES: u64 = 500;
/// How many rounds a publish waits for its answer, so that a fast broker never runs dry in one.
const ROUNDS: u32 = 16;
const SHORTEST_ROUND: Duration = Duration::from_micros(100);
const LONGEST_ROUND: Duration = Duration::from_millis(3);

pub(super) async fn gather_answers(recorder: &Recorder) -> Infallible {
    let counts = |ledger: &Ledger| {
        let links = ledger.registry.open_links();
        links.fold((0, 0), |sum, it| (sum.0 + it.published, sum.1 + it.unconfirmed))
    };
    // The wait is timed from when this many had been published until as many have been answered.
    let (mut timed, mut since, mut wait) = (0, Instant::now(), Duration::ZERO);
    loop {
        let began = Instant::now();
        // Returns once every other task has run out of work.
        tokio::task::yield_now().await;
        let (published, unanswered) = recorder.read(counts);
        // The count falls when a link ends.
        if published - unanswered >= timed || published < timed {
            (timed, wait, since) = (published, since.elapsed(), Instant::now());
        }
        if unanswered >= BUSY_PUBLISHES {
            let round = (wait / ROUNDS).clamp(SHORTEST_ROUND, LONGEST_ROUND);
            // The whole thread, since the runtime would wake for any packet.
            std::thread::sleep(round.saturating_sub(began.elapsed()));
        } else {
            tokio::time::sleep(POLL).await;
        }
    }
}
