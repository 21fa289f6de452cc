//! Pulsar leaves retries and dead letters to the client. The rules that this client follows are
//! kept on the broker, as properties of the namespace.

use std::{collections::HashMap, time::Duration};

use crate::model::policy::{Attempts, DeadLetter, Policy};

const MAX_ATTEMPTS: &str = "ackcheck.maxAttempts";
const REDELIVERY_DELAY_MS: &str = "ackcheck.redeliveryDelayMs";

/// With no properties, a nacked message comes back at once and for ever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retry {
    pub max_attempts: Option<u32>,
    pub delay: Duration,
}

impl Retry {
    pub fn from_properties(properties: &HashMap<String, String>) -> Result<Self, String> {
        let number = |key: &str| {
            let invalid = |text| format!("{key} must be a whole number, not {text:?}");
            properties
                .get(key)
                .map(|text| text.parse::<u32>().map_err(|_| invalid(text)))
                .transpose()
        };
        let delay = Duration::from_millis(number(REDELIVERY_DELAY_MS)?.unwrap_or(0).into());
        Ok(Self { max_attempts: number(MAX_ATTEMPTS)?.filter(|&limit| limit > 0), delay })
    }

    pub fn policy(self, persistent: bool, dead_letters: Option<String>) -> Policy {
        Policy {
            persistent: Some(persistent),
            attempts: Some(self.max_attempts.map_or(Attempts::Unlimited, Attempts::AtMost)),
            redelivery_delay_ms: Some(self.delay.as_millis() as u64),
            dead_letter: Some(DeadLetter::Kept(dead_letters)),
            longest_delay_ms: None,
            buffered_acks: None,
            ..Policy::default()
        }
    }
}

/// The policy that a `standalone.conf` commits to.
pub fn committed_policy(conf: &str) -> Result<Policy, String> {
    let settings = conf.lines().filter_map(|line| line.split_once('='));
    let settings: HashMap<_, _> =
        settings.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())).collect();
    let on = |key: &str| settings.get(key).is_none_or(|value| value == "true");
    let persistent = on("enablePersistentTopics") && on("journalWriteData");
    Ok(Retry::from_properties(&settings)?.policy(persistent, None))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHIPPED: &str = include_str!("../../../../../broker-config/pulsar/standalone.conf");

    #[test]
    fn the_shipped_policy_is_that_of_the_other_brokers() {
        let expected = Policy {
            persistent: Some(true),
            attempts: Some(Attempts::AtMost(10)),
            redelivery_delay_ms: Some(200),
            dead_letter: Some(DeadLetter::Kept(None)),
            longest_delay_ms: None,
            buffered_acks: None,
            ..Policy::default()
        };
        assert_eq!(committed_policy(SHIPPED), Ok(expected));
    }

    #[test]
    fn edits_are_seen() {
        let edited = |from, to| committed_policy(&SHIPPED.replace(from, to));
        let unjournalled = edited("journalWriteData=true", "journalWriteData=false");
        assert_eq!(unjournalled.unwrap().persistent, Some(false));
        assert_eq!(
            edited("Attempts=10", "Attempts=0").unwrap().attempts,
            Some(Attempts::Unlimited)
        );
        assert!(edited("Attempts=10", "Attempts=ten").unwrap_err().contains(MAX_ATTEMPTS));
    }
}
