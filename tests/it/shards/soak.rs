//! `soak`, against a broker that someone else restarts.

use std::fs;

use ackcheck::model::{check::Verdict, metric::Metric};

use super::report;
use crate::{
    harness::live::Live,
    support::{Sandbox, Throwaway, throwaway},
};

const SOAK: &str = include_str!("../../../scenarios/soak.yaml");

/// It publishes for 20 s, and has begun to when this returns.
async fn soak(sandbox: &Sandbox, broker: &Throwaway, scenario: &str, more: &[&str]) -> Live {
    let url = broker.endpoint.url_with_password();
    let mut command = sandbox.command(&["run", scenario, "--url", &url, "--out", "out"]);
    command.envs([("SOAK_MESSAGES", "800"), ("SOAK_RATE", "40"), ("SOAK_BACKLOG", "50")]);
    let mut run = Live::start(command.args(["--shards", "2"]).args(more));
    run.prints("restart the broker now").await;
    run
}

#[tokio::test]
#[ignore = "needs --all"]
async fn it_passes_across_a_restart_and_lists_the_outage() {
    let (sandbox, broker) = (Sandbox::private(), throwaway("redis").await);
    let run = soak(&sandbox, &broker, "soak", &[]).await;
    broker.container.stop_with_timeout(Some(0)).await.unwrap();
    broker.container.start().await.unwrap();
    let ended = run.ends().await.exits(0);
    assert!(ended.stdout.contains("the broker was back after"), "{}", ended.stdout);
    let phase = &report(&sandbox.path().join("out")).phases[0];
    assert_eq!(phase.metrics.settled, Some(850));
    assert!(phase.metrics.recovery_time.is_some());
    let stored: u64 = phase.faults.iter().filter(|it| it.is_outage).map(|it| it.backlog).sum();
    assert!(stored >= 50, "both shards saw it: {:?}", phase.faults);
}

#[tokio::test]
#[ignore = "needs --all"]
async fn it_fails_when_the_broker_comes_back_without_its_data() {
    let (sandbox, broker) = (Sandbox::private(), throwaway("redis").await);
    // What is lost never comes, and the usual wait for it is long.
    let impatient = SOAK.replace("drain: soak", "drain: { phase: soak, stall: 3s }");
    fs::write(sandbox.path().join("soak.yaml"), impatient).unwrap();
    let run = soak(&sandbox, &broker, "soak.yaml", &[]).await;
    let mut wipe = std::process::Command::new("docker");
    wipe.args(["exec", broker.container.id(), "sh", "-c", "rm -r /data/*"]);
    assert!(wipe.status().unwrap().success());
    broker.container.stop_with_timeout(Some(0)).await.unwrap();
    broker.container.start().await.unwrap();
    let ended = run.ends().await.exits(1);
    assert!(ended.stdout.contains("did not survive its restart"), "{}", ended.stdout);
    let phase = &report(&sandbox.path().join("out")).phases[0];
    assert_eq!((&*phase.routes[1].name, phase.routes[1].lost), ("backlog", Some(50)));
    assert!(!phase.samples[&Metric::Lost].is_empty());
}

#[tokio::test]
#[ignore = "needs --all"]
async fn a_broker_that_stays_away_ends_the_run_and_fails_nobody() {
    let (sandbox, broker) = (Sandbox::private(), throwaway("redis").await);
    let run = soak(&sandbox, &broker, "soak", &["--set", "SOAK_LONGEST_OUTAGE=1s"]).await;
    broker.container.stop_with_timeout(Some(0)).await.unwrap();
    let ended = run.ends_promptly().await.exits(4);
    assert!(ended.stderr.contains("longer than the 1s allowed"), "{}", ended.stderr);
    assert_eq!(report(&sandbox.path().join("out")).verdict, Verdict::Inconclusive);
}
