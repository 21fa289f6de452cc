//! Hands each request about queues to the dialect, once a greeting has named it.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::{Connector, validate};
use crate::{
    broker::{
        Audit, BrokerError, Capabilities, Claims, Connect, ConnectOptions, DeadLetterSource,
        Endpoint, Link, QueueSpec, QueueStatus, Queues, Scan, Throttle, Topology,
        inspector::Inspector, transport::Stream,
    },
    model::policy::{Counters, Policy},
};

pub struct StompDriver {
    connector: Arc<Connector>,
    queues: OnceCell<Box<dyn Queues>>,
}

impl StompDriver {
    pub fn new(endpoint: &Endpoint) -> Self {
        Self { connector: Arc::new(Connector::new(endpoint)), queues: OnceCell::new() }
    }

    async fn queues(&self) -> Result<&dyn Queues, BrokerError> {
        let make = async || self.connector.dialect().await?.queues(self.connector.clone());
        Ok(self.queues.get_or_try_init(make).await?.as_ref())
    }
}

#[async_trait]
impl Connect for StompDriver {
    fn takes_header(&self, name: &str, value: &str) -> bool {
        super::validate::header(name, value).is_ok()
    }

    fn capabilities(&self) -> Capabilities {
        self.connector.capabilities()
    }

    async fn connect(&self, options: &ConnectOptions) -> Result<Link, BrokerError> {
        self.connector.connect(options).await
    }

    async fn connect_over(
        &self,
        stream: Stream,
        options: &ConnectOptions,
    ) -> Result<Link, BrokerError> {
        self.connector.connect_over(stream, options).await
    }
}

#[async_trait]
impl Topology for StompDriver {
    async fn declare(&self, queues: &[QueueSpec]) -> Result<(), BrokerError> {
        let named = queues.iter().try_for_each(|queue| validate::queue(&queue.name));
        named.map_err(BrokerError::Refused)?;
        self.queues().await?.declare(queues).await
    }

    async fn delete(&self, queues: &[Arc<str>]) -> Result<(), BrokerError> {
        queues.iter().try_for_each(|queue| validate::queue(queue)).map_err(BrokerError::Refused)?;
        self.queues().await?.delete(queues).await
    }

    async fn look_up(&self, queue: &str) -> Result<QueueStatus, BrokerError> {
        self.queues().await?.look_up(queue).await
    }

    async fn policy(&self, queue: &str) -> Result<Policy, BrokerError> {
        self.queues().await?.policy(queue).await
    }

    async fn dead_letters(&self, queue: &str) -> Result<Option<DeadLetterSource>, BrokerError> {
        self.queues().await?.dead_letters(queue).await
    }
}

#[async_trait]
impl Audit for StompDriver {
    async fn counters(&self, queue: &str) -> Result<Counters, BrokerError> {
        self.queues().await?.counters(queue).await
    }

    async fn read(&self, scan: &Scan, claims: Claims<'_>) -> Result<(), BrokerError> {
        self.queues().await?.read(scan, claims).await
    }
}

#[async_trait]
impl Queues for StompDriver {
    async fn inspector(&self) -> Result<&dyn Inspector, BrokerError> {
        self.queues().await?.inspector().await
    }

    async fn throttle(&self) -> Result<Option<&dyn Throttle>, BrokerError> {
        self.queues().await?.throttle().await
    }

    async fn explain_stray_consumer(&self, queue: &str) -> Result<Option<String>, BrokerError> {
        self.queues().await?.explain_stray_consumer(queue).await
    }
}
