//! Compression of whole files, and of the pieces of a SequenceFile.

mod bzip2;
mod deflate;
mod gzip;
mod zstd;

use std::io::{self, BufRead, Read, Write};

use mayflow_protocol::{
    Error, Result,
    settings::{self, Settings},
};

use crate::types::java::stock_class;

const ALL: &[Codec] = &[gzip::CODEC, bzip2::CODEC, zstd::CODEC, deflate::CODEC];

/// Extensions of compressed files that would otherwise be read as text.
const UNSUPPORTED: [&str; 8] = [".snappy", ".lz4", ".lzo", ".lzo_deflate", ".xz", ".zip", ".7z", ".tgz"];

/// A kind of compression, and what it can do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Codec {
    pub(crate) name: &'static str,
    pub(crate) extension: &'static str,
    /// Hadoop's class, without its package.
    class: &'static str,
    /// Whether several maps can share a file. None may say so until `InputFile` can start inside a compressed file.
    pub(crate) splits: bool,
    decode: for<'a> fn(Box<dyn BufRead + 'a>) -> io::Result<Decoder<'a>>,
    encode: fn() -> io::Result<Box<dyn Encoder>>,
}

type Decoder<'a> = Box<dyn Read + 'a>;

/// Compresses what is written to it, into memory.
trait Encoder: Write + Send + Sync {
    /// What it has produced so far. The caller may take that.
    fn output(&mut self) -> &mut Vec<u8>;

    /// Ends the stream, and returns the rest of the output.
    fn end(self: Box<Self>) -> io::Result<Vec<u8>>;
}

/// An encoder in front of a `W`.
pub(crate) struct Compressor<W> {
    encoder: Box<dyn Encoder>,
    out: W,
}

impl Codec {
    pub(crate) fn class(self) -> String {
        format!("org.apache.hadoop.io.compress.{}", self.class)
    }

    /// By our name or Hadoop's.
    pub(crate) fn named(name: &str) -> Result<Self> {
        let short = stock_class(name).map(|class| if class == "DeflateCodec" { "deflate" } else { class });
        let is_named =
            |codec: &&Self| short.is_some_and(|short| [codec.name, codec.extension, codec.class].contains(&short));
        ALL.iter().find(is_named).copied().ok_or_else(|| {
            let names = Vec::from_iter(ALL.iter().map(|codec| codec.name)).join(", ");
            Error::invalid(format!("the codec {name:?} is not supported. Use one of {names}"))
        })
    }

    /// By the file's extension.
    pub(crate) fn of_file(file: &str) -> Result<Option<Self>> {
        let has = |extension: &&str| {
            let end = file.as_bytes().get(file.len().wrapping_sub(extension.len())..);
            end.is_some_and(|end| end.eq_ignore_ascii_case(extension.as_bytes()))
        };
        let codec = ALL.iter().copied().find(|codec| has(&codec.extension));
        if codec.is_none()
            && let Some(extension) = UNSUPPORTED.into_iter().find(has)
        {
            return Err(Error::invalid(format!(
                "{file} is compressed as {extension}, which is not supported. Recompress it with gzip, bzip2 or zstd"
            )));
        }
        Ok(codec)
    }

    /// The codec of the job's output, if it has one.
    pub(crate) fn of_output(settings: &Settings) -> Result<Option<Self>> {
        settings.get(&settings::COMPRESS).then(|| Self::named(settings.get(&settings::COMPRESS_CODEC))).transpose()
    }

    /// Reads streams that stand end to end. One that is cut short is an error.
    pub(crate) fn decoder<'a>(self, source: impl BufRead + 'a) -> io::Result<Decoder<'a>> {
        (self.decode)(Box::new(source))
    }

    pub(crate) fn compressor<W: Write>(self, out: W) -> io::Result<Compressor<W>> {
        Ok(Compressor { encoder: (self.encode)()?, out })
    }

    pub(crate) fn compress(self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let mut encoder = (self.encode)()?;
        encoder.write_all(bytes)?;
        encoder.end()
    }
}

impl<W: Write> Compressor<W> {
    pub(crate) fn finish(mut self) -> io::Result<W> {
        self.out.write_all(&self.encoder.end()?)?;
        Ok(self.out)
    }
}

impl<W: Write> Write for Compressor<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = self.encoder.write(bytes)?;
        let output = self.encoder.output();
        self.out.write_all(output)?;
        output.clear();
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_are_read_end_to_end_and_a_cut_one_fails() {
        for codec in ALL {
            let first = codec.compress(b"one\n").unwrap();
            let second = codec.compress(b"two\n").unwrap();
            let both = [&first[..], &second].concat();
            let read = |bytes: &[u8]| io::read_to_string(codec.decoder(bytes).unwrap());
            assert_eq!(read(&both).unwrap(), "one\ntwo\n");
            for cut in (1..both.len()).filter(|cut| *cut != first.len()) {
                assert!(read(&both[..cut]).is_err(), "{codec:?} cut at {cut}");
            }
        }
    }

    #[test]
    fn no_codec_claims_to_split_while_each_range_would_read_the_whole_file() {
        assert!(ALL.iter().all(|codec| !codec.splits));
    }

    #[test]
    fn codecs_are_known_by_name_class_and_extension() {
        assert_eq!(Codec::named("org.apache.hadoop.io.compress.BZip2Codec").unwrap().name, "bzip2");
        assert_eq!(Codec::of_file("/logs/A.GZ").unwrap().unwrap().name, "gzip");
        assert!(Codec::named("com.example.GzipCodec").is_err() && Codec::of_file("a.snappy").is_err());
    }
}
