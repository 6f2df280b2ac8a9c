//! A key as the fold's table holds it: in 16 bytes, so that a short one is compared without following a pointer.

use super::prefix::Prefix;

/// A short key is its [`Prefix`], whose last byte is its length, plus one so that zero is no key.
///
/// A long key has its hash in `high`. `low` has its offset among the long keys (32 bits), its length (24 bits) and [`LONG`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct SlotKey {
    high: u64,
    low: u64,
}

/// The last byte of a long key, which no short key has.
const LONG: u8 = 0xFF;
/// 2^64 divided by the golden ratio, which spreads a product over the top bits.
const SPREAD: u64 = 0x9E37_79B9_7F4A_7C15;

impl SlotKey {
    pub(super) const EMPTY: Self = Self { high: 0, low: 0 };

    /// `key` must fit a [`Prefix`] whole.
    #[inline]
    pub(super) fn short(key: &[u8]) -> Self {
        let Prefix(prefix) = Prefix::of(key);
        Self { high: (prefix >> 64) as u64, low: prefix as u64 + 1 }
    }

    #[inline]
    pub(super) fn long(hash: u64, offset: usize, length: usize) -> Self {
        Self { high: hash, low: (offset as u64) << 32 | (length as u64) << 8 | u64::from(LONG) }
    }

    #[inline]
    fn last_byte(self) -> u8 {
        self.low as u8
    }

    /// Whether both are long keys of one hash and one length. `self` must be long.
    #[inline]
    pub(super) fn may_equal(self, other: Self) -> bool {
        self.high == other.high && self.low as u32 == other.low as u32
    }

    /// A hash that does not depend on where a long key is kept.
    #[inline]
    pub(super) fn hash(self, seeds: [u64; 2]) -> usize {
        let low = if self.last_byte() == LONG { 0 } else { self.low };
        let product = u128::from(self.high ^ seeds[0]) * u128::from(low ^ seeds[1]);
        let folded = product as u64 ^ (product >> 64) as u64;
        (folded.wrapping_mul(SPREAD) >> 32) as usize
    }

    /// The bytes of a long key.
    #[inline]
    pub(super) fn among(self, long_keys: &[u8]) -> &[u8] {
        let offset = (self.low >> 32) as usize;
        let length = (self.low as u32 >> 8) as usize;
        &long_keys[offset..][..length]
    }

    /// The bytes of any key. Those of a short one are put in `buffer`.
    #[inline]
    pub(super) fn bytes<'a>(self, long_keys: &'a [u8], buffer: &'a mut [[u8; 8]; 2]) -> &'a [u8] {
        if self.last_byte() == LONG {
            return self.among(long_keys);
        }
        *buffer = [self.high.to_be_bytes(), self.low.to_be_bytes()];
        &buffer.as_flattened()[..usize::from(self.last_byte() - 1)]
    }
}
