//! Zstandard.

use std::io;

use super::{Codec, Encoder};

pub(super) const CODEC: Codec = Codec {
    name: "zstd",
    extension: ".zst",
    class: "ZStandardCodec",
    splits: false,
    decode: |source| Ok(Box::new(zstd::Decoder::with_buffer(source)?)),
    encode: || {
        let mut encoder = zstd::Encoder::new(Vec::new(), zstd::DEFAULT_COMPRESSION_LEVEL)?;
        encoder.include_checksum(true)?;
        Ok(Box::new(encoder))
    },
};

impl Encoder for zstd::Encoder<'static, Vec<u8>> {
    fn output(&mut self) -> &mut Vec<u8> {
        self.get_mut()
    }

    fn end(self: Box<Self>) -> io::Result<Vec<u8>> {
        self.finish()
    }
}
