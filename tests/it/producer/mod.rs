//! The user's own producer: what it answers 2xx must arrive, whatever is done to it.

use std::fs;

use ackcheck::explain::Kind;

use crate::{
    support::{Database, Ran, Sandbox},
    worker::examples::example,
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SINK: &str = "routes: { orders: {} }";

/// The `producer` key for a file of this folder, with `more` keys in YAML's flow style.
fn producer(file: &str, mode: &str, more: &str) -> String {
    let command = format!("{} {mode}", example("", &format!("../tests/it/producer/{file}")));
    let submit = "submit: { post: 'http://127.0.0.1:{{PORT}}/orders' }";
    format!("producer: {{ command: {command:?}, {submit}, {more} }}\n")
}

/// A busy machine must not look like a slow recovery, nor a defect take long to show.
fn settings(only: &str, code: i32) -> [String; 4] {
    let recovery = if code == 0 { "60s" } else { "4s" };
    let set = |setting: &str| format!("--set=GATE_{setting}");
    let only = format!("--only={only}");
    [only, set("MESSAGES=10"), set("PAUSE=500ms"), set(&format!("RECOVERY={recovery}"))]
}

#[track_caller]
fn gate(scenario: &str, broker: &str, only: &str, code: i32) -> Ran {
    let settings = settings(only, code);
    let arguments = [&["--broker", broker], &settings.each_ref().map(String::as_str)[..]].concat();
    Sandbox::shared().gate_of(&format!("{scenario}\nsteps: [gate]"), &arguments, code)
}

/// The scenario of `examples/producer`.
#[track_caller]
fn api(defect: &str, only: &str, code: i32) -> Ran {
    let python =
        format!("--set=PYTHON='{}/examples/python/bin/python'", env!("CARGO_TARGET_TMPDIR"));
    let own = [
        format!("{ROOT}/examples/producer/scenario.yaml"),
        python,
        format!("--set=DEFECT={defect}"),
    ];
    let arguments = [&own[..], &settings(only, code)].concat();
    Sandbox::shared().gate(&Vec::from_iter(arguments.iter().map(String::as_str)), code)
}

#[track_caller]
fn fails_by(run: &Ran, phase: &str, kind: Kind) {
    let first = run.causes.first().map(|cause| (&*cause.phase, cause.kind));
    assert_eq!(first, Some((&*format!("producer-{phase}"), kind)), "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn the_example_passes() {
    let run = api("none", "sigterm,sigkill,reset,handler-error,broker-pause,broker-restart", 0);
    let gate = run.gate.as_ref().unwrap();
    assert_eq!(gate.traces[0].drawn(), "producer: submitted → publish");
    assert_eq!((gate.points_tried, gate.points, gate.idempotent), (7, 7, None), "{}", run.stdout);
}

macro_rules! defects {
    ($($name:ident: $defect:literal, $phase:literal, $kind:ident;)*) => {$(
        #[test]
        #[ignore = "needs --all"]
        fn $name() {
            fails_by(&api($defect, $phase, 1), $phase, Kind::$kind);
        }
    )*};
}

defects! {
    an_answer_before_the_publish_is_a_broken_promise: "answer-first", "sigkill", PromisedBeforePublish;
    a_write_is_no_confirm: "no-confirms", "reset", UnconfirmedPublish;
    a_refusal_that_is_answered_2xx_is_lost: "swallow-errors", "handler-error", PromisedWithoutPublish;
    a_publish_that_no_queue_takes_is_named: "wrong-key", "clean", Unroutable;
    a_transient_message_does_not_survive_a_restart: "transient", "broker-restart", NotPersistent;
    a_producer_must_reconnect: "no-reconnect", "reset", ProducerStuck;
}

#[track_caller]
fn outbox(mode: &str, only: &str, code: i32) -> Ran {
    let database = Database::start();
    database.run("CREATE TABLE outbox (n serial, body text)");
    let env = format!("env: {{ DATABASE_URL: '{}' }}", database.url);
    gate(&(producer("outbox.py", mode, &env) + SINK), "rabbitmq", only, code)
}

#[test]
#[ignore = "needs --all"]
fn an_outbox_may_answer_before_it_publishes_and_publish_twice() {
    let run = outbox("sound", "sigkill,handler-error", 0);
    let steps = ["database 1 (INSERT INTO outbox)", "database 2 (COMMIT)", "publish"];
    assert_eq!(run.gate.as_ref().unwrap().traces[0].steps, steps);
    assert!(run.phases[1].metrics.excused_deliveries > Some(0), "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn an_outbox_must_hold_the_message_from_the_answer_to_the_confirm() {
    for (mode, point) in
        [("commits-late", "before database 2"), ("deletes-first", "before publish")]
    {
        let run = outbox(mode, "sigkill", 1);
        fails_by(&run, "sigkill", Kind::PromisedBeforePublish);
        assert!(run.stdout.lines().any(|it| it.contains(point) && it.contains("never arrived")));
    }
}

#[test]
fn a_worker_behind_the_producer_is_gated_too_with_the_producers_messages() {
    let route = format!("routes: {{ orders: {{ worker: {:?} }} }}", example("", "stomp/worker.py"));
    let run = gate(&(producer("sender.py", "plain", "") + &route), "artemis", "reset,duplicate", 0);
    let names = Vec::from_iter(run.phases.iter().map(|phase| &*phase.name));
    assert_eq!(names, ["clean", "reset", "duplicate", "producer-clean", "producer-reset"]);
    assert!(run.phases.iter().all(|phase| phase.submissions.is_some()));
}

fn scenario(mode: &str, fault: &str, stall: &str) -> String {
    format!(
        "{}{SINK}\nsteps: [start_workers, {fault}, publish: {{ to: orders, count: 30, rate: 50/s }}, \
         drain: {{ stall: {stall} }}, check: {{ accounting: complete }}]",
        producer("sender.py", mode, "")
    )
}

const KILL: &str = "fault: { kill: producer, for: 0s, when: { published: 10 } }";

#[test]
fn a_new_message_takes_the_place_of_each_that_is_not_promised() {
    let run = Sandbox::shared().gate_of(&scenario("busy", KILL, "60s"), &[], 0);
    let tally = run.phases[0].submissions.as_ref().unwrap();
    assert!(tally.promised == 30 && tally.unknown >= 10, "{tally:?}");
    assert!(run.metrics().settled >= Some(30) && run.phases[0].faults[0].hit);
}

#[test]
fn a_kill_in_an_ordinary_scenario_finds_an_early_answer() {
    let run = Sandbox::shared().gate_of(&scenario("answers-first", KILL, "3s"), &[], 1);
    assert_eq!(run.causes[0].kind, Kind::PromisedBeforePublish, "{}", run.stdout);
}

#[test]
fn a_producer_that_cannot_be_followed_gets_no_verdict() {
    let cases = [
        ("own-ids", "carries no id of this run"),
        ("nowhere", "never connected to its BROKER_URL"),
        ("refuses", "accepted no message: it answered 422"),
    ];
    for (mode, words) in cases {
        let sandbox = Sandbox::shared();
        let text = format!("name: test\n{}{SINK}\nsteps: [gate]", producer("sender.py", mode, ""));
        fs::write(sandbox.path().join("test.yaml"), text).unwrap();
        let stderr = sandbox.run(&["run", "test.yaml", "--set=GATE_RECOVERY=3s"]).exits(4).stderr;
        assert!(stderr.contains(words), "{stderr}");
    }
}

#[test]
fn a_producer_that_is_ill_described_is_refused() {
    let cases = [
        ("command: x", "say how your producer is given a message"),
        ("submit: 'http://127.0.0.1:1'", "give the `command` that runs it"),
        ("command: x, submit: 'localhost:80'", "expected a URL such as"),
        ("command: x, submit: 'http://127.0.0.1:{{POTR}}'", "POTR"),
        ("command: x, submit: 'http://127.0.0.1:1', confirm: false", "yours has its own"),
    ];
    for (keys, words) in cases {
        let sandbox = Sandbox::shared();
        let text = format!("name: test\nproducer: {{ {keys} }}\n{SINK}\nsteps: [gate]");
        fs::write(sandbox.path().join("test.yaml"), text).unwrap();
        let stderr = sandbox.run(&["validate", "test.yaml"]).exits(2).stderr;
        assert!(stderr.contains(words), "{stderr}");
    }
}
