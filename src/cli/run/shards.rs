//! `ackcheck run --shards`.

use std::path::Path;

use super::{
    Args, Failure, Invocation,
    args::EngineName,
    interrupted,
    jobs::{Job, Turn},
};
use crate::{
    analysis::RunAnalysis,
    cli::{self, Exit},
    host,
    model::event::RunEnd,
    report::{self, Report, terminal},
    run::Choice,
    shard::{
        Local, coordinate,
        kubernetes::{Kubernetes, Manifests},
    },
};

impl Args {
    /// `None` for a run that is not divided. Kubernetes runs at least one shard.
    pub(super) fn shard_count(&self) -> Option<u32> {
        self.shards.or(self.image.is_some().then_some(1))
    }

    pub(super) fn check_engine(&self) -> Result<(), Failure> {
        let in_cluster = self.engine == EngineName::Kubernetes;
        let has_image = self.image.as_ref().is_some_and(|image| !image.trim().is_empty());
        Err(Failure::usage(if in_cluster && self.url.is_none() {
            "--engine kubernetes needs --url: the broker, as its pods reach it"
        } else if in_cluster && !has_image {
            "--engine kubernetes needs --image: one that the cluster can pull, built from the Dockerfile"
        } else if !in_cluster && (self.image.is_some() || self.dry_run) {
            "--image and --dry-run are for --engine kubernetes"
        } else if self.shard_count().is_some() && self.waits_between_steps()? {
            "shards cannot wait between steps; leave out --step and AUTO=0"
        } else {
            return Ok(());
        }))
    }
}

/// Prints what the first run of each scenario would create.
pub(super) fn dry_run(jobs: &[Job], args: &Args, image: &str) -> Result<Exit, Failure> {
    for job in jobs {
        let (_, assignment) = job.assign(&job.turns[0], args)?;
        cli::write_out(&(cli::to_json(&Manifests::new(assignment, image)?.shown(), true)? + "\n"))?;
    }
    Ok(Exit::Passed)
}

impl Invocation<'_> {
    pub(super) async fn run_shards(
        &self,
        job: &Job,
        turn: &Turn,
        folder: &Path,
        alone: bool,
    ) -> Result<Report, Failure> {
        let (plan, assignment) = job.assign(turn, self.args)?;
        let (work, interrupt) = ((&plan, assignment.shards), &self.interrupt);
        let mask = plan.mask(match &job.choice {
            Choice::Url { endpoint, .. } => endpoint,
            _ => &self.handle()?.endpoint,
        });
        let note = |line: &str| self.screen.note(line);
        let (end, removed) = match &self.args.image {
            Some(image) => {
                let reached = interrupt.run_until_cancelled(Kubernetes::reach(assignment, image));
                let engine = reached.await.ok_or_else(interrupted)??;
                coordinate(&engine, work, folder, &mask, &note, interrupt).await?
            }
            None => {
                let engine = Local { assignment, folder };
                coordinate(&engine, work, folder, &mask, &note, interrupt).await?
            }
        };
        match (&self.handle, &end) {
            _ if self.args.keep => note(&format!("kept the queues ackcheck.{}-*", plan.info.id)),
            // A shard that was killed has left its workers and queues to the undo journal.
            (Some(handle), RunEnd::Aborted(_)) => {
                host::recover(&self.home, &note).await?;
                handle.sweep(&note).await?;
            }
            _ => {}
        }
        let analysis = RunAnalysis::load(folder)?;
        let report = report::save(&analysis, folder);
        let shown = match &report {
            Ok(report) if alone => {
                let text = || terminal::whole(&analysis, report, folder);
                self.screen.result(text, || report.to_json())
            }
            _ => Ok(()),
        };
        if let (Err(why), false) = (&removed, end == RunEnd::Completed) {
            note(&format!("{why:#}"));
        }
        super::conclude(end, removed.and(shown).and(report))
    }
}
