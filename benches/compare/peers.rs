//! The brokers' own load tools.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use ackcheck::broker::{
    Driver, Endpoint,
    shipped::{PASSWORD, USER},
};
use anyhow::{Context, Result, bail, ensure};

use crate::{Job, meter::measure, rounds::Sample};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    PerfTest,
    ArtemisPerf,
}

impl Peer {
    pub fn of(broker: &str) -> Option<Self> {
        match broker {
            "rabbitmq" | "rabbitmq-cluster" => Some(Self::PerfTest),
            "artemis" => Some(Self::ArtemisPerf),
            _ => None,
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::PerfTest => "PerfTest (AMQP 0-9-1)",
            Self::ArtemisPerf => "artemis perf (Core, not STOMP)",
        }
    }

    fn folder(self) -> PathBuf {
        let name = if self == Self::PerfTest { "perf-test" } else { "artemis-perf" };
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
    }

    /// Fetches the tool.
    pub fn prepare(self) -> Result<()> {
        let (folder, root) = (self.folder(), Path::new(ROOT));
        let fetched = folder.join("fetched");
        if !fetched.exists() {
            self.fetch(root, &folder)?;
            fs::write(fetched, "")?;
        }
        Ok(())
    }

    fn fetch(self, root: &Path, folder: &Path) -> Result<()> {
        let (group, artifact, version) = match self {
            Self::PerfTest => ("com.rabbitmq", "perf-test", "2.22.1"),
            Self::ArtemisPerf => ("org.apache.activemq", "artemis-cli", "2.40.0"),
        };
        let fetched = Command::new("mvn")
            .args(["--batch-mode", "--quiet", "--file"])
            .arg(root.join("benches/compare/pom.xml"))
            .arg("org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies")
            .arg(format!("-DoutputDirectory={}", folder.join("lib").display()))
            .args([format!("-Dpeer.group={group}"), format!("-Dpeer.artifact={artifact}")])
            .arg(format!("-Dpeer.version={version}"))
            .output()
            .context("the peers need Java and Maven")?;
        let said = [fetched.stdout, fetched.stderr].concat();
        let said = String::from_utf8_lossy(&said);
        ensure!(fetched.status.success(), "{} could not be fetched: {said}", self.title());
        Ok(())
    }

    fn java(self, arguments: &str) -> Vec<String> {
        let libraries = self.folder().join("lib/*").display().to_string();
        let java = ["java", "-classpath", &libraries].into_iter();
        java.chain(arguments.split_whitespace()).map(str::to_owned).collect()
    }

    pub async fn run(self, job: &Job, driver: &dyn Driver) -> Result<Sample> {
        match self {
            Self::PerfTest => self.perf_test(job).await,
            Self::ArtemisPerf => self.artemis_perf(job, driver).await,
        }
    }

    async fn perf_test(self, job: &Job) -> Result<Sample> {
        let Job { url, queue, messages, payload, window, .. } = job;
        let (cost, printed) = measure(&self.java(&format!(
            "com.rabbitmq.perf.PerfTest --uri {url} --predeclared --queue {queue} \
             --exchange amq.default --skip-binding-queues --routing-key {queue} \
             --flag persistent --flag mandatory --size {payload} --confirm {window} --qos {window} \
             --pmessages {messages} --cmessages {messages}"
        )))
        .await?;
        let rate = printed
            .split_once("receiving rate avg: ")
            .and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
        Ok(Sample::new(rate.with_context(|| format!("PerfTest gave no rate: {printed}"))?, cost))
    }

    /// It keeps time in whole seconds, so its traffic is timed by the broker's counters.
    async fn artemis_perf(self, job: &Job, driver: &dyn Driver) -> Result<Sample> {
        let Job { url, queue, messages, payload, window, .. } = job;
        let Endpoint { host, port, .. } = Endpoint::parse(url).map_err(anyhow::Error::msg)?;
        let bytes = (u64::from(*window) * u64::from(payload + 100)).min(i32::MAX as u64);
        let command = self.java(&format!(
            "org.apache.activemq.artemis.cli.Artemis perf client --protocol CORE \
             --url tcp://{host}:{port}?confirmationWindowSize={bytes}&consumerWindowSize={bytes} \
             --user {USER} --password {PASSWORD} --persistent --message-size {payload} \
             --max-pending {window} --message-count {messages} queue://{queue}"
        ));
        let mut process = std::pin::pin!(measure(&command));
        let (took, (cost, _)) = tokio::select! {
            took = traffic(job, driver) => (took?, process.await?),
            ended = &mut process => bail!("it ended before its traffic did: {}", ended?.1),
        };
        Ok(Sample::new(f64::from(*messages) / took.as_secs_f64(), cost))
    }
}

/// From the first sign of a publish to the last ack.
async fn traffic(job: &Job, driver: &dyn Driver) -> Result<Duration> {
    let mut began = Instant::now();
    loop {
        let counters = driver.look_up(&job.queue).await?.counters;
        if counters.added == Some(0) {
            began = Instant::now();
        } else if counters.acknowledged >= Some(job.messages.into()) {
            return Ok(began.elapsed());
        }
        tokio::time::sleep(POLL).await;
    }
}
