use amq_protocol::{
    frame::{AMQPContentHeader, gen_frame},
    protocol::{BasicProperties, basic::AMQPMethod as Basic, confirm},
    types::{AMQPValue, FieldTable},
};

use super::*;
use crate::broker::{
    Settlement,
    amqp::PROTOCOL,
    amqp::framing::PROTOCOL_HEADER,
    decoder::{
        Side::{Broker, Client},
        testing,
    },
};

fn bytes(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(Vec::new().into()).unwrap().into_inner().0
}

fn method(method: AMQPClass) -> Vec<u8> {
    bytes(&AMQPFrame::Method(1, method))
}

fn basic(basic: Basic) -> Vec<u8> {
    method(AMQPClass::Basic(basic))
}

/// A message's frames, with its body in pieces of three bytes.
fn content(channel: u16, first: Basic, body: &str) -> Vec<Vec<u8>> {
    let properties = BasicProperties::default().with_type("note".into()).with_delivery_mode(2);
    let header = AMQPContentHeader { class_id: 60, body_size: body.len() as u64, properties };
    let head =
        [AMQPFrame::Method(channel, AMQPClass::Basic(first)), AMQPFrame::Header(channel, header)];
    let pieces = body.as_bytes().chunks(3).map(|piece| AMQPFrame::Body(channel, piece.into()));
    head.into_iter().chain(pieces).map(|frame| bytes(&frame)).collect()
}

fn publish(channel: u16, body: &str) -> Vec<Vec<u8>> {
    let publish = basic::Publish { routing_key: "out".into(), ..Default::default() };
    content(channel, Basic::Publish(publish), body)
}

fn deliver(delivery_tag: u64, body: &str) -> Vec<u8> {
    let deliver = basic::Deliver { consumer_tag: "c".into(), delivery_tag, ..Default::default() };
    content(1, Basic::Deliver(deliver), body).concat()
}

fn ack(delivery_tag: u64, multiple: bool) -> Vec<u8> {
    basic(Basic::Ack(basic::Ack { delivery_tag, multiple }))
}

fn opening() -> Vec<(Side, Vec<u8>)> {
    vec![
        (Client, PROTOCOL_HEADER.to_vec()),
        (Client, method(AMQPClass::Channel(channel::AMQPMethod::Open(Default::default())))),
        (Client, method(AMQPClass::Confirm(confirm::AMQPMethod::Select(Default::default())))),
    ]
}

fn conversation() -> Vec<(Side, Vec<u8>)> {
    let close = channel::Close { reply_text: "no".into(), ..Default::default() };
    let rest = vec![
        (Client, basic(Basic::Qos(basic::Qos { prefetch_count: 5, global: false }))),
        (
            Client,
            basic(Basic::Consume(basic::Consume { queue: "in".into(), ..Default::default() })),
        ),
        (Broker, basic(Basic::ConsumeOk(basic::ConsumeOk { consumer_tag: "c".into() }))),
        (Broker, [deliver(1, "first"), deliver(2, ""), deliver(3, "third")].concat()),
        (Client, [publish(1, "result").concat(), bytes(&AMQPFrame::Heartbeat)].concat()),
        (Broker, ack(1, false)),
        (Client, [ack(2, true), ack(2, false)].concat()),
        (Client, basic(Basic::Reject(basic::Reject { delivery_tag: 3, requeue: false }))),
        (Broker, method(AMQPClass::Channel(channel::AMQPMethod::Close(close)))),
    ];
    [opening(), rest].concat()
}

#[test]
fn any_split_gives_the_same_frames() {
    testing::survives_splits_and_damage(&PROTOCOL, &conversation());
}

#[test]
fn headers_can_be_added_to_a_publish() {
    testing::adds_headers(&PROTOCOL, &conversation());
}

#[test]
fn a_cumulative_ack_settles_each_delivery_once() {
    let facts = testing::facts(&PROTOCOL, &conversation());
    let [
        Fact::Subscribed { subscription, queue, window: Some(5) },
        Fact::Delivered { delivery: first, message, auto: false, .. },
        Fact::Named { .. },
        Fact::Delivered { delivery: second, .. },
        Fact::Named { name, .. },
        Fact::Delivered { delivery: third, .. },
        Fact::Named { .. },
        Fact::Published { publish, confirming: true, .. },
        rest @ ..,
    ] = &facts[..]
    else {
        panic!("{facts:?}")
    };
    assert_eq!((&**queue, &message.body[..]), ("in", &b"first"[..]));
    assert_eq!(message.header("type"), Some("note"));
    let expected = [
        Fact::Confirmed { publish: *publish, stored: true },
        Fact::Settled {
            delivery: *first,
            how: Settlement::Ack,
            answered: false,
            implied: true,
            transaction: None,
        },
        Fact::settled(*second, Settlement::Ack),
        Fact::AckedInVain(*name),
        Fact::settled(*third, Settlement::Reject),
        Fact::Complaint("no".into()),
        Fact::Released { subscription: *subscription },
    ];
    assert_eq!(rest, expected);
}

#[test]
fn a_dropped_publish_is_never_confirmed_and_the_others_keep_their_numbers() {
    let mut decoder = AmqpDecoder::new(false);
    decoder.itemise();
    testing::decode(&mut decoder, &opening(), &[usize::MAX]).unwrap();
    for number in 1..=4 {
        let frame =
            decoder.next(Client, &mut publish(1, "x").concat()[..].into()).unwrap().unwrap();
        if number != 2 {
            decoder.passed(Client, &frame);
        }
    }
    let confirms = testing::decode(&mut decoder, &[(Broker, ack(3, true))], &[usize::MAX]).unwrap();
    let confirms: Vec<_> = confirms.iter().map(|frame| frame.bytes.to_vec()).collect();
    assert_eq!(confirms, [1, 3, 4].map(|tag| ack(tag, false)));
}

#[test]
fn interleaved_channels_give_whole_messages() {
    let (one, two) = (publish(1, "first"), publish(2, "second"));
    let mixed = one.iter().zip(&two).flat_map(|(a, b)| [&a[..], b].concat()).collect();
    let frames = testing::decode(&mut AmqpDecoder::new(false), &[(Client, mixed)], &[7]).unwrap();
    let frames: Vec<_> = frames.iter().map(|frame| frame.bytes.to_vec()).collect();
    assert_eq!(frames, [one.concat(), two.concat()]);
}

#[test]
fn an_oversized_frame_is_refused_before_it_is_buffered() {
    let mut head = BytesMut::from(&[3, 0, 1, 0xff, 0xff, 0xff, 0xff, 0][..]);
    assert!(AmqpDecoder::new(false).next(Client, &mut head).unwrap_err().contains("128 MiB"));
}

fn hears(decoder: &mut AmqpDecoder, turns: &[(Side, Vec<u8>)]) -> Vec<Frame> {
    testing::decode(decoder, turns, &[usize::MAX]).unwrap()
}

fn on_connection(method: connection::AMQPMethod) -> Vec<u8> {
    bytes(&AMQPFrame::Method(0, AMQPClass::Connection(method)))
}

#[test]
fn a_refused_publish_is_nacked_and_later_confirms_keep_the_clients_numbers() {
    let mut decoder = AmqpDecoder::new(true);
    hears(&mut decoder, &[opening(), vec![(Client, publish(1, "x").concat())]].concat());
    let second = decoder.next(Client, &mut publish(1, "y").concat()[..].into()).unwrap().unwrap();
    let [Fact::Published { publish: refused, .. }] = second.facts[..] else { panic!("{second:?}") };
    let Refusal { answer, hangs_up } = decoder.refuse(&second).unwrap();
    let nack = basic(Basic::Nack(basic::Nack { delivery_tag: 2, ..Default::default() }));
    assert_eq!((answer.bytes.to_vec(), hangs_up), (nack, false));
    assert_eq!(answer.facts, [Fact::Confirmed { publish: refused, stored: false }]);
    let later = hears(&mut decoder, &[(Client, publish(1, "z").concat()), (Broker, ack(2, true))]);
    let confirms: Vec<_> = later[1..].iter().map(|frame| frame.bytes.to_vec()).collect();
    assert_eq!(confirms, [ack(1, false), ack(3, false)]);
}

#[test]
fn a_cancel_is_told_only_to_a_client_that_asked_and_its_own_cancel_is_still_answered() {
    let cancel = |nowait| basic(Basic::Cancel(basic::Cancel { consumer_tag: "c".into(), nowait }));
    let done = basic(Basic::CancelOk(basic::CancelOk { consumer_tag: "c".into() }));
    for asks in [true, false] {
        let (mut capabilities, mut hello) = (FieldTable::default(), connection::StartOk::default());
        capabilities.insert("consumer_cancel_notify".into(), AMQPValue::Boolean(asks));
        hello.client_properties.insert("capabilities".into(), AMQPValue::FieldTable(capabilities));
        let mut decoder = AmqpDecoder::new(true);
        hears(&mut decoder, &[(Client, on_connection(connection::AMQPMethod::StartOk(hello)))]);
        let subscribed = hears(&mut decoder, &conversation()[..6]).pop().unwrap();
        let [Fact::Subscribed { subscription, .. }] = subscribed.facts[..] else { panic!() };

        assert_eq!(decoder.cancel(), [cancel(false)]);
        assert!(decoder.cancel().is_empty());
        let crossing = [(Client, cancel(false)), (Broker, done.clone()), (Broker, done.clone())];
        let frames = hears(&mut decoder, &crossing);
        assert_eq!(frames[1].bytes, if asks { cancel(true) } else { Vec::new() });
        assert_eq!(frames[1].facts, [Fact::Cancelled { subscription }]);
        assert_eq!(frames[2].bytes, done);
    }
}

#[test]
fn a_closed_channel_has_nothing_to_cancel() {
    let mut decoder = AmqpDecoder::new(false);
    hears(&mut decoder, &conversation());
    assert!(decoder.cancel().is_empty());
}

#[test]
fn the_proposed_heartbeat_is_only_ever_lowered_and_the_clients_answer_counts() {
    let tune = |heartbeat| {
        let tune = connection::Tune { channel_max: 7, frame_max: 4096, heartbeat };
        on_connection(connection::AMQPMethod::Tune(tune))
    };
    for (proposed, passed) in [(60, 5), (0, 5), (2, 2)] {
        let mut decoder = AmqpDecoder::new(false);
        decoder.lower_heartbeat(Duration::from_secs(5));
        assert_eq!(hears(&mut decoder, &[(Broker, tune(proposed))])[0].bytes, tune(passed));
    }
    for (heartbeat, interval) in [(4, Some(Duration::from_secs(4))), (0, None)] {
        let agreed = connection::TuneOk { heartbeat, ..Default::default() };
        let turn = (Client, on_connection(connection::AMQPMethod::TuneOk(agreed)));
        assert_eq!(testing::facts(&PROTOCOL, &[turn]), [Fact::Heartbeat(interval)]);
    }
}

#[test]
fn declarations_are_reported_under_the_names_that_the_broker_knows() {
    use amq_protocol::protocol::{exchange, queue, queue::AMQPMethod as Queue};

    use crate::broker::Entity;

    let mut arguments = FieldTable::default();
    arguments.insert("x-message-ttl".into(), AMQPValue::LongInt(500));
    let declare = |name: &str, passive, exclusive| {
        let (queue, arguments) = (name.into(), arguments.clone());
        let it = queue::Declare { queue, passive, exclusive, arguments, ..Default::default() };
        (Client, method(AMQPClass::Queue(Queue::Declare(it))))
    };
    let reply = |name: &str| {
        let it = queue::DeclareOk { queue: name.into(), ..Default::default() };
        (Broker, method(AMQPClass::Queue(Queue::DeclareOk(it))))
    };
    let shop =
        exchange::Declare { exchange: "shop".into(), kind: "topic".into(), ..Default::default() };
    let bind =
        queue::Bind { exchange: "shop".into(), routing_key: "a.*".into(), ..Default::default() };
    let turns = vec![
        (Client, method(AMQPClass::Exchange(exchange::AMQPMethod::Declare(shop)))),
        declare("looked-at", true, false),
        declare("retry", false, false),
        declare("", false, true),
        reply("looked-at"),
        reply("retry"),
        reply("amq.gen-1"),
        (Client, method(AMQPClass::Queue(Queue::Bind(bind)))),
    ];
    let facts = testing::facts(&PROTOCOL, &[opening(), turns].concat());
    let [Fact::Declared(shop), Fact::Declared(retry), Fact::Declared(own), Fact::Declared(bound)] =
        &facts[..]
    else {
        panic!("{facts:?}")
    };
    assert_eq!(
        (&shop.entity, shop.kind.as_deref()),
        (&Entity::Exchange("shop".into()), Some("topic"))
    );
    assert_eq!((&retry.entity, retry.is_temporary), (&Entity::Queue("retry".into()), false));
    assert_eq!(retry.arguments, [("x-message-ttl".into(), "500".into())]);
    assert_eq!((&own.entity, own.is_temporary), (&Entity::Queue("amq.gen-1".into()), true));
    let (exchange, key, to) = ("shop".into(), "a.*".into(), "amq.gen-1".into());
    assert_eq!(bound.entity, Entity::Binding { exchange, key, to, to_exchange: false });
}
