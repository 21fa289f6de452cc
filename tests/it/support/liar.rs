//! A proxy that misbehaves on purpose and covers its tracks, as a faulty broker would.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use ackcheck::broker::{
    Endpoint, Protocol, Settlement,
    decoder::{Decoder, Fact, Frame, Message, Side},
};
use bytes::BytesMut;
use prost::Message as _;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, tcp::OwnedReadHalf},
    sync::{mpsc, oneshot},
};

/// How many messages to wrong in each way. No message is wronged twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lies {
    /// Confirmed, and never passed to the broker.
    pub lost_publishes: usize,
    /// Receipted where a receipt was asked for, and never passed to the broker.
    pub lost_acks: usize,
    pub duplicated_publishes: usize,
    pub altered_bodies: usize,
}

/// Runs on a thread of its own, so that a test may block while the binary runs.
pub struct Liar {
    /// The broker's endpoint with the proxy's address.
    pub endpoint: Endpoint,
    script: Arc<Mutex<Script>>,
    _stop: oneshot::Sender<()>,
}

struct Script {
    route: String,
    untold: Lies,
    wronged: HashSet<String>,
}

impl Liar {
    /// Lies about workload messages on queues whose names hold `route`.
    pub fn start(broker: &Endpoint, route: &str, lies: Lies) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        let endpoint =
            Endpoint { host: address.ip().to_string(), port: address.port(), ..broker.clone() };
        let script = Script { route: route.into(), untold: lies, wronged: HashSet::new() };
        let script = Arc::new(Mutex::new(script));
        let (stop, stopped) = oneshot::channel();
        let serving = accept(listener, broker.clone(), script.clone());
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                tokio::select! { _ = stopped => {}, () = serving => {} }
            });
        });
        Self { endpoint, script, _stop: stop }
    }

    /// The lies that found no message.
    pub fn untold(&self) -> Lies {
        self.script.lock().unwrap().untold
    }
}

impl Script {
    fn victim(&self, queue: &str, message: &Message) -> Option<String> {
        let stamp = message.header("ackcheck").filter(|_| queue.contains(&self.route))?;
        Some(stamp.split('.').next()?.to_owned())
    }

    fn tell(&mut self, victim: &str, lie: fn(&mut Lies) -> &mut usize) -> bool {
        let told = *lie(&mut self.untold) > 0 && self.wronged.insert(victim.to_owned());
        *lie(&mut self.untold) -= usize::from(told);
        told
    }
}

async fn accept(listener: std::net::TcpListener, broker: Endpoint, script: Arc<Mutex<Script>>) {
    let listener = TcpListener::from_std(listener).unwrap();
    while let Ok((client, _)) = listener.accept().await {
        let Ok(upstream) = TcpStream::connect((&*broker.host, broker.port)).await else { continue };
        let mut decoder = (broker.protocol.decoder)(true);
        decoder.itemise();
        let connection = Connection {
            protocol: broker.protocol,
            decoder,
            script: script.clone(),
            queues: HashMap::new(),
            victims: HashMap::new(),
            doubled: HashSet::new(),
        };
        tokio::spawn(connection.run(client, upstream));
    }
}

struct Connection {
    protocol: &'static Protocol,
    decoder: Box<dyn Decoder>,
    script: Arc<Mutex<Script>>,
    /// By subscription.
    queues: HashMap<u64, String>,
    /// By delivery.
    victims: HashMap<u64, String>,
    /// Publishes that the broker will confirm twice.
    doubled: HashSet<u64>,
}

/// Bytes to send on, indexed by the side that they seem to come from.
type Output = [Vec<u8>; 2];

impl Connection {
    async fn run(mut self, client: TcpStream, broker: TcpStream) {
        let ((mut from_client, to_client), (mut from_broker, to_broker)) =
            (split(client), split(broker));
        let (mut said, mut answered) = (BytesMut::new(), BytesMut::new());
        loop {
            let (from, read, buffer) = tokio::select! {
                read = from_client.read_buf(&mut said) => (Side::Client, read, &mut said),
                read = from_broker.read_buf(&mut answered) => (Side::Broker, read, &mut answered),
            };
            if read.unwrap_or(0) == 0 {
                return;
            }
            let mut output = Output::default();
            while let Some(frame) = self.decoder.next(from, buffer).unwrap() {
                self.handle(from, frame, &mut output);
            }
            buffer.reserve(64 << 10);
            let [onward, back] = output;
            let _ = (to_broker.send(onward), to_client.send(back));
        }
    }

    fn handle(&mut self, from: Side, mut frame: Frame, output: &mut Output) {
        let mut script = self.script.lock().unwrap();
        let mut copies = 1;
        for fact in &frame.facts {
            match fact {
                Fact::Subscribed { subscription, queue, .. } => {
                    self.queues.insert(*subscription, queue.clone());
                }
                Fact::Delivered { subscription, delivery, message, .. } => {
                    let victim = script.victim(&self.queues[subscription], message);
                    self.victims.extend(victim.map(|victim| (*delivery, victim)));
                }
                _ => {}
            }
        }
        match frame.facts.as_slice() {
            [Fact::Settled { delivery, how: Settlement::Ack, .. }] => {
                let victim = self.victims.remove(delivery);
                if victim.is_some_and(|victim| script.tell(&victim, |lies| &mut lies.lost_acks)) {
                    copies = 0;
                }
            }
            [Fact::Confirmed { publish, .. }] if self.doubled.remove(publish) => return,
            [Fact::Published { publish, queue, message, .. }] => {
                let victim = script.victim(queue, message);
                let mut tell = |lie| victim.as_ref().is_some_and(|victim| script.tell(victim, lie));
                if tell(|lies| &mut lies.lost_publishes) {
                    copies = 0;
                } else if tell(|lies| &mut lies.duplicated_publishes) {
                    copies = 2;
                    // Elsewhere a second receipt has no publish to answer, and means nothing.
                    self.doubled.extend((self.protocol.name() == "amqp").then_some(*publish));
                } else if tell(|lies| &mut lies.altered_bodies) {
                    // At most two bytes follow the body.
                    let (mut bytes, place) = (frame.bytes.to_vec(), frame.bytes.len() - 3);
                    bytes[place] = b'#';
                    frame.bytes = bytes.into();
                }
            }
            _ => {}
        }
        // Its replies pair by order, so the broker itself is made to say the right thing in turn.
        if self.protocol.name() == "redis" {
            output[from as usize].extend(match (copies, frame.facts.first()) {
                (0, Some(Fact::Published { .. })) => &b"ECHO 1-1\r\n"[..],
                (0, _) => b"EXISTS ackcheck:policy\r\n",
                (2, _) => b"CLIENT REPLY SKIP\r\n",
                _ => b"",
            });
        } else if copies == 0 {
            output[Side::Broker as usize].extend(forged_answer(self.protocol, &frame));
        }
        for _ in 0..copies {
            self.decoder.passed(from, &frame);
            output[from as usize].extend_from_slice(&frame.bytes);
        }
    }
}

/// Writes go through a task, so that neither direction can hold up the other.
fn split(socket: TcpStream) -> (OwnedReadHalf, mpsc::UnboundedSender<Vec<u8>>) {
    socket.set_nodelay(true).unwrap();
    let (reader, mut writer) = socket.into_split();
    let (sender, mut chunks) = mpsc::unbounded_channel::<Vec<u8>>();
    tokio::spawn(async move {
        while let Some(chunk) = chunks.recv().await {
            let _ = writer.write_all(&chunk).await;
        }
    });
    (reader, sender)
}

fn forged_answer(protocol: &'static Protocol, frame: &Frame) -> Vec<u8> {
    let answer = match protocol.name() {
        "amqp" => frame.number.map(|number| {
            let (channel, basic_ack) = (&frame.bytes[1..3], [0, 0, 0, 13, 0, 60, 0, 80]);
            [&[1], channel, &basic_ack, &number.to_be_bytes(), &[0, 0xce]].concat()
        }),
        "stomp" => {
            let text = String::from_utf8_lossy(&frame.bytes);
            let receipt = text.lines().find_map(|line| line.strip_prefix("receipt:"));
            receipt.map(|id| format!("RECEIPT\nreceipt-id:{id}\n\n\0").into_bytes())
        }
        "pulsar" => Some(pulsar_answer(&frame.bytes)),
        "nats" => nats_answer(&frame.bytes),
        other => panic!("the liar cannot forge an answer in {other}"),
    };
    answer.unwrap_or_default()
}

/// Our client hears its answers on the subscription 0. Any body will do for an ack's.
fn nats_answer(frame: &[u8]) -> Option<Vec<u8>> {
    let text = String::from_utf8_lossy(frame);
    let reply = text.lines().next()?.split(' ').find(|word| word.starts_with("_INBOX."))?;
    let stored = r#"{"stream":"forged","seq":1}"#;
    Some(format!("MSG {reply} 0 {}\r\n{stored}\r\n", stored.len()).into_bytes())
}

/// As much of Pulsar's envelope as it takes to answer a send or an ack.
#[derive(prost::Message)]
struct PulsarCommand {
    #[prost(int32, required, tag = 1)]
    kind: i32,
    #[prost(message, optional, tag = 6)]
    send: Option<PulsarIds>,
    #[prost(message, optional, tag = 7)]
    receipt: Option<PulsarIds>,
    #[prost(message, optional, tag = 10)]
    ack: Option<PulsarIds>,
    #[prost(message, optional, tag = 38)]
    ack_response: Option<PulsarIds>,
}

#[derive(prost::Message)]
struct PulsarIds {
    #[prost(uint64, required, tag = 1)]
    client: u64,
    #[prost(uint64, optional, tag = 2)]
    sequence: Option<u64>,
    #[prost(uint64, optional, tag = 6)]
    answered_request: Option<u64>,
    #[prost(uint64, optional, tag = 8)]
    request: Option<u64>,
}

fn pulsar_answer(frame: &[u8]) -> Vec<u8> {
    let size = u32::from_be_bytes(frame[4..8].try_into().unwrap()) as usize;
    let asked = PulsarCommand::decode(&frame[8..8 + size]).unwrap();
    let ack_response = asked.ack.map(|ack| PulsarIds {
        client: ack.client,
        answered_request: ack.request,
        ..PulsarIds::default()
    });
    let kind = if ack_response.is_some() { 38 } else { 7 };
    let answer = PulsarCommand { kind, receipt: asked.send, ack_response, ..Default::default() };
    let answer = answer.encode_to_vec();
    let size = answer.len() as u32;
    [&(size + 4).to_be_bytes()[..], &size.to_be_bytes(), &answer].concat()
}
