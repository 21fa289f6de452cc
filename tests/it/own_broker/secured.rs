//! A real broker that also listens with TLS, wants a client certificate there, and has one more user.

use std::{fs, path::Path, time::Duration};

use ackcheck::{
    broker::{Endpoint, TlsFiles},
    host,
};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
    PKCS_ECDSA_P256_SHA256,
};
use tempfile::TempDir;

use crate::support::{Throwaway, committed_config, free_port, throwaway_with};

pub const USER: &str = "awkward";
pub const PASSWORD: &str = r"Zq7xKw1:Zq7xKw2@Zq7xKw3\nZq7xKw4";
const TLS_PORT: u16 = 5000;

pub struct Secured {
    pub broker: Throwaway,
    pub tls_port: u16,
    /// The configuration, with `ca`, `other-ca`, `client` and `stranger` as `.pem` and `.key`.
    pub files: TempDir,
}

/// The committed configuration, with certificates beside it.
pub fn with_certificates(name: &str) -> TempDir {
    let files = TempDir::new().unwrap();
    let folder = files.path();
    for file in fs::read_dir(committed_config(name)).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.join(file.file_name())).unwrap();
    }
    issue(folder, "ca", &["server", "client"]);
    issue(folder, "other-ca", &["stranger"]);
    files
}

pub async fn secured(name: &str, configure: fn(&Path)) -> Secured {
    let files = with_certificates(name);
    let folder = files.path();
    configure(folder);
    let tls_port = free_port();
    // Kafka sends its clients on to the address that it advertises.
    if let Ok(text) = fs::read_to_string(folder.join("server.properties")) {
        fs::write(
            folder.join("server.properties"),
            text.replace("{PUBLISHED}", &tls_port.to_string()),
        )
        .unwrap();
    }
    let broker = throwaway_with(name, folder, &[(TLS_PORT, tls_port)]).await;
    // The TLS listener may open after the plain one.
    let [ca, certificate, key] =
        ["ca.pem", "client.pem", "client.key"].map(|it| Some(folder.join(it)));
    let tls = Some(TlsFiles { ca, certificate, key });
    let (user, password) = (Some(USER.to_owned()), Some(PASSWORD.to_owned()));
    let endpoint = Endpoint {
        host: "localhost".into(),
        port: tls_port,
        tls,
        user,
        password,
        ..broker.endpoint.clone()
    };
    host::wait_until_ready(&endpoint, Duration::from_secs(60)).await.unwrap();
    Secured { broker, tls_port, files }
}

/// Every certificate is for the host `localhost` alone.
fn issue(folder: &Path, authority: &str, holders: &[&str]) {
    let named = |name: &str| {
        let mut parameters = CertificateParams::new(["localhost".to_owned()]).unwrap();
        parameters.distinguished_name.push(DnType::CommonName, name);
        (parameters, KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap())
    };
    let write = |name: String, pem: String| fs::write(folder.join(name), pem).unwrap();
    let (mut parameters, key) = named(authority);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let issuer = CertifiedIssuer::self_signed(parameters, key).unwrap();
    write(format!("{authority}.pem"), issuer.pem());
    for holder in holders {
        let (parameters, key) = named(holder);
        write(format!("{holder}.pem"), parameters.signed_by(&key, &issuer).unwrap().pem());
        write(format!("{holder}.key"), key.serialize_pem());
    }
}

fn insert(folder: &Path, file: &str, before: &str, text: &str) {
    let contents = fs::read_to_string(folder.join(file)).unwrap();
    assert!(contents.contains(before), "{file} has no {before}");
    fs::write(folder.join(file), contents.replacen(before, &format!("{text}{before}"), 1)).unwrap();
}

pub fn artemis(folder: &Path) {
    let read = |name| fs::read_to_string(folder.join(name)).unwrap();
    fs::write(folder.join("store.pem"), read("server.key") + &read("server.pem")).unwrap();
    let acceptor = format!(
        "<acceptor name=\"tls\">tcp://0.0.0.0:{TLS_PORT}?protocols=STOMP;sslEnabled=true;\
         needClientAuth=true;keyStoreType=PEM;keyStorePath=/etc/ackcheck/store.pem;\
         trustStoreType=PEM;trustStorePath=/etc/ackcheck/ca.pem</acceptor>"
    );
    insert(folder, "broker.xml", "</acceptors>", &acceptor);
    let escaped = PASSWORD.replace('\\', r"\\");
    insert(folder, "users.properties", "ackcheck =", &format!("{USER} = {escaped}\n"));
    insert(folder, "roles.properties", "ackcheck", &format!("{USER},"));
}

pub fn rabbitmq(folder: &Path) {
    let listener = format!(
        "listeners.ssl.default = {TLS_PORT}\n\
         ssl_options.cacertfile = /etc/ackcheck/ca.pem\n\
         ssl_options.certfile = /etc/ackcheck/server.pem\n\
         ssl_options.keyfile = /etc/ackcheck/server.key\n\
         ssl_options.verify = verify_peer\n\
         ssl_options.fail_if_no_peer_cert = true\n"
    );
    insert(folder, "rabbitmq.conf", "", &listener);
    let path = folder.join("definitions.json");
    let mut definitions: serde_json::Value =
        serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let user = serde_json::json!({ "name": USER, "password": PASSWORD, "tags": [] });
    let mut permission = definitions["permissions"][0].clone();
    permission["user"] = USER.into();
    definitions["users"].as_array_mut().unwrap().push(user);
    definitions["permissions"].as_array_mut().unwrap().push(permission);
    fs::write(path, definitions.to_string()).unwrap();
}

pub fn redis(folder: &Path) {
    let listener = format!(
        "tls-port {TLS_PORT}\n\
         tls-ca-cert-file /etc/ackcheck/ca.pem\n\
         tls-cert-file /etc/ackcheck/server.pem\n\
         tls-key-file /etc/ackcheck/server.key\n\
         user {USER} on >{PASSWORD} ~ackcheck.* +@all -@admin -@dangerous\n"
    );
    insert(folder, "redis.conf", "", &listener);
}

/// A server has one port for clients, so a second one runs beside the committed one.
pub fn nats(folder: &Path) {
    let files = "cert_file: /etc/ackcheck/server.pem, key_file: /etc/ackcheck/server.key, ca_file: /etc/ackcheck/ca.pem";
    let conf = format!(
        "port: {TLS_PORT}\njetstream {{ store_dir: /data/tls }}\ntls {{ {files}, verify: true, timeout: 30 }}\n\
         authorization {{ timeout: 30, users: [{{ user: ackcheck, password: ackcheck-local }}, {{ user: {USER}, password: '{PASSWORD}' }}] }}\n"
    );
    fs::write(folder.join("tls.conf"), conf).unwrap();
    insert(
        folder,
        "start.sh",
        "exec ",
        "/usr/local/bin/nats-server --config /etc/ackcheck/tls.conf &\n",
    );
}

/// The user exists only under PLAIN, which is the last mechanism to be tried.
pub fn kafka(folder: &Path) {
    let read = |name| fs::read_to_string(folder.join(name)).unwrap();
    fs::write(folder.join("store.pem"), read("server.key") + &read("server.pem")).unwrap();
    // The file and then the login module each take one level of escapes.
    let password = PASSWORD.replace('\\', r"\\\\");
    let listener = format!(
        "listeners=OPEN://:9092,LOGIN://:{TLS_PORT},PEER://:9095,CONTROLLER://:9093\n\
         advertised.listeners=OPEN://127.0.0.1:9092,LOGIN://localhost:{{PUBLISHED}},PEER://127.0.0.1:9095\n\
         listener.security.protocol.map=OPEN:PLAINTEXT,LOGIN:SASL_SSL,PEER:PLAINTEXT,CONTROLLER:PLAINTEXT\n\
         listener.name.login.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.\
         PlainLoginModule required user_{USER}=\"{password}\";\n\
         listener.name.login.ssl.client.auth=required\n\
         ssl.keystore.type=PEM\nssl.keystore.location=/etc/ackcheck/store.pem\n\
         ssl.truststore.type=PEM\nssl.truststore.location=/etc/ackcheck/ca.pem\n"
    );
    insert(folder, "server.properties", "", &listener);
}
