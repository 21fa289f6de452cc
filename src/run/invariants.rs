//! Evaluates the user's invariants, and records what each gave. `check/` judges that.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::time::timeout;
use tokio_postgres::{Client, types::Type};

use super::BrokerHandle;
use crate::{
    host::{Home, Launch, Target, Worker},
    ledger::{Ledger, State},
    model::{event::Event, invariant::InvariantReading, text::counted},
    scenario::{
        Plan, secret,
        spec::{Evidence, Invariant},
        template,
    },
    workload::{Workload, postgres},
};

const PATIENCE: Duration = Duration::from_secs(30);

/// The run's messages so far.
#[derive(Clone, Copy)]
struct Tally {
    settled: Option<u64>,
    /// Worked, and then dead-lettered or left on the queue, as a fault's kills can cause.
    worked_unsettled: u64,
}

impl Tally {
    fn of(ledger: &Ledger) -> Self {
        let planned = (0..ledger.closed.len()).flat_map(|phase| ledger.lineage.planned(phase));
        let lives = planned.flat_map(|(_, ids)| ids).filter_map(|id| ledger.life(id));
        let unsettled = lives.filter(|life| life.state() != Some(State::Settled));
        Self {
            settled: ledger.closed.iter().map(|phase| phase.metrics.settled).sum(),
            worked_unsettled: unsettled.filter(|life| life.executions > 0).count() as u64,
        }
    }
}

/// After each phase's audit, and before the first phase. There it reads only those that count from
/// zero, so that what an earlier run left behind is not blamed on this one's worker.
pub(super) async fn check(workload: &Workload, handle: &BrokerHandle) {
    let (plan, recorder) = (&workload.plan, &workload.recorder);
    for (index, invariant) in plan.invariants.iter().enumerate() {
        if !counts(invariant) && recorder.read(|ledger| ledger.closed.is_empty()) {
            continue;
        }
        let (tally, mask) = (recorder.read(Tally::of), plan.mask(&handle.endpoint));
        let holds = read(invariant, tally, workload, &handle.home).await;
        let text = tally.settled.map_or(invariant.text().value.clone(), |it| filled(invariant, it));
        recorder.record(Event::InvariantRead(Box::new(InvariantReading {
            index,
            text: mask.text(&secret::blot(text.trim())),
            holds: holds.map_err(|why| mask.text(&format!("{why:#}"))),
        })));
    }
}

fn counts(invariant: &Invariant) -> bool {
    template::names(invariant.text()).next().is_some()
}

fn filled(invariant: &Invariant, settled: u64) -> String {
    template::fill(invariant.text(), |_| settled.to_string()).into_owned()
}

async fn read(
    invariant: &Invariant,
    tally: Tally,
    workload: &Workload,
    home: &Home,
) -> Result<bool> {
    let plan = &workload.plan;
    let holds_with = async |settled| {
        let text = filled(invariant, settled);
        match invariant {
            Invariant::Postgres(_) => query(&text, plan, workload.externals.database()).await,
            Invariant::Command(_) => command(&text, &plan.folder, home, PATIENCE).await,
        }
    };
    if !counts(invariant) {
        return holds_with(0).await;
    }
    let settled = tally.settled.context("the number of settled messages is unknown")?;
    let holds = holds_with(settled).await?;
    ensure!(
        holds
            || tally.worked_unsettled == 0
            || !holds_with(settled + tally.worked_unsettled).await?,
        "it holds only if it counts {} worked and never settled",
        counted(tally.worked_unsettled, "message")
    );
    Ok(holds)
}

/// `in_stack` is the database of a worker's compose stack.
async fn query(sql: &str, plan: &Plan, in_stack: Option<String>) -> Result<bool> {
    let workers = || plan.routes.iter().filter_map(|route| route.worker.as_deref());
    let url = workers().find_map(|worker| match &*worker.evidence {
        Evidence::Postgres(source) => source.url.as_deref(),
        _ => None,
    });
    let connected = postgres::connect(in_stack.as_deref().or(url), workers()).await;
    let (client, _connection) = connected.context("cannot reach PostgreSQL")?;
    let answer = timeout(PATIENCE, ask(&client, sql)).await;
    answer.map_err(|_| anyhow!("no answer in {PATIENCE:?}"))?
}

async fn ask(client: &Client, sql: &str) -> Result<bool> {
    // The server would carry on with a query whose client has given up.
    let limit_ms = PATIENCE.as_millis();
    client
        .batch_execute(&format!("BEGIN READ ONLY; SET LOCAL statement_timeout = {limit_ms}"))
        .await?;
    let statement = client.prepare(sql).await.map_err(|why| match why.as_db_error() {
        Some(why) => anyhow!("{}", why.message()),
        None => why.into(),
    })?;
    let is_boolean = matches!(statement.columns(), [only] if *only.type_() == Type::BOOL);
    ensure!(is_boolean, "the query must give one boolean");
    match client.query_one(&statement, &[]).await {
        Ok(row) => row.try_get::<_, Option<bool>>(0)?.context("the query gave NULL"),
        // From here on, the server's message may quote a row.
        Err(why) => match why.code() {
            Some(code) => bail!("the query failed with SQLSTATE {}", code.code()),
            None if why.is_closed() => Err(why.into()),
            None => bail!("the query must give one row"),
        },
    }
}

async fn command(text: &str, folder: &Path, home: &Home, patience: Duration) -> Result<bool> {
    let command = ["/bin/sh", "-c", text].map(str::to_owned).into();
    let launch = Launch { command, env: Vec::new(), folder: folder.to_owned() };
    let process = Worker::new(home, "", launch, Path::new("/dev/null"), Duration::ZERO)?;
    process.start().await?;
    let ended = timeout(patience, process.exited()).await;
    process.kill().await?;
    let status = ended.map_err(|_| anyhow!("the command did not end in {patience:?}"))?;
    // The shell's own codes.
    match status.and_then(|status| status.code()) {
        Some(126) => bail!("the command cannot be executed"),
        Some(127) => bail!("the command was not found"),
        None | Some(129..=159) => bail!("a signal ended the command"),
        Some(code) => Ok(code == 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_command_that_hangs_or_is_killed_is_neither_true_nor_false() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(folder.path()).unwrap();
        let cases = [
            ("sleep 600", Duration::from_millis(100), "the command did not end in 100ms"),
            ("kill -KILL $$", PATIENCE, "a signal ended the command"),
        ];
        for (text, patience, why) in cases {
            let outcome = command(text, folder.path(), &home, patience).await;
            assert_eq!(outcome.unwrap_err().to_string(), why);
        }
    }
}
