//! A shard: one of several independent runs that share out a scenario's messages.

use std::{fmt, ops::Range};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const MAX_SHARDS: u32 = 500;

/// Which of a run's shards this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Shard {
    /// From 0. Users see [`Shard::number`].
    pub index: u32,
    pub of: u32,
}

impl Shard {
    /// A run that is not divided.
    pub const WHOLE: Self = Self { index: 0, of: 1 };

    pub fn all(of: u32) -> impl Iterator<Item = Self> {
        (0..of).map(move |index| Self { index, of })
    }

    pub fn number(self) -> u64 {
        u64::from(self.index) + 1
    }

    /// Its part of so many things. The first shards take one of the remainder each.
    pub fn part(self, total: u32) -> Range<u32> {
        let start = |index: u32| index * (total / self.of) + index.min(total % self.of);
        start(self.index)..start(self.index + 1)
    }

    /// It scopes the shard's queues and messages. No shard's id begins with another's.
    pub fn run_id(self, run: &str) -> String {
        format!("{run}-{:03}", self.number())
    }

    /// Its folder, inside the run's.
    pub fn folder(self) -> String {
        format!("shard-{}", self.number())
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "shard {}", self.number())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_cover_the_whole_once_and_differ_by_at_most_one() {
        for (of, total) in [(1, 7), (4, 4), (4, 1003), (7, 100), (MAX_SHARDS, u32::MAX)] {
            let mut next = 0;
            for part in Shard::all(of).map(|shard| shard.part(total)) {
                assert_eq!(part.start, next);
                assert!(part.len() as u32 - total / of <= 1);
                next = part.end;
            }
            assert_eq!(next, total);
        }
    }
}
