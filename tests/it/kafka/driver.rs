//! Partitions, logins and the commands that look at a broker.

use std::time::Duration;

use ackcheck::broker::{AckMode, ConnectOptions, Endpoint, Settlement, driver_for};
use serde_json::json;

use crate::support::{
    self, Sandbox,
    peer::{TestQueue, number},
};

#[tokio::test]
#[ignore = "needs --all"]
async fn queues_shows_lag_by_partition_and_a_commit_stops_at_unfinished_work() {
    let broker = support::broker("kafka");
    let queue = TestQueue::declare(&broker.endpoint, None).await;
    queue.fill(0..12).await;
    let mut peer = queue.peer(None).await;
    peer.subscribe(100, AckMode::Individual).await;
    for delivery in peer.deliveries(12).await.iter().filter(|it| number(it) != 5) {
        peer.settle(delivery, Settlement::Ack);
    }
    peer.close().await;
    let url = broker.endpoint.to_string();
    let shown = Sandbox::shared().run(&["queues", &url, &queue.name, "--json"]).exits(0).json();
    assert_eq!(shown["partitions"][0], json!({"partition": 0, "committed": 3, "end": 3, "lag": 0}));
    assert_eq!(shown["partitions"][1], json!({"partition": 1, "committed": 1, "end": 3, "lag": 1}));
    assert_eq!(queue.remains().await, [5]);
}

#[tokio::test]
#[ignore = "needs --all"]
async fn each_mechanism_logs_in_and_a_listener_says_when_it_wants_none_or_one() {
    let broker = support::broker("kafka");
    let (open, guarded) = (broker.endpoint.clone(), broker.guarded().unwrap());
    let connect = async |endpoint: Endpoint| {
        let options = ConnectOptions::direct("test", Duration::from_secs(30));
        let link = driver_for(&endpoint).unwrap().connect(&options).await;
        link.map_or_else(|why| why.to_string(), |link| link.server.protocol)
    };
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        let chosen = Endpoint { vhost: Some(mechanism.into()), ..guarded.clone() };
        assert_eq!(connect(chosen).await, format!("its own protocol with SASL {mechanism}"));
    }
    assert!(
        connect(Endpoint { port: open.port, ..guarded.clone() }).await.contains("takes no login")
    );
    assert!(connect(Endpoint { port: guarded.port, ..open }).await.contains("wants a login"));
}

#[test]
#[ignore = "needs --all"]
fn diagnose_names_an_advertised_address_that_cannot_be_reached() {
    let (broker, closed) = (support::broker("kafka"), support::free_port());
    let proxy = super::lies::Proxy::start(&broker.endpoint, Some(closed), <_>::default());
    let diagnosis = Sandbox::shared().run(&["diagnose", &proxy.url, "--json"]).exits(4).json();
    let error = diagnosis["error"].as_str().unwrap();
    assert!(error.contains(&format!("advertises 127.0.0.1:{closed}")), "{error}");
}

#[test]
#[ignore = "needs --all"]
fn what_kafka_lacks_is_refused_before_anything_starts() {
    let sandbox = Sandbox::shared();
    for (fault, words) in
        [("cancel: sink", "cannot cancel"), ("pressure: broker, for: 1s", "block producers")]
    {
        let steps = format!(
            "[start_workers, fault: {{ {fault} }}, publish: {{ to: sink, count: 1 }}, drain]"
        );
        let text = format!("name: test\nroutes: {{ sink: {{}} }}\nsteps: {steps}");
        std::fs::write(sandbox.path().join("test.yaml"), text).unwrap();
        let refused = sandbox.run(&["run", "test.yaml", "--broker", "kafka"]).exits(2);
        assert!(refused.stderr.contains(words), "{}", refused.stderr);
    }
}
