//! ActiveMQ's management beans, over HTTP.

use std::collections::BTreeMap;

use reqwest::{Method, header::ORIGIN};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    broker::{
        BrokerError, Endpoint,
        admin::{self, Admin},
        stomp::classic::shipped::attempts,
    },
    model::policy::{Counters, DeadLetter, Policy},
};

pub const USUAL_ADMIN_URL: &str = "http://localhost:8161/api/jolokia";
const BROKER: &str = "org.apache.activemq:type=Broker,brokerName=*";
const EXPORTED: &str = "org.apache.activemq:type=Policy,name=*";
const NOT_FOUND: u16 = 404;
/// Stands in for a maximum that a growing delay lacks, since every wait needs an end.
const UNBOUNDED_DELAY_MS: u64 = 3_600_000;

pub struct Jolokia(Admin);

#[derive(Deserialize)]
struct Reply {
    status: u16,
    #[serde(default)]
    value: Value,
    #[serde(default)]
    error: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Queue {
    #[serde(skip)]
    pub bean: String,
    pub name: String,
    pub queue_size: u64,
    in_flight_count: u64,
    consumer_count: u64,
    pub enqueue_count: u64,
    pub dequeue_count: u64,
    #[serde(rename = "DLQ")]
    pub holds_dead_letters: bool,
}

impl Queue {
    /// Its totals are left out: each redelivery counts there as one more message, in and out.
    pub fn counters(&self) -> Counters {
        Counters {
            ready: Some(self.queue_size.saturating_sub(self.in_flight_count)),
            held: Some(self.in_flight_count),
            consumers: Some(self.consumer_count),
            ..Counters::default()
        }
    }
}

/// Jolokia 2.1 escapes a control character with the signs that follow `9` in place of `a` to `f`.
fn mend(mut json: Vec<u8>) -> Vec<u8> {
    let mut at = 0;
    while at < json.len() {
        if let [b'\\', b'u', b'0', b'0', _, digit @ b':'..=b'?', ..] = &mut json[at..] {
            *digit += b'a' - b':';
        }
        at += if json[at] == b'\\' { 2 } else { 1 };
    }
    json
}

fn explained(error: BrokerError) -> BrokerError {
    match error {
        BrokerError::Refused(why) if why.contains("answered 403") => BrokerError::Refused(format!(
            "{why}\nBy default ActiveMQ admits only clients on its own loopback address, which a \
             container's published port is not; its Jetty configuration lists the addresses."
        )),
        other => other,
    }
}

impl Jolokia {
    pub fn new(endpoint: &Endpoint) -> Result<Option<Self>, BrokerError> {
        Ok(Admin::new(endpoint)?.map(Self))
    }

    /// `None` if there is no such bean.
    async fn ask<T: DeserializeOwned>(&self, request: Value) -> Result<Option<T>, BrokerError> {
        let refused = |why: String| BrokerError::Refused(format!("the management API {why}"));
        // In a batch, a missing bean is reported in the body, and so is not taken for a wrong URL.
        let post = self.0.request(Method::POST, &[""], &[]).json(&[request]);
        let replies =
            Admin::fetch(post.header(ORIGIN, self.0.origin())).await.map_err(explained)?;
        let replies = replies
            .ok_or_else(|| refused(format!("is not there; it is usually {USUAL_ADMIN_URL}")))?;
        // A request that is refused whole gets one reply in place of the batch.
        let reply = match admin::parse(&mend(replies.into()))? {
            Value::Array(mut batch) => batch.pop().unwrap_or_default(),
            refusal => refusal,
        };
        let not_understood = |why| refused(format!("was not understood: {why}"));
        let Reply { status, value, error } =
            serde_json::from_value(reply).map_err(not_understood)?;
        match status {
            200 => serde_json::from_value(value).map_err(not_understood),
            NOT_FOUND => Ok(None),
            _ => Err(refused(format!("refused: {error}"))),
        }
    }

    /// The attributes of each bean that the broker's name with this suffix matches.
    async fn read<T: DeserializeOwned>(
        &self,
        suffix: &str,
        attributes: &[&str],
    ) -> Result<BTreeMap<String, T>, BrokerError> {
        self.read_beans(&format!("{BROKER}{suffix}"), attributes).await
    }

    async fn read_beans<T: DeserializeOwned>(
        &self,
        beans: &str,
        attributes: &[&str],
    ) -> Result<BTreeMap<String, T>, BrokerError> {
        let request = json!({ "type": "read", "mbean": beans, "attribute": attributes });
        Ok(self.ask(request).await?.unwrap_or_default())
    }

    /// Jolokia matches an operator's rules against the operation as it is sent, so a signature
    /// would get round them. It is added only once the plain name has passed as far as being found
    /// overloaded. Every argument is a string.
    pub async fn execute<T: DeserializeOwned>(
        &self,
        bean: &str,
        operation: &str,
        arguments: &[&str],
    ) -> Result<Option<T>, BrokerError> {
        let request = |operation: &str| {
            json!({
                "type": "exec", "mbean": bean, "operation": operation, "arguments": arguments,
            })
        };
        match self.ask(request(operation)).await {
            Err(BrokerError::Refused(why)) if why.contains("is overloaded") => {
                let types = vec!["java.lang.String"; arguments.len()].join(",");
                self.ask(request(&format!("{operation}({types})"))).await
            }
            answer => answer,
        }
    }

    /// The queues whose names hold `part`.
    pub async fn queues(&self, part: &str) -> Result<Vec<Queue>, BrokerError> {
        const ATTRIBUTES: [&str; 7] = [
            "Name",
            "QueueSize",
            "InFlightCount",
            "ConsumerCount",
            "EnqueueCount",
            "DequeueCount",
            "DLQ",
        ];
        // ActiveMQ respells these in a bean's name.
        let pattern = part.replace([':', ',', '\'', '"', '?', '=', '*', '\n'], "*");
        let suffix = format!(",destinationType=Queue,destinationName=*{pattern}*");
        let found: BTreeMap<_, Queue> = self.read(&suffix, &ATTRIBUTES).await?;
        let queues = found.into_iter().map(|(bean, queue)| Queue { bean, ..queue });
        Ok(queues.filter(|queue| queue.name.contains(part)).collect())
    }

    pub async fn queue(&self, name: &str) -> Result<Option<Queue>, BrokerError> {
        Ok(self.queues(name).await?.into_iter().find(|queue| queue.name == name))
    }

    /// The broker's bean, and whether it stores messages.
    pub async fn broker(&self) -> Result<(String, Option<bool>), BrokerError> {
        let found = self.read::<Value>("", &["Persistent"]).await?.pop_first();
        let (bean, attributes) = found.ok_or_else(|| {
            BrokerError::Unreachable("the management API shows no ActiveMQ broker".into())
        })?;
        Ok((bean, attributes["Persistent"].as_bool()))
    }

    /// The redelivery rules, which have no bean unless the configuration exports them.
    pub async fn exported_policy(&self) -> Result<Policy, BrokerError> {
        const ATTRIBUTES: [&str; 8] = [
            "MaximumRedeliveries",
            "InitialRedeliveryDelay",
            "RedeliveryDelay",
            "UseExponentialBackOff",
            "BackOffMultiplier",
            "MaximumRedeliveryDelay",
            "SendToDlqIfMaxRetriesExceeded",
            "QueuePrefix",
        ];
        let beans = self.read_beans::<Value>(EXPORTED, &ATTRIBUTES).await?;
        // Of several rules, it is not known which covers a queue.
        let [redeliveries, first, delay, grows, multiplier, most, sends, prefix] =
            ATTRIBUTES.map(|name| {
                let mut values = beans.values().filter_map(|bean| bean.get(name));
                values.next().filter(|_| values.next().is_none()).unwrap_or(&Value::Null)
            });
        let grown = first.as_f64().zip(multiplier.as_f64()).filter(|_| grows == true);
        let grown = grown.map(|(first, multiplier)| {
            let steps = redeliveries.as_u64().map_or(f64::INFINITY, |count| count as f64 - 1.0);
            let grown = (first * multiplier.powf(steps)) as u64;
            grown.min(most.as_u64().unwrap_or(UNBOUNDED_DELAY_MS))
        });
        let longest = [first.as_u64(), grown].into_iter().flatten().max();
        Ok(Policy {
            persistent: None,
            attempts: redeliveries.as_i64().and_then(attempts),
            redelivery_delay_ms: delay.as_u64(),
            dead_letter: match sends.as_bool() {
                Some(false) => Some(DeadLetter::Discarded),
                Some(true) if prefix.is_string() => Some(DeadLetter::Kept(None)),
                _ => None,
            },
            longest_delay_ms: longest.filter(|&longest| Some(longest) > delay.as_u64()),
            buffered_acks: None,
            ..Policy::default()
        })
    }

    /// Whether no message at all waits in the scheduler. Counting them would load every one.
    pub async fn scheduler_is_idle(&self) -> Result<bool, BrokerError> {
        const NEXT: &str = "NextScheduleTime";
        let schedulers = self.read::<Value>(",service=JobScheduler,name=*", &[NEXT]).await?;
        // With no job, the time is the epoch's.
        Ok(schedulers.values().all(|it| it[NEXT].as_str().is_some_and(|at| at.starts_with("19"))))
    }
}
