//! The one owner of event order. Every event is judged, then written to the history.

mod trigger;

use std::{
    path::Path,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use tokio::{sync::watch, time::Instant};

use self::trigger::Triggers;
pub use self::trigger::{Armed, has_work, is_met};
use crate::{
    analysis::RunAnalysis,
    history::{self, Writer},
    ledger::{EventSink, Ledger},
    model::{
        event::{Event, Record, Scope},
        run::RunInfo,
    },
    scenario::Trigger,
    sync::lock,
};

/// How often a step looks at the ledger while it waits.
pub const POLL: Duration = Duration::from_millis(5);

pub struct Recorder {
    began: Instant,
    state: Mutex<State>,
}

struct State {
    analysis: RunAnalysis,
    /// Gone once the run has ended.
    writer: Option<Writer>,
    triggers: Triggers,
    trouble: Option<anyhow::Error>,
}

impl Recorder {
    pub fn create(info: &RunInfo, folder: &Path) -> Result<Self> {
        let analysis = RunAnalysis::new(Arc::new(info.clone())).map_err(|why| anyhow!(why))?;
        let path = folder.join(history::FILE_NAME);
        let writer = Writer::create(&path, info);
        let writer = Some(writer.with_context(|| format!("cannot write {}", path.display()))?);
        let state = State { analysis, writer, triggers: Triggers::default(), trouble: None };
        Ok(Self { began: Instant::now(), state: Mutex::new(state) })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn now_us(&self) -> u64 {
        self.began.elapsed().as_micros() as u64
    }

    pub fn record(&self, event: Event) {
        EventSink::record(self, event);
    }

    pub fn read<T>(&self, look: impl FnOnce(&Ledger) -> T) -> T {
        look(&self.state().analysis.judge.ledger)
    }

    pub fn analysis<T>(&self, look: impl FnOnce(&RunAnalysis) -> T) -> T {
        look(&self.state().analysis)
    }

    /// How many messages would count as lost if the phase closed now.
    pub fn missing(&self) -> u64 {
        self.state().analysis.judge.ledger.missing()
    }

    /// Waits until the ledger meets a condition.
    pub async fn until(&self, met: impl Fn(&Ledger) -> bool) {
        while !self.read(&met) {
            tokio::time::sleep(POLL).await;
        }
    }

    /// The trigger is looked at after every event, so that no worker can get past it unheld.
    pub fn arm(&self, trigger: Trigger, scope: Scope, since_us: u64) -> Armed {
        let State { analysis, triggers, .. } = &mut *self.state();
        let armed = triggers.arm(trigger, scope, since_us);
        triggers.fire(&analysis.judge.ledger, self.now_us());
        armed
    }

    /// How many faults have fired and not yet landed. Above zero, clients hold their work.
    pub fn holds(&self) -> watch::Receiver<u32> {
        self.state().triggers.holds()
    }

    /// Ends the run from a background task, because the environment failed.
    pub fn abort(&self, why: anyhow::Error) {
        self.state().trouble.get_or_insert(why);
    }

    /// Does what no event prompts, and fails if the run cannot go on.
    pub fn tick(&self) -> Result<()> {
        let State { analysis, writer, triggers, trouble } = &mut *self.state();
        triggers.fire(&analysis.judge.ledger, self.now_us());
        if writer.as_ref().is_some_and(Writer::has_failed) {
            bail!("the history could not be written");
        }
        writer.iter_mut().for_each(Writer::flush);
        trouble.take().map_or(Ok(()), Err)
    }

    /// Closes the history. If that fails, what was judged live can no longer pass.
    pub fn finish(&self) -> Result<()> {
        let mut state = self.state();
        let written = state.writer.take().map_or(Ok(()), Writer::finish);
        if let Err(why) = &written {
            state.analysis.judge.damage = Some(format!("it could not be written: {why}"));
        }
        written.context("cannot write the history")
    }
}

impl EventSink for Recorder {
    fn look<T>(&self, look: impl FnOnce(&Ledger) -> T) -> T {
        self.read(look)
    }

    fn record_with<T>(&self, make: impl FnOnce(&Ledger) -> (Event, T)) -> T {
        let State { analysis, writer, triggers, .. } = &mut *self.state();
        let (event, outcome) = make(&analysis.judge.ledger);
        if let Some(writer) = writer {
            let record = Record(self.now_us(), event);
            analysis.apply(&record);
            triggers.fire(&analysis.judge.ledger, record.0);
            writer.push(record);
        }
        outcome
    }
}
