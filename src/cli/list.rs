//! `ackcheck list`.

use std::io::{Write, stdout};

use serde::Serialize;

use super::{Exit, Failure};
use crate::{
    model::run::IncidentInfo,
    report::terminal::Lines,
    scenario::{self, Inputs, Source},
};

#[derive(clap::Args)]
pub struct Args {
    /// Print an array of objects
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Listed {
    name: String,
    description: String,
    /// The one it uses when the command line names none.
    broker: Option<String>,
    params: serde_json::Map<String, serde_json::Value>,
    symptom: Option<String>,
    fails: Option<Vec<String>>,
    fix: Option<String>,
}

pub fn execute(args: &Args) -> Result<Exit, Failure> {
    let listed = Source::shipped().map_err(Failure::usage)?.into_iter().map(|source| {
        let plan = scenario::load(&source, &Inputs::default()).map_err(Failure::usage)?;
        let incident = plan.info.incident.as_ref();
        let part = |of: fn(&IncidentInfo) -> &String| incident.map(of).cloned();
        Ok(Listed {
            name: source.name,
            symptom: part(|it| &it.symptom),
            fix: part(|it| &it.fix),
            fails: incident.map(|it| it.fails.clone()),
            description: plan.info.description,
            broker: plan.broker.value.name,
            params: plan.info.params.into_iter().map(|it| (it.name, it.value.into())).collect(),
        })
    });
    let listed = listed.collect::<Result<Vec<_>, Failure>>()?;
    let text =
        if args.json { serde_json::to_string_pretty(&listed)? + "\n" } else { text(&listed) };
    stdout().write_all(text.as_bytes())?;
    Ok(Exit::Passed)
}

fn text(listed: &[Listed]) -> String {
    let mut page = Lines::new();
    for scenario in listed {
        let broker = scenario.broker.as_ref().map(|name| format!(" (on {name})"));
        page.verbatim(&format!("{}{}", scenario.name, broker.unwrap_or_default()));
        page.push("    ", scenario.symptom.as_ref().unwrap_or(&scenario.description));
    }
    page.text
}
