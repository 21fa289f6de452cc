//! TLS between a client and the tap, for a client that insists on it.

use std::{io, path::Path, sync::Arc};

use anyhow::{Context, Result};
use bytes::{BufMut, BytesMut};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer},
};
use tokio::{io::AsyncReadExt, net::TcpStream};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::either::Either;

use crate::broker::{
    tls::{key_pair, provider},
    transport::Stream,
};

/// How a TLS handshake begins, and no broker's protocol.
pub(super) const HANDSHAKE: [u8; 2] = [0x16, 3];
pub(super) const NOT_OFFERED: &str =
    "it speaks TLS; set `tls: true` under its `worker` (for worker-gate: --set GATE_TLS=true)";
const MAX_GREETING_BYTES: usize = 64 << 10;

/// A client's connection to the tap.
pub(super) type Client = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// The certificate that the tap shows.
#[derive(Clone)]
pub struct Identity(TlsAcceptor);

impl Identity {
    /// From PEM files of the user's.
    pub fn read(certificate: &Path, key: &Path) -> Result<Self> {
        let (chain, secret) = key_pair("certificate", certificate, key)?;
        Self::of(chain, secret).with_context(|| format!("{} cannot be used", key.display()))
    }

    /// Valid for these host names and IP addresses. It comes with the certificate of an authority
    /// that signs nothing else: that one's key is dropped at once, and the tap's stays in memory.
    pub fn generate(hosts: Vec<String>) -> Result<(Self, CertificateDer<'static>)> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "ackcheck's authority for one run");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut own = CertificateParams::new(hosts)?;
        own.distinguished_name.push(DnType::CommonName, "ackcheck's tap");
        own.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python verifies strictly from 3.13, and then demands both key identifiers.
        (own.is_ca, own.use_authority_key_identifier_extension) = (IsCa::ExplicitNoCa, true);
        let key = KeyPair::generate()?;
        let chain = vec![own.signed_by(&key, &authority)?.der().clone()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        Ok((Self::of(chain, key.into())?, authority.der().clone()))
    }

    fn of(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<Self> {
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        Ok(Self(Arc::new(config).into()))
    }
}

/// Completes the handshake of a client that begins with one, if there is an identity to show.
pub(super) async fn accept(identity: Option<&Identity>, tcp: TcpStream) -> io::Result<Client> {
    let mut first = [0];
    match identity {
        Some(identity) if tcp.peek(&mut first).await.is_ok() && first[0] == HANDSHAKE[0] => {
            Ok(Either::Right(Box::new(identity.0.accept(tcp).await?)))
        }
        _ => Ok(Either::Left(tcp)),
    }
}

/// A broker's first line, or as much of it as came.
pub(super) async fn greeting(broker: &mut Stream) -> BytesMut {
    let mut line = BytesMut::new();
    while !line.ends_with(b"\n")
        && line.len() < MAX_GREETING_BYTES
        && let Ok(byte) = broker.read_u8().await
    {
        line.put_u8(byte);
    }
    line
}

pub(super) fn socket(client: &Client) -> &TcpStream {
    match client {
        Either::Left(tcp) => tcp,
        Either::Right(secured) => secured.get_ref().0,
    }
}
