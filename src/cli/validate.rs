//! `ackcheck validate`.

use std::io::{Write, stdout};

use super::{Exit, Failure, run::ScenarioArgs};
use crate::{
    broker::shipped,
    model::{
        identity::Lineage,
        text::{counted, printable},
    },
    run::Choice,
    scenario::{self, Source},
};

#[derive(clap::Args)]
pub struct Args {
    /// A YAML file or a shipped name
    #[arg(required = true, value_name = "FILE")]
    files: Vec<String>,
    #[command(flatten)]
    scenario: ScenarioArgs,
}

pub fn execute(args: &Args) -> Result<Exit, Failure> {
    let mut problems = Vec::new();
    for file in &args.files {
        match validate(file, &args.scenario) {
            Ok(summary) => writeln!(stdout(), "{}: {}", printable(file), printable(&summary))?,
            Err(problem) => problems.push(problem),
        }
    }
    if problems.is_empty() {
        Ok(Exit::Passed)
    } else {
        Err(Failure::usage(problems.join("\nerror: ")))
    }
}

fn validate(file: &str, args: &ScenarioArgs) -> Result<String, String> {
    let source = Source::find(file)?;
    let mut inputs = args.inputs(0);
    let plan = scenario::load(&source, &inputs)?;
    let mut plans = vec![plan];
    if plans[0].info.incident.is_some() && !inputs.fixed {
        inputs.fixed = true;
        plans.push(scenario::load(&source, &inputs)?);
    }
    let mut on = String::new();
    for plan in
        plans.iter().rev().filter(|plan| plan.broker.compose.is_none() || args.broker.is_some())
    {
        let name =
            args.broker.as_deref().or(plan.broker.name.as_deref()).unwrap_or(shipped::ALL[0].name);
        let choice = Choice::Shipped {
            name: name.to_owned(),
            runtime: None,
            config: None,
            settings: Vec::new(),
        };
        if let Some(offer) = choice.offer().map_err(|why| format!("{file}: {why}"))? {
            plan.fits(name, offer).map_err(|problem| source.explain(&problem))?;
        }
        on = format!(" on {name}");
    }
    let info = &plans[0].info;
    let messages = Lineage::new(&info.routes, &info.batches)?.total();
    let (steps, messages) =
        (counted(info.steps.len() as u64, "step"), counted(messages.into(), "message"));
    Ok(format!("valid{on}; {steps}, {messages}"))
}
