//! The logs that a group's member reads besides its input, such as its own retry topics.

use std::collections::{BTreeMap, BTreeSet};

use super::{Observer, forward::Forwarded};
use crate::{
    broker::decoder::{Message, Offset, log_of},
    ledger::EventSink,
    model::{
        event::{Event, LinkId},
        forward::Trail,
    },
};

/// The last word of a dead-letter topic, as frameworks name the ones that they make.
const DEAD_LETTER_WORDS: [&str; 2] = ["dlt", "dlq"];

/// One process's other logs.
#[derive(Default)]
pub(super) struct SideLogs {
    /// The number of each subscription, from 1.
    subscribed: BTreeMap<String, u64>,
    subscriptions: u64,
    /// Uncommitted forwards by log, partition and offset.
    held: BTreeMap<(String, u32, u64), Fetched>,
}

/// A forward that a process has fetched.
struct Fetched {
    forward: Forwarded,
    /// The connection that it last came over, unless the group has rebalanced since.
    over: Option<LinkId>,
}

impl SideLogs {
    pub fn rebalanced(&mut self) {
        self.held.values_mut().for_each(|it| it.over = None);
    }
}

/// A framework reads its dead letters too, if only to log them. That takes none out of a log.
pub(super) fn is_named_for_dead_letters(log: &str) -> bool {
    let word = log.rsplit(['.', '-', '_']).next().unwrap_or_default();
    DEAD_LETTER_WORDS.iter().any(|it| it.eq_ignore_ascii_case(word))
}

impl<S: EventSink> Observer<S> {
    /// Records how the other logs that the process's members ask for have changed.
    pub(super) fn note_side_logs(&mut self, link: LinkId) {
        let (sink, input) = (self.sink.clone(), self.route.input.clone());
        let reader = self.reader(link);
        let logs = reader.queues().map(log_of).filter(|&log| log != log_of(&input));
        let wanted = BTreeSet::from_iter(logs.map(str::to_owned));
        let (link, SideLogs { subscribed, subscriptions, .. }) = (reader.link, &mut reader.side);
        for (_, number) in subscribed.extract_if(.., |log, _| !wanted.contains(log)) {
            sink.record(Event::SideSubscription { link, number, queue: None });
        }
        for log in wanted {
            subscribed.entry(log).or_insert_with_key(|log| {
                *subscriptions += 1;
                let (number, queue) = (*subscriptions, Some(log.clone()));
                sink.record(Event::SideSubscription { link, number, queue });
                number
            });
        }
    }

    /// A client that picks its own partitions never says when it stops, so its subscription is
    /// only noted, and is not one to be restored.
    pub(super) fn reading_aside(&mut self, link: LinkId, log: &str) {
        let reader = self.reader(link);
        if !reader.side.subscribed.contains_key(log) {
            let link = reader.link;
            for queue in [Some(log.to_owned()), None] {
                self.sink.record(Event::SideSubscription { link, number: 0, queue });
            }
        }
    }

    pub(super) fn fetched_aside(
        &mut self,
        link: LinkId,
        (log, partition): (&str, u32),
        records: &[(u64, Message)],
    ) {
        for (offset, message) in records {
            let (place, over) = ((log.to_owned(), partition, *offset), Some(link));
            // A client seeks back to a retry that is not yet due, which allows it no further try.
            if self.reader(link).side.held.get(&place).is_none_or(|it| it.over != over)
                && let Some(forward) = self.delivered_aside(log, message)
            {
                self.reader(link).side.held.insert(place, Fetched { forward, over });
            }
        }
    }

    pub(super) fn committed_aside(&mut self, link: LinkId, offset: &Offset) {
        let at = |number| (log_of(&offset.queue).to_owned(), offset.partition, number);
        let covered = self.reader(link).side.held.extract_if(at(0)..at(offset.next), |_, _| true);
        for (_, Fetched { forward, .. }) in Vec::from_iter(covered) {
            self.note_trail(forward, Trail::Taken);
        }
    }
}
