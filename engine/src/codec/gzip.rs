//! gzip.

use std::io::{self, BufRead, Read};

use flate2::bufread::GzDecoder;

use super::{Codec, Encoder, Source};

pub(super) const CODEC: Codec = Codec {
    name: "gzip",
    extensions: &[".gz", ".tgz", ".gzip"],
    class: "GzipCodec",
    splits: false,
    has_signature: infer::archive::is_gz,
    decode: |source| Ok(Box::new(Members(GzDecoder::new(source)))),
    encode: Some(|| Ok(Box::new(flate2::write::GzEncoder::new(Vec::new(), Default::default())))),
};

impl Encoder for flate2::write::GzEncoder<Vec<u8>> {
    fn output(&mut self) -> &mut Vec<u8> {
        self.get_mut()
    }

    fn end(self: Box<Self>) -> io::Result<Vec<u8>> {
        self.finish()
    }
}

/// As the `gzip` command does, it passes over the zeros with which tapes and preallocated files pad a member.
struct Members<'a>(GzDecoder<Source<'a>>);

impl Read for Members<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.0.read(buffer)?;
            if length > 0 || buffer.is_empty() || !skip_zeros(self.0.get_mut())? {
                return Ok(length);
            }
            let source = std::mem::replace(self.0.get_mut(), Box::new(io::empty()));
            self.0.reset(source);
        }
    }
}

/// Returns whether anything follows them.
fn skip_zeros(source: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let bytes = source.fill_buf()?;
        let zeros = bytes.iter().take_while(|byte| **byte == 0).count();
        if zeros == 0 {
            return Ok(!bytes.is_empty());
        }
        source.consume(zeros);
    }
}
