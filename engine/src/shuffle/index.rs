//! The end of a map's shuffle object, which says where each reduce's segment is.
//!
//! ```text
//! object = segment for each reduce, entry for each reduce
//! entry  = start (u64), end (u64), CRC-32 of the reduce's number (u32) and those (u32); all little-endian
//! ```
//!
//! Each entry has its own checksum, so a reduce reads no other's. An index task's object holds the same entries
//! for many objects: first all of reduce 0's, then all of reduce 1's, and so on.

use std::ops::Range;

use mayflow_protocol::{Error, Result};

use super::segment::Write;

pub(super) const ENTRY_BYTES: usize = 20;

pub(super) fn entry(reduce: u32, segment: &Range<u64>) -> [u8; ENTRY_BYTES] {
    let mut entry = [0; ENTRY_BYTES];
    entry[..16].copy_from_slice([segment.start, segment.end].map(u64::to_le_bytes).as_flattened());
    let crc = crc32fast::hash(&[&reduce.to_le_bytes(), &entry[..16]].concat());
    entry[16..].copy_from_slice(&crc.to_le_bytes());
    entry
}

/// Writes the entries of segments that start and end at `bounds`.
pub(super) fn write(bounds: &[u64], out: Write<'_>) -> Result<()> {
    (0..).zip(bounds.windows(2)).try_for_each(|(reduce, bounds)| out(&entry(reduce, &(bounds[0]..bounds[1]))))
}

/// Where the entries of `wanted` are, in an object of `size` bytes.
pub(super) fn locate(size: u64, wanted: &Range<u32>, reduces: u32) -> Range<u64> {
    let start = size.saturating_sub(u64::from(reduces - wanted.start) * ENTRY_BYTES as u64);
    start..start + (wanted.len() * ENTRY_BYTES) as u64
}

pub(super) fn parse(reduce: u32, bytes: &[u8]) -> Result<Range<u64>> {
    let word = |at: usize| bytes.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |word| u64::from_le_bytes(*word));
    let segment = word(0)..word(8);
    if entry(reduce, &segment) == bytes { Ok(segment) } else { Err(Error::corrupt("its index is damaged")) }
}
