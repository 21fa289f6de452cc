//! Where state and downloads are kept.

use std::{
    env,
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result};

/// One instance of ackcheck's state. Each has its own brokers, ports and journal.
#[derive(Clone, Debug)]
pub struct Home {
    state: PathBuf,
    cache: PathBuf,
}

impl Home {
    /// `ACKCHECK_HOME`, or else the user's cache folder.
    pub fn from_env() -> Result<Self> {
        Self::at(setting("ACKCHECK_HOME").map_or_else(cache, |path| Ok(path.into()))?)
    }

    pub fn at(state: impl AsRef<Path>) -> Result<Self> {
        // Collecting the components drops a trailing slash, which would rename the project.
        Ok(Self { state: path::absolute(state)?.components().collect(), cache: cache()? })
    }

    pub(super) fn is_default(&self) -> bool {
        self.state == self.cache
    }

    /// The default is the name in the compose file, so that a broker started by hand is found.
    pub fn compose_project(&self) -> String {
        if self.is_default() {
            return "ackcheck".to_owned();
        }
        format!("ackcheck-{}", short_hash(self.state.as_os_str().as_encoded_bytes()))
    }

    /// A folder of this instance, made if it is missing.
    pub(super) fn folder(&self, name: &str) -> Result<PathBuf> {
        private_folder(self.state.join(name))
    }

    /// A folder that all of the user's instances share.
    pub(super) fn shared_folder(&self, name: &str) -> Result<PathBuf> {
        private_folder(self.cache.join(name))
    }
}

/// An environment variable that is set and not empty.
pub(super) fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

pub(super) fn short_hash(bytes: &[u8]) -> String {
    format!("{:08x}", crc32fast::hash(bytes))
}

fn cache() -> Result<PathBuf> {
    let base = setting("XDG_CACHE_HOME").map(PathBuf::from);
    let base = base.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(path::absolute(base.context("there is no home folder; set HOME")?)?.join("ackcheck"))
}

fn private_folder(path: PathBuf) -> Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(&path).with_context(|| {
        format!("cannot make {}; set ACKCHECK_HOME or XDG_CACHE_HOME", path.display())
    })?;
    Ok(path)
}
