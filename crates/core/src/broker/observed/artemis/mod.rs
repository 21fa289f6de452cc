//! Core, the protocol of Artemis's own JMS client. Each session has a channel of the connection.

mod codec;
mod session;
mod topology;

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use rustc_hash::FxHashMap;

use self::{
    codec::{Head, PACKET_HEAD_BYTES, string, write_nullable_string},
    session::{Deliveries, NO_CORRELATION, SEND_LARGE, Session, correlation},
};
use super::wire::{Fields, Parsed, Unreadable, next_frame, quoted, replaced, with_length};
use crate::{
    broker::{
        Endpoint,
        decoder::{Decoder, Fact, Frame, Headers, Refusal, Role, Side},
        request::Request,
    },
    model::link::FrameKind,
};

pub const HANDSHAKE: &[u8] = b"ARTEMIS";

const PING: i8 = 10;
const DISCONNECTS: [i8; 3] = [11, 124, -19];
const EXCEPTION: i8 = 20;
const NULL_RESPONSE: i8 = 21;
const CREATE_SESSION: i8 = 30;
const CREATE_SESSION_V2: i8 = -18;
const REATTACH_RESPONSE: i8 = 33;
const CLOSE_SESSION: i8 = 69;
/// The channel on which sessions are asked for.
const SESSIONS_CHANNEL: i64 = 1;
const ADDRESS_FULL: i32 = 211;

#[derive(Default)]
pub struct CoreDecoder {
    has_shaken_hands: bool,
    /// The user and the password that take the place of the client's, encoded.
    login: Option<Vec<u8>>,
    /// By channel.
    sessions: FxHashMap<i64, Session>,
    latest_session: i64,
    deliveries: Deliveries,
}

/// A packet's type, its channel and the rest.
fn open(packet: &Bytes) -> Parsed<(i8, i64, Bytes)> {
    let mut rest = packet.slice(4..);
    Ok((rest.try_get_i8()?, rest.try_get_i64()?, rest))
}

impl CoreDecoder {
    fn read(&mut self, from: Side, bytes: &mut BytesMut) -> Parsed<Option<Frame>> {
        if from == Side::Client && !self.has_shaken_hands {
            self.has_shaken_hands = bytes.len() >= HANDSHAKE.len();
            let handshake = self.has_shaken_hands.then(|| bytes.split_to(HANDSHAKE.len()).freeze());
            return Ok(handshake.map(|it| Frame::new(it, Role::Control)));
        }
        while let Some(packet) = next_frame(bytes, 4)? {
            let frame = match from {
                Side::Client => self.client_said(packet)?,
                Side::Broker => Some(self.broker_said(packet)?),
            };
            if frame.is_some() {
                return Ok(frame);
            }
        }
        Ok(None)
    }

    fn client_said(&mut self, packet: Bytes) -> Parsed<Option<Frame>> {
        let (kind, channel, mut rest) = open(&packet)?;
        let mut frame = Frame::new(packet, Role::Control);
        match (kind, self.sessions.get_mut(&channel)) {
            (PING, _) => {
                // It gives up after this long, and by default pings twice in that time.
                let ttl_ms = u64::try_from(rest.try_get_i64()?).ok();
                let interval = ttl_ms.map(|ms| Duration::from_millis(ms.min(u32::MAX.into()) / 2));
                (frame.role, frame.facts) = (Role::Aside, vec![Fact::Heartbeat(interval)]);
            }
            (CREATE_SESSION | CREATE_SESSION_V2, _) => {
                self.create_session(&mut frame.bytes, rest)?
            }
            (CLOSE_SESSION, Some(session)) => {
                frame.facts = session.close(&mut self.deliveries);
                self.sessions.remove(&channel);
                // The connection itself is closed without a word.
                frame.facts.extend(self.sessions.is_empty().then_some(Fact::Goodbye));
            }
            (_, Some(session)) => {
                return session.client_said(kind, frame.bytes, rest, &mut self.deliveries);
            }
            (_, None) => {}
        }
        Ok(Some(frame))
    }

    fn create_session(&mut self, packet: &mut Bytes, mut rest: Bytes) -> Parsed<()> {
        let (_name, channel, _version) = (string(&mut rest)?, rest.try_get_i64()?, rest.cut(4)?);
        let login = rest.span(|it| it.nullable(string).and_then(|_| it.nullable(string)))?;
        if let Some(own) = &self.login {
            *packet = replaced(packet, &login, &rest, own);
        }
        let (_large_message_size, _is_xa) = (rest.cut(4)?, rest.flag()?);
        let (transacts_sends, transacts_acks) = (!rest.flag()?, !rest.flag()?);
        let (_confirmation_window, pre_acknowledges) = (rest.cut(4)?, rest.flag()?);
        let session = Session {
            transacts_sends,
            transacts_acks,
            pre_acknowledges,
            default_address: rest.nullable(string)?,
            transaction: self.deliveries.number(),
            ..Session::default()
        };
        self.sessions.insert(channel, session);
        self.latest_session = channel;
        Ok(())
    }

    fn broker_said(&mut self, packet: Bytes) -> Parsed<Frame> {
        let (kind, channel, mut rest) = open(&packet)?;
        let mut frame = Frame::new(packet, Role::Control);
        match kind {
            PING => frame.role = Role::Aside,
            NULL_RESPONSE => self.answer(&mut frame, channel, rest, None),
            EXCEPTION => {
                let (_code, words) = (rest.cut(4)?, rest.nullable(string)?);
                let words = quoted(&words.unwrap_or_default());
                self.answer(&mut frame, channel, rest, Some(&words));
                frame.facts.push(Fact::Complaint(words));
                if channel == SESSIONS_CHANNEL {
                    self.sessions.remove(&self.latest_session);
                }
            }
            REATTACH_RESPONSE if rest.get(4).is_some_and(|&reattached| reattached != 0) => {
                return Err(Unreadable::Unsupported(
                    "a session onto a new connection; leave `confirmationWindowSize` unset",
                ));
            }
            _ if DISCONNECTS.contains(&kind) => {
                frame.facts.push(Fact::HungUp("it told its clients to disconnect".to_owned()));
            }
            _ if topology::ANNOUNCEMENTS.contains(&kind) => {
                frame.bytes = topology::without_connectors(&frame.bytes, kind)?;
            }
            _ => {
                if let Some(session) = self.sessions.get_mut(&channel) {
                    return session.broker_said(kind, frame.bytes, rest, &mut self.deliveries);
                }
            }
        }
        Ok(frame)
    }

    fn answer(&mut self, frame: &mut Frame, channel: i64, mut rest: Bytes, refusal: Option<&str>) {
        let session = self.sessions.get_mut(&channel);
        let request = session.and_then(|it| it.answered(correlation(&mut rest), refusal.is_some()));
        if let Some(Request::Publish(_)) = request {
            frame.role = Role::Data(FrameKind::Confirms);
        }
        frame.facts.extend(request.into_iter().flat_map(|it| it.answered(refusal)));
    }
}

impl Decoder for CoreDecoder {
    fn next(&mut self, from: Side, bytes: &mut BytesMut) -> Result<Option<Frame>, String> {
        self.read(from, bytes).map_err(|why| why.describe("Artemis Core"))
    }

    fn log_in_as(&mut self, broker: &Endpoint) {
        let login = [&broker.user, &broker.password].map(|it| write_nullable_string(it.as_deref()));
        self.login = Some(login.concat());
    }

    fn with_headers(&self, publish: &Bytes, headers: &[Headers]) -> Option<Bytes> {
        let mut continuations = publish.clone();
        let packet = continuations.span(Fields::long_bytes).ok()?;
        let (kind, _, mut rest) = open(&packet).ok()?;
        let head = match kind {
            SEND_LARGE => Head::read(&mut rest).ok()?,
            _ => Head::read_with_body(&mut rest).ok()?.0,
        };
        let properties = head.properties_with(headers.first()?);
        let packet = replaced(&packet, &head.encoded_properties, &rest, &properties);
        Some([packet, continuations].concat().into())
    }

    fn refuse(&mut self, publish: &Frame) -> Option<Refusal> {
        let (_, channel, _) = open(&publish.bytes).ok()?;
        let is_own =
            |it: &Request| matches!(it, Request::Publish(own) if Some(*own) == publish.number);
        let (number, _) = self.sessions.get(&channel)?.awaited.iter().find(|it| is_own(&it.1))?;
        let exception = with_length(&[
            &EXCEPTION.to_be_bytes(),
            &publish.bytes[5..PACKET_HEAD_BYTES],
            &ADDRESS_FULL.to_be_bytes(),
            &write_nullable_string(Some("the message could not be stored")),
            &number.to_be_bytes()[..if *number == NO_CORRELATION { 0 } else { 8 }],
        ]);
        Some(Refusal { answer: self.broker_said(exception).ok()?, hangs_up: false })
    }
}
