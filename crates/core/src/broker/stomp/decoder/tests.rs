use super::{framing::MAX_HEAD_BYTES, *};
use crate::{
    broker::{
        Settlement,
        decoder::{
            Side::{Broker, Client},
            testing,
        },
        stomp::PROTOCOL,
    },
    model::forward::Terms,
};

fn conversation() -> Vec<(Side, Vec<u8>)> {
    let turns = [
        (Client, "CONNECT\r\nlogin:me\r\n\r\n\0"),
        (Client, "SUBSCRIBE\nid:s\ndestination:/queue/in\nack:client\nreceipt:1\n\n\0\n"),
        (Broker, "RECEIPT\nreceipt-id:1\n\n\0\r\n"),
        (Broker, "MESSAGE\nsubscription:s\nack:a\nk:x\\cy\\\\n\ncontent-length:4\n\n\0\n\n\0\0"),
        (Broker, "MESSAGE\nsubscription:s\nmessage-id:b\n\nplain\0\n"),
        (Client, "SEND\ndestination:out\nreceipt:2\n\nresult\0"),
        (Broker, "RECEIPT\nreceipt-id:2\n\n\0"),
        (Client, "ACK\nmessage-id:b\n\n\0ACK\nid:a\n\n\0UNSUBSCRIBE\nid:s\n\n\0DISCONNECT\n\n\0"),
    ];
    turns.map(|(from, text)| (from, text.as_bytes().to_vec())).to_vec()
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
        Fact::Subscribed { subscription, queue, .. },
        Fact::Delivered { delivery: first, message, auto: false, .. },
        Fact::Named { name, .. },
        Fact::Delivered { delivery: second, .. },
        Fact::Named { .. },
        Fact::Terms(Terms { is_transient: true, delay_ms: None }),
        Fact::Published { publish, confirming: true, .. },
        rest @ ..,
    ] = &facts[..]
    else {
        panic!("{facts:?}")
    };
    assert_eq!((&**queue, &message.body[..]), ("in", &b"\0\n\n\0"[..]));
    assert_eq!(message.header("k"), Some(r"x:y\n"));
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
        Fact::Released { subscription: *subscription },
        Fact::Goodbye,
    ];
    assert_eq!(rest, expected);
}

#[test]
fn only_the_receipt_for_a_send_is_a_confirm() {
    let frames = testing::decode(&mut StompDecoder::new(false), &conversation(), &[5]).unwrap();
    let receipts = frames.iter().filter(|frame| frame.bytes.starts_with(b"RECEIPT"));
    let roles: Vec<Role> = receipts.map(|frame| frame.role).collect();
    assert_eq!(roles, [Role::Control, Role::Data(FrameKind::Confirms)]);
}

#[test]
fn an_oversized_frame_is_refused_before_it_is_buffered() {
    let endless = format!("SEND\n{}", "k".repeat(MAX_HEAD_BYTES));
    for (text, why) in [("SEND\ncontent-length:999999999\n\n", "128 MiB"), (&endless, "256 KiB")] {
        let outcome = StompDecoder::new(false).next(Client, &mut text.into());
        assert!(outcome.unwrap_err().contains(why));
    }
}

#[test]
fn a_refused_send_gets_an_error_with_its_receipt_and_ends_the_connection() {
    let mut decoder = StompDecoder::new(true);
    let mut sends = "SEND\ndestination:a\nreceipt:r\\c1\n\nx\0SEND\ndestination:a\n\ny\0".into();
    let [asking, silent] = [(); 2].map(|()| decoder.next(Client, &mut sends).unwrap().unwrap());
    let Refusal { answer, hangs_up } = decoder.refuse(&asking).unwrap();
    let words = "the message could not be stored";
    assert_eq!(answer.bytes, format!("ERROR\nmessage:{words}\nreceipt-id:r\\c1\n\n\0"));
    let refused = Fact::Confirmed { publish: 1, stored: false };
    assert_eq!((answer.facts, hangs_up), (vec![Fact::Complaint(words.into()), refused], true));
    assert_eq!(decoder.refuse(&silent), None);
}

#[test]
fn the_heartbeat_is_the_slower_of_the_brokers_offer_and_the_clients_wish() {
    for (client, broker, ms) in [
        ("heart-beat:1,4000\n", "heart-beat:500,9000\n", Some(4000)),
        ("heart-beat:0,100\n", "heart-beat:500, 0\n", Some(500)),
        ("heart-beat:100,0\n", "heart-beat:500,500\n", None),
        ("heart-beat:100,100\n", "heart-beat:0,500\n", None),
        ("", "", None),
    ] {
        let turns = [
            (Client, format!("STOMP\n{client}\n\0").into()),
            (Broker, format!("CONNECTED\n{broker}\n\0").into()),
        ];
        let interval = ms.map(Duration::from_millis);
        assert_eq!(testing::facts(&PROTOCOL, &turns), [Fact::Heartbeat(interval)]);
    }
}

#[test]
fn the_taps_own_receipts_leave_nothing_but_a_heartbeat_that_is_due() {
    for (heartbeat, heard) in [("0,0", "\n"), ("0,3600000", "\n"), ("0,1", "\n\n")] {
        let mut decoder = StompDecoder::new(true);
        decoder.prove_acks();
        let mut pass = |from, text: &str| {
            let frames = testing::decode(&mut decoder, &[(from, text.into())], &[1000]).unwrap();
            String::from_utf8(frames.into_iter().flat_map(|it| it.bytes).collect()).unwrap()
        };
        pass(Client, &format!("STOMP\nheart-beat:{heartbeat}\n\n\0SUBSCRIBE\nack:client\n\n\0"));
        pass(Broker, "CONNECTED\nserver:ActiveMQ-Artemis/2.55.0\nheart-beat:1,0\n\n\0");
        pass(Broker, "MESSAGE\nack:a\n\n\0");
        let ack = pass(Client, "ACK\nid:a\n\n\0");
        let receipt = ack.lines().find_map(|line| line.strip_prefix("receipt:")).unwrap();
        std::thread::sleep(Duration::from_millis(1));
        let given = pass(Broker, &format!("RECEIPT\nreceipt-id:{receipt}\n\n\0\r\n\n"));
        // A busy machine can make one more fall due.
        assert!(given == heard || heartbeat == "0,1" && given.starts_with(heard), "{given:?}");
    }
}
