//! Frames to bytes and back, round the codec's quirks.

use std::io;

use bytes::{Buf, BytesMut};
use iridium_stomp::{Frame, StompCodec, StompItem};
use tokio_util::codec::{Decoder, Encoder};

use crate::broker::Outgoing;

pub const MAX_BODY_BYTES: usize = 128 << 20;
const MAX_HEAD_BYTES: usize = 1 << 20;
/// The most of a broker's complaint that is quoted.
const QUOTED_CHARS: usize = 400;

pub type Headers = Vec<(String, String)>;

pub fn pair(name: &str, value: impl Into<String>) -> (String, String) {
    (name.to_owned(), value.into())
}

/// The JMS brokers take a body with no stated length for text.
pub fn content_length(message: &Outgoing) -> Option<(String, String)> {
    (!message.is_text).then(|| pair("content-length", message.body.len().to_string()))
}

/// The first header of a name is the one that counts.
pub fn header<'a>(frame: &'a Frame, name: &str) -> Option<&'a str> {
    frame.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
}

pub fn encode(command: &str, headers: Headers, body: Vec<u8>, out: &mut BytesMut) {
    let frame = Frame { command: command.to_owned(), headers, body };
    // Writing to memory cannot fail.
    let _ = StompCodec::new().encode(StompItem::Frame(frame), out);
}

/// The next whole frame, past any heart-beats.
pub fn decode(input: &mut BytesMut) -> io::Result<Option<Frame>> {
    let mut codec = StompCodec::with_max_frame_size(MAX_BODY_BYTES + MAX_HEAD_BYTES);
    loop {
        match codec.decode(input) {
            Ok(Some(StompItem::Frame(frame))) => return Ok(Some(frame)),
            Ok(Some(StompItem::Heartbeat)) => {}
            Ok(None) => return Ok(None),
            Err(_) if shorten_blank_line(input) => {}
            Err(why) => return Err(why),
        }
    }
}

/// The codec rejects a head that ends in CRLF, which STOMP 1.2 allows.
fn shorten_blank_line(input: &mut BytesMut) -> bool {
    let blank = input.windows(3).position(|end| end.starts_with(b"\n\n") || end == b"\n\r\n");
    let Some(at) = blank.filter(|&at| input[at + 1] == b'\r') else { return false };
    input.copy_within(..=at, 1);
    input.advance(1);
    true
}

/// An ERROR frame in the broker's own words, without the stack trace that some attach, or
/// Artemis's dump of the message that it refused.
pub fn complaint(frame: &Frame) -> String {
    let body = String::from_utf8_lossy(&frame.body);
    let detail = body.lines().next().unwrap_or_default().trim();
    let words = match header(frame, "message").unwrap_or_default() {
        "" if detail.is_empty() => "an ERROR frame with no message".to_owned(),
        "" => detail.to_owned(),
        message if detail.is_empty() || detail.contains(message) => message.to_owned(),
        message => format!("{message}: {detail}"),
    };
    words.split(" CoreMessage[").take(1).flat_map(str::chars).take(QUOTED_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_with_either_line_ending_are_read_however_they_are_split() {
        let wire = b"\r\nMESSAGE\r\na:b\\cc\r\ncontent-length:4\r\n\r\n\n\r\n\0\0\nRECEIPT\n\n\0";
        for piece in 1..wire.len() {
            let (mut input, mut frames) = (BytesMut::new(), Vec::new());
            for bytes in wire.chunks(piece) {
                input.extend_from_slice(bytes);
                frames.extend(std::iter::from_fn(|| decode(&mut input).unwrap()));
            }
            assert_eq!(frames.len(), 2, "pieces of {piece}");
            assert_eq!(header(&frames[0], "a"), Some("b:c"));
            assert_eq!(frames[0].body, b"\n\r\n\0");
        }
    }

    #[test]
    fn another_protocol_is_an_error() {
        assert!(decode(&mut BytesMut::from("HTTP/1.1 400\r\nnonsense\r\n\r\n")).is_err());
    }
}
