use super::*;
use crate::broker::amqp::PROTOCOL;

fn frame(kind: u8, channel: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind, 0, channel][..], &(payload.len() as u32).to_be_bytes(), payload, &[0xce]].concat()
}

fn method(class: u8, method: u8, arguments: &[u8]) -> Vec<u8> {
    frame(1, u8::from(class != 10), &[&[0, class, 0, method], arguments].concat())
}

/// A persistent message's content header with these headers, and the body.
fn content(headers: &Headers, body: &str) -> Vec<u8> {
    let field = |(name, value): &(std::borrow::Cow<str>, String)| {
        let size = (value.len() as u32).to_be_bytes();
        [&[name.len() as u8], name.as_bytes(), b"S", &size, value.as_bytes()].concat()
    };
    let table = Vec::from_iter(headers.iter().flat_map(field));
    let sizes = ((body.len() as u64).to_be_bytes(), (table.len() as u32).to_be_bytes());
    let header =
        frame(2, 1, &[&[0, 60, 0, 0][..], &sizes.0, &[0x30, 0], &sizes.1, &table, &[2]].concat());
    [header, if body.is_empty() { Vec::new() } else { frame(3, 1, body.as_bytes()) }].concat()
}

fn ack(tag: u8, multiple: bool) -> Vec<u8> {
    method(60, 80, &[0, 0, 0, 0, 0, 0, 0, tag, multiple.into()])
}

fn publish(body: &str) -> Vec<u8> {
    [method(60, 40, b"\0\0\0\x03out\0"), content(&Headers::new(), body)].concat()
}

fn close(class: u8) -> Vec<u8> {
    method(class, if class == 10 { 50 } else { 40 }, b"\0\xc8\x03bye\0\0\0\0")
}

impl Bench {
    /// Opens channel 1, consumes as `c`, and is given these messages.
    fn consume(&mut self, messages: &[u32]) {
        self.client([method(20, 10, b"\0"), method(60, 20, b"\0\0\x02in\x01c\0\0\0\0\0")].concat());
        self.broker(method(60, 21, b"\x01c"));
        for (tag, &number) in (1u64..).zip(messages) {
            let deliver =
                method(60, 60, &[b"\x01c", &tag.to_be_bytes()[..], b"\0\0\x02in"].concat());
            self.broker([deliver, content(&stamped(number), "")].concat());
        }
    }

    fn consuming(mut self) -> Self {
        self.client(b"AMQP\0\0\x09\x01");
        self.consume(&[1, 2]);
        assert_eq!(self.events(), "subscribed, delivered w1, delivered w2");
        self
    }
}

#[test]
fn a_publish_and_an_ack_exist_from_their_commit() {
    let mut bench = Bench::fanout(&PROTOCOL).consuming();
    bench.client(method(90, 10, b""));
    for (end, events) in [(30, "rolled_back w1/c1"), (20, "evidence w1, acked w1")] {
        bench.client([ack(1, false), publish("run1/w1")].concat());
        assert_eq!(bench.events(), "published w1/c1");
        bench.client(method(90, end, b""));
        assert_eq!(bench.events(), events);
    }
    bench.broker(method(90, 21, b""));
    assert_eq!(bench.events(), "accepted w1/c1, ack_receipted w1");

    bench.client([publish("run1/w2"), ack(2, false), close(20)].concat());
    assert_eq!(bench.events(), "published w2/c1, rolled_back w2/c1, unsubscribed");
}

#[test]
fn a_result_that_is_rolled_back_is_not_looked_for() {
    let mut bench = Bench::sink(&PROTOCOL).consuming();
    bench.client([method(90, 10, b""), publish("run1/w1")].concat());
    assert_eq!(bench.observer.route.index().outputs.len(), 1);
    bench.client(method(90, 30, b""));
    assert!(bench.observer.route.index().outputs.is_empty());
    assert_eq!(bench.events(), "");
}

#[test]
fn a_cancel_from_either_side_ends_the_subscription_and_keeps_its_deliveries() {
    let mut by_client = Bench::sink(&PROTOCOL).consuming();
    by_client.client(method(60, 30, b"\x01c\0"));
    assert!(!by_client.is_absent());
    by_client.broker(method(60, 31, b"\x01c"));
    let mut by_broker = Bench::sink(&PROTOCOL).consuming();
    by_broker.broker(method(60, 30, b"\x01c\x01"));
    for mut bench in [by_client, by_broker] {
        bench.client(ack(2, true));
        assert_eq!(
            (&*bench.events(), bench.is_absent()),
            ("cancelled, acked w1, ack_implied w1, acked w2", true)
        );
    }
}

#[test]
fn a_channel_that_closes_and_opens_again_leaves_its_connection_to_be_broken() {
    let mut bench = Bench::sink(&PROTOCOL).consuming();
    bench.client([ack(1, false), close(20)].concat());
    bench.broker(method(20, 41, b""));
    bench.consume(&[2]);
    bench.end(Ending::Cut);
    assert_eq!(bench.events(), "acked w1, unsubscribed, subscribed, delivered w2, broken");
}

#[test]
fn a_closed_channel_will_confirm_nothing_more() {
    let mut bench = Bench::fanout(&PROTOCOL).consuming();
    bench.client([method(85, 10, b"\0"), publish("run1/w1")].concat());
    bench.events();
    bench.broker(close(20));
    bench.client(method(20, 41, b""));
    assert_eq!(bench.events(), "unsubscribed, result_in_doubt w1, refused w1/c1");
}

#[test]
fn who_closed_the_connection_decides_how_it_ended() {
    let mut bench = Bench::sink(&PROTOCOL).consuming();
    bench.client(close(10));
    bench.broker(method(10, 51, b""));
    bench.end(Ending::Cut);
    assert_eq!(bench.events(), "closed");

    let mut bench = Bench::sink(&PROTOCOL).consuming();
    bench.broker(close(10));
    bench.client([close(10), method(10, 51, b"")].concat());
    bench.end(Ending::Natural);
    assert_eq!(bench.events(), "broken");
}
