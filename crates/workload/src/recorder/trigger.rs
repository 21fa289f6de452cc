//! When a fault fires, and the hold that keeps work in its way until it has landed.

use tokio::sync::{oneshot, watch};

use crate::{
    ledger::{Ledger, RouteTally},
    model::event::Scope,
    scenario::{Condition, Trigger},
};

/// Yields once the trigger has fired. Work is held from that moment, awaited or not.
pub type Armed = oneshot::Receiver<Hold>;

/// Clients finish no work while one of these exists.
pub struct Hold(watch::Sender<u32>);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.send_modify(|holds| *holds -= 1);
    }
}

#[derive(Default)]
pub struct Triggers {
    armed: Vec<Waiting>,
    holds: watch::Sender<u32>,
}

struct Waiting {
    trigger: Trigger,
    scope: Scope,
    since_us: u64,
    fired: oneshot::Sender<Hold>,
}

impl Triggers {
    pub fn arm(&mut self, trigger: Trigger, scope: Scope, since_us: u64) -> Armed {
        let (fired, armed) = oneshot::channel();
        self.armed.push(Waiting { trigger, scope, since_us, fired });
        armed
    }

    pub fn holds(&self) -> watch::Receiver<u32> {
        self.holds.subscribe()
    }

    /// Fires each trigger that is met while its target has work.
    pub fn fire(&mut self, ledger: &Ledger, now_us: u64) {
        if self.armed.is_empty() {
            return;
        }
        let over = |waiting: &mut Waiting| {
            waiting.fired.is_closed()
                || is_met(&waiting.trigger, ledger, now_us - waiting.since_us)
                    && has_work(ledger, waiting.scope)
        };
        for waiting in self.armed.extract_if(.., over) {
            self.holds.send_modify(|holds| *holds += 1);
            // If nobody waits for it, the hold is dropped here.
            let _ = waiting.fired.send(Hold(self.holds.clone()));
        }
    }
}

/// Whether a fault would meet work that can be held for it.
pub fn has_work(ledger: &Ledger, scope: Scope) -> bool {
    let unattended = scope == Scope::Broker && ledger.registry.live_consumers().next().is_none();
    match scope == Scope::Producer || unattended {
        true => ledger.exposure(scope) != (0, 0),
        false => ledger.unfinished(scope) > 0,
    }
}

pub fn is_met(trigger: &Trigger, ledger: &Ledger, elapsed_us: u64) -> bool {
    let count = |of: fn(&RouteTally) -> u64| match trigger.route {
        Some(route) => of(&ledger.phase.routes[route]),
        None => ledger.phase.sum(of),
    };
    let reached = match trigger.condition {
        Condition::Elapsed => elapsed_us,
        Condition::Published => count(|route| route.first_publishes),
        Condition::Delivered => count(RouteTally::first_deliveries),
        Condition::Executed => count(RouteTally::first_executions),
        Condition::Acked => count(|route| route.first_acks),
        Condition::Unacked => (ledger.registry.live_consumers())
            .filter(|consumer| trigger.route.is_none_or(|route| route == consumer.route))
            .map(|consumer| consumer.unsettled)
            .sum(),
    };
    reached >= trigger.threshold
}
