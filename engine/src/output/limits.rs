//! How many files an attempt may write, to a folder or to a table.

/// Each open file holds buffers. Past this many, the one used longest ago is closed, and its folder may get another.
pub(super) const MAX_OPEN_FILES: usize = 32;
pub(super) const MAX_FILES: usize = 10_000;
