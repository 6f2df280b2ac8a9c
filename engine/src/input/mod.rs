//! A job's input: cutting its files into splits, and feeding a split's records to a map.

mod bad_files;
mod split_reader;
mod splits;
#[cfg(test)]
mod tests;

pub(crate) use bad_files::BadFile;
#[cfg(feature = "python")]
pub(crate) use split_reader::Declared;
pub(crate) use split_reader::SplitReader;
pub(crate) use splits::{Splitter, sample_ranges};
