//! Where a broker is, and how to log in to it.

use std::{fmt, path::PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

use super::{Protocol, schemes};

/// `Display` and `Debug` leave the password out.
#[derive(Clone, PartialEq, Eq)]
pub struct Endpoint {
    pub protocol: &'static Protocol,
    pub host: String,
    pub port: u16,
    /// Further nodes of the same cluster, tried in turn.
    pub failover: Vec<(String, u16)>,
    pub user: Option<String>,
    pub password: Option<String>,
    /// The URL's path: a virtual host or namespace.
    pub vhost: Option<String>,
    /// Present when the scheme asks for TLS.
    pub tls: Option<TlsFiles>,
    /// The broker's HTTP management API, which takes the same login.
    pub admin_url: Option<Url>,
}

/// PEM files. Without a CA file, the system's roots are trusted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsFiles {
    pub ca: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl Endpoint {
    /// Errors never quote the URL, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, String> {
        const ENCODE: &str = "in a password, write / ? # % as %2F %3F %23 %25, \
                              or set ACKCHECK_PASSWORD instead";
        let url = Url::parse(text).map_err(|why| format!("the URL is invalid: {why}; {ENCODE}"))?;
        let (protocol, tls) = Protocol::of(url.scheme())
            .ok_or_else(|| format!("the URL must start with {}", schemes(false)))?;
        if url.query().is_some() || url.fragment().is_some() || url.path().contains('@') {
            return Err(format!("the URL takes no query or fragment; {ENCODE}"));
        }
        let decoded = |part: &str| {
            (!part.is_empty()).then(|| percent_decode_str(part).decode_utf8_lossy().into_owned())
        };
        let host = url.host_str().ok_or("the URL names no host")?;
        Ok(Self {
            protocol,
            host: host.trim_matches(['[', ']']).to_owned(),
            port: url.port().unwrap_or(protocol.scheme(tls).port),
            failover: Vec::new(),
            user: decoded(url.username()),
            password: url.password().and_then(decoded),
            vhost: decoded(url.path().strip_prefix('/').unwrap_or_default()),
            tls: tls.then(TlsFiles::default),
            admin_url: None,
        })
    }

    /// The URL with its password, for handing to a client.
    pub fn url_with_password(&self) -> String {
        self.url(self.password.as_deref())
    }

    /// As it stands in a URL. Many clients do not decode, so nothing is encoded needlessly.
    pub fn encoded(part: &str) -> String {
        const RESERVED: &AsciiSet =
            &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
        utf8_percent_encode(part, RESERVED).to_string()
    }

    fn url(&self, password: Option<&str>) -> String {
        let encoded = Self::encoded;
        let scheme = self.protocol.scheme(self.tls.is_some()).name;
        let login = match (&self.user, password) {
            (Some(user), Some(password)) => format!("{}:{}@", encoded(user), encoded(password)),
            (Some(user), None) => format!("{}@", encoded(user)),
            (None, Some(password)) => format!(":{}@", encoded(password)),
            (None, None) => String::new(),
        };
        let host =
            if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        let path = self.vhost.as_deref().map(|vhost| format!("/{}", encoded(vhost)));
        format!("{scheme}://{login}{host}:{}{}", self.port, path.unwrap_or_default())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url(None))
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_awkward_password_is_read_raw_or_encoded_and_never_shown() {
        for text in [r"amqps://me:a:b@c\d@host/%2F", "amqps://me:a%3Ab%40c%5Cd@host/%2F"] {
            let endpoint = Endpoint::parse(text).unwrap();
            assert_eq!(endpoint.password.as_deref(), Some(r"a:b@c\d"));
            assert_eq!(format!("{endpoint:?}"), "amqps://me@host:5671/%2F");
            assert_eq!(Endpoint::parse(&endpoint.url_with_password()), Ok(endpoint));
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for text in ["stomp://me:sec/ret@host", "stomp://me:1#ret@host", "http://me:ret@host"] {
            assert!(!Endpoint::parse(text).unwrap_err().contains("ret"), "{text}");
        }
    }
}
