//! The keys from which a total order's cuts are chosen.

const KEY_BYTES: usize = 1024;
const MAX_KEYS: usize = 4_000_000;

/// The start of each of the first keys.
#[derive(Default)]
pub(crate) struct Sample(pub(crate) Vec<Vec<u8>>);

impl Sample {
    pub(crate) fn add(&mut self, key: &[u8]) {
        if self.0.len() < MAX_KEYS {
            self.0.push(key[..key.len().min(KEY_BYTES)].to_vec());
        }
    }
}
