//! The part of Pulsar's protocol that is used here. Decoding skips every other field.

use prost::{Message, Oneof};

/// The first version with ack receipts is 17. Later ones add only what is asked for by flag.
pub const PROTOCOL_VERSION: i32 = 17;
pub const ACK_INDIVIDUAL: i32 = 0;
pub const SUBSCRIBE_EXCLUSIVE: i32 = 0;
pub const LOOKUP_REDIRECT: i32 = 0;
pub const LOOKUP_CONNECT: i32 = 1;
pub const TRANSACTION_COMMIT: i32 = 0;
pub const PERSISTENCE_ERROR: i32 = 2;

/// Whether an error code means "not now": metadata, storage, not ready, too many requests.
pub fn is_transient(code: i32) -> bool {
    matches!(code, 1 | 2 | 6 | 14)
}

/// What every frame begins with.
#[derive(Clone, PartialEq, Message)]
pub struct Envelope {
    #[prost(int32, required, tag = 1)]
    pub kind: i32,
    #[prost(
        oneof = "Op",
        tags = "2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,38,56,57"
    )]
    pub op: Option<Op>,
}

/// A command's kind is also the number of the field that holds it.
macro_rules! ops {
    ($($name:ident($fields:ty) = $number:tt,)*) => {
        #[derive(Clone, PartialEq, Oneof)]
        pub enum Op {
            $(#[prost(message, tag = $number)] $name($fields),)*
        }

        impl From<Op> for Envelope {
            fn from(op: Op) -> Self {
                let kind = match op { $(Op::$name(_) => $number,)* };
                Self { kind, op: Some(op) }
            }
        }
    };
}

ops! {
    Connect(Connect) = 2,
    Connected(Connected) = 3,
    Subscribe(Subscribe) = 4,
    Producer(Producer) = 5,
    Send(Publish) = 6,
    SendReceipt(Sequence) = 7,
    SendError(SendError) = 8,
    Deliver(Deliver) = 9,
    Ack(Ack) = 10,
    Flow(Flow) = 11,
    Unsubscribe(Close) = 12,
    Success(Success) = 13,
    Failure(Failure) = 14,
    CloseProducer(Close) = 15,
    CloseConsumer(Close) = 16,
    ProducerSuccess(ProducerSuccess) = 17,
    Ping(()) = 18,
    Pong(()) = 19,
    Redeliver(Redeliver) = 20,
    CountPartitions(Lookup) = 21,
    PartitionsCounted(PartitionsCounted) = 22,
    Lookup(Lookup) = 23,
    LookupResponse(LookupResponse) = 24,
    AckResponse(AckResponse) = 38,
    EndTransaction(EndTransaction) = 56,
    TransactionEnded(TransactionEnded) = 57,
}

#[derive(Clone, PartialEq, Message)]
pub struct KeyValue {
    #[prost(string, required, tag = 1)]
    pub key: String,
    #[prost(string, required, tag = 2)]
    pub value: String,
}

/// Where an entry is stored. An entry is one message, or a batch of them.
#[derive(Clone, PartialEq, Message)]
pub struct MessageId {
    #[prost(uint64, required, tag = 1)]
    pub ledger: u64,
    #[prost(uint64, required, tag = 2)]
    pub entry: u64,
    #[prost(int32, optional, tag = 4)]
    pub batch_index: Option<i32>,
    #[prost(int64, repeated, packed = "false", tag = 5)]
    pub unacked_bits: Vec<i64>,
    #[prost(int32, optional, tag = 6)]
    pub batch_size: Option<i32>,
}

/// Precedes the body of an entry.
#[derive(Clone, PartialEq, Message)]
pub struct Metadata {
    #[prost(string, required, tag = 1)]
    pub producer_name: String,
    #[prost(uint64, required, tag = 2)]
    pub sequence_id: u64,
    #[prost(uint64, required, tag = 3)]
    pub publish_time_ms: u64,
    #[prost(message, repeated, tag = 4)]
    pub properties: Vec<KeyValue>,
    #[prost(string, optional, tag = 6)]
    pub key: Option<String>,
    #[prost(int32, optional, tag = 8)]
    pub compression: Option<i32>,
    #[prost(uint32, optional, tag = 9)]
    pub plain_bytes: Option<u32>,
    #[prost(int32, optional, tag = 11)]
    pub batch_size: Option<i32>,
    #[prost(bytes = "vec", repeated, tag = 13)]
    pub encryption_keys: Vec<Vec<u8>>,
    #[prost(int64, optional, tag = 19)]
    pub deliver_at_ms: Option<i64>,
    #[prost(int32, optional, tag = 27)]
    pub chunks: Option<i32>,
}

/// Precedes each body within a batch.
#[derive(Clone, PartialEq, Message)]
pub struct MemberMetadata {
    #[prost(message, repeated, tag = 1)]
    pub properties: Vec<KeyValue>,
    #[prost(string, optional, tag = 2)]
    pub key: Option<String>,
    #[prost(int32, required, tag = 3)]
    pub body_bytes: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Connect {
    #[prost(string, required, tag = 1)]
    pub client_version: String,
    #[prost(bytes = "vec", optional, tag = 3)]
    pub auth_data: Option<Vec<u8>>,
    #[prost(int32, optional, tag = 4)]
    pub protocol_version: Option<i32>,
    #[prost(string, optional, tag = 5)]
    pub auth_method: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Connected {
    #[prost(string, required, tag = 1)]
    pub server_version: String,
    #[prost(int32, optional, tag = 2)]
    pub protocol_version: Option<i32>,
    #[prost(int32, optional, tag = 3)]
    pub max_message_bytes: Option<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Subscribe {
    #[prost(string, required, tag = 1)]
    pub topic: String,
    #[prost(string, required, tag = 2)]
    pub subscription: String,
    #[prost(int32, required, tag = 3)]
    pub kind: i32,
    #[prost(uint64, required, tag = 4)]
    pub consumer_id: u64,
    #[prost(uint64, required, tag = 5)]
    pub request_id: u64,
    #[prost(string, optional, tag = 6)]
    pub consumer_name: Option<String>,
    /// With false, the subscription ends with its consumer and holds nothing back.
    #[prost(bool, optional, tag = 8)]
    pub durable: Option<bool>,
    #[prost(message, optional, tag = 9)]
    pub start_at: Option<MessageId>,
    #[prost(bool, optional, tag = 15)]
    pub create_topic: Option<bool>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Producer {
    #[prost(string, required, tag = 1)]
    pub topic: String,
    #[prost(uint64, required, tag = 2)]
    pub producer_id: u64,
    #[prost(uint64, required, tag = 3)]
    pub request_id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct ProducerSuccess {
    #[prost(uint64, required, tag = 1)]
    pub request_id: u64,
    #[prost(string, required, tag = 2)]
    pub producer_name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Publish {
    #[prost(uint64, required, tag = 1)]
    pub producer_id: u64,
    #[prost(uint64, required, tag = 2)]
    pub sequence_id: u64,
    #[prost(uint64, optional, tag = 4)]
    pub transaction_low: Option<u64>,
    #[prost(uint64, optional, tag = 5)]
    pub transaction_high: Option<u64>,
}

/// The receipt for a publish.
#[derive(Clone, PartialEq, Message)]
pub struct Sequence {
    #[prost(uint64, required, tag = 1)]
    pub producer_id: u64,
    #[prost(uint64, required, tag = 2)]
    pub sequence_id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct SendError {
    #[prost(uint64, required, tag = 1)]
    pub producer_id: u64,
    #[prost(uint64, required, tag = 2)]
    pub sequence_id: u64,
    #[prost(int32, required, tag = 3)]
    pub code: i32,
    #[prost(string, required, tag = 4)]
    pub message: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Deliver {
    #[prost(uint64, required, tag = 1)]
    pub consumer_id: u64,
    #[prost(message, required, tag = 2)]
    pub id: MessageId,
    #[prost(uint32, optional, tag = 3)]
    pub redeliveries: Option<u32>,
    #[prost(int64, repeated, packed = "false", tag = 4)]
    pub unacked_bits: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Ack {
    #[prost(uint64, required, tag = 1)]
    pub consumer_id: u64,
    #[prost(int32, required, tag = 2)]
    pub kind: i32,
    #[prost(message, repeated, tag = 3)]
    pub ids: Vec<MessageId>,
    #[prost(uint64, optional, tag = 6)]
    pub transaction_low: Option<u64>,
    #[prost(uint64, optional, tag = 7)]
    pub transaction_high: Option<u64>,
    #[prost(uint64, optional, tag = 8)]
    pub request_id: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct AckResponse {
    #[prost(uint64, required, tag = 1)]
    pub consumer_id: u64,
    #[prost(int32, optional, tag = 4)]
    pub code: Option<i32>,
    #[prost(string, optional, tag = 5)]
    pub message: Option<String>,
    #[prost(uint64, optional, tag = 6)]
    pub request_id: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Flow {
    #[prost(uint64, required, tag = 1)]
    pub consumer_id: u64,
    #[prost(uint32, required, tag = 2)]
    pub permits: u32,
}

/// With no ids, it gives back every unacknowledged delivery.
#[derive(Clone, PartialEq, Message)]
pub struct Redeliver {
    #[prost(uint64, required, tag = 1)]
    pub consumer_id: u64,
    #[prost(message, repeated, tag = 2)]
    pub ids: Vec<MessageId>,
}

/// A request about one producer or consumer.
#[derive(Clone, PartialEq, Message)]
pub struct Close {
    #[prost(uint64, required, tag = 1)]
    pub id: u64,
    #[prost(uint64, required, tag = 2)]
    pub request_id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Success {
    #[prost(uint64, required, tag = 1)]
    pub request_id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Failure {
    #[prost(uint64, required, tag = 1)]
    pub request_id: u64,
    #[prost(int32, required, tag = 2)]
    pub code: i32,
    #[prost(string, required, tag = 3)]
    pub message: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Lookup {
    #[prost(string, required, tag = 1)]
    pub topic: String,
    #[prost(uint64, required, tag = 2)]
    pub request_id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct PartitionsCounted {
    /// Zero for a topic that is not partitioned.
    #[prost(uint32, optional, tag = 1)]
    pub partitions: Option<u32>,
    #[prost(uint64, required, tag = 2)]
    pub request_id: u64,
    #[prost(int32, optional, tag = 4)]
    pub code: Option<i32>,
    #[prost(string, optional, tag = 5)]
    pub message: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct LookupResponse {
    #[prost(string, optional, tag = 1)]
    pub url: Option<String>,
    #[prost(string, optional, tag = 2)]
    pub tls_url: Option<String>,
    #[prost(int32, optional, tag = 3)]
    pub outcome: Option<i32>,
    #[prost(uint64, required, tag = 4)]
    pub request_id: u64,
    #[prost(int32, optional, tag = 6)]
    pub code: Option<i32>,
    #[prost(string, optional, tag = 7)]
    pub message: Option<String>,
    /// Tells the client to go on using the address that it first dialled.
    #[prost(bool, optional, tag = 8)]
    pub same_address: Option<bool>,
}

#[derive(Clone, PartialEq, Message)]
pub struct EndTransaction {
    #[prost(uint64, required, tag = 1)]
    pub request_id: u64,
    #[prost(uint64, optional, tag = 2)]
    pub transaction_low: Option<u64>,
    #[prost(uint64, optional, tag = 3)]
    pub transaction_high: Option<u64>,
    #[prost(int32, optional, tag = 4)]
    pub action: Option<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TransactionEnded {
    #[prost(uint64, required, tag = 1)]
    pub request_id: u64,
    #[prost(int32, optional, tag = 4)]
    pub code: Option<i32>,
    #[prost(string, optional, tag = 5)]
    pub message: Option<String>,
}
