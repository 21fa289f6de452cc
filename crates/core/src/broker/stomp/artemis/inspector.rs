//! Looking at Artemis's queues and messages.

use std::collections::{BTreeSet, HashMap};

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    java,
    management::{Failure, Management, REPLIES},
    queues::{Row, Settings},
};
use crate::broker::{
    BrokerError,
    inspector::{Caveats, Entry, EntryState, Flow, Inspector, Listing, QueueState, as_text},
};

/// A description is some 7 KB, whatever the message.
const PAGE: usize = 500;
/// The broker describes one page while the one before is read here.
const PAGES_AT_ONCE: usize = 2;
/// Messages in flight or scheduled can only be listed all at once, so more than this are not.
const MAX_UNPAGED: u64 = 10_000;
/// Marks a message that its producer scheduled, and that therefore is not backing off.
const SCHEDULED_BY_PRODUCER: &str = "_AMQ_SCHED_DELIVERY";

type Properties = Map<String, Value>;

/// `bound` has the names of the queues on each address.
fn state(row: &Row, settings: &Settings, bound: &HashMap<&str, Vec<String>>) -> QueueState {
    let left = ["messagesAcked", "messagesExpired", "messagesKilled"].map(|it| row.number(it));
    let totals = row.number("messagesAdded").zip(left.into_iter().sum());
    let own = settings.own_dead_letter_queue(row.text("address")).map(|own| vec![own]);
    let shared = || bound.get(&*settings.dead_letter_address).cloned();
    QueueState {
        name: row.text("name").to_owned(),
        depth: row.number("messageCount"),
        counters: row.counters(),
        flow: totals.map_or(Flow::Unknown, |(arrived, left)| Flow::Totals { arrived, left }),
        dead_letters_to: Some(own.or_else(shared).unwrap_or_default()),
        holds_dead_letters: settings.dead_letter_address == row.text("address"),
        partitions: Vec::new(),
    }
}

fn by_address(rows: &[Row]) -> HashMap<&str, Vec<String>> {
    let mut bound: HashMap<_, Vec<_>> = HashMap::new();
    for row in rows {
        bound.entry(row.text("address")).or_default().push(row.text("name").to_owned());
    }
    bound
}

/// A message that is ready, from the serialised Java object that describes it.
fn ready(encoded: &str) -> Option<Entry> {
    let bytes = BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], "")).ok()?;
    let java::Record { fields, rows } = java::record(&bytes)?;
    let field = |name| fields.iter().find(|(field, _)| field == name).map(|(_, text)| text);
    Some(Entry {
        id: field("messageID")?.clone(),
        published_epoch_ms: field("timestamp").and_then(|it| it.parse().ok()).filter(|&ms| ms > 0),
        retried: field("redelivered").and_then(|flag| flag.parse().ok()),
        bytes: field("persistentSize").and_then(|size| size.parse().ok()),
        headers: rows,
        ..Entry::default()
    })
}

fn unready(mut message: Properties, state: EntryState) -> Entry {
    let backing_off =
        state == EntryState::Scheduled && !message.contains_key(SCHEDULED_BY_PRODUCER);
    Entry {
        id: as_text(message.remove("messageID").unwrap_or_default()),
        state,
        published_epoch_ms: message.get("timestamp").and_then(Value::as_u64).filter(|&ms| ms > 0),
        retried: backing_off.then_some(true),
        headers: message.into_iter().map(|(name, value)| (name, as_text(value))).collect(),
        ..Entry::default()
    }
}

impl Management {
    /// `count` is how many there are to read, so that pages need not wait for one another.
    async fn ready(&self, resource: &str, count: usize) -> Result<Vec<Entry>, BrokerError> {
        let size = count.min(PAGE);
        let read = async |page: usize| {
            let reply: HashMap<String, Vec<String>> =
                self.invoke(resource, "browse", &[page.into(), size.into()]).await?;
            let entries = reply.values().flatten().map(|encoded| ready(encoded));
            entries.collect::<Option<Vec<_>>>().ok_or_else(|| {
                BrokerError::Refused("Artemis's list of messages was not understood".into())
            })
        };
        let pages = Vec::from_iter((1..=count.div_ceil(PAGE)).map(read));
        stream::iter(pages).buffered(PAGES_AT_ONCE).try_concat().await
    }

    async fn in_flight(&self, resource: &str) -> Result<Vec<Entry>, Failure> {
        #[derive(Deserialize)]
        struct Consumer {
            elements: Vec<Properties>,
        }
        let consumers: Vec<Consumer> =
            self.invoke_json(resource, "listDeliveringMessagesAsJSON", &[]).await?;
        let messages = consumers.into_iter().flat_map(|consumer| consumer.elements);
        Ok(messages.map(|message| unready(message, EntryState::InFlight)).collect())
    }

    async fn scheduled(&self, resource: &str) -> Result<Vec<Entry>, Failure> {
        let messages: Vec<_> =
            self.invoke_json(resource, "listScheduledMessagesAsJSON", &[]).await?;
        Ok(messages.into_iter().map(|message| unready(message, EntryState::Scheduled)).collect())
    }
}

#[async_trait]
impl Inspector for Management {
    async fn queues(&self) -> Result<Vec<QueueState>, BrokerError> {
        let mut rows = self.rows("", "").await?;
        rows.retain(|row| row.text("address") != REPLIES);
        let mut settings = self.listed_settings.lock().await;
        let addresses = rows.iter().map(|row| row.text("address"));
        let new: BTreeSet<&str> = addresses.filter(|&it| !settings.contains_key(it)).collect();
        let read = try_join_all(new.iter().map(|it| self.settings(it))).await?;
        settings.extend(new.into_iter().map(str::to_owned).zip(read));
        let bound = by_address(&rows);
        Ok(rows.iter().map(|row| state(row, &settings[row.text("address")], &bound)).collect())
    }

    async fn queue(&self, name: &str) -> Result<Option<QueueState>, BrokerError> {
        let Some(row) = self.row(name).await? else { return Ok(None) };
        let settings = self.settings(row.text("address")).await?;
        Ok(Some(state(&row, &settings, &by_address(&self.dead_letter_rows(&settings).await?))))
    }

    async fn browse(&self, queue: &str, limit: usize) -> Result<Listing, BrokerError> {
        let Some(row) = self.row(queue).await? else {
            return Ok(Listing::Withheld("the queue has gone".into()));
        };
        let (resource, counters) = (format!("queue.{}", row.text("name")), row.counters());
        let few = |count: Option<u64>| count.is_some_and(|count| count <= MAX_UNPAGED);
        // At least a page, since the counters lag a little.
        let waiting = counters.ready.map_or(limit, |ready| (ready as usize).max(PAGE));
        let mut entries = self.ready(&resource, limit.min(waiting)).await?;
        let ready = entries.len();
        if ready < limit && few(counters.held) {
            entries.extend(self.in_flight(&resource).await?);
        }
        // Counted even when none will be shown: they are what a retry storm looks like here.
        let mut backing_off = None;
        if few(counters.scheduled) {
            let scheduled = self.scheduled(&resource).await?;
            backing_off = Some(scheduled.iter().filter(|it| it.retried.is_some()).count() as u64);
            entries.extend(scheduled);
        }
        entries.truncate(limit);
        Ok(Listing::Entries { in_delivery_order: entries.len() <= ready, entries, backing_off })
    }

    fn caveats(&self) -> Caveats {
        let entries = "Artemis marks a ready message as retried from its second failed delivery, \
                       and gives no count. Sizes include headers.";
        Caveats { queues: None, entries: Some(entries) }
    }
}
