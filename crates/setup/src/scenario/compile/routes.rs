//! Routes: their names, their queues, and what their workers need of the broker.

use std::time::Duration;

use crate::{
    model::{
        identity::Lineage,
        run::{Fanout, RouteInfo},
    },
    scenario::{
        At, Need, Plan, Problem,
        decode::Named,
        node::Place,
        spec::{AckWhen, Evidence, FailRule, Pick, Route, Span, Then},
    },
};

const MAX_ROUTES: usize = 1000;
const MAX_WORKERS: u32 = 2000;
/// A fault's target could not be told from a route of such a name.
const RESERVED: [&str; 3] = ["broker", "producer", "workers"];

pub fn compile(plan: &mut Plan, routes: At<Named<Route>>) -> Result<(), Problem> {
    if !(1..=MAX_ROUTES).contains(&routes.0.len()) {
        return Err(routes.problem(format!("a scenario has 1 to {MAX_ROUTES} routes")));
    }
    if routes.0.iter().map(|(_, route)| route.replicas.0).sum::<u32>() > MAX_WORKERS {
        return Err(routes.problem(format!("a scenario has at most {MAX_WORKERS} workers")));
    }
    for (index, (name, route)) in routes.0.iter().enumerate() {
        if !is_route_name(name) {
            let reserved = RESERVED.join(", ");
            return Err(name.problem(format!(
                "a route's name has 1 to 64 characters, no #, and is none of: {reserved}"
            )));
        }
        check_heartbeat(route.heartbeat, name.place)?;
        needs(plan, route)?;
        plan.info.routes.push(RouteInfo {
            name: name.value.clone(),
            queue: (route.queue.name.clone())
                .unwrap_or_else(|| queue_name(&plan.info.id, name, index)),
            fanout: None,
            replicas: route.replicas.0,
            concurrency: route.worker.is_none().then_some(route.concurrency.0),
            forbids_repeats: false,
            evidence: route
                .worker
                .as_ref()
                .is_none_or(|it| !matches!(*it.evidence, Evidence::None)),
        });
    }
    plan.routes = routes.value.0.into_iter().map(|(_, route)| route).collect();
    link_fanouts(plan)
}

pub fn is_route_name(name: &str) -> bool {
    (1..=64).contains(&name.chars().count()) && !name.contains('#') && !RESERVED.contains(&name)
}

/// Keeps to characters that every broker takes; the index keeps altered names apart.
fn queue_name(run: &str, route: &str, index: usize) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    match route.chars().all(plain) {
        true => format!("ackcheck.{run}.{route}"),
        false => format!("ackcheck.{run}.{index}.{}", route.replace(|c| !plain(c), "_")),
    }
}

pub fn check_heartbeat(heartbeat: Span, place: Place) -> Result<(), Problem> {
    let allowed = (Duration::from_secs(1)..=Duration::from_secs(3600)).contains(&heartbeat.0);
    allowed.then_some(()).ok_or_else(|| Problem::at(place, "a `heartbeat` is from 1s to 1h"))
}

fn needs(plan: &mut Plan, route: &Route) -> Result<(), Problem> {
    let ack = &route.ack;
    if ack.when == AckWhen::Auto && (ack.cumulative || ack.discard.0 > 0.0 || ack.buffer.is_some())
    {
        return Err(
            ack.problem("with `when: auto` the worker sends no acks, so nothing else applies")
        );
    }
    let gives_back = |rule: &&At<FailRule>| {
        matches!(rule.then, Then::Requeue | Then::Nack | Then::Reject | Then::Hold)
    };
    if let Some(rule) = route.fail.iter().find(gives_back).filter(|_| ack.when != AckWhen::After) {
        return Err(rule.problem("a message acked before its work cannot be kept or given back"));
    }
    let rejects = route
        .fail
        .iter()
        .filter(|rule| rule.then == Then::Reject)
        .map(|rule| (true, Need::Reject, rule.place));
    let kind =
        route.queue.kind.iter().map(|kind| (true, Need::QueueKind(kind.value.clone()), kind.place));
    let named = route.queue.settings.0.iter().map(|(name, _)| name);
    let kind = kind.chain(named.map(|it| (true, Need::QueueSetting(it.value.clone()), it.place)));
    let settings = [
        (ack.when == AckWhen::Auto, Need::AutoAck, ack.place),
        (ack.cumulative, Need::CumulativeAck, ack.place),
    ];
    let via = route.message.iter().filter_map(|message| Some(message.via.as_ref()?.place));
    let evidence = route.worker.iter().map(|worker| &worker.evidence);
    for place in via.chain(evidence.filter(|it| it.exchange().is_some()).map(|it| it.place)) {
        plan.need(Need::Exchanges, place);
    }
    for (_, need, place) in
        settings.into_iter().chain(rejects).chain(kind).filter(|(used, ..)| *used)
    {
        plan.need(need, place);
    }
    Ok(())
}

fn link_fanouts(plan: &mut Plan) -> Result<(), Problem> {
    for (index, route) in plan.routes.iter().enumerate() {
        let Some(fanout) = route.fanout() else { continue };
        let to = plan.route(&fanout.to)?;
        let onward =
            std::iter::successors(Some(to), |&route| Some(plan.info.routes[route].fanout?.to));
        let path: Vec<_> = onward.collect();
        if path.contains(&index) {
            let names: Vec<_> =
                [index].iter().chain(&path).map(|&route| &*plan.info.routes[route].name).collect();
            return Err(fanout
                .to
                .problem(format!("the routes form a cycle: {}", names.join(" → "))));
        }
        plan.info.routes[index].fanout = Some(Fanout { to, children: fanout.children.0 });
    }
    Ok(())
}

/// A rule that names a message which never comes would make a defective worker look correct.
pub fn check_picks(plan: &Plan) -> Result<(), Problem> {
    let lineage = Lineage::new(&plan.info.routes, &plan.info.batches).map_err(Problem::new)?;
    for (index, route) in plan.routes.iter().enumerate() {
        let failing = route.fail.iter().flat_map(|rule| &rule.messages);
        let slow = route.work.slow.iter().flat_map(|slow| &slow.messages);
        let stubbed = route.worker.iter().flat_map(|worker| worker.stub.picks());
        for pick in failing.chain(slow).chain(stubbed) {
            if let Pick::Named(name) = &pick.value
                && lineage.find(name).map(|id| lineage.route(id)) != Some(index)
            {
                let expected = "expected `all`, `every 10`, or a name such as w7 or w7/c3";
                return Err(
                    pick.problem(format!("no message `{name}` reaches this route; {expected}"))
                );
            }
        }
    }
    Ok(())
}
