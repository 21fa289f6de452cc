//! What the gate tried, as a grid of points and faults.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ledger::{Ledger, Trace},
    model::{check::Verdict, gate::GatePhase, text::counted},
};

/// The gate's account of what it did, and did not do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GateReport {
    /// The path of success first.
    pub traces: Vec<Trace>,
    /// A point counts once for each phase that aims at it.
    pub points: u64,
    pub points_tried: u64,
    /// The phases that aim at points.
    pub columns: Vec<String>,
    pub rows: Vec<PointRow>,
    /// The phases that the scenario or `--only` left out.
    pub left_out: Vec<GatePhase>,
    /// They were left out by `--only`.
    pub only: bool,
    /// The phases that cannot be run on this worker or broker.
    pub not_applicable: Vec<String>,
    /// Whether no work was done twice, though finished messages came again; `null` if none did.
    pub idempotent: Option<bool>,
}

/// One point of a trace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PointRow {
    pub point: String,
    /// By column: `inconclusive` if it could not be tried, and `null` if that phase has no such point.
    pub verdicts: Vec<Option<Verdict>>,
}

impl GateReport {
    pub(super) fn of(ledger: &Ledger) -> Option<Self> {
        let (info, phases) = (ledger.info.gate.as_ref()?, &ledger.closed);
        let aiming = Vec::from_iter(
            phases.iter().filter(|it| it.faults.iter().any(|it| it.point.is_some())),
        );
        let mut rows = IndexMap::<&str, Vec<Option<Verdict>>>::new();
        // The phase with the most points of the first trace gives their order.
        let mut order = Vec::from_iter(aiming.iter().enumerate());
        order.sort_by_key(|(_, phase)| phase.name != GatePhase::Sigkill.name());
        for (column, phase) in order {
            for fault in &phase.faults {
                let Some(point) = &fault.point else { continue };
                rows.entry(point).or_insert_with(|| vec![None; aiming.len()])[column] =
                    Some(match fault {
                        _ if fault.harm.is_some() => Verdict::Fail,
                        _ if fault.hit => Verdict::Pass,
                        _ => Verdict::Inconclusive,
                    });
            }
        }
        let cells = || rows.values().flatten().flatten();
        let mut tallies =
            phases.iter().flat_map(|it| info.routes().map(|id| &it.routes[id].events));
        let is_users = ledger.info.routes[info.route].concurrency.is_none();
        let repeated = is_users && tallies.any(|it| it.repeated_executions.total() > 0);
        let is_witnessed = info.routes().all(|route| ledger.info.routes[route].evidence);
        let was_tempted = phases.iter().any(|it| it.name == GatePhase::Duplicate.name());
        Some(Self {
            traces: phases.iter().flat_map(|phase| phase.traces.clone()).collect(),
            points: cells().count() as u64,
            points_tried: cells().filter(|&&it| it != Verdict::Inconclusive).count() as u64,
            columns: aiming.iter().map(|phase| phase.name.clone()).collect(),
            left_out: info.left_out.clone(),
            only: info.only,
            not_applicable: phases
                .iter()
                .filter(|it| it.skipped.is_some())
                .map(|it| it.name.clone())
                .collect(),
            idempotent: (repeated || was_tempted && is_witnessed).then_some(!repeated),
            rows: rows
                .into_iter()
                .map(|(point, verdicts)| PointRow { point: point.to_owned(), verdicts })
                .collect(),
        })
    }

    /// "14 of 14 points tried".
    pub fn tally(&self) -> String {
        format!("{} of {} tried", self.points_tried, counted(self.points, "point"))
    }

    /// What the verdict line must say, so that a pass claims no more than was tried.
    pub(super) fn caveats(&self) -> Vec<String> {
        let names =
            |phases: Vec<&GatePhase>| Vec::from_iter(phases.iter().map(|it| it.name())).join(" + ");
        let chosen = match (self.only, self.left_out.is_empty()) {
            (true, _) => Some(format!(
                "only {}",
                names(GatePhase::ALL.iter().filter(|it| !self.left_out.contains(it)).collect())
            )),
            (false, false) => Some(format!("skipped {}", names(self.left_out.iter().collect()))),
            (false, true) => None,
        };
        let unfit = (!self.not_applicable.is_empty())
            .then(|| format!("{} did not apply", self.not_applicable.join(" + ")));
        let repeats =
            (self.idempotent == Some(false)).then(|| "the worker is not idempotent".to_owned());
        [(self.points > 0).then(|| self.tally()), chosen, unfit, repeats]
            .into_iter()
            .flatten()
            .collect()
    }
}

pub(super) fn cell(verdict: &Option<Verdict>) -> &'static str {
    match verdict {
        Some(Verdict::Pass) => "ok",
        Some(Verdict::Fail) => "FAIL",
        Some(Verdict::Inconclusive) => "not tried",
        None => "-",
    }
}
