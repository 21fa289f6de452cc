//! Every queue of a plan, and whose it is to make.

use std::sync::Arc;

use super::{Plan, Problem, spec::Declarer};
use crate::model::{forward::exchange_address, identity::RouteId};

#[derive(Clone, Debug)]
pub struct QueuePlan {
    pub name: Arc<str>,
    pub route: RouteId,
    /// It takes the results of the route's worker. Otherwise it is the route's own.
    pub is_output: bool,
    /// The scenario chose the name, so the queue may be someone else's.
    pub is_fixed: bool,
    pub is_declared_by_worker: bool,
    /// The run binds it to an exchange.
    pub is_bound: bool,
}

impl Plan {
    pub fn queues(&self) -> impl Iterator<Item = QueuePlan> {
        self.routes.iter().enumerate().flat_map(|(index, route)| {
            let worker = route.worker.as_ref();
            let mut input = QueuePlan {
                name: self.info.routes[index].queue.as_str().into(),
                route: index,
                is_output: false,
                is_bound: false,
                is_fixed: route.queue.name.is_some(),
                is_declared_by_worker: worker.is_some_and(|it| it.declare == Declarer::Worker),
            };
            let output = worker.filter(|_| route.fanout().is_none()).map(|worker| QueuePlan {
                name: self.output_queue(index),
                is_output: true,
                is_bound: worker.evidence.exchange().is_some(),
                is_fixed: worker.evidence.fixed_queue().is_some(),
                is_declared_by_worker: input.is_declared_by_worker
                    && worker.evidence.exchange().is_none(),
                ..input.clone()
            });
            let producer = self.own_producer.as_ref().filter(|it| it.route == index);
            input.is_declared_by_worker |= producer.is_some_and(|it| it.declares);
            // A synthetic worker binds nothing.
            input.is_bound = producer.is_some_and(|it| !it.declares)
                && worker.is_none()
                && !input.is_fixed
                && route.message.as_ref().is_some_and(|it| it.via.is_some());
            [input].into_iter().chain(output)
        })
    }

    /// Where the user's worker on this route publishes.
    pub fn output_queue(&self, route: RouteId) -> Arc<str> {
        let fixed = self.routes[route].worker.as_ref().and_then(|it| it.evidence.fixed_queue());
        match (self.info.routes[route].fanout, fixed) {
            (Some(fanout), _) => self.info.routes[fanout.to].queue.as_str().into(),
            (None, Some(name)) => name.into(),
            (None, _) => format!("ackcheck.{}.output.{route}.results", self.info.id).into(),
        }
    }

    /// Where the run's own publishes to this route go.
    pub fn destination(&self, route: RouteId) -> Arc<str> {
        match self.routes[route].message.as_ref().and_then(|it| it.via.as_ref()) {
            Some(via) => exchange_address(&via.exchange, &via.key).into(),
            None => self.info.routes[route].queue.as_str().into(),
        }
    }

    /// The route that `feeds` this one.
    pub fn feeder(&self, route: RouteId) -> Option<RouteId> {
        (0..self.routes.len()).find(|&it| self.fed_by(it) == Some(route))
    }

    /// The route that this one `feeds`.
    pub fn fed_by(&self, route: RouteId) -> Option<RouteId> {
        self.routes[route].feeds.as_ref().and(Some(self.info.routes[route].fanout?.to))
    }

    /// Refuses a scenario that leaves a worker to `--worker`, when that was not given.
    pub fn has_its_workers(&self) -> Result<(), Problem> {
        let mut routes = self.routes.iter().zip(&self.info.routes);
        routes.try_for_each(|(route, info)| match &route.worker {
            Some(worker) if worker.command.is_none() && worker.compose.is_none() => {
                Err(Problem::new(format!(
                    "route {} is for your own worker; add --worker 'COMMAND', or give the route's `worker` a `command`",
                    info.name
                )))
            }
            _ => Ok(()),
        })
    }
}
