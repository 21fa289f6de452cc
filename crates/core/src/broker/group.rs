//! What a decoder tells of a client that reads a log's partitions as a member of a group.

use std::time::Duration;

use super::decoder::{Message, Transaction};

/// Unlike other facts, these hold across all the connections of the client's process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GroupFact {
    /// The broker has named a member, and will keep it for `session` after it falls silent.
    Joining { member: String, queues: Vec<String>, session: Duration },
    /// All that the member has from now on, by queue. A queue's name is empty if it is not known.
    Assigned { member: String, partitions: Vec<(String, Vec<u32>)> },
    /// It left, or was given up.
    Left { member: String },
    /// The client has begun to fetch from this log, as a member or on its own.
    Reading { log: String },
    /// Each record with its offset. The client may throw any of them away unseen.
    Fetched { log: String, partition: u32, records: Vec<(u64, Message)> },
    /// The number is unique within the connection. A [`GroupFact::Committed`] is due.
    Committing { commit: u64, offsets: Vec<Offset> },
    /// With the queues and partitions on which it failed.
    Committed { commit: u64, refused: Vec<(String, u32)> },
    /// These will be committed if the transaction is.
    Enlisted { transaction: Transaction, offsets: Vec<Offset> },
}

/// Acks every record of a partition before `next`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offset {
    pub queue: String,
    pub partition: u32,
    pub next: u64,
}

/// The log of a queue that is written `LOG@READER`, or as the log alone.
pub fn log_of(queue: &str) -> &str {
    queue.split_once('@').map_or(queue, |(log, _)| log)
}
