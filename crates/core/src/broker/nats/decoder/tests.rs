use std::time::Duration;

use super::*;
use crate::broker::{Settlement, decoder::testing, nats::PROTOCOL};

type Turn = (Side, Vec<u8>);

fn client(text: &str) -> Turn {
    (Side::Client, format!("{text}\r\n").into_bytes())
}

fn server(text: &str) -> Turn {
    (Side::Broker, format!("{text}\r\n").into_bytes())
}

fn publish(to: &str, body: &str) -> Turn {
    client(&format!("PUB {to} {}\r\n{body}", body.len()))
}

fn msg(to: &str, body: &str) -> Turn {
    server(&format!("MSG {to} {}\r\n{body}", body.len()))
}

fn status(to: &str, words: &str) -> Turn {
    let block = format!("NATS/1.0 {words}\r\n\r\n");
    server(&format!("HMSG {to} {0} {0}\r\n{block}", block.len()))
}

fn ack_subject(sequence: u64) -> String {
    format!("$JS.ACK.orders.billing.1.{sequence}.{sequence}.1799.0")
}

fn delivery(sequence: u64) -> Turn {
    msg(&format!("orders.new 2 {}", ack_subject(sequence)), "job")
}

fn described(config: &str) -> Turn {
    let kind = "io.nats.jetstream.api.v1.consumer_create_response";
    let info =
        format!(r#"{{"type":"{kind}","stream_name":"orders","name":"billing","config":{config}}}"#);
    msg("_INBOX.a.0 1", &info)
}

fn pull() -> Turn {
    publish(
        "$JS.API.CONSUMER.MSG.NEXT.orders.billing _INBOX.b",
        r#"{"batch":9,"expires":5000000000}"#,
    )
}

fn conversation() -> Vec<Turn> {
    vec![
        server(r#"INFO {"headers":true}"#),
        client(r#"CONNECT {"headers":true}"#),
        client("SUB _INBOX.a.* 1"),
        client("SUB _INBOX.b 2"),
        pull(),
        status("_INBOX.b 2", "408 Request Timeout"),
        pull(),
        delivery(1),
        delivery(2),
        delivery(3),
        publish(&ack_subject(1), "+WPI"),
        client("HPUB results _INBOX.a.1 18 22\r\nNATS/1.0\r\na: b\r\n\r\ndone"),
        msg("_INBOX.a.1 1", r#"{"stream":"results","seq":1}"#),
        publish(&format!("{} _INBOX.a.2", ack_subject(1)), ""),
        msg("_INBOX.a.2 1", ""),
        publish(&ack_subject(2), r#"-NAK {"delay":2000000000}"#),
        publish(&ack_subject(3), "+TERM bad"),
        publish("news", "PING\r\n"),
        client("ping"),
        server("PONG"),
    ]
}

/// Each fact's name, and its first number.
fn outline(facts: &[Fact]) -> String {
    let short = |fact| {
        let text = format!("{fact:?}");
        let mut words = text.split(|it: char| !it.is_alphanumeric());
        let (name, mut numbers) =
            (words.next().unwrap(), words.filter(|it| it.parse::<u8>().is_ok()));
        format!("{name}{}", numbers.next().unwrap_or_default())
    };
    Vec::from_iter(facts.iter().map(short)).join(" ")
}

#[test]
fn a_pull_workers_subjects_become_facts() {
    let facts = testing::facts(&PROTOCOL, &conversation());
    assert_eq!(
        outline(&facts),
        "Subscribed1 Heartbeat Delivered1 Named2 Delivered1 Named3 Delivered1 Named4 Extended2 \
         Published1 Confirmed1 Settled2 Receipt2 Deferred3 Settled3 Settled4 Published2"
    );
    assert_eq!(facts[1], Fact::Heartbeat(Some(Duration::from_secs(5))));
    assert_eq!(facts[13], Fact::Deferred { delivery: 3, by: Duration::from_secs(2) });
    assert_eq!(
        facts[14..16],
        [Fact::settled(3, Settlement::Nack), Fact::settled(4, Settlement::Reject)]
    );
}

#[test]
fn splits_and_damage_change_nothing_or_end_in_an_error() {
    let push =
        [described(r#"{"deliver_subject":"_INBOX.b","ack_policy":"all"}"#), client("UNSUB 2 9")];
    testing::survives_splits_and_damage(&PROTOCOL, &[conversation(), push.into()].concat());
    testing::adds_headers(&PROTOCOL, &conversation());
}

#[test]
fn a_client_is_shown_no_way_around_the_tap() {
    let info =
        server(r#"INFO {"connect_urls":["127.0.0.2:4222"],"tls_required":true,"max_payload":8}"#);
    let frames = testing::decode(&mut NatsDecoder::new(false), &[info], &[9]).unwrap();
    assert_eq!(frames[0].bytes, "INFO {\"max_payload\":8}\r\n");
}

#[test]
fn a_push_consumer_is_known_again_after_a_reconnect_and_takes_an_old_ack() {
    let memory = Memory::default();
    let connection = |turns: &[Turn]| {
        let mut decoder = NatsDecoder::new(true);
        decoder.share(&memory);
        let frames = testing::decode(&mut decoder, turns, &[usize::MAX]).unwrap();
        Vec::from_iter(frames.into_iter().flat_map(|it| it.facts))
    };
    let listen = client("SUB pushed workers 2");
    let first =
        connection(&[listen.clone(), described(r#"{"deliver_subject":"pushed"}"#), delivery(1)]);
    assert_eq!(outline(&first), "Subscribed1 Delivered1 Named2");
    let Fact::Named { name, .. } = first[2] else { unreachable!() };
    let second =
        connection(&[listen, publish(&ack_subject(1), "+ACK"), client("UNSUB 2"), delivery(2)]);
    assert_eq!(second[1], Fact::AckedByName(name));
    assert_eq!(
        outline(&[&second[..1], &second[2..]].concat()),
        "Subscribed1 Cancelled1 Delivered1 Named2"
    );
}

#[test]
fn the_consumers_ack_policy_says_what_an_ack_covers() {
    let under = |policy: &str| {
        let config = described(&format!(r#"{{"ack_policy":"{policy}"}}"#));
        let turns =
            [config, pull(), delivery(1), delivery(2), delivery(3), publish(&ack_subject(2), "")];
        testing::facts(&PROTOCOL, &turns)
    };
    assert!(outline(&under("explicit")).ends_with("Named4 Settled3"));
    assert!(matches!(
        under("all")[..],
        [
            ..,
            Fact::Settled { delivery: 2, implied: true, .. },
            Fact::Settled { delivery: 3, implied: false, .. }
        ]
    ));
    assert!(matches!(under("none")[2], Fact::Delivered { auto: true, .. }));
}

#[test]
fn a_publish_is_stored_only_if_the_stream_says_so() {
    for (answer, stored) in [
        (msg("r 1", r#"{"stream":"s","seq":1}"#), true),
        (msg("r 1", "a service's answer"), true),
        (msg("r 1", r#"{"stream":"s","seq":1,"duplicate":true}"#), false),
        (msg("r 1", str::from_utf8(REFUSAL).unwrap()), false),
        (status("r 1", "503"), false),
    ] {
        let facts = testing::facts(&PROTOCOL, &[publish("s r", "x"), answer]);
        assert_eq!(facts[1], Fact::Confirmed { publish: 1, stored });
    }
}

#[test]
fn a_client_without_headers_is_told_why_it_cannot_be_followed() {
    let turns = [client(r#"CONNECT {"pass":"secret"}"#)];
    let why = testing::decode(&mut NatsDecoder::new(true), &turns, &[99]).unwrap_err();
    assert!(why.contains("no headers") && !why.contains("secret"), "{why}");
}

#[test]
fn the_brokers_login_takes_the_place_of_the_clients() {
    let mut decoder = NatsDecoder::new(true);
    decoder.log_in_as(&Endpoint::parse("nats://me:pw@127.0.0.1").unwrap());
    let turns = [client(r#"CONNECT {"auth_token":"own","headers":true}"#)];
    let frames = testing::decode(&mut decoder, &turns, &[99]).unwrap();
    assert_eq!(frames[0].bytes, "CONNECT {\"headers\":true,\"user\":\"me\",\"pass\":\"pw\"}\r\n");
}
