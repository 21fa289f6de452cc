//! Turns Ctrl-C and its kin into an orderly end.

use std::{
    io::{IsTerminal, stderr, stdin, stdout},
    time::{Duration, Instant},
};

use futures_util::future::select_all;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::cli::{Exit, Failure, progress};

/// `timeout` and a closing terminal send one signal twice: to the process, and to its group.
const ECHO: Duration = Duration::from_millis(250);

/// The first signal ends the run in good order. A second leaves the rest to the undo journal.
pub fn catch() -> Result<CancellationToken, Failure> {
    catch_saying(Some("Interrupted; cleaning up. A second Ctrl-C leaves that to the next command."))
}

/// The same, for a process that no one types at.
pub fn catch_quietly() -> Result<CancellationToken, Failure> {
    catch_saying(None)
}

fn catch_saying(words: Option<&'static str>) -> Result<CancellationToken, Failure> {
    // A handler would undo `nohup`, which leaves a program no terminal.
    let has_terminal = stdin().is_terminal() || stdout().is_terminal() || stderr().is_terminal();
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter();
    let kinds = kinds.chain(has_terminal.then(SignalKind::hangup));
    let mut signals = kinds.map(signal).collect::<Result<Vec<_>, _>>()?;
    let interrupt = CancellationToken::new();
    let raised = interrupt.clone();
    tokio::spawn(async move {
        let mut next =
            async || drop(select_all(signals.iter_mut().map(|it| Box::pin(it.recv()))).await);
        next().await;
        let first = Instant::now();
        raised.cancel();
        words.into_iter().for_each(progress);
        next().await;
        while first.elapsed() < ECHO {
            next().await;
        }
        std::process::exit(Exit::Interrupted as i32);
    });
    Ok(interrupt)
}
