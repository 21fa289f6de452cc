//! Runs `kubectl`, which knows the user's cluster and login.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

/// Longer than a pod is given to stop.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Kubectl {
    /// The context and namespace of the start, whatever the user switches to during the run.
    scope: Vec<String>,
}

impl Kubectl {
    /// A pod has no contexts, and `kubectl` finds its way there without one.
    pub async fn current() -> Self {
        let config = Self::default().json(&["config", "view", "--minify"], None).await;
        let context = &config.unwrap_or_default()["contexts"][0];
        let namespace = context["context"]["namespace"].as_str().unwrap_or("default");
        let scope = (context["name"].as_str())
            .map(|name| vec![format!("--context={name}"), format!("--namespace={namespace}")]);
        Self { scope: scope.unwrap_or_default() }
    }

    /// What the user would type to do the same.
    pub fn spelled(&self, arguments: &[&str]) -> String {
        let words = ["kubectl"].into_iter().chain(self.scope.iter().map(String::as_str));
        shlex::try_join(words.chain(arguments.iter().copied())).unwrap_or_default()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("kubectl");
        command.args(arguments.first()).args(&self.scope).args(arguments.iter().skip(1));
        // Ctrl-C must not end the very request that removes the Job.
        command.process_group(0).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Gives what it printed. The error is what it complained of.
    pub async fn run(&self, arguments: &[&str], input: Option<&Value>) -> Result<Vec<u8>> {
        let mut command = self.command(arguments);
        let child = command.stdin(Stdio::piped()).spawn();
        let mut child = child.context("--engine kubernetes needs kubectl")?;
        let ran = async {
            if let Some((mut pipe, input)) = child.stdin.take().zip(input) {
                // If it does not read, it says why.
                let _ = pipe.write_all(input.to_string().as_bytes()).await;
            }
            child.wait_with_output().await
        };
        let output = timeout(PATIENCE, ran).await;
        let output =
            output.with_context(|| format!("kubectl {} did not finish", arguments[0]))??;
        ensure!(output.status.success(), "{}", complaint(&output.stderr));
        Ok(output.stdout)
    }

    pub async fn json(&self, arguments: &[&str], input: Option<&Value>) -> Result<Value> {
        let output = self.run(&[arguments, &["--output=json"]].concat(), input).await?;
        serde_json::from_slice(&output).context("kubectl printed no JSON")
    }
}

/// Its last line: those before it are warnings and retries.
pub fn complaint(stderr: &[u8]) -> String {
    String::from_utf8_lossy(stderr).trim().lines().last().unwrap_or_default().to_owned()
}
