//! Record batches. The codec's own reader drops repeated headers, and inflates without a limit.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::fetch_response::PartitionData;
use rustc_hash::FxHashSet;

use super::compression::{Codec, MAX_INFLATED_BYTES};

/// Where a batch's fields start. The length counts what follows it, and so does the checksum.
const LENGTH: usize = 8;
const MAGIC: usize = 16;
const CHECKSUM: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_DELTA: usize = 23;
const TIMESTAMP: usize = 27;
const PRODUCER: usize = 43;
const COUNT: usize = 57;
const RECORDS: usize = 61;

const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;
/// What a record or a header costs in memory, besides its bytes.
const ITEM_BYTES: usize = 128;
/// The usual size of a record's lengths and deltas.
const RECORD_OVERHEAD_BYTES: usize = 16;
const MALFORMED: &str = "a batch cannot be read: its records are malformed";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub offset: i64,
    pub timestamp_ms: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

/// Records that were written together.
pub struct Batch {
    head: [u8; RECORDS],
    pub records: Vec<Record>,
}

/// The memory that the batches of one frame may still take.
pub struct Budget(usize);

impl Default for Budget {
    fn default() -> Self {
        Self(8 * MAX_INFLATED_BYTES)
    }
}

impl Budget {
    fn spend(&mut self, bytes: usize) -> Result<(), String> {
        let over = || {
            let limit_mib = Self::default().0 >> 20;
            format!("a frame cannot be read: its batches inflate past the limit of {limit_mib} MiB")
        };
        self.0 = self.0.checked_sub(bytes).ok_or_else(over)?;
        Ok(())
    }
}

impl Record {
    /// Its headers as text, and its value.
    pub fn contents(&self) -> (Vec<(String, String)>, Bytes) {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let headers = self.headers.iter();
        let headers = headers.map(|(name, it)| (text(name), text(it.as_deref().unwrap_or(&[]))));
        (headers.collect(), self.value.clone().unwrap_or_default())
    }

    /// In place of any of the same name.
    pub fn set_header(&mut self, name: &str, value: String) {
        self.headers.retain(|(own, _)| own != name);
        self.headers.push((name.to_owned().into(), Some(value.into())));
    }

    pub fn size(&self) -> usize {
        let size = |it: &Option<Bytes>| it.as_ref().map_or(0, Bytes::len);
        let headers = self.headers.iter().map(|(name, value)| name.len() + size(value));
        size(&self.key) + size(&self.value) + headers.sum::<usize>()
    }
}

impl Batch {
    /// Of a producer that is not idempotent. It numbers the records.
    pub fn new(mut records: Vec<Record>, timestamp_ms: i64) -> Self {
        for (record, offset) in records.iter_mut().zip(0..) {
            (record.offset, record.timestamp_ms) = (offset, timestamp_ms);
        }
        let (mut head, count) = ([0xff; RECORDS], records.len() as i32);
        head[..LENGTH].fill(0);
        head[MAGIC] = 2;
        let mut fields = &mut head[ATTRIBUTES..];
        fields.put_i16(0);
        fields.put_i32(count - 1);
        fields.put_i64(timestamp_ms);
        fields.put_i64(timestamp_ms);
        head[COUNT..].copy_from_slice(&count.to_be_bytes());
        Self { head, records }
    }

    /// Every whole batch. A fetch may end in part of one.
    pub fn read_all(bytes: Option<&Bytes>, budget: &mut Budget) -> Result<Vec<Self>, String> {
        let (mut rest, mut batches) = (bytes.cloned().unwrap_or_default(), Vec::new());
        while let Some(&head) = rest.first_chunk::<RECORDS>() {
            let size = LENGTH + 4 + (&head[LENGTH..]).get_u32() as usize;
            if size > rest.len() {
                break;
            }
            if head[MAGIC] != 2 || size < RECORDS {
                return Err("a batch cannot be read: it is not in the format of Kafka 0.11".into());
            }
            let mut batch = Self { head, records: Vec::new() };
            let mut body = rest.split_to(size).split_off(RECORDS);
            if let Some(codec) = Codec::of(batch.attributes())? {
                body = codec.inflate(&body)?.into();
            }
            budget.spend(body.len())?;
            let mut unread = &body[..];
            for _ in 0..(&head[COUNT..]).get_i32() {
                let record = batch
                    .read_record(&body, &mut unread, budget.0 / ITEM_BYTES)
                    .ok_or(MALFORMED)?;
                budget.spend((record.headers.len() + 1) * ITEM_BYTES)?;
                batch.records.push(record);
            }
            batches.push(batch);
        }
        Ok(batches)
    }

    /// `rest` is what is left of `body`, whose memory the record shares.
    fn read_record(&self, body: &Bytes, rest: &mut &[u8], most_headers: usize) -> Option<Record> {
        let bytes = &mut field(rest)??;
        let shared = |bytes: &mut &[u8]| Some(field(bytes)?.map(|it| body.slice_ref(it)));
        bytes.try_get_u8().ok()?;
        let timestamp_ms = self.number(TIMESTAMP).wrapping_add(varint(bytes)?);
        let offset = self.number(0).checked_add(varint(bytes)?)?;
        let (key, value) = (shared(bytes)?, shared(bytes)?);
        let count = usize::try_from(varint(bytes)?).ok().filter(|&it| it <= most_headers)?;
        let mut headers = Vec::with_capacity(count.min(bytes.len()));
        for _ in 0..count {
            headers.push((shared(bytes)??, shared(bytes)?));
        }
        Some(Record { offset, timestamp_ms, key, value, headers })
    }

    fn number(&self, at: usize) -> i64 {
        (&self.head[at..]).get_i64()
    }

    fn attributes(&self) -> i16 {
        (&self.head[ATTRIBUTES..]).get_i16()
    }

    /// The offset after its last, which compaction may have removed.
    fn end(&self) -> i64 {
        self.number(0).saturating_add(i64::from((&self.head[LAST_DELTA..]).get_i32()) + 1)
    }

    #[cfg(test)]
    pub fn shaped(mut self, first: i64, attributes: i16, producer: i64) -> Self {
        self.head[..LENGTH].copy_from_slice(&first.to_be_bytes());
        self.head[ATTRIBUTES..LAST_DELTA].copy_from_slice(&attributes.to_be_bytes());
        self.head[PRODUCER..PRODUCER + 8].copy_from_slice(&producer.to_be_bytes());
        self.records.iter_mut().for_each(|record| record.offset += first);
        self
    }

    /// Compressed as it was.
    pub fn write(&self, out: &mut BytesMut) -> Option<()> {
        let size: usize = self.records.iter().map(|it| it.size() + RECORD_OVERHEAD_BYTES).sum();
        let (start, mut one) = (out.len(), Vec::new());
        out.reserve(RECORDS + size);
        out.extend_from_slice(&self.head);
        for record in &self.records {
            one.clear();
            one.push(0);
            put_varint(&mut one, record.timestamp_ms.wrapping_sub(self.number(TIMESTAMP)));
            put_varint(&mut one, record.offset.wrapping_sub(self.number(0)));
            put_field(&mut one, record.key.as_deref());
            put_field(&mut one, record.value.as_deref());
            put_varint(&mut one, record.headers.len() as i64);
            for (name, value) in &record.headers {
                put_field(&mut one, Some(name));
                put_field(&mut one, value.as_deref());
            }
            put_varint(out, one.len() as i64);
            out.extend_from_slice(&one);
        }
        if let Some(codec) = Codec::of(self.attributes()).ok()? {
            let plain = out.split_off(start + RECORDS);
            out.extend_from_slice(&codec.deflate(&plain)?);
        }
        let batch = &mut out[start..];
        let length = u32::try_from(batch.len() - LENGTH - 4).ok()?;
        let checksum = crc_fast::crc32_iscsi(&batch[ATTRIBUTES..]);
        batch[LENGTH..LENGTH + 4].copy_from_slice(&length.to_be_bytes());
        batch[CHECKSUM..ATTRIBUTES].copy_from_slice(&checksum.to_be_bytes());
        Some(())
    }
}

/// What a client that asked for the offset `from` hands to its application, and where it will
/// fetch next. That leaves out transactions' markers, and what the broker lists as aborted.
pub fn fetched(
    partition: &PartitionData,
    from: i64,
    budget: &mut Budget,
) -> Result<(Vec<Record>, i64), String> {
    let aborted = partition.aborted_transactions.iter().flatten();
    let mut to_come = Vec::from_iter(aborted.map(|it| (it.first_offset, it.producer_id.0)));
    to_come.sort_unstable_by(|one, other| other.cmp(one));
    let (mut records, mut next, mut aborting) = (Vec::new(), from, FxHashSet::default());
    for batch in Batch::read_all(partition.records.as_ref(), budget)? {
        while let Some((_, producer)) = to_come.pop_if(|(first, _)| *first < batch.end()) {
            aborting.insert(producer);
        }
        let (producer, attributes, end) = (batch.number(PRODUCER), batch.attributes(), batch.end());
        if attributes & CONTROL != 0 {
            aborting.remove(&producer);
        } else if attributes & TRANSACTIONAL == 0 || !aborting.contains(&producer) {
            records.extend(batch.records.into_iter().filter(|it| (next..end).contains(&it.offset)));
        }
        next = next.max(end);
    }
    Ok((records, next))
}

/// An idempotent producer's id and epoch, and the number that it gave a batch.
pub type Sequence = [u8; COUNT - PRODUCER];

/// That of the first batch, unless its producer is not idempotent.
pub fn sequence(batches: &[u8]) -> Option<Sequence> {
    let own: Sequence = *batches.get(PRODUCER..)?.first_chunk()?;
    ((&own[..]).get_i64() >= 0).then_some(own)
}

fn varint(bytes: &mut &[u8]) -> Option<i64> {
    let zigzag = prost::encoding::decode_varint(bytes).ok()?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

fn put_varint(out: &mut impl BufMut, number: i64) {
    prost::encoding::encode_varint(((number << 1) ^ (number >> 63)) as u64, out);
}

/// Bytes behind their length, or null.
fn field<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let Ok(size) = usize::try_from(varint(bytes)?) else { return Some(None) };
    bytes.split_off(..size).map(Some)
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |it| it.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}

#[cfg(test)]
mod tests {
    use kafka_protocol::{
        messages::fetch_response::AbortedTransaction, records::RecordBatchDecoder,
    };

    use super::*;

    fn bytes(batches: &[Batch]) -> Bytes {
        let mut out = BytesMut::new();
        batches.iter().for_each(|batch| batch.write(&mut out).unwrap());
        out.freeze()
    }

    #[test]
    fn a_batch_keeps_nulls_and_repeated_headers_and_the_codec_agrees() {
        let headers = vec![("a".into(), None), ("a".into(), Some("2".into()))];
        let record = Record { value: Some("v".into()), headers, ..Record::default() };
        let batch = Batch::new(vec![record, Record::default()], 1_700_000_000_000);
        let written = bytes(std::slice::from_ref(&batch));
        let read = Batch::read_all(Some(&written), &mut Budget::default()).unwrap();
        assert_eq!(read[0].records, batch.records);
        let theirs = RecordBatchDecoder::decode(&mut written.clone()).unwrap().records;
        assert_eq!((theirs[0].value.as_deref(), theirs[1].offset), (Some(&b"v"[..]), 1));
        assert!(Batch::read_all(Some(&written), &mut Budget(300)).is_err());
    }

    #[test]
    fn a_fetch_leaves_out_what_is_early_aborted_a_marker_or_cut_short() {
        let batch = |count, first, attributes, producer| {
            Batch::new(vec![Record::default(); count], 0).shaped(first, attributes, producer)
        };
        let all = bytes(&[
            batch(3, 0, 0, -1),
            batch(2, 3, TRANSACTIONAL, 7),
            batch(1, 5, TRANSACTIONAL, 8),
            batch(1, 6, TRANSACTIONAL | CONTROL, 7),
            batch(1, 7, TRANSACTIONAL, 7),
            batch(9, 8, 0, -1),
        ]);
        let aborted = AbortedTransaction::default().with_producer_id(7.into()).with_first_offset(3);
        let partition = PartitionData::default()
            .with_records(Some(all.slice(..all.len() - 1)))
            .with_aborted_transactions(Some(vec![aborted]));
        let (records, next) = fetched(&partition, 2, &mut Budget::default()).unwrap();
        assert_eq!((Vec::from_iter(records.iter().map(|it| it.offset)), next), (vec![2, 5, 7], 8));
    }
}
