//! TLS that always verifies, and says in plain words why it would not connect.

use std::{fmt::Display, io, path::Path, sync::Arc};

use rustls::{
    AlertDescription as Alert, CertificateError, ClientConfig, ConfigBuilder, RootCertStore,
    client::WantsClientCert,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{BrokerError, TlsFiles};

const WANTS_CERTIFICATE: &str = "the broker wants a client certificate that it trusts";
const PLAIN_TEXT: &str = "the port does not speak TLS; use the broker's TLS port";

/// The terms of a TLS connection.
#[derive(Clone, Debug)]
pub struct Negotiated {
    pub version: Option<rustls::ProtocolVersion>,
    pub cipher: Option<rustls::CipherSuite>,
    /// The broker's own certificate.
    pub certificate: Option<CertificateDer<'static>>,
}

pub fn config(files: &TlsFiles) -> Result<ClientConfig, BrokerError> {
    let mut roots = RootCertStore::empty();
    if let Some(path) = &files.ca {
        for certificate in certificates("CA file", path)? {
            roots.add(certificate).map_err(|why| unusable("CA file", path, why))?;
        }
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    match (&files.certificate, &files.key) {
        (None, None) => Ok(trusting(roots)?.with_no_client_auth()),
        (Some(certificate), Some(path)) => {
            let (chain, key) = key_pair("client certificate", certificate, path)?;
            let config = trusting(roots)?.with_client_auth_cert(chain, key);
            config.map_err(|why| unusable("key file", path, why))
        }
        _ => Err(BrokerError::Refused("give --cert-file and --key-file together".into())),
    }
}

/// For a client that must have a configuration and will never use it.
pub fn trusting_nobody() -> Result<ClientConfig, BrokerError> {
    Ok(trusting(RootCertStore::empty())?.with_no_client_auth())
}

pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    Arc::new(rustls::crypto::ring::default_provider())
}

fn trusting(
    roots: RootCertStore,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, BrokerError> {
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    Ok(builder.map_err(|why| BrokerError::Refused(why.to_string()))?.with_root_certificates(roots))
}

/// A certificate with its chain, and its key.
pub fn key_pair(
    role: &str,
    certificate: &Path,
    key: &Path,
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), BrokerError> {
    let chain = certificates(role, certificate)?;
    Ok((chain, PrivateKeyDer::from_pem_file(key).map_err(|why| unusable("key file", key, why))?))
}

fn certificates(role: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, BrokerError> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(unusable(role, path, "it holds no PEM certificate")),
        read => read.map_err(|why| unusable(role, path, why)),
    }
}

fn unusable(role: &str, path: &Path, why: impl Display) -> BrokerError {
    BrokerError::Refused(format!("the {role} {} cannot be used: {why}", path.display()))
}

pub async fn handshake(
    config: Arc<ClientConfig>,
    host: &str,
    tcp: TcpStream,
) -> Result<(TlsStream<TcpStream>, Negotiated), BrokerError> {
    let name = ServerName::try_from(host.to_owned())
        .map_err(|_| BrokerError::Refused(format!("no certificate can name the host {host}")))?;
    let stream = TlsConnector::from(config).connect(name, tcp).await.map_err(|why| {
        refusal(&why).unwrap_or_else(|| {
            BrokerError::Unreachable(format!(
                "the connection closed during the TLS handshake ({why}); is this the TLS port?"
            ))
        })
    })?;
    let connection = stream.get_ref().1;
    let session = Negotiated {
        version: connection.protocol_version(),
        cipher: connection.negotiated_cipher_suite().map(|suite| suite.suite()),
        certificate: connection.peer_certificates().and_then(|chain| chain.first().cloned()),
    };
    Ok((stream, session))
}

/// Under TLS 1.3 this refusal is first heard in the protocol's handshake.
pub fn is_certificate_refusal(error: &BrokerError) -> bool {
    matches!(error, BrokerError::Refused(why) if why.starts_with(WANTS_CERTIFICATE))
}

pub fn is_plain_text(error: &BrokerError) -> bool {
    matches!(error, BrokerError::Refused(why) if why == PLAIN_TEXT)
}

/// The error as a refusal, if TLS itself raised it.
pub fn refusal(error: &io::Error) -> Option<BrokerError> {
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
    let why = match error.get_ref()?.downcast_ref::<rustls::Error>()? {
        InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "the broker's certificate was issued by an unknown CA; name that CA with --ca-file"
                .to_owned()
        }
        InvalidCertificate(why @ CertificateError::NotValidForNameContext { .. }) => {
            format!("wrong host name: the broker's {why}; use one of its names in the URL")
        }
        InvalidCertificate(why) => format!("the broker's certificate was refused: {why}"),
        AlertReceived(
            alert @ (Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::CertificateUnknown
            | Alert::CertificateExpired
            | Alert::UnknownCA),
        ) => format!("{WANTS_CERTIFICATE} ({alert:?}); give one with --cert-file and --key-file"),
        InvalidMessage(_) => PLAIN_TEXT.to_owned(),
        why => format!("TLS failed: {why}"),
    };
    Some(BrokerError::Refused(why))
}
