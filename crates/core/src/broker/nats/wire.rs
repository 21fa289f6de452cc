//! The NATS client protocol: a line for each operation, and a counted payload after some.

use std::mem::replace;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::{Bytes, BytesMut};
use serde_json::{Map, Value};

use crate::broker::decoder::MAX_FRAME_BYTES;

const MAX_LINE_BYTES: usize = 64 << 10;
const VERSION: &str = "NATS/1.0";
/// A header has no escapes, so a value that it cannot hold becomes an encoded word, as in mail.
const ENCODED: (&str, &str) = ("=?utf-8?b?", "?=");
pub const PING: &[u8] = b"PING\r\n";
pub const PONG: &[u8] = b"PONG\r\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Info,
    Connect,
    Pub,
    Sub,
    Unsub,
    Msg,
    Ping,
    Pong,
    Ok,
    Err,
}

/// Each with whether a block of headers comes before its payload.
const VERBS: [(&str, Verb, bool); 12] = [
    ("HMSG", Verb::Msg, true),
    ("MSG", Verb::Msg, false),
    ("PUB", Verb::Pub, false),
    ("HPUB", Verb::Pub, true),
    ("PING", Verb::Ping, false),
    ("PONG", Verb::Pong, false),
    ("SUB", Verb::Sub, false),
    ("UNSUB", Verb::Unsub, false),
    ("INFO", Verb::Info, false),
    ("CONNECT", Verb::Connect, false),
    ("+OK", Verb::Ok, false),
    ("-ERR", Verb::Err, false),
];

/// One operation of either side. Its parts share the bytes of the whole.
pub struct Op {
    pub verb: Verb,
    pub bytes: Bytes,
    /// What follows the verb on its line, less any sizes.
    arguments: Bytes,
    pub headers: Bytes,
    pub body: Bytes,
}

/// Where a `PUB` or a `MSG` goes. What it does not have is empty.
#[derive(Clone, Copy, Default)]
pub struct Address<'a> {
    pub subject: &'a str,
    pub sid: &'a str,
    pub reply: &'a str,
}

/// Cuts the next whole operation off the front of `input`. Errors quote none of it.
pub fn cut(input: &mut BytesMut) -> Result<Option<Op>, String> {
    let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(MAX_LINE_BYTES)]) else {
        return match input.len() < MAX_LINE_BYTES {
            true => Ok(None),
            false => Err(format!("a NATS line is longer than {MAX_LINE_BYTES} bytes")),
        };
    };
    let line = str::from_utf8(&input[..end]).map_err(|_| "a NATS line is not UTF-8")?;
    let line = line.trim_ascii_end();
    let start = line.find([' ', '\t', '{']).unwrap_or(line.len());
    let known = VERBS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(&line[..start]));
    let &(name, verb, has_headers) = known.ok_or("a line begins with no operation of NATS")?;
    let mut arguments = &line[start..];
    let (mut header_bytes, mut payload_bytes, mut length) = (0, 0, end + 1);
    if matches!(verb, Verb::Pub | Verb::Msg) {
        let malformed = || format!("a NATS {name} has the wrong arguments or sizes");
        payload_bytes = take_size(&mut arguments).ok_or_else(malformed)?;
        if has_headers {
            let size = take_size(&mut arguments).filter(|&size| size <= payload_bytes);
            header_bytes = size.ok_or_else(malformed)?;
        }
        let least = if verb == Verb::Msg { 2 } else { 1 };
        if !(least..=least + 1).contains(&words(arguments).count()) {
            return Err(malformed());
        }
        if payload_bytes > MAX_FRAME_BYTES {
            return Err(format!("a NATS {name} is larger than {MAX_FRAME_BYTES} bytes"));
        }
        length += payload_bytes + 2;
        match input.get(length - 2..length) {
            None => return Ok(None),
            Some(b"\r\n") => {}
            Some(_) => return Err(format!("a NATS {name} does not end where its size says")),
        }
    }
    let (arguments, payload) = (start..start + arguments.len(), end + 1);
    let bytes = input.split_to(length).freeze();
    Ok(Some(Op {
        verb,
        arguments: bytes.slice(arguments),
        headers: bytes.slice(payload..payload + header_bytes),
        body: bytes.slice(payload + header_bytes..payload + payload_bytes),
        bytes,
    }))
}

/// An ack's subject is long, and this finds its end faster than a look at each byte.
fn words(line: &str) -> impl Iterator<Item = &str> {
    let (ends, mut start) = (memchr::memchr2_iter(b' ', b'\t', line.as_bytes()), 0);
    let words = ends.chain([line.len()]).map(move |end| &line[replace(&mut start, end + 1)..end]);
    words.filter(|word| !word.is_empty())
}

fn take_size(arguments: &mut &str) -> Option<usize> {
    let (rest, size) = arguments.rsplit_once([' ', '\t'])?;
    *arguments = rest.trim_ascii_end();
    size.parse().ok()
}

impl Op {
    pub fn arguments(&self) -> &str {
        str::from_utf8(&self.arguments).unwrap_or_default().trim_ascii()
    }

    pub fn address(&self) -> Address<'_> {
        let mut words = words(self.arguments());
        let mut next = || words.next().unwrap_or_default();
        let subject = next();
        let sid = if self.verb == Verb::Msg { next() } else { "" };
        Address { subject, sid, reply: next() }
    }

    /// The settings of an `INFO` or a `CONNECT`. They may be nested 127 deep.
    pub fn settings(&self) -> Result<Map<String, Value>, String> {
        serde_json::from_str(self.arguments()).map_err(|why| {
            let is_deep = why.to_string().starts_with("recursion limit");
            let flaw = if is_deep { "is nested more than 127 deep" } else { "is no JSON object" };
            format!("a NATS greeting {flaw}")
        })
    }

    /// The words of an `-ERR`.
    pub fn complaint(&self) -> &str {
        self.arguments().trim_matches('\'')
    }

    /// The code and words of a message that the server sends in place of an answer.
    pub fn status(&self) -> Option<&str> {
        let rest = self.headers.strip_prefix(VERSION.as_bytes())?.strip_prefix(b" ")?;
        let line = rest.split(|&byte| byte == b'\r').next()?;
        Some(str::from_utf8(line).ok()?.trim()).filter(|status| !status.is_empty())
    }
}

pub fn read_headers(block: &[u8]) -> Vec<(String, String)> {
    let decoded = |value: &str| {
        let word = value.strip_prefix(ENCODED.0)?.strip_suffix(ENCODED.1)?;
        String::from_utf8(BASE64_STANDARD.decode(word).ok()?).ok()
    };
    let text = String::from_utf8_lossy(block);
    let pairs = text.split('\n').skip(1).filter_map(|line| line.split_once(':'));
    let pairs = pairs.map(|(name, value)| (name, value.trim_ascii()));
    pairs
        .map(|(name, it)| (name.to_owned(), decoded(it).unwrap_or_else(|| it.to_owned())))
        .collect()
}

pub fn is_header_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':')
}

/// The block `kept`, which may be empty, with `added` in place of any header of the same name.
pub fn write_headers(kept: &[u8], added: &[(impl AsRef<str>, String)]) -> Vec<u8> {
    let mut block = Vec::with_capacity(kept.len() + 128);
    block.extend_from_slice(VERSION.as_bytes());
    block.extend_from_slice(b"\r\n");
    for line in kept.split_inclusive(|&byte| byte == b'\n').skip(1) {
        let name = line.split(|&byte| byte == b':').next().unwrap_or_default();
        if name.len() < line.len() && added.iter().all(|(it, _)| it.as_ref().as_bytes() != name) {
            block.extend_from_slice(line);
        }
    }
    for (name, value) in added {
        let is_plain = !value.bytes().any(|byte| matches!(byte, b'\r' | b'\n'))
            && !value.starts_with(ENCODED.0)
            && value.trim_ascii().len() == value.len();
        let word =
            (!is_plain).then(|| [ENCODED.0, &BASE64_STANDARD.encode(value), ENCODED.1].concat());
        for part in [name.as_ref(), ": ", word.as_ref().unwrap_or(value), "\r\n"] {
            block.extend_from_slice(part.as_bytes());
        }
    }
    block.extend_from_slice(b"\r\n");
    block
}

/// Writes a `MSG` if the address has a `sid`, and otherwise a `PUB`.
pub fn write(out: &mut BytesMut, to: Address, headers: &[u8], body: &[u8]) {
    out.extend_from_slice(if headers.is_empty() { b"" } else { b"H" });
    out.extend_from_slice(if to.sid.is_empty() { b"PUB " } else { b"MSG " });
    for word in [to.subject, to.sid, to.reply].into_iter().filter(|word| !word.is_empty()) {
        out.extend_from_slice(word.as_bytes());
        out.extend_from_slice(b" ");
    }
    let mut digits = itoa::Buffer::new();
    if !headers.is_empty() {
        out.extend_from_slice(digits.format(headers.len()).as_bytes());
        out.extend_from_slice(b" ");
    }
    for part in
        [digits.format(headers.len() + body.len()).as_bytes(), b"\r\n", headers, body, b"\r\n"]
    {
        out.extend_from_slice(part);
    }
}

pub fn publish(out: &mut BytesMut, subject: &str, reply: &str, body: &[u8]) {
    write(out, Address { subject, sid: "", reply }, &[], body);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_frame_gets_a_clear_error_that_quotes_none_of_it() {
        let long = "secret".repeat(11_000);
        for (input, words) in [
            ("secret\r\n", "no operation"),
            ("PUB secret\r\n", "wrong arguments"),
            ("PUB a b secret 1\r\n", "wrong arguments"),
            ("MSG secret 1\r\n", "wrong arguments"),
            ("HPUB secret 9 8\r\n", "wrong arguments"),
            ("PUB secret -1\r\n", "wrong arguments"),
            ("PUB secret 134217729\r\n", "larger than 134217728"),
            ("PUB a 2\r\nsecret\r\n", "does not end"),
            (&long, "longer than 65536"),
        ] {
            let why = cut(&mut input.into()).err().unwrap();
            assert!(why.contains(words) && !why.contains("secret"), "{why}");
        }
    }

    #[test]
    fn a_greeting_may_be_nested_127_deep() {
        let nested = |depth: usize| {
            let line = format!("INFO {}1{}\r\n", r#"{"a":"#.repeat(depth), "}".repeat(depth));
            cut(&mut line.as_str().into()).unwrap().unwrap().settings()
        };
        assert!(nested(127).is_ok());
        assert_eq!(nested(128).unwrap_err(), "a NATS greeting is nested more than 127 deep");
    }

    #[test]
    fn any_value_of_a_header_stays_one_value() {
        for value in ["", "a: b", "x\r\nNats-Rollup: all", " padded ", "=?utf-8?b?QQ==?="] {
            let headers = vec![("name".to_owned(), value.to_owned())];
            assert_eq!(read_headers(&write_headers(&[], &headers)), headers);
        }
    }
}
