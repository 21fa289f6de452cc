//! Making, removing and reading queues on ActiveMQ Classic.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use serde::de::IgnoredAny;

use super::jolokia::{Jolokia, Queue, USUAL_ADMIN_URL};
use crate::{
    broker::{
        Audit, BrokerError, Claims, DeadLetterSource, QueueSpec, QueueStatus, Queues, Scan,
        Topology, admin, inspector::Inspector, marker, stomp::Connector,
    },
    model::policy::{Counters, Policy},
};

/// Where dead letters go unless the broker is told otherwise.
pub const SHARED_DEAD_LETTERS: &str = "ActiveMQ.DLQ";

pub struct ClassicQueues {
    pub connector: Arc<Connector>,
    pub jolokia: Option<Jolokia>,
}

impl ClassicQueues {
    fn jolokia(&self, to_do: &str) -> Result<&Jolokia, BrokerError> {
        self.jolokia.as_ref().ok_or_else(|| admin::missing(to_do, USUAL_ADMIN_URL))
    }
}

impl Queue {
    /// The queue whose own dead letters this may hold, under each prefix that it could have.
    /// ActiveMQ does not show its strategy, but names such a queue after the one it serves.
    pub fn serves(&self) -> impl Iterator<Item = &str> {
        let marked = |&(dot, _): &(usize, &str)| {
            let prefix = &self.name[..dot];
            matches!(prefix, "DLQ" | "ActiveMQ.DLQ.Queue") || self.holds_dead_letters
        };
        let prefixed = self.name.match_indices('.').filter(marked);
        let suffixed = self.name.rsplit_once('.').filter(|_| self.holds_dead_letters);
        prefixed.map(|(dot, _)| &self.name[dot + 1..]).chain(suffixed.map(|(queue, _)| queue))
    }
}

#[async_trait]
impl Topology for ClassicQueues {
    async fn declare(&self, queues: &[QueueSpec]) -> Result<(), BrokerError> {
        let created = queues.iter().map(|queue| self.connector.create_by_subscribing(&queue.name));
        try_join_all(created).await.map(drop)
    }

    async fn delete(&self, queues: &[Arc<str>]) -> Result<(), BrokerError> {
        let jolokia = self.jolokia("delete a queue")?;
        let (broker, _) = jolokia.broker().await?;
        let mut doomed = Vec::new();
        for name in queues {
            let related = jolokia.queues(name).await?.into_iter();
            let own = related.filter(|it| it.name == **name || it.serves().any(|it| it == &**name));
            doomed.extend(own.map(|queue| queue.name));
        }
        for (done, name) in doomed.iter().enumerate() {
            match jolokia.execute::<IgnoredAny>(&broker, "removeQueue", &[name]).await {
                Err(BrokerError::Refused(why)) => {
                    return Err(BrokerError::Refused(format!(
                        "{why}. Remove {} by hand, or allow removeQueue in jolokia-access.xml",
                        doomed[done..].join(" and ")
                    )));
                }
                removed => removed?,
            };
        }
        Ok(())
    }

    async fn policy(&self, _: &str) -> Result<Policy, BrokerError> {
        let Some(jolokia) = &self.jolokia else { return Ok(Policy::default()) };
        Ok(Policy { persistent: jolokia.broker().await?.1, ..jolokia.exported_policy().await? })
    }

    async fn look_up(&self, queue: &str) -> Result<QueueStatus, BrokerError> {
        let Some(jolokia) = &self.jolokia else { return Ok(QueueStatus::default()) };
        // In this order, a message that the scheduler releases meanwhile is not missed by both.
        let scheduled = jolokia.scheduler_is_idle().await?.then_some(0);
        let found = jolokia.queue(queue).await?;
        Ok(QueueStatus::of(found.map(|queue| Counters { scheduled, ..queue.counters() })))
    }

    /// A dead-letter queue is made for its first message, so the answer can change until then.
    async fn dead_letters(&self, queue: &str) -> Result<Option<DeadLetterSource>, BrokerError> {
        let Some(jolokia) = &self.jolokia else { return Ok(None) };
        let related = jolokia.queues(queue).await?;
        let own = related.into_iter().find(|it| it.serves().any(|served| served == queue));
        if own.is_none() && jolokia.queue(SHARED_DEAD_LETTERS).await?.is_some() {
            return Ok(Some(DeadLetterSource { queue: SHARED_DEAD_LETTERS.into(), shared: true }));
        }
        let name = own.map_or_else(|| format!("DLQ.{queue}"), |own| own.name);
        Ok(Some(DeadLetterSource { queue: name.into(), shared: false }))
    }
}

#[async_trait]
impl Audit for ClassicQueues {
    async fn read(&self, scan: &Scan, claims: Claims<'_>) -> Result<(), BrokerError> {
        marker::read(&*self.connector, scan, claims).await
    }
}

#[async_trait]
impl Queues for ClassicQueues {
    async fn inspector(&self) -> Result<&dyn Inspector, BrokerError> {
        // Browsing over STOMP would make a queue of any misspelt name.
        Ok(self.jolokia("look at queues")?)
    }
}
