//! A worker that is a service of the user's compose file, starting from `examples/compose`.

use std::{
    fs,
    net::TcpListener,
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{KILLS, NO_FAULT, log_of, refused, scenario};
use crate::{
    host::docker::compose,
    support::{Finished, Ran, Sandbox},
};

/// `scripts/test.sh --all` builds it, with Python, PostgreSQL, bash and socat.
const IMAGE: &str = "ackcheck/example:local";
const PATIENT: [&str; 2] = ["--set=GATE_MESSAGES=20", "--set=GATE_RECOVERY=60s"];

/// A folder with the example in it, and a watch on what Docker makes for the runs there.
struct Shop {
    sandbox: Sandbox,
    /// A label on every image that is built here.
    mark: String,
}

impl Shop {
    fn new() -> Self {
        let shop = Self { sandbox: super::sandbox(), mark: format!("test{:x}", fastrand::u64(..)) };
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/compose/.");
        Finished::of(Command::new("cp").arg("-R").arg(example).arg(shop.sandbox.path())).exits(0);
        shop.write(".env", &format!("PYTHON_IMAGE={IMAGE}\nPOSTGRES_IMAGE={IMAGE}\n"));
        // It also keeps the tests from sharing layers, which each removes.
        shop.edit("wallet/Dockerfile", "WORKDIR", &format!("LABEL {}=1\nWORKDIR", shop.mark));
        // The tests share a broker.
        shop.edit("wallet/worker.py", "\"payments", &format!("\"{}", shop.mark));
        shop.edit("ackcheck.yaml", "name: payments", &format!("name: {}", shop.mark));
        shop
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.sandbox.path().join(file), text).unwrap();
    }

    fn edit(&self, file: &str, old: &str, new: &str) {
        let text = fs::read_to_string(self.sandbox.path().join(file)).unwrap();
        assert!(text.contains(old), "{old}");
        self.write(file, &text.replace(old, new));
    }

    #[track_caller]
    fn gate(&self, only: &str, code: i32) -> Ran {
        self.sandbox.gate(&[&["ackcheck.yaml", "--only", only], &PATIENT[..]].concat(), code)
    }

    /// The name and the project of each container that was made from this folder.
    fn containers(&self) -> Vec<(String, String)> {
        let folder = self.sandbox.path().canonicalize().unwrap();
        let own =
            format!("--filter=label=com.docker.compose.project.working_dir={}", folder.display());
        let format = r#"--format={{.Names}} {{.Label "com.docker.compose.project"}}"#;
        let lines = docker(&["ps", "--all", &own, format]);
        lines
            .lines()
            .filter_map(|it| it.split_once(' '))
            .map(|it| (it.0.into(), it.1.into()))
            .collect()
    }

    /// Starts a run that does not end by itself. Gives it and its project, once it has this container.
    fn start_until(&self, container: &str) -> (Child, String) {
        let text = format!(
            "name: test{}",
            scenario("worker: { compose: consumer, ready_within: 5min }", "wait: 20min")
        );
        self.write("test.yaml", &text);
        let mut command = self.sandbox.command(&["run", "test.yaml"]);
        let mut run = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        // It may first wait its turn behind runs that fault the broker.
        let deadline = Instant::now() + Duration::from_secs(900);
        loop {
            if let Some((_, project)) =
                self.containers().into_iter().find(|it| it.0.contains(container))
            {
                return (run, project);
            }
            assert!(Instant::now() < deadline && run.try_wait().unwrap().is_none());
            std::thread::sleep(Duration::from_millis(250));
        }
    }

    /// In place of the example: `worker.sh`, with a broker and a login in its code, and a `helper`.
    fn with_consumer(helper: &str) -> Self {
        let shop = Self::new();
        shop.write(
            "Dockerfile",
            &format!("FROM {IMAGE}\nLABEL {}=1\nCOPY worker.sh /\n", shop.mark),
        );
        shop.edit("worker.sh", "$BROKER_HOST/$BROKER_PORT", "mq/61613");
        shop.edit(
            "worker.sh",
            r#"$BROKER_USER" "passcode:$BROKER_PASSWORD"#,
            r#"me" "passcode:mine"#,
        );
        let file = format!(
            r#"
services:
  mq: {{ image: apache/activemq-artemis }}
  helper: {{ image: {IMAGE}, volumes: [data:/data], environment: [API_TOKEN=s3cret-token], {helper} }}
  consumer:
    build: .
    command: [bash, -c, "echo started with $$API_TOKEN $$DEAD_QUEUE; exec bash /worker.sh"]
    environment: [API_TOKEN=s3cret-token, DEAD_QUEUE=own]
    depends_on: {{ mq: {{ condition: service_healthy }}, helper: {{ condition: service_healthy }} }}
volumes: {{ data: }}
"#
        );
        fs::remove_file(shop.sandbox.path().join("compose.yaml")).unwrap();
        shop.write("docker-compose.yml", &file);
        shop
    }

    #[track_caller]
    fn assert_nothing_is_left(&self, project: Option<&str>) {
        assert_eq!(self.containers(), []);
        assert_eq!(
            docker(&["images", "--all", "--quiet", &format!("--filter=label={}", self.mark)]),
            ""
        );
        for listing in ["network", "volume", "image"] {
            let all = docker(&[listing, "ls"]);
            assert!(project.is_none_or(|project| !all.contains(project)), "{all}");
        }
    }
}

fn docker(arguments: &[&str]) -> String {
    Finished::of(Command::new("docker").args(arguments)).exits(0).stdout
}

fn signal(run: &Child, signal: Signal) {
    kill(Pid::from_raw(run.id().cast_signed()), signal).unwrap();
}

const HEALTHY: &str = "command: sleep 900, healthcheck: { test: 'true', interval: 1s }";

#[test]
#[ignore = "needs --all"]
fn the_example_passes_unchanged_while_its_own_ports_are_taken() {
    // Taken by this test, or else by someone already.
    let _taken = [5432, 5672].map(|port| TcpListener::bind(("127.0.0.1", port)));
    let shop = Shop::new();
    let run = shop.gate("sigkill,poison,consumer-cancel", 0);
    let gate = run.gate.as_ref().unwrap();
    assert!(gate.points >= 9 && gate.points_tried == gate.points, "{}", run.stdout);
    assert!(run.stdout.contains("db 3 (INSERT INTO credits)"), "{}", run.stdout);
    shop.assert_nothing_is_left(None);
}

#[test]
#[ignore = "needs --all"]
fn the_examples_defect_loses_a_payment_between_two_statements() {
    let shop = Shop::new();
    shop.edit(".env", "PYTHON_IMAGE", "DEFECT=no-transaction\nPYTHON_IMAGE");
    let run = shop.sandbox.gate(&["ackcheck.yaml", "--only=sigkill", PATIENT[0]], 1);
    // Two points lie between the statements, and the kill under load may land there too.
    let lost = (run.phases[0].metrics.lost, run.phases[1].metrics.lost);
    assert!(matches!(lost, (Some(0), Some(2..=3))), "{}", run.stdout);
    let place = "Killed after db 1 (INSERT INTO seen), before db 2 (INSERT INTO credits)";
    assert!(run.stdout.contains(place), "{}", run.stdout);
    shop.assert_nothing_is_left(None);
}

#[test]
#[ignore = "needs --all"]
fn a_url_that_asks_for_tls_gets_it_under_the_brokers_own_name() {
    let shop = Shop::new();
    let hard_coded = r#""amqp://wallet:wallet-development@rabbitmq:5672/bank""#;
    shop.edit("wallet/worker.py", hard_coded, r#"os.environ["AMQP_URL"]"#);
    shop.edit(
        "compose.yaml",
        "DEFECT: ${DEFECT:-}",
        "AMQP_URL: amqps://me:mine@wallet-rabbitmq/bank",
    );
    shop.edit(
        "ackcheck.yaml",
        "steps:",
        "invariants:\n  - postgres: SELECT count(*) = {{settled}} FROM seen\nsteps:",
    );
    assert_eq!(shop.gate("clean", 0).metrics().lost, Some(0));
}

#[test]
#[ignore = "needs --all"]
fn replicas_keep_their_address_and_login_and_other_services_reach_the_broker_too() {
    let logs_in = r#"command: sleep 900, depends_on: [mq], healthcheck: { interval: 1s, retries: 300, test: [CMD, bash, -c,
        'exec 3<>/dev/tcp/mq/61613; printf "CONNECT\naccept-version:1.2\nlogin:a\npasscode:b\n\n\0" >&3; head -1 <&3 | grep CONNECTED'] }"#;
    let shop = Shop::with_consumer(logs_in);
    let text = scenario("replicas: 2, worker: { compose: consumer, ready_within: 90s }", KILLS);
    let run = shop.sandbox.gate_of(&text.replace("repeat: 3", "repeat: 1"), &[], 0);
    assert_eq!(log_of(&run.folder).matches("started with *** own\n").count(), 2);
    shop.assert_nothing_is_left(None);
}

#[test]
#[ignore = "needs --all"]
fn only_the_stacks_own_networks_are_lent_the_brokers_login() {
    let shop = Shop::with_consumer(HEALTHY);
    let (mut run, project) = shop.start_until("consumer");
    // The relay's command ends in the tap's host, and then `OWN:TAP` for each port.
    let relay = format!("{project}-ackcheck-relay-0-1");
    let words = docker(&["inspect", r#"--format={{join .Config.Entrypoint " "}}"#, &relay]);
    let (host, ports) = words.split_once(" relay ").unwrap().1.split_once(' ').unwrap();
    let port = ports.trim().rsplit(':').next().unwrap();
    let log_in = format!(
        r#"exec 3<>/dev/tcp/{host}/{port} && echo reached
        printf 'CONNECT\naccept-version:1.2\nlogin:a\npasscode:b\n\n\0' >&3; head -1 <&3; true"#
    );
    let answers = [&format!("{project}_ackcheck"), "bridge"].map(|network| {
        docker(&["run", "--rm", "--network", network, "--entrypoint=bash", IMAGE, "-c", &log_in])
    });
    signal(&run, Signal::SIGINT);
    run.wait().unwrap();
    assert_eq!(answers, ["reached\nCONNECTED\n", "reached\n"]);
}

#[test]
#[ignore = "needs --all"]
fn socat_relays_where_this_program_cannot() {
    let shop = Shop::with_consumer(HEALTHY);
    let text = scenario("worker: { compose: consumer, ready_within: 90s }", NO_FAULT);
    shop.write("test.yaml", &format!("name: test{text}"));
    let mut run = shop.sandbox.command(&["run", "test.yaml"]);
    Finished::of(run.env("ACKCHECK_RELAY_IMAGE", IMAGE)).exits(0);
}

#[test]
#[ignore = "needs --all"]
fn a_stack_that_does_not_come_up_is_explained_and_removed() {
    let sick = "command: sh -c 'echo no $$API_TOKEN; sleep 900', healthcheck: { test: 'false', interval: 1s, retries: 2 }";
    let shop = Shop::with_consumer(sick);
    let words = ["service helper failed", "unhealthy", "no ***"];
    refused(&shop.sandbox, "worker: { compose: consumer }", &[], &words);
    shop.assert_nothing_is_left(None);
    refused(
        &shop.sandbox,
        "worker: { compose: consumr }",
        &[],
        &["no service", "consumer, helper"],
    );
}

#[test]
#[ignore = "needs --all"]
fn a_service_that_dies_ends_the_run_and_is_no_failure_of_the_worker() {
    let shop = Shop::with_consumer(HEALTHY);
    let (run, project) = shop.start_until("consumer");
    docker(&["kill", &format!("{project}-helper-1")]);
    let ended = run.wait_with_output().unwrap();
    assert_eq!(ended.status.code(), Some(4));
    assert!(String::from_utf8_lossy(&ended.stderr).contains("service helper failed: Exited (137)"));
    shop.assert_nothing_is_left(Some(&project));
}

#[test]
#[ignore = "needs --all"]
fn an_interrupt_removes_a_stack_that_is_still_starting() {
    let shop =
        Shop::with_consumer("command: sleep 900, healthcheck: { test: 'true', interval: 15m }");
    let (mut run, project) = shop.start_until("helper");
    signal(&run, Signal::SIGINT);
    assert_eq!(run.wait().unwrap().code(), Some(130));
    shop.assert_nothing_is_left(Some(&project));
}

#[test]
#[ignore = "needs --all"]
fn the_next_run_removes_the_stack_of_one_that_was_killed() {
    let shop = Shop::with_consumer(HEALTHY);
    let (mut run, project) = shop.start_until("consumer");
    signal(&run, Signal::SIGKILL);
    run.wait().unwrap();
    shop.sandbox.gate_of(&scenario("", NO_FAULT), &[], 0);
    shop.assert_nothing_is_left(Some(&project));
}

#[test]
#[ignore = "needs --all"]
fn without_fresh_the_worker_joins_the_running_stack_and_leaves_it_alone() {
    let shop = Shop::with_consumer(HEALTHY);
    shop.edit("docker-compose.yml", "services:", &format!("name: {}\nservices:", shop.mark));
    shop.edit("docker-compose.yml", "echo started", "getent hosts helper || exit; echo started");
    let compose =
        |words: &[&str]| Finished::of(compose(words).current_dir(shop.sandbox.path())).exits(0);
    compose(&["up", "--detach", "helper"]);
    let own = shop.containers();
    let route = "worker: { compose: { service: consumer, fresh: false }, ready_within: 90s }";
    shop.sandbox.gate_of(&scenario(route, NO_FAULT), &[], 0);
    let left = shop.containers();
    compose(&["down", "--volumes", "--timeout=0"]);
    assert_eq!((own.len(), &own), (1, &left));
}
