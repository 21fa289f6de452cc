//! Kafka, on one node. It reads only the head of each batch, and commits as a member of no group.

use std::time::{Duration, SystemTime};

use ackcheck_core::broker::Endpoint;
use anyhow::{Result, ensure};
use bytes::{Buf, Bytes};
use kafka_protocol::{
    messages::{
        FetchRequest, OffsetCommitRequest, ProduceRequest, RequestHeader, ResponseHeader,
        TopicName,
        fetch_request::{FetchPartition, FetchTopic},
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
        produce_request::{PartitionProduceData, TopicProduceData},
    },
    protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes},
    records::{Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType},
};

use super::{Socket, body, headers, side_by_side};
use crate::Job;

/// As many as a run's topic has.
const PARTITIONS: u32 = 4;
/// Requests that share the window, so that the broker has one to work on while it answers another.
const PIPELINE: u32 = 2;
const PRODUCE_VERSION: i16 = 9;
const FETCH_VERSION: i16 = 12;
const COMMIT_VERSION: i16 = 8;
const FETCH_BYTES: i32 = 4 << 20;

pub fn race(endpoint: &Endpoint, job: &Job) -> Result<Duration> {
    let open = || Socket::open(endpoint, FETCH_BYTES as usize + job.payload as usize, length);
    let (mut producer, mut fetcher, mut committer) = (open()?, open()?, open()?);
    let each = (u32::from(job.window) / PIPELINE).max(1);
    let (whole, rest) = (publish(job, each)?, publish(job, job.messages % each)?);
    let mut requests = vec![&whole[..]; (job.messages / each) as usize];
    requests.extend((!job.messages.is_multiple_of(each)).then_some(&rest[..]));
    side_by_side(
        || produce(&mut producer, &requests),
        || consume(&mut fetcher, &mut committer, job),
    )
}

fn length(bytes: &[u8]) -> Option<usize> {
    Some(4 + u32::from_be_bytes(*bytes.first_chunk()?) as usize).filter(|&it| it <= bytes.len())
}

fn topic(job: &Job) -> TopicName {
    StrBytes::from_string(job.queue.clone()).into()
}

fn encode<R: Request>(request: &R, version: i16) -> Result<Vec<u8>> {
    let header =
        RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    let mut bytes = vec![0; 4];
    header.encode(&mut bytes, R::header_version(version))?;
    request.encode(&mut bytes, version)?;
    let size = bytes.len() as u32 - 4;
    bytes[..4].copy_from_slice(&size.to_be_bytes());
    Ok(bytes)
}

fn answer<R: Request>(socket: &mut Socket, version: i16) -> Result<R::Response> {
    loop {
        if let Some(frame) = socket.next_frame() {
            let mut bytes = &frame[4..];
            ResponseHeader::decode(&mut bytes, R::Response::header_version(version))?;
            return R::Response::decode(&mut bytes, version);
        }
        socket.read()?;
    }
}

fn succeeded(mut codes: impl Iterator<Item = i16>) -> Result<()> {
    let error = codes.find(|&code| code != 0);
    ensure!(error.is_none(), "the broker answered with error {error:?}");
    Ok(())
}

fn publish(job: &Job, records: u32) -> Result<Vec<u8>> {
    let timestamp = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64;
    let own = headers(job).into_iter();
    let own = own.map(|(name, it)| (name.into_owned().into(), Some(Bytes::from(it))));
    let (value, headers) = (Some(Bytes::from(body(job))), Vec::from_iter(own));
    let record = |offset: u32| Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: offset.into(),
        sequence: offset as i32 - 1,
        timestamp,
        key: None,
        value: value.clone(),
        headers: headers.iter().cloned().collect(),
    };
    let batches = (0..PARTITIONS.min(records)).map(|partition| {
        let records = Vec::from_iter((0..(records - partition).div_ceil(PARTITIONS)).map(record));
        let (mut bytes, compression) = (bytes::BytesMut::new(), Compression::None);
        let options = RecordEncodeOptions { version: 2, compression };
        RecordBatchEncoder::encode(&mut bytes, &records, &options)?;
        let data = PartitionProduceData::default().with_index(partition as i32);
        Ok(data.with_records(Some(bytes.freeze())))
    });
    let data = TopicProduceData::default().with_name(topic(job));
    let data = data.with_partition_data(batches.collect::<Result<_>>()?);
    let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(10_000);
    encode(&request.with_topic_data(vec![data]), PRODUCE_VERSION)
}

fn produce(socket: &mut Socket, requests: &[&[u8]]) -> Result<()> {
    let mut unsent = requests.iter();
    unsent.by_ref().take(PIPELINE as usize).try_for_each(|request| socket.write(request))?;
    for _ in requests {
        let topics = answer::<ProduceRequest>(socket, PRODUCE_VERSION)?.responses;
        succeeded(topics.iter().flat_map(|it| &it.partition_responses).map(|it| it.error_code))?;
        unsent.next().into_iter().try_for_each(|request| socket.write(request))?;
    }
    Ok(())
}

fn consume(fetcher: &mut Socket, committer: &mut Socket, job: &Job) -> Result<()> {
    let committed = |socket: &mut Socket| {
        let topics = answer::<OffsetCommitRequest>(socket, COMMIT_VERSION)?.topics;
        succeeded(topics.iter().flat_map(|it| &it.partitions).map(|it| it.error_code))
    };
    let (mut offsets, mut is_committing) = ([0; PARTITIONS as usize], false);
    while offsets.iter().sum::<i64>() < job.messages.into() {
        fetcher.write(&fetch(job, &offsets)?)?;
        let topics = answer::<FetchRequest>(fetcher, FETCH_VERSION)?.responses;
        for partition in topics.iter().flat_map(|it| &it.partitions) {
            succeeded([partition.error_code].into_iter())?;
            let offset = &mut offsets[partition.partition_index as usize];
            *offset = end_of(partition.records.as_deref().unwrap_or_default()).max(*offset);
        }
        if std::mem::replace(&mut is_committing, true) {
            committed(committer)?;
        }
        committer.write(&commit(job, &offsets)?)?;
    }
    committed(committer)
}

/// The offset after the last whole batch.
fn end_of(mut batches: &[u8]) -> i64 {
    let mut end = 0;
    while let Some(size) = batches.get(8..).and_then(length) {
        let (first, last_delta) = ((&batches[..]).get_i64(), (&batches[23..]).get_i32());
        (end, batches) = (first + i64::from(last_delta) + 1, &batches[8 + size..]);
    }
    end
}

fn fetch(job: &Job, offsets: &[i64]) -> Result<Vec<u8>> {
    let partitions = offsets.iter().zip(0..).map(|(&offset, index)| {
        let partition = FetchPartition::default().with_partition(index).with_fetch_offset(offset);
        partition.with_partition_max_bytes(FETCH_BYTES / PARTITIONS as i32)
    });
    let from = FetchTopic::default().with_topic(topic(job)).with_partitions(partitions.collect());
    let request = FetchRequest::default().with_max_wait_ms(100).with_min_bytes(1);
    encode(&request.with_max_bytes(FETCH_BYTES).with_topics(vec![from]), FETCH_VERSION)
}

fn commit(job: &Job, offsets: &[i64]) -> Result<Vec<u8>> {
    let partitions = offsets.iter().zip(0..).map(|(&offset, index)| {
        let partition = OffsetCommitRequestPartition::default().with_partition_index(index);
        partition.with_committed_offset(offset)
    });
    let of = OffsetCommitRequestTopic::default().with_name(topic(job));
    // A topic whose name a run made up has a group of the same name.
    let request = OffsetCommitRequest::default().with_group_id(topic(job).0.into());
    encode(&request.with_topics(vec![of.with_partitions(partitions.collect())]), COMMIT_VERSION)
}
