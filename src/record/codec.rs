//! Kafka's four codecs, in the framings that its clients use, with output always capped.

use std::cell::RefCell;
use std::io::{self, Read, Write};

use bytes::Buf;
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use crate::types::{Codec, Compression};

/// Java's snappy library frames its blocks behind this magic and two version numbers.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC_BYTES: usize = 8;
const XERIAL_BLOCK_BYTES: usize = 32 * 1024;
/// No snappy element expands more: three bytes copy at most sixty-four.
const SNAPPY_RATIO_MAX: usize = 22;

thread_local! {
    /// Making a context costs more than decompressing a small batch.
    static ZSTD: RefCell<zstd::zstd_safe::DCtx<'static>> = RefCell::default();
}
/// A context that one odd batch has grown past this is not kept.
const ZSTD_KEPT_BYTES_MAX: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum CodecError {
    #[error("a batch names codec {0}, which does not exist")]
    Unknown(u16),
    #[error("a batch decompresses to more than {0} bytes")]
    TooLarge(usize),
    #[error("a batch cannot be decompressed: {0}")]
    Corrupt(#[from] io::Error),
}

/// The plain bytes of `body`: itself if `codec` is none, otherwise the contents of `scratch`.
pub fn decompress<'a>(
    codec: Codec,
    body: &'a [u8],
    scratch: &'a mut Vec<u8>,
    bytes_max: usize,
) -> Result<&'a [u8], CodecError> {
    scratch.clear();
    match codec {
        Codec::None => return Ok(body),
        Codec::Gzip => read_capped(flate2::bufread::MultiGzDecoder::new(body), scratch, bytes_max),
        Codec::Snappy => unsnappy(body, scratch, bytes_max),
        Codec::Lz4 => read_capped(FrameDecoder::new(body), scratch, bytes_max),
        Codec::Zstd => unzstd(body, scratch, bytes_max),
    }?;
    Ok(scratch)
}

fn read_capped(reader: impl Read, out: &mut Vec<u8>, bytes_max: usize) -> Result<(), CodecError> {
    reader.take((bytes_max as u64).saturating_add(1)).read_to_end(out)?;
    if out.len() > bytes_max { Err(CodecError::TooLarge(bytes_max)) } else { Ok(()) }
}

fn unzstd(body: &[u8], out: &mut Vec<u8>, bytes_max: usize) -> Result<(), CodecError> {
    ZSTD.with_borrow_mut(|context| {
        let result = read_capped(zstd::Decoder::with_context(body, context), out, bytes_max);
        if result.is_err() || context.sizeof() > ZSTD_KEPT_BYTES_MAX {
            *context = Default::default();
        }
        result
    })
}

/// Java and Python frame their blocks; librdkafka and the Go clients send one bare block.
fn unsnappy(body: &[u8], out: &mut Vec<u8>, bytes_max: usize) -> Result<(), CodecError> {
    if !body.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_BYTES]) {
        return unsnappy_block(body, out, bytes_max);
    }
    let cut_short = || io::Error::from(io::ErrorKind::UnexpectedEof);
    let mut rest = body.get(XERIAL_HEADER.len()..).ok_or_else(cut_short)?;
    while !rest.is_empty() {
        let length = rest.try_get_u32().map_err(|_| cut_short())?;
        unsnappy_block(rest.split_off(..length as usize).ok_or_else(cut_short)?, out, bytes_max)?;
    }
    Ok(())
}

fn unsnappy_block(block: &[u8], out: &mut Vec<u8>, bytes_max: usize) -> Result<(), CodecError> {
    let length = snap::raw::decompress_len(block).map_err(io::Error::from)?;
    if length / SNAPPY_RATIO_MAX > block.len() {
        return Err(io::Error::other("a snappy block states an impossible length").into());
    }
    let start = out.len();
    if start + length > bytes_max {
        return Err(CodecError::TooLarge(bytes_max));
    }
    out.resize(start + length, 0);
    snap::raw::Decoder::new().decompress(block, &mut out[start..]).map_err(io::Error::from)?;
    Ok(())
}

/// Appends `plain` to `out` as the Java client would frame it.
pub(super) fn compress(compression: Compression, plain: &[u8], out: &mut Vec<u8>) {
    try_compress(compression, plain, out).expect("compressing into memory cannot fail");
}

fn try_compress(compression: Compression, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    match compression.codec {
        Codec::None => out.extend_from_slice(plain),
        Codec::Gzip => {
            let level = compression.level.and_then(|level| u32::try_from(level).ok());
            let level = level.map(flate2::Compression::new).unwrap_or_default();
            let mut encoder = flate2::write::GzEncoder::new(out, level);
            encoder.write_all(plain)?;
            encoder.finish()?;
        }
        Codec::Snappy => {
            out.extend_from_slice(XERIAL_HEADER);
            let mut encoder = snap::raw::Encoder::new();
            for block in plain.chunks(XERIAL_BLOCK_BYTES) {
                let block = encoder.compress_vec(block)?;
                out.extend_from_slice(&(block.len() as u32).to_be_bytes());
                out.extend_from_slice(&block);
            }
        }
        Codec::Lz4 => {
            // Java reads only independent blocks, which are this encoder's default.
            let info = FrameInfo::new().block_size(BlockSize::Max64KB);
            let mut encoder = FrameEncoder::with_frame_info(info, out);
            encoder.write_all(plain)?;
            encoder.finish()?;
        }
        Codec::Zstd => out.extend(zstd::bulk::compress(plain, compression.level.unwrap_or(0))?),
    }
    Ok(())
}
