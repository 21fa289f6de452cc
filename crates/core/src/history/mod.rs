//! The versioned event file: zstd-compressed JSON lines.
//!
//! The first line is a [`RunInfo`](crate::model::run::RunInfo); every other line is a
//! [`Record`](crate::model::event::Record).

mod format_1;
mod reader;
#[cfg(test)]
mod tests;
mod usual;
mod writer;

pub use reader::{HistoryError, Reader};
pub use writer::Writer;

pub const FILE_NAME: &str = "history.jsonl.zst";
