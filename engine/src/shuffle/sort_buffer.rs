//! A map's unsorted output, in one fixed block of memory.
//!
//! Records fill it from the front and their sort entries from the back, so the budget holds whatever
//! their sizes. Sorting moves only entries.

use std::ops::Range;

use mayflow_protocol::Result;
use memmap2::MmapMut;

use super::{
    SortedRecords,
    prefix::prefetch,
    segment::{SegmentWriter, parse_record, record_header},
    sort_entry::{self, Entry, are_tied, offset},
};
use crate::arena::ArenaPool;

const ENTRY_BYTES: usize = size_of::<Entry>();
/// Shorter runs of tied entries are sorted by their whole keys.
const SHORT_RUN: usize = 4;
/// How many records ahead of the one being read are fetched into the cache.
const PREFETCH_DISTANCE: usize = 16;

pub(super) struct SortBuffer {
    arena: MmapMut,
    records_end: usize,
    entries_start: usize,
}

impl SortBuffer {
    pub(super) fn new(pool: &ArenaPool, bytes: usize) -> Result<Self> {
        let bytes = bytes - bytes % ENTRY_BYTES;
        Ok(Self { arena: pool.take(bytes)?, records_end: 0, entries_start: bytes })
    }

    pub(super) fn recycle(self, pool: &ArenaPool) {
        pool.give_back(self.arena);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.records_end == 0
    }

    /// Adds a record, if it fits.
    #[inline]
    pub(super) fn push(&mut self, partition: u32, key: &[u8], value: &[u8]) -> bool {
        let (header, used) = record_header(key, value);
        let length = used + key.len() + value.len();
        if length + ENTRY_BYTES > self.entries_start - self.records_end {
            return false;
        }
        // The header is copied whole, which is faster; what follows overwrites its unused bytes.
        let free = &mut self.arena[self.records_end..self.entries_start];
        free[..header.len()].copy_from_slice(&header);
        free[used..][..key.len()].copy_from_slice(key);
        free[used + key.len()..length].copy_from_slice(value);
        let entry = sort_entry::new(partition, key, self.records_end);
        self.records_end += length;
        self.entries_start -= ENTRY_BYTES;
        self.arena[self.entries_start..][..ENTRY_BYTES].copy_from_slice(&entry.to_ne_bytes());
        true
    }

    /// Sorts by partition and key, and empties the buffer for when the result has been read.
    pub(super) fn sort(&mut self) -> Run<'_> {
        let records_end = self.records_end;
        let entries_start = self.entries_start;
        self.records_end = 0;
        self.entries_start = self.arena.len();
        let (records, entries) = self.arena.split_at_mut(entries_start);
        let records = &records[..records_end];
        let entries = bytemuck::cast_slice_mut(entries);
        entries.sort_unstable();
        break_ties(records, entries);
        Run { records, entries }
    }
}

#[inline]
fn record_of(records: &[u8], entry: Entry) -> (Range<usize>, usize) {
    parse_record(records, offset(entry)).unwrap_or_default()
}

/// Sorts each run of entries that tie on the key's next eight bytes, until none does.
fn break_ties(records: &[u8], entries: &mut [Entry]) {
    // What is left to scan at each depth. An explicit stack, since keys can share megabytes.
    let mut stack = vec![(0..entries.len(), 0)];
    while let Some((span, depth)) = stack.pop() {
        let Some(skipped) = entries[span.clone()].windows(2).position(|pair| are_tied(pair[0], pair[1])) else {
            continue;
        };
        let start = span.start + skipped;
        let end = start + entries[start..span.end].iter().take_while(|entry| are_tied(**entry, entries[start])).count();
        if end < span.end {
            stack.push((end..span.end, depth));
        }
        let run = &mut entries[start..end];
        let depth = depth + sort_entry::KEY_BYTES;
        let rest = |entry: Entry| &records[record_of(records, entry).0][depth..];
        if run.len() <= SHORT_RUN {
            run.sort_unstable_by_key(|entry| (rest(*entry), offset(*entry)));
            continue;
        }
        for at in 0..run.len() {
            prefetch_record(records, run.get(at + PREFETCH_DISTANCE));
            run[at] = sort_entry::with_key(run[at], rest(run[at]));
        }
        run.sort_unstable();
        stack.push((start..end, depth));
    }
}

#[inline]
fn prefetch_record(records: &[u8], entry: Option<&Entry>) {
    if let Some(offset) = entry.copied().map(offset) {
        prefetch(records, offset);
        prefetch(records, offset + 64);
    }
}

/// Sorted records in the buffer.
pub(super) struct Run<'a> {
    records: &'a [u8],
    entries: &'a [Entry],
}

impl<'a> Run<'a> {
    /// Takes the records of `partition`. Partitions must be taken in order.
    pub(super) fn take(&mut self, partition: u32) -> Run<'a> {
        let (taken, rest) =
            self.entries.split_at(self.entries.partition_point(|entry| sort_entry::partition(*entry) <= partition));
        self.entries = rest;
        Run { records: self.records, entries: taken }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    fn key_of(&self, entry: Entry) -> &[u8] {
        &self.records[record_of(self.records, entry).0]
    }

    pub(super) fn middle_key(&self) -> &[u8] {
        self.entries.get(self.len() / 2).map_or(&[], |entry| self.key_of(*entry))
    }

    /// How many keys are in the group of the middle one.
    pub(super) fn count_around_middle(&self, is_in_group: impl Fn(&[u8]) -> bool) -> usize {
        let (before, after) = self.entries.split_at(self.len() / 2);
        let start = before.partition_point(|entry| !is_in_group(self.key_of(*entry)));
        before.len() - start + after.partition_point(|entry| is_in_group(self.key_of(*entry)))
    }

    pub(super) fn write_to(&self, writer: &mut SegmentWriter<'_>) -> Result<()> {
        for (at, entry) in self.entries.iter().enumerate() {
            prefetch_record(self.records, self.entries.get(at + PREFETCH_DISTANCE));
            writer.append_encoded(&self.records[offset(*entry)..record_of(self.records, *entry).1])?;
        }
        Ok(())
    }
}

impl SortedRecords for Run<'_> {
    fn current(&self) -> Option<(&[u8], &[u8])> {
        let (key, end) = record_of(self.records, *self.entries.first()?);
        Some((&self.records[key.clone()], &self.records[key.end..end]))
    }

    fn advance(&mut self) -> Result<()> {
        self.entries = self.entries.get(1..).unwrap_or_default();
        prefetch_record(self.records, self.entries.get(PREFETCH_DISTANCE));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorting_is_by_partition_then_key_and_is_stable() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut buffer = SortBuffer::new(&ArenaPool::default(), 50_000).unwrap();
        for shared in [0, 7, 8, 16, 100] {
            let mut expected = Vec::new();
            loop {
                let tail = (0..random.usize(..12)).map(|_| [0, 0, 0, 0, 9][random.usize(..5)]).collect::<Vec<u8>>();
                let partition = random.u32(..3);
                let key = [vec![1; shared], tail].concat();
                let value = expected.len().to_le_bytes();
                if !buffer.push(partition, &key, &value) {
                    break;
                }
                expected.push((partition, key, value.to_vec()));
            }
            expected.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
            let mut sorted = buffer.sort();
            let mut found = Vec::new();
            for partition in 0..3 {
                let mut run = sorted.take(partition);
                while let Some((key, value)) = run.current() {
                    found.push((partition, key.to_vec(), value.to_vec()));
                    run.advance().unwrap();
                }
            }
            assert!(expected.len() > 100);
            assert_eq!(found, expected);
        }
    }
}
