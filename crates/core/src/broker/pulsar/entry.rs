//! The messages in an entry. Official clients put a batch of them into one.

use bytes::{Buf, Bytes};

use super::{
    compression::Codec,
    frame,
    proto::{KeyValue, MemberMetadata, MessageId, Metadata},
};

pub const CHECKSUM_MAGIC: [u8; 2] = [0x0e, 0x01];
const BROKER_METADATA_MAGIC: [u8; 2] = [0x0e, 0x02];

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub properties: Vec<KeyValue>,
    pub key: Option<String>,
    pub body: Bytes,
}

impl Member {
    pub fn take_headers(&mut self) -> Vec<(String, String)> {
        std::mem::take(&mut self.properties).into_iter().map(|it| (it.key, it.value)).collect()
    }
}

/// Splits an entry into its metadata and what follows it.
pub fn open(mut entry: Bytes) -> Result<(Metadata, Bytes), String> {
    if entry.starts_with(&BROKER_METADATA_MAGIC) {
        entry.advance(2);
        frame::sized::<()>(&mut entry)?;
    }
    if entry.starts_with(&CHECKSUM_MAGIC) {
        frame::split(&mut entry, 6)?;
    }
    Ok((frame::sized(&mut entry)?, entry))
}

/// What follows the metadata, as its producer wrote it before compressing it.
pub fn plain(metadata: &Metadata, payload: Bytes) -> Result<Bytes, String> {
    let unreadable =
        [("encryption", !metadata.encryption_keys.is_empty()), ("chunking", metadata.chunks() > 1)];
    if let Some((feature, _)) = unreadable.iter().find(|(_, used)| *used) {
        return Err(format!("a message cannot be read: turn {feature} off in its producer"));
    }
    match Codec::of(metadata.compression())? {
        Some(codec) => Ok(codec.inflate(&payload, metadata.plain_bytes() as usize)?.into()),
        None => Ok(payload),
    }
}

pub fn members(entry: Bytes) -> Result<Vec<Member>, String> {
    let (metadata, payload) = open(entry)?;
    let mut rest = plain(&metadata, payload)?;
    let Some(size) = metadata.batch_size else {
        return Ok(vec![Member { properties: metadata.properties, key: metadata.key, body: rest }]);
    };
    let member = |_| {
        let MemberMetadata { properties, key, body_bytes } = frame::sized(&mut rest)?;
        Ok(Member { properties, key, body: frame::split(&mut rest, body_bytes as usize)? })
    };
    (0..size).map(member).collect()
}

/// Names one message, on any connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Position {
    pub ledger: u64,
    pub entry: u64,
    pub index: u32,
    /// How many messages the entry holds.
    pub of: u32,
    /// Says where to send an ack. No two partitions share a ledger.
    pub partition: usize,
}

impl Position {
    pub fn whole_entry(self) -> MessageId {
        MessageId { ledger: self.ledger, entry: self.entry, ..MessageId::default() }
    }

    /// For an ack that leaves the rest of the batch alone.
    pub fn member_only(self) -> MessageId {
        let mut unacked_bits = vec![0; self.of.div_ceil(64) as usize];
        for other in (0..self.of).filter(|&other| other != self.index) {
            unacked_bits[other as usize / 64] |= 1 << (other % 64);
        }
        MessageId { unacked_bits, batch_size: Some(self.of as i32), ..self.whole_entry() }
    }

    pub fn to_bytes(self) -> Bytes {
        let place = u64::from(self.index) << 32 | u64::from(self.of);
        let words = [self.ledger, self.entry, place, self.partition as u64];
        Bytes::copy_from_slice(words.map(u64::to_be_bytes).as_flattened())
    }

    pub fn from_bytes(mut bytes: &[u8]) -> Option<Self> {
        (bytes.len() == 32).then(|| Self {
            ledger: bytes.get_u64(),
            entry: bytes.get_u64(),
            index: bytes.get_u32(),
            of: bytes.get_u32(),
            partition: bytes.get_u64() as usize,
        })
    }
}

pub fn bit_is_set(bits: &[i64], index: u32) -> bool {
    bits.get(index as usize / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
}

/// The members of a delivered entry that are not acknowledged yet.
pub fn unacked(
    id: &MessageId,
    unacked_bits: &[i64],
    entry: Bytes,
) -> Result<Vec<(Position, Member)>, String> {
    let members = members(entry)?;
    let of = members.len() as u32;
    let wanted =
        |&(index, _): &(u32, _)| unacked_bits.is_empty() || bit_is_set(unacked_bits, index);
    let (ledger, entry) = (id.ledger, id.entry);
    let placed = |(index, it)| (Position { ledger, entry, index, of, partition: 0 }, it);
    Ok((0..).zip(members).filter(wanted).map(placed).collect())
}

#[cfg(test)]
pub(super) mod tests {
    use bytes::{BufMut, BytesMut};

    use super::*;

    /// As an official client writes it, checksum included.
    pub fn batch(bodies: &[&str]) -> Bytes {
        let mut entry = BytesMut::from(&[0x0e, 0x01, 0, 0, 0, 0][..]);
        let batch_size = Some(bodies.len() as i32);
        frame::put_sized(&mut entry, &Metadata { batch_size, ..Metadata::default() });
        for body in bodies {
            let member = MemberMetadata { body_bytes: body.len() as i32, ..Default::default() };
            frame::put_sized(&mut entry, &member);
            entry.put_slice(body.as_bytes());
        }
        entry.freeze()
    }

    #[test]
    fn acknowledged_members_of_a_batch_are_skipped() {
        let left = unacked(&MessageId::default(), &[0b101], batch(&["a", "b", "c"])).unwrap();
        let left: Vec<_> = left.iter().map(|(at, it)| (at.index, &it.body[..])).collect();
        assert_eq!(left, [(0, &b"a"[..]), (2, b"c")]);
    }

    #[test]
    fn a_batch_cut_short_is_an_error() {
        let entry = batch(&["a", "b"]);
        for cut in 0..entry.len() {
            assert!(members(entry.slice(..cut)).is_err(), "{cut}");
        }
    }

    #[test]
    fn a_chunked_entry_is_refused_with_the_remedy() {
        let mut entry = BytesMut::new();
        frame::put_sized(&mut entry, &Metadata { chunks: Some(2), ..Metadata::default() });
        assert!(members(entry.freeze()).unwrap_err().contains("turn chunking off"));
    }

    #[test]
    fn an_ack_of_one_member_clears_only_its_bit() {
        let position = Position { ledger: 1, entry: 2, index: 64, of: 66, partition: 3 };
        assert_eq!(position.member_only().unacked_bits, [-1, 0b10]);
        assert_eq!(Position::from_bytes(&position.to_bytes()), Some(position));
    }
}
