//! `ackcheck explain`.

use std::{io::Write, path::PathBuf};

use super::{Exit, Failure, report::unreadable};
use crate::{
    analysis::RunAnalysis,
    report::explanation::{Explanation, timeline_json, timeline_terminal},
};

/// Of a longer timeline, this many entries are shown from each end.
const ENTRIES: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// A run's folder
    run_dir: PathBuf,
    /// Show this message's timeline instead, such as w17 or w17/c3
    message_id: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(Args { run_dir, message_id, json }: &Args) -> Result<Exit, Failure> {
    let analysis = RunAnalysis::load(run_dir).map_err(|why| unreadable(run_dir, &why))?;
    let text = match message_id {
        None if *json => Explanation::of(&analysis).to_json(),
        None => Explanation::of(&analysis).terminal(run_dir),
        Some(name) => {
            let lineage = &analysis.judge.ledger.lineage;
            // A payload's `id` has the run's id in front, or a shard's, which begins with that.
            let scoped = name.split_once('/').filter(|it| it.0.starts_with(&analysis.info().id));
            let bare = scoped.map_or(name.as_str(), |(_, bare)| bare);
            let message = lineage.find(bare).ok_or_else(|| {
                let last = lineage.total().checked_sub(1).map(|last| lineage.name(last));
                let range = last.map_or("none".to_owned(), |last| format!("w1 to {last}"));
                Failure::usage(format!("the run has no message {name}; it planned {range}"))
            })?;
            let traced = analysis.trace(run_dir, &[message], ENTRIES);
            let timelines = traced.map_err(|why| unreadable(run_dir, &why))?;
            if timelines.is_empty() {
                let message = format!("{name} is of a shard that has no usable history");
                return Err(Failure { exit: Exit::Inconclusive, message });
            }
            timelines.iter().map(if *json { timeline_json } else { timeline_terminal }).collect()
        }
    };
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(Exit::Passed)
}
