//! gzip.

use std::io;

use super::{Codec, Encoder};

pub(super) const CODEC: Codec = Codec {
    name: "gzip",
    extension: ".gz",
    class: "GzipCodec",
    splits: false,
    decode: |source| Ok(Box::new(flate2::bufread::MultiGzDecoder::new(source))),
    encode: || Ok(Box::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()))),
};

impl Encoder for flate2::write::GzEncoder<Vec<u8>> {
    fn output(&mut self) -> &mut Vec<u8> {
        self.get_mut()
    }

    fn end(self: Box<Self>) -> io::Result<Vec<u8>> {
        self.finish()
    }
}
