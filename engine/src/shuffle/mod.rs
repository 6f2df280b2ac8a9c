//! From a map's output to a reduce's input: sort, combine, spill, store, fetch and merge.

mod collector;
mod fetch;
mod fold;
mod index;
mod merge;
mod prefix;
mod segment;
mod sort_buffer;
mod spill;

pub(crate) use collector::Collector;
pub(crate) use fetch::ReduceInput;
pub(crate) use fold::{FoldTable, HashFold};
use mayflow_protocol::Result;
pub(crate) use prefix::Ranges;
pub(crate) use sort_buffer::ArenaPool;

/// Records in the order of their keys.
pub(crate) trait SortedRecords {
    /// The key and value at hand; none after the last.
    fn current(&self) -> Option<(&[u8], &[u8])>;

    fn advance(&mut self) -> Result<()>;
}

/// Receives a key and a value.
pub(crate) type Emit<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<()>;
/// Reads all of a sorted run, and emits one that stands for it.
pub(crate) type Combine = Box<dyn FnMut(&mut dyn SortedRecords, Emit<'_>) -> Result<()>>;
/// Chooses a key's reduce.
pub(crate) type Partition = Box<dyn FnMut(&[u8]) -> Result<u32>>;

/// Hadoop's hash of `Text`, which starts from 1, without its sign bit.
#[inline]
pub(crate) fn text_hash(start: u32, bytes: &[u8]) -> u32 {
    let add = |hash: u32, byte: &u8| hash.wrapping_mul(31).wrapping_add_signed(byte.cast_signed().into());
    bytes.iter().fold(start, add) & 0x7FFF_FFFF
}

#[cfg(test)]
mod tests {
    #[test]
    fn keys_go_to_hadoops_partitions() {
        for (key, of_ten, of_seven) in
            [("", 1, 1), ("a", 8, 2), ("hello", 3, 5), ("hello world", 1, 0), ("é", 1, 0), ("日本", 9, 2)]
        {
            let hash = super::text_hash(1, key.as_bytes());
            assert_eq!((hash % 10, hash % 7), (of_ten, of_seven), "{key}");
        }
    }
}
