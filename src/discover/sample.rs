//! Makes a message's template out of a sample, by finding the field that identifies it.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::scenario::template::{self, IDENTITIES};

static UUID: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}").expect("the pattern is valid")
});
static ID_NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(?:(?:^|[_.-])(?i:id|uuid|guid)|[a-z0-9](?:Id|ID|Uuid|UUID|Guid))$")
        .expect("the pattern is valid")
});
/// Stands for `{{number}}` while the sample is still JSON.
const BARE_NUMBER: &str = "{{ number }}";

/// A sample in JSON.
pub struct Sample(Value);

/// Whether a text names its message already.
pub fn is_template(text: &str) -> bool {
    template::names(text).any(|name| IDENTITIES.contains(&name))
}

/// For a sample that is not JSON: its one UUID is its id.
pub fn template_of_text(text: &str) -> Option<String> {
    let id = UUID.find(text)?.as_str();
    UUID.find_iter(text).all(|it| it.as_str() == id).then(|| text.replace(id, "{{uuid}}"))
}

impl Sample {
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().map(Self)
    }

    /// Each text and whole number, by a path such as `order.items.0.sku`.
    fn fields(&mut self) -> Vec<(String, &mut Value)> {
        fn walk<'a>(path: String, value: &'a mut Value, all: &mut Vec<(String, &'a mut Value)>) {
            let under = |key: &str| match path.is_empty() {
                true => key.to_owned(),
                false => format!("{path}.{key}"),
            };
            match value {
                Value::Object(map) => {
                    map.iter_mut().for_each(|(key, it)| walk(under(key), it, all))
                }
                Value::Array(items) => (items.iter_mut().enumerate())
                    .for_each(|(index, it)| walk(under(&index.to_string()), it, all)),
                value if value.is_string() || value.is_u64() => all.push((path, value)),
                _ => {}
            }
        }
        let mut all = Vec::new();
        walk(String::new(), &mut self.0, &mut all);
        all
    }

    /// The fields that may be its id. One alone is taken for it.
    pub fn candidates(&mut self) -> Vec<String> {
        let fields = self.fields();
        let is_uuid = |value: &Value| value.as_str().is_some_and(|it| UUID.is_match(it));
        // A field that merely holds a UUID, or is named like an id, may be a customer's.
        type Test<'a> = &'a dyn Fn(&str, &Value) -> bool;
        let tests: [Test; 4] = [
            &|path, _| path.eq_ignore_ascii_case("id"),
            &|path, value| is_uuid(value) || ID_NAME.is_match(path),
            &|_, value| value.is_string(),
            &|_, _| true,
        ];
        let passing = tests.into_iter().map(|test| {
            let mut found = Vec::from_iter(fields.iter().filter(|(path, it)| test(path, it)));
            // One text in several fields is one id.
            let mut seen = Vec::new();
            found.retain(|(_, it)| {
                !it.is_string()
                    || !seen.contains(&it) && {
                        seen.push(it);
                        true
                    }
            });
            Vec::from_iter(found.into_iter().map(|(path, _)| path.clone()))
        });
        passing.into_iter().find(|found| !found.is_empty()).unwrap_or_default()
    }

    /// Puts a placeholder of the same type in that field, and in any other with the same text.
    /// The error lists the fields that there are.
    pub fn mark(&mut self, field: &str) -> Result<(), Vec<String>> {
        let fields = self.fields();
        let Some(id) = fields.iter().find(|(path, _)| path == field).map(|it| it.1.clone()) else {
            return Err(fields.into_iter().map(|(path, _)| path).collect());
        };
        let placeholder = match id.as_str() {
            None => BARE_NUMBER.to_owned(),
            Some(text) if UUID.is_match(text) => UUID.replace(text, "{{uuid}}").into_owned(),
            Some(text) if text.parse::<u64>().is_ok() => "{{number}}".to_owned(),
            // Unlike {{id}}, it has no slash to break a path or a key.
            Some(_) => "{{uuid}}".to_owned(),
        };
        let is_repeatable = id.as_str().is_some_and(|it| it.len() >= 4);
        for (path, value) in fields {
            if path == field || is_repeatable && *value == id {
                *value = placeholder.as_str().into();
            }
        }
        Ok(())
    }

    /// The whole as a template, or the part at a JSON pointer.
    pub fn text(&self, pointer: &str) -> Option<String> {
        let text = self.0.pointer(pointer)?.to_string();
        Some(text.replace(&format!("\"{BARE_NUMBER}\""), "{{number}}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: &str = "0b6f4c1e-aaaa-4aaa-baaa-cccccccccccc";

    #[test]
    fn the_id_is_found_and_keeps_its_type() {
        let cases = [
            (r#"{"orderId":"ONE","paid":7}"#, r#"{"orderId":"{{uuid}}","paid":7}"#),
            (r#"{"id":7,"user_id":7}"#, r#"{"id":{{number}},"user_id":7}"#),
            (r#"{"a":{"job_id":"12"},"b":"x"}"#, r#"{"a":{"job_id":"{{number}}"},"b":"x"}"#),
            (
                r#"{"ref":"urn:ONE","to":"urn:ONE"}"#,
                r#"{"ref":"urn:{{uuid}}","to":"urn:{{uuid}}"}"#,
            ),
            (r#"["A-17",1299]"#, r#"["{{uuid}}",1299]"#),
        ];
        for (text, template) in cases {
            let mut sample = Sample::parse(&text.replace("ONE", ONE)).unwrap();
            let [field] = &sample.candidates()[..] else { panic!("{text}") };
            sample.mark(field).unwrap();
            assert_eq!(sample.text("").unwrap(), template);
        }
    }

    #[test]
    fn an_id_in_doubt_is_not_guessed() {
        let text = format!(r#"{{"order_id":1,"customer":"{ONE}","note":"x"}}"#);
        let mut sample = Sample::parse(&text).unwrap();
        assert_eq!(sample.candidates(), ["order_id", "customer"]);
        assert_eq!(sample.mark("order").unwrap_err(), ["order_id", "customer", "note"]);
        assert_eq!(template_of_text(&format!("<a>{ONE}</a>")).unwrap(), "<a>{{uuid}}</a>");
        assert_eq!(template_of_text(&format!("{ONE} {}", ONE.replace('c', "d"))), None);
    }
}
