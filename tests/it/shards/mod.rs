//! A run in shards has one verdict, which no shard escapes.

mod cluster;
mod kubernetes;
mod soak;

use std::{fs, path::Path};

use ackcheck::{
    analysis::RunAnalysis,
    broker::driver_for,
    model::metric::{Metric, Unit},
    report::Report,
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    harness::live::Live,
    support::{
        self, Sandbox,
        liar::{Liar, Lies},
    },
};

/// It runs until it is stopped.
const ENDLESS: &str = "name: endless\nroutes: { sink: {} }\n\
    steps: [start_workers, publish: { to: sink, count: 100000, rate: 20 }, drain]";

fn report(folder: &Path) -> Report {
    serde_json::from_slice(&fs::read(folder.join("report.json")).unwrap()).unwrap()
}

#[test]
#[ignore = "needs --all"]
fn four_shards_give_the_accounts_of_one_and_totals_are_judged_on_their_sum() {
    let scenario = "
routes:
  fanout:
    adapter: { synthetic_fanout: { to: sink, children: 3 } }
  sink:
    concurrency: 8
    fail: [{ messages: [every 50], then: reject }, { messages: [w77/c2], attempts: 1, then: requeue }]
steps:
  - start_workers
  - publish: { to: fanout, count: 103 }
  - publish: { to: sink, count: 10, rate: 100 }
  - drain
  - check: { accounting: complete, expected: 422, dead_lettered: 6 }
  - check: { executions: '<= 200' }
";
    let sandbox = Sandbox::shared();
    let one = sandbox.gate_of(scenario, &["--broker", "redis"], 1);
    let four = sandbox.gate_of(scenario, &["--broker", "redis", "--shards", "4"], 1);
    assert_eq!((four.shards, four.failed()), (Some(4), ["executions"].into()));
    let is_account = |it: &&Metric| matches!(it.unit(), Unit::Count | Unit::Share | Unit::Factor);
    for &metric in Metric::ALL.iter().filter(is_account) {
        assert_eq!(four.metrics().get(metric), one.metrics().get(metric), "{metric:?}");
    }
    assert_eq!(four.phases[0].samples[&Metric::WorstDeliveries], ["w77/c2"]);
    assert_eq!(four.phases[0].dead_letters.iter().map(|it| it.count).sum::<u64>(), 6);

    let analysis = RunAnalysis::load(&four.folder).unwrap();
    let (samples, metrics) = (&analysis.series[0].samples, four.metrics());
    let last = samples.last().unwrap();
    assert_eq!((last.accepted, Some(last.workers[0].delivered)), (422, metrics.deliveries));
    assert_eq!(Some(samples.iter().map(|it| it.latency_us.len()).sum()), metrics.executions);

    let [one, folder] = [&one, &four].map(|ran| ran.folder.to_str().unwrap());
    let saved = fs::read_to_string(four.folder.join("report.json")).unwrap();
    assert_eq!(sandbox.run(&["report", folder, "--json"]).exits(1).stdout, saved);
    let timeline = sandbox.run(&["explain", folder, "w77/c2", "--json"]).exits(0).json();
    assert_eq!(timeline["deliveries"], 2);
    let compared = sandbox.run(&["compare", one, folder, "--tolerance", "10000000%"]).exits(0);
    assert!(compared.stdout.contains("1 shard, then 4 shards"), "{}", compared.stdout);
}

#[test]
#[ignore = "needs --all"]
fn a_loss_that_the_broker_hides_in_one_shard_fails_the_run_and_is_named() {
    let (sandbox, broker) = (Sandbox::shared(), support::broker("redis"));
    let liar =
        Liar::start(&broker.endpoint, "-003.sink", Lies { lost_publishes: 1, ..<_>::default() });
    let scenario = "routes: { sink: {} }\nsteps: [start_workers, publish: { to: sink, count: 40 }, \
                    wait: { until: { acked: 90% } }, drain: { stall: 3s }]";
    let url = liar.endpoint.url_with_password();
    let ran = sandbox.gate_of(scenario, &["--url", &url, "--shards", "4"], 1);
    assert_eq!((ran.metrics().lost, ran.metrics().expected), (Some(1), Some(40)));
    // It is the first message of the third shard.
    assert_eq!(ran.phases[0].samples[&Metric::Lost], ["w21"]);
    assert!(ran.stdout.contains("For example: w21.") && ran.stdout.contains("Shard 3: "));
    let timeline = sandbox.run(&["explain", ran.folder.to_str().unwrap(), "w21"]).exits(0);
    assert!(timeline.stdout.contains("lost"), "{}", timeline.stdout);
}

#[test]
#[ignore = "needs --all"]
fn a_fault_lands_in_each_shard_and_a_history_that_is_missing_cut_or_swapped_never_passes() {
    let scenario = "routes: { sink: { window: 5 } }
steps:
  - publish: { to: sink, count: 100 }
  - fault: { reset: sink, when: { acked: 40% } }
  - start_workers
  - drain
  - check: { accounting: complete, expected: 100, delivery_amplification: '<= in_flight' }
";
    let sandbox = Sandbox::shared();
    let ran = sandbox.gate_of(scenario, &["--broker", "redis", "--shards", "2"], 0);
    assert!(matches!(&ran.phases[0].faults[..], [fault] if fault.hit && fault.in_flight >= 2));
    let folder = ran.folder.to_str().unwrap();
    sandbox.run(&["report", &format!("{folder}/shard-1")]).exits(2);
    let [first, second] = [1, 2].map(|it| ran.folder.join(format!("shard-{it}/history.jsonl.zst")));
    let whole = fs::read(&second).unwrap();
    let repacked = zstd::encode_all(&*zstd::decode_all(&*whole).unwrap(), 9).unwrap();
    let changes =
        [Some(whole[..whole.len() / 2].to_vec()), Some(repacked), fs::read(first).ok(), None];
    for change in changes {
        change.map_or_else(|| fs::remove_file(&second), |it| fs::write(&second, it)).unwrap();
        let judged = sandbox.run(&["report", folder, "--json"]).exits(3).json();
        assert!(judged["incomplete"].as_str().unwrap().starts_with("shard 2: "), "{judged}");
        assert!(judged["phases"][0]["metrics"]["settled"].is_null());
    }
    fs::write(&second, whole).unwrap();
    sandbox.run(&["report", folder]).exits(0);
}

#[tokio::test]
#[ignore = "needs --all"]
async fn a_killed_shard_or_ctrl_c_stops_every_shard_and_leaves_no_queue() {
    let broker = support::broker("redis");
    // Its journal is its own, so no other test's run cleans up for it.
    let (sandbox, url) = (Sandbox::private(), broker.endpoint.url_with_password());
    fs::write(sandbox.path().join("endless.yaml"), ENDLESS).unwrap();
    for (out, code, why) in [("killed", 4, "shard 2 ended early (signal: 9"), ("stopped", 130, "")]
    {
        let folder = sandbox.path().join(out);
        let mut command = sandbox.command(&["run", "endless.yaml", "--shards", "3", "--url", &url]);
        let mut run = Live::start(command.arg("--out").arg(&folder));
        run.prints("endless.2").await;
        match code {
            4 => kill(process_naming(&folder.join("shard-2")), Signal::SIGKILL).unwrap(),
            _ => run.signal(Signal::SIGINT),
        }
        let ended = run.ends_promptly().await.exits(code);
        assert!(ended.stderr.contains(why), "{}", ended.stderr);
        sandbox.run(&["report", out]).exits(3);
        for shard in 1..=3 {
            let queue = format!("ackcheck.{}-00{shard}.sink", report(&folder).run_id);
            let exists = driver_for(&broker.endpoint).unwrap().exists(&queue).await;
            assert_eq!(exists.unwrap(), Some(false), "{out}: {queue}");
        }
    }
}

/// The one process that has this path, which is the test's own, among its arguments.
fn process_naming(path: &Path) -> Pid {
    let listed = std::process::Command::new("ps").args(["-ww", "-eo", "pid=,args="]).output();
    let listed = String::from_utf8_lossy(&listed.unwrap().stdout).into_owned();
    let found = Vec::from_iter(listed.lines().filter(|it| it.ends_with(path.to_str().unwrap())));
    assert_eq!(found.len(), 1, "{found:?}");
    Pid::from_raw(found[0].split_whitespace().next().unwrap().parse().unwrap())
}

#[test]
fn what_cannot_be_sharded_is_refused_before_anything_starts() {
    let sandbox = Sandbox::private();
    for (arguments, why) in [
        ("s14 --shards 2", "expect_outages"),
        ("worker-gate --worker w --shards 2", "`gate`"),
        ("storm --shards 361", "cannot share 360 messages"),
        ("storm --shards 0", "1..=500"),
        ("storm --shards 2 --step", "--step"),
        ("storm --engine kubernetes --image i", "--url"),
        ("storm --engine kubernetes --url redis://127.0.0.1:1", "--image"),
        ("storm --shards 2 --dry-run", "--engine kubernetes"),
        ("soak --worker live=w", "would pass for an outage"),
    ] {
        let arguments = Vec::from_iter(["run"].into_iter().chain(arguments.split(' ')));
        let said = sandbox.run(&arguments).exits(2).stderr;
        assert!(said.contains(why), "{said}");
    }
    assert_eq!(fs::read_dir(sandbox.path()).unwrap().count(), 0);
}
