//! `{{name}}` in a message, a variable or a pattern: filled while the run goes on.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};

/// Only a word between the braces counts, so that JSON needs no escaping.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{ *([A-Za-z_]+) *\}\}").expect("the pattern is valid"));

/// Three spellings of a message's identity, for fields of different types.
pub const IDENTITIES: [&str; 3] = ["id", "uuid", "number"];

/// Where a user's producer is to listen.
pub const PORT: &str = "PORT";

/// What ackcheck sets in a worker's environment.
pub const VARIABLES: [&str; 13] = [
    "BROKER_URL",
    "BROKER_HOST",
    "BROKER_PORT",
    "BROKER_USER",
    "BROKER_PASSWORD",
    "BROKER_VHOST",
    "BROKER_CA_FILE",
    "INPUT_QUEUE",
    "INPUT_GROUP",
    "OUTPUT_QUEUE",
    "DEAD_QUEUE",
    "STUB_URL",
    "WORKER_REPLICA",
];

pub fn names(text: &str) -> impl Iterator<Item = &str> {
    PLACEHOLDER.captures_iter(text).map(|found| found.extract::<1>().1[0])
}

pub fn fill(text: &str, value: impl Fn(&str) -> String) -> Cow<'_, str> {
    PLACEHOLDER.replace_all(text, |found: &Captures<'_>| value(&found[1]))
}

/// Fills one placeholder, and leaves the others.
pub fn fill_one(text: &str, name: &str, value: &str) -> String {
    let filled =
        |found: &Captures<'_>| if found[1] == *name { value } else { &found[0] }.to_owned();
    PLACEHOLDER.replace_all(text, filled).into_owned()
}

/// Picks the lines of a worker's output, or the results, that are evidence.
pub fn log_pattern(text: &str) -> Result<regex::bytes::Regex, regex::Error> {
    regex::bytes::Regex::new(&fill(text, |_| r"\S+".to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_braces_of_json_are_left_alone() {
        let text = r#"{"a":{"n":{{number}}},"b":[{}],"c":"{{ id }}"}"#;
        assert_eq!(names(text).collect::<Vec<_>>(), ["number", "id"]);
        assert_eq!(
            fill(text, |name| format!("${name}")),
            r#"{"a":{"n":$number},"b":[{}],"c":"$id"}"#
        );
    }
}
