//! RESP2 and RESP3. `redis-protocol` parses by recursion and always from the start, so a frame is
//! first measured here, and reaches it only whole and within the limits.

use bytes::{BufMut, Bytes, BytesMut};
use redis_protocol::{resp2, resp3};

const MAX_DEPTH: usize = 32;
const MAX_VALUES: usize = 4_000_000;
/// Redis's own limit for a line.
const MAX_LINE_BYTES: usize = 64 << 10;

/// A command or a reply. A map is a list of its keys and values in turn, as in RESP2.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Text(Bytes),
    Number(i64),
    List(Vec<Value>),
    Error(String),
    /// Also the kinds that no stream command uses.
    Null,
}

impl Value {
    pub fn bytes(&self) -> Option<&Bytes> {
        if let Self::Text(bytes) = self { Some(bytes) } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        str::from_utf8(self.bytes()?).ok()
    }

    pub fn count(&self) -> Option<u64> {
        match self {
            Self::Number(number) => u64::try_from(*number).ok(),
            _ => self.text()?.parse().ok(),
        }
    }

    /// Empty for anything but a list.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn item(&self, index: usize) -> &Self {
        self.items().get(index).unwrap_or(&Self::Null)
    }

    /// The value of a map's key.
    pub fn get(&self, key: &str) -> &Self {
        let found = self.items().chunks_exact(2).find(|pair| pair[0].text() == Some(key));
        found.map_or(&Self::Null, |pair| &pair[1])
    }

    pub fn error(&self) -> Option<&str> {
        if let Self::Error(words) = self { Some(words) } else { None }
    }

    /// Redis quotes the arguments of a command that it does not know, passwords and payloads too.
    fn error_of(words: &[u8]) -> Self {
        let words = String::from_utf8_lossy(words);
        Self::Error(words.split(", with args").next().unwrap_or_default().to_owned())
    }

    fn of_resp2(frame: resp2::types::RangeFrame, bytes: &Bytes) -> Self {
        use resp2::types::RangeFrame::*;
        match frame {
            SimpleString((from, to)) | BulkString((from, to)) => Self::Text(bytes.slice(from..to)),
            Error((from, to)) => Self::error_of(&bytes[from..to]),
            Integer(number) => Self::Number(number),
            Array(all) => Self::List(all.into_iter().map(|it| Self::of_resp2(it, bytes)).collect()),
            Null => Self::Null,
        }
    }

    fn of_resp3(frame: resp3::types::RangeFrame, bytes: &Bytes) -> Self {
        use resp3::types::RangeFrame::*;
        let each = |frame| Self::of_resp3(frame, bytes);
        match frame {
            BlobString { data, .. } | SimpleString { data, .. } | VerbatimString { data, .. } => {
                Self::Text(bytes.slice(data.0..data.1))
            }
            BlobError { data, .. } | SimpleError { data, .. } => {
                Self::error_of(&bytes[data.0..data.1])
            }
            Number { data, .. } => Self::Number(data),
            Array { data, .. } | Push { data, .. } => {
                Self::List(data.into_iter().map(each).collect())
            }
            Map { data, .. } => {
                // The library forgets the order, which the keys' places in the frame still tell.
                let mut pairs = Vec::from_iter(data.into_iter().filter_map(|(key, value)| {
                    let (BlobString { data, .. } | SimpleString { data, .. }) = key else {
                        return None;
                    };
                    Some((data.0, [key, value]))
                }));
                pairs.sort_unstable_by_key(|(place, _)| *place);
                Self::List(pairs.into_iter().flat_map(|(_, pair)| pair).map(each).collect())
            }
            _ => Self::Null,
        }
    }
}

/// One whole frame, not yet parsed.
pub struct Whole {
    pub bytes: Bytes,
    is_resp3: bool,
}

impl Whole {
    pub fn parse(&self) -> Result<Value, String> {
        let bytes = &self.bytes;
        let value = match self.is_resp3 {
            true => resp3::decode::complete::decode_range(bytes)
                .map(|it| it.map(|(frame, _)| Value::of_resp3(frame, bytes))),
            false => resp2::decode::decode_range(bytes)
                .map(|it| it.map(|(frame, _)| Value::of_resp2(frame, bytes))),
        };
        // The library's errors quote the frame.
        value.ok().flatten().ok_or_else(|| "a RESP frame is malformed".to_owned())
    }

    pub fn is_push(&self) -> bool {
        self.bytes[0] == b'>'
    }
}

/// Finds where frames end, and looks at each byte once however they arrive.
pub struct Framer {
    max_bytes: usize,
    measured: usize,
    values: usize,
    /// How many values each unfinished aggregate still lacks.
    open: Vec<usize>,
    is_resp3: bool,
}

impl Framer {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, measured: 0, values: 0, open: Vec::new(), is_resp3: false }
    }

    pub fn cut(&mut self, input: &mut BytesMut) -> Result<Option<Whole>, String> {
        loop {
            let Some((length, children)) = self.measure(&input[self.measured..])? else {
                return Ok(None);
            };
            self.measured += length;
            self.values += 1;
            if self.values.saturating_add(children) > MAX_VALUES {
                return Err(format!("a RESP frame has more than {MAX_VALUES} values"));
            }
            self.open.last_mut().into_iter().for_each(|lacking| *lacking -= 1);
            self.open.extend((children > 0).then_some(children));
            if self.open.len() > MAX_DEPTH {
                return Err(format!("a RESP frame is nested more than {MAX_DEPTH} deep"));
            }
            while self.open.pop_if(|lacking| *lacking == 0).is_some() {}
            if self.open.is_empty() {
                let bytes = input.split_to(self.measured).freeze();
                let is_resp3 = std::mem::take(&mut self.is_resp3);
                (self.measured, self.values) = (0, 0);
                return Ok(Some(Whole { bytes, is_resp3 }));
            }
        }
    }

    /// The length of the next value without its children, and their number.
    fn measure(&mut self, rest: &[u8]) -> Result<Option<(usize, usize)>, String> {
        let Some(&kind) = rest.first() else { return Ok(None) };
        match kind {
            b'+' | b'-' | b':' | b'$' | b'*' => {}
            b'_' | b'#' | b',' | b'(' | b'!' | b'=' | b'%' | b'~' | b'>' | b'|' => {
                self.is_resp3 = true;
            }
            _ => return Err(format!("no RESP value begins with the byte {kind:#04x}")),
        }
        let Some(head) = line_length(rest)? else { return Ok(None) };
        let line = rest[1..head].strip_suffix(b"\r\n").ok_or("a RESP line does not end in CRLF")?;
        let size = || {
            let size = str::from_utf8(line).ok().and_then(|digits| digits.parse::<u32>().ok());
            size.map(|size| size as usize).ok_or("a RESP length is not a number, or too large")
        };
        let (length, children) = match kind {
            b'$' | b'*' if line == b"-1" => (head, 0),
            b'$' | b'!' | b'=' => (head + size()? + 2, 0),
            b'*' | b'~' | b'>' => (head, size()?),
            b'%' => (head, size()? * 2),
            // Attributes, and then the value that they belong to.
            b'|' => (head, size()? * 2 + 1),
            _ => (head, 0),
        };
        if self.measured + length > self.max_bytes {
            return Err(format!("a RESP frame is larger than {} MiB", self.max_bytes >> 20));
        }
        match rest.get(..length) {
            Some(value) if !value.ends_with(b"\r\n") => {
                Err("a RESP string is not as long as it says".to_owned())
            }
            value => Ok(value.map(|_| (length, children))),
        }
    }
}

/// With its line feed, once that has arrived.
pub fn line_length(bytes: &[u8]) -> Result<Option<usize>, String> {
    match bytes.iter().take(MAX_LINE_BYTES).position(|&byte| byte == b'\n') {
        None if bytes.len() >= MAX_LINE_BYTES => {
            Err(format!("a RESP line is longer than {} KiB", MAX_LINE_BYTES >> 10))
        }
        place => Ok(place.map(|place| place + 1)),
    }
}

/// Appends a command. The library's encoder takes a logarithm for each length.
pub fn write<A: AsRef<[u8]>>(output: &mut BytesMut, arguments: &[A]) {
    let head = |output: &mut BytesMut, kind: u8, size: usize| {
        output.put_u8(kind);
        output.extend_from_slice(itoa::Buffer::new().format(size).as_bytes());
        output.extend_from_slice(b"\r\n");
    };
    head(output, b'*', arguments.len());
    for argument in arguments.iter().map(AsRef::as_ref) {
        head(output, b'$', argument.len());
        output.extend_from_slice(argument);
        output.extend_from_slice(b"\r\n");
    }
}

pub fn command<A: AsRef<[u8]>>(arguments: &[A]) -> Bytes {
    let mut bytes = BytesMut::new();
    write(&mut bytes, arguments);
    bytes.freeze()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Option<Value>, String> {
        Framer::new(1 << 20).cut(&mut bytes.into())?.map(|it| it.parse()).transpose()
    }

    #[test]
    fn both_versions_read_alike() {
        let two = read(b"*6\r\n$1\r\nz\r\n$-1\r\n$1\r\na\r\n:7\r\n+m\r\n*-1\r\n");
        let three = read(b"|1\r\n+k\r\n,0.5\r\n%3\r\n$1\r\nz\r\n_\r\n$1\r\na\r\n:7\r\n+m\r\n_\r\n");
        assert_eq!(two, three);
        assert_eq!(two.unwrap().unwrap().get("a").count(), Some(7));
    }

    #[test]
    fn nesting_is_read_up_to_the_limit_and_refused_beyond() {
        let nested = |head: &str, depth| read((head.repeat(depth) + ":1\r\n").as_bytes());
        for head in ["*1\r\n", "%1\r\n+k\r\n"] {
            assert!(nested(head, MAX_DEPTH).unwrap().is_some());
        }
        for head in ["*1\r\n", "%1\r\n+k\r\n", "|0\r\n", "~1\r\n"] {
            let error = nested(head, MAX_DEPTH + 1).unwrap_err();
            assert!(error.contains("nested more than 32 deep"), "{error}");
        }
    }

    #[test]
    fn a_bad_frame_is_refused_at_once_and_not_quoted() {
        let long = [b"+".to_vec(), vec![b'x'; MAX_LINE_BYTES]].concat();
        for (bytes, expected) in [
            (&b"HTTP/1.1 400"[..], "begins with the byte 0x48"),
            (b"$2000000\r\n", "larger than 1 MiB"),
            (b"*4000000\r\n", "more than 4000000 values"),
            (b"$-2\r\n", "not a number"),
            (b"$?\r\n", "not a number"),
            (b"$3\r\nsecret\r\n", "not as long as it says"),
            (b"+secret\n", "does not end in CRLF"),
            (b":secret\r\n", "malformed"),
            (&long, "longer than 64 KiB"),
        ] {
            let error = read(bytes).unwrap_err();
            assert!(error.contains(expected) && !error.contains("secret"), "{error}");
        }
    }

    #[test]
    fn an_error_does_not_repeat_its_commands_arguments() {
        let said = b"-ERR unknown command 'HELLO', with args beginning with: 'secret'\r\n";
        assert_eq!(read(said), Ok(Some(Value::Error("ERR unknown command 'HELLO'".into()))));
    }
}
