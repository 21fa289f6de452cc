//! `queues`, and that no default command disturbs one.

use ackcheck::broker::{AckMode, Settlement};
use futures_util::{StreamExt, stream};

use super::*;
use crate::support::peer::{TestQueue, number};

fn row<'a>(survey: &'a Value, name: &str) -> &'a Value {
    let queues = survey["queues"].as_array().unwrap();
    queues.iter().find(|queue| queue["name"] == name).unwrap_or(&Value::Null)
}

pub async fn a_queue_is_listed_with_its_depth_and_holder(subject: &Subject) {
    let queue = subject.queue().await;
    queue.fill(0..7).await;
    let mut peer = queue.peer(None).await;
    peer.subscribe(1, AckMode::Individual).await;
    peer.deliveries(1).await;
    let is_counted = queue.driver.capabilities().lease.is_connection();
    let survey = once(subject, "queues", &[], |survey| {
        let row = row(survey, &queue.name);
        row["depth"] == 7
            && (row["in_flight"] == 1 || row["in_flight"].is_null() && queue.is_partitioned())
            && (row["consumers"] == 1 || row["consumers"].is_null() && !is_counted)
    });
    let survey = survey.await;
    let row = row(&survey, &queue.name);
    assert!(row["dead_letter_queue"].is_null(), "{row}");
    for target in row["dead_letters_to"].as_array().into_iter().flatten() {
        assert_eq!(
            self::row(&survey, target.as_str().unwrap())["dead_letter_queue"],
            "configuration"
        );
    }
    let queues = survey["queues"].as_array().unwrap();
    assert!(queues.is_sorted_by_key(|queue| queue["dead_letter_queue"].is_null()));
    peer.close().await;
    queue.remains().await;
}

pub async fn a_dump_shows_the_head_or_says_why_not(subject: &Subject) {
    let queue = subject.queue().await;
    queue.fill_with(&vec![vec![("secret", "private words".to_owned())]; 25]).await;
    let dump = once(subject, "queues", &[&queue.name], |dump| dump["depth"] == 25).await;
    assert!(!dump.to_string().contains("private words"));
    if dump["why_no_list"].is_string() {
        assert!(dump["returned"].is_null() && dump["entries"] == Value::Array(Vec::new()));
    } else {
        assert!(dump["returned"] == 20 && dump["in_delivery_order"] == true, "{dump}");
        let first = &dump["entries"][0];
        assert!(first["bytes"].as_u64() >= Some(256), "{first}");
        assert!(first["age_seconds"].as_f64().is_some_and(|age| age < 600.0), "{first}");
        assert_ne!(dump["reading"], "retry_storm");
    }
    let text = ackcheck(subject, "queues", &[&queue.name, "--limit=3"]).await.exits(0).stdout;
    assert!(text.contains("3 of 25 shown") || text.contains("No list: "), "{text}");
    ackcheck(subject, "queues", &[&queue.name, "--limit=501"]).await.exits(2);

    let (driver, name) = (queue.driver.clone(), queue.name.clone());
    queue.remains().await;
    assert!(ackcheck(subject, "queues", &[&name]).await.exits(2).stderr.contains("no queue"));
    assert_eq!(driver.exists(&name).await, Ok(Some(false)), "looking made the queue");
}

pub async fn fifty_runs_of_each_command_change_nothing(subject: &Subject) {
    let queue = subject.queue().await;
    queue.fill(0..5).await;
    // It counts as a dead-letter queue too, so `dead-letters` reads it unasked.
    let pattern = format!("--dead-letter-pattern={}", queue.name);
    let commands: [(_, &[&str]); 5] = [
        ("diagnose", &["--timeout=60s"]),
        ("queues", &[]),
        ("queues", &[&queue.name]),
        ("dead-letters", &[&pattern]),
        ("dead-letters", &[&queue.name]),
    ];
    let runs = stream::iter(commands.iter().cycle().take(50 * commands.len()));
    runs.for_each_concurrent(10, async |(name, arguments)| {
        let finished = ackcheck(subject, name, arguments).await;
        assert!(matches!(finished.code, Some(0 | 3)), "{name}: {finished:?}");
    })
    .await;

    let counters = queue.witness.counters(&queue.name).await.unwrap();
    assert_eq!((counters.ready, counters.consumers), (Some(5), Some(0)));
    let mut peer = queue.peer(None).await;
    peer.subscribe(10, AckMode::Individual).await;
    for (place, delivery) in peer.deliveries(5).await.iter().enumerate() {
        assert_eq!(number(delivery), place as u64);
        assert_ne!(delivery.header("redelivered"), Some("true"));
        assert!(matches!(delivery.header("x-delivery-count"), None | Some("0")));
        peer.settle(delivery, Settlement::Ack);
    }
    peer.close().await;
    assert_eq!(queue.remains().await, [0; 0]);
}

#[tokio::test]
async fn retries_are_told_from_volume() {
    let subject = Subject::named("artemis");
    let queue = subject.queue().await;
    // A closed socket may charge an attempt to the oldest message alone.
    queue.fill(0..2).await;
    let dump = json(&subject, "queues", &[&queue.name]).await;
    assert!(dump["reading"] == "volume" && dump["trend"] == "steady", "{dump}");
    for _ in 0..3 {
        let mut crashing = queue.peer(None).await;
        crashing.subscribe(100, AckMode::Individual).await;
        crashing.deliveries(2).await;
    }
    let dump = once(&subject, "queues", &[&queue.name], |dump| dump["ready"] == 2).await;
    assert_eq!(dump["reading"], "retry_storm", "{dump}");
    queue.remains().await;
}

#[tokio::test]
async fn watching_sees_a_queue_fill() {
    use std::io::{BufRead, BufReader};

    let subject = Subject::named("artemis");
    let (queue, sandbox) = (subject.queue().await, Sandbox::shared());
    let mut watch = command(&sandbox, &subject, "queues", &[&queue.name, "--watch", "--json"]);
    let mut watch = watch.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(watch.stdout.take().unwrap()).lines().take(30);
    let mut readings = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert_eq!(readings.next().unwrap()["trend"], "empty");
    queue.fill(0..40).await;
    let grown = readings.find(|reading| reading["trend"] == "growing");
    // With nobody reading, it ends by itself.
    drop(readings);
    watch.wait().unwrap();
    assert!(grown.unwrap()["in_per_second"].as_f64() > Some(0.0));
    queue.remains().await;
}

#[tokio::test]
#[ignore = "needs --all"]
async fn without_a_management_api_the_limits_are_said() {
    let subject = Subject::named("rabbitmq");
    let queue = TestQueue::declare(&subject.endpoint, Some("classic")).await;
    queue.fill(0..3).await;
    // In a home of its own, the broker is nobody that ackcheck knows.
    let (stranger, url) = (Sandbox::shared(), subject.endpoint.url_with_password());
    let run = |arguments: &[&str]| {
        Finished::of(stranger.command(arguments).env("ACKCHECK_HOME", stranger.path()))
    };
    assert!(run(&["queues", &url]).exits(4).stderr.contains("--admin-url"));
    assert_eq!(run(&["queues", &url, &queue.name, "--json"]).exits(0).json()["depth"], 3);
    assert!(
        run(&["dead-letters", &url, &queue.name, "--peek"]).exits(3).stdout.contains("--admin-url")
    );
    // Where it is a shipped broker, its management API is found.
    stranger.run(&["queues", &url]).exits(0);
    queue.remains().await;
}
