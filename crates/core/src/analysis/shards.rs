//! A run in shards: a list of them, and a folder with a history for each.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    path::Path,
    sync::Arc,
    thread,
};

use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use super::{LoadError, RunAnalysis, series::TimeSeries};
use crate::{
    history::{self, HistoryError},
    model::{
        event::RunEnd,
        run::{FORMAT, RunInfo},
        shard::{MAX_SHARDS, Shard},
    },
};

pub const FILE_NAME: &str = "shards.json";

/// What `shards.json` holds. It is written before the shards start, and again when they have ended.
#[derive(Serialize, Deserialize)]
pub struct Roll {
    /// The plan, undivided.
    pub info: RunInfo,
    /// The SHA-256 of each shard's history, once that has arrived.
    pub histories: Vec<Option<String>>,
    pub end: Option<RunEnd>,
}

fn digest(shard_dir: &Path) -> io::Result<String> {
    let mut file = BufReader::new(File::open(shard_dir.join(history::FILE_NAME))?);
    let mut context = Context::new(&SHA256);
    while let bytes @ [_, ..] = file.fill_buf()? {
        context.update(bytes);
        let length = bytes.len();
        file.consume(length);
    }
    Ok(context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}

impl Roll {
    pub fn new(info: RunInfo, shards: u32) -> Self {
        Self { info, histories: vec![None; shards as usize], end: None }
    }

    fn shards(&self) -> impl Iterator<Item = Shard> {
        Shard::all(self.histories.len() as u32)
    }

    /// Notes how the run ended, and which histories it has.
    pub fn close(&mut self, end: RunEnd, run_dir: &Path) {
        self.histories = self.shards().map(|it| digest(&run_dir.join(it.folder())).ok()).collect();
        self.end = Some(end);
    }

    pub fn save(&self, run_dir: &Path) -> io::Result<()> {
        fs::write(run_dir.join(FILE_NAME), serde_json::to_vec_pretty(self)?)
    }

    pub(super) fn read(run_dir: &Path) -> Result<Self, LoadError> {
        let bytes = fs::read(run_dir.join(FILE_NAME)).map_err(|why| why.to_string());
        let roll = bytes.and_then(|it| serde_json::from_slice(&it).map_err(|why| why.to_string()));
        let roll: Self = roll.map_err(LoadError::BadRoll)?;
        if roll.info.format > FORMAT {
            return Err(LoadError::Unreadable(HistoryError::UnknownFormat(roll.info.format)));
        }
        match (1..=MAX_SHARDS as usize).contains(&roll.histories.len()) {
            true => Ok(roll),
            false => Err(LoadError::BadRoll("it lists no possible number of shards".to_owned())),
        }
    }

    /// The error says why the shard has no part in the accounts.
    fn load(&self, shard: Shard, run_dir: &Path) -> Result<RunAnalysis, String> {
        let folder = run_dir.join(shard.folder());
        let found = digest(&folder).map_err(|why| format!("its history is missing: {why}"))?;
        if self.end.is_some() && self.histories[shard.index as usize] != Some(found) {
            return Err("its history has been cut short or altered since the run".to_owned());
        }
        let analysis = RunAnalysis::load_history(&folder).map_err(|why| why.to_string())?;
        let (own, whole) = (analysis.info(), &self.info);
        let belongs = (own.shard, &own.id) == (Some(shard), &shard.run_id(&whole.id))
            && (&own.batches, &own.phases, &own.steps)
                == (&whole.batches, &whole.phases, &whole.steps)
            && own.routes.len() == whole.routes.len();
        belongs.then_some(analysis).ok_or("its history is of another shard or plan".to_owned())
    }

    pub(super) fn merge(self, run_dir: &Path) -> Result<RunAnalysis, LoadError> {
        let all = Vec::from_iter(self.shards());
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let load = |some: &[Shard]| Vec::from_iter(some.iter().map(|&it| self.load(it, run_dir)));
        let loaded: Vec<_> = thread::scope(|scope| {
            let chunks = all.chunks(all.len().div_ceil(cores));
            let threads = Vec::from_iter(chunks.map(|some| scope.spawn(move || load(some))));
            threads.into_iter().flat_map(|it| it.join().expect("a fold does not panic")).collect()
        });
        let mut whole = RunAnalysis::new(Arc::new(self.info)).map_err(LoadError::BadRoll)?;
        let (mut shards, mut absence) = (Vec::new(), None);
        for (&shard, analysis) in all.iter().zip(loaded) {
            match analysis {
                Ok(analysis) => shards.push((shard, analysis)),
                Err(why) => absence = absence.or(Some(format!("{shard}: {why}"))),
            }
        }
        // A run that was stopped says why itself, unless it has lost a history since.
        let is_absent = |it: &&Shard| shards.iter().all(|(shard, _)| shard != *it);
        let has_lost_one =
            all.iter().filter(is_absent).any(|it| self.histories[it.index as usize].is_some());
        whole.judge.damage =
            absence.filter(|_| has_lost_one || self.end == Some(RunEnd::Completed));
        whole.judge.end = self.end;
        let judges = Vec::from_iter(shards.iter().map(|(shard, it)| (*shard, &it.judge)));
        whole.judge.merge(&judges, all.len() as u32);
        for phase in 0..shards.iter().map(|(_, it)| it.series.len()).max().unwrap_or(0) {
            let parts = shards.iter().filter_map(|(_, it)| it.series.get(phase));
            whole.series.push(TimeSeries::merge(&Vec::from_iter(parts)));
            let deaths = shards.iter().filter_map(|(_, it)| it.deaths.get(phase));
            whole.deaths.push(deaths.sum());
        }
        (whole.shard_count, whole.shards) = (Some(all.len() as u32), shards);
        Ok(whole)
    }
}
