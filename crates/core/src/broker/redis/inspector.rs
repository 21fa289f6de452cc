//! Streams as queues, for `queues` and `dead-letters`. Entries are read by id, and not delivered.

use std::collections::BTreeSet;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    DEAD_SUFFIX,
    connection::Connection,
    dead_stream,
    driver::RedisDriver,
    entry::{self, EntryId},
    resp::Value,
    stream::{Group, PAGE, StreamState},
};
use crate::broker::{
    BrokerError,
    inspector::{Caveats, Entry, EntryState, Flow, Inspector, Listing, QueueState},
};

const AT_ONCE: usize = 8;

#[async_trait]
impl Inspector for RedisDriver {
    async fn queues(&self) -> Result<Vec<QueueState>, BrokerError> {
        let mut connection = self.borrow().await?;
        let streams = all_streams(&mut connection).await?;
        self.give_back(connection);
        let each = stream::iter(streams).map(async |name| self.queues_of(&name).await);
        let each: Vec<_> = each.buffered(AT_ONCE).try_collect().await?;
        Ok(each.concat())
    }

    async fn queue(&self, name: &str) -> Result<Option<QueueState>, BrokerError> {
        let mut connection = self.borrow().await?;
        let Some((stream, state, group)) = find(&mut connection, name).await? else {
            return Ok(None);
        };
        let queue = self.describe(&mut connection, name, (stream, &state, &group)).await?;
        self.give_back(connection);
        Ok(Some(queue))
    }

    async fn browse(&self, queue: &str, limit: usize) -> Result<Listing, BrokerError> {
        let (mut connection, mut entries) = (self.borrow().await?, Vec::new());
        let Some((stream, _, group)) = find(&mut connection, queue).await? else {
            return Ok(Listing::Withheld("the stream is gone".into()));
        };
        let mut after = EntryId::default();
        while let (Some(name), count @ 1..) = (&group.name, PAGE.min(limit - entries.len())) {
            let page = connection.pending_after((stream, name), after, count).await?;
            let Some((last, _)) = page.last() else { break };
            after = last.id;
            entries.extend(page.into_iter().take(count).map(|(pending, entry)| Entry {
                state: EntryState::InFlight,
                retries: Some(pending.deliveries.saturating_sub(1)),
                ..listed(pending.id, entry)
            }));
        }
        let mut after = group.last_delivered;
        while let count @ 1.. = PAGE.min(limit - entries.len()) {
            let page = connection.entries_after(stream, after, count).await?;
            let Some(last) = page.last() else { break };
            after = last.id;
            entries.extend(page.into_iter().take(count).map(|it| listed(it.id, Some(it))));
        }
        self.give_back(connection);
        Ok(Listing::Entries { entries, in_delivery_order: true, backing_off: None })
    }

    fn caveats(&self) -> Caveats {
        let queues = "A stream with several groups is listed once for each, as STREAM/GROUP. \
                      A consumer counts only if it has asked for entries within the last second.";
        Caveats { queues: Some(queues), entries: None }
    }
}

impl RedisDriver {
    async fn queues_of(&self, stream: &str) -> Result<Vec<QueueState>, BrokerError> {
        let (mut connection, mut queues) = (self.borrow().await?, Vec::new());
        let state = match StreamState::read(&mut connection, stream).await {
            // One that the login may not read does not hide the others.
            Err(BrokerError::Refused(_)) => {
                return Ok(vec![QueueState { name: stream.into(), ..QueueState::default() }]);
            }
            state => state?,
        };
        if let Some(state) = &state {
            let named = |it: &Group| format!("{stream}/{}", it.name.as_deref().unwrap_or_default());
            let groups = match &state.groups[..] {
                [] | [_] => vec![(stream.to_owned(), state.group())],
                several => several.iter().map(|it| (named(it), it.clone())).collect(),
            };
            for (name, group) in groups {
                queues.push(self.describe(&mut connection, &name, (stream, state, &group)).await?);
            }
        }
        self.give_back(connection);
        Ok(queues)
    }

    async fn describe(
        &self,
        connection: &mut Connection,
        name: &str,
        queue @ (stream, state, group): (&str, &StreamState, &Group),
    ) -> Result<QueueState, BrokerError> {
        let counters = self.count(connection, queue, state.lag(group)).await?;
        let depth = counters.ready.map(|ready| ready + group.pending);
        let totals = state
            .added
            .zip(depth)
            .map(|(arrived, depth)| Flow::Totals { arrived, left: arrived.saturating_sub(depth) });
        // Only a worker dead-letters, so anything but the stream that ackcheck made is unknown.
        let dead = dead_stream(stream);
        let kind = connection.ask_unless(&["TYPE", &dead], &["NOPERM"]).await?;
        let has_dead = kind.is_some_and(|it| it.text() == Some("stream"));
        Ok(QueueState {
            partitions: Vec::new(),
            name: name.to_owned(),
            depth,
            counters,
            flow: totals.unwrap_or_default(),
            dead_letters_to: has_dead.then(|| vec![dead]),
            holds_dead_letters: stream.ends_with(DEAD_SUFFIX),
        })
    }
}

async fn all_streams(connection: &mut Connection) -> Result<BTreeSet<String>, BrokerError> {
    let (mut cursor, mut names) = ("0".to_owned(), BTreeSet::new());
    loop {
        let page = connection.ask(&["SCAN", &cursor, "COUNT", "1000", "TYPE", "stream"]).await?;
        names.extend(page.item(1).items().iter().filter_map(Value::text).map(str::to_owned));
        match page.item(0).text() {
            Some("0") | None => return Ok(names),
            Some(next) => cursor = next.to_owned(),
        }
    }
}

/// The stream and the group that `STREAM` or `STREAM/GROUP` names.
async fn find<'a>(
    connection: &mut Connection,
    name: &'a str,
) -> Result<Option<(&'a str, StreamState, Group)>, BrokerError> {
    if let Some(state) = StreamState::read(connection, name).await? {
        let group = state.group();
        return Ok(Some((name, state, group)));
    }
    let Some((stream, group)) = name.rsplit_once('/') else { return Ok(None) };
    let Some(state) = StreamState::read(connection, stream).await? else { return Ok(None) };
    let group = state.groups.iter().find(|it| it.name.as_deref() == Some(group)).cloned();
    Ok(group.map(|group| (stream, state, group)))
}

/// With no `entry`, it was trimmed while it was pending.
fn listed(id: EntryId, entry: Option<entry::Entry>) -> Entry {
    Entry {
        id: id.to_string(),
        published_epoch_ms: Some(id.0),
        retries: Some(0),
        bytes: entry.as_ref().map(|it| it.fields.iter().map(|field| field.len() as u64).sum()),
        headers: entry.map(|it| entry::message(&it.fields).headers).unwrap_or_default(),
        ..Entry::default()
    }
}
