//! What the sort moves in place of a record: one number, whose order is the records'.

use super::prefix::first_word;

/// From the top: partition (24 bits), eight bytes of the key, how many it has from there up to 9 (8 bits), and the
/// record's offset (32 bits). The offset keeps equal keys in the order in which they came.
pub(super) type Entry = u128;

/// How much of the key an entry holds.
pub(super) const KEY_BYTES: usize = 8;

const LENGTH_SHIFT: u32 = 32;
const KEY_SHIFT: u32 = 40;
const PARTITION_SHIFT: u32 = 104;
/// The length of a key that has more bytes than the entry holds.
const GOES_ON: usize = KEY_BYTES + 1;

#[inline]
pub(super) fn new(partition: u32, key: &[u8], offset: usize) -> Entry {
    let length = key.len().min(GOES_ON);
    Entry::from(partition) << PARTITION_SHIFT
        | Entry::from(first_word(key)) << KEY_SHIFT
        | (length as Entry) << LENGTH_SHIFT
        | offset as Entry
}

/// The same record, to be sorted by a later part of its key.
#[inline]
pub(super) fn with_key(entry: Entry, rest_of_key: &[u8]) -> Entry {
    new(partition(entry), rest_of_key, offset(entry))
}

#[inline]
pub(super) fn partition(entry: Entry) -> u32 {
    (entry >> PARTITION_SHIFT) as u32
}

#[inline]
pub(super) fn offset(entry: Entry) -> usize {
    entry as u32 as usize
}

/// Whether only later bytes of their keys can order them.
#[inline]
pub(super) fn are_tied(first: Entry, second: Entry) -> bool {
    let length = usize::from((first >> LENGTH_SHIFT) as u8);
    first >> LENGTH_SHIFT == second >> LENGTH_SHIFT && length == GOES_ON
}
