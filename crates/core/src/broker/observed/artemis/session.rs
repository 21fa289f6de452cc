//! One Core session: its consumers, its sends and its transaction.

use bytes::{Buf, Bytes, BytesMut};
use rustc_hash::FxHashMap;

use super::codec::{Head, simple_string};
use crate::{
    broker::{
        Settlement,
        decoder::{Fact, Frame, MAX_FRAME_BYTES, Role},
        observed::{
            unsettled::Unsettled,
            wire::{Fields, Parsed, Unreadable},
        },
        request::Request,
    },
    model::link::FrameKind,
};

const CREATE_CONSUMER: i8 = 40;
const ACKNOWLEDGE: i8 = 41;
const EXPIRED: i8 = 42;
const COMMIT: i8 = 43;
const ROLLBACK: i8 = 44;
const XA_START: i8 = 51;
const SEND: i8 = 71;
pub const SEND_LARGE: i8 = 72;
const SEND_CONTINUATION: i8 = 73;
const CLOSE_CONSUMER: i8 = 74;
const INDIVIDUAL_ACKNOWLEDGE: i8 = 81;

const DISCONNECT_CONSUMER: i8 = 12;
const RECEIVE: i8 = 75;
const RECEIVE_LARGE: i8 = 76;

/// Marks the broker's way of saying that a queue is empty, which looks like a message.
const FORCED_DELIVERY: &str = "_hornetq.forced.delivery.seq";

/// Ties an answer to its request. Acks have none, and nor has anything of an older client's.
pub type Correlation = i64;
pub const NO_CORRELATION: Correlation = -1;

pub fn correlation(rest: &mut Bytes) -> Correlation {
    rest.try_get_i64().unwrap_or(NO_CORRELATION)
}

/// Deliveries go by their message's id.
pub type Deliveries = Unsettled<i64>;

#[derive(Default)]
pub struct Session {
    pub transacts_sends: bool,
    /// Also under CLIENT_ACKNOWLEDGE, where `acknowledge()` is a commit.
    pub transacts_acks: bool,
    pub pre_acknowledges: bool,
    pub default_address: Option<String>,
    pub transaction: u64,
    /// Subscriptions, by the client's number for each.
    pub consumers: FxHashMap<i64, u64>,
    pub awaited: Vec<(Correlation, Request)>,
    pub large: Option<LargeSend>,
}

/// A large message on its way to the broker. It is passed on whole, since a header that the tap
/// adds depends on the body.
pub struct LargeSend {
    head: Head,
    packets: BytesMut,
    body: BytesMut,
}

/// `address::queue` names one queue of an address.
fn queue(name: &str) -> String {
    name.rsplit("::").next().unwrap_or(name).to_owned()
}

impl Session {
    /// `rest` follows the packet's head. Gives `None` for a packet that is kept back.
    pub fn client_said(
        &mut self,
        kind: i8,
        packet: Bytes,
        mut rest: Bytes,
        deliveries: &mut Deliveries,
    ) -> Parsed<Option<Frame>> {
        let mut frame = Frame::new(packet, Role::Control);
        match kind {
            CREATE_CONSUMER => {
                let (id, name) = (rest.try_get_i64()?, simple_string(&mut rest)?);
                let (_filter, browses) = (rest.nullable(simple_string)?, rest.flag()?);
                if !browses {
                    let subscription = deliveries.subscribe();
                    self.consumers.insert(id, subscription);
                    frame.facts.push(Fact::Subscribed {
                        subscription,
                        queue: queue(&name),
                        window: None,
                    });
                }
            }
            CLOSE_CONSUMER => frame.facts = self.close_consumer(rest.try_get_i64()?, deliveries),
            ACKNOWLEDGE | INDIVIDUAL_ACKNOWLEDGE | EXPIRED => {
                frame.role = Role::Data(FrameKind::Acks);
                frame.facts = self.settle(kind, &mut rest, deliveries)?;
                if rest.flag().unwrap_or(false) {
                    self.awaited
                        .extend(Request::of(&mut frame.facts).map(|it| (NO_CORRELATION, it)));
                }
            }
            COMMIT => {
                let transaction = self.next_transaction(deliveries);
                frame.facts = deliveries.commit(transaction);
                let request = Request::of(&mut frame.facts);
                self.awaited.extend(request.map(|it| (correlation(&mut rest), it)));
            }
            ROLLBACK => {
                // Whatever the consumers have fetched ahead goes back too.
                let transaction = self.next_transaction(deliveries);
                for &subscription in self.consumers.values() {
                    frame.facts.extend(deliveries.give_back(subscription, Some(transaction)));
                }
                frame.facts.extend(deliveries.roll_back(transaction, true));
            }
            XA_START => return Err(Unreadable::Unsupported("XA transactions")),
            SEND => {
                let (head, body) = Head::read_with_body(&mut rest)?;
                return self.send(frame.bytes, head, body, rest, deliveries).map(Some);
            }
            SEND_LARGE => {
                let (head, packets) = (Head::read(&mut rest)?, frame.bytes.into());
                self.large = Some(LargeSend { head, packets, body: BytesMut::new() });
                return Ok(None);
            }
            SEND_CONTINUATION => return self.continue_send(&frame.bytes, rest, deliveries),
            _ => {}
        }
        Ok(Some(frame))
    }

    pub fn broker_said(
        &mut self,
        kind: i8,
        packet: Bytes,
        mut rest: Bytes,
        deliveries: &mut Deliveries,
    ) -> Parsed<Frame> {
        let mut frame = Frame::new(packet, Role::Control);
        let (consumer, head, body) = match kind {
            RECEIVE => {
                let (head, body) = Head::read_with_body(&mut rest)?;
                (rest.try_get_i64()?, head, Some(body))
            }
            RECEIVE_LARGE => {
                let (consumer, _count_and_size) = (rest.try_get_i64()?, rest.cut(12)?);
                (consumer, Head::read(&mut rest)?, None)
            }
            DISCONNECT_CONSUMER => {
                frame.facts = self.close_consumer(rest.try_get_i64()?, deliveries);
                return Ok(frame);
            }
            _ => return Ok(frame),
        };
        let subscription = self.consumers.get(&consumer).copied();
        let Some(subscription) = subscription.filter(|_| head.property(FORCED_DELIVERY).is_none())
        else {
            return Ok(frame);
        };
        let auto = self.pre_acknowledges;
        let delivery = deliveries.deliver(subscription, (!auto).then_some(head.id));
        frame.facts.push(match body {
            Some(body) => {
                frame.role = Role::Data(FrameKind::Deliveries);
                Fact::Delivered { subscription, delivery, message: head.message(body)?, auto }
            }
            // The body comes only as fast as the client reads it, and the ack need not wait for it.
            None => Fact::Streamed { subscription, delivery, headers: head.headers(), auto },
        });
        Ok(frame)
    }

    pub fn close(&mut self, deliveries: &mut Deliveries) -> Vec<Fact> {
        let mut facts = deliveries.roll_back(self.transaction, false);
        facts.extend(deliveries.close(self.consumers.drain().map(|(_, it)| it)));
        facts
    }

    /// The request that an answer is for. A failure of a blocking call may come with no number.
    pub fn answered(&mut self, number: Correlation, has_failed: bool) -> Option<Request> {
        let own = self.awaited.iter().position(|(it, _)| *it == number);
        let blocking = || self.awaited.iter().rposition(|(it, _)| *it < 0);
        let place = own.or_else(|| blocking().filter(|_| has_failed && number == NO_CORRELATION));
        Some(self.awaited.remove(place?).1)
    }

    /// Gives the one that has ended.
    fn next_transaction(&mut self, deliveries: &mut Deliveries) -> u64 {
        std::mem::replace(&mut self.transaction, deliveries.number())
    }

    fn close_consumer(&mut self, id: i64, deliveries: &mut Deliveries) -> Vec<Fact> {
        deliveries.close(self.consumers.remove(&id))
    }

    fn settle(&self, kind: i8, rest: &mut Bytes, deliveries: &mut Deliveries) -> Parsed<Vec<Fact>> {
        let (consumer, last) = (rest.try_get_i64()?, rest.try_get_i64()?);
        let Some(&subscription) = self.consumers.get(&consumer) else { return Ok(Vec::new()) };
        let is_first = |id: &i64| kind == ACKNOWLEDGE || *id == last;
        let places = deliveries.between(subscription, is_first, |id| *id == last);
        Ok(match kind {
            ACKNOWLEDGE if places.is_empty() => vec![Fact::StrayAck { subscription }],
            EXPIRED => deliveries.settle(&places, Settlement::Reject, None),
            _ => {
                let within = self.transacts_acks.then_some(self.transaction);
                deliveries.settle(&places, Settlement::Ack, within)
            }
        })
    }

    fn continue_send(
        &mut self,
        packet: &[u8],
        mut rest: Bytes,
        deliveries: &mut Deliveries,
    ) -> Parsed<Option<Frame>> {
        let mut large = self.large.take().ok_or(Unreadable::Malformed)?;
        large.body.extend_from_slice(&rest.long_bytes()?);
        large.packets.extend_from_slice(packet);
        if large.packets.len() > MAX_FRAME_BYTES {
            return Err(Unreadable::TooLarge);
        }
        if rest.flag()? {
            self.large = Some(large);
            return Ok(None);
        }
        let _size = rest.try_get_i64()?;
        self.send(large.packets.freeze(), large.head, large.body.freeze(), rest, deliveries)
            .map(Some)
    }

    fn send(
        &mut self,
        packets: Bytes,
        head: Head,
        body: Bytes,
        mut rest: Bytes,
        deliveries: &mut Deliveries,
    ) -> Parsed<Frame> {
        let (publish, confirming) = (deliveries.number(), rest.flag()?);
        let mut frame = Frame::new(packets, Role::Data(FrameKind::Publishes));
        frame.number = Some(publish);
        if confirming {
            self.awaited.push((correlation(&mut rest), Request::Publish(publish)));
        }
        let address = head.address.as_deref().or(self.default_address.as_deref());
        let (queue, is_durable) = (queue(address.unwrap_or_default()), head.is_durable);
        let message = head.message(body)?;
        frame.facts.extend(Fact::terms(message.terms(is_durable)));
        frame.facts.push(Fact::Published {
            publish,
            queue,
            message,
            confirming,
            transaction: deliveries.enlist(self.transacts_sends.then_some(self.transaction)),
        });
        Ok(frame)
    }
}
