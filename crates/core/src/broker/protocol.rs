//! The table of protocols. URLs, help texts, shipped brokers, tests and fuzzers all read it.

use std::{fmt, sync::Arc};

use super::{BrokerError, Driver, Endpoint, PROTOCOLS, decoder::Decoder, shipped::Shipped};

/// All that the rest of ackcheck knows of one folder of `broker/`.
pub struct Protocol {
    pub plain: Scheme,
    pub tls: Scheme,
    /// The broker sends one line in plain text, and only then does TLS begin.
    pub greets_before_tls: bool,
    pub driver: fn(&Endpoint) -> Result<Arc<dyn Driver>, BrokerError>,
    /// The observing role: makes the tap's decoder for one connection. With `watch`, frames carry
    /// their facts, which costs time.
    pub decoder: fn(watch: bool) -> Box<dyn Decoder>,
    pub shipped: &'static [&'static Shipped],
}

/// The start of a URL, and the port that it implies.
#[derive(Clone, Copy)]
pub struct Scheme {
    pub name: &'static str,
    pub port: u16,
}

impl Protocol {
    /// Its scheme without TLS.
    pub fn name(&self) -> &'static str {
        self.plain.name
    }

    pub fn scheme(&self, tls: bool) -> Scheme {
        if tls { self.tls } else { self.plain }
    }

    /// The protocol that a URL's scheme names, and whether it asks for TLS.
    pub fn of(scheme: &str) -> Option<(&'static Self, bool)> {
        variants().find(|&(protocol, tls)| protocol.scheme(tls).name == scheme)
    }
}

impl PartialEq for Protocol {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Protocol {}

impl fmt::Debug for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

fn variants() -> impl Iterator<Item = (&'static Protocol, bool)> {
    PROTOCOLS.iter().flat_map(|&protocol| [(protocol, false), (protocol, true)])
}

/// The ways in which a URL may start, as a phrase.
pub fn schemes(only_tls: bool) -> String {
    let wanted = variants().filter(|&(_, tls)| tls || !only_tls);
    either(wanted.map(|(protocol, tls)| format!("{}://", protocol.scheme(tls).name)))
}

/// "a, b or c".
pub(super) fn either(choices: impl Iterator<Item = String>) -> String {
    let mut choices = Vec::from_iter(choices);
    let last = choices.pop().unwrap_or_default();
    if choices.is_empty() { last } else { format!("{} or {last}", choices.join(", ")) }
}

/// Contacts nothing. Fails on settings that no connection could use, such as a missing CA file.
pub fn driver_for(endpoint: &Endpoint) -> Result<Arc<dyn Driver>, BrokerError> {
    (endpoint.protocol.driver)(endpoint)
}

/// A macro, since a test's name must be known when it is compiled.
macro_rules! register {
    ($($folder:ident: $($subject:ident),+;)+) => {
        pub static PROTOCOLS: &[&Protocol] = &[$(&$folder::PROTOCOL),+];

        /// Calls `then!([SUBJECT, ...], cases)` with every broker that a driver is tested on.
        #[doc(hidden)]
        #[macro_export]
        macro_rules! with_every_broker {
            ($then:ident, $cases:tt) => {
                $then!([$($($subject),+),+], $cases);
            };
        }
    };
}
pub(super) use register;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_scheme_leads_to_its_own_protocol_and_port() {
        for (protocol, tls) in variants() {
            let Scheme { name, port } = protocol.scheme(tls);
            let endpoint = Endpoint::parse(&format!("{name}://host")).unwrap();
            assert!(std::ptr::eq(endpoint.protocol, protocol), "{name} is claimed twice");
            assert_eq!(endpoint.to_string(), format!("{name}://host:{port}"));
            assert!(protocol.shipped.iter().all(|broker| broker.protocol == protocol));
        }
    }
}
