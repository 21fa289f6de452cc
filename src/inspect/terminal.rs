//! The inspection results as text. All of it passes through [`Lines`], which disarms it.

use std::time::Duration;

use super::{
    dead_letters::{DeadLetters, Grouped},
    diagnosis::Diagnosis,
    dump::{Dump, Reading, Shown},
    queues::{Queue, Survey, Trend},
};
use crate::{
    broker::inspector::EntryState,
    model::text::{counted, grouped},
    report::terminal::Lines,
};

const UNKNOWN: &str = "?";
const MAX_GROUPS: usize = 20;
const MAX_TARGETS: usize = 3;

pub fn diagnosis(diagnosis: &Diagnosis) -> String {
    let mut page = Lines::new();
    page.push("", &diagnosis.url);
    for step in &diagnosis.steps {
        let mark = if step.ok { "ok" } else { "FAIL" };
        page.push(&format!("{mark:6}{:7}{:9.1} ms  ", step.phase, step.ms), &step.detail);
    }
    if let Some(it) = diagnosis.tls.as_ref().and_then(|tls| tls.certificate.as_ref()) {
        let (names, left) = (it.names.join(", "), counted(it.days_left.max(0) as u64, "day"));
        page.push("Certificate: ", &format!("{} for {names}, issued by {}", it.subject, it.issuer));
        page.push("Expires: ", &format!("{}, in {left}", it.expires_at));
    }
    if let Some((trip, why)) =
        diagnosis.pubsub.iter().find_map(|it| Some((it, it.not_removed.as_ref()?)))
    {
        page.push("", &format!("The queue {} may still be on the broker: {why}", trip.queue));
    }
    page.text
}

pub fn survey(survey: &Survey) -> String {
    let mut page = Lines::new();
    if survey.queues.is_empty() {
        page.push("", "The broker has no queues.");
        return page.text;
    }
    table(&mut page, &survey.queues);
    survey.note.iter().for_each(|note| page.push("", note));
    page.text
}

fn table(page: &mut Lines, queues: &[Queue]) {
    let heads = [
        "Queue",
        "Depth",
        "In flight",
        "Consumers",
        "In/s",
        "Out/s",
        "Empty in",
        "Dead letters to",
    ];
    let rows = Vec::from_iter(queues.iter().map(row));
    let has_unknown = rows.iter().flatten().any(|cell| cell == UNKNOWN);
    let rows = rows.into_iter().zip(queues).flat_map(|(row, queue)| {
        // A list of many queues shows only the partitions that are behind.
        let shown = queue.partitions.iter().filter(|it| it.lag > 0 || queues.len() == 1);
        let below = shown.map(|it| {
            let place = format!("partition {} at {} of {}", it.partition, it.committed, it.end);
            let cells = [format!("- {place}"), grouped(it.lag)].into_iter();
            cells.chain(std::iter::repeat(String::new())).take(heads.len()).collect()
        });
        [row].into_iter().chain(below)
    });
    page.table([heads.map(String::from).to_vec()].into_iter().chain(rows));
    let legend = [
        queues.iter().any(|it| it.dead_letter_queue.is_some()).then_some("* a dead-letter queue"),
        has_unknown.then_some("? the broker did not say"),
    ];
    if legend != [None; 2] {
        page.push("", &Vec::from_iter(legend.into_iter().flatten()).join("   "));
    }
}

fn row(queue: &Queue) -> Vec<String> {
    let rate = |rate: Option<f64>| {
        or_unknown(rate.map(|rate| match rate {
            0.001..10.0 => format!("{rate:.1}"),
            _ => grouped(rate.round() as u64),
        }))
    };
    let empty_in = queue.trend.map(|trend| match trend {
        Trend::Empty => "empty".to_owned(),
        Trend::Draining => span(queue.empty_in_seconds.unwrap_or_default().ceil()),
        Trend::Steady => "never".to_owned(),
        Trend::Growing => "growing".to_owned(),
    });
    let targets = queue.dead_letters_to.as_ref().map(|targets| match targets.len() {
        0 => "(discarded)".to_owned(),
        1..=MAX_TARGETS => targets.join(", "),
        many => counted(many as u64, "queue"),
    });
    vec![
        format!("{}{}", queue.name, if queue.dead_letter_queue.is_some() { " *" } else { "" }),
        or_unknown(queue.depth.map(grouped)),
        or_unknown(queue.in_flight.map(grouped)),
        or_unknown(queue.consumers.map(grouped)),
        rate(queue.rates.in_per_second),
        rate(queue.rates.out_per_second),
        or_unknown(empty_in),
        or_unknown(targets),
    ]
}

fn or_unknown(text: Option<String>) -> String {
    text.unwrap_or_else(|| UNKNOWN.to_owned())
}

/// Its two largest units, as in "3h 20m".
fn span(seconds: f64) -> String {
    let whole = humantime::format_duration(Duration::from_secs(seconds as u64)).to_string();
    Vec::from_iter(whole.split(' ').take(2)).join(" ")
}

pub fn dump(dump: &Dump) -> String {
    let mut page = Lines::new();
    table(&mut page, std::slice::from_ref(&dump.queue));
    page.verbatim("");
    if !dump.entries.is_empty() {
        let heads = ["Message", "State", "Age", "Retries", "Bytes"].map(String::from).to_vec();
        page.table([heads].into_iter().chain(dump.entries.iter().map(entry)));
        let order = if dump.in_delivery_order == Some(true) { "in" } else { "not all in" };
        let depth = or_unknown(dump.queue.depth.map(grouped));
        page.push("", &format!("{} of {depth} shown, {order} delivery order.", dump.entries.len()));
    }
    if let Some(why) = &dump.why_no_list {
        page.push("No list: ", &format!("{why}."));
    } else if dump.entries.is_empty() && dump.queue.depth != Some(0) {
        page.push("", "The broker listed no messages.");
    }
    let evidence = dump.evidence.join("; ");
    let reading = match dump.reading {
        Some(Reading::Empty) => "the queue is empty.".to_owned(),
        Some(Reading::Volume) => format!("volume. {evidence}."),
        Some(Reading::RetryStorm) => format!("a retry storm. {evidence}."),
        None => match (dump.queue.depth, dump.queue.ready) {
            (None, Some(ready)) => format!("{} ready; retries are not shown.", grouped(ready)),
            _ => "unknown, since the broker shows nothing about retries.".to_owned(),
        },
    };
    page.push("Reading: ", &reading);
    dump.notes.iter().for_each(|note| page.push("", note));
    page.text
}

fn entry(entry: &Shown) -> Vec<String> {
    let state = match entry.state {
        EntryState::Ready => "ready",
        EntryState::InFlight => "in flight",
        EntryState::Scheduled => "scheduled",
    };
    let retried = entry.retried.map(|retried| if retried { "some" } else { "none" }.to_owned());
    vec![
        entry.id.clone(),
        state.to_owned(),
        or_unknown(entry.age_seconds.map(span)),
        or_unknown(entry.retries.map(grouped).or(retried)),
        or_unknown(entry.bytes.map(grouped)),
    ]
}

pub fn dead_letters(found: &DeadLetters) -> String {
    let mut page = Lines::new();
    for queue in &found.queues {
        page.push("", &heading(queue));
        for group in queue.groups.iter().take(MAX_GROUPS) {
            page.push(&format!("{:>9}  ", grouped(group.count)), &group.death.describe());
            page.push(&" ".repeat(11), &format!("such as {}", group.examples.join(", ")));
        }
        if let left @ 1.. = queue.groups.len().saturating_sub(MAX_GROUPS) {
            page.push("  ", &format!("--json has {}.", counted(left as u64, "more group")));
        }
    }
    match found.empty_queues as u64 {
        0 if found.queues.is_empty() => {
            page.push("", "No queue was recognised as a dead-letter queue. Name one to read it.");
        }
        0 => {}
        empty => page.push("", &format!("{}.", counted(empty, "empty dead-letter queue"))),
    }
    found.notes.iter().for_each(|note| page.push("", note));
    page.text
}

fn heading(queue: &Grouped) -> String {
    let depth = queue.depth.map_or("depth unknown".to_owned(), |depth| counted(depth, "message"));
    let read = queue.read.map(|read| read as u64);
    let parts = [
        Some(format!("{}: {depth}", queue.name)),
        read.filter(|_| read != queue.depth).map(|read| format!("{} read", grouped(read))),
        queue.matched.filter(|_| queue.matched != read).map(|n| format!("{} matched", grouped(n))),
        queue.why_not_read.as_ref().map(|why| format!("not read: {why}")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}
