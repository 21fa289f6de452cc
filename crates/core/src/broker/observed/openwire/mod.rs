//! OpenWire, the protocol of ActiveMQ Classic's own clients.

mod codec;
mod consumers;
mod format;

use std::{ops::RangeInclusive, time::Duration};

use bytes::{Buf, Bytes, BytesMut};
use rustc_hash::FxHashMap;

use self::{
    codec::{Envelope, exception, id, string, write_string},
    consumers::Consumers,
    format::Format,
};
use super::wire::{Fields, Parsed, next_frame, quoted, replaced, with_length};
use crate::{
    broker::{
        Endpoint,
        decoder::{Decoder, Fact, Frame, Headers, Refusal, Role, Side},
        request::Request,
    },
    model::link::FrameKind,
};

const NULL: u8 = 0;
const WIRE_FORMAT_INFO: u8 = 1;
const CONNECTION_INFO: u8 = 3;
const CONSUMER_INFO: u8 = 5;
const TRANSACTION_INFO: u8 = 7;
const KEEP_ALIVE: u8 = 10;
const SHUTDOWN: u8 = 11;
const REMOVE_INFO: u8 = 12;
const CONNECTION_ERROR: u8 = 16;
const CONNECTION_CONTROL: u8 = 18;
const MESSAGE_DISPATCH: u8 = 21;
const MESSAGE_ACK: u8 = 22;
const MESSAGES: RangeInclusive<u8> = 23..=29;
const RESPONSE: u8 = 30;
const EXCEPTION_RESPONSE: u8 = 31;
/// From this version on, a broker can name others for its clients to fail over to.
const CLUSTER_VERSION: i32 = 6;

#[derive(Default)]
pub struct OpenWireDecoder {
    format: Format,
    /// The password and the user that take the place of the client's, encoded.
    login: Option<Vec<u8>>,
    consumers: Consumers,
    /// By the command's id.
    awaited: FxHashMap<i32, Request>,
}

/// What every command but the first begins with.
struct Command {
    kind: u8,
    id: i32,
    wants_answer: bool,
    rest: Bytes,
}

impl Command {
    fn open(bytes: &Bytes) -> Parsed<Self> {
        let mut rest = bytes.slice(4..);
        let (kind, id, wants_answer) = (rest.try_get_u8()?, rest.try_get_i32()?, rest.flag()?);
        Ok(Self { kind, id, wants_answer, rest })
    }
}

impl OpenWireDecoder {
    fn frame(&mut self, from: Side, bytes: Bytes) -> Parsed<Frame> {
        let mut frame = Frame::new(bytes, Role::Control);
        match (frame.bytes[4], from) {
            (NULL | KEEP_ALIVE, _) => frame.role = Role::Aside,
            (WIRE_FORMAT_INFO, _) => {
                frame.bytes = self.format.offered(&frame.bytes)?;
                frame.facts.push(Fact::Heartbeat(self.format.heartbeat()));
            }
            (_, Side::Client) => self.client_said(&mut frame)?,
            (_, Side::Broker) => self.broker_said(&mut frame)?,
        }
        Ok(frame)
    }

    fn client_said(&mut self, frame: &mut Frame) -> Parsed<()> {
        let Command { kind, id: number, wants_answer, mut rest } = Command::open(&frame.bytes)?;
        let (version, mut request) = (self.format.version, None);
        match kind {
            CONNECTION_INFO => {
                let (_connection, _client_id) = (id(&mut rest)?, string(&mut rest)?);
                let login = rest.span(|it| string(it).and_then(|_| string(it)))?;
                if let Some(own) = &self.login {
                    frame.bytes = replaced(&frame.bytes, &login, &rest, own);
                }
            }
            CONSUMER_INFO => frame.facts = self.consumers.subscribe(&mut rest)?,
            // A producer's id can have the same bytes as a consumer's.
            REMOVE_INFO if rest.get(1) != Some(&codec::PRODUCER_ID) => {
                let is_connection = rest.get(1) == Some(&codec::CONNECTION_ID);
                frame.facts.extend(id(&mut rest)?.iter().flat_map(|it| self.consumers.remove(it)));
                if is_connection {
                    frame.facts.push(Fact::Goodbye);
                    request = Some(Request::Goodbye);
                }
            }
            MESSAGE_ACK => {
                frame.role = Role::Data(FrameKind::Acks);
                frame.facts = self.consumers.ack(&mut rest, version)?;
            }
            TRANSACTION_INFO => frame.facts = self.consumers.end_transaction(&mut rest)?,
            SHUTDOWN => frame.facts.push(Fact::Goodbye),
            _ if MESSAGES.contains(&kind) => {
                let envelope = Envelope::read(&mut rest, kind, version)?;
                let (publish, facts) = self.consumers.publish(envelope, rest, wants_answer)?;
                (frame.role, frame.facts) = (Role::Data(FrameKind::Publishes), facts);
                request = Some(Request::Publish(publish));
            }
            _ => {}
        }
        if wants_answer && let Some(request) = request.or_else(|| Request::of(&mut frame.facts)) {
            self.awaited.insert(number, request);
        }
        Ok(())
    }

    fn broker_said(&mut self, frame: &mut Frame) -> Parsed<()> {
        let Command { kind, mut rest, .. } = Command::open(&frame.bytes)?;
        match kind {
            MESSAGE_DISPATCH => {
                if let Some(fact) = self.consumers.dispatch(&mut rest, self.format.version)? {
                    (frame.role, frame.facts) = (Role::Data(FrameKind::Deliveries), vec![fact]);
                }
            }
            RESPONSE | EXCEPTION_RESPONSE => {
                let request = self.awaited.remove(&rest.try_get_i32()?);
                let refusal = (kind == EXCEPTION_RESPONSE).then(|| exception(&mut rest));
                let refusal = refusal.transpose()?.as_deref().map(quoted);
                if let Some(Request::Publish(_)) = request {
                    frame.role = Role::Data(FrameKind::Confirms);
                }
                frame
                    .facts
                    .extend(request.into_iter().flat_map(|it| it.answered(refusal.as_deref())));
                frame.facts.extend(refusal.map(Fact::Complaint));
            }
            CONNECTION_ERROR => frame.facts.push(Fact::Complaint(quoted(&exception(&mut rest)?))),
            SHUTDOWN => frame.facts.push(Fact::HungUp("it is shutting down".to_owned())),
            // A client that knew of other brokers would fail over to them, around the tap.
            CONNECTION_CONTROL if self.format.version >= CLUSTER_VERSION => {
                let _flags = rest.cut(5)?;
                let advice = rest.span(|it| Ok((string(it)?, string(it)?, it.flag()?)))?;
                let none = [write_string(Some("")), write_string(Some("")), vec![0]].concat();
                frame.bytes = replaced(&frame.bytes, &advice, &rest, &none);
            }
            _ => {}
        }
        Ok(())
    }
}

impl Decoder for OpenWireDecoder {
    fn next(&mut self, from: Side, bytes: &mut BytesMut) -> Result<Option<Frame>, String> {
        let frame =
            next_frame(bytes, 4).and_then(|it| it.map(|it| self.frame(from, it)).transpose());
        frame.map_err(|why| why.describe("OpenWire"))
    }

    fn log_in_as(&mut self, broker: &Endpoint) {
        self.login =
            Some([&broker.password, &broker.user].map(|it| write_string(it.as_deref())).concat());
    }

    fn with_headers(&self, publish: &Bytes, headers: &[Headers]) -> Option<Bytes> {
        let Command { kind, mut rest, .. } = Command::open(publish).ok()?;
        let mut envelope = Envelope::read(&mut rest, kind, self.format.version).ok()?;
        let properties = envelope.properties_with(headers.first()?);
        Some(replaced(publish, &envelope.encoded_properties, &rest, &properties))
    }

    fn refuse(&mut self, publish: &Frame) -> Option<Refusal> {
        let command = Command::open(&publish.bytes).ok().filter(|it| it.wants_answer)?;
        let response = with_length(&[
            &[EXCEPTION_RESPONSE, 0, 0, 0, 0, 0],
            &command.id.to_be_bytes(),
            &[1],
            &write_string(Some("java.io.IOException")),
            &write_string(Some("the message could not be stored")),
            // No stack frames, and no cause.
            if self.format.has_stack_traces { &[0, 0, 0] } else { &[] },
        ]);
        Some(Refusal { answer: self.frame(Side::Broker, response).ok()?, hangs_up: false })
    }

    fn lower_heartbeat(&mut self, to: Duration) {
        self.format.lower_heartbeat(to);
    }
}
