//! `diagnose`, `queues` and `dead-letters`, through the binary.

mod dead_letters;
mod diagnose;
mod queues;

use std::process::Command;

use serde_json::Value;

use self::{dead_letters::*, diagnose::*, queues::*};
use crate::support::{Finished, Sandbox, Subject, on_each};

ackcheck::with_every_broker!(
    on_each,
    [
        messages_go_there_and_back_and_their_queue_is_removed,
        a_wrong_password_fails_the_protocols_phase,
        a_queue_is_listed_with_its_depth_and_holder,
        a_dump_shows_the_head_or_says_why_not,
        equal_failures_group_and_no_escape_reaches_the_terminal,
    ]
);

mod undisturbed {
    use super::{fifty_runs_of_each_command_change_nothing, on_each};

    on_each!(
        [artemis, rabbitmq, activemq, pulsar, redis, nats],
        [fifty_runs_of_each_command_change_nothing]
    );
}

fn command(sandbox: &Sandbox, subject: &Subject, name: &str, arguments: &[&str]) -> Command {
    let mut command = sandbox.command(&[name]);
    command.args(subject.arguments()).args(arguments);
    command
}

/// Off the runtime's thread, so that the test's own links keep beating.
async fn ackcheck(subject: &Subject, name: &str, arguments: &[&str]) -> Finished {
    let sandbox = Sandbox::shared();
    let mut command = command(&sandbox, subject, name, arguments);
    tokio::task::spawn_blocking(move || Finished::of(&mut command)).await.unwrap()
}

async fn json(subject: &Subject, name: &str, arguments: &[&str]) -> Value {
    ackcheck(subject, name, &[arguments, &["--json"]].concat()).await.exits(0).json()
}

/// Repeats a command until its answer is `fresh`, since RabbitMQ's statistics lag.
async fn once(
    subject: &Subject,
    name: &str,
    arguments: &[&str],
    fresh: impl Fn(&Value) -> bool,
) -> Value {
    let began = std::time::Instant::now();
    loop {
        let answer = json(subject, name, arguments).await;
        if fresh(&answer) {
            return answer;
        }
        assert!(began.elapsed().as_secs() < 60, "{answer:#}");
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    }
}
