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
use regex::Regex;

use crate::{
    Job,
    meter::{Cost, measure},
    rounds::{Contender, Sample},
};

const POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    PerfTest,
    ArtemisPerf,
    NatsBench,
    KafkaPerf,
    KafkaVerifiable,
}

impl Peer {
    pub fn of(broker: &str) -> &'static [(Contender, Self)] {
        match broker {
            "rabbitmq" | "rabbitmq-cluster" => &[(Contender::Peer, Self::PerfTest)],
            "artemis" => &[(Contender::Peer, Self::ArtemisPerf)],
            "nats" => &[(Contender::Peer, Self::NatsBench)],
            "kafka" => {
                &[(Contender::Peer, Self::KafkaPerf), (Contender::Verifier, Self::KafkaVerifiable)]
            }
            _ => &[],
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::PerfTest => "PerfTest",
            Self::ArtemisPerf => "artemis perf (Core, not STOMP)",
            Self::NatsBench => "nats bench",
            Self::KafkaPerf => "Kafka's perf tools",
            Self::KafkaVerifiable => "Kafka's verifiable clients",
        }
    }

    /// As Maven or Go names it.
    fn package(self) -> &'static str {
        match self {
            Self::PerfTest => "com.rabbitmq:perf-test:2.22.1",
            Self::ArtemisPerf => "org.apache.activemq:artemis-cli:2.40.0",
            Self::NatsBench => "github.com/nats-io/natscli/nats@v0.5.0",
            Self::KafkaPerf | Self::KafkaVerifiable => "org.apache.kafka:kafka-tools:4.4.0",
        }
    }

    fn folder(self) -> PathBuf {
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(self.package().replace(['/', ':'], "-"))
    }

    /// Fetches the tool.
    pub fn prepare(self) -> Result<()> {
        let mark = self.folder().join("fetched");
        if mark.exists() {
            return Ok(());
        }
        let fetched = self.fetch().output().context("the peers need Java, Maven and Go")?;
        let said = [fetched.stdout, fetched.stderr].concat();
        let said = String::from_utf8_lossy(&said);
        ensure!(fetched.status.success(), "{} could not be fetched: {said}", self.title());
        Ok(fs::write(mark, "")?)
    }

    fn fetch(self) -> Command {
        let mut command = Command::new(if self == Self::NatsBench { "go" } else { "mvn" });
        if self == Self::NatsBench {
            command.args(["install", self.package()]).env("GOBIN", self.folder());
            return command;
        }
        let parts = ["group", "artifact", "version"].into_iter().zip(self.package().split(':'));
        command
            .args(["--batch-mode", "--quiet", "--file"])
            .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/compare/pom.xml"))
            .arg("org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies")
            .arg(format!("-DoutputDirectory={}", self.folder().join("lib").display()))
            .args(parts.map(|(name, value)| format!("-Dpeer.{name}={value}")));
        command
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
            Self::NatsBench => self.nats_bench(job, driver).await,
            Self::KafkaPerf | Self::KafkaVerifiable => self.kafka_tools(job, driver).await,
        }
    }

    async fn nats_bench(self, job: &Job, driver: &dyn Driver) -> Result<Sample> {
        let Job { url, queue, messages, payload, window, .. } = job;
        let stream = queue.replace('.', "_");
        let bench = |arguments: String| {
            let all = format!(
                "--server {url} bench js {arguments} --stream {stream} --msgs {messages} \
                 --size {payload} --batch {window} --no-progress"
            );
            let program = self.folder().join("nats").display().to_string();
            Vec::from_iter([program].into_iter().chain(all.split_whitespace().map(str::to_owned)))
        };
        let consumer = bench(format!("consume --consumer {stream} --acks explicit"));
        let producer = bench(format!("pub async {stream}"));
        pair(job, driver, [&consumer, &producer], r"([\d,]+) msgs/sec").await
    }

    /// The producer's buffer stands for the window.
    async fn kafka_tools(self, job: &Job, driver: &dyn Driver) -> Result<Sample> {
        let Job { url, queue, messages, payload, window, .. } = job;
        let Endpoint { host, port, .. } = Endpoint::parse(url).map_err(anyhow::Error::msg)?;
        let bytes = (u64::from(*window) + 1) * u64::from(payload + 100);
        let settings = tempfile::NamedTempFile::new()?;
        let batch = bytes / 8;
        let text = format!("acks=all\nlinger.ms=0\nbuffer.memory={bytes}\nbatch.size={batch}\n");
        fs::write(&settings, text)?;
        let tool = |arguments: String| {
            self.java(&format!(
                "org.apache.kafka.tools.{arguments} --bootstrap-server {host}:{port} --topic {queue}"
            ))
        };
        let producing = |arguments: String| {
            let settings = ["--command-config".to_owned(), settings.path().display().to_string()];
            [tool(format!("{arguments} --throughput -1")), settings.into()].concat()
        };
        let (consumer, producer, rate) = match self {
            Self::KafkaPerf => (
                tool(format!("ConsumerPerformance --group {queue} --num-records {messages}")),
                producing(format!(
                    "ProducerPerformance --num-records {messages} --record-size {payload}"
                )),
                r"([\d.]+) records/sec",
            ),
            _ => (
                tool(format!(
                    "VerifiableConsumer --group-id {queue} --max-messages {messages} --verbose"
                )),
                producing(format!("VerifiableProducer --max-messages {messages} --acks -1")),
                r#""avg_throughput":([\d.]+)"#,
            ),
        };
        pair(job, driver, [&consumer, &producer], rate).await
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

/// A consumer and a producer that are two programs. The producer starts once the consumer is
/// there. The time is the producer's by its own account, and however much longer the consumer runs.
async fn pair(
    job: &Job,
    driver: &dyn Driver,
    [consumer, producer]: [&[String]; 2],
    rate: &str,
) -> Result<Sample> {
    let began = Instant::now();
    let producing = async {
        while driver.look_up(&job.queue).await?.counters.consumers == Some(0) {
            tokio::time::sleep(POLL).await;
        }
        anyhow::Ok((began.elapsed().as_secs_f64(), measure(producer).await?))
    };
    let ((consuming, _), (delay, (producing, printed))) =
        tokio::try_join!(measure(consumer), producing)?;
    let found = Regex::new(rate)?.captures_iter(&printed).last().context("it gave no rate")?;
    let (messages, rate) = (f64::from(job.messages), found[1].replace(',', "").parse::<f64>()?);
    let lag = (consuming.seconds - delay - producing.seconds).max(0.0);
    let cost = Cost {
        seconds: delay + producing.seconds + lag,
        cpu_seconds: consuming.cpu_seconds + producing.cpu_seconds,
        peak_bytes: consuming.peak_bytes + producing.peak_bytes,
    };
    Ok(Sample::new(messages / (messages / rate + lag), cost))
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
