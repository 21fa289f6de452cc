//! What RabbitMQ's management API knows at this moment. Its statistics lag, and may be switched
//! off, so they are not used.

use async_trait::async_trait;
use regex::Regex;
use reqwest::Method;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{layout::dead_letter_queue, routing::Routing, rules::QueueInfo, wire::vhost};
use crate::{
    broker::{BrokerError, Cluster, Endpoint, admin::Admin},
    model::policy::{DeadLetter, Policy},
};

/// Makes the API ask the queue, and not its statistics database.
pub(super) const LIVE: (&str, &str) = ("disable_stats", "true");
/// Adds message counts to an answer without statistics.
pub(super) const TOTALS: (&str, &str) = ("enable_queue_totals", "true");

/// That of a quorum queue from RabbitMQ 4.0. Before, there is none.
pub(super) const DEFAULT_DELIVERY_LIMIT: i64 = 20;
const DELIVERY_LIMIT: &str = "delivery-limit";

pub struct Management {
    pub(super) admin: Admin,
    pub(super) vhost: String,
}

#[derive(Deserialize)]
struct Member {
    #[serde(rename = "Raft State")]
    state: Value,
    #[serde(rename = "Last Log Index")]
    last_index: Value,
    #[serde(rename = "Last Applied")]
    last_applied: Value,
}

/// A policy or an operator policy, as it is listed.
#[derive(Deserialize)]
struct ListedPolicy {
    name: String,
    pattern: String,
    definition: Value,
}

#[derive(Deserialize)]
struct Named {
    name: String,
    #[serde(flatten)]
    info: QueueInfo,
}

impl Management {
    pub fn new(endpoint: &Endpoint) -> Result<Option<Self>, BrokerError> {
        Ok(Admin::new(endpoint)?.map(|admin| Self { admin, vhost: vhost(endpoint).to_owned() }))
    }

    /// By way of a map, since some versions give a key twice.
    async fn fetch<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<Option<T>, BrokerError> {
        let reply: Option<Value> = self.admin.get(path, query).await?;
        reply.map(serde_json::from_value).transpose().map_err(|why| {
            BrokerError::Refused(format!("the management API's reply was not understood: {why}"))
        })
    }

    /// `None` means that the queue is missing.
    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        queue: &str,
        query: &[(&str, &str)],
    ) -> Result<Option<T>, BrokerError> {
        self.fetch(&["api", "queues", &self.vhost, queue], query).await
    }

    pub(super) async fn all<T: DeserializeOwned>(
        &self,
        things: &str,
        query: &[(&str, &str)],
    ) -> Result<Vec<T>, BrokerError> {
        self.fetch(&["api", things, &self.vhost], query).await?.ok_or_else(|| {
            BrokerError::Refused(format!(
                "the management API knows no virtual host {}; check the URL and --admin-url",
                self.vhost
            ))
        })
    }

    pub async fn exists(&self, name: &str) -> Result<bool, BrokerError> {
        Ok(self.get::<Value>(name, &[LIVE]).await?.is_some())
    }

    /// A missing queue is not an error.
    pub async fn delete(&self, name: &str) -> Result<(), BrokerError> {
        let request =
            self.admin.request(Method::DELETE, &["api", "queues", &self.vhost, name], &[]);
        Admin::send::<Value>(request).await.map(drop)
    }

    pub async fn policy(&self, name: &str) -> Result<Policy, BrokerError> {
        let Some(info) = self.rules(name).await? else { return Ok(Policy::default()) };
        let mut policy = info.policy();
        if let Some(DeadLetter::Kept(queue @ None)) = &mut policy.dead_letter
            && let Ok(routing) = self.routing().await
            && let Some([only]) = info.dead_letters_to(&routing).as_deref()
        {
            *queue = Some(only.clone());
        }
        if let Some(DeadLetter::Kept(Some(queue))) = &policy.dead_letter
            && *queue != dead_letter_queue(name)
        {
            policy.retries_dead_letters = self.rules(queue).await?.is_some_and(|it| it.is_delay());
        }
        Ok(policy)
    }

    pub(super) async fn routing(&self) -> Result<Routing, BrokerError> {
        let (exchanges, bindings) =
            tokio::try_join!(self.all("exchanges", &[LIVE]), self.all("bindings", &[LIVE]))?;
        Ok(Routing::new(exchanges, bindings))
    }

    /// With its policy and its delivery limit, as far as this user may learn them.
    pub(super) async fn rules(&self, name: &str) -> Result<Option<QueueInfo>, BrokerError> {
        let Some(mut info) = self.get::<QueueInfo>(name, &[LIVE]).await? else { return Ok(None) };
        if info.effective_policy_definition.is_none() {
            match self.work_out_rules(name, &mut info).await {
                Ok(()) | Err(BrokerError::Refused(_)) => {}
                Err(why) => return Err(why),
            }
        }
        Ok(Some(info))
    }

    /// Before 4.2.5 a queue's rules are only in its statistics, where a policy that has just been
    /// replaced still shows. So the queue is asked which policy it has, and that one is read.
    async fn work_out_rules(&self, name: &str, info: &mut QueueInfo) -> Result<(), BrokerError> {
        let Some(counted) = self.totals(name).await? else { return Ok(()) };
        // A queue that is down gives no counts, and no policy although it may have one.
        if counted.messages.is_none() {
            return Ok(());
        }
        info.effective_policy_definition = match counted.policy.filter(|it| !it.is_empty()) {
            Some(own) => {
                let policies = self.all::<ListedPolicy>("policies", &[]).await?;
                policies.into_iter().find(|it| it.name == own).map(|it| it.definition)
            }
            None => Some(json!({})),
        };
        // No queue names its operator policy, so any that could be its own leaves the doubt.
        let mut operators = self.all::<ListedPolicy>("operator-policies", &[]).await?;
        operators.retain(|it| Regex::new(&it.pattern).map_or(true, |regex| regex.is_match(name)));
        let may_override = |key| operators.iter().any(|it| it.definition.get(key).is_some());
        if may_override("expires") {
            info.may_expire = true;
        }
        if info.is("quorum")
            && info.effective_policy_definition.is_some()
            && !may_override(DELIVERY_LIMIT)
        {
            // The lowest limit wins, and a negative one is none.
            let limit = info.stated(DELIVERY_LIMIT).min_by_key(|&limit| (limit < 0, limit));
            info.delivery_limit = match limit {
                None => self.default_delivery_limit().await?,
                limit => limit,
            }
            .into();
        }
        Ok(())
    }

    async fn default_delivery_limit(&self) -> Result<Option<i64>, BrokerError> {
        let overview: Value =
            self.admin.get(&["api", "overview"], &[LIVE]).await?.unwrap_or_default();
        let version = overview["rabbitmq_version"].as_str().and_then(release);
        Ok(version.map(|version| if version < (4, 0) { -1 } else { DEFAULT_DELIVERY_LIMIT }))
    }

    /// With message counts, which are live only for a classic queue.
    pub async fn totals(&self, name: &str) -> Result<Option<QueueInfo>, BrokerError> {
        match self.get::<QueueInfo>(name, &[LIVE, TOTALS]).await? {
            // The oldest versions give counts only in the list of all queues.
            Some(info) if info.messages.is_none() => {
                let listed = self.all::<Named>("queues", &[LIVE, TOTALS]).await?;
                Ok(listed.into_iter().find(|it| it.name == name).map(|it| it.info))
            }
            found => Ok(found),
        }
    }

    /// Whether a quorum queue has a leader that has applied its whole log. Versions before 3.13
    /// refuse to say.
    pub async fn is_led(&self, name: &str) -> Result<bool, BrokerError> {
        let members = self.members(name).await?;
        Ok(members.iter().any(|it| it.state == "leader" && it.last_applied == it.last_index))
    }

    async fn members(&self, name: &str) -> Result<Vec<Member>, BrokerError> {
        let path = ["api", "queues", "quorum", &self.vhost, name, "status"];
        Ok(self.admin.get(&path, &[]).await?.unwrap_or_default())
    }
}

/// The major and minor numbers of a version such as `4.2.5`.
pub fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

#[async_trait]
impl Cluster for Management {
    async fn leader(&self, name: &str) -> Option<String> {
        let info: QueueInfo = self.get(name, &[LIVE]).await.ok()??;
        info.leader.or(info.node)
    }

    /// A leader that was cut off believes that it leads until it hears from the others.
    async fn is_in_sync(&self, name: &str) -> bool {
        match self.members(name).await {
            Ok(members) => {
                let in_state = |state| members.iter().filter(|it| it.state == state).count();
                in_state("leader") == 1 && in_state("follower") + 1 == members.len()
            }
            // A classic queue has no replicas.
            Err(why) => matches!(why, BrokerError::Refused(_)),
        }
    }
}
