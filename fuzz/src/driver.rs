//! The drivers, with a broker that says anything. A link must end, and never by a panic.

#![no_main]

use std::time::Duration;

use ackcheck::broker::{
    AckMode, Command, ConnectOptions, Endpoint, LinkEvent, Outgoing, Settlement, Subscription,
    decoder::Side, driver_for, transport::Stream,
};
use ackcheck_fuzz::Conversation;
use tokio::{io::AsyncWriteExt, time::sleep};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(conversation) = Conversation::read(bytes) else { return };
    let (ours, mut theirs) = tokio::io::duplex(1 << 20);
    let turns = conversation.turns.iter().filter(|(from, _)| *from == Side::Broker);
    let broker = async move {
        for (_, said) in turns {
            // The clock is paused, so this only lets the client have its turn.
            sleep(Duration::from_millis(1)).await;
            let _ = theirs.write_all(said).await;
        }
        sleep(Duration::from_millis(1)).await;
    };
    let client = client(&conversation, Box::new(ours));
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async { tokio::join!(broker, client) });
});

/// Does as `diagnose --test-pubsub` does, whose conversations are the seeds.
async fn client(conversation: &Conversation<'_>, stream: Stream) {
    let endpoint = Endpoint::parse(&format!("{}://unused", conversation.protocol.name())).unwrap();
    let mut options = ConnectOptions::direct("fuzz", Duration::from_secs(1));
    options.itemised = conversation.itemised;
    let Ok(mut link) = driver_for(&endpoint).unwrap().connect_over(stream, &options).await else {
        return;
    };
    let (queue, ack) = ("q".into(), AckMode::Individual);
    let wanted =
        Subscription { queue, window: 2, body_bytes: 1, ack, extends: true, selector: None };
    link.send(Command::Subscribe(wanted, 0));
    for token in 1..3 {
        let (queue, body) = ("q".into(), "body".into());
        let (headers, key) = (Vec::new(), None);
        let message = Outgoing { queue, headers, body, is_text: true, persistent: true, key };
        link.send(Command::Publish(message, Some(token)));
    }
    loop {
        match link.events.recv().await.expect("a link ends with Closed") {
            LinkEvent::Delivery(delivery) => {
                let ways = [Settlement::Ack, Settlement::Nack, Settlement::Reject];
                let way = ways[(delivery.body.len() + 1) % ways.len()];
                link.send(Command::Settle(delivery.tag, way, Some(3)));
            }
            LinkEvent::Done(2) => link.send(Command::Close),
            LinkEvent::Closed(_) => return,
            _ => {}
        }
    }
}
