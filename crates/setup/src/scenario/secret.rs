//! Recognises secrets in what users write, so that no file or message of a run holds one.

use std::{borrow::Cow, cmp::Reverse, collections::BTreeSet, fmt, sync::LazyLock};

use percent_encoding::percent_decode_str;
use regex::{Captures, Regex, bytes};

use super::node::{Node, Value};

const BLOT: &str = "***";
const NAME: &str = r"[a-z0-9_-]*(?:password|passwd|secret|token|authorization|cookie|(?:api|access|private)[_-]?key)[a-z0-9_-]*|(?:[a-z0-9_-]*[_-])?pass";
const URL_PASSWORD: &str = r"://[^\s:/]*:(\S*)@";
/// A shorter secret is hidden only as a whole word, or it would blot out parts of ordinary ones.
const SHORTEST_INSIDE_WORDS: usize = 6;

static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("^(?:{NAME})$")));
static IN_URL: LazyLock<Regex> = LazyLock::new(|| pattern(URL_PASSWORD));
/// The password of a URL, `NAME=value`, `--name value`, `"name": "value"` and a header.
static SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let assigned = format!(r#"(?:(?-u:\b)(?:{NAME})=|--(?:{NAME}) +)('[^']*'|"[^"]*"|\S+)"#);
    let in_json = format!(r#""(?:{NAME})" *: *"([^"]*)""#);
    let header = r#"(?:authorization|cookie): *([^'"\s][^'"\n]*)"#;
    pattern(&[URL_PASSWORD, &assigned, &in_json, header].join("|"))
});
static IN_YAML: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r#"(?-u:\b)(?:{NAME})["']? *: +(.+)"#)));
/// The value of a setting such as `TOKENIZE=true` or `MAX_TOKENS=100`, which is no secret.
static SETTING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:.{0,2}|[0-9.]{1,5}|true|false|yes|off|none|null)$"));
/// The credentials after a header's scheme, or the value of one cookie.
static CREDENTIALS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:basic|bearer|token) +(\S+)|(?:^|; *)[^=; ]+=([^; ]{6,})"));

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?i){text}")).expect("the pattern is valid")
}

fn secret_of<'a>(found: &Captures<'a>) -> regex::Match<'a> {
    found.iter().skip(1).flatten().next().expect("each alternative captures")
}

fn blot_matches(pattern: &Regex, text: &str) -> String {
    let blotted = pattern.replace_all(text, |found: &Captures<'_>| {
        let (whole, secret) = (found.get_match().range(), secret_of(found).range());
        [&text[whole.start..secret.start], BLOT, &text[secret.end..whole.end]].concat()
    });
    blotted.into_owned()
}

/// Hides what the text itself shows to be a secret.
pub fn blot(text: &str) -> String {
    blot_matches(&SECRET, text)
}

/// Hides the passwords of URLs. It is safe on prose, where a word like "token" names no value.
pub fn blot_urls(text: &str) -> String {
    blot_matches(&IN_URL, text)
}

/// As [`blot`], for a line of YAML that may not even parse.
pub(super) fn blot_yaml(line: &str) -> String {
    blot(&blot_matches(&IN_YAML, line))
}

/// The value of a parameter, a variable or a key, as it may be shown.
pub fn shown(name: &str, value: &str) -> String {
    if SECRET_NAME.is_match(name) { BLOT.to_owned() } else { blot(value) }
}

/// The values that are known to be secret, wherever they may turn up next.
#[derive(Clone, Default)]
pub struct Secrets {
    /// A regular expression for each spelling, the longest first: one may begin with another.
    spellings: BTreeSet<(Reverse<usize>, String)>,
}

impl Secrets {
    /// Learns what [`shown`] would hide.
    pub fn learn(&mut self, name: &str, value: &str) {
        let whole = SECRET_NAME.is_match(name).then_some(value);
        let inside = SECRET.captures_iter(value).map(|found| secret_of(&found).as_str());
        let inside = inside.map(|secret| secret.trim_end_matches(';').trim_matches(['\'', '"']));
        // A log is masked line by line.
        for line in whole.into_iter().chain(inside).flat_map(str::lines).map(str::trim) {
            let parts = CREDENTIALS.captures_iter(line).map(|found| secret_of(&found).as_str());
            parts.chain([line]).filter(|it| !SETTING.is_match(it)).for_each(|it| self.add(it));
        }
    }

    /// Adds a value that is certainly a secret, as it is and as a URL or JSON would spell it.
    pub fn add(&mut self, secret: &str) {
        let decoded = percent_decode_str(secret).decode_utf8_lossy();
        for plain in [secret, &decoded].into_iter().filter(|it| !it.is_empty()) {
            let quoted = serde_json::Value::from(plain).to_string();
            for spelling in [plain, &quoted[1..quoted.len() - 1]] {
                self.spellings.insert((Reverse(spelling.len()), expression(spelling)));
            }
        }
    }

    /// Learns from the variables that a worker inherits.
    pub fn learn_environment(&mut self) {
        for (name, value) in std::env::vars_os() {
            self.learn(&name.to_string_lossy(), &value.to_string_lossy());
        }
    }

    pub(super) fn learn_tree(&mut self, key: &str, node: &Node) {
        match &node.value {
            Value::Null => {}
            Value::Text(text) => self.learn(key, text),
            Value::List(items) => items.iter().for_each(|item| self.learn_tree(key, item)),
            Value::Map(entries) => entries.iter().for_each(|it| self.learn_tree(&it.key, &it.node)),
        }
    }

    pub fn mask(&self) -> Mask {
        let all = Vec::from_iter(self.spellings.iter().map(|(_, expression)| &**expression));
        // Its size follows the scenario's, which has a limit of its own.
        let build = || bytes::RegexBuilder::new(&all.join("|")).size_limit(usize::MAX).build();
        Mask((!all.is_empty()).then(|| build().expect("each spelling is escaped")))
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(BLOT)
    }
}

/// Libraries differ in which characters they percent-encode, so each may be either way.
fn expression(spelling: &str) -> String {
    let each = spelling.chars().map(|character| match character {
        'a'..='z' | 'A'..='Z' | '0'..='9' => character.to_string(),
        ' ' => r"(?: |\+|%20)".to_owned(),
        _ => {
            let text = character.to_string();
            let encoded: String = text.bytes().map(|byte| format!("%{byte:02x}")).collect();
            format!("(?:{}|(?i-u:{encoded}))", regex::escape(&text))
        }
    });
    let expression: String = each.collect();
    match spelling.len() {
        SHORTEST_INSIDE_WORDS.. => expression,
        _ => format!(r"(?-u:\b{{start-half}}){expression}(?-u:\b{{end-half}})"),
    }
}

/// Finds known [`Secrets`] in any text, and hides them.
#[derive(Clone)]
pub struct Mask(Option<bytes::Regex>);

impl Mask {
    pub fn bytes<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        self.0.as_ref().map_or(text.into(), |secret| secret.replace_all(text, BLOT.as_bytes()))
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes())).into_owned()
    }

    pub(super) fn tree(&self, key: &str, node: &mut Node) {
        match &mut node.value {
            Value::Null => {}
            Value::Text(text) => *text = self.text(&shown(key, text)),
            Value::List(items) => items.iter_mut().for_each(|item| self.tree(key, item)),
            Value::Map(entries) => {
                entries.iter_mut().for_each(|it| self.tree(&it.key, &mut it.node));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_however_it_is_spelled() {
        let cases = [
            ("DB_PASSWORD", "hunter2", "app:hunter2@db xhunter2x", "app:***@db x***x"),
            ("URL", "pg://me:p%40ss%2Fword@db", "p@ss/word p%40ss/word", "*** ***"),
            ("TOKEN", "a b&c\"déf", "a+b%26c%22d%C3%A9f a b&c\\\"déf", "*** ***"),
            ("Authorization", "Bearer abc.def.ghi", "got abc.def.ghi", "got ***"),
            ("cookie", "a=1; session=0123abcd", "0123abcd a=1", "*** a=1"),
            ("", "curl -H 'Authorization: Basic dXNlcjpwdw=='", "dXNlcjpwdw==", "***"),
            ("body", r#"{"api_key": "k-123456"}"#, "key k-123456", "key ***"),
            ("PRIVATE_KEY", "first-line\nsecond-line\n", "second-line", "***"),
            ("PGPASSWORD", "pas", "me:pas passed", "me:*** passed"),
            ("TOKENIZE", "true", "true", "true"),
            ("MAX_TOKENS", "100", "100", "100"),
        ];
        for (name, value, text, masked) in cases {
            let mut secrets = Secrets::default();
            secrets.learn(name, value);
            assert_eq!(secrets.mask().text(text), masked, "{name}");
        }
    }
}
