//! Finds a scenario's text: a shipped name or a file.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use include_dir::{Dir, include_dir};
use serde::{Deserialize, Serialize};

use super::node::{Problem, unknown};
use crate::checkout;

static SHIPPED: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../scenarios");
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
    pub fn shipped() -> Result<Vec<Self>, String> {
        if let Some(folder) = checkout::folder("scenarios") {
            return Ok([Self::all_in(&folder, "")?, Self::all_in(&folder, "incidents/")?].concat());
        }
        let folders = std::iter::once(&SHIPPED).chain(SHIPPED.dirs());
        let source = |file: &include_dir::File<'_>| {
            let name = file.path().to_str()?.strip_suffix(".yaml")?.to_owned();
            Some(Self { name, text: file.contents_utf8()?.to_owned(), folder: None })
        };
        Ok(folders.flat_map(Dir::files).filter_map(source).collect())
    }

    /// Those of a checkout whose names start with `prefix`, as the binary would have them.
    fn all_in(scenarios: &Path, prefix: &str) -> Result<Vec<Self>, String> {
        let folder = scenarios.join(prefix);
        let entries = fs::read_dir(&folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let entries = entries.map_err(|why| format!("cannot read {}: {why}", folder.display()))?;
        let named = entries.iter().filter_map(|entry| {
            let name = entry.file_name().to_str()?.strip_suffix(".yaml")?.to_owned();
            // An editor's lock file is no scenario.
            (!name.starts_with('.')).then(|| (entry.path(), [prefix, &name].concat()))
        });
        let read = |(path, name): (PathBuf, _)| Ok(Self { name, text: read(&path)?, folder: None });
        BTreeMap::from_iter(named).into_iter().map(read).collect()
    }

    /// A shipped name wins, so that a stray file cannot pose as the gate; `./s14` names a file.
    pub fn find(name: &str) -> Result<Self, String> {
        let shipped = Self::shipped()?;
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
        let folder = path.parent().map(Path::to_owned);
        Ok(Self { name: name.to_owned(), text: read(path)?, folder })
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

fn read(path: &Path) -> Result<String, String> {
    let (name, mut text) = (path.display(), String::new());
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
    {
        Ok(bytes) if bytes as u64 > MAX_FILE_BYTES => {
            Err(format!("{name} is larger than the limit of 1 MiB"))
        }
        Ok(_) => Ok(text),
        Err(why) => Err(format!("cannot read {name}: {why}")),
    }
}
