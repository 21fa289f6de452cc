//! `--engine kubernetes`, against a real control plane whose pods are processes.

use std::{fs, process::Command};

use ackcheck::broker::shipped::PASSWORD;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{ENDLESS, cluster::Cluster, report};
use crate::{
    harness::live::{Live, eventually},
    support::{self, Finished, Sandbox},
};

#[test]
fn a_dry_run_prints_the_manifests_without_the_password_and_needs_no_cluster() {
    let sandbox = Sandbox::private();
    let mut command = sandbox.command(&["run", "soak", "--engine", "kubernetes", "--dry-run"]);
    command.args([
        "--shards",
        "7",
        "--image",
        "a\"b: c",
        "--url",
        "redis://me:hunter2@127.0.0.1:1",
    ]);
    let printed = Finished::of(command.env("PATH", "")).exits(0);
    let items = &printed.json()["items"];
    let (job, secret) = (&items[0]["spec"], &items[1]);
    assert_eq!((&job["completionMode"], &job["completions"]), (&"Indexed".into(), &7.into()));
    assert_eq!(job["template"]["spec"]["containers"][0]["image"], "a\"b: c");
    assert_eq!(secret["data"], serde_json::json!({ "assignment.json": "***" }));
    assert!(!printed.stdout.contains("hunter2"));
    assert_eq!(fs::read_dir(sandbox.path()).unwrap().count(), 0);
}

/// One test, since a control plane is slow to start.
#[tokio::test]
#[ignore = "needs --all"]
async fn the_job_gives_a_verdict_names_what_stops_it_and_never_stays() {
    let (sandbox, broker) = (Sandbox::private(), support::throwaway("redis").await);
    let (cluster, url) = (Cluster::start().await, broker.endpoint.url_with_password());
    fs::write(sandbox.path().join("endless.yaml"), ENDLESS).unwrap();
    let run = |scenario: &str, image: &str, user: &str, out: &str| -> Command {
        let mut command = sandbox.command(&["run", scenario, "--url", &url, "--out", out]);
        command.args(["--engine", "kubernetes", "--image", image, "--shards", "2"]);
        cluster.lead(command.envs([("STORM_WAVES", "5"), ("STORM_WAVE_SIZE", "3")]), user);
        command
    };
    let says = |ended: Finished, code: i32, words: &str| {
        let ended = ended.exits(code);
        assert!(ended.stderr.contains(words), "{}", ended.stderr);
        assert!(!ended.stderr.contains(PASSWORD) && !ended.stdout.contains(PASSWORD));
        assert_eq!(cluster.objects(), [] as [serde_json::Value; 0]);
    };
    let under_way = async |out: &str| {
        let mut live = Live::start(&mut run("endless.yaml", "ackcheck", "admin", out));
        live.prints("endless.2").await;
        live
    };

    says(Finished::of(&mut run("storm", "ackcheck", "admin", "whole")), 0, "namespace load");
    let whole = sandbox.path().join("whole");
    assert_eq!(report(&whole).phases[0].metrics.settled, Some(20));
    for file in ["report.json", "report.html", "shards.json"] {
        assert!(!fs::read_to_string(whole.join(file)).unwrap().contains(PASSWORD), "{file}");
    }

    let refused = Finished::of(&mut run("storm", "ackcheck", "guest", "refused"));
    says(refused, 4, "refuses you the permission to create jobs");
    let unpulled = Finished::of(&mut run("storm", "absent", "admin", "unpulled"));
    says(unpulled, 4, "cannot start: ErrImagePull: absent");

    let live = under_way("killed").await;
    let pid = fs::read_to_string(cluster.folder.path().join("pid-1")).unwrap();
    kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGKILL).unwrap();
    says(live.ends_promptly().await, 4, "shard 2 is gone: pod ackcheck-");
    sandbox.run(&["report", "killed"]).exits(3);

    let live = under_way("interrupted").await;
    live.signal(Signal::SIGINT);
    says(live.ends_promptly().await, 130, "Interrupted");

    let live = under_way("abandoned").await;
    let objects = cluster.objects();
    assert!(objects.len() == 2 && !objects[0].to_string().contains(PASSWORD));
    live.signal(Signal::SIGKILL);
    eventually("the Job and its Secret expire", async || {
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        cluster.objects().is_empty()
    })
    .await;
    sandbox.run(&["report", "abandoned"]).exits(3);
}
