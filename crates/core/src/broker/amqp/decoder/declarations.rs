//! Follows what one channel declares.

use std::collections::VecDeque;

use amq_protocol::{
    protocol::{AMQPClass, exchange::AMQPMethod as Exchange, queue::AMQPMethod as Queue},
    types::{FieldTable, ShortString},
};

use crate::broker::{Declaration, Entity, amqp::properties};

/// The queues that a channel has asked for.
#[derive(Default)]
pub struct Declarations {
    /// One for each request that awaits its reply, with the queue if the broker is to name it.
    awaited: VecDeque<Option<Declaration>>,
    /// What a binding means by an empty name.
    last_queue: String,
}

impl Declarations {
    /// Each is reported as it is requested, and so before it exists, unless the broker names it.
    pub fn follow(&mut self, method: AMQPClass) -> Option<Declaration> {
        match method {
            AMQPClass::Queue(Queue::Declare(queue)) => {
                self.last_queue = queue.queue.into();
                let declared = (!queue.passive).then(|| Declaration {
                    is_durable: queue.durable,
                    is_temporary: queue.exclusive || queue.auto_delete,
                    ..declaration(Entity::Queue(self.last_queue.clone()), &queue.arguments)
                });
                let (now, later) =
                    if self.last_queue.is_empty() { (None, declared) } else { (declared, None) };
                self.awaited.extend((!queue.nowait).then_some(later));
                now
            }
            AMQPClass::Queue(Queue::DeclareOk(reply)) => {
                let unnamed = self.awaited.pop_front()??;
                self.last_queue = reply.queue.into();
                Some(Declaration { entity: Entity::Queue(self.last_queue.clone()), ..unnamed })
            }
            AMQPClass::Queue(Queue::Bind(bind)) => {
                let named = Some(bind.queue.to_string()).filter(|name| !name.is_empty());
                let to = named.unwrap_or_else(|| self.last_queue.clone());
                let entity = binding(bind.exchange, bind.routing_key, to, false);
                Some(declaration(entity, &bind.arguments))
            }
            AMQPClass::Exchange(Exchange::Bind(bind)) => {
                let entity = binding(bind.source, bind.routing_key, bind.destination.into(), true);
                Some(declaration(entity, &bind.arguments))
            }
            AMQPClass::Exchange(Exchange::Declare(exchange)) if !exchange.passive => {
                Some(Declaration {
                    kind: Some(exchange.kind.into()),
                    is_durable: exchange.durable,
                    is_temporary: exchange.auto_delete,
                    ..declaration(Entity::Exchange(exchange.exchange.into()), &exchange.arguments)
                })
            }
            _ => None,
        }
    }
}

fn binding(exchange: ShortString, key: ShortString, to: String, to_exchange: bool) -> Entity {
    Entity::Binding { exchange: exchange.into(), key: key.into(), to, to_exchange }
}

fn declaration(entity: Entity, table: &FieldTable) -> Declaration {
    let arguments = table.into_iter().map(|(name, it)| (name.to_string(), properties::text(it)));
    Declaration {
        entity,
        kind: None,
        arguments: arguments.collect(),
        is_durable: true,
        is_temporary: false,
    }
}
