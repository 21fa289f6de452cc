//! Which of a topic's stored entries a subscription has still to acknowledge.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use serde::Deserialize;

/// A ledger, and an entry in it. The entry -1 stands before the ledger's first.
pub type Place = (i64, i64);

/// A topic's `internalStats`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    last_confirmed_entry: String,
    cursors: HashMap<String, Cursor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cursor {
    mark_delete_position: String,
    read_position: String,
    /// Such as `[(3:4..3:7],(3:9..3:10]]`.
    individually_deleted_messages: String,
}

pub struct Backlog {
    /// Everything up to here is acknowledged.
    pub acked_through: Place,
    /// Entries before this have been read for a consumer.
    pub unread_from: Place,
    pub last: Place,
    /// Ascending bounds in pairs: what is above the first, up to the second, is acknowledged.
    holes: Vec<Place>,
}

impl Storage {
    pub fn backlog(&self, subscription: &str) -> Option<Backlog> {
        let named = |name: &str| percent_decode_str(name).decode_utf8_lossy() == subscription;
        let (_, cursor) = self.cursors.iter().find(|(name, _)| named(name))?;
        Some(Backlog {
            acked_through: places(&cursor.mark_delete_position).next()?,
            unread_from: places(&cursor.read_position).next()?,
            last: places(&self.last_confirmed_entry).next()?,
            holes: places(&cursor.individually_deleted_messages).collect(),
        })
    }
}

impl Backlog {
    pub fn holds(&self, place: Place) -> bool {
        let bounds_below = self.holes.partition_point(|&bound| bound < place);
        self.acked_through < place && place <= self.last && bounds_below % 2 == 0
    }
}

fn places(text: &str) -> impl Iterator<Item = Place> {
    text.split(['[', ']', '(', ')', ',', '.']).filter_map(|word| {
        let (ledger, entry) = word.trim().split_once(':')?;
        Some((ledger.parse().ok()?, entry.parse().ok()?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_acknowledged_out_of_turn_are_not_in_the_backlog() {
        let json = r#"{"lastConfirmedEntry": "4:2", "cursors": {"a%3Ab": {
            "markDeletePosition": "3:0", "readPosition": "4:2",
            "individuallyDeletedMessages": "[(3:1..3:3],(4:-1..4:0]]"}}}"#;
        let storage: Storage = serde_json::from_str(json).unwrap();
        assert!(storage.backlog("other").is_none());
        let backlog = storage.backlog("a:b").unwrap();
        let all = (3..5).flat_map(|ledger| (0..5).map(move |entry| (ledger, entry)));
        let held: Vec<_> = all.filter(|&place| backlog.holds(place)).collect();
        assert_eq!(held, [(3, 1), (3, 4), (4, 1), (4, 2)]);
    }
}
