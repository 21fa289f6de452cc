//! The only file that knows the YAML library.

use std::fmt;

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::{Location, Spanned, UserMessageFormatter};

use super::node::{Entry, Node, Place, Problem, Value};

pub fn parse(text: &str) -> Result<Node, Problem> {
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let message = error.render_with_formatter(&UserMessageFormatter);
        let message = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        let place = error.location().map(place);
        if let Some(problem) = place.and_then(|near| invisible_cause(text, near)) {
            return problem;
        }
        let line = place.and_then(|place| text.lines().nth(place.line.saturating_sub(1) as usize));
        let hint = match line {
            Some(line)
                if line.contains("${") && line.contains([',', '[']) || line.contains("} }") =>
            {
                "; inside { } or [ ], quote a parameter: \"${NAME}\""
            }
            Some(line) if line.contains(": >") || line.contains(": <") => {
                "; quote a bound: \">= 100%\""
            }
            _ => "",
        };
        Problem { place, message: format!("{message}{hint}") }
    })
}

/// Blanks that look like spaces. The parser stumbles on them a line early or late.
fn invisible_cause(text: &str, near: Place) -> Option<Problem> {
    let mut lines = (1u64..).zip(text.lines()).filter(|(line, _)| line.abs_diff(near.line) <= 1);
    lines.find_map(|(line, text)| {
        let indent = &text[..text.len() - text.trim_start().len()];
        let tab = indent.find('\t').map(|at| (at, "a tab"));
        let (at, what) = tab.or(text.find('\u{a0}').map(|at| (at, "a no-break space")))?;
        let place = Place { line, column: text[..at].chars().count() as u64 + 1 };
        Some(Problem::at(place, format!("this is {what}, where YAML needs plain spaces")))
    })
}

pub fn write(root: &Node) -> Result<String, Problem> {
    serde_saphyr::to_string(root).map_err(|error| Problem::new(error.to_string()))
}

fn place(location: Location) -> Place {
    Place { line: location.line(), column: location.column() }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<Value>::deserialize(deserializer)?;
        Ok(Self { value: spanned.value, place: place(spanned.defined), origin: None })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

macro_rules! as_text {
    ($($method:ident $type:ty),*) => {$(
        fn $method<E: Error>(self, scalar: $type) -> Result<Value, E> {
            Ok(Value::Text(scalar.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    as_text!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str);

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, node)) = map.next_entry::<Spanned<String>, Node>()? {
            entries.push(Entry { key: key.value, key_place: place(key.defined), node });
        }
        Ok(Value::Map(entries))
    }
}

impl Serialize for Node {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.value {
            Value::Null => serializer.serialize_unit(),
            Value::Text(text) => match text.parse::<u64>() {
                Ok(number) if number.to_string() == *text => serializer.serialize_u64(number),
                // What looks like a parameter after interpolation is literal text.
                _ => serializer.serialize_str(&text.replace("${", "$${")),
            },
            Value::List(items) => serializer.collect_seq(items),
            Value::Map(entries) => {
                serializer.collect_map(entries.iter().map(|entry| (&entry.key, &entry.node)))
            }
        }
    }
}
