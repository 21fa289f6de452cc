//! The one task of a link that is one connection. It reads while it writes, so neither side can wait
//! on the other.

use std::{
    convert::Infallible,
    future::pending,
    io,
    ops::ControlFlow::{self, Break, Continue},
    time::Duration,
};

use bytes::BytesMut;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf},
    sync::mpsc::{self, UnboundedReceiver, UnboundedSender},
    time::{Instant, Interval, MissedTickBehavior},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Command, Link, LinkEvent, ServerInfo, Token, transport::Stream};

const READ_BYTES: usize = 64 << 10;
/// A delivery keeps its whole buffer alive, so one is nearly filled before the next is made.
const SPARE_BYTES: usize = 8 << 10;
/// Commands stay in their channel while this much waits to be written.
const BATCH_BYTES: usize = 256 << 10;
/// Silence is counted in ticks of half a heart-beat and not by the clock, so a pause of this
/// process costs one tick, and what arrived meanwhile is read before the next.
pub const SILENT_TICKS: u32 = 5;
pub const SILENCE: &str = "the broker sent nothing, not even a heart-beat, for two intervals";

/// Breaks with how the link ended.
pub type Flow<T = ()> = ControlFlow<Result<(), String>, T>;

/// Ends the link on an error.
pub fn or_end<T>(outcome: Result<T, String>) -> Flow<T> {
    outcome.map_or_else(|why| Break(Err(why)), Continue)
}

/// A protocol's state for one connection: commands to frames and frames to events, with no I/O.
pub trait Session: Send + 'static {
    /// Bytes that wait to be written.
    fn output(&mut self) -> &mut BytesMut;

    /// False while the next command has to wait for an answer.
    fn takes_commands(&self) -> bool;

    /// [`Command::Stall`] is the pump's to carry out.
    fn execute(&mut self, command: Command) -> Flow;

    /// Takes every whole frame off `input`.
    fn receive(&mut self, input: &mut BytesMut) -> Flow;

    fn heartbeat(&mut self);

    /// Called after each burst of frames or commands, and at [`Session::next_due`].
    fn advance(&mut self) {}

    fn next_due(&self) -> Option<Instant> {
        None
    }

    /// Whether the broker may hang up instead of answering.
    fn said_goodbye(&self) -> bool {
        false
    }
}

/// Where a session's events go.
#[derive(Clone)]
pub struct Events(UnboundedSender<LinkEvent>);

impl Events {
    pub fn emit(&self, event: LinkEvent) {
        let _ = self.0.send(event);
    }

    pub fn refuse(&self, token: Option<Token>, why: String) {
        if let Some(token) = token {
            self.emit(LinkEvent::Refused(token, why));
        }
    }
}

/// A connection that has logged in.
pub struct Greeted {
    pub stream: Stream,
    /// What arrived behind the greeting.
    pub input: BytesMut,
    pub server: ServerInfo,
    pub send_every: Option<Duration>,
    pub hear_every: Option<Duration>,
}

impl Greeted {
    pub fn into_link<S: Session>(self, session: impl FnOnce(Events) -> S) -> Link {
        let (reader, writer) = tokio::io::split(self.stream);
        spawn(self.server, |commands, events| {
            let mut pump = Pump {
                reader,
                writer,
                input: self.input,
                session: session(events),
                commands,
                beat: self.send_every.map(twice_in),
                listen: self.hear_every.map(twice_in),
                silent_ticks: 0,
                unflushed: false,
                stall: None,
            };
            async move {
                let Break(outcome) = pump.run().await;
                outcome
            }
        })
    }
}

/// Makes a link of a task that takes its commands, gives its events, and ends as it does.
pub fn spawn<F: Future<Output = Result<(), String>> + Send + 'static>(
    server: ServerInfo,
    task: impl FnOnce(UnboundedReceiver<Command>, Events) -> F,
) -> Link {
    let (commands, command_queue) = mpsc::unbounded_channel();
    let (event_queue, events) = mpsc::unbounded_channel();
    let last_word = Events(event_queue);
    let running = task(command_queue, last_word.clone());
    let task = tokio::spawn(async move { last_word.emit(LinkEvent::Closed(running.await)) });
    Link { server, commands, events, task: AbortOnDropHandle::new(task) }
}

/// Writes a request of a handshake.
pub async fn send(stream: &mut Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

/// Reads what has arrived. Zero is the end of the stream.
pub async fn fill(
    stream: &mut (impl AsyncReadExt + Unpin),
    input: &mut BytesMut,
) -> io::Result<usize> {
    if input.capacity() - input.len() < SPARE_BYTES {
        input.reserve(READ_BYTES);
    }
    stream.read_buf(input).await
}

struct Pump<S> {
    reader: ReadHalf<Stream>,
    writer: WriteHalf<Stream>,
    input: BytesMut,
    session: S,
    commands: UnboundedReceiver<Command>,
    beat: Option<Interval>,
    listen: Option<Interval>,
    silent_ticks: u32,
    unflushed: bool,
    /// Begins once everything before it is on the wire.
    stall: Option<(Instant, CancellationToken)>,
}

impl<S: Session> Pump<S> {
    async fn run(&mut self) -> Flow<Infallible> {
        loop {
            let writing = self.unflushed || !self.session.output().is_empty();
            if let Some((end, lifted)) = self.stall.take_if(|_| !writing) {
                lifted.run_until_cancelled(tokio::time::sleep_until(end)).await;
            }
            let (accepting, due) = (self.accepts_commands(), self.session.next_due());
            tokio::select! {
                read = fill(&mut self.reader, &mut self.input) => self.after_read(read)?,
                unflushed = write(&mut self.writer, self.session.output()), if writing => {
                    self.unflushed = unflushed;
                }
                command = self.commands.recv(), if accepting => self.take_commands(command)?,
                () = tick(&mut self.beat) => self.session.heartbeat(),
                () = tick(&mut self.listen) => self.count_silence()?,
                () = until(due) => {}
            }
            self.session.advance();
        }
    }

    fn accepts_commands(&mut self) -> bool {
        self.session.takes_commands()
            && self.stall.is_none()
            && self.session.output().len() < BATCH_BYTES
    }

    fn take_commands(&mut self, first: Option<Command>) -> Flow {
        let Some(first) = first else { return Break(Err("the link was dropped".into())) };
        self.take(first)?;
        while self.accepts_commands()
            && let Ok(command) = self.commands.try_recv()
        {
            self.take(command)?;
        }
        Continue(())
    }

    fn take(&mut self, command: Command) -> Flow {
        match command {
            Command::Stall(end, lifted) => self.stall = Some((end, lifted)),
            command => self.session.execute(command)?,
        }
        Continue(())
    }

    fn after_read(&mut self, read: io::Result<usize>) -> Flow {
        match read {
            Ok(0) if self.session.said_goodbye() => return Break(Ok(())),
            Ok(0) => return Break(Err("the broker closed the connection".into())),
            Ok(_) => self.silent_ticks = 0,
            Err(why) => return Break(Err(why.to_string())),
        }
        self.session.receive(&mut self.input)
    }

    fn count_silence(&mut self) -> Flow {
        self.silent_ticks += 1;
        if self.silent_ticks < SILENT_TICKS {
            return Continue(());
        }
        Break(Err(SILENCE.into()))
    }
}

/// One write, or else a flush. Returns whether a flush is due.
///
/// An error is left for the reader to find, behind the answers that the broker had already sent.
pub async fn write(writer: &mut WriteHalf<Stream>, output: &mut BytesMut) -> bool {
    if output.is_empty() {
        let _ = writer.flush().await;
        return false;
    }
    let wrote = matches!(writer.write_buf(output).await, Ok(1..));
    if !wrote {
        output.clear();
    }
    wrote
}

pub fn twice_in(period: Duration) -> Interval {
    let mut ticks = tokio::time::interval_at(Instant::now() + period / 2, period / 2);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

async fn tick(ticks: &mut Option<Interval>) {
    let Some(ticks) = ticks else { return pending().await };
    ticks.tick().await;
}

async fn until(due: Option<Instant>) {
    let Some(due) = due else { return pending().await };
    tokio::time::sleep_until(due).await;
}
