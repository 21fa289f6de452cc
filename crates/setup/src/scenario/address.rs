//! The address in a dependency's `host:port` or URL.

use std::sync::LazyLock;

use regex::Regex;

static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    let before = r"(?:[A-Za-z][A-Za-z0-9+.:-]*://(?:[^/?#]*@)?)?";
    let host = r"\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+";
    Regex::new(&format!(r"^({before})({host}):([0-9]+)((?:[/?#;][^\x00]*)?)$"))
        .expect("the pattern is valid")
});

/// A host and a port, with the text around them.
pub struct Address<'a> {
    before: &'a str,
    pub host: &'a str,
    pub port: u16,
    after: &'a str,
}

impl<'a> Address<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (_, [before, host, port, after]) = ADDRESS.captures(text)?.extract();
        let port = port.parse().ok().filter(|port| *port > 0)?;
        Some(Self { before, host: host.trim_matches(['[', ']']), port, after })
    }

    /// The same text, with another address in it.
    pub fn moved_to(&self, host: &str, port: u16) -> String {
        format!("{}{host}:{port}{}", self.before, self.after)
    }
}
