//! Encodes and compresses on a thread of its own, so that the disk never delays a worker.

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    thread::{self, JoinHandle},
};

use super::usual;
use crate::model::{event::Record, run::RunInfo};

const BATCH_RECORDS: usize = 4096;
/// Past this many waiting batches the run slows down rather than grow.
const WAITING_BATCHES: usize = 32;
const ZSTD_LEVEL: i32 = 1;

pub struct Writer {
    batch: Vec<Record>,
    batches: SyncSender<Vec<Record>>,
    thread: JoinHandle<io::Result<()>>,
}

impl Writer {
    pub fn create(path: &Path, info: &RunInfo) -> io::Result<Self> {
        let mut encoder = zstd::Encoder::new(File::create(path)?, ZSTD_LEVEL)?;
        // Without it, damage that still parses would be judged as if it were the truth.
        encoder.include_checksum(true)?;
        serde_json::to_writer(&mut encoder, info)?;
        encoder.write_all(b"\n")?;
        encoder.flush()?;
        let (batches, waiting) = sync_channel(WAITING_BATCHES);
        let thread = thread::Builder::new().spawn(move || write_batches(encoder, &waiting))?;
        Ok(Self { batch: Vec::with_capacity(BATCH_RECORDS), batches, thread })
    }

    pub fn push(&mut self, record: Record) {
        self.batch.push(record);
        if self.batch.len() == BATCH_RECORDS {
            self.flush();
        }
    }

    /// Sends what is pending to the disk, so that a killed run leaves a readable beginning.
    pub fn flush(&mut self) {
        if !self.batch.is_empty() {
            // A copy goes, since a write to memory that the other thread has read stalls each event.
            let mut copy = Vec::new();
            copy.append(&mut self.batch);
            // If the thread has failed, `finish` says why.
            let _ = self.batches.send(copy);
        }
    }

    pub fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.flush();
        drop(self.batches);
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("the writer panicked")))
    }
}

fn write_batches(
    mut encoder: zstd::Encoder<'static, File>,
    batches: &Receiver<Vec<Record>>,
) -> io::Result<()> {
    let mut lines = Vec::new();
    for batch in batches {
        lines.clear();
        for record in &batch {
            if usual::write(record, &mut lines).is_none() {
                serde_json::to_writer(&mut lines, record)?;
                lines.push(b'\n');
            }
        }
        encoder.write_all(&lines)?;
        encoder.flush()?;
    }
    encoder.finish().map(drop)
}
