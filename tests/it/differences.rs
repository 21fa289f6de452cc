//! Holds each cell of the table in docs/broker-differences.md to what its broker really does.

use ackcheck::{
    broker::{AckMode, AckProof, Command, LinkEvent, Outgoing, QueueSpec, Settlement},
    model::policy::Attempts,
};

use crate::support::{Subject, on_each, peer::TestQueue};

const PAGE: &str = include_str!("../../docs/broker-differences.md");

ackcheck::with_every_broker!(on_each, [nack, window, attempts, missing_queue, declared]);

#[track_caller]
fn assert_cell(subject: &Subject, row: &str, seen: &str) {
    let line = PAGE.lines().find(|line| line.starts_with(&format!("| {row} |"))).expect(row);
    // A column's title has the words of its subject's name, and comes before any that adds to them.
    let is_own = |title: &str| subject.name.split('_').all(|it| title.to_lowercase().contains(it));
    let titles = PAGE.lines().find(|line| line.starts_with("| |")).unwrap();
    let column = titles.split('|').position(is_own).unwrap();
    assert_eq!(line.split('|').nth(column).unwrap().trim(), seen, "{row}");
}

fn yes_or_no(yes: bool) -> &'static str {
    if yes { "yes" } else { "no" }
}

async fn nack(subject: &Subject) {
    let queue = subject.queue().await;
    queue.fill(0..1).await;
    let mut peer = queue.peer(None).await;
    peer.subscribe(1, AckMode::Individual).await;
    let delivery = peer.deliveries(1).await.remove(0);
    peer.settle(&delivery, Settlement::Nack);
    // Far longer than any committed redelivery delay.
    let nothing_came = peer.is_silent_for(std::time::Duration::from_secs(10)).await;
    peer.close().await;
    let gone = queue.remains().await.is_empty() && nothing_came;
    assert_cell(subject, "A nacked message is", if gone { "discarded" } else { "delivered again" });
}

/// The window is asked for with small messages in mind, and meets large ones.
async fn window(subject: &Subject) {
    let queue = subject.queue().await;
    let (mut holder, mut taker) = (queue.peer(None).await, queue.peer(None).await);
    for number in 0..10 {
        let (queue, body) = (queue.name.clone(), format!("{number:20000}").into());
        let large = Outgoing {
            queue,
            headers: Vec::new(),
            body,
            persistent: true,
            is_text: false,
            key: None,
        };
        holder.link.send(Command::Publish(large, Some(0)));
    }
    holder.confirmed(10).await;
    holder.subscribe(10, AckMode::Individual).await;
    let mut held = holder.deliveries(1).await.len();
    if !queue.is_partitioned() {
        taker.subscribe(1, AckMode::Individual).await;
    }
    for _ in 1..10 {
        tokio::select! {
            _ = holder.deliveries(1) => held += 1,
            taken = taker.deliveries(1) => taker.settle(&taken[0], Settlement::Ack),
        }
    }
    drop((holder, taker));
    queue.remains().await;
    assert_cell(subject, "The window counts", if held == 1 { "bytes" } else { "messages" });
}

async fn attempts(subject: &Subject) {
    let ways = ["Dropping the connection", "Closing it cleanly", "Unsubscribing"];
    let trials = ways.map(async |way| {
        let Some(Attempts::AtMost(attempts)) = subject.committed.attempts else { panic!() };
        let queue = subject.queue().await;
        queue.fill(0..1).await;
        // Where a lease outlives its consumer, each round would wait it out. Nacks use up the rest.
        let is_given_back = queue.driver.capabilities().lease.is_connection();
        for _ in 0..if is_given_back { attempts } else { 1 } {
            let mut peer = queue.peer(None).await;
            peer.subscribe(1, AckMode::Individual).await;
            peer.deliveries(1).await;
            if way == ways[2] {
                peer.unsubscribe().await;
            }
            if way != ways[0] {
                peer.close().await;
            }
        }
        if !is_given_back {
            let mut peer = queue.peer(None).await;
            peer.subscribe(1, AckMode::Individual).await;
            for _ in 1..attempts {
                let delivery = peer.deliveries(1).await.remove(0);
                peer.settle(&delivery, Settlement::Nack);
            }
            peer.close().await;
        }
        (format!("{way} uses up an attempt"), yes_or_no(queue.remains().await.is_empty()))
    });
    for (row, seen) in futures_util::future::join_all(trials).await {
        assert_cell(subject, &row, seen);
    }
}

async fn missing_queue(subject: &Subject) {
    let known = subject.queue().await;
    let queue: TestQueue = known.beside(format!("{}.missing", known.name).into());
    let mut peer = queue.peer(None).await;
    peer.publish(0..1);
    let confirmed = matches!(peer.event().await, LinkEvent::Done(_));
    drop(peer);
    queue.driver.declare(&[QueueSpec::named(queue.name.clone())]).await.unwrap();
    let seen = match (confirmed, queue.remains().await.len()) {
        (false, _) => "refused",
        (true, 0) => "confirmed, and lost",
        (true, _) => "kept",
    };
    known.remains().await;
    assert_cell(subject, "A publish to a missing queue is", seen);
}

/// The conformance suite holds each broker to these.
async fn declared(subject: &Subject) {
    let can = subject.capabilities().await;
    let reply = match can.ack_proof {
        AckProof::Silent => "none",
        AckProof::Received => "on arrival",
        AckProof::Durable => "once stored",
    };
    assert_cell(subject, "The reply to an ack", reply);
    assert_cell(subject, "A worker can dead-letter at once", yes_or_no(can.reject));
    assert_cell(subject, "Cumulative acks", yes_or_no(can.cumulative_ack));
    assert_cell(subject, "Automatic acks", yes_or_no(can.auto_ack));
    let kinds = if can.queue_kinds.is_empty() { "none".into() } else { can.queue_kinds.join(", ") };
    assert_cell(subject, "Choices for `queue.kind`, the default first", &kinds);
}
