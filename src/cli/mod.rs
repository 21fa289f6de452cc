//! The command line: one file per command.

mod broker;
mod compare;
mod completions;
pub mod connection;
mod dead_letters;
mod diagnose;
mod exit;
mod explain;
mod init;
mod list;
mod queues;
mod relay;
mod report;
mod run;
mod schema;
mod shard;
mod signals;
mod validate;

use std::{io::Write, process::ExitCode};

use clap::{Parser, Subcommand};
use serde::Serialize;

use crate::{
    model::text::{is_unprintable, printable},
    scenario::secret::blot_urls,
};
pub use exit::{Exit, Failure};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run scenarios against a real broker, and give a verdict
    Run(Box<run::Args>),
    /// List the shipped scenarios, and the symptoms of the shipped incidents
    List(list::Args),
    /// Write a scenario for your own worker, from what it does with one message
    Init(Box<init::Args>),
    /// Check scenarios without starting anything
    Validate(validate::Args),
    /// Start, stop or look at the shipped brokers
    Broker(broker::Args),
    /// Judge a saved run again, and rebuild its reports from its history
    Report(report::Args),
    /// Say why a run failed, or what happened to one of its messages
    Explain(explain::Args),
    /// Set two runs side by side, and fail if the second is worse
    Compare(compare::Args),
    /// Time each phase of a connection to a broker, and say which one fails
    Diagnose(diagnose::Args),
    /// List a broker's queues, or the head of one, without disturbing them
    Queues(queues::Args),
    /// Group a broker's dead letters by why they died
    DeadLetters(dead_letters::Args),
    /// Print the JSON Schema of a scenario file, for editors
    Schema,
    /// Print a completion script for a shell
    Completions(completions::Args),
    /// Lead ports of this container to the taps of a run
    #[command(hide = true)]
    Relay(relay::Args),
    /// Be one shard of a run
    #[command(hide = true)]
    Shard(shard::Args),
}

async fn dispatch(command: Command) -> Result<Exit, Failure> {
    match command {
        Command::Run(args) => run::execute(&args).await,
        Command::List(args) => list::execute(&args),
        Command::Init(args) => init::execute(&args).await,
        Command::Validate(args) => validate::execute(&args),
        Command::Diagnose(args) => diagnose::execute(&args).await,
        Command::Queues(args) => queues::execute(&args).await,
        Command::DeadLetters(args) => dead_letters::execute(&args).await,
        Command::Schema => schema::execute(),
        Command::Broker(args) => broker::execute(&args).await,
        Command::Compare(args) => compare::execute(&args),
        Command::Report(args) => report::execute(&args),
        Command::Explain(args) => explain::execute(&args),
        Command::Completions(args) => completions::execute(&args),
        Command::Shard(args) => shard::execute(&args).await,
        Command::Relay(args) => relay::execute(&args).await,
    }
}

/// Tells the user what is going on. Nothing depends on their seeing it.
fn progress(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(&blot_urls(line)));
}

/// Prints a result as JSON, or else as `text` words it.
fn print<T: Serialize>(result: &T, json: bool, text: fn(&T) -> String) -> Result<(), Failure> {
    let text = if json { to_json(result, true)? + "\n" } else { text(result) };
    write_out(&text).map(drop)
}

/// Says whether anyone is still reading. One that has seen enough, such as `head`, is no error.
fn write_out(text: &str) -> Result<bool, Failure> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(why) if why.kind() == std::io::ErrorKind::BrokenPipe => Ok(false),
        written => Ok(written.map(|()| true)?),
    }
}

/// JSON escapes only the ASCII controls, and others can drive a terminal too.
fn to_json(result: &impl Serialize, pretty: bool) -> Result<String, Failure> {
    let write = if pretty { serde_json::to_string_pretty } else { serde_json::to_string };
    let mut json = String::new();
    for character in write(result)?.chars() {
        match character != '\n' && is_unprintable(character) {
            true => json += &format!("\\u{:04x}", u32::from(character)),
            false => json.push(character),
        }
    }
    Ok(json)
}

/// A usage error quotes the argument, which may be a URL in the wrong place.
fn exit_with_usage(why: &clap::Error) -> ! {
    let (said, blotted) = (why.to_string(), blot_urls(&why.to_string()));
    if blotted == said {
        why.exit();
    }
    let _ = write!(std::io::stderr(), "{blotted}");
    std::process::exit(why.exit_code())
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|why| exit_with_usage(&why));
    // One thread orders every event, and leaves the other cores to the broker.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Failure::from).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(cli.command));
        // A pending read of the terminal must not keep the process alive.
        runtime.shutdown_background();
        outcome
    });
    let exit = outcome.unwrap_or_else(|failure| {
        let lines: Vec<String> = blot_urls(&failure.message).lines().map(printable).collect();
        let _ = writeln!(std::io::stderr(), "error: {}", lines.join("\n"));
        failure.exit
    });
    ExitCode::from(exit as u8)
}
