//! The steps of a handler that pass the broker's tap: publishes, commits and settlements.

use super::{Actor, Failure, Fate, Observer, Sighting, Stop, Ticket, effect_name};
use crate::{
    broker::{
        Settlement,
        decoder::{Fact, GroupFact},
    },
    ledger::EventSink,
    model::{event::LinkId, forward::describe, gate::StepKind, identity::MessageId},
};

/// The answer that a step awaits: a publish's confirm by its number, or else a commit's reply.
pub(super) type Awaited = Option<u64>;

impl<S: EventSink> Observer<S> {
    /// Shows the probe a frame of the worker's, and gives its fate and the messages that it is about.
    pub fn before_frame(&mut self, link: LinkId, facts: &[Fact]) -> Option<(Fate, Vec<MessageId>)> {
        if !self.route.probe().is_on() {
            return None;
        }
        let (mut named, mut step, mut awaited) = (Vec::new(), None, Vec::new());
        for fact in facts {
            match *fact {
                Fact::Published { publish, ref queue, ref message, confirming, transaction } => {
                    let ids = self.route.named_in(&message.body);
                    let about = self
                        .route
                        .delivered_among(&ids)
                        .into_iter()
                        .chain(self.retried(&[], message));
                    named.extend(about.chain(self.submissions_in(message)));
                    let label = match queue {
                        _ if **queue == *self.route.to_output => String::new(),
                        _ if **queue == *self.route.to_input => "a retry".to_owned(),
                        _ => format!("to {}", describe(&effect_name(&self.route.ids.blank(queue)))),
                    };
                    let failure = match confirming && transaction.is_none() {
                        true => self.route.refusal,
                        false => Failure::Impossible,
                    };
                    awaited.extend((failure != Failure::Impossible).then_some(Some(publish)));
                    step.get_or_insert((StepKind::Publish, label, failure));
                }
                Fact::Settled { delivery, how, transaction: None, .. } => {
                    named.extend(self.message_of(link, delivery));
                    let label = match how {
                        Settlement::Ack => "ack",
                        Settlement::Nack => "nack",
                        Settlement::Reject => "reject",
                    };
                    step.get_or_insert((StepKind::Settle, label.to_owned(), Failure::Impossible));
                }
                Fact::MayAck { delivery } => {
                    named.extend(self.message_of(link, delivery));
                    step.get_or_insert((StepKind::Settle, "ack".to_owned(), Failure::Impossible));
                }
                Fact::Group(GroupFact::Committing { .. }) => {
                    named.extend(self.covered_by(link, fact));
                    step.get_or_insert((StepKind::Settle, "ack".to_owned(), Failure::Impossible));
                }
                Fact::Commit { .. } => {
                    awaited.push(None);
                    step = Some((StepKind::Commit, String::new(), Failure::Impossible));
                }
                _ => {}
            }
        }
        // Frameworks publish and ack much that is none of the run's.
        let (kind, label, failure) =
            step.filter(|it| !named.is_empty() || it.0 == StepKind::Commit)?;
        let actor = Actor { client: self.client, port: None };
        let fate = self.route.probe().before(Sighting {
            kind,
            label: &label,
            named: &named,
            failure,
            actor,
        });
        if let Fate::Go(ticket @ 1.., _) = fate {
            self.connection(link).tickets.extend(awaited.into_iter().map(|it| (it, ticket)));
        }
        Some((fate, named))
    }

    /// Shows the probe a frame of the broker's, which may answer a step.
    pub fn after_frame(&mut self, link: LinkId, facts: &[Fact]) -> Option<Stop> {
        let answers = facts.iter().filter_map(|fact| match *fact {
            Fact::Confirmed { publish, .. } => Some(Some(publish)),
            Fact::Committed { .. } => Some(None),
            _ => None,
        });
        let tickets = &mut self.connection(link).tickets;
        let answered: Vec<Ticket> = answers.filter_map(|it| tickets.remove(&it)).collect();
        let stops = answered.into_iter().map(|ticket| self.route.probe().after(ticket));
        stops.reduce(Option::or)?
    }
}
