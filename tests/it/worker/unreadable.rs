//! What the tap cannot read ends the run, and is no verdict on the worker.

use std::fs;

use super::{examples::example, refused, sandbox, working};
use crate::support::Sandbox;

#[test]
fn bytes_of_no_protocol_end_the_run_with_the_reason() {
    let command = working(r"printf '\1\2\3\4\5\6\7\n\n' >&3");
    let words = ["the tap cannot read a frame from work#1", "not plain STOMP"];
    let run = refused(&sandbox(), "", &["--worker", &command], &words);
    assert!(!run.stdout.contains("FAIL"), "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn a_chunked_result_ends_the_run_with_the_remedy() {
    let (sandbox, worker) = (Sandbox::shared(), include_str!("../../../examples/pulsar/worker.py"));
    let worker = worker.replace("batching_enabled=", "chunking_enabled=True, batching_enabled=");
    let file = sandbox.path().join("chunks.py");
    fs::write(&file, worker.replace(".encode())", ".encode().ljust(6 << 20))")).unwrap();
    let arguments = ["--broker", "pulsar", "--worker", &example("", file.to_str().unwrap())];
    let run = refused(&sandbox, "", &arguments, &["from work#1", "turn chunking off"]);
    assert!(!run.stdout.contains("FAIL"), "{}", run.stdout);
}
