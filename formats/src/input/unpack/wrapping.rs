//! Deciding what lies around a file's records, by settings, its name and its first bytes.
//!
//! Plain text passes for nothing else, whatever it starts with.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use mayflow_protocol::{
    Error, Result,
    settings::{INPUT_CODEC, INPUT_ENCODING, INPUT_FORMAT, Settings},
    table::format_of_files,
};

use crate::codec::{Codec, has_extension, is_text};

/// What a format takes a file to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::input) enum Content {
    /// Lines of bytes, in whatever encoding keeps ASCII as it is.
    Lines,
    /// Text, which it reads as UTF-8.
    Text,
    /// Bytes that it reads in order.
    Stream,
    /// Bytes in which it must know the size, or jump about.
    Indexed,
    /// Anything: the job's own code interprets it, and may want a zip as it is.
    Opaque,
}

#[derive(Clone, Copy)]
pub(super) enum Packing {
    Codec(Codec),
    Zip,
    Tar,
}

impl Packing {
    pub(super) fn has_blocks(self) -> bool {
        matches!(self, Self::Codec(codec) if codec.splits)
    }
}

/// How the packing of a stored file is known.
#[derive(Clone, Copy)]
enum Rule {
    ByContent,
    /// By the four extensions of the codecs that Mayflow writes.
    ByName,
    Raw,
    Given(Packing),
}

pub(in crate::input) struct Wrapping {
    pub(super) content: Content,
    format: String,
    rule: Rule,
    encoding: Option<&'static Encoding>,
}

impl Wrapping {
    pub(in crate::input) fn new(content: Content, settings: &Settings) -> Result<Self> {
        let rule = match settings.get(&INPUT_CODEC) {
            None if content == Content::Opaque => Rule::ByName,
            None | Some("auto") => Rule::ByContent,
            Some("none") => Rule::Raw,
            Some("zip") => Rule::Given(Packing::Zip),
            Some("tar") => Rule::Given(Packing::Tar),
            Some(name) => {
                let unknown = |error| Error::invalid(format!("{}: {error}, zip, tar, auto, none", INPUT_CODEC.name));
                Rule::Given(Packing::Codec(Codec::named(name).map_err(unknown)?))
            }
        };
        let label = settings.get(&INPUT_ENCODING);
        let encoding = label.and_then(|label| Encoding::for_label_no_replacement(label.as_bytes()));
        if let (Some(label), None, Content::Text) = (label, encoding, content) {
            let name = INPUT_ENCODING.name;
            return Err(Error::invalid(format!("{name} cannot be {label:?}. Try utf-16 or windows-1252")));
        }
        let format = format_of_files(settings.get(&INPUT_FORMAT)).to_owned();
        Ok(Self { content, format, rule, encoding: encoding.filter(|encoding| *encoding != UTF_8) })
    }

    /// Whether a file's first bytes matter.
    pub(super) fn looks_inside(&self) -> bool {
        matches!(self.rule, Rule::ByContent) || matches!(self.content, Content::Lines | Content::Text)
    }

    /// Whether the name of `file`, or a setting, already shows that it cannot be read from just any byte.
    pub(in crate::input) fn is_known_whole(&self, file: &str) -> bool {
        self.named_packing(file).is_some() || self.needs_decoding()
    }

    /// Whether they show a codec that can start at any of its blocks.
    pub(in crate::input) fn names_blocks(&self, file: &str) -> bool {
        self.named_packing(file).is_some_and(Packing::has_blocks) && !self.needs_decoding()
    }

    fn named_packing(&self, file: &str) -> Option<Packing> {
        match self.rule {
            Rule::ByContent => by_name(file),
            Rule::ByName => by_written_extension(file),
            Rule::Raw => None,
            Rule::Given(packing) => Some(packing),
        }
    }

    fn needs_decoding(&self) -> bool {
        self.content == Content::Text && self.encoding.is_some()
    }

    /// The outermost packing of a file. One that `is_stored` is not itself inside any.
    pub(super) fn packing(&self, name: &str, head: &[u8], is_stored: bool) -> Result<Option<Packing>> {
        match self.rule {
            Rule::Raw => Ok(None),
            Rule::ByName => Ok(by_written_extension(name).filter(|_| is_stored)),
            Rule::Given(packing) if is_stored => Ok(Some(packing)),
            Rule::Given(_) if self.content == Content::Opaque => Ok(None),
            Rule::Given(_) | Rule::ByContent => self.by_content(name, head),
        }
    }

    fn by_content(&self, name: &str, head: &[u8]) -> Result<Option<Packing>> {
        if is_tar(head) {
            return Ok(Some(Packing::Tar));
        }
        if infer::archive::is_zip(head) {
            return Ok(Some(Packing::Zip));
        }
        if let Some(codec) = Codec::of_content(name, head) {
            return Ok(Some(Packing::Codec(codec)));
        }
        match kind_of(name, head) {
            Some(kind) if kind.format == Some(&self.format) || self.content == Content::Opaque => Ok(None),
            Some(kind) => Err(kind.refusal(&self.format)),
            // Some tools decompress what they download, and keep its name.
            None if head.is_empty() || is_text(head) => Ok(None),
            None => Ok(by_name(name)),
        }
    }

    /// What an unpacked file that starts with `head` must be decoded from.
    pub(super) fn encoding(&self, head: &[u8]) -> Result<Option<&'static Encoding>> {
        let is_utf16 = |encoding: &&Encoding| [UTF_16LE, UTF_16BE].contains(encoding);
        let is_raw = matches!(self.rule, Rule::Raw);
        if !(self.content == Content::Text || (self.content == Content::Lines && !is_raw)) {
            return Ok(None);
        }
        let marked = Encoding::for_bom(head).map(|(encoding, _)| encoding).filter(is_utf16);
        let given = self.encoding.filter(is_utf16);
        match (marked, unmarked_utf16(head)) {
            (Some(marked), _) if self.content == Content::Text || given.is_some() => Ok(Some(marked)),
            (Some(_), _) => Err(is_utf16_refusal("utf-16")),
            (None, Some(found)) if given == Some(found) => Ok(given),
            (None, Some(found)) => Err(is_utf16_refusal(&found.name().to_lowercase())),
            // One file of a folder may be UTF-8 among others that are not.
            _ if self.content == Content::Lines || (given.is_some() && is_text(head)) => Ok(None),
            _ => Ok(self.encoding),
        }
    }
}

fn is_utf16_refusal(label: &str) -> Error {
    Error::invalid(format!("it is UTF-16. Set {} to {label}, or save it as UTF-8", INPUT_ENCODING.name))
}

fn by_name(file: &str) -> Option<Packing> {
    let archives = [(".zip", Packing::Zip), (".tar", Packing::Tar)];
    let archive = archives.into_iter().find(|(extension, _)| has_extension(file, extension));
    Codec::of_name(file).map(Packing::Codec).or(archive.map(|(_, packing)| packing))
}

fn by_written_extension(file: &str) -> Option<Packing> {
    Codec::of_name(file).filter(|codec| codec.can_write() && has_extension(file, codec.extension())).map(Packing::Codec)
}

const TAR_HEADER_BYTES: usize = 512;
const REPACK: &str = "Pack it again with gzip, zstd or zip";
const CONVERT: &str = "Convert it to Parquet or CSV";

/// A kind of binary file.
struct Kind {
    name: &'static str,
    /// The format that reads it.
    format: Option<&'static str>,
    /// What to do if there is none.
    advice: &'static str,
    is_shown_by: fn(&[u8]) -> bool,
}

const KINDS: &[Kind] = &[
    // Its first page or its footer follows, and both start with a Thrift field.
    Kind::read_by("parquet", "Parquet", |head| {
        head.starts_with(b"PAR1") && matches!(head.get(4), Some(0x10..0x20 | 0))
    }),
    Kind::read_by("avro", "Avro", |head| {
        head.starts_with(b"Obj\x01") && memchr::memmem::find(head, b"avro.").is_some()
    }),
    Kind::read_by("sequencefile", "a SequenceFile", |head| head.starts_with(b"SEQ\x06")),
    Kind::unread("encrypted Parquet", "Write it again without encryption", |head| is_binary_after(b"PARE", head)),
    Kind::unread("ORC", CONVERT, |head| is_binary_after(b"ORC", head)),
    Kind::unread("an Arrow file", CONVERT, |head| head.starts_with(b"ARROW1\0\0")),
    Kind::unread("an Arrow stream", CONVERT, |head| matches!(head, [0xFF, 0xFF, 0xFF, 0xFF, _, _, _, 0, ..])),
    Kind::unread("an SQLite database", CONVERT, |head| head.starts_with(b"SQLite format 3\0")),
    Kind::unread("an Office document", "Save it as CSV", |head| head.starts_with(b"\xD0\xCF\x11\xE0\xA1\xB1\x1A\xE1")),
    Kind::unread("UTF-32", "Save it as UTF-8", |head| matches!(head, [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..])),
    Kind::unread("a 7z archive", REPACK, infer::archive::is_7z),
    Kind::unread("a RAR archive", REPACK, infer::archive::is_rar),
    Kind::unread("compressed with `compress`", REPACK, infer::archive::is_z),
    Kind::unread("compressed with lzip", REPACK, |head| infer::archive::is_lz(head) && !is_text(head)),
    Kind::unread("compressed with snappy-java", REPACK, |head| head.starts_with(b"\x82SNAPPY\0")),
    LZO,
];

const LZO: Kind = Kind::unread("compressed with LZO", REPACK, |head| head.starts_with(b"\x89LZO\0"));

impl Kind {
    const fn read_by(format: &'static str, name: &'static str, is_shown_by: fn(&[u8]) -> bool) -> Self {
        Self { name, format: Some(format), advice: "", is_shown_by }
    }

    const fn unread(name: &'static str, advice: &'static str, is_shown_by: fn(&[u8]) -> bool) -> Self {
        Self { name, format: None, advice, is_shown_by }
    }

    /// The error for reading it in the format `asked`.
    fn refusal(&self, asked: &str) -> Error {
        let Self { name, advice, .. } = self;
        Error::invalid(match self.format {
            Some(format) => format!("it is {name}, not {asked}. Set {} to {format}", INPUT_FORMAT.name),
            None => {
                format!(
                    "it is {name}, which Mayflow cannot read. {advice}, or set {} to none for its bytes",
                    INPUT_CODEC.name
                )
            }
        })
    }
}

fn kind_of(file: &str, head: &[u8]) -> Option<&'static Kind> {
    let is_named_lzo = [".lzo", ".lzo_deflate"].iter().any(|extension| has_extension(file, extension));
    let by_name = (is_named_lzo && !head.is_empty() && !is_text(head)).then_some(&LZO);
    KINDS.iter().find(|kind| (kind.is_shown_by)(head)).or(by_name)
}

fn is_binary_after(start: &[u8], head: &[u8]) -> bool {
    head.starts_with(start) && head.contains(&0)
}

/// By its first header's checksum. A line may have `ustar` at the right offset, and the oldest tars lack that.
fn is_tar(head: &[u8]) -> bool {
    let Some(bytes) = head.get(..TAR_HEADER_BYTES).filter(|bytes| bytes.contains(&0)) else { return false };
    let stored = tar::Header::from_byte_slice(bytes);
    let mut summed = stored.clone();
    summed.set_cksum();
    stored.cksum().is_ok_and(|sum| summed.cksum().ok() == Some(sum))
}

/// The byte order of text that is UTF-16, going by its zeros and not by any mark.
fn unmarked_utf16(head: &[u8]) -> Option<&'static Encoding> {
    let (units, _) = head.as_chunks::<2>();
    let fits = |read: fn([u8; 2]) -> u16| {
        let count = |test: fn(u16) -> bool| units.iter().filter(|unit| test(read(**unit))).count();
        let latin = count(|unit| matches!(unit, 0x01..=0xFF));
        let line_ends = count(|unit| unit == 0x0A);
        let is_binary = count(|unit| unit < 0x09) * 8 > units.len();
        // In other scripts, only the line ends have a zero. One that lacks it is a line end of 8 bits.
        let is_mostly_latin = latin >= 2 && latin * 2 > units.len();
        let has_wide_line_ends = line_ends > 0 && count(|unit| unit & 0xFF == 0x0A) < line_ends * 2;
        !is_binary && (is_mostly_latin || (has_wide_line_ends && str::from_utf8(head).is_err()))
    };
    match (fits(u16::from_le_bytes), fits(u16::from_be_bytes)) {
        (true, false) => Some(UTF_16LE),
        (false, true) => Some(UTF_16BE),
        _ => None,
    }
}
