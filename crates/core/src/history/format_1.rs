//! Turns a record of format 1 into one of today's format.

use serde_json::{Value, json};

pub fn upgrade(record: &mut Value) {
    let Some(event) = record.get_mut(1).and_then(Value::as_object_mut) else { return };
    for (name, fields) in event.iter_mut() {
        let Some(fields) = fields.as_object_mut() else { continue };
        let field = |name| fields.get(name).cloned().unwrap_or_default();
        let added = match name.as_str() {
            "unsubscribed" => vec![("consumer", field("session"))],
            // Only a durable receipt was recorded as such.
            "broker_ready" => vec![("ack_receipts", field("durable_acks"))],
            "fault_armed" => {
                let (impact, description) = (field("effect"), field("description"));
                let kind = description.as_str().and_then(|text| text.split(' ').next());
                let stops_broker = field("scope") == "broker"
                    && (impact == "severs" || impact == "failover")
                    && !matches!(kind, Some("reset" | "half-open" | "pause" | "partition"));
                vec![("impact", impact), ("stops_broker", json!(stops_broker))]
            }
            _ => continue,
        };
        fields.extend(added.into_iter().map(|(name, value)| (name.to_owned(), value)));
    }
}
