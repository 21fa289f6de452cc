//! A worker's publishes, and the transactions that hold them and its acks back.

use std::mem;

use super::{
    LABEL_HEADER, Notice, Observer, Visibility, effect_of, forward::Forwarded, index::Output,
};
use crate::{
    broker::{
        Settlement,
        decoder::{Headers, Message, Transaction},
    },
    ledger::EventSink,
    model::{
        envelope::Label,
        event::{Delivery, Event, LinkId, ProcessId, Sending},
        forward::{Terms, Trail},
        identity::MessageId,
    },
};

/// One publish of the worker's.
pub(super) struct SentMessage {
    link: LinkId,
    process: Option<ProcessId>,
    /// The deliveries' messages that it shows work on.
    worked: Vec<MessageId>,
    what: Purpose,
    forward: Option<Forwarded>,
}

/// What a publish is to the run.
enum Purpose {
    /// A copy of a message, back on its own route.
    Retry(Sending),
    /// A copy of a child, and the parent whose brood it completes.
    Child(Sending, Option<MessageId>),
    /// Anything else, with its label if it is to be looked for on the output queue.
    Result(Option<u64>),
}

impl SentMessage {
    /// A copy for its own route, which shows no work.
    pub(super) fn of_copy(copy: Sending) -> Self {
        Self {
            link: copy.link,
            process: None,
            worked: Vec::new(),
            what: Purpose::Retry(copy),
            forward: None,
        }
    }

    fn copy(&self) -> Option<Sending> {
        match self.what {
            Purpose::Retry(sending) | Purpose::Child(sending, _) => Some(sending),
            Purpose::Result(_) => None,
        }
    }
}

/// What a transaction has gathered. None of it exists until the commit.
#[derive(Default)]
pub(super) struct Pending {
    publishes: Vec<SentMessage>,
    /// Each by its connection and its number there.
    pub settlements: Vec<(LinkId, u64, Settlement)>,
    /// Where the commit was sent, and the acks that it issued.
    commit: Option<(LinkId, Vec<Delivery>)>,
}

pub(super) fn key(link: LinkId, transaction: Transaction) -> (Option<LinkId>, Transaction) {
    (matches!(transaction, Transaction::OfConnection(_)).then_some(link), transaction)
}

impl<S: EventSink> Observer<S> {
    /// Gives the headers to add, too.
    pub(super) fn published(
        &mut self,
        link: LinkId,
        (queue, terms): (&str, Terms),
        message: &Message,
    ) -> (SentMessage, Headers) {
        let (process, route) = (self.connection(link).process, &self.route);
        let named = route.named_in(&message.body);
        let is_retry = *queue == *route.to_input;
        let worked = if is_retry { Vec::new() } else { route.work_shown_by(&named, &message.body) };
        let is_straight = is_retry || *queue == *route.to_output;
        let forward =
            if is_straight { None } else { self.forward(link, (queue, terms), &named, message) };
        let copy = |id| self.sink.published(id, link, 0);
        let what = match route.fanout {
            _ if is_retry => self.retried(&named, message).map(|id| Purpose::Retry(copy(id))),
            Some(_) if *queue == *route.to_output => {
                route.next_child(&named).map(|(child, done)| Purpose::Child(copy(child), done))
            }
            Some(_) => None,
            // An exchange may route it to the output queue under any key, so naming a message is enough.
            None if route.visibility == Visibility::Publishes
                && (!named.is_empty() || *queue == *route.to_output) =>
            {
                let output = Output {
                    messages: worked.clone(),
                    effect: effect_of(&route.ids.blank(queue)),
                    process,
                };
                let label = route.index().label(output);
                // It is no evidence, and keeps its label only so that it is taken off the queue.
                if !named.is_empty() && !route.accepts_result(&message.body) {
                    route.index().outputs.remove(&label);
                }
                Some(Purpose::Result(Some(label)))
            }
            None => None,
        };
        let what = what.unwrap_or(Purpose::Result(None));
        let publish = SentMessage { link, process, worked, what, forward };
        if let Some(sending) = publish.copy().filter(|_| terms != Terms::default()) {
            self.sink.record(Event::SentWith(sending, terms));
        }
        let label = publish.copy().map(|it| Label::Copy(it.stamp));
        let label = label.or(forward.map(|(message, id)| Label::Forward(message, id)));
        let mut headers = label.map(|it| it.headers(&route.run, &message.body)).unwrap_or_default();
        if let Purpose::Result(Some(number)) = publish.what {
            headers.push((LABEL_HEADER.into(), format!("{}.{number}", route.run)));
        }
        (publish, headers)
    }

    /// The id may be only in a header, or the label that the worker has copied may stand in for it.
    pub(super) fn retried(&self, named: &[MessageId], message: &Message) -> Option<MessageId> {
        let route = &self.route;
        let own = named.iter().copied().find(|&id| route.lineage.route(id) == route.id);
        own.or_else(|| {
            let labelled = self.label_of(message).map(|(label, _)| route.own(label.message()));
            let in_headers =
                message.headers.iter().flat_map(|(_, it)| route.named_in(it.as_bytes()));
            labelled.into_iter().chain(in_headers).find(|&id| route.index().latest(id).is_some())
        })
    }

    /// `confirm` is the number that the broker will answer it by, if it was asked to.
    pub(super) fn follow(
        &mut self,
        publish: SentMessage,
        confirm: Option<u64>,
        within: Option<Transaction>,
    ) {
        if let Some(transaction) = within {
            return self.pending(publish.link, transaction).publishes.push(publish);
        }
        self.takes_effect(&publish);
        match confirm {
            Some(number) => drop(self.connection(publish.link).unconfirmed.insert(number, publish)),
            None => self.assumed(&publish),
        }
    }

    fn takes_effect(&self, publish: &SentMessage) {
        if self.route.visibility != Visibility::Publishes {
            return;
        }
        publish.worked.iter().for_each(|&message| self.route.index().note_work(message));
        if let Purpose::Child(_, Some(parent)) = publish.what {
            self.sink.record(Event::Evidence(parent, 0, publish.process));
        }
    }

    fn assumed(&self, publish: &SentMessage) {
        publish.copy().into_iter().for_each(|copy| self.sink.record(Event::Assumed(copy)));
    }

    pub(super) fn confirmed(&self, publish: SentMessage, refusal: Option<&str>) {
        match (refusal, publish.copy()) {
            (Some(why), _) => self.left_in_doubt(&publish, |copy| Event::Refused(copy, why.into())),
            (None, Some(copy)) => self.sink.record(Event::Accepted(copy)),
            (None, None) => {}
        }
    }

    /// The worker may send it again, and with it repeat what counted as its work.
    pub(super) fn left_in_doubt(&self, publish: &SentMessage, fate: impl FnOnce(Sending) -> Event) {
        let repeatable = match &publish.what {
            Purpose::Child(_, parent) => parent.as_slice(),
            Purpose::Retry(_) | Purpose::Result(_) => &publish.worked,
        };
        for &message in repeatable {
            self.sink.record(Event::ResultInDoubt(message, publish.link));
        }
        if let Some(copy) = publish.copy() {
            self.sink.record(fate(copy));
        }
        publish.forward.into_iter().for_each(|it| self.note_trail(it, Trail::InDoubt));
    }

    pub(super) fn pending(&mut self, link: LinkId, transaction: Transaction) -> &mut Pending {
        self.transactions.entry(key(link, transaction)).or_default()
    }

    pub(super) fn commit(
        &mut self,
        link: LinkId,
        transaction: Transaction,
        answered: bool,
    ) -> Option<Notice> {
        let mut pending = self.transactions.remove(&key(link, transaction))?;
        // The publishes first: nothing in a transaction comes before its work.
        pending.publishes.iter().for_each(|publish| self.takes_effect(publish));
        let (settlements, mut acks) = (mem::take(&mut pending.settlements), Vec::new());
        for &(link, number, how) in &settlements {
            self.hold.ack_passed(self.route.visibility);
            acks.extend(self.settle(link, number, how).filter(|_| how == Settlement::Ack));
        }
        if answered {
            pending.commit = Some((link, acks));
            self.transactions.insert(key(link, transaction), pending);
        } else {
            pending.publishes.iter().for_each(|publish| self.assumed(publish));
        }
        (!settlements.is_empty()).then_some(Notice::Settled)
    }

    pub(super) fn committed(
        &mut self,
        link: LinkId,
        transaction: Transaction,
        refusal: Option<&str>,
    ) {
        let Some(pending) = self.transactions.remove(&key(link, transaction)) else { return };
        pending.publishes.into_iter().for_each(|publish| self.confirmed(publish, refusal));
        let acks = pending.commit.into_iter().flat_map(|(_, acks)| acks);
        acks.for_each(|delivery| self.receipted(delivery, refusal));
    }

    pub(super) fn roll_back(&mut self, link: LinkId, transaction: Transaction, returns: bool) {
        let Some(pending) = self.transactions.remove(&key(link, transaction)) else { return };
        self.undo(&pending);
        for &(link, number, _) in pending.settlements.iter().filter(|_| returns) {
            self.settle(link, number, Settlement::Nack);
        }
    }

    /// Ends what this connection leaves open or, with `None`, what the whole client does.
    pub(super) fn abandon_transactions(&mut self, link: Option<LinkId>) {
        let is_over = |(owner, _): &(Option<LinkId>, Transaction), it: &mut Pending| {
            *owner == link || it.commit.as_ref().is_some_and(|(own, _)| Some(*own) == link)
        };
        let ended = Vec::from_iter(self.transactions.extract_if(.., is_over));
        ended.iter().for_each(|(_, pending)| self.undo(pending));
    }

    fn undo(&self, pending: &Pending) {
        for publish in &pending.publishes {
            if let Some(forward) = publish.forward.filter(|_| pending.commit.is_none()) {
                self.note_trail(forward, Trail::RolledBack);
            }
            match publish.what {
                _ if pending.commit.is_some() => self.left_in_doubt(publish, Event::Unknown),
                Purpose::Result(Some(label)) => drop(self.route.index().outputs.remove(&label)),
                // Its work showed elsewhere, and may have to be done again.
                Purpose::Result(None) => self.left_in_doubt(publish, Event::RolledBack),
                Purpose::Retry(copy) => self.sink.record(Event::RolledBack(copy)),
                Purpose::Child(copy, _) => {
                    self.route.take_back_child(copy.stamp.message);
                    self.sink.record(Event::RolledBack(copy));
                }
            }
        }
    }
}
