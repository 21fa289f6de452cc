//! Binding to exchanges, and asking where they lead.

use amq_protocol::{
    protocol::{
        AMQPClass,
        exchange::{self, AMQPMethod as Exchange},
        queue::{self, AMQPMethod as Queue},
    },
    types::{AMQPValue, FieldTable},
};
use async_trait::async_trait;

use super::{AmqpDriver, driver::short};
use crate::{
    broker::{BrokerError, Declaration, Exchanges},
    model::forward::exchange_of,
};

#[async_trait]
impl Exchanges for AmqpDriver {
    async fn bind(&self, queue: &str, exchange: &str, key: &str) -> Result<bool, BrokerError> {
        let declare = |passive| -> Result<AMQPClass, BrokerError> {
            let (exchange, kind) = (short(exchange)?, "topic".into());
            let how =
                exchange::Declare { exchange, kind, passive, durable: true, ..<_>::default() };
            Ok(AMQPClass::Exchange(Exchange::Declare(how)))
        };
        let is_missing = self.request(declare(true)?).await?.is_none();
        if is_missing {
            self.request(declare(false)?).await?;
        }
        let (queue, exchange, routing_key) = (short(queue)?, short(exchange)?, short(key)?);
        let bind = queue::Bind { queue, exchange, routing_key, ..<_>::default() };
        let bound = self.request(AMQPClass::Queue(Queue::Bind(bind))).await?;
        bound.map(|_| is_missing).ok_or(BrokerError::Refused("the queue is missing".into()))
    }

    async fn remake(&self, exchange: &str, how: &Declaration) -> Result<(), BrokerError> {
        let mut arguments = FieldTable::default();
        for (name, value) in &how.arguments {
            arguments.insert(short(name)?, AMQPValue::LongString(value.as_str().into()));
        }
        let delete = exchange::Delete { exchange: short(exchange)?, ..<_>::default() };
        let declare = exchange::Declare {
            exchange: short(exchange)?,
            kind: short(how.kind.as_deref().unwrap_or_default())?,
            durable: how.is_durable,
            auto_delete: how.is_temporary,
            arguments,
            ..<_>::default()
        };
        self.request(AMQPClass::Exchange(Exchange::Delete(delete))).await?;
        self.request(AMQPClass::Exchange(Exchange::Declare(declare))).await.map(drop)
    }

    async fn remove_exchange(&self, exchange: &str) -> Result<(), BrokerError> {
        let delete =
            exchange::Delete { exchange: short(exchange)?, if_unused: true, nowait: false };
        self.request(AMQPClass::Exchange(Exchange::Delete(delete))).await.map(drop)
    }

    async fn onward(&self, destination: &str) -> Option<Vec<String>> {
        let management = self.management.as_ref()?;
        let routing = management.routing().await.ok()?;
        match exchange_of(destination) {
            Some((exchange, key)) => Some(routing.queues(&exchange, Some(key))),
            None => match management.rules(destination).await.ok()? {
                Some(queue) => queue.dead_letters_to(&routing),
                None => Some(Vec::new()),
            },
        }
    }
}
