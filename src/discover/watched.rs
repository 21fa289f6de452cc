//! A worker that runs behind taps and a stub which only take notes.

use std::{process::ExitStatus, sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::future::join_all;
use hyper::StatusCode;
use tempfile::NamedTempFile;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::seen::{Shared, Watcher};
use crate::{
    broker::Endpoint,
    host::{Editor, Launch, Program},
    run::BrokerHandle,
    scenario::{
        Plan,
        spec::{Evidence, Postgres},
    },
    tap::{DependencyTap, Interface, Tap},
    workload::external::{
        dependencies,
        environment::{self, Assignment},
        http, log, shell,
    },
};

const GRACE: Duration = Duration::from_secs(3);
pub const POLL: Duration = Duration::from_millis(20);

/// One life of a worker.
pub struct Watched {
    pub watcher: Watcher,
    pub program: Program,
    pub started: Instant,
    log: NamedTempFile,
    taps: Vec<Tap>,
    _dependencies: Vec<DependencyTap>,
    _stub: AbortOnDropHandle<()>,
}

impl Watched {
    /// Each of the `customary` variables leads to a tap of its own, which shows whether it is read.
    pub async fn start(
        handle: &BrokerHandle,
        shared: &Arc<Shared>,
        plan: &Plan,
        worker @ Assignment { spec, .. }: Assignment<'_>,
        customary: impl Iterator<Item = &String>,
    ) -> Result<Self> {
        let watcher = Watcher { shared: shared.clone(), seen: Arc::default(), variable: None };
        let loopback = Interface::loopback();
        let (host, mut taps) = (loopback.address.to_string(), Vec::new());
        let mut way_in = |variable: Option<&String>| {
            let watcher = Watcher { variable: variable.cloned(), ..watcher.clone() };
            let tap = Tap::observed(&handle.endpoint, Arc::new(watcher))?;
            let port = tap.address().port();
            taps.push(tap);
            anyhow::Ok(port)
        };
        let mut env = Vec::new();
        for name in customary.filter(|name| spec.env.0.iter().all(|it| *it.0 != **name)) {
            let via = Endpoint { port: way_in(Some(name))?, ..handle.endpoint.clone() };
            env.push((name.clone(), via.url_with_password()));
        }
        // Statements can be read only without TLS, which that evidence turns off.
        let mut reading = spec.clone();
        reading.evidence.value = Evidence::Postgres(Postgres { query: String::new(), url: None });
        let (_dependencies, leads) =
            dependencies::start(&reading, true, &loopback, &host, |_| Arc::new(watcher.clone()))?;
        let (stub_port, listener) = loopback.listen()?;
        let ports = [way_in(None)?, stub_port.address.port()];
        env.extend(environment::of(&worker, &handle.endpoint, &host, ports, &leads, None));

        let launch = Launch { command: shell(spec), env, folder: plan.folder.clone() };
        let (log, mask, reader) =
            (NamedTempFile::new()?, plan.mask(&handle.endpoint), watcher.clone());
        let editor: Editor = Box::new(move |lines| {
            let lines = mask.bytes(lines);
            reader.logged(&lines);
            lines
        });
        let program = Program::new(&handle.home, launch, None, log.path(), editor).await?;
        let called = watcher.clone();
        let _stub = AbortOnDropHandle::new(tokio::spawn(http::serve(listener, move |call| {
            called.called(call.head.method.as_str(), call.head.uri.path(), &call.text);
            std::future::ready(StatusCode::OK)
        })));
        program.start().await?;
        Ok(Self { watcher, program, started: Instant::now(), log, taps, _dependencies, _stub })
    }

    /// How it ended, if it has. Its log is then complete.
    pub async fn exit(&self) -> Result<Option<ExitStatus>> {
        let status = self.program.exit_status();
        if status.is_some() {
            self.program.end().await?;
        }
        Ok(status)
    }

    /// The end of its log, to follow a sentence.
    pub fn last_words(&self) -> String {
        let lines = log::tail(self.log.path()).into_iter().map(|line| format!("\n  | {line}"));
        match String::from_iter(lines) {
            lines if lines.is_empty() => "Its log is empty.".to_owned(),
            lines => format!("Its log ends:{lines}"),
        }
    }

    pub async fn stop(self) -> Result<()> {
        let deadline = Instant::now() + GRACE;
        let is_asked = self.exit().await?.is_none() && self.program.terminate().await.is_ok();
        while is_asked && self.program.is_running()? && Instant::now() < deadline {
            sleep(POLL).await;
        }
        self.program.end().await?;
        // Its last requests may still be on their way, and would declare things again.
        let idle = join_all(self.taps.iter().map(Tap::idle));
        let _ = timeout(GRACE, idle).await;
        Ok(())
    }
}
