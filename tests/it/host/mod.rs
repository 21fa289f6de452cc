//! Starting, adopting, faulting and stopping brokers and workers.

mod command;
pub mod docker;
mod lifecycle;
#[cfg(target_os = "linux")]
mod program;
mod worker;

use std::time::Duration;

use ackcheck::{
    broker::{Endpoint, QueueSpec, driver_for},
    host::{self, Lease, Request, Runtime},
};

pub use self::docker::compose;
use crate::support::{self, Sandbox};

pub const PATIENCE: Duration = Duration::from_secs(180);

fn request(broker: &str, runtime: Runtime, exclusive: bool) -> Request {
    Request { broker: broker.to_owned(), runtime: Some(runtime), exclusive, ..Request::default() }
}

async fn acquire(sandbox: &Sandbox, request: Request) -> Lease {
    host::acquire(&sandbox.home(), request, &|_| {}).await.unwrap()
}

async fn ready(endpoint: &Endpoint) {
    host::wait_until_ready(endpoint, PATIENCE).await.unwrap();
}

pub async fn is_silent(endpoint: &Endpoint) -> bool {
    host::answers(endpoint, Duration::from_secs(1)).await.is_err()
}

async fn declare(endpoint: &Endpoint, queue: &str) {
    let queues = [QueueSpec::named(queue.into())];
    driver_for(endpoint).unwrap().declare(&queues).await.unwrap();
}

async fn exists(endpoint: &Endpoint, queue: &str) -> bool {
    driver_for(endpoint).unwrap().exists(queue).await.unwrap().unwrap()
}
