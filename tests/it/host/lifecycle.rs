//! A shipped broker, on each runtime.

use std::{fs, net::TcpStream};

use ackcheck::{
    broker::{BrokerError, shipped},
    model::policy::Attempts,
};

use super::*;

support::on_runtimes!([
    the_last_run_stops_what_a_run_started_and_the_data_is_kept,
    a_pause_freezes_it_and_a_kill_keeps_its_port_and_data,
    the_next_command_undoes_what_a_dead_run_left,
    another_configuration_takes_effect_on_a_broker_that_is_up,
    a_broker_that_dies_at_its_start_is_reported_with_its_log
]);

fn is_listening(endpoint: &Endpoint) -> bool {
    TcpStream::connect((endpoint.host.as_str(), endpoint.port)).is_ok()
}

async fn the_last_run_stops_what_a_run_started_and_the_data_is_kept(runtime: Runtime) {
    let sandbox = Sandbox::private();
    let first = acquire(&sandbox, request("artemis", runtime, false)).await;
    let second = acquire(&sandbox, request("artemis", runtime, false)).await;
    let endpoint = first.endpoint.clone();
    assert_eq!((first.runtime, &second.endpoint), (runtime, &endpoint));
    assert!(first.nodes[0].pause().await.is_err(), "a shared broker takes no fault");
    declare(&endpoint, "kept").await;

    let home = sandbox.home();
    let alone = host::acquire(&home, request("artemis", runtime, true), &|_| {});
    assert!(tokio::time::timeout(Duration::from_millis(500), alone).await.is_err());

    first.release(false).await.unwrap();
    assert!(exists(&endpoint, "kept").await, "the second run is still using it");
    second.release(false).await.unwrap();
    assert!(!is_listening(&endpoint));

    let next = acquire(&sandbox, request("artemis", runtime, false)).await;
    assert!(exists(&next.endpoint, "kept").await);
}

async fn freeze_kill_and_start(broker: &str, runtime: Runtime) {
    let sandbox = Sandbox::private();
    let lease = acquire(&sandbox, request(broker, runtime, true)).await;
    let (node, endpoint) = (&lease.nodes[0], &lease.endpoint);
    // ActiveMQ writes a queue down only with its first message.
    let queue = support::peer::TestQueue::declare(endpoint, None).await;
    queue.fill(0..1).await;
    tokio::time::sleep(queue.driver.capabilities().declare_lag).await;

    node.pause().await.unwrap();
    assert!(is_listening(endpoint) && is_silent(endpoint).await);
    node.resume().await.unwrap();
    ready(endpoint).await;

    node.kill().await.unwrap();
    assert!(is_silent(endpoint).await);
    node.start().await.unwrap();
    ready(endpoint).await;
    assert_eq!(queue.remains().await, [0], "{broker}");

    lease.save_logs(sandbox.path()).await.unwrap();
    assert!(fs::metadata(sandbox.path().join("broker.log")).unwrap().len() > 0);
    lease.release(false).await.unwrap();
}

async fn a_pause_freezes_it_and_a_kill_keeps_its_port_and_data(runtime: Runtime) {
    freeze_kill_and_start("artemis", runtime).await;
}

/// The shared brokers of the other tests run under Docker.
#[tokio::test]
#[ignore = "needs --all"]
async fn every_other_broker_runs_locally_too() {
    for broker in shipped::ALL[1..].iter().filter(|broker| !broker.is_cluster()) {
        freeze_kill_and_start(broker.name, Runtime::Local).await;
    }
}

/// Dropping a lease releases its locks and undoes nothing, just as `kill -9` does.
async fn the_next_command_undoes_what_a_dead_run_left(runtime: Runtime) {
    let sandbox = Sandbox::private();
    let status = || sandbox.run(&["broker", "status", "artemis"]).exits(0);

    let lease = acquire(&sandbox, request("artemis", runtime, true)).await;
    let endpoint = lease.endpoint.clone();
    lease.nodes[0].pause().await.unwrap();
    assert!(status().stdout.contains("silent"), "a living run's fault is left alone");
    drop(lease);
    assert!(status().stdout.contains("down"), "the dead run had started it");

    sandbox.run(&["broker", "up", "--runtime", &runtime.to_string()]).exits(0);
    let lease = acquire(&sandbox, request("artemis", runtime, true)).await;
    lease.nodes[0].pause().await.unwrap();
    drop(lease);
    assert!(status().stderr.contains("thaw"));
    ready(&endpoint).await;

    let lease = acquire(&sandbox, request("artemis", runtime, true)).await;
    lease.nodes[0].kill().await.unwrap();
    drop(lease);
    assert!(status().stderr.contains("start"));
    ready(&endpoint).await;
}

async fn another_configuration_takes_effect_on_a_broker_that_is_up(runtime: Runtime) {
    let sandbox = Sandbox::private();
    let url = sandbox.run(&["broker", "up", "--runtime", &runtime.to_string()]).exits(0).stdout;
    let edited = sandbox.path().join("edited.xml");
    let committed = include_str!("../../../broker-config/artemis/broker.xml");
    fs::write(&edited, committed.replace("attempts>10<", "attempts>3<")).unwrap();

    let request = Request { config: Some(edited), ..request("artemis", runtime, false) };
    let lease = acquire(&sandbox, request).await;
    let endpoint = lease.endpoint.clone();
    assert_eq!(format!("{}\n", endpoint.url_with_password()), url);
    declare(&endpoint, "edited").await;
    let in_force = driver_for(&endpoint).unwrap().policy("edited").await.unwrap();
    assert_eq!(in_force.attempts, Some(Attempts::AtMost(3)));
    assert_eq!(lease.committed.as_ref(), Some(&in_force));

    lease.release(false).await.unwrap();
    ready(&endpoint).await;
}

async fn a_broker_that_dies_at_its_start_is_reported_with_its_log(runtime: Runtime) {
    let sandbox = Sandbox::private();
    fs::write(sandbox.path().join("start.sh"), "echo no such luck; exit 1").unwrap();
    let config = Some(sandbox.path().to_owned());
    let request = Request { config, ..request("artemis", runtime, false) };
    let error = host::acquire(&sandbox.home(), request, &|_| {}).await.err().unwrap();
    assert!(error.to_string().contains("no such luck"), "{error:#}");
}

#[tokio::test]
#[ignore = "needs --all"]
async fn every_shipped_broker_refuses_a_wrong_password() {
    let single = shipped::ALL.iter().filter(|broker| !broker.is_cluster());
    for broker in single.map(|broker| support::broker(broker.name)) {
        let guarded = broker.guarded().unwrap_or(broker.endpoint.clone());
        let stranger = Endpoint { password: Some("wrong".to_owned()), ..guarded };
        let refusal = host::answers(&stranger, PATIENCE).await;
        assert!(matches!(refusal, Err(BrokerError::Refused(_))), "{}: {refusal:?}", broker.key);
    }
}
