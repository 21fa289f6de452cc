//! One shard: an ordinary run, whose audience is its coordinator.

use std::{
    fs,
    io::{Write, stderr},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines, Stdin, stdin, stdout},
    sync::watch,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::{
    Assignment,
    kubernetes::ASSIGNMENT_FILE,
    protocol::{self, Order, Status},
};
use crate::{
    analysis::RunAnalysis,
    host::{self, Home},
    model::event::RunEnd,
    run::{self, Audience, BrokerHandle},
    scenario::Plan,
};

/// Longer than a coordinator waits for its last shard to start.
const BEGIN_PATIENCE: Duration = Duration::from_secs(600);
const STATUS_EVERY: Duration = Duration::from_secs(1);

/// Returns once the coordinator has let it go, or is gone itself. `secret` is the folder that has
/// the assignment, if that is not sent.
pub async fn serve(
    index: u32,
    folder: &Path,
    secret: Option<&Path>,
    interrupt: &CancellationToken,
) -> Result<()> {
    let mut orders = BufReader::new(stdin()).lines();
    let first = interrupt.run_until_cancelled(timeout(BEGIN_PATIENCE, orders.next_line())).await;
    let Some(Ok(Ok(Some(first)))) = first else { bail!("no run told this shard to begin") };
    let assignment = match (serde_json::from_str(&first), secret) {
        (Ok(Order::Begin(Some(assignment))), _) => *assignment,
        (Ok(Order::Begin(None)), Some(secret)) => read_assignment(secret)?,
        _ => bail!("this shard cannot read its orders; it may be of another version"),
    };
    let (status, passed) = (watch::Sender::new(Status::default()), watch::Sender::new(0));
    tokio::spawn(report(status.subscribe()));
    let member = Member { status, passed: passed.subscribe(), interrupt };
    let obeying = tokio::spawn(obey(orders, passed, interrupt.clone()));
    let end = member.run(&assignment, index, folder).await;
    let end = end.unwrap_or_else(|why| RunEnd::Aborted(format!("{why:#}")));
    member.status.send_modify(|status| status.end = Some(end));
    Ok(obeying.await?)
}

fn read_assignment(secret: &Path) -> Result<Assignment> {
    let json = fs::read(secret.join(ASSIGNMENT_FILE)).context("cannot read the Secret")?;
    // The parser's own words could quote a password.
    let mut assignment: Assignment = serde_json::from_slice(&json)
        .map_err(|_| anyhow!("the image has another version of ackcheck than the command"))?;
    assignment.files().for_each(|file| *file = secret.join(&file));
    Ok(assignment)
}

async fn obey(
    mut orders: Lines<BufReader<Stdin>>,
    passed: watch::Sender<u32>,
    interrupt: CancellationToken,
) {
    while let Ok(Some(line)) = orders.next_line().await {
        match serde_json::from_str(&line) {
            Ok(Order::Pass(barriers)) => drop(passed.send_replace(barriers)),
            _ => interrupt.cancel(),
        }
    }
    interrupt.cancel();
}

async fn report(mut status: watch::Receiver<Status>) {
    let mut output = stdout();
    loop {
        let line = protocol::line(&*status.borrow_and_update());
        let sent = protocol::send(&mut output, &line).await;
        if sent.is_err() || matches!(timeout(STATUS_EVERY, status.changed()).await, Ok(Err(_))) {
            return;
        }
    }
}

struct Member<'a> {
    status: watch::Sender<Status>,
    passed: watch::Receiver<u32>,
    interrupt: &'a CancellationToken,
}

impl Member<'_> {
    async fn run(&self, assignment: &Assignment, index: u32, folder: &Path) -> Result<RunEnd> {
        let (plan, choice) = (Arc::new(assignment.plan(index)?), assignment.choice()?);
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        host::open_files::allow(run::open_files(&plan))?;
        let ready = async {
            let handle = BrokerHandle::open(&Home::from_env()?, &choice, false, &|_| {}).await?;
            // What a shard says ends up in its pod's log.
            let masked = |why| anyhow!(plan.mask(&handle.endpoint).text(&format!("{why:#}")));
            let offer = handle.offer().await.map_err(masked)?;
            plan.fits(&choice.label(), offer).map_err(|why| anyhow!("{why}"))?;
            // Their histories count time from the same moment.
            self.meet().await;
            anyhow::Ok(handle)
        };
        let Some(handle) = self.interrupt.run_until_cancelled(ready).await.transpose()? else {
            return Ok(RunEnd::Interrupted);
        };
        let (keep, audience) = (assignment.keep, Reporter { member: self, plan: &plan });
        let mask = plan.mask(&handle.endpoint);
        let ran =
            run::execute(plan.clone(), &handle, folder, keep, &audience, self.interrupt).await;
        if let Err(why) = handle.close(keep).await {
            audience.note(&format!("{why:#}"));
        }
        ran.map(|(_, end)| end).map_err(|why| anyhow!(mask.text(&format!("{why:#}"))))
    }

    /// Waits until every shard has come this far.
    async fn meet(&self) {
        self.status.send_modify(|status| status.barriers += 1);
        let reached = self.status.borrow().barriers;
        if self.passed.clone().wait_for(|&passed| passed >= reached).await.is_err() {
            // The coordinator has gone, which interrupts the run.
            std::future::pending().await
        }
    }
}

struct Reporter<'a> {
    member: &'a Member<'a>,
    plan: &'a Plan,
}

impl Audience for Reporter<'_> {
    fn tick(&self, analysis: &RunAnalysis) {
        let ledger = &analysis.judge.ledger;
        let fault = ledger.faults.iter().rfind(|fault| fault.is_active());
        // It goes out with the next regular report.
        self.member.status.send_if_modified(|status| {
            status.steps_started = analysis.steps_started;
            status.acked = ledger.phase.sum(|route| route.first_acks);
            status.planned = ledger.phase.sum(|route| route.planned);
            status.fault = fault.map(|fault| fault.info.description.clone());
            false
        });
    }

    fn note(&self, line: &str) {
        let _ = writeln!(stderr(), "{line}");
    }

    async fn before_step(&self, index: usize) {
        if self.plan.begins_load(index) {
            self.member.meet().await;
        }
    }

    fn after_step(&self, _: &RunAnalysis, _: usize) -> Result<()> {
        Ok(())
    }
}
