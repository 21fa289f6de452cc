//! A dependency's tap between real PostgreSQL clients and a real server.

use std::{
    path::Path,
    pin::pin,
    sync::{Arc, Mutex},
};

use ackcheck::tap::{DependencyAddress, DependencyTap, Interface, Turn, TurnFate, TurnObserver};
use async_trait::async_trait;
use futures_util::{SinkExt, future::try_join_all};
use tokio_postgres::{Client, NoTls, error::SqlState};

use crate::support::{Database, Finished};

const INSERT: &str = "INSERT INTO done";

/// Notes each turn. A word in the request chooses its fate.
#[derive(Default)]
struct Trace {
    labels: Mutex<Vec<String>>,
    answers: Mutex<Vec<u64>>,
}

const LOSES_ANSWER: u64 = u64::MAX;

#[async_trait]
impl TurnObserver for Trace {
    async fn before(&self, turn: Turn<'_>) -> TurnFate {
        let mut labels = self.labels.lock().unwrap();
        labels.push(turn.label.to_owned());
        assert_eq!(
            turn.can_be_refused,
            !matches!(turn.label, "" | "BEGIN" | "COMMIT" | "ROLLBACK")
        );
        match String::from_utf8_lossy(turn.request) {
            it if it.contains("poison") => TurnFate::Refuse,
            it if it.contains("cut-before") => TurnFate::Cut,
            it if it.contains("cut-after") => TurnFate::Pass(LOSES_ANSWER),
            _ => TurnFate::Pass(labels.len() as u64),
        }
    }

    async fn after(&self, ticket: u64) -> bool {
        self.answers.lock().unwrap().push(ticket);
        ticket != LOSES_ANSWER
    }
}

/// The tap, what it sees, and the URL that leads through it.
fn tapped(database: &Database, to: DependencyAddress) -> (DependencyTap, Arc<Trace>, String) {
    let trace = Arc::new(Trace::default());
    let tap = DependencyTap::start(&Interface::loopback(), to, trace.clone()).unwrap();
    let url = database.url.replace(&database.port.to_string(), &tap.address().port().to_string());
    (tap, trace, url)
}

fn over_tcp(database: &Database) -> DependencyAddress {
    DependencyAddress::Tcp("127.0.0.1".into(), database.port)
}

async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn python(script: &str, url: &str) -> String {
    let python = Path::new(env!("CARGO_TARGET_TMPDIR")).join("examples/python/bin/python");
    let mut command = std::process::Command::new(python);
    command.args(["-c", script, url]);
    tokio::task::spawn_blocking(move || Finished::of(&mut command).exits(0).stdout).await.unwrap()
}

#[tokio::test]
#[ignore = "needs --all"]
async fn each_statement_is_one_turn_however_it_is_sent() {
    let database = Database::start();
    let (_tap, trace, url) = tapped(&database, DependencyAddress::Unix(database.socket()));
    let client = connect(&url).await;
    let insert = client.prepare("INSERT INTO done VALUES ($1)").await.unwrap();
    assert!(trace.labels.lock().unwrap().is_empty());

    client.batch_execute("BEGIN").await.unwrap();
    let large = "x".repeat(3 << 20);
    client.execute(&insert, &[&large]).await.unwrap();
    assert!(client.query_one("SELECT id FROM done", &[]).await.unwrap().get::<_, &str>(0) == large);
    try_join_all((0..3).map(|_| client.execute(&insert, &[&"pipelined"]))).await.unwrap();
    let mut copy = pin!(client.copy_in("COPY done FROM STDIN").await.unwrap());
    copy.send(&b"copied\n"[..]).await.unwrap();
    assert_eq!(copy.finish().await.unwrap(), 1);
    client.batch_execute("").await.unwrap();
    client.batch_execute("COMMIT").await.unwrap();

    let labels =
        ["BEGIN", INSERT, "SELECT FROM done", INSERT, INSERT, INSERT, "COPY done", "COMMIT"];
    assert_eq!(*trace.labels.lock().unwrap(), labels);
    assert_eq!(*trace.answers.lock().unwrap(), Vec::from_iter(1..=8));
    assert_eq!(database.run("SELECT count(*) FROM done"), "5");
}

#[tokio::test]
#[ignore = "needs --all"]
async fn only_a_statement_whose_answer_is_cut_has_its_effect() {
    let database = Database::start();
    let (_tap, trace, url) = tapped(&database, over_tcp(&database));
    let client = connect(&url).await;
    let insert = client.prepare("INSERT INTO done VALUES ($1)").await.unwrap();
    let refusals = [
        client.execute(&insert, &[&"poison"]).await.unwrap_err(),
        client.batch_execute("INSERT INTO done VALUES ('poison')").await.unwrap_err(),
    ];
    assert!(refusals.iter().all(|it| it.code() == Some(&SqlState::INVALID_TEXT_REPRESENTATION)));
    client.execute(&insert, &[&"fine"]).await.unwrap();
    assert_eq!(*trace.answers.lock().unwrap(), [3]);

    for value in ["cut-before", "cut-after"] {
        let client = connect(&url).await;
        let cut = client.execute("INSERT INTO done VALUES ($1)", &[&value]).await.unwrap_err();
        assert_eq!(cut.code(), None);
    }
    assert_eq!(database.run("SELECT id FROM done ORDER BY id"), "cut-after\nfine");
}

#[tokio::test]
#[ignore = "needs --all"]
async fn psycopg_has_one_trace_before_and_after_it_prepares_a_statement() {
    let script = r#"
import sys, psycopg
db = psycopg.connect(sys.argv[1], autocommit=True)
for value in ["poison", *"abcdefgh", "poison", "z"]:
    try:
        with db.transaction():
            db.execute("INSERT INTO done VALUES (%s)", (value,))
    except psycopg.DataError:
        print("refused")
    if value == "h":
        assert db._prepared._names
db.cursor().executemany("INSERT INTO done VALUES (%s)", [["1"], ["2"]])
"#;
    let database = Database::start();
    let (_tap, trace, url) = tapped(&database, over_tcp(&database));
    assert_eq!(python(script, &url).await, "refused\nrefused\n");
    let ends = (0..11).map(|index| if index % 9 == 0 { "ROLLBACK" } else { "COMMIT" });
    let labels = Vec::from_iter(ends.flat_map(|end| ["BEGIN", INSERT, end]).chain([INSERT]));
    assert_eq!(*trace.labels.lock().unwrap(), labels);
    assert_eq!(trace.answers.lock().unwrap().len(), labels.len() - 2);
    assert_eq!(database.run("SELECT string_agg(id, '') FROM done"), "abcdefghz12");
}

#[tokio::test]
#[ignore = "needs --all"]
async fn an_encrypted_connection_has_turns_with_no_labels() {
    let script = r#"
import sys, psycopg
db = psycopg.connect(sys.argv[1], autocommit=True, sslmode="require")
print(db.execute("SELECT 'poison'").fetchone()[0])
"#;
    let database = Database::start_with_tls();
    let (_tap, trace, url) = tapped(&database, over_tcp(&database));
    assert_eq!(python(script, &url).await, "poison\n");
    let labels = trace.labels.lock().unwrap();
    assert!(labels.len() > 2 && labels.iter().all(String::is_empty), "{labels:?}");
}
