//! STOMP, for Artemis and ActiveMQ Classic. Each ignores the other's headers.

use std::ffi::CStr;

use ackcheck_core::broker::shipped::{PASSWORD, USER};
use anyhow::{Context, Result, ensure};

use super::{Bare, Socket, body, headers};
use crate::Job;

/// About what Artemis adds to a body, since its window is in bytes.
const FRAME_OVERHEAD_BYTES: u64 = 220;

pub struct Stomp<'a>(pub &'a Job);

impl Stomp<'_> {
    fn log_in(socket: &mut Socket) -> Result<()> {
        let login = format!("login:{USER}\npasscode:{PASSWORD}");
        let connect = format!("CONNECT\naccept-version:1.2\nhost:localhost\n{login}\n\n\0");
        socket.ask(connect.as_bytes(), |frame| is(frame, "CONNECTED"))
    }

    fn destination(&self) -> String {
        let prefix = if self.0.broker == "artemis" { "" } else { "/queue/" };
        format!("destination:{prefix}{}", self.0.queue)
    }
}

impl Bare for Stomp<'_> {
    fn length(bytes: &[u8]) -> Option<usize> {
        CStr::from_bytes_until_nul(bytes).ok().map(|frame| frame.count_bytes() + 1)
    }

    fn open_producer(&self, socket: &mut Socket) -> Result<Vec<u8>> {
        Self::log_in(socket)?;
        let own = headers(self.0).into_iter().map(|(name, value)| format!("{name}:{value}\n"));
        let head = format!(
            "SEND\n{}{}\ndestination-type:ANYCAST\npersistent:true\nreceipt:1\ncontent-length:{}\n\n",
            String::from_iter(own),
            self.destination(),
            self.0.payload
        );
        Ok([head.as_bytes(), &body(self.0), b"\0"].concat())
    }

    fn confirmed(frame: &[u8], before: u64, _: &mut Vec<u8>) -> Result<u64> {
        Ok(before + u64::from(is(frame, "RECEIPT")?))
    }

    fn open_consumer(&self, socket: &mut Socket) -> Result<()> {
        Self::log_in(socket)?;
        let window = self.0.window;
        let bytes = u64::from(window) * (u64::from(self.0.payload) + FRAME_OVERHEAD_BYTES);
        let subscribe = format!(
            "SUBSCRIBE\n{}\nid:1\nack:client-individual\nsubscription-type:ANYCAST\n\
             consumer-window-size:{}\nactivemq.prefetchSize:{window}\nreceipt:1\n\n\0",
            self.destination(),
            bytes.min(i32::MAX as u64)
        );
        socket.ask(subscribe.as_bytes(), |frame| is(frame, "RECEIPT"))
    }

    fn acknowledge(&self, frame: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        if !is(frame, "MESSAGE")? {
            return Ok(false);
        }
        let id = frame.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"ack:"));
        let head: &[u8] = if self.0.laden { b"ACK\nreceipt:2\nid:" } else { b"ACK\nid:" };
        for part in [head, id.context("a MESSAGE has no ack header")?, b"\n\n\0"] {
            out.extend_from_slice(part);
        }
        Ok(true)
    }

    fn close(socket: &mut Socket) -> Result<()> {
        let answers = |frame: &[u8]| Ok(is(frame, "RECEIPT")? && frame.ends_with(b":0\n\n\0"));
        socket.ask(b"DISCONNECT\nreceipt:0\n\n\0", answers)
    }
}

fn is(frame: &[u8], verb: &str) -> Result<bool> {
    let frame = frame.trim_ascii_start();
    ensure!(!frame.starts_with(b"ERROR"), "{}", String::from_utf8_lossy(frame));
    Ok(frame.starts_with(verb.as_bytes()))
}
