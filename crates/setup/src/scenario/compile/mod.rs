//! Checks a scenario as a whole, and resolves its names into a [`Plan`].

mod chaos;
mod checks;
mod faults;
pub(super) mod gate;
mod invariants;
mod presets;
mod producer;
mod routes;
mod steps;
mod workers;

use std::path::Path;

pub use self::routes::is_route_name;
use super::{
    At, Inputs, Need, Plan, Problem,
    node::{Place, unknown},
    spec::{Broker, Incident, Scenario},
};
use crate::model::{
    identity::RouteId,
    run::{FORMAT, IncidentInfo, Param, RunInfo},
};

const DEFAULT_REDELIVERY_DELAY_MS: u64 = 1000;

pub fn compile(
    mut scenario: Scenario,
    inputs: &Inputs,
    params: Vec<Param>,
    folder: Option<&Path>,
) -> Result<Plan, Problem> {
    let name = scenario.name.trim();
    if name.is_empty() || name.chars().count() > 80 {
        return Err(scenario.name.problem("a scenario's name has 1 to 80 characters"));
    }
    let info = RunInfo {
        format: FORMAT,
        id: inputs.run_id.clone(),
        scenario: name.to_owned(),
        description: scenario.description.unwrap_or_default().trim().to_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        debug_build: cfg!(debug_assertions),
        seed: inputs.seed,
        params,
        stated_redelivery_delay_ms: (scenario.redelivery_delay)
            .map_or(DEFAULT_REDELIVERY_DELAY_MS, |delay| delay.0.as_millis() as u64),
        ..RunInfo::default()
    };
    routes::check_heartbeat(scenario.producer.heartbeat, scenario.producer.place)?;
    let mut plan = Plan {
        info,
        broker: broker(scenario.broker, folder)?,
        producer: scenario.producer.value,
        own_producer: None,
        routes: Vec::new(),
        steps: Vec::new(),
        payloads: Vec::new(),
        drains: Vec::new(),
        invariants: invariants::compile(scenario.invariants)?,
        folder: Path::new(".").join(folder.unwrap_or(Path::new(""))),
        gate: None,
        needs: Vec::new(),
        resolved: String::new(),
        secrets: <_>::default(),
    };
    workers::prepare(
        &mut scenario.routes.value,
        &inputs.workers,
        folder,
        plan.producer.command.is_some(),
    )?;
    routes::compile(&mut plan, scenario.routes)?;
    presets::expand(&mut plan)?;
    producer::compile(&mut plan, scenario.producer.place)?;
    workers::check_queue_names(&plan)?;
    steps::compile(&mut plan, &scenario.steps, &inputs.only)?;
    routes::check_picks(&plan)?;
    plan.info.incident =
        scenario.incident.map(|it| incident(it, &plan, inputs.fixed)).transpose()?;
    Ok(plan)
}

fn broker(mut broker: At<Broker>, folder: Option<&Path>) -> Result<At<Broker>, Problem> {
    let is_shipped =
        broker.name.is_some() || broker.config.is_some() || !broker.settings.is_empty();
    if broker.compose.is_some() && is_shipped {
        return Err(broker.problem(
            "`compose` replaces the shipped broker, so it takes no `name`, `config` or `settings`",
        ));
    }
    if let Some(name) = &broker.name {
        crate::broker::shipped::find(name).map_err(|why| broker.problem(why))?;
    }
    let Broker { config, compose, .. } = &mut broker.value;
    for path in config.iter_mut().chain(compose.iter_mut().map(|compose| &mut compose.file)) {
        *path = folder.unwrap_or(Path::new("")).join(&path);
        if !path.exists() {
            return Err(Problem::at(broker.place, format!("{} does not exist", path.display())));
        }
    }
    Ok(broker)
}

fn incident(incident: Incident, plan: &Plan, fixed: bool) -> Result<IncidentInfo, Problem> {
    let checks = plan.steps.iter().flatten().filter_map(|action| match action {
        super::Action::Check(check) => Some(check.name()),
        _ => None,
    });
    let invariant = plan.invariants.first().map(|_| "invariant");
    let made: Vec<&str> = checks.chain(["drain"]).chain(invariant).collect();
    if let Some(name) = incident.fails.iter().find(|name| !made.contains(&name.as_str())) {
        return Err(name.problem(unknown("check of this scenario", name, made)));
    }
    Ok(IncidentInfo {
        symptom: incident.symptom.trim().to_owned(),
        fails: incident.fails.into_iter().map(|name| name.value).collect(),
        fix: incident.fix.description.trim().to_owned(),
        fixed,
    })
}

impl Plan {
    fn need(&mut self, need: Need, place: Place) {
        self.needs.push(At { value: need, place });
    }

    fn route_named(&self, name: &str, place: Place) -> Result<RouteId, Problem> {
        let names = || self.info.routes.iter().map(|route| route.name.as_str());
        names()
            .position(|route| route == name)
            .ok_or_else(|| Problem::at(place, unknown("route", name, names())))
    }

    fn route(&self, name: &At<String>) -> Result<RouteId, Problem> {
        self.route_named(name, name.place)
    }
}
