//! `ackcheck run`.

mod args;
mod folder;
mod jobs;
mod screen;
mod shards;

use std::{path::Path, sync::Arc};

pub use args::{Args, ScenarioArgs, assignment};
use tokio_util::sync::CancellationToken;

use self::{
    jobs::{Job, Turn},
    screen::Screen,
};
use super::{Exit, Failure, signals};
use crate::{
    host::{self, Home},
    model::{check::Verdict, event::RunEnd},
    report::{self, Report, Series, terminal},
    run::{self, Audience, BrokerHandle},
};

pub async fn execute(args: &Args) -> Result<Exit, Failure> {
    args.check_engine()?;
    let jobs = jobs::plan(args)?;
    if let Some(image) = args.image.as_ref().filter(|_| args.dry_run) {
        return shards::dry_run(&jobs, args, image);
    }
    let screen = Screen::new(args.json, args.waits_between_steps()?);
    args.out.as_deref().map(folder::check_free).transpose()?;
    // A shard takes three pipes and a handle on its process.
    let for_shards = 4 * u64::from(args.shard_count().unwrap_or(0));
    host::open_files::allow(jobs.iter().map(Job::open_files).max().unwrap_or(0) + for_shards)?;
    let interrupt = signals::catch()?;
    let mut invocation =
        Invocation { args, home: Home::from_env()?, screen, interrupt, handle: None };
    host::recover(&invocation.home, &|line| invocation.screen.note(line)).await?;

    let outcome = invocation.run_all(&jobs).await;
    let closed = invocation.close_venue().await;
    // A signal that comes after the last verdict changes nothing.
    match (outcome, closed) {
        (Ok(exit), closed) => closed.map(|()| exit),
        (Err(why), Ok(())) if why.exit == Exit::Interrupted => Ok(Exit::Interrupted),
        (Err(why), Ok(())) => Err(why),
        (Err(why), Err(left)) => Err(Failure {
            message: format!(
                "{}
{}",
                why.message, left.message
            ),
            ..left
        }),
    }
}

struct Invocation<'a> {
    args: &'a Args,
    home: Home,
    screen: Screen,
    interrupt: CancellationToken,
    /// Kept from one run to the next, so that a broker is started once.
    handle: Option<BrokerHandle>,
}

impl Invocation<'_> {
    async fn run_all(&mut self, jobs: &[Job]) -> Result<Exit, Failure> {
        let mut worst = Verdict::Pass;
        for (index, job) in jobs.iter().enumerate() {
            let exclusive =
                jobs.iter().any(|other| other.choice == job.choice && other.disturbs_broker());
            // A broker inside a cluster may be out of this machine's reach.
            if self.args.image.is_none() {
                self.open_venue(job, exclusive).await?;
            }
            let number = (jobs.len() > 1).then_some(index + 1);
            let folder = folder::create(self.args.out.as_deref(), job.name(), number)?;
            let verdict = match self.args.series() {
                None => self.run_one(job, &job.turns[0], &folder, true).await?.verdict,
                Some(kind) => self.run_series(job, Series::new(kind), &folder).await?,
            };
            worst = worst.max(verdict);
        }
        Ok(worst.into())
    }

    async fn open_venue(&mut self, job: &Job, exclusive: bool) -> Result<(), Failure> {
        if self.handle.as_ref().is_none_or(|handle| handle.choice != job.choice) {
            self.close_venue().await?;
            let progress = |line: &str| self.screen.note(line);
            let opening = BrokerHandle::open(&self.home, &job.choice, exclusive, &progress);
            let Some(handle) = self.interrupt.run_until_cancelled(opening).await else {
                // It stops whatever had been started.
                host::recover(&self.home, &progress).await?;
                return Err(interrupted());
            };
            self.handle = Some(handle?);
        }
        let offer = self.interrupt.run_until_cancelled(self.handle()?.offer()).await;
        job.fits(offer.ok_or_else(interrupted)??)?;
        let progress = |line: &str| self.screen.note(line);
        let swept = self.interrupt.run_until_cancelled(self.handle()?.sweep(&progress)).await;
        Ok(swept.ok_or_else(interrupted)??)
    }

    fn handle(&self) -> Result<&BrokerHandle, Failure> {
        self.handle.as_ref().ok_or_else(interrupted)
    }

    async fn close_venue(&mut self) -> Result<(), Failure> {
        match self.handle.take() {
            Some(handle) => Ok(handle.close(self.args.keep).await?),
            None => Ok(()),
        }
    }

    async fn run_series(
        &self,
        job: &Job,
        mut series: Series,
        folder: &Path,
    ) -> Result<Verdict, Failure> {
        let ran = self.run_turns(job, &mut series, folder).await;
        if let Err(why) = &ran {
            series.cut_short(job.name(), job.turns.len(), &why.message);
        }
        let saved = series.save(folder);
        let shown = self.screen.result(|| series.terminal(), || series.to_json());
        ran?;
        Ok(saved.and(shown).map(|()| series.verdict())?)
    }

    async fn run_turns(
        &self,
        job: &Job,
        series: &mut Series,
        folder: &Path,
    ) -> Result<(), Failure> {
        for (index, turn) in job.turns.iter().enumerate() {
            let run_dir = folder::create(Some(folder), "run", Some(index + 1))?;
            let report = self.run_one(job, turn, &run_dir, false).await?;
            let (number, runs) = (index + 1, job.turns.len());
            self.screen
                .note(&format!("run {number} of {runs} ({}): {}", turn.label, report.verdict));
            series.push(turn.label.clone(), &run_dir, &report);
        }
        Ok(())
    }

    async fn run_one(
        &self,
        job: &Job,
        turn: &Turn,
        folder: &Path,
        alone: bool,
    ) -> Result<Report, Failure> {
        if self.args.shard_count().is_some() {
            return self.run_shards(job, turn, folder, alone).await;
        }
        let plan = Arc::new(job.load(turn, self.args)?);
        let audience = self.screen.audience(&plan.info, folder, alone);
        let run = run::execute(
            plan.clone(),
            self.handle()?,
            folder,
            self.args.keep,
            &audience,
            &self.interrupt,
        );
        let (recorder, end) = run.await?;
        let report = recorder.analysis(|analysis| report::save(analysis, folder));
        if self.args.keep {
            audience
                .note(&format!("kept the broker up, with the queues ackcheck.{}.*", plan.info.id));
        }
        let shown = match &report {
            Ok(report) if alone => {
                self.screen.result(|| terminal::summary(report, folder), || report.to_json())
            }
            _ => Ok(()),
        };
        conclude(end, shown.and(report))
    }
}

fn conclude(end: RunEnd, report: anyhow::Result<Report>) -> Result<Report, Failure> {
    match end {
        RunEnd::Completed => Ok(report?),
        RunEnd::Interrupted => Err(interrupted()),
        RunEnd::Aborted(message) => Err(Failure { exit: Exit::Environment, message }),
    }
}

fn interrupted() -> Failure {
    Failure { exit: Exit::Interrupted, message: "interrupted".to_owned() }
}
