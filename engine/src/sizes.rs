//! The sizes that decide how many requests a job makes. A dry run foresees its requests from these.

/// The most that one request reads of an input or of a shuffle object.
pub const READ_BYTES: u64 = 4 << 20;
/// A shuffle object this small is fetched whole, which saves the request for its index.
pub const SMALL_OBJECT_BYTES: u64 = 64 << 10;
