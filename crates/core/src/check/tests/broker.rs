//! The checks that ask the broker: its counters and its policy.

use serde_json::{Value, json};

use crate::{
    check::{
        Finding,
        story::{begin, fanout, run, sink},
    },
    model::{
        check::{Check, PolicyDemand, Verdict::*},
        event::Event,
        run::BrokerInfo,
    },
};

fn counted(moment: &str, counters: Value) -> Value {
    json!({"counted": {"route": 0, "moment": moment, "counters": counters}})
}

#[test]
fn queues_are_empty_only_if_the_broker_says_so() {
    let cases = [
        (json!({"ready": 0}), Pass, "empty"),
        (json!({"ready": 0, "held": 0, "scheduled": 0}), Pass, "empty"),
        (json!({"ready": 1}), Fail, "not empty"),
        (json!({"ready": 0, "held": 1}), Fail, "not empty"),
        (json!({"ready": 0, "scheduled": 1}), Fail, "not empty"),
        (json!({"held": 0}), Inconclusive, "unknown"),
    ];
    for (counters, verdict, measured) in cases {
        let finding =
            begin(sink(1), &counted("before", counters).to_string()).check(Check::QueuesEmpty);
        assert_eq!((finding.verdict, &*finding.measured), (verdict, measured));
    }
    let one_of_two = counted("before", json!({"ready": 0})).to_string();
    assert_eq!(begin(fanout(1, 1), &one_of_two).check(Check::QueuesEmpty).verdict, Inconclusive);
}

/// Nine messages: three stay on the queue, and six acks are applied.
fn counters(extra: &str, released: Value, audited: Value) -> Finding {
    let before = counted("before", json!({"ready": 0, "added": 100, "acknowledged": 50}));
    let (released, audited) = (counted("released", released), counted("audited", audited));
    let script = format!(
        "{before}; start; send w1..9; work w1..9; deny w1; {extra}; drain; {released}; found w1..3; {audited}"
    );
    run(sink(10), &script).check(Check::Counters)
}

#[test]
fn the_brokers_counters_must_agree_with_the_ledger() {
    let cases = [
        (json!({"ready": 3, "added": 109, "acknowledged": 56}), 0, Pass),
        (json!({"ready": 3}), 0, Pass),
        (json!({"ready": 3, "added": 108, "acknowledged": 56}), 0, Fail),
        (json!({"ready": 3, "added": 109, "acknowledged": 57}), 0, Fail),
        (json!({"ready": 2}), 0, Fail),
        (json!({"ready": 3, "scheduled": 1}), 0, Fail),
        (json!({"ready": 3}), 1, Fail),
        (json!({}), 0, Inconclusive),
    ];
    for (released, left, expected) in cases {
        assert_eq!(
            counters("", released.clone(), json!({"ready": left})).verdict,
            expected,
            "{released}"
        );
    }
    assert_eq!(counters("", json!({"ready": 3}), json!({})).verdict, Inconclusive);
}

#[test]
fn totals_are_not_compared_once_something_may_have_disturbed_them() {
    let restarted = || json!({"ready": 3, "added": 0, "acknowledged": 0});
    for extra in [
        "fault severs broker; undo",
        "publish w10; unknown w10",
        "publish w10; refuse w10",
        "deliver w9; return w9",
    ] {
        assert_eq!(counters(extra, restarted(), json!({"ready": 0})).verdict, Pass, "{extra}");
    }
}

#[test]
fn an_interrupted_ack_is_not_among_those_the_broker_counts() {
    let released = json!({"ready": 3, "added": 109, "acknowledged": 56});
    assert_eq!(counters("crash sink", released, json!({"ready": 0})).verdict, Pass);
}

fn policy(demand: PolicyDemand, changes: Value, committed: Option<Value>) -> Finding {
    let mut read = sound();
    read.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let last_route = json!({"policy_read": {"route": 1, "policy": read}});
    let mut story = begin(fanout(1, 1), &format!("policy 3 200ms; {last_route}"));
    let committed = committed.map(|policy| serde_json::from_value(policy).unwrap());
    story.record(Event::BrokerReady(Box::new(BrokerInfo { committed, ..BrokerInfo::default() })));
    story.check(Check::Policy(demand))
}

fn sound() -> Value {
    json!({"persistent": true, "attempts": {"at_most": 3}, "redelivery_delay_ms": 200,
           "dead_letter": {"kept": "DLQ"}})
}

const LAX: PolicyDemand = PolicyDemand { persistent: false, dead_letter: false, attempts: None };

#[test]
fn the_policy_of_every_route_must_meet_the_demand() {
    let replicated = |replicas, min_in_sync, unclean| json!({"replication": {"replicas": replicas, "min_in_sync": min_in_sync, "unclean_elections": unclean}});
    let cases = [
        (json!({}), Pass),
        (replicated(3, 2, false), Pass),
        (replicated(1, 1, false), Pass),
        (replicated(3, 1, false), Fail),
        (replicated(3, 2, true), Fail),
        (json!({"persistent": false}), Fail),
        (json!({"attempts": "unlimited"}), Fail),
        (json!({"dead_letter": "discarded"}), Fail),
        (json!({"persistent": null}), Inconclusive),
        (json!({"attempts": null}), Inconclusive),
        (json!({"dead_letter": null}), Inconclusive),
    ];
    for (changes, expected) in cases {
        assert_eq!(
            policy(PolicyDemand::default(), changes.clone(), None).verdict,
            expected,
            "{changes}"
        );
        assert_eq!(policy(LAX, changes, None).verdict, Pass);
    }
    let exactly =
        |attempts| policy(PolicyDemand { attempts: Some(attempts), ..LAX }, json!({}), None);
    assert_eq!([exactly(3).verdict, exactly(4).verdict], [Pass, Fail]);
    assert_eq!(exactly(3).measured, "persistent, 3 attempts, 200ms apart, then dead-lettered");
}

#[test]
fn the_policy_must_be_the_one_in_the_configuration_file() {
    assert_eq!(policy(LAX, json!({"redelivery_delay_ms": null}), Some(sound())).verdict, Pass);
    for changes in [
        json!({"persistent": false}),
        json!({"attempts": {"at_most": 4}}),
        json!({"redelivery_delay_ms": 0}),
        json!({"dead_letter": "discarded"}),
    ] {
        assert_eq!(policy(LAX, changes.clone(), Some(sound())).verdict, Fail, "{changes}");
    }
}

#[test]
fn a_policy_that_was_not_read_never_passes() {
    let finding = begin(sink(1), "").check(Check::Policy(LAX));
    assert_eq!((finding.verdict, &*finding.measured), (Inconclusive, "not read"));
}
