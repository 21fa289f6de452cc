//! Puts right what a killed harness left.

use std::{fs, sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::future::try_join_all;

use super::{
    Home, Progress, declared,
    deployment::Claim,
    group::Group,
    journal::{self, Undo},
    lock::Lock,
};
use crate::broker::{BrokerError, Driver};

const DELETE_PATIENCE: Duration = Duration::from_secs(30);
const STRAGGLERS: Duration = Duration::from_millis(500);

/// Replays the journal of every dead run, and stops the brokers that only dead runs were using.
///
/// What cannot be undone now is reported, and kept for the next command.
pub async fn recover(home: &Home, progress: Progress<'_>) -> Result<()> {
    replay(home, progress).await?;
    for folder in fs::read_dir(home.folder("brokers")?)? {
        match Claim::at(folder?.path()).stop_if_unused(progress).await {
            Ok(Some(broker)) => progress(&format!("stopped {broker}, which an earlier run left")),
            Ok(None) => {}
            Err(why) => progress(&format!("cannot stop an earlier run's broker: {why:#}")),
        }
    }
    Ok(())
}

/// Deletes the queues that dead runs left on the broker that the journal knows as `key`.
/// Those that the broker will not give up are kept for the next command.
pub async fn remove_leftover_queues(
    home: &Home,
    key: &str,
    driver: &dyn Driver,
    progress: Progress<'_>,
) -> Result<()> {
    let leftovers = {
        // Looking at an entry locks it, which would hide it from another command's replay.
        let _turn = journal_turn(home, progress).await?;
        let on_broker = journal::orphans(home)?.into_iter().filter(|(_, undo)| {
            matches!(undo, Undo::DeleteQueues { broker, .. } | Undo::RemoveDeclared { broker, .. }
                if broker == key)
        });
        Vec::from_iter(on_broker)
    };
    for (entry, undo) in leftovers {
        let queues = match undo {
            Undo::DeleteQueues { queues, .. } => queues,
            Undo::RemoveDeclared { entities, .. } => {
                progress(&match declared::remove(driver, entry, &entities).await {
                    Ok(()) => {
                        "cleaned up after an earlier run: remove what its worker declared".into()
                    }
                    Err(why) => format!("after an earlier run, {why:#}"),
                });
                continue;
            }
            _ => continue,
        };
        let queues: Vec<Arc<str>> = queues.into_iter().map(Arc::from).collect();
        match tokio::time::timeout(DELETE_PATIENCE, delete_for_good(driver, &queues)).await {
            Ok(Ok(())) => {
                entry.done();
                progress("cleaned up after an earlier run: remove its queues");
            }
            Ok(Err(why)) => progress(&format!("cannot remove an earlier run's queues: {why}")),
            Err(_) => {
                progress("cannot remove an earlier run's queues: the broker does not answer");
                break;
            }
        }
    }
    Ok(())
}

/// For the queues of a run that was cut short. A broker may still be reading what the run sent,
/// above all just after a thaw, and some brokers make a queue again for such a message.
pub async fn delete_for_good(driver: &dyn Driver, queues: &[Arc<str>]) -> Result<(), BrokerError> {
    loop {
        driver.delete(queues).await?;
        tokio::time::sleep(STRAGGLERS).await;
        let found = try_join_all(queues.iter().map(|queue| driver.exists(queue))).await?;
        if !found.contains(&Some(true)) {
            return Ok(());
        }
    }
}

async fn journal_turn(home: &Home, progress: Progress<'_>) -> Result<Lock> {
    let turn = home.folder("journal")?.join("replay.lock");
    Lock::take(&turn, true, "the undo journal", progress).await
}

pub(super) async fn replay(home: &Home, progress: Progress<'_>) -> Result<()> {
    // Otherwise one command's late thaw could land on the freeze of the next.
    let _turn = journal_turn(home, progress).await?;
    for (entry, undo) in journal::orphans(home)? {
        let (action, outcome) = match &undo {
            Undo::Thaw(body) => (format!("thaw {body}"), body.resume().await),
            Undo::Start(body) => (format!("start {body}"), body.start().await),
            Undo::Rejoin(body) => (format!("reconnect {body}"), body.rejoin().await),
            Undo::ClearAlarm(body) => {
                // The entry that thaws it may come later.
                let cleared = async { body.resume().await.and(body.clear_alarm().await) };
                (format!("clear the alarm of {body}"), cleared.await)
            }
            Undo::RemoveContainer(container) => {
                (format!("remove {container}"), container.remove().await)
            }
            Undo::RemoveStack(project) => {
                ("remove its compose stack".to_owned(), project.remove(true).await)
            }
            Undo::KillGroup { pid_file } => {
                let group = Group { pid_file: pid_file.clone() };
                group.kill_strays();
                let killed = group.kill().await;
                ("end a worker".to_owned(), killed.inspect(|()| drop(fs::remove_file(pid_file))))
            }
            Undo::DeleteQueues { .. } | Undo::RemoveDeclared { .. } => continue,
        };
        match outcome {
            Ok(()) => {
                entry.done();
                progress(&format!("cleaned up after an earlier run: {action}"));
            }
            Err(why) => progress(&format!("cannot {action} after an earlier run: {why:#}")),
        }
    }
    Ok(())
}
