//! The program in a relay's container, which stands in for a service and leads to its taps.
//!
//! A tap cannot take the service's own port on this machine: the user's stack may have published it.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::{Context, Result};
use bollard::query_parameters::CreateImageOptions;
use futures_util::TryStreamExt;
use serde_json::{Value, json};

use super::{Project, file::escaped};
use crate::host::{Progress, home::setting, pull};

const SOCAT_IMAGE: &str = "alpine/socat:1.8.0.0";

/// What relays run.
pub enum RelayImage {
    /// This very program with its libraries, which needs no registry.
    Own { image: String, command: Vec<String> },
    /// For a system whose programs do not run in a container. It turns a reset into a close.
    Socat { image: String },
}

impl RelayImage {
    pub async fn provide(project: &Project, progress: Progress<'_>) -> Result<Self> {
        let elsewhere = (!cfg!(target_os = "linux")).then(|| SOCAT_IMAGE.to_owned());
        if let Some(image) = setting("ACKCHECK_RELAY_IMAGE").or(elsewhere) {
            pull::if_missing(&project.engine, &image, progress).await?;
            return Ok(Self::Socat { image });
        }
        let (archive, command) = own_program().context("cannot copy ackcheck into an image")?;
        let options = CreateImageOptions {
            from_src: Some("-".to_owned()),
            repo: Some(project.name.clone()),
            tag: Some("relay".to_owned()),
            ..<_>::default()
        };
        let (client, body) = (project.engine.client().await?, bollard::body_full(archive.into()));
        let imported = client.create_image(Some(options), Some(body), None).try_collect::<Vec<_>>();
        imported.await.context("cannot make the relay's image")?;
        Ok(Self::Own { image: format!("{}:relay", project.name), command })
    }

    /// A compose service that leads each of some ports to a port of `host`.
    pub fn service(&self, host: &str, ports: &[(u16, u16)]) -> Value {
        let (image, command) = match self {
            Self::Own { image, command } => {
                let ports = ports.iter().map(|(own, tap)| format!("{own}:{tap}"));
                let words = command.iter().cloned().chain(["relay".to_owned(), host.to_owned()]);
                (image, Vec::from_iter(words.chain(ports)))
            }
            Self::Socat { image } => {
                let one = |(own, tap): &(u16, u16)| {
                    format!(
                        "socat TCP-LISTEN:{own},fork,reuseaddr,nodelay TCP:{host}:{tap},nodelay & "
                    )
                };
                let script = String::from_iter(ports.iter().map(one)) + "wait";
                (image, vec!["sh".to_owned(), "-c".to_owned(), script])
            }
        };
        let entrypoint = Vec::from_iter(command.iter().map(|word| escaped(word)));
        json!({ "image": image, "entrypoint": entrypoint, "read_only": true })
    }
}

/// A tar archive of this program and the libraries that it has loaded, and the command to run it.
fn own_program() -> Result<(Vec<u8>, Vec<String>)> {
    let maps = fs::read_to_string("/proc/self/maps")?;
    let files = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    let named = files.filter_map(|path| Some((path.file_name()?.to_str()?, path)));
    let libraries: BTreeSet<_> = named.filter(|(name, _)| name.contains(".so")).collect();
    let mut archive = tar::Builder::new(Vec::new());
    // The engine cannot unpack a sparse entry.
    archive.sparse(false);
    let (mut loader, mut others) = (None, Vec::new());
    archive.append_path_with_name("/proc/self/exe", "ackcheck")?;
    for (name, path) in libraries {
        archive.append_path_with_name(path, name)?;
        match name.starts_with("ld-") {
            true => loader = Some(format!("/{name}")),
            false => others.push(format!("/{name}")),
        }
    }
    // Preloaded, since a library's file may not have the name by which it is asked for.
    let loading = loader.map(|loader| [loader, "--preload".to_owned(), others.join(":")]);
    let command = loading.into_iter().flatten().chain(["/ackcheck".to_owned()]).collect();
    Ok((archive.into_inner()?, command))
}
