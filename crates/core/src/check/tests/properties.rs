//! Seeded random runs, in which each message's fate is known beforehand.

use fastrand::Rng;

use crate::{
    check::{
        Judge,
        story::{Story, run, sink},
    },
    model::check::{Check, Verdict},
};

const SEEDS: u64 = 100;

/// What happens to `M`, and its settled, dead-lettered, abandoned, lost, repeated executions and
/// lost settlements. What follows `|` happens in the audit.
type Fate = (&'static str, [u64; 6]);

const SOUND: [Fate; 6] = [
    ("send M; deliver M; execute M; ack M", [1, 0, 0, 0, 0, 0]),
    ("publish M; deliver M; execute M; ack M; accept M", [1, 0, 0, 0, 0, 0]),
    ("send M; work M; work M", [1, 0, 0, 0, 1, 0]),
    ("publish M; unknown M; send M'; work M'; work M", [1, 0, 0, 0, 1, 0]),
    ("send M; deliver M; fail M; return M; work M@0", [1, 0, 0, 0, 0, 0]),
    ("send M; deliver M; reject M | dead M", [0, 1, 0, 0, 0, 0]),
];
const BAD: [Fate; 5] = [
    ("send M", [0, 0, 0, 1, 0, 0]),
    ("send M; deliver M; ack M", [0, 0, 0, 1, 0, 0]),
    ("send M; deliver M; fail M; return M", [0, 0, 0, 1, 0, 0]),
    ("send M; work M; receipt M | found M", [0, 0, 1, 0, 0, 1]),
    ("send M; deliver M; execute M; discard M; work M@0 | found M", [0, 0, 1, 0, 1, 2]),
];

/// Interleaves the messages' lives at random.
fn tell(fates: &[Fate], rng: &mut Rng) -> Story {
    let (mut lives, mut audit) = (Vec::new(), String::new());
    for (number, (fate, _)) in (1..).zip(fates) {
        let fate = fate.replace('M', &format!("w{number}"));
        let (life, found) = fate.split_once('|').unwrap_or((&fate, ""));
        lives.push(Vec::from_iter(life.rsplit(';').map(str::to_owned)));
        audit += &format!("{found};");
    }
    let mut script = String::new();
    while !lives.is_empty() {
        let next = rng.usize(..lives.len());
        script += &format!("{}; +{}ms;", lives[next].pop().unwrap(), rng.u8(..3));
        lives.retain(|life| !life.is_empty());
    }
    run(sink(fates.len() as u32).replicas(2), &format!("start; {script} drain; {audit}"))
}

fn draw(fates: &[Fate], rng: &mut Rng) -> Vec<Fate> {
    (0..rng.usize(1..20)).map(|_| fates[rng.usize(..fates.len())]).collect()
}

#[test]
fn the_metrics_are_the_sum_of_each_messages_fate_in_any_interleaving() {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let fates = draw(&[&SOUND[..], &BAD].concat(), &mut rng);
        let story = tell(&fates, &mut rng);
        let m = story.metrics();
        let measured = [
            m.settled,
            m.dead_lettered,
            m.abandoned,
            m.lost,
            m.repeated_executions,
            m.settlements_lost,
        ];
        let sums = std::array::from_fn(|index| Some(fates.iter().map(|fate| fate.1[index]).sum()));
        assert_eq!((measured, m.expected), (sums, Some(fates.len() as u64)), "seed {seed}");
    }
}

#[test]
fn no_number_of_duplicates_hides_one_bad_message() {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let mut fates = draw(&SOUND, &mut rng);
        assert_eq!(tell(&fates, &mut rng).judge.verdict(), Verdict::Pass, "seed {seed}");
        fates.insert(rng.usize(..=fates.len()), BAD[rng.usize(..BAD.len())]);
        let story = tell(&fates, &mut rng);
        let verdicts = [story.judge.verdict(), story.check(Check::Accounting).verdict];
        assert_eq!(verdicts, [Verdict::Fail; 2], "seed {seed}");
    }
}

#[test]
fn no_prefix_of_a_passing_history_passes_or_fails() {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let story = tell(&draw(&SOUND, &mut rng), &mut rng);
        let mut judge = Judge::new(story.ledger().info.clone()).unwrap();
        for record in &story.records {
            assert_eq!(judge.verdict(), Verdict::Inconclusive, "seed {seed}");
            judge.apply(record);
        }
        assert_eq!((judge.verdict(), judge.steps), (Verdict::Pass, story.judge.steps));
    }
}
