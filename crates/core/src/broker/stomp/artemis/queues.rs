//! Making, removing and reading queues on Artemis.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::management::{Failure, Management, or_unknown};
use crate::{
    broker::{
        Audit, BrokerError, Claims, DeadLetterSource, QueueSpec, QueueStatus, Queues, Scan,
        Throttle, Topology, inspector::Inspector, marker, stomp::validate,
    },
    model::{
        envelope::RUN_HEADER,
        policy::{Attempts, Counters, DeadLetter, Policy},
    },
};

/// An address's limit in messages, under pressure and afterwards. With no limit at all, an address
/// that has been full goes on paging, and never delivers what it has paged.
const FULL_AT: i64 = 1;
const LIFTED: i64 = 1 << 50;
const LISTING_TRIES: u32 = 10;

/// A row of `listQueues`, in which every value is text.
#[derive(Deserialize)]
pub struct Row(serde_json::Map<String, Value>);

impl Row {
    pub fn text(&self, field: &str) -> &str {
        self.0.get(field).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn number(&self, field: &str) -> Option<u64> {
        self.text(field).parse().ok()
    }

    pub fn counters(&self) -> Counters {
        let (held, scheduled) = (self.number("deliveringCount"), self.number("scheduledCount"));
        let ready = || Some(self.number("messageCount")?.saturating_sub(held? + scheduled?));
        Counters {
            ready: ready(),
            held,
            scheduled,
            consumers: self.number("consumerCount"),
            added: self.number("messagesAdded"),
            acknowledged: self.number("messagesAcked"),
        }
    }
}

/// An address's settings. Artemis leaves out those that have their default.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Settings {
    max_delivery_attempts: i64,
    redelivery_delay: u64,
    redelivery_multiplier: f64,
    max_redelivery_delay: Option<u64>,
    #[serde(alias = "DLA")]
    pub dead_letter_address: String,
    auto_create_dead_letter_resources: bool,
    dead_letter_queue_prefix: String,
    dead_letter_queue_suffix: String,
    max_size_messages: i64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_delivery_attempts: 10,
            redelivery_delay: 0,
            redelivery_multiplier: 1.0,
            max_redelivery_delay: None,
            dead_letter_address: String::new(),
            auto_create_dead_letter_resources: false,
            dead_letter_queue_prefix: "DLQ.".into(),
            dead_letter_queue_suffix: String::new(),
            max_size_messages: -1,
        }
    }
}

impl Settings {
    /// The queue that Artemis makes for this address alone, at its first dead letter.
    pub fn own_dead_letter_queue(&self, address: &str) -> Option<String> {
        let (prefix, suffix) = (&self.dead_letter_queue_prefix, &self.dead_letter_queue_suffix);
        (self.auto_create_dead_letter_resources && !self.dead_letter_address.is_empty())
            .then(|| format!("{prefix}{address}{suffix}"))
    }
}

impl Management {
    /// The queues whose `field` is `value`; with no field, all of them.
    pub async fn rows(&self, field: &str, value: &str) -> Result<Vec<Row>, Failure> {
        #[derive(Deserialize)]
        struct Page {
            data: Vec<Row>,
        }
        let operation = if field.is_empty() { "" } else { "EQUALS" };
        let filter = json!({ "field": field, "operation": operation, "value": value });
        let arguments = [filter.to_string().into(), 1.into(), i32::MAX.into()];
        let list = || self.invoke_json::<Page>("broker", "listQueues", &arguments);
        for _ in 1..LISTING_TRIES {
            match list().await {
                // Artemis trips over a null if anyone's queue is removed while it lists.
                Err(Failure::Broker(BrokerError::Refused(why))) if why.contains("null") => {}
                page => return Ok(page?.data),
            }
        }
        Ok(list().await?.data)
    }

    /// A queue may be given as `address::queue`.
    pub async fn row(&self, queue: &str) -> Result<Option<Row>, Failure> {
        let name = queue.split_once("::").map_or(queue, |(_, name)| name);
        Ok(self.rows("name", name).await?.pop())
    }

    pub async fn settings(&self, address: &str) -> Result<Settings, Failure> {
        self.invoke_json("broker", "getAddressSettingsAsJSON", &[address.into()]).await
    }

    pub async fn dead_letter_rows(&self, settings: &Settings) -> Result<Vec<Row>, Failure> {
        match settings.dead_letter_address.as_str() {
            "" => Ok(Vec::new()),
            address => self.rows("address", address).await,
        }
    }

    async fn create(&self, queue: &str) -> Result<(), BrokerError> {
        let configuration = json!({
            "name": queue, "address": queue, "routing-type": "ANYCAST", "durable": true,
            "auto-create-address": true, "auto-delete": false, "purge-on-no-consumers": false,
        });
        let arguments = [configuration.to_string().into(), true.into()];
        match self.invoke::<IgnoredAny>("broker", "createQueue", &arguments).await {
            // Should the broker remove such a queue while it is empty, the next SEND makes it again.
            Err(Failure::Denied(_)) => self.connector.create_by_subscribing(queue).await,
            created => Ok(created.map(drop)?),
        }
    }

    /// The policy BLOCK would only withhold credit, which STOMP producers never ask for. Under FAIL
    /// they get an ERROR, and lose their connection.
    async fn limit(&self, queue: &str, messages: i64) -> Result<(), Failure> {
        let settings = json!({ "addressFullMessagePolicy": "FAIL", "maxSizeMessages": messages });
        let lifted = json!({ "maxSizeMessages": messages });
        let settings = if messages == LIFTED { lifted } else { settings };
        let arguments = [queue.into(), settings.to_string().into()];
        self.invoke::<IgnoredAny>("broker", "addAddressSettings", &arguments).await.map(drop)
    }

    async fn destroy(&self, queue: &str) -> Result<(), Failure> {
        let settings = self.settings(queue).await?;
        if matches!(settings.max_size_messages, FULL_AT | LIFTED) {
            self.invoke::<IgnoredAny>("broker", "removeAddressSettings", &[queue.into()]).await?;
        }
        let destroy = async |name: &str| {
            let (evict_consumers, with_address) = (true, name == queue);
            let arguments = [name.into(), evict_consumers.into(), with_address.into()];
            self.invoke::<IgnoredAny>("broker", "destroyQueue", &arguments).await
        };
        if self.row(queue).await?.is_some() {
            destroy(queue).await?;
        }
        self.remove_dead_letters_of(queue).await?;
        // It can be older than its queue, and hold what died there before the run.
        if let Some(name) = settings.own_dead_letter_queue(queue)
            && let Some(row) = self.row(&name).await?
            && [row.number("messageCount"), row.number("consumerCount")] == [Some(0); 2]
        {
            destroy(&name).await?;
        }
        Ok(())
    }

    /// The audit takes them, so some are left only if the run was cut short.
    async fn remove_dead_letters_of(&self, queue: &str) -> Result<(), Failure> {
        let origin = queue.replace('\'', "''");
        let filter = [format!("_AMQ_ORIG_QUEUE = '{origin}' AND {RUN_HEADER} IS NOT NULL").into()];
        for row in self.dead_letter_rows(&self.settings(queue).await?).await? {
            if row.number("messageCount") > Some(0) {
                let resource = format!("queue.{}", row.text("name"));
                or_unknown(self.invoke::<u64>(&resource, "removeMessages", &filter).await)
                    .map_err(Failure::Broker)?;
            }
        }
        Ok(())
    }

    async fn read_policy(&self, queue: &str) -> Result<Policy, Failure> {
        let (settings, journal, synced, row) = tokio::try_join!(
            self.settings(queue),
            self.attribute::<bool>("broker", "persistenceEnabled"),
            // Without it a receipt does not wait for the journal.
            self.attribute::<bool>("broker", "journalSyncNonTransactional"),
            self.row(queue),
        )?;
        let bound = self.dead_letter_rows(&settings).await?;
        let kept = settings.own_dead_letter_queue(queue);
        let kept = kept.or_else(|| bound.first().map(|row| row.text("name").to_owned()));
        let attempts = u32::try_from(settings.max_delivery_attempts);
        Ok(Policy {
            persistent: Some(
                journal && synced && row.is_none_or(|row| row.text("durable") == "true"),
            ),
            attempts: Some(match attempts {
                Ok(most @ 1..) => Attempts::AtMost(most),
                _ => Attempts::Unlimited,
            }),
            redelivery_delay_ms: Some(settings.redelivery_delay),
            longest_delay_ms: (settings.redelivery_multiplier > 1.0).then(|| {
                let by_default = settings.redelivery_delay.saturating_mul(10);
                settings.max_redelivery_delay.unwrap_or(by_default).max(settings.redelivery_delay)
            }),
            dead_letter: Some(kept.map_or(DeadLetter::Discarded, |to| DeadLetter::Kept(Some(to)))),
            buffered_acks: None,
            ..Policy::default()
        })
    }

    /// Only a lone anycast queue will do. On a multicast address Artemis ignores a STOMP selector,
    /// and would hand over other people's dead letters.
    async fn find_dead_letters(&self, queue: &str) -> Result<Option<DeadLetterSource>, Failure> {
        let settings = self.settings(queue).await?;
        let bound = self.dead_letter_rows(&settings).await?;
        let [row] = bound.as_slice() else { return Ok(None) };
        if row.text("routingType") != "ANYCAST" || settings.auto_create_dead_letter_resources {
            return Ok(None);
        }
        let (address, name) = (row.text("address"), row.text("name"));
        let queue = if address == name { name.into() } else { format!("{address}::{name}").into() };
        Ok(Some(DeadLetterSource { queue, shared: true }))
    }
}

#[async_trait]
impl Topology for Management {
    async fn declare(&self, queues: &[QueueSpec]) -> Result<(), BrokerError> {
        try_join_all(queues.iter().map(|queue| self.create(&queue.name))).await.map(drop)
    }

    async fn delete(&self, queues: &[Arc<str>]) -> Result<(), BrokerError> {
        Ok(try_join_all(queues.iter().map(|queue| self.destroy(queue))).await.map(drop)?)
    }

    async fn look_up(&self, queue: &str) -> Result<QueueStatus, BrokerError> {
        let row = self.row(queue).await;
        or_unknown(row.map(|row| QueueStatus::of(row.map(|row| row.counters()))))
    }

    async fn policy(&self, queue: &str) -> Result<Policy, BrokerError> {
        match self.read_policy(queue).await {
            // Older versions lack some of what is asked for.
            Err(Failure::Broker(BrokerError::Refused(_))) => Ok(Policy::default()),
            read => or_unknown(read),
        }
    }

    async fn dead_letters(&self, queue: &str) -> Result<Option<DeadLetterSource>, BrokerError> {
        or_unknown(self.find_dead_letters(queue).await)
    }
}

#[async_trait]
impl Audit for Management {
    async fn read(&self, scan: &Scan, claims: Claims<'_>) -> Result<(), BrokerError> {
        marker::read(&*self.connector, scan, claims).await
    }
}

#[async_trait]
impl Queues for Management {
    async fn inspector(&self) -> Result<&dyn Inspector, BrokerError> {
        Ok(self)
    }

    async fn throttle(&self) -> Result<Option<&dyn Throttle>, BrokerError> {
        Ok(Some(self))
    }

    async fn explain_stray_consumer(&self, queue: &str) -> Result<Option<String>, BrokerError> {
        let address = format!("/queue/{queue}");
        let rows = or_unknown(self.rows("address", &address).await)?;
        Ok(rows.iter().any(|row| row.number("consumerCount") > Some(0)).then(|| {
            format!(
                "subscribed to {address}, and this Artemis does not strip the prefix /queue/, so \
                 that is another address than {queue}. Add anycastPrefix=/queue/ to its STOMP \
                 acceptor, or have the worker leave the prefix out."
            )
        }))
    }
}

#[async_trait]
impl Throttle for Management {
    async fn block_producers(&self, queues: &[Arc<str>], blocked: bool) -> Result<(), BrokerError> {
        // A wildcard would reach other people's queues.
        queues.iter().try_for_each(|queue| validate::queue(queue)).map_err(BrokerError::Refused)?;
        let messages = if blocked { FULL_AT } else { LIFTED };
        Ok(try_join_all(queues.iter().map(|queue| self.limit(queue, messages))).await.map(drop)?)
    }
}
