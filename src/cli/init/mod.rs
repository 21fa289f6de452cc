//! `ackcheck init`.

mod file;
mod message;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use self::message::MessageArgs;
use super::{Exit, Failure, progress, run::assignment, signals, write_out};
use crate::{
    broker::shipped::{self, Shipped},
    discover::{
        Outcome, Request,
        code::Code,
        discover,
        outline::{Outline, RouteOutline, quoted},
    },
    host::{self, Home, Runtime},
    model::text::printable,
    run::{BrokerHandle, Choice},
    scenario::{Plan, secret, template},
};

const TEMPLATE: &str = include_str!("template.yaml");
/// Celery and Dramatiq speak this to a broker.
const TASK_PROTOCOL: &str = "amqp";

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, in whose folder the worker runs
    #[arg(default_value = "ackcheck.yaml")]
    file: PathBuf,
    /// The command that starts your worker, which is run once. For a chain, give each in order
    #[arg(long, value_name = "COMMAND")]
    worker: Vec<String>,
    #[arg(help = format!("A shipped broker [default: the one that the worker's code mentions, or {}]", shipped::ALL[0].name))]
    #[arg(long, value_name = "NAME")]
    broker: Option<String>,
    /// Where the broker runs [default: as for `run`]
    #[arg(long, requires = "worker")]
    runtime: Option<Runtime>,
    /// A variable for the worker, such as 'MQ={{BROKER_URL}}' or 'BILLING={{STUB_URL}}'
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment, requires = "worker")]
    env: Vec<(String, String)>,
    /// The queue to feed, if the worker reads several
    #[arg(long, value_name = "NAME", requires = "worker")]
    queue: Vec<String>,
    /// How long the worker may take to subscribe
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = humantime::parse_duration)]
    ready_within: Duration,
    /// Start nothing, and write a commented file to fill in, as without --worker
    #[arg(long, conflicts_with_all = ["env", "queue", "body", "header"])]
    no_start: bool,
    #[command(flatten)]
    message: MessageArgs,
}

pub async fn execute(args: &Args) -> Result<Exit, Failure> {
    let named = args.broker.as_deref().map(shipped::find).transpose().map_err(Failure::usage)?;
    // A bare name could be taken for a shipped scenario.
    let is_bare = args.file.extension().is_none() && args.file.is_relative();
    let path = if is_bare { Path::new(".").join(&args.file) } else { args.file.clone() };
    let path = printable(&shlex::try_quote(&path.to_string_lossy())?);
    let next = match &args.worker[..] {
        [_, _, ..] if args.no_start => return Err(Failure::usage("--no-start takes one --worker")),
        [] | [_] if args.no_start || args.worker.is_empty() => {
            let command = args.worker.first().map(String::as_str);
            file::write(&args.file, &commented(named.unwrap_or(shipped::ALL[0]), command), false)?;
            if command.is_some() { "Next" } else { "Give it your worker's `command`, then" }
        }
        _ => learn(args, named).await?,
    };
    write_out(&format!("Wrote {path}. {next}: ackcheck run {path}\n"))?;
    Ok(Exit::Passed)
}

/// Writes the file from what the workers do, and gives the words that lead to the next step.
async fn learn(args: &Args, named: Option<&'static Shipped>) -> Result<&'static str, Failure> {
    file::check_free(&args.file)?;
    let folder = Path::new(".").join(args.file.parent().unwrap_or(Path::new("")));
    let request = Request { folder: &folder, queues: &args.queue, ready_within: args.ready_within };
    let mut outline = outline(args, named, &folder)?;
    let check = |outline: &Outline| {
        request.load(outline, &Plan::new_id()).map(drop).map_err(Failure::usage)
    };
    check(&outline)?;

    let outcome = watch(&mut outline, &request, args.runtime).await?;
    outline.name_routes();
    check(&outline)?;
    let text = outline.to_yaml();
    let (saved, next) = match &outcome {
        Outcome::Interrupted => {
            return Err(Failure { exit: Exit::Interrupted, message: "interrupted".into() });
        }
        Outcome::Complete => (text.clone(), "Next"),
        Outcome::Incomplete(why) => {
            format!("warning: {why}").lines().for_each(progress);
            (
                file::as_draft(&text),
                "It is only a draft: run init again, or finish it yourself. Then",
            )
        }
    };
    file::write(&args.file, &saved, true)?;
    let shown = text.lines().map(|line| format!("    {}\n", printable(&secret::blot(line))));
    write_out(&format!("\n{}\n", String::from_iter(shown)))?;
    Ok(next)
}

/// All that can be known without starting anything.
fn outline(
    args: &Args,
    named: Option<&'static Shipped>,
    folder: &Path,
) -> Result<Outline, Failure> {
    let unusable =
        |why| Failure::usage(format!("cannot use the folder {}: {why}", folder.display()));
    let absolute = folder.canonicalize().map_err(unusable)?;
    if args.worker.iter().any(|command| command.trim().is_empty()) {
        return Err(Failure::usage("--worker: the command is empty"));
    }
    let code = Vec::from_iter(args.worker.iter().map(|command| Code::read(command, folder)));
    let broker = named.unwrap_or_else(|| {
        let takes_tasks =
            |it: &&Shipped| args.message.is_task() && it.protocol.name() == TASK_PROTOCOL;
        let guess = shipped::ALL.iter().copied().find(takes_tasks).or_else(|| code[0].broker());
        let broker = guess.unwrap_or(shipped::ALL[0]);
        progress(&format!("using {} (--broker chooses)", broker.name));
        broker
    });
    let route = |(index, (command, code)): (usize, (&String, &Code))| {
        let mut env = code.variables(broker);
        env.retain(|(name, _)| args.env.iter().all(|(given, _)| given != name));
        env.extend(args.env.iter().cloned());
        RouteOutline {
            name: format!("work{index}"),
            command: command.clone(),
            env,
            ..<_>::default()
        }
    };
    let mut routes = Vec::from_iter(args.worker.iter().zip(&code).enumerate().map(route));
    args.message.apply(&mut routes[0])?;
    let name = absolute
        .file_name()
        .map(|it| String::from_iter(it.to_string_lossy().trim().chars().take(80)));
    let name = name.filter(|it| !it.is_empty()).unwrap_or("my-worker".into());
    Ok(Outline { name, broker: broker.name.to_owned(), routes })
}

async fn watch(
    outline: &mut Outline,
    request: &Request<'_>,
    runtime: Option<Runtime>,
) -> Result<Outcome, Failure> {
    let (home, interrupt) = (Home::from_env()?, signals::catch()?);
    let progress = |text: &str| text.lines().for_each(progress);
    host::recover(&home, &progress).await?;
    let choice = Choice::Shipped {
        name: outline.broker.clone(),
        runtime,
        config: None,
        settings: <_>::default(),
    };
    let opening = BrokerHandle::open(&home, &choice, false, &progress);
    let Some(handle) = interrupt.run_until_cancelled(opening).await else {
        // It stops whatever had been started.
        host::recover(&home, &progress).await?;
        return Ok(Outcome::Interrupted);
    };
    let handle = handle?;
    let outcome = async {
        handle.sweep(&progress).await?;
        discover(outline, request, &handle, &progress, &interrupt).await
    };
    let outcome = outcome.await;
    let closed = handle.close(false).await;
    Ok(outcome.and_then(|outcome| closed.map(|()| outcome))?)
}

fn commented(broker: &Shipped, command: Option<&str>) -> String {
    let scenario = template::fill(TEMPLATE, |name| match name {
        "broker" => broker.name.to_owned(),
        "brokers" => shipped::names(),
        "command" => command.map_or("# such as: python consumer.py".to_owned(), quoted),
        other => format!("{{{{{other}}}}}"),
    });
    scenario.into_owned()
}
