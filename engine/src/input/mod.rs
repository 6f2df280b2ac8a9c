//! A job's input: finding files, cutting them into splits, and reading records.

mod files;
mod format;
mod lines;
mod split_reader;
mod splits;

pub use files::find_files;
pub use format::{InputFile, InputFormat, Record, RecordReader};
pub use lines::TextInputFormat;
pub(crate) use split_reader::SplitReader;
pub(crate) use splits::sample_ranges;
pub use splits::{plan_reduces, plan_splits};
