//! The user's own workers: `--worker`, and what a route's `worker` and `message` must satisfy.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use crate::{
    model::envelope::STAMP_HEADER,
    scenario::{
        At, Plan, Problem,
        address::Address,
        decode::Named,
        node::unknown,
        spec::{Adapter, Count, Evidence, FanoutSpec, Message, Output, Postgres, Route, Worker},
        template::{self, IDENTITIES, VARIABLES},
    },
};

/// Resolves each worker's paths, and then lays `--worker [ROUTE=]COMMAND` over the routes.
pub fn prepare(
    routes: &mut Named<Route>,
    commands: &[String],
    folder: Option<&Path>,
    has_producer: bool,
) -> Result<(), Problem> {
    let folder = Path::new(".").join(folder.unwrap_or(Path::new("")));
    for (_, route) in &mut routes.0 {
        refuse_synthetic_settings(route)?;
        chain(route)?;
        let Some(At { value: worker, .. }) = &mut route.worker else { continue };
        worker.folder = Some(folder.join(worker.folder.take().unwrap_or_default()));
        worker.compose.iter_mut().for_each(|service| service.file = folder.join(&service.file));
        let pair = worker.tls.iter_mut().flat_map(|tls| [&mut tls.certificate, &mut tls.key]);
        pair.flatten().for_each(|path| *path = folder.join(&path));
    }
    let mut replaced = Vec::new();
    for text in commands {
        let (index, command) =
            aim(routes, text).map_err(|why| Problem::new(format!("--worker: {why}")))?;
        let (name, route) = &mut routes.0[index];
        if replaced.contains(&index) {
            return Err(Problem::new(format!("--worker is given twice for route {}", **name)));
        }
        replaced.push(index);
        let Route { adapter, queue, feeds, message, replicas, heartbeat, worker, .. } =
            std::mem::take(route);
        let mut worker = worker.unwrap_or_default();
        worker.value =
            Worker { command: Some(command.into()), compose: None, folder: None, ..worker.value };
        let worker = Some(worker);
        *route = Route {
            adapter,
            queue,
            feeds,
            message,
            replicas,
            heartbeat,
            worker,
            ..Route::default()
        };
    }
    routes.0.iter().try_for_each(|(_, route)| check(route, has_producer))
}

/// To feed a route is to fan out to it with one child.
fn chain(route: &mut Route) -> Result<(), Problem> {
    let Some(to) = route.feeds.clone() else { return Ok(()) };
    if route.fanout().is_some() {
        return Err(to.problem("give `feeds` or a fan-out `adapter`, not both"));
    }
    let fanout = FanoutSpec { to, children: Count(1), emit: <_>::default() };
    route.adapter = Adapter::SyntheticFanout(fanout);
    Ok(())
}

/// With no route named, it is the one that has a `worker`, or else the one sink.
fn aim<'a>(Named(routes): &Named<Route>, text: &'a str) -> Result<(usize, &'a str), String> {
    let names = || routes.iter().map(|(name, _)| name.as_str());
    let only = |fits: fn(&Route) -> bool| {
        let mut fitting = (0..routes.len()).filter(|&index| fits(&routes[index].1));
        fitting.next().filter(|_| fitting.next().is_none())
    };
    // A command may begin with a variable, such as DEBUG=1.
    let is_name = |word: &str| word.chars().all(|c| c.is_lowercase() || "-_0123456789".contains(c));
    let (index, command) = match text.split_once('=') {
        Some((name, command)) if is_name(name) || names().any(|route| route == name) => {
            let index = names().position(|route| route == name);
            (index.ok_or_else(|| unknown("route", name, names()))?, command)
        }
        _ => {
            let index = only(|route| route.worker.is_some())
                .or_else(|| only(|route| route.fanout().is_none()));
            let names = names().collect::<Vec<_>>().join(", ");
            (index.ok_or_else(|| format!("write ROUTE=COMMAND, with one of: {names}"))?, text)
        }
    };
    if command.trim().is_empty() {
        Err("the command is empty".into())
    } else {
        Ok((index, command))
    }
}

fn refuse_synthetic_settings(route: &Route) -> Result<(), Problem> {
    let Some(worker) = &route.worker else { return Ok(()) };
    let usual = Route::default();
    let settings = [
        ("concurrency", route.concurrency != usual.concurrency),
        ("window", route.window != usual.window),
        ("work", route.work.place != usual.work.place),
        ("ack", route.ack.place != usual.ack.place),
        ("fail", !route.fail.is_empty()),
        ("recover", route.recover != usual.recover),
        ("dedupe", route.dedupe),
        ("ordered", route.ordered),
        ("breaker", route.breaker.is_some()),
    ];
    settings.iter().find(|(_, given)| *given).map_or(Ok(()), |(setting, _)| {
        Err(worker
            .problem(format!("`{setting}` scripts a synthetic worker, and yours has its own")))
    })
}

fn check(route: &Route, has_producer: bool) -> Result<(), Problem> {
    route.message.iter().try_for_each(|message| check_message(message, route, has_producer))?;
    let Some(worker) = &route.worker else { return Ok(()) };
    check_program(worker, &[])?;
    let status = worker.stub.fail.iter().filter_map(|fail| fail.status);
    if let Some(status) = status.into_iter().find(|status| !(400..600).contains(&status.value)) {
        return Err(status.problem("expected an HTTP status from 400 to 599"));
    }
    check_evidence(&worker.evidence, route).map_err(|why| worker.evidence.problem(why))
}

/// `placeholders` are those that its `env` may hold besides the usual variables.
pub fn check_program(worker: &At<Worker>, placeholders: &[&str]) -> Result<(), Problem> {
    if worker.command.is_some() && worker.compose.is_some() {
        return Err(worker.problem("give `command` or `compose`, not both"));
    }
    if worker.tls.as_ref().is_some_and(|tls| tls.certificate.is_some() != tls.key.is_some()) {
        return Err(worker.problem("give `tls` both `certificate` and `key`, or neither"));
    }
    let compose_file = worker.compose.as_ref().and_then(|service| service.missing_file());
    let pair = worker.tls.iter().flat_map(|tls| [&tls.certificate, &tls.key]).flatten();
    if let Some(path) =
        worker.folder.iter().chain(&compose_file).chain(pair).find(|path| !path.exists())
    {
        return Err(worker.problem(format!("{} does not exist", path.display())));
    }
    for (name, value) in &worker.env.0 {
        if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
            return Err(name.problem("a variable needs a name without =, and cannot hold a NUL"));
        }
        check_placeholders(value, &[&VARIABLES[..], placeholders].concat())?;
    }
    check_dependencies(worker)
}

fn check_dependencies(worker: &Worker) -> Result<(), Problem> {
    for (name, address) in &worker.dependencies.0 {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(name.problem("a dependency is named by its variable, which cannot hold ="));
        }
        let own = worker.env.0.iter().map(|(name, _)| name.as_str());
        if own.chain(VARIABLES).any(|taken| taken == name.as_str()) {
            return Err(name.problem(format!("{} is already set, by `env` or by ackcheck", **name)));
        }
        if Address::parse(address).is_none() {
            return Err(address.problem(
                "expected host:port, or a URL with both, such as redis://127.0.0.1:6379/0",
            ));
        }
    }
    Ok(())
}

fn check_evidence(evidence: &Evidence, route: &Route) -> Result<(), String> {
    match evidence {
        Evidence::Output(Output { queue, exchange, .. })
            if (queue.is_some() || exchange.is_some()) && route.fanout().is_some() =>
        {
            Err("a fan-out's output is the queue of the route that gets its children".into())
        }
        Evidence::Output(Output { queue: Some(_), exchange: Some(_), .. }) => {
            Err("give `queue` or `exchange`, not both".into())
        }
        Evidence::Output(Output { exchange, key: Some(_), .. }) if exchange.is_none() => {
            Err("a `key` needs an `exchange`".into())
        }
        Evidence::Output(Output { exchange: Some(name), .. }) if name.is_empty() => {
            Err("nothing can be bound to the default exchange; name the `queue` instead".into())
        }
        Evidence::Output(Output { matching: Some(_), .. }) if route.fanout().is_some() => {
            Err("a fan-out's results are its children, which take no `matching`".into())
        }
        Evidence::Log(pattern) | Evidence::Output(Output { matching: Some(pattern), .. }) => {
            template::log_pattern(pattern).map(drop).map_err(|why| {
                format!("this is not a regular expression: {}", why.to_string().replace('\n', " "))
            })
        }
        Evidence::Postgres(Postgres { url: Some(url), .. }) => {
            match url.parse::<tokio_postgres::Config>() {
                Ok(config) if config.get_password().is_none() => Ok(()),
                Ok(_) => {
                    Err("the scenario is saved with the run; put the password in PGPASSWORD".into())
                }
                Err(_) => Err("expected a `url` such as postgres://user@localhost/database".into()),
            }
        }
        _ => Ok(()),
    }
}

pub fn check_message(
    message: &At<Message>,
    route: &Route,
    has_producer: bool,
) -> Result<(), Problem> {
    let in_headers = [&IDENTITIES[..], &["key", "children"]].concat();
    for (name, value) in &message.headers.0 {
        if name.starts_with(STAMP_HEADER) {
            return Err(name.problem(format!("headers that begin with `{STAMP_HEADER}` are taken")));
        }
        check_placeholders(value, &in_headers)?;
    }
    if let Some(via) = &message.via {
        if via.exchange.is_empty() {
            return Err(via.problem("leave `via` out to publish straight to the queue"));
        }
        if route.worker.is_none() && route.queue.name.is_none() && !has_producer {
            return Err(
                via.problem("`via` needs a `worker` that binds the queue, or a `queue.name`")
            );
        }
    }
    let Some(body) = &message.body else { return Ok(()) };
    check_placeholders(body, &[&in_headers[..], &["pad"]].concat())?;
    let texts = message.headers.0.iter().map(|(_, value)| value).chain([body]);
    let identified =
        texts.flat_map(|text| template::names(text)).any(|it| IDENTITIES.contains(&it));
    match route.worker.as_ref().map(|worker| &*worker.evidence) {
        None | Some(Evidence::None) => Ok(()),
        Some(_) if identified => Ok(()),
        Some(_) => Err(message.problem(
            "evidence must name its message, so put {{id}}, {{uuid}} or {{number}} in this one",
        )),
    }
}

pub fn check_placeholders(text: &At<String>, valid: &[&str]) -> Result<(), Problem> {
    template::names(text).find(|name| !valid.contains(name)).map_or(Ok(()), |name| {
        Err(text.problem(unknown("placeholder", name, valid.iter().copied())))
    })
}

/// Two uses of one queue would take each other's messages.
pub fn check_queue_names(plan: &Plan) -> Result<(), Problem> {
    let mut seen = BTreeSet::new();
    let dead_letters = BTreeSet::from_iter(
        plan.routes.iter().filter_map(|route| route.queue.dead_letters.as_deref().map(Arc::from)),
    );
    for name in plan.queues().map(|queue| queue.name).chain(dead_letters) {
        if name.is_empty() || name.len() > MAX_QUEUE_NAME_BYTES {
            return Err(Problem::new(format!(
                "a queue's name has 1 to {MAX_QUEUE_NAME_BYTES} bytes"
            )));
        }
        if !seen.insert(name.clone()) {
            return Err(Problem::new(format!("the queue {name} is named twice")));
        }
    }
    Ok(())
}

/// Leaves room for a dead-letter queue's suffix within AMQP's 255.
const MAX_QUEUE_NAME_BYTES: usize = 250;
