//! A job's input: finding files, cutting them into splits, and reading records.

mod columns;
mod file;
mod files;
mod format;
mod formats;
mod read_as;
mod record;
mod split_reader;
mod splits;

pub use file::InputFile;
pub(crate) use file::Origin;
pub use files::find_files;
pub use format::{InputFormat, RawRecord, RecordReader};
pub use formats::{BUILT_IN, Declaration, Splitting, check_format_name};
pub(crate) use formats::{Formats, separator};
pub use read_as::{ReadAs, settings_of};
pub use record::Record;
pub(crate) use split_reader::SplitReader;
pub(crate) use splits::{Splitter, plan_reduces, sample_ranges};
