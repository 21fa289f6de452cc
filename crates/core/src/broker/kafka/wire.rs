//! One connection to one node. Requests go out in order, and none waits for an answer to another.

use std::{
    convert::Infallible,
    sync::{
        Mutex,
        atomic::{AtomicI32, Ordering},
    },
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use kafka_protocol::{messages::ApiKey, protocol::StrBytes};
use rustc_hash::FxHashMap;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{
    codec::{self, Answer, Api},
    login::hello,
};
use crate::{
    broker::{
        BrokerError::Unreachable,
        pump::{self, SILENT_TICKS},
        transport::Stream,
    },
    sync::lock,
};

/// Why the first of a client's connections broke.
pub type Breakage = watch::Sender<Option<String>>;

/// Dropping it drops the socket.
pub struct Wire {
    calls: mpsc::UnboundedSender<Call>,
    client: StrBytes,
    serial: AtomicI32,
    breakage: Breakage,
    _task: AbortOnDropHandle<()>,
}

struct Call {
    id: i32,
    request: Bytes,
    reply: oneshot::Sender<Bytes>,
    /// The broker answers only once a whole group has, and reads nothing more until then.
    blocks: bool,
}

impl Wire {
    pub fn new(stream: Stream, client: StrBytes, heartbeat: Duration, breakage: Breakage) -> Self {
        let (calls, mut queue) = mpsc::unbounded_channel();
        let ping = codec::request(0, &client, &hello()).unwrap_or_default();
        let report = breakage.clone();
        let task = tokio::spawn(async move {
            // Dropped only after the reason is known, since that is what wakes the callers.
            let awaited = Mutex::default();
            let Err(why) = carry(stream, &mut queue, &awaited, ping, heartbeat).await;
            report.send_modify(|first| *first = first.take().or(Some(why)));
        });
        let _task = AbortOnDropHandle::new(task);
        Self { calls, client, serial: AtomicI32::new(0), breakage, _task }
    }

    /// Sends at once, whether or not the answer is awaited.
    pub fn call<R: Api>(&self, request: &R) -> impl Future<Output = Answer<R::Response>> + use<R> {
        // Never that of a heart-beat.
        let id = self.serial.fetch_add(1, Ordering::Relaxed) & i32::MAX >> 1 | 1 << 30;
        let (reply, answer) = oneshot::channel();
        let blocks = [ApiKey::JoinGroup as i16, ApiKey::SyncGroup as i16].contains(&R::KEY);
        let sent = codec::request(id, &self.client, request)
            .map(|request| drop(self.calls.send(Call { id, request, reply, blocks })));
        let breakage = self.breakage.subscribe();
        async move {
            sent?;
            let why = || breakage.borrow().clone().unwrap_or("the connection ended".to_owned());
            let frame = answer.await.map_err(|_| Unreachable(why()))?;
            Ok(codec::response(&frame, R::VERSION).map_err(Unreachable)?.1)
        }
    }
}

async fn carry(
    stream: Stream,
    queue: &mut mpsc::UnboundedReceiver<Call>,
    awaited: &Mutex<FxHashMap<i32, Call>>,
    ping: Bytes,
    heartbeat: Duration,
) -> Result<Infallible, String> {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let (mut input, mut output) = (BytesMut::new(), BytesMut::new());
    let (mut ticks, mut silent_ticks, mut unflushed) = (pump::twice_in(heartbeat), 0, false);
    loop {
        let is_writing = unflushed || !output.is_empty();
        tokio::select! {
            read = pump::fill(&mut reader, &mut input) => {
                if read.map_err(|why| why.to_string())? == 0 {
                    return Err("the broker closed the connection".into());
                }
                silent_ticks = 0;
                while let Some(frame) = codec::cut(&mut input)? {
                    let id = codec::correlation_id(&frame);
                    if let Some(call) = id.and_then(|id| lock(awaited).remove(&id)) {
                        let _ = call.reply.send(frame);
                    }
                }
            }
            wrote = pump::write(&mut writer, &mut output), if is_writing => unflushed = wrote,
            call = queue.recv() => {
                let mut call = call.ok_or("the connection was dropped")?;
                output.extend_from_slice(&std::mem::take(&mut call.request));
                lock(awaited).insert(call.id, call);
            }
            _ = ticks.tick() => if !lock(awaited).values().any(|call| call.blocks) {
                silent_ticks += 1;
                if silent_ticks >= SILENT_TICKS {
                    return Err(pump::SILENCE.into());
                }
                output.extend_from_slice(&ping);
            }
        }
    }
}
