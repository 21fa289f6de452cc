//! The headers that carry a message's identity and checksum.

use std::{borrow::Cow, fmt::Write};

use super::{forward::ForwardId, identity::MessageId};

/// Holds `MESSAGE.COPY.CHECKSUM`, or for a forward `MESSAGE.fNUMBER.CHECKSUM`.
pub const STAMP_HEADER: &str = "ackcheck";
/// Holds the run id alone, so that a selector can match it.
pub const RUN_HEADER: &str = "ackcheck_run";
/// Marks the message that tells the audit it has read a queue to the end.
pub const MARKER_HEADER: &str = "ackcheck_marker";

/// One publish of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub message: MessageId,
    /// From 0, in order of publishing.
    pub copy: u32,
}

/// What a message's header says that it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    Copy(Stamp),
    /// Which copy of which message it is depends on where it arrives.
    Forward(MessageId, ForwardId),
}

impl Label {
    pub fn message(self) -> MessageId {
        match self {
            Self::Copy(Stamp { message, .. }) | Self::Forward(message, _) => message,
        }
    }

    /// Covers the identity too, so that a body under another message's headers is corrupt.
    fn checksum(self, body: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.message());
        hasher.update(body);
        hasher.finalize()
    }

    pub fn headers(self, run: &str, body: &[u8]) -> Vec<(Cow<'static, str>, String)> {
        let (kind, number) = match self {
            Self::Copy(stamp) => (".", stamp.copy),
            Self::Forward(_, number) => (".f", number),
        };
        let mut label = String::with_capacity(32);
        let [mut first, mut second] = [itoa::Buffer::new(); 2];
        label.extend([first.format(self.message()), kind, second.format(number)]);
        let _ = write!(label, ".{:x}", self.checksum(body));
        vec![(STAMP_HEADER.into(), label), (RUN_HEADER.into(), run.to_owned())]
    }

    /// The label in a header, and whether the body is the one that was published under it.
    pub fn read(header: &str, body: &[u8]) -> Option<(Self, bool)> {
        let mut parts = header.splitn(3, '.');
        let (message, which) = (parts.next()?.parse().ok()?, parts.next()?);
        let label = match which.strip_prefix('f') {
            Some(number) => Self::Forward(message, number.parse().ok()?),
            None => Self::Copy(Stamp { message, copy: which.parse().ok()? }),
        };
        let intact = u32::from_str_radix(parts.next()?, 16) == Ok(label.checksum(body));
        Some((label, intact))
    }
}

impl Stamp {
    pub fn headers(self, run: &str, body: &[u8]) -> Vec<(Cow<'static, str>, String)> {
        Label::Copy(self).headers(run, body)
    }

    /// As [`Label::read`], for a header that names a copy.
    pub fn read(header: &str, body: &[u8]) -> Option<(Self, bool)> {
        match Label::read(header, body)? {
            (Label::Copy(stamp), intact) => Some((stamp, intact)),
            (Label::Forward(..), _) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_altered_body_or_identity_is_not_intact() {
        let stamp = Stamp { message: 17, copy: 2 };
        let header = &stamp.headers("run", b"body")[0].1;
        assert_eq!(Stamp::read(header, b"body"), Some((stamp, true)));
        assert_eq!(Stamp::read(header, b"bodx"), Some((stamp, false)));
        assert!(!Stamp::read(&header.replacen("17", "18", 1), b"body").unwrap().1);
        assert_eq!(Stamp::read("17", b"body"), None);
    }
}
