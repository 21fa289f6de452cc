//! One way of reaching a broker.

use ackcheck::{
    broker::{Capabilities, Endpoint, IN_ORDER, driver_for, stomp},
    model::policy::Policy,
};

use super::{broker, brokers::SharedBroker, peer::TestQueue};

/// A shared broker, and the protocol to use on it.
pub struct Subject {
    pub name: &'static str,
    pub endpoint: Endpoint,
    pub committed: Policy,
    broker: SharedBroker,
}

impl Subject {
    /// A shipped broker, or `rabbitmq_stomp` for RabbitMQ's plugin.
    pub fn named(name: &'static str) -> Self {
        let plugin_of = name.strip_suffix("_stomp");
        let broker = broker(plugin_of.unwrap_or(name));
        let mut endpoint = broker.endpoint.clone();
        if plugin_of.is_some() {
            (endpoint.protocol, endpoint.port) =
                (&stomp::PROTOCOL, broker.port("STOMP_PORT").unwrap());
        }
        if let Some(guarded) = broker.guarded() {
            endpoint = guarded;
        }
        Self { name, endpoint, committed: broker.committed.clone().unwrap(), broker }
    }

    /// One that keeps its messages in order.
    pub async fn queue(&self) -> TestQueue {
        let witness = driver_for(&self.broker.endpoint).unwrap();
        let kind = witness.capabilities().queue_kinds.contains(&IN_ORDER).then_some(IN_ORDER);
        let queue = TestQueue::declare(&self.endpoint, kind).await;
        let is_native = self.endpoint.protocol == self.broker.endpoint.protocol;
        if is_native { queue } else { TestQueue { witness, ..queue } }
    }

    /// What names it to a command: its URL, and its management API.
    pub fn arguments(&self) -> Vec<String> {
        let admin = self.endpoint.admin_url.iter().map(|url| format!("--admin-url={url}"));
        [self.endpoint.url_with_password()].into_iter().chain(admin).collect()
    }

    pub async fn capabilities(&self) -> Capabilities {
        let driver = driver_for(&self.endpoint).unwrap();
        // They are final once the driver has spoken to the broker.
        driver.exists("none").await.unwrap();
        driver.capabilities()
    }
}
