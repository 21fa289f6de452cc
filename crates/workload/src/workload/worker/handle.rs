//! How the rest of the run talks to a synthetic worker.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::Worker;
use crate::{
    model::identity::RouteId,
    scenario::Signal,
    workload::{Replica, Workload},
};

pub(super) enum Order {
    /// The sender is dropped once the signal has had its effect.
    Signal(Signal, oneshot::Sender<()>),
    Revive,
    PauseRoute(bool),
    FailDependencies(bool),
    /// Answered with whether any job died.
    KillChild(oneshot::Sender<bool>),
    Stop,
}

struct Handle {
    orders: mpsc::UnboundedSender<Order>,
    _task: AbortOnDropHandle<()>,
}

pub fn start(workload: Arc<Workload>, route: RouteId, replica: u32) -> Arc<dyn Replica> {
    let (orders, inbox) = mpsc::unbounded_channel();
    let task = tokio::spawn(Worker::new(workload, route, replica).run(inbox));
    Arc::new(Handle { orders, _task: AbortOnDropHandle::new(task) })
}

impl Handle {
    /// A worker that has stopped has nothing left to obey.
    fn order(&self, order: Order) {
        let _ = self.orders.send(order);
    }
}

#[async_trait]
impl Replica for Handle {
    async fn signal(&self, signal: Signal) -> Result<()> {
        let (done, delivered) = oneshot::channel();
        self.order(Order::Signal(signal, done));
        let _ = delivered.await;
        Ok(())
    }

    async fn revive(&self) -> Result<()> {
        self.order(Order::Revive);
        Ok(())
    }

    fn pause_route(&self, paused: bool) {
        self.order(Order::PauseRoute(paused));
    }

    fn fail_dependencies(&self, failing: bool) {
        self.order(Order::FailDependencies(failing));
    }

    async fn kill_child(&self) -> Result<bool> {
        let (done, killed) = oneshot::channel();
        self.order(Order::KillChild(done));
        Ok(killed.await.unwrap_or(false))
    }

    async fn stop(&self) -> Result<()> {
        self.order(Order::Stop);
        self.orders.closed().await;
        Ok(())
    }
}
