//! Which of a driver's consumers have gone, so that the others can claim what they held.
//!
//! A user's worker can tell that only by how long an entry has been idle. A threshold short enough
//! for a quick run would take entries from a worker that is merely slow, and fail it for that.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;

/// A read that a consumer sent before it went can arrive at any later time, so sweeps go on.
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

pub struct Roster {
    /// Begins the name of each consumer, and no other driver's.
    prefix: String,
    joined: u64,
    groups: HashMap<Arc<str>, Members>,
}

/// The consumers of one queue.
#[derive(Default)]
struct Members {
    /// Each with the time at which it counts as gone, unless it is heard of again.
    present: HashMap<Arc<str>, Instant>,
    has_lost_one: bool,
    /// Only one claims at a time, or the second could take an entry from the first.
    sweeper: Option<Arc<str>>,
    next_sweep: Option<Instant>,
}

impl Roster {
    pub fn new() -> Self {
        let prefix = format!("ackcheck-{:08x}-", fastrand::u32(..));
        Self { prefix, joined: 0, groups: HashMap::new() }
    }

    /// Gives a name that has not been used.
    pub fn join(&mut self, queue: &Arc<str>, until: Instant) -> Arc<str> {
        self.joined += 1;
        let name: Arc<str> = format!("{}{}", self.prefix, self.joined).into();
        let members = self.groups.entry(queue.clone()).or_default();
        members.present.insert(name.clone(), until);
        members.next_sweep = None;
        name
    }

    pub fn renew(&mut self, queue: &str, name: &str, until: Instant) {
        let known = self.groups.get_mut(queue).and_then(|it| it.present.get_mut(name));
        known.into_iter().for_each(|known| *known = until);
    }

    pub fn leave(&mut self, queue: &str, name: &str) {
        if let Some(members) = self.groups.get_mut(queue) {
            members.present.remove(name);
            (members.has_lost_one, members.next_sweep) = (true, None);
        }
    }

    /// `None` for a consumer that is not this driver's.
    pub fn is_present(&self, queue: &str, name: &str) -> Option<bool> {
        let until = self.groups.get(queue).and_then(|it| it.present.get(name));
        name.starts_with(&self.prefix).then(|| until.is_some_and(|it| Instant::now() < *it))
    }

    /// Whether this consumer is to look for entries to claim now. If so, it must end its sweep.
    pub fn begin_sweep(&mut self, queue: &str, name: &Arc<str>, now: Instant) -> bool {
        let Some(members) = self.groups.get_mut(queue) else { return false };
        let sweeper = members.sweeper.as_ref().and_then(|it| members.present.get(it));
        if members.next_sweep > Some(now) || sweeper > Some(&now) {
            return false;
        }
        members.next_sweep = Some(now + SWEEP_INTERVAL);
        let is_due = members.has_lost_one || members.present.values().any(|until| *until <= now);
        members.sweeper = is_due.then(|| name.clone());
        is_due
    }

    /// After one that found something, the next need not wait.
    pub fn end_sweep(&mut self, queue: &str, name: &str, has_found: bool) {
        if let Some(members) = self.groups.get_mut(queue) {
            members.sweeper.take_if(|it| **it == *name);
            members.next_sweep.take_if(|_| has_found);
        }
    }
}
