//! What is known of a service, and the scenario that says it.

use std::sync::LazyLock;

use regex::Regex;

use crate::scenario::is_route_name;

/// A scenario this long is read at a glance. A longer one has its workers on one line each.
const MAX_LINES: usize = 15;

/// YAML reads this as the same text, in either style.
static PLAIN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[0-9]+s$|^(?:[A-Za-z_]|\./|/)(?:[A-Za-z0-9_./= -]*[A-Za-z0-9_/])?$")
        .expect("the pattern is valid")
});
const NOT_TEXT: [&str; 5] = ["null", "true", "false", "nan", "inf"];

/// A scenario for the gate.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    pub name: String,
    pub broker: String,
    /// Each feeds the next.
    pub routes: Vec<RouteOutline>,
}

/// One worker. What is absent has its default.
#[derive(Clone, Debug, Default)]
pub struct RouteOutline {
    pub name: String,
    pub queue: Option<String>,
    pub dead_letters: Option<String>,
    pub via: Option<Address>,
    pub body: Option<Body>,
    pub headers: Vec<(String, String)>,
    pub command: String,
    pub env: Vec<(String, String)>,
    pub declares: bool,
    pub evidence: Option<Evidence>,
    pub ready_within_s: Option<u64>,
}

/// An exchange and a routing key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub exchange: String,
    pub key: String,
}

/// What a message holds.
#[derive(Clone, Debug)]
pub enum Body {
    Template(String),
    /// `preset` is the framework's key in a scenario.
    Task {
        preset: &'static str,
        task: String,
        args: Option<String>,
        kwargs: Option<String>,
    },
}

/// Where a worker's work shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// On a queue of this name, or else on OUTPUT_QUEUE.
    Output(Option<String>),
    Exchange(Address),
    Http,
    Log(String),
    Postgres(String),
}

#[derive(Clone)]
enum Yaml {
    Text(String),
    /// On one line.
    Flow(Vec<(String, Yaml)>),
    Block(Vec<(String, Yaml)>),
}

fn text(value: &str) -> Option<Yaml> {
    Some(Yaml::Text(value.to_owned()))
}

/// The entries that have a value, if any has.
fn map<'a>(
    style: fn(Vec<(String, Yaml)>) -> Yaml,
    entries: impl IntoIterator<Item = (&'a str, Option<Yaml>)>,
) -> Option<Yaml> {
    let present = entries.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
    Some(Vec::from_iter(present)).filter(|it| !it.is_empty()).map(style)
}

fn pairs(pairs: &[(String, String)]) -> Option<Yaml> {
    map(Yaml::Flow, pairs.iter().map(|(name, value)| (&**name, text(value))))
}

/// A value as YAML, in which a shell's `${NAME}` is no parameter.
pub fn quoted(value: &str) -> String {
    let value = value.replace("${", "$${");
    if PLAIN.is_match(&value) && !NOT_TEXT.contains(&&*value.to_lowercase()) {
        return value;
    }
    match value.contains(char::is_control) {
        // A JSON string is a YAML one.
        true => serde_json::Value::from(value).to_string(),
        false => format!("'{}'", value.replace('\'', "''")),
    }
}

impl Yaml {
    /// All that follows a key's colon.
    fn write(&self, indent: usize) -> String {
        let entry =
            |(key, it): &(String, Self)| format!("{}:{}", quoted(key), it.write(indent + 2));
        match self {
            Self::Text(text) => format!(" {}", quoted(text)),
            Self::Flow(all) => {
                format!(" {{ {} }}", Vec::from_iter(all.iter().map(entry)).join(", "))
            }
            Self::Block(all) => {
                all.iter().map(|it| format!("\n{:indent$}{}", "", entry(it))).collect()
            }
        }
    }
}

impl Address {
    fn yaml(&self) -> Option<Yaml> {
        map(Yaml::Flow, [("exchange", text(&self.exchange)), ("key", text(&self.key))])
    }
}

impl Evidence {
    fn yaml(&self) -> Option<Yaml> {
        let one = |key, value| map(Yaml::Flow, [(key, value)]);
        match self {
            Self::Output(None) => text("output"),
            Self::Output(Some(queue)) => one("output", text(queue)),
            Self::Exchange(address) => one("output", address.yaml()),
            Self::Http => text("http"),
            Self::Log(pattern) => one("log", text(pattern)),
            Self::Postgres(query) => one("postgres", text(query)),
        }
    }
}

impl Body {
    fn entry(&self) -> (&'static str, Option<Yaml>) {
        match self {
            Self::Template(body) => ("body", text(body)),
            Self::Task { preset, task, args, kwargs } => {
                let [args, kwargs] = [args, kwargs].map(|it| it.as_deref().and_then(text));
                (
                    preset,
                    map(Yaml::Flow, [("task", text(task)), ("args", args), ("kwargs", kwargs)]),
                )
            }
        }
    }
}

impl RouteOutline {
    fn yaml(&self, feeds: Option<&Self>, style: fn(Vec<(String, Yaml)>) -> Yaml) -> Option<Yaml> {
        let optional = |value: &Option<String>| value.as_deref().and_then(text);
        let queue =
            [("name", optional(&self.queue)), ("dead_letters", optional(&self.dead_letters))];
        let message = [
            ("via", self.via.as_ref().and_then(Address::yaml)),
            self.body.as_ref().map_or(("body", None), Body::entry),
            ("headers", pairs(&self.headers)),
        ];
        let worker = [
            ("command", text(&self.command)),
            ("env", pairs(&self.env)),
            ("declare", text("worker").filter(|_| self.declares)),
            ("evidence", self.evidence.as_ref().and_then(Evidence::yaml)),
            ("ready_within", optional(&self.ready_within_s.map(|it| format!("{it}s")))),
        ];
        let route = [
            ("queue", map(Yaml::Flow, queue)),
            ("message", map(Yaml::Block, message)),
            ("worker", map(style, worker)),
            ("feeds", feeds.and_then(|next| text(&next.name))),
        ];
        map(Yaml::Block, route)
    }
}

impl Outline {
    /// Each route of a chain is named after its queue, where that makes a fit name.
    pub fn name_routes(&mut self) {
        let is_chain = self.routes.len() > 1;
        for (number, route) in (1..).zip(&mut self.routes) {
            route.name = match &route.queue {
                _ if !is_chain => "work".to_owned(),
                Some(queue) if is_route_name(queue) => queue.clone(),
                _ => format!("work{number}"),
            };
        }
    }

    pub fn to_yaml(&self) -> String {
        let written = |style| {
            let routes = self.routes.iter().enumerate();
            let routes =
                routes.map(|(at, it)| (&*it.name, it.yaml(self.routes.get(at + 1), style)));
            let routes = map(Yaml::Block, routes).map(|it| it.write(2)).unwrap_or_default();
            let (name, broker) = (quoted(&self.name), quoted(&self.broker));
            format!("name: {name}\nbroker: {broker}\nroutes:{routes}\nsteps: [gate]\n")
        };
        let spacious = written(Yaml::Block);
        if spacious.lines().count() <= MAX_LINES { spacious } else { written(Yaml::Flow) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::{Inputs, Source, load};

    #[test]
    fn whatever_a_worker_calls_things_they_are_read_back_the_same() {
        let awkward = [
            "null",
            "1.0",
            "0x1f",
            "a: b",
            "a, b }",
            "it's #1",
            "${HOME}",
            "x\n  y: z",
            "- é ",
            "~",
        ];
        for (index, value) in awkward.map(str::to_owned).into_iter().enumerate() {
            let route = RouteOutline {
                name: "work".into(),
                queue: Some(value.clone()),
                command: value.clone(),
                env: vec![("A".into(), value.clone())],
                ready_within_s: Some(60 + index as u64),
                ..RouteOutline::default()
            };
            let outline =
                Outline { name: value.clone(), broker: "rabbitmq".into(), routes: vec![route] };
            let source = Source { name: "a".into(), text: outline.to_yaml(), folder: None };
            let plan = load(&source, &Inputs::default()).unwrap();
            let worker = plan.routes[0].worker.as_ref().unwrap();
            let read =
                [&plan.info.routes[0].queue, &worker.env.0[0].1, worker.command.as_ref().unwrap()];
            assert_eq!(read, [&value; 3], "{}", source.text);
        }
    }
}
