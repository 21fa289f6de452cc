//! A consumer that is a name, and uses whichever connection its pool has free.

use super::*;
use crate::broker::redis::PROTOCOL;

fn strings(words: &[&str]) -> String {
    let each = words.iter().map(|word| format!("${}\r\n{word}\r\n", word.len()));
    format!("*{}\r\n{}", words.len(), String::from_iter(each))
}

/// A list of one entry, `1-NUMBER`, which holds `wNUMBER`.
fn entry(number: u32) -> String {
    let headers = stamped(number);
    let mut fields = vec!["body", ""];
    fields.extend(headers.iter().flat_map(|(name, value)| [&**name, value]));
    format!("*1\r\n*2\r\n$3\r\n1-{number}\r\n{}", strings(&fields))
}

impl Bench {
    fn redis() -> Self {
        let mut bench = Self::sink(&PROTOCOL);
        Arc::get_mut(&mut bench.observer.route).unwrap().lease = Lease::Claim;
        bench
    }

    /// Gives the events of a command and its reply.
    fn call(&mut self, command: &str, reply: &str) -> String {
        self.client(strings(&Vec::from_iter(command.split(' '))));
        self.broker(reply);
        self.events()
    }

    fn read(&mut self, number: u32) -> String {
        self.call("XREADGROUP GROUP g me STREAMS in >", &format!("%1\r\n+in\r\n{}", entry(number)))
    }
}

#[test]
fn an_ack_counts_on_any_connection_and_from_any_process() {
    let mut bench = Bench::redis();
    assert_eq!([bench.read(1), bench.read(2)], ["subscribed, delivered w1", "delivered w2"]);
    bench.connect();
    assert_eq!(bench.call("XACK in g 1-1", ":1\r\n"), "connected, acked w1, ack_receipted w1");
    assert_eq!(bench.call("XDEL in 1-1", ":1\r\n") + &bench.call("XACK other g 1-2", ":0\r\n"), "");
    bench.observer.started();
    assert_eq!(bench.call("XACK in g 1-2", ":1\r\n"), "started, acked w2, ack_receipted w2");
}

#[test]
fn a_consumer_is_present_while_any_of_its_connections_is_and_resumes_after_the_last() {
    let mut bench = Bench::redis();
    let first = bench.link;
    bench.read(1);
    bench.connect();
    assert_eq!(bench.read(2), "connected, delivered w2");
    bench.observer.disconnected(first, Ending::Natural);
    assert_eq!((bench.events(), bench.is_absent()), ("resumed, broken".into(), false));
    bench.end(Ending::Natural);
    assert!(bench.is_absent());
    bench.connect();
    assert_eq!(bench.read(3), "broken, connected, resumed, delivered w3");
    bench.observer.started();
    assert_eq!(bench.read(1), "started, subscribed, delivered w1");
}

#[test]
fn a_claim_of_an_id_renews_or_takes_and_a_read_by_id_delivers_what_is_unsettled() {
    let mut bench = Bench::redis();
    bench.read(1);
    let ids = strings(&["1-1"]);
    assert_eq!(bench.call("XCLAIM in g me 0 1-1 JUSTID", &ids), "claim_tried, extended w1");
    let taken = bench.call("XCLAIM in g you 9 1-1 JUSTID", &ids);
    assert_eq!(taken, "subscribed, claim_tried, released w1");
    assert_eq!(bench.call("XRANGE in 1-1 1-1", &entry(1)), "delivered w1");
    bench.call("XACK in g 1-1", ":1\r\n");
    assert_eq!(bench.call("XRANGE in 1-1 1-1", &entry(1)), "");
}

#[test]
fn a_script_acks_what_is_no_longer_pending_or_was_in_doubt_at_a_break() {
    let mut bench = Bench::redis();
    bench.read(1);
    bench.read(2);
    let script = "EVALSHA f00 1 in 1-1 1-2";
    assert_eq!(bench.call(script, ":1\r\n*2\r\n:0\r\n:1\r\n"), "acked w1, ack_receipted w1");
    assert_eq!(bench.call(script, ""), "");
    bench.end(Ending::Cut);
    assert_eq!(bench.events(), "result_in_doubt w2, acked w2, broken");
}
