//! Turns the command line into runs, each validated before any starts.

use std::time::SystemTime;

use super::{Args, Failure};
use crate::{
    broker::shipped,
    host::Config,
    model::run::{Param, ParamSource},
    run::{self, Choice},
    scenario::{self, Inputs, Offer, Plan, Source, secret},
    shard::Assignment,
};

const MAX_SWEEP_VALUES: usize = 100;

/// One scenario, and the runs of it.
pub struct Job {
    source: Source,
    pub choice: Choice,
    pub turns: Vec<Turn>,
    /// One for each value of a sweep.
    drafts: Vec<Plan>,
}

pub struct Turn {
    /// The swept value, or else the seed.
    pub label: String,
    swept: Option<Param>,
    seed: u64,
}

pub fn plan(args: &Args) -> Result<Vec<Job>, Failure> {
    args.scenarios.iter().map(|name| Job::new(name, args)).collect()
}

fn swept(args: &Args) -> Result<Vec<Option<Param>>, Failure> {
    let Some((name, values)) = &args.sweep else { return Ok(vec![None]) };
    let param = |value: &str| {
        Some(Param {
            name: name.clone(),
            value: value.trim().to_owned(),
            source: ParamSource::Sweep,
        })
    };
    let params: Vec<_> = values.split(',').map(param).collect();
    match params.len() {
        ..=MAX_SWEEP_VALUES => Ok(params),
        _ => Err(Failure::usage(format!("--sweep takes at most {MAX_SWEEP_VALUES} values"))),
    }
}

fn inputs(turn: &Turn, args: &Args) -> Inputs {
    let mut inputs = args.scenario.inputs(turn.seed);
    inputs.overrides.given.extend(turn.swept.clone());
    inputs
}

fn load(source: &Source, turn: &Turn, args: &Args) -> Result<Plan, Failure> {
    scenario::load(source, &inputs(turn, args)).map_err(Failure::usage)
}

impl Job {
    fn new(name: &str, args: &Args) -> Result<Self, Failure> {
        let source = Source::find(name).map_err(Failure::usage)?;
        let repeats = args.repeat.unwrap_or(1) as usize;
        // Each value of a sweep meets the same schedules.
        let seeds: Vec<_> =
            (0..repeats).map(|_| args.seed.unwrap_or(fastrand::u32(..).into())).collect();
        let turn = |swept: &Option<Param>, seed: u64| {
            let label = swept
                .as_ref()
                .map_or(format!("seed {seed}"), |it| secret::shown(&it.name, &it.value));
            Turn { label, swept: swept.clone(), seed }
        };
        let values = swept(args)?;
        let mut turns: Vec<_> =
            values.iter().flat_map(|swept| seeds.iter().map(|&seed| turn(swept, seed))).collect();
        let drafts = turns.iter().step_by(repeats).map(|turn| load(&source, turn, args));
        let drafts = drafts.collect::<Result<Vec<_>, _>>()?;
        // Only the scenario shows whether a swept value ends up as a secret.
        for (turns, draft) in turns.chunks_mut(repeats).zip(&drafts) {
            let mask = draft.secrets.mask();
            turns.iter_mut().for_each(|turn| turn.label = mask.text(&turn.label));
        }
        let choice = choose_broker(&drafts[0], args)?;
        for draft in &drafts {
            if choose_broker(draft, args)? != choice {
                return Err(Failure::usage("--sweep cannot change the broker; run each by itself"));
            }
        }
        let job = Self { source, choice, turns, drafts };
        if let Some(shards) = args.shard_count() {
            job.check(|draft| draft.divides(shards))?;
        }
        job.check(Plan::has_its_workers)?;
        if let Some(offer) = job.choice.offer().map_err(Failure::usage)? {
            job.fits(offer)?;
        }
        if let Choice::Url { container: None, .. } = job.choice {
            job.check(|draft| draft.spares(&job.choice.label()))?;
        }
        Ok(job)
    }

    pub fn name(&self) -> &str {
        &self.drafts[0].info.scenario
    }

    pub fn disturbs_broker(&self) -> bool {
        self.drafts.iter().any(Plan::disturbs_broker)
    }

    pub fn open_files(&self) -> u64 {
        self.drafts.iter().map(run::open_files).max().unwrap_or(0)
    }

    pub fn fits(&self, offer: Offer) -> Result<(), Failure> {
        self.check(|draft| draft.fits(&self.choice.label(), offer))
    }

    fn check(&self, test: impl Fn(&Plan) -> Result<(), scenario::Problem>) -> Result<(), Failure> {
        let checked = self.drafts.iter().try_for_each(test);
        checked.map_err(|problem| Failure::usage(self.source.explain(&problem)))
    }

    /// The plan of one run, which starts now.
    pub fn load(&self, turn: &Turn, args: &Args) -> Result<Plan, Failure> {
        let mut plan = load(&self.source, turn, args)?;
        plan.info.started_at = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        plan.info.command = self.command(&plan, args);
        Ok(plan)
    }

    /// The same for a run in shards, with what they are told.
    pub fn assign(&self, turn: &Turn, args: &Args) -> Result<(Plan, Assignment), Failure> {
        let (plan, shards) = (self.load(turn, args)?, args.shard_count().unwrap_or(1));
        let (source, choice) = (self.source.clone(), self.choice.clone());
        let assignment =
            Assignment::new(source, inputs(turn, args), &plan.info, choice, shards, args.keep);
        Ok((plan, assignment))
    }

    /// Built from what was understood, not from what was typed, so that it holds no password.
    fn command(&self, plan: &Plan, args: &Args) -> String {
        let path = |path: &Option<std::path::PathBuf>| Some(path.as_ref()?.display().to_string());
        let (broker, endpoint) = match &self.choice {
            Choice::Shipped { name, .. } => (Some(name.clone()), None),
            Choice::Url { endpoint, .. } => (None, Some(endpoint)),
            Choice::Compose { .. } => (None, None),
        };
        let admin_url = endpoint.and_then(|endpoint| endpoint.admin_url.clone()).map(|mut url| {
            let _ = url.set_password(None);
            url.to_string()
        });
        let options = [
            ("--broker", broker),
            ("--runtime", args.runtime.map(|runtime| runtime.to_string())),
            ("--url", endpoint.map(ToString::to_string)),
            ("--admin-url", admin_url),
            ("--ca-file", path(&args.connection.ca_file)),
            ("--cert-file", path(&args.connection.cert_file)),
            ("--key-file", path(&args.connection.key_file)),
            ("--container", args.container.clone()),
            ("--shards", args.shards.map(|shards| shards.to_string())),
            ("--engine", args.image.as_ref().map(|_| "kubernetes".to_owned())),
            ("--image", args.image.clone()),
            ("--seed", Some(plan.info.seed.to_string())),
        ];
        let overrides = plan
            .info
            .params
            .iter()
            .filter(|it| !matches!(it.source, ParamSource::File | ParamSource::Fix));
        let overrides =
            overrides.map(|param| ("--set", Some(format!("{}={}", param.name, param.value))));
        let mut words = vec!["ackcheck".to_owned(), "run".to_owned(), self.source.name.clone()];
        words.extend(args.scenario.fixed.then(|| "--fixed".to_owned()));
        let mask = plan.secrets.mask();
        let workers =
            args.scenario.worker.iter().map(|it| ("--worker", Some(mask.text(&secret::blot(it)))));
        for (option, value) in options.into_iter().chain(overrides).chain(workers) {
            words.extend(value.into_iter().flat_map(|value| [option.to_owned(), value]));
        }
        shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
    }
}

/// The command line beats the scenario.
fn choose_broker(plan: &Plan, args: &Args) -> Result<Choice, Failure> {
    if let Some(url) = &args.url {
        let endpoint = args.connection.endpoint(url)?;
        return Ok(Choice::Url { endpoint, container: args.container.clone() });
    }
    if let Some(compose) = plan.broker.compose.clone().filter(|_| args.scenario.broker.is_none()) {
        let mut connection = args.connection.clone();
        connection.admin_url = connection.admin_url.or(compose.admin_url);
        let endpoint = connection.endpoint(&compose.url)?;
        return Ok(Choice::Compose { file: compose.file, service: compose.service, endpoint });
    }
    let own = &args.connection;
    if own.ca_file.is_some() || own.cert_file.is_some() || own.admin_url.is_some() {
        return Err(Failure::usage(
            "certificates and --admin-url are for your own broker; add --url",
        ));
    }
    let written = plan.broker.name.as_deref();
    let name = args.scenario.broker.as_deref().or(written).unwrap_or(shipped::ALL[0].name);
    let is_configured = plan.broker.config.is_some() || !plan.broker.settings.is_empty();
    if is_configured && written.is_some_and(|written| written != name) {
        return Err(Failure::usage(format!(
            "the scenario brings a configuration that is not for {name}"
        )));
    }
    if is_configured {
        let broker = shipped::find(name).map_err(Failure::usage)?;
        let config = Config::load(broker, plan.broker.config.as_deref());
        config.and_then(|it| it.with(broker, &plan.broker.settings)).map_err(Failure::usage)?;
    }
    Ok(Choice::Shipped {
        name: name.to_owned(),
        runtime: args.runtime,
        config: plan.broker.config.clone(),
        settings: plan.broker.settings.clone(),
    })
}
