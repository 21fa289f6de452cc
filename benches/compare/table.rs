//! Medians and ratios, as Markdown.

use ackcheck::model::text::grouped;

use crate::rounds::{Contender, Race, Sample};

type Measure = fn(&Sample) -> f64;
type Row = Vec<String>;

const THROUGHPUT: Measure = |it| it.per_second;
const TIME: Measure = |it| it.cost.seconds;
const CPU: Measure = |it| it.cost.cpu_seconds;
const MEMORY: Measure = |it| it.cost.peak_bytes;

pub fn median<T>(samples: &[T], measure: impl Fn(&T) -> f64) -> f64 {
    let mut values = Vec::from_iter(samples.iter().map(measure));
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

pub fn draw(races: &[Race]) -> String {
    let clients = "Client | Rounds | Messages/s | Range | Of the ceiling | Whole process \
                   | CPU per message | Peak memory";
    let ratios = "Client | Throughput | Whole process | CPU | Memory";
    [
        table("Each client", clients, races, each_client),
        table("ackcheck over each other client", ratios, races, others),
        table("Judging a saved history", "Events/s | Bytes an event", races, judging),
        table("Paced at half the ceiling", "Rate achieved | Worst lag", races, pacing),
        table("Through an idle tap", "Change in throughput", races, tap),
    ]
    .concat()
}

/// Nothing, if it would have no rows.
fn table<R: IntoIterator<Item = Row>>(
    title: &str,
    columns: &str,
    races: &[Race],
    rows: impl Fn(&Race) -> R,
) -> String {
    let lines = races.iter().flat_map(|race| {
        let (broker, messages) = (&race.broker, grouped(race.messages.into()));
        let line = move |row: Row| format!("| {broker} | {messages} | {} |\n", row.join(" | "));
        rows(race).into_iter().map(line)
    });
    let (lines, rule) = (String::from_iter(lines), "--:|".repeat(columns.split('|').count()));
    match lines.is_empty() {
        true => lines,
        false => {
            format!("### {title}\n\n| Broker | Messages | {columns} |\n|---|--:|{rule}\n{lines}\n")
        }
    }
}

/// `None` for those that have a table of their own.
fn title(race: &Race, contender: Contender) -> Option<&'static str> {
    Some(match contender {
        Contender::Ceiling => "bare client",
        Contender::Laden => "laden client",
        Contender::Ackcheck => "ackcheck",
        Contender::Peer | Contender::Verifier => race.peers.get(&contender)?.title(),
        Contender::Tap | Contender::Paced => return None,
    })
}

fn each_client(race: &Race) -> Vec<Row> {
    let row = |(&contender, taken): (&Contender, &Vec<Sample>)| {
        let title = title(race, contender)?;
        let rates = || taken.iter().map(|it| it.per_second as u64);
        let [least, most] = [rates().min(), rates().max()].map(|it| grouped(it.unwrap_or(0)));
        Some(vec![
            title.to_owned(),
            taken.len().to_string(),
            grouped(median(taken, THROUGHPUT) as u64),
            if taken.len() > 1 { format!("{least}–{most}") } else { String::new() },
            format!("{:.2}", ratio(race, contender, Contender::Ceiling, THROUGHPUT)?),
            format!("{:.2} s", median(taken, TIME)),
            format!("{:.1} µs", median(taken, CPU) * 1e6 / f64::from(race.messages)),
            format!("{:.0} MB", median(taken, MEMORY) / 1e6),
        ])
    };
    race.samples.iter().filter_map(row).collect()
}

fn ratio(race: &Race, of: Contender, to: Contender, measure: Measure) -> Option<f64> {
    Some(median(race.samples.get(&of)?, measure) / median(race.samples.get(&to)?, measure))
}

fn others(race: &Race) -> Vec<Row> {
    let row = |&other: &Contender| {
        let of =
            |measure| Some(format!("{:.2}", ratio(race, Contender::Ackcheck, other, measure)?));
        let ratios = [THROUGHPUT, TIME, CPU, MEMORY].map(of);
        [title(race, other).map(str::to_owned)].into_iter().chain(ratios).collect()
    };
    race.samples.keys().filter(|&&it| it != Contender::Ackcheck).filter_map(row).collect()
}

fn tap(race: &Race) -> Option<Row> {
    let kept = ratio(race, Contender::Tap, Contender::Ackcheck, THROUGHPUT)?;
    Some(vec![format!("{:+.1}%", (kept - 1.0) * 100.0)])
}

fn judging(race: &Race) -> Option<Row> {
    let taken = race.samples.get(&Contender::Ackcheck)?.iter().map(|it| it.judging);
    let taken: Vec<_> = taken.collect::<Option<_>>()?;
    Some(vec![
        grouped(median(&taken, |it| it.events_per_second) as u64),
        format!("{:.1}", median(&taken, |it| it.bytes_per_event)),
    ])
}

fn pacing(race: &Race) -> Option<Row> {
    let taken = race.samples.get(&Contender::Paced)?.iter().map(|it| it.pacing);
    let taken: Vec<_> = taken.collect::<Option<_>>()?;
    Some(vec![
        format!("{:.2}%", median(&taken, |it| it.achieved) * 100.0),
        format!("{:.1} ms", median(&taken, |it| it.lag_seconds) * 1e3),
    ])
}
