//! Each cause is told from its neighbours by the history alone.

use std::collections::BTreeSet;

use crate::{
    check::story::{Story, begin, fanout, sink},
    explain::{Kind, Kind::*, causes, first_cause},
    model::{
        check::{Bound, Check, Limit, Verdict},
        event::Event,
        metric::Metric::{self, *},
        run::RunInfo,
    },
};

/// Tells the script, which ends its own drain, audits, and demands that these metrics be zero.
fn judged(info: RunInfo, script: &str, zero: &[Metric]) -> Story {
    let mut story = begin(info, script);
    story.tell("audit");
    for &metric in zero {
        let comparison = metric.unit().natural_comparison();
        let check = Check::Bound(Bound { metric, comparison, limit: Limit::Value(0.0) });
        story.record(Event::Checked(Box::new(check)));
    }
    story.record(Event::StepEnded);
    assert_eq!(story.judge.damage, None, "{script}");
    story
}

fn kinds(story: &Story) -> Vec<Kind> {
    causes(&story.judge).iter().map(|cause| cause.kind).collect()
}

/// The cause, words from its summary or evidence, the plan, what happened, and the failed check.
type Row = (Kind, &'static str, RunInfo, &'static str, Metric);

#[rustfmt::skip]
fn stuck() -> Vec<Row> {
    vec![
        (NeverSubscribed, "No step started", sink(3), "send w1..3; stall; found w1..3", Abandoned),
        (NeverSubscribed, "sink#1 could not connect: refused", sink(3),
            "start idle; unreachable sink; send w1..3; +9s; stall; found w1..3", Abandoned),
        (NeverSubscribed, "sink#2 never subscribed", sink(1).replicas(2),
            "start idle; join sink#1; send w1; work w1; drain", AbsentWorkers),
        (NotResubscribed, "broke at 1.0s (reset by peer)", sink(3),
            "start; send w1..3; work w1; +1s; fault severs sink; break sink; undo; connect sink; +9s; stall; found w2..3", Abandoned),
        (DeadLinkUnnoticed, "never noticed", sink(2),
            "start; send w1; work w1; fault severs sink silent; break sink; undo; send w2; +9s; stall; found w2", Abandoned),
        (WorkerGone, "ended in a crash", sink(3),
            "start; send w1..3; work w1; crash sink; +9s; stall; found w2..3", Abandoned),
        (NeverClaimed, "No worker tried", sink(2),
            "start idle; join sink 9 claim; send w1..2; deliver w1; fault severs sink kills; break sink; undo; join sink 9 claim; work w2; +9s; stall; found w1", Abandoned),
        (NeverClaimed, "had been idle for 30.0s", sink(1),
            "start idle; join sink 9 claim; reap sink 30s; send w1; deliver w1; fail w1; +50s; stall; found w1", Abandoned),
        (ClaimedTooSoon, "idle for 1.0s", sink(1).replicas(2),
            "start idle; join sink 9 claim; join sink#2 9 claim; send w1; deliver w1@0; +1s; reap sink#2 1s; work w1@1; execute w1@0; ack w1@0; drain", UnexcusedExecutions),
        (WindowStarved, "2 unapplied acks in its window of 2", sink(5),
            "start 2; send w1..5; deliver w1..2; execute w1..2; discard w1..2; +9s; stall; found w1..5", SettlementsLost),
        (WindowStarved, "held back 3 messages", sink(5),
            "start 2; send w1..5; work w1..2; receipt w1..2; +9s; stall; found w1..5", Abandoned),
        (AcksWithheld, "done with 2 deliveries", sink(5),
            "start 2; send w1..5; deliver w1..2; fail w1..2; +9s; stall; found w1..5", Abandoned),
        (WorkerStuck, "sat on 2 deliveries for 9.0s", sink(3),
            "start; send w1..3; work w1; deliver w2..3; +9s; stall; found w2..3", Abandoned),
        (RepeatUnsettled, "1 message that had been worked before", sink(1),
            "start; send w1; work w1; send w1'; deliver w1'; +9s; stall; found w1'", Abandoned),
        (BreakerOpen, "sink#1 was open", sink(3),
            "start; send w1..3; deliver w1..3; fail w1; trip sink; return w1; +9s; stall; found w1..3", Abandoned),
        (BreakerOpen, "opened 1 time", sink(2),
            "start; send w1..2; deliver w1..2; trip sink; +2s; reset sink; execute w1..2; ack w1..2; drain", LongestStall),
        (RoutePaused, "not resumed", sink(3),
            "start; pause sink; send w1..3; deliver w1..3; +9s; stall; found w1..3", Abandoned),
        (RoutePaused, "paused for 2.0s", sink(3),
            "start; +1s; pause sink; send w1..3; deliver w1..3; +2s; resume sink; execute w1..3; ack w1..3; drain", LatencyMax),
        (BackingOff, "the delay is 60.0s", sink(2),
            "policy 5 60s; start; send w1..2; work w1; deliver w2; fail w2; return w2; +2s; until; found w2", Abandoned),
        (ProducersBlocked, "low on disk", sink(3),
            "start; send w1; work w1; publish w2; block producer; +9s; unknown w2; drain", Unpublished),
        (ProducersBlocked, "For 9.0s it answered none", sink(3),
            "start; send w1; work w1; +5s; publish w2; +4s; publish w3; +5s; unknown w2..3; drain", Unpublished),
        (ProducersBlocked, "never answered 1", sink(3),
            "start; send w1; work w1; fault may_sever producer; publish w2; +9s; unknown w2; undo 1; drain", Unpublished),
        (ProducersBlocked, "queue is full", sink(2), "start; send w1; work w1; publish w2; refuse w2; drain", Unpublished),
        (WorkersSaturated, "100% of the time", sink(9),
            "start 3; send w1..9; deliver w1..3; +1s; execute w1; ack w1; deliver w4; +1s; execute w2; ack w2; until; found w3..9", Abandoned),
        (Volume, "3 deliveries for 3 messages", sink(9),
            "start; send w1..9; deliver w1; +1s; execute w1; ack w1; work w2..3; until; found w4..9", Abandoned),
    ]
}

#[rustfmt::skip]
fn acks() -> Vec<Row> {
    vec![
        (AcksDiscarded, "gave up 1 subscription", sink(3),
            "start; send w1..3; deliver w1..3; execute w1; discard w1; unsubscribe sink; subscribe sink; work w1..3; drain", RepeatedDeliveries),
        (StaleAcks, "2 acks for deliveries of the old connection", sink(2),
            "start; send w1..2; deliver w1..2; fault severs sink; break sink; undo; join sink; execute w1..2@0; stale w1..2@0; work w1..2; drain", SettlementsLost),
        (AcksNotApplied, "\"drops_acks sink\" struck", sink(2),
            "start; fault drops_acks sink; send w1..2; work w1..2; undo 1; drain; found w1", SettlementsLost),
        (AcksNotApplied, "unknown ack", sink(1), "start; send w1; work w1; deny w1; drain; found w1", SettlementsLost),
        (HeartbeatMissed, "silent for 3.0s", sink(1),
            "start; send w1; deliver w1; +3s; execute w1; ack w1; break sink; join sink; work w1; drain", RepeatedExecutions),
        (AckTimerRanOut, "It runs for 5.0s", sink(2),
            "start idle; join sink 9 timer 5s; send w1..2; work w1; deliver w2; +5s; work w2; drain", RepeatedDeliveries),
        (ExhaustedInPlace, "used up all 2 attempts", sink(2),
            "policy 2 0s; start idle; join sink 9 timer 5s; send w1..2; work w1; deliver w2; fail w2; return w2; deliver w2; fail w2; return w2; drain; found w2", Abandoned),
        (ConnectionDropped, "under no fault", sink(1),
            "start; +5s; send w1; work w1; +5s; break sink; join sink; work w1; drain", SettlementsLost),
    ]
}

#[rustfmt::skip]
fn losses() -> Vec<Row> {
    vec![
        (Unroutable, "its result to exchange shop (paymnet), and no queue", sink(1),
            "start; send w1; deliver w1; forward w1 /exchange/shop/paymnet news work; bounce w1; ack w1; +9s; stall", Lost),
        (NotPersistent, "its result to paid as not persistent", fanout(1, 1),
            "start; send w1; deliver w1; forward w1 paid news work transient; ack w1; fault severs broker; undo; +9s; stall", Lost),
        (CopyVanished, "to later, by rejecting it", sink(1),
            r#"{"policy_read": {"route": 0, "policy": {"dead_letter": {"kept": "later"}, "retries_dead_letters": true}}};
               start; send w1; deliver w1; fail w1; reject w1; +9s; stall"#, Lost),
        (CopyVanished, "its retry to later", sink(1), "start; send w1; deliver w1; fail w1; forward w1 later; ack w1; +9s; drain", Lost),
        (AckedWithoutWork, "its retry to last, and that was acked", sink(1),
            "start; send w1; deliver w1; fail w1; forward w1 later; ack w1; pass w1 later; take w1;
             forward w1 last; pass w1 last; take w1; +9s; drain", Lost),
        (AckedBeforeWork, "None of 2 acks followed", sink(2),
            "start; send w1..2; deliver w1..2; ack w1..2; execute w1; crash sink; join sink; +9s; stall", Lost),
        (AckedOutOfTurn, "1 of 2 acks followed", sink(2),
            "start; send w1..2; deliver w1..2; execute w2; ack w1..2; imply w1; crash sink; join sink; +9s; stall", Lost),
        (SkippedUnfinished, "for done on redelivery", sink(2),
            "start; send w1..2; work w1; deliver w2; crash sink; join sink; deliver w2; ack w2; +9s; stall", Lost),
        (AckedWithoutWork, "whose work had failed", sink(1), "start; send w1; deliver w1; fail w1; ack w1; drain", Lost),
        (AckedWithoutWork, "without doing the work", sink(1), "start; send w1; deliver w1; ack w1; +9s; stall", Lost),
        (AckedWithoutWork, "acked 2 messages", sink(3),
            "start; send w1..3; work w1; deliver w2; ack w2; crash sink; join sink; deliver w3; ack w3; +9s; stall", Lost),
        (AckedBeforeChildren, "2 messages for route sink", fanout(1, 3),
            "start; send w1; work w1; send w1/c1; work w1/c1; publish w1/c2; assume w1/c2; +9s; stall", Lost),
        (NackDiscarded, "gave back 1 message", sink(1), "start; send w1; deliver w1; fail w1; return w1; +9s; stall", Lost),
        (AttemptsExhausted, "ran out of attempts", sink(1),
            "policy 2 0s; start; send w1; deliver w1; return w1; deliver w1; return w1; drain", Lost),
        (UnconfirmedPublish, "confirmed none", sink(2), "start; publish w1..2; assume w1..2; work w1; +9s; stall", Lost),
        (LostInRestart, "\"severs broker\" struck", sink(2), "send w1..2; fault severs broker; undo; +1s; start; +9s; stall", Lost),
        (LostInRestart, "\"an outage\" struck", sink(2), r#"{"outages_expected":{"at_least":1}}; send w1..2; break producer; undo; +1s; start; +9s; stall"#, Lost),
        (LostInFailover, "did not reach its successor", sink(2), "start; fault failover broker; send w1..2; work w2; undo; +9s; stall", Lost),
        (PublishedBeforeSubscription, "subscription, at 1.0s", sink(3),
            "send w1..2; +1s; start; send w3; work w3; +9s; stall", Lost),
        (Vanished, "accepted 1 message", sink(3), "send w1..3; +1s; start; work w2..3; +9s; stall", Lost),
        (Evicted, "MAXLEN 2", sink(3), "evicts MAXLEN 2; send w1..3; +1s; start; work w2..3; +9s; stall", Lost),
        (CopyVanished, "never arrived", sink(1), "start; send w1; deliver w1; execute w1; retry w1'; ack w1; +9s; stall", Lost),
        (Kind::DeadLettered, "1 of them had failed", sink(1),
            "start; send w1; deliver w1; fail w1; reject w1; drain; dead w1", Metric::DeadLettered),
        (PromisedBeforePublish, "1 of its 2 promises", sink(2).with(|it| it.producer = Some(0)),
            "start; submit w1..2; promise w1..2; send w1; work w1; fault severs producer; break producer; undo; +9s; stall", Lost),
        (PromisedWithoutPublish, "whose publish had failed", sink(2).with(|it| it.producer = Some(0)),
            "start; submit w1..2; send w1; publish w2; refuse w2; promise w1..2; work w1; +9s; stall", Lost),
        (ProducerStuck, "never made another", sink(2).with(|it| it.producer = Some(0)),
            "start; submit w1; send w1; promise w1; work w1; fault severs producer; break producer; undo; submit w2; decline w2; give_up; drain", Lost),
        (BodyAltered, "altered 1 message", sink(1), "start; send w1; work w1; corrupt w1; drain", Corrupt),
    ]
}

#[rustfmt::skip]
fn repeats() -> Vec<Row> {
    vec![
        (WorkedTwice, "1 execution that no delivery", sink(1), "start; send w1; work w1; execute w1; drain", RepeatedExecutions),
        (NotIdempotent, "worked 1 finished message again", sink(1).with(|it| it.routes[0].forbids_repeats = true),
            "start; send w1; deliver w1; execute w1; fault severs sink; break sink; undo; join sink; work w1; drain", RepeatedExecutions),
        (PoisonMessage, "w2 fails on every attempt", sink(2),
            "start; send w1..2; work w1; deliver w2; fail w2; return w2; deliver w2; fail w2; return w2; deliver w2; until; found w2", WorstDeliveries),
        (CrashLoop, "workers crashed 2 times", sink(1),
            "start; send w1; deliver w1; fail w1; crash sink; join sink; deliver w1; fail w1; crash sink; join sink; deliver w1; until; found w1", WorstDeliveries),
        (RetryStorm, "4 messages became 8 deliveries (2.00x)", sink(4),
            "start; send w1..4; deliver w1..4; fail w1..4; return w1..4; work w1..4; drain", RepeatedDeliveries),
        (Redelivered, "gave back 1 delivery", sink(4),
            "start; send w1..4; deliver w1; fail w1; return w1; work w1..4; drain", RepeatedDeliveries),
        (Duplicated, "1 extra delivery", sink(1), "start; send w1; work w1; work w1; drain", RepeatedExecutions),
        (Republished, "left 1 unanswered", sink(1), "start; publish w1; unknown w1; send w1'; work w1 w1'; drain", RepeatedExecutions),
        (InjectedFault, "faults account for 2", sink(2),
            "start; send w1..2; deliver w1..2; fault severs sink; break sink; undo; join sink; work w1..2; drain", RepeatedDeliveries),
        (ReorderedByRetry, "waited for a retry", sink(2).keys(1),
            "start; send w1..2; deliver w1; fail w1; return w1; work w2 w1; drain", Reordered),
        (ReorderedByConcurrency, "ran alongside", sink(2).keys(1), "start; send w1..2; work w2 w1; drain", Reordered),
    ]
}

#[test]
fn every_kind_of_cause_comes_first_in_a_history_that_shows_it() {
    let mut seen = BTreeSet::new();
    for (kind, words, info, script, metric) in [stuck(), acks(), losses(), repeats()].concat() {
        let story = judged(info, script, &[metric]);
        assert_eq!(story.judge.verdict(), Verdict::Fail, "{script}");
        let all = causes(&story.judge);
        assert_eq!(all.first().map(|cause| cause.kind), Some(kind), "{script}\n{all:#?}");
        let text = format!("{} {}", all[0].summary, all[0].evidence.join(" "));
        assert!(text.contains(words) && !all[0].evidence.is_empty(), "{script}\n{text}");
        assert_eq!(first_cause(&story.judge, &story.judge.steps[0]).as_ref(), all.first());
        seen.insert(kind);
    }
    assert_eq!(Vec::from_iter(seen), Kind::ALL);
}

#[test]
fn what_no_check_objects_to_is_no_cause() {
    let script = "start; send w1..2; deliver w1; fail w1; reject w1; work w2 w2; drain; dead w1";
    assert_eq!(kinds(&judged(sink(2), script, &[Lost])), []);
    assert_eq!(kinds(&judged(sink(2), script, &[RepeatedExecutions])), [Duplicated]);
    assert_eq!(kinds(&judged(sink(2), script, &[Metric::DeadLettered])), [Kind::DeadLettered]);
}

#[test]
fn a_defect_outranks_its_consequences_unless_it_is_too_small_for_them() {
    let storm = |count: u32| {
        let script = format!(
            "start; send w1..{count}; deliver w1..{count}; execute w1; discard w1; \
             unsubscribe sink; subscribe sink; work w1..{count}; drain"
        );
        kinds(&judged(sink(count), &script, &[RepeatedDeliveries]))
    };
    assert_eq!(storm(9), [AcksDiscarded, RetryStorm]);
    assert_eq!(storm(99), [RetryStorm, AcksDiscarded]);
}

#[test]
fn the_storm_does_not_outrank_its_cause_by_going_on_for_longer() {
    let round = "deliver w1..9; unsubscribe sink; subscribe sink;";
    let script = format!(
        "start; send w1..9; deliver w1; discard w1; unsubscribe sink; subscribe sink; {} until; found w1..9",
        round.repeat(20)
    );
    assert_eq!(kinds(&judged(sink(9), &script, &[])), [AcksDiscarded, RetryStorm]);
}

#[test]
fn a_worker_between_two_subscriptions_is_not_said_to_have_left() {
    let script = |wait| format!("start; send w1; unsubscribe sink; +{wait}; until; found w1");
    assert_eq!(kinds(&judged(sink(1), &script("10ms"), &[])), []);
    assert_eq!(kinds(&judged(sink(1), &script("2s"), &[])), [NotResubscribed]);
}

#[test]
fn a_run_that_was_cut_short_is_explained_as_it_stood() {
    let script = "start 1; send w1..3; deliver w1; execute w1; discard w1; +5s; send w3";
    let story = begin(sink(3), script);
    assert_eq!(kinds(&story)[..2], [WindowStarved, AcksDiscarded]);
}

#[test]
fn a_worker_that_an_interrupted_run_stopped_is_not_blamed() {
    let after = |end: &str| kinds(&begin(sink(2), &format!("start; send w1; {end}; +5s; send w2")));
    assert_eq!(after("close sink"), []);
    assert_eq!(after("fault severs broker; break sink"), []);
    assert_eq!(after("break sink")[0], WorkerGone);
}

#[test]
fn each_phase_has_its_own_causes() {
    let first = "start; send w1; deliver w1; fail w1; ack w1; drain; audit";
    let story = judged(sink(1).twice(), &format!("{first}; open; send w2; stall; found w2"), &[]);
    let named = Vec::from_iter(causes(&story.judge).into_iter().map(|it| (it.phase, it.kind)));
    assert_eq!(named, [("only".into(), AckedWithoutWork), ("second".into(), NeverSubscribed)]);
}
