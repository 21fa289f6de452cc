//! A broker's HTTP management API.

use bytes::Bytes;
use percent_encoding::percent_decode_str;
use reqwest::{Client, Method, RequestBuilder, StatusCode, redirect};
use serde::de::DeserializeOwned;
use url::Url;

use super::{BrokerError, Endpoint, tls};

/// The most of an error page that is quoted.
const QUOTED_CHARS: usize = 300;

/// Uses the endpoint's login and TLS files. It follows no redirect and uses no proxy, so the
/// login goes only where the user pointed it.
#[derive(Clone)]
pub struct Admin {
    client: Client,
    base: Url,
    endpoint: Endpoint,
    token: Option<String>,
}

impl Admin {
    /// `None` if the endpoint names no management API.
    pub fn new(endpoint: &Endpoint) -> Result<Option<Self>, BrokerError> {
        let Some(base) = endpoint.admin_url.clone() else { return Ok(None) };
        let config = match base.scheme() {
            "https" => tls::config(&endpoint.tls.clone().unwrap_or_default())?,
            _ => tls::trusting_nobody()?,
        };
        let builder = Client::builder().no_proxy().redirect(redirect::Policy::none());
        let client = builder.tls_backend_preconfigured(config).build().map_err(unreachable)?;
        Ok(Some(Self { client, base, endpoint: endpoint.clone(), token: None }))
    }

    /// Sends the password as a bearer token if the login's user has this name.
    pub fn with_token_user(mut self, name: &str) -> Self {
        if self.base.username() == name {
            let password = self.base.password().unwrap_or_default();
            self.token = Some(percent_decode_str(password).decode_utf8_lossy().into_owned());
            let _ = (self.base.set_password(None), self.base.set_username(""));
        } else if self.base.username().is_empty() && self.endpoint.user.as_deref() == Some(name) {
            self.token = self.endpoint.password.clone();
        }
        self
    }

    /// A request for `segments` below the base URL. Each is percent-encoded, so may be any text.
    pub fn request(
        &self,
        method: Method,
        segments: &[&str],
        query: &[(&str, &str)],
    ) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        // `url` leaves these as they are, and RabbitMQ refuses such a path.
        let strict = ['^', '|', '[', ']'].into_iter().fold(url.path().to_owned(), |path, sign| {
            path.replace(sign, &format!("%{:02X}", sign as u8))
        });
        url.set_path(&strict);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        // A login in the management URL itself is sent by reqwest, and wins.
        let request = self.client.request(method, url);
        match (&self.token, &self.endpoint.user) {
            (Some(token), _) => request.bearer_auth(token),
            (None, Some(user)) if self.base.username().is_empty() => {
                request.basic_auth(user, self.endpoint.password.as_ref())
            }
            _ => request,
        }
    }

    /// The scheme, host and port.
    pub fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    /// Reads the reply as JSON, an empty one as `null`. `None` means 404.
    pub async fn send<T: DeserializeOwned>(
        request: RequestBuilder,
    ) -> Result<Option<T>, BrokerError> {
        Self::fetch(request).await?.map(|body| parse(&body)).transpose()
    }

    /// The reply's body. `None` means 404.
    pub async fn fetch(request: RequestBuilder) -> Result<Option<Bytes>, BrokerError> {
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let body = response.bytes().await.map_err(unreachable)?;
        if status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        if status.is_success() {
            return Ok(Some(body));
        }
        let quoted: String = String::from_utf8_lossy(&body).chars().take(QUOTED_CHARS).collect();
        let why = format!("the management API answered {status}: {}", quoted.trim());
        Err(if status.is_server_error() {
            BrokerError::Unreachable(why)
        } else {
            BrokerError::Refused(why)
        })
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        segments: &[&str],
        query: &[(&str, &str)],
    ) -> Result<Option<T>, BrokerError> {
        Self::send(self.request(Method::GET, segments, query)).await
    }
}

pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, BrokerError> {
    serde_json::from_slice(if body.is_empty() { b"null" } else { body }).map_err(|why| {
        BrokerError::Refused(format!("the management API's reply is not its JSON: {why}"))
    })
}

/// For what only the management API can do, when none was named.
pub fn missing(to_do: &str, usual_url: &str) -> BrokerError {
    BrokerError::Refused(format!(
        "only the broker's management API can {to_do}; name it with --admin-url, such as {usual_url}"
    ))
}

fn unreachable(error: reqwest::Error) -> BrokerError {
    let why = anyhow::Error::new(error.without_url());
    BrokerError::Unreachable(format!("the management API could not be reached: {why:#}"))
}
