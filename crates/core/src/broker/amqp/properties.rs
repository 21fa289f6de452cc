//! Between headers as text and AMQP's properties and typed tables.

use amq_protocol::{
    protocol::BasicProperties,
    types::{AMQPValue, ShortString},
};
use serde_json::Value;

use crate::{
    broker::inspector::as_text,
    model::forward::{Terms, exchange_address},
};

pub const TRANSIENT: u8 = 1;
pub const PERSISTENT: u8 = 2;

type Getter = fn(&BasicProperties) -> &Option<ShortString>;

/// Headers that AMQP clients expect among the properties, each with its flag in a content header.
pub const PROPERTIES: [(&str, u16, Getter); 6] = [
    ("content-type", 1 << 15, BasicProperties::content_type),
    ("content-encoding", 1 << 14, BasicProperties::content_encoding),
    ("correlation-id", 1 << 10, BasicProperties::correlation_id),
    ("message-id", 1 << 7, BasicProperties::message_id),
    ("reply-to", 1 << 9, BasicProperties::reply_to),
    ("type", 1 << 5, BasicProperties::kind),
];

pub fn check_short(text: &str) -> Result<(), String> {
    let too_long = |_| format!("AMQP allows 255 bytes in a name or property, not {}", text.len());
    u8::try_from(text.len()).map(drop).map_err(too_long)
}

pub fn short(text: &str) -> Result<ShortString, String> {
    check_short(text).map(|()| text.into())
}

/// Only the default exchange takes a routing key for a queue's name.
pub fn destination(exchange: &ShortString, key: &ShortString) -> String {
    match exchange.as_str() {
        "" => key.to_string(),
        exchange => exchange_address(exchange, key.as_str()),
    }
}

/// `x-delay` is for the delayed-message exchange.
pub fn terms(properties: &BasicProperties) -> Terms {
    let delay = properties.headers().iter().flatten().find(|(name, _)| name.as_str() == "x-delay");
    Terms {
        is_transient: *properties.delivery_mode() != Some(PERSISTENT),
        delay_ms: delay.and_then(|(_, value)| text(value).parse().ok()),
    }
}

pub fn decode(properties: &BasicProperties) -> Vec<(String, String)> {
    let table = properties.headers().iter().flatten();
    let named = PROPERTIES.iter().filter_map(|(name, _, get)| {
        Some(((*name).to_owned(), get(properties).as_ref()?.to_string()))
    });
    table.map(|(name, value)| (name.to_string(), text(value))).chain(named).collect()
}

/// A string as it is, and anything else as JSON.
pub fn text(value: &AMQPValue) -> String {
    as_text(json(value))
}

fn json(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::Boolean(value) => (*value).into(),
        AMQPValue::ShortShortInt(value) => (*value).into(),
        AMQPValue::ShortShortUInt(value) => (*value).into(),
        AMQPValue::ShortInt(value) => (*value).into(),
        AMQPValue::ShortUInt(value) => (*value).into(),
        AMQPValue::LongInt(value) => (*value).into(),
        AMQPValue::LongUInt(value) => (*value).into(),
        AMQPValue::LongLongInt(value) => (*value).into(),
        AMQPValue::Timestamp(value) => (*value).into(),
        AMQPValue::Float(value) => (*value).into(),
        AMQPValue::Double(value) => (*value).into(),
        AMQPValue::DecimalValue(decimal) => {
            (f64::from(decimal.value) / 10_f64.powi(decimal.scale.into())).into()
        }
        AMQPValue::ShortString(text) => text.as_str().into(),
        AMQPValue::LongString(text) => String::from_utf8_lossy(text.as_bytes()).into(),
        AMQPValue::ByteArray(bytes) => String::from_utf8_lossy(bytes.as_slice()).into(),
        AMQPValue::FieldArray(values) => values.into_iter().map(json).collect(),
        AMQPValue::FieldTable(table) => {
            table.into_iter().map(|(name, value)| (name.to_string(), json(value))).collect()
        }
        AMQPValue::Void => Value::Null,
    }
}
