//! How far a group has come on one partition, where records are settled in any order.
//!
//! The committed offset is that of the first unsettled record, so a commit never runs ahead of the
//! work. The commit's metadata is a bitmap of the records that are settled beyond it.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};

use crate::numbered::Numbered;

const PREFIX: &str = "ackcheck:";
/// How far the bitmap reaches. A broker takes 4,096 bytes of metadata by default.
pub const SPAN: i64 = 24_000;

/// A group's offset on one partition, and the metadata that goes with it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Commit {
    pub offset: i64,
    pub metadata: String,
}

impl Commit {
    pub fn at(offset: i64) -> Self {
        Self { offset, metadata: String::new() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// Where the next fetch starts.
    pub read_to: i64,
    /// Read, and not settled.
    open: Numbered<()>,
    /// Settled, and not yet read.
    ahead: BTreeSet<i64>,
    /// No record is settled from here on.
    settled_to: i64,
}

impl Progress {
    pub fn resume(Commit { offset, metadata }: &Commit) -> Self {
        let bitmap = metadata.strip_prefix(PREFIX).and_then(|it| STANDARD_NO_PAD.decode(it).ok());
        let bitmap = bitmap.unwrap_or_default();
        let set = (0..bitmap.len() * 8).filter(|bit| bitmap[bit / 8] & 1 << (bit % 8) != 0);
        let ahead = BTreeSet::from_iter(set.filter_map(|bit| offset.checked_add(bit as i64)));
        let settled_to = ahead.last().map_or(*offset, |last| last.saturating_add(1));
        Self { read_to: *offset, open: Numbered::default(), ahead, settled_to }
    }

    /// Takes in a fetch that ends before `next`, and keeps the records that are still unsettled.
    pub fn read<T>(&mut self, records: &mut Vec<T>, offset: impl Fn(&T) -> i64, next: i64) {
        records.retain(|it| {
            !self.ahead.contains(&offset(it)) && self.open.insert(offset(it) as u64, ()).is_none()
        });
        self.ahead = self.ahead.split_off(&next);
        self.read_to = next;
    }

    pub fn settle(&mut self, offset: i64) {
        self.open.remove(offset as u64);
        self.settled_to = self.settled_to.max(offset.saturating_add(1));
    }

    pub fn first_unsettled(&self) -> i64 {
        self.open.lowest().map_or(self.read_to, |offset| offset as i64)
    }

    /// How many offsets before `end` are not known to be settled.
    pub fn lag(&self, end: i64) -> u64 {
        let unread = end.saturating_sub(self.read_to).max(0) as u64;
        (unread + self.open.len() as u64).saturating_sub(self.ahead.range(..end).count() as u64)
    }

    pub fn commit(&self) -> Commit {
        let offset = self.first_unsettled();
        let bits = self.settled_to.saturating_sub(offset).clamp(0, SPAN) as usize;
        if bits == 0 {
            return Commit::at(offset);
        }
        let mut bitmap = vec![0_u8; bits.div_ceil(8)];
        for bit in 0..bits {
            let own = offset + bit as i64;
            let is_settled = match own < self.read_to {
                true => !self.open.contains(own as u64),
                false => self.ahead.contains(&own),
            };
            bitmap[bit / 8] |= u8::from(is_settled) << (bit % 8);
        }
        Commit { offset, metadata: format!("{PREFIX}{}", STANDARD_NO_PAD.encode(bitmap)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(progress: &mut Progress, offsets: &[i64], next: i64) -> Vec<i64> {
        let mut records = offsets.to_vec();
        progress.read(&mut records, |&it| it, next);
        records
    }

    #[test]
    fn a_commit_stops_at_the_first_unsettled_record_and_remembers_those_beyond() {
        let mut first = Progress::resume(&Commit::at(10));
        read(&mut first, &[10, 11, 12, 14, 15], 17);
        [10, 12, 15].into_iter().for_each(|it| first.settle(it));
        assert_eq!(first.commit().offset, 11);

        let mut second = Progress::resume(&first.commit());
        assert_eq!(read(&mut second, &[11, 12], 13), [11]);
        second.settle(11);
        let mut third = Progress::resume(&second.commit());
        assert_eq!(read(&mut third, &[14, 15], 17), [14]);
        assert_eq!(third.lag(17), 1);
        third.settle(14);
        assert_eq!(third.commit(), Commit::at(17));
    }

    #[test]
    fn the_metadata_fits_a_default_broker() {
        let mut progress = Progress::default();
        read(&mut progress, &[0, SPAN * 2], SPAN * 3);
        progress.settle(SPAN * 2);
        assert!(progress.commit().metadata.len() <= 4096);
    }
}
