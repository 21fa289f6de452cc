//! AMQP 0-9-1, on channel 1.

use ackcheck_core::broker::shipped::{PASSWORD, USER};
use anyhow::{Result, bail};

use super::{Bare, Socket, body, headers};
use crate::Job;

/// A class and one of its methods. The reply to a request is the next method.
type Method = [u16; 2];

const START: Method = [10, 10];
const START_OK: Method = [10, 11];
const TUNE: Method = [10, 30];
const TUNE_OK: Method = [10, 31];
const OPEN: Method = [10, 40];
const CLOSE: Method = [10, 50];
const OPEN_CHANNEL: Method = [20, 10];
const CLOSE_CHANNEL: Method = [20, 40];
const QOS: Method = [60, 10];
const CONSUME: Method = [60, 20];
const CANCEL: Method = [60, 30];
const PUBLISH: Method = [60, 40];
const RETURN: Method = [60, 50];
const DELIVER: Method = [60, 60];
const ACK: Method = [60, 80];
const NACK: Method = [60, 120];
const SELECT_CONFIRMS: Method = [85, 10];

const FRAME_MAX_BYTES: u32 = 128 << 10;
/// Type, channel and size come first, and one byte ends a frame.
const HEAD_BYTES: usize = 7;
const ARGUMENTS: usize = HEAD_BYTES + 4;
const EMPTY_TABLE: &[u8] = &[0; 4];

pub struct Amqp<'a>(pub &'a Job);

impl Bare for Amqp<'_> {
    fn length(bytes: &[u8]) -> Option<usize> {
        let size = u32::from_be_bytes(*bytes.get(3..)?.first_chunk()?) as usize;
        Some(HEAD_BYTES + size + 1).filter(|&length| length <= bytes.len())
    }

    fn open_producer(&self, socket: &mut Socket) -> Result<Vec<u8>> {
        log_in(socket)?;
        call(socket, SELECT_CONFIRMS, &[&[0]])?;
        let (mut out, mandatory) = (Vec::new(), [1]);
        put(&mut out, PUBLISH, &[&[0, 0], &short(""), &short(&self.0.queue), &mandatory]);
        let (size, persistent) = (u64::from(self.0.payload).to_be_bytes(), [2]);
        let fields = headers(self.0).into_iter().flat_map(|(name, value)| {
            [short(&name), b"S".to_vec(), long(value.as_bytes())].concat()
        });
        let flags_and_table = match self.0.laden {
            true => [vec![0x30, 0], long(&Vec::from_iter(fields))].concat(),
            false => vec![0x10, 0],
        };
        frame(&mut out, 2, 1, &[&[0, 60, 0, 0], &size, &flags_and_table, &persistent], &[]);
        for piece in body(self.0).chunks(FRAME_MAX_BYTES as usize - HEAD_BYTES - 1) {
            frame(&mut out, 3, 1, &[piece], &[]);
        }
        Ok(out)
    }

    /// One queue confirms in order.
    fn confirmed(frame: &[u8], before: u64, _: &mut Vec<u8>) -> Result<u64> {
        Ok(match is(frame, ACK)? {
            true => u64::from_be_bytes(frame[ARGUMENTS..][..8].try_into()?),
            false => before,
        })
    }

    fn open_consumer(&self, socket: &mut Socket) -> Result<()> {
        log_in(socket)?;
        call(socket, QOS, &[&[0; 4], &self.0.window.to_be_bytes(), &[0]])?;
        call(socket, CONSUME, &[&[0, 0], &short(&self.0.queue), &short("c"), &[0], EMPTY_TABLE])
    }

    fn acknowledge(&self, frame: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        let delivered = is(frame, DELIVER)?;
        if delivered {
            let tag = &frame[ARGUMENTS + 1 + usize::from(frame[ARGUMENTS])..][..8];
            put(out, ACK, &[tag, &[0]]);
        }
        Ok(delivered)
    }

    fn close(socket: &mut Socket) -> Result<()> {
        // Closing a busy channel would discard the acks that it has yet to pass on.
        call(socket, CANCEL, &[&short("c"), &[0]])?;
        let all_is_well: [&[u8]; 3] = [&[0, 200], &short(""), &[0; 4]];
        call(socket, CLOSE_CHANNEL, &all_is_well)?;
        call(socket, CLOSE, &all_is_well)
    }
}

fn log_in(socket: &mut Socket) -> Result<()> {
    socket.ask(b"AMQP\0\0\x09\x01", |frame| is(frame, START))?;
    let (mut out, login) = (Vec::new(), format!("\0{USER}\0{PASSWORD}"));
    put(&mut out, START_OK, &[EMPTY_TABLE, &short("PLAIN"), &long(login.as_bytes()), &short("en")]);
    socket.ask(&out, |frame| is(frame, TUNE))?;
    out.clear();
    put(&mut out, TUNE_OK, &[&[0, 1], &FRAME_MAX_BYTES.to_be_bytes(), &[0, 0]]);
    socket.write(&out)?;
    call(socket, OPEN, &[&short("/"), &[0, 0]])?;
    call(socket, OPEN_CHANNEL, &[&[0]])
}

fn call(socket: &mut Socket, method: Method, arguments: &[&[u8]]) -> Result<()> {
    let mut out = Vec::new();
    put(&mut out, method, arguments);
    socket.ask(&out, |frame| is(frame, [method[0], method[1] + 1]))
}

fn is(frame: &[u8], wanted: Method) -> Result<bool> {
    let &[1, _, _, _, _, _, _, a, b, c, d, ..] = frame else { return Ok(false) };
    match [[a, b], [c, d]].map(u16::from_be_bytes) {
        refusal @ (CLOSE | CLOSE_CHANNEL | RETURN | NACK) => {
            bail!("the broker sent method {refusal:?}: {}", frame[ARGUMENTS..].escape_ascii())
        }
        method => Ok(method == wanted),
    }
}

fn put(out: &mut Vec<u8>, method: Method, arguments: &[&[u8]]) {
    let channel = u8::from(method[0] != OPEN[0]);
    frame(out, 1, channel, &[method.map(u16::to_be_bytes).as_flattened()], arguments);
}

fn frame(out: &mut Vec<u8>, kind: u8, channel: u8, first: &[&[u8]], rest: &[&[u8]]) {
    let parts = || first.iter().chain(rest);
    out.extend([kind, 0, channel]);
    out.extend((parts().map(|part| part.len()).sum::<usize>() as u32).to_be_bytes());
    parts().for_each(|part| out.extend_from_slice(part));
    out.push(0xce);
}

fn short(text: &str) -> Vec<u8> {
    [&[text.len() as u8], text.as_bytes()].concat()
}

fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}
