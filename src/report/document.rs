//! `report.json`: everything a run found. The other formats are drawn from it.

use std::ops::Deref;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::GateReport;
use crate::{
    analysis::RunAnalysis,
    check::{Finding, StepResult},
    explain::Cause,
    ledger::PhaseSummary,
    model::{
        check::Verdict,
        dead_letters::DeathGroup,
        event::RunEnd,
        policy::Policy,
        run::{BrokerInfo, FORMAT, IncidentInfo, Param, RouteInfo},
    },
};

/// Past this, the smallest groups are left out.
const MAX_DEATH_GROUPS: usize = 50;

/// What one run of ackcheck found. An unknown value is `null`, never 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub format: u32,
    pub scenario: String,
    pub verdict: Verdict,
    /// Messages expected, over the phases that closed; `null` if none did.
    pub messages: Option<u64>,
    /// Why the run or its history is not whole. Such a run never passes.
    pub incomplete: Option<String>,
    pub description: String,
    pub run_id: String,
    /// RFC 3339.
    pub started_at: String,
    /// The whole run, set-up and audits included.
    pub seconds: f64,
    /// Repeats the run.
    pub command: String,
    pub seed: u64,
    /// How many shards the run was divided among; `null` if it was not.
    #[serde(default)]
    pub shards: Option<u32>,
    pub params: Vec<Param>,
    /// The version of ackcheck that made the run.
    pub version: String,
    /// Timings of a debug build are not representative.
    pub debug_build: bool,
    pub incident: Option<IncidentInfo>,
    /// `null` if the run never reached one.
    pub broker: Option<BrokerInfo>,
    pub routes: Vec<RouteReport>,
    /// Every step of the scenario, reached or not.
    pub steps: Vec<StepResult>,
    /// Why checks failed: phase by phase, the likeliest first.
    pub causes: Vec<Cause>,
    /// The phases that were drained and audited.
    pub phases: Vec<PhaseReport>,
    /// `null` if the scenario has no `gate` step.
    #[serde(default)]
    pub gate: Option<GateReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RouteReport {
    #[serde(flatten)]
    pub info: RouteInfo,
    /// As read back from the broker.
    pub policy: Policy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PhaseReport {
    #[serde(flatten)]
    pub summary: PhaseSummary,
    /// By cause, the largest group first.
    pub dead_letters: Vec<DeathGroup>,
}

impl Deref for PhaseReport {
    type Target = PhaseSummary;

    fn deref(&self) -> &PhaseSummary {
        &self.summary
    }
}

impl Report {
    pub fn of(analysis: &RunAnalysis) -> Self {
        let (judge, ledger, info) = (&analysis.judge, &analysis.judge.ledger, analysis.info());
        let phases =
            ledger.closed.iter().zip(&analysis.deaths).map(|(summary, deaths)| PhaseReport {
                summary: summary.clone(),
                dead_letters: deaths.groups().into_iter().take(MAX_DEATH_GROUPS).collect(),
            });
        let routes = (info.routes.iter().zip(&ledger.policies))
            .map(|(info, policy)| RouteReport { info: info.clone(), policy: policy.clone() });
        let expected = ledger.closed.iter().filter_map(|phase| phase.metrics.expected);
        Self {
            format: FORMAT,
            scenario: info.scenario.clone(),
            verdict: judge.verdict(),
            messages: expected.reduce(u64::saturating_add),
            incomplete: incomplete(analysis),
            description: info.description.clone(),
            run_id: info.id.clone(),
            started_at: info.started_at.clone(),
            seconds: ledger.now_us as f64 / 1e6,
            command: info.command.clone(),
            seed: info.seed,
            shards: analysis.shard_count,
            params: info.params.clone(),
            version: info.version.clone(),
            debug_build: info.debug_build,
            incident: info.incident.clone(),
            broker: Some(ledger.broker.clone()).filter(|broker| *broker != BrokerInfo::default()),
            routes: routes.collect(),
            steps: judge.steps.clone(),
            causes: analysis.causes(),
            phases: phases.collect(),
            gate: GateReport::of(ledger),
        }
    }

    /// Ends with a newline.
    pub fn to_json(&self) -> String {
        json(self)
    }

    /// The JSON Schema of `report.json`. Every key is always present.
    pub fn schema() -> String {
        let settings = schemars::generate::SchemaSettings::draft2020_12().for_serialize();
        json(&settings.into_generator().into_root_schema_for::<Self>())
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.steps.iter().flat_map(|step| &step.findings)
    }

    /// The likeliest reason why a step did not pass.
    pub(super) fn cause_of(&self, step: &StepResult) -> Option<&Cause> {
        self.causes.iter().find(|cause| cause.steps.contains(&step.id))
    }

    /// The findings that kept the run from passing: those with its own verdict.
    pub(super) fn deciding(&self) -> impl Iterator<Item = &Finding> {
        self.findings().filter(|it| it.verdict == self.verdict && it.verdict != Verdict::Pass)
    }
}

pub(super) fn incomplete(analysis: &RunAnalysis) -> Option<String> {
    let (judge, ledger) = (&analysis.judge, &analysis.judge.ledger);
    let unaudited = analysis.info().phases.get(ledger.closed.len());
    judge.damage.clone().or_else(|| match (&judge.end, unaudited) {
        (None, _) => Some("the history stops before the run ends".to_owned()),
        (Some(RunEnd::Interrupted), _) => Some("the run was interrupted".to_owned()),
        (Some(RunEnd::Aborted(why)), _) => {
            Some(format!("the run was aborted: {}", Vec::from_iter(why.lines()).join(" ")))
        }
        (Some(RunEnd::Completed), Some(phase)) => {
            Some(format!("phase {} was never audited", phase.name))
        }
        (Some(RunEnd::Completed), None) => {
            ledger.closed.is_empty().then(|| "the run audited no phase".to_owned())
        }
    })
}

/// JSON leaves the upper and the reordering control characters as they are, and a terminal would
/// obey them.
pub(super) fn json(value: &impl Serialize) -> String {
    let text = serde_json::to_string_pretty(value).expect("a report has only string keys");
    let mut safe = String::with_capacity(text.len() + 1);
    for character in text.chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                safe += &format!("\\u{:04x}", u32::from(character))
            }
            _ => safe.push(character),
        }
    }
    safe + "\n"
}
