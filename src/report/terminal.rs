//! Results for stdout. Every string returned here is whole lines, each with its newline.

use std::path::Path;

use console::{Style, Term, measure_text_width, pad_str};

use super::{Report, gate, wording};
use crate::{
    analysis::RunAnalysis,
    check::{Finding, StepResult},
    model::{
        check::Verdict,
        metric::{Metric, Unit},
        text::printable,
    },
};

const INDENT: &str = "      ";
/// A longer name pushes its own measurement along, not everyone's.
const MAX_NAME_COLUMNS: usize = 32;
/// With less room than this beside a label, text starts on the next line.
const MIN_TEXT_COLUMNS: usize = 24;

/// Lines that wrap on a terminal. In a pipe they stay whole, so that they can be searched.
pub(crate) struct Lines {
    pub text: String,
    columns: usize,
}

impl Lines {
    pub fn new() -> Self {
        let size = Term::stdout().size_checked();
        Self::within(size.map_or(usize::MAX, |(_, columns)| columns.into()))
    }

    fn within(columns: usize) -> Self {
        Self { text: String::new(), columns }
    }

    /// `label` is ready for the terminal. `body` is raw text, and wraps beside it.
    pub fn push(&mut self, label: &str, body: &str) {
        let (body, start) = (printable(body), measure_text_width(label));
        let roomy = start.saturating_add(MIN_TEXT_COLUMNS) <= self.columns;
        let margin = if roomy { start } else { INDENT.len() };
        let (mut line, mut used) = (label.to_owned(), start);
        for word in body.split_inclusive(' ') {
            if used + measure_text_width(word.trim_end()) > self.columns && used > margin {
                self.verbatim(&line);
                (line, used) = (" ".repeat(margin), margin);
            }
            line += word;
            used += measure_text_width(word);
        }
        self.verbatim(&line);
    }

    /// For what is ready for the terminal and must not wrap: tables, paths and commands.
    pub fn verbatim(&mut self, line: &str) {
        self.text += line.trim_end();
        self.text.push('\n');
    }

    /// The first column is set left, and the others right.
    pub fn table(&mut self, rows: impl IntoIterator<Item = Vec<String>>) {
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::NOTHING);
        table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| printable(&cell))));
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((if index == 0 { 0 } else { 2 }, 0));
            if index > 0 {
                column.set_cell_alignment(comfy_table::CellAlignment::Right);
            }
        }
        table.lines().for_each(|line| self.verbatim(&line));
    }
}

pub(super) fn badge(verdict: Verdict) -> String {
    let style = match verdict {
        Verdict::Pass => Style::new().green(),
        Verdict::Inconclusive => Style::new().yellow(),
        Verdict::Fail => Style::new().red(),
    };
    style.bold().apply_to(verdict).to_string()
}

pub(super) fn padded(raw: &str, columns: usize) -> String {
    pad_str(&printable(raw), columns, console::Alignment::Left, None).into_owned()
}

/// One finished step: what was measured, the bound, which messages, and what to try next.
pub fn step(analysis: &RunAnalysis, index: usize, run_dir: &Path) -> String {
    let mut lines = Lines::new();
    let steps = &analysis.judge.steps;
    let step = &steps[index];
    let widths = |of: fn(&StepResult) -> &str| steps.iter().map(move |it| of(it).chars().count());
    let id_columns = widths(|step| &step.id).max().unwrap_or(0);
    let names = widths(|step| &step.name).filter(|&columns| columns <= MAX_NAME_COLUMNS);
    let head = format!("{}  {}  ", badge(step.verdict), padded(&step.id, id_columns));
    let label = format!("{head}{}  ", padded(&step.name, names.max().unwrap_or(0)));
    if step.findings.len() > 1 && step.seconds.is_some() {
        lines.push(&head, &step.name);
    } else if measure_text_width(&label) < lines.columns {
        lines.push(&label, &wording::outcome(step));
    } else {
        lines.push(&head, &format!("{}  {}", step.name, wording::outcome(step)));
    }
    let listed = wording::lists_findings(step);
    for finding in &step.findings {
        finding_lines(&mut lines, finding, listed);
    }
    let cause = analysis.first_cause(step);
    cause.iter().flat_map(wording::cause).for_each(|line| lines.push(INDENT, &line));
    let offenders = step.findings.iter().filter(|it| it.verdict != Verdict::Pass);
    let shown_by = cause.iter().flat_map(|cause| &cause.messages);
    let message = shown_by.chain(offenders.flat_map(|finding| &finding.messages)).next();
    if cause.is_some() || message.is_some() {
        lines.verbatim(&format!("{INDENT}{}", explain_command(run_dir, message)));
    }
    lines.text
}

pub(super) fn explain_command(run_dir: &Path, message: Option<&String>) -> String {
    let dir = printable(&wording::quoted(&run_dir.to_string_lossy()));
    let command = format!("ackcheck explain {dir} {}", message.map_or("", String::as_str));
    Style::new().cyan().apply_to(command.trim_end()).to_string()
}

fn finding_lines(lines: &mut Lines, finding: &Finding, listed: bool) {
    let mut margin = INDENT.to_owned();
    if listed {
        let mark = match finding.verdict {
            Verdict::Pass => Style::new().dim().apply_to("ok  ").to_string(),
            other => badge(other),
        };
        lines.push(&format!("{INDENT}{mark}  "), &wording::finding(finding));
        margin += INDENT;
    }
    for detail in wording::details(finding) {
        lines.push(&margin, &detail);
    }
}

/// Every step, and the summary.
pub fn whole(analysis: &RunAnalysis, report: &Report, run_dir: &Path) -> String {
    let steps = (0..report.steps.len()).map(|index| step(analysis, index, run_dir));
    steps.chain([summary(report, run_dir)]).collect()
}

/// What follows the steps. The verdict comes last.
pub fn summary(report: &Report, run_dir: &Path) -> String {
    let mut lines = Lines::new();
    lines.verbatim("");
    if let Some(report) = &report.gate {
        report.traces.iter().for_each(|trace| lines.push("Trace  ", &trace.drawn()));
        lines.verbatim("");
        if report.points > 0 {
            let head = [report.tally()].into_iter().chain(report.columns.iter().cloned()).collect();
            let rows = report.rows.iter().map(|row| {
                let cells = row.verdicts.iter().map(|verdict| gate::cell(verdict).to_owned());
                [row.point.clone()].into_iter().chain(cells).collect()
            });
            lines.table([head].into_iter().chain(rows));
            lines.verbatim("");
        }
    } else if !report.phases.is_empty() {
        let head = ["Phase", "Took", "Settled"].into_iter();
        let head = head.chain(wording::PERCENTILES.map(|(_, name)| name)).map(str::to_owned);
        let mut head = Vec::from_iter(head);
        head[3].insert_str(0, "Latency ");
        let rows = report.phases.iter().map(|phase| {
            let took = phase.seconds.map_or("unknown".to_owned(), |it| Unit::Seconds.show(it));
            let row = [phase.name.clone(), took, phase.metrics.show(Metric::Throughput)];
            let latencies = wording::PERCENTILES.map(|(metric, _)| phase.metrics.show(metric));
            row.into_iter().chain(latencies).collect()
        });
        lines.table([head].into_iter().chain(rows));
        lines.verbatim("");
    }
    for phase in &report.phases {
        for group in phase.dead_letters.iter().take(5) {
            let (count, cause) = (Unit::Count.show(group.count as f64), group.death.describe());
            lines.push("Dead    ", &format!("{count} in phase {}: {cause}", phase.name));
        }
    }
    if let Some(broker) = &report.broker {
        lines.push("Broker  ", &wording::broker(broker));
    }
    lines.verbatim(&format!("Report  {}", printable(&run_dir.to_string_lossy())));
    if report.debug_build {
        lines.push("Note    ", wording::DEBUG_NOTE);
    }
    if let Some(why) = &report.incomplete {
        lines.push("Note    ", &wording::sentence(why));
    }
    lines.verbatim("");
    let (tally, took) = (wording::tally(report), Unit::Seconds.show(report.seconds));
    let verdict = format!("{}: {tally} in {took}; {}", report.scenario, wording::scale(report));
    lines.push(&format!("{}  ", badge(report.verdict)), &verdict);
    lines.text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wrapped(columns: usize, label: &str) -> String {
        let mut lines = Lines::within(columns);
        lines.push(label, "212 acks were issued and never applied");
        lines.text
    }

    #[test]
    fn text_wraps_beside_a_short_label_and_under_a_long_one() {
        assert_eq!(wrapped(30, "ok  "), "ok  212 acks were issued and\n    never applied\n");
        assert_eq!(
            wrapped(30, "FAIL  s14.10  Lost  "),
            "FAIL  s14.10  Lost  212 acks\n      were issued and never\n      applied\n"
        );
        assert_eq!(wrapped(usize::MAX, "").lines().count(), 1);
    }
}
