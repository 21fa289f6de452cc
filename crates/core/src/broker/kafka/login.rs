//! The start of every connection: the broker's versions, and SASL if the URL has a user.

use std::sync::atomic::{AtomicUsize, Ordering};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::{Bytes, BytesMut};
use kafka_protocol::{ResponseError, messages::*, protocol::Request};

use super::{
    codec::{self, Answer, Api, text},
    scram::{Hash, Scram},
};
use crate::broker::{
    BrokerError::{self, Refused, Unreachable},
    Endpoint, pump,
    transport::{Stream, handshake_error},
};

/// In the order in which they are tried. A user may exist under only one of those that are on.
const MECHANISMS: [(&str, Option<Hash>); 3] =
    [("SCRAM-SHA-512", Some(Hash::Sha512)), ("SCRAM-SHA-256", Some(Hash::Sha256)), ("PLAIN", None)];

/// Logs in, and remembers which mechanism worked.
pub struct Login {
    credentials: Option<(String, String)>,
    /// Those of [`MECHANISMS`] that the URL allows.
    allowed: Vec<usize>,
    known_good: AtomicUsize,
}

/// A connection that is ready for any request.
pub struct Greeted {
    pub stream: Stream,
    input: BytesMut,
    pub versions: ApiVersionsResponse,
    pub mechanism: Option<&'static str>,
}

/// Why one mechanism did not get in. The broker hangs up after either.
enum Denial {
    NotOffered(String),
    Failed(String),
}

impl Login {
    pub fn new(endpoint: &Endpoint) -> Answer<Self> {
        let is_allowed = |&index: &usize| {
            endpoint.vhost.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(MECHANISMS[index].0))
        };
        let allowed = Vec::from_iter((0..MECHANISMS.len()).filter(is_allowed));
        let wrong_path =
            "a Kafka URL's path, if it has one, is SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN";
        let known_good = AtomicUsize::new(*allowed.first().ok_or(Refused(wrong_path.into()))?);
        let password = endpoint.password.clone().unwrap_or_default();
        Ok(Self {
            credentials: endpoint.user.clone().map(|it| (it, password)),
            allowed,
            known_good,
        })
    }

    /// Each mechanism after the first needs a connection of its own, which `redial` makes.
    pub async fn greet<F>(&self, stream: Stream, redial: impl Fn() -> F) -> Answer<Greeted>
    where
        F: Future<Output = Answer<Stream>>,
    {
        let Some((user, password)) = &self.credentials else { return Greeted::new(stream).await };
        let first = self.known_good.load(Ordering::Relaxed);
        let mut order = self.allowed.clone();
        order.sort_by_key(|&index| index != first);
        let (mut unused, mut denial) = (Some(stream), Denial::NotOffered(String::new()));
        for index in order {
            let stream = match unused.take() {
                Some(stream) => stream,
                None => redial().await?,
            };
            let mut greeted = Greeted::new(stream).await?;
            match (greeted.authenticate(MECHANISMS[index], user, password).await?, &denial) {
                (None, _) => {
                    self.known_good.store(index, Ordering::Relaxed);
                    return Ok(Greeted { mechanism: Some(MECHANISMS[index].0), ..greeted });
                }
                (Some(Denial::NotOffered(_)), Denial::Failed(_)) => {}
                (Some(latest), _) => denial = latest,
            }
        }
        Err(Refused(match denial {
            Denial::NotOffered(offer) => format!("the broker offers a login only by {offer}"),
            Denial::Failed(words) => format!("the broker refused the login: {words}"),
        }))
    }
}

impl Greeted {
    async fn new(stream: Stream) -> Answer<Self> {
        let versions = ApiVersionsResponse::default();
        let mut greeted = Self { stream, input: BytesMut::new(), versions, mechanism: None };
        greeted.versions = greeted.ask(&hello()).await?;
        match offers::<JoinGroupRequest>(&greeted.versions) {
            true => Ok(greeted),
            false => Err(Refused("this is no broker of Kafka 2.5 or later".into())),
        }
    }

    async fn ask<R: Api>(&mut self, request: &R) -> Answer<R::Response> {
        let broken = |why| handshake_error(&why);
        let request = codec::request(0, &text("ackcheck"), request)?;
        pump::send(&mut self.stream, &request).await.map_err(broken)?;
        loop {
            if let Some(frame) = codec::cut(&mut self.input).map_err(Refused)? {
                return Ok(codec::response(&frame, R::VERSION).map_err(Refused)?.1);
            }
            if pump::fill(&mut self.stream, &mut self.input).await.map_err(broken)? == 0 {
                return Err(Unreachable("the broker hung up during the handshake".into()));
            }
        }
    }

    async fn authenticate(
        &mut self,
        (mechanism, hash): (&str, Option<Hash>),
        user: &str,
        password: &str,
    ) -> Answer<Option<Denial>> {
        let offer = SaslHandshakeRequest::default().with_mechanism(text(mechanism));
        let offer = self.ask(&offer).await?;
        if offer.error_code == ResponseError::IllegalSaslState.code() {
            return Err(Refused("this listener takes no login; leave it out of the URL".into()));
        }
        if offer.error_code != 0 {
            let names = Vec::from_iter(offer.mechanisms.iter().map(|it| it.as_str()));
            return Ok(Some(Denial::NotOffered(names.join(" or "))));
        }
        let Some(hash) = hash else {
            return Ok(self.exchange(format!("\0{user}\0{password}")).await?.err());
        };
        let scram = Scram::new(hash, user, nonce()?);
        let challenge = match self.exchange(scram.first()).await? {
            Ok(challenge) => challenge,
            Err(denial) => return Ok(Some(denial)),
        };
        let impostor = || Refused("the broker's side of the SCRAM login is not valid".into());
        let (proof, expected) =
            scram.prove(&String::from_utf8_lossy(&challenge), password).ok_or_else(impostor)?;
        match self.exchange(proof).await? {
            Ok(last) if last != expected => Err(impostor()),
            last => Ok(last.err()),
        }
    }

    async fn exchange(&mut self, token: String) -> Answer<Result<Bytes, Denial>> {
        let reply =
            self.ask(&SaslAuthenticateRequest::default().with_auth_bytes(token.into())).await?;
        let verdict = codec::check_with(reply.error_code, reply.error_message.as_ref());
        Ok(verdict.map(|()| reply.auth_bytes).map_err(|why| Denial::Failed(why.to_string())))
    }
}

/// A broker answers it at any time, so it also serves as a heart-beat.
pub fn hello() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(text("ackcheck"))
        .with_client_software_version(text(env!("CARGO_PKG_VERSION")))
}

pub fn offers<R: Api + Request>(versions: &ApiVersionsResponse) -> bool {
    let mut own = versions.api_keys.iter().filter(|it| it.api_key == R::KEY);
    own.any(|it| (it.min_version..=it.max_version).contains(&R::VERSION))
}

fn nonce() -> Result<String, BrokerError> {
    let random = ring::rand::generate::<[u8; 18]>(&ring::rand::SystemRandom::new());
    let random = random.map_err(|_| Refused("the system gives no random numbers".into()))?;
    Ok(STANDARD.encode(random.expose()))
}
