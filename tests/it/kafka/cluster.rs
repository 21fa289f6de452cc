//! Three nodes, each behind a port of the tap's.

use crate::support::Sandbox;

#[test]
#[ignore = "needs --all"]
fn a_leader_is_killed_and_the_other_two_finish_the_work() {
    let arguments = ["leader-kill", "--broker", "kafka-cluster", "--set", "CLUSTER_MESSAGES=2000"];
    let run = Sandbox::shared().gate(&arguments, 0);
    assert_eq!(run.metrics().settled, Some(2000));
}
