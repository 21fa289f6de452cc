//! File locks, which the system releases however their owner dies.

use std::{
    fs::{File, TryLockError},
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use super::Progress;

const POLL: Duration = Duration::from_millis(25);
/// A shorter wait is not worth a line.
const QUIET: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(15 * 60);

#[derive(Debug)]
pub struct Lock(File);

impl Lock {
    /// `None` if someone else holds it.
    pub fn try_take(path: &Path, exclusive: bool) -> Result<Option<Self>> {
        let file = File::options().read(true).append(true).create(true).open(path);
        Self::try_on(file.with_context(|| format!("cannot open {}", path.display()))?, exclusive)
    }

    pub fn try_on(file: File, exclusive: bool) -> Result<Option<Self>> {
        match if exclusive { file.try_lock() } else { file.try_lock_shared() } {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(why)) => Err(why).context("cannot lock a file"),
        }
    }

    /// Waits for whoever is using `what`.
    pub async fn take(
        path: &Path,
        exclusive: bool,
        what: &str,
        progress: Progress<'_>,
    ) -> Result<Self> {
        let began = Instant::now();
        let mut said = false;
        loop {
            if let Some(lock) = Self::try_take(path, exclusive)? {
                return Ok(lock);
            }
            ensure!(
                began.elapsed() < PATIENCE,
                "another ackcheck has been using {what} for {}; end it, or set ACKCHECK_HOME to \
                 another folder to get brokers of your own",
                humantime::format_duration(PATIENCE)
            );
            if !said && began.elapsed() > QUIET {
                progress(&format!("waiting for another ackcheck that is using {what}"));
                said = true;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// As a child's input, this keeps the lock held if the child outlives a killed harness.
    pub fn share_with_child(&self) -> Result<Stdio> {
        Ok(self.0.try_clone()?.into())
    }
}

impl Drop for Lock {
    /// Closing is not enough while a child has the descriptor, even one between fork and exec.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
