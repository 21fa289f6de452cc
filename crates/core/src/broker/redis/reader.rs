//! One consumer of a group: what it holds, and what it asks for next.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;
use tokio::time::Instant;

use super::{
    GROUP,
    driver::Shared,
    entry::{Entry, EntryId, by_stream},
    resp::Value,
};
use crate::{
    broker::{AckMode, Subscription},
    sync::lock,
};

/// A read that waits holds up every command behind it, so it waits only this many milliseconds.
const BLOCK_MS: &str = "100";
/// For this long a new consumer does not wait in a read, in case its link means to publish.
const NEWCOMER: Duration = Duration::from_millis(250);
/// The pause between reads that cannot wait doubles from the first of these to the second.
const POLL: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(8));
/// With a full window it still shows itself this often, or it would not be counted as a consumer.
const PRESENCE: Duration = Duration::from_millis(400);
const MOST_BATCH_BYTES: usize = 16 << 20;

/// What a consumer has asked for. It has one request out at a time, so its window is exact.
pub enum Fetch {
    New,
    /// Who holds entries.
    Holders,
    /// What one of them that has gone holds.
    Abandoned,
    /// These entries, each with its earlier deliveries.
    Claimed(FxHashMap<EntryId, u64>),
}

pub type Request = (Vec<String>, Fetch);

/// An entry, and how often it has been delivered with this time.
pub struct Held {
    pub entry: Entry,
    pub deliveries: u64,
}

pub struct Reader {
    shared: Arc<Shared>,
    pub wanted: Subscription,
    name: Arc<str>,
    reclaims: bool,
    /// It counts as gone once the broker has been silent to it for this long.
    patience: Duration,
    pub held: FxHashMap<EntryId, Held>,
    /// Nacked entries, which it claims again when they are due, and their deliveries so far.
    retries: VecDeque<(Instant, EntryId, u64)>,
    is_fetching: bool,
    began: Instant,
    asked: Instant,
    next_read: Instant,
    pause: Duration,
}

impl Reader {
    pub fn new(
        shared: Arc<Shared>,
        wanted: Subscription,
        reclaims: bool,
        patience: Duration,
    ) -> Self {
        let now = Instant::now();
        let name = lock(&shared.roster).join(&wanted.queue, now + patience);
        Self {
            shared,
            wanted,
            name,
            reclaims,
            patience,
            held: FxHashMap::default(),
            retries: VecDeque::new(),
            is_fetching: false,
            began: now,
            asked: now,
            next_read: now,
            pause: POLL.0,
        }
    }

    pub fn renew(&self) {
        let until = Instant::now() + self.patience;
        lock(&self.shared.roster).renew(&self.wanted.queue, &self.name, until);
    }

    pub fn retry_after(&mut self, held: &Held, delay: Duration) {
        self.retries.push_back((Instant::now() + delay, held.entry.id, held.deliveries));
    }

    fn room(&self) -> usize {
        let most = (MOST_BATCH_BYTES / self.wanted.body_bytes.max(1)).max(1);
        (self.wanted.window as usize).saturating_sub(self.held.len()).min(most)
    }

    pub fn next_due(&self) -> Option<Instant> {
        let due = if self.room() == 0 { self.asked + PRESENCE } else { self.next_read };
        (!self.is_fetching).then_some(due)
    }

    /// With `may_block`, the link has nothing to send while it holds nothing.
    pub fn next_request(&mut self, may_block: bool) -> Option<Request> {
        let now = Instant::now();
        self.next_due().filter(|due| *due <= now)?;
        (self.is_fetching, self.asked) = (true, now);
        let (queue, room) = (&*self.wanted.queue, self.room());
        if room == 0 {
            // Nothing of its own is pending beyond this id.
            return Some(self.read(1, &[], &EntryId(u64::MAX, 0).to_string()));
        }
        let due = self.retries.iter().take(room).take_while(|(due, ..)| *due <= now).count();
        if due > 0 {
            let due = self.retries.drain(..due).map(|(_, id, deliveries)| (id, deliveries));
            let due = Vec::from_iter(due);
            return Some(self.claim(due, 0));
        }
        if self.reclaims && lock(&self.shared.roster).begin_sweep(queue, &self.name, now) {
            return Some((words(&["XPENDING", queue, GROUP]), Fetch::Holders));
        }
        let is_idle = self.held.is_empty() && self.retries.is_empty();
        let mut options = Vec::new();
        if may_block && is_idle && now > self.began + NEWCOMER {
            options.extend(["BLOCK", BLOCK_MS]);
        }
        options.extend((self.wanted.ack == AckMode::Auto).then_some("NOACK"));
        Some(self.read(room, &options, ">"))
    }

    fn read(&self, count: usize, options: &[&str], after: &str) -> Request {
        let head = ["XREADGROUP", "GROUP", GROUP, &self.name, "COUNT", &count.to_string()];
        let command = [&head, options, &["STREAMS", &self.wanted.queue, after]].concat();
        (words(&command), Fetch::New)
    }

    fn claim(&self, entries: Vec<(EntryId, u64)>, min_idle_ms: u64) -> Request {
        let mut command =
            words(&["XCLAIM", &self.wanted.queue, GROUP, &self.name, &min_idle_ms.to_string()]);
        command.extend(entries.iter().map(|(id, _)| id.to_string()));
        (command, Fetch::Claimed(entries.into_iter().collect()))
    }

    /// Gives the entries that came, and the request that is to follow at once if there is one.
    pub fn fetched(&mut self, fetch: Fetch, reply: &Value) -> (Vec<Held>, Option<Request>) {
        let (queue, has_found) = (&*self.wanted.queue, matches!(fetch, Fetch::Claimed(_)));
        let is_read = matches!(fetch, Fetch::New);
        let (entries, request) = match fetch {
            Fetch::New => {
                let entries = by_stream(reply).into_iter().flat_map(|(_, list)| Entry::all(list));
                (entries.map(|entry| Held { entry, deliveries: 1 }).collect(), None)
            }
            Fetch::Holders => (Vec::new(), self.list_abandoned(reply)),
            Fetch::Abandoned => (Vec::new(), self.claim_abandoned(reply)),
            Fetch::Claimed(earlier) => {
                let held = Entry::all(reply).filter_map(|entry| {
                    Some(Held { deliveries: earlier.get(&entry.id)?.saturating_add(1), entry })
                });
                // A claim of a departed consumer's may have taken one of its own for a moment.
                (held.filter(|it| !self.held.contains_key(&it.entry.id)).collect(), None)
            }
        };
        self.is_fetching = request.is_some();
        if !is_read && !self.is_fetching {
            lock(&self.shared.roster).end_sweep(queue, &self.name, has_found);
        }
        if is_read && entries.is_empty() {
            self.next_read = self.asked + self.pause;
            self.pause = (self.pause * 2).min(POLL.1);
        } else if is_read {
            self.pause = POLL.0;
        }
        (entries, request)
    }

    fn list_abandoned(&self, summary: &Value) -> Option<Request> {
        let (queue, roster) = (&*self.wanted.queue, lock(&self.shared.roster));
        let mut holders = summary.item(3).items().iter().filter_map(|it| it.item(0).text());
        let gone = holders.find(|name| roster.is_present(queue, name) == Some(false))?;
        let command = ["XPENDING", queue, GROUP, "-", "+", &self.room().to_string(), gone];
        Some((words(&command), Fetch::Abandoned))
    }

    fn claim_abandoned(&self, pending: &Value) -> Option<Request> {
        let rows = pending.items().iter().take(self.room());
        let min_idle_ms = rows.clone().filter_map(|row| row.item(2).count()).min()?;
        let entries = rows.filter_map(|it| Some((EntryId::of(it.item(0))?, it.item(3).count()?)));
        Some(self.claim(entries.collect(), min_idle_ms))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        lock(&self.shared.roster).leave(&self.wanted.queue, &self.name);
    }
}

fn words(all: &[&str]) -> Vec<String> {
    all.iter().map(|&word| word.to_owned()).collect()
}
