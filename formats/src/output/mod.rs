//! From records to a file's bytes.

mod format;
mod formats;
mod row_type;
mod target;
mod write_as;

pub use format::{OutputFile, OutputFormat, RecordWriter};
pub use formats::csv_header::header_line;
#[cfg(feature = "parquet")]
pub use formats::table;
pub use formats::{Format, check_format_name};
pub use target::{Target, push_folder};
pub use write_as::WriteAs;
