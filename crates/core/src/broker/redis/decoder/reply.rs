//! What the broker's replies mean, given the requests that they answer.

use bytes::{Bytes, BytesMut};

use super::{RedisDecoder, control, delivery_number, text};
use crate::{
    broker::{
        decoder::{Fact, Frame, Role, Side, Transaction},
        redis::{
            entry::{self, Entry, EntryId},
            resp::{Value, Whole},
        },
    },
    model::link::FrameKind,
};

/// What a reply will answer.
#[derive(Default)]
pub enum Awaited {
    /// It is not read.
    #[default]
    Anything,
    /// Only an error is of interest.
    Complaint,
    Publish(u64),
    Receipts(Vec<u64>),
    Entries(Reading),
    Exec {
        transaction: Option<Transaction>,
        results: Vec<Awaited>,
        uncertain_acks: Vec<u64>,
    },
    /// The tap's own question about these deliveries.
    StillPending(Vec<u64>),
    /// The client is to get this instead.
    Replaced(Frame),
    Goodbye,
}

/// A request for entries.
pub enum Reading {
    /// With each stream's subscription.
    Group {
        subscriptions: Vec<(Bytes, u64)>,
        auto: bool,
    },
    Claim {
        stream: Bytes,
        subscription: u64,
        is_automatic: bool,
    },
    Range {
        stream: Bytes,
    },
}

impl RedisDecoder {
    pub(super) fn read_reply(&mut self, input: &mut BytesMut) -> Result<(), String> {
        let Some(whole) = self.framers[Side::Broker as usize].cut(input)? else { return Ok(()) };
        let awaited = if self.is_unasked(&whole)? { None } else { self.awaited.pop_front() };
        let mut frame = control(whole.bytes.clone());
        match awaited.unwrap_or_default() {
            Awaited::Replaced(other) => frame = other,
            Awaited::Anything => {}
            _ if !self.watch && !self.is_itemised => {}
            awaited => {
                match &awaited {
                    Awaited::StillPending(_) => frame.bytes.clear(),
                    Awaited::Entries(reading) => self.no_deliveries = reading.nothing(&whole),
                    _ => {}
                }
                let is_transaction = matches!(awaited, Awaited::Exec { .. });
                awaited.read(&whole.parse()?, &mut frame.facts);
                frame.role = match frame.facts.first().filter(|_| !is_transaction) {
                    Some(Fact::Delivered { .. }) => Role::Data(FrameKind::Deliveries),
                    Some(Fact::Confirmed { stored: true, .. }) => Role::Data(FrameKind::Confirms),
                    _ => Role::Control,
                };
            }
        }
        self.emit(Side::Broker, frame);
        Ok(())
    }

    /// In RESP2 only its first word tells a channel's traffic from a reply.
    fn is_unasked(&self, whole: &Whole) -> Result<bool, String> {
        if whole.is_push() || !self.is_listening || whole.bytes[0] != b'*' {
            return Ok(whole.is_push());
        }
        let reply = whole.parse()?;
        let word = reply.item(0).text().unwrap_or_default();
        Ok(word.ends_with("subscribe") || matches!(word, "message" | "pmessage" | "smessage"))
    }
}

impl Awaited {
    fn read(self, reply: &Value, facts: &mut Vec<Fact>) {
        let refusal = reply.error().map(str::to_owned);
        let is_own = !matches!(self, Self::Anything | Self::StillPending(_));
        match self {
            Self::Anything | Self::Complaint | Self::Replaced(_) => {}
            // With NOMKSTREAM and no stream, the reply is null.
            Self::Publish(publish) => {
                facts.push(Fact::Confirmed { publish, stored: reply.bytes().is_some() });
            }
            // The count leaves out an entry that was acked before, which is no failure.
            Self::Receipts(deliveries) => {
                let receipt = |delivery| Fact::Receipt { delivery, refusal: refusal.clone() };
                facts.extend(deliveries.into_iter().map(receipt));
            }
            Self::Entries(reading) => reading.read(reply, facts),
            Self::Exec { transaction, results, uncertain_acks } => {
                let applied = matches!(reply, Value::List(_));
                let why = || refusal.clone().unwrap_or("a watched key had changed".into());
                let refusal = (!applied).then(why);
                facts.extend(
                    transaction.map(|transaction| Fact::Committed { transaction, refusal }),
                );
                let outcome = |delivery| Fact::AckOutcome { delivery, applied };
                facts.extend(uncertain_acks.into_iter().map(outcome));
                results
                    .into_iter()
                    .zip(reply.items())
                    .for_each(|(it, result)| it.read(result, facts));
            }
            Self::StillPending(deliveries) => {
                facts.extend(deliveries.into_iter().enumerate().map(|(place, delivery)| {
                    Fact::AckOutcome { delivery, applied: reply.item(place).count() == Some(0) }
                }));
            }
            Self::Goodbye => facts.push(Fact::GoodbyeAnswered),
        }
        facts.extend(refusal.filter(|_| is_own).map(Fact::Complaint));
    }
}

impl Reading {
    fn read(self, reply: &Value, facts: &mut Vec<Fact>) {
        let mut deliver = |stream: &[u8], list, subscription, auto| {
            facts.extend(Entry::all(list).map(|it| {
                let (delivery, message) =
                    (delivery_number(stream, it.id), entry::message(&it.fields));
                Fact::Delivered { subscription, delivery, message, auto }
            }));
        };
        match self {
            Self::Group { subscriptions, auto } => {
                for (stream, list) in entry::by_stream(reply) {
                    if let Some((_, own)) = subscriptions.iter().find(|(it, _)| it == stream) {
                        deliver(stream, list, *own, auto);
                    }
                }
            }
            Self::Claim { stream, subscription, is_automatic } => {
                let list = if is_automatic { reply.item(1) } else { reply };
                deliver(&stream, list, subscription, false);
                // With JUSTID the list has nothing but ids.
                let ids = list.items().iter().filter_map(EntryId::of);
                let deliveries = ids.map(|id| delivery_number(&stream, id));
                facts.extend(deliveries.map(|delivery| Fact::Claimed { subscription, delivery }));
            }
            Self::Range { stream } => facts.extend(Entry::all(reply).map(|it| Fact::Fetched {
                queue: text(&stream),
                delivery: delivery_number(&stream, it.id),
                message: entry::message(&it.fields),
            })),
        }
    }

    /// The reply that has no entries, in the version of the protocol that this one shows.
    fn nothing(&self, reply: &Whole) -> &'static [u8] {
        match self {
            Self::Group { .. } if reply.bytes[0] == b'%' => b"_\r\n",
            Self::Group { .. } => b"*-1\r\n",
            Self::Claim { is_automatic: true, .. } => b"*3\r\n$3\r\n0-0\r\n*0\r\n*0\r\n",
            Self::Claim { .. } | Self::Range { .. } => b"*0\r\n",
        }
    }
}
