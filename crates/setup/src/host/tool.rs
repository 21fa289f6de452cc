//! Runs a helper program to its end.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use process_wrap::tokio::{CommandWrap, ProcessGroup};
use tokio::process::Command;

/// Long enough to download a broker over a slow line.
const PATIENCE: Duration = Duration::from_secs(20 * 60);
const QUOTED_LINES: usize = 15;

/// Returns what it printed. An error quotes the end of its output.
pub async fn run(mut command: Command, what: &str) -> Result<String> {
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = CommandWrap::from(command).wrap(ProcessGroup::leader()).spawn();
    let child = child.with_context(|| format!("cannot run {what}"))?;
    let mut abandoned = KillGroup(child.id());
    let output = tokio::time::timeout(PATIENCE, Box::into_pin(child.wait_with_output())).await;
    let output = output.with_context(|| format!("{what} did not finish"))??;
    abandoned.0 = None;
    ensure!(
        output.status.success(),
        "{what} failed:\n{}",
        last_lines(&[output.stdout, output.stderr].concat())
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn last_lines(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    // Maven colours its output even in a pipe.
    let text = console::strip_ansi_codes(&text);
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n")
}

/// When a wait is given up, the program's own children must go too.
struct KillGroup(Option<u32>);

impl Drop for KillGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let leader = nix::unistd::Pid::from_raw(leader.cast_signed());
            let _ = nix::sys::signal::killpg(leader, nix::sys::signal::Signal::SIGKILL);
        }
    }
}
