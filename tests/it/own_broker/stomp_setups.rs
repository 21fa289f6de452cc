//! STOMP servers as people have them: unknown, stricter than the shipped ones, or set up otherwise.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    sync::{Arc, Mutex},
    time::Instant,
};

use ackcheck::broker::{AckProof, Endpoint, driver_for, inspector::Listing};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use super::SMALL_STORM;
use crate::support::{
    self, Sandbox, Throwaway, committed_config, free_port, peer::TestQueue, throwaway_with,
};

const PREFIXED_WORKER: &str =
    "INPUT_QUEUE=/queue/$INPUT_QUEUE OUTPUT_QUEUE=/queue/$OUTPUT_QUEUE bash worker.sh";
const ONE_PHASE: &str = "
routes: { work: {} }
steps:
  - start_workers
  - publish: { to: work, count: 20 }
  - drain
  - check: { accounting: complete, settlements_lost: 0 }";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::shared();
    // As most clients do, it sends no header that only Artemis knows.
    let worker = include_str!("../worker/worker.sh").replace("subscription-type:ANYCAST ", "");
    fs::write(sandbox.path().join("worker.sh"), worker).unwrap();
    sandbox
}

/// The committed configuration with some text replaced, as (file, old, new).
async fn edited(name: &str, edits: &[[&str; 3]], ports: &[(u16, u16)]) -> (Throwaway, TempDir) {
    let folder = TempDir::new().unwrap();
    // The broker runs as another user.
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    for file in fs::read_dir(committed_config(name)).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    for [file, old, new] in edits {
        let text = fs::read_to_string(folder.path().join(file)).unwrap();
        assert!(text.contains(old), "{old}");
        fs::write(folder.path().join(file), text.replace(old, new)).unwrap();
    }
    (throwaway_with(name, folder.path(), ports).await, folder)
}

#[test]
fn the_shipped_artemis_strips_the_queue_prefix() {
    let run = sandbox().gate_of(ONE_PHASE, &["--worker", PREFIXED_WORKER], 0);
    assert_eq!(run.metrics().settled, Some(20));
}

#[tokio::test]
#[ignore = "needs --all"]
async fn an_artemis_that_keeps_the_prefix_is_named_at_once() {
    let (broker, _files) =
        edited("artemis", &[["broker.xml", "anycastPrefix=/queue/;", ""]], &[]).await;
    let (url, began) = (broker.endpoint.url_with_password(), Instant::now());
    let sandbox = sandbox();
    fs::write(sandbox.path().join("test.yaml"), format!("name: test{ONE_PHASE}")).unwrap();
    let refused = sandbox.run(&["run", "test.yaml", "--url", &url, "--worker", PREFIXED_WORKER]);
    assert!(refused.exits(4).stderr.contains("does not strip the prefix /queue/"));
    assert!(began.elapsed().as_secs() < 30, "it waited for `ready_within`");
}

/// Gives a broker another name in its greeting, and keeps what clients say to it.
async fn disguised(broker: &Endpoint) -> (Endpoint, Arc<Mutex<Vec<u8>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = Endpoint { port: listener.local_addr().unwrap().port(), ..broker.clone() };
    let (port, said) = (broker.port, Arc::<Mutex<Vec<u8>>>::default());
    let heard = said.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            let ((mut from_client, mut to_client), (from_server, mut to_server)) =
                (client.into_split(), server.into_split());
            let heard = heard.clone();
            tokio::spawn(async move {
                let mut bytes = Vec::new();
                while from_client.read_buf(&mut bytes).await? > 0 {
                    to_server.write_all(&bytes).await?;
                    heard.lock().unwrap().append(&mut bytes);
                }
                std::io::Result::Ok(())
            });
            tokio::spawn(async move {
                let (mut from_server, mut greeting) = (BufReader::new(from_server), Vec::new());
                from_server.read_until(0, &mut greeting).await?;
                let greeting = String::from_utf8_lossy(&greeting).replace("Artemis", "Acme");
                to_client.write_all(greeting.as_bytes()).await?;
                tokio::io::copy(&mut from_server, &mut to_client).await
            });
        }
    });
    (endpoint, said)
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_assumed_of_an_unknown_server() {
    let shared = support::broker("artemis");
    let (endpoint, said) = disguised(&shared.endpoint).await;
    let driver = driver_for(&endpoint).unwrap();
    assert_eq!(driver.exists("any").await, Ok(None));
    assert_eq!(driver.capabilities().ack_proof, AckProof::Received);

    let url = endpoint.url_with_password();
    let arguments = [&["run", "--json", "--url", &url], &SMALL_STORM[..]].concat();
    let finished = Sandbox::private().run(&arguments).exits(0);
    assert_eq!(finished.json()["phases"][0]["metrics"]["settled"], 105);
    assert_eq!(
        finished.stderr.matches("cannot remove the queue").count(),
        2,
        "{}",
        finished.stderr
    );
    let said = String::from_utf8_lossy(&said.lock().unwrap()).into_owned();
    assert!(!said.contains("activemq.management") && !said.contains("ANYCAST"));
}

#[tokio::test]
#[ignore = "needs --all"]
async fn activemq_keeps_its_operators_rules_and_shows_its_back_off() {
    let denial = "<deny>
      <mbean>
        <name>org.apache.activemq:type=Broker,brokerName=*</name>
        <operation>removeQueue</operation>
      </mbean>
    </deny>
    </restrict>";
    let growing = r#"useExponentialBackOff="true" backOffMultiplier="2" maximumRedeliveries="4""#;
    let edits = [
        ["jolokia-access.xml", "</restrict>", denial],
        ["jolokia-access.xml", "<commands>", "<commands><command>exec</command>"],
        ["activemq.xml", r#"maximumRedeliveries="9""#, growing],
    ];
    let port = free_port();
    let (broker, _files) = edited("activemq", &edits, &[(8161, port)]).await;
    let admin_url = format!("http://127.0.0.1:{port}/api/jolokia");
    let endpoint = Endpoint { admin_url: admin_url.parse().ok(), ..broker.endpoint.clone() };

    let url = endpoint.url_with_password();
    let arguments = [&["run", "--url", &url, "--admin-url", &admin_url], &SMALL_STORM[..]].concat();
    let stderr = Sandbox::private().run(&arguments).exits(0).stderr;
    let driver = driver_for(&endpoint).unwrap();
    let inspector = driver.inspector().await.unwrap();
    let left = inspector.queues().await.unwrap();
    // Two routes, each with its dead letters.
    assert_eq!(left.len(), 4, "{left:?}");
    for queue in left {
        assert!(stderr.split(' ').any(|word| word == queue.name), "{}: {stderr}", queue.name);
    }

    let queue = TestQueue::declare(&endpoint, None).await;
    queue.fill(0..1).await;
    let listing = inspector.browse(&queue.name, 5).await.unwrap();
    assert!(matches!(listing, Listing::Entries { entries, .. } if entries.len() == 1));
    assert_eq!(driver.policy(&queue.name).await.unwrap().longest_delay_ms, Some(8000));
}

/// Jetty answers so to a client that is not on its list of addresses.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs --all"]
async fn a_jolokia_that_admits_only_loopback_ends_the_run_and_says_so() {
    let shared = support::broker("activemq");
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let admin_url = format!("http://{}/api/jolokia", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            tokio::spawn(async move {
                client.read_buf(&mut Vec::new()).await?;
                client.write_all(b"HTTP/1.1 403 Forbidden\r\nconnection: close\r\n\r\n").await?;
                client.shutdown().await?;
                client.read_to_end(&mut Vec::new()).await
            });
        }
    });
    let url = shared.endpoint.url_with_password();
    let refused =
        Sandbox::private().run(&["run", "storm", "--url", &url, "--admin-url", &admin_url]);
    let stderr = refused.exits(4).stderr;
    assert!(
        stderr.contains("own loopback address") && stderr.contains("leaves queues"),
        "{stderr}"
    );
}

/// Here the nack has discarded the message, but another server would have kept or delayed it.
#[tokio::test(flavor = "multi_thread")]
async fn a_returned_message_that_an_unknown_server_does_not_show_is_inconclusive() {
    let shared = support::broker("artemis");
    let url = disguised(&shared.endpoint).await.0.url_with_password();
    let scenario = ONE_PHASE
        .replace("work: {}", "work: { fail: { messages: w1, then: nack } }")
        .replace("- drain", "- drain: { stall: 2s }");
    let run = Sandbox::private().gate_of(&scenario, &["--url", &url], 3);
    assert!(run.stdout.contains("may be among the dead letters"), "{}", run.stdout);
}
