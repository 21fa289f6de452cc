//! Where a run's files go.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::Context;

use super::Failure;

const DEFAULT_PARENT: &str = "ackcheck-runs";
/// How the names of the files that runs write begin.
const OURS: [&str; 11] = [
    "history.",
    "report.",
    "junit.",
    "summary.",
    "series.",
    "latency.",
    "resolved.",
    "broker.log",
    "worker-",
    "shards.",
    "shard-",
];

/// A run never replaces a file: an earlier run may be the only record of an incident.
pub fn check_free(folder: &Path) -> Result<(), Failure> {
    let place = folder.display();
    let entries = match fs::read_dir(folder) {
        Err(why) if why.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries.map_err(|why| Failure::usage(format!("--out {place}: {why}")))?,
    };
    let mut names = entries.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned());
    match names.find(|name| OURS.iter().any(|start| name.starts_with(start))) {
        Some(name) => {
            Err(Failure::usage(format!("{place} already holds {name}; give --out a new folder")))
        }
        None => Ok(()),
    }
}

/// `number` tells apart several runs that share one `out`.
pub fn create(out: Option<&Path>, name: &str, number: Option<usize>) -> Result<PathBuf, Failure> {
    let name = name.replace(|c: char| !c.is_alphanumeric() && c != '_', "-");
    let folder = match (out, number) {
        (Some(out), None) => out.to_owned(),
        (Some(out), Some(number)) => out.join(format!("{name}-{number}")),
        (None, _) => {
            return Ok(create_new(&name)
                .with_context(|| format!("cannot make a folder in ./{DEFAULT_PARENT}"))?);
        }
    };
    check_free(&folder)?;
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(folder)
}

/// Named by the time in UTC, with a number if another run has that name.
fn create_new(name: &str) -> std::io::Result<PathBuf> {
    fs::create_dir_all(DEFAULT_PARENT)?;
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let stem = format!("{name}-{}", time.replace(['-', ':', 'Z'], "").replace('T', "-"));
    let mut folder = Path::new(DEFAULT_PARENT).join(&stem);
    for number in 2.. {
        match fs::create_dir(&folder) {
            Err(why) if why.kind() == ErrorKind::AlreadyExists => {
                folder.set_file_name(format!("{stem}-{number}"))
            }
            made => return made.map(|()| folder),
        }
    }
    Ok(folder)
}
