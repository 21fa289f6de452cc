//! All that a shard needs to make its plan and reach the broker.

use std::path::PathBuf;

use anyhow::{Error, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::{
    broker::{Endpoint, TlsFiles},
    host::Runtime,
    model::{
        run::{Param, ParamSource, RunInfo},
        shard::Shard,
    },
    run::Choice,
    scenario::{self, Inputs, Plan, Source},
};

/// The same for every shard. It holds passwords, so it travels only in a pipe or a Secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct Assignment {
    pub shards: u32,
    pub keep: bool,
    source: Source,
    inputs: Inputs,
    version: String,
    started_at: String,
    command: String,
    broker: Broker,
}

/// A [`Choice`] that can be sent.
#[derive(Clone, Serialize, Deserialize)]
enum Broker {
    Shipped(String, Option<Runtime>, Option<PathBuf>, Vec<String>),
    Compose(PathBuf, String, Login),
    Url(Login),
}

#[derive(Clone, Serialize, Deserialize)]
struct Login {
    url: String,
    admin_url: Option<String>,
    /// The CA, the certificate and its key.
    files: [Option<PathBuf>; 3],
}

impl Login {
    fn of(endpoint: Endpoint) -> Self {
        let TlsFiles { ca, certificate, key } = endpoint.tls.clone().unwrap_or_default();
        let url = endpoint.url_with_password();
        Self { url, admin_url: endpoint.admin_url.map(String::from), files: [ca, certificate, key] }
    }

    fn endpoint(self) -> Result<Endpoint> {
        let (plain, [ca, certificate, key]) = (Endpoint::parse(&self.url), self.files);
        let plain = plain.map_err(Error::msg)?;
        let tls = plain.tls.is_some().then_some(TlsFiles { ca, certificate, key });
        Ok(Endpoint { tls, admin_url: self.admin_url.map(|it| it.parse()).transpose()?, ..plain })
    }
}

impl Assignment {
    /// `info` is of the plan that `source` and `inputs` gave.
    pub fn new(
        source: Source,
        mut inputs: Inputs,
        info: &RunInfo,
        choice: Choice,
        shards: u32,
        keep: bool,
    ) -> Self {
        // A shard's environment may be another than this one.
        let inherited = info.params.iter().filter(|it| it.source == ParamSource::Environment);
        inputs.overrides.given.extend(inherited.map(|param| {
            let value = std::env::var_os(&param.name).unwrap_or_default();
            Param { value: value.to_string_lossy().into_owned(), ..param.clone() }
        }));
        inputs.overrides.environment = false;
        inputs.run_id.clone_from(&info.id);
        let broker = match choice {
            Choice::Shipped { name, runtime, config, settings } => {
                Broker::Shipped(name, runtime, config, settings)
            }
            Choice::Compose { file, service, endpoint } => {
                Broker::Compose(file, service, Login::of(endpoint))
            }
            Choice::Url { endpoint, .. } => Broker::Url(Login::of(endpoint)),
        };
        let RunInfo { version, started_at, command, .. } = info.clone();
        Self { shards, keep, source, inputs, version, started_at, command, broker }
    }

    pub(super) fn run_id(&self) -> &str {
        &self.inputs.run_id
    }

    /// The files of this machine that the login needs.
    pub(super) fn files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let login = match &mut self.broker {
            Broker::Shipped(..) => None,
            Broker::Compose(.., login) | Broker::Url(login) => Some(login),
        };
        login.into_iter().flat_map(|login| login.files.iter_mut().flatten())
    }

    /// For another machine, which has no folder of the scenario's.
    pub(super) fn forget_folder(&mut self) {
        self.source.folder = None;
    }

    pub(super) fn plan(&self, index: u32) -> Result<Plan> {
        let (own, theirs) = (env!("CARGO_PKG_VERSION"), &self.version);
        ensure!(own == theirs, "it runs ackcheck {own}, and the command is of {theirs}");
        ensure!(index < self.shards, "there are only {} shards", self.shards);
        let shard = Shard { index, of: self.shards };
        let inputs = Inputs { run_id: shard.run_id(self.run_id()), ..self.inputs.clone() };
        let mut plan = scenario::load(&self.source, &inputs).map_err(Error::msg)?;
        plan.divide(shard).map_err(Error::msg)?;
        (plan.info.started_at, plan.info.command) = (self.started_at.clone(), self.command.clone());
        Ok(plan)
    }

    pub(super) fn choice(&self) -> Result<Choice> {
        Ok(match self.broker.clone() {
            Broker::Shipped(name, runtime, config, settings) => {
                Choice::Shipped { name, runtime, config, settings }
            }
            Broker::Compose(file, service, login) => {
                Choice::Compose { file, service, endpoint: login.endpoint()? }
            }
            Broker::Url(login) => Choice::Url { endpoint: login.endpoint()?, container: None },
        })
    }
}
