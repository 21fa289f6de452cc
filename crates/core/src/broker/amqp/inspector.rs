//! Looking at RabbitMQ's queues, mostly through its management API.

use async_trait::async_trait;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    AmqpDriver,
    management::{Management, TOTALS},
    routing::Routing,
    rules::QueueInfo,
};
use crate::{
    broker::{
        Audit, BrokerError, Topology,
        admin::{self, Admin},
        inspector::{Caveats, Entry, Flow, Inspector, Listing, QueueState, Rates, as_text},
    },
    model::policy::{Attempts, Counters},
};

pub const USUAL_ADMIN_URL: &str = "http://localhost:15672";

const COLUMNS: (&str, &str) = (
    "columns",
    "name,arguments,effective_policy_definition,messages,messages_ready,messages_unacknowledged,\
     consumers,message_stats",
);

/// A queue with its statistics, which a new one lacks, as do all where the collector is off.
#[derive(Deserialize)]
struct Listed {
    name: String,
    consumers: Option<u64>,
    message_stats: Option<Value>,
    #[serde(flatten)]
    info: QueueInfo,
}

impl Listed {
    fn dead_letter_exchange(&self) -> Option<&str> {
        self.info.setting("dead-letter-exchange")?.as_str()
    }

    fn state(&self, routing: &Routing) -> QueueState {
        QueueState {
            name: self.name.clone(),
            depth: self.info.messages,
            counters: Counters {
                ready: self.info.messages_ready,
                held: self.info.messages_unacknowledged,
                scheduled: self.info.parked(),
                consumers: self.consumers,
                ..Counters::default()
            },
            flow: self.message_stats.as_ref().map_or(Flow::Unknown, flow),
            dead_letters_to: self.info.dead_letters_to(routing),
            holds_dead_letters: false,
            partitions: Vec::new(),
        }
    }
}

/// Among statistics that are kept, one that is left out has never happened.
fn flow(statistics: &Value) -> Flow {
    let rate = |name: &str| statistics[format!("{name}_details")]["rate"].as_f64().unwrap_or(0.0);
    Flow::Rates(Rates {
        in_per_second: Some(rate("publish")),
        out_per_second: Some(rate("ack") + rate("deliver_no_ack") + rate("get_no_ack")),
        redelivered_per_second: Some(rate("redeliver")),
    })
}

#[derive(Deserialize)]
struct Taken {
    payload_bytes: Option<u64>,
    redelivered: Option<bool>,
    properties: Value,
}

impl Taken {
    fn entry(self, position: usize) -> Entry {
        let Self { payload_bytes, redelivered, properties } = self;
        let named = |table: &Value| Vec::from_iter(table.as_object().cloned().unwrap_or_default());
        let ids = named(&properties).into_iter().filter(|(name, _)| name.ends_with("_id"));
        let headers = named(&properties["headers"]).into_iter().chain(ids);
        Entry {
            id: properties["message_id"].as_str().map_or(format!("#{}", position + 1), Into::into),
            published_epoch_ms: properties["timestamp"].as_u64().and_then(|s| s.checked_mul(1000)),
            retries: properties["headers"]["x-delivery-count"].as_u64(),
            retried: redelivered,
            bytes: payload_bytes,
            headers: headers.map(|(name, value)| (name, as_text(value))).collect(),
            ..Entry::default()
        }
    }
}

impl Management {
    async fn states(&self, queues: &[Listed]) -> Result<Vec<QueueState>, BrokerError> {
        let mut routing = Routing::default();
        if queues.iter().filter_map(Listed::dead_letter_exchange).any(|name| !name.is_empty()) {
            routing = self.routing().await?;
        }
        Ok(queues.iter().map(|queue| queue.state(&routing)).collect())
    }
}

fn needs_peek() -> Listing {
    Listing::NeedsPeek(
        "RabbitMQ shows a message only by delivering it, which marks it as redelivered and can \
         change the order"
            .into(),
    )
}

#[async_trait]
impl Inspector for Management {
    async fn queues(&self) -> Result<Vec<QueueState>, BrokerError> {
        self.states(&self.all("queues", &[COLUMNS, TOTALS]).await?).await
    }

    async fn queue(&self, name: &str) -> Result<Option<QueueState>, BrokerError> {
        let mut found: Option<Listed> = self.get(name, &[COLUMNS, TOTALS]).await?;
        if let Some(Listed { info, .. }) = &mut found
            && info.effective_policy_definition.is_none()
        {
            let rules = self.rules(name).await?;
            info.effective_policy_definition = rules.and_then(|it| it.effective_policy_definition);
        }
        Ok(self.states(found.as_slice()).await?.pop())
    }

    async fn browse(&self, _: &str, _: usize) -> Result<Listing, BrokerError> {
        Ok(needs_peek())
    }

    async fn peek(&self, queue: &str, limit: usize) -> Result<Listing, BrokerError> {
        let risk = match self.policy(queue).await?.attempts {
            Some(Attempts::Unlimited) => None,
            Some(Attempts::AtMost(most)) => Some(format!("it allows a message {most} deliveries")),
            None => Some("its delivery limit could not be read".to_owned()),
        };
        if let Some(risk) = risk {
            return Ok(Listing::Withheld(format!(
                "{risk}, so a peek could be one too many; give it a policy with delivery-limit -1"
            )));
        }
        let get = json!({
            "count": limit, "ackmode": "ack_requeue_true", "encoding": "base64", "truncate": 0,
        });
        let path = ["api", "queues", &self.vhost, queue, "get"];
        let request = self.admin.request(Method::POST, &path, &[]).json(&get);
        let taken: Vec<Taken> = Admin::send(request).await?.unwrap_or_default();
        let entries = taken.into_iter().enumerate().map(|(at, taken)| taken.entry(at)).collect();
        Ok(Listing::Entries { entries, in_delivery_order: true, backing_off: None })
    }

    fn caveats(&self) -> Caveats {
        let queues = "RabbitMQ refreshes its statistics every 5 s, and has none for a new queue.";
        Caveats { queues: Some(queues), entries: None }
    }
}

impl AmqpDriver {
    fn management(&self, to_do: &str) -> Result<&Management, BrokerError> {
        self.management.as_ref().ok_or_else(|| admin::missing(to_do, USUAL_ADMIN_URL))
    }
}

/// Adds what only the messaging port gives: one queue's depth at this moment.
#[async_trait]
impl Inspector for AmqpDriver {
    async fn queues(&self) -> Result<Vec<QueueState>, BrokerError> {
        self.management("list queues")?.queues().await
    }

    async fn queue(&self, name: &str) -> Result<Option<QueueState>, BrokerError> {
        let Some(management) = &self.management else {
            let state = QueueState { name: name.to_owned(), ..QueueState::default() };
            let found = self.exists(name).await? == Some(true);
            return Ok(found.then_some(refreshed(state, &self.counters(name).await?)));
        };
        let Some(state) = Inspector::queue(management, name).await? else { return Ok(None) };
        // Asking renews the lease of a queue that expires, and an exclusive one refuses.
        let lasting = management.rules(name).await?.is_some_and(|it| it.is_lasting());
        let live = if lasting { self.counters(name).await.ok() } else { None };
        Ok(Some(refreshed(state, &live.unwrap_or_default())))
    }

    async fn browse(&self, _: &str, _: usize) -> Result<Listing, BrokerError> {
        Ok(needs_peek())
    }

    async fn peek(&self, queue: &str, limit: usize) -> Result<Listing, BrokerError> {
        match self.management("tell whether a peek would pass a delivery limit") {
            Ok(management) => management.peek(queue, limit).await,
            Err(why) => Ok(Listing::Withheld(why.to_string())),
        }
    }

    fn caveats(&self) -> Caveats {
        let queues = "AMQP counts only ready messages, and its zero may be a queue with no leader; \
                      --admin-url tells more.";
        let unmanaged = Caveats { queues: Some(queues), entries: None };
        self.management.as_ref().map_or(unmanaged, Inspector::caveats)
    }
}

fn refreshed(state: QueueState, live: &Counters) -> QueueState {
    let Some(ready) = live.ready else { return state };
    let held = live.held.or((live.consumers == Some(0)).then_some(0)).or(state.counters.held);
    let scheduled = live.scheduled.or(state.counters.scheduled);
    let depth = held.map(|held| ready + held + scheduled.unwrap_or(0));
    QueueState { depth, counters: Counters { held, scheduled, ..live.clone() }, ..state }
}
