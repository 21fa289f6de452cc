//! What a server says of a stream and its groups. Reading it changes nothing.

use super::{
    GROUP,
    connection::{Connection, accepted},
    entry::{Entry, EntryId},
    resp::Value,
};
use crate::broker::BrokerError;

/// Entries are read this many at a time.
pub const PAGE: usize = 200;

/// From the start of the stream, so that what was published before is kept for the group.
pub fn make_group(stream: &str) -> [&str; 6] {
    ["XGROUP", "CREATE", stream, GROUP, "0", "MKSTREAM"]
}

pub struct StreamState {
    pub length: u64,
    /// Entries ever added. Servers before 7.0 do not say.
    pub added: Option<u64>,
    first: Option<EntryId>,
    last: Option<EntryId>,
    /// An entry has been deleted by its id, as the audit does.
    has_holes: bool,
    pub groups: Vec<Group>,
}

#[derive(Clone, Debug, Default)]
pub struct Group {
    /// `None` stands for a stream that has no group, on which every entry waits.
    pub name: Option<String>,
    pub pending: u64,
    pub last_delivered: EntryId,
    lag: Option<u64>,
}

/// An entry that has been delivered, and not acked.
pub struct Pending {
    pub id: EntryId,
    pub deliveries: u64,
}

impl StreamState {
    /// As of one moment. `None` if there is no such key.
    pub async fn read(
        connection: &mut Connection,
        stream: &str,
    ) -> Result<Option<Self>, BrokerError> {
        let about = |what| vec!["XINFO", what, stream];
        let commands = [vec!["MULTI"], about("STREAM"), about("GROUPS"), vec!["EXEC"]];
        let replies = connection.ask_all(&commands).await?.into_iter().map(accepted);
        let both = replies.collect::<Result<Vec<_>, _>>()?.pop().unwrap_or(Value::Null);
        let info = both.item(0);
        match info.error() {
            Some(why) if why.contains("no such key") => return Ok(None),
            Some(why) => return Err(BrokerError::Refused(format!("{stream}: {why}"))),
            None => {}
        }
        let groups = both.item(1).items().iter().map(|group| Group {
            name: group.get("name").bytes().map(|it| String::from_utf8_lossy(it).into_owned()),
            pending: group.get("pending").count().unwrap_or(0),
            last_delivered: EntryId::of(group.get("last-delivered-id")).unwrap_or_default(),
            lag: group.get("lag").count(),
        });
        Ok(Some(Self {
            length: info.get("length").count().unwrap_or(0),
            added: info.get("entries-added").count(),
            first: EntryId::of(info.get("first-entry").item(0)),
            last: EntryId::of(info.get("last-entry").item(0)),
            has_holes: EntryId::of(info.get("max-deleted-entry-id")) > Some(EntryId::default()),
            groups: groups.collect(),
        }))
    }

    /// The group that makes it a queue: ackcheck's, unless a worker reads it through its own.
    pub fn group(&self) -> Group {
        let preference = |it: &&Group| match it.name.as_deref() {
            Some(GROUP) if it.last_delivered > EntryId::default() => (0, 0),
            Some(GROUP) => (2, 0),
            _ => (1, u64::MAX - it.last_delivered.0),
        };
        self.groups.iter().min_by_key(preference).cloned().unwrap_or_default()
    }

    /// Whether it still has every entry that was ever added.
    pub fn is_whole(&self) -> bool {
        self.added == Some(self.length)
    }

    pub fn is_trimmed(&self) -> bool {
        self.added > Some(self.length) && !self.has_holes
    }

    /// The entries that the group has yet to be given, where that needs no counting. The server's
    /// own figure can be wrong once entries have been removed.
    pub fn ready(&self, group: &Group) -> Option<u64> {
        match Some(group.last_delivered) {
            delivered if delivered >= self.last => Some(0),
            delivered if delivered < self.first => Some(self.length),
            _ => group.lag.filter(|_| self.is_whole()),
        }
    }

    /// The same for a listing, which cannot afford to count.
    pub fn lag(&self, group: &Group) -> Option<u64> {
        self.ready(group).or(group.lag)
    }
}

impl Connection {
    pub async fn entries_after(
        &mut self,
        stream: &str,
        after: EntryId,
        count: usize,
    ) -> Result<Vec<Entry>, BrokerError> {
        let command = ["XRANGE", stream, &format!("({after}"), "+", "COUNT", &count.to_string()];
        Ok(Entry::all(&self.ask(&command).await?).collect())
    }

    /// Each with its entry, unless that has been removed from the stream.
    pub async fn pending_after(
        &mut self,
        (stream, group): (&str, &str),
        after: EntryId,
        count: usize,
    ) -> Result<Vec<(Pending, Option<Entry>)>, BrokerError> {
        let command = ["XPENDING", stream, group, &format!("({after}"), "+", &count.to_string()];
        let rows = self.ask(&command).await?;
        let pending = Vec::from_iter(rows.items().iter().filter_map(|row| {
            Some(Pending { id: EntryId::of(row.item(0))?, deliveries: row.item(3).count()? })
        }));
        let ids = Vec::from_iter(pending.iter().map(|it| it.id.to_string()));
        let reads = Vec::from_iter(ids.iter().map(|id| vec!["XRANGE", stream, id, id]));
        let entries = self.ask_all(&reads).await?.into_iter().map(accepted);
        let pairs = pending.into_iter().zip(entries);
        pairs.map(|(pending, list)| Ok((pending, Entry::all(&list?).next()))).collect()
    }

    /// Each by its name, with the milliseconds since it last asked for anything.
    pub async fn consumers(
        &mut self,
        stream: &str,
        group: &Group,
    ) -> Result<Vec<(String, u64)>, BrokerError> {
        let Some(group) = &group.name else { return Ok(Vec::new()) };
        let command = ["XINFO", "CONSUMERS", stream, group];
        let list = self.ask_unless(&command, &["NOGROUP", "no such key"]).await?;
        let each = list.iter().flat_map(Value::items).filter_map(|it| {
            let name = String::from_utf8_lossy(it.get("name").bytes()?).into_owned();
            Some((name, it.get("idle").count()?))
        });
        Ok(each.collect())
    }
}
