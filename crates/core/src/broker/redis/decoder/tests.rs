use super::*;
use crate::broker::{
    Settlement,
    decoder::{Message, Transaction, testing},
    redis::PROTOCOL,
};

type Turn = (Side, Vec<u8>);

fn asks(words: &str) -> Turn {
    (Side::Client, resp::command(&Vec::from_iter(words.split(' '))).to_vec())
}

/// A word stands for a line, or for a string if it begins with no type.
fn says(words: &str) -> Turn {
    let each = words.split(' ').map(|word| match word.starts_with(|c: char| c.is_alphanumeric()) {
        true => format!("${}\r\n{word}\r\n", word.len()),
        false => format!("{word}\r\n"),
    });
    (Side::Broker, String::from_iter(each).into_bytes())
}

fn entry(sequence: u64) -> u64 {
    delivery_number(b"q", EntryId(1, sequence))
}

/// All but the facts that every read repeats.
fn facts(turns: &[Turn]) -> Vec<Fact> {
    let mut decoder = RedisDecoder::new(true);
    decoder.prove_acks();
    let frames = testing::decode(&mut decoder, turns, &[usize::MAX]).unwrap();
    let all = frames.into_iter().flat_map(|frame| frame.facts);
    all.filter(|it| !matches!(it, Fact::Subscribed { .. } | Fact::Heartbeat(_))).collect()
}

fn delivered(sequence: u64, body: &'static str) -> Fact {
    let subscription = hash((Bytes::from("q"), Bytes::from("g"), Bytes::from("c")));
    let message = Message { headers: Vec::new(), body: body.into() };
    Fact::Delivered { subscription, delivery: entry(sequence), message, auto: false }
}

fn ack(sequence: u64, transaction: Option<Transaction>) -> Fact {
    let (delivery, answered) = (entry(sequence), transaction.is_none());
    Fact::Settled { delivery, how: Settlement::Ack, answered, implied: false, transaction }
}

fn tried(min_idle_ms: u64) -> Fact {
    Fact::ClaimTried { queue: "q".into(), min_idle_ms: Some(min_idle_ms) }
}

fn conversation() -> Vec<Turn> {
    vec![
        asks("HELLO 3 AUTH user secret"),
        says("%1 proto :3"),
        asks("XREADGROUP GROUP g c COUNT 2 BLOCK 2000 STREAMS q >"),
        says("%1 q *2 *2 1-1 *2 body one *2 1-2 *2 body two"),
        asks("XADD out NOMKSTREAM MAXLEN ~ 10 LIMIT 5 * job one done yes"),
        asks("XADD out 5-1 body two"),
        asks("XACK q g 1-1 1-2"),
        says("5-0 >2 invalidate _ 5-1 :2"),
        asks("XAUTOCLAIM q g c 3000 0-0"),
        says("*3 0-0 *1 *2 1-3 *2 body three *0"),
        (Side::Client, b"PING\r\n".to_vec()),
        says("+PONG"),
        asks("QUIT"),
        says("+OK"),
    ]
}

#[test]
fn any_split_gives_the_same_frames_and_no_damage_panics() {
    let more = ["MULTI", "XACK q g 1-3", "EXEC", "EVAL x 1 q 1-3", "SUBSCRIBE news"].map(asks);
    let replies = [says("+OK +QUEUED *1 :1 :1 *3 subscribe news :1")];
    testing::survives_splits_and_damage(
        &PROTOCOL,
        &[&more[..], &replies, &conversation()].concat(),
    );
}

#[test]
fn headers_become_fields_and_change_nothing_else() {
    let turns =
        [asks("XADD out MAXLEN ~ 10 LIMIT 5 * job 1 body one"), asks("xadd q 5-1 body two")];
    testing::adds_headers(&PROTOCOL, &turns);
}

#[test]
fn an_entry_with_no_body_field_is_all_payload() {
    let facts = facts(&[asks("XADD out * job one ackcheck_run 7 done yes")]);
    let [Fact::Published { message, .. }] = &facts[..] else { panic!("{facts:?}") };
    assert_eq!(message.body, "one\nyes");
    assert_eq!(message.headers, [("ackcheck_run".to_owned(), "7".to_owned())]);
}

#[test]
fn replies_pair_by_order_around_pushes() {
    let facts = facts(&conversation());
    let receipt = |sequence| Fact::Receipt { delivery: entry(sequence), refusal: None };
    let confirmed = |publish| Fact::Confirmed { publish, stored: true };
    assert_eq!(facts[..2], [delivered(1, "one"), delivered(2, "two")]);
    let rest = [ack(1, None), ack(2, None), confirmed(1), confirmed(2), receipt(1), receipt(2)];
    let end = [tried(3000), delivered(3, "three"), Fact::Goodbye, Fact::GoodbyeAnswered];
    assert_eq!(facts[4..], [&rest[..], &end].concat());
}

#[test]
fn a_timeout_and_a_trimmed_entry_are_no_deliveries() {
    let read = asks("XREADGROUP GROUP g c BLOCK 10 STREAMS other q 0 0");
    let last = says("*1 *2 q *2 *2 1-1 *-1 *2 1-2 *2 body two");
    let turns = [read.clone(), says("*-1"), read.clone(), says("_"), read, last];
    assert_eq!(facts(&turns), [delivered(2, "two")]);
}

#[test]
fn a_channel_and_a_silenced_command_leave_the_pairing_alone() {
    let turns = [
        asks("SUBSCRIBE news"),
        asks("UNSUBSCRIBE"),
        asks("CLIENT REPLY SKIP"),
        asks("INCR count"),
        asks("XREADGROUP GROUP g c STREAMS q >"),
        says("*3 subscribe news :1 *3 message news hello *3 unsubscribe news :0"),
        says("*1 *2 q *1 *2 1-1 *2 body one"),
    ];
    assert_eq!(facts(&turns), [delivered(1, "one")]);
}

#[test]
fn a_claim_of_ids_alone_delivers_nothing() {
    let claim = facts(&[asks("XCLAIM q g c 50 1-1 JUSTID"), says("*1 1-1")]);
    assert!(matches!(claim[..], [_, Fact::Claimed { delivery, .. }] if delivery == entry(1)));
    let listings = [asks("XPENDING q g IDLE 500 - + 9"), asks("XPENDING q g 1-1 1-1 1")];
    assert_eq!(facts(&listings), [tried(500)]);
    assert!(matches!(
        facts(&[asks("XPENDING q g")])[..],
        [Fact::ClaimTried { min_idle_ms: None, .. }]
    ));
}

#[test]
fn a_transaction_counts_from_its_exec_and_reads_its_results_there() {
    let transaction = Transaction::OfConnection(1);
    let queued = ["MULTI", "XACK q g 1-1", "XCLAIM q g c 9 1-2"].map(asks);
    let ended = |last, reply| facts(&[&queued[..], &[asks(last), says(reply)]].concat());
    let committed = ended("EXEC", "+OK +QUEUED +QUEUED *2 :1 *1 *2 1-2 *2 body two");
    let commit = Fact::Commit { transaction, answered: true };
    let done = Fact::Committed { transaction, refusal: None };
    assert_eq!(committed, [ack(1, Some(transaction)), tried(9), commit, done, delivered(2, "two")]);
    let aborted = ended("EXEC", "+OK +QUEUED -ERR -EXECABORT");
    assert_eq!(aborted[3], Fact::Committed { transaction, refusal: Some("EXECABORT".into()) });
    let discarded = ended("DISCARD", "+OK +QUEUED +QUEUED +OK");
    assert_eq!(discarded[2..], [Fact::Rollback { transaction, returns: false }]);
}

#[test]
fn an_ack_under_a_watch_or_in_a_script_waits_for_its_outcome() {
    let delivery = entry(1);
    let watched = ["WATCH k", "MULTI", "XACK q g 1-1", "EXEC"].map(asks);
    for (exec, count, applied) in [("*1 :1", ":0", true), ("_", ":1", false)] {
        let expected = [Fact::MayAck { delivery }, Fact::AckOutcome { delivery, applied }];
        let replies = [says("+OK +OK +QUEUED"), says(exec)];
        let seen = facts(&[&watched[..], &replies].concat());
        assert_eq!([seen[1].clone(), seen[3].clone()], expected);
        let seen = facts(&[asks("EVALSHA f00 1 q g 1-1"), says(":1 *1"), says(count)]);
        assert_eq!(seen[1..], expected);
    }
}

/// What each side is sent, when `acts` says of each frame whether it is kept from passing.
fn carry(
    decoder: &mut RedisDecoder,
    turns: &[Turn],
    acts: impl Fn(&mut RedisDecoder, &Frame) -> bool,
) -> [Vec<u8>; 2] {
    let mut passed = [Vec::new(), Vec::new()];
    for (from, bytes) in turns {
        let mut bytes = BytesMut::from(&bytes[..]);
        while let Some(frame) = decoder.next(*from, &mut bytes).unwrap() {
            if !acts(decoder, &frame) {
                passed[*from as usize].extend(&frame.bytes);
            }
        }
    }
    passed
}

#[test]
fn a_refused_or_dropped_request_keeps_its_place_among_the_replies() {
    let turns =
        [asks("GET k"), asks("XADD out * body x"), asks("XACK q g 1-1"), says("v +PONG +PONG")];
    let passed = carry(&mut RedisDecoder::new(true), &turns, |decoder, frame| {
        if decoder.refuse(frame).is_none() {
            decoder.dropped(frame);
        }
        frame.role != Role::Control
    });
    assert_eq!(passed[0], ["GET k", "PING", "PING"].map(|it| asks(it).1).concat());
    assert_eq!(passed[1], [&says("v").1, FULL, b":0\r\n"].concat());
}

#[test]
fn the_brokers_login_takes_the_place_of_the_clients() {
    let mut decoder = RedisDecoder::new(true);
    decoder.log_in_as(&Endpoint::parse("redis://:real@host/2").unwrap());
    let own = ["HELLO 3 AUTH me mine SETNAME n", "AUTH mine", "SELECT 1"].map(asks);
    let turns = [&own[..], &[says("+OK +OK %0 +PONG +PONG")]].concat();
    let passed = carry(&mut decoder, &turns, |_, _| false);
    let sent = ["AUTH default real", "SELECT 2", "HELLO 3 SETNAME n", "PING", "PING"];
    assert_eq!(passed, [sent.map(|it| asks(it).1).concat(), says("%0 +OK +OK").1]);
}
