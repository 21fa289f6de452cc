//! Commands to frames and frames to events, with no I/O.

use std::ops::ControlFlow::{Break, Continue};

use bytes::{Bytes, BytesMut};
use iridium_stomp::Frame;

use super::{
    dialect::Framing,
    validate,
    wire::{self, Headers, header, pair},
};
use crate::{
    broker::{
        AckMode, Command, Incoming, LinkEvent, Outgoing, Settlement, Subscription, Tag, Token,
        burst::{Burst, Receipt},
        pump::{self, Events, Flow},
    },
    numbered::Numbered,
};

/// What a receipt will answer.
enum Awaited {
    Commands(Receipt),
    Subscribe(Token),
    Unsubscribe(Token, u64),
    Goodbye,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Open,
    /// A broker may answer DISCONNECT ahead of earlier frames, so their receipts are awaited.
    Draining,
    SaidGoodbye,
}

pub struct StompSession {
    output: BytesMut,
    framing: &'static dyn Framing,
    events: Events,
    awaited: Numbered<Awaited>,
    /// Numbers receipts and subscriptions.
    serial: u64,
    subscription: Option<u64>,
    /// Deliveries to subscriptions up to this one are late: the broker has taken them back.
    ended: u64,
    stage: Stage,
    shares_receipts: bool,
    acks: Burst<Headers>,
}

impl pump::Session for StompSession {
    fn output(&mut self) -> &mut BytesMut {
        &mut self.output
    }

    fn takes_commands(&self) -> bool {
        self.stage == Stage::Open
    }

    fn execute(&mut self, command: Command) -> Flow {
        if !matches!(command, Command::Settle(_, Settlement::Ack, _)) {
            self.advance();
        }
        match command {
            Command::Publish(message, token) => self.publish(message, token)?,
            Command::Subscribe(wanted, token) => self.subscribe(&wanted, token)?,
            Command::Unsubscribe(token) => self.unsubscribe(token),
            Command::Settle(tag, how, token) => self.settle(&tag, how, token)?,
            Command::Close => self.close(),
            Command::Stall(..) => {}
        }
        Continue(())
    }

    fn receive(&mut self, input: &mut BytesMut) -> Flow {
        loop {
            match wire::decode(input) {
                Ok(Some(frame)) => self.follow(frame)?,
                Ok(None) => return Continue(()),
                // The codec's own words may quote a payload.
                Err(_) => return Break(Err("the broker sent a malformed STOMP frame".into())),
            }
        }
    }

    fn heartbeat(&mut self) {
        // Bytes left unread behind DISCONNECT would turn the broker's close into a reset.
        if self.output.is_empty() && !self.said_goodbye() {
            self.output.extend_from_slice(b"\n");
        }
    }

    fn advance(&mut self) {
        if let Some((headers, receipt)) = self.acks.end() {
            self.write("ACK", headers, Vec::new(), Some(Awaited::Commands(receipt)));
        }
    }

    /// Artemis can close before it has sent the receipt. All else has been answered by then.
    fn said_goodbye(&self) -> bool {
        self.stage == Stage::SaidGoodbye
    }
}

impl StompSession {
    pub fn new(framing: &'static dyn Framing, itemised: bool, events: Events) -> Self {
        Self {
            output: BytesMut::new(),
            framing,
            events,
            awaited: Numbered::default(),
            serial: 0,
            subscription: None,
            ended: 0,
            stage: Stage::Open,
            shares_receipts: !itemised && framing.receipt_covers_earlier_acks(),
            acks: Burst::new(),
        }
    }

    fn publish(&mut self, message: Outgoing, token: Option<Token>) -> Flow {
        if let Err(why) = check(&message) {
            return self.refuse(token, why);
        }
        let mut headers = self.framing.send(&message);
        headers.extend(message.headers.into_iter().map(|(name, value)| (name.into_owned(), value)));
        let awaited = token.map(|_| Awaited::Commands(Receipt::of(token)));
        self.write("SEND", headers, message.body.into(), awaited);
        Continue(())
    }

    fn subscribe(&mut self, subscription: &Subscription, token: Token) -> Flow {
        if self.subscription.is_some() {
            return self.refuse(Some(token), "the link already has a subscription".into());
        }
        let named = validate::queue(&subscription.queue);
        let mut headers = match named.and_then(|()| self.framing.subscribe(subscription)) {
            Ok(headers) => headers,
            Err(why) => return self.refuse(Some(token), why),
        };
        let ack = match subscription.ack {
            AckMode::Individual => "client-individual",
            AckMode::Cumulative => "client",
            AckMode::Auto => "auto",
        };
        self.serial += 1;
        self.subscription = Some(self.serial);
        headers.extend([pair("id", self.serial.to_string()), pair("ack", ack)]);
        self.write("SUBSCRIBE", headers, Vec::new(), Some(Awaited::Subscribe(token)));
        Continue(())
    }

    fn unsubscribe(&mut self, token: Token) {
        let Some(id) = self.subscription.take() else {
            return self.events.emit(LinkEvent::Done(token));
        };
        let mut last = ("UNSUBSCRIBE", vec![pair("id", id.to_string())]);
        for frame in self.framing.release() {
            let (verb, headers) = std::mem::replace(&mut last, frame);
            self.write(verb, headers, Vec::new(), None);
        }
        self.write(last.0, last.1, Vec::new(), Some(Awaited::Unsubscribe(token, id)));
    }

    fn settle(&mut self, tag: &Tag, settlement: Settlement, token: Option<Token>) -> Flow {
        let (command, mut headers) = match settlement {
            Settlement::Ack => ("ACK", Vec::new()),
            Settlement::Nack => ("NACK", Vec::new()),
            Settlement::Reject => match self.framing.reject() {
                Some(headers) => ("NACK", headers),
                None => return self.refuse(token, "this broker cannot reject a message".into()),
            },
        };
        let id = match tag {
            Tag::Number(number) => number.to_string(),
            Tag::Opaque(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        };
        headers.push(pair("id", id));
        if settlement == Settlement::Ack && self.shares_receipts {
            if let Some(earlier) = self.acks.push(headers, token) {
                self.write("ACK", earlier, Vec::new(), None);
            }
            return Continue(());
        }
        // Even without a token: only the receipt tells `close` that the settlement was applied.
        self.write(command, headers, Vec::new(), Some(Awaited::Commands(Receipt::of(token))));
        Continue(())
    }

    fn close(&mut self) {
        if let Some(id) = self.subscription.take_if(|_| self.framing.unsubscribes_before_goodbye())
        {
            let headers = vec![pair("id", id.to_string())];
            self.write(
                "UNSUBSCRIBE",
                headers,
                Vec::new(),
                Some(Awaited::Commands(Receipt::default())),
            );
        }
        self.stage = Stage::Draining;
        self.say_goodbye_when_drained();
    }

    fn follow(&mut self, frame: Frame) -> Flow {
        match frame.command.as_str() {
            "MESSAGE" => self.deliver(frame),
            "RECEIPT" => self.receipt(&frame)?,
            "ERROR" => self.error(&frame)?,
            _ => return Break(Err("the broker sent a frame that STOMP does not have".into())),
        }
        self.say_goodbye_when_drained();
        Continue(())
    }

    fn deliver(&mut self, frame: Frame) {
        if number(&frame, "subscription").is_some_and(|id| id <= self.ended) {
            return;
        }
        let id = header(&frame, "ack").or_else(|| header(&frame, "message-id"));
        let tag = Tag::Opaque(Bytes::copy_from_slice(id.unwrap_or_default().as_bytes()));
        let Frame { headers, body, .. } = frame;
        self.events.emit(LinkEvent::Delivery(Incoming { tag, headers, body: body.into() }));
    }

    fn receipt(&mut self, frame: &Frame) -> Flow {
        match self.answered(frame) {
            Some(Awaited::Commands(receipt)) => receipt.arrived(&self.events),
            Some(Awaited::Subscribe(token)) => self.events.emit(LinkEvent::Done(token)),
            Some(Awaited::Unsubscribe(token, id)) => {
                self.ended = id;
                self.events.emit(LinkEvent::Done(token));
            }
            Some(Awaited::Goodbye) => return Break(Ok(())),
            None => {}
        }
        Continue(())
    }

    fn error(&mut self, frame: &Frame) -> Flow {
        let why = wire::complaint(frame);
        match self.answered(frame) {
            Some(Awaited::Commands(receipt)) => self.refuse(receipt.own, why),
            Some(Awaited::Unsubscribe(token, _)) => self.refuse(Some(token), why),
            Some(Awaited::Subscribe(token)) => {
                self.subscription = None;
                self.refuse(Some(token), why)
            }
            None if self.framing.is_late_delivery(&why) => Continue(()),
            Some(Awaited::Goodbye) | None => {
                // Artemis does not say which receipt the refusal of a subscription answers.
                for awaited in self.awaited.values() {
                    if let Awaited::Subscribe(token) = awaited {
                        self.events.emit(LinkEvent::Refused(*token, why.clone()));
                    }
                }
                Break(Err(format!("the broker reported an error: {why}")))
            }
        }
    }

    fn answered(&mut self, frame: &Frame) -> Option<Awaited> {
        self.awaited.remove(number(frame, "receipt-id")?)
    }

    /// A refusal that no token can carry ends the link, so that it is never silent.
    fn refuse(&self, token: Option<Token>, why: String) -> Flow {
        let Some(token) = token else { return Break(Err(why)) };
        self.events.emit(LinkEvent::Refused(token, why));
        Continue(())
    }

    fn say_goodbye_when_drained(&mut self) {
        if self.stage == Stage::Draining && self.awaited.is_empty() {
            self.stage = Stage::SaidGoodbye;
            self.write("DISCONNECT", Vec::new(), Vec::new(), Some(Awaited::Goodbye));
        }
    }

    fn write(&mut self, verb: &str, mut headers: Headers, body: Vec<u8>, answer: Option<Awaited>) {
        if let Some(awaited) = answer {
            self.serial += 1;
            self.awaited.insert(self.serial, awaited);
            headers.push(pair("receipt", self.serial.to_string()));
        }
        wire::encode(verb, headers, body, &mut self.output);
    }
}

fn number(frame: &Frame, name: &str) -> Option<u64> {
    header(frame, name)?.parse().ok()
}

fn check(message: &Outgoing) -> Result<(), String> {
    validate::queue(&message.queue)?;
    if message.body.len() > wire::MAX_BODY_BYTES {
        return Err(format!("a body may be at most {} MiB", wire::MAX_BODY_BYTES >> 20));
    }
    message.key.iter().try_for_each(|key| validate::header("key", key))?;
    message.headers.iter().try_for_each(|(name, value)| validate::header(name, value))
}
