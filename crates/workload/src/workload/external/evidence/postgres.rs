//! The rows of the user's query. Each row that names a message is one execution of it.

use std::{env, time::Duration};

use anyhow::{Context, Result, anyhow};
use rustc_hash::FxHashMap;
use tokio::time::{Instant, sleep};
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::ExternalRoute;
use crate::{
    model::identity::MessageId,
    scenario::spec::{Postgres, Worker},
    sync::lock,
    workload::external::{
        database_url,
        dependencies::{DATABASE_URL, variable},
    },
};

const INTERVAL: Duration = Duration::from_millis(100);
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);

/// Asks over one connection, for the last time once `done`.
pub(super) async fn poll(
    external: &ExternalRoute,
    source: &Postgres,
    done: &CancellationToken,
) -> Result<()> {
    let (client, _connection) = match connect(source.url.as_deref(), [&external.spec]).await {
        Ok(connected) => connected,
        // Every message would otherwise look lost.
        Err(why) => {
            let why = why.context(format!("cannot reach route {}'s PostgreSQL", external.name()));
            external.recorder.abort(anyhow!("{why:#}"));
            return Err(why);
        }
    };
    client.batch_execute("SET default_transaction_read_only = on").await?;
    loop {
        let (is_last, asked) = (done.is_cancelled(), Instant::now());
        count(external, &client.simple_query(&source.query).await?);
        if is_last {
            return Ok(());
        }
        // A slow query must not become the load.
        done.run_until_cancelled(sleep(INTERVAL.max(asked.elapsed() * 3))).await;
    }
}

/// Straight to the server: at `url`, or else at our own DATABASE_URL, or else at a worker's.
pub async fn connect<'a>(
    url: Option<&str>,
    workers: impl IntoIterator<Item = &'a Worker>,
) -> Result<(Client, AbortOnDropHandle<()>)> {
    let url = url.map(str::to_owned).or_else(|| env::var(DATABASE_URL).ok());
    let url = url.or_else(|| workers.into_iter().find_map(|it| variable(it, DATABASE_URL)));
    let url = url.context("give the evidence a `url`, or set DATABASE_URL")?;
    let url = database_url::without_driver(&url);
    let mut config: Config = url.parse().ok().context("DATABASE_URL is not a PostgreSQL URL")?;
    if let (None, Ok(password)) = (config.get_password(), env::var("PGPASSWORD")) {
        config.password(password);
    }
    let connecting = tokio::time::timeout(CONNECT_PATIENCE, config.connect(NoTls));
    let (client, connection) = connecting.await.context("no reply")??;
    // Its error also reaches whoever uses the client.
    let task = tokio::spawn(async move { drop(connection.await) });
    Ok((client, AbortOnDropHandle::new(task)))
}

fn count(external: &ExternalRoute, answer: &[SimpleQueryMessage]) {
    let mut rows = FxHashMap::<MessageId, u32>::default();
    for part in answer {
        let SimpleQueryMessage::Row(row) = part else { continue };
        let columns: Vec<_> = (0..row.len()).filter_map(|index| row.get(index)).collect();
        for message in external.delivered_in(columns.join("\n").as_bytes()) {
            let seen = rows.entry(message).or_default();
            *seen += 1;
            let mut counted = lock(&external.rows);
            if Some(&*seen) > counted.get(&message) {
                counted.insert(message, *seen);
                external.witness(&[message], 0, None);
            }
        }
    }
}
