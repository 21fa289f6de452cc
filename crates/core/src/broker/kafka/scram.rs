//! The client's side of SCRAM (RFC 5802), without channel binding.

use std::num::NonZeroU32;

use base64::{Engine, engine::general_purpose::STANDARD};
use ring::{hmac, pbkdf2};

/// Kafka stores at most 16,384. Far more would only keep this process busy.
const MOST_ITERATIONS: u32 = 1 << 20;

#[derive(Clone, Copy)]
pub enum Hash {
    Sha256,
    Sha512,
}

/// One exchange.
pub struct Scram {
    hash: Hash,
    nonce: String,
    first_bare: String,
}

impl Scram {
    pub fn new(hash: Hash, user: &str, nonce: String) -> Self {
        let user = user.replace('=', "=3D").replace(',', "=2C");
        Self { hash, first_bare: format!("n={user},r={nonce}"), nonce }
    }

    pub fn first(&self) -> String {
        format!("n,,{}", self.first_bare)
    }

    /// The answer to the server's challenge, and the last word of a server that knows the password.
    pub fn prove(&self, challenge: &str, password: &str) -> Option<(String, String)> {
        let field = |name| challenge.split(',').find_map(|it| it.strip_prefix(name));
        let nonce = field("r=").filter(|it| it.starts_with(&self.nonce))?;
        let salt = STANDARD.decode(field("s=")?).ok()?;
        let iterations = field("i=")?.parse().ok().filter(|&it| it <= MOST_ITERATIONS)?;
        let (derivation, mac) = match self.hash {
            Hash::Sha256 => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
            Hash::Sha512 => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
        };
        let mut salted = vec![0; mac.digest_algorithm().output_len()];
        let iterations = NonZeroU32::new(iterations)?;
        pbkdf2::derive(derivation, iterations, &salt, password.as_bytes(), &mut salted);
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());

        let unproven = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{unproven}", self.first_bare);
        let key = sign(&salted, "Client Key");
        let stored = ring::digest::digest(mac.digest_algorithm(), key.as_ref());
        let signature = sign(stored.as_ref(), &transcript);
        let proof = key.as_ref().iter().zip(signature.as_ref()).map(|(key, it)| key ^ it);
        let theirs = sign(sign(&salted, "Server Key").as_ref(), &transcript);
        Some((
            format!("{unproven},p={}", STANDARD.encode(Vec::from_iter(proof))),
            format!("v={}", STANDARD.encode(theirs)),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_of_rfc_7677() {
        let scram = Scram::new(Hash::Sha256, "user", "rOprNGfwEbeRWgbNEkqO".into());
        let challenge = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
        let (proof, last) = scram.prove(challenge, "pencil").unwrap();
        assert!(proof.ends_with(",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="), "{proof}");
        assert_eq!(last, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert_eq!(scram.prove(&challenge.replace("r=rO", "r=xx"), "pencil"), None);
        assert_eq!(scram.prove(&challenge.replace("4096", "4000000000"), "pencil"), None);
    }
}
