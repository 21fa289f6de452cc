//! `ackcheck report`.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use super::{Exit, Failure, progress};
use crate::{
    analysis::{LoadError, RunAnalysis},
    history::HistoryError,
    report::{self, Report, SERIES_JSON, terminal},
};

#[derive(clap::Args)]
pub struct Args {
    /// A run's folder
    run_dir: PathBuf,
    /// Print report.json instead of the steps
    #[arg(long)]
    json: bool,
}

pub fn execute(Args { run_dir, json }: &Args) -> Result<Exit, Failure> {
    let analysis = RunAnalysis::load(run_dir).map_err(|why| unreadable(run_dir, &why))?;
    // The findings are worth printing even where the folder cannot be written.
    let saved = if report::would_lose_results(&analysis, run_dir) {
        progress("The history is not whole, so the saved reports are left as they are.");
        Ok(Report::of(&analysis))
    } else {
        report::save(&analysis, run_dir)
    };
    let report = saved.as_ref().map_or_else(|_| Report::of(&analysis), Report::clone);
    let text = if *json { report.to_json() } else { terminal::whole(&analysis, &report, run_dir) };
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(saved?.verdict.into())
}

pub(super) fn unreadable(run_dir: &Path, why: &LoadError) -> Failure {
    let place = run_dir.display();
    match why {
        LoadError::Unopened(_) if run_dir.join(SERIES_JSON).exists() => {
            Failure::usage(format!("{place} holds several runs; name one of the folders in it"))
        }
        LoadError::Unopened(_) => Failure::usage(format!("{place} is not a run's folder: {why}")),
        LoadError::Unreadable(HistoryError::UnknownFormat(_)) | LoadError::OneShard(_) => {
            Failure::usage(format!("{place}: {why}"))
        }
        _ => Failure { exit: Exit::Inconclusive, message: format!("{place}: {why}") },
    }
}
