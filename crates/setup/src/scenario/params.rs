//! Decides each parameter's value, and puts it wherever `${NAME}` stands.

use serde::{Deserialize, Serialize};

use super::{
    Inputs,
    compile::gate,
    node::{Entry, Node, Problem, Value, unknown},
};
use crate::model::run::{Param, ParamSource};

/// Interpolated text may not outgrow this, however parameters are multiplied.
const MAX_TEXT_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Overrides {
    /// Later entries win. Each must name a parameter.
    pub given: Vec<Param>,
    /// Whether variables of the same name are read from the environment.
    pub environment: bool,
}

pub fn resolve(root: &mut Node, inputs: &Inputs) -> Result<Vec<Param>, Problem> {
    if !matches!(root.value, Value::Map(_)) {
        return Err(Problem::new(
            "this is not a scenario: expected the keys name, routes and steps",
        ));
    }
    declare_the_gates(root);
    let mut params = declared(root)?;
    if inputs.fixed {
        apply_fix(root)?;
        for (param, fixed) in params.iter_mut().zip(declared(root)?) {
            if *param != fixed {
                *param = Param { source: ParamSource::Fix, ..fixed };
            }
        }
    }
    for param in params.iter_mut().filter(|_| inputs.overrides.environment) {
        if let Some(value) = std::env::var_os(&param.name) {
            (param.value, param.source) =
                (value.to_string_lossy().into_owned(), ParamSource::Environment);
        }
    }
    for given in &inputs.overrides.given {
        let Some(index) = params.iter().position(|param| param.name == given.name) else {
            let message =
                unknown("parameter", &given.name, params.iter().map(|param| &*param.name));
            return Err(Problem::new(format!(
                "{}: {message}",
                given.source.origin().unwrap_or_default()
            )));
        };
        params[index] = given.clone();
    }
    Ok(params)
}

pub fn apply(root: &mut Node, params: &[Param]) -> Result<(), Problem> {
    let Value::Map(entries) = &mut root.value else { return Ok(()) };
    let mut budget = MAX_TEXT_BYTES;
    for entry in entries {
        match (&*entry.key, &mut entry.node.value) {
            ("params", Value::Map(declared)) => {
                for (entry, param) in declared.iter_mut().zip(params) {
                    entry.node.value = Value::Text(param.value.clone());
                }
            }
            _ => interpolate(&mut entry.node, params, &mut budget)?,
        }
    }
    Ok(())
}

/// A `gate` step brings its parameters with it.
fn declare_the_gates(root: &mut Node) {
    let steps = root.get("steps").map_or(&[][..], |steps| match &steps.value {
        Value::List(steps) => steps,
        _ => std::slice::from_ref(steps),
    });
    let is_gate = |step: &Node| {
        step.get("gate").is_some() || matches!(&step.value, Value::Text(it) if it == "gate")
    };
    let Some(place) = steps.iter().find(|step| is_gate(step)).map(|step| step.place) else {
        return;
    };
    let entry = |key: &str, value| Entry {
        key: key.to_owned(),
        key_place: place,
        node: Node { value, place, origin: None },
    };
    let Value::Map(entries) = &mut root.value else { return };
    let index = entries.iter().position(|it| it.key == "params").unwrap_or_else(|| {
        entries.push(entry("params", Value::Null));
        entries.len() - 1
    });
    let params = &mut entries[index].node.value;
    if matches!(params, Value::Null) {
        *params = Value::Map(Vec::new());
    }
    let Value::Map(declared) = params else { return };
    for (name, value) in gate::PARAMETERS {
        if declared.iter().all(|it| it.key != name) {
            declared.push(entry(name, Value::Text(value.to_owned())));
        }
    }
}

fn declared(root: &Node) -> Result<Vec<Param>, Problem> {
    let entries = match root.get("params").map(|node| (&node.value, node.place)) {
        None | Some((Value::Null, _)) => return Ok(Vec::new()),
        Some((Value::Map(entries), _)) => entries,
        Some((_, place)) => return Err(Problem::at(place, "expected `NAME: value` lines here")),
    };
    let param = |entry: &Entry| match &entry.node.value {
        _ if entry.key.is_empty()
            || !entry.key.chars().all(|c| c.is_alphanumeric() || c == '_') =>
        {
            Err(Problem::at(entry.key_place, "a parameter's name is letters, digits and _"))
        }
        Value::Text(value) => {
            Ok(Param { name: entry.key.clone(), value: value.clone(), source: ParamSource::File })
        }
        _ => Err(Problem::at(entry.key_place, format!("`{}` needs a single value", entry.key))),
    };
    entries.iter().map(param).collect()
}

fn apply_fix(root: &mut Node) -> Result<(), Problem> {
    let change =
        root.get("incident").and_then(|incident| incident.get("fix")?.get("change")).cloned();
    let change = change
        .ok_or_else(|| Problem::new("--fixed: this scenario declares no `incident.fix.change`"))?;
    root.overlay(&change);
    Ok(())
}

fn interpolate(node: &mut Node, params: &[Param], budget: &mut usize) -> Result<(), Problem> {
    let text = match &mut node.value {
        Value::Null => return Ok(()),
        Value::Text(text) => text,
        Value::List(items) => {
            return items.iter_mut().try_for_each(|item| interpolate(item, params, budget));
        }
        Value::Map(entries) => {
            return entries
                .iter_mut()
                .try_for_each(|entry| interpolate(&mut entry.node, params, budget));
        }
    };
    let problem = |message: String| Problem::at(node.place, message);
    let (mut done, mut rest) = (String::new(), text.as_str());
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            done.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (name, after) = after.split_once('}').ok_or_else(|| {
            problem("`${` is never closed; write `$${` for the characters themselves".into())
        })?;
        let param = params.iter().find(|param| param.name == name.trim()).ok_or_else(|| {
            let message = unknown("parameter", name, params.iter().map(|param| &*param.name));
            problem(format!(
                "{message}. Declare it under `params`, or write `$${{` to leave it for a shell"
            ))
        })?;
        *budget = budget
            .checked_sub(param.value.len())
            .ok_or_else(|| problem("parameters expand to more than 16 MiB".into()))?;
        done.extend([before, &param.value]);
        node.origin = Some(describe(param));
        rest = after;
    }
    *text = done + rest;
    Ok(())
}

fn describe(param: &Param) -> String {
    let value = super::secret::shown(&param.name, &param.value);
    format!("{}={value} from {}", param.name, param.source.origin().unwrap_or("`params`"))
}

/// An error about the scenario as a whole may be the doing of a forgotten variable.
pub fn blame_overrides(mut problem: Problem, params: &[Param]) -> Problem {
    let overridden = params.iter().filter(|param| param.source != ParamSource::File);
    let described: Vec<_> = overridden.map(describe).collect();
    if !described.is_empty() {
        problem.message += &format!(" (with {})", described.join(", "));
    }
    problem
}
