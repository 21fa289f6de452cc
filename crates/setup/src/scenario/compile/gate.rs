//! The `gate` step: its parameters, and a numbered step for each of its phases.

use std::{iter::successors, time::Duration};

use serde::Deserialize;

use super::producer;
use crate::{
    model::{
        gate::{GateInfo, GatePhase},
        identity::RouteId,
        run::{Batch, Param, PhaseInfo},
    },
    scenario::{
        Action, At, DrainPlan, GatePlan, Pace, Plan, Problem,
        decode::decode,
        node::{Node, Place, Value},
        spec::{Count, Evidence, Gate, Rate, Repeats, Span},
    },
};

/// What a scenario with a gate has under `params`, unless it says otherwise.
pub const PARAMETERS: [(&str, &str); 6] = [
    ("GATE_MESSAGES", "100"),
    ("GATE_RATE", "100/s"),
    ("GATE_PAUSE", "3s"),
    ("GATE_SLOW", "10s"),
    ("GATE_RECOVERY", "15s"),
    ("GATE_KEYS", "8"),
];
/// The most that one phase may publish for each route besides its load. Round, so that names stay readable.
const SPARE_MESSAGES: u32 = 1000;
/// A message of each key is published, out of those.
const MOST_KEYS: u32 = 100;

/// Gives the name and the actions of each step.
pub fn compile(
    plan: &mut Plan,
    gate: &Gate,
    only: &[GatePhase],
    place: Place,
) -> Result<Vec<(String, Vec<Action>)>, Problem> {
    if plan.gate.is_some() {
        return Err(Problem::at(place, "a scenario has one `gate`"));
    }
    if let Some(clean) = gate.skip.iter().find(|phase| ***phase == GatePhase::Clean) {
        return Err(clean.problem("`clean` cannot be skipped: the other phases need its trace"));
    }
    let (gates_producer, only_producer) = producer::is_gated(plan, gate);
    let (route, then) = match plan.info.producer.filter(|_| only_producer) {
        Some(route) => producer::check_only(only).map(|()| (route, Vec::new()))?,
        None => routes(plan, gate.route.as_ref(), place)?,
    };
    let params = &plan.info.params;
    let messages = parameter::<Count<1_000_000>>(params, "GATE_MESSAGES")?.0;
    let keys = parameter::<u32>(params, "GATE_KEYS")?;
    if keys > MOST_KEYS {
        return Err(Problem::new(format!("GATE_KEYS: at most {MOST_KEYS}")));
    }
    let span = |name| parameter::<Span>(params, name).map(|span| span.0);
    let settings = GatePlan {
        route,
        messages,
        pace: Pace { burst: 1, interval_seconds: 1.0 / parameter::<Rate>(params, "GATE_RATE")?.0 },
        pause: span("GATE_PAUSE")?,
        slow: span("GATE_SLOW")?,
        recovery: span("GATE_RECOVERY")?,
        keys,
    };
    let is_chosen = |phase: &GatePhase| match only {
        [] => gate.skip.iter().all(|skipped| **skipped != *phase),
        _ => *phase == GatePhase::Clean || only.contains(phase),
    };
    let (phases, left_out): (Vec<_>, _) = GatePhase::ALL.iter().copied().partition(is_chosen);
    let info = GateInfo { route, then, left_out, only: !only.is_empty() };
    for route in info.routes() {
        let Some(worker) = &plan.routes[route].worker else { continue };
        let can_be_idempotent = matches!(*worker.evidence, Evidence::Postgres(_));
        plan.info.routes[route].forbids_repeats =
            worker.repeats.map_or(can_be_idempotent, |it| it == Repeats::Forbidden);
    }
    (plan.info.gate, plan.gate) = (Some(info), Some(settings));
    let connect =
        plan.steps.is_empty().then(|| ("The broker answers".to_owned(), vec![Action::Connect]));
    let mut steps = Vec::from_iter(connect);
    for &phase in phases.iter().filter(|_| !only_producer) {
        let batch = add(plan, settings, phase.name().to_owned());
        steps.push((phase.title().to_owned(), vec![Action::Gate { phase, batch }]));
    }
    if gates_producer {
        steps.extend(producer::gate_steps(plan, settings, &phases));
    }
    Ok(steps)
}

/// Adds a phase of this name, and gives its batch.
pub fn add(plan: &mut Plan, gate: GatePlan, name: String) -> usize {
    let routes = plan.info.gate.iter().flat_map(GateInfo::routes).count() as u32;
    let count = (gate.messages + routes * SPARE_MESSAGES - SPARE_MESSAGES / 2)
        .next_multiple_of(SPARE_MESSAGES);
    let batch = plan.info.batches.len();
    let head = successors(Some(gate.route), |&route| plan.feeder(route)).last();
    plan.info.batches.push(Batch {
        phase: plan.drains.len(),
        route: head.unwrap_or(gate.route),
        count,
        keys: if name == GatePhase::Rebalance.name() { gate.keys } else { 0 },
        on_demand: true,
    });
    plan.payloads.push(super::steps::DEFAULT_PAYLOAD_BYTES);
    plan.info.phases.push(PhaseInfo {
        name,
        bounds_lost: true,
        bounds_abandoned: true,
        forbids_dead_letters: false,
    });
    let publish_stall = gate.recovery.max(Duration::from_secs(15));
    plan.drains.push(DrainPlan { until: <_>::default(), stall: gate.recovery, publish_stall });
    batch
}

/// The first route to break, and those down its chain.
fn routes(
    plan: &Plan,
    named: Option<&At<String>>,
    place: Place,
) -> Result<(RouteId, Vec<RouteId>), Problem> {
    let named = named.map(|name| plan.route(name)).transpose()?;
    let fits = |&route: &RouteId| {
        plan.routes[route].worker.is_some() && named.is_none_or(|it| it == route)
    };
    let fitting = Vec::from_iter((0..plan.routes.len()).filter(fits));
    if fitting.is_empty() {
        let why = "`gate` is for your own worker; give its route a `worker`, or add --worker";
        return Err(Problem::at(place, why));
    }
    let chains = fitting.iter().map(|&first| {
        let below = successors(plan.fed_by(first), |&route| plan.fed_by(route));
        (first, Vec::from_iter(below.filter(fits)))
    });
    chains.into_iter().find(|(_, then)| then.len() + 1 == fitting.len()).ok_or_else(|| {
        Problem::at(
            place,
            "several routes have a `worker`; chain them with `feeds`, or choose one, as in \
             `gate: { route: NAME }`",
        )
    })
}

fn parameter<T: for<'de> Deserialize<'de>>(params: &[Param], name: &str) -> Result<T, Problem> {
    let value = params.iter().find(|param| param.name == name).map(|param| param.value.clone());
    let node = Node {
        value: value.map_or(Value::Null, Value::Text),
        place: Place::default(),
        origin: None,
    };
    decode(&node).map_err(|problem| Problem::new(format!("{name}: {}", problem.message)))
}
