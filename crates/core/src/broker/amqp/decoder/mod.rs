//! AMQP for the tap.
//!
//! Both ends count a channel's publishes, and confirms name them by that count. Once the tap
//! drops or reorders one the counts differ, so confirms are put back into the client's numbers.

mod cancel;
mod consumers;
mod declarations;
mod login;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use amq_protocol::{
    frame::{AMQPFrame, gen_frame, parse_frame},
    protocol::{AMQPClass, basic, channel, connection},
};
use bytes::{Bytes, BytesMut};
use rustc_hash::FxHashMap;

use self::{cancel::Tags, consumers::Consumers, declarations::Declarations};
use super::{
    framing::{self, DELIVER, Framing, GET_OK, MethodId, PUBLISH, take},
    properties,
};
use crate::{
    broker::{
        Endpoint,
        decoder::{Decoder, Fact, Frame, Headers, Refusal, Role, Side},
    },
    model::link::FrameKind,
};

const START_OK: MethodId = (10, 11);
const TUNE: MethodId = (10, 30);
const CONNECTION_OPEN: MethodId = (10, 40);
const CHANNEL_OPEN: MethodId = (20, 10);
const CHANNEL_CLOSE: MethodId = (20, 40);
const CHANNEL_CLOSE_OK: MethodId = (20, 41);
const QUEUE_DECLARE: MethodId = (50, 10);
const CONSUME: MethodId = (60, 20);
const CONSUME_OK: MethodId = (60, 21);
const CANCEL: MethodId = (60, 30);
const CANCEL_OK: MethodId = (60, 31);
const ACK: MethodId = (60, 80);
const REJECT: MethodId = (60, 90);
const NACK: MethodId = (60, 120);
const CONFIRM_SELECT: MethodId = (85, 10);
const PRECONDITION_FAILED: u16 = 406;

#[derive(Default)]
pub struct AmqpDecoder {
    watch: bool,
    itemised: bool,
    /// The client is to be told when the broker cancels a consumer.
    wants_cancel_notice: bool,
    /// The most that the broker may propose.
    heartbeat_seconds: Option<u16>,
    /// Whose login takes the place of the client's.
    login: Option<Endpoint>,
    framing: [Framing; 2],
    channels: FxHashMap<u16, Channel>,
    /// The rest of a confirm that spoke for several publishes.
    confirms: VecDeque<Frame>,
    /// The source of the numbers in facts.
    last_number: u64,
}

#[derive(Default)]
struct Channel {
    confirming: bool,
    sent: u64,
    passed: u64,
    /// The client's number for each of the broker's.
    unconfirmed: BTreeMap<u64, u64>,
    /// Tells this channel's publishes from those of an earlier one of its number.
    publish_base: u64,
    consumers: Consumers,
    declarations: Declarations,
    tags: Tags,
}

/// How many publishes one channel can number.
const PUBLISH_BITS: u32 = 36;

fn parse(bytes: &[u8]) -> Option<AMQPClass> {
    match parse_frame(bytes) {
        Ok((_, AMQPFrame::Method(_, method))) => Some(method),
        _ => None,
    }
}

fn encode(channel: u16, method: AMQPClass) -> Option<Bytes> {
    let written = gen_frame(&AMQPFrame::Method(channel, method))(Vec::new().into()).ok()?;
    Some(written.into_inner().0.into())
}

/// A proposal of zero turns heart-beats off, and so is the highest of all.
fn lowered(tune: &[u8], most_seconds: u16) -> Option<Bytes> {
    let AMQPClass::Connection(connection::AMQPMethod::Tune(mut tune)) = parse(tune)? else {
        return None;
    };
    if !(1..=most_seconds).contains(&tune.heartbeat) {
        tune.heartbeat = most_seconds;
    }
    encode(0, AMQPClass::Connection(connection::AMQPMethod::Tune(tune)))
}

impl AmqpDecoder {
    pub fn new(watch: bool) -> Self {
        Self { watch, ..Self::default() }
    }

    fn frame(&mut self, from: Side, bytes: Bytes) -> Option<Frame> {
        let Some(method) = framing::method_id(&bytes) else {
            let role = if framing::is_heartbeat(&bytes) { Role::Aside } else { Role::Control };
            return Some(Frame::new(bytes, role));
        };
        let id = framing::channel(&bytes);
        let channel = self.channels.entry(id).or_default();
        let (mut frame, mut is_withheld) = (Frame::new(bytes, Role::Control), false);
        if let (Some(broker), START_OK | CONNECTION_OPEN) = (&self.login, method) {
            frame.bytes = login::replaced(&frame.bytes, broker).unwrap_or(frame.bytes);
        }
        match (from, method) {
            (Side::Client, START_OK) => {
                self.wants_cancel_notice = matches!(parse(&frame.bytes),
                    Some(AMQPClass::Connection(connection::AMQPMethod::StartOk(it)))
                        if cancel::wants_notice(&it.client_properties));
            }
            (Side::Broker, TUNE) => {
                let tune = self.heartbeat_seconds.and_then(|most| lowered(&frame.bytes, most));
                frame.bytes = tune.unwrap_or(frame.bytes);
            }
            (_, CONSUME | CONSUME_OK | CANCEL | CANCEL_OK | CHANNEL_CLOSE | CHANNEL_CLOSE_OK) => {
                let notice = parse(&frame.bytes).and_then(|method| channel.tags.follow(method));
                if let Some(notice) = notice.and_then(|notice| encode(id, notice)) {
                    (frame.bytes, is_withheld) = (notice, !self.wants_cancel_notice);
                }
            }
            (Side::Client, CHANNEL_OPEN) => {
                self.last_number += 1;
                *channel = Channel {
                    publish_base: self.last_number << PUBLISH_BITS,
                    ..Channel::default()
                };
            }
            (Side::Client, CONFIRM_SELECT) => channel.confirming = true,
            (Side::Client, PUBLISH) => {
                channel.sent += u64::from(channel.confirming);
                frame.number = channel.confirming.then_some(channel.sent);
                frame.role = Role::Data(FrameKind::Publishes);
            }
            (Side::Client, ACK) => frame.role = Role::Data(FrameKind::Acks),
            (Side::Client, NACK | REJECT) => frame.role = Role::Aside,
            (Side::Broker, DELIVER | GET_OK) => frame.role = Role::Data(FrameKind::Deliveries),
            (Side::Broker, ACK | NACK) => return self.confirm(frame.bytes, method == ACK),
            _ => {}
        }
        if self.watch {
            frame.facts = self.facts(from, &frame);
        }
        if is_withheld {
            frame.bytes.clear();
        }
        Some(frame)
    }

    fn confirm(&mut self, bytes: Bytes, stored: bool) -> Option<Frame> {
        let channel = self.channels.entry(framing::channel(&bytes)).or_default();
        let tag = framing::first_long(&bytes).unwrap_or(0);
        let multiple = framing::flags(&bytes) & 1 == 1;
        let numbers = take(&mut channel.unconfirmed, tag, multiple);
        let frame = |bytes, numbers: &[u64]| {
            let watched = numbers.iter().filter(|_| self.watch);
            let fact = |number| Fact::Confirmed { publish: channel.publish_base + number, stored };
            Frame {
                facts: watched.map(fact).collect(),
                ..Frame::new(bytes, Role::Data(FrameKind::Confirms))
            }
        };
        if !self.itemised {
            return Some(frame(bytes, &numbers));
        }
        let single = |&number| frame(framing::retagged(&bytes, number), &[number]);
        self.confirms.extend(numbers.iter().map(single));
        self.confirms.pop_front()
    }

    fn facts(&mut self, from: Side, frame: &Frame) -> Vec<Fact> {
        let Ok((_, AMQPFrame::Method(id, method))) = parse_frame(&frame.bytes[..]) else {
            return Vec::new();
        };
        let channel = self.channels.entry(id).or_default();
        let complaint = |text: &str| (from == Side::Broker).then(|| Fact::Complaint(text.into()));
        self.last_number += 1;
        match method {
            AMQPClass::Basic(basic::AMQPMethod::Publish(publish)) => {
                let (message, properties) = framing::content(&frame.bytes);
                let published = Fact::Published {
                    publish: frame.number.map_or(self.last_number, |n| channel.publish_base + n),
                    queue: properties::destination(&publish.exchange, &publish.routing_key),
                    message,
                    confirming: channel.confirming,
                    transaction: channel.consumers.transaction,
                };
                Fact::terms(properties::terms(&properties)).into_iter().chain([published]).collect()
            }
            AMQPClass::Basic(basic::AMQPMethod::Return(_)) => {
                vec![Fact::Unroutable(framing::message(&frame.bytes))]
            }
            AMQPClass::Basic(method) => {
                channel.consumers.follow(method, &frame.bytes, self.last_number)
            }
            AMQPClass::Queue(_) | AMQPClass::Exchange(_) => Vec::from_iter(
                channel.declarations.follow(method).map(Box::new).map(Fact::Declared),
            ),
            AMQPClass::Tx(method) => {
                Vec::from_iter(channel.consumers.transact(&method, self.last_number))
            }
            AMQPClass::Channel(channel::AMQPMethod::Close(close)) => {
                let complaint = match (close.reply_code, (close.class_id, close.method_id)) {
                    (PRECONDITION_FAILED, QUEUE_DECLARE) => {
                        Some(Fact::Clash(close.reply_text.to_string()))
                    }
                    _ => complaint(close.reply_text.as_str()),
                };
                complaint
                    .into_iter()
                    .chain(channel.consumers.release(close.reply_text.as_str()))
                    .collect()
            }
            // No confirm follows this, whichever side closed the channel.
            AMQPClass::Channel(channel::AMQPMethod::CloseOk(_)) => {
                let numbers = std::mem::take(&mut channel.unconfirmed).into_values();
                let publishes = numbers.map(|number| channel.publish_base + number);
                publishes.map(|publish| Fact::Confirmed { publish, stored: false }).collect()
            }
            AMQPClass::Connection(connection::AMQPMethod::TuneOk(agreed)) => {
                let interval = Duration::from_secs(agreed.heartbeat.into());
                vec![Fact::Heartbeat((!interval.is_zero()).then_some(interval))]
            }
            AMQPClass::Connection(connection::AMQPMethod::Close(close)) => {
                vec![match from {
                    Side::Client => Fact::Goodbye,
                    Side::Broker => Fact::HungUp(close.reply_text.into()),
                }]
            }
            AMQPClass::Connection(connection::AMQPMethod::CloseOk(_)) if from == Side::Broker => {
                vec![Fact::GoodbyeAnswered]
            }
            _ => Vec::new(),
        }
    }
}

impl Decoder for AmqpDecoder {
    fn next(&mut self, from: Side, bytes: &mut BytesMut) -> Result<Option<Frame>, String> {
        if from == Side::Broker && !self.confirms.is_empty() {
            return Ok(self.confirms.pop_front());
        }
        while let Some(whole) = self.framing[from as usize].next(bytes)? {
            if let Some(frame) = self.frame(from, whole) {
                return Ok(Some(frame));
            }
        }
        Ok(None)
    }

    fn passed(&mut self, _: Side, frame: &Frame) {
        if let Some(number) = frame.number {
            let channel = self.channels.entry(framing::channel(&frame.bytes)).or_default();
            channel.passed += 1;
            channel.unconfirmed.insert(channel.passed, number);
        }
    }

    fn itemise(&mut self) {
        self.itemised = true;
    }

    fn with_headers(&self, publish: &Bytes, headers: &[Headers]) -> Option<Bytes> {
        framing::with_headers(publish, headers.first()?)
    }

    fn refuse(&mut self, publish: &Frame) -> Option<Refusal> {
        let (id, delivery_tag) = (framing::channel(&publish.bytes), publish.number?);
        let nack = basic::Nack { delivery_tag, multiple: false, requeue: false };
        let bytes = encode(id, AMQPClass::Basic(basic::AMQPMethod::Nack(nack)))?;
        let publish = self.channels.get(&id)?.publish_base + delivery_tag;
        let facts =
            Vec::from_iter(self.watch.then_some(Fact::Confirmed { publish, stored: false }));
        // The broker's count is now behind the client's.
        self.itemise();
        let answer = Frame { facts, ..Frame::new(bytes, Role::Data(FrameKind::Confirms)) };
        Some(Refusal { answer, hangs_up: false })
    }

    fn cancel(&mut self) -> Vec<Bytes> {
        let requests = self.channels.iter_mut().flat_map(|(&id, channel)| {
            channel.tags.cancel().into_iter().filter_map(move |method| encode(id, method))
        });
        requests.collect()
    }

    fn log_in_as(&mut self, broker: &Endpoint) {
        self.login = Some(broker.clone());
    }

    fn lower_heartbeat(&mut self, to: Duration) {
        self.heartbeat_seconds = Some(u16::try_from(to.as_secs().max(1)).unwrap_or(u16::MAX));
    }
}
