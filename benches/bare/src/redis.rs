//! RESP2, for Redis. Each line or string counts as a frame, so no reply has to fit in the buffer.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use ackcheck_core::broker::shipped::{PASSWORD, USER};
use anyhow::{Result, ensure};

use super::{Bare, Socket, body, headers};
use crate::Job;

pub struct Redis<'a> {
    job: &'a Job,
    /// The entries that replies have announced, and those of them that have been acked.
    announced: AtomicU32,
    acked: AtomicU32,
    /// Whether the last frame was the stream's name, which the number of its entries follows.
    is_named: AtomicBool,
}

fn command(arguments: &[&[u8]], out: &mut Vec<u8>) {
    out.extend(format!("*{}\r\n", arguments.len()).bytes());
    for argument in arguments {
        out.extend(format!("${}\r\n", argument.len()).bytes());
        out.extend_from_slice(argument);
        out.extend(b"\r\n");
    }
}

/// The length of a frame's first line, and the number on it.
fn head(bytes: &[u8]) -> Option<(usize, Option<usize>)> {
    let end = bytes.iter().position(|&byte| byte == b'\n')?;
    Some((end + 1, str::from_utf8(&bytes[1..end - 1]).ok().and_then(|it| it.parse().ok())))
}

fn checked(frame: &[u8]) -> Result<&[u8]> {
    ensure!(frame[0] != b'-', "{}", String::from_utf8_lossy(frame));
    Ok(frame)
}

impl<'a> Redis<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self { job, announced: 0.into(), acked: 0.into(), is_named: false.into() }
    }

    fn log_in(socket: &mut Socket) -> Result<()> {
        let login = format!("AUTH {USER} {PASSWORD}\r\n");
        socket.ask(login.as_bytes(), |frame| checked(frame).map(|_| true))
    }

    fn read(&self) -> String {
        let Job { window, queue, .. } = self.job;
        format!("XREADGROUP GROUP ackcheck bare COUNT {window} BLOCK 0 STREAMS {queue} >\r\n")
    }
}

impl Bare for Redis<'_> {
    fn length(bytes: &[u8]) -> Option<usize> {
        let (line, number) = head(bytes)?;
        let length = line + number.filter(|_| bytes[0] == b'$').map_or(0, |size| size + 2);
        (length <= bytes.len()).then_some(length)
    }

    fn open_producer(&self, socket: &mut Socket) -> Result<Vec<u8>> {
        Self::log_in(socket)?;
        let (headers, body, mut out) = (headers(self.job), body(self.job), Vec::new());
        let mut arguments = vec![b"XADD", self.job.queue.as_bytes(), b"*", b"body", &body];
        arguments.extend(headers.iter().flat_map(|(name, it)| [name.as_bytes(), it.as_bytes()]));
        command(&arguments, &mut out);
        Ok(out)
    }

    fn confirmed(frame: &[u8], before: u64, _: &mut Vec<u8>) -> Result<u64> {
        checked(frame).map(|_| before + 1)
    }

    fn open_consumer(&self, socket: &mut Socket) -> Result<()> {
        Self::log_in(socket)?;
        socket.write(self.read().as_bytes())
    }

    fn acknowledge(&self, frame: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        let (line, number) = head(checked(frame)?).unwrap_or_default();
        let (text, queue) = (frame[line..].trim_ascii_end(), self.job.queue.as_bytes());
        if self.is_named.swap(text == queue, Relaxed) {
            self.announced.fetch_add(number.unwrap_or(0) as u32, Relaxed);
        }
        if !text.first().is_some_and(u8::is_ascii_digit) || !text.contains(&b'-') {
            return Ok(false);
        }
        command(&[b"XACK", queue, b"ackcheck", text], out);
        let acked = self.acked.fetch_add(1, Relaxed) + 1;
        if acked == self.announced.load(Relaxed) && acked < self.job.messages {
            out.extend(self.read().bytes());
        }
        Ok(true)
    }

    fn close(socket: &mut Socket) -> Result<()> {
        socket.ask(b"QUIT\r\n", |frame| Ok(checked(frame)? == b"+OK\r\n"))
    }
}
