//! The start of a key as an integer, so that most comparisons touch no key.

use std::cmp::Ordering;

use mayflow_protocol::plan::Cuts;

/// The first eight bytes, big-endian, padded with zeros.
#[inline]
pub(super) fn first_word(key: &[u8]) -> u64 {
    if let Some(word) = key.first_chunk() {
        return u64::from_be_bytes(*word);
    }
    // Two loads that overlap are faster than a copy of unknown length.
    let length = key.len();
    match (key.first_chunk(), key.last_chunk()) {
        (Some(head), Some(tail)) => {
            u64::from(u32::from_be_bytes(*head)) << 32 | u64::from(u32::from_be_bytes(*tail)) << (64 - 8 * length)
        }
        _ if length == 0 => 0,
        _ => [0, length / 2, length - 1].into_iter().fold(0, |word, at| word | u64::from(key[at]) << (56 - 8 * at)),
    }
}

/// Asks the CPU to fetch `items[at]`, which need not exist, into its cache.
#[inline]
#[allow(unsafe_code, unused_variables)]
pub(super) fn prefetch<T>(items: &[T], at: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault, whatever the address. Every x86-64 CPU has the instruction.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(items.as_ptr().wrapping_add(at).cast());
    }
}

/// A key's first 15 bytes, then its length up to 16. It orders as the key does, and for shorter keys it is the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Prefix(pub(super) u128);

impl Prefix {
    pub(super) const WHOLE_BYTES: usize = 15;
    /// Sorts after every key's.
    pub(super) const END: Self = Self(u128::MAX);

    #[inline]
    pub(super) fn of(key: &[u8]) -> Self {
        let second = match key.last_chunk() {
            _ if key.len() > Self::WHOLE_BYTES => first_word(&key[8..]) & !0xFF | 16,
            Some(tail) if key.len() > 8 => u64::from_be_bytes(*tail) << (128 - 8 * key.len()) | key.len() as u64,
            _ => key.len() as u64,
        };
        Self(u128::from(first_word(key)) << 64 | u128::from(second))
    }

    /// Compares two keys, calling `whole` only if their prefixes cannot.
    #[inline]
    pub(super) fn compare(self, other: Self, whole: impl FnOnce() -> Ordering) -> Ordering {
        if self == other && self.0 as u8 == 16 { whole() } else { self.cmp(&other) }
    }
}

/// The key ranges of a total order.
pub(crate) struct Ranges {
    words: Vec<u64>,
    cuts: Cuts,
}

impl Ranges {
    pub(crate) fn new(cuts: Cuts) -> Self {
        Self { words: cuts.iter().map(|cut| first_word(cut)).collect(), cuts }
    }

    /// How many cuts are at or before `key`.
    #[inline]
    pub(crate) fn find(&self, key: &[u8]) -> u32 {
        let word = first_word(key);
        let below = self.words.partition_point(|cut| *cut < word);
        if self.words.get(below) != Some(&word) {
            return below as u32;
        }
        self.cuts.partition_point(|cut| **cut <= *key) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_and_ranges_agree_with_the_bytes() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut key =
            || (0..random.usize(..20)).map(|_| [0, 0, 0, 0, 0, 0, 0, 1, 0xFF][random.usize(..9)]).collect::<Vec<u8>>();
        let mut cuts: Vec<_> = (0..50).map(|_| key()).collect();
        cuts.sort();
        let ranges = Ranges::new(cuts.clone());
        for _ in 0..20_000 {
            let a = key();
            let b = key();
            assert_eq!(Prefix::of(&a).compare(Prefix::of(&b), || a.cmp(&b)), a.cmp(&b), "{a:?} {b:?}");
            assert_eq!(ranges.find(&a) as usize, cuts.iter().filter(|cut| **cut <= a).count());
        }
    }
}
