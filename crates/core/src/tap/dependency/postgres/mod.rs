//! PostgreSQL's turns. A turn is a simple query, or all that is executed up to the next Sync.
//! Logging in, preparing and describing are no turns, since a client does them only now and then.

mod label;

use std::collections::HashMap;

use bytes::{Buf, BytesMut};

use self::label::Statement;
use super::conversation::{Piece, Refusal};

const SSL_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;
const CANCEL_REQUEST: u32 = 80_877_102;
const MAX_STARTUP_BYTES: usize = 10_000;
/// A message's type and length.
const HEADER_BYTES: usize = 5;
/// A longer batch is judged by its beginning, and the rest of it streams through.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// Beyond this many prepared statements or portals, a new one goes without a label.
const MAX_NAMES: usize = 10_000;
/// Fails with SQLSTATE 22P02 as soon as it is parsed.
const POISON: &[u8] = b"SELECT 'refused by ackcheck'::int\0";

/// Whether these first bytes of a client's are PostgreSQL's.
pub fn is_greeting(bytes: &[u8]) -> bool {
    let Some((length, code)) = untyped_header(bytes) else { return false };
    match code {
        SSL_REQUEST | GSS_REQUEST => length == 8,
        CANCEL_REQUEST => length <= MAX_STARTUP_BYTES,
        // The version alone could also begin one of Kafka's requests.
        _ => {
            code >> 16 == 3
                && length <= MAX_STARTUP_BYTES
                && bytes.windows(5).any(|it| it == b"user\0")
        }
    }
}

fn untyped_header(mut bytes: &[u8]) -> Option<(usize, u32)> {
    Some((bytes.try_get_u32().ok()? as usize, bytes.try_get_u32().ok()?))
}

/// A message's type, and its length with its header.
fn header(mut bytes: &[u8]) -> Option<(u8, usize)> {
    Some((bytes.try_get_u8().ok()?, (bytes.try_get_u32().ok()? as usize + 1).max(HEADER_BYTES)))
}

fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

/// The state of one connection that is not encrypted.
#[derive(Default)]
pub struct Session {
    has_started: bool,
    /// The server's next byte says whether it agrees to encryption.
    is_negotiating: bool,
    statements: HashMap<Vec<u8>, Statement>,
    portals: HashMap<Vec<u8>, Statement>,
    /// A turn has begun, and its Sync has not come.
    is_in_turn: bool,
    /// What is still to come of a message whose beginning has been forwarded.
    request_rest_bytes: usize,
    answer_header: Vec<u8>,
    answer_rest_bytes: usize,
    /// An answer has begun, and its ReadyForQuery has not come.
    is_answering: bool,
}

impl Session {
    pub fn next_piece(&mut self, unsent: &mut BytesMut) -> Option<Piece> {
        if !self.has_started {
            let (length, code) = untyped_header(unsent)?;
            self.is_negotiating = matches!(code, SSL_REQUEST | GSS_REQUEST);
            self.has_started = !self.is_negotiating;
            self.request_rest_bytes = length.max(8);
        }
        let is_rest = self.request_rest_bytes > 0;
        let length = if is_rest { self.request_rest_bytes } else { batch_length(unsent)? };
        let bytes = unsent.split_to(length.min(unsent.len()));
        self.request_rest_bytes = length - bytes.len();
        Some(if is_rest { Piece::plain(bytes) } else { self.read_batch(bytes) })
    }

    fn read_batch(&mut self, batch: BytesMut) -> Piece {
        let (mut start, was_in_turn) = (0, self.is_in_turn);
        let mut chosen: Option<(Statement, Option<Refusal>)> = None;
        while let Some((kind, length)) = batch.get(start..).and_then(header) {
            let end = start + length;
            let statement =
                self.read_message(kind, &batch[start + HEADER_BYTES..end.min(batch.len())]);
            if let Some(statement) = statement.filter(|it| !it.is_housekeeping) {
                self.is_in_turn = true;
                // Some drivers send BEGIN in one batch with the statement that matters.
                if chosen.as_ref().is_none_or(|(it, _)| it.is_control && !statement.is_control) {
                    let refusal = match kind {
                        _ if statement.is_control => None,
                        // After an error, the server skips all that comes before the next Sync.
                        b'E' => {
                            Some((start..start, b'P', [b"ackcheck\0", POISON, b"\0\0"].concat()))
                        }
                        b'Q' if end <= batch.len() => Some((start..end, b'Q', POISON.to_vec())),
                        _ => None,
                    };
                    let refusal = refusal.map(|(replace, kind, body)| Refusal {
                        replace,
                        with: message(kind, &body),
                    });
                    chosen = Some((statement, refusal));
                }
            }
            self.is_in_turn &= !matches!(kind, b'S' | b'Q' | b'F');
            start = end;
        }
        match chosen.filter(|_| !was_in_turn) {
            Some((it, refusal)) => Piece { label: Some(it.label), refusal, bytes: batch.freeze() },
            None => Piece::plain(batch),
        }
    }

    /// The statement that a message of the client's runs.
    fn read_message(&mut self, kind: u8, body: &[u8]) -> Option<Statement> {
        let mut texts = body.split(|byte| *byte == 0);
        let (first, second) = (texts.next()?, texts.next().unwrap_or_default());
        let remember = |names: &mut HashMap<_, _>, statement| {
            if names.len() < MAX_NAMES || names.contains_key(first) {
                names.insert(first.to_vec(), statement);
            }
        };
        match (kind, first) {
            (b'Q', sql) => return Some(Statement::of(sql)),
            (b'E', portal) => return Some(self.portals.get(portal).cloned().unwrap_or_default()),
            (b'F', _) => return Some(Statement::default()),
            (b'P', _) => remember(&mut self.statements, Statement::of(second)),
            (b'B', _) => {
                remember(
                    &mut self.portals,
                    self.statements.get(second).cloned().unwrap_or_default(),
                );
            }
            (b'C', [b'S', name @ ..]) => drop(self.statements.remove(name)),
            (b'C', [b'P', name @ ..]) => drop(self.portals.remove(name)),
            _ => {}
        }
        None
    }

    /// How many answers begin in these bytes of the server's. `None` once it agrees to encryption.
    pub fn answers_in(&mut self, mut chunk: &[u8]) -> Option<usize> {
        if std::mem::take(&mut self.is_negotiating) {
            chunk = chunk.strip_prefix(b"N")?;
        }
        let mut answers = 0;
        loop {
            let skipped = self.answer_rest_bytes.min(chunk.len());
            self.answer_rest_bytes -= skipped;
            chunk.advance(skipped);
            let wanted = (HEADER_BYTES - self.answer_header.len()).min(chunk.len());
            self.answer_header.extend_from_slice(&chunk[..wanted]);
            chunk.advance(wanted);
            let Some((kind, length)) = header(&self.answer_header) else { return Some(answers) };
            self.answer_header.clear();
            self.answer_rest_bytes = length - HEADER_BYTES;
            match kind {
                b'Z' => self.is_answering = false,
                // What only running a statement gives: rows, its end, an error, or a copy. A notice
                // can come before the effect, and the rest may answer a batch that is no turn.
                b'D' | b'C' | b's' | b'E' | b'G' | b'H' | b'W' | b'V' => {
                    answers += usize::from(!std::mem::replace(&mut self.is_answering, true));
                }
                _ => {}
            }
        }
    }
}

/// Up to the first message to which the client may expect an answer. It can exceed what has come.
fn batch_length(unsent: &[u8]) -> Option<usize> {
    let mut end = 0;
    loop {
        let (kind, length) = header(unsent.get(end..)?)?;
        end += length;
        let is_last = !matches!(kind, b'P' | b'B' | b'D' | b'E' | b'C');
        if is_last || end >= MAX_BATCH_BYTES {
            return (unsent.len() >= end.min(MAX_BATCH_BYTES)).then_some(end);
        }
    }
}
