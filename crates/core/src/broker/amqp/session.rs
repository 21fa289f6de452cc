//! Commands to frames and frames to events, with no I/O.
//!
//! A broker takes a channel's frames in order, so nothing waits for a channel to open.

use std::ops::ControlFlow::{Break, Continue};

use amq_protocol::{
    frame::AMQPFrame,
    protocol::{
        AMQPClass,
        basic::{self, AMQPMethod as Basic},
        channel::{self, AMQPMethod as Channel},
        confirm,
        connection::{self, AMQPMethod as Connection},
    },
};
use bytes::{Bytes, BytesMut};

use super::{
    confirms::Confirms,
    framing::{self, Framing},
    properties::{self, short},
    usual,
    wire::{self, Output, open_channel},
};
use crate::broker::{
    AckMode, Command, Incoming, LinkEvent, Outgoing, Settlement, Subscription, Tag, Token,
    pump::{self, Events, Flow, or_end},
};
use crate::model::forward::exchange_of;

const PUBLISHING: u16 = 1;
const CONSUMING: u16 = 2;
const CONSUMER_TAG: &str = "ackcheck";
const REPLY_SUCCESS: u16 = 200;

/// An error ends the link.
type Step = Result<(), String>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Open,
    /// With no token, the goodbye comes next.
    Unsubscribing(Option<Token>),
    Draining,
    SaidGoodbye,
}

pub struct AmqpSession {
    output: Output,
    framing: Framing,
    events: Events,
    frame_bytes: usize,
    stage: Stage,
    /// `None` until the first publish opens its channel.
    confirms: Option<Confirms>,
    consuming: Option<AckMode>,
    subscribing: Option<Token>,
    /// Tags restart with each subscription's channel. Ours count on, so that a late ack cannot
    /// settle another message.
    tag_base: u64,
    last_tag: u64,
}

impl pump::Session for AmqpSession {
    fn output(&mut self) -> &mut BytesMut {
        &mut self.output.bytes
    }

    fn takes_commands(&self) -> bool {
        self.stage == Stage::Open && self.subscribing.is_none()
    }

    fn execute(&mut self, command: Command) -> Flow {
        or_end(match command {
            Command::Publish(message, token) => self.publish(message, token),
            Command::Settle(tag, settlement, token) => self.settle(&tag, settlement, token),
            Command::Subscribe(subscription, token) => self.subscribe(&subscription, token),
            Command::Unsubscribe(token) => self.unsubscribe(Some(token)),
            Command::Close => self.unsubscribe(None),
            Command::Stall(..) => Ok(()),
        })
    }

    fn receive(&mut self, input: &mut BytesMut) -> Flow {
        while let Some(whole) = or_end(self.framing.next(input))? {
            if let Some(tag) = usual::delivery_tag(&whole) {
                self.deliver(tag, &whole);
                continue;
            }
            match or_end(wire::method(&whole))? {
                Some((_, AMQPClass::Connection(Connection::CloseOk(_))))
                    if self.stage == Stage::SaidGoodbye =>
                {
                    return Break(Ok(()));
                }
                Some((channel, method)) => or_end(self.follow(channel, method, &whole))?,
                None => {}
            }
        }
        Continue(())
    }

    fn heartbeat(&mut self) {
        if self.output.bytes.is_empty() && self.stage != Stage::SaidGoodbye {
            // It has no field that could be too long.
            let _ = self.output.frame(&AMQPFrame::Heartbeat);
        }
    }
}

impl AmqpSession {
    pub fn new(frame_bytes: u32, events: Events) -> Self {
        Self {
            output: Output::default(),
            framing: Framing::default(),
            events,
            frame_bytes: frame_bytes as usize,
            stage: Stage::Open,
            confirms: None,
            consuming: None,
            subscribing: None,
            tag_base: 0,
            last_tag: 0,
        }
    }

    fn publish(&mut self, message: Outgoing, token: Option<Token>) -> Step {
        let (exchange, key) =
            exchange_of(&message.queue).unwrap_or((String::new(), &message.queue));
        if self.confirms.is_none() {
            self.output.method(PUBLISHING, open_channel())?;
            let select = confirm::AMQPMethod::Select(confirm::Select { nowait: false });
            self.output.method(PUBLISHING, AMQPClass::Confirm(select))?;
        }
        let (confirms, out) = (self.confirms.get_or_insert_default(), &mut self.output.bytes);
        match usual::write_publish(out, (PUBLISHING, self.frame_bytes), (&exchange, key), &message)
        {
            Ok(()) => confirms.expect(message, token),
            Err(why) => self.events.refuse(token, why),
        }
        Ok(())
    }

    /// A stale or repeated tag is sent as it is, so that the broker's answer to it is seen.
    fn settle(&mut self, tag: &Tag, settlement: Settlement, token: Option<Token>) -> Step {
        let number = match tag {
            Tag::Number(number) => number.checked_sub(self.tag_base).filter(|n| *n > 0),
            Tag::Opaque(_) => None,
        };
        let (Some(mode), Some(delivery_tag)) = (self.consuming, number) else {
            return self.refuse(token, "the delivery's channel is closed".into());
        };
        let (out, is_cumulative) = (&mut self.output.bytes, mode == AckMode::Cumulative);
        usual::write_settlement(out, CONSUMING, delivery_tag, settlement, is_cumulative);
        Ok(())
    }

    fn subscribe(&mut self, subscription: &Subscription, token: Token) -> Step {
        let queue = match short(&subscription.queue) {
            _ if subscription.selector.is_some() => Err("AMQP 0-9-1 has no selectors".to_owned()),
            _ if self.consuming.is_some() => Err("the link already has a subscription".to_owned()),
            queue => queue,
        };
        let queue = match queue {
            Ok(queue) => queue,
            Err(why) => return self.refuse(Some(token), why),
        };
        (self.consuming, self.subscribing) = (Some(subscription.ack), Some(token));
        self.tag_base = self.last_tag;
        self.output.method(CONSUMING, open_channel())?;
        let prefetch_count = u16::try_from(subscription.window.max(1)).unwrap_or(u16::MAX);
        self.consumer_says(Basic::Qos(basic::Qos { prefetch_count, global: false }))?;
        self.consumer_says(Basic::Consume(basic::Consume {
            queue,
            consumer_tag: CONSUMER_TAG.into(),
            no_ack: subscription.ack == AckMode::Auto,
            ..Default::default()
        }))
    }

    /// A busy channel keeps acks for a quorum queue in a buffer, which closing it would discard.
    /// Cancelling first sends them and waits for the queue; closing then gives the rest back.
    fn unsubscribe(&mut self, token: Option<Token>) -> Step {
        if self.consuming.take().is_none() {
            return self.unsubscribed(token);
        }
        self.stage = Stage::Unsubscribing(token);
        let cancel = basic::Cancel { consumer_tag: CONSUMER_TAG.into(), nowait: false };
        self.consumer_says(Basic::Cancel(cancel))
    }

    fn unsubscribed(&mut self, token: Option<Token>) -> Step {
        self.stage = token.map_or(Stage::Draining, |_| Stage::Open);
        token.into_iter().for_each(|token| self.events.emit(LinkEvent::Done(token)));
        self.say_goodbye_when_drained()
    }

    fn say_goodbye_when_drained(&mut self) -> Step {
        if self.stage != Stage::Draining || !self.confirms.iter().all(Confirms::is_empty) {
            return Ok(());
        }
        self.stage = Stage::SaidGoodbye;
        let close = connection::Close { reply_code: REPLY_SUCCESS, ..Default::default() };
        self.output.method(0, AMQPClass::Connection(Connection::Close(close)))
    }

    fn follow(&mut self, channel: u16, method: AMQPClass, whole: &Bytes) -> Step {
        match method {
            AMQPClass::Basic(method) => return self.follow_basic(method, whole),
            AMQPClass::Channel(Channel::CloseOk(_)) => {
                if let Stage::Unsubscribing(token) = self.stage {
                    return self.unsubscribed(token);
                }
            }
            AMQPClass::Channel(Channel::Close(close)) => {
                let refused = self.subscribing.filter(|_| channel == CONSUMING);
                self.refuse(refused, close.reply_text.to_string())?;
                return Err(close.reply_text.into());
            }
            AMQPClass::Connection(Connection::Close(close)) => return Err(close.reply_text.into()),
            AMQPClass::Connection(Connection::Blocked(blocked)) => {
                self.events.emit(LinkEvent::Blocked(blocked.reason.into()));
            }
            AMQPClass::Connection(Connection::Unblocked(_)) => {
                self.events.emit(LinkEvent::Unblocked);
            }
            _ => {}
        }
        Ok(())
    }

    fn follow_basic(&mut self, method: Basic, whole: &Bytes) -> Step {
        match method {
            Basic::Ack(ack) => self.confirm(ack.delivery_tag, ack.multiple, true)?,
            Basic::Nack(nack) => self.confirm(nack.delivery_tag, nack.multiple, false)?,
            Basic::Return(returned) => {
                let queue = &properties::destination(&returned.exchange, &returned.routing_key);
                let (body, why) = (framing::message(whole).body, returned.reply_text.as_str());
                self.confirms.iter_mut().try_for_each(|it| it.returned(queue, &body, why))?;
            }
            Basic::ConsumeOk(_) => {
                if let Some(token) = self.subscribing.take() {
                    self.events.emit(LinkEvent::Done(token));
                }
            }
            Basic::Cancel(_) if self.consuming.is_some() => {
                return Err("the broker cancelled the subscription".into());
            }
            Basic::CancelOk(_) => {
                let close = channel::Close { reply_code: REPLY_SUCCESS, ..Default::default() };
                self.output.method(CONSUMING, AMQPClass::Channel(Channel::Close(close)))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn deliver(&mut self, tag: u64, whole: &Bytes) {
        self.last_tag = self.tag_base.saturating_add(tag);
        let (tag, message) = (Tag::Number(self.last_tag), framing::message(whole));
        let delivery = Incoming { tag, headers: message.headers, body: message.body };
        self.events.emit(LinkEvent::Delivery(delivery));
    }

    fn confirm(&mut self, tag: u64, multiple: bool, stored: bool) -> Step {
        let answers = self.confirms.iter_mut().flat_map(|it| it.answer(tag, multiple, stored));
        answers.for_each(|answer| self.events.emit(answer));
        self.say_goodbye_when_drained()
    }

    fn consumer_says(&mut self, method: Basic) -> Step {
        self.output.method(CONSUMING, AMQPClass::Basic(method))
    }

    fn refuse(&self, token: Option<Token>, why: String) -> Step {
        self.events.refuse(token, why);
        Ok(())
    }
}
