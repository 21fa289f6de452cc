//! Carries one connection's bytes, both ways.

use std::{collections::VecDeque, sync::Mutex};

use bytes::{Bytes, BytesMut};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::{Notify, watch},
    time::{Instant, sleep_until},
};

use super::{
    lane::{CHUNK_BYTES, Lane},
    observer::{ConnectionObserver, Passage},
    rule::{Conditions, Rules},
    tls::{self, Client},
};
use crate::{
    broker::{
        Protocol,
        decoder::{Decoder, Frame, Refusal, Role, Side},
        observed::{Recognition, recognise},
        transport::Stream,
    },
    sync::lock,
};

/// Tells a new decoder how its tap is set.
pub type Setup = Box<dyn Fn(&mut dyn Decoder) + Send>;

pub struct Pump {
    readers: Mutex<Readers>,
    rules: watch::Receiver<Rules>,
    /// By side: the tap has something to say in its name.
    prompts: [Notify; 2],
}

/// What both directions share.
struct Readers {
    decoder: Box<dyn Decoder>,
    /// Until a user's client has said enough to show which protocol it speaks.
    unrecognised: Option<(&'static Protocol, Setup)>,
    watch: Option<Box<dyn ConnectionObserver>>,
    /// What the tap asks of the broker in the client's name.
    requests: Vec<Bytes>,
    /// What it tells the client in the broker's.
    refusals: VecDeque<Refusal>,
}

impl Pump {
    pub fn new(
        decoder: Box<dyn Decoder>,
        unrecognised: Option<(&'static Protocol, Setup)>,
        watch: Option<Box<dyn ConnectionObserver>>,
        rules: watch::Receiver<Rules>,
    ) -> Self {
        let (requests, refusals) = Default::default();
        let readers = Readers { decoder, unrecognised, watch, requests, refusals };
        Self { readers: Mutex::new(readers), rules, prompts: Default::default() }
    }

    /// Has the broker end the client's subscriptions, and says whether there were any.
    pub fn cancel(&self) -> bool {
        let mut readers = lock(&self.readers);
        let requests = readers.decoder.cancel();
        readers.requests.extend_from_slice(&requests);
        self.prompts[Side::Client as usize].notify_one();
        !requests.is_empty()
    }

    /// Ends once the broker has hung up and the client has been sent all that it said.
    pub async fn run(&self, client: &mut Client, broker: Stream) -> Result<(), String> {
        let (client_reader, client_writer) = tokio::io::split(client);
        let (broker_reader, broker_writer) = tokio::io::split(broker);
        tokio::select! {
            Err(why) = self.carry(Side::Client, client_reader, broker_writer) => return Err(why),
            ended = self.carry(Side::Broker, broker_reader, client_writer) => ended?,
        }
        lock(&self.readers).watch.iter_mut().for_each(|watch| watch.hung_up());
        Ok(())
    }

    /// Fails only on bytes that cannot be decoded or passed. A broken socket is an end like any other.
    async fn carry(
        &self,
        from: Side,
        mut reader: impl AsyncRead + Unpin,
        mut writer: impl AsyncWrite + Unpin,
    ) -> Result<(), String> {
        let (mut lane, mut rules) = (Lane::new(), self.rules.clone());
        let mut unflushed = false;
        loop {
            let now = Instant::now();
            let conditions = rules.borrow_and_update().conditions(from);
            if conditions.cut {
                rules.changed().await.map_err(|_| "the tap was stopped")?;
                continue;
            }
            let wake = self.sort(from, &mut lane, &conditions, now)?;
            if lane.ended && lane.is_drained() {
                let _ = writer.shutdown().await;
                return Ok(());
            }
            let mut inbox = std::mem::take(&mut lane.inbox);
            if inbox.capacity() - inbox.len() < CHUNK_BYTES / 4 {
                inbox.reserve(CHUNK_BYTES);
            }
            let bytes = lane.writable(&conditions, now);
            tokio::select! {
                biased;
                changed = rules.changed() => changed.map_err(|_| "the tap was stopped")?,
                written = write_or_flush(&mut writer, bytes), if unflushed || !bytes.is_empty() => {
                    unflushed = written > 0;
                    lane.wrote(written, &conditions, now);
                }
                read = reader.read_buf(&mut inbox), if !lane.ended && lane.has_room() => {
                    lane.ended = read.unwrap_or(0) == 0;
                }
                () = self.prompts[from as usize].notified() => {}
                () = sleep_until(wake.unwrap_or(now)), if wake.is_some() => {}
            }
            lane.inbox = inbox;
        }
    }

    /// Decodes what has come in, and moves on what is due.
    fn sort(
        &self,
        from: Side,
        lane: &mut Lane,
        conditions: &Conditions,
        now: Instant,
    ) -> Result<Option<Instant>, String> {
        let mut readers = lock(&self.readers);
        if conditions.picks_frames {
            readers.decoder.itemise();
        }
        let rules = self.rules.borrow();
        if from == Side::Client {
            // A broker that acts by itself waits for nothing that the client has sent.
            for request in readers.requests.drain(..) {
                lane.admit(Frame::new(request, Role::Aside), &rules, now);
            }
        }
        while let Some(mut frame) = readers.next(from, lane)? {
            let watch = readers.watch.as_mut();
            let passage = watch.map_or(Passage::Pass, |watch| watch.judge(from, &frame.facts));
            if passage == Passage::Hold {
                lane.waiting = Some(frame);
                break;
            }
            if from == Side::Client {
                readers.report_sent(&mut frame)?;
            }
            if passage == Passage::Refuse {
                readers.refuse(&frame, lane)?;
                self.prompts[Side::Broker as usize].notify_one();
                continue;
            }
            if let Some(dropped) = lane.admit(frame, &rules, now) {
                readers.decoder.dropped(&dropped);
            }
            if readers.watch.is_some() {
                // The observer judges each frame knowing of those before it.
                lane.advance(|frame| readers.pass(from, frame), conditions, now)?;
            }
        }
        lane.advance(|frame| readers.pass(from, frame), conditions, now)
    }
}

impl Readers {
    fn next(&mut self, from: Side, lane: &mut Lane) -> Result<Option<Frame>, String> {
        if let Some(frame) = lane.waiting.take() {
            return Ok(Some(frame));
        }
        let is_tls = from == Side::Client && lane.inbox.starts_with(&tls::HANDSHAKE);
        let decoded = self.decode(from, &mut lane.inbox);
        let decoded = decoded.map_err(|why| if is_tls { tls::NOT_OFFERED.into() } else { why });
        Ok(decoded.map_err(|why| self.unreadable(from, &why))?.or_else(|| {
            // Last words follow all that the broker has to say on what did reach it.
            let is_due = |it: &Refusal| from == Side::Broker && (lane.ended || !it.hangs_up);
            self.refusals.front().filter(|it| is_due(it))?;
            Some(self.refusals.pop_front()?.answer)
        }))
    }

    fn decode(&mut self, from: Side, bytes: &mut BytesMut) -> Result<Option<Frame>, String> {
        if let (Side::Client, Some((protocol, setup))) = (from, &self.unrecognised) {
            match recognise(protocol, bytes)? {
                Recognition::Undecided => return Ok(None),
                Recognition::Usual => {}
                Recognition::Other(decoder) => {
                    self.decoder = decoder;
                    setup(&mut *self.decoder);
                }
            }
            self.unrecognised = None;
        }
        self.decoder.next(from, bytes)
    }

    fn unreadable(&mut self, from: Side, why: &str) -> String {
        self.watch.iter_mut().for_each(|watch| watch.unreadable(from, why));
        why.to_owned()
    }

    fn report_sent(&mut self, frame: &mut Frame) -> Result<(), String> {
        let Some(watch) = &mut self.watch else { return Ok(()) };
        let headers = watch.sent(std::mem::take(&mut frame.facts));
        if !headers.is_empty() {
            let bytes = self.decoder.with_headers(&frame.bytes, &headers);
            frame.bytes =
                bytes.ok_or_else(|| self.unreadable(Side::Client, "its headers are malformed"))?;
        }
        Ok(())
    }

    fn refuse(&mut self, publish: &Frame, lane: &mut Lane) -> Result<(), String> {
        let refusal = self.decoder.refuse(publish);
        let refusal = refusal.ok_or("only a publish that awaits a confirm can be refused")?;
        if refusal.hangs_up {
            lane.inbox.clear();
            lane.ended = true;
        }
        self.refusals.push_back(refusal);
        Ok(())
    }

    fn pass(&mut self, from: Side, frame: &Frame) -> Result<(), String> {
        self.decoder.passed(from, frame);
        match (from, &mut self.watch) {
            (Side::Broker, Some(watch)) => watch.received(&frame.facts),
            _ => Ok(()),
        }
    }
}

/// Returns how many bytes are done with. Those for a peer that has gone are thrown away, so that
/// its last words, coming the other way, are still carried.
async fn write_or_flush(writer: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> usize {
    if bytes.is_empty() {
        let _ = writer.flush().await;
        return 0;
    }
    writer.write(bytes).await.ok().filter(|written| *written > 0).unwrap_or(bytes.len())
}
