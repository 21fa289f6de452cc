//! One connection, timed phase by phase.

use std::{
    net::IpAddr,
    time::{Duration, Instant, SystemTime},
};

use serde::Serialize;
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

use super::{diagnosing, millis, round_trip::RoundTrip, within};
use crate::broker::{
    BrokerError, Command, Driver, Link, LinkEvent, tls,
    transport::{Dialer, connect_tcp},
};

const TLS: &str = "tls";
const SECONDS_A_DAY: i64 = 86_400;

#[derive(Debug, Default, Serialize)]
pub struct Diagnosis {
    /// Without its password.
    pub url: String,
    pub steps: Vec<Step>,
    pub failed_phase: Option<&'static str>,
    pub error: Option<String>,
    pub server: Option<Server>,
    pub tls: Option<Tls>,
    pub pubsub: Option<RoundTrip>,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub phase: &'static str,
    pub ok: bool,
    pub ms: f64,
    /// What was found, or why it failed.
    pub detail: String,
}

#[derive(Debug, Serialize)]
pub struct Server {
    pub product: String,
    pub protocol: String,
    /// `None` if they agreed on none.
    pub heartbeat_ms: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct Tls {
    pub version: Option<&'static str>,
    pub cipher: Option<&'static str>,
    pub certificate: Option<Certificate>,
}

#[derive(Debug, Serialize)]
pub struct Certificate {
    pub subject: String,
    pub issuer: String,
    pub names: Vec<String>,
    pub expires_at: String,
    pub days_left: i64,
}

/// Each phase may take `limit`.
pub async fn diagnose(dialer: &Dialer, driver: &dyn Driver, limit: Duration) -> Diagnosis {
    let mut diagnosis = Diagnosis { url: dialer.endpoint().to_string(), ..Diagnosis::default() };
    if let Some(link) = diagnosis.connect(dialer, driver, limit).await {
        // Without a goodbye, the broker would log a warning.
        let _ = tokio::time::timeout(limit, close(link)).await;
    }
    diagnosis
}

async fn close(mut link: Link) {
    link.send(Command::Close);
    while !matches!(link.events.recv().await, None | Some(LinkEvent::Closed(_))) {}
}

impl Diagnosis {
    async fn connect(
        &mut self,
        dialer: &Dialer,
        driver: &dyn Driver,
        limit: Duration,
    ) -> Option<Link> {
        let endpoint = dialer.endpoint();
        let resolving = within(limit, dialer.resolve(&endpoint.host, endpoint.port));
        let addresses = self
            .phase("dns", resolving, |found| {
                Vec::from_iter(found.iter().map(|address| address.ip().to_string())).join(", ")
            })
            .await?;
        let tcp = self
            .phase("tcp", within(limit, connect_tcp(&addresses)), |tcp| {
                tcp.peer_addr().map(|address| address.to_string()).unwrap_or_default()
            })
            .await?;
        let stream = if endpoint.tls.is_some() {
            let securing = within(limit, dialer.secure(&endpoint.host, tcp));
            let securing = async { securing.await.map(|(stream, it)| (stream, it.map(Tls::of))) };
            let (stream, tls) = self
                .phase(TLS, securing, |(_, tls)| tls.iter().map(Tls::describe).collect())
                .await?;
            self.tls = tls;
            stream
        } else {
            Box::new(tcp)
        };
        let options = diagnosing();
        let logging_in = async {
            let link = within(limit, driver.connect_over(stream, &options)).await?;
            within(limit, driver.reach_advertised(limit)).await.map(|()| link)
        };
        let link = self
            .phase(endpoint.protocol.name(), logging_in, |link| Server::of(link).describe())
            .await?;
        self.server = Some(Server::of(&link));
        Some(link)
    }

    /// Times one phase and records how it ended. `None` if it failed.
    pub(super) async fn phase<T>(
        &mut self,
        phase: &'static str,
        work: impl Future<Output = Result<T, BrokerError>>,
        describe: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        let began = Instant::now();
        let outcome = work.await;
        let mut step =
            Step { phase, ok: outcome.is_ok(), ms: millis(began.elapsed()), detail: "".into() };
        step.detail = outcome.as_ref().map_or_else(ToString::to_string, describe);
        if let Err(why) = &outcome {
            // TLS 1.3 lets a client finish its handshake before the server has judged it.
            if tls::is_certificate_refusal(why)
                && let Some(handshake) = self.steps.pop_if(|last| last.phase == TLS)
            {
                (step.phase, step.ms) = (TLS, handshake.ms + step.ms);
            }
            (self.failed_phase, self.error) = (Some(step.phase), Some(why.to_string()));
        }
        self.steps.push(step);
        outcome.ok()
    }
}

impl Server {
    fn of(link: &Link) -> Self {
        let heartbeat_ms = link.server.heartbeat.map(|every| every.as_millis() as u64);
        let (product, protocol) = (link.server.product.clone(), link.server.protocol.clone());
        Self { product, protocol, heartbeat_ms }
    }

    fn describe(&self) -> String {
        let heartbeat = self.heartbeat_ms.map_or("no heart-beats".to_owned(), |ms| {
            format!("heart-beats every {:?}", Duration::from_millis(ms))
        });
        format!("{}, {}, {heartbeat}", self.product, self.protocol)
    }
}

impl Tls {
    fn of(session: tls::Negotiated) -> Self {
        Self {
            version: session.version.and_then(|version| match version {
                rustls::ProtocolVersion::TLSv1_2 => Some("TLS 1.2"),
                rustls::ProtocolVersion::TLSv1_3 => Some("TLS 1.3"),
                other => other.as_str(),
            }),
            cipher: session.cipher.and_then(|cipher| cipher.as_str()),
            certificate: session.certificate.and_then(|der| Certificate::of(&der)),
        }
    }

    fn describe(&self) -> String {
        Vec::from_iter([self.version, self.cipher].into_iter().flatten()).join(", ")
    }
}

impl Certificate {
    fn of(der: &[u8]) -> Option<Self> {
        let (_, certificate) = parse_x509_certificate(der).ok()?;
        let alternatives = certificate.subject_alternative_name().ok().flatten();
        let names =
            alternatives.iter().flat_map(|it| &it.value.general_names).filter_map(host_name);
        // Later than this has no RFC 3339 form.
        let expires_s = certificate.validity().not_after.timestamp().clamp(0, 253_402_300_799);
        let expires = SystemTime::UNIX_EPOCH + Duration::from_secs(expires_s as u64);
        let now_s = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
        Some(Self {
            subject: certificate.subject().to_string(),
            issuer: certificate.issuer().to_string(),
            names: names.collect(),
            expires_at: humantime::format_rfc3339_seconds(expires).to_string(),
            days_left: (expires_s - now_s) / SECONDS_A_DAY,
        })
    }
}

fn host_name(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            let address = v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
            Some(address.ok()?.to_string())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::{future::pending, io};

    use super::*;
    use crate::broker::{Endpoint, driver_for, transport::Resolver};

    #[tokio::test]
    async fn an_unknown_name_or_a_silent_resolver_fails_the_dns_phase() {
        let nobody: Resolver = |_, _| Box::pin(async { Err(io::Error::other("no such host")) });
        let silent: Resolver = |_, _| Box::pin(pending());
        let endpoint = Endpoint::parse("stomp+ssl://me:secret@typo").unwrap();
        for (resolver, words) in [(nobody, "no such host"), (silent, "no answer within 50ms")] {
            let dialer = Dialer::with_resolver(&endpoint, resolver);
            let driver = driver_for(&endpoint).unwrap();
            let diagnosis = diagnose(&dialer, &*driver, Duration::from_millis(50)).await;
            assert_eq!((diagnosis.failed_phase, diagnosis.steps.len()), (Some("dns"), 1));
            assert!(diagnosis.error.unwrap().contains(words));
            assert_eq!(diagnosis.url, "stomp+ssl://me@typo:61614");
        }
    }
}
