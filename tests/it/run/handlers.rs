//! Faults on a worker's subscription and handler: a correct worker passes, a defective one fails.

use crate::support::{Ran, Sandbox, on_brokers};

on_brokers!(
    [artemis, rabbitmq, pulsar, redis],
    [
        only_an_idempotent_worker_does_a_duplicate_once,
        a_dependencys_error_loses_only_what_was_acked_first,
        a_childs_death_loses_only_what_was_acked_first
    ]
);

mod cancel {
    use super::*;
    on_brokers!([rabbitmq, pulsar], [a_cancelled_worker_must_subscribe_again]);
}

const CORRECT: &str = r#"accounting: complete, settlements_lost: 0,
      repeated_executions: "<= in_flight", repeated_deliveries: "<= in_flight""#;

fn scenario(worker: &str, fault: &str, checks: &str, stall: &str) -> String {
    format!(
        "
routes:
  sink: {{ window: 5, work: 2ms, {worker} }}
steps:
  - start_workers
  - fault: {{ {fault} }}
  - publish: {{ to: sink, count: 60 }}
  - drain: {{ stall: {stall} }}
  - check: {{ {checks} }}"
    )
}

#[track_caller]
fn under(worker: &str, fault: &str, checks: &str, broker: &str, code: i32) -> Ran {
    let fault = format!("{fault}, when: {{ acked: 20% }}");
    let scenario = scenario(worker, &fault, checks, if code == 0 { "60s" } else { "5s" });
    Sandbox::shared().gate_of(&scenario, &["--broker", broker], code)
}

fn a_cancelled_worker_must_subscribe_again(broker: &str) {
    let run = under("", "cancel: sink", CORRECT, broker, 0);
    assert!(run.metrics().excused_deliveries > Some(0), "{}", run.stdout);
    let run = under("recover: { resubscribe: false }", "cancel: sink", CORRECT, broker, 1);
    assert!(run.metrics().abandoned > Some(0), "{}", run.stdout);
}

#[test]
fn a_cancel_is_refused_before_the_run_where_the_protocol_has_none() {
    let sandbox = Sandbox::shared();
    let text = format!("name: test{}", scenario("", "cancel: sink", CORRECT, "5s"));
    std::fs::write(sandbox.path().join("test.yaml"), text).unwrap();
    let finished = sandbox.run(&["run", "test.yaml"]).exits(2);
    assert!(finished.stderr.contains("cannot cancel a consumer"), "{}", finished.stderr);
}

fn only_an_idempotent_worker_does_a_duplicate_once(broker: &str) {
    let once = r#"accounting: complete, repeated_executions: 0, unexcused_deliveries: 0"#;
    let run = under("dedupe: true", "duplicate: sink, limit: 3, repeat: 2", once, broker, 0);
    assert_eq!(run.metrics().excused_deliveries, Some(6));
    let run = under("", "duplicate: sink", once, broker, 1);
    assert_eq!(run.failed(), ["repeated_executions"].into());
    assert_eq!((run.metrics().executions, run.metrics().unexcused_executions), (Some(61), Some(0)));
}

fn a_dependencys_error_loses_only_what_was_acked_first(broker: &str) {
    let (fault, breaker) =
        ("dependency_error: sink, for: 300ms", "breaker: { failures: 2, open_for: 400ms }");
    let run = under(breaker, fault, CORRECT, broker, 0);
    assert!(run.metrics().excused_deliveries > Some(0), "{}", run.stdout);
    let run = under(&format!("{breaker}, ack: {{ when: before }}"), fault, CORRECT, broker, 1);
    assert_eq!(run.metrics().lost, run.phases[0].faults[0].hits);
}

fn a_childs_death_loses_only_what_was_acked_first(broker: &str) {
    let run = under("", "kill_child: sink", CORRECT, broker, 0);
    assert!(run.metrics().excused_deliveries > Some(0), "{}", run.stdout);
    let run = under("ack: { when: before }", "kill_child: sink", CORRECT, broker, 1);
    assert_eq!(run.metrics().lost, Some(1));
}

#[test]
fn the_children_of_a_duplicated_or_killed_parent_inherit_its_excuse() {
    for fault in ["duplicate: split, limit: 2", "duplicate: sink, limit: 2", "kill_child: split"] {
        let scenario = format!(
            "
routes:
  split:
    adapter: {{ synthetic_fanout: {{ to: sink, children: 3 }} }}
    window: 5
    concurrency: 3
    work: 2ms
  sink: {{ work: 2ms }}
steps:
  - start_workers
  - fault: {{ {fault}, when: {{ acked: 30% }} }}
  - publish: {{ to: split, count: 60 }}
  - drain
  - check: {{ {CORRECT} }}"
        );
        let run = Sandbox::shared().gate_of(&scenario, &[], 0);
        assert!(run.metrics().excused_deliveries > Some(0), "{fault}: {}", run.stdout);
    }
}

#[test]
fn with_no_work_to_act_on_each_is_inconclusive() {
    for fault in ["duplicate: sink", "kill_child: sink", "dependency_error: sink, for: 10ms"] {
        let run = Sandbox::shared().gate_of(&scenario("", fault, CORRECT, "60s"), &[], 3);
        assert!(run.stdout.contains("hit nothing"), "{}", run.stdout);
    }
}
