//! Frames, the version of each request that the driver sends, and the meaning of error codes.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::{
    ResponseError,
    messages::*,
    protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes},
};

use crate::broker::{BrokerError, decoder::MAX_FRAME_BYTES};

pub type Answer<T> = Result<T, BrokerError>;

/// The length that starts every frame.
pub const PREFIX_BYTES: usize = 4;

/// A request of the driver's. Every release from Kafka 2.5 on takes these versions.
pub trait Api: Request {
    const VERSION: i16;
}

macro_rules! versions {
    ($($request:ident $version:literal,)*) => {
        $(impl Api for $request { const VERSION: i16 = $version; })*
    };
}

versions! {
    ApiVersionsRequest 3,
    CreateTopicsRequest 4,
    DeleteGroupsRequest 1,
    DeleteTopicsRequest 3,
    DescribeConfigsRequest 2,
    DescribeGroupsRequest 4,
    FetchRequest 11,
    FindCoordinatorRequest 2,
    HeartbeatRequest 3,
    JoinGroupRequest 5,
    LeaveGroupRequest 3,
    ListGroupsRequest 2,
    ListOffsetsRequest 5,
    MetadataRequest 8,
    OffsetCommitRequest 7,
    OffsetFetchRequest 5,
    ProduceRequest 8,
    SaslAuthenticateRequest 1,
    SaslHandshakeRequest 1,
    SyncGroupRequest 3,
    // These two are sent only to a broker that lists them.
    ConsumerGroupDescribeRequest 0,
    ConsumerGroupHeartbeatRequest 0,
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// Takes the next whole frame, with its length, off the front of `input`.
pub fn cut(input: &mut BytesMut) -> Result<Option<Bytes>, String> {
    let Some(prefix) = input.first_chunk() else { return Ok(None) };
    let size = u32::from_be_bytes(*prefix) as usize;
    if size > MAX_FRAME_BYTES {
        let limit_mib = MAX_FRAME_BYTES >> 20;
        return Err(format!(
            "a frame of {size} bytes is over the limit of {limit_mib} MiB; is this TLS, or not Kafka?"
        ));
    }
    Ok((input.len() >= PREFIX_BYTES + size).then(|| input.split_to(PREFIX_BYTES + size).freeze()))
}

/// A header and a body, each with its version, behind their length.
pub fn frame(
    header: (&impl Encodable, i16),
    body: (&impl Encodable, i16),
) -> Result<Bytes, String> {
    let mut bytes = BytesMut::new();
    bytes.put_u32(0);
    (header.0.encode(&mut bytes, header.1).and_then(|()| body.0.encode(&mut bytes, body.1)))
        .map_err(|why| format!("a Kafka frame cannot be written: {why}"))?;
    let size = (bytes.len() - PREFIX_BYTES) as u32;
    bytes[..PREFIX_BYTES].copy_from_slice(&size.to_be_bytes());
    Ok(bytes.freeze())
}

pub fn read<T: Decodable>(bytes: &mut Bytes, version: i16) -> Result<T, String> {
    T::decode(bytes, version).map_err(|why| format!("a Kafka frame cannot be read: {why}"))
}

pub fn request<R: Api>(id: i32, client: &StrBytes, body: &R) -> Answer<Bytes> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(R::VERSION)
        .with_correlation_id(id)
        .with_client_id(Some(client.clone()));
    frame((&header, R::header_version(R::VERSION)), (body, R::VERSION))
        .map_err(BrokerError::Refused)
}

pub fn response<T: Decodable + HeaderVersion>(
    frame: &Bytes,
    version: i16,
) -> Result<(ResponseHeader, T), String> {
    let mut rest = frame.slice(PREFIX_BYTES..);
    Ok((read(&mut rest, T::header_version(version))?, read(&mut rest, version)?))
}

/// The number of the request that a response answers.
pub fn correlation_id(response: &[u8]) -> Option<i32> {
    Some(i32::from_be_bytes(*response.get(PREFIX_BYTES..)?.first_chunk()?))
}

/// The broker's words for an error code. Zero has none.
pub fn refusal(code: i16) -> Option<String> {
    ResponseError::try_from_code(code).map(|error| format!("{error} (error {code})"))
}

/// An error that Kafka calls retriable, such as that of a leader that has moved, is no refusal.
pub fn check(code: i16) -> Answer<()> {
    check_with(code, None)
}

pub fn check_with(code: i16, detail: Option<&StrBytes>) -> Answer<()> {
    let Some(mut words) = refusal(code) else { return Ok(()) };
    words.extend(detail.filter(|it| !it.is_empty()).map(|it| format!(": {it}")));
    match ResponseError::try_from_code(code).is_some_and(|error| error.is_retriable()) {
        true => Err(BrokerError::Unreachable(words)),
        false => Err(BrokerError::Refused(words)),
    }
}

/// The consumer protocol's own messages start with their version, and later ones only add fields.
pub fn unwrap_versioned<T: Decodable>(bytes: &Bytes) -> Option<T> {
    (bytes.len() >= 2).then(|| read(&mut bytes.slice(2..), 0).ok())?
}

pub fn wrap_versioned(message: &impl Encodable) -> Bytes {
    let mut bytes = BytesMut::zeroed(2);
    message.encode(&mut bytes, 0).map(|()| bytes.freeze()).unwrap_or_default()
}
