//! From a file's bytes to its records.

mod decode;
mod file;
mod format;
mod formats;
mod read_as;
mod record;
mod stored;
mod struct_plan;
mod survey;
#[cfg(test)]
mod tests;
#[cfg(any(feature = "avro", feature = "parquet"))]
mod typed_row;
mod unpack;

pub use decode::decode;
pub use file::{InputFile, damaged, name_file};
pub use format::{Declaration, InputFormat, RecordReader, Splitting};
pub use formats::csv::fields::separator;
pub(crate) use formats::csv::row::names_as_read;
pub use formats::csv::row::{Row as CsvRow, letters_of, not_utf8};
pub use formats::{BUILT_IN, Format, Formats, check_format_name};
pub use read_as::{ReadAs, settings_of};
pub use record::{Form, RawRecord, Record};
pub use stored::{Origin, Tally};
pub use survey::Survey;
#[cfg(any(feature = "avro", feature = "parquet"))]
pub use typed_row::TypedRow;
pub use unpack::Unpacker;
