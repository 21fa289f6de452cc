//! Scenario files as people really write them, and those that must be refused.

use std::fs;

use ackcheck::scenario::{self, Inputs, Source};

use crate::support::{Finished, Sandbox};

const CLEAN: &str = "\
name: gate
params:
  COUNT: 1000
routes:
  first:
    work: 1500ms
    window: 8
  second:
    work: 1500ms
    window: 8
steps:
  - start_workers
  - publish:
      to: first
      count: ${COUNT}
  - drain:
      stall: 120s
  - check:
      lost: 0
";

fn load(text: &str) -> Result<scenario::Plan, String> {
    let source = Source { name: "gate.yaml".into(), text: text.into(), folder: None };
    scenario::load(&source, &Inputs::default())
}

/// All that a run would act on.
fn meaning(text: &str) -> String {
    let plan = load(text).unwrap();
    let routes: Vec<_> = plan.routes.iter().map(|it| (it.work.takes, it.window)).collect();
    format!("{:?}", (&plan.info.routes, &plan.info.batches, routes, plan.steps, plan.drains))
}

fn edited(from: &str, to: &str) -> String {
    assert!(CLEAN.contains(from), "{from}");
    CLEAN.replacen(from, to, 1)
}

#[test]
fn the_way_a_file_is_typed_or_saved_changes_nothing() {
    let anchored = edited("  first:", "  first: &same");
    let second = "  second:\n    work: 1500ms\n    window: 8";
    let variants = [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "  # why: {not} [this]\n"),
        format!("---\n{}\n\n", CLEAN.replace('\n', "  \n\n")),
        CLEAN.trim_end().to_owned(),
        anchored.replace(second, "  second: *same"),
        anchored.replace(second, "  second:\n    <<: *same"),
        edited("name: gate", "name: gate\ndescription:"),
        edited("window: 8", "window: \"8\""),
        edited("COUNT: 1000", "COUNT: '1_000'"),
        edited("${COUNT}", "\"${COUNT}\""),
        edited("1500ms", "1.5s"),
        edited("120s", "2 min"),
    ];
    for variant in variants {
        assert_eq!(meaning(&variant), meaning(CLEAN), "{variant}");
    }
}

#[test]
fn a_resolved_scenario_means_what_its_source_did() {
    assert_eq!(meaning(&load(CLEAN).unwrap().resolved), meaning(CLEAN));
    for source in Source::shipped().unwrap() {
        let resolved = scenario::load(&source, &Inputs::default()).unwrap().resolved;
        assert_eq!(load(&resolved).unwrap().resolved, resolved, "{}", source.name);
    }
}

#[test]
fn a_mistake_is_refused_with_its_place_and_cause() {
    let other_phase = "  - group: { name: late, phase: old, steps: [check: { lost: 0 }] }";
    let mistakes = [
        ("    window: 8", "\twindow: 8", "gate.yaml:7:", "tab"),
        ("name: gate", "name:\u{a0}gate", "gate.yaml:1:6:", "no-break space"),
        ("name: gate", "name: gate\nbroker: Artemis", "gate.yaml:2:9:", "artemis"),
        ("    window: 8", "    work: 1s", "gate.yaml:7:5:", "duplicate"),
        ("    window: 8", "    windw: 8", "gate.yaml:7:5:", "`window`"),
        ("  - start_workers", "  - start_worker", "gate.yaml:12:5:", "`start_workers`"),
        ("to: first", "to: frist", "gate.yaml:14:11:", "`first`"),
        ("${COUNT}", "${CONT}", "gate.yaml:15:14:", "`COUNT`"),
        ("lost: 0", "lots: 0", "gate.yaml:19:7:", "lost"),
        ("lost: 0", "settle_rate: 100", "gate.yaml:19:20:", "0% to 100%"),
        ("lost: 0", "settle_rate: >= 100%", "gate.yaml:19:", "quote"),
        ("120s", "120", "gate.yaml:17:14:", "unit"),
        ("  - drain:\n      stall: 120s\n", "", "gate.yaml:16:5:", "drain"),
        ("  - drain:", "  - queues_empty\n  - drain:", "gate.yaml:16:5:", "before the `publish`"),
        ("  - check:\n      lost: 0", other_phase, "gate.yaml:18:", "`main` and not `old`"),
        ("  - start_workers", "  - fault: { kill: broker }", "gate.yaml:12:5:", "`for`"),
        ("  - start_workers", "  - fault: { cancel: producer }", "gate.yaml:12:", "be aimed at"),
        ("  - start_workers", "  - fault: { cancel: broker }", "gate.yaml:12:", "be aimed at"),
        ("  - start_workers", "  - fault: { duplicate: workers }", "gate.yaml:12:", "be aimed at"),
        ("  - start_workers", "  - fault: { kill_child: broker }", "gate.yaml:12:", "be aimed at"),
    ];
    for (from, to, place, cause) in mistakes {
        let error = load(&edited(from, to)).err().unwrap();
        assert!(error.starts_with(place) && error.contains(cause), "{to}: {error}");
    }
}

#[test]
fn a_route_cycle_is_refused() {
    let fanout = |to| format!("    adapter: {{ synthetic_fanout: {{ to: {to}, children: 2 }} }}\n");
    let text = edited("  first:\n", &format!("  first:\n{}", fanout("second")))
        .replace("  second:\n", &format!("  second:\n{}", fanout("first")));
    assert!(load(&text).err().unwrap().contains("cycle"));
}

#[test]
fn an_alias_bomb_and_deep_nesting_are_refused() {
    let mut bomb = format!("{CLEAN}a0: &a0 [x]\n");
    for level in 1..40 {
        bomb += &format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9));
    }
    for text in [bomb, format!("{CLEAN}a: {}", "[".repeat(100_000))] {
        let error = load(&text).err().unwrap();
        assert!(error.contains("limit") || error.contains("too "), "{error}");
    }
}

#[test]
fn a_bad_knob_exits_2_names_itself_and_starts_nothing() {
    let sandbox = Sandbox::private();
    for value in ["0", "-1", "ten", "", "1.5", "99999999999", "40000000"] {
        let mut command = sandbox.command(&["run", "s14"]);
        let error = Finished::of(command.env("STORM_WAVES", value)).exits(2).stderr;
        assert!(error.contains(&format!("STORM_WAVES={value} from the environment")), "{error}");
    }
    let error = sandbox.run(&["run", "s14", "--set", "STORM_WAVE=1"]).exits(2).stderr;
    assert!(error.contains("`STORM_WAVES`"), "{error}");
    assert_eq!(fs::read_dir(sandbox.path()).unwrap().count(), 0);
}

#[test]
fn what_a_broker_cannot_do_is_refused_before_it_starts() {
    let sandbox = Sandbox::private();
    let error = sandbox.run(&["run", "incidents/silent-drop", "--fixed", "--broker", "artemis"]);
    assert!(error.exits(2).stderr.contains("reject"));
    let error = sandbox.run(&["run", "s14", "--url", "stomp://127.0.0.1:1"]);
    assert!(error.exits(2).stderr.contains("--container"));
}

#[test]
fn list_names_every_shipped_scenario_and_each_is_valid() {
    let sandbox = Sandbox::private();
    let listed = sandbox.run(&["list", "--json"]).exits(0).stdout;
    let listed: Vec<serde_json::Value> = serde_json::from_str(&listed).unwrap();
    assert_eq!(listed.len(), Source::shipped().unwrap().len());
    for scenario in &listed {
        let name = scenario["name"].as_str().unwrap();
        assert_ne!(scenario["description"], "");
        assert_eq!(scenario["symptom"].is_string(), name.starts_with("incidents/"));
        sandbox.run(&["validate", name]).exits(0);
    }
}

#[test]
fn a_bad_dependency_pattern_or_invariant_is_refused_at_load() {
    let cases = [
        ("dependencies: { CACHE: localhost }", "[]", "expected host:port"),
        ("dependencies: { CACHE: 'redis://localhost/0' }", "[]", "expected host:port"),
        ("dependencies: { CACHE: 'localhost:70000' }", "[]", "expected host:port"),
        ("dependencies: { STUB_URL: 'localhost:1' }", "[]", "already set"),
        ("dependencies: { A: 'localhost:1' }, env: { A: b }", "[]", "already set"),
        ("evidence: { output: { matching: '(' } }", "[]", "not a regular expression"),
        ("", "[postgres: 'SELECT {{setled}} = 1']", "settled"),
        ("", "[command: ' ']", "cannot be empty"),
    ];
    for (worker, invariants, why) in cases {
        let text = format!(
            "name: a\nroutes: {{ work: {{ worker: {{ {worker} }} }} }}\ninvariants: {invariants}\n\
             steps: [publish: {{ to: work, count: 1 }}, drain]"
        );
        let refusal = load(&text).unwrap_err();
        assert!(refusal.contains(why), "{refusal}");
    }
}
