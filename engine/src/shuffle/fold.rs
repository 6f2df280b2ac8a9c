//! Combining in a hash table, before anything is encoded or sorted.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::{
    Collector,
    prefix::{Prefix, prefetch},
};
use crate::{Result, types::Value};

/// An update waits behind this many others, while its slot is fetched into the cache.
const QUEUE: usize = 32;
const FIRST_SLOTS: usize = 1 << 10;
/// Longer keys are rarely repeated, and skip the table.
const MAX_KEY_BYTES: usize = 1 << 16;
/// If a table of this many keys has seen almost no repeat, several times as many records skip it before it is tried again.
const JUDGED_KEYS: u64 = 100_000;
const SKIP_FACTOR: u64 = 8;

/// A key of up to 15 bytes is its [`Prefix`] plus one, so that zero is no key. A longer one is its hash, then its
/// offset in `long_keys` (32 bits), its length (24 bits) and [`LONG`].
type SlotKey = [u64; 2];

const EMPTY: SlotKey = [0; 2];
const LONG: u8 = 0xFF;

/// A [`HashFold`] without the type of its function.
pub(crate) trait FoldTable<V: ?Sized> {
    /// Folds in a value. When the table is full, it is drained into `collector`.
    fn add(&mut self, key: &[u8], value: &V, collector: &mut Collector) -> Result<()>;

    fn drain(&mut self, collector: &mut Collector) -> Result<()>;
}

/// Open addressing with linear probing.
pub(crate) struct HashFold<V, F> {
    fold: F,
    slots: Vec<(SlotKey, V)>,
    /// How many more keys the slots take before they are too full.
    room: usize,
    long_keys: Vec<u8>,
    queue: Vec<(SlotKey, V)>,
    queued: usize,
    hasher: RandomState,
    seeds: [u64; 2],
    /// How many values were added since the last drain, and the size of their keys.
    added: u64,
    key_bytes: u64,
    /// How many more records skip the table.
    skipping: u64,
    scratch: Vec<u8>,
}

impl<V: Value + Copy, F: Fn(V, V) -> Result<V>> HashFold<V, F> {
    pub(crate) fn new(fold: F) -> Self {
        let hasher = RandomState::default();
        let seeds = [0, 1].map(|seed: u64| hasher.hash_one(seed));
        let (slots, long_keys, queue, scratch) = Default::default();
        Self {
            fold,
            slots,
            room: 0,
            long_keys,
            queue,
            queued: 0,
            hasher,
            seeds,
            added: 0,
            key_bytes: 0,
            skipping: 0,
            scratch,
        }
    }

    #[inline]
    fn home(&self, key: SlotKey) -> usize {
        let second = if key[1] as u8 == LONG { 0 } else { key[1] };
        let wide = u128::from(key[0] ^ self.seeds[0]) * u128::from(second ^ self.seeds[1]);
        let mixed = (wide as u64 ^ (wide >> 64) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (mixed >> 32) as usize & self.slots.len().wrapping_sub(1)
    }

    /// Folds `value` into the slot that `is_same` picks, or puts it in an empty one. Returns whether it was new.
    #[inline]
    fn update(&mut self, key: SlotKey, value: V, is_same: impl Fn(SlotKey, &[u8]) -> bool) -> Result<bool> {
        let (mut at, mask) = (self.home(key), self.slots.len() - 1);
        loop {
            let slot = &mut self.slots[at];
            if is_same(slot.0, &self.long_keys) {
                slot.1 = (self.fold)(slot.1, value)?;
                return Ok(false);
            }
            if slot.0 == EMPTY {
                *slot = (key, value);
                self.room -= 1;
                return Ok(true);
            }
            at = (at + 1) & mask;
        }
    }

    fn add_long(&mut self, key: &[u8], value: V, collector: &mut Collector) -> Result<()> {
        let hash = self.hasher.hash_one(key);
        let slot_key = [hash, (self.long_keys.len() as u64) << 32 | (key.len() as u64) << 8 | u64::from(LONG)];
        let is_same = |other: SlotKey, keys: &[u8]| {
            other[0] == hash && other[1] as u32 == slot_key[1] as u32 && long_key(other, keys) == key
        };
        if self.update(slot_key, value, is_same)? {
            self.long_keys.extend_from_slice(key);
        }
        if self.long_keys.len() > collector.fold_budget() / 4 { self.drain(collector) } else { Ok(()) }
    }

    /// Grows the table or, at its budget, drains it.
    #[cold]
    fn make_room(&mut self, filler: V, collector: &mut Collector) -> Result<()> {
        let keys = (self.capacity() - self.room) as u64;
        if keys >= JUDGED_KEYS && keys * 100 >= self.added * 99 {
            self.drain(collector)?;
            self.skipping = keys * SKIP_FACTOR;
        }
        // The old slots stand beside the new for a moment, and a quarter of the budget is for long keys.
        let fits =
            |slots: usize| (slots + self.slots.len()) * size_of::<(SlotKey, V)>() <= collector.fold_budget() / 4 * 3;
        let larger = match [4, 2].map(|factor| self.slots.len() * factor).into_iter().find(|slots| fits(*slots)) {
            Some(0) | None if self.slots.is_empty() => FIRST_SLOTS,
            Some(slots) => slots,
            None => return self.drain(collector),
        };
        let old = std::mem::replace(&mut self.slots, vec![(EMPTY, filler); larger]);
        self.room = self.capacity();
        for (key, value) in old.into_iter().filter(|(key, _)| *key != EMPTY) {
            self.update(key, value, |_, _| false)?;
        }
        self.queue.resize(QUEUE, (EMPTY, filler));
        Ok(())
    }

    fn capacity(&self) -> usize {
        self.slots.len() / 2
    }
}

fn long_key(key: SlotKey, long_keys: &[u8]) -> &[u8] {
    &long_keys[(key[1] >> 32) as usize..][..(key[1] as u32 >> 8) as usize]
}

impl<V: Value + Copy, F: Fn(V, V) -> Result<V>> FoldTable<V> for HashFold<V, F> {
    fn add(&mut self, key: &[u8], value: &V, collector: &mut Collector) -> Result<()> {
        // Room for the whole queue is kept, so that draining never has to grow the table.
        if self.room <= QUEUE {
            self.make_room(*value, collector)?;
        }
        // Making room may have begun the skipping. The table must then stay empty, or a value in it would reach the
        // collector after later values of its key.
        if self.skipping > 0 || key.len() > MAX_KEY_BYTES {
            self.skipping = self.skipping.saturating_sub(1);
            return Ok(collector.collect(key, value.encode(&mut self.scratch)?)?);
        }
        self.added += 1;
        self.key_bytes += key.len() as u64;
        if key.len() > Prefix::WHOLE_BYTES {
            return self.add_long(key, *value, collector);
        }
        let Prefix(prefix) = Prefix::of(key);
        let key = [(prefix >> 64) as u64, prefix as u64 + 1];
        prefetch(&self.slots, self.home(key));
        self.queued = (self.queued + 1) % QUEUE;
        match std::mem::replace(&mut self.queue[self.queued], (key, *value)) {
            (EMPTY, _) => Ok(()),
            (key, value) => self.update(key, value, |other, _| other == key).map(drop),
        }
    }

    fn drain(&mut self, collector: &mut Collector) -> Result<()> {
        for age in 1..=self.queue.len() {
            let (key, value) = &mut self.queue[(self.queued + age) % QUEUE];
            let (key, value) = (std::mem::replace(key, EMPTY), *value);
            if key != EMPTY {
                self.update(key, value, |other, _| other == key)?;
            }
        }
        for (key, value) in self.slots.iter_mut().filter(|(key, _)| *key != EMPTY) {
            let short = key.map(u64::to_be_bytes);
            let bytes = match key[1] as u8 {
                LONG => long_key(*key, &self.long_keys),
                length => &short.as_flattened()[..usize::from(length - 1)],
            };
            collector.collect_folded(bytes, value.encode(&mut self.scratch)?)?;
            *key = EMPTY;
        }
        collector.count_folded(std::mem::take(&mut self.added), std::mem::take(&mut self.key_bytes));
        self.long_keys.clear();
        self.room = self.capacity();
        Ok(())
    }
}
