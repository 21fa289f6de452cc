//! The options of `run`.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::Failure;
use crate::{
    broker::{schemes, shipped},
    cli::connection::ConnectionArgs,
    host::Runtime,
    model::{
        gate::GatePhase,
        run::{Param, ParamSource},
        shard::MAX_SHARDS,
    },
    report::SeriesKind,
    scenario::{Inputs, Overrides, Plan},
};

const SHARDS: &str = "Shards";

/// What decides a scenario's plan. `validate` takes these too.
#[derive(clap::Args)]
pub struct ScenarioArgs {
    #[arg(help = format!("A shipped broker: {} [default: {}]", shipped::names(), shipped::ALL[0].name))]
    #[arg(long, value_name = "NAME")]
    pub broker: Option<String>,
    /// A scenario parameter; beats the environment, which beats the file
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    pub set: Vec<(String, String)>,
    /// Your own worker, run by the shell with BROKER_URL, INPUT_QUEUE and OUTPUT_QUEUE set
    #[arg(long, value_name = "[ROUTE=]COMMAND")]
    pub worker: Vec<String>,
    /// Run only these phases of the gate, after `clean`
    #[arg(long, value_name = "PHASE,PHASE", value_delimiter = ',', value_parser = gate_phase())]
    pub only: Vec<GatePhase>,
    /// Apply the incident's fix
    #[arg(long)]
    pub fixed: bool,
}

#[derive(clap::Args)]
pub struct Args {
    /// A shipped name (see `ackcheck list`) or a YAML file
    #[arg(required = true, value_name = "SCENARIO")]
    pub scenarios: Vec<String>,
    #[command(flatten)]
    pub scenario: ScenarioArgs,
    /// Where a shipped broker runs [default: docker if it has the image, else local, else a pull]
    #[arg(long)]
    pub runtime: Option<Runtime>,
    /// This run's folder [default: a new one under ./ackcheck-runs]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Run it this many times, and say how many failed
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub repeat: Option<u32>,
    /// Run it once for each value of a parameter
    #[arg(long, value_name = "KEY=A,B,C", value_parser = assignment)]
    pub sweep: Option<(String, String)>,
    /// Repeats the schedule of faults, not their timing [default: a new one for each run]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Wait for Enter between steps, as AUTO=0 does
    #[arg(long)]
    pub step: bool,
    /// Leave the broker up, and the run's queues on it
    #[arg(long)]
    pub keep: bool,
    /// Print report.json instead of the steps
    #[arg(long)]
    pub json: bool,
    /// Divide the messages and rates among this many processes, each with its own queues
    #[arg(long, value_name = "N", conflicts_with = "container", help_heading = SHARDS)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_SHARDS)))]
    pub shards: Option<u32>,
    /// Where the shards run
    #[arg(long, default_value = "local", help_heading = SHARDS)]
    pub engine: EngineName,
    /// The image of the Job's pods, built from ackcheck's Dockerfile
    #[arg(long, conflicts_with = "container", help_heading = SHARDS)]
    pub image: Option<String>,
    /// Print the Job and its Secret, and create nothing
    #[arg(long, help_heading = SHARDS)]
    pub dry_run: bool,
    #[command(flatten)]
    pub connection: ConnectionArgs,
    #[arg(help = schemes(false))]
    #[arg(long, conflicts_with_all = ["broker", "runtime"])]
    pub url: Option<String>,
    /// The container that faults may pause or kill
    #[arg(long, value_name = "NAME", requires = "url")]
    pub container: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum EngineName {
    /// Processes on this machine
    Local,
    /// One Job in kubectl's current context and namespace
    Kubernetes,
}

fn gate_phase() -> impl TypedValueParser<Value = GatePhase> {
    let named = |name: String| GatePhase::ALL.iter().copied().find(|phase| phase.name() == name);
    PossibleValuesParser::new(GatePhase::ALL.iter().map(|phase| phase.name()))
        .try_map(move |name| named(name).ok_or("no such phase"))
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

impl ScenarioArgs {
    pub fn inputs(&self, seed: u64) -> Inputs {
        let given = (self.set.iter().cloned()).map(|(name, value)| Param {
            name,
            value,
            source: ParamSource::Set,
        });
        Inputs {
            overrides: Overrides { given: given.collect(), environment: true },
            fixed: self.fixed,
            workers: self.worker.clone(),
            only: self.only.clone(),
            seed,
            run_id: Plan::new_id(),
        }
    }
}

impl Args {
    pub(super) fn series(&self) -> Option<SeriesKind> {
        let sweep = self.sweep.as_ref().map(|(key, _)| SeriesKind::Sweep { key: key.clone() });
        sweep.or(self.repeat.map(|_| SeriesKind::Repeat))
    }

    pub(super) fn waits_between_steps(&self) -> Result<bool, Failure> {
        match std::env::var("AUTO").unwrap_or_default().trim() {
            "" | "1" => Ok(self.step),
            "0" => Ok(true),
            other => {
                Err(Failure::usage(format!("AUTO is 1, or 0 to wait between steps, not `{other}`")))
            }
        }
    }
}
