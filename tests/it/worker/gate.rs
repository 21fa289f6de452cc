//! Each phase of the gate fails the defect that it is for, and passes the worker without it.

use ackcheck::{
    explain::Kind,
    model::check::Verdict::{Fail, Inconclusive},
};

use super::{examples::example, sandbox, working};
use crate::support::{Database, Ran};

/// The gate's `only` phases on the route `work`, whose keys are given in YAML's flow style.
#[track_caller]
fn gate(route: &str, rest: &str, only: &str, arguments: &[&str], code: i32) -> Ran {
    // A busy machine must not look like a slow recovery, nor a defect take long to show.
    let recovery = if code == 0 { "60s" } else { "5s" };
    let scenario = format!(
        "params: {{ GATE_MESSAGES: 10, GATE_SLOW: 6s, GATE_RECOVERY: {recovery} }}\n\
         routes: {{ work: {{ {route} }} }}\n{rest}\nsteps: [gate]"
    );
    sandbox().gate_of(&scenario, &[&["--only", only], arguments].concat(), code)
}

#[track_caller]
fn pika(route: &str, mode: &str, only: &str, code: i32) -> Ran {
    let command = format!("{} {mode}", example("", "../tests/it/worker/gated.py"));
    gate(route, "", only, &["--broker", "rabbitmq", "--worker", &command], code)
}

const HTTP: &str = "worker: { evidence: http }";
const CLASSIC: &str = "queue: { kind: classic }, worker: { evidence: http }";
const IDEMPOTENT: &str = "worker: { evidence: http, repeats: forbidden }";

#[track_caller]
fn fails_by(run: &Ran, phase: &str, kind: Kind) {
    let first = run.causes.first().map(|cause| (&*cause.phase, cause.kind));
    assert_eq!(first, Some((phase, kind)), "{}", run.stdout);
}

/// Makes a test of each mode of `gated.py` that a phase must fail, with the cause that it must give.
macro_rules! defects {
    ($($name:ident: $mode:literal, $route:expr, $phase:literal, $kind:ident;)*) => {$(
        #[test]
        #[ignore = "needs --all"]
        fn $name() {
            fails_by(&pika($route, $mode, $phase, 1), $phase, Kind::$kind);
        }
    )*};
}

defects! {
    an_error_that_is_acked_is_lost: "swallows", HTTP, "handler-error", AckedWithoutWork;
    a_dead_childs_message_that_is_acked_is_lost: "ignores-child", HTTP, "child-kill", AckedWithoutWork;
    a_requeue_with_no_limit_spins: "plain", CLASSIC, "poison", PoisonMessage;
    work_on_the_connections_thread_misses_heartbeats: "blocks", HTTP, "slow-handler", HeartbeatMissed;
    a_known_repeat_must_be_acked: "ignores-repeats", HTTP, "duplicate", RepeatUnsettled;
    a_second_call_fails_where_repeats_are_forbidden: "plain", IDEMPOTENT, "duplicate", NotIdempotent;
    with_no_heartbeat_a_dead_link_goes_unnoticed: "deaf", HTTP, "half-open", DeadLinkUnnoticed;
    a_cancelled_consumer_must_come_back: "ignores-cancel", HTTP, "consumer-cancel", NotResubscribed;
    a_subscription_that_the_run_does_not_feed_must_come_back: "forgets-side", HTTP, "reset", NotResubscribed;
    a_kill_does_not_excuse_a_rejection: "rejects-redelivered", HTTP, "sigkill", DeadLettered;
}

#[test]
#[ignore = "needs --all"]
fn the_same_phases_pass_without_the_defects() {
    let run = pika(HTTP, "forks", "child-kill,handler-error,poison,duplicate,consumer-cancel", 0);
    let gate = run.gate.as_ref().unwrap();
    assert_eq!(gate.traces[0].steps, ["http POST /", "ack"]);
    assert!(gate.not_applicable.is_empty() && gate.idempotent == Some(false), "{}", run.stdout);
    assert!(run.stdout.contains("4 of 4 points tried, only clean + child-kill"), "{}", run.stdout);
    pika(HTTP, "beats", "slow-handler,half-open", 0);
    pika(HTTP, "asks", "half-open", 0);
    pika(CLASSIC, "backs-off", "poison", 0);
}

#[test]
#[ignore = "needs --all"]
fn the_lowered_heartbeat_leaves_room_for_a_slow_handler() {
    let command = format!("{} sleeps", example("", "../tests/it/worker/gated.py"));
    let arguments = ["--broker", "rabbitmq", "--worker", &command, "--set=GATE_MESSAGES=1"];
    let run = gate(HTTP, "", "half-open", &arguments, 0);
    assert_eq!(run.phases[1].metrics.repeated_deliveries, Some(0));
}

#[test]
#[ignore = "needs --all"]
fn an_idempotency_key_makes_a_retry_no_repeat_and_a_shared_one_loses_work() {
    let run = pika(IDEMPOTENT, "keyed", "reset,duplicate", 0);
    assert_eq!(run.gate.as_ref().unwrap().idempotent, Some(true));
    assert_eq!(pika(IDEMPOTENT, "one-key", "duplicate", 1).metrics().lost, Some(13));
}

#[test]
#[ignore = "needs --all"]
fn a_queue_of_the_workers_own_counts_as_dead_letters_only_if_it_holds_the_message() {
    let run = pika(HTTP, "parks", "poison", 0);
    assert_eq!(run.phases[1].metrics.dead_lettered, Some(1));
    let run = pika(HTTP, "reports", "poison", 3);
    assert!(run.stdout.contains("name the queue in `queue.dead_letters`"), "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn the_dead_letters_behind_a_workers_own_exchange_are_read() {
    let run = pika("worker: { evidence: http, declare: worker }", "declares", "poison", 0);
    assert_eq!(run.phases[1].metrics.dead_lettered, Some(1));
}

#[test]
fn an_ack_just_before_the_log_line_is_found_however_fast_the_handler_is() {
    let logs = working(r#"echo "done $id""#);
    let route = "worker: { evidence: { log: done } }";
    gate(route, "", "sigkill", &["--worker", &logs], 0);
    let run = gate(route, "", "sigkill", &["--worker", &format!("ACK=early {logs}")], 1);
    fails_by(&run, "sigkill", Kind::AckedBeforeWork);
    let row =
        run.gate.as_ref().unwrap().rows.iter().find(|row| row.point.starts_with("before log"));
    assert_eq!(row.expect(&run.stdout).verdicts, [Some(Fail)], "{}", run.stdout);
}

#[test]
fn a_point_that_was_never_reached_is_no_pass() {
    // Only the messages from which the trace is learned make the call.
    let work =
        r#"[[ $id =~ /w[0-9]{1,2}$ ]] && curl -s "$STUB_URL/warm"; curl -sf "$STUB_URL" -d "$id""#;
    let run = gate(HTTP, "", "sigterm", &["--worker", &working(work)], 3);
    let gate = run.gate.as_ref().unwrap();
    assert_eq!((gate.points_tried, gate.points), (3, 5), "{}", run.stdout);
    assert_eq!(gate.rows[0].verdicts, [Some(Inconclusive)]);
}

#[track_caller]
fn wallet(mode: &str, table: &str, invariants: &str, only: &str, code: i32) -> Ran {
    let database = Database::start();
    database.run("CREATE TABLE seen (id text PRIMARY KEY)");
    let route = format!(
        "worker: {{ env: {{ DATABASE_URL: '{}' }}, evidence: {{ postgres: SELECT id FROM {table} }} }}",
        database.url
    );
    let command = format!("{} {mode}", example("", "../tests/it/worker/wallet.py"));
    gate(&route, invariants, only, &["--broker", "rabbitmq", "--worker", &command], code)
}

const BALANCE: &str = "invariants:\n  - postgres: SELECT count(*) = {{settled}} FROM done";

#[test]
#[ignore = "needs --all"]
fn a_wallet_that_credits_in_one_transaction_passes_at_every_statement() {
    let run = wallet("atomic", "done", BALANCE, "sigkill,handler-error,poison,duplicate", 0);
    let gate = run.gate.as_ref().unwrap();
    assert_eq!((gate.traces[0].steps.len(), gate.idempotent), (5, Some(true)), "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn a_wallet_that_notes_a_payment_apart_from_its_credit_loses_it() {
    fails_by(&wallet("apart", "done", "", "sigkill", 1), "sigkill", Kind::SkippedUnfinished);
}

#[test]
#[ignore = "needs --all"]
fn a_wallet_that_credits_twice_fails_by_its_evidence_or_by_an_invariant() {
    fails_by(&wallet("always", "done", "", "duplicate", 1), "duplicate", Kind::NotIdempotent);
    let run = wallet("always", "seen", BALANCE, "duplicate", 1);
    assert_eq!(run.failed(), ["invariant"].into());
    fails_by(&run, "duplicate", Kind::NotIdempotent);
}
