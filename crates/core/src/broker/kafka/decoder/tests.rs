use kafka_protocol::{
    messages::{fetch_request::*, fetch_response::*, metadata_response::*, produce_request::*},
    protocol::Request as Api,
};

use super::*;
use crate::broker::{
    decoder::{GroupFact, testing},
    kafka::{
        PROTOCOL,
        codec::text,
        records::{Batch, Record},
    },
};

type Turn = (Side, Vec<u8>);

fn ask<R: Api>(id: i32, version: i16, body: R) -> Turn {
    let header = RequestHeader::default().with_request_api_key(R::KEY);
    let header = header.with_request_api_version(version).with_correlation_id(id);
    (
        Side::Client,
        codec::frame((&header, R::header_version(version)), (&body, version)).unwrap().into(),
    )
}

fn answer<R: Encodable + HeaderVersion>(id: i32, version: i16, body: R) -> Turn {
    let header = ResponseHeader::default().with_correlation_id(id);
    (
        Side::Broker,
        codec::frame((&header, R::header_version(version)), (&body, version)).unwrap().into(),
    )
}

/// Three records in gzip.
fn batch(producer: i64) -> Option<Bytes> {
    let (record, mut bytes) =
        (Record { value: Some("v".into()), ..Record::default() }, BytesMut::new());
    Batch::new(vec![record; 3], 0).shaped(0, 1, producer).write(&mut bytes)?;
    Some(bytes.freeze())
}

fn produce(id: i32, producer: i64) -> Turn {
    let data = vec![PartitionProduceData::default().with_records(batch(producer))];
    let topic = TopicProduceData::default().with_name(text("t").into()).with_partition_data(data);
    ask(id, 9, ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic]))
}

fn metadata() -> [Turn; 2] {
    let mut topic = MetadataResponseTopic::default().with_name(Some(text("t").into()));
    topic.topic_id = "00000000-0000-0000-0000-000000000007".parse().unwrap();
    let node = MetadataResponseBroker::default().with_host(text("far")).with_port(9092);
    let body = MetadataResponse::default().with_brokers(vec![node]).with_topics(vec![topic]);
    [ask(1, 12, MetadataRequest::default()), answer(1, 12, body)]
}

/// By the topic's id, from offset 1, and with word of a leader that has moved.
fn fetch() -> [Turn; 2] {
    let id = "00000000-0000-0000-0000-000000000007".parse().unwrap();
    let wanted = vec![FetchPartition::default().with_fetch_offset(1)];
    let wanted = vec![FetchTopic::default().with_topic_id(id).with_partitions(wanted)];
    let data = vec![PartitionData::default().with_records(batch(-1))];
    let data = vec![FetchableTopicResponse::default().with_topic_id(id).with_partitions(data)];
    let moved = vec![NodeEndpoint::default().with_host(text("far")).with_port(9093)];
    let body = FetchResponse::default().with_responses(data).with_node_endpoints(moved);
    [ask(2, 16, FetchRequest::default().with_topics(wanted)), answer(2, 16, body)]
}

fn conversation() -> Vec<Turn> {
    use offset_commit_request::*;
    let wish = ConsumerProtocolSubscription::default().with_topics(vec![text("t")]);
    let protocol = join_group_request::JoinGroupRequestProtocol::default();
    let join = JoinGroupRequest::default()
        .with_group_id(text("g").into())
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![protocol.with_metadata(codec::wrap_versioned(&wish))]);
    let offsets = vec![OffsetCommitRequestPartition::default().with_committed_offset(3)];
    let offsets =
        OffsetCommitRequestTopic::default().with_name(text("t").into()).with_partitions(offsets);
    let rest = [
        ask(3, 5, join),
        answer(3, 5, JoinGroupResponse::default().with_member_id(text("m"))),
        ask(
            4,
            8,
            OffsetCommitRequest::default()
                .with_group_id(text("g").into())
                .with_topics(vec![offsets]),
        ),
        answer(4, 8, OffsetCommitResponse::default()),
        produce(5, -1),
        answer(5, 9, ProduceResponse::default()),
        ask(6, 3, EndTxnRequest::default().with_committed(true)),
        answer(6, 3, EndTxnResponse::default()),
    ];
    [&metadata()[..], &fetch(), &rest].concat()
}

fn decode(decoder: &mut KafkaDecoder, turns: &[Turn]) -> Vec<Frame> {
    testing::decode(decoder, turns, &[usize::MAX]).unwrap()
}

#[test]
fn it_survives_splits_and_damage() {
    testing::survives_splits_and_damage(&PROTOCOL, &conversation());
}

#[test]
fn headers_are_added_to_a_compressed_batch() {
    testing::adds_headers(&PROTOCOL, &conversation());
}

#[test]
fn a_fetch_delivers_from_the_offset_asked_for_under_the_name_learned_elsewhere() {
    let (memory, mut decoders) = (Memory::default(), [true; 2].map(KafkaDecoder::new));
    decoders.iter_mut().for_each(|it| it.share(&memory));
    decode(&mut decoders[0], &metadata());
    let facts = decode(&mut decoders[1], &fetch()).remove(1).facts;
    let [Fact::Group(GroupFact::Fetched { log, records, .. })] = &facts[..] else {
        panic!("{facts:?}")
    };
    assert_eq!((&**log, Vec::from_iter(records.iter().map(|it| it.0))), ("t", vec![1, 2]));
}

#[test]
fn no_address_of_the_brokers_reaches_the_client() {
    let mut decoder = KafkaDecoder::new(false);
    decoder.reroute(Box::new(|_, port| Ok(("tap".to_owned(), port + 1))));
    let found = |node| FindCoordinatorResponse::default().with_coordinators(vec![node]);
    let node =
        find_coordinator_response::Coordinator::default().with_host(text("far")).with_port(1);
    let coordinator = [ask(3, 4, FindCoordinatorRequest::default()), answer(3, 4, found(node))];
    for turns in [metadata(), fetch(), coordinator] {
        let told = String::from_utf8_lossy(&decode(&mut decoder, &turns)[1].bytes).into_owned();
        assert!(told.contains("tap") && !told.contains("far"), "{told:?}");
    }
}

#[test]
fn versions_that_the_tap_could_not_read_are_not_offered() {
    let api = api_versions_response::ApiVersion::default().with_api_key(1).with_max_version(99);
    let body = ApiVersionsResponse::default().with_api_keys(vec![api]);
    let turns = [ask(1, 3, ApiVersionsRequest::default()), answer(1, 3, body)];
    let told = decode(&mut KafkaDecoder::new(false), &turns).remove(1).bytes;
    let (_, told): (_, ApiVersionsResponse) = codec::response(&told, 3).unwrap();
    assert_eq!(told.api_keys[0].max_version, ApiKey::Fetch.valid_versions().max);
}

#[test]
fn a_refusal_waits_for_the_answers_before_it() {
    let mut decoder = KafkaDecoder::new(true);
    let frames = decode(&mut decoder, &[produce(1, -1), produce(2, -1)]);
    decoder.refuse(&frames[1]).unwrap();
    assert_eq!(decoder.next(Side::Broker, &mut BytesMut::new()), Ok(None));
    let answers = decode(&mut decoder, &[answer(1, 9, ProduceResponse::default())]);
    assert_eq!(
        Vec::from_iter(answers.iter().map(|it| codec::correlation_id(&it.bytes))),
        [Some(1), Some(2)]
    );
    assert!(answers[1].facts.contains(&Fact::Confirmed { publish: 3, stored: false }));
}

#[test]
fn an_idempotent_resend_is_the_same_publish_with_the_same_labels() {
    let mut decoder = KafkaDecoder::new(true);
    let first = decode(&mut decoder, &[produce(1, 7)]).remove(0);
    let labelled = decoder.with_headers(&first.bytes, &vec![vec![("label".into(), "1".into())]; 3]);
    let again = decode(&mut decoder, &[produce(1, 7)]).remove(0);
    assert_eq!((Some(again.bytes), again.facts.len(), first.facts.len()), (labelled, 0, 3));
}
