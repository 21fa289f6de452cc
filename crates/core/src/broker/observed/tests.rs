//! Each decoder, on one JMS program's conversation with a real broker. The program sends a text
//! and a large bytes message. In a transacted session it then answers the first and commits, rolls
//! the second back, takes it again and commits, and commits once more with nothing to commit.

use std::time::Duration;

use bytes::BytesMut;

use super::{
    amqp::Amqp10Decoder, artemis::CoreDecoder, openwire::OpenWireDecoder, wire::with_length, *,
};
use crate::broker::{
    self, Endpoint,
    decoder::{
        Fact, Frame,
        Side::{self, Broker, Client},
        testing::{self, Conversation},
    },
    stomp::PROTOCOL as STOMP,
};

struct Capture {
    /// In the fuzzer's format.
    bytes: &'static [u8],
    protocol: Protocol,
}

static CORE: Capture = Capture {
    bytes: include_bytes!("../../../../../fuzz/seeds/core"),
    protocol: Protocol { decoder: |_| Box::<CoreDecoder>::default(), ..STOMP },
};
static OPENWIRE: Capture = Capture {
    bytes: include_bytes!("../../../../../fuzz/seeds/openwire"),
    protocol: Protocol { decoder: |_| Box::<OpenWireDecoder>::default(), ..STOMP },
};
static AMQP: Capture = Capture {
    bytes: include_bytes!("../../../../../fuzz/seeds/amqp-1.0"),
    protocol: Protocol { decoder: |_| Box::<Amqp10Decoder>::default(), ..STOMP },
};
static ALL: [&Capture; 3] = [&CORE, &OPENWIRE, &AMQP];

impl Capture {
    fn decoder(&self) -> Box<dyn Decoder> {
        (self.protocol.decoder)(true)
    }

    fn turns(&self) -> Vec<(Side, Vec<u8>)> {
        let (mut turns, mut rest) = (Vec::<(Side, Vec<u8>)>::new(), &self.bytes[1..]);
        while let [byte, later @ ..] = rest {
            rest = later;
            match (byte, later) {
                (b'@', [mark @ (b'C' | b'B'), later @ ..]) => {
                    let from = if *mark == b'C' { Client } else { Broker };
                    if turns.last().is_none_or(|it| it.0 != from) {
                        turns.push((from, Vec::new()));
                    }
                    rest = later;
                }
                _ => turns.last_mut().unwrap().1.push(*byte),
            }
        }
        turns
    }

    /// What the other side is sent, a frame to a turn, once `edit` has seen each.
    fn passed(
        &self,
        mut decoder: Box<dyn Decoder>,
        mut edit: impl FnMut(&mut dyn Decoder, &mut Frame),
    ) -> Vec<(Side, Vec<u8>)> {
        let (mut passed, mut buffers) = (Vec::new(), [BytesMut::new(), BytesMut::new()]);
        for (from, bytes) in self.turns() {
            buffers[from as usize].extend_from_slice(&bytes);
            while let Some(mut frame) = decoder.next(from, &mut buffers[from as usize]).unwrap() {
                edit(&mut *decoder, &mut frame);
                passed.push((from, frame.bytes.to_vec()));
            }
        }
        passed
    }

    fn story(&self, conversation: &Conversation) -> Vec<String> {
        testing::facts(&self.protocol, conversation).iter().filter_map(told).collect()
    }
}

fn told(fact: &Fact) -> Option<String> {
    let body = |body: &[u8]| match body.len() {
        ..10 => String::from_utf8_lossy(body).into_owned(),
        size => format!("{size} bytes"),
    };
    let within = |it: &Option<_>| if it.is_some() { " uncommitted" } else { "" };
    Some(match fact {
        Fact::Subscribed { queue, .. } => format!("subscribed to {}", &queue[..2]),
        Fact::Delivered { message, .. } => format!("delivered {}", body(&message.body)),
        Fact::Streamed { .. } => "streamed".to_owned(),
        Fact::Published { message, transaction, .. } => {
            format!("published {}{}", body(&message.body), within(transaction))
        }
        Fact::Confirmed { stored, .. } => format!("stored {stored}"),
        Fact::Settled { how, transaction, .. } => format!("{how:?}{}", within(transaction)),
        Fact::Commit { answered: true, .. } => "commit".to_owned(),
        Fact::Committed { refusal: None, .. } => "committed".to_owned(),
        Fact::Rollback { returns, .. } => format!("rollback, returns {returns}"),
        Fact::Released { .. } => "released".to_owned(),
        Fact::Heartbeat(_) => return None,
        other => format!("{other:?}"),
    })
}

const SENT: &str =
    "published é😀; stored true; published 1500 bytes; stored true; subscribed to in";

#[track_caller]
fn tells(capture: &Capture, expected: &str) {
    assert_eq!(capture.story(&capture.turns()).join("; "), format!("{SENT}; {expected}"));
}

#[test]
fn core_gives_a_rolled_back_message_to_the_broker_and_streams_a_large_one() {
    tells(
        &CORE,
        "delivered é😀; streamed; published one uncommitted; Ack uncommitted; commit; committed; \
         Ack uncommitted; rollback, returns true; streamed; Ack uncommitted; commit; committed; \
         released; Goodbye",
    );
}

#[test]
fn a_core_ack_of_what_has_been_acked_is_stray() {
    let twice = CORE.passed(CORE.decoder(), |_, frame| {
        if matches!(frame.facts[..], [Fact::Settled { .. }]) {
            frame.bytes = frame.bytes.repeat(2).into();
        }
    });
    let story = CORE.story(&twice).join("; ");
    assert_eq!(story.matches("Ack uncommitted; StrayAck").count(), 3, "{story}");
}

#[test]
fn openwire_delivers_a_rolled_back_message_again_by_itself() {
    tells(
        &OPENWIRE,
        "delivered é😀; delivered 1500 bytes; published one uncommitted; Ack uncommitted; commit; \
         committed; Ack uncommitted; rollback, returns false; Nack; delivered 1500 bytes; \
         Ack uncommitted; commit; committed; released; Goodbye; GoodbyeAnswered; Goodbye",
    );
}

#[test]
fn amqp_joins_the_transfers_of_a_large_message() {
    tells(
        &AMQP,
        "delivered é😀; delivered 1500 bytes; Ack uncommitted; published one uncommitted; \
         stored true; commit; committed; Ack uncommitted; rollback, returns true; \
         delivered 1500 bytes; Ack uncommitted; commit; committed; released; Goodbye; GoodbyeAnswered",
    );
}

#[test]
fn any_split_gives_the_same_frames_and_no_damage_a_panic() {
    for capture in ALL {
        // The tap narrows AMQP's frames each time that it is shown the broker's greeting.
        let mut passed = capture.passed(capture.decoder(), |_, _| {});
        passed.retain(|(from, it)| *from == Client || it.get(8..11) != Some(b"\0\x53\x10"));
        testing::survives_splits_and_damage(&capture.protocol, &passed);
    }
}

#[test]
fn a_header_is_added_or_replaced_and_nothing_else_changes() {
    let published = |capture: &Capture, turns: &Conversation| {
        let facts = testing::facts(&capture.protocol, turns).into_iter();
        Vec::from_iter(facts.filter_map(|fact| match fact {
            Fact::Published { message, .. } => Some(message),
            _ => None,
        }))
    };
    for capture in ALL {
        let labelled = capture.passed(capture.decoder(), |decoder, frame| {
            if matches!(frame.facts[..], [Fact::Published { .. }]) {
                for value in ["a longer one", "new"] {
                    let headers = vec![("added".into(), value.to_owned())];
                    frame.bytes = decoder.with_headers(&frame.bytes, &[headers]).unwrap();
                }
            }
        });
        let mut messages = published(capture, &labelled);
        assert_eq!((messages.len(), messages[0].header("k")), (3, Some("v")));
        for message in &mut messages {
            assert_eq!(message.headers.pop(), Some(("added".to_owned(), "new".to_owned())));
        }
        assert_eq!(messages, published(capture, &capture.turns()));
    }
}

#[test]
fn a_refusal_answers_its_own_publish() {
    for capture in ALL {
        let mut refused = Vec::new();
        capture.passed(capture.decoder(), |decoder, frame| {
            if let [Fact::Published { publish, transaction: None, .. }] = frame.facts[..] {
                let answer = decoder.refuse(frame).unwrap().answer;
                refused.push(answer.facts[0] == Fact::Confirmed { publish, stored: false });
            }
        });
        assert_eq!(refused, [true, true]);
    }
}

#[test]
fn the_brokers_login_takes_the_place_of_the_clients() {
    let holds = |turns: &Conversation, text: &[u8]| {
        turns.iter().any(|(_, bytes)| bytes.windows(text.len()).any(|it| it == text))
    };
    for capture in ALL {
        let mut decoder = capture.decoder();
        decoder.log_in_as(&Endpoint::parse("stomp://me:another-password@host").unwrap());
        let passed = capture.passed(decoder, |_, _| {});
        assert!(holds(&passed, b"another-password") && !holds(&passed, b"ackcheck-local"));
        assert_eq!(capture.story(&passed), capture.story(&capture.turns()));
    }
}

#[test]
fn openwire_agrees_on_a_lower_heartbeat_in_both_offers() {
    let mut decoder = OPENWIRE.decoder();
    decoder.lower_heartbeat(Duration::from_secs(2));
    for offer in &OPENWIRE.passed(decoder, |_, _| {})[..2] {
        let facts = testing::facts(&OPENWIRE.protocol, std::slice::from_ref(offer));
        assert_eq!(facts, [Fact::Heartbeat(Some(Duration::from_secs(6)))]);
    }
}

#[test]
fn what_the_ledger_could_not_follow_is_refused_by_name() {
    let refusal = |from, kind: u8, rest: &[u8]| {
        let mut turns = CORE.passed(CORE.decoder(), |_, _| {});
        turns.truncate(turns.len() / 2);
        let channel = turns.iter().rfind(|it| it.0 == Client).unwrap().1[5..13].to_vec();
        turns.push((from, with_length(&[&[kind], &channel, rest]).to_vec()));
        testing::decode(&mut *CORE.decoder(), &turns, &[usize::MAX]).unwrap_err()
    };
    assert!(refusal(Client, 51, &[]).contains("XA transactions"));
    assert!(refusal(Broker, 33, &[0, 0, 0, 0, 1]).contains("confirmationWindowSize"));
}

#[test]
fn amqp_values_that_nest_without_end_are_refused() {
    let mut frame = BytesMut::from(&100_008_u32.to_be_bytes()[..]);
    frame.extend([2].into_iter().chain([0; 100_003]));
    assert!(AMQP.decoder().next(Client, &mut frame).unwrap_err().contains("malformed"));
}

#[test]
fn first_bytes_choose_the_decoder_or_name_the_protocol() {
    for capture in ALL {
        let first = &capture.turns()[0].1;
        assert!(matches!(recognise(&STOMP, &first[..4]), Ok(Recognition::Undecided)));
        assert!(matches!(recognise(&STOMP, first), Ok(Recognition::Other(_))));
    }
    let amqp = &broker::amqp::PROTOCOL;
    for (protocol, first) in
        [(&STOMP, &b"CONNECT\n"[..]), (&STOMP, b"\n"), (amqp, b"AMQP\0\0\x09\x01")]
    {
        assert!(matches!(recognise(protocol, first), Ok(Recognition::Usual)));
    }
    let named = |protocol, first: &[u8]| recognise(protocol, first).err().unwrap();
    assert_eq!(
        named(amqp, b"ARTEMIS"),
        "it speaks Artemis Core, and in front of a broker at amqp:// the tap reads AMQP 1.0 or AMQP 0-9-1"
    );
    assert!(named(&STOMP, b"\x10\x0c\0\x04MQTT").contains("it speaks MQTT"));
    assert!(named(&STOMP, b"GET /ws HTTP/1.1").contains("WebSocket"));
}
