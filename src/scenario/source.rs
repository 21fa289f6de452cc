//! Finds a scenario's text: a shipped name or a file.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use include_dir::{Dir, include_dir};
use serde::{Deserialize, Serialize};

use super::node::{Problem, unknown};

static SHIPPED: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/scenarios");
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    /// The shipped name or the path, as given.
    pub name: String,
    pub text: String,
    /// What relative paths in it start from.
    pub folder: Option<PathBuf>,
}

impl Source {
    /// Gates first, then incidents.
    pub fn shipped() -> Vec<Self> {
        let folders = std::iter::once(&SHIPPED).chain(SHIPPED.dirs());
        let source = |file: &include_dir::File<'_>| {
            let name = file.path().to_str()?.strip_suffix(".yaml")?.to_owned();
            Some(Self { name, text: file.contents_utf8()?.to_owned(), folder: None })
        };
        folders.flat_map(Dir::files).filter_map(source).collect()
    }

    /// A shipped name wins, so that a stray file cannot pose as the gate; `./s14` names a file.
    pub fn find(name: &str) -> Result<Self, String> {
        let shipped = Self::shipped();
        if let Some(source) = shipped.iter().find(|source| source.name == name) {
            return Ok(source.clone());
        }
        // Not quoted, since it may hold a password.
        if name.contains("://") {
            return Err("a URL stands where a scenario should; put --url before it".to_owned());
        }
        let path = Path::new(name);
        if !path.exists() && path.extension().is_none() {
            return Err(unknown("scenario", name, shipped.iter().map(|source| &*source.name)));
        }
        let mut text = String::new();
        match File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        {
            Ok(bytes) if bytes as u64 > MAX_FILE_BYTES => {
                Err(format!("{name} is larger than the limit of 1 MiB"))
            }
            Ok(_) => {
                Ok(Self { name: name.to_owned(), text, folder: path.parent().map(Path::to_owned) })
            }
            Err(why) => Err(format!("cannot read {name}: {why}")),
        }
    }

    /// The problem with its file, line and column, over the line itself.
    pub fn explain(&self, problem: &Problem) -> String {
        let Some(place) = problem.place.filter(|place| place.line > 0) else {
            return format!("{}: {problem}", self.name);
        };
        let heading = format!("{}:{}:{}: {problem}", self.name, place.line, place.column);
        match self.text.trim_start_matches('\u{feff}').lines().nth(place.line as usize - 1) {
            Some(line) if line.len() <= 200 => {
                let line = super::secret::blot_yaml(line);
                format!("{heading}\n  | {line}\n  | {:>1$}", "^", place.column.min(200) as usize)
            }
            _ => heading,
        }
    }
}
