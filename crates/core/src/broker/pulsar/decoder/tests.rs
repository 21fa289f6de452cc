use super::{
    super::{entry::tests::batch, names::Kind, proto::*},
    *,
};
use crate::broker::{
    Settlement,
    decoder::{Fact, testing},
    pulsar::PROTOCOL,
};

type Turn = (Side, Vec<u8>);

fn says(from: Side, op: Op, entry: &[u8]) -> Turn {
    let mut bytes = BytesMut::new();
    frame::put(&mut bytes, op);
    bytes.extend_from_slice(entry);
    let size = bytes.len() as u32 - 4;
    bytes[..4].copy_from_slice(&size.to_be_bytes());
    (from, bytes.to_vec())
}

fn id(entry: u64, unacked_bits: &[i64]) -> MessageId {
    MessageId { entry, unacked_bits: unacked_bits.to_vec(), ..MessageId::default() }
}

fn ack(kind: i32, ids: Vec<MessageId>) -> Turn {
    says(Side::Client, Op::Ack(Ack { kind, ids, request_id: Some(9), ..Ack::default() }), &[])
}

/// Subscription 1 holds deliveries 2 to 4 from entry 0, and 5 from entry 1.
fn holding(kind: Kind) -> Vec<Turn> {
    let subscribe = Subscribe {
        topic: "persistent://public/default/jobs".into(),
        subscription: "jobs".into(),
        kind: kind as i32,
        ..Subscribe::default()
    };
    let deliver = |entry| Op::Deliver(Deliver { id: id(entry, &[]), ..Deliver::default() });
    vec![
        says(Side::Client, Op::Subscribe(subscribe), &[]),
        says(Side::Broker, Op::Success(Success::default()), &[]),
        says(Side::Broker, deliver(0), &batch(&["a", "b", "c"])),
        says(Side::Broker, deliver(1), &batch(&["d"])),
    ]
}

fn settled(kind: Kind, turn: Turn) -> Vec<(u64, Settlement)> {
    let facts = testing::facts(&PROTOCOL, &[holding(kind), vec![turn]].concat());
    assert_eq!(facts[0], Fact::Subscribed { subscription: 1, queue: "jobs".into(), window: None });
    let settled = facts.into_iter().filter_map(|fact| match fact {
        Fact::Settled { delivery, how, .. } => Some((delivery, how)),
        _ => None,
    });
    settled.collect()
}

fn publishing() -> Vec<Turn> {
    let producer = Producer { topic: "persistent://a/b/out".into(), ..Producer::default() };
    vec![
        says(Side::Client, Op::Producer(producer), &[]),
        says(Side::Client, Op::Send(Publish::default()), &batch(&["x", "y"])),
        says(Side::Broker, Op::SendReceipt(Sequence::default()), &[]),
    ]
}

#[test]
fn headers_can_be_added_to_a_publish() {
    let mut single = BytesMut::new();
    frame::put_sized(&mut single, &Metadata::default());
    single.extend_from_slice(b"alone");
    let single = says(Side::Client, Op::Send(Publish::default()), &single);
    testing::adds_headers(&PROTOCOL, &[publishing(), vec![single]].concat());
}

#[test]
fn an_ack_settles_what_the_broker_takes_it_to_cover() {
    let acked = |deliveries: &[u64]| -> Vec<_> {
        deliveries.iter().map(|&delivery| (delivery, Settlement::Ack)).collect()
    };
    assert_eq!(settled(Kind::Shared, ack(0, vec![id(0, &[])])), acked(&[2, 3, 4]));
    assert_eq!(settled(Kind::Shared, ack(0, vec![id(0, &[0b101]), id(1, &[])])), acked(&[3, 5]));
    assert_eq!(settled(Kind::Failover, ack(1, vec![id(1, &[])])), acked(&[2, 3, 4, 5]));
    assert_eq!(settled(Kind::Shared, ack(1, vec![id(1, &[])])), []);
}

#[test]
fn an_ack_of_an_earlier_connections_delivery_goes_by_its_name() {
    let acks = ack(0, vec![id(1, &[]), id(7, &[])]);
    let facts = testing::facts(&PROTOCOL, &[holding(Kind::Shared), vec![acks]].concat());
    assert!(facts.ends_with(&[
        Fact::Named { delivery: 5, name: (0, 1) },
        Fact::Settled {
            delivery: 5,
            how: Settlement::Ack,
            answered: true,
            implied: false,
            transaction: None
        },
        Fact::AckedByName((0, 7)),
    ]));
}

#[test]
fn only_a_shared_subscription_gives_one_message_back_alone() {
    let nack = Op::Redeliver(Redeliver { consumer_id: 0, ids: vec![id(1, &[])] });
    let nack = says(Side::Client, nack, &[]);
    assert_eq!(settled(Kind::Shared, nack.clone()), [(5, Settlement::Nack)]);
    assert_eq!(settled(Kind::Failover, nack).len(), 4);
}

#[test]
fn one_receipt_confirms_each_publish_of_a_batch() {
    let facts = testing::facts(&PROTOCOL, &publishing());
    assert!(matches!(&facts[1], Fact::Published { publish: 2, queue, message, .. }
        if queue == "out" && message.body == "y"));
    assert_eq!(facts[2..], [1, 2].map(|publish| Fact::Confirmed { publish, stored: true }));
}

fn passed_on(decoder: &mut PulsarDecoder, turn: Turn) -> Vec<Op> {
    let frames = testing::decode(decoder, &[turn], &[usize::MAX]).unwrap();
    frames.into_iter().map(|it| frame::parse(it.bytes).unwrap().op.unwrap()).collect()
}

#[test]
fn no_lookup_leads_round_the_tap() {
    for outcome in [LOOKUP_CONNECT, LOOKUP_REDIRECT] {
        let url = Some("pulsar://broker:6650".into());
        let reply =
            LookupResponse { url, outcome: Some(outcome), request_id: 7, ..Default::default() };
        let turn = says(Side::Broker, Op::LookupResponse(reply.clone()), &[]);
        let kept =
            LookupResponse { outcome: Some(LOOKUP_CONNECT), same_address: Some(true), ..reply };
        assert_eq!(passed_on(&mut PulsarDecoder::new(false), turn), [Op::LookupResponse(kept)]);
    }
}

#[test]
fn a_lookup_on_a_tls_listener_gains_a_plain_address() {
    let tls_url = Some("pulsar+ssl://broker:6651".into());
    let (outcome, same_address) = (Some(LOOKUP_CONNECT), Some(true));
    let reply = LookupResponse { tls_url, outcome, same_address, ..Default::default() };
    let turn = says(Side::Broker, Op::LookupResponse(reply.clone()), &[]);
    let usable = LookupResponse { url: Some("pulsar://broker:6651".into()), ..reply };
    assert_eq!(passed_on(&mut PulsarDecoder::new(false), turn), [Op::LookupResponse(usable)]);
}

#[test]
fn a_grouped_ack_is_divided_once_frames_may_be_dropped() {
    let grouped = ack(0, vec![id(0, &[]), id(1, &[])]);
    let mut decoder = PulsarDecoder::new(false);
    assert_eq!(passed_on(&mut decoder, grouped.clone()).len(), 1);
    decoder.itemise();
    let single = |entry, request_id| {
        Op::Ack(Ack { ids: vec![id(entry, &[])], request_id, ..Ack::default() })
    };
    assert_eq!(passed_on(&mut decoder, grouped), [single(0, None), single(1, Some(9))]);
}

#[test]
fn any_split_gives_the_same_frames() {
    let ping = says(Side::Broker, Op::Ping(()), &[]);
    let acks = vec![ping, ack(0, vec![id(0, &[0b101]), id(1, &[])])];
    let conversation = [holding(Kind::Shared), publishing(), acks].concat();
    testing::survives_splits_and_damage(&PROTOCOL, &conversation);
}

fn op_of(bytes: &Bytes) -> Op {
    frame::parse(bytes.clone()).unwrap().op.unwrap()
}

#[test]
fn a_cumulative_ack_implies_all_but_the_delivery_that_it_names() {
    for (ack, expected) in [
        (ack(1, vec![id(1, &[])]), vec![true, true, true, false]),
        (ack(1, vec![id(7, &[])]), vec![true; 4]),
        (ack(0, vec![id(0, &[])]), vec![false; 3]),
    ] {
        let facts = testing::facts(&PROTOCOL, &[holding(Kind::Failover), vec![ack]].concat());
        let implied = facts.into_iter().filter_map(|fact| match fact {
            Fact::Settled { implied, .. } => Some(implied),
            _ => None,
        });
        assert_eq!(Vec::from_iter(implied), expected);
    }
}

#[test]
fn a_refused_batch_gets_one_send_error() {
    let mut decoder = PulsarDecoder::new(true);
    let frames = testing::decode(&mut decoder, &publishing()[..2], &[usize::MAX]).unwrap();
    let Refusal { answer, hangs_up } = decoder.refuse(&frames[1]).unwrap();
    assert!(matches!(op_of(&answer.bytes), Op::SendError(it) if it.code == PERSISTENCE_ERROR));
    assert_eq!(answer.facts[..2], [1, 2].map(|publish| Fact::Confirmed { publish, stored: false }));
    assert!(!hangs_up);
}

#[test]
fn the_reply_to_a_cancel_becomes_the_brokers_close_unless_the_client_has_closed() {
    for client_closes in [false, true] {
        let mut decoder = PulsarDecoder::new(true);
        testing::decode(&mut decoder, &holding(Kind::Shared), &[usize::MAX]).unwrap();
        let requests = Vec::from_iter(decoder.cancel().iter().map(op_of));
        let [Op::CloseConsumer(Close { id: 0, request_id })] = requests[..] else { panic!() };
        assert!(decoder.cancel().is_empty());
        if client_closes {
            passed_on(&mut decoder, says(Side::Client, Op::CloseConsumer(Close::default()), &[]));
        }
        let reply = says(Side::Broker, Op::Success(Success { request_id }), &[]);
        let told = testing::decode(&mut decoder, &[reply], &[usize::MAX]).unwrap().remove(0);
        if client_closes {
            assert!(told.bytes.is_empty() && told.facts.is_empty());
        } else {
            let notice = Op::CloseConsumer(Close { id: 0, request_id: u64::MAX });
            assert_eq!(op_of(&told.bytes), notice);
            assert_eq!(told.facts, [Fact::Released { subscription: 1 }]);
        }
    }
}

#[test]
fn a_connection_expects_a_keep_alive_every_thirty_seconds() {
    let connected = says(Side::Broker, Op::Connected(Connected::default()), &[]);
    let interval = std::time::Duration::from_secs(30);
    assert_eq!(testing::facts(&PROTOCOL, &[connected]), [Fact::Heartbeat(Some(interval))]);
}
