//! Where the shipped scenarios and broker configurations are read from.

use std::{env, path::PathBuf};

/// One of a checkout's folders, if it is to be read in place of its copy in the binary.
/// `scripts/run.sh` asks for that, so that an edit needs no build.
pub fn folder(name: &str) -> Option<PathBuf> {
    let root = env::var_os("ACKCHECK_CHECKOUT").filter(|root| !root.is_empty())?;
    Some(PathBuf::from(root).join(name))
}
