//! A worker's subscriptions to queues that the run does not feed. Each must survive a fault too.

use std::collections::{BTreeMap, BTreeSet};

use super::{Applied, Ledger};
use crate::model::event::{Client, LinkId, Scope};

/// One that a worker makes while it has work, and keeps for less than this, is waiting for a reply.
const LASTING_US: u64 = 1_000_000;

/// The other subscriptions of a phase's workers.
#[derive(Default)]
pub(super) struct SideSubscriptions {
    /// By connection and number: the queue, and since when it counts.
    open: BTreeMap<(LinkId, u64), (String, u64)>,
    /// Each queue that has had one.
    seen: BTreeSet<String>,
    /// The queues that each replica had when the first fault hit it.
    wanted: BTreeMap<Client, Vec<String>>,
}

impl Ledger {
    pub(super) fn side_subscription(
        &mut self,
        link: LinkId,
        number: u64,
        queue: Option<&str>,
    ) -> Applied {
        let client = self.registry.link(link)?.client;
        let has_work =
            self.registry.live_consumers().any(|it| it.client == client && it.unsettled > 0);
        let counts_from_us = self.now_us.saturating_add(if has_work { LASTING_US } else { 0 });
        match queue {
            Some(queue) => {
                self.phase.side.seen.insert(queue.to_owned());
                self.phase.side.open.insert((link, number), (queue.to_owned(), counts_from_us))
            }
            None => self.phase.side.open.remove(&(link, number)),
        };
        Ok(())
    }

    /// Whether a worker has subscribed to this queue in the open phase, though no route has it.
    pub fn is_side_queue(&self, queue: &str) -> bool {
        self.phase.side.seen.contains(queue)
    }

    /// Each with its client, its queue and since when it counts.
    fn side_subscriptions(&self) -> impl Iterator<Item = (Client, &String, u64)> {
        self.phase.side.open.iter().filter_map(|(&(link, _), (queue, since_us))| {
            let link = &self.registry.links[link as usize];
            link.ended.is_none().then_some((link.client, queue, *since_us))
        })
    }

    pub(super) fn note_side_subscriptions(&mut self, scope: Scope) {
        let mut had = BTreeMap::<Client, Vec<String>>::new();
        for (client, queue, since_us) in self.side_subscriptions() {
            if scope.covers(client) && since_us <= self.now_us {
                had.entry(client).or_default().push(queue.clone());
            }
        }
        for (client, queues) in had {
            self.phase.side.wanted.entry(client).or_insert(queues);
        }
    }

    /// The replicas that lack one which they had before the fault, each with its queue. One to a
    /// queue that is new makes up for it, since a temporary queue comes back under another name.
    pub fn forgotten_subscriptions(&self) -> BTreeMap<Client, String> {
        let lacking = self.phase.side.wanted.iter().filter_map(|(&client, wanted)| {
            let (mut missing, mut renamed) = (Vec::from_iter(wanted), 0);
            for (_, queue, _) in self.side_subscriptions().filter(|(it, ..)| *it == client) {
                match missing.iter().position(|it| *it == queue) {
                    Some(place) => _ = missing.remove(place),
                    None => renamed += usize::from(!wanted.contains(queue)),
                }
            }
            (missing.len() > renamed).then(|| (client, missing[0].clone()))
        });
        lacking.collect()
    }
}
