//! The codecs of an entry's payload. Each is a bare block, whose size is in the entry's metadata.

use std::io::Read;

/// The most that one entry may inflate to. Official clients close a batch at 128 KiB.
pub const MAX_INFLATED_BYTES: usize = 64 << 20;

/// A way to compress a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Lz4,
    Zlib,
    Zstd,
    Snappy,
}

impl Codec {
    /// By the protocol's number. `None` for a payload that is not compressed.
    pub fn of(number: i32) -> Result<Option<Self>, String> {
        Ok(Some(match number {
            0 => return Ok(None),
            1 => Self::Lz4,
            2 => Self::Zlib,
            3 => Self::Zstd,
            4 => Self::Snappy,
            _ => return Err(format!("a message cannot be read: compression {number} is unknown")),
        }))
    }

    /// Never makes more than `size` bytes, whatever the block holds.
    pub fn inflate(self, block: &[u8], size: usize) -> Result<Vec<u8>, String> {
        if size > MAX_INFLATED_BYTES {
            let limit_mib = MAX_INFLATED_BYTES >> 20;
            return Err(format!(
                "a message cannot be read: it inflates to {size} bytes, and the limit is \
                 {limit_mib} MiB"
            ));
        }
        let mut plain = vec![0; size];
        let made = match self {
            Self::Lz4 => lz4_flex::block::decompress_into(block, &mut plain).ok(),
            // The Java client flushes its stream and never ends it, so no end is read.
            Self::Zlib => {
                flate2::read::ZlibDecoder::new(block).read_exact(&mut plain).ok().map(|()| size)
            }
            Self::Zstd => zstd::bulk::decompress_to_buffer(block, &mut plain[..]).ok(),
            Self::Snappy => snap::raw::Decoder::new().decompress(block, &mut plain).ok(),
        };
        match made == Some(size) {
            true => Ok(plain),
            false => Err(format!("a message cannot be read: it is not {size} bytes in {self:?}")),
        }
    }

    pub fn deflate(self, plain: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::Lz4 => Some(lz4_flex::block::compress(plain)),
            Self::Zlib => {
                let mut block = Vec::new();
                let mut encoder = flate2::read::ZlibEncoder::new(plain, <_>::default());
                encoder.read_to_end(&mut block).ok().map(|_| block)
            }
            Self::Zstd => zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL).ok(),
            Self::Snappy => snap::raw::Encoder::new().compress_vec(plain).ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::{Codec::*, *};

    const PLAIN: [u8; 1000] = [7; 1000];

    #[test]
    fn a_block_is_held_to_its_stated_size_and_to_the_limit() {
        for codec in [Lz4, Zlib, Zstd, Snappy] {
            let block = codec.deflate(&PLAIN).unwrap();
            assert_eq!(codec.inflate(&block, 1000).unwrap(), PLAIN, "{codec:?}");
            assert!(codec.inflate(&block, 1001).is_err(), "{codec:?}");
            assert!(codec.inflate(&block[..block.len() / 3], 1000).is_err(), "{codec:?}");
            assert!(codec.inflate(&block, 10).ok().is_none_or(|plain| plain.len() == 10));
            assert!(codec.inflate(&block, MAX_INFLATED_BYTES + 1).unwrap_err().contains("64 MiB"));
        }
    }

    #[test]
    fn a_zlib_stream_need_not_end() {
        let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), <_>::default());
        encoder.write_all(&PLAIN).and_then(|()| encoder.flush()).unwrap();
        assert_eq!(Zlib.inflate(encoder.get_ref(), 1000).unwrap(), PLAIN);
    }
}
