//! The queues that stand for one route on RabbitMQ, whichever protocol declares them.

use std::time::Duration;

use crate::broker::{BrokerError, QueueSpec};

pub const KINDS: [&str; 2] = ["quorum", "classic"];

/// Acks have no reply, and are written down behind the scenes.
pub const ACK_LAG: Duration = Duration::from_secs(1);

/// The register of quorum queues is saved once it has been left alone for 500 ms.
pub const DECLARE_LAG: Duration = Duration::from_secs(1);

pub type Arguments = Vec<(&'static str, String)>;

pub fn dead_letter_queue(queue: &str) -> String {
    format!("{queue}.dead")
}

/// The dead-letter queue, and then the queue that needs it.
pub fn of(queue: &QueueSpec) -> Result<[(String, Arguments); 2], BrokerError> {
    let kind = queue.kind.as_deref().unwrap_or(KINDS[0]);
    if !KINDS.contains(&kind) {
        let kinds = KINDS.join(" or ");
        return Err(BrokerError::Refused(format!("a queue is {kinds}, not {kind}")));
    }
    let dead = dead_letter_queue(&queue.name);
    let arguments = vec![
        ("x-queue-type", kind.to_owned()),
        ("x-dead-letter-exchange", String::new()),
        ("x-dead-letter-routing-key", dead.clone()),
    ];
    Ok([(dead, arguments[..1].to_vec()), (queue.name.to_string(), arguments)])
}
