//! Streams as other clients leave them, and faults on a protocol whose replies pair by order.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
};

use ackcheck::broker::{AckMode, Endpoint, driver_for, shipped::PASSWORD};

use crate::support::{Sandbox, Subject};

/// Sends inline commands as another client would, and waits until they have been carried out.
fn tell(endpoint: &Endpoint, commands: &[String]) {
    let mut socket = TcpStream::connect((&*endpoint.host, endpoint.port)).unwrap();
    write!(socket, "AUTH {PASSWORD}\r\n{}\r\nQUIT\r\n", commands.join("\r\n")).unwrap();
    for line in BufReader::new(socket).lines().map(Result::unwrap) {
        assert!(!line.starts_with('-'), "{line}");
    }
}

#[tokio::test]
#[ignore = "needs --all"]
async fn trimming_is_read_as_policy_and_what_it_took_is_not_found() {
    let subject = Subject::named("redis");
    let queue = subject.queue().await;
    queue.fill(0..6).await;
    let mut peer = queue.peer(None).await;
    peer.subscribe(3, AckMode::Individual).await;
    peer.deliveries(3).await;
    peer.close().await;
    assert_eq!(queue.driver.policy(&queue.name).await.unwrap().evicts, None);
    tell(&subject.endpoint, &[format!("XTRIM {} MAXLEN 4", queue.name)]);
    assert!(queue.driver.policy(&queue.name).await.unwrap().evicts.is_some());
    let counters = queue.driver.counters(&queue.name).await.unwrap();
    assert_eq!((counters.ready, counters.held), (Some(3), Some(3)));
    assert_eq!(queue.remains().await, [2, 3, 4, 5]);
}

#[tokio::test]
#[ignore = "needs --all"]
async fn a_stream_that_others_read_is_listed_by_group_and_never_used() {
    let (subject, sandbox) = (Subject::named("redis"), Sandbox::shared());
    let (queue, url) = (subject.queue().await, subject.endpoint.url_with_password());
    tell(&subject.endpoint, &[format!("XGROUP CREATE {} billing $", queue.name)]);
    let scenario = format!(
        "name: test\nroutes: {{ work: {{ queue: {{ name: {} }} }} }}\n\
         steps: [publish: {{ to: work, count: 1 }}, start_workers, drain]",
        queue.name
    );
    std::fs::write(sandbox.path().join("test.yaml"), scenario).unwrap();
    let refused = sandbox.run(&["run", "test.yaml", "--url", &url]).exits(4);
    assert!(refused.stderr.contains("not this queue's alone"), "{}", refused.stderr);

    queue.fill(0..2).await;
    let name = format!("{}/billing", queue.name);
    assert!(sandbox.run(&["queues", &url]).exits(0).stdout.contains(&name));
    assert_eq!(sandbox.run(&["queues", &url, &name, "--json"]).exits(0).json()["depth"], 2);
    assert_eq!(queue.remains().await, [0, 1]);
}

#[tokio::test]
#[ignore = "needs --all"]
async fn a_url_may_have_a_password_alone_and_a_database() {
    let subject = Subject::named("redis");
    let queue = subject.queue().await;
    let url = |path| format!("redis://:{PASSWORD}@127.0.0.1:{}/{path}", subject.endpoint.port);
    for (database, exists) in [("0", true), ("3", false)] {
        let endpoint = Endpoint::parse(&url(database)).unwrap();
        assert_eq!(endpoint.url_with_password(), url(database));
        assert_eq!(driver_for(&endpoint).unwrap().exists(&queue.name).await, Ok(Some(exists)));
    }
    let error = driver_for(&Endpoint::parse(&url("orders")).unwrap()).err().unwrap();
    assert!(error.to_string().contains("number of a database"), "{error}");
    queue.remains().await;
}

fn under(fault: &str, checks: &str) -> crate::support::Ran {
    let scenario = format!(
        "routes: {{ sink: {{ concurrency: 4, window: 20 }} }}
steps:
  - start_workers
  - fault: {{ {fault} }}
  - publish: {{ to: sink, count: 100 }}
  - drain: {{ stall: 60s }}
  - check: {{ lost: 0, {checks} }}"
    );
    Sandbox::shared().gate_of(&scenario, &["--broker", "redis"], 0)
}

#[test]
#[ignore = "needs --all"]
fn dropped_and_delayed_frames_leave_every_other_reply_in_its_place() {
    let run = under(
        "drop: sink, frames: acks, every: 3, limit: 5",
        r#"settlements_lost: "<= dropped", abandoned: "<= dropped""#,
    );
    assert_eq!(run.metrics().settlements_lost, Some(5));
    for fault in [
        "drop: producer, frames: publishes, every: 3, limit: 5",
        "drop: producer, frames: confirms, every: 3, limit: 5",
        "delay: sink, frames: acks, every: 7, limit: 3, by: 50ms",
    ] {
        under(fault, r#"accounting: complete, repeated_executions: "<= in_flight""#);
    }
}
