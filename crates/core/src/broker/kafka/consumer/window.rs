//! A member's records, from their fetch to their commit. It does no I/O.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::atomic::{AtomicU64, Ordering},
};

use tokio::time::Instant;

use crate::{
    broker::{
        AckMode, Incoming, Settlement, Tag,
        kafka::{
            log::Fetched,
            progress::{Commit, Progress, SPAN},
            records::Record,
        },
    },
    numbered::Numbered,
};

/// A partition is fetched again once it has fewer records and bytes waiting than these.
const LOW_WATER: (usize, usize) = (500, 1 << 20);

/// Each window numbers its deliveries in a range of its own, so a tag from another settles nothing.
static TAGS: AtomicU64 = AtomicU64::new(0);
const TAGS_OF_A_WINDOW: u64 = 1 << 36;

/// A record that is being tried.
pub struct Job {
    partition: i32,
    pub record: Record,
    pub attempts: u32,
}

struct Assigned {
    progress: Progress,
    waiting: VecDeque<Record>,
    waiting_bytes: usize,
    /// It has moved since its last commit.
    has_moved: bool,
}

pub struct Window {
    size: usize,
    ack: AckMode,
    partitions: BTreeMap<i32, Assigned>,
    /// The partition that gave the last record.
    turn: i32,
    unsettled: Numbered<Job>,
    last_tag: u64,
    retries: VecDeque<(Instant, Job)>,
}

impl Window {
    pub fn new(size: u32, ack: AckMode) -> Self {
        let (partitions, unsettled, retries) = Default::default();
        let last_tag = TAGS.fetch_add(TAGS_OF_A_WINDOW, Ordering::Relaxed);
        Self { size: size as usize, ack, partitions, turn: -1, unsettled, last_tag, retries }
    }

    pub fn is_empty(&self) -> bool {
        self.unsettled.is_empty()
    }

    pub fn has(&self, partition: i32) -> bool {
        self.partitions.contains_key(&partition)
    }

    pub fn add(&mut self, partition: i32, progress: Progress) {
        let assigned =
            Assigned { progress, waiting: [].into(), waiting_bytes: 0, has_moved: false };
        self.partitions.insert(partition, assigned);
    }

    /// False if a record of another partition is still in the caller's hands.
    pub fn keep_only(&mut self, own: &[i32]) -> bool {
        self.partitions.retain(|partition, _| own.contains(partition));
        self.retries.retain(|(_, job)| own.contains(&job.partition));
        self.unsettled.values().all(|job| own.contains(&job.partition))
    }

    /// The offset to fetch from, if it is time to.
    pub fn wants(&self, partition: i32) -> Option<i64> {
        let Assigned { progress, waiting, waiting_bytes, .. } = self.partitions.get(&partition)?;
        (waiting.len() < LOW_WATER.0 && *waiting_bytes < LOW_WATER.1).then_some(progress.read_to)
    }

    pub fn fill(&mut self, Fetched { partition, from, mut records, next }: Fetched) {
        let own = self.partitions.get_mut(&partition).filter(|it| it.progress.read_to == from);
        let Some(own) = own else { return };
        let before = own.progress.first_unsettled();
        own.progress.read(&mut records, |it| it.offset, next);
        own.has_moved |= own.progress.first_unsettled() != before;
        own.waiting_bytes += records.iter().map(Record::size).sum::<usize>();
        own.waiting.extend(records);
    }

    pub fn next(&mut self, now: Instant) -> Option<Incoming> {
        if self.unsettled.len() >= self.size {
            return None;
        }
        let mut job = match self.next_retry() {
            Some(due) if due <= now => self.retries.pop_front()?.1,
            _ => self.fresh()?,
        };
        job.attempts += 1;
        self.last_tag += 1;
        let (tag, (headers, body)) = (self.last_tag, job.record.contents());
        match self.ack {
            AckMode::Auto => self.finish(&job),
            AckMode::Individual | AckMode::Cumulative => drop(self.unsettled.insert(tag, job)),
        }
        Some(Incoming { tag: Tag::Number(tag), headers, body })
    }

    /// From the partitions in turn. One waits while a commit could not record its next record.
    fn fresh(&mut self) -> Option<Job> {
        let is_ready = |(_, it): &(&i32, &Assigned)| {
            let limit = it.progress.first_unsettled().saturating_add(SPAN);
            it.waiting.front().is_some_and(|record| record.offset < limit)
        };
        let later = self.partitions.range(self.turn.saturating_add(1)..);
        self.turn = *later.chain(&self.partitions).find(is_ready)?.0;
        let own = self.partitions.get_mut(&self.turn)?;
        let record = own.waiting.pop_front()?;
        own.waiting_bytes -= record.size();
        Some(Job { partition: self.turn, record, attempts: 0 })
    }

    /// Takes a delivery out of the window. A cumulative ack finishes the earlier ones.
    pub fn take(&mut self, tag: &Tag, how: Settlement) -> Option<Job> {
        let &Tag::Number(number) = tag else { return None };
        let job = self.unsettled.remove(number)?;
        if (self.ack, how) == (AckMode::Cumulative, Settlement::Ack) {
            while let Some(earlier) = self.unsettled.pop_through(number) {
                self.finish(&earlier);
            }
        }
        Some(job)
    }

    pub fn finish(&mut self, job: &Job) {
        if let Some(own) = self.partitions.get_mut(&job.partition) {
            own.progress.settle(job.record.offset);
            own.has_moved = true;
        }
    }

    pub fn retry(&mut self, job: Job, due: Instant) {
        self.retries.push_back((due, job));
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.retries.front().map(|(due, _)| *due)
    }

    pub fn take_commits(&mut self) -> Vec<(i32, Commit)> {
        let moved = self.partitions.iter_mut().filter_map(|(&partition, it)| {
            mem::take(&mut it.has_moved).then(|| (partition, it.progress.commit()))
        });
        moved.collect()
    }
}
