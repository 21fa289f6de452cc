//! Pulsar frames, for the tap.

mod cancel;
mod label;
mod watcher;

#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};

use self::{
    cancel::{ConsumerIds, Reply},
    watcher::Watcher,
};
use super::{
    frame, link,
    proto::{self, Ack, LookupResponse, Op},
};
use crate::{
    broker::{
        Endpoint,
        decoder::{Decoder, Frame, Headers, Refusal, Role, Side},
    },
    model::link::FrameKind,
};

/// The tap numbers its own requests from here. Clients count from zero.
const OWN_REQUESTS: u64 = 1 << 62;

pub struct PulsarDecoder {
    /// The number of the tap's next request, if it asks for receipts.
    next_request: Option<u64>,
    watcher: Option<Watcher>,
    consumers: ConsumerIds,
    itemised: bool,
    /// Credentials that take the place of the client's.
    login: Option<(String, Vec<u8>)>,
    client_speaks_tls: bool,
    /// What is left of a grouped ack that is being passed on one id at a time.
    single_acks: VecDeque<Ack>,
}

impl PulsarDecoder {
    pub fn new(watch: bool) -> Self {
        Self {
            watcher: watch.then(Watcher::default),
            next_request: None,
            consumers: ConsumerIds::default(),
            itemised: false,
            login: None,
            client_speaks_tls: false,
            single_acks: VecDeque::new(),
        }
    }

    fn framed(&mut self, from: Side, bytes: Bytes, parsed: frame::Frame) -> Result<Frame, String> {
        let mut framed = Frame::new(bytes, role(parsed.op.as_ref()));
        if let (Some(watcher), Some(op)) = (&mut self.watcher, parsed.op) {
            framed.facts = watcher.see(from, op, parsed.entry)?;
        }
        Ok(framed)
    }

    fn lacks_receipt(&self, ack: &Ack) -> bool {
        self.next_request.is_some() && ack.request_id.is_none() && !ack.ids.is_empty()
    }

    fn rewritten(&mut self, from: Side, mut op: Op) -> Result<Frame, String> {
        if let Op::Ack(ack) = &mut op
            && self.lacks_receipt(ack)
        {
            ack.request_id = self.next_request;
            self.next_request = self.next_request.map(|request| request + 1);
        }
        self.framed(from, encode(op.clone()), frame::Frame { op: Some(op), entry: Bytes::new() })
    }
}

impl Decoder for PulsarDecoder {
    fn next(&mut self, from: Side, bytes: &mut BytesMut) -> Result<Option<Frame>, String> {
        if from == Side::Client
            && let Some(ack) = self.single_acks.pop_front()
        {
            return self.rewritten(from, Op::Ack(ack)).map(Some);
        }
        let Some(length) = frame::length(bytes)? else { return Ok(None) };
        let whole = bytes.split_to(length).freeze();
        let parsed = frame::parse(whole.clone())?;
        match parsed.op.as_ref().and_then(|op| self.consumers.follow(op)) {
            Some(Reply::Notice(op)) => return self.rewritten(from, op).map(Some),
            Some(Reply::Nothing) => return Ok(Some(Frame::new(Bytes::new(), Role::Aside))),
            None => {}
        }
        match (from, &parsed.op) {
            (Side::Client, Some(Op::Connect(own))) if self.login.is_some() => {
                let (auth_method, auth_data) = self.login.clone().unzip();
                let connect = proto::Connect { auth_method, auth_data, ..own.clone() };
                self.rewritten(from, Op::Connect(connect)).map(Some)
            }
            (Side::Broker, Some(Op::LookupResponse(reply)))
                if self.client_speaks_tls && (reply.url.is_some() || reply.tls_url.is_some()) =>
            {
                self.rewritten(from, Op::LookupResponse(secured(staying(reply)))).map(Some)
            }
            (Side::Broker, Some(Op::LookupResponse(reply))) if leads_away(reply) => {
                self.rewritten(from, Op::LookupResponse(staying(reply))).map(Some)
            }
            (Side::Client, Some(Op::Ack(ack))) if self.itemised && is_divisible(ack) => {
                self.single_acks = divide(ack);
                self.next(from, bytes)
            }
            (Side::Client, Some(Op::Ack(ack))) if self.lacks_receipt(ack) => {
                self.rewritten(from, Op::Ack(ack.clone())).map(Some)
            }
            (Side::Broker, Some(Op::AckResponse(reply)))
                if self
                    .next_request
                    .is_some_and(|next| (OWN_REQUESTS..next).contains(&reply.request_id())) =>
            {
                self.framed(from, Bytes::new(), parsed).map(Some)
            }
            _ => self.framed(from, whole, parsed).map(Some),
        }
    }

    fn itemise(&mut self) {
        self.itemised = true;
    }

    fn refuse(&mut self, publish: &Frame) -> Option<Refusal> {
        let Op::Send(send) = frame::parse(publish.bytes.clone()).ok()?.op? else { return None };
        let error = proto::SendError {
            producer_id: send.producer_id,
            sequence_id: send.sequence_id,
            code: proto::PERSISTENCE_ERROR,
            message: "the message could not be stored".into(),
        };
        let answer = self.rewritten(Side::Broker, Op::SendError(error)).ok()?;
        Some(Refusal { answer, hangs_up: false })
    }

    fn cancel(&mut self) -> Vec<Bytes> {
        self.consumers.cancel().into_iter().map(encode).collect()
    }

    fn log_in_as(&mut self, broker: &Endpoint) {
        self.login = link::credentials(broker);
    }

    fn expect_tls(&mut self) {
        self.client_speaks_tls = true;
    }

    fn prove_acks(&mut self) {
        self.next_request.get_or_insert(OWN_REQUESTS);
    }

    fn with_headers(&self, publish: &Bytes, headers: &[Headers]) -> Option<Bytes> {
        label::with_headers(publish.clone(), headers)
    }
}

fn encode(op: Op) -> Bytes {
    let mut bytes = BytesMut::new();
    frame::put(&mut bytes, op);
    bytes.freeze()
}

/// Whether a client would go on to the broker's advertised address, and so round the tap, or
/// would find none that it can use.
fn leads_away(reply: &LookupResponse) -> bool {
    match reply.outcome() {
        proto::LOOKUP_CONNECT => !reply.same_address() || reply.url.is_none(),
        outcome => outcome == proto::LOOKUP_REDIRECT,
    }
}

/// The client speaks plain text to the tap, and Java's fails on a reply with only a TLS address.
fn staying(reply: &LookupResponse) -> LookupResponse {
    let url = reply.url.clone().or_else(|| Some(reply.tls_url.as_ref()?.replacen("+ssl", "", 1)));
    let outcome = Some(proto::LOOKUP_CONNECT);
    LookupResponse { url, outcome, same_address: Some(true), ..reply.clone() }
}

/// A client on TLS reads only the address for TLS, which the broker may not have.
fn secured(reply: LookupResponse) -> LookupResponse {
    let derived = reply.url.as_ref().map(|url| url.replacen("://", "+ssl://", 1));
    LookupResponse { tls_url: reply.tls_url.or(derived), ..reply }
}

fn is_divisible(ack: &Ack) -> bool {
    ack.ids.len() > 1 && ack.transaction_low.is_none()
}

/// The last one asks for the receipt.
fn divide(ack: &Ack) -> VecDeque<Ack> {
    let Ack { consumer_id, kind, ref ids, request_id, .. } = *ack;
    let single = |(index, id): (usize, &proto::MessageId)| {
        let request_id = request_id.filter(|_| index + 1 == ids.len());
        Ack { consumer_id, kind, ids: vec![id.clone()], request_id, ..<_>::default() }
    };
    ids.iter().enumerate().map(single).collect()
}

fn role(op: Option<&Op>) -> Role {
    match op {
        Some(Op::Ack(ack)) if !ack.ids.is_empty() => Role::Data(FrameKind::Acks),
        Some(Op::SendReceipt(_)) => Role::Data(FrameKind::Confirms),
        Some(Op::Deliver(_)) => Role::Data(FrameKind::Deliveries),
        Some(Op::Send(_)) => Role::Data(FrameKind::Publishes),
        Some(Op::Ping(()) | Op::Pong(()) | Op::Flow(_) | Op::AckResponse(_)) => Role::Aside,
        _ => Role::Control,
    }
}
