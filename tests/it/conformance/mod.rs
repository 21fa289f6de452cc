//! What the rest of ackcheck relies on in every driver, tested against its real broker.
//!
//! No case names a broker. Where brokers differ, it holds the driver to the capabilities that it
//! declares. The brokers are those of the table in `broker/mod.rs`.

mod faults;
mod links;
mod queues;
mod settling;

use std::{ops::Range, time::Duration};

use ackcheck::broker::{Command, LinkEvent, Outgoing, shipped};

use self::{links::*, queues::*, settling::*};
use crate::support::{
    on_each,
    peer::{Peer, TestQueue, number},
};

ackcheck::with_every_broker!(
    on_each,
    [
        the_greeting_names_the_server,
        a_wrong_password_is_refused_and_not_repeated,
        bodies_headers_and_order_survive,
        a_window_of_one_is_one,
        a_wider_window_is_used_and_not_exceeded,
        closing_waits_for_every_confirm_and_ack,
        a_stall_outlasting_the_heartbeat_breaks_the_link,
        heartbeats_keep_an_idle_link_open,
        an_ack_settles_only_its_own_message,
        an_ack_is_answered_as_declared,
        unsettled_messages_return_however_the_link_ends,
        unsubscribing_gives_back_what_is_unsettled,
        a_stale_ack_settles_no_other_message,
        a_nack_acts_as_declared,
        a_reject_acts_as_declared,
        a_cumulative_ack_covers_earlier_deliveries,
        an_auto_ack_needs_no_settlement,
        declaring_again_keeps_messages_and_deleting_removes_them,
        counters_are_right_or_unknown,
        the_policy_read_is_the_committed_one,
        a_message_is_attempted_as_often_as_the_policy_says,
        producers_are_blocked_as_declared,
        an_audit_takes_what_it_claims_and_leaves_the_rest,
    ]
);

#[test]
fn every_shipped_broker_is_tested() {
    macro_rules! check {
        ([$($subject:ident),*], ()) => {
            for broker in shipped::ALL.iter().filter(|broker| !broker.is_cluster()) {
                assert!([$(stringify!($subject)),*].contains(&broker.name), "{}", broker.name);
            }
        };
    }
    ackcheck::with_every_broker!(check, ());
}

/// The header that tells a test's dead letters from those of the others.
const OWNER: &str = "owner";

async fn fill_marked(queue: &TestQueue, numbers: Range<u64>) {
    let mut peer = queue.peer(None).await;
    for number in numbers.clone() {
        let marked = message(queue, &[(OWNER, &queue.name)], format!("{number:256}").into());
        peer.link.send(Command::Publish(marked, Some(number)));
    }
    peer.confirmed(numbers.count()).await;
    peer.close().await;
}

fn message(queue: &TestQueue, headers: &[(&'static str, &str)], body: Vec<u8>) -> Outgoing {
    let headers = headers.iter().map(|&(name, value)| (name.into(), value.to_owned())).collect();
    Outgoing {
        queue: queue.name.clone(),
        headers,
        body: body.into(),
        persistent: true,
        is_text: false,
        key: None,
    }
}

/// The next `count` deliveries' numbers, sorted.
async fn numbers(peer: &mut Peer, count: usize) -> Vec<u64> {
    let mut numbers: Vec<u64> = peer.deliveries(count).await.iter().map(number).collect();
    numbers.sort_unstable();
    numbers
}
