//! AMQP 1.0, which Artemis, ActiveMQ Classic and RabbitMQ 4 all take.
//!
//! Both sides count a session's transfers, so the tap never drops, adds or reorders one.

mod encoding;
mod framing;
mod message;
mod session;

use std::{collections::BTreeMap, time::Duration};

use bytes::{Bytes, BytesMut};
use fe2o3_amqp_types::{
    definitions::{AmqpError, Error, Role as LinkRole},
    messaging::{DeliveryState, Rejected},
    performatives::{Detach, Disposition, Open, Performative, Transfer},
    sasl::SaslInit,
};

use self::{
    encoding::decode,
    framing::{AMQP_FRAME, Assembler, Body, Parts, SASL_FRAME, Unit, joined, write_frame},
    message::Sections,
    session::{Session, Shared},
};
use super::wire::{Parsed, quoted};
use crate::{
    broker::{
        Endpoint,
        decoder::{Decoder, Fact, Frame, Headers, Refusal, Role, Side},
    },
    model::link::FrameKind,
};

/// The client is told that frames may be this much smaller, which leaves room for added headers.
const HEADROOM_BYTES: u32 = 512;
/// What the protocol lets no peer ask to go below.
const LEAST_MAX_FRAME_BYTES: u32 = 512;
/// A client that knew of other brokers would fail over to them, around the tap.
const FAILOVER_SERVERS: &str = "failover-server-list";

#[derive(Default)]
pub struct Amqp10Decoder {
    assemblers: [Assembler; 2],
    /// The response for SASL PLAIN that takes the place of the client's login.
    login: Option<String>,
    /// By the client's channel.
    sessions: BTreeMap<u16, Session>,
    shared: Shared,
    /// The links that the tap has detached, by the client's channel and handle.
    cancelled: BTreeMap<(u16, u32), u64>,
    /// The aborted transfers that stand in for a publish that has just been refused.
    stand_in: Option<Bytes>,
    closed_by: Option<Side>,
}

fn words(error: &Error) -> String {
    quoted(&error.description.clone().unwrap_or_else(|| format!("{:?}", error.condition)))
}

impl Amqp10Decoder {
    fn frame(&mut self, from: Side, unit: Unit) -> Parsed<Frame> {
        let (mut frame, payload) =
            (Frame::new(joined(&unit.frames), Role::Control), unit.payload());
        match (unit.body, from) {
            (Body::Heartbeat, _) => frame.role = Role::Aside,
            (Body::Sasl(body), Side::Client) => {
                if let (Some(login), Ok(init)) = (&self.login, decode::<SaslInit>(&body)) {
                    let initial_response = Some(login.clone().into_bytes().into());
                    let init = SaslInit { mechanism: "PLAIN".into(), initial_response, ..init };
                    frame.bytes = write_frame(SASL_FRAME, 0, &init)?;
                }
            }
            (Body::Performative(it), Side::Client) => {
                self.client_said(&mut frame, unit.channel, *it, payload)?;
            }
            (Body::Performative(it), Side::Broker) => {
                self.broker_said(&mut frame, unit.channel, *it, payload)?;
            }
            (Body::ProtocolHeader | Body::Sasl(_), _) => {}
        }
        Ok(frame)
    }

    fn client_said(
        &mut self,
        frame: &mut Frame,
        channel: u16,
        said: Performative,
        payload: Bytes,
    ) -> Parsed<()> {
        let Self { sessions, shared, cancelled, .. } = self;
        match (said, sessions.get_mut(&channel)) {
            (Performative::Open(open), _) => {
                let interval_ms = open.idle_time_out.filter(|ms| *ms > 0);
                frame
                    .facts
                    .push(Fact::Heartbeat(interval_ms.map(|ms| Duration::from_millis(ms.into()))));
            }
            (Performative::Begin(_), _) => drop(sessions.insert(channel, Session::default())),
            (Performative::Attach(attach), Some(session)) => {
                frame.facts.extend(session.client_attached(attach, shared));
            }
            (Performative::Flow(flow), _)
                if flow
                    .handle
                    .as_ref()
                    .is_some_and(|it| cancelled.contains_key(&(channel, it.0))) =>
            {
                frame.bytes.clear();
            }
            (Performative::Transfer(transfer), Some(session)) if !transfer.aborted => {
                frame.facts = session.client_sent(&transfer, payload, shared)?;
            }
            (Performative::Disposition(it), Some(session)) if it.role == LinkRole::Receiver => {
                (frame.role, frame.facts) =
                    (Role::Data(FrameKind::Acks), session.client_settled(it, shared));
            }
            (Performative::Detach(detach), Some(session)) => {
                frame.facts = shared.unsettled.close(session.client_detached(detach.handle.0));
                if cancelled.remove(&(channel, detach.handle.0)).is_some() {
                    frame.bytes.clear();
                }
            }
            (Performative::End(_), Some(session)) => {
                frame.facts = shared.unsettled.close(session.consumers().map(|(_, it)| it));
                sessions.remove(&channel);
                cancelled.retain(|(own, _), _| *own != channel);
            }
            (Performative::Close(_), _) => {
                let is_first = *self.closed_by.get_or_insert(Side::Client) == Side::Client;
                frame.facts.extend(is_first.then_some(Fact::Goodbye));
            }
            _ => {}
        }
        Ok(())
    }

    fn broker_said(
        &mut self,
        frame: &mut Frame,
        channel: u16,
        said: Performative,
        payload: Bytes,
    ) -> Parsed<()> {
        let Self { sessions, shared, cancelled, .. } = self;
        let session = sessions.values_mut().find(|it| it.broker_channel == Some(channel));
        match (said, session) {
            (Performative::Open(open), _) => {
                frame.bytes = write_frame(AMQP_FRAME, channel, &narrowed(open))?
            }
            (Performative::Begin(begin), _) => {
                if let Some(session) = begin.remote_channel.and_then(|it| sessions.get_mut(&it)) {
                    session.broker_channel = Some(channel);
                }
            }
            (Performative::Attach(attach), Some(session)) => session.broker_attached(&attach),
            (Performative::Transfer(transfer), Some(session)) if !transfer.aborted => {
                frame.facts.extend(session.broker_sent(&transfer, payload, shared)?);
            }
            (Performative::Disposition(it), Some(session)) if it.role == LinkRole::Receiver => {
                frame.facts = session.broker_settled(it);
                if frame.facts.iter().any(|it| matches!(it, Fact::Confirmed { .. })) {
                    frame.role = Role::Data(FrameKind::Confirms);
                }
            }
            (Performative::Detach(detach), Some(session)) => {
                let subscription = session.broker_detached(detach.handle.0);
                frame.facts = shared.unsettled.close(subscription);
                frame.facts.extend(detach.error.as_ref().map(words).map(Fact::Complaint));
                if cancelled.values().any(|it| Some(*it) == subscription) {
                    let error = Some(Error::new(AmqpError::ResourceDeleted, None, None));
                    frame.bytes = write_frame(AMQP_FRAME, channel, &Detach { error, ..detach })?;
                }
            }
            (Performative::End(end), Some(session)) => {
                frame.facts = shared.unsettled.close(session.consumers().map(|(_, it)| it));
                frame.facts.extend(end.error.as_ref().map(words).map(Fact::Complaint));
                session.broker_channel = None;
            }
            (Performative::Close(close), _) => {
                frame.facts.push(match self.closed_by.get_or_insert(Side::Broker) {
                    Side::Client => Fact::GoodbyeAnswered,
                    Side::Broker => {
                        Fact::HungUp(close.error.as_ref().map_or("it gave no reason".into(), words))
                    }
                });
            }
            _ => {}
        }
        Ok(())
    }
}

/// The broker's greeting, as the client is to hear it.
fn narrowed(mut open: Open) -> Open {
    let most = &mut open.max_frame_size.0;
    *most = most.saturating_sub(HEADROOM_BYTES).max(LEAST_MAX_FRAME_BYTES);
    if let Some(properties) = &mut open.properties {
        properties.as_inner_mut().retain(|name, _| name.as_str() != FAILOVER_SERVERS);
    }
    open
}

impl Decoder for Amqp10Decoder {
    fn next(&mut self, from: Side, bytes: &mut BytesMut) -> Result<Option<Frame>, String> {
        if let Some(aborted) = self.stand_in.take_if(|_| from == Side::Client) {
            return Ok(Some(Frame::new(aborted, Role::Control)));
        }
        let unit = self.assemblers[from as usize].next(bytes);
        let frame = unit.and_then(|unit| unit.map(|it| self.frame(from, it)).transpose());
        frame.map_err(|why| why.describe("AMQP 1.0"))
    }

    fn log_in_as(&mut self, broker: &Endpoint) {
        let password = broker.password.as_deref().unwrap_or_default();
        self.login = broker.user.as_ref().map(|user| format!("\0{user}\0{password}"));
    }

    /// The first frame takes what the message has grown by.
    fn with_headers(&self, publish: &Bytes, headers: &[Headers]) -> Option<Bytes> {
        let mut frames = Parts::all(publish.clone()).ok()?;
        let old = joined(&Vec::from_iter(frames.iter().map(|it| it.payload.clone())));
        let mut new = Sections::read(old).ok()?.with_headers(headers.first()?).ok()?;
        let (first, later) = frames.split_first_mut()?;
        for frame in later.iter_mut().rev() {
            frame.payload = new.split_off(new.len().saturating_sub(frame.payload.len()));
        }
        first.payload = new;
        Some(joined(&Vec::from_iter(frames.iter().map(Parts::write))))
    }

    fn refuse(&mut self, publish: &Frame) -> Option<Refusal> {
        let mut frames = Parts::all(publish.bytes.clone()).ok()?;
        let first =
            decode::<Transfer>(&frames.first()?.body).ok().filter(|it| it.settled != Some(true))?;
        let last = frames.pop()?;
        let aborted = Transfer { aborted: true, more: false, ..decode(&last.body).ok()? };
        let mut stand_in = Vec::from_iter(frames.iter().map(Parts::write));
        stand_in.push(write_frame(AMQP_FRAME, last.channel, &aborted).ok()?);

        let description = Some("the message could not be stored".to_owned());
        let error = Some(Error::new(AmqpError::ResourceLimitExceeded, description, None));
        let rejection = Disposition {
            role: LinkRole::Receiver,
            first: first.delivery_id?,
            last: None,
            settled: true,
            state: Some(DeliveryState::Rejected(Rejected { error })),
            batchable: false,
        };
        let session = self.sessions.get_mut(&last.channel)?;
        let bytes = write_frame(AMQP_FRAME, session.broker_channel?, &rejection).ok()?;
        let answer =
            Frame { facts: session.broker_settled(rejection), ..Frame::new(bytes, Role::Control) };
        self.stand_in = Some(joined(&stand_in));
        Some(Refusal { answer, hangs_up: false })
    }

    fn cancel(&mut self) -> Vec<Bytes> {
        let mut requests = Vec::new();
        for (&channel, session) in &self.sessions {
            for (handle, subscription) in session.consumers() {
                if self.cancelled.insert((channel, handle), subscription).is_none() {
                    let detach = Detach { handle: handle.into(), closed: true, error: None };
                    requests.extend(write_frame(AMQP_FRAME, channel, &detach));
                }
            }
        }
        requests
    }
}
