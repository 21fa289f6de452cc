//! A queue whose name the scenario chose. It may be someone else's, so it is looked at first.

use std::sync::Arc;

use anyhow::{Result, bail};

use crate::{
    broker::{Driver, ask},
    model::{policy::Counters, text::counted},
};

/// Whether it exists already, in which case the run may use it and may not remove it.
pub(super) async fn adopt(driver: &dyn Driver, queue: &str) -> Result<bool> {
    let exists = ask(&format!("look for the queue {queue}"), driver.exists(queue)).await?;
    let dead_letters = own_dead_letters(driver, queue).await;
    let Some(exists) = exists else {
        return refuse(queue, "may be in use: the broker will not say");
    };
    for name in [Some(queue), dead_letters.as_deref()].into_iter().flatten() {
        if ask(&format!("look for the queue {name}"), driver.look_up(name)).await?.shares_log {
            return refuse(
                name,
                "names a topic or stream that exists, and is not this queue's alone",
            );
        }
    }
    if exists {
        check_unused(driver, queue).await?;
    }
    if let Some(source) = dead_letters
        && ask("find the dead letters", driver.exists(&source)).await? == Some(true)
    {
        if !exists {
            return refuse(&source, &format!("exists, and would be removed with {queue}"));
        }
        check_unused(driver, &source).await?;
    }
    Ok(exists)
}

/// Fails unless it is missing, or empty and unused.
pub(super) async fn check_vacant(driver: &dyn Driver, queue: &str) -> Result<()> {
    match ask(&format!("look for the queue {queue}"), driver.exists(queue)).await? {
        Some(false) => Ok(()),
        _ => check_unused(driver, queue).await,
    }
}

/// Fails if removing a queue that the run made, and has swept, would take messages with it.
pub(super) async fn check_removable(driver: &dyn Driver, queue: &str) -> Result<()> {
    let dead_letters = own_dead_letters(driver, queue).await;
    for name in [Some(queue), dead_letters.as_deref()].into_iter().flatten() {
        if let (_, messages @ 1..) = contents(driver, name).await? {
            let messages = counted(messages, "message");
            bail!("the queue {queue} was left: {name} holds {messages}, perhaps someone else's");
        }
    }
    Ok(())
}

async fn own_dead_letters(driver: &dyn Driver, queue: &str) -> Option<Arc<str>> {
    let source = ask("find the dead letters", driver.dead_letters(queue)).await.ok()??;
    (!source.shared).then_some(source.queue)
}

/// With the number of messages in any state.
async fn contents(driver: &dyn Driver, queue: &str) -> Result<(Counters, u64)> {
    let mut counters = ask("read the counters", driver.counters(queue)).await?;
    if counters.ready.is_none() {
        counters = ask("read the counters", driver.look_up(queue)).await?.counters;
    }
    let messages = [counters.ready, counters.held, counters.scheduled].into_iter().flatten().sum();
    Ok((counters, messages))
}

async fn check_unused(driver: &dyn Driver, queue: &str) -> Result<()> {
    let (counters, messages) = contents(driver, queue).await?;
    match (counters.ready.and(counters.consumers), messages) {
        (None, _) => refuse(queue, "may be in use: the broker will not say"),
        (_, 1..) => refuse(queue, &format!("already holds {}", counted(messages, "message"))),
        (Some(0), _) => Ok(()),
        (Some(consumers), _) => {
            refuse(queue, &format!("already has {}", counted(consumers, "consumer")))
        }
    }
}

fn refuse<T>(queue: &str, why: &str) -> Result<T> {
    bail!(
        "the queue {queue} {why}\nNothing was published or consumed. Choose a queue that is empty \
         and unused, or leave its name to ackcheck."
    )
}
