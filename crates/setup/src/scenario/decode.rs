//! Fills typed settings from the tree, and gives every error a place.
//!
//! Three shorthands hold everywhere: a bare name is a choice with its defaults (`- drain`), a
//! bare value fills a group of settings' first key (`work: 20ms`), and one item is a list of one.

use std::{borrow::Cow, fmt, marker::PhantomData, ops::Deref};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{
    Deserialize, Deserializer,
    de::{
        self, DeserializeOwned, DeserializeSeed, EnumAccess, IntoDeserializer, MapAccess,
        SeqAccess, VariantAccess, Visitor, value::SeqDeserializer,
    },
    forward_to_deserialize_any,
};

use super::node::{Entry, Node, Place, Problem, Value, unknown};

pub fn decode<T: DeserializeOwned>(node: &Node) -> Result<T, Problem> {
    fill(PhantomData, node)
}

fn fill<'de, S: DeserializeSeed<'de>>(seed: S, node: &Node) -> Result<S::Value, Problem> {
    seed.deserialize(node).map_err(|mut problem| {
        if let (None, Some(origin)) = (problem.place, &node.origin) {
            problem.message += &format!(" ({origin})");
        }
        problem.within(node.place)
    })
}

impl de::Error for Problem {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message.to_string())
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        Self::new(unknown("key", field, expected.iter().copied()))
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        Self::new(unknown("choice", variant, expected.iter().copied()))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(format!("the key `{field}` is missing here"))
    }
}

impl Node {
    fn text(&self) -> Result<&str, Problem> {
        match &self.value {
            Value::Text(text) => Ok(text),
            Value::Null => Err(Problem::new("a value is missing here")),
            _ => Err(Problem::new("expected a single value here, not a list or a group of keys")),
        }
    }
}

impl<'de> Deserializer<'de> for &Node {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_str(self.text()?)
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 i128 u8 u128 f32 f64 char str string bytes byte_buf unit unit_struct tuple
        tuple_struct identifier
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.text()?.trim().to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => visitor.visit_bool(true),
            "false" | "no" | "off" | "0" => visitor.visit_bool(false),
            other => Err(Problem::new(format!("expected true or false, not `{other}`"))),
        }
    }

    fn deserialize_u16<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_u64(visitor)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_u64(visitor)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_u64(
            super::scalar::whole(self.text()?, 0, u32::MAX).map_err(Problem::new)?.into(),
        )
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        if name != AT {
            return visitor.visit_newtype_struct(self);
        }
        visitor.visit_seq(Located { node: self, gave_place: false })
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_seq(Items(match &self.value {
            Value::Null => [].iter(),
            Value::List(items) => items.iter(),
            _ => std::slice::from_ref(self).iter(),
        }))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let entries = match &self.value {
            Value::Null => &[][..],
            Value::Map(entries) => entries,
            _ => return Err(Problem::new("expected `key: value` lines here")),
        };
        visitor.visit_map(Entries(entries))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let (Value::Text(_) | Value::List(_), Some(&first)) = (&self.value, fields.first()) else {
            return self.deserialize_map(visitor);
        };
        let only = Entry { key: first.to_owned(), key_place: self.place, node: self.clone() };
        visitor.visit_map(Entries(&[only]))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let choices = || variants.join(", ");
        match &self.value {
            Value::Text(name) => {
                let node = Node { value: Value::Null, ..self.clone() };
                visitor.visit_enum(&Entry { key: name.clone(), key_place: self.place, node })
            }
            Value::Map(entries) => match &entries[..] {
                [entry] => visitor.visit_enum(entry),
                [first, second, ..] => {
                    let (first, stray) = (&first.key, &second.key);
                    let message = format!(
                        "`{stray}` is beside `{first}`; indent it under `{first}`, or start a new item"
                    );
                    Err(Problem::at(second.key_place, message))
                }
                [] => Err(Problem::new(format!("expected one of: {}", choices()))),
            },
            _ => Err(Problem::new(format!("expected one of: {}", choices()))),
        }
    }
}

impl Entry {
    fn key_node(&self) -> Node {
        Node { value: Value::Text(self.key.clone()), place: self.key_place, origin: None }
    }
}

struct Items<'a>(std::slice::Iter<'a, Node>);

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Problem;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Problem> {
        self.0.next().map(|node| fill(seed, node)).transpose()
    }
}

struct Entries<'a>(&'a [Entry]);

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Problem;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Problem> {
        self.0.first().map(|entry| fill(seed, &entry.key_node())).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Problem> {
        let entry = self.0.split_off_first().ok_or_else(|| Problem::new("a key is missing"))?;
        fill(seed, &entry.node)
    }
}

impl<'de> EnumAccess<'de> for &Entry {
    type Error = Problem;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Problem> {
        Ok((fill(seed, &self.key_node())?, self))
    }
}

impl<'de> VariantAccess<'de> for &Entry {
    type Error = Problem;

    fn unit_variant(self) -> Result<(), Problem> {
        match &self.node.value {
            Value::Null => Ok(()),
            Value::Map(entries) if entries.is_empty() => Ok(()),
            _ => Err(Problem::at(self.node.place, format!("`{}` takes no settings", self.key))),
        }
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Problem> {
        fill(seed, &self.node)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Problem> {
        self.node.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        self.node.deserialize_struct("", fields, visitor)
    }
}

/// A value that remembers its place, for errors that only the whole scenario reveals.
#[derive(Clone, Copy, Debug, Default)]
pub struct At<T> {
    pub value: T,
    pub place: Place,
}

/// The name by which [`At`] asks for a place along with its value.
const AT: &str = "$At";

impl<T> At<T> {
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::at(self.place, message)
    }
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

struct Located<'a> {
    node: &'a Node,
    gave_place: bool,
}

impl<'de> SeqAccess<'de> for Located<'_> {
    type Error = Problem;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Problem> {
        if std::mem::replace(&mut self.gave_place, true) {
            return fill(seed, self.node).map(Some);
        }
        let Place { line, column } = self.node.place;
        let numbers =
            [line, column].into_iter().map(IntoDeserializer::<Problem>::into_deserializer);
        seed.deserialize(SeqDeserializer::new(numbers)).map(Some)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Parts<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Parts<T> {
            type Value = At<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a value")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<At<T>, A::Error> {
                let (line, column) = parts.next_element()?.unwrap_or_default();
                let value = parts.next_element()?.ok_or_else(|| de::Error::custom("no value"))?;
                Ok(At { value, place: Place { line, column } })
            }
        }
        deserializer.deserialize_newtype_struct(AT, Parts(PhantomData))
    }
}

impl<T: JsonSchema> JsonSchema for At<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// `key: value` lines whose keys the user chooses, in the order written.
#[derive(Clone, Debug)]
pub struct Named<T>(pub Vec<(At<String>, T)>);

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Pairs<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Pairs<T> {
            type Value = Named<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("`key: value` lines")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Named<T>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose())
                    .collect::<Result<_, _>>()
                    .map(Named)
            }
        }
        deserializer.deserialize_map(Pairs(PhantomData))
    }
}
