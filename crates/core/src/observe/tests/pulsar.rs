use bytes::BytesMut;

use super::*;
use crate::broker::pulsar::{PROTOCOL, frame, proto::*};

fn command(op: Op) -> Vec<u8> {
    let mut bytes = BytesMut::new();
    frame::put(&mut bytes, op);
    bytes.to_vec()
}

fn with_entry(op: Op, headers: Headers, body: &str) -> Vec<u8> {
    let properties = headers.into_iter().map(|(key, value)| KeyValue { key: key.into(), value });
    let metadata = Metadata { properties: properties.collect(), ..Metadata::default() };
    let mut bytes = BytesMut::new();
    frame::put_with_entry(&mut bytes, op, &metadata, body.as_bytes());
    bytes.to_vec()
}

fn id(number: u32) -> MessageId {
    MessageId { entry: number.into(), ..MessageId::default() }
}

fn ack(number: u32, transaction: Option<u64>) -> Vec<u8> {
    command(Op::Ack(Ack { ids: vec![id(number)], transaction_low: transaction, ..Ack::default() }))
}

impl Bench {
    fn subscribe(&mut self, messages: &[u32]) {
        let (topic, subscription) = ("persistent://public/default/in".into(), "in".into());
        self.client(command(Op::Subscribe(Subscribe {
            topic,
            subscription,
            kind: 1,
            ..<_>::default()
        })));
        self.broker(command(Op::Success(Success::default())));
        for &number in messages {
            let deliver = Op::Deliver(Deliver { id: id(number), ..Deliver::default() });
            self.broker(with_entry(deliver, stamped(number), ""));
        }
    }
}

#[test]
fn the_tap_asks_for_a_receipt_and_keeps_it_from_the_client() {
    let mut bench = Bench::sink(&PROTOCOL);
    bench.subscribe(&[1]);
    let passed = frame::parse(bench.client(ack(1, None)).into()).unwrap();
    let Some(Op::Ack(Ack { request_id: request_id @ Some(_), .. })) = passed.op else { panic!() };
    assert_eq!(
        bench.broker(command(Op::AckResponse(AckResponse { request_id, ..<_>::default() }))),
        b""
    );
    assert_eq!(bench.events(), "subscribed, delivered w1, acked w1, ack_receipted w1");
}

#[test]
fn a_transaction_ends_on_any_of_the_clients_connections() {
    for (action, at_the_end, at_the_reply) in [
        (TRANSACTION_COMMIT, "evidence w1, acked w1", "accepted w1/c1, ack_receipted w1"),
        (1, "rolled_back w1/c1, returned w1", ""),
    ] {
        let mut bench = Bench::fanout(&PROTOCOL);
        bench.subscribe(&[1]);
        bench.client(ack(1, Some(7)));
        bench.connect();
        bench
            .client(command(Op::Producer(Producer { topic: "out".into(), ..Producer::default() })));
        let send = Op::Send(Publish { transaction_low: Some(7), ..Publish::default() });
        bench.client(with_entry(send, Headers::new(), "run1/w1"));
        bench.broker(command(Op::SendReceipt(Sequence::default())));
        bench.connect();
        assert_eq!(
            bench.events(),
            "subscribed, delivered w1, connected, published w1/c1, connected"
        );

        let end =
            EndTransaction { transaction_low: Some(7), action: Some(action), ..<_>::default() };
        bench.client(command(Op::EndTransaction(end)));
        assert_eq!(bench.events(), at_the_end);
        bench.broker(command(Op::TransactionEnded(TransactionEnded::default())));
        assert_eq!(bench.events(), at_the_reply);
    }
}

#[test]
fn a_consumer_that_closes_and_subscribes_again_has_not_said_goodbye() {
    for ending in [Ending::Cut, Ending::Natural] {
        let mut bench = Bench::sink(&PROTOCOL);
        bench.subscribe(&[]);
        bench.client(command(Op::CloseConsumer(Close::default())));
        bench.subscribe(&[1, 2]);
        bench.client(ack(1, None));
        bench.events();
        bench.tell("call w1; fault severs sink");
        bench.end(ending);
        assert!(bench.events().ends_with("broken"));
        bench.tell("undo; join sink; work w1..3; drain; audit");
        let metrics = bench.story.lock().unwrap().metrics().clone();
        assert_eq!((metrics.settlements_lost, metrics.unexcused_deliveries), (Some(0), Some(0)));
    }
}

#[test]
fn an_ack_by_name_is_valid_on_a_later_connection_even_if_it_crosses_the_redelivery() {
    let mut bench = Bench::sink(&PROTOCOL);
    bench.subscribe(&[1]);
    bench.tell("call w1; fault severs sink");
    bench.end(Ending::Cut);
    bench.tell("undo; +1s");
    bench.connect();
    bench.subscribe(&[]);
    bench.events();
    bench.client(ack(1, None));
    assert_eq!(bench.events(), "acked w1");
    bench.tell("work w1..3; drain; audit");
    assert_eq!(bench.story.lock().unwrap().metrics().settlements_lost, Some(0));
}
