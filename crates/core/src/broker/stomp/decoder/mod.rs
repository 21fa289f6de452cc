//! STOMP for the tap. Frames are passed on byte for byte, whichever client wrote them.

mod consumers;
mod framing;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use rustc_hash::FxHashMap;

use self::{
    consumers::Consumers,
    framing::{Progress, header, lines},
};
use super::dialect;
use crate::{
    broker::{
        Endpoint,
        decoder::{Decoder, Fact, Frame, Headers, Message, Refusal, Role, Side},
        request::Request,
    },
    model::link::FrameKind,
};

/// How the receipts that the tap asks for begin.
const OWN_RECEIPT: &str = "ackcheck-tap-";

#[derive(Default)]
pub struct StompDecoder {
    watch: bool,
    proves_acks: bool,
    /// What the broker calls itself.
    server: String,
    /// How often the client asked to hear from the broker.
    wished_heartbeat_ms: u64,
    /// How often the broker agreed to be heard, and when the client was last given anything.
    heartbeat: Option<(Duration, Instant)>,
    /// The broker's last frame was kept from the client, so the line end after it is too.
    is_withholding: bool,
    /// Headers that take the place of the client's own login.
    login: Headers,
    progress: [Progress; 2],
    /// By receipt.
    awaited: FxHashMap<Vec<u8>, Request>,
    consumers: Consumers,
    last_number: u64,
}

/// Brokers spell a queue as `name`, `/queue/name` or `/amq/queue/name`.
fn queue(message: &Message) -> String {
    let destination = message.header("destination").unwrap_or_default();
    let prefixed =
        ["/queue/", "/amq/queue/"].iter().find_map(|prefix| destination.strip_prefix(prefix));
    prefixed.unwrap_or(destination).to_owned()
}

/// How often the sender can send a heart-beat, and how often it wants one. Zero is never.
fn heartbeats_ms(message: &Message) -> (u64, u64) {
    let (can, wants) = message.header("heart-beat").and_then(|it| it.split_once(',')).unzip();
    let ms = |text: Option<&str>| text.and_then(|it| it.trim().parse().ok()).unwrap_or(0);
    (ms(can), ms(wants))
}

impl StompDecoder {
    pub fn new(watch: bool) -> Self {
        Self { watch, ..Self::default() }
    }

    fn frame(&mut self, from: Side, bytes: Bytes, head_bytes: usize) -> Frame {
        let head = &bytes[..head_bytes];
        let command = lines(head).next().unwrap_or_default();
        self.last_number += 1;
        let mut frame = Frame::new(bytes.clone(), Role::Control);
        if self.watch {
            frame.facts =
                self.facts(command, framing::message(&bytes, head_bytes)).unwrap_or_default();
        }
        match (from, command) {
            (Side::Client, b"CONNECT" | b"STOMP") if !self.login.is_empty() => {
                frame.bytes = framing::with_headers(&bytes, &self.login).unwrap_or(frame.bytes);
            }
            (Side::Client, b"SEND") => frame.role = Role::Data(FrameKind::Publishes),
            (Side::Client, b"ACK") => frame.role = Role::Data(FrameKind::Acks),
            (Side::Client, b"NACK") => frame.role = Role::Aside,
            (Side::Broker, b"MESSAGE") => frame.role = Role::Data(FrameKind::Deliveries),
            (Side::Broker, b"RECEIPT" | b"ERROR") => self.answer(&mut frame, command, head),
            _ => {}
        }
        if from == Side::Client {
            self.expect_answer(&mut frame, command, header(head, "receipt"));
        }
        frame
    }

    fn expect_answer(&mut self, frame: &mut Frame, command: &[u8], receipt: Option<&[u8]>) {
        let may_ask =
            || self.proves_acks && dialect::of(&self.server).bears_ack_receipts(&self.server);
        let request = match (command, receipt) {
            (b"SEND", Some(_)) => Some(Request::Publish(self.last_number)),
            (b"DISCONNECT", Some(_)) => Some(Request::Goodbye),
            _ if receipt.is_some() || may_ask() => Request::of(&mut frame.facts),
            _ => None,
        };
        let Some(request) = request else { return };
        let receipt = receipt.map_or_else(
            || {
                let own = format!("{OWN_RECEIPT}{}", self.last_number);
                let asking =
                    framing::with_headers(&frame.bytes, &vec![("receipt".into(), own.clone())]);
                frame.bytes = asking.unwrap_or(frame.bytes.clone());
                own.into_bytes()
            },
            <[u8]>::to_vec,
        );
        self.awaited.insert(receipt, request);
    }

    fn answer(&mut self, frame: &mut Frame, command: &[u8], head: &[u8]) {
        let Some(receipt) = header(head, "receipt-id") else { return };
        let Some(request) = self.awaited.remove(receipt) else { return };
        if matches!(request, Request::Publish(_)) {
            frame.role = Role::Data(FrameKind::Confirms);
        } else if command == b"RECEIPT" && receipt.starts_with(OWN_RECEIPT.as_bytes()) {
            (frame.bytes, frame.role, self.is_withholding) = (self.stand_in(), Role::Aside, true);
        }
        if self.watch {
            let words = String::from_utf8_lossy(header(head, "message").unwrap_or_default());
            frame.facts.extend(request.answered((command == b"ERROR").then_some(&words)));
        }
    }

    /// What the client gets in place of a receipt that it did not ask for. The broker sends no
    /// heart-beat while it sends receipts, so one is owed now and then. It is not sent each time,
    /// since stomp.py discards a frame that it reads together with two line ends before it.
    fn stand_in(&self) -> Bytes {
        let is_due = self.heartbeat.is_some_and(|(every, last)| last.elapsed() >= every / 4);
        if is_due { Bytes::from_static(b"\n") } else { Bytes::new() }
    }

    fn facts(&mut self, command: &[u8], message: Message) -> Option<Vec<Fact>> {
        let (number, dialect) = (self.last_number, dialect::of(&self.server));
        Some(match command {
            b"CONNECT" | b"STOMP" => {
                self.wished_heartbeat_ms = heartbeats_ms(&message).1;
                return None;
            }
            b"CONNECTED" => {
                self.server = message.header("server").unwrap_or_default().to_owned();
                let (offered, wished) = (heartbeats_ms(&message).0, self.wished_heartbeat_ms);
                let interval = Duration::from_millis(offered.max(wished));
                let agreed = (offered > 0 && wished > 0).then_some(interval);
                self.heartbeat = agreed.map(|every| (every, Instant::now()));
                vec![Fact::Heartbeat(agreed)]
            }
            b"SEND" => {
                let terms =
                    Fact::terms(message.terms(message.header("persistent") == Some("true")));
                let published = Fact::Published {
                    publish: number,
                    queue: queue(&message),
                    confirming: message.header("receipt").is_some(),
                    transaction: self.consumers.transaction(&message, number),
                    message,
                };
                terms.into_iter().chain([published]).collect()
            }
            b"SUBSCRIBE" => vec![self.consumers.subscribe(&message, queue(&message), number)],
            b"UNSUBSCRIBE" => vec![self.consumers.unsubscribe(&message, dialect)?],
            b"MESSAGE" => self.consumers.deliver(message, number)?,
            b"ACK" | b"NACK" => {
                self.consumers.settle(&message, command == b"ACK", dialect, number)?
            }
            b"COMMIT" | b"ABORT" => {
                vec![self.consumers.end_transaction(&message, command == b"COMMIT")?]
            }
            b"ERROR" => vec![Fact::Complaint(message.header("message")?.into())],
            b"DISCONNECT" => vec![Fact::Goodbye],
            _ => return None,
        })
    }
}

impl Decoder for StompDecoder {
    fn next(&mut self, from: Side, bytes: &mut BytesMut) -> Result<Option<Frame>, String> {
        let Some(&first) = bytes.first() else { return Ok(None) };
        let follows_withheld = from == Side::Broker && std::mem::take(&mut self.is_withholding);
        let frame = if let b'\r' | b'\n' = first {
            let line_end = bytes.split_to(1).freeze();
            self.is_withholding |= follows_withheld && first == b'\r';
            Frame::new(if follows_withheld { self.stand_in() } else { line_end }, Role::Aside)
        } else {
            let Some((head, whole)) = self.progress[from as usize].measure(bytes)? else {
                return Ok(None);
            };
            self.frame(from, bytes.split_to(whole).freeze(), head)
        };
        if let (Side::Broker, false, Some((_, last))) =
            (from, frame.bytes.is_empty(), &mut self.heartbeat)
        {
            *last = Instant::now();
        }
        Ok(Some(frame))
    }

    fn log_in_as(&mut self, broker: &Endpoint) {
        let host = Some(broker.vhost.clone().unwrap_or("/".to_owned()));
        let login = [("login", &broker.user), ("passcode", &broker.password), ("host", &host)];
        self.login = login.iter().filter_map(|it| Some((it.0.into(), it.1.clone()?))).collect();
    }

    fn prove_acks(&mut self) {
        self.proves_acks = true;
    }

    fn with_headers(&self, publish: &Bytes, headers: &[Headers]) -> Option<Bytes> {
        framing::with_headers(publish, headers.first()?)
    }

    fn refuse(&mut self, publish: &Frame) -> Option<Refusal> {
        let (head_bytes, _) = Progress::default().measure(&publish.bytes).ok()??;
        let receipt = header(&publish.bytes[..head_bytes], "receipt")?;
        let error =
            [b"ERROR\nmessage:the message could not be stored\nreceipt-id:", receipt, b"\n\n\0"]
                .concat();
        let head_bytes = error.len() - 1;
        Some(Refusal { answer: self.frame(Side::Broker, error.into(), head_bytes), hangs_up: true })
    }
}
