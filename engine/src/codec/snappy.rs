//! Snappy, in its own framing or in Hadoop's.

use std::io;

use super::{
    Codec,
    hadoop_blocks::{Blocks, first_block},
};

const FRAMED: &[u8] = b"\xFF\x06\x00\x00sNaPpY";

pub(super) const CODEC: Codec = Codec {
    name: "snappy",
    extensions: &[".snappy", ".sz", ".hsnappy"],
    class: "SnappyCodec",
    splits: false,
    has_signature: |head| head.starts_with(FRAMED) || is_hadoops(head),
    decode: |mut source| {
        if source.fill_buf()?.first() == FRAMED.first() {
            return Ok(Box::new(snap::read::FrameDecoder::new(source)));
        }
        Ok(Box::new(Blocks::new(source, decompress)))
    },
    encode: None,
};

/// A chunk starts with its own length, which in a block of one chunk is the block's.
fn is_hadoops(head: &[u8]) -> bool {
    first_block(head).is_some_and(|(block, chunk, start)| {
        head[0] == 0 && chunk <= snap::raw::max_compress_len(block) && snap::raw::decompress_len(start) == Ok(block)
    })
}

/// Decompresses raw Snappy that may have at most `max_bytes`.
pub(crate) fn decompress(chunk: &[u8], max_bytes: usize) -> io::Result<Vec<u8>> {
    if snap::raw::decompress_len(chunk)? > max_bytes {
        return Err(io::Error::other("a chunk is longer than it may be"));
    }
    Ok(snap::raw::Decoder::new().decompress_vec(chunk)?)
}
