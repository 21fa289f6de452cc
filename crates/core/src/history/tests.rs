use std::sync::Arc;

use fastrand::Rng;

use super::{FILE_NAME, HistoryError, Reader, Writer};
use crate::{
    check::{
        Judge,
        story::{Story, begin, fanout, run, sink},
    },
    model::{
        check::{Bound, Check, Comparison, Limit, PolicyDemand, Verdict},
        event::{Event, Record, RunEnd},
        metric::Metric,
        run::RunInfo,
    },
};

/// Two phases, with every kind of event and check.
fn eventful() -> Story {
    let mut story = begin(
        fanout(3, 2).keys(2).twice(),
        r#"ack_lag 1s; policy 3 200ms; start 5; +1s; lag 3ms; send w1..2; publish w3; refuse w3;
        {"counted":{"route":0,"moment":"before","counters":{"ready":0,"added":0}}};
        publish w3'; block producer; +2s; unblock producer; unknown w3'; deliver w1..2;
        publish w1/c1..2; assume w1/c1..2; execute w1; ack w1; receipt w1; fail w2; return w2;
        trip fanout; pause sink; +1s; resume sink; reset fanout; foreign sink;
        work w1/c1; deliver w1/c2; corrupt w1/c2; fault severs broker timed; break sink; +1s;
        unreachable sink; undo 1; join sink; stale w1/c2@1; deny w1/c2@1; deliver w1/c1; skip w1/c1;
        discard w1/c1; deliver w2; reject w2; unsubscribe fanout; crash fanout; +9s; stall;
        found w1/c1; dead w2; audit; open; start; send w4; fault failover sink; work w4; undo;
        spawn sink#1; join sink 5 timer 9s; cancel sink; rejoin sink; assign sink; reap sink 1s;
        publish w5/c1; rollback w5/c1; deliver w5; extend w5; call w5; doubt w5; expire w5;
        fault drops_acks sink#1; send w4/c1..2; work w4/c2; undo 1; drain;
        {"counted":{"route":1,"moment":"released","counters":{"ready":1,"added":2}}}; audit"#,
    );
    let limits = [Limit::Value(0.999), Limit::InFlight, Limit::Dropped, Limit::Policy];
    let bounds = Metric::ALL.iter().zip(limits.into_iter().cycle());
    let bounds = bounds.map(|(&metric, limit)| {
        Check::Bound(Bound { metric, comparison: Comparison::Below, limit })
    });
    let others = [
        Check::Accounting,
        Check::Counters,
        Check::QueuesEmpty,
        Check::Policy(PolicyDemand::default()),
    ];
    bounds.chain(others).for_each(|check| story.record(Event::Checked(Box::new(check))));
    story.record(Event::Observed { verdict: Verdict::Pass, text: "two\nlines".to_owned() });
    story.record(Event::StepEnded);
    story.record(Event::Ended(RunEnd::Completed));
    assert_eq!(story.judge.damage, None);
    story
}

fn saved(story: &Story) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(FILE_NAME);
    let mut writer = Writer::create(&path, &story.ledger().info).unwrap();
    story.records.iter().for_each(|record| writer.push(record.clone()));
    writer.finish().unwrap();
    std::fs::read(path).unwrap()
}

fn read(bytes: &[u8]) -> Result<(RunInfo, Vec<Record>), HistoryError> {
    let (info, mut reader) = Reader::open(bytes)?;
    let records = std::iter::from_fn(|| reader.next_record().transpose());
    Ok((info, records.collect::<Result<_, _>>()?))
}

fn compressed(text: &[u8]) -> Vec<u8> {
    zstd::encode_all(text, 1).unwrap()
}

#[test]
fn what_is_written_is_read_back() {
    for story in [eventful(), run(sink(2000), "start; send w1..2000; work w1..2000")] {
        let (info, records) = read(&saved(&story)).unwrap();
        assert_eq!((&info, &records), (&*story.ledger().info, &story.records));
    }
}

#[test]
fn skipping_other_messages_leaves_every_other_event() {
    let (story, wanted) = (eventful(), [1, 3]);
    let bytes = saved(&story);
    let (_, mut reader) = Reader::open(&bytes[..]).unwrap();
    let kept = Vec::from_iter(std::iter::from_fn(|| reader.next_about(&wanted).unwrap()));
    let mut expected = story.records;
    expected.retain(|record| record.1.message().is_none_or(|it| wanted.contains(&it)));
    assert_eq!(kept, expected);
}

#[test]
fn a_file_cut_at_any_byte_is_known_to_be_damaged() {
    let bytes = saved(&run(sink(5), "start; send w1..5; work w1..5"));
    for length in 0..bytes.len() {
        assert!(matches!(read(&bytes[..length]), Err(HistoryError::Damaged { .. })), "{length}");
    }
}

#[test]
fn an_altered_byte_is_noticed_or_changes_nothing() {
    let bytes = saved(&run(sink(5), "start; send w1..5; work w1..5"));
    let whole = read(&bytes).unwrap();
    let mut rng = Rng::with_seed(1);
    for position in 0..bytes.len() {
        let mut altered = bytes.clone();
        altered[position] ^= 1 << rng.u8(..8);
        assert!(read(&altered).ok().is_none_or(|read| read == whole), "byte {position}");
    }
}

#[test]
fn another_format_is_named_before_its_fields_are_read() {
    let newer = read(&compressed(b"{\"format\":3,\"routes\":7}\n"));
    assert!(matches!(newer, Err(HistoryError::UnknownFormat(3))));
}

#[test]
fn an_endless_line_is_refused() {
    let why = read(&compressed(&vec![b'x'; 40 << 20])).unwrap_err();
    assert!(matches!(why, HistoryError::Damaged { line: 1, .. }));
}

#[test]
fn a_full_disk_is_reported() {
    let full = std::path::Path::new("/dev/full");
    let outcome = Writer::create(full, &sink(1)).and_then(Writer::finish);
    assert!(outcome.is_err());
}

/// Changes what the checksum would otherwise protect, so that the judge sees it.
fn mutate(lines: &mut Vec<String>, rng: &mut Rng) {
    const NUMBERS: [u64; 9] = [0, 1, 2, 3, 7, 255, 65_536, u32::MAX as u64, u64::MAX];
    let (one, other) = (rng.usize(1..lines.len()), rng.usize(1..lines.len()));
    match rng.u8(..8) {
        0 => drop(lines.remove(one)),
        1 => lines.insert(other, lines[one].clone()),
        2 => lines.swap(one, other),
        choice => {
            let line = &mut lines[if choice == 3 { 0 } else { one }];
            let digits =
                Vec::from_iter(line.match_indices(|c: char| c.is_ascii_digit()).map(|(at, _)| at));
            let start = digits[rng.usize(..digits.len())];
            let length = line[start..].bytes().take_while(u8::is_ascii_digit).count();
            line.replace_range(
                start..start + length,
                &NUMBERS[rng.usize(..NUMBERS.len())].to_string(),
            );
        }
    }
}

#[test]
fn no_mutation_of_a_history_panics_the_judge() {
    let text = String::from_utf8(zstd::decode_all(&saved(&eventful())[..]).unwrap()).unwrap();
    let seeds = std::env::var("ACKCHECK_FUZZ_SEEDS").map_or(500, |seeds| seeds.parse().unwrap());
    let mut judged = 0;
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
        (0..rng.u8(1..8)).for_each(|_| mutate(&mut lines, &mut rng));
        let outcome = std::panic::catch_unwind(|| {
            let (info, records) = read(&compressed(lines.join("\n").as_bytes())).ok()?;
            let mut judge = Judge::new(Arc::new(info)).ok()?;
            records.iter().for_each(|record| judge.apply(record));
            Some(judge.verdict())
        });
        let verdict = outcome.unwrap_or_else(|_| panic!("seed {seed}"));
        assert_ne!(verdict, Some(Verdict::Pass), "seed {seed}");
        judged += u64::from(verdict.is_some());
    }
    assert!(judged > seeds / 3, "only {judged} mutants got as far as the judge");
}

#[test]
fn format_1_is_read_as_the_current_one() {
    let old = r#"[1,{"broker_ready":{"url":"","product":"","protocol":"","durable_acks":true,"ack_lag_ms":0}}]
        [2,{"unsubscribed":{"session":7}}]
        [3,{"fault_armed":{"description":"restart broker","scope":"broker","effect":"severs","timed":true}}]
        [4,{"fault_armed":{"description":"reset broker","scope":"broker","effect":"severs","timed":true}}]
        [5,{"executed":[1,0,7]}]"#;
    let info = serde_json::to_string(&RunInfo { format: 1, ..sink(2) }).unwrap();
    let (_, records) = read(&compressed(format!("{info}\n{old}\n").as_bytes())).unwrap();
    let events = Vec::from_iter(records.into_iter().map(|record| record.1));
    let [
        Event::BrokerReady(broker),
        Event::Unsubscribed { consumer: 7 },
        Event::FaultArmed(restart),
        Event::FaultArmed(reset),
        Event::Executed(_),
    ] = &events[..]
    else {
        panic!("{events:?}")
    };
    assert!(broker.ack_receipts && restart.stops_broker && !reset.stops_broker);
    assert_eq!(restart.impact, reset.impact);
}
