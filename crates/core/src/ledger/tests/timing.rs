//! Stalls, recovery, latency and rates.

use crate::{
    check::story::{begin, fanout, run, sink},
    model::event::Event,
};

#[test]
fn the_stall_clock_runs_while_work_waits_and_nothing_excuses_it() {
    let cases = [
        ("start; send w1; +2s; work w1", 2.0),
        ("start; send w1; +1s; deliver w1; +1s; execute w1; +3s; ack w1", 3.0),
        ("start; send w1; +2s; send w2; +2s; work w1..2", 4.0),
        ("start; send w1..2; work w1; +2s; work w1; +2s; work w2", 4.0),
        ("start; send w1; +7s; stall", 7.0),
        ("start; publish w1; +3s; accept w1; work w1", 3.0),
        ("start; publish w1; +3s; stall", 3.0),
        ("start; publish w1; +3s; refuse w1; +1s; send w1'; work w1'", 4.0),
        ("start; send w1; deliver w1; ack w1; +2s; send w2; +1s; execute w1; work w2", 3.0),
        ("send w1; +9s; start; +1s; work w1", 1.0),
        ("start; +9s; send w1; +1s; work w1; +9s; send w2; work w2; +9s", 1.0),
        ("start; publish w1; break producer; unknown w1; +9s; work w1; +9s", 0.0),
        ("start; send w1; +1s; fault may_sever broker timed; +9s; undo; +1s; work w1", 2.0),
        (
            "start; send w1; fault benign sink timed; fault benign sink timed; undo; +9s; undo; +1s; work w1",
            1.0,
        ),
        (
            "start; send w1; fault benign sink timed; arm benign sink timed; undo; +9s; undo; work w1",
            0.0,
        ),
        ("start; send w1; fault drops_acks sink; +9s; undo; work w1", 9.0),
        ("policy 3 5s; start; send w1; deliver w1; +1s; return w1; +6s; work w1", 2.0),
    ];
    for (script, expected) in cases {
        assert_eq!(run(sink(2), script).metrics().longest_stall, Some(expected), "{script}");
    }
    assert_eq!(run(sink(1), "send w1").metrics().longest_stall, None);
}

#[test]
fn an_endless_retry_loop_stalls_in_the_end() {
    let retries = "deliver w1; return w1; +1s;".repeat(13);
    let story = begin(sink(1), &format!("policy unlimited 1s; start; send w1; {retries}"));
    assert_eq!(story.ledger().phase.stall.idle_us(13_000_000), 3_000_000);
    assert!(!story.ledger().phase.stall.is_stopped_by_fault());
    let frozen = begin(sink(1), "fault may_sever broker timed");
    assert!(frozen.ledger().phase.stall.is_stopped_by_fault());
}

#[test]
fn the_redelivery_delay_is_the_brokers_own_or_else_the_stated_one() {
    let info = || sink(1).with(|info| info.stated_redelivery_delay_ms = 700);
    assert_eq!(begin(info(), "").ledger().redelivery_delay_ms(), 700);
    assert_eq!(begin(info(), "policy 3 200ms").ledger().redelivery_delay_ms(), 200);
    let growing = r#"{"redelivery_delay_ms":200,"longest_delay_ms":900}"#;
    let script = format!(r#"{{"policy_read":{{"route":0,"policy":{growing}}}}}"#);
    assert_eq!(begin(info(), &script).ledger().redelivery_delay_ms(), 900);
}

#[test]
fn recovery_runs_from_the_end_of_a_fault_to_progress_by_its_target() {
    let cases = [
        ("fault may_sever broker timed; +5s; undo; +2s; work w1; +9s; work w2", Some(2.0)),
        ("fault may_sever sink#1 timed; undo; +1s; work w1@1; +2s; work w2@0", Some(3.0)),
        ("fault may_sever producer timed; undo; +1s; work w1..2", Some(1.0)),
        (
            "fault benign sink timed; undo; +4s; work w1; fault benign sink timed; undo; +1s; work w2",
            Some(4.0),
        ),
        ("fault may_sever broker timed; undo; +8s; stall", Some(8.0)),
        ("fault may_sever broker timed; work w1..2; undo; +8s", Some(0.0)),
        ("fault severs sink#1 timed; break sink#1; undo; +1s; work w1..2@1", None),
        ("break sink#2; fault may_sever sink#1 timed; work w1..2@0; undo", Some(0.0)),
        ("fault severs broker; undo; work w1..2", None),
        ("arm severs broker timed; undo; work w1..2", None),
    ];
    for (script, expected) in cases {
        let story = run(sink(2).replicas(2), &format!("start; send w1..2; {script}"));
        assert_eq!(story.metrics().recovery_time, expected, "{script}");
    }
}

#[test]
fn the_time_that_docker_takes_is_neither_a_stall_nor_a_slow_recovery() {
    let mut story = begin(sink(1), "start; send w1; fault may_sever broker timed; undo; +1s");
    // Two containers start side by side, in 50 s altogether.
    story.record(Event::EngineBusy);
    story.tell("+10s").record(Event::EngineBusy);
    story.tell("+20s").record(Event::EngineDone(30_000_000));
    story.tell("+20s").record(Event::EngineDone(40_000_000));
    let metrics = story.tell("+2s; work w1; drain; audit").metrics();
    assert_eq!((metrics.longest_stall, metrics.recovery_time), (Some(3.0), Some(3.0)));
}

#[test]
fn the_retry_delay_is_the_shortest_from_a_return_to_the_next_delivery() {
    let script = "start; send w1; deliver w1; +1s; return w1; +3s; deliver w1; return w1; +2s; deliver w1; return w1; +4s; work w1";
    assert_eq!(run(sink(1), script).metrics().retry_delay, Some(2.0));
    assert_eq!(run(sink(1), "start; send w1; work w1; work w1").metrics().retry_delay, None);
}

#[test]
fn latency_runs_from_the_intended_send_time_to_the_first_execution() {
    let script = "start; +1s; lag 1ms; send w1; lag 0s; send w1'; +1ms; work w1; +9s; work w1'";
    let story = run(sink(1), script);
    assert_eq!(
        (story.metrics().latency_max, story.metrics().generator_lag),
        (Some(0.002), Some(0.001))
    );
    assert_eq!(run(sink(1), "start; +1s; work w1").metrics().latency_max, None);
}

#[test]
fn each_percentile_is_its_own() {
    let script = "start; send w1..10000; +0.1ms; work w1..5000; +0.1ms; work w5001..9000; +0.1ms;
                  work w9001..9900; +0.1ms; work w9901..9995; +0.1ms; work w9996..10000";
    let story = run(sink(10_000), script);
    let m = story.metrics();
    let percentiles = [m.latency_p50, m.latency_p90, m.latency_p99, m.latency_p999, m.latency_max];
    assert_eq!(percentiles, [0.0001, 0.0002, 0.0003, 0.0004, 0.0005].map(Some));
}

#[test]
fn a_latency_of_hours_does_not_wrap_round() {
    let latency =
        run(sink(1), "start; +9000s; send w1; +7200s; work w1").metrics().latency_max.unwrap();
    assert!((7200.0..7210.0).contains(&latency), "{latency}");
}

#[test]
fn rates_cover_the_producer_and_the_span_from_first_publish_to_last_ack() {
    let story = run(
        fanout(4, 1),
        "start; +5s; send w1..3; +2s; send w4; work w1..4; +2s; send w1/c1 w2/c1 w3/c1 w4/c1;
         work w1/c1 w2/c1 w3/c1 w4/c1; +9s",
    );
    assert_eq!((story.phase().seconds, story.phase().closed_at), (Some(4.0), 18.0));
    assert_eq!((story.metrics().publish_rate, story.metrics().throughput), (Some(1.5), Some(2.0)));
    let instant = run(sink(2), "start; send w1..2; work w1..2");
    assert_eq!((instant.metrics().publish_rate, instant.metrics().throughput), (None, None));
}
