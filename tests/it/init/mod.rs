//! `ackcheck init --worker`: what it writes from watching a worker, and that a run takes it.

use std::{fs, path::Path};

use crate::{
    support::{self, Database, Finished, Sandbox},
    worker::examples::example,
};

const ORDER: &str = r#"{ "order_id": "A-17", "total": 5 }"#;

/// A sandbox with the tests' services and a sample, and the start of the names that they declare.
struct Shop(Sandbox, String);

impl Shop {
    fn new() -> Self {
        let shop = Self(Sandbox::shared(), format!("shop{:x}", fastrand::u64(..)));
        shop.write("service.py", include_str!("service.py"));
        shop.write("order.json", ORDER);
        // A short command keeps the expected files readable.
        let python = Path::new(env!("CARGO_TARGET_TMPDIR")).join("examples/python/bin/python");
        let python = shlex::try_quote(python.to_str().unwrap()).unwrap();
        shop.write("py", &format!("SHOP={} exec {python} \"$@\"", shop.1));
        shop
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    #[track_caller]
    fn init(&self, arguments: &[&str], code: i32) -> Finished {
        self.0.run(&[&["init"], arguments].concat()).exits(code)
    }

    /// With `SHOP` for its names, and less the lines that depend on the folder and the machine.
    fn written(&self) -> String {
        let text = fs::read_to_string(self.0.path().join("ackcheck.yaml")).unwrap();
        let varying = regex::Regex::new(r"(?m)^name: .*\n|,?\s+ready_within: \w+").unwrap();
        varying.replace_all(&text, "").replace(&self.1, "SHOP")
    }

    /// `init` finishes a file that has these parts, and whose first phase passes.
    #[track_caller]
    fn learns(&self, arguments: &[&str], parts: &[&str]) {
        let Finished { stderr, .. } = self.init(arguments, 0);
        let text = self.written();
        assert!(text.starts_with("broker") && text.lines().count() < 15, "{text}{stderr}");
        parts.iter().for_each(|part| assert!(text.contains(part), "{part} is not in:\n{text}"));
        let settings = ["--set=GATE_MESSAGES=5", "--set=GATE_RECOVERY=60s"];
        let run = self.0.gate(&[&["ackcheck.yaml", "--only=clean"], &settings[..]].concat(), 0);
        assert!(run.metrics().settled >= Some(5), "{}", run.stdout);
    }
}

#[test]
fn a_worker_that_reads_the_standard_variables_needs_only_its_command() {
    let shop = Shop::new();
    fs::remove_file(shop.0.path().join("service.py")).unwrap();
    shop.write("worker.sh", include_str!("../worker/worker.sh"));
    let whole = "broker: artemis
routes:
  work:
    worker:
      command: bash worker.sh
      evidence: output
steps: [gate]";
    shop.learns(&["--worker", "bash worker.sh"], &[whole]);
    shop.init(&["--worker", "bash worker.sh"], 2);
}

#[test]
fn a_worker_that_fails_leaves_a_draft_which_is_replaced_only_until_it_is_edited() {
    let shop = Shop::new();
    let failing = ["--worker", "echo no such $BROKER_PASSWORD; exit 7"];
    let said = shop.init(&failing, 0).stderr;
    assert!(said.contains("exit status: 7") && said.contains("| no such ***"), "{said}");
    let said = shop.init(&["--worker", "sleep 60", "--ready-within", "1s"], 0).stderr;
    assert!(said.contains("never connected"), "{said}");
    assert!(shop.written().starts_with("# A draft") && shop.written().contains("sleep 60"));

    let edited = fs::read_to_string(shop.0.path().join("ackcheck.yaml")).unwrap() + "# mine\n";
    shop.write("ackcheck.yaml", &edited);
    shop.init(&failing, 2);
    assert!(shop.written().ends_with("# mine\n"));
}

#[test]
fn a_sample_that_cannot_be_used_is_refused_before_anything_starts() {
    let shop = Shop::new();
    let samples = [
        (r#"{"order_id": 1, "user_id": 2}"#, "--id-field with one of: order_id, user_id"),
        (r#"{"order_id": }"#, "not valid JSON"),
        ("<order id='7'/>", "write {{uuid}}"),
        ("{{uuid}} {{total}}", "total"),
        (&" ".repeat(300_000), "limit"),
    ];
    for (sample, cause) in samples {
        shop.write("sample", sample);
        let said = shop.init(&["--worker", "touch started", "--message", "sample"], 2).stderr;
        assert!(said.contains(cause), "{said}");
    }
    shop.init(&["--worker", "touch started", "--celery", "pay", "--args", "{"], 2);
    assert!(["started", "ackcheck.yaml"].iter().all(|it| !shop.0.path().join(it).exists()));
}

#[test]
#[ignore = "needs --all"]
fn a_topology_is_learned_and_then_removed() {
    let (shop, broker) = (Shop::new(), support::broker("rabbitmq"));
    let worker = ["--broker=rabbitmq", "--worker=sh py service.py pay"];
    let said = shop.init(&worker, 0).stderr;
    assert!(said.contains("put the sample aside") && said.contains("--message"), "{said}");
    let entities = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let driver = ackcheck::broker::driver_for(&broker.endpoint).unwrap();
        driver.catalog().unwrap().entities().await.unwrap()
    });
    assert_eq!(entities.iter().find(|it| it.to_string().contains(&shop.1)), None);
    drop(broker);

    let route = r#"
    queue: { name: SHOP.pay, dead_letters: SHOP.pay.parked }
    message:
      via: { exchange: SHOP, key: order.sample }
      body: '{"order_id":"{{uuid}}","total":5}'
      headers: { content-type: application/json }
"#;
    let evidence = "evidence: { output: { exchange: SHOP, key: paid } }";
    let parts = [route, "SHOP_MQ_URL: '{{BROKER_URL}}'", "declare: worker", evidence];
    shop.learns(&[&worker[..], &["--message=order.json"]].concat(), &parts);
}

#[test]
#[ignore = "needs --all"]
fn a_chain_is_followed_to_its_last_worker() {
    let workers = ["--worker=sh py service.py pay", "--worker=sh py service.py ship"];
    let arguments = [&workers[..], &["--broker=rabbitmq", "--message=order.json"]].concat();
    Shop::new().learns(&arguments, &["feeds: SHOP.ship\n  SHOP.ship:", "evidence: http"]);
}

#[test]
#[ignore = "needs --all"]
fn a_queue_that_the_worker_does_not_declare_is_left_to_the_run() {
    let shop = Shop::new();
    let arguments = ["--broker=rabbitmq", "--worker=sh py service.py mail", "--message=order.json"];
    shop.learns(&arguments, &["queue: { name: SHOP.mail }", "evidence: http"]);
    assert!(!shop.written().contains("declare"));
}

#[test]
#[ignore = "needs --all"]
fn an_exchange_that_is_declared_only_in_the_handler_can_be_the_evidence() {
    let worker = "--worker=sh py service.py announce";
    let evidence = "evidence: { output: { exchange: SHOP.news, key: '' } }";
    Shop::new().learns(&["--broker=rabbitmq", worker, "--message=order.json"], &[evidence]);
}

#[test]
#[ignore = "needs --all"]
fn celery_needs_only_its_tasks_name() {
    let arguments = ["--worker", &example("", "celery/worker.py"), "--celery", "deliver"];
    Shop::new()
        .learns(&arguments, &["celery: { task: deliver }", "declare: worker", "evidence: http"]);
}

#[test]
#[ignore = "needs --all"]
fn dramatiq_is_fed_on_its_own_queue_and_not_on_its_delay_queue() {
    let shop = Shop::new();
    fs::remove_file(shop.0.path().join("service.py")).unwrap();
    shop.write("actor.py", include_str!("actor.py"));
    let worker = "--worker=sh py -m dramatiq actor --processes 1 --threads 2";
    let task = ["--dramatiq=notify", r#"--args=["sms"]"#, r#"--kwargs={"order_id": 7}"#];
    let parts = ["name: SHOP, dead_letters: SHOP.XQ", r#"'{"order_id":{{number}}}'"#];
    shop.learns(&[&[worker], &task[..]].concat(), &parts);
}

#[test]
#[ignore = "needs --all"]
fn of_the_tables_that_a_worker_writes_the_evidence_is_the_one_that_shows_a_repeat() {
    let database = Database::start();
    database.run("CREATE TABLE seen (id text PRIMARY KEY)");
    let wallet = format!("{} atomic", example("", "../tests/it/worker/wallet.py"));
    let url = format!("--env=DATABASE_URL={}", database.url);
    let arguments = ["--broker=rabbitmq", "--worker", &wallet, &url];
    Shop::new().learns(&arguments, &["evidence: { postgres: SELECT id FROM done }"]);
}
