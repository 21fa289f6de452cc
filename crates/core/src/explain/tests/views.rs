//! The registry of consumers, the pending messages, and timelines.

use serde_json::json;

use crate::{
    check::story::{Story, fanout, run, sink},
    explain::{Roster, Timeline, Tracer},
};

fn timeline(story: &Story, name: &str, most: usize) -> Timeline {
    let mut tracer = Tracer::new(story.ledger(), story.ledger().lineage.find(name).unwrap(), most);
    story.records.iter().for_each(|record| tracer.apply(record));
    tracer.finish()
}

#[test]
fn the_roster_shows_who_held_what_when_the_drain_ended() {
    let script = "start idle; join sink#1 4; connect sink#2; send w1..4; +1s; deliver w1..3; +1s; \
        execute w1..2; discard w1; +3s; stall; +1s; found w1..4";
    let story = run(sink(4).replicas(3), script);
    let roster = json!(Roster::all(story.ledger())[0]);
    let first = json!({
        "name": "sink#1", "state": "subscribed", "connections": 1, "subscriptions": 1,
        "window_used": 3, "window": 4, "deliveries": 3, "acks": 1,
        "last_delivery_at": 1.0, "last_ack_at": 2.0,
    });
    assert_eq!(roster["consumers"][0], first);
    assert_eq!(roster["consumers"][1]["state"], "connected");
    assert_eq!(roster["consumers"][2]["state"], "never_connected");
    let backlog =
        json!([{ "route": "sink", "queued": 1, "backing_off": 0, "working": 1, "unacked": 1 }]);
    assert_eq!(roster["backlogs"], backlog);
    let pending = roster["pending"].as_array().unwrap().iter();
    let pending =
        pending.map(|it| json!([it["message"], it["state"], it["holder"], it["age_seconds"]]));
    let expected = json!([
        ["w4", "queued", null, 5.0],
        ["w2", "unacked", "sink#1", 4.0],
        ["w3", "working", "sink#1", 4.0]
    ]);
    assert_eq!(json!(Vec::from_iter(pending)), expected);
}

#[test]
fn only_the_oldest_of_a_backlog_are_listed_and_the_dead_hold_none() {
    let script = "policy 9 1s; start; +1s; send w1..12; +1ms; send w13..30; deliver w1..2; return w1; \
        crash sink; +2s; stall";
    let roster = json!(Roster::all(run(sink(30), script).ledger())[0]);
    assert_eq!(roster["backlogs"][0]["queued"], 30);
    assert_eq!(roster["pending"].as_array().unwrap().len(), 10);
    assert_eq!(roster["pending"][0]["message"], "w3");
    assert_eq!(roster["pending"][0]["age_seconds"], 2.001);
}

#[test]
fn a_timeline_has_the_parent_the_faults_and_no_sibling() {
    let script = "start; send w1; deliver w1; send w1/c1..2; execute w1; ack w1; receipt w1; \
        deliver w1/c1..2; +1s; fault severs sink; break sink; undo; join sink; work w1/c1..2; \
        receipt w1/c2";
    let timeline = timeline(&run(fanout(1, 2), script), "w1/c2", 100);
    let lines = timeline
        .entries
        .iter()
        .map(|it| format!("{} {} {}", it.at, it.client.as_deref().unwrap_or("-"), it.text));
    let expected = [
        "0 producer w1 published",
        "0 producer w1 accepted by the broker",
        "0 fanout#1 w1 delivered",
        "0 fanout#1 w1/c2 published",
        "0 fanout#1 w1/c2 accepted by the broker",
        "0 fanout#1 w1 executed",
        "0 fanout#1 w1 acked",
        "0 fanout#1 w1 ack receipted by the broker",
        "0 sink#1 w1/c2 delivered",
        "1 - fault: severs sink",
        "1 sink#1 connection broke: reset by peer",
        "1 - fault over: severs sink",
        "1 sink#1 w1/c2 delivered",
        "1 sink#1 w1/c2 executed",
        "1 sink#1 w1/c2 acked",
        "1 sink#1 w1/c2 ack receipted by the broker",
        "1 - the drain ended",
    ];
    assert_eq!(Vec::from_iter(lines), expected);
    assert_eq!((timeline.parent.as_deref(), timeline.state), (Some("w1"), Some("settled")));
}

#[test]
fn a_long_timeline_keeps_its_beginning_and_its_end() {
    let script = format!("start; send w1; {} until; found w1", "deliver w1; return w1;".repeat(50));
    let timeline = timeline(&run(sink(1), &script), "w1", 3);
    let entries = Vec::from_iter(timeline.entries.iter().map(|it| (it.event, it.omitted_before)));
    assert_eq!(entries[..3], [("published", 0), ("accepted", 0), ("delivered", 0)]);
    assert_eq!(entries[3..], [("drain_ended", 99), ("disconnected", 0), ("found", 0)]);
}

#[test]
fn an_end_that_was_not_seen_is_not_claimed() {
    let state = |info, script| timeline(&run(info, script), "w1", 9).state;
    assert_eq!(state(sink(1), "start; send w1; stall"), Some("lost"));
    assert_eq!(state(sink(1), "start; send w1; stall; audit unfinished"), None);
    assert_eq!(state(sink(1).unwitnessed(), "start; send w1; deliver w1; ack w1"), None);
    assert_eq!(state(sink(1), "start"), Some("unpublished"));
}
