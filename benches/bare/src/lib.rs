//! The ceiling: a client that records nothing, sends one pre-encoded frame over and over, and
//! writes once for each read. It is a crate so that it is optimised.

mod amqp;
mod kafka;
mod nats;
mod pulsar;
mod redis;
mod stomp;

use std::{
    io::{Read, Write},
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use ackcheck_core::{
    broker::{Endpoint, decoder::Headers},
    model::envelope::Stamp,
};
use anyhow::{Context, Result, anyhow, ensure};

const READ_BYTES: usize = 256 << 10;
const PATIENCE: Duration = Duration::from_secs(60);

/// By protocol. They use no driver, since they are what a driver is measured against.
const CLIENTS: [(&str, Race); 6] = [
    ("stomp", |endpoint, job| race(&stomp::Stomp(job), endpoint, job)),
    ("amqp", |endpoint, job| race(&amqp::Amqp(job), endpoint, job)),
    ("pulsar", |endpoint, job| race(&pulsar::Pulsar(job), endpoint, job)),
    ("redis", |endpoint, job| race(&redis::Redis::new(job), endpoint, job)),
    ("nats", |endpoint, job| race(&nats::Nats::new(job), endpoint, job)),
    ("kafka", kafka::race),
];

type Race = fn(&Endpoint, &Job) -> Result<Duration>;

/// One measurement's load: each message is published once and consumed once.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Job {
    pub broker: String,
    pub url: String,
    pub admin_url: Option<String>,
    pub queue: String,
    pub messages: u32,
    pub payload: u32,
    pub window: u16,
    /// Whether the bare client makes the broker do what a run does: carry two headers, and answer
    /// each ack where the protocol can.
    pub laden: bool,
}

/// The least of a protocol that publishes with confirms and acknowledges singly.
trait Bare: Sync {
    /// The size of the frame that `bytes` begins with, once all of it is there.
    fn length(bytes: &[u8]) -> Option<usize>;

    /// Gives the bytes of one publish.
    fn open_producer(&self, socket: &mut Socket) -> Result<Vec<u8>>;

    /// How many publishes are confirmed after this frame.
    fn confirmed(frame: &[u8], before: u64, out: &mut Vec<u8>) -> Result<u64>;

    fn open_consumer(&self, socket: &mut Socket) -> Result<()>;

    /// If the frame is a delivery, appends its ack and says so.
    fn acknowledge(&self, frame: &[u8], out: &mut Vec<u8>) -> Result<bool>;

    /// Appends whatever else lets the broker send this many more.
    fn credit(&self, _deliveries: u32, _out: &mut Vec<u8>) {}

    /// Returns once the broker has read every ack.
    fn close(socket: &mut Socket) -> Result<()>;
}

struct Socket {
    stream: TcpStream,
    input: Vec<u8>,
    start: usize,
    end: usize,
    length: fn(&[u8]) -> Option<usize>,
}

impl Socket {
    fn open(
        endpoint: &Endpoint,
        frame_bytes: usize,
        length: fn(&[u8]) -> Option<usize>,
    ) -> Result<Self> {
        let stream = TcpStream::connect((&*endpoint.host, endpoint.port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let input = vec![0; READ_BYTES + frame_bytes];
        Ok(Self { stream, input, start: 0, end: 0, length })
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.stream.write_all(bytes)?)
    }

    fn read(&mut self) -> Result<()> {
        self.input.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        let read =
            self.stream.read(&mut self.input[self.end..]).context("no word from the broker")?;
        ensure!(read > 0, "the broker closed the connection");
        self.end += read;
        Ok(())
    }

    fn next_frame(&mut self) -> Option<&[u8]> {
        let length = (self.length)(&self.input[self.start..self.end])?;
        self.start += length;
        Some(&self.input[self.start - length..self.start])
    }

    /// Sends a request, and skips frames up to the one that answers it.
    fn ask(&mut self, request: &[u8], answers: impl Fn(&[u8]) -> Result<bool>) -> Result<()> {
        self.write(request)?;
        loop {
            match self.next_frame() {
                Some(frame) if answers(frame)? => return Ok(()),
                Some(_) => {}
                None => self.read()?,
            }
        }
    }
}

/// Prints the seconds from the first publish to the last ack.
pub fn run(job: &Job) -> Result<()> {
    let endpoint = Endpoint::parse(&job.url).map_err(anyhow::Error::msg)?;
    let protocol = endpoint.protocol.name();
    let (_, race) = CLIENTS
        .iter()
        .find(|(name, _)| *name == protocol)
        .with_context(|| format!("benches/bare has no bare client for {protocol}"))?;
    let took = race(&endpoint, job)?;
    println!("{}", took.as_secs_f64());
    Ok(())
}

fn race<B: Bare>(bare: &B, endpoint: &Endpoint, job: &Job) -> Result<Duration> {
    let open = || Socket::open(endpoint, job.payload as usize, B::length);
    let mut producer = open()?;
    let publish = bare.open_producer(&mut producer)?;
    let mut consumer = open()?;
    bare.open_consumer(&mut consumer)?;
    let took = side_by_side(
        // Left idle while the consumer catches up, it would miss the broker's pings.
        || produce::<B>(&mut producer, &publish, job).and_then(|()| B::close(&mut producer)),
        || consume(bare, &mut consumer, job),
    )?;
    B::close(&mut consumer)?;
    Ok(took)
}

/// Gives the time until the consumer has finished.
fn side_by_side(
    produce: impl FnOnce() -> Result<()>,
    consume: impl FnOnce() -> Result<()> + Send,
) -> Result<Duration> {
    let began = Instant::now();
    thread::scope(|scope| {
        let consuming = scope.spawn(|| consume().map(|()| began.elapsed()));
        produce()?;
        consuming.join().map_err(|_| anyhow!("the consumer panicked"))?
    })
}

fn produce<B: Bare>(socket: &mut Socket, publish: &[u8], job: &Job) -> Result<()> {
    let (messages, window) = (u64::from(job.messages), u64::from(job.window));
    let burst = publish.repeat(window as usize);
    let (mut sent, mut confirmed, mut out) = (0, 0, Vec::new());
    while confirmed < messages {
        let room = (confirmed + window).min(messages) - sent;
        socket.write(&burst[..room as usize * publish.len()])?;
        sent += room;
        socket.read()?;
        while let Some(frame) = socket.next_frame() {
            confirmed = B::confirmed(frame, confirmed, &mut out)?;
        }
        socket.write(&out)?;
        out.clear();
    }
    Ok(())
}

fn consume<B: Bare>(bare: &B, socket: &mut Socket, job: &Job) -> Result<()> {
    let (mut acked, mut out) = (0, Vec::new());
    while acked < job.messages {
        socket.read()?;
        let mut deliveries = 0;
        while let Some(frame) = socket.next_frame() {
            deliveries += u32::from(bare.acknowledge(frame, &mut out)?);
        }
        if deliveries > 0 {
            bare.credit(deliveries, &mut out);
        }
        socket.write(&out)?;
        out.clear();
        acked += deliveries;
    }
    Ok(())
}

fn body(job: &Job) -> Vec<u8> {
    vec![b'x'; job.payload as usize]
}

fn headers(job: &Job) -> Headers {
    let stamp = Stamp { message: job.messages / 2, copy: 0 };
    if job.laden { stamp.headers("0123456789", &body(job)) } else { Headers::new() }
}
