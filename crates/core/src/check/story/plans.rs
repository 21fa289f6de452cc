//! The plans that stories are told against.

use crate::model::run::{Batch, FORMAT, Fanout, PhaseInfo, RouteInfo, RunInfo, StepInfo};

/// One route, `sink`, and this many messages for it.
pub fn sink(count: u32) -> RunInfo {
    RunInfo {
        format: FORMAT,
        routes: vec![route("sink")],
        batches: vec![Batch { phase: 0, route: 0, count, keys: 0, on_demand: false }],
        phases: vec![PhaseInfo { name: "only".to_owned(), ..PhaseInfo::default() }],
        steps: vec![StepInfo { id: "story.1".to_owned(), name: "All of it".to_owned() }],
        ..RunInfo::default()
    }
}

/// Parents for the route `fanout`, each with children for `sink`.
pub fn fanout(parents: u32, children: u32) -> RunInfo {
    let first = RouteInfo { fanout: Some(Fanout { to: 1, children }), ..route("fanout") };
    RunInfo { routes: vec![first, route("sink")], ..sink(parents) }
}

fn route(name: &str) -> RouteInfo {
    let (name, queue) = (name.to_owned(), format!("run.{name}"));
    RouteInfo {
        name,
        queue,
        replicas: 1,
        concurrency: Some(1),
        evidence: true,
        ..RouteInfo::default()
    }
}

impl RunInfo {
    pub(crate) fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub(crate) fn replicas(self, count: u32) -> Self {
        self.with(|info| info.routes.iter_mut().for_each(|route| route.replicas = count))
    }

    pub(crate) fn keys(self, count: u32) -> Self {
        self.with(|info| info.batches[0].keys = count)
    }

    /// The last route's work cannot be seen.
    pub(crate) fn unwitnessed(self) -> Self {
        self.with(|info| info.routes.last_mut().unwrap().evidence = false)
    }

    /// A second phase, with a batch like the first.
    pub(crate) fn twice(self) -> Self {
        self.with(|info| {
            info.phases.push(PhaseInfo { name: "second".to_owned(), ..PhaseInfo::default() });
            info.batches.push(Batch { phase: 1, ..info.batches[0] });
        })
    }
}
