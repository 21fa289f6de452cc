//! The file that `init` writes. It replaces none but a draft of its own that nobody has edited.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    path::Path,
};

use anyhow::Context;

use super::Failure;

/// The first line of a draft, with a checksum of the rest.
fn heading(text: &str) -> String {
    let checksum = crc32fast::hash(text.as_bytes());
    format!(
        "# A draft ({checksum:08x}): until you edit it, `ackcheck init --worker` may replace it."
    )
}

pub fn as_draft(text: &str) -> String {
    format!("{}\n{text}", heading(text))
}

fn is_draft(file: &Path) -> bool {
    let text =
        if file.is_file() { fs::read_to_string(file).unwrap_or_default() } else { String::new() };
    text.split_once('\n').is_some_and(|(first, rest)| first == heading(rest))
}

fn taken(file: &Path) -> Failure {
    Failure::usage(format!("{} exists already; name another file", file.display()))
}

/// For a refusal before anything is started.
pub fn check_free(file: &Path) -> Result<(), Failure> {
    if file.symlink_metadata().is_ok() && !is_draft(file) { Err(taken(file)) } else { Ok(()) }
}

pub fn write(file: &Path, text: &str, replaces_draft: bool) -> Result<(), Failure> {
    let create = if replaces_draft && is_draft(file) { File::create } else { File::create_new };
    match create(file) {
        Err(why) if why.kind() == ErrorKind::AlreadyExists => Err(taken(file)),
        created => Ok((created.and_then(|mut created| created.write_all(text.as_bytes())))
            .with_context(|| format!("cannot write {}", file.display()))?),
    }
}
