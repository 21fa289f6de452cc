//! A `fault` step to the faults it lands.

use std::time::Duration;

use crate::{
    model::{
        event::{FaultInfo, Impact, Scope},
        link::FrameKind,
        text::grouped,
    },
    scenario::{
        Aim, At, Condition, FaultAction, FaultPlan, Need, Plan, Problem, Signal, Trigger,
        node::Place,
        spec::{Amount, Fault, FaultKind, Span, When},
    },
    tap::{FrameAction, Rule},
};

/// The smallest cluster that can lose a node.
const CLUSTER_NODES: usize = 3;

pub fn compile(
    plan: &mut Plan,
    fault: &Fault,
    planned: &[u64],
    place: Place,
) -> Result<Vec<FaultPlan>, Problem> {
    let (kind, target) = kind(fault, place)?;
    let action = action(kind, fault).map_err(|why| Problem::at(place, why))?;
    let aim = aim(plan, target)?;
    let impact = impact(plan, kind, &action, aim, target)?;
    let lasts =
        if kind.is_instant() { Some(Duration::ZERO) } else { fault.lasts.map(|lasts| lasts.0) };
    let repeats = fault.repeat.map_or(1, |count| count.0);
    let halts_broker = matches!((&action, aim), (FaultAction::Signal(_), Aim::Broker));
    if lasts.is_none() && (repeats > 1 || halts_broker) {
        return Err(Problem::at(place, "this fault needs `for`, to say when it ends"));
    }
    let scope = if let Aim::Clients(scope) = aim { scope } else { Scope::Broker };
    let mut description = format!("{} {}", kind.key().replace('_', "-"), target.trim());
    if let Some(frames) = fault.frames {
        description =
            format!("{kind} {} of {}", format!("{frames:?}").to_lowercase(), target.trim());
    }
    if let Some(Span(lasts)) = fault.lasts {
        description += &format!(" for {}", humantime::format_duration(lasts));
    }
    let kills = matches!(action, FaultAction::Signal(Signal::Kill));
    let ends_process = matches!(action, FaultAction::Signal(Signal::Terminate | Signal::Kill));
    let (timed, stops_broker) = (lasts.is_some(), ends_process && scope == Scope::Broker);
    let is_silent = matches!(kind, FaultKind::HalfOpen | FaultKind::BlackHole);
    let info = FaultInfo {
        description,
        scope,
        impact,
        timed,
        kills,
        stops_broker,
        is_silent,
        placement: <_>::default(),
    };
    let one = |turn| {
        let trigger =
            fault.when.as_ref().map(|when| trigger(plan, when, planned, turn)).transpose()?;
        Ok(FaultPlan { info: info.clone(), action: action.clone(), aim, trigger, lasts })
    };
    (1..=repeats).map(one).collect()
}

fn kind(fault: &Fault, place: Place) -> Result<(FaultKind, &At<String>), Problem> {
    let [(kind, target)] = fault.kinds()[..] else {
        let keys = Vec::from_iter(FaultKind::ALL.iter().map(|kind| kind.key()));
        return Err(Problem::at(place, format!("a fault has exactly one of: {}", keys.join(", "))));
    };
    let settings = [
        ("for", fault.lasts.is_some()),
        ("direction", fault.direction.is_some()),
        ("by", fault.by.is_some()),
        ("rate", fault.rate.is_some()),
        ("frames", fault.frames.is_some()),
        ("every", fault.every.is_some()),
        ("limit", fault.limit.is_some()),
    ];
    // A fault on frames has no direction, and only such a fault picks some.
    let excluded: &[_] = match fault.frames {
        Some(_) => &["direction"],
        None if kind == FaultKind::Delay => &["every", "limit"],
        None => &[],
    };
    let applies = |setting| kind.settings().contains(setting) && !excluded.contains(setting);
    match settings.iter().find(|(setting, given)| *given && !applies(setting)) {
        Some((setting, _)) => {
            Err(target.problem(format!("`{setting}` does not apply to this `{kind}`")))
        }
        None => Ok((kind, target)),
    }
}

fn action(kind: FaultKind, fault: &Fault) -> Result<FaultAction, String> {
    let missing = |setting| format!("`{kind}` needs `{setting}`");
    let direction = fault.direction.unwrap_or_default();
    let by = || fault.by.map(|by| by.0).ok_or_else(|| missing("by"));
    let frames = |action| {
        let kind = fault.frames.ok_or_else(|| missing("frames"))?;
        let (every, limit) =
            (fault.every.map_or(1, |every| every.0), fault.limit.map(|limit| limit.0.into()));
        Ok::<_, String>(Rule::Frames { kind, action, every, limit })
    };
    Ok(FaultAction::Link(match kind {
        FaultKind::Pause => return Ok(FaultAction::Signal(Signal::Pause)),
        FaultKind::Terminate | FaultKind::Restart => {
            return Ok(FaultAction::Signal(Signal::Terminate));
        }
        FaultKind::Kill => return Ok(FaultAction::Signal(Signal::Kill)),
        FaultKind::Pressure => return Ok(FaultAction::Pressure),
        FaultKind::Partition => return Ok(FaultAction::Partition),
        FaultKind::Duplicate => {
            return Ok(FaultAction::Duplicate(fault.limit.map_or(1, |limit| limit.0)));
        }
        FaultKind::DependencyError => return Ok(FaultAction::DependencyError),
        FaultKind::KillChild => return Ok(FaultAction::KillChild),
        FaultKind::Cancel => Rule::Cancel,
        FaultKind::Reset => Rule::Reset,
        FaultKind::BlackHole => Rule::BlackHole { direction },
        FaultKind::HalfOpen => Rule::HalfOpen,
        FaultKind::Delay if fault.frames.is_some() => frames(FrameAction::Delay(by()?))?,
        FaultKind::Delay => Rule::Delay { direction, by: by()? },
        FaultKind::Bandwidth => Rule::Bandwidth {
            direction,
            bytes_per_second: fault.rate.ok_or_else(|| missing("rate"))?.0 as u64,
        },
        FaultKind::Drop => frames(FrameAction::Drop)?,
    }))
}

fn aim(plan: &Plan, target: &At<String>) -> Result<Aim, Problem> {
    let text = target.trim();
    if let Some(route) = text.strip_prefix("leader of ") {
        return Ok(Aim::Leader(plan.route_named(route.trim(), target.place)?));
    }
    let (name, number) =
        text.split_once('#').map_or((text, None), |(name, number)| (name, Some(number)));
    let number = |most| {
        number
            .map(|number| {
                crate::scenario::scalar::whole(number, 1, most).map_err(|why| target.problem(why))
            })
            .transpose()
    };
    Ok(match text {
        "producer" => Aim::Clients(Scope::Producer),
        "workers" => Aim::Clients(Scope::Workers),
        _ if name == "broker" => number(9)?.map_or(Aim::Broker, |node| Aim::Node(node as usize)),
        _ => {
            let route = plan.route_named(name, target.place).map_err(|mut problem| {
                problem.message += ". A target can also be broker, producer or workers";
                problem
            })?;
            let replica = number(plan.info.routes[route].replicas)?;
            Aim::Clients(
                replica.map_or(Scope::Route(route), |replica| Scope::Replica(route, replica)),
            )
        }
    })
}

/// Also notes what the fault needs of the broker.
fn impact(
    plan: &mut Plan,
    kind: FaultKind,
    action: &FaultAction,
    aim: Aim,
    target: &At<String>,
) -> Result<Impact, Problem> {
    let nodes = Need::Nodes(if let Aim::Node(node) = aim {
        node.max(CLUSTER_NODES)
    } else {
        CLUSTER_NODES
    });
    let of_signal =
        |signal| if signal == Signal::Pause { Impact::MaySever } else { Impact::Severs };
    let on_workers = matches!(aim, Aim::Clients(scope) if scope != Scope::Producer);
    let (impact, need) = match (action, aim) {
        (FaultAction::Signal(_) | FaultAction::Partition, Aim::Node(_) | Aim::Leader(_)) => {
            (Impact::Failover, Some(nodes))
        }
        (&FaultAction::Signal(signal), Aim::Broker) => (of_signal(signal), Some(Need::Nodes(1))),
        (&FaultAction::Signal(signal), _) if on_workers || plan.own_producer.is_some() => {
            (of_signal(signal), None)
        }
        // A worker may answer either by giving up its connection, or by exiting.
        (FaultAction::DependencyError | FaultAction::KillChild, _) if on_workers => {
            (Impact::MaySever, None)
        }
        (FaultAction::Duplicate(_), Aim::Clients(Scope::Route(route)))
            if plan.info.producer == Some(route) =>
        {
            return Err(target.problem("`duplicate` cannot make the messages of your own producer"));
        }
        (FaultAction::Duplicate(_), Aim::Clients(Scope::Route(_))) => (Impact::Duplicates, None),
        (FaultAction::Link(Rule::Cancel), _) if on_workers => {
            (Impact::MaySever, Some(Need::ConsumerCancel))
        }
        (FaultAction::Pressure, Aim::Broker) => (Impact::MaySever, Some(Need::Pressure)),
        (FaultAction::Link(rule), Aim::Broker | Aim::Clients(_)) if *rule != Rule::Cancel => {
            match rule {
                Rule::Reset | Rule::HalfOpen => (Impact::Severs, None),
                Rule::Frames { kind: FrameKind::Acks, action: FrameAction::Drop, .. } => {
                    (Impact::DropsAcks, None)
                }
                _ => (Impact::MaySever, None),
            }
        }
        _ => return Err(target.problem(format!("`{kind}` cannot be aimed at `{}`", target.trim()))),
    };
    if let Some(need) = need {
        plan.need(need, target.place);
    }
    Ok(impact)
}

/// The trigger of a fault's first, second, ... landing.
pub fn trigger(
    plan: &Plan,
    when: &At<When>,
    planned: &[u64],
    turn: u32,
) -> Result<Trigger, Problem> {
    let route = when.route.as_ref().map(|name| plan.route(name)).transpose()?;
    let planned = route.map_or(planned.iter().sum(), |route| planned[route]);
    let messages = |amount: Option<Amount>| amount.map(|amount| amount.of(planned));
    let conditions = [
        (Condition::Elapsed, when.elapsed.map(|span| span.0.as_micros() as u64)),
        (Condition::Published, messages(when.published)),
        (Condition::Delivered, messages(when.delivered)),
        (Condition::Executed, messages(when.executed)),
        (Condition::Acked, messages(when.acked)),
        (Condition::Unacked, messages(when.unacked)),
    ];
    let mut given =
        conditions.iter().filter_map(|&(condition, threshold)| Some((condition, threshold?)));
    let (Some((condition, first)), None) = (given.next(), given.next()) else {
        return Err(when.problem(
            "give exactly one of: elapsed, published, delivered, executed, acked, unacked",
        ));
    };
    let threshold = if condition == Condition::Unacked { first } else { first * u64::from(turn) };
    if turn > 1 && condition != Condition::Elapsed && threshold > planned {
        let (threshold, planned) = (grouped(threshold), grouped(planned));
        return Err(when.problem(format!(
            "repeat {turn} would wait for {threshold} messages, of {planned} planned"
        )));
    }
    Ok(Trigger { condition, threshold, route })
}
