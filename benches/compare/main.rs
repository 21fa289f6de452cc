//! Measures ackcheck beside a bare client and the brokers' own load tools.
//! `docs/performance.md` describes the method.

mod harness;
mod meter;
mod peers;
mod rounds;
mod table;

use std::path::PathBuf;

use ackcheck::{broker::shipped, host::Runtime};
use ackcheck_bare::Job;
use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo bench --bench compare --")]
struct Options {
    /// Shipped brokers
    #[arg(long, value_delimiter = ',', default_values_t = single_brokers())]
    brokers: Vec<String>,
    /// Messages in one measurement
    #[arg(long, value_delimiter = ',', default_value = "36000,360000", value_parser = positive)]
    sizes: Vec<u32>,
    /// Measurements of each client, by size; the last number serves for the remaining sizes
    #[arg(long, value_delimiter = ',', default_value = "5", value_parser = positive)]
    rounds: Vec<u32>,
    /// What to measure beside the ceiling; tap and paced run at the first size only
    #[arg(long, value_delimiter = ',', default_value = "laden,ackcheck,peer,verifier,tap,paced")]
    with: Vec<rounds::Contender>,
    /// Bytes in a body
    #[arg(long, default_value = "256", value_parser = positive)]
    payload: u32,
    /// The most unconfirmed publishes, and the most unacknowledged deliveries
    #[arg(long, default_value = "1000", value_parser = clap::value_parser!(u16).range(1..))]
    window: u16,
    /// The program to measure [default: this checkout's]
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_ackcheck"))]
    #[arg(hide_default_value = true)]
    ackcheck: String,
    /// Where the brokers run
    #[arg(long)]
    runtime: Option<Runtime>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
    #[command(subcommand)]
    part: Option<Part>,
}

/// The processes that the benchmark starts as copies of itself.
#[derive(clap::Subcommand)]
enum Part {
    #[command(hide = true)]
    Ceiling { job: String },
    #[command(hide = true)]
    Meter {
        reading: PathBuf,
        #[arg(last = true)]
        command: Vec<String>,
    },
}

fn single_brokers() -> Vec<String> {
    shipped::ALL.iter().filter(|it| !it.is_cluster()).map(|it| it.name.to_owned()).collect()
}

fn positive(text: &str) -> Result<u32, std::num::ParseIntError> {
    text.parse().map(std::num::NonZeroU32::get)
}

fn main() -> Result<()> {
    let options = Options::parse();
    match &options.part {
        Some(Part::Ceiling { job }) => ackcheck_bare::run(&serde_json::from_str(job)?),
        Some(Part::Meter { reading, command }) => meter::watch(reading, command),
        None => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(rounds::run(&options))
        }
    }
}
