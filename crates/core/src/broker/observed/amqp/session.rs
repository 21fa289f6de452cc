//! One AMQP 1.0 session: its links, and the deliveries that travel on them each way.

use std::collections::BTreeMap;

use bytes::Bytes;
use fe2o3_amqp_types::{
    definitions::Role,
    messaging::{DeliveryState, DistributionMode, Outcome, TargetArchetype},
    performatives::{Attach, Disposition, Transfer},
    transaction::Discharge,
};
use percent_encoding::percent_decode_str;
use rustc_hash::FxHashMap;

use super::{encoding::decode, message::Sections, words};
use crate::{
    broker::{
        Settlement,
        decoder::Fact,
        observed::{unsettled::Unsettled, wire::Parsed},
        request::Request,
    },
    model::forward::exchange_address,
};

/// A client asks these for its queues and its tokens, and listens on them for the answers.
const MANAGEMENT_NODES: [&str; 3] = ["/management", "$management", "$cbs"];

/// What the sessions of a connection share.
#[derive(Default)]
pub struct Shared {
    /// By their numbers in their session.
    pub unsettled: Unsettled<u32>,
    transactions: FxHashMap<Vec<u8>, Uncommitted>,
}

struct Uncommitted {
    number: u64,
    /// The client has settled what it acked, so a rollback cannot leave it with the client.
    returns: bool,
}

impl Shared {
    /// The transaction of a state that has one.
    fn transaction(&mut self, state: Option<&DeliveryState>) -> Option<&mut Uncommitted> {
        let Some(DeliveryState::TransactionalState(state)) = state else { return None };
        let new = || Uncommitted { number: self.unsettled.number(), returns: true };
        Some(self.transactions.entry(state.txn_id.to_vec()).or_insert_with(new))
    }

    fn discharge(&mut self, Discharge { txn_id, fail }: Discharge) -> Vec<Fact> {
        match self.transactions.remove(&txn_id[..]) {
            Some(it) if fail == Some(true) => self.unsettled.roll_back(it.number, it.returns),
            Some(it) => self.unsettled.commit(it.number),
            None => Vec::new(),
        }
    }
}

enum Link {
    Consumer {
        name: String,
        subscription: u64,
    },
    /// With no address, each message names its own.
    Producer {
        address: Option<String>,
    },
    Coordinator,
}

#[derive(Default)]
pub struct Session {
    /// The broker's number for it. The client's is its key.
    pub broker_channel: Option<u16>,
    /// By the client's handle.
    links: BTreeMap<u32, Link>,
    /// Subscriptions, by the broker's handle.
    sources: FxHashMap<u32, u64>,
    /// By the number of the client's delivery.
    awaited: BTreeMap<u32, Request>,
}

/// RabbitMQ's addresses are paths. Artemis's may name one queue of an address, as `address::queue`.
fn queue(address: &str) -> String {
    let after = |prefixes: &[&str]| prefixes.iter().find_map(|it| address.strip_prefix(it));
    let plain = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
    if let Some(path) = after(&["/exchanges/", "/exchange/"]) {
        return match path.split_once('/').unwrap_or((path, "")) {
            ("" | "amq.default", queue) => plain(queue),
            (exchange, key) => exchange_address(&plain(exchange), &plain(key)),
        };
    }
    match after(&["/queues/", "/queue/", "/amq/queue/"]) {
        Some(name) => plain(name),
        None => after(&["queue://"]).unwrap_or(address).rsplit("::").take(1).collect(),
    }
}

fn outcome(state: Option<DeliveryState>) -> Option<Outcome> {
    match state? {
        DeliveryState::Accepted(it) => Some(Outcome::Accepted(it)),
        DeliveryState::Rejected(it) => Some(Outcome::Rejected(it)),
        DeliveryState::Released(it) => Some(Outcome::Released(it)),
        DeliveryState::Modified(it) => Some(Outcome::Modified(it)),
        DeliveryState::TransactionalState(it) => it.outcome,
        DeliveryState::Received(_) | DeliveryState::Declared(_) => None,
    }
}

/// Numbers wrap round.
fn covers(Disposition { first, last, .. }: &Disposition, delivery: u32) -> bool {
    delivery.wrapping_sub(*first) <= last.unwrap_or(*first).wrapping_sub(*first)
}

impl Session {
    pub fn client_attached(&mut self, attach: Attach, shared: &mut Shared) -> Option<Fact> {
        let is_management = |address: &str| MANAGEMENT_NODES.contains(&address);
        if attach.role == Role::Sender {
            let link = match *attach.target? {
                TargetArchetype::Coordinator(_) => Link::Coordinator,
                TargetArchetype::Target(it) if it.address.as_deref().is_some_and(is_management) => {
                    return None;
                }
                TargetArchetype::Target(it) => Link::Producer { address: it.address },
            };
            self.links.insert(attach.handle.0, link);
            return None;
        }
        let source = attach.source?;
        let address = source.address.unwrap_or_default();
        if is_management(&address)
            || matches!(source.distribution_mode, Some(DistributionMode::Copy))
        {
            return None;
        }
        let subscription = shared.unsettled.subscribe();
        self.links.insert(attach.handle.0, Link::Consumer { name: attach.name, subscription });
        Some(Fact::Subscribed { subscription, queue: queue(&address), window: None })
    }

    pub fn broker_attached(&mut self, attach: &Attach) {
        let own = self.links.values().find_map(|link| match link {
            Link::Consumer { name, subscription } if *name == attach.name => Some(*subscription),
            _ => None,
        });
        self.sources
            .extend(own.filter(|_| attach.role == Role::Sender).map(|it| (attach.handle.0, it)));
    }

    /// Each consumer's handle, and its subscription.
    pub fn consumers(&self) -> impl Iterator<Item = (u32, u64)> {
        self.links.iter().filter_map(|(handle, link)| match link {
            Link::Consumer { subscription, .. } => Some((*handle, *subscription)),
            _ => None,
        })
    }

    /// Gives its subscription, if it has one.
    pub fn client_detached(&mut self, handle: u32) -> Option<u64> {
        match self.links.remove(&handle)? {
            Link::Consumer { subscription, .. } => Some(subscription),
            _ => None,
        }
    }

    pub fn broker_detached(&mut self, handle: u32) -> Option<u64> {
        self.sources.remove(&handle)
    }

    pub fn client_sent(
        &mut self,
        transfer: &Transfer,
        payload: Bytes,
        shared: &mut Shared,
    ) -> Parsed<Vec<Fact>> {
        let confirming = transfer.settled != Some(true);
        let (mut facts, request) = match self.links.get(&transfer.handle.0) {
            Some(Link::Producer { address }) => {
                let (sections, publish) = (Sections::read(payload)?, shared.unsettled.number());
                let within = shared.transaction(transfer.state.as_ref()).map(|it| it.number);
                let fact = Fact::Published {
                    publish,
                    queue: queue(&address.clone().or_else(|| sections.to()).unwrap_or_default()),
                    message: sections.message()?,
                    confirming,
                    transaction: shared.unsettled.enlist(within),
                };
                (
                    Fact::terms(sections.terms()?).into_iter().chain([fact]).collect(),
                    Some(Request::Publish(publish)),
                )
            }
            Some(Link::Coordinator) => {
                // The other request declares a transaction, which shows once it is used.
                let discharge = Sections::read(payload)?.body().find_map(|it| decode(it).ok());
                (discharge.map(|it| shared.discharge(it)).unwrap_or_default(), None)
            }
            _ => return Ok(Vec::new()),
        };
        if confirming && let Some(number) = transfer.delivery_id {
            let request = request.or_else(|| Request::of(&mut facts));
            self.awaited.extend(request.map(|it| (number, it)));
        }
        Ok(facts)
    }

    pub fn broker_sent(
        &self,
        transfer: &Transfer,
        payload: Bytes,
        shared: &mut Shared,
    ) -> Parsed<Option<Fact>> {
        let subscription = self.sources.get(&transfer.handle.0).copied();
        let Some(subscription) = subscription.filter(|&it| shared.unsettled.is_subscribed(it))
        else {
            return Ok(None);
        };
        let (message, auto) = (Sections::read(payload)?.message()?, transfer.settled == Some(true));
        let delivery =
            shared.unsettled.deliver(subscription, transfer.delivery_id.filter(|_| !auto));
        Ok(Some(Fact::Delivered { subscription, delivery, message, auto }))
    }

    /// The client's word on deliveries that it has received.
    pub fn client_settled(&self, disposition: Disposition, shared: &mut Shared) -> Vec<Fact> {
        let held = self.consumers().flat_map(|(_, it)| shared.unsettled.held_by(it));
        let covered = held.filter(|(_, number)| covers(&disposition, **number));
        let places = Vec::from_iter(covered.map(|(place, _)| place));
        let within = shared.transaction(disposition.state.as_ref()).map(|transaction| {
            transaction.returns = disposition.settled;
            transaction.number
        });
        let how = match outcome(disposition.state) {
            Some(Outcome::Accepted(_)) => Settlement::Ack,
            Some(Outcome::Rejected(_)) => Settlement::Reject,
            Some(Outcome::Modified(it)) if it.undeliverable_here == Some(true) => {
                Settlement::Reject
            }
            None if !disposition.settled => return Vec::new(),
            _ => Settlement::Nack,
        };
        shared.unsettled.settle(&places, how, within)
    }

    /// The broker's word on publishes and commits.
    pub fn broker_settled(&mut self, mut disposition: Disposition) -> Vec<Fact> {
        let refusal = match outcome(disposition.state.take()) {
            Some(Outcome::Accepted(_)) => None,
            Some(Outcome::Rejected(it)) => Some(it.error.as_ref().map(words).unwrap_or_default()),
            None if !disposition.settled => return Vec::new(),
            _ => Some("it was released".to_owned()),
        };
        let answered = self.awaited.extract_if(.., |number, _| covers(&disposition, *number));
        answered.flat_map(|(_, request)| request.answered(refusal.as_deref())).collect()
    }
}
