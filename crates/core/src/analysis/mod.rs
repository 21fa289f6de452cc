//! The one fold of a run's records, for the live run and for a saved one.

pub mod series;
pub mod shards;

use std::{fs::File, io, path::Path, sync::Arc};

use self::series::TimeSeries;
use crate::{
    check::{Judge, StepResult},
    explain::{self, Cause, Roster, Tracer},
    history::{self, HistoryError, Reader},
    model::{
        dead_letters::Deaths,
        event::{Event, Record},
        identity::MessageId,
        run::RunInfo,
        shard::Shard,
    },
};

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot open {name}: {0}", name = history::FILE_NAME)]
    Unopened(io::Error),
    #[error("{0}")]
    Unreadable(HistoryError),
    #[error("the history's first line is damaged: {0}")]
    Impossible(String),
    #[error("{name} is damaged: {0}", name = shards::FILE_NAME)]
    BadRoll(String),
    #[error("it holds only {0} of a run, which has no verdict alone; name the folder above it")]
    OneShard(Shard),
}

/// A judged history, with the series that its charts are drawn from.
pub struct RunAnalysis {
    pub judge: Judge,
    /// One for each phase that has opened.
    pub series: Vec<TimeSeries>,
    pub deaths: Vec<Deaths>,
    pub steps_started: usize,
    /// Present if this is the sum of so many shards.
    pub shard_count: Option<u32>,
    /// Those of them that have a history.
    shards: Vec<(Shard, RunAnalysis)>,
}

fn open(run_dir: &Path) -> Result<(RunInfo, Reader<File>), LoadError> {
    let file = File::open(run_dir.join(history::FILE_NAME)).map_err(LoadError::Unopened)?;
    Reader::open(file).map_err(LoadError::Unreadable)
}

impl RunAnalysis {
    pub fn new(info: Arc<RunInfo>) -> Result<Self, String> {
        let judge = Judge::new(info)?;
        Ok(Self {
            judge,
            series: Vec::new(),
            deaths: Vec::new(),
            steps_started: 0,
            shard_count: None,
            shards: Vec::new(),
        })
    }

    /// Reads as much of a saved history as it can. Damage past the first line is not an error
    /// here: the judge is told, and then cannot pass the run.
    pub fn load(run_dir: &Path) -> Result<Self, LoadError> {
        if run_dir.join(shards::FILE_NAME).exists() {
            return shards::Roll::read(run_dir)?.merge(run_dir);
        }
        let analysis = Self::load_history(run_dir)?;
        analysis.info().shard.map_or(Ok(analysis), |shard| Err(LoadError::OneShard(shard)))
    }

    fn load_history(run_dir: &Path) -> Result<Self, LoadError> {
        let (info, reader) = open(run_dir)?;
        let mut analysis = Self::new(Arc::new(info)).map_err(LoadError::Impossible)?;
        if let Err(why) = reader.read_ahead(|record| analysis.apply(record)) {
            analysis.judge.damage.get_or_insert_with(|| why.to_string());
        }
        Ok(analysis)
    }

    /// Reads the history again for these messages' timelines, as far as it is undamaged.
    pub fn trace(
        &self,
        run_dir: &Path,
        messages: &[MessageId],
        most_entries: usize,
    ) -> Result<Vec<explain::Timeline>, LoadError> {
        let ledger = &self.judge.ledger;
        if self.shard_count.is_some() {
            let mut timelines = Vec::new();
            for name in messages.iter().map(|&id| ledger.lineage.name(id)) {
                for (shard, own) in &self.shards {
                    let Some(id) = own.judge.ledger.lineage.find(&name) else { continue };
                    timelines.extend(own.trace(
                        &run_dir.join(shard.folder()),
                        &[id],
                        most_entries,
                    )?);
                }
            }
            return Ok(timelines);
        }
        let mut tracers =
            Vec::from_iter(messages.iter().map(|&id| Tracer::new(ledger, id, most_entries)));
        let parents = messages.iter().filter_map(|&id| ledger.lineage.parent(id));
        let followed = Vec::from_iter(parents.chain(messages.iter().copied()));
        let (_, mut reader) = open(run_dir)?;
        while !tracers.is_empty()
            && let Ok(Some(record)) = reader.next_about(&followed)
        {
            tracers.iter_mut().for_each(|tracer| tracer.apply(&record));
        }
        Ok(tracers.into_iter().map(Tracer::finish).collect())
    }

    pub fn apply(&mut self, record: &Record) {
        if let Some(series) = self.series.last_mut() {
            series.advance(record.0, &self.judge.ledger);
        }
        self.judge.apply(record);
        let ledger = &self.judge.ledger;
        match (&record.1, self.series.last_mut()) {
            (Event::StepStarted, _) => self.steps_started += 1,
            (Event::PhaseOpened, _) if ledger.phase.is_open => {
                self.series.resize_with(ledger.closed.len() + 1, TimeSeries::default);
                self.deaths.resize_with(ledger.closed.len() + 1, Deaths::default);
            }
            (Event::FoundDead(message, _, headers), _) if ledger.life(*message).is_some() => {
                if let Some(deaths) = self.deaths.last_mut() {
                    deaths.add(ledger.lineage.name(*message), headers);
                }
            }
            (event, Some(series)) => series.note(event, ledger),
            (_, None) => {}
        }
    }

    /// Why checks failed: phase by phase, the likeliest first.
    pub fn causes(&self) -> Vec<Cause> {
        match self.shard_count {
            Some(_) => self.causes_in_shards(&self.judge.steps),
            None => explain::causes(&self.judge),
        }
    }

    pub fn first_cause(&self, step: &StepResult) -> Option<Cause> {
        match self.shard_count {
            Some(_) => {
                let causes = self.causes_in_shards(std::slice::from_ref(step));
                causes.into_iter().find(|cause| !cause.steps.is_empty())
            }
            None => explain::first_cause(&self.judge, step),
        }
    }

    fn causes_in_shards(&self, steps: &[StepResult]) -> Vec<Cause> {
        let ledgers = self.shards.iter().map(|(shard, own)| (*shard, &own.judge.ledger));
        explain::causes_in_shards(&Vec::from_iter(ledgers), steps)
    }

    /// One for each phase that opened.
    pub fn rosters(&self) -> Vec<Roster> {
        let mut rosters = Roster::all(&self.judge.ledger);
        for (shard, own) in &self.shards {
            for (phase, roster) in own.rosters().into_iter().enumerate() {
                let roster = roster.in_shard(*shard);
                match rosters.get_mut(phase) {
                    Some(whole) => whole.absorb(roster),
                    None => rosters.push(roster),
                }
            }
        }
        rosters
    }

    pub fn info(&self) -> &RunInfo {
        &self.judge.ledger.info
    }
}
