//! TLS for a worker that insists on it: what the tap shows, and how the worker's runtime comes to
//! trust that with its verification left on.

use std::{
    env,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{self, Path},
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::BufMut;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tempfile::TempDir;

use crate::{scenario::spec::Tls, tap::Identity};

const BUNDLE: &str = "ca.pem";
const JAVA_STORE: &str = "ca.jks";
/// That of Java's own store. It guards nothing, since certificates are public.
const JAVA_PASSWORD: &str = "changeit";
const NODE_CERTIFICATES: &str = "NODE_EXTRA_CA_CERTS";

/// TLS as it is offered to one route's workers.
pub struct Trust {
    pub identity: Identity,
    /// Holds what the worker is to trust, unless the certificate is one that it trusts already.
    roots: Option<TempDir>,
}

impl Trust {
    /// `hosts` are the worker's names for the tap. Files are kept in `folder` until this is dropped.
    pub fn new(tls: &Tls, mut hosts: Vec<String>, folder: &Path) -> Result<Option<Self>> {
        Ok(match tls {
            Tls { offered: false, .. } => None,
            Tls { certificate: Some(certificate), key: Some(key), .. } => {
                Some(Self { identity: Identity::read(certificate, key)?, roots: None })
            }
            _ => {
                hosts.push("localhost".to_owned());
                let (identity, authority) = Identity::generate(hosts)?;
                let roots = write(authority, folder).with_context(|| {
                    format!("cannot write the tap's certificate in {}", folder.display())
                })?;
                Some(Self { identity, roots: Some(roots) })
            }
        })
    }

    /// The folder that the worker must be able to read.
    pub fn roots(&self) -> Option<&Path> {
        self.roots.as_ref().map(TempDir::path)
    }

    /// A PEM file with the tap's authority, or nothing.
    pub fn bundle(&self) -> String {
        self.roots().map(|roots| roots.join(BUNDLE).display().to_string()).unwrap_or_default()
    }

    /// OpenSSL, and so Python and Ruby, and Go read the first. Java's outranks its command line,
    /// which may name a store of production's.
    pub fn variables(&self) -> Vec<(String, String)> {
        let Some(roots) = self.roots() else { return Vec::new() };
        let (store, bundle) = ("-Djavax.net.ssl.trustStore", self.bundle());
        let java = format!(
            "{} \"{store}={}\" {store}Type=JKS {store}Password={JAVA_PASSWORD}",
            env::var("_JAVA_OPTIONS").unwrap_or_default(),
            roots.join(JAVA_STORE).display()
        );
        [("SSL_CERT_FILE", &*bundle), (NODE_CERTIFICATES, &bundle), ("_JAVA_OPTIONS", java.trim())]
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .into()
    }
}

/// Writes `authority` with all that this machine trusts: the files take the place of a runtime's
/// own roots, and the worker may call other services too.
fn write(authority: CertificateDer<'static>, folder: &Path) -> Result<TempDir> {
    let mut trusted = vec![authority];
    trusted.extend(rustls_native_certs::load_native_certs().certs);
    let nodes = env::var_os(NODE_CERTIFICATES).map(CertificateDer::pem_file_iter);
    trusted.extend(nodes.into_iter().flatten().flatten().flatten());
    let roots = TempDir::with_prefix_in("tls-", path::absolute(folder)?)?;
    // A container's user is seldom ours.
    fs::set_permissions(&roots, Permissions::from_mode(0o755))?;
    for (name, bytes) in [(BUNDLE, bundle(&trusted)), (JAVA_STORE, java_store(&trusted))] {
        fs::write(roots.path().join(name), bytes)?;
        fs::set_permissions(roots.path().join(name), Permissions::from_mode(0o644))?;
    }
    Ok(roots)
}

fn bundle(trusted: &[CertificateDer<'_>]) -> Vec<u8> {
    let mut text = Vec::new();
    for certificate in trusted {
        text.extend(b"-----BEGIN CERTIFICATE-----\n");
        for line in BASE64_STANDARD.encode(certificate).as_bytes().chunks(64) {
            text.extend(line.iter().chain(b"\n"));
        }
        text.extend(b"-----END CERTIFICATE-----\n");
    }
    text
}

/// In the JKS format, since Java reads no PEM file and `keytool` may not be on this machine.
fn java_store(trusted: &[CertificateDer<'_>]) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_ENTRY: u32 = 2;
    let put_text = |store: &mut Vec<u8>, text: &str| {
        store.put_u16(text.len() as u16);
        store.put_slice(text.as_bytes());
    };
    let mut store = [MAGIC, VERSION, trusted.len() as u32].map(u32::to_be_bytes).concat();
    for (alias, certificate) in trusted.iter().enumerate() {
        store.put_u32(TRUSTED_ENTRY);
        put_text(&mut store, &alias.to_string());
        // When it was added.
        store.put_u64(0);
        put_text(&mut store, "X.509");
        store.put_u32(certificate.len() as u32);
        store.put_slice(certificate);
    }
    let password = Vec::from_iter(JAVA_PASSWORD.encode_utf16().flat_map(u16::to_be_bytes));
    // The format fixes these words.
    let sealed = [&password[..], b"Mighty Aphrodite", &store].concat();
    store.put_slice(digest(&SHA1_FOR_LEGACY_USE_ONLY, &sealed).as_ref());
    store
}
