//! The limit on open files, which a run with many workers outgrows.

use std::{fs::File, sync::OnceLock};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};

/// The soft limit is raised to this. Not to the hard one: Erlang sizes its tables by it.
const AMPLE: u64 = 65_536;
/// Enough for a run to undo its faults and remove its queues.
const SPARE: usize = 24;

static AT_START: OnceLock<u64> = OnceLock::new();

/// The soft limit that ackcheck was started with.
pub(super) fn at_start() -> Option<u64> {
    AT_START.get().copied()
}

/// Raises the soft limit, and fails if the hard one does not allow `needed`.
pub fn allow(needed: u64) -> Result<()> {
    let (soft, hard) = getrlimit(RLIMIT_NOFILE)?;
    AT_START.get_or_init(|| soft);
    let needed = needed + SPARE as u64;
    ensure!(
        needed <= hard,
        "this run needs about {needed} open files, and their hard limit is {hard} (`ulimit -Hn`); \
         raise it, or use fewer replicas"
    );
    // macOS has a cap of its own, below a hard limit that it calls unlimited.
    let raise = |to: u64| setrlimit(RLIMIT_NOFILE, to.clamp(soft, hard), hard);
    raise(AMPLE.max(needed))
        .or_else(|_| raise(needed))
        .with_context(|| format!("cannot raise the limit on open files to {needed} (`ulimit -n`)"))
}

/// Descriptors that are kept back, so that a run which has used up the rest can still clean up.
pub struct Reserve(Vec<File>);

impl Reserve {
    pub fn take() -> Result<Self> {
        let files = (0..SPARE).map(|_| File::open("/dev/null"));
        Ok(Self(files.collect::<Result<_, _>>().map_err(exhausted)?))
    }

    /// Fails if no other file can be opened. Connections then fail, and their workers seem at fault.
    pub fn check(&self) -> Result<()> {
        self.0[0].try_clone().map(drop).map_err(exhausted)
    }
}

fn exhausted(why: std::io::Error) -> anyhow::Error {
    let (soft, _) = getrlimit(RLIMIT_NOFILE).unwrap_or_default();
    anyhow::anyhow!("ackcheck has reached its limit of {soft} open files (`ulimit -Hn`): {why}")
}
