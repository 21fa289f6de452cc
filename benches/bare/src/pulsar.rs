//! Pulsar, with a Shared subscription and no batching.

use ackcheck_core::broker::{
    pulsar::{
        frame,
        proto::{self, Envelope, Op},
    },
    shipped::{PASSWORD, USER},
};
use anyhow::{Result, bail};
use prost::Message;

use super::{Bare, Socket, body, headers};
use crate::Job;

/// Of the one producer or consumer, and of every request.
const ID: u64 = 1;
const SHARED: i32 = 1;

pub struct Pulsar<'a>(pub &'a Job);

impl Pulsar<'_> {
    /// Gives the topic's full name.
    fn log_in(&self, socket: &mut Socket) -> Result<String> {
        let connect = proto::Connect {
            client_version: "ceiling".into(),
            protocol_version: Some(proto::PROTOCOL_VERSION),
            auth_method: Some("basic".into()),
            auth_data: Some(format!("{USER}:{PASSWORD}").into()),
        };
        call(socket, Op::Connect(connect))?;
        let topic = format!("persistent://public/default/{}", self.0.queue);
        call(socket, Op::Lookup(proto::Lookup { topic: topic.clone(), request_id: ID }))?;
        Ok(topic)
    }
}

impl Bare for Pulsar<'_> {
    fn length(bytes: &[u8]) -> Option<usize> {
        frame::length(bytes).ok()?
    }

    fn open_producer(&self, socket: &mut Socket) -> Result<Vec<u8>> {
        let topic = self.log_in(socket)?;
        call(socket, Op::Producer(proto::Producer { topic, producer_id: ID, request_id: ID }))?;
        // Without deduplication the broker does not mind a sequence that stands still.
        let send = Op::Send(proto::Publish { producer_id: ID, sequence_id: 0, ..<_>::default() });
        let property = |(key, value)| proto::KeyValue { key: String::from(key), value };
        let properties = headers(self.0).into_iter().map(property).collect();
        let metadata =
            proto::Metadata { producer_name: "ceiling".into(), properties, ..Default::default() };
        let mut out = Default::default();
        frame::put_with_entry(&mut out, send, &metadata, &body(self.0));
        Ok(out.into())
    }

    fn confirmed(frame: &[u8], before: u64, out: &mut Vec<u8>) -> Result<u64> {
        Ok(before + u64::from(matches!(read(frame, out)?, Some(Op::SendReceipt(_)))))
    }

    fn open_consumer(&self, socket: &mut Socket) -> Result<()> {
        let subscribe = proto::Subscribe {
            topic: self.log_in(socket)?,
            subscription: self.0.queue.clone(),
            kind: SHARED,
            consumer_id: ID,
            request_id: ID,
            ..Default::default()
        };
        call(socket, Op::Subscribe(subscribe))?;
        let mut out = Vec::new();
        self.credit(self.0.window.into(), &mut out);
        socket.write(&out)
    }

    fn acknowledge(&self, frame: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        let Some(Op::Deliver(deliver)) = read(frame, out)? else { return Ok(false) };
        let proto::MessageId { ledger, entry, .. } = deliver.id;
        let ids = vec![proto::MessageId { ledger, entry, ..Default::default() }];
        let request_id = self.0.laden.then_some(ID);
        put(out, Op::Ack(proto::Ack { consumer_id: ID, ids, request_id, ..Default::default() }));
        Ok(true)
    }

    fn credit(&self, permits: u32, out: &mut Vec<u8>) {
        put(out, Op::Flow(proto::Flow { consumer_id: ID, permits }));
    }

    fn close(socket: &mut Socket) -> Result<()> {
        call(socket, Op::CloseConsumer(proto::Close { id: ID, request_id: ID }))
    }
}

fn call(socket: &mut Socket, request: Op) -> Result<()> {
    let mut out = Vec::new();
    put(&mut out, request);
    let answers = |op: Op| !matches!(op, Op::AckResponse(_));
    socket.ask(&out, |frame| Ok(read(frame, &mut Vec::new())?.is_some_and(answers)))
}

/// Answers a ping by itself.
fn read(frame: &[u8], out: &mut Vec<u8>) -> Result<Option<Op>> {
    let size = u32::from_be_bytes(frame[4..8].try_into()?) as usize;
    match Envelope::decode(&frame[8..][..size])?.op {
        Some(Op::Failure(proto::Failure { message, .. }))
        | Some(Op::SendError(proto::SendError { message, .. })) => bail!(message),
        Some(Op::Ping(())) => put(out, Op::Pong(())),
        op => return Ok(op),
    }
    Ok(None)
}

fn put(out: &mut Vec<u8>, op: Op) {
    let envelope = Envelope::from(op);
    let size = envelope.encoded_len() as u32;
    out.extend([size + 4, size].map(u32::to_be_bytes).as_flattened());
    envelope.encode(out).expect("the buffer grows");
}
