//! Starts a run's shards together, follows them, and stops all if one goes wrong.

use std::{fs, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result};
use futures_util::{StreamExt, future::join_all, stream};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, BufReader},
    process::{Child, ChildStdin, Command},
    sync::mpsc::{self, UnboundedSender},
    time::{MissedTickBehavior, interval, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Engine,
    protocol::{self, Order, Status},
};
use crate::{
    analysis::shards::Roll,
    host::Progress,
    model::{event::RunEnd, run::RunInfo, shard::Shard, text::grouped},
    run::RESOLVED_SCENARIO,
    scenario::{Plan, secret::Mask},
};

/// A shard reports every second. These are counted in ticks, so a suspended coordinator blames none.
const SILENT_SECONDS: u32 = 60;
const PROGRESS_SECONDS: u32 = 5;
const EXIT_PATIENCE: Duration = Duration::from_secs(5);
const COLLECTED_AT_ONCE: usize = 8;

/// Leaves the shards' histories in `folder`, with the list that makes them one run. Whatever ends
/// it, the engine has removed its shards when this returns; the error says if it could not.
pub async fn coordinate(
    engine: &impl Engine,
    (plan, shards): (&Plan, u32),
    folder: &Path,
    mask: &Mask,
    progress: Progress<'_>,
    interrupt: &CancellationToken,
) -> Result<(RunEnd, Result<()>)> {
    let unwritable = || format!("cannot write to {}", folder.display());
    let mut roll = Roll::new(plan.info.clone(), shards);
    let written = fs::write(folder.join(RESOLVED_SCENARIO), &plan.resolved);
    written.and_then(|()| roll.save(folder)).with_context(unwritable)?;
    let progress = |line: &str| progress(&mask.text(line));
    let ran = async {
        let Some(commands) = interrupt.run_until_cancelled(engine.start(&progress)).await else {
            return Ok(RunEnd::Interrupted);
        };
        let (news, mut inbox) = mpsc::unbounded_channel();
        let each = Shard::all(shards).zip(commands?);
        let members = each.map(|(shard, command)| Member::spawn(shard, command, &news));
        let members = members.collect::<Result<_>>()?;
        let mut team = Team { members, info: &plan.info, progress: &progress, end: None };
        team.follow(engine, &mut inbox, interrupt).await;
        anyhow::Ok(team.dismiss(engine, folder).await)
    };
    let ran = tokio::select! {
        ran = ran => ran,
        why = engine.sustain() => Err(why),
    };
    let end = match ran.unwrap_or_else(|why| RunEnd::Aborted(format!("{why:#}"))) {
        RunEnd::Aborted(why) => RunEnd::Aborted(mask.text(&why)),
        end => end,
    };
    let removed = engine.remove().await;
    roll.close(end.clone(), folder);
    roll.save(folder).with_context(unwritable)?;
    Ok((end, removed))
}

enum News {
    Status(Status),
    Note(String),
    Gone,
}

/// The coordinator's side of one shard.
struct Member {
    shard: Shard,
    child: Child,
    orders: ChildStdin,
    status: Status,
    silent_seconds: u32,
    is_gone: bool,
}

impl Member {
    fn spawn(
        shard: Shard,
        mut command: Command,
        news: &UnboundedSender<(Shard, News)>,
    ) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Ctrl-C is for the coordinator alone, which stops its shards in good order.
        let child = command.process_group(0).kill_on_drop(true).spawn();
        let mut child = child.with_context(|| format!("cannot start {shard}"))?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((orders, output), errors) = pipes.context("a shard has no pipes")?;
        let news = news.clone();
        tokio::spawn(async move {
            let status = |line: String| serde_json::from_str(&line).ok().map(News::Status);
            let notes = relay(shard, errors, |line| Some(News::Note(line)), &news);
            tokio::join!(relay(shard, output, status, &news), notes);
            let _ = news.send((shard, News::Gone));
        });
        let status = Status::default();
        Ok(Self { shard, child, orders, status, silent_seconds: 0, is_gone: false })
    }

    fn is_running(&self) -> bool {
        !self.is_gone && self.status.end.is_none()
    }
}

async fn relay(
    shard: Shard,
    pipe: impl AsyncRead + Unpin,
    read: impl Fn(String) -> Option<News>,
    news: &UnboundedSender<(Shard, News)>,
) {
    let mut lines = BufReader::new(pipe).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        if let Some(item) = read(String::from_utf8_lossy(&line).into_owned()) {
            // Once nobody listens, the shard must still be able to write.
            let _ = news.send((shard, item));
        }
    }
}

struct Team<'a> {
    members: Vec<Member>,
    info: &'a RunInfo,
    progress: Progress<'a>,
    /// The first reason to stop early.
    end: Option<RunEnd>,
}

impl Team<'_> {
    /// Returns once no shard is running.
    async fn follow(
        &mut self,
        engine: &impl Engine,
        inbox: &mut mpsc::UnboundedReceiver<(Shard, News)>,
        interrupt: &CancellationToken,
    ) {
        self.tell(&Order::Begin(engine.assignment().cloned().map(Box::new))).await;
        let mut ticks = interval(Duration::from_secs(1));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut passed, mut shown) = (0, Shown::default());
        while self.members.iter().any(Member::is_running) {
            tokio::select! {
                () = interrupt.cancelled(), if self.end.is_none() => {
                    self.stop(RunEnd::Interrupted).await
                }
                Some((shard, news)) = inbox.recv() => self.hear(engine, shard, news).await,
                _ = ticks.tick() => {
                    self.count_silence(engine).await;
                    self.show_progress(&mut shown);
                }
            }
            let running = self.members.iter().filter(|member| member.is_running());
            let reached = running.map(|member| member.status.barriers).min().unwrap_or(0);
            if reached > passed && self.end.is_none() {
                passed = reached;
                self.tell(&Order::Pass(passed)).await;
            }
        }
    }

    /// A shard that cannot be told has gone, and its output says so.
    async fn tell(&mut self, order: &Order) {
        let line = protocol::line(order);
        join_all(self.members.iter_mut().map(|it| protocol::send(&mut it.orders, &line))).await;
    }

    async fn stop(&mut self, end: RunEnd) {
        if self.end.is_none() {
            self.end = Some(end);
            self.tell(&Order::Stop).await;
        }
    }

    async fn hear(&mut self, engine: &impl Engine, shard: Shard, news: News) {
        let member = &mut self.members[shard.index as usize];
        match news {
            News::Note(line) => (self.progress)(&format!("{shard}: {line}")),
            _ if !member.is_running() => {}
            News::Gone => {
                member.is_gone = true;
                let how = match timeout(EXIT_PATIENCE, member.child.wait()).await {
                    Ok(Ok(status)) => format!("ended early ({status})"),
                    _ => "ended early".to_owned(),
                };
                self.lose(engine, shard, &how).await;
            }
            News::Status(status) => {
                (member.status, member.silent_seconds) = (status, 0);
                match member.status.end.clone() {
                    None | Some(RunEnd::Completed) => {}
                    Some(RunEnd::Interrupted) => {
                        self.lose(engine, shard, "was stopped by a signal").await
                    }
                    Some(RunEnd::Aborted(why)) => {
                        self.stop(RunEnd::Aborted(format!("{shard}: {why}"))).await
                    }
                }
            }
        }
    }

    async fn lose(&mut self, engine: &impl Engine, shard: Shard, how: &str) {
        if self.end.is_none() {
            self.tell(&Order::Stop).await;
            self.end = Some(RunEnd::Aborted(match engine.why_gone(shard).await {
                Some(why) => format!("{shard} is gone: {why}"),
                None => format!("{shard} {how}"),
            }));
        }
    }

    async fn count_silence(&mut self, engine: &impl Engine) {
        for index in 0..self.members.len() {
            let member = &mut self.members[index];
            member.silent_seconds += 1;
            if member.is_running() && member.silent_seconds > SILENT_SECONDS {
                member.is_gone = true;
                let (shard, how) = (member.shard, format!("said nothing for {SILENT_SECONDS}s"));
                self.lose(engine, shard, &how).await;
            }
        }
    }

    /// The step is that of the shard which is furthest behind.
    fn show_progress(&self, shown: &mut Shown) {
        let all = || self.members.iter().map(|member| &member.status);
        let started = all().map(|status| status.steps_started).min().unwrap_or(0);
        let Some(step) = started.checked_sub(1).and_then(|index| self.info.steps.get(index)) else {
            return;
        };
        let state = (started, all().find_map(|status| status.fault.clone()));
        shown.seconds_ago += 1;
        if self.end.is_none() && (state != shown.state || shown.seconds_ago >= PROGRESS_SECONDS) {
            let acked = all().map(|status| status.acked).sum();
            let planned = grouped(all().map(|status| status.planned).sum());
            let parts = [
                Some(format!("{} {}", step.id, step.name)),
                (acked > 0).then(|| format!("{} of {planned} acked", grouped(acked))),
                state.1.as_ref().map(|fault| format!("fault: {fault}")),
            ];
            (self.progress)(&Vec::from_iter(parts.into_iter().flatten()).join("; "));
            *shown = Shown { state, seconds_ago: 0 };
        }
    }

    /// Collects what the shards recorded, and then lets them exit.
    async fn dismiss(mut self, engine: &impl Engine, folder: &Path) -> RunEnd {
        let ended = self.members.iter().filter(|it| it.status.end.is_some()).map(|it| it.shard);
        let collected = stream::iter(ended).map(async |shard| {
            let outcome = engine.collect(shard, &folder.join(shard.folder())).await;
            outcome.with_context(|| format!("cannot collect the history of {shard}"))
        });
        for outcome in collected.buffered(COLLECTED_AT_ONCE).collect::<Vec<_>>().await {
            self.end = self.end.or(outcome.err().map(|why| RunEnd::Aborted(format!("{why:#}"))));
        }
        let exits = self.members.into_iter().map(async |Member { mut child, orders, .. }| {
            drop(orders);
            if timeout(EXIT_PATIENCE, child.wait()).await.is_err() {
                let _ = child.kill().await;
            }
        });
        join_all(exits).await;
        self.end.unwrap_or(RunEnd::Completed)
    }
}

/// The last line of progress.
#[derive(Default)]
struct Shown {
    /// The steps that had started, and the fault in place.
    state: (usize, Option<String>),
    seconds_ago: u32,
}
