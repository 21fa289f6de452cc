//! YAML to a validated [`Plan`]. Nothing starts until the whole scenario has been checked.

pub mod address;
mod compile;
mod decode;
mod node;
mod params;
mod plan;
mod queues;
mod scalar;
mod schema;
pub mod secret;
mod shard;
mod source;
pub mod spec;
pub mod template;
mod yaml;

use serde::{Deserialize, Serialize};

pub use compile::is_route_name;
pub use decode::At;
pub use node::Problem;
pub use params::Overrides;
pub use plan::{
    Action, Aim, Condition, DrainPlan, FaultAction, FaultPlan, GatePlan, Need, Offer, Pace, Plan,
    ProducerPlan, Signal, Trigger,
};
pub use queues::QueuePlan;
pub use schema::schema;
pub use source::Source;

use self::secret::Secrets;
use crate::model::gate::GatePhase;

/// What, besides its text, decides a scenario's plan.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inputs {
    pub overrides: Overrides,
    /// Apply the incident's fix.
    pub fixed: bool,
    /// Each `[ROUTE=]COMMAND` of --worker.
    pub workers: Vec<String>,
    /// The gate's phases that --only names.
    pub only: Vec<GatePhase>,
    pub seed: u64,
    pub run_id: String,
}

/// The error is ready to print: file, line, column, cause and remedy.
pub fn load(source: &Source, inputs: &Inputs) -> Result<Plan, String> {
    let mut secrets = Secrets::default();
    let plan = load_learning(source, inputs, &mut secrets);
    plan.map_err(|problem| secrets.mask().text(&source.explain(&problem)))
}

/// `secrets` are learned as early as can be, since an error may quote one.
fn load_learning(source: &Source, inputs: &Inputs, secrets: &mut Secrets) -> Result<Plan, Problem> {
    inputs.workers.iter().for_each(|command| secrets.learn("", command));
    let mut root = yaml::parse(&source.text)?;
    let mut params = params::resolve(&mut root, inputs)?;
    params.iter().for_each(|param| secrets.learn(&param.name, &param.value));
    let mut shown = root.clone();
    params::apply(&mut root, &params)?;
    secrets.learn_tree("", &root);
    let mask = secrets.mask();
    for param in &mut params {
        param.value = mask.text(&secret::shown(&param.name, &param.value));
    }
    params::apply(&mut shown, &params)?;
    mask.tree("", &mut shown);
    let scenario: spec::Scenario = decode::decode(&root)?;
    let mut plan = compile::compile(scenario, inputs, params.clone(), source.folder.as_deref())
        .map_err(|problem| params::blame_overrides(problem, &params))?;
    plan.resolved = yaml::write(&shown)?;
    plan.info.description = mask.text(&plan.info.description);
    plan.secrets = secrets.clone();
    Ok(plan)
}
