//! Pulls an image, and says how far it has got.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use bollard::query_parameters::CreateImageOptions;
use bytesize::ByteSize;
use futures_util::TryStreamExt;
use tokio::time::timeout;

use super::{Engine, Progress, tool};

const REPORT_INTERVAL: Duration = Duration::from_secs(3);
/// The engine speaks several times a second while bytes arrive.
const SILENCE_PATIENCE: Duration = Duration::from_secs(300);

pub async fn if_missing(engine: &Engine, image: &str, progress: Progress<'_>) -> Result<()> {
    if engine.has_image(image).await? {
        return Ok(());
    }
    progress(&format!("pulling {image}"));
    let Err(why) = anonymously(engine, image, progress).await else { return Ok(()) };
    // Only the `docker` command knows the user's logins, which a mirror or a rate limit may need.
    progress(&format!("pulling it with your Docker login: {}", why.root_cause()));
    let mut command = engine.command("docker");
    command.args(["pull", "--quiet", "--", image]);
    tool::run(command, "docker pull")
        .await
        .map(drop)
        .with_context(|| format!("cannot pull {image}"))
}

async fn anonymously(engine: &Engine, image: &str, progress: Progress<'_>) -> Result<()> {
    // With no tag, the engine would pull them all.
    let is_pinned = image.rsplit('/').next().is_some_and(|name| name.contains(':'));
    let tag = (!is_pinned).then(|| "latest".to_owned());
    let options = CreateImageOptions { from_image: Some(image.to_owned()), tag, ..<_>::default() };
    let mut updates = engine.client().await?.create_image(Some(options), None, None);
    let (mut layers, mut due) = (HashMap::new(), Instant::now());
    while let Some(update) = timeout(SILENCE_PATIENCE, updates.try_next()).await?? {
        let (Some(verb), Some(bytes)) = (update.status, update.progress_detail) else { continue };
        let (Some(done), Some(total)) = (bytes.current, bytes.total) else { continue };
        let verb = verb.to_lowercase();
        let so_far: &mut HashMap<_, _> = layers.entry(verb.clone()).or_default();
        so_far.insert(update.id, [done, total].map(i64::unsigned_abs));
        if Instant::now() >= due {
            let [done, total] = [0, 1].map(|at| ByteSize(so_far.values().map(|it| it[at]).sum()));
            progress(&format!("  {verb}: {done} of {total}"));
            due = Instant::now() + REPORT_INTERVAL;
        }
    }
    Ok(())
}
