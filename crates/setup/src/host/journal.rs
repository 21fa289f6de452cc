//! The undo journal: what must be put right if the harness dies now.
//!
//! Each entry is a file that its writer keeps locked. An entry that can be locked therefore has no
//! living owner, whatever has become of that owner's process id.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Write,
    path::PathBuf,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Container, Home, lock::Lock, node::Body, stack::Project};
use crate::broker::Entity;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Undo {
    Thaw(Body),
    Start(Body),
    Rejoin(Body),
    ClearAlarm(Body),
    KillGroup {
        pid_file: PathBuf,
    },
    /// It may be named before it exists.
    RemoveContainer(Container),
    RemoveStack(Project),
    /// Needs a login, so it is left for [`remove_leftover_queues`](super::remove_leftover_queues).
    /// `broker` is a lease's `key`, or a URL without its password.
    DeleteQueues {
        broker: String,
        queues: Vec<String>,
    },
    /// What workers declared on a shipped broker. It is left in the same way.
    RemoveDeclared {
        broker: String,
        entities: BTreeSet<Entity>,
    },
}

/// Dropped without [`Entry::done`], it is left for the next command.
#[derive(Debug)]
pub struct Entry {
    path: PathBuf,
    _owned: Lock,
}

impl Entry {
    /// There is nothing to undo any more.
    pub fn done(self) {
        // Every undo may be repeated, so an entry that stays does no harm.
        let _ = fs::remove_file(&self.path);
    }
}

/// Call it before acting.
pub fn record(home: &Home, undo: &Undo) -> Result<Entry> {
    let folder = home.folder("journal")?;
    let write = || -> Result<Entry> {
        // It gets its real name only once it is whole and locked.
        let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
        draft.write_all(&serde_json::to_vec(undo)?)?;
        let path = folder.join(format!("{:016x}.json", fastrand::u64(..)));
        let owned = Lock::try_on(draft.as_file().try_clone()?, true)?.context("it is locked")?;
        draft.persist(&path)?;
        Ok(Entry { path, _owned: owned })
    };
    write().with_context(|| format!("cannot write the undo journal in {}", folder.display()))
}

/// Takes over the entries that have no living owner.
pub(super) fn orphans(home: &Home) -> Result<Vec<(Entry, Undo)>> {
    let mut orphans = Vec::new();
    for file in fs::read_dir(home.folder("journal")?)? {
        let path = file?.path();
        if path.extension().is_none_or(|extension| extension != "json") {
            continue;
        }
        // Its owner may finish with it at any moment, so it is read only after it is locked.
        if let Ok(file) = File::open(&path)
            && let Some(owned) = Lock::try_on(file, true)?
            && let Ok(json) = fs::read(&path)
            && let Ok(undo) = serde_json::from_slice(&json)
        {
            orphans.push((Entry { path, _owned: owned }, undo));
        }
    }
    Ok(orphans)
}
