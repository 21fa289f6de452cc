//! The tap in front of plain TCP servers. PostgreSQL is tested in `tests/it/dependency.rs`.

use std::{
    io::ErrorKind,
    net::{IpAddr, Ipv4Addr},
    sync::Mutex,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    sync::Semaphore,
};

use super::*;
use crate::sync::lock;

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// Notes each call, and takes a permit for it.
struct Script {
    fate: TurnFate,
    passes_answers: bool,
    permits: Semaphore,
    seen: Mutex<Vec<String>>,
}

impl Script {
    fn new(fate: TurnFate, passes_answers: bool, permits: usize) -> Arc<Self> {
        let (permits, seen) = (Semaphore::new(permits), Mutex::default());
        Arc::new(Self { fate, passes_answers, permits, seen })
    }

    fn passing() -> Arc<Self> {
        Self::new(TurnFate::Pass(7), true, 1 << 20)
    }

    async fn note(&self, call: String) {
        lock(&self.seen).push(call);
        self.permits.acquire().await.unwrap().forget();
    }

    async fn called(&self) {
        while lock(&self.seen).is_empty() {
            sleep(Duration::from_millis(1)).await;
        }
    }
}

#[async_trait]
impl TurnObserver for Script {
    async fn before(&self, turn: Turn<'_>) -> TurnFate {
        self.note(format!("before {}", turn.label)).await;
        self.fate
    }

    async fn after(&self, ticket: u64) -> bool {
        self.note(format!("after {ticket}")).await;
        self.passes_answers
    }
}

/// A tap, and the client's and the server's ends of a connection through it.
async fn connected(script: &Arc<Script>) -> (DependencyTap, TcpStream, TcpStream) {
    let listener = TcpListener::bind((LOOPBACK, 0)).await.unwrap();
    let to = Upstream::Tcp(LOOPBACK.to_string(), listener.local_addr().unwrap().port());
    let tap = DependencyTap::start(&Interface::loopback(), to, script.clone()).unwrap();
    let _first_look = listener.accept().await.unwrap();
    let client = TcpStream::connect(tap.address()).await.unwrap();
    (tap, client, listener.accept().await.unwrap().0)
}

async fn say(from: &mut TcpStream, to: &mut TcpStream, text: &str) {
    from.write_all(text.as_bytes()).await.unwrap();
    let mut heard = vec![0; text.len()];
    to.read_exact(&mut heard).await.unwrap();
    assert_eq!(heard, text.as_bytes());
}

async fn is_reset(stream: &mut TcpStream) -> bool {
    stream.read(&mut [0]).await.is_err_and(|why| why.kind() == ErrorKind::ConnectionReset)
}

#[tokio::test]
async fn a_turn_is_all_that_the_client_says_before_the_server_answers() {
    let requests = [
        ("*2\r\n$3\r\nget\r\n$6\r\nsecret\r\n", "before GET"),
        ("POST /secret HTTP/1.1\r\n\r\n", "before POST"),
        ("secret", "before "),
    ];
    for (request, before) in requests {
        let script = Script::passing();
        let (tap, mut client, mut server) = connected(&script).await;
        say(&mut server, &mut client, "greeting").await;
        for _ in 0..2 {
            say(&mut client, &mut server, request).await;
            say(&mut client, &mut server, "pipelined").await;
            say(&mut server, &mut client, "answer").await;
            say(&mut server, &mut client, "unsolicited").await;
        }
        assert_eq!(*lock(&script.seen), [before, "after 7", before, "after 7"]);
        drop(tap);
        assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
    }
}

#[tokio::test]
async fn a_large_body_is_echoed_whole_to_a_client_that_has_closed_its_half() {
    let (_tap, mut client, mut server) = connected(&Script::passing()).await;
    tokio::spawn(async move {
        let (mut from, mut to) = server.split();
        tokio::io::copy(&mut from, &mut to).await.unwrap();
    });
    let body: Vec<_> = (0..24_000_000_u32).map(|index| (index % 251) as u8).collect();
    let ((mut from, mut to), mut echoed) = (client.split(), Vec::new());
    let send = async { to.write_all(&body).await.and(to.shutdown().await) };
    tokio::try_join!(send, from.read_to_end(&mut echoed)).unwrap();
    assert!(echoed == body);
}

#[tokio::test]
async fn a_cut_resets_both_sides_before_the_request_or_before_the_answer() {
    for fate in [TurnFate::Cut, TurnFate::Refuse] {
        let (_tap, mut client, mut server) = connected(&Script::new(fate, true, 1)).await;
        client.write_all(b"request").await.unwrap();
        assert!(is_reset(&mut client).await && is_reset(&mut server).await);
    }
    let (_tap, mut client, mut server) = connected(&Script::new(TurnFate::Pass(1), false, 2)).await;
    say(&mut client, &mut server, "request").await;
    server.write_all(b"answer").await.unwrap();
    assert!(is_reset(&mut client).await && is_reset(&mut server).await);
}

#[tokio::test]
async fn a_held_request_is_forwarded_only_if_its_client_is_still_there() {
    for (hangs_up, permits) in [(false, 1), (true, 1), (true, 0)] {
        let script = Script::new(TurnFate::Pass(1), true, 0);
        let (_tap, mut client, mut server) = connected(&script).await;
        client.write_all(b"request").await.unwrap();
        script.called().await;
        say(&mut server, &mut client, "unsolicited").await;
        let _client = (!hangs_up).then_some(client);
        script.permits.add_permits(permits);
        assert_eq!(is_reset(&mut server).await, hangs_up);
    }
}

#[tokio::test]
async fn a_dependency_that_is_down_refuses_connections_until_it_is_up() {
    let port = Port::reserve(&Interface::loopback()).unwrap();
    let to = Upstream::Tcp(LOOPBACK.to_string(), port.address.port());
    let tap = DependencyTap::start(&Interface::loopback(), to, Script::passing()).unwrap();
    let becomes = async |wanted: Option<ErrorKind>| {
        while TcpStream::connect(tap.address()).await.err().map(|why| why.kind()) != wanted {
            sleep(RETRY).await;
        }
    };
    timeout(DIAL_PATIENCE, becomes(Some(ErrorKind::ConnectionRefused))).await.unwrap();
    let _listener = port.listen().unwrap();
    timeout(DIAL_PATIENCE, becomes(None)).await.unwrap();
}
