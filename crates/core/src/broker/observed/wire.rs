//! Reading fields off the front of a frame, and making frames that begin with their length.

use std::io::Read;

use bytes::{Buf, Bytes, BytesMut, TryGetError};
use flate2::read::ZlibDecoder;

use crate::broker::decoder::MAX_FRAME_BYTES;

/// The most of a broker's complaint that is quoted.
const QUOTED_CHARS: usize = 400;
/// Maps and lists may hold each other to this depth.
pub const MOST_NESTING: u32 = 32;

/// Why a frame cannot be followed.
#[derive(Debug)]
pub enum Unreadable {
    Malformed,
    TooLarge,
    /// It uses this feature, under which the ledger would go wrong.
    Unsupported(&'static str),
}

pub type Parsed<T> = Result<T, Unreadable>;

impl From<TryGetError> for Unreadable {
    fn from(_: TryGetError) -> Self {
        Self::Malformed
    }
}

impl Unreadable {
    pub fn describe(self, protocol: &str) -> String {
        match self {
            Self::Malformed => format!("it is malformed {protocol}"),
            Self::TooLarge => format!("a message is over {} MiB", MAX_FRAME_BYTES >> 20),
            Self::Unsupported(what) => format!("over {protocol}, the tap does not follow {what}"),
        }
    }
}

/// The fields that these protocols have in common. Numbers are big-endian.
pub trait Fields {
    fn cut(&mut self, length: usize) -> Parsed<Bytes>;
    fn flag(&mut self) -> Parsed<bool>;
    /// Bytes that follow their length, of two bytes.
    fn short_bytes(&mut self) -> Parsed<Bytes>;
    /// Bytes that follow their length, of four bytes.
    fn long_bytes(&mut self) -> Parsed<Bytes>;
    /// A flag, and if that is set the field.
    fn nullable<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<Option<T>>;
    /// The bytes that `read` goes over.
    fn span<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<Bytes>;
}

impl Fields for Bytes {
    fn cut(&mut self, length: usize) -> Parsed<Bytes> {
        (length <= self.len()).then(|| self.split_to(length)).ok_or(Unreadable::Malformed)
    }

    fn flag(&mut self) -> Parsed<bool> {
        Ok(self.try_get_u8()? != 0)
    }

    fn short_bytes(&mut self) -> Parsed<Bytes> {
        let length = self.try_get_u16()?;
        self.cut(length.into())
    }

    fn long_bytes(&mut self) -> Parsed<Bytes> {
        let length = self.try_get_u32()?;
        self.cut(length as usize)
    }

    fn nullable<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<Option<T>> {
        if self.flag()? { read(self).map(Some) } else { Ok(None) }
    }

    fn span<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<Bytes> {
        let start = self.clone();
        read(self)?;
        Ok(start.slice(..start.len() - self.len()))
    }
}

/// Cuts off a frame whose first four bytes give its length, less `uncounted`.
pub fn next_frame(bytes: &mut BytesMut, uncounted: usize) -> Parsed<Option<Bytes>> {
    let Some(length) = bytes.first_chunk().map(|it| u32::from_be_bytes(*it) as usize) else {
        return Ok(None);
    };
    match length.saturating_add(uncounted) {
        ..=4 => Err(Unreadable::Malformed),
        whole if whole > MAX_FRAME_BYTES => Err(Unreadable::TooLarge),
        whole => Ok((bytes.len() >= whole).then(|| bytes.split_to(whole).freeze())),
    }
}

/// The pieces, after their length in four bytes.
pub fn with_length(pieces: &[&[u8]]) -> Bytes {
    let length: usize = pieces.iter().map(|piece| piece.len()).sum();
    [&[&(length as u32).to_be_bytes()[..]], pieces].concat().concat().into()
}

/// A frame made by [`with_length`], with one field replaced. `after` is all that followed it.
pub fn replaced(frame: &[u8], old: &[u8], after: &[u8], new: &[u8]) -> Bytes {
    with_length(&[&frame[4..frame.len() - after.len() - old.len()], new, after])
}

pub fn inflated(zlib: &[u8]) -> Parsed<Bytes> {
    let mut plain = Vec::new();
    let read = ZlibDecoder::new(zlib).take(MAX_FRAME_BYTES as u64 + 1).read_to_end(&mut plain);
    match read.map_err(|_| Unreadable::Malformed)? {
        size if size > MAX_FRAME_BYTES => Err(Unreadable::TooLarge),
        _ => Ok(plain.into()),
    }
}

/// Java's own form of UTF-8 encodes each half of a surrogate pair by itself, and NUL in two bytes.
pub fn java_text(bytes: &[u8]) -> String {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.to_owned();
    }
    let units = bytes.chunk_by(|_, next| next & 0xc0 == 0x80).map(|sequence| {
        let first = u16::from(sequence[0] & (0xff_u16 >> sequence[0].leading_ones()) as u8);
        sequence[1..].iter().fold(first, |unit, byte| unit << 6 | u16::from(byte & 0x3f))
    });
    String::from_utf16_lossy(&Vec::from_iter(units))
}

/// A broker's complaint, without the stack trace or the dump of a message that may follow it.
pub fn quoted(words: &str) -> String {
    let line = words.lines().next().unwrap_or_default();
    line.split("Message[").take(1).flat_map(str::chars).take(QUOTED_CHARS).collect()
}
