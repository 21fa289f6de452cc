//! What a worker declares is removed from a shipped broker, and from no other.

use std::{collections::BTreeSet, fs, process::Stdio, time::Duration};

use ackcheck::broker::Entity;

use super::examples::example;
use crate::support::{self, Sandbox, peer::TestQueue};

const SCENARIO: &str = r#"
params: { WAIT: 0s }
routes: { work: { worker: { evidence: none } } }
steps: [start_workers, wait: "${WAIT}", publish: { to: work, count: 1 }, drain]"#;

/// All that is named after the queue, or bound to what is.
async fn around(queue: &TestQueue) -> BTreeSet<Entity> {
    let mut all = queue.driver.catalog().unwrap().entities().await.unwrap();
    all.retain(|entity| entity.to_string().contains(&*queue.name));
    all
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs --all"]
async fn only_what_is_new_on_a_shipped_broker_is_removed_even_after_a_kill() {
    let (broker, sandbox) = (support::broker("rabbitmq"), Sandbox::shared());
    let old = TestQueue::declare(&broker.endpoint, None).await;
    old.fill(0..2).await;
    let before = around(&old).await;
    let worker = example(&format!("OLD={}", old.name), "../tests/it/worker/topology.py");
    let shipped = ["--broker", "rabbitmq", "--worker", &worker];
    sandbox.gate_of(SCENARIO, &shipped, 0);
    assert_eq!(around(&old).await, before);

    let mut endless = sandbox.command(&["run", "test.yaml", "--set", "WAIT=60s"]);
    let mut run = endless.args(shipped).stdout(Stdio::null()).spawn().unwrap();
    // Two exchanges, a queue, and their four bindings.
    while around(&old).await.len() < before.len() + 7 {
        assert_eq!(run.try_wait().unwrap(), None);
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    run.kill().unwrap();
    run.wait().unwrap();
    let idle = "name: idle\nroutes: { work: {} }\nsteps: [start_workers, publish: { to: work, count: 1 }, drain]";
    fs::write(sandbox.path().join("idle.yaml"), idle).unwrap();
    sandbox.gate(&["idle.yaml", "--broker", "rabbitmq"], 0);
    assert_eq!(around(&old).await, before);

    let url = format!("--url={}", broker.endpoint.url_with_password());
    let admin = format!("--admin-url={}", broker.endpoint.admin_url.as_ref().unwrap());
    sandbox.gate_of(SCENARIO, &[&url, &admin, "--worker", &worker], 0);
    let after = around(&old).await;
    assert_eq!(after.len(), before.len() + 7);
    // A queue's binding to the default exchange goes with it.
    for entity in after.difference(&before) {
        old.driver.catalog().unwrap().remove(entity).await.unwrap();
    }
    assert_eq!(old.remains().await, [0, 1]);
}
