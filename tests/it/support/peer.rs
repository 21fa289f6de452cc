//! A client that a test steps by hand, and a queue of its own to use it on.

use std::{
    net::SocketAddr,
    ops::Range,
    sync::{Arc, Mutex},
    time::Duration,
};

use ackcheck::broker::{
    AckMode, Command, ConnectOptions, Driver, Endpoint, Incoming, Link, LinkEvent, Outgoing,
    QueueSpec, Scan, Settlement, Subscription, driver_for,
};
use ackcheck::model::policy::Counters;
use tokio_util::sync::CancellationToken;

const PATIENCE: Duration = Duration::from_secs(60);
/// The token of every command but a publish, whose token is its number.
const REQUEST: u64 = u64::MAX;

pub struct TestQueue {
    pub driver: Arc<dyn Driver>,
    /// Counts the queue, which not every protocol can.
    pub witness: Arc<dyn Driver>,
    pub name: Arc<str>,
}

impl TestQueue {
    pub async fn declare(endpoint: &Endpoint, kind: Option<&str>) -> Self {
        let driver = driver_for(endpoint).unwrap();
        let name = driver.spelling(&format!("peer.{:x}", fastrand::u64(..)));
        let spec = QueueSpec { kind: kind.map(Into::into), ..QueueSpec::named(name.clone()) };
        driver.declare(&[spec]).await.unwrap();
        Self { witness: driver.clone(), driver, name }
    }

    pub async fn peer(&self, via: Option<SocketAddr>) -> Peer {
        self.peer_beating(via, PATIENCE).await
    }

    pub async fn peer_beating(&self, via: Option<SocketAddr>, heartbeat: Duration) -> Peer {
        let direct = ConnectOptions::direct("test", heartbeat);
        let options = ConnectOptions { via, itemised: via.is_some(), ..direct };
        let link = self.driver.connect(&options).await.unwrap();
        Peer { link, queue: self.name.clone(), early: Vec::new() }
    }

    pub async fn fill(&self, numbers: Range<u64>) {
        let mut peer = self.peer(None).await;
        peer.publish(numbers.clone());
        peer.confirmed(numbers.count()).await;
        peer.close().await;
    }

    /// Publishes one message for each set of headers. Its body is its place among them.
    pub async fn fill_with(&self, messages: &[Vec<(&'static str, String)>]) {
        let mut peer = self.peer(None).await;
        for (number, headers) in messages.iter().enumerate() {
            let headers =
                headers.iter().map(|(name, value)| ((*name).into(), value.clone())).collect();
            let (queue, body) = (self.name.clone(), format!("{number:256}").into());
            let message =
                Outgoing { queue, headers, body, persistent: true, is_text: false, key: None };
            peer.link.send(Command::Publish(message, Some(0)));
        }
        peer.confirmed(messages.len()).await;
        peer.close().await;
    }

    /// Whether a consumer has a partition to itself, and what it has fetched is lag like the rest.
    pub fn is_partitioned(&self) -> bool {
        self.driver.capabilities().lease.is_group()
    }

    /// Another queue of the same broker, which is not declared.
    pub fn beside(&self, name: Arc<str>) -> Self {
        Self { driver: self.driver.clone(), witness: self.witness.clone(), name }
    }

    /// Waits until the broker's counters are as expected.
    pub async fn counts(&self, expected: impl Fn(&Counters) -> bool) {
        let deadline = tokio::time::Instant::now() + PATIENCE;
        loop {
            let counters = self.witness.counters(&self.name).await.unwrap();
            if expected(&counters) {
                return;
            }
            assert!(tokio::time::Instant::now() < deadline, "the counters stayed {counters:?}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// The numbers left on the queue, in order. The queue is then deleted.
    pub async fn remains(self) -> Vec<u64> {
        const MARKER: u64 = 999_999_999;
        if !self.driver.capabilities().lease.is_connection() {
            return self.audited().await;
        }
        // ActiveMQ cannot say whose messages its scheduler holds.
        self.counts(|it| [it.held, it.consumers, it.scheduled.or(Some(0))] == [Some(0); 3]).await;
        let mut peer = self.peer(None).await;
        self.fill(MARKER..MARKER + 1).await;
        peer.subscribe(60_000, AckMode::Individual).await;
        let mut numbers = Vec::new();
        while numbers.last() != Some(&MARKER) {
            numbers.push(number(&peer.deliveries(1).await[0]));
        }
        numbers.pop();
        numbers.sort_unstable();
        peer.close().await;
        self.driver.delete(&[self.name]).await.unwrap();
        numbers
    }

    /// The same where a departed consumer's lease keeps messages from the next one.
    async fn audited(self) -> Vec<u64> {
        self.counts(|it| it.consumers.unwrap_or(0) == 0).await;
        let scan =
            Scan { queue: self.name.clone(), run: "run".into(), shared: false, body_bytes: 0 };
        let shown = Mutex::new(Vec::new());
        let claims = |incoming: &Incoming| {
            shown.lock().unwrap().push(number(incoming));
            true
        };
        self.driver.read(&scan, &claims).await.unwrap();
        self.driver.delete(&[self.name]).await.unwrap();
        let mut numbers = shown.into_inner().unwrap();
        numbers.sort_unstable();
        numbers
    }
}

pub fn number(delivery: &Incoming) -> u64 {
    str::from_utf8(&delivery.body).unwrap().trim().parse().unwrap()
}

pub struct Peer {
    pub link: Link,
    pub queue: Arc<str>,
    /// Deliveries that came while something else was awaited, newest first.
    early: Vec<Incoming>,
}

impl Peer {
    /// Until the token is cancelled.
    pub fn stall(&self) -> CancellationToken {
        let (end, token) = (tokio::time::Instant::now() + PATIENCE * 10, CancellationToken::new());
        self.link.send(Command::Stall(end, token.clone()));
        token
    }

    /// Each body is its number, padded to 256 bytes.
    pub fn publish(&self, numbers: Range<u64>) {
        for number in numbers {
            let (queue, body) = (self.queue.clone(), format!("{number:256}").into());
            let message = Outgoing {
                queue,
                headers: Vec::new(),
                body,
                persistent: true,
                is_text: false,
                key: None,
            };
            self.link.send(Command::Publish(message, Some(number)));
        }
    }

    pub fn settle(&self, delivery: &Incoming, how: Settlement) {
        self.link.send(Command::Settle(delivery.tag.clone(), how, None));
    }

    async fn next(&mut self) -> LinkEvent {
        let event = tokio::time::timeout(PATIENCE, self.link.events.recv()).await;
        event.expect("no event came").expect("the link had closed")
    }

    /// The next event that is not a delivery.
    pub async fn event(&mut self) -> LinkEvent {
        loop {
            match self.next().await {
                LinkEvent::Delivery(delivery) => self.early.insert(0, delivery),
                other => return other,
            }
        }
    }

    /// The next `count` confirms, sorted.
    pub async fn confirmed(&mut self, count: usize) -> Vec<u64> {
        let mut tokens = Vec::new();
        while tokens.len() < count {
            match self.event().await {
                LinkEvent::Done(token) => tokens.push(token),
                other => panic!("expected a confirm: {other:?}"),
            }
        }
        tokens.sort_unstable();
        tokens
    }

    pub async fn deliveries(&mut self, count: usize) -> Vec<Incoming> {
        let mut deliveries = Vec::new();
        while deliveries.len() < count {
            deliveries.push(match self.early.pop() {
                Some(early) => early,
                None => match self.next().await {
                    LinkEvent::Delivery(delivery) => delivery,
                    other => panic!("expected a delivery: {other:?}"),
                },
            });
        }
        deliveries
    }

    pub async fn subscribe(&mut self, window: u32, ack: AckMode) {
        self.select(window, ack, None).await;
    }

    pub async fn select(&mut self, window: u32, ack: AckMode, selector: Option<(String, String)>) {
        let queue = self.queue.clone();
        let subscription =
            Subscription { queue, window, body_bytes: 256, ack, extends: true, selector };
        self.link.send(Command::Subscribe(subscription, REQUEST));
        assert_eq!(self.confirmed(1).await, [REQUEST]);
    }

    pub async fn unsubscribe(&mut self) {
        self.link.send(Command::Unsubscribe(REQUEST));
        assert_eq!(self.confirmed(1).await, [REQUEST]);
        self.early.clear();
    }

    pub async fn is_silent_for(&mut self, duration: Duration) -> bool {
        self.early.is_empty()
            && tokio::time::timeout(duration, self.link.events.recv()).await.is_err()
    }

    /// Why the link broke.
    pub async fn broken(&mut self) -> String {
        match self.event().await {
            LinkEvent::Closed(Err(why)) => why,
            other => panic!("expected the link to break: {other:?}"),
        }
    }

    pub async fn close(mut self) {
        self.link.send(Command::Close);
        let event = self.event().await;
        assert!(matches!(event, LinkEvent::Closed(Ok(()))), "{event:?}");
    }
}
