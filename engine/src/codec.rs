//! Compression of whole files, and of the pieces of a SequenceFile.

use std::io::{self, BufRead, Read, Write};

use mayflow_protocol::{
    Error, Result,
    settings::{self, Settings},
};

use crate::types::java::stock_class;

/// Extensions of compressed files that would otherwise be read as text.
const UNSUPPORTED: [&str; 8] = [".snappy", ".lz4", ".lzo", ".lzo_deflate", ".xz", ".zip", ".7z", ".tgz"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    Gzip,
    Bzip2,
    Zstd,
    /// In zlib's wrapper, as Hadoop writes it.
    Deflate,
}

/// A compressor in front of a `W`.
pub(crate) enum Encoder<W: Write> {
    Gzip(flate2::write::GzEncoder<W>),
    Bzip2(bzip2::write::BzEncoder<W>),
    Zstd(zstd::Encoder<'static, W>),
    Deflate(flate2::write::ZlibEncoder<W>),
}

impl Codec {
    pub(crate) const ALL: [Self; 4] = [Self::Gzip, Self::Bzip2, Self::Zstd, Self::Deflate];

    /// Our name, the extension, and Hadoop's class.
    fn names(self) -> [&'static str; 3] {
        match self {
            Self::Gzip => ["gzip", ".gz", "GzipCodec"],
            Self::Bzip2 => ["bzip2", ".bz2", "BZip2Codec"],
            Self::Zstd => ["zstd", ".zst", "ZStandardCodec"],
            Self::Deflate => ["deflate", ".deflate", "DefaultCodec"],
        }
    }

    pub(crate) fn extension(self) -> &'static str {
        self.names()[1]
    }

    pub(crate) fn class(self) -> String {
        format!("org.apache.hadoop.io.compress.{}", self.names()[2])
    }

    /// By our name or Hadoop's.
    pub(crate) fn named(name: &str) -> Result<Self> {
        let short = stock_class(name).map(|class| if class == "DeflateCodec" { "deflate" } else { class });
        let found = Self::ALL.into_iter().find(|codec| short.is_some_and(|short| codec.names().contains(&short)));
        found.ok_or_else(|| {
            Error::invalid(format!("the codec {name:?} is not supported. Use gzip, bzip2, zstd or deflate"))
        })
    }

    /// By the file's extension.
    pub(crate) fn of_file(file: &str) -> Result<Option<Self>> {
        let has = |extension: &&str| {
            let end = file.as_bytes().get(file.len().wrapping_sub(extension.len())..);
            end.is_some_and(|end| end.eq_ignore_ascii_case(extension.as_bytes()))
        };
        if let Some(extension) = UNSUPPORTED.into_iter().find(has) {
            return Err(Error::invalid(format!(
                "{file} is compressed as {extension}, which is not supported. Recompress it with gzip, bzip2 or zstd"
            )));
        }
        Ok(Self::ALL.into_iter().find(|codec| has(&codec.extension())))
    }

    /// The codec of the job's output, if it has one.
    pub(crate) fn of_output(settings: &Settings) -> Result<Option<Self>> {
        settings
            .text(&settings::COMPRESS_CODEC)
            .filter(|_| settings.flag(&settings::COMPRESS))
            .map(Self::named)
            .transpose()
    }

    /// Reads streams that stand end to end. One that is cut short is an error.
    pub(crate) fn decoder<'a>(self, source: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(source)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(source)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(source)?),
            Self::Deflate => Box::new(MultiZlibDecoder { source, state: flate2::Decompress::new(true) }),
        })
    }

    pub(crate) fn encoder<W: Write>(self, out: W) -> io::Result<Encoder<W>> {
        Ok(match self {
            Self::Gzip => Encoder::Gzip(flate2::write::GzEncoder::new(out, Default::default())),
            Self::Bzip2 => Encoder::Bzip2(bzip2::write::BzEncoder::new(out, Default::default())),
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                Encoder::Zstd(encoder)
            }
            Self::Deflate => Encoder::Deflate(flate2::write::ZlibEncoder::new(out, Default::default())),
        })
    }

    pub(crate) fn compress(self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let mut encoder = self.encoder(Vec::new())?;
        encoder.write_all(bytes)?;
        encoder.finish()
    }
}

#[cfg(not(feature = "parquet"))]
pub(crate) fn no_parquet() -> Error {
    Error::invalid("this program was built without Parquet. Turn on the mayflow crate's feature `parquet`")
}

impl<W: Write> Encoder<W> {
    pub(crate) fn finish(self) -> io::Result<W> {
        match self {
            Self::Gzip(encoder) => encoder.finish(),
            Self::Bzip2(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
            Self::Deflate(encoder) => encoder.finish(),
        }
    }
}

impl<W: Write> Write for Encoder<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Gzip(encoder) => encoder.write(bytes),
            Self::Bzip2(encoder) => encoder.write(bytes),
            Self::Zstd(encoder) => encoder.write(bytes),
            Self::Deflate(encoder) => encoder.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// flate2's own zlib decoder stops after one stream.
struct MultiZlibDecoder<R> {
    source: R,
    state: flate2::Decompress,
}

impl<R: BufRead> Read for MultiZlibDecoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (input, was_in, was_out) = (self.source.fill_buf()?, self.state.total_in(), self.state.total_out());
            let at_end = input.is_empty();
            if buffer.is_empty() || (at_end && was_in == 0) {
                return Ok(0);
            }
            let status = self.state.decompress(input, buffer, flate2::FlushDecompress::None)?;
            self.source.consume((self.state.total_in() - was_in) as usize);
            let length = (self.state.total_out() - was_out) as usize;
            if status == flate2::Status::StreamEnd {
                self.state.reset(true);
            } else if at_end && length == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if length > 0 {
                return Ok(length);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_are_read_end_to_end_and_a_cut_one_fails() {
        for codec in Codec::ALL {
            let (first, second) = (codec.compress(b"one\n").unwrap(), codec.compress(b"two\n").unwrap());
            let both = [&first[..], &second].concat();
            let read = |bytes: &[u8]| io::read_to_string(codec.decoder(bytes).unwrap());
            assert_eq!(read(&both).unwrap(), "one\ntwo\n");
            for cut in (1..both.len()).filter(|cut| *cut != first.len()) {
                assert!(read(&both[..cut]).is_err(), "{codec:?} cut at {cut}");
            }
        }
    }

    #[test]
    fn codecs_are_known_by_name_class_and_extension() {
        assert_eq!(Codec::named("org.apache.hadoop.io.compress.BZip2Codec").unwrap(), Codec::Bzip2);
        assert_eq!(Codec::of_file("/logs/A.GZ").unwrap(), Some(Codec::Gzip));
        assert!(Codec::named("com.example.GzipCodec").is_err() && Codec::of_file("a.snappy").is_err());
    }
}
