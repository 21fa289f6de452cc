//! A worker that reads partitions as a member of a group.
//!
//! Its fetches, commits and heart-beats take different connections, and it outlives any of them. So
//! its deliveries are held on a link that stands for its process, and is no socket.
//!
//! A commit is an ack of each delivery that it covers. One that the broker refuses is nothing, since
//! the next will cover the same. One that is left unanswered may have been applied, and counts.

use std::{collections::BTreeMap, mem, ops::Range, time::Duration};

use rustc_hash::FxHashSet;

use super::{Connection, Notice, Observer, Visibility, side_log::SideLogs};
use crate::{
    broker::{
        Settlement,
        decoder::{Fact, GroupFact, Message, Offset, Transaction, log_of},
    },
    ledger::EventSink,
    model::{
        event::{ConsumerId, Event, Lease, LinkEnd, LinkId, Release},
        identity::MessageId,
    },
};

/// A delivery's number is its partition, and then this many bits of its offset.
const OFFSET_BITS: u32 = 44;

/// A member's name, and a queue of the group that it has that name in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Membership {
    pub queue: String,
    pub member: String,
}

/// One process's part in the input's group, and in any other.
#[derive(Default)]
pub(super) struct Reader {
    pub link: LinkId,
    pub side: SideLogs,
    /// By the broker's names. A client that joins no group has one with no name.
    members: BTreeMap<String, Member>,
    /// All that the broker may still count.
    names: Vec<Membership>,
    has_joined: bool,
    has_ended: bool,
    /// Deliveries that it has lost with their partition. A late commit may still cover them.
    released: FxHashSet<u64>,
    unanswered: BTreeMap<(LinkId, Commit), Vec<Offset>>,
    enlisted: BTreeMap<Transaction, Vec<Offset>>,
}

impl Reader {
    /// Those that its members have asked for.
    pub fn queues(&self) -> impl Iterator<Item = &str> {
        self.members.values().flat_map(|it| &it.queues).map(String::as_str)
    }
}

#[derive(Default)]
struct Member {
    session: Duration,
    queues: Vec<String>,
    /// From its first assignment on.
    consumer: Option<ConsumerId>,
    partitions: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Commit {
    Plain(u64),
    Of(Transaction),
}

fn number(partition: u32, offset: u64) -> u64 {
    u64::from(partition) << OFFSET_BITS | offset.min((1 << OFFSET_BITS) - 1)
}

fn numbers(offset: &Offset) -> Range<u64> {
    number(offset.partition, 0)..number(offset.partition, offset.next)
}

impl<S: EventSink> Observer<S> {
    /// That of the process which made this connection.
    pub(super) fn reader(&mut self, link: LinkId) -> &mut Reader {
        let process = self.connection(link).process;
        if !self.readers.contains_key(&process) {
            let link = self.sink.connected(self.client);
            self.connections.insert(link, Connection { process, ..Connection::default() });
            self.readers.insert(process, Reader { link, ..Reader::default() });
            if !self.is_running || process != self.process {
                self.end_readers();
            }
        }
        self.readers.get_mut(&process).expect("it was just made")
    }

    fn known_reader(&self, link: LinkId) -> Option<&Reader> {
        self.readers.get(&self.connections.get(&link)?.process)
    }

    pub(super) fn see_group(&mut self, link: LinkId, fact: &GroupFact) -> Option<Notice> {
        let input = self.route.input.clone();
        match fact {
            GroupFact::Joining { member, queues, session } => {
                let (reader, wants_input) =
                    (self.reader(link), queues.iter().any(|it| **it == *input));
                reader.has_joined = true;
                let queue = queues.first().map_or(&*input, String::as_str).to_owned();
                let name = Membership { queue, member: member.clone() };
                if !reader.names.contains(&name) {
                    reader.names.push(name);
                }
                let own = reader.members.entry(member.clone()).or_default();
                (own.session, own.queues) = (*session, queues.clone());
                self.note_side_logs(link);
                return queues.first().filter(|_| !wants_input).cloned().map(Notice::OtherQueue);
            }
            GroupFact::Assigned { member, partitions } => {
                let reader = self.reader(link);
                reader.side.rebalanced();
                let wants_input =
                    reader.members.get(member)?.queues.iter().any(|it| **it == *input);
                let is_input = |queue: &str| *queue == *input || queue.is_empty() && wants_input;
                let own = partitions.iter().filter(|(queue, _)| is_input(queue));
                let own = Vec::from_iter(own.flat_map(|(_, all)| all).copied());
                if wants_input || !own.is_empty() {
                    self.assign(link, member, own);
                }
            }
            GroupFact::Left { member } => {
                self.release_from(link, member, &[]);
                let consumer = self.reader(link).members.remove(member)?.consumer;
                self.note_side_logs(link);
                let Reader { link, has_ended, .. } = self.reader(link);
                let (consumer, link) = (consumer?, *link);
                if !*has_ended {
                    self.connection(link).consumers.remove(&consumer.into());
                    self.sink.record(Event::Unsubscribed { consumer });
                }
            }
            GroupFact::Reading { log } if log != log_of(&input) => self.reading_aside(link, log),
            GroupFact::Reading { .. } if !self.reader(link).has_joined => {
                self.reader(link).members.entry(String::new()).or_default();
                self.consumer_of(link, "");
            }
            GroupFact::Fetched { log, partition, records } if log == log_of(&input) => {
                return self.fetched_records(link, *partition, records);
            }
            GroupFact::Reading { .. } => {}
            GroupFact::Fetched { log, partition, records } => {
                self.fetched_aside(link, (log, *partition), records);
            }
            GroupFact::Committing { commit, offsets } => {
                return self.committing(link, Commit::Plain(*commit), offsets.clone());
            }
            GroupFact::Committed { commit, refused } => {
                let mut offsets =
                    self.reader(link).unanswered.remove(&(link, Commit::Plain(*commit)))?;
                offsets.retain(|it| !refused.contains(&(it.queue.clone(), it.partition)));
                self.apply(link, &offsets, true);
            }
            GroupFact::Enlisted { transaction, offsets } => {
                self.reader(link)
                    .enlisted
                    .entry(*transaction)
                    .or_default()
                    .extend_from_slice(offsets);
            }
        }
        None
    }

    /// The offsets' share in the end of a transaction.
    pub(super) fn follow_enlisted(&mut self, link: LinkId, fact: &Fact) -> Option<Notice> {
        match *fact {
            Fact::Commit { transaction, .. } => {
                let offsets = self.known_reader(link)?.enlisted.get(&transaction)?.clone();
                return self.committing(link, Commit::Of(transaction), offsets);
            }
            Fact::Committed { transaction, ref refusal } if self.known_reader(link).is_some() => {
                let reader = self.reader(link);
                let offsets = reader.unanswered.remove(&(link, Commit::Of(transaction)))?;
                // Otherwise the client will try again, or abort.
                if refusal.is_none() {
                    reader.enlisted.remove(&transaction);
                    self.apply(link, &offsets, true);
                }
            }
            Fact::Rollback { transaction, .. } if self.known_reader(link).is_some() => {
                self.reader(link).enlisted.remove(&transaction);
            }
            _ => {}
        }
        None
    }

    /// Subscribes the member, unless it has been or its process is gone.
    fn consumer_of(&mut self, link: LinkId, member: &str) -> Option<ConsumerId> {
        let (sink, route) = (self.sink.clone(), self.route.id);
        let Reader { members, link, has_ended: false, .. } = self.reader(link) else { return None };
        let (own, link) = (members.get_mut(member)?, *link);
        let lease = Lease::Group(own.session.as_millis() as u64);
        let consumer =
            *own.consumer.get_or_insert_with(|| sink.subscribed(link, route, None, lease));
        self.connection(link).consumers.insert(consumer.into(), consumer);
        Some(consumer)
    }

    fn assign(&mut self, link: LinkId, member: &str, partitions: Vec<u32>) -> Option<()> {
        let consumer = self.consumer_of(link, member)?;
        self.release_from(link, member, &partitions);
        self.sink.record(Event::Assigned { consumer, partitions: partitions.as_slice().into() });
        self.reader(link).members.get_mut(member)?.partitions = partitions;
        Some(())
    }

    /// Takes from a member what it holds of any partition but these.
    fn release_from(&mut self, link: LinkId, member: &str, kept: &[u32]) -> Option<()> {
        let reader = self.readers.get_mut(&self.connections.get(&link)?.process)?;
        let consumer = reader.members.get(member)?.consumer?;
        for (&number, held) in &self.connections.get(&reader.link)?.unsettled {
            let is_lost = held.delivery.consumer == consumer
                && !kept.contains(&((number >> OFFSET_BITS) as u32));
            if is_lost && reader.released.insert(number) {
                self.sink.record(Event::Released(held.delivery, Release::Rebalance));
            }
        }
        Some(())
    }

    /// A client throws away what comes for a partition that it no longer has.
    fn fetched_records(
        &mut self,
        link: LinkId,
        partition: u32,
        records: &[(u64, Message)],
    ) -> Option<Notice> {
        let reader = self.reader(link);
        let mut members = reader.members.iter().filter(|_| !reader.has_ended);
        let (_, owner) =
            members.find(|(name, it)| name.is_empty() || it.partitions.contains(&partition))?;
        let (consumer, own_link) = (owner.consumer?, reader.link);
        for (offset, message) in records {
            let number = number(partition, *offset);
            let was_released = self.reader(link).released.remove(&number);
            let earlier = self.connection(own_link).unsettled.remove(&number);
            if let Some(earlier) = earlier.filter(|_| !was_released) {
                self.sink.record(Event::Released(earlier.delivery, Release::Refetch));
            }
            if let Some(notice) = self.delivered(own_link, consumer, Some(number), message, true) {
                return Some(notice);
            }
        }
        None
    }

    fn committing(&mut self, link: LinkId, commit: Commit, offsets: Vec<Offset>) -> Option<Notice> {
        let acks_anything = !self.covered(link, &offsets).is_empty();
        self.reader(link).unanswered.insert((link, commit), offsets);
        acks_anything.then(|| {
            self.hold.ack_passed(self.route.visibility);
            Notice::Settled
        })
    }

    /// The messages that a commit of these would ack.
    fn covered(&self, link: LinkId, offsets: &[Offset]) -> Vec<MessageId> {
        let own = self.known_reader(link).and_then(|reader| self.connections.get(&reader.link));
        let offsets = offsets.iter().filter(|it| *it.queue == *self.route.input);
        let held = offsets
            .flat_map(|offset| own.into_iter().flat_map(|it| it.unsettled.range(numbers(offset))));
        held.map(|(_, held)| held.delivery.stamp.message).collect()
    }

    /// The same for a frame's fact, be it a commit of offsets or of a transaction.
    pub(super) fn covered_by(&self, link: LinkId, fact: &Fact) -> Vec<MessageId> {
        let offsets = match fact {
            Fact::Group(GroupFact::Committing { offsets, .. }) => Some(offsets),
            Fact::Commit { transaction, .. } => {
                self.known_reader(link).and_then(|it| it.enlisted.get(transaction))
            }
            _ => None,
        };
        offsets.map_or_else(Vec::new, |offsets| self.covered(link, offsets))
    }

    fn apply(&mut self, link: LinkId, offsets: &[Offset], is_answered: bool) {
        let own_link = self.reader(link).link;
        for offset in offsets {
            if *offset.queue != *self.route.input {
                self.committed_aside(link, offset);
                continue;
            }
            let held = self.connection(own_link).unsettled.range(numbers(offset));
            let held = Vec::from_iter(held.map(|(&number, held)| (number, held.delivery)));
            // The commit is for the last record whose work is done, or may be for all that is known.
            let is_visible = self.route.visibility != Visibility::Elsewhere;
            let named = held
                .iter()
                .rposition(|(_, it)| !is_visible || self.route.index().is_worked(it.stamp.message));
            for (place, (number, delivery)) in held.into_iter().enumerate() {
                let has_moved = self.reader(link).released.remove(&number)
                    && self.route.index().latest(delivery.stamp.message) != Some(delivery);
                if has_moved {
                    self.connection(own_link).unsettled.remove(&number);
                    continue;
                }
                if Some(place) < named {
                    self.sink.record(Event::AckImplied(delivery));
                }
                let is_acked = !self.connection(own_link).unsettled[&number].is_dead_lettered;
                self.settle(own_link, number, Settlement::Ack);
                if is_acked && is_answered {
                    self.receipted(delivery, None);
                }
            }
        }
    }

    /// A connection is ending. With the last of a process that has gone, its reader is forgotten.
    pub(super) fn close_commits(&mut self, link: LinkId) -> Option<()> {
        self.known_reader(link)?;
        let open = self.reader(link).unanswered.extract_if(.., |(own, _), _| *own == link);
        let offsets = Vec::from_iter(open.flat_map(|(_, offsets)| offsets));
        self.apply(link, &offsets, false);
        self.forget_readers(Some(link));
        Some(())
    }

    /// The worker's process has ended, for whatever reason.
    pub fn ended(&mut self) {
        self.is_running = false;
        self.end_readers();
        self.forget_readers(None);
    }

    fn end_readers(&mut self) {
        let current = self.process.filter(|_| self.is_running);
        for (_, reader) in
            self.readers.iter_mut().filter(|(process, it)| **process != current && !it.has_ended)
        {
            reader.has_ended = true;
            let consumers =
                self.connections.get_mut(&reader.link).map(|it| mem::take(&mut it.consumers));
            let end = match consumers.is_some_and(|it| !it.is_empty()) {
                true => LinkEnd::Broken("it ended without leaving its group".to_owned()),
                false => LinkEnd::Closed,
            };
            self.sink.record(Event::Disconnected { link: reader.link, end });
        }
    }

    fn forget_readers(&mut self, closing: Option<LinkId>) {
        let Self { readers, connections, departed, .. } = self;
        readers.retain(|process, reader| {
            let mut own = connections.iter().filter(|(_, it)| it.process == *process);
            let is_kept = !reader.has_ended
                || own.any(|(&link, _)| link != reader.link && Some(link) != closing);
            if !is_kept {
                connections.remove(&reader.link);
                departed.append(&mut reader.names);
            }
            is_kept
        });
    }

    /// How many members the broker may count that are no consumers of the input, or not yet.
    pub fn other_members(&self) -> usize {
        let live = self.readers.values().filter(|it| !it.has_ended);
        live.flat_map(|it| it.members.values()).filter(|it| it.consumer.is_none()).count()
    }

    /// The members of processes that have ended, which the broker would otherwise wait for.
    pub fn take_departed(&mut self) -> Vec<Membership> {
        for reader in self.readers.values_mut().filter(|it| it.has_ended) {
            self.departed.append(&mut reader.names);
        }
        mem::take(&mut self.departed)
    }
}
