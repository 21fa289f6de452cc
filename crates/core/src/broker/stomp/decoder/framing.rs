//! Where a STOMP frame ends, and its headers.

use bytes::Bytes;

use crate::broker::decoder::{Headers, MAX_FRAME_BYTES, Message};

pub const MAX_HEAD_BYTES: usize = 256 << 10;

/// How far the frame at the front has been read, so that no byte is searched twice.
#[derive(Default)]
pub struct Progress {
    searched: usize,
    head_bytes: Option<usize>,
}

impl Progress {
    /// The sizes of the head and of the whole frame, once it is all there.
    pub fn measure(&mut self, bytes: &[u8]) -> Result<Option<(usize, usize)>, String> {
        if !bytes[0].is_ascii_uppercase() {
            return Err("the bytes are not plain STOMP".into());
        }
        while self.head_bytes.is_none() {
            let window = &bytes[..bytes.len().min(MAX_HEAD_BYTES)];
            let Some(newline) = self.search(window, b'\n') else {
                let why = || format!("a frame's headers are over {} KiB", MAX_HEAD_BYTES >> 10);
                return if window.len() == MAX_HEAD_BYTES { Err(why()) } else { Ok(None) };
            };
            self.searched += 1;
            if let [.., b'\n'] | [.., b'\n', b'\r'] = bytes[..newline] {
                self.head_bytes = Some(self.searched);
                let length = header(&bytes[..newline], "content-length")
                    .and_then(|length| str::from_utf8(length).ok()?.trim().parse().ok());
                self.searched = self.searched.saturating_add(length.unwrap_or(0));
            }
        }
        let end = self.search(bytes, 0);
        if self.searched > MAX_FRAME_BYTES {
            return Err(format!("a message is over {} MiB", MAX_FRAME_BYTES >> 20));
        }
        Ok(end.and_then(|end| Some((std::mem::take(self).head_bytes?, end + 1))))
    }

    fn search(&mut self, bytes: &[u8], wanted: u8) -> Option<usize> {
        let rest = bytes.get(self.searched..)?;
        let found = rest.iter().position(|byte| *byte == wanted);
        self.searched += found.unwrap_or(rest.len());
        found.map(|_| self.searched)
    }
}

pub fn lines(head: &[u8]) -> impl Iterator<Item = &[u8]> {
    head.split(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line))
}

pub fn header<'a>(head: &'a [u8], name: &str) -> Option<&'a [u8]> {
    lines(head).find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":"))
}

fn unescaped(text: &str) -> String {
    let pieces = text.split(r"\\");
    let plain =
        pieces.map(|piece| piece.replace(r"\c", ":").replace(r"\n", "\n").replace(r"\r", "\r"));
    plain.collect::<Vec<_>>().join(r"\")
}

pub fn message(frame: &Bytes, head_bytes: usize) -> Message {
    let headers = lines(&frame[..head_bytes]).filter_map(|line| {
        let line = String::from_utf8_lossy(line);
        let (name, value) = line.split_once(':')?;
        Some((unescaped(name), unescaped(value)))
    });
    Message { headers: headers.collect(), body: frame.slice(head_bytes..frame.len() - 1) }
}

/// The frame with these headers in place of any of the same name.
pub fn with_headers(frame: &Bytes, headers: &Headers) -> Option<Bytes> {
    let (head_bytes, _) = Progress::default().measure(frame).ok()??;
    let mut old = frame[..head_bytes].split_inclusive(|byte| *byte == b'\n');
    let mut bytes = old.next()?.to_vec();
    bytes.extend(headers.iter().flat_map(|(name, value)| format!("{name}:{value}\n").into_bytes()));
    let kept = old.filter(|line| headers.iter().all(|(name, _)| header(line, name).is_none()));
    bytes.extend(kept.flatten());
    bytes.extend_from_slice(&frame[head_bytes..]);
    Some(bytes.into())
}
