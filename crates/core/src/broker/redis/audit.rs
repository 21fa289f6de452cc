//! What is left on a queue: its group's pending entries, and those beyond the last delivered one.
//! Both are read by id, so nobody else's entry is delivered or claimed.

use async_trait::async_trait;
use tokio::time::timeout;

use super::{
    connection::Connection,
    driver::RedisDriver,
    entry::{Entry, EntryId},
    stream::{PAGE, StreamState},
};
use crate::broker::{Audit, BrokerError, Claims, PATIENCE, Scan};

#[async_trait]
impl Audit for RedisDriver {
    async fn read(&self, scan: &Scan, claims: Claims<'_>) -> Result<(), BrokerError> {
        let (stream, mut connection) = (&*scan.queue, in_time(self.borrow()).await?);
        let Some(state) = in_time(StreamState::read(&mut connection, stream)).await? else {
            return Ok(());
        };
        let (group, is_ours) = (state.group(), |entry: &Entry| claims(&entry.incoming()));
        let mut after = EntryId::default();
        while let Some(name) = &group.name {
            let page = in_time(connection.pending_after((stream, name), after, PAGE)).await?;
            let Some((last, _)) = page.last() else { break };
            after = last.id;
            // One that was trimmed is nobody's message any more, and would be counted for ever.
            let taken = page.iter().filter(|(_, entry)| entry.as_ref().is_none_or(is_ours));
            let taken = taken.map(|(pending, _)| pending.id).collect();
            remove(&mut connection, &["XACK", stream, name], taken).await?;
        }
        let mut after = group.last_delivered;
        loop {
            let page = in_time(connection.entries_after(stream, after, PAGE)).await?;
            let Some(last) = page.last() else { break };
            after = last.id;
            let taken = page.iter().filter(|it| is_ours(it)).map(|it| it.id).collect();
            remove(&mut connection, &["XDEL", stream], taken).await?;
        }
        self.give_back(connection);
        Ok(())
    }
}

async fn remove(
    connection: &mut Connection,
    command: &[&str],
    entries: Vec<EntryId>,
) -> Result<(), BrokerError> {
    if entries.is_empty() {
        return Ok(());
    }
    let ids = Vec::from_iter(entries.iter().map(EntryId::to_string));
    let command = Vec::from_iter(command.iter().copied().chain(ids.iter().map(String::as_str)));
    in_time(connection.ask(&command)).await.map(drop)
}

async fn in_time<T>(
    request: impl Future<Output = Result<T, BrokerError>>,
) -> Result<T, BrokerError> {
    let silent = format!("the broker did not answer within {PATIENCE:?}");
    timeout(PATIENCE, request).await.unwrap_or(Err(BrokerError::Unreachable(silent)))
}
