//! Between headers as text and AMQP's properties and typed tables.

use amq_protocol::{
    protocol::BasicProperties,
    types::{AMQPValue, FieldTable, ShortString},
};
use serde_json::Value;

use crate::{
    broker::{Outgoing, inspector::as_text},
    model::forward::{Terms, exchange_address},
};

const TRANSIENT: u8 = 1;
const PERSISTENT: u8 = 2;

type Getter = fn(&BasicProperties) -> &Option<ShortString>;
type Setter = fn(BasicProperties, ShortString) -> BasicProperties;

/// Headers that AMQP clients expect among the properties.
const PROPERTIES: [(&str, Getter, Setter); 6] = [
    ("content-type", BasicProperties::content_type, BasicProperties::with_content_type),
    ("content-encoding", BasicProperties::content_encoding, BasicProperties::with_content_encoding),
    ("correlation-id", BasicProperties::correlation_id, BasicProperties::with_correlation_id),
    ("message-id", BasicProperties::message_id, BasicProperties::with_message_id),
    ("reply-to", BasicProperties::reply_to, BasicProperties::with_reply_to),
    ("type", BasicProperties::kind, BasicProperties::with_type),
];

pub fn short(text: &str) -> Result<ShortString, String> {
    ShortString::try_new(text)
        .map_err(|_| format!("AMQP allows 255 bytes in a name or property, not {}", text.len()))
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

pub fn encode(message: &Outgoing) -> Result<BasicProperties, String> {
    let mode = if message.persistent { PERSISTENT } else { TRANSIENT };
    let mut properties = BasicProperties::default().with_delivery_mode(mode);
    let mut table = FieldTable::default();
    for (name, value) in &message.headers {
        if let Some((.., set)) = PROPERTIES.iter().find(|(property, ..)| property == name) {
            properties = set(properties, short(value)?);
        } else {
            table.insert(short(name)?, AMQPValue::LongString(value.as_str().into()));
        }
    }
    Ok(properties.with_headers(table))
}

pub fn decode(properties: &BasicProperties) -> Vec<(String, String)> {
    let table = properties.headers().iter().flatten();
    let named = PROPERTIES.iter().filter_map(|(name, get, _)| {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn message(name: &'static str, value: &str) -> Outgoing {
        let headers = vec![(name.into(), value.to_owned())];
        Outgoing {
            queue: "q".into(),
            headers,
            body: "".into(),
            persistent: true,
            is_text: false,
            key: None,
        }
    }

    #[test]
    fn a_standard_header_travels_as_a_property() {
        let properties = encode(&message("content-type", "text/plain")).unwrap();
        assert_eq!(properties.content_type(), &Some("text/plain".into()));
        assert_eq!(decode(&properties), [("content-type".into(), "text/plain".into())]);
    }

    #[test]
    fn an_overlong_property_is_refused_but_a_header_may_be_long() {
        let long = "x".repeat(256);
        assert!(encode(&message("type", &long)).unwrap_err().contains("255 bytes"));
        assert_eq!(decode(&encode(&message("note", &long)).unwrap()), [("note".into(), long)]);
    }
}
