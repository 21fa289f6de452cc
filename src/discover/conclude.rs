//! Puts what a trial showed into the outline, and tells the user.

use std::time::Duration;

use anyhow::Result;

use super::{
    Outcome, evidence,
    outline::{Evidence, Outline, RouteOutline},
    seen::{Effect, Seen},
    topology,
    trial::{Member, Trial},
};
use crate::{
    broker::{Settlement, ask},
    host::Progress,
    model::{
        forward::{describe, exchange_address},
        policy::DeadLetter,
    },
    scenario::spec::Worker,
};

/// A start under the gate may be this many times slower than the one that was watched.
const START_UP_MARGIN: u32 = 3;

pub async fn topology(
    trial: &Trial<'_>,
    outline: &mut Outline,
    progress: Progress<'_>,
) -> Result<()> {
    for (member, route) in trial.members.iter().zip(&mut outline.routes) {
        let seen = member.seen();
        let inputs = topology::inputs(&seen);
        let is_chosen = |name: &&&str| {
            ***name == *member.input || trial.request.queues.iter().any(|it| it == **name)
        };
        let input = *inputs.iter().find(is_chosen).unwrap_or(&inputs[0]);
        let policy = ask("read the policy", trial.handle.driver.policy(input)).await?;
        let rejected_to = match &policy.dead_letter {
            Some(DeadLetter::Kept(queue)) => queue.as_deref(),
            _ => None,
        };
        route.queue = (*input != *member.input).then(|| input.to_owned());
        // A name that is made from INPUT_QUEUE differs in each run.
        let is_fixed = |name: &str| !name.contains(&*member.input);
        route.dead_letters = topology::dead_letters(&seen, rejected_to).filter(|it| is_fixed(it));
        route.declares = seen.queue(input).is_some() && !trial.made.contains(&input.into());
        let variables = seen.ways_in.iter().flatten();
        route.env.extend(variables.map(|name| (name.clone(), "{{BROKER_URL}}".to_owned())));
        let allowance = member.start_up * START_UP_MARGIN;
        route.ready_within_s = (allowance > Worker::default().ready_within.0)
            .then(|| (allowance + Duration::from_secs(10)).as_secs() / 10 * 10);
        // The others are fed by the worker before them.
        if std::ptr::eq(member, &trial.members[0]) {
            route.via = topology::via(&seen, input)
                .filter(|it| is_fixed(&it.exchange) && is_fixed(&it.key));
        }
        let others = Vec::from_iter(inputs.iter().copied().filter(|it| *it != input)).join(", ");
        let name = route.queue.as_deref().unwrap_or("INPUT_QUEUE");
        progress(&match others.is_empty() {
            true => format!("{} reads {name}", member.name()),
            false => format!("{} reads {name}, and also {others} (--queue chooses)", member.name()),
        });
    }
    Ok(())
}

pub async fn evidence(
    trial: &Trial<'_>,
    outline: &mut Outline,
    progress: Progress<'_>,
) -> Result<Outcome> {
    let (last, has_sample) = (trial.members.len() - 1, outline.routes[0].body.is_some());
    for (index, (member, route)) in trial.members.iter().zip(&mut outline.routes).enumerate() {
        let (has_exited, seen) = (member.watched().exit().await?.is_some(), member.seen());
        progress(&format!("the sample at {}: {}", member.name(), trace(&seen)));
        let (work, is_retried) = without_retries(trial, &seen, route).await?;
        let fault = match seen.settlement {
            _ if has_exited => Some("exited on the sample"),
            _ if seen.received_on.is_none() => Some("never got the sample"),
            Some(Settlement::Nack | Settlement::Reject) => Some("rejected the sample"),
            _ if is_retried => Some("put the sample aside, as it would one that had failed"),
            _ if index < last => None,
            settlement => {
                route.evidence = choose(trial, member, &work, progress).await;
                match (&route.evidence, settlement) {
                    (Some(_), _) => None,
                    (None, None) => Some("did not settle the sample, and no work showed"),
                    (None, Some(_)) => Some("acked the sample, but no work showed"),
                }
            }
        };
        let Some(fault) = fault else { continue };
        let remedy = match seen.received_on {
            None if index > 0 => "Give the workers in the order of the chain.",
            _ if !has_sample => {
                "It was sent JSON with an `id`. Give one of its own messages with --message FILE, or a task \
                 with --celery or --dramatiq."
            }
            _ => {
                "Check the sample, and that its id reaches a publish, a row at DATABASE_URL, a line of the \
                 log, or a call to the stub (--env 'NAME={{STUB_URL}}')."
            }
        };
        let said = seen.complaint.map(|words| format!(" The broker said: {words}."));
        let (name, log) = (member.name(), member.watched().last_words());
        return Ok(Outcome::Incomplete(format!(
            "{name} {fault}.{} {remedy}\n{log}",
            said.unwrap_or_default()
        )));
    }
    let is_fleeting = |it: &&Member| it.seen().lasting_subscriptions().next().is_none();
    Ok(trial.members.iter().find(is_fleeting).map_or(Outcome::Complete, |member| {
        Outcome::Incomplete(format!(
            "{} reads only exclusive or auto-delete queues, which lose their messages whenever it \
             stops. Give it a durable queue with a name.",
            member.name()
        ))
    }))
}

async fn choose(
    trial: &Trial<'_>,
    member: &Member,
    work: &[Effect],
    progress: Progress<'_>,
) -> Option<Evidence> {
    let ids = &trial.shared.ids;
    let spellings = [ids.id(0), ids.uuid(0), ids.number(0)].join("|");
    let rows = evidence::rows(work, member.spec(), &spellings).await;
    let rows = rows.inspect_err(|why| progress(&format!("cannot read its database: {why:#}")));
    if work.iter().any(|it| matches!(it, Effect::Write(_))) {
        progress("what the sample wrote stays in the database");
    }
    let chosen = evidence::choose(work, rows.ok().flatten(), &member.output);
    if let Some(Evidence::Log(_)) = chosen {
        progress("only its log showed the work, so check that this line comes after it");
    }
    chosen
}

/// Its effects but the publishes to its own queues, and whether there were any of those.
async fn without_retries(
    trial: &Trial<'_>,
    seen: &Seen,
    route: &RouteOutline,
) -> Result<(Vec<Effect>, bool)> {
    let is_own = |queue: &String| {
        seen.subscriptions.contains(queue)
            || route.dead_letters.as_ref() == Some(queue)
            || topology::is_delay_queue(seen, queue)
    };
    let mut work = Vec::new();
    for effect in &seen.effects {
        let queues = match (effect, trial.handle.driver.exchanges()) {
            (Effect::Publish { exchange: Some(exchange), key }, Some(exchanges)) => {
                let to = exchange_address(exchange, key);
                let onward = async { Ok(exchanges.onward(&to).await) };
                ask("follow the bindings", onward).await?.unwrap_or_default()
            }
            (Effect::Publish { key, .. }, _) => vec![key.clone()],
            _ => Vec::new(),
        };
        work.extend((!queues.iter().any(is_own)).then(|| effect.clone()));
    }
    let is_retried = work.len() < seen.effects.len();
    Ok((work, is_retried))
}

fn trace(seen: &Seen) -> String {
    let effects = seen.effects.iter().filter_map(|effect| match effect {
        Effect::Publish { exchange: Some(exchange), key } => {
            Some(format!("publish to {}", describe(&exchange_address(exchange, key))))
        }
        Effect::Publish { key, .. } => Some(format!("publish to {key}")),
        Effect::Call(call) => Some(format!("http {call}")),
        Effect::Write(table) => Some(format!("write to {table}")),
        Effect::Line(_) => None,
    });
    let settled = seen.settlement.map(|how| format!("{how:?}").to_lowercase());
    let first = if seen.received_on.is_some() { "delivered" } else { "not delivered" };
    Vec::from_iter([first.to_owned()].into_iter().chain(effects).chain(settled)).join(", ")
}
