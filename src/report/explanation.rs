//! What `ackcheck explain` prints.

use std::path::Path;

use console::Style;
use serde::Serialize;

use super::{
    document,
    terminal::{self, Lines},
    wording,
};
use crate::{
    analysis::RunAnalysis,
    explain::{Cause, Presence, Roster, RosterEntry, Timeline},
    ledger::Wait,
    model::{
        check::Verdict,
        event::DrainEnd,
        metric::Unit,
        run::FORMAT,
        text::{counted, grouped},
    },
};

/// `--json` has the rest.
const MAX_ROWS: usize = 20;

#[derive(Serialize)]
pub struct Explanation {
    format: u32,
    scenario: String,
    verdict: Verdict,
    /// Why the run or its history is not whole.
    incomplete: Option<String>,
    unpassed_steps: Vec<String>,
    causes: Vec<Cause>,
    phases: Vec<Roster>,
}

impl Explanation {
    pub fn of(analysis: &RunAnalysis) -> Self {
        let judge = &analysis.judge;
        let unpassed = judge.steps.iter().filter(|step| step.verdict != Verdict::Pass);
        Self {
            format: FORMAT,
            scenario: analysis.info().scenario.clone(),
            verdict: judge.verdict(),
            incomplete: document::incomplete(analysis),
            unpassed_steps: unpassed.map(|step| step.id.clone()).collect(),
            causes: analysis.causes(),
            phases: analysis.rosters(),
        }
    }

    pub fn to_json(&self) -> String {
        document::json(self)
    }

    pub fn terminal(&self, run_dir: &Path) -> String {
        let mut lines = Lines::new();
        lines.push(&format!("{}  ", terminal::badge(self.verdict)), &self.scenario);
        self.incomplete.iter().for_each(|why| lines.push("", &wording::sentence(why)));
        let is_explained = |id: &&String| self.causes.iter().any(|cause| cause.steps.contains(id));
        let others = self.unpassed_steps.iter().filter(|id| !is_explained(id)).take(MAX_ROWS);
        match &*Vec::from_iter(others.map(String::as_str)).join(", ") {
            "" if self.verdict == Verdict::Pass => lines.push("", "Nothing failed."),
            "" => {}
            ids => {
                lines.push("", &format!("For {ids}, the report says all that the history shows."))
            }
        }
        for roster in &self.phases {
            let how = match roster.ending {
                Some(DrainEnd::Complete) => "the drain completed",
                Some(DrainEnd::Stalled) => "the drain stalled",
                Some(DrainEnd::Until) => "the drain reached its `until`",
                None => "the history stops",
            };
            lines.verbatim("");
            lines.push(&bold("Phase "), &format!("{}: {how} at {}", roster.phase, time(roster.at)));
            let own = self.causes.iter().filter(|cause| cause.phase == roster.phase);
            own.zip(1..).for_each(|(cause, rank)| cause_lines(&mut lines, cause, rank, run_dir));
            roster_lines(&mut lines, roster);
        }
        lines.text
    }
}

fn bold(text: &str) -> String {
    Style::new().bold().apply_to(text).to_string()
}

fn time(seconds: f64) -> String {
    Unit::Seconds.show(seconds)
}

fn cause_lines(lines: &mut Lines, cause: &Cause, rank: usize, run_dir: &Path) {
    lines.verbatim("");
    lines.push(&bold(&format!("{rank:>2}. ")), &cause.summary);
    cause.evidence.iter().for_each(|line| lines.push("    - ", line));
    if !cause.steps.is_empty() {
        lines.push("    Explains  ", &cause.steps.join(", "));
    }
    lines.push("    Try       ", &cause.advice);
    if let Some(message) = cause.messages.first() {
        lines.verbatim(&format!(
            "    See       {}",
            terminal::explain_command(run_dir, Some(message))
        ));
    }
}

fn table<const N: usize>(lines: &mut Lines, head: [&str; N], rows: Vec<[String; N]>) {
    let hidden = rows.len().saturating_sub(MAX_ROWS) as u64;
    if !rows.is_empty() {
        lines.verbatim("");
        let head = [head.map(str::to_owned)].into_iter();
        lines.table(head.chain(rows.into_iter().take(MAX_ROWS)).map(Vec::from));
    }
    if hidden > 0 {
        lines.verbatim(&format!("--json has {}.", counted(hidden, "more row")));
    }
}

fn consumer_row(consumer: &RosterEntry) -> [String; 8] {
    let at = |seconds: Option<f64>| seconds.map_or("never".to_owned(), time);
    let state = match consumer.state {
        Presence::NeverConnected => "never connected",
        Presence::Disconnected => "disconnected",
        Presence::Connected => "not subscribed",
        Presence::Subscribed => "subscribed",
    };
    let window = consumer.window.map_or("?".to_owned(), |window| grouped(window.into()));
    [
        consumer.name.clone(),
        state.to_owned(),
        grouped(consumer.subscriptions),
        format!("{}/{window}", grouped(consumer.window_used)),
        grouped(consumer.deliveries),
        grouped(consumer.acks),
        at(consumer.last_delivery_at),
        at(consumer.last_ack_at),
    ]
}

fn roster_lines(lines: &mut Lines, roster: &Roster) {
    let mut consumers = Vec::from_iter(&roster.consumers);
    if consumers.len() > MAX_ROWS {
        consumers.sort_by_key(|it| (it.state, std::cmp::Reverse(it.window_used)));
    }
    let head = [
        "Consumer",
        "State",
        "Subscriptions",
        "Window",
        "Deliveries",
        "Acks",
        "Last delivery",
        "Last ack",
    ];
    table(lines, head, consumers.into_iter().map(consumer_row).collect());

    let backlogs = roster.backlogs.iter().map(|it| {
        let [queued, backing_off, working, unacked] =
            [it.queued, it.backing_off, it.working, it.unacked].map(grouped);
        [it.route.clone(), queued, backing_off, working, unacked]
    });
    table(
        lines,
        ["Outstanding", "Queued", "Backing off", "Working", "Unacked"],
        backlogs.collect(),
    );

    // The oldest of each kind, so that a long queue does not hide what the workers hold.
    let kinds = [
        (Wait::Working, "working"),
        (Wait::Unacked, "unacked"),
        (Wait::BackingOff, "backing off"),
        (Wait::Queued, "queued"),
    ];
    let pending = kinds.into_iter().flat_map(|(wait, state)| {
        let oldest = roster.pending.iter().filter(move |it| it.state == wait).take(MAX_ROWS / 4);
        oldest.map(|it| {
            let holder = it.holder.clone().unwrap_or_else(|| "broker".to_owned());
            let (age, deliveries) = (time(it.age_seconds), grouped(it.deliveries.into()));
            [it.message.clone(), it.route.clone(), state.to_owned(), holder, age, deliveries]
        })
    });
    table(lines, ["Oldest", "Route", "State", "Holder", "Age", "Deliveries"], pending.collect());
}

pub fn timeline_json(timeline: &Timeline) -> String {
    document::json(timeline)
}

pub fn timeline_terminal(timeline: &Timeline) -> String {
    let mut lines = Lines::new();
    lines.push(&bold(&format!("{}  ", timeline.message)), &wording::fate(timeline));
    lines.verbatim("");
    let clients = timeline.entries.iter().filter_map(|entry| entry.client.as_ref());
    let columns = clients.map(|client| client.chars().count()).max().unwrap_or(0).min(32);
    for entry in &timeline.entries {
        if entry.omitted_before > 0 {
            lines.verbatim(&format!(
                "{:>11}  {}",
                "...",
                counted(entry.omitted_before, "more event")
            ));
        }
        let client = terminal::padded(entry.client.as_deref().unwrap_or(""), columns);
        lines.push(&format!("{:>10.4}s  {client}  ", entry.at), &entry.text);
    }
    lines.text
}
