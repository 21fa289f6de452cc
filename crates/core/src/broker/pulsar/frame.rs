//! Frames on the wire: a size, a command, and after some commands an entry.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;

use super::proto::{Envelope, Metadata, Op};

/// Well above the 5 MiB that a broker allows by default.
const MAX_FRAME_BYTES: usize = 128 << 20;

pub struct Frame {
    /// `None` for a command that is of no interest here.
    pub op: Option<Op>,
    pub entry: Bytes,
}

/// The size of the frame that `bytes` begins with, once all of it is there.
pub fn length(mut bytes: &[u8]) -> Result<Option<usize>, String> {
    let Ok(size) = bytes.try_get_u32().map(|size| size as usize) else { return Ok(None) };
    if size > MAX_FRAME_BYTES {
        return Err(format!("this is not Pulsar's protocol: a frame claims {size} bytes"));
    }
    Ok((bytes.len() >= size).then_some(size + 4))
}

/// Takes the first frame off `input`, if all of it is there.
pub fn take(input: &mut BytesMut) -> Result<Option<Frame>, String> {
    length(input)?.map(|length| parse(input.split_to(length).freeze())).transpose()
}

/// Reads one whole frame.
pub fn parse(mut frame: Bytes) -> Result<Frame, String> {
    frame.try_get_u32().map_err(malformed)?;
    let envelope: Envelope = sized(&mut frame)?;
    Ok(Frame { op: envelope.op, entry: frame })
}

/// Reads a message that follows its own size.
pub fn sized<M: Message + Default>(bytes: &mut Bytes) -> Result<M, String> {
    let size = bytes.try_get_u32().map_err(malformed)?;
    M::decode(&split(bytes, size as usize)?[..]).map_err(malformed)
}

pub fn split(bytes: &mut Bytes, size: usize) -> Result<Bytes, String> {
    if size > bytes.len() {
        return Err(malformed("a part is longer than the whole"));
    }
    Ok(bytes.split_to(size))
}

fn malformed(why: impl std::fmt::Display) -> String {
    format!("a Pulsar frame is malformed: {why}")
}

pub fn put(out: &mut BytesMut, op: Op) {
    framed(out, |out| put_sized(out, &Envelope::from(op)));
}

/// The optional checksum is left out: a run checks bodies from end to end by itself.
pub fn put_with_entry(out: &mut BytesMut, op: Op, metadata: &Metadata, body: &[u8]) {
    framed(out, |out| {
        put_sized(out, &Envelope::from(op));
        put_sized(out, metadata);
        out.put_slice(body);
    });
}

pub fn put_sized(out: &mut BytesMut, message: &impl Message) {
    framed(out, |out| message.encode(out).expect("the buffer grows"));
}

fn framed(out: &mut BytesMut, write: impl FnOnce(&mut BytesMut)) {
    let start = out.len();
    out.put_u32(0);
    write(out);
    let size = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_taken_only_once_it_is_whole() {
        let mut wire = BytesMut::new();
        put(&mut wire, Op::Ping(()));
        assert_eq!(&wire[..], [0, 0, 0, 9, 0, 0, 0, 5, 0x08, 18, 0x92, 0x01, 0]);
        for cut in 0..wire.len() {
            assert!(take(&mut wire[..cut].into()).unwrap().is_none());
        }
        assert_eq!(take(&mut wire).unwrap().unwrap().op, Some(Op::Ping(())));
        assert!(wire.is_empty());
    }

    #[test]
    fn another_protocol_is_refused_at_once() {
        for wire in [&b"HTTP/1.1 400"[..], &[0, 0, 0, 4, 0, 0, 0, 9], &[0, 0, 0, 0]] {
            assert!(take(&mut wire.into()).is_err());
        }
    }
}
