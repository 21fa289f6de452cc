//! Streams a history back, one record at a time.

use std::{
    io::{self, BufRead, BufReader, Read},
    sync::mpsc::sync_channel,
    thread,
};

use serde::{Deserialize, de::DeserializeOwned};

use super::{format_1, usual};
use crate::model::{
    event::Record,
    identity::MessageId,
    run::{FORMAT, RunInfo},
};

/// A longer line is damage, and must not exhaust memory.
const MAX_LINE_BYTES: u64 = 16 << 20;
/// The same for a frame that asks for a window above 8 MiB.
const MAX_WINDOW_LOG: u32 = 23;
const BATCH_RECORDS: usize = 4096;
const WAITING_BATCHES: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error("the history is cut short or damaged at line {line}: {reason}")]
    Damaged { line: u64, reason: String },
    #[error(
        "the history has format {0}, and this ackcheck reads up to format {FORMAT}; upgrade it"
    )]
    UnknownFormat(u32),
}

/// A saved history of any released format, read as the current one.
pub struct Reader<R: Read> {
    lines: BufReader<zstd::Decoder<'static, BufReader<R>>>,
    line: Vec<u8>,
    line_number: u64,
    format: u32,
}

impl<R: Read> Reader<R> {
    pub fn open(source: R) -> Result<(RunInfo, Self), HistoryError> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let damaged = |reason: String| HistoryError::Damaged { line: 1, reason };
        let mut decoder = zstd::Decoder::new(source).map_err(|why| damaged(why.to_string()))?;
        decoder.window_log_max(MAX_WINDOW_LOG).map_err(|why| damaged(why.to_string()))?;
        let lines = BufReader::with_capacity(1 << 17, decoder);
        let mut reader = Self { lines, line: Vec::new(), line_number: 0, format: FORMAT };
        match reader.next_line()?.then(|| reader.parse()).transpose()? {
            Some(Version { format: format @ 1..=FORMAT }) => {
                Ok((reader.parse()?, Self { format, ..reader }))
            }
            Some(Version { format }) => Err(HistoryError::UnknownFormat(format)),
            None => Err(damaged("it is empty".to_owned())),
        }
    }

    /// `None` once the whole file has been read and its checksum verified.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<Record>, HistoryError> {
        if let Some((record, length)) = usual::read(self.lines.buffer()) {
            self.lines.consume(length);
            self.line_number += 1;
            return Ok(Some(record));
        }
        self.next_line()?.then(|| self.record()).transpose()
    }

    /// Gives every record to `take`, while another thread reads those that follow.
    pub fn read_ahead(mut self, mut take: impl FnMut(&Record)) -> Result<(), HistoryError>
    where
        R: Send,
    {
        let (sender, batches) = sync_channel(WAITING_BATCHES);
        let read = move || loop {
            let mut batch = Vec::with_capacity(BATCH_RECORDS);
            let end = loop {
                match self.next_record() {
                    Ok(Some(record)) => batch.push(record),
                    end => break Some(end.map(drop)),
                }
                if batch.len() == BATCH_RECORDS {
                    break None;
                }
            };
            if sender.send(batch).is_err() || end.is_some() {
                return end.unwrap_or(Ok(()));
            }
        };
        thread::scope(|scope| {
            let reading = scope.spawn(read);
            batches.into_iter().for_each(|batch| batch.iter().for_each(&mut take));
            reading.join().expect("reading does not panic")
        })
    }

    /// As [`Self::next_record`], but it skips the events of other messages.
    pub fn next_about(&mut self, messages: &[MessageId]) -> Result<Option<Record>, HistoryError> {
        while let Some(record) = self.next_record()? {
            if record.1.message().is_none_or(|message| messages.contains(&message)) {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    fn record(&self) -> Result<Record, HistoryError> {
        if self.format == FORMAT {
            return self.parse();
        }
        let mut record = self.parse()?;
        format_1::upgrade(&mut record);
        serde_json::from_value(record).map_err(|why| self.damaged(&why.into()))
    }

    fn next_line(&mut self) -> Result<bool, HistoryError> {
        self.line.clear();
        self.line_number += 1;
        let read = (&mut self.lines).take(MAX_LINE_BYTES).read_until(b'\n', &mut self.line);
        read.map(|bytes| bytes > 0).map_err(|why| self.damaged(&why))
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T, HistoryError> {
        serde_json::from_slice(&self.line).map_err(|why| self.damaged(&why.into()))
    }

    fn damaged(&self, reason: &io::Error) -> HistoryError {
        HistoryError::Damaged { line: self.line_number, reason: reason.to_string() }
    }
}
