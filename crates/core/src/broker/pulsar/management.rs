//! Pulsar's admin API, within one namespace.

use std::{collections::BTreeSet, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::{Method, RequestBuilder};
use serde::{Deserialize, de::IgnoredAny};

use super::{
    backlog::Storage,
    link::TOKEN_USER,
    names::{self, Namespace, Queue},
    policy::Retry,
    stats::TopicStats,
};
use crate::broker::{BrokerError, Endpoint, admin::Admin};

pub const REQUESTS_AT_ONCE: usize = 16;

/// Allowed for an ack to reach the journal once the broker has set about writing it.
const ACK_WRITE: Duration = Duration::from_secs(2);
const DEFAULT_FLUSH_SECONDS: u32 = 60;

/// The status file that `broker-config/pulsar/start.sh` sets.
const POLICY_STORED: &str = "tmp/policy-stored";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    managed_ledger_default_mark_delete_rate_limit: String,
    managed_ledger_cursor_position_flush_seconds: String,
    status_file_path: String,
}

impl Settings {
    pub fn ack_lag(&self) -> Duration {
        if self.managed_ledger_default_mark_delete_rate_limit.parse() == Ok(0.0) {
            return ACK_WRITE;
        }
        // The periodic flush is throttled too, so one can be skipped.
        let flush_seconds = self.managed_ledger_cursor_position_flush_seconds.parse();
        ACK_WRITE + 2 * Duration::from_secs(flush_seconds.unwrap_or(DEFAULT_FLUSH_SECONDS).into())
    }
}

pub struct Management {
    admin: Admin,
    pub namespace: Namespace,
}

#[derive(Deserialize)]
struct Partitioned {
    partitions: u32,
}

impl Management {
    pub fn new(endpoint: &Endpoint, namespace: Namespace) -> Result<Option<Self>, BrokerError> {
        Ok(Admin::new(endpoint)?
            .map(|admin| Self { admin: admin.with_token_user(TOKEN_USER), namespace }))
    }

    /// A request below the namespace's `persistent` topics, or its entry in `namespaces`.
    pub fn request(
        &self,
        method: Method,
        root: &str,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> RequestBuilder {
        let prefix = ["admin", "v2", root, &self.namespace.tenant, &self.namespace.name];
        self.admin.request(method, &[&prefix, path].concat(), query)
    }

    fn no_namespace(&self) -> BrokerError {
        // Not final: a standalone server makes its namespace after it has begun to listen.
        let Namespace { tenant, name } = &self.namespace;
        BrokerError::Unreachable(format!("the broker has no namespace {tenant}/{name}"))
    }

    /// `None` for a role that may not read them: only a tenant's administrator may.
    pub async fn retry(&self) -> Result<Option<Retry>, BrokerError> {
        let request = self.request(Method::GET, "namespaces", &["properties"], &[]);
        let properties = match Admin::send(request).await {
            Err(BrokerError::Refused(_)) => return Ok(None),
            read => read?.ok_or_else(|| self.no_namespace())?,
        };
        Retry::from_properties(&properties).map(Some).map_err(BrokerError::Refused)
    }

    /// Only a superuser may read them. For others they are empty, so Pulsar's defaults are assumed.
    pub async fn settings(&self) -> Result<Settings, BrokerError> {
        match self.admin.get(&["admin", "v2", "brokers", "configuration", "runtime"], &[]).await {
            Err(BrokerError::Refused(_)) => Ok(Settings::default()),
            read => Ok(read?.unwrap_or_default()),
        }
    }

    /// The shipped broker listens a moment before its start script has stored the policy.
    pub async fn check_started(&self, settings: &Settings) -> Result<(), BrokerError> {
        if settings.status_file_path != POLICY_STORED {
            return Ok(());
        }
        let status = self.admin.request(Method::GET, &["status.html"], &[]).send().await;
        match status.is_ok_and(|reply| reply.status().is_success()) {
            true => Ok(()),
            false => Err(BrokerError::Unreachable("the broker is still starting".into())),
        }
    }

    pub async fn topics(&self) -> Result<BTreeSet<String>, BrokerError> {
        let request = self.request(Method::GET, "persistent", &[], &[]);
        let topics: Vec<String> = Admin::send(request).await?.ok_or_else(|| self.no_namespace())?;
        Ok(topics.iter().map(|topic| names::short(topic).to_owned()).collect())
    }

    pub async fn storage(&self, topic: &str) -> Result<Option<Storage>, BrokerError> {
        Admin::send(self.request(Method::GET, "persistent", &[topic, "internalStats"], &[])).await
    }

    /// Summed over its partitions. The broker's own sum leaves out any that it could not read.
    pub async fn stats(&self, topic: &str) -> Result<Option<TopicStats>, BrokerError> {
        if let Some(stats) = self.stored_stats(topic.to_owned()).await? {
            return Ok(Some(stats));
        }
        let request = self.request(Method::GET, "persistent", &[topic, "partitions"], &[]);
        let Some(Partitioned { partitions: count @ 1.. }) = Admin::send(request).await? else {
            return Ok(None);
        };
        let partitions = names::partitions(topic, count).map_err(BrokerError::Refused)?;
        let reads = stream::iter(partitions).map(|partition| self.stored_stats(partition));
        let found: Vec<_> = reads.buffered(REQUESTS_AT_ONCE).try_collect().await?;
        // A partition that nobody has used yet is missing, and holds nothing.
        Ok(Some(found.into_iter().flatten().reduce(TopicStats::plus).unwrap_or_default()))
    }

    async fn stored_stats(&self, topic: String) -> Result<Option<TopicStats>, BrokerError> {
        let query = [("getPreciseBacklog", "true"), ("subscriptionBacklogSize", "false")];
        let request = self.request(Method::GET, "persistent", &[&topic, "stats"], &query);
        Ok(Admin::send(request).await?.map(|stats| TopicStats { stored_in: vec![topic], ..stats }))
    }

    pub async fn declare(&self, queue: Queue<'_>) -> Result<(), BrokerError> {
        let made = match self.stats(queue.topic).await? {
            Some(topic) if topic.subscriptions.contains_key(queue.subscription) => return Ok(()),
            Some(_) => Ok(()),
            None => self.create(&[queue.topic]).await,
        };
        // For a role that may not make topics, the broker can make one for its subscription.
        let subscribed = self.create(&[queue.topic, "subscription", queue.subscription]).await;
        subscribed.map_err(|why| made.err().unwrap_or(why))
    }

    async fn create(&self, path: &[&str]) -> Result<(), BrokerError> {
        let request = self.request(Method::PUT, "persistent", path, &[]);
        let request = request.header("content-type", "application/json");
        Admin::send::<IgnoredAny>(request).await?.map(drop).ok_or_else(|| self.no_namespace())
    }

    /// A topic that someone else subscribes to stays. So does one that this role may not remove,
    /// until the broker collects it for having no subscription.
    pub async fn delete(&self, queue: Queue<'_>) -> Result<(), BrokerError> {
        let Some(topic) = self.stats(queue.topic).await? else { return Ok(()) };
        let remove = async |path: &[&str]| {
            let request = self.request(Method::DELETE, "persistent", path, &[("force", "true")]);
            Admin::send::<IgnoredAny>(request).await.map(drop)
        };
        if topic.subscriptions.keys().all(|it| it == queue.subscription) {
            let removed = match topic.stored_in == [queue.topic] {
                true => remove(&[queue.topic]).await,
                false => remove(&[queue.topic, "partitions"]).await,
            };
            if !matches!(removed, Err(BrokerError::Refused(_))) {
                return removed;
            }
        }
        remove(&[queue.topic, "subscription", queue.subscription]).await
    }
}
