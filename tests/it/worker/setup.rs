//! The ways to name a worker: `--worker`, `init`, a compose service, and their mistakes.

use std::{fs, process::Command};

use ackcheck::{
    broker::shipped,
    host,
    scenario::{self, Inputs, Plan, Source},
};

use super::{KILLS, NO_FAULT, WORKER, log_of, sandbox, scenario};
use crate::support::Finished;

fn load(source: &Source, workers: &[&str]) -> Result<Plan, String> {
    let workers = workers.iter().map(ToString::to_string).collect();
    scenario::load(source, &Inputs { workers, ..Inputs::default() })
}

#[test]
fn the_option_names_its_route_or_takes_the_sink() {
    let commands = |workers: &[&str]| -> Result<Vec<_>, String> {
        let routes = load(&Source::find("s14").unwrap(), workers)?.routes;
        Ok(routes.into_iter().map(|it| it.worker?.value.command).collect())
    };
    let some = |command: &str| Some(command.to_owned());
    assert_eq!(commands(&["DEBUG=1 run --x=y"]), Ok(vec![None, some("DEBUG=1 run --x=y")]));
    assert_eq!(commands(&["fanout=A=b c", "sink=d"]), Ok(vec![some("A=b c"), some("d")]));
    let mistakes: [(&[_], _); 3] =
        [(&["snk=run"], "`sink`"), (&["sink= "], "empty"), (&["a", "sink=b"], "twice")];
    for (workers, cause) in mistakes {
        assert!(commands(workers).unwrap_err().contains(cause), "{workers:?}");
    }
    // An outage cannot be told from a crash of the user's worker.
    for source in Source::shipped().unwrap().into_iter().filter(|it| it.name != "soak") {
        let route = load(&source, &[]).unwrap().info.routes.remove(0).name;
        load(&source, &[&format!("{route}=run")]).unwrap();
    }
}

#[test]
fn a_mistake_in_a_workers_keys_is_refused_with_its_cause() {
    let mistakes = [
        ("worker: { command: a, compose: b }", "not both"),
        ("worker: { compose: b }", "compose.yaml does not exist"),
        ("worker: a, ack: before", "`ack` scripts a synthetic worker"),
        ("worker: { env: { A: '{{BROKER_URI}}' } }", "`BROKER_URL`"),
        ("worker: { evidence: { log: '(' } }", "regular expression"),
        ("worker: { evidence: { postgres: { query: q, url: 'postgres://a:b@c' } } }", "PGPASSWORD"),
        ("worker: { stub: { fail: { messages: w1, status: 200 } } }", "400 to 599"),
        ("worker: { stub: { fail: w41 } }", "no message `w41`"),
        ("worker: { evidence: { output: q } }, queue: { name: q }", "named twice"),
        ("worker: a, message: '{}'", "{{id}}"),
        ("message: '{{ID}}'", "`id`"),
        ("message: { headers: { ackcheck_run: a } }", "taken"),
    ];
    for (route, cause) in mistakes {
        let text = format!("name: test{}", scenario(route, NO_FAULT));
        let error = load(&Source { name: "test".into(), text, folder: None }, &[]).unwrap_err();
        assert!(error.lines().next().unwrap().contains(cause), "{route}: {error}");
    }
}

#[test]
fn the_gate_never_runs_without_the_users_worker() {
    let sandbox = sandbox();
    sandbox.run(&["init"]).exits(0);
    for scenario in ["worker-gate", "ackcheck.yaml"] {
        assert!(sandbox.run(&["run", scenario]).exits(2).stderr.contains("--worker"));
    }
}

#[test]
fn init_keeps_the_command_as_typed_and_replaces_no_file() {
    let (sandbox, command) = (sandbox(), r#"run "${HOME}" '#: {{id}}' \"#);
    sandbox.run(&["init", "--no-start", "--broker", "rabbitmq", "--worker", command]).exits(0);
    sandbox.run(&["init"]).exits(2);
    let source = Source::find(sandbox.path().join("ackcheck.yaml").to_str().unwrap()).unwrap();
    let plan = load(&source, &[]).unwrap();
    assert_eq!(plan.routes[0].worker.as_ref().unwrap().command.as_deref(), Some(command));
    assert_eq!((plan.broker.name.as_deref(), plan.info.phases.len()), (Some("rabbitmq"), 14));
}

#[test]
fn every_suggestion_that_init_writes_is_valid() {
    let sandbox = sandbox();
    sandbox.run(&["init"]).exits(0);
    fs::write(sandbox.path().join("compose.yaml"), "").unwrap();
    let mut source = Source::find(sandbox.path().join("ackcheck.yaml").to_str().unwrap()).unwrap();
    let text = source.text.replace("      evidence: output\n", "");
    let suggestion = regex::Regex::new(r"(?m)^ {4,}# [a-z]+:.*\n(?: +#   .*\n)*").unwrap();
    for found in suggestion.find_iter(&text) {
        let taken: String =
            found.as_str().split_inclusive('\n').map(|it| it.replacen("# ", "", 1)).collect();
        source.text = text.replace(found.as_str(), &taken);
        load(&source, &[]).unwrap();
    }
    assert_eq!(suggestion.find_iter(&text).count(), 12);
}

#[test]
fn a_paused_route_gives_the_worker_nothing() {
    let text = r#"
routes: { work: {} }
steps:
  - start_workers
  - pause_route: work
  - publish: { to: work, count: 10 }
  - wait: 500ms
  - resume_route: work
  - drain: { stall: 60s }
  - check: { accounting: complete }
"#;
    let run = sandbox().gate_of(text, &["--worker", WORKER], 0);
    assert!(run.metrics().latency_p50 >= Some(0.5), "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn a_compose_service_takes_signals_and_leaves_no_container() {
    let sandbox = sandbox();
    // Any image with bash will do.
    let image = host::image(shipped::find("artemis").unwrap());
    let compose = format!(
        r#"
services:
  consumer:
    image: {image}
    user: root
    entrypoint: [bash, -c, "echo in a container; exec bash /worker.sh"]
    volumes: [./worker.sh:/worker.sh:ro]
"#
    );
    fs::write(sandbox.path().join("compose.yaml"), compose).unwrap();
    let faults = format!("{KILLS}\n  - fault: {{ restart: work, when: {{ delivered: 95% }} }}");
    let text = scenario("worker: { compose: consumer, ready_within: 90s }", &faults);
    let run = sandbox.gate_of(&text.replace("count: 40", "count: 200"), &[], 0);
    assert_eq!(log_of(&run.folder).matches("in a container").count(), 5);
    let folder = sandbox.path().canonicalize().unwrap();
    let label =
        format!("--filter=label=com.docker.compose.project.working_dir={}", folder.display());
    let left = Finished::of(Command::new("docker").args(["ps", "--all", "--quiet", &label]));
    assert_eq!(left.exits(0).stdout, "");
}
