//! The user's own producer: what `producer` must satisfy, its batches, and its phases of the gate.

use super::{gate, workers};
use crate::{
    model::{
        gate::{GatePhase, PRODUCER},
        identity::RouteId,
    },
    scenario::{
        Action, At, GatePlan, Pace, Plan, Problem, ProducerPlan,
        node::Place,
        spec::{Evidence, Gate, Producer, Publish, QueueMaker, Worker},
        template::{self, IDENTITIES, PORT},
    },
};

/// A batch has room for one replacement of each message, and for this many more.
const SPARE_MESSAGES: u32 = 1000;

/// The phases that apply to a producer, and what each step is called.
const PHASES: [(GatePhase, &str); 7] = [
    (GatePhase::Clean, "With no faults, every promise of the producer is kept"),
    (GatePhase::Sigterm, "SIGTERM at every point of the producer"),
    (GatePhase::Sigkill, "SIGKILL at every point of the producer"),
    (GatePhase::Reset, "A reset at every point of the producer"),
    (GatePhase::HandlerError, "Each step of the producer fails once"),
    (GatePhase::BrokerPause, "The broker freezes under the producer"),
    (GatePhase::BrokerRestart, "The broker restarts under the producer"),
];

/// `place` is that of the `producer` key.
pub fn compile(plan: &mut Plan, place: Place) -> Result<(), Problem> {
    let (spec, usual) = (&plan.producer, Producer::default());
    let first_given = |settings: &[(&'static str, bool)]| {
        settings.iter().find(|(_, given)| *given).map(|(name, _)| *name)
    };
    let Some(command) = spec.command.clone().filter(|it| !it.trim().is_empty()) else {
        let given = first_given(&[
            ("command", spec.command.is_some()),
            ("submit", spec.submit.is_some()),
            ("route", spec.route.is_some()),
            ("folder", spec.folder.is_some()),
            ("env", !spec.env.0.is_empty()),
            ("dependencies", !spec.dependencies.0.is_empty()),
            ("declare", spec.declare != usual.declare),
            ("restart", spec.restart != usual.restart),
            ("grace", spec.grace.0 != usual.grace.0),
            ("ready_within", spec.ready_within.0 != usual.ready_within.0),
        ]);
        let why = |it| format!("`{it}` is for your own producer; give the `command` that runs it");
        return given.map_or(Ok(()), |it| Err(Problem::at(place, why(it))));
    };
    if let Some(setting) = first_given(&[
        ("confirm", !spec.confirm),
        ("persistent", !spec.persistent),
        ("confirm_timeout", spec.confirm_timeout.is_some()),
    ]) {
        let why = format!("`{setting}` scripts ackcheck's producer, and yours has its own");
        return Err(Problem::at(place, why));
    }
    let submit = spec.submit.clone().ok_or_else(|| {
        let example = r#"submit: { post: "http://127.0.0.1:{{PORT}}/orders" }"#;
        Problem::at(place, format!("say how your producer is given a message, as in `{example}`"))
    })?;
    check_url(&submit.post)?;
    if submit.timeout.0.is_zero() {
        return Err(submit.problem("no answer comes within a `timeout` of 0s"));
    }
    let route = route(plan, place)?;
    check_identified(plan, route, &submit.post)?;
    let program = Worker {
        command: Some(command),
        folder: Some(plan.folder.join(spec.folder.clone().unwrap_or_default())),
        env: spec.env.clone(),
        dependencies: spec.dependencies.clone(),
        evidence: At { value: Evidence::None, place },
        restart: spec.restart,
        grace: spec.grace,
        ready_within: spec.ready_within,
        ..Worker::default()
    };
    workers::check_program(&At { value: program.clone(), place }, &[PORT])?;
    let declares = spec.declare == QueueMaker::Producer;
    plan.own_producer = Some(ProducerPlan { route, program, submit: submit.value, declares });
    plan.info.producer = Some(route);
    Ok(())
}

fn check_url(post: &At<String>) -> Result<(), Problem> {
    workers::check_placeholders(post, &[&IDENTITIES[..], &[PORT]].concat())?;
    match url::Url::parse(&template::fill(post, |_| "1".to_owned())) {
        Ok(url) if url.scheme() == "http" => Ok(()),
        _ => Err(post.problem("expected a URL such as http://127.0.0.1:{{PORT}}/orders")),
    }
}

fn route(plan: &Plan, place: Place) -> Result<RouteId, Problem> {
    if let Some(name) = &plan.producer.route {
        return plan.route(name);
    }
    let routes = &plan.info.routes;
    let is_fed = |route| routes.iter().any(|it| it.fanout.is_some_and(|it| it.to == route));
    match Vec::from_iter((0..routes.len()).filter(|&route| !is_fed(route)))[..] {
        [route] => Ok(route),
        _ => Err(Problem::at(place, "say which `route` your producer publishes to")),
    }
}

/// The id is all that ties a publish to its submission.
fn check_identified(plan: &Plan, route: RouteId, post: &At<String>) -> Result<(), Problem> {
    let Some(message) = &plan.routes[route].message else { return Ok(()) };
    let Some(body) = &message.body else { return Ok(()) };
    let texts = message.headers.0.iter().map(|(_, value)| value).chain([body, post]);
    match texts.flat_map(|text| template::names(text)).any(|it| IDENTITIES.contains(&it)) {
        true => Ok(()),
        false => Err(message.problem(
            "your producer must pass an id on, so put {{id}}, {{uuid}} or {{number}} in this message",
        )),
    }
}

/// Turns the plan's last batch into one that is submitted.
pub fn submit(
    plan: &mut Plan,
    publish: &Publish,
    pace: Option<Pace>,
    place: Place,
) -> Result<Action, Problem> {
    if publish.keys.is_some() {
        let why = "`keys` needs an order of publishing, which your producer decides";
        return Err(Problem::at(place, why));
    }
    let (batch, count) = (plan.info.batches.len() - 1, publish.count.0);
    let room = &mut plan.info.batches[batch];
    (room.count, room.on_demand) = ((count * 2 + SPARE_MESSAGES).next_multiple_of(1000), true);
    Ok(Action::Submit { batch, count, pace })
}

/// Whether the gate is to try the producer, and whether it is to try nothing else.
pub fn is_gated(plan: &Plan, gate: &Gate) -> (bool, bool) {
    let has_producer = plan.own_producer.is_some();
    match gate.route.as_ref().map(|name| name.as_str()) {
        Some(PRODUCER) => (has_producer, has_producer),
        Some(_) => (false, false),
        None => (has_producer, has_producer && plan.routes.iter().all(|it| it.worker.is_none())),
    }
}

/// Refuses `--only` with a phase that would not be run.
pub fn check_only(only: &[GatePhase]) -> Result<(), Problem> {
    let phases = PHASES.map(|(phase, _)| phase);
    only.iter().find(|it| !phases.contains(it)).map_or(Ok(()), |phase| {
        let (name, names) = (phase.name(), phases.map(GatePhase::name).join(", "));
        Err(Problem::new(format!("--only: `{name}` is for a worker; a producer has {names}")))
    })
}

/// The name and the actions of a step for each of the `chosen` phases that a producer has.
pub fn gate_steps(
    plan: &mut Plan,
    settings: GatePlan,
    chosen: &[GatePhase],
) -> Vec<(String, Vec<Action>)> {
    let Some(route) = plan.info.producer else { return Vec::new() };
    let own = PHASES.into_iter().filter(|(phase, _)| chosen.contains(phase));
    let steps = own.map(|(phase, title)| {
        let name = format!("{PRODUCER}-{}", phase.name());
        let batch = gate::add(plan, GatePlan { route, ..settings }, name);
        (title.to_owned(), vec![Action::ProducerGate { phase, batch }])
    });
    steps.collect()
}
