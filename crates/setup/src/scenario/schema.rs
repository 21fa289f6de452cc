//! The JSON Schema of a scenario file, for editors.

use std::borrow::Cow;

use schemars::{
    JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema,
    transform::RecursiveTransform,
};
use serde_json::{Value, json};

use super::{
    decode::Named,
    spec::{Checks, Scenario},
};
use crate::model::metric::Metric;

pub fn schema() -> Schema {
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(allow_shorthands));
    settings.into_generator().into_root_schema_for::<Scenario>()
}

/// Widens what the types alone would allow to what the loader accepts.
fn allow_shorthands(schema: &mut Schema) {
    // Defaults are described in words, since the types do not serialise.
    schema.remove("default");
    let is_choice = schema
        .get("required")
        .and_then(Value::as_array)
        .is_some_and(|keys| keys.len() == 1)
        && schema.get("properties").and_then(Value::as_object).is_some_and(|keys| keys.len() == 1);
    if is_choice || schema.get("enum").is_some() || schema.get("const").is_some() {
        return;
    }
    if let Some(Value::Array(mut choices)) = schema.remove("oneOf") {
        let bare: Vec<Value> =
            choices.iter().filter_map(|choice| choice.pointer("/required/0").cloned()).collect();
        choices.push(json!({ "type": "string", "pattern": "\\$\\{" }));
        choices.extend((!bare.is_empty()).then(|| json!({ "enum": bare })));
        schema.insert("anyOf".to_owned(), choices.into());
    }
    let types = match schema.get("type") {
        Some(Value::Array(types)) => types.clone(),
        other => other.cloned().into_iter().collect(),
    };
    let widened = match types.first().and_then(Value::as_str) {
        Some("object") => json!(["object", "array", "string", "number", "boolean", "null"]),
        Some("array") => json!(["array", "object", "string", "null"]),
        Some(_) => json!(["string", "number", "boolean", "null"]),
        None => return,
    };
    schema.insert("type".to_owned(), widened);
}

impl<T: JsonSchema> JsonSchema for Named<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Named{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object", "additionalProperties": generator.subschema_for::<T>() })
    }
}

impl JsonSchema for Checks {
    fn schema_name() -> Cow<'static, str> {
        "Checks".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let mut properties = json!({
            "name": { "type": "string" },
            "accounting": { "const": "complete" },
            "counters": { "const": "agree" },
        });
        for metric in Metric::ALL {
            properties[metric.name()] = json!({ "type": "string", "description": metric.title() });
        }
        json_schema!({ "type": "object", "properties": properties, "additionalProperties": false })
    }
}
