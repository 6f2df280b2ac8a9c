//! bzip2.

use std::io;

use super::{Codec, Encoder};

pub(super) const CODEC: Codec = Codec {
    name: "bzip2",
    extension: ".bz2",
    class: "BZip2Codec",
    splits: false,
    decode: |source| Ok(Box::new(bzip2::bufread::MultiBzDecoder::new(source))),
    encode: || Ok(Box::new(bzip2::write::BzEncoder::new(Vec::new(), Default::default()))),
};

impl Encoder for bzip2::write::BzEncoder<Vec<u8>> {
    fn output(&mut self) -> &mut Vec<u8> {
        self.get_mut()
    }

    fn end(self: Box<Self>) -> io::Result<Vec<u8>> {
        self.finish()
    }
}
