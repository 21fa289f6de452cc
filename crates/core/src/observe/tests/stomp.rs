use super::*;
use crate::broker::stomp::PROTOCOL;

pub const ARTEMIS: &str = "ActiveMQ-Artemis/2.55.0 ActiveMQ Artemis Messaging Engine";
const CLASSIC: &str = "ActiveMQ/6.1.7";
const RABBITMQ: &str = "RabbitMQ/4.2.5";

impl Bench {
    /// Subscribes, and is given all three messages, as `a1` to `a3`.
    pub fn holding(mut self, server: &str, mode: &str) -> Self {
        self.greet(server);
        self.client(format!("SUBSCRIBE\nid:s\ndestination:/queue/in\nack:{mode}\n\n\0"));
        for number in 1..=3 {
            let headers =
                stamped(number).into_iter().map(|(name, value)| format!("{name}:{value}\n"));
            self.broker(format!(
                "MESSAGE\nsubscription:s\nack:a{number}\n{}\n\0",
                String::from_iter(headers)
            ));
        }
        assert_eq!(self.events(), "subscribed, delivered w1, delivered w2, delivered w3");
        self
    }

    pub fn greet(&mut self, server: &str) {
        self.broker(format!("CONNECTED\nserver:{server}\n\n\0"));
    }

    /// Sends a frame, and gives the receipt that it asks for on its way out.
    fn receipt_for(&mut self, frame: &str) -> String {
        let passed = String::from_utf8(self.client(frame)).unwrap();
        passed.lines().find_map(|line| line.strip_prefix("receipt:")).expect(&passed).to_owned()
    }
}

#[test]
fn the_tap_asks_for_a_receipt_and_keeps_it_from_the_client() {
    let mut bench = Bench::sink(&PROTOCOL).holding(ARTEMIS, "client");
    let receipt = bench.receipt_for("ACK\nid:a2\n\n\0");
    assert_eq!(bench.broker(format!("RECEIPT\nreceipt-id:{receipt}\n\n\0")), b"");
    assert_eq!(
        bench.events(),
        "acked w1, ack_implied w1, acked w2, ack_receipted w1, ack_receipted w2"
    );

    let receipt = bench.receipt_for("ACK\nid:a3\n\n\0");
    assert!(
        bench
            .broker(format!("ERROR\nreceipt-id:{receipt}\nmessage:no\n\n\0"))
            .starts_with(b"ERROR")
    );
    assert_eq!(bench.events(), "acked w3, ack_refused w3");
}

#[test]
fn a_clients_own_receipt_is_recorded_and_passed_on() {
    let mut bench = Bench::sink(&PROTOCOL).holding(CLASSIC, "client-individual");
    assert_eq!(bench.receipt_for("ACK\nid:a2\nreceipt:mine\n\n\0"), "mine");
    assert!(!bench.broker("RECEIPT\nreceipt-id:mine\n\n\0").is_empty());
    assert_eq!(bench.events(), "acked w2, ack_receipted w2");
}

#[test]
fn an_old_artemis_is_asked_for_no_receipt() {
    let mut bench =
        Bench::sink(&PROTOCOL).holding("ActiveMQ-Artemis/2.40.0 ActiveMQ Artemis", "client");
    assert_eq!(bench.client("ACK\nid:a1\n\n\0"), b"ACK\nid:a1\n\n\0");
}

#[test]
fn a_nack_means_what_its_broker_takes_it_for() {
    let nack = |server, mode, headers: &str| {
        let mut bench = Bench::sink(&PROTOCOL).holding(server, mode);
        bench.client(format!("NACK\nid:a2\n{headers}\n\0"));
        bench.events()
    };
    assert_eq!(nack(CLASSIC, "client", ""), "returned w2");
    assert_eq!(nack(RABBITMQ, "client", ""), "returned w1, returned w2");
    assert_eq!(nack(RABBITMQ, "client-individual", "requeue:false\n"), "rejected w2");
    assert_eq!(nack(RABBITMQ, "client-individual", "requeue:true\n"), "returned w2");
    assert_eq!(nack(CLASSIC, "client-individual", "requeue:false\n"), "returned w2");
}

const WORK: &str = "BEGIN\ntransaction:t\n\n\0\
                    ACK\nid:a1\ntransaction:t\n\n\0\
                    SEND\ndestination:out\npersistent:true\ntransaction:t\nreceipt:r\n\nrun1/w1\0";

#[test]
fn a_publish_and_an_ack_exist_from_their_commit() {
    let mut bench = Bench::fanout(&PROTOCOL).holding(CLASSIC, "client-individual");
    for (end, events) in [("ABORT", "rolled_back w1/c1"), ("COMMIT", "evidence w1, acked w1")] {
        bench.client(WORK);
        bench.broker("RECEIPT\nreceipt-id:r\n\n\0");
        assert_eq!(bench.events(), "published w1/c1");
        bench.client(format!("{end}\ntransaction:t\nreceipt:end\n\n\0"));
        assert_eq!(bench.events(), events);
    }
    bench.broker("RECEIPT\nreceipt-id:end\n\n\0");
    assert_eq!(bench.events(), "accepted w1/c1, ack_receipted w1");
}

#[test]
fn artemis_applies_an_ack_at_once_whatever_becomes_of_its_transaction() {
    let mut bench = Bench::fanout(&PROTOCOL).holding(ARTEMIS, "client-individual");
    bench.client(WORK);
    bench.end(Ending::Cut);
    assert_eq!(bench.events(), "acked w1, published w1/c1, broken, rolled_back w1/c1");
}

#[test]
fn a_commit_with_no_answer_leaves_its_publishes_in_doubt() {
    let mut bench = Bench::fanout(&PROTOCOL).holding(CLASSIC, "client-individual");
    bench.client(format!("{WORK}COMMIT\ntransaction:t\n\n\0"));
    bench.events();
    bench.end(Ending::Cut);
    assert_eq!(bench.events(), "broken, result_in_doubt w1, unknown w1/c1");
}

#[test]
fn only_a_goodbye_that_got_through_closes_a_connection() {
    let goodbye = "DISCONNECT\nreceipt:bye\n\n\0";
    for (answer, ending, end) in [
        ("RECEIPT\nreceipt-id:bye\n\n\0", Ending::Cut, "closed"),
        ("", Ending::Natural, "closed"),
        ("", Ending::Cut, "broken"),
    ] {
        let mut bench = Bench::sink(&PROTOCOL).holding(ARTEMIS, "client");
        bench.client(goodbye);
        bench.broker(answer);
        bench.end(ending);
        assert_eq!(bench.events(), end);
    }
}

#[test]
fn unsubscribing_gives_deliveries_back_except_on_rabbitmq() {
    for (server, event) in [(ARTEMIS, "unsubscribed"), (RABBITMQ, "cancelled")] {
        let mut bench = Bench::sink(&PROTOCOL).holding(server, "client");
        bench.client("UNSUBSCRIBE\nid:s\n\n\0");
        assert_eq!((&*bench.events(), bench.is_absent()), (event, true));
    }
}

#[test]
fn an_ack_is_stale_only_on_a_later_connection() {
    let mut bench = Bench::sink(&PROTOCOL).holding(ARTEMIS, "client-individual");
    bench.client("UNSUBSCRIBE\nid:s\n\n\0ACK\nid:a1\n\n\0");
    bench.end(Ending::Cut);
    bench.connect();
    bench.client("ACK\nid:a2\n\n\0ACK\nid:a2\n\n\0ACK\nid:other\n\n\0");
    assert_eq!(bench.events(), "unsubscribed, broken, connected, ack_stale w2");
}

#[test]
fn a_result_that_went_unconfirmed_may_be_sent_again() {
    let mut bench = Bench::sink(&PROTOCOL).holding(ARTEMIS, "client-individual");
    bench.client("SEND\ndestination:out\npersistent:true\nreceipt:1\n\nrun1/w1\0SEND\ndestination:out\npersistent:true\nreceipt:2\n\nrun1/w2\0");
    bench.broker("RECEIPT\nreceipt-id:1\n\n\0");
    bench.end(Ending::Cut);
    assert_eq!(bench.events(), "broken, result_in_doubt w2");
}

#[test]
fn an_ack_after_a_publish_to_the_dead_queue_is_a_reject() {
    let mut bench = Bench::sink(&PROTOCOL).holding(ARTEMIS, "client-individual");
    bench.client(format!("SEND\ndestination:/queue/dead\n\n{RUN}/w2\0"));
    bench.client("ACK\nid:a1\n\n\0ACK\nid:a2\n\n\0");
    assert_eq!(bench.events(), "acked w1, rejected w2");
}
