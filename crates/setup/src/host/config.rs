//! The configuration that a shipped broker is started with.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, include_dir};

use super::home::short_hash;
use crate::{
    broker::shipped::{ConfigFiles, Shipped},
    checkout,
    model::policy::Policy,
};

static COMPOSE: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../compose");
static BROKER_CONFIG: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../broker-config");

/// Where a container finds its configuration, from its root.
const MOUNT_POINT: &str = "etc/ackcheck";
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_FILES: usize = 200;

/// The committed files, with the user's own laid over them.
pub struct Config {
    folder: &'static str,
    pub(super) files: ConfigFiles,
    pub policy: Policy,
}

impl Config {
    /// `own` is one file, or a folder whose files replace those of the same name.
    /// Starts nothing, so an error is the user's to mend.
    pub fn load(broker: &Shipped, own: Option<&Path>) -> Result<Self> {
        let mut files = committed(broker)?;
        let place = own.map_or(Path::new("broker-config").join(broker.folder), Path::to_owned);
        let unusable = || format!("the broker configuration {} cannot be used", place.display());
        if let Some(own) = own {
            files.extend(read_own(broker, own).with_context(unusable)?);
        }
        let policy = (broker.policy)(&files).with_context(unusable)?;
        Ok(Self { folder: broker.folder, files, policy })
    }

    /// Adds lines at the end of the broker's main file, where a setting replaces an earlier one.
    pub fn with(mut self, broker: &Shipped, settings: &[String]) -> Result<Self> {
        let Some(name) = broker.replaceable.first().filter(|_| !settings.is_empty()) else {
            return Ok(self);
        };
        let lines = format!("\n{}\n", settings.join("\n"));
        self.files.entry((*name).to_owned()).or_default().extend(lines.as_bytes());
        let unusable = || format!("the broker's `settings` cannot be added to {name}");
        Ok(Self { policy: (broker.policy)(&self.files).with_context(unusable)?, ..self })
    }

    /// Changes whenever a running broker would have to be restarted.
    pub(super) fn fingerprint(&self) -> String {
        let mut all = compose_file().as_bytes().to_vec();
        for (name, contents) in &self.files {
            all.extend([name.as_bytes(), b"\0", contents, b"\0"].concat());
        }
        short_hash(&all)
    }

    /// Makes `root` hold `broker-config/<folder>`, as a checkout does.
    pub(super) fn unpack(&self, root: &Path) -> Result<()> {
        let write = || -> Result<()> {
            if root.exists() {
                fs::remove_dir_all(root)?;
            }
            let folder = root.join("broker-config").join(self.folder);
            fs::create_dir_all(&folder)?;
            Ok(self.files.iter().try_for_each(|(name, it)| fs::write(folder.join(name), it))?)
        };
        write().with_context(|| format!("cannot write to {}", root.display()))
    }

    /// A tar archive of the files, at the place where the compose file would mount them.
    pub(super) fn archive(&self) -> Result<Vec<u8>> {
        let mut archive = tar::Builder::new(Vec::new());
        for (name, contents) in &self.files {
            let mut header = tar::Header::new_gnu();
            header.set_size(contents.len() as u64);
            header.set_mode(0o644);
            archive.append_data(&mut header, format!("{MOUNT_POINT}/{name}"), &contents[..])?;
        }
        Ok(archive.into_inner()?)
    }
}

fn committed(broker: &Shipped) -> Result<ConfigFiles> {
    if let Some(folder) = checkout::folder("broker-config").map(|it| it.join(broker.folder)) {
        return read_folder(&folder).with_context(|| format!("cannot read {}", folder.display()));
    }
    let files = BROKER_CONFIG.get_dir(broker.folder).into_iter().flat_map(Dir::files);
    Ok(files.map(|file| (file_name(file.path()), file.contents().to_vec())).collect())
}

fn embedded(path: &str) -> &'static str {
    COMPOSE.get_file(path).and_then(|file| file.contents_utf8()).unwrap_or_default()
}

fn compose_file() -> &'static str {
    embedded("compose.yaml")
}

/// The compose file, less the mounts of `broker-config/` that serve a start by hand.
pub(super) fn compose_without_mounts() -> String {
    let mount = format!(":/{MOUNT_POINT}:");
    compose_file().split_inclusive('\n').filter(|line| !line.contains(&mount)).collect()
}

pub(super) fn install_script(broker: &Shipped) -> String {
    [embedded("maven.sh"), embedded(&format!("{}/install.sh", broker.folder))].concat()
}

/// The name of the variable for one setting of a service, as in `ACKCHECK_ARTEMIS_PORT`.
pub(super) fn variable(service: &str, setting: &str) -> String {
    format!("ACKCHECK_{}_{setting}", service.to_uppercase().replace('-', "_"))
}

/// What the compose file uses when `variable` is not set.
pub(super) fn compose_default(variable: &str) -> Option<&'static str> {
    let (_, rest) = compose_file().split_once(&format!("${{{variable}:-"))?;
    Some(rest.split_once('}')?.0)
}

fn read_own(broker: &Shipped, own: &Path) -> Result<ConfigFiles> {
    if fs::metadata(own)?.is_dir() {
        return read_folder(own);
    }
    let same_kind = |name: &&&str| Path::new(name).extension() == own.extension();
    let name = broker.replaceable.iter().find(same_kind).with_context(|| {
        format!("give a folder, or a file to stand in for {}", broker.replaceable.join(" or "))
    })?;
    Ok([((*name).to_owned(), read_file(own)?)].into())
}

/// The files directly in `folder`.
pub(super) fn read_folder(folder: &Path) -> Result<ConfigFiles> {
    let mut files = ConfigFiles::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_file() {
            ensure!(files.len() < MAX_FILES, "it has more than {MAX_FILES} files");
            files.insert(file_name(&path), read_file(&path)?);
        }
    }
    Ok(files)
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    ensure!(
        metadata.is_file() && metadata.len() <= MAX_FILE_BYTES,
        "{} is not a file of at most 16 MiB",
        path.display()
    );
    Ok(fs::read(path)?)
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        broker::shipped::ALL,
        model::policy::{Attempts, DeadLetter},
    };

    #[test]
    fn every_shipped_broker_has_its_files_its_settings_and_the_same_policy() {
        for broker in ALL.iter() {
            let config = Config::load(broker, None).unwrap();
            assert!(config.files.contains_key("start.sh"), "{}", broker.name);
            assert_ne!(install_script(broker), embedded("maven.sh"), "{}", broker.name);
            assert!(compose_default(&variable(broker.folder, "IMAGE")).is_some());
            for node in broker.nodes {
                for port in broker.ports {
                    let variable = variable(node.service, port.name);
                    let listed = compose_default(&variable).is_some();
                    assert_eq!(listed, port.published.is_some(), "{variable}");
                }
            }
            assert_eq!(config.policy.persistent, Some(true), "{}", broker.name);
            assert_eq!(config.policy.attempts, Some(Attempts::AtMost(10)), "{}", broker.name);
            assert!(matches!(config.policy.dead_letter, Some(DeadLetter::Kept(_))));
        }
    }

    #[test]
    fn an_unusable_configuration_is_refused_by_name() {
        let folder = tempfile::tempdir().unwrap();
        let cases = [("a.xml", "not XML"), ("a.txt", "stand in for broker.xml")];
        for (name, reason) in cases {
            let path = folder.path().join(name);
            fs::write(&path, "<open").unwrap();
            let error = format!("{:#}", Config::load(ALL[0], Some(&path)).err().unwrap());
            assert!(error.contains(name) && error.contains(reason), "{error}");
        }
    }
}
