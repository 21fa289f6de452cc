//! The services in `examples/` that have a topology of their own.
//!
//! Their names are fixed, so the runs of each are one test.

use std::{env, fs, path::Path};

use ackcheck::{explain::Kind, report::Report};

use crate::support::{Finished, Sandbox};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

/// Runs a scenario as its user would, with `python` the one that has the examples' libraries.
#[track_caller]
fn gate(scenario: &Path, defect: &str, only: &str, code: i32) -> Report {
    let (sandbox, libraries) = (Sandbox::shared(), Path::new(env!("CARGO_TARGET_TMPDIR")));
    let python = libraries.join("examples/python/bin");
    let path =
        env::join_paths([python].into_iter().chain(env::split_paths(&env::var("PATH").unwrap())));
    // A busy machine must not look like a slow recovery, nor a defect take long to show.
    let recovery = if code == 0 { "--set=GATE_RECOVERY=60s" } else { "--set=GATE_RECOVERY=8s" };
    let mut command = sandbox.command(&["run", "--out=run", "--set=GATE_MESSAGES=20", recovery]);
    command.arg(scenario).args(["--only", only]).env("PATH", path.unwrap()).env("DEFECT", defect);
    Finished::of(&mut command).exits(code);
    serde_json::from_slice(&fs::read(sandbox.path().join("run/report.json")).unwrap()).unwrap()
}

#[test]
#[ignore = "needs --all"]
fn a_chain_is_broken_at_each_service_and_its_messages_are_at_rest_in_a_restart() {
    let scenario = Path::new(EXAMPLES).join("chain/scenario.yaml");
    let run = gate(&scenario, "", "sigkill,handler-error,poison,duplicate", 0);
    let report = run.gate.unwrap();
    assert_eq!(report.points_tried, report.points);
    for point in
        ["payments: after publish to exchange shop (payment.captured)", "shipping: before ack"]
    {
        assert!(report.rows.iter().any(|row| row.point == point), "{:?}", report.rows);
    }
    assert_eq!(run.phases[3].metrics.dead_lettered, Some(2));

    let run = gate(&scenario, "transient", "broker-restart", 1);
    assert_eq!(run.causes[0].kind, Kind::NotPersistent);
    assert!(run.phases[1].metrics.lost >= Some(3));
}

#[test]
#[ignore = "needs --all"]
fn a_spring_service_is_fed_and_read_through_its_exchanges() {
    // scripts/test.sh builds it there.
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("examples/spring");
    let scenario = folder.join("scenario.yaml");
    let run = gate(&scenario, "", "reset,poison", 0);
    assert_eq!(run.phases[2].metrics.dead_lettered, Some(1));

    let run = gate(&scenario, "wrong-key", "clean", 1);
    assert_eq!(run.causes[0].kind, Kind::Unroutable);
    assert!(run.causes[0].summary.contains("exchange billing (invoices.issued)"));
}

#[test]
#[ignore = "needs --all"]
fn a_binding_that_misses_the_key_fails() {
    let scenario = "
routes:
  work:
    message: { via: { exchange: amq.direct, key: nobody } }
    queue: { name: unbound }
steps: [start_workers, publish: { to: work, count: 2 }, drain]";
    let run = Sandbox::shared().gate_of(scenario, &["--broker", "rabbitmq"], 1);
    assert_eq!(run.causes[0].kind, Kind::Unroutable);
}
