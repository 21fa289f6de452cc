//! The spellings of DATABASE_URL: a URL, with SQLAlchemy's or JDBC's prefix or none, or key=value.

use std::{path::Path, sync::LazyLock};

use percent_encoding::percent_decode_str;
use regex::Regex;

use crate::tap::DependencyAddress;

const DEFAULT_PORT: u16 = 5432;
/// Where builds of libpq look for the server when no host is given.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];
const ADDRESS_KEYS: [&str; 3] = ["hostaddr", "host", "port"];

static URL: LazyLock<Regex> = LazyLock::new(|| {
    let scheme = r"(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?://";
    pattern(&format!(r"^({scheme})((?:[^/?]*@)?)(\[[^\]]*\]|[^:/?]*):?([^/?]*)([^?]*)\??(.*)$"))
});
static PAIR: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\s*([a-z_]+)\s*=\s*('(?:[^'\\]|\\.)*'|\S+)\s*"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// Drops what SQLAlchemy and JDBC add to a URL's scheme.
pub fn without_driver(text: &str) -> String {
    match URL.captures(text) {
        Some(found) => format!("postgresql://{}", &text[found[1].len()..]),
        None => text.to_owned(),
    }
}

/// A PostgreSQL connection string, taken apart so that its address can be replaced.
pub struct DatabaseUrl<'a> {
    /// The scheme, the login and the path, unless it has the key=value form.
    url: Option<[&'a str; 3]>,
    /// Each key and its value as written. A later one overrides an earlier one.
    settings: Vec<(&'a str, &'a str)>,
}

impl<'a> DatabaseUrl<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        if let Some(found) = URL.captures(text) {
            let (_, [scheme, login, host, port, path, query]) = found.extract();
            let query = query.split('&').filter_map(|pair| pair.split_once('='));
            let settings = [("host", host), ("port", port)].into_iter().chain(query).collect();
            return Some(Self { url: Some([scheme, login, path]), settings });
        }
        let pairs = PAIR.captures_iter(text).map(|found| found.extract().1);
        let settings: Vec<_> = pairs.map(|[key, value]| (key, value)).collect();
        let is_libpq = PAIR.replace_all(text, "").is_empty()
            && settings.iter().any(|(key, _)| matches!(*key, "host" | "hostaddr" | "dbname"))
            && settings.iter().all(|(key, value)| *key == "password" || !value.contains(';'));
        is_libpq.then_some(Self { url: None, settings })
    }

    pub fn setting(&self, key: &str) -> Option<String> {
        let (_, value) = self.settings.iter().rfind(|it| it.0 == key && !it.1.is_empty())?;
        Some(match self.url {
            Some(_) => percent_decode_str(value).decode_utf8_lossy().into_owned(),
            None => value.trim_matches('\'').to_owned(),
        })
    }

    /// Where a client with these variables would connect. `None` unless that is one known server.
    pub fn address(&self, variable: impl Fn(&str) -> Option<String>) -> Option<DependencyAddress> {
        let given =
            |key: &str| self.setting(key).or(variable(&format!("PG{}", key.to_uppercase())));
        let port = given("port").map_or(Some(DEFAULT_PORT), |port| port.parse().ok())?;
        let socket = |folder: &str| Path::new(folder).join(format!(".s.PGSQL.{port}"));
        match given("hostaddr").or_else(|| given("host")) {
            Some(host) if host.contains([',', '@']) => None,
            Some(host) if host.starts_with('/') => Some(DependencyAddress::Unix(socket(&host))),
            Some(host) => Some(DependencyAddress::Tcp(host.trim_matches(['[', ']']).into(), port)),
            None if given("service").is_some() => None,
            None => Some(match SOCKET_FOLDERS.map(socket).into_iter().find(|it| it.exists()) {
                Some(path) => DependencyAddress::Unix(path),
                None => DependencyAddress::Tcp("localhost".to_owned(), port),
            }),
        }
    }

    /// The same connection string, with another address in it.
    pub fn moved_to(&self, host: &str, port: u16) -> String {
        let kept = self.settings.iter().filter(|(key, _)| !ADDRESS_KEYS.contains(key));
        let mut kept: Vec<_> = kept.map(|(key, value)| format!("{key}={value}")).collect();
        let Some([scheme, login, path]) = self.url else {
            kept.push(format!("host={host} port={port}"));
            return kept.join(" ");
        };
        let mark = if kept.is_empty() { "" } else { "?" };
        format!("{scheme}{login}{host}:{port}{path}{mark}{}", kept.join("&"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_keeps_all_but_its_address() {
        let tcp = |host: &str, port| DependencyAddress::Tcp(host.into(), port);
        let unix = |path: &str| DependencyAddress::Unix(path.into());
        let cases = [
            ("postgres://u:p%40@db/app", tcp("db", 5432), "postgres://u:p%40@tap:1/app"),
            (
                "postgresql+psycopg://[::1]:7/a?x=y",
                tcp("::1", 7),
                "postgresql+psycopg://tap:1/a?x=y",
            ),
            (
                "jdbc:postgresql://db:7/a?user=u@v",
                tcp("db", 7),
                "jdbc:postgresql://tap:1/a?user=u@v",
            ),
            ("postgres://u@/a?host=/run&port=7", unix("/run/.s.PGSQL.7"), "postgres://u@tap:1/a"),
            ("postgres://%2Frun/a", unix("/run/.s.PGSQL.5432"), "postgres://tap:1/a"),
            ("postgres:///a", tcp("inherited", 5432), "postgres://tap:1/a"),
            (
                "host=db password='a port=2' port = 7",
                tcp("db", 7),
                "password='a port=2' host=tap port=1",
            ),
        ];
        for (text, address, moved) in cases {
            let url = DatabaseUrl::parse(text).unwrap();
            let variable = |name: &str| (name == "PGHOST").then(|| "inherited".to_owned());
            assert_eq!((url.address(variable), &*url.moved_to("tap", 1)), (Some(address), moved));
        }
        for text in
            ["mysql://db/a?host=x", "sqlite:///a", "host=db;port=7", "", "postgres://a:1,b:2/c"]
        {
            assert_eq!(
                DatabaseUrl::parse(text).and_then(|it| it.address(|_| None)),
                None,
                "{text}"
            );
        }
    }
}
