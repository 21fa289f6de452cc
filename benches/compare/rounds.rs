//! Takes turns on one warm broker.

use std::{collections::BTreeMap, env, path::Path, sync::Arc};

use ackcheck::{
    broker::{Driver, Endpoint, QueueSpec, driver_for, shipped},
    host::{self, Home, Request},
};
use anyhow::{Context, Result, bail, ensure};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    Job, Options,
    harness::{self, Judging, Pacing, Variant},
    meter::{Cost, measure},
    peers::Peer,
    table,
};

const MOST_WARM_UP_MESSAGES: u32 = 36_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Contender {
    #[value(skip)]
    Ceiling,
    /// The bare client, with a run's headers and ack receipts
    Laden,
    /// With full verification; its history is then judged again
    Ackcheck,
    /// The broker's own load tool, where it has one
    Peer,
    /// The broker's own tool that accounts for each message, where it has one
    Verifier,
    /// ackcheck through an idle tap
    Tap,
    /// ackcheck at a fixed rate of half the ceiling
    Paced,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub per_second: f64,
    pub cost: Cost,
    pub judging: Option<Judging>,
    pub pacing: Option<Pacing>,
}

impl Sample {
    pub fn new(per_second: f64, cost: Cost) -> Self {
        Self { per_second, cost, judging: None, pacing: None }
    }
}

pub type Peers = BTreeMap<Contender, Peer>;
pub type Samples = BTreeMap<Contender, Vec<Sample>>;

/// All rounds of one size on one broker.
pub struct Race {
    pub broker: String,
    pub messages: u32,
    pub peers: Peers,
    pub samples: Samples,
}

struct Track<'a> {
    options: &'a Options,
    broker: &'a str,
    endpoint: &'a Endpoint,
    driver: Arc<dyn Driver>,
    peers: Peers,
}

/// Prints whatever was measured, even if a broker fails or the user interrupts.
pub async fn run(options: &Options) -> Result<()> {
    let brokers = options.brokers.iter().map(|name| shipped::find(name));
    let brokers = brokers.collect::<Result<Vec<_>, _>>().map_err(anyhow::Error::msg)?;
    // Its own, so that no broker of the user's is restarted or filled.
    let home = Home::at(Path::new(env!("CARGO_TARGET_TMPDIR")).join("bench-home"))?;
    host::recover(&home, &progress).await?;
    let mut interrupts = signal(SignalKind::interrupt())?;
    let (mut races, mut failed) = (Vec::new(), Vec::new());
    for broker in brokers {
        let outcome = tokio::select! {
            biased;
            _ = interrupts.recv() => None,
            outcome = visit(options, &home, broker.name, &mut races) => Some(outcome),
        };
        let stopped = host::down(&home, broker, None, true, &progress).await;
        let interrupted = outcome.is_none();
        if let Err(why) = outcome.context("interrupted").flatten().and(stopped.map(drop)) {
            progress(&format!("{}: {why:#}", broker.name));
            failed.push(broker.name);
        }
        if interrupted {
            break;
        }
    }
    if cfg!(debug_assertions) {
        println!(
            "This is a debug build: the figures mean nothing.
"
        );
    }
    let Options { payload, window, .. } = options;
    print!(
        "Medians, with {payload}-byte bodies and windows of {window}.

{}",
        table::draw(&races)
    );
    ensure!(failed.is_empty(), "not everything was measured on {}", failed.join(", "));
    Ok(())
}

fn progress(line: &str) {
    eprintln!("{line}");
}

async fn visit(options: &Options, home: &Home, broker: &str, races: &mut Vec<Race>) -> Result<()> {
    let mut peers = Peers::from_iter(Peer::of(broker).iter().copied());
    peers.retain(|contender, _| options.with.contains(contender));
    peers.values().try_for_each(|peer| peer.prepare())?;
    let request = Request {
        broker: broker.to_owned(),
        runtime: options.runtime,
        exclusive: true,
        ..Request::default()
    };
    let lease = host::acquire(home, request, &progress).await?;
    let endpoint = &lease.endpoint;
    let track = Track { options, broker, endpoint, driver: driver_for(endpoint)?, peers };
    let outcome = track.race(&format!("{broker} ({})", lease.runtime), races).await;
    lease.release(false).await?;
    outcome
}

impl Track<'_> {
    async fn race(&self, title: &str, races: &mut Vec<Race>) -> Result<()> {
        let Options { sizes, rounds, with, .. } = self.options;
        let mut field = [&[Contender::Ceiling], &with[..]].concat();
        field.retain(|it| {
            !matches!(it, Contender::Peer | Contender::Verifier) || self.peers.contains_key(it)
        });
        let mut plain = field.clone();
        plain.retain(|contender| !matches!(contender, Contender::Tap | Contender::Paced));
        progress(&format!("{title}: warming up"));
        self.round(&plain, sizes[0].min(MOST_WARM_UP_MESSAGES), 0, &mut Samples::new()).await?;
        for (index, &messages) in sizes.iter().enumerate() {
            let rounds = rounds[index.min(rounds.len() - 1)];
            let field = if index == 0 { &field } else { &plain };
            let mut samples = Samples::new();
            for round in 0..rounds {
                progress(&format!("{title}: {messages} messages, round {} of {rounds}", round + 1));
                self.round(field, messages, round as usize, &mut samples).await?;
            }
            races.push(Race {
                broker: title.to_owned(),
                messages,
                peers: self.peers.clone(),
                samples,
            });
        }
        Ok(())
    }

    /// The order turns with each round, so that nobody always follows the same neighbour.
    async fn round(
        &self,
        field: &[Contender],
        messages: u32,
        turn: usize,
        samples: &mut Samples,
    ) -> Result<()> {
        for &contender in field.iter().cycle().skip(turn).take(field.len()) {
            let sample = self.sample(contender, &self.job(contender, messages), samples).await;
            let sample = sample.with_context(|| format!("{contender:?} failed"))?;
            let Sample { per_second, cost: Cost { seconds, cpu_seconds, .. }, .. } = sample;
            progress(&format!(
                "  {contender:?}: {per_second:.0}/s, {seconds:.2} s, {cpu_seconds:.2} s of CPU"
            ));
            samples.entry(contender).or_default().push(sample);
        }
        Ok(())
    }

    fn job(&self, contender: Contender, messages: u32) -> Job {
        Job {
            broker: self.broker.to_owned(),
            url: self.endpoint.url_with_password(),
            admin_url: self.endpoint.admin_url.as_ref().map(ToString::to_string),
            queue: format!("ackcheck.bench.{:x}", fastrand::u64(..)),
            messages,
            payload: self.options.payload,
            window: self.options.window,
            laden: contender == Contender::Laden,
        }
    }

    async fn sample(&self, contender: Contender, job: &Job, so_far: &Samples) -> Result<Sample> {
        let ackcheck = &self.options.ackcheck;
        match (contender, self.peers.get(&contender)) {
            (Contender::Ceiling | Contender::Laden, _) => {
                self.on_own_queue(contender, job, ceiling(job)).await
            }
            (Contender::Peer | Contender::Verifier, Some(peer)) => {
                self.on_own_queue(contender, job, peer.run(job, &*self.driver)).await
            }
            (Contender::Peer | Contender::Verifier, None) => bail!("{} has none", self.broker),
            (Contender::Ackcheck, _) => harness::run(ackcheck, job, Variant::Plain).await,
            (Contender::Tap, _) => harness::run(ackcheck, job, Variant::Tapped).await,
            (Contender::Paced, _) => {
                let ceiling = table::median(&so_far[&Contender::Ceiling], |it| it.per_second);
                harness::run(
                    ackcheck,
                    job,
                    Variant::Paced { per_second: (ceiling / 2.0).ceil() as u64 },
                )
                .await
            }
        }
    }

    /// The queue is made as a run's own are, so it is as durable.
    async fn on_own_queue(
        &self,
        contender: Contender,
        job: &Job,
        client: impl Future<Output = Result<Sample>>,
    ) -> Result<Sample> {
        let name: Arc<str> = job.queue.as_str().into();
        self.driver.declare(&[QueueSpec::named(name.clone())]).await?;
        let sample = client.await?;
        let left = self.driver.counters(&name).await?.ready.unwrap_or(0);
        if left > 0 {
            eprintln!("warning: {contender:?} left {left} messages unacknowledged");
        }
        self.driver.delete(&[name]).await?;
        Ok(sample)
    }
}

async fn ceiling(job: &Job) -> Result<Sample> {
    let itself = env::current_exe()?.display().to_string();
    let (cost, seconds) = measure(&[itself, "ceiling".into(), serde_json::to_string(job)?]).await?;
    Ok(Sample::new(f64::from(job.messages) / seconds.trim().parse::<f64>()?, cost))
}
