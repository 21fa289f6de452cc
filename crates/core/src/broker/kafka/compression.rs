//! The codecs of a batch's records. Nothing states their size beforehand.

use std::io::{Read, Write};

use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

/// The most that one batch may inflate to. Clients close a batch at 1 MB or less.
pub const MAX_INFLATED_BYTES: usize = 64 << 20;
/// The Java client's snappy is a series of blocks, behind this and two version numbers.
const XERIAL: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEADER_BYTES: usize = 16;

/// A way to compress a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Gzip = 1,
    Snappy,
    Lz4,
    Zstd,
}

enum Trouble {
    Damaged,
    TooLarge,
}

impl Codec {
    /// By a batch's attributes. `None` for one that is not compressed.
    pub fn of(attributes: i16) -> Result<Option<Self>, String> {
        Ok(Some(match attributes & 7 {
            0 => return Ok(None),
            1 => Self::Gzip,
            2 => Self::Snappy,
            3 => Self::Lz4,
            4 => Self::Zstd,
            other => return Err(format!("a batch cannot be read: compression {other} is unknown")),
        }))
    }

    pub fn inflate(self, block: &[u8]) -> Result<Vec<u8>, String> {
        let plain = match self {
            Self::Gzip => bounded(flate2::read::MultiGzDecoder::new(block)),
            Self::Snappy => snappy(block),
            Self::Lz4 => bounded(FrameDecoder::new(block)),
            Self::Zstd => zstd::Decoder::with_buffer(block).map_or(Err(Trouble::Damaged), bounded),
        };
        plain.map_err(|trouble| match trouble {
            Trouble::Damaged => format!("a batch cannot be read: it is not valid {self:?}"),
            Trouble::TooLarge => format!(
                "a batch cannot be read: it inflates past the limit of {} MiB",
                MAX_INFLATED_BYTES >> 20
            ),
        })
    }

    pub fn deflate(self, plain: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::Gzip => {
                let mut block = Vec::new();
                let mut encoder = flate2::read::GzEncoder::new(plain, <_>::default());
                encoder.read_to_end(&mut block).ok().map(|_| block)
            }
            Self::Snappy => snap::raw::Encoder::new().compress_vec(plain).ok(),
            Self::Lz4 => {
                let shape = FrameInfo::new().block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(shape, Vec::new());
                encoder.write_all(plain).ok()?;
                encoder.finish().ok()
            }
            Self::Zstd => zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL).ok(),
        }
    }
}

fn bounded(stream: impl Read) -> Result<Vec<u8>, Trouble> {
    let mut plain = Vec::new();
    match stream.take(MAX_INFLATED_BYTES as u64 + 1).read_to_end(&mut plain) {
        Ok(..=MAX_INFLATED_BYTES) => Ok(plain),
        Ok(_) => Err(Trouble::TooLarge),
        Err(_) => Err(Trouble::Damaged),
    }
}

fn snappy(whole: &[u8]) -> Result<Vec<u8>, Trouble> {
    let mut plain = Vec::new();
    let mut append = |block: &[u8]| {
        let size = snap::raw::decompress_len(block).map_err(|_| Trouble::Damaged)?;
        if size > MAX_INFLATED_BYTES - plain.len() {
            return Err(Trouble::TooLarge);
        }
        plain
            .extend(snap::raw::Decoder::new().decompress_vec(block).map_err(|_| Trouble::Damaged)?);
        Ok(())
    };
    if !whole.starts_with(XERIAL) {
        append(whole)?;
        return Ok(plain);
    }
    let mut rest = whole.get(XERIAL_HEADER_BYTES..).ok_or(Trouble::Damaged)?;
    while let Some((size, blocks)) = rest.split_first_chunk() {
        let block;
        (block, rest) =
            blocks.split_at_checked(u32::from_be_bytes(*size) as usize).ok_or(Trouble::Damaged)?;
        append(block)?;
    }
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use super::{Codec::*, *};

    #[test]
    fn each_codec_reads_what_it_wrote_and_refuses_a_cut_block() {
        let plain = Vec::from_iter((0..100_000_u32).map(|it| (it % 251) as u8));
        for codec in [Gzip, Snappy, Lz4, Zstd] {
            let block = codec.deflate(&plain).unwrap();
            assert!(codec.inflate(&block).unwrap() == plain, "{codec:?}");
            assert!(codec.inflate(&block[..block.len() / 3]).is_err(), "{codec:?}");
        }
    }

    #[test]
    fn a_batch_that_inflates_past_the_limit_is_refused() {
        let mebibyte = |codec: Codec| codec.deflate(&vec![0; 1 << 20]).unwrap();
        let block = mebibyte(Snappy);
        let blocks = [&(block.len() as u32).to_be_bytes()[..], &block].concat();
        let xerial = |count| [XERIAL, &[0; 8], &blocks.repeat(count)].concat();
        assert_eq!(Snappy.inflate(&xerial(2)).unwrap().len(), 2 << 20);
        let bombs = [
            (Gzip, mebibyte(Gzip).repeat(65)),
            (Zstd, mebibyte(Zstd).repeat(65)),
            (Lz4, Lz4.deflate(&vec![0; MAX_INFLATED_BYTES + 1]).unwrap()),
            (Snappy, xerial(65)),
            (Snappy, vec![0xff, 0xff, 0xff, 0x7f, 0]),
        ];
        for (codec, bomb) in bombs {
            assert!(codec.inflate(&bomb).err().unwrap().contains("64 MiB"), "{codec:?}");
        }
    }
}
