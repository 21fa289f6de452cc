//! Looks for what workers have published elsewhere, where that has not been seen again.

use std::collections::{BTreeMap, BTreeSet};

use super::audit::{Kind, Place};
use crate::{
    broker::ask,
    ledger::{Ledger, Stray},
    model::{
        event::Event,
        forward::{Trail, exchange_of},
        policy::{Counters, DeadLetter},
    },
    workload::Workload,
};

/// A worker that makes up a routing key for each message is not followed to them all.
const MOST_QUEUES: usize = 64;

/// The queues to read, and the destinations that lead where the audit cannot look.
#[derive(Default)]
pub(super) struct Search {
    pub places: Vec<Place>,
    blind: BTreeSet<String>,
}

/// What lies behind one destination.
struct Lead {
    /// `None` if the broker will not say.
    onward: Option<Vec<String>>,
    is_barred: bool,
}

impl Search {
    /// `known` are read in any case. With `is_shipped`, no queue of the broker is a stranger's.
    pub async fn plan(workload: &Workload, known: &[Place], is_shipped: bool) -> Self {
        let (strays, mut pending) = workload.recorder.read(|it| (it.strays(), delay_queues(it)));
        pending.extend(strays.iter().map(|stray| stray.to.clone()));
        let (mut search, mut leads) = (Self::default(), BTreeMap::<String, Lead>::new());
        while leads.len() < MOST_QUEUES
            && let Some(name) = pending.pop()
        {
            if leads.contains_key(&name) {
                continue;
            }
            let lead = match known.iter().any(|place| *place.queue == name) {
                true => Lead { onward: Some(Vec::new()), is_barred: false },
                false => search.visit(workload, &name, is_shipped).await,
            };
            pending.extend(lead.onward.iter().flatten().cloned());
            leads.insert(name, lead);
        }
        for Stray { id, message, to, .. } in &strays {
            let leads_nowhere = leads.get(to).is_some_and(|it| it.onward == Some(Vec::new()));
            if leads_nowhere && exchange_of(to).is_some() {
                workload.recorder.record(Event::Followed(*message, *id, Trail::Unroutable));
            }
        }
        let destinations = BTreeSet::from_iter(strays.into_iter().map(|stray| stray.to));
        search.blind = destinations.into_iter().filter(|to| is_blind(to, &leads)).collect();
        search
    }

    async fn visit(&mut self, workload: &Workload, name: &str, is_shipped: bool) -> Lead {
        let driver = &workload.driver;
        let onward = match driver.exchanges() {
            Some(exchanges) => {
                ask("follow the bindings", async { Ok(exchanges.onward(name).await) })
                    .await
                    .ok()
                    .flatten()
            }
            None => None,
        };
        if exchange_of(name).is_some() {
            return Lead { is_barred: onward.is_none(), onward };
        }
        let exists = ask("look for the queue", driver.exists(name)).await.unwrap_or_default();
        let Counters { ready, held, scheduled, .. } =
            ask("read the counters", driver.counters(name)).await.unwrap_or_default();
        if exists == Some(false) || ready == Some(0) && held.max(scheduled) <= Some(0) {
            return Lead { onward, is_barred: false };
        }
        let is_ours = is_shipped || name.contains(&workload.plan.info.id);
        if is_ours {
            let leads_on = scheduled > Some(0)
                || workload.recorder.read(|ledger| ledger.is_side_queue(name))
                || onward.as_ref().map_or(driver.exchanges().is_some(), |it| !it.is_empty());
            let kind = Kind::Other { leads_on };
            self.places.push(Place { queue: name.into(), kind, shared: false });
        }
        Lead { onward, is_barred: !is_ours }
    }

    /// Once everything has been read, records which messages may be where the audit could not look.
    pub fn conclude(&self, workload: &Workload) {
        let events = workload.recorder.read(|ledger| {
            let unseen = ledger.strays().into_iter().filter(|it| self.blind.contains(&it.to));
            Vec::from_iter(unseen.filter_map(|stray| ledger.not_searched(&stray)))
        });
        events.into_iter().for_each(|event| workload.recorder.record(event));
    }
}

/// Those that take the rejects of a route which misses one.
fn delay_queues(ledger: &Ledger) -> Vec<String> {
    let policies = ledger.policies.iter().enumerate();
    let named = policies.filter_map(|(route, policy)| match &policy.dead_letter {
        Some(DeadLetter::Kept(name)) if policy.retries_dead_letters => {
            name.clone().filter(|_| ledger.misses_returned(route))
        }
        _ => None,
    });
    named.collect()
}

fn is_blind(destination: &str, leads: &BTreeMap<String, Lead>) -> bool {
    let (mut pending, mut seen) = (vec![destination], BTreeSet::new());
    while let Some(name) = pending.pop() {
        let Some(lead) = leads.get(name).filter(|lead| !lead.is_barred) else { return true };
        let onward = lead.onward.iter().flatten().map(String::as_str);
        pending.extend(onward.filter(|it| seen.insert(*it)));
    }
    false
}
