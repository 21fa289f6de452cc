use super::{stomp::ARTEMIS, *};
use crate::broker::stomp::PROTOCOL;

fn result(number: u32) -> String {
    format!("SEND\ndestination:out\n\nrun1/w{number}\0")
}

fn ack(number: u32) -> String {
    format!("ACK\nid:a{number}\n\n\0")
}

impl Bench {
    /// Passes the frame, unless it is held.
    fn offer(&mut self, frame: String) -> Option<HoldGuard> {
        let frames = self.decode(Side::Client, frame);
        let guard = self.observer.holds_frame(self.link, &frames[0].facts, false);
        if guard.is_none() {
            self.pass(frames);
        }
        guard
    }
}

fn held(visibility: Visibility) -> Bench {
    let mut bench =
        Bench::new(&PROTOCOL, story::sink(3), visibility).holding(ARTEMIS, "client-individual");
    bench.observer.hold.follow(true);
    bench
}

#[test]
fn work_is_held_from_the_trigger_until_the_fault_has_landed() {
    let mut bench = held(Visibility::Publishes);
    assert!(
        bench.offer(ack(3)).is_none() && !bench.observer.hold.is_in_handler(Visibility::Publishes)
    );
    let guard = bench.offer(result(1));
    assert!(guard.is_some() && bench.observer.hold.is_in_handler(Visibility::Publishes));
    drop(guard);
    bench.observer.hold.follow(false);
    assert!(bench.offer(result(1)).is_none() && !bench.observer.hold.has_caught());
}

#[test]
fn one_ack_may_overtake_held_work_unless_the_worker_is_to_be_killed() {
    for is_to_be_killed in [false, true] {
        let mut bench = held(Visibility::Publishes);
        let _work = bench.offer(result(1));
        bench.observer.hold.aim(Visibility::Publishes, is_to_be_killed);
        assert_eq!(bench.offer(ack(1)).is_some(), is_to_be_killed);
        assert!(bench.offer(ack(2)).is_some());
    }
}

#[test]
fn where_work_cannot_be_held_the_fault_lands_just_after_one_ack() {
    let mut bench = held(Visibility::Elsewhere);
    assert!(bench.offer(result(1)).is_none() && bench.offer(ack(1)).is_some());
    bench.observer.hold.aim(Visibility::Elsewhere, true);
    assert!(!bench.observer.hold.is_in_handler(Visibility::Elsewhere));
    assert!(bench.offer(ack(2)).is_none() && bench.offer(ack(3)).is_some());
    assert!(bench.observer.hold.is_in_handler(Visibility::Elsewhere));
}

#[test]
fn once_an_ack_has_come_first_the_hold_waits_for_another_such() {
    let mut bench = Bench::sink(&PROTOCOL).holding(ARTEMIS, "client-individual");
    bench.client(ack(1) + &result(1));
    bench.observer.hold.follow(true);
    assert!(bench.offer(result(2)).is_none() && bench.offer(ack(3)).is_none());
    assert!(bench.offer(result(3)).is_some());
}

#[test]
fn work_whose_consumer_has_gone_is_let_through() {
    let mut bench = held(Visibility::Publishes);
    bench.end(Ending::Cut);
    bench.connect();
    assert!(bench.offer(result(1)).is_none());
}
