//! Lists and removes queues, exchanges and bindings, through the management API.

use std::collections::BTreeSet;

use async_trait::async_trait;
use reqwest::Method;
use serde::Deserialize;

use super::{
    AmqpDriver,
    management::{LIVE, Management},
};
use crate::broker::{BrokerError, Catalog, Entity, Topology, admin, admin::Admin};

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct Binding {
    source: String,
    destination: String,
    destination_type: String,
    routing_key: String,
    /// Names it among those between the same two ends.
    properties_key: String,
}

impl Binding {
    fn entity(&self) -> Entity {
        Entity::Binding {
            exchange: self.source.clone(),
            key: self.routing_key.clone(),
            to: self.destination.clone(),
            to_exchange: self.destination_type != "queue",
        }
    }
}

impl AmqpDriver {
    fn api(&self) -> Result<&Management, BrokerError> {
        let missing = || admin::missing("list exchanges", "http://localhost:15672");
        self.management.as_ref().ok_or_else(missing)
    }
}

async fn delete(
    api: &Management,
    path: &[&str],
    query: &[(&str, &str)],
) -> Result<(), BrokerError> {
    Admin::fetch(api.admin.request(Method::DELETE, path, query)).await.map(drop)
}

#[async_trait]
impl Catalog for AmqpDriver {
    async fn entities(&self) -> Result<BTreeSet<Entity>, BrokerError> {
        let api = self.api()?;
        let (queues, exchanges, bindings) = tokio::try_join!(
            api.all::<Named>("queues", &[LIVE]),
            api.all::<Named>("exchanges", &[LIVE]),
            api.all::<Binding>("bindings", &[LIVE]),
        )?;
        let queues = queues.into_iter().map(|it| Entity::Queue(it.name));
        let exchanges = exchanges.into_iter().map(|it| Entity::Exchange(it.name));
        Ok(queues.chain(exchanges).chain(bindings.iter().map(Binding::entity)).collect())
    }

    fn missing_queue<'a>(&self, complaint: &'a str) -> Option<&'a str> {
        Some(complaint.strip_prefix("NOT_FOUND - no queue '")?.rsplit_once("' in vhost")?.0)
    }

    async fn remove(&self, entity: &Entity) -> Result<(), BrokerError> {
        let api = self.api()?;
        match entity {
            // A quorum queue takes no `if-unused`.
            Entity::Queue(name) => match self.look_up(name).await?.counters.consumers {
                Some(1..) => Err(BrokerError::Refused("it has a consumer".into())),
                _ => api.delete(name).await,
            },
            Entity::Binding { exchange, to, to_exchange, .. } => {
                let kind = if *to_exchange { "e" } else { "q" };
                let ends = ["api", "bindings", &api.vhost, "e", exchange, kind, to];
                let between: Vec<Binding> = api.admin.get(&ends, &[]).await?.unwrap_or_default();
                for binding in between.iter().filter(|it| it.entity() == *entity) {
                    delete(api, &[&ends[..], &[&binding.properties_key]].concat(), &[]).await?;
                }
                Ok(())
            }
            Entity::Exchange(name) => {
                delete(api, &["api", "exchanges", &api.vhost, name], &[("if-unused", "true")]).await
            }
        }
    }
}
