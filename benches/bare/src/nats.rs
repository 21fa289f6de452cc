//! NATS JetStream, with a pull consumer that has its stream's name.

use std::sync::OnceLock;

use ackcheck_core::broker::shipped::{PASSWORD, USER};
use anyhow::{Context, Result, ensure};

use super::{Bare, Socket, body, headers};
use crate::Job;

pub struct Nats<'a> {
    job: &'a Job,
    /// A pull, up to its size.
    pull: OnceLock<String>,
}

impl<'a> Nats<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self { job, pull: OnceLock::new() }
    }

    fn log_in(socket: &mut Socket) -> Result<()> {
        let login =
            format!(r#""user":"{USER}","pass":"{PASSWORD}","headers":true,"verbose":false"#);
        socket.write(
            format!("CONNECT {{{login}}}\r\nSUB bare.{} 1\r\n", socket.port()?).as_bytes(),
        )?;
        Self::close(socket)
    }

    fn stream(&self) -> String {
        self.job.queue.replace('.', "_")
    }
}

impl Socket {
    /// Tells the inboxes of two connections apart.
    fn port(&self) -> Result<u16> {
        Ok(self.stream.local_addr()?.port())
    }
}

fn words(frame: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    frame.split(|&byte| byte == b'\r').next().unwrap_or_default().split(|&byte| byte == b' ')
}

/// Answers the server's ping, and says whether the frame is a message.
fn is_message(frame: &[u8], out: &mut Vec<u8>) -> Result<bool> {
    ensure!(!frame.starts_with(b"-ERR"), "{}", String::from_utf8_lossy(frame));
    if frame.starts_with(b"PING") {
        out.extend_from_slice(b"PONG\r\n");
    }
    Ok(frame.starts_with(b"MSG") || frame.starts_with(b"HMSG"))
}

impl Bare for Nats<'_> {
    fn length(bytes: &[u8]) -> Option<usize> {
        let line = bytes.iter().position(|&byte| byte == b'\n')? + 1;
        if !bytes.starts_with(b"MSG") && !bytes.starts_with(b"HMSG") {
            return Some(line);
        }
        let size: usize = str::from_utf8(words(bytes).next_back()?).ok()?.parse().ok()?;
        Some(line + size + 2).filter(|&length| length <= bytes.len())
    }

    fn open_producer(&self, socket: &mut Socket) -> Result<Vec<u8>> {
        Self::log_in(socket)?;
        let own = headers(self.job).into_iter().map(|(name, value)| format!("{name}: {value}\r\n"));
        let (block, body) = (format!("NATS/1.0\r\n{}\r\n", String::from_iter(own)), body(self.job));
        let (stream, port, size) = (self.stream(), socket.port()?, block.len() + body.len());
        let head = format!("HPUB {stream} bare.{port} {} {size}\r\n{block}", block.len());
        Ok([head.as_bytes(), &body, b"\r\n"].concat())
    }

    fn confirmed(frame: &[u8], before: u64, out: &mut Vec<u8>) -> Result<u64> {
        let is_answer = is_message(frame, out)?;
        let is_refusal =
            frame.starts_with(b"HMSG") || frame.windows(7).any(|it| it == b"\"error\"");
        ensure!(!is_refusal, "{}", String::from_utf8_lossy(frame));
        Ok(before + u64::from(is_answer))
    }

    fn open_consumer(&self, socket: &mut Socket) -> Result<()> {
        Self::log_in(socket)?;
        let (stream, port, mut out) = (self.stream(), socket.port()?, Vec::new());
        self.pull
            .get_or_init(|| format!("PUB $JS.API.CONSUMER.MSG.NEXT.{stream}.{stream} bare.{port}"));
        self.credit(self.job.window.into(), &mut out);
        socket.write(&out)
    }

    fn credit(&self, deliveries: u32, out: &mut Vec<u8>) {
        let (pull, count) = (self.pull.get().map_or("", String::as_str), deliveries.to_string());
        out.extend(format!("{pull} {}\r\n{count}\r\n", count.len()).bytes());
    }

    fn acknowledge(&self, frame: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        if !is_message(frame, out)? {
            return Ok(false);
        }
        let reply = words(frame).find(|word| word.starts_with(b"$JS.ACK."));
        for part in [b"PUB ", reply.context("a pull was refused")?, b" 0\r\n\r\n"] {
            out.extend_from_slice(part);
        }
        Ok(true)
    }

    fn close(socket: &mut Socket) -> Result<()> {
        socket.ask(b"PING\r\n", |frame| {
            is_message(frame, &mut Vec::new()).map(|_| frame.starts_with(b"PONG"))
        })
    }
}
